"""Device selection and GPU training.

The `meta` device needs no GPU, and raises an error for a tensor on the wrong device or a copy to the host.
"""

import os
import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import graphtide as gt
from graphtide.links.data.negative_sampling import NegativeSampler
from graphtide.links.models.htgraph.restarter import build_restarter
from graphtide.links.training.trainer import Trainer
from graphtide.nodes.models.idgnn import fixed_point
from graphtide.nodes.training import Trainer as NodeTrainer
from graphtide.runtime.devices import select_device, to_device
from graphtide.runtime.options import TrainingOptions
from graphtide.training import optimizer
from graphtide.training.context import RunContext

from simulated import (
    FEATURES,
    build_history,
    build_roads,
    build_untrained_replay,
    simulate_contacts,
    simulate_messages,
    simulate_people,
    simulate_sensors,
)

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")
META_CONTEXT = replace(RunContext(), device=torch.device("meta"))
EVENTS, (CONTACT_EVENTS, LABELS) = simulate_messages(5100), simulate_contacts()  # Enough events for head fine-tuning.
MODELS = {
    "links": (
        lambda **options: gt.LinkPredictor(epochs=2, restart_rate=0.2, **options).fit(EVENTS[:5000]),
        lambda model: model.score(EVENTS[5000:], events=EVENTS[5000:])["score"],
    ),
    "forecasts": (
        lambda **options: gt.NodeRegressor(window=3, epochs=5, **options).fit(
            gt.read_snapshots(simulate_sensors(), build_roads()), "speed"
        ),
        lambda model: model.predict()["speed"],
    ),
    "classes": (
        lambda **options: gt.NodeClassifier(epochs=5, **options).fit(
            gt.read_events(CONTACT_EVENTS).snapshots("1d"), LABELS[:40]
        ),
        lambda model: model.predict()["p_red"],
    ),
}


@pytest.fixture
def unfused_optimizer(monkeypatch):
    """torch's fused Adam does not support the `meta` device."""
    monkeypatch.setattr(optimizer, "_fused_adamw", lambda weights, gradients, *_, **__: weights[0].sub_(gradients[0]))


def mock_gpus(monkeypatch, gpu_count):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu_count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)


@pytest.mark.parametrize(
    ("device", "workers", "expected"),
    [("cuda", 2, "cuda:1"), ("cuda:2", 2, "cuda:3"), ("cpu", 2, "cpu"), ("auto", 2, "cpu")],
)
def test_each_local_worker_gets_its_own_gpu(device, workers, expected, monkeypatch):
    mock_gpus(monkeypatch, 4)
    assert str(select_device(TrainingOptions(device=device, workers=workers), local_rank=1)) == expected


def test_more_workers_than_gpus_are_rejected(monkeypatch):
    mock_gpus(monkeypatch, 4)
    with pytest.raises(gt.InputError, match=r'needs 5 GPUs, but torch finds 4. Use device="cpu" or fewer workers'):
        select_device(TrainingOptions(device="cuda", workers=5), local_rank=0)


