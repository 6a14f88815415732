"""Measure MRR on tgbl-wiki and tgbl-enron under both TGB protocols. Needs py-tgb, but downloads nothing."""

import argparse

import numpy as np
import pandas as pd
from harness.event_streams import read_stream
from harness.output import print_table

import graphtide as gt

STREAMS = {"tgbl-wiki": "wikipedia", "tgbl-enron": "enron"}
PROTOCOLS = ["streaming", "batched"]


class RebuiltDataset:
    """The parts of py-tgb's `LinkPropPredDataset` that `evaluate_tgb` reads, without edge features."""

    def __init__(self, name: str) -> None:
        stream = read_stream(STREAMS[name])
        self.name, self.negative_sampler = name, ExhaustiveNegativeSampler(stream)
        src, dst, time = (stream[column].to_numpy() for column in ("src", "dst", "time"))
        self.full_data = {"sources": src, "destinations": dst, "timestamps": time, "edge_feat": None}
        part = np.searchsorted(np.quantile(time, [0.7, 0.85]), time)
        self.train_mask, self.val_mask, self.test_mask = (part == index for index in range(3))

    def load_val_ns(self) -> None:
        """The negatives are computed on demand."""

    load_test_ns = load_val_ns


class ExhaustiveNegativeSampler:
    """TGB's negatives for these two data sets: every destination that the source does not have at the event's time."""

    def __init__(self, stream: pd.DataFrame) -> None:
        self._destinations, self._dst = np.unique(stream["dst"]), stream["dst"].to_numpy()
        self._concurrent_events = stream.groupby(["src", "time"]).indices

    def query_batch(self, src: np.ndarray, dst: np.ndarray, time: np.ndarray, split_mode: str) -> list[np.ndarray]:
        positives = (self._dst[self._concurrent_events[key]] for key in zip(src, time, strict=True))
        return [self._destinations[np.isin(self._destinations, nodes, invert=True)] for nodes in positives]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", choices=STREAMS)
    parser.add_argument("--protocols", nargs="+", choices=PROTOCOLS, default=PROTOCOLS)
    parser.add_argument("--model", choices=["htgraph", "mlp"], default="htgraph")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    for name in options.datasets or STREAMS:
        for protocol in options.protocols:
            report = gt.evaluate_tgb(RebuiltDataset(name), protocol, model=options.model, threads=options.threads)
            row = name, protocol, report.validation.mrr, report.test.mrr, report.test.events
            print_table(["data set", "protocol", "validation MRR", "test MRR", "test events"], [row])


if __name__ == "__main__":
    main()
