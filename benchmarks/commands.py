"""Measure each command's wall time and peak memory, including start-up, on a small and a large simulated input."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness.command_runner import GRAPHTIDE_COMMAND, run_command
from harness.output import print_table

import graphtide as gt

# The counts of events, event nodes, snapshots and sensors.
SIZES = {"small": (20_000, 1000, 200, 20), "large": (1_000_000, 100_000, 2000, 200)}
COMMANDS = [
    "--help",
    "inspect events.csv",
    "train links events.csv -o links --epochs 1",
    "score links pairs.csv -o out.csv",
    "score links later.csv --events later.csv -o out.csv",
    "recommend links 1 2 3 -o out.csv",
    "embed links -o out.parquet",
    "explain links 1 2 --type type1",
    "evaluate links later.csv",
    "report links -o out.html",
    "observe links later.csv",
    "update links",
    "train nodes readings.csv --edges edges.csv --target value --window 12 --epochs 5 -o nodes",
    "predict nodes -o out.csv",
]


def write_inputs(directory: Path, event_count: int, node_count: int, snapshot_count: int, sensor_count: int) -> None:
    stream, split = gt.simulate_events(event_count, node_count, seed=7), event_count * 19 // 20
    values = np.random.default_rng(7).normal(size=(snapshot_count, sensor_count)).cumsum(0)
    sensors = np.arange(sensor_count)
    tables = {
        "events": stream[:split],
        "later": stream[split:],
        "pairs": stream[split:].drop(columns="time"),
        "readings": pd.DataFrame(values).rename_axis(index="time", columns="node").stack().reset_index(name="value"),
        "edges": pd.DataFrame({"src": sensors, "dst": np.roll(sensors, 1)}),
    }
    for name, table in tables.items():
        table.to_csv(directory / f"{name}.csv", index=False)


def print_demo_times() -> None:
    with tempfile.TemporaryDirectory() as directory:
        os.environ["NUMBA_CACHE_DIR"] = directory
        cold_seconds, warm_seconds = (run_command([*GRAPHTIDE_COMMAND, "demo"], directory).seconds for _ in range(2))
    print(f"demo: {cold_seconds:.1f} s with compilation, then {warm_seconds:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*SIZES, "demo"], choices=[*SIZES, "demo"])
    parts, columns = parser.parse_args().parts, {}
    subprocess.run([sys.executable, Path(__file__).parents[1] / "tools" / "compile_kernels.py"], check=True)
    for size in filter(SIZES.__contains__, parts):
        with tempfile.TemporaryDirectory() as directory:
            write_inputs(Path(directory), *SIZES[size])
            runs = [run_command([*GRAPHTIDE_COMMAND, *shlex.split(command)], directory) for command in COMMANDS]
        columns[size] = [f"{run.seconds:.2f} s, {run.peak_megabytes:,.0f} MB" for run in runs]
    if columns:
        print_table(["graphtide", *columns], zip(COMMANDS, *columns.values(), strict=True))
    if "demo" in parts:
        print_demo_times()


if __name__ == "__main__":
    main()