@pytest.mark.parametrize(
    ("options", "gpu_count", "visible_devices", "expected"),
    [
        ({}, 4, None, "cuda:3"),
        ({}, 1, None, None),
        ({}, 1, "3", "cuda:0"),
        ({}, 2, "2,3", None),
        ({"workers": 1}, 4, None, "cuda:3"),
        ({"workers": 1}, 2, None, "cuda:1"),
        ({"workers": 1, "device": "cuda:2"}, 4, None, "cuda:2"),
        ({"workers": 1}, 1, "3", "cuda:0"),
        ({"workers": 1}, 0, None, None),
    ],
)
def test_the_device_of_the_last_of_four_torchrun_ranks(options, gpu_count, visible_devices, expected, monkeypatch):
    mock_gpus(monkeypatch, gpu_count)
    environment = {"WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "4", "RANK": "3", "LOCAL_RANK": "3"}
    if visible_devices:
        environment["CUDA_VISIBLE_DEVICES"] = visible_devices
    monkeypatch.setattr(os, "environ", environment)
    with nullcontext() if expected else pytest.raises(gt.InputError, match=f"torch finds {gpu_count}"):
        assert str(RunContext.from_options(TrainingOptions(**{"device": "cuda"} | options)).device) == expected


def test_gpu_out_of_memory_on_load_is_not_reported_as_corruption(tmp_path, monkeypatch):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 MiB.")

    shutil.copytree(Path(__file__).parents[1] / "saved" / "format-2" / "links", tmp_path / "model")
    monkeypatch.setattr(torch.nn.Module, "to", raise_out_of_memory)
    with pytest.raises(gt.DeviceError, match=r'failed: CUDA out of memory. Free the GPU, or use device="cpu"'):
        gt.load(tmp_path / "model")


@pytest.mark.parametrize(("device", "message"), [("cuda:99", 'device="cpu"'), ("gpu", "device cannot be 'gpu'")])
def test_an_unavailable_device_is_rejected(device, message):
    with pytest.raises(gt.InputError, match=message):
        gt.LinkPredictor(device=device)


@pytest.mark.usefixtures("unfused_optimizer")
@pytest.mark.parametrize("name", ["zero", "static", "neighbor"])
def test_link_training_never_synchronizes_with_the_device(name):
    history = build_history(simulate_messages(50), node_table=simulate_people(), **FEATURES)
    replay, rng = build_untrained_replay(history, restarter=name, restart_rate=1), np.random.default_rng(0)
    settings = replay.network.settings
    trainer = Trainer(replay.network, build_restarter(settings, replay.network.sizes, 27), 50, "", META_CONTEXT)
    candidates = trainer.sample_negatives(NegativeSampler(history), np.arange(50), rng)
    assert trainer.train_candidates(trainer.create_replay(replay.state), candidates, rng, lambda _: None).is_meta


@pytest.mark.usefixtures("unfused_optimizer")
@pytest.mark.parametrize("trainer", ["exact", "bilevel"])
def test_node_training_synchronizes_only_to_test_convergence(trainer, monkeypatch):
    model = gt.NodeRegressor(window=2, epochs=1, refit=False, trainer=trainer, device="cpu")
    snapshots = gt.read_snapshots(simulate_sensors(12), build_roads())
    windows = model.fit(snapshots, "speed")._build_dataset(snapshots).select_targets(2, 12)
    monkeypatch.setattr(fixed_point, "compute_relative_change", lambda *_: 0.0)
    window_indices, meta_trainer = np.arange(1), NodeTrainer(model.network, windows, model.settings, META_CONTEXT)
    assert meta_trainer.step(
        window_indices, to_device(windows.build_batch(window_indices), META_CONTEXT.device)
    ).is_meta


@requires_gpu
@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(("trained_on", "loaded_on"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_model_saved_on_one_device_predicts_the_same_on_the_other(kind, trained_on, loaded_on, tmp_path):
    fit, predict = MODELS[kind]
    (model := fit(device=trained_on)).save(tmp_path)
    loaded = gt.load(tmp_path, device=loaded_on)
    assert [next(each.network.parameters()).device.type for each in (model, loaded)] == [trained_on, loaded_on]
    np.testing.assert_allclose(predict(loaded), predict(model), rtol=5e-3, atol=5e-3)


@requires_gpu
@pytest.mark.parametrize("kind", MODELS)
def test_the_same_seed_gives_the_same_model_on_a_gpu(kind):
    fit, predict = MODELS[kind]
    np.testing.assert_allclose(predict(fit(device="cuda")), predict(fit(device="cuda")), atol=1e-4)


@requires_gpu
def test_a_model_on_a_gpu_observes_and_recommends_as_on_the_cpu(tmp_path):
    MODELS["links"][0](device="cpu").save(tmp_path)
    models = [gt.load(tmp_path, device=device) for device in ("cpu", "cuda")]
    for model in models:
        model.observe(EVENTS[5000:])
    for query in (lambda model: model.recommend("n1", k=3), lambda model: model.embed()):
        pd.testing.assert_frame_equal(*map(query, models), atol=1e-3)
    on_cpu, on_gpu = (model.explain("n1", "n2", type="call").score for model in models)
    assert on_gpu == pytest.approx(on_cpu, abs=1e-3)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="requires two CUDA devices")
def test_two_gpus_train_about_as_well_as_one():
    one_gpu_ap, two_gpu_ap = (MODELS["links"][0](device="cuda", workers=workers).report.test.ap for workers in (1, 2))
    assert two_gpu_ap == pytest.approx(one_gpu_ap, abs=0.05)
