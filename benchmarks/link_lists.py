"""Measure top-10 lists for the next period against the baselines of `evaluate`."""

import argparse
from collections.abc import Iterator

from harness.event_streams import STREAM_READERS, read_stream
from harness.output import print_table

import graphtide as gt


def measure_stream(name: str, thread_count: int) -> Iterator[dict[str, object]]:
    """Train on the first 85% of the events, and backtest on the next 5%."""
    stream = read_stream(name)
    cutoff, end = stream["time"].quantile([0.85, 0.9]).astype(int)
    past = stream[stream["time"] <= cutoff]
    # The lists do not depend on the link model, so the quickest one is trained.
    model = gt.LinkPredictor(model="mlp", epochs=1, polish=0, threads=thread_count).fit(past)
    later = stream[stream["time"].between(cutoff + 1, end)]
    for backtest in model.evaluate(later, horizon=end - past["time"].max()).lists:
        yield {
            "stream": name,
            "lists": backtest.label,
            "NDCG@10": backtest.model.ndcg,
            **{baseline: metrics.ndcg for baseline, metrics in backtest.baselines.items()},
            "gain": "{:+.3f} to {:+.3f}".format(*backtest.gain_interval),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", nargs="*", choices=STREAM_READERS)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    for name in arguments.streams or STREAM_READERS:
        rows = list(measure_stream(name, arguments.threads))
        print_table(list(rows[0]), (row.values() for row in rows))


if __name__ == "__main__":
    main()
