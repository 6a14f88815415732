import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from threading import Event

import pytest
import torch

import graphtide as gt
from graphtide.runtime.threads import get_torch_lock

from simulated import build_roads, simulate_contacts, simulate_sensors

READINGS = simulate_sensors(60)
PAST, LATER = READINGS[:240], READINGS[240:]
LOG, LABELS = simulate_contacts()


def fit_regressor(threads=2):
    model = gt.NodeRegressor(window=4, epochs=2, refit=False, dropout=0.3, threads=threads, device="cpu")
    return model.fit(gt.read_snapshots(PAST, build_roads()), "speed")


def fit_classifier():
    model = gt.NodeClassifier(epochs=2, refit=False, threads=3, device="cpu")
    return model.fit(gt.read_events(LOG).snapshots("1d"), LABELS[:21])


def get_torch_state():
    with ThreadPoolExecutor(1) as pool:
        default_thread_count = pool.submit(torch.get_num_threads).result()
    return torch.get_num_threads(), default_thread_count, torch.get_rng_state().tolist()


def test_concurrent_calls_equal_sequential_ones_and_preserve_torch_state():
    regressor, classifier = fit_regressor(threads=3), fit_classifier()
    calls = 3 * [
        lambda: fit_regressor(threads=1).predict().to_dict(),
        lambda: regressor.predict(LATER, start=LATER["time"].min()).to_dict(),
        lambda: regressor.evaluate(LATER),
        lambda: classifier.predict().to_dict(),
        lambda: classifier.evaluate(LABELS),
    ]
    expected, initial_state = [call() for call in calls], get_torch_state()
    with ThreadPoolExecutor(len(calls)) as pool:
        assert list(pool.map(lambda call: call(), calls)) == expected
    assert get_torch_state() == initial_state


def test_concurrent_updates_are_all_applied():
    regressor, classifier = fit_regressor(), fit_classifier()
    expected = deepcopy(regressor).partial_fit(LATER).predict()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda node: classifier.partial_fit({node: "red"}), range(30, 34)))
        futures = [pool.submit(regressor.partial_fit, LATER) for _ in range(4)]
    assert classifier.report.incremental_labels == 4
    assert sum(isinstance(future.exception(), gt.InputError) for future in futures) == 3
    assert regressor.predict().equals(expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_forked_child_trains_like_its_parent_while_another_thread_holds_the_lock():
    expected, is_locked, is_finished = fit_regressor().predict(), Event(), Event()
    torch.ones(2**20).sum()  # Starts torch's OpenMP threads.

    def check_training():
        assert torch.ones(2**20).sum() == 2**20
        assert fit_regressor().predict().equals(expected)

    def hold_lock():
        with get_torch_lock():
            is_locked.set()
            is_finished.wait(90)

    child = multiprocessing.get_context("fork").Process(target=check_training)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(hold_lock)
        is_locked.wait()
        child.start()
        child.join(60)
        child.kill()
        is_finished.set()
    assert child.exitcode == 0


def test_encoder_runs_on_several_threads_under_the_workqueue_layer():
    script = """
from concurrent.futures import ThreadPoolExecutor
import torch, graphtide as gt
series = gt.Snapshots.from_arrays(torch.zeros(4, 500).numpy(), [0], [1])
adjacency = gt.Graphs.of(series.edges, 500).windows(torch.arange(4).expand(16, 4))
idgnn, features = gt.IDGNN(features=1, window=4), torch.randn(16, 4, 500, 1)
expected = idgnn(features, adjacency).embedding
with ThreadPoolExecutor(4) as pool:
    assert all(pool.map(lambda _: idgnn(features, adjacency).embedding.equal(expected), range(100)))
"""
    environment = os.environ | {"NUMBA_THREADING_LAYER": "workqueue"}
    assert subprocess.run([sys.executable, "-c", script], env=environment, timeout=300, check=False).returncode == 0
