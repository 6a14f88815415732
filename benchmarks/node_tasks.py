"""Evaluate the node models on real data: against baselines, with each addition ablated, and after `partial_fit`."""

import argparse
from copy import deepcopy

import numpy as np
from harness.node_baselines import compute_baseline_errors
from harness.output import format_mean_and_std, print_table
from harness.snapshot_series import (
    read_chickenpox,
    read_england_covid,
    read_los_loop,
    read_spain_covid,
)

import graphtide as gt

SEEDS = range(3)
# Each series' reader and window length.
SERIES = {
    "England-COVID": (read_england_covid, 7),
    "Los Angeles loops": (read_los_loop, 12),
    "Hungarian chickenpox": (read_chickenpox, 8),
    "Spain-COVID": (read_spain_covid, 7),
}
ABLATIONS = [
    {},
    {"implicit": False},
    {"from_level": False},
    {"direct_path": False},
    {"calendar": False},  # also disables the profiles
    {"profiles": False},
    {"leaders": False},
    {"loss": "l2"},
    {"recency": 1},
    {"normalization": "symmetric"},
    {"average_weights": False},
    {"preset": "paper", "trainer": "exact"},
]


def get_test_start(snapshots: gt.Snapshots) -> int:
    return int(0.8 * len(snapshots))


def compute_rolling_mae(model: gt.NodeRegressor, snapshots: gt.Snapshots, start: int) -> float:
    """Return the MAE of one-step forecasts from snapshot `start` on."""
    forecasts = model.predict(snapshots, start=snapshots.grid.format_step(snapshots.first_step + start))
    return float(np.abs(forecasts["value"].to_numpy() - snapshots.values[start:].ravel()).mean())


def compute_test_mae(snapshots: gt.Snapshots, **settings) -> float:
    test_start = get_test_start(snapshots)
    return compute_rolling_mae(gt.NodeRegressor(**settings).fit(snapshots[:test_start], "value"), snapshots, test_start)


def print_forecasts_table(thread_count: int) -> None:
    rows = []
    for name, (read_series, window) in SERIES.items():
        snapshots = read_series()
        errors = [compute_test_mae(snapshots, window=window, seed=seed, threads=thread_count) for seed in SEEDS]
        baseline_errors = compute_baseline_errors(snapshots, window, get_test_start(snapshots), thread_count)
        relative_error = np.mean(errors) / min(baseline_errors.values()) - 1
        rows.append((name, window, format_mean_and_std(errors), *baseline_errors.values(), f"{relative_error:+.1%}"))
    print_table(["MAE", "window", "graphtide", *baseline_errors, "vs. best baseline"], rows)


def print_ablation_table(thread_count: int) -> None:
    tasks, rows = [(read_series(), window) for read_series, window in SERIES.values()], []
    for settings in ABLATIONS:
        label = ", ".join(f"{key}={value}" for key, value in settings.items())
        errors = [
            compute_test_mae(snapshots, window=window, threads=thread_count, **settings) for snapshots, window in tasks
        ]
        rows.append((label or "defaults", *errors))
    print_table(["MAE, one seed", *SERIES], rows)


def print_incremental_table(thread_count: int) -> None:
    """Fit on the first half, update on all or part of the third quarter, and test on every later snapshot."""
    rows = []
    for name, (read_series, window) in SERIES.items():
        snapshots, ratios = read_series(), []
        fit_count, quarter_count = len(snapshots) // 2, len(snapshots) // 4
        fitted_model = gt.NodeRegressor(window=window, threads=thread_count).fit(snapshots[:fit_count], "value")
        for snapshot_count, call_count in ((1, 1), (5, 1), (quarter_count, 1), (quarter_count, 10)):
            model, test_start = deepcopy(fitted_model), fit_count + snapshot_count
            for indices in np.array_split(np.arange(fit_count, test_start), call_count):
                model.partial_fit(snapshots[indices[0] : indices[-1] + 1])
            updated_mae = compute_rolling_mae(model, snapshots, test_start)
            ratios.append(updated_mae / compute_rolling_mae(fitted_model, snapshots, test_start))
        rows.append((name, fit_count, quarter_count, *ratios))
    updates = ["1 snapshot", "5 snapshots", "a quarter, 1 call", "a quarter, 10 calls"]
    print_table(["MAE relative to no update", "fitted", "quarter", *updates], rows)


TABLES = {
    "forecasts": print_forecasts_table,
    "ablation": print_ablation_table,
    "incremental": print_incremental_table,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), choices=TABLES)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    for table in options.tables:
        TABLES[table](options.threads)


if __name__ == "__main__":
    main()
