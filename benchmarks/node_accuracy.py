"""Evaluate IDGNN under the protocol of its authors' slides, on a long-range task, and with each of its trainers."""

import argparse
import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch
from harness.command_runner import MAXRSS_UNIT_BYTES
from harness.output import format_mean_and_std, print_table
from harness.peer_process import call_peer
from harness.snapshot_series import get_edge_arrays, read_england_covid, simulate_chains, simulate_pems04
from harness.timing import time_call

import graphtide as gt
from graphtide.nodes.forecasting.baselines import fit_ridge
from graphtide.nodes.forecasting.forecaster import Forecaster
from graphtide.nodes.forecasting.inputs.dataset import ForecastDataset
from graphtide.nodes.forecasting.inputs.encoding import ForecastEncoding
from graphtide.nodes.training import TrainingJob, train_network
from graphtide.training.context import RunContext

SEEDS = range(3)
# The slides' split: nodes sorted by descending in-degree, and assigned by index modulo 10.
TEST_NODES = [1, 8, 9, 12, 16, 25, 26, 31, 32, 43, 46, 47, 54, 69, 85, 87, 88, 93, 103, 106, 108, 109, 110, 121, 126]
VALIDATION_NODES = [13, 20, 22, 39, 40, 45, 50, 76, 77, 94, 96, 97, 127]
CHAIN_COUNT = 400


@dataclass(frozen=True)
class MaskedForecastDataset(ForecastDataset):
    """Windows that have targets only for the nodes in `node_mask`."""

    node_mask: np.ndarray | None = None

    def get_targets(self, windows):
        return np.where(self.node_mask[:, None, None], super().get_targets(windows), np.nan)


def compute_slides_error(inductive: bool, **overrides) -> float:
    """Return the slides' "MAPE" on England-COVID: 100 * mean(|error| / (1 + y)), on min-max scaled values."""
    snapshots = read_england_covid()
    cases, nodes = snapshots.values[..., 0], np.arange(len(snapshots.nodes))
    # The protocol scales by the whole series and interleaves its windows, so recency weighting does not apply.
    # Leading indicators and periods are disabled because their selection would use the held-out readings.
    settings = gt.ForecastSettings(window=7, leaders=False, periods=(), **overrides)
    encoding = ForecastEncoding.fit(snapshots, ["value"], [], settings)
    windows = MaskedForecastDataset.from_snapshots(snapshots, encoding, settings).select_targets(0, len(snapshots))
    if inductive:
        split_ids = np.digitize(np.arange(len(windows)) % 10, [7, 8])
        splits = [replace(windows, origins=windows.origins[split_ids == i], node_mask=nodes >= 0) for i in range(3)]
    else:
        split_ids = np.isin(nodes, VALIDATION_NODES) + 2 * np.isin(nodes, TEST_NODES)
        splits = [replace(windows, node_mask=split_ids == i) for i in range(3)]
    training, validation, test = splits

    torch.manual_seed(settings.seed)
    network = encoding.build_network(settings)
    train_network(TrainingJob(network, settings, training, validation, ""), RunContext())
    batches = Forecaster(network, fit_ridge(training)).iterate_forecasts(test)
    forecasts, targets = np.concatenate([batch[0, ..., 0, 0] for _, batch, _ in batches]), cases[test.origins + 1]
    return 100 * (np.abs(forecasts - targets) / (targets - cases.min() + np.ptp(cases)))[:, test.node_mask].mean()


def print_slides_table() -> None:
    rows = []
    for preset in ("default", "paper"):
        errors = (
            [compute_slides_error(inductive, preset=preset, seed=seed) for seed in SEEDS] for inductive in (False, True)
        )
        rows.append((preset, *map(format_mean_and_std, errors)))
    print_table(["England-COVID", "transductive", "inductive"], rows)


def compute_chain_accuracies(hop_count: int) -> list[float]:
    """Return the test accuracies of IDGNN, of IDGNN with `implicit=False`, and of the GCN-GRU."""
    train_graphs, train_labels = simulate_chains(CHAIN_COUNT, hop_count, seed=0)
    test_graphs, test_labels = simulate_chains(CHAIN_COUNT, hop_count, seed=1)
    last_node_labels, predictions = [{str(hop_count): label} for label in train_labels], []
    for implicit in (True, False):
        model = gt.NodeClassifier(implicit=implicit, threads=1)
        model.fit(train_graphs, last_node_labels, train_graphs[0].columns)
        predictions.append([int(model.predict(graph)["label"].iloc[-1]) for graph in test_graphs])
    arguments = {
        "train_values": np.stack([graph.values for graph in train_graphs]),
        "train_labels": train_labels,
        "test_values": np.stack([graph.values for graph in test_graphs]),
        "edges": get_edge_arrays(train_graphs[0]),
    }
    predictions.append(call_peer("gcn_gru:classify_chains", arguments))
    return (np.array(predictions) == test_labels).mean(1).tolist()


def print_long_range_table() -> None:
    rows = [(hop_count, *compute_chain_accuracies(hop_count)) for hop_count in (6, 8, 10)]
    print_table(["hops", "IDGNN", "implicit=False", "GCN-GRU"], rows)


def measure_fit(snapshot_count: int | None, **settings) -> tuple[object, float, float]:
    """Return one fit's report, seconds and peak MB, on simulated PeMS04 or, given None, on England-COVID."""
    snapshots, window = (read_england_covid(), 7) if snapshot_count is None else (simulate_pems04(snapshot_count), 12)
    model = gt.NodeRegressor(window=window, refit=False, threads=1, **settings)
    seconds, _ = time_call(model.fit, snapshots, snapshots.columns[:3], snapshots.columns)
    return model.report, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_UNIT_BYTES / 1e6


def measure_fit_in_subprocess(snapshot_count: int | None, **settings) -> tuple[object, float, float]:
    # A direct child would inherit this process's ru_maxrss.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(measure_fit, snapshot_count, **settings).result()


def print_trainers_table() -> None:
    rows = []
    for name, snapshot_count, epoch_count in (("England-COVID", None, 200), ("simulated PeMS04, 400 steps", 400, 8)):
        fits = {
            trainer: measure_fit_in_subprocess(snapshot_count, trainer=trainer, epochs=epoch_count)
            for trainer in ("exact", "bilevel")
        }
        target_loss = 1.01 * max(min(epoch.validation_error for epoch in report.epochs) for report, *_ in fits.values())
        for trainer, (report, _, peak_megabytes) in fits.items():
            epoch_seconds = np.median([epoch.train_seconds for epoch in report.epochs])
            target_epoch = next(n for n, epoch in enumerate(report.epochs, 1) if epoch.validation_error <= target_loss)
            mae = np.mean([errors.mae for errors in report.test.values()])
            rows.append((name, trainer, epoch_seconds, target_epoch, round(peak_megabytes), mae))
    print_table(["data", "trainer", "s/epoch", "epochs to target", "peak MB", "test MAE"], rows)


def print_memory_table() -> None:
    report, seconds, peak_megabytes = measure_fit_in_subprocess(16_992, epochs=2)
    row = "simulated PeMS04", len(report.epochs), round(seconds), round(peak_megabytes)
    print_table(["data", "epochs", "seconds, with the report", "peak MB"], [row])


TABLES = {
    "slides": print_slides_table,
    "long_range": print_long_range_table,
    "trainers": print_trainers_table,
    "memory": print_memory_table,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), choices=TABLES)
    for table in parser.parse_args().tables:
        TABLES[table]()


if __name__ == "__main__":
    main()
