"""Models of simulated data, saved in each format version, still load and give their recorded predictions.

Never regenerate these directories: a change that breaks them needs a migration.
"""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import graphtide as gt
from graphtide.runtime.threads import get_torch_lock
from graphtide.storage.manifest import FORMAT_VERSION

PREDICTION_FILES = sorted(Path(__file__).with_name("saved").glob("format-*/*.csv"))


def test_every_task_has_a_model_in_every_format():
    first_versions = {"links": 1, "forecasts": 1, "classes": 1, "labels": 3}
    assert {(path.parent.name, path.stem) for path in PREDICTION_FILES} == {
        (f"format-{version}", task)
        for task, first in first_versions.items()
        for version in range(first, FORMAT_VERSION + 1)
    }


@pytest.mark.parametrize(
    "events", [path for path in PREDICTION_FILES if path.stem == "links"], ids=lambda path: path.parent.name
)
def test_saved_link_model_supports_observe_and_partial_fit(events, tmp_path):
    model = gt.attach(shutil.copytree(events.with_suffix(""), tmp_path / "model"))
    initial_count, added_count = model.status.events, model.observe(events).events
    assert gt.load(tmp_path / "model").status.events == initial_count + added_count > initial_count
    assert gt.load(tmp_path / "model").recommend("n1").equals(model.recommend("n1"))
    model.partial_fit()
    assert gt.load(tmp_path / "model").status.trained_events == initial_count + added_count


@pytest.mark.parametrize("predictions", PREDICTION_FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_saved_model_gives_its_recorded_predictions(predictions, tmp_path):
    model = gt.load(shutil.copytree(predictions.with_suffix(""), tmp_path / "model"))
    expected = pd.read_csv(predictions, dtype={"node": str, "label": str})
    if isinstance(model, gt.LinkPredictor):
        events = expected.drop(columns="score")
        actual = model.score(events, events=events)
    elif isinstance(model, gt.LabelPredictor):
        actual = model.predict(expected.drop(columns="prediction"))
    else:
        actual = model.predict()
    float_columns = expected.select_dtypes(float).columns
    assert actual.columns.tolist() == expected.columns.tolist()
    np.testing.assert_allclose(actual[float_columns], expected[float_columns], rtol=1e-3, atol=1e-3)
    assert "Best of 2 epochs" in str(model.report)


@pytest.mark.parametrize("lists", sorted(Path(__file__).with_name("saved").glob("format-*/lists.tsv")))
def test_saved_link_model_gives_its_recorded_lists(lists, tmp_path):
    model, expected = gt.load(shutil.copytree(lists.with_name("links"), tmp_path / "model")), pd.read_table(lists)
    actual = model.recommend(expected["src"].unique().tolist(), k=3, horizon=model.report.horizon)
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, atol=1e-3)


@pytest.mark.parametrize("predictions", PREDICTION_FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_loading_uses_neither_the_torch_lock_nor_the_global_generator(predictions, tmp_path):
    directory, expected_state = shutil.copytree(predictions.with_suffix(""), tmp_path / "model"), torch.get_rng_state()
    with ThreadPoolExecutor(1) as pool, get_torch_lock():
        pool.submit(gt.load, directory).result(timeout=60)
    assert torch.get_rng_state().equal(expected_state)
