"""Measure the time and memory of `graphtide train links`, from a CSV file to a saved model, on simulated streams.

The streams have StackOverflow's proportions: three event types, and 2.6 million nodes per 63 million events.
MathOverflow runs with the same options, for comparison. Unrecognized options are passed to the command.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
from harness.command_runner import run_train_links
from harness.event_streams import read_stream
from harness.output import print_table

import graphtide as gt

NODES_PER_EVENT = 2.6 / 63
HEADER = ["stream", "events", "nodes", "seconds", "peak MB", "anonymous MB", "test AP", "test MRR"]


def write_stream(path: Path, event_count: int | None) -> None:
    """Write `event_count` simulated events, or MathOverflow if it is None."""
    if event_count is None:
        stream = read_stream("mathoverflow")
    else:
        stream = gt.simulate_events(event_count, round(event_count * NODES_PER_EVENT))
    pyarrow.csv.write_csv(pa.Table.from_pandas(stream), path, pyarrow.csv.WriteOptions(quoting_style="none"))


@contextmanager
def limit_available_memory(gigabytes: float | None) -> Iterator[None]:
    """Fill all other memory, so that the page cache is limited too. The machine must have no swap."""
    excess_bytes = 0 if gigabytes is None else max(0, psutil.virtual_memory().available - int(gigabytes * 1e9))
    filled = np.ones(excess_bytes, np.uint8)
    yield
    del filled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millions", nargs="*", type=float, default=[1, 10, 63], help="event counts, in millions")
    parser.add_argument("--gigabytes", type=float, help="leave the command only this much available memory")
    options, command_options = parser.parse_known_args()
    rows = []
    for event_count in (None, *(round(millions * 1e6) for millions in options.millions)):
        with tempfile.TemporaryDirectory() as directory:
            write_stream(Path(directory, "events.csv"), event_count)
            with limit_available_memory(options.gigabytes):
                result = run_train_links(directory, *command_options)
        report = json.loads(result.stdout)
        name = "mathoverflow" if event_count is None else "simulated"
        costs, test = map(round, (result.seconds, result.peak_megabytes, result.anonymous_megabytes)), report["test"]
        rows.append((name, report["events"], report["nodes"], *costs, test["ap"], test["mrr"]))
        print_table(HEADER, rows)


if __name__ == "__main__":
    main()
