"""The simulated stream that the tests of a fitted link model share, and helpers for saved models."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from graphtide.storage.manifest import MANIFEST, read_manifest

from simulated import simulate_messages

SAVED_MODELS = Path(__file__).with_name("saved")
YEAR = 365 * 86400

ALL = simulate_messages(700, node_count=25, time_count=200)
PAST = ALL[:500]
LATER = ALL[500:].replace({"dst": {"n3": "newcomer"}, "src": {"n7": "007"}})
LAST_TIME, END_TIME = int(PAST["time"].max()), int(LATER["time"].max())
NODE_IDS = [*(f"n{node}" for node in range(27)), "newcomer", "007", "stranger"]
PAIRS = pd.DataFrame(
    [(src, dst, "call") for src in [*NODE_IDS[::3], "007"] for dst in NODE_IDS], columns=["src", "dst", "type"]
)


def build_event(dst="new", time=LAST_TIME, **values):
    """A table of one row."""
    return [{"src": "n1", "dst": dst, "time": time, "type": "call", "price": 2, "channel": "web"} | values]


def compute_scores(model, **options):
    return model.score(PAIRS, **options)["score"].to_numpy()


def assert_same_scores(actual, expected, **options):
    np.testing.assert_allclose(compute_scores(actual, **options), compute_scores(expected, **options), atol=1e-5)


def assert_equals_backtest(model, fitted, events, **options):
    """`model` scores as `fitted` does when it is given `events` at once."""
    expected = compute_scores(fitted, events=events, **options)
    np.testing.assert_allclose(compute_scores(model, **options), expected, atol=1e-4)


def assert_same_tables(actual, expected):
    pd.testing.assert_frame_equal(actual, expected, atol=1e-5)


def assert_same_metrics(actual, expected):
    """Compare nested JSON values. Rounding may swap two nearly equal scores, which moves a metric slightly."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        assert_same_metrics(list(actual.values()), list(expected.values()))
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_same_metrics(actual_item, expected_item)
    else:
        assert actual == pytest.approx(expected, abs=1e-4)


def get_data_file(directory, name):
    return directory / read_manifest(directory).data / name


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def recompute_hash(directory, name):
    data = get_data_file(directory, name).read_bytes()
    fingerprint = {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    edit_json(directory / MANIFEST, lambda manifest: manifest["files"].update({name: fingerprint}))
