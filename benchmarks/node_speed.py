"""Measure the training throughput of IDGNN and of a GCN-GRU, alternately, at equal width and batch size.

IDGNN is trained first, because its solver needs more iterations at trained weights. Its step includes batch
construction, the optimizer and the weight projection. "default" has graphtide's additions; "plain" has the GCN-GRU's
readout and none of the added inputs. The GCN-GRU's graphs are normalized, and a static one batched, outside the timing.
"""

import argparse
import sys
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

import numpy as np
import torch
from harness.output import print_table
from harness.peer_process import call_peer
from harness.snapshot_series import get_edge_arrays, read_england_covid, simulate_brain10, simulate_pems04
from harness.timing import measure_windows_per_second

import graphtide as gt
from graphtide.nodes.classification.inputs import GraphInputs
from graphtide.nodes.classification.splitting import Fold
from graphtide.nodes.forecasting.inputs.dataset import ForecastDataset
from graphtide.nodes.forecasting.inputs.window_cache import WindowCache
from graphtide.nodes.training import Trainer, WindowDataset
from graphtide.runtime.devices import to_device
from graphtide.training.context import RunContext

PLAIN_SETTINGS = {"direct_path": False, "head_width": 16}
PLAIN_FORECAST_SETTINGS = dict.fromkeys(
    ("from_level", "leaders", "seasonal_lags", "node_embeddings", "neighbor_features"), False
)
FOLD_COUNT = 5


class SpeedBenchmark(NamedTuple):
    """A trained IDGNN, and the arguments that give the GCN-GRU the same task."""

    trainer: Trainer
    windows: WindowDataset
    peer_arguments: dict
    device: torch.device

    def measure_idgnn(self, batch_size: int) -> float:
        def train_step(indices: np.ndarray) -> None:
            self.trainer.step(indices, to_device(self.windows.build_batch(indices), self.device))

        return measure_windows_per_second(train_step, len(self.windows), batch_size, str(self.device))

    def measure_gcn_gru(self, batch_size: int) -> float:
        arguments = {"batch_size": batch_size, "thread_count": torch.get_num_threads(), "device": str(self.device)}
        return call_peer("gcn_gru:measure_throughput", self.peer_arguments | arguments)


def build_forecast_benchmark(
    snapshots: gt.Snapshots, window: int, target_count: int, settings: dict, run: RunContext
) -> SpeedBenchmark:
    model = gt.NodeRegressor(window=window, epochs=10, threads=run.threads, device=str(run.device), **settings)
    model.fit(snapshots, snapshots.columns[:target_count], snapshots.columns)
    windows = ForecastDataset.from_snapshots(snapshots, model._model.encoding, model.settings).with_statistics(
        model._model.statistics
    )
    windows = windows.select_targets(0, len(snapshots))
    peer_arguments = {
        "values": windows.values,
        "edges": get_edge_arrays(snapshots),
        "window": window,
        "width": model.settings.width,
        "output_count": target_count,
        "labels": None,
    }
    cached = WindowCache(windows.with_recency_weights())
    return SpeedBenchmark(Trainer(model.network, cached, model.settings, run), cached, peer_arguments, run.device)


def build_classification_benchmark(
    snapshots: gt.Snapshots, labels: dict[str, int], settings: dict, run: RunContext
) -> SpeedBenchmark:
    model = gt.NodeClassifier(epochs=10, threads=run.threads, device=str(run.device), **settings).fit(
        snapshots, labels, snapshots.columns
    )
    encoding, classes = model._model.encoding, np.array(list(labels.values()))
    fold_indices = np.arange(len(classes)) * FOLD_COUNT // len(classes)
    # The input labels and the target labels of each fold, with -1 for a masked label.
    masks = fold_indices == np.arange(FOLD_COUNT)[:, None]
    folds = [Fold(np.where(mask, -1, classes), np.where(mask, classes, -1)) for mask in masks]
    windows = model._model.build_samples(GraphInputs.from_snapshots([snapshots], encoding), folds, model.settings)
    peer_arguments = {
        "values": encoding.scaler.transform(snapshots),
        "edges": get_edge_arrays(snapshots),
        "window": len(snapshots),
        "width": model.settings.width,
        "output_count": len(np.unique(classes)),
        "labels": classes,
    }
    return SpeedBenchmark(Trainer(model.network, windows, model.settings, run), windows, peer_arguments, run.device)


def build_benchmarks(run: RunContext) -> Iterator[tuple[str, SpeedBenchmark, int]]:
    """Yield each benchmark with graphtide's default batch size and, for forecasts, with that of IDGNN's authors."""
    for name, snapshots, window, target_count, authors_batch_size in (
        ("England-COVID", read_england_covid(), 7, 1, 54),  # 54 is all of its windows.
        ("simulated PeMS04", simulate_pems04(600), 12, 3, 128),
    ):
        for variant, settings in (("default", {}), ("plain", PLAIN_SETTINGS | PLAIN_FORECAST_SETTINGS)):
            benchmark = build_forecast_benchmark(snapshots, window, target_count, settings, run)
            for batch_size in (benchmark.trainer.batch_size, authors_batch_size):
                yield f"{name}, {variant}", benchmark, batch_size
    for variant, settings in (("default", {}), ("plain", PLAIN_SETTINGS | {"label_inputs": False})):
        benchmark = build_classification_benchmark(*simulate_brain10(), settings, run)
        yield f"simulated Brain10, {variant}", benchmark, benchmark.trainer.batch_size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--device", type=torch.device, default="cpu", help="the device of both models")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    rows = []
    for name, benchmark, batch_size in build_benchmarks(RunContext(threads=options.threads, device=options.device)):
        peer_rates, rates = np.transpose(
            [
                (benchmark.measure_gcn_gru(batch_size), benchmark.measure_idgnn(batch_size))
                for _ in range(options.rounds)
            ]
        )
        ratios = " ".join(f"{ratio:.1f}" for ratio in rates / peer_rates)
        rows.append((name, batch_size, f"{median(peer_rates):,.1f}", f"{median(rates):,.1f}", ratios))
        print(*rows[-1], file=sys.stderr)  # A row takes up to a minute.
    print_table(["windows/s", "batch size", "GCN-GRU", "IDGNN", "ratio per round"], rows)


if __name__ == "__main__":
    main()
