"""Time whole fits on the CPU and on a GPU, alternately, with the same settings."""

import argparse
from collections.abc import Callable
from functools import partial

from harness.event_streams import read_stream
from harness.output import print_table
from harness.snapshot_series import read_england_covid, simulate_brain10, simulate_pems04
from harness.timing import time_call

import graphtide as gt

DEVICES = "cpu", "cuda"
type Fit = Callable[..., float]
"""Takes the run options, and returns a test metric."""


def prepare_links(name: str, event_count: int | None = None, **settings: object) -> Fit:
    events = gt.read_events(read_stream(name)[:event_count])
    return lambda **options: gt.LinkPredictor(**settings, **options).fit(events).report.test.mrr


def prepare_forecasts(snapshots: gt.Snapshots, **settings: object) -> Fit:
    target = snapshots.columns[0]
    return lambda **options: gt.NodeRegressor(**settings, **options).fit(snapshots, target).report.test[target].mae


def prepare_classes(snapshots: gt.Snapshots, labels: dict[str, int], **settings: object) -> Fit:
    return lambda **options: gt.NodeClassifier(**settings, **options).fit(snapshots, labels).report.test.accuracy


TASKS: dict[str, Callable[[], Fit]] = {
    "uci": partial(prepare_links, "uci"),
    "mathoverflow": partial(prepare_links, "mathoverflow"),
    "uci-wide": partial(prepare_links, "uci", width=128, head_width=256),
    "england": lambda: prepare_forecasts(read_england_covid(), window=7),
    "pems04": lambda: prepare_forecasts(simulate_pems04(2000), window=12),
    "brain10": lambda: prepare_classes(*simulate_brain10()),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), choices=TASKS)
    parser.add_argument("--threads", type=int, default=4)
    options = parser.parse_args()
    for device in DEVICES:  # Loads the kernels, and initializes CUDA.
        prepare_links("uci", 5000, epochs=1)(device=device)
        prepare_forecasts(read_england_covid(), window=7, epochs=1)(device=device)
    rows = []
    for name in options.tasks:
        fit = TASKS[name]()
        seconds, metrics = zip(
            *(time_call(fit, device=device, threads=options.threads) for device in DEVICES), strict=True
        )
        rows.append((name, *seconds, seconds[0] / seconds[1], *metrics))
        print_table(["task", "CPU s", "GPU s", "speed-up", "CPU metric", "GPU metric"], rows)


if __name__ == "__main__":
    main()
