"""Time the whole `train links` and `score` commands, side by side with LightGBM on the same events and queries.

graphtide's seconds include start-up, reading CSV files, its report, its period ranker, and saving. LightGBM's include
its process start-up and the exchange of arrays, but no CSV file.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from harness.command_runner import GRAPHTIDE_COMMAND, run_command, run_train_links
from harness.event_streams import STREAM_READERS, read_stream
from harness.link_evaluation import LinkEvaluation
from harness.output import print_table
from harness.peer_process import call_peer, to_column_arrays
from harness.timing import time_call

THREAD_COUNT, HISTORICAL_COUNT, WARM_UP_EVENT_COUNT = 2, 4, 8000
HEADER = ["stream", "model", "seconds", "of LightGBM's", "peak MB", "AP", "MRR"]
SCORE_ARGUMENTS = ["score", "model", "queries.csv", "--events", "later.csv", "-o", "scores.csv"]


def measure_costs(name: str, evaluation: LinkEvaluation) -> list[list[object]]:
    tables = {"past_events": evaluation.past_events, "test_events": evaluation.test_events}
    arguments = {key: to_column_arrays(table) for key, table in (tables | {"queries": evaluation.queries}).items()}
    arguments |= {"thread_count": THREAD_COUNT, "historical_count": HISTORICAL_COUNT}
    peer_seconds, (_, scores) = time_call(call_peer, "lightgbm_links:fit_and_score", arguments)
    rows = [[name, "LightGBM", f"{peer_seconds:.1f}", None, None, *evaluation.evaluate_scores(scores)]]
    for model in ("htgraph", "mlp"):
        with tempfile.TemporaryDirectory() as directory:
            for stem, table in zip(("events", "later", "queries"), (*tables.values(), evaluation.queries), strict=True):
                table.to_csv(Path(directory, f"{stem}.csv"), index=False)
            training = run_train_links(directory, f"--model={model}", f"--threads={THREAD_COUNT}")
            seconds = training.seconds + run_command([*GRAPHTIDE_COMMAND, *SCORE_ARGUMENTS], directory).seconds
            metrics = evaluation.evaluate_scores(pd.read_csv(Path(directory, "scores.csv"))["score"].to_numpy())
        costs = f"{seconds:.1f}", f"{seconds / peer_seconds:.2f}", round(training.peak_megabytes)
        rows.append([name, model, *costs, *metrics])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", nargs="*", default=list(STREAM_READERS), choices=STREAM_READERS)
    names = parser.parse_args().streams
    # Fills both kernel caches.
    measure_costs("warm-up", LinkEvaluation(read_stream(names[0])[:WARM_UP_EVENT_COUNT], mrr_event_count=100))
    for name in names:
        print_table(HEADER, measure_costs(name, LinkEvaluation(read_stream(name))))


if __name__ == "__main__":
    main()
