"""Evaluate multi-step forecasts on real series: against peers, their intervals, their time, and by ablation."""

import argparse
import tempfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness.command_runner import GRAPHTIDE_COMMAND, run_command
from harness.output import print_table
from harness.peer_process import call_peer
from harness.snapshot_series import read_table_series, read_undated_los_loop
from harness.timing import time_call

import graphtide as gt
from graphtide.data.edges import Edges

# Each series' reader, window and horizon, and the seasonal period that only the baselines and the peers are given.
SERIES = {
    "flu-japan": (partial(read_table_series, "flu-japan"), 20, 5, 52),
    "covid-italy": (partial(read_table_series, "covid-italy"), 7, 7, 7),
    "montevideo-bus": (partial(read_table_series, "montevideo-bus"), 24, 6, 24),
    "los-angeles": (read_undated_los_loop, 12, 12, 288),
}
ABLATIONS = {
    "no edges": {"has_edges": False},
    "no edges, leaders=False": {"has_edges": False, "leaders": False},
    "implicit=False": {"implicit": False},
    "seasonal_lags=False": {"seasonal_lags": False},
    "node_embeddings=False": {"node_embeddings": False},
    "ensemble=False": {"ensemble": False},
}
INTERVAL = 0.9


class Task(NamedTuple):
    snapshots: gt.Snapshots
    test_start: int
    window: int
    horizon: int
    period: int

    @property
    def origins(self) -> np.ndarray:
        """The last input snapshot of each forecast that has a test target."""
        return np.arange(self.test_start - self.horizon, len(self.snapshots) - 1)

    def get_readings(self, offsets: np.ndarray) -> np.ndarray:
        """Return [origins, nodes, horizon] at `origins + offsets`."""
        times = np.minimum(self.origins[:, None] + offsets, len(self.snapshots) - 1)
        return self.snapshots.values[times, :, 0].swapaxes(1, 2)

    def get_targets(self) -> np.ndarray:
        """NaN outside the test split."""
        steps = np.arange(1, self.horizon + 1)
        times = self.origins[:, None, None] + steps
        return np.where((self.test_start <= times) & (times < len(self.snapshots)), self.get_readings(steps), np.nan)

    def get_peer_arguments(self, thread_count: int) -> dict:
        arguments = {"values": self.snapshots.values[..., 0], "origins": self.origins, "thread_count": thread_count}
        return arguments | {field: getattr(self, field) for field in ("test_start", "window", "horizon", "period")}

    def compute_mae(self, forecasts: np.ndarray) -> float:
        targets = self.get_targets()
        return float(np.abs(forecasts - targets)[~np.isnan(targets)].mean())


class Result(NamedTuple):
    forecasts: np.ndarray  # [forecast and bounds, origins, nodes, horizon]
    periods: list[float]


@cache
def load_task(name: str) -> Task:
    read_series, *sizes = SERIES[name]
    snapshots = read_series()
    return Task(snapshots, int(0.8 * len(snapshots)), *sizes)


@cache
def run_graphtide(name: str, thread_count: int, has_edges: bool = True, **settings) -> Result:
    task = load_task(name)
    no_edges = Edges(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0), None)
    snapshots = task.snapshots if has_edges else replace(task.snapshots, edges=no_edges)
    model = gt.NodeRegressor(
        window=task.window, horizon=task.horizon, interval=INTERVAL, threads=thread_count, **settings
    )
    model.fit(snapshots[: task.test_start], "value")
    table = model.predict(snapshots, start=task.test_start)
    origins = table["time"] - table["step"] - task.origins[0]
    nodes = snapshots.nodes.get_level_values("id").get_indexer(table["node"])
    forecasts = np.full((3, *task.get_targets().shape), np.nan)
    forecasts[:, origins, nodes, table["step"] - 1] = table[["value", "value_low", "value_high"]].T
    return Result(forecasts, model.report.periods)


def print_accuracy_table(options: argparse.Namespace) -> None:
    rows = []
    for name in options.series:
        task = load_task(name)
        arguments = task.get_peer_arguments(options.threads)
        peers = {
            "last value": task.get_readings(np.zeros(task.horizon, int)),
            "seasonal naive": task.get_readings(np.arange(1, task.horizon + 1) - task.period),
            "LightGBM": call_peer("lightgbm_forecaster:fit_and_predict_seasonal", arguments),
            "STID": call_peer("stid:fit_and_predict", arguments),
        }
        error, *peer_errors = map(
            task.compute_mae, (run_graphtide(name, options.threads).forecasts[0], *peers.values())
        )
        rows.append((name, error, *peer_errors, f"{error / min(peer_errors) - 1:+.1%}"))
    print_table(["MAE", "graphtide", *peers, "vs. best"], rows)


