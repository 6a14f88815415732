"""Measure `read_events` and pandas on a simulated, unsorted CSV file with text ids and date strings.

Each run is a new process that reads the file, parses the dates, factorizes the ids and event types, and sorts
by time. Imports are not timed. The short and the long file sample from the same number of nodes.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from harness.output import print_table

import graphtide as gt


def write_simulated_csv(path: Path, row_count: int, node_count: int) -> None:
    rng = np.random.default_rng(0)
    ids = pc.binary_join_element_wise("user", pc.cast(pa.array(np.arange(node_count)), pa.string()), "")
    table = {
        "src": ids.take(rng.integers(0, node_count, row_count)),
        "dst": ids.take(rng.integers(0, node_count, row_count)),
        "time": pa.array(rng.integers(1_500_000_000, 1_700_000_000, row_count)).cast(pa.timestamp("s")),
        "type": pa.array(["view", "like", "buy"]).take(rng.integers(0, 3, row_count)),
    }
    pyarrow.csv.write_csv(pa.table(table), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def read_with_pandas(path: Path) -> pd.DataFrame:
    frame = pd.read_csv(path)
    frame["time"] = pd.to_datetime(frame["time"])
    codes, _ = pd.factorize(pd.concat([frame["src"], frame["dst"]]))
    frame["src"], frame["dst"] = codes.reshape(2, -1)
    frame["type"], _ = pd.factorize(frame["type"])
    return frame.sort_values("time", kind="stable")


READERS = {"graphtide": gt.read_events, "pandas": read_with_pandas}


def measure_reader(reader: str, path: Path) -> dict[str, float]:
    """Memory is in bytes per row, above the process's resident size before the call."""
    rss_before, start_time = psutil.Process().memory_info().rss, time.perf_counter()
    result = READERS[reader](path)
    seconds, rss_after = time.perf_counter() - start_time, psutil.Process().memory_info().rss
    # VmHWM is Linux-only. Unlike getrusage's ru_maxrss, it is not inherited from the parent process.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    peak = 1024 * int(status["VmHWM"].split()[0])
    return {
        "seconds": seconds,
        "peak": (peak - rss_before) / len(result),
        "retained": (rss_after - rss_before) / len(result),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--nodes", type=int, default=400_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure_reader(options.measure[0], Path(options.measure[1]))))
        return

    small_count, large_count = options.rows // 10, options.rows
    rows, seconds = [], {}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "events.csv")
        for row_count in (small_count, large_count):
            write_simulated_csv(path, row_count, options.nodes)
            runs: dict[str, list[dict[str, float]]] = {reader: [] for reader in READERS}
            for reader in list(READERS) * options.repeats:
                output = subprocess.check_output([sys.executable, __file__, "--measure", reader, path])
                runs[reader].append(json.loads(output))
            for reader, results in runs.items():
                seconds[reader, row_count], peak, retained = (median(run[key] for run in results) for key in results[0])
                rows.append([reader, row_count, f"{seconds[reader, row_count]:.2f}", f"{peak:.0f}", f"{retained:.0f}"])
    print_table(["reader", "rows", "seconds", "peak B/row", "retained B/row"], rows)
    large_seconds = seconds["graphtide", large_count]
    print(f"graphtide's speed-up over pandas: {seconds['pandas', large_count] / large_seconds:.1f}")
    print(f"graphtide's time ratio for 10 times the rows: {large_seconds / seconds['graphtide', small_count]:.1f}")


if __name__ == "__main__":
    main()
