"""Measure the throughput of graphtide and of PyTorch Geometric's TGN, alternately, on the same events and threads.

Both train on the first 70% of a stream at batch size 200 with one negative, and score each event of the last 15%
and one uniform negative. graphtide scores through its public API, from DataFrames with the original ids; TGN gets
integer codes. On uci, the whole `train links` command is timed too, with its defaults.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness.command_runner import CommandResult, run_train_links
from harness.event_streams import STREAM_READERS, read_stream
from harness.output import print_table
from harness.peer_process import call_peer
from harness.timing import time_call
from peers.neural_link_model import BATCH_SIZE
from sklearn.metrics import average_precision_score

import graphtide as gt

WARM_UP_EVENT_COUNT = 4000


class Throughput(NamedTuple):
    train_events_per_second: float
    scored_pairs_per_second: float
    ap: float


class SpeedBenchmark:
    """One stream with the split that both models use."""

    def __init__(self, stream: pd.DataFrame, thread_count: int, device: str) -> None:
        self.stream, self.thread_count, self.device = stream, thread_count, device
        times = stream["time"].to_numpy()
        self.train_end, self.test_start = np.searchsorted(times, np.quantile(times, [0.7, 0.85]))

    def measure_tgn(self, warm_up: SpeedBenchmark) -> Throughput:
        train_seconds, score_seconds, logits = call_peer(
            "neural_link_model:measure_throughput", self._build_tgn_arguments(), warm_up._build_tgn_arguments()
        )
        return summarize_run(self.train_end / train_seconds, score_seconds, logits.ravel())

    def measure_graphtide(self, batch_size: int | None = BATCH_SIZE, restarter: str | None = None) -> Throughput:
        model = gt.LinkPredictor(
            threads=self.thread_count,
            device=self.device,
            batch_size=batch_size,
            restarter=restarter,
            negatives=1,
            epochs=1,
            polish=0,
            horizon=0,
            refit=False,
            validation_from=self.stream["time"][self.train_end],
        ).fit(self.stream[: self.test_start])
        epoch, test_events = model.report.epochs[0], self.stream[self.test_start :]
        negatives = np.random.default_rng(0).choice(self.stream["dst"].unique(), len(test_events))
        pairs = pd.concat((test_events, test_events.assign(dst=negatives)))
        score_seconds, scored = time_call(model.score, pairs, events=test_events)
        return summarize_run(epoch.train_examples / epoch.train_seconds, score_seconds, scored["score"])

    def measure_command(self) -> CommandResult:
        with tempfile.TemporaryDirectory() as directory:
            self.stream.to_csv(Path(directory, "events.csv"), index=False)
            return run_train_links(directory, f"--threads={self.thread_count}", f"--device={self.device}")

    def _build_tgn_arguments(self) -> dict:
        src, dst = pd.factorize(np.concatenate((self.stream["src"], self.stream["dst"])))[0].reshape(2, -1)
        return {
            "class_name": "pyg_tgn:TGN",
            "src": src,
            "dst": dst,
            "time": self.stream["time"].to_numpy(),
            "train_end": self.train_end,
            "test_start": self.test_start,
            "thread_count": self.thread_count,
            "device": self.device,
        }


def summarize_run(train_rate: float, score_seconds: float, scores: np.ndarray) -> Throughput:
    """The first half of `scores` is the positives', and the second half the negatives'."""
    labels = np.repeat([1, 0], len(scores) // 2)
    return Throughput(train_rate, len(scores) / score_seconds, average_precision_score(labels, scores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", nargs="*", default=["uci", "mathoverflow"], choices=STREAM_READERS)
    parser.add_argument("--events", type=int, help="use only this many of each stream's first events")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--device", default="cpu", help="the device of both models")
    options = parser.parse_args()

    for name in options.streams:
        stream = read_stream(name)[: options.events]
        warm_up = SpeedBenchmark(stream[:WARM_UP_EVENT_COUNT], options.threads, options.device)
        warm_up.measure_graphtide()
        warm_up.measure_graphtide(restarter="neighbor")
        benchmark = SpeedBenchmark(stream, options.threads, options.device)
        rounds = [
            (
                benchmark.measure_tgn(warm_up),
                benchmark.measure_graphtide(),
                benchmark.measure_graphtide(batch_size=None),
                benchmark.measure_graphtide(restarter="neighbor"),
            )
            for _ in range(options.rounds)
        ]
        # Each field becomes an array over the rounds.
        tgn, same_batch, default_batch, with_restarter = map(Throughput._make, np.transpose(rounds, (1, 2, 0)))
        rows = [
            (label, round(median(tgn_rates)), round(median(rates)), " ".join(f"{x:.2f}" for x in rates / tgn_rates))
            for label, tgn_rates, rates in (
                ("training, events/s", tgn.train_events_per_second, same_batch.train_events_per_second),
                ("at the default batch size", tgn.train_events_per_second, default_batch.train_events_per_second),
                ("with the neighbor restarter", tgn.train_events_per_second, with_restarter.train_events_per_second),
                ("scoring, pairs/s", tgn.scored_pairs_per_second, same_batch.scored_pairs_per_second),
            )
        ]
        rows.append(("AP after one epoch", median(tgn.ap), median(same_batch.ap), None))
        print_table([name, "TGN", "graphtide", "ratio per round"], rows)
        if name == "uci":
            seconds, peak_megabytes, *_ = benchmark.measure_command()
            tgn_epochs = seconds * median(tgn.train_events_per_second) / benchmark.train_end
            print(
                f"train links with defaults: {seconds:.1f} s ({tgn_epochs:.1f} TGN epochs), {peak_megabytes:.0f} MB\n"
            )


if __name__ == "__main__":
    main()