def print_chronos_table(options: argparse.Namespace) -> None:
    """Chronos-2 is slow on a CPU, so both models are compared on a random sample of origins and nodes."""
    rows = []
    for name in options.series:
        task, rng = load_task(name), np.random.default_rng(0)
        targets = task.get_targets()
        cells = np.argwhere(~np.isnan(targets).all(2))
        origins, nodes = cells[np.sort(rng.permutation(len(cells))[: options.chronos_samples])].T
        values = task.snapshots.values[..., 0].astype(np.float32)
        contexts = [values[: origin + 1, node] for origin, node in zip(task.origins[origins], nodes, strict=True)]
        arguments = {"contexts": contexts, "horizon": task.horizon, "thread_count": options.threads}
        forecasts = (
            run_graphtide(name, options.threads).forecasts[0, origins, nodes],
            call_peer("chronos2:predict_medians", arguments),
        )
        errors = [np.nansum(np.abs(forecast - targets[origins, nodes]), 1) for forecast in forecasts]
        count = np.isfinite(targets[origins, nodes]).sum()
        standard_error = np.subtract(*errors).std() * len(nodes) ** 0.5 / count
        rows.append((name, len(nodes), *(float(error.sum() / count) for error in errors), float(standard_error)))
    print_table(["MAE on a sample", "windows", "graphtide", "Chronos-2", "standard error of the difference"], rows)


def print_fits_table(options: argparse.Namespace) -> None:
    """Equal forecasts stay in one tercile, so a mostly-zero series has an empty one."""
    rows = []
    for name in options.series:
        task, result = load_task(name), run_graphtide(name, options.threads)
        is_valid = ~np.isnan(targets := task.get_targets())
        forecast, low, high = result.forecasts[:, is_valid]
        is_covered = (low <= targets[is_valid]) & (targets[is_valid] <= high)
        terciles = np.quantile(forecast, [1 / 3, 2 / 3]).searchsorted(forecast)
        coverages = [f"{is_covered[terciles == index].mean():.1%}" if index in terciles else None for index in range(3)]
        periods = " ".join(f"{period:g}" for period in result.periods) or None
        rows.append((name, task.compute_mae(result.forecasts[0]), periods, *coverages))
    print_table(["series", "MAE", "periods", "coverage: low", "middle", "high"], rows)


def print_time_table(options: argparse.Namespace) -> None:
    """Time `graphtide train nodes` on CSV files, and LightGBM's process, which trains and forecasts one window."""
    gt.NodeRegressor(epochs=1).fit(load_task("covid-italy").snapshots, "value")  # Compiles the kernels.
    rows = []
    for name in options.series:
        task = load_task(name)
        arguments = task.get_peer_arguments(options.threads) | {"origins": task.origins[:1]}
        readings = pd.DataFrame(arguments["values"][: task.test_start]).rename_axis(index="time", columns="node")
        edges = pd.DataFrame(dict(zip(("src", "dst", "weight"), task.snapshots.edges, strict=False)))
        command = f"train nodes readings.csv --edges edges.csv --target value --threads {options.threads} -o model"
        command += f" --window {task.window} --horizon {task.horizon}"
        with tempfile.TemporaryDirectory() as directory:
            readings.stack().rename("value").to_csv(Path(directory, "readings.csv"))
            edges.to_csv(Path(directory, "edges.csv"), index=False)
            seconds, megabytes, *_ = run_command([*GRAPHTIDE_COMMAND, *command.split()], directory)
        peer_seconds, _ = time_call(call_peer, "lightgbm_forecaster:fit_and_predict_seasonal", arguments)
        rows.append((name, seconds, peer_seconds, seconds / peer_seconds, round(megabytes)))
    print_table(["seconds", "graphtide", "LightGBM", "ratio", "graphtide's peak MB"], rows)


def print_ablation_table(options: argparse.Namespace) -> None:
    rows = []
    for label, settings in ({"defaults": {}} | ABLATIONS).items():
        forecasts = {name: run_graphtide(name, options.threads, **settings).forecasts[0] for name in options.series}
        rows.append((label, *(load_task(name).compute_mae(forecast) for name, forecast in forecasts.items())))
    print_table(["MAE, one seed", *options.series], rows)


TABLES = {
    "fits": print_fits_table,
    "accuracy": print_accuracy_table,
    "time": print_time_table,
    "chronos": print_chronos_table,
    "ablation": print_ablation_table,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["fits", "accuracy"], choices=TABLES)
    parser.add_argument("--series", nargs="+", default=list(SERIES), choices=SERIES)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--chronos-samples", type=int, default=400)
    options = parser.parse_args()
    for table in options.tables:
        TABLES[table](options)


if __name__ == "__main__":
    main()
