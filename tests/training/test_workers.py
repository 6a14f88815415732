"""Distributed training with real processes, which communicate over the loopback interface."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
import torch

import graphtide as gt
from graphtide.errors import use_flag_names
from graphtide.runtime.options import TrainingOptions
from graphtide.training.checkpoints import TRAINER_STATE_FILE
from graphtide.training.context import RunContext
from graphtide.training.process_group import ProcessGroup
from graphtide.training.workers import find_loopback_interface, run_on_workers

import worker_jobs
from live_stream import LATER, PAST, assert_same_metrics, assert_same_tables
from simulated import build_roads, limit_ranked_events, simulate_sensors, skip_ranking

EVENTS = gt.simulate_events(2001, 200)
SETTINGS = {"epochs": 2, "horizon": 0, "block_size": 7, "batch_size": 7, "threads": 1, "device": "cpu"}
TRAIN_ARGUMENTS = ["train", "links", "events.csv", "--json"]
TRAIN_ARGUMENTS += [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]


@pytest.fixture(scope="module")
@skip_ranking()
def two_worker_model():
    return gt.LinkPredictor(workers=2, **SETTINGS).fit(EVENTS)


@pytest.fixture
def working_directory(tmp_path):
    EVENTS.to_csv(tmp_path / "events.csv", index=False)
    return tmp_path


def build_context(worker_count, checkpoint=None):
    return RunContext.from_options(TrainingOptions(workers=worker_count, device="cpu", checkpoint=checkpoint))


def has_completed_an_epoch(checkpoint_directory):
    with suppress(OSError):
        data_name = json.loads((checkpoint_directory / "graphtide.json").read_text())["data"]
        return len(json.loads((checkpoint_directory / data_name / TRAINER_STATE_FILE).read_text())["epochs"]) > 0
    return False


def assert_same_weights(model_directory, model):
    torch.testing.assert_close(
        gt.load(model_directory, device="cpu").network.state_dict(), model.network.state_dict(), rtol=0, atol=0
    )


def test_workers_sum_gradients_share_arrays_and_bind_only_to_loopback():
    gradients = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)
    environment = dict(os.environ)
    results = run_on_workers(worker_jobs.train_on_uneven_shards, gradients, build_context(3))
    # Rank n has n + 1 gradients, so the three steps use these sums.
    expected = worker_jobs.apply_gradients([gradients[[0, 1, 3]].sum(0), gradients[[2, 4]].sum(0), gradients[5]])
    for weights, _, addresses in results:
        torch.testing.assert_close(weights, expected)
        assert addresses <= {"127.0.0.1", "::1"}
        assert addresses
    assert [is_mapped for _, is_mapped, _ in results] == [False, True, True]
    assert dict(os.environ) == environment
    assert not torch.distributed.is_initialized()


def test_a_killed_worker_raises_worker_error():
    with pytest.raises(gt.WorkerError, match=r"Worker 1 was killed by signal 9, possibly for lack of memory.$"):
        run_on_workers(worker_jobs.kill_nonzero_ranks, None, build_context(2))
    assert not torch.distributed.is_initialized()


def test_a_worker_error_is_reported_with_flag_names_within_a_command(tmp_path):
    with use_flag_names({}), pytest.raises(gt.WorkerError, match=r"Worker 1 failed: Lower --batch-size.*--resume"):
        run_on_workers(worker_jobs.raise_on_nonzero_ranks, None, build_context(2, checkpoint=tmp_path))


def test_the_loopback_interface_is_found_by_its_address(monkeypatch):
    windows_adapters = {"Ethernet": ["192.0.2.7"], "Loopback Pseudo-Interface 1": ["::1", "127.0.0.1"]}
    interfaces = {name: [SimpleNamespace(address=ip) for ip in ips] for name, ips in windows_adapters.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: interfaces)
    assert find_loopback_interface() == "Loopback Pseudo-Interface 1"


@pytest.mark.parametrize(("gpu_ids", "is_shared"), [(["a", "a"], True), (["a", "b"], False)])
def test_torchrun_ranks_must_have_distinct_gpus(gpu_ids, is_shared, monkeypatch):
    """The process group and the GPUs are mocks."""
    for name, value in {"WORLD_SIZE": "2", "RANK": "0", "LOCAL_RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    for name, result in {"is_initialized": True, "get_rank": 0, "get_world_size": 2}.items():
        monkeypatch.setattr(torch.distributed, name, lambda result=result: result)
    monkeypatch.setattr(torch.distributed, "broadcast_object_list", lambda *_: None)
    monkeypatch.setattr(ProcessGroup, "gather_objects", lambda *_: gpu_ids)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="a"))
    with pytest.raises(gt.InputError, match="the same GPU") if is_shared else nullcontext():
        assert run_on_workers(lambda job, _: job, 7, RunContext(device=torch.device("cuda", 0))) == 7


@skip_ranking()
def test_two_workers_train_on_every_event_as_well_as_one(two_worker_model):
    sequential = gt.LinkPredictor(**SETTINGS).fit(EVENTS).report
    assert {epoch.train_examples for epoch in (*two_worker_model.report.epochs, *sequential.epochs)} == {
        sequential.epochs[0].train_examples
    }
    assert two_worker_model.report.test.ap == pytest.approx(sequential.test.ap, abs=0.02)


@pytest.fixture(scope="module")
def torchrun_directory(tmp_path_factory):
    """Where two machines have run `torchrun_commands.py`, and written their stdout."""
    directory = tmp_path_factory.mktemp("torchrun")
    EVENTS.to_csv(directory / "events.csv", index=False)
    LATER.to_csv(directory / "later.csv", index=False)
    with limit_ranked_events():
        gt.LinkPredictor(epochs=1, polish=0, refit=False, block_size=17, threads=1).fit(PAST).save(directory / "saved")
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        rendezvous = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={probe_socket.getsockname()[1]}"]
    launcher, script = (
        [sys.executable, "-m", "torch.distributed.run"],
        Path(__file__).parents[1] / "torchrun_commands.py",
    )
    machines = [
        subprocess.Popen(
            [*launcher, *rendezvous, f"--node-rank={rank}", script, *TRAIN_ARGUMENTS, "-o", f"m{rank}"],
            cwd=directory,
            env=os.environ | {"GLOO_SOCKET_IFNAME": find_loopback_interface()},
            stdout=subprocess.PIPE,
        )
        for rank in range(2)
    ]
    for rank, machine in enumerate(machines):
        (directory / f"stdout{rank}").write_bytes(machine.communicate()[0])
    assert [machine.returncode for machine in machines] == [0, 0]
    return directory


def test_two_machines_under_torchrun_train_the_same_model_as_two_local_workers(two_worker_model, torchrun_directory):
    report, expected = json.loads((torchrun_directory / "stdout0").read_text()), two_worker_model.report
    assert len(report["epochs"]) == 2
    assert_same_weights(torchrun_directory / "m0", two_worker_model)
    assert (torchrun_directory / "sharded_job_count0").read_text() == "5"  # 3 queries, validation and test
    for split in ("validation", "test"):
        assert_same_metrics(report[split], expected.model_dump(mode="json")[split])


def test_under_torchrun_only_rank_zero_prints_and_writes_files(torchrun_directory):
    assert [(torchrun_directory / name).read_text() for name in ("stdout1", "evaluation1.json")] == ["", ""]
    assert not any((torchrun_directory / name).exists() for name in ("m1", "lists1.csv"))


@limit_ranked_events()
def test_queries_under_torchrun_equal_those_of_one_process(torchrun_directory):
    model = gt.load(torchrun_directory / "saved", threads=1)
    expected_lists = model.recommend().astype({"score": float})
    assert_same_tables(pd.read_csv(torchrun_directory / "lists0.csv"), expected_lists)
    evaluation = json.loads((torchrun_directory / "evaluation0.json").read_text())
    assert_same_metrics(evaluation, model.evaluate(LATER).model_dump(mode="json"))
    for rank in range(2):
        for name, options in {"shared_request": {"horizon": 0}, "own_request": {"k": rank + 1}}.items():
            assert_same_tables(
                pd.read_parquet(torchrun_directory / f"{name}{rank}.parquet"), model.recommend(**options)
            )


def test_a_run_killed_in_mid_epoch_resumes_to_the_same_weights(two_worker_model, working_directory):
    command = [
        sys.executable,
        "-m",
        "graphtide",
        *TRAIN_ARGUMENTS,
        "-o",
        "model",
        "--workers=2",
        "--checkpoint-seconds=0",
    ]
    with subprocess.Popen(command, cwd=working_directory) as process:
        while not has_completed_an_epoch(working_directory / "model" / "graphtide-checkpoint"):
            assert process.poll() is None
            time.sleep(0.005)
        orphans = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGKILL)
    psutil.wait_procs(orphans, timeout=1)
    resumed = subprocess.run([*command, "--resume"], cwd=working_directory, capture_output=True, text=True, check=True)
    assert "Resuming" in resumed.stderr
    assert "Epoch 1:" not in resumed.stderr
    assert not any(orphan.is_running() and orphan.status() != psutil.STATUS_ZOMBIE for orphan in orphans)
    assert not (working_directory / "model" / "graphtide-checkpoint").exists()
    assert_same_weights(working_directory / "model", two_worker_model)


def test_a_forecaster_shards_its_windows_across_workers():
    series = gt.read_snapshots(simulate_sensors(121), build_roads())
    sequential, distributed = (
        gt.NodeRegressor(window=3, epochs=15, refit=False, workers=workers, threads=1, device="cpu")
        .fit(series, "speed")
        .report
        for workers in (1, 2)
    )
    assert distributed.epochs[0].train_examples == sequential.epochs[0].train_examples
    assert distributed.epochs[-1].validation_error == pytest.approx(sequential.epochs[-1].validation_error, rel=0.15)
    assert distributed.epochs[-1].validation_error < 0.8 * distributed.epochs[0].validation_error
