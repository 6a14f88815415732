"""Measure the latency of a loaded link model, on MathOverflow and on a simulated graph of a million nodes.

The model trains for one epoch without the stream's last events, and then observes them: some one at a time, the rest
in bulk. Recommendations are for the sources of the latest events and for uniformly sampled sources.
"""

import argparse
from collections.abc import Callable, Iterable
from functools import partial
from statistics import median

import numpy as np
from harness.event_streams import read_stream
from harness.output import print_table
from harness.timing import time_call

import graphtide as gt

BULK_EVENT_COUNT = 100_000
CALL_COUNT = 100  # per measurement
# Exhaustive recommendation takes seconds per node on a large graph, so recall is measured on at most this many pairs.
MAX_EXHAUSTIVE_PAIR_COUNT = 16_000_000


def measure_median_latency(function: Callable, arguments: Iterable) -> str:
    return f"{1000 * median(time_call(function, argument)[0] for argument in arguments):.2f} ms"


def measure_latencies(name: str) -> list[tuple[str, str]]:
    stream = gt.simulate_events(4_000_000, 1_000_000) if name == "simulated" else read_stream(name)
    train_end = len(stream) - BULK_EVENT_COUNT - 3 * CALL_COUNT
    past_events, single_events, bulk_events = stream[:train_end], stream[train_end:], stream[-BULK_EVENT_COUNT:]
    model = gt.LinkPredictor(epochs=1, refit=False, train_from=past_events["time"].iloc[-300_000]).fit(past_events)
    rng, event_type = np.random.default_rng(0), stream["type"][0]

    def observe_and_recommend(record: dict) -> None:
        model.observe([record])
        model.recommend(record["src"], type=event_type)

    records = single_events[: 3 * CALL_COUNT].to_dict("records")
    frames = [single_events[index : index + 1] for index in range(CALL_COUNT, 2 * CALL_COUNT)]
    rows = [
        ("observe one record", measure_median_latency(model.observe, ([record] for record in records[:CALL_COUNT]))),
        ("observe a one-row DataFrame", measure_median_latency(model.observe, frames)),
        ("observe one record, then recommend", measure_median_latency(observe_and_recommend, records[-CALL_COUNT:])),
        ("observe in bulk", f"{BULK_EVENT_COUNT / time_call(model.observe, bulk_events)[0]:,.0f} events/s"),
    ]
    latest_events = bulk_events[-CALL_COUNT:]
    sources = np.column_stack((latest_events["src"], rng.choice(stream["src"].unique(), CALL_COUNT))).ravel().tolist()
    for label, query_type in (("one event type", event_type), ("all event types", None)):
        pairs_per_source = model.status.nodes * (1 if query_type else stream["type"].nunique())
        recall_sources = list(dict.fromkeys(sources))[: min(CALL_COUNT, MAX_EXHAUSTIVE_PAIR_COUNT // pairs_per_source)]
        approximate, exact = (
            model.recommend(recall_sources, type=query_type, exhaustive=exhaustive) for exhaustive in (False, True)
        )
        recall = len(approximate.merge(exact, on=["src", "dst"])) / len(exact)
        rows += [
            (f"top 10, {label}", measure_median_latency(partial(model.recommend, type=query_type), sources)),
            (f"recall of the exhaustive top 10, {len(recall_sources)} nodes", f"{recall:.1%}"),
        ]
    pairs = latest_events[["src", "dst", "type"]].to_dict("records")
    return [
        *rows,
        ("score one pair", measure_median_latency(model.score, ([pair] for pair in pairs))),
        ("embed one node", measure_median_latency(model.embed, sources)),
        ("explain one pair", measure_median_latency(lambda pair: model.explain(**pair), pairs)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", nargs="*", default=["mathoverflow", "simulated"])
    for name in parser.parse_args().streams:
        print_table([name, "median"], measure_latencies(name))


if __name__ == "__main__":
    main()
