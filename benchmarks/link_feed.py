"""Time loading a large link model, and observing events that arrive late or tied, on a simulated stream.

The model is fitted on the first TRAINING_EVENTS events and observes the rest, which gives it the state of a model
fitted on all. The measurements run in a new process, after its imports.
"""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import pandas as pd
from harness.output import print_table
from harness.timing import time_call

import graphtide as gt
from graphtide.links.attached import AttachedPredictor

TRAINING_EVENTS, NODES_PER_EVENT, REPEATS = 200_000, 0.04, 9
LATENESS = 0, 1000, 10_000


def measure_model(directory: str, tail: pd.DataFrame) -> list[tuple[str, float]]:
    """`tail` are the model's last events. Returns each operation's median time in milliseconds."""
    load_seconds, model = time_call(AttachedPredictor.load, directory)
    source, last_time = tail["src"].iloc[-1], int(tail["time"].iloc[-1])
    rows = [("load", load_seconds), ("first recommend", time_call(model.recommend, source)[0])]

    def observe_and_recommend(name: str, time: int) -> float:
        event = tail[-1:].assign(dst=f"new {name}", time=time)
        return time_call(lambda: (model.observe(event), model.recommend(source)))[0]

    rows.append(("first observe and recommend", observe_and_recommend("first", last_time)))
    for lateness in LATENESS:
        time = int(tail["time"].iloc[-1 - lateness])
        seconds = [observe_and_recommend(f"{lateness} {repeat}", time) for repeat in range(REPEATS)]
        rows.append((f"observe {lateness:,} events late, and recommend", median(seconds)))
    for tie_count in (1000, 10_000):
        last_time += 1
        model.observe(tail[-tie_count:].assign(time=last_time))
        seconds = [observe_and_recommend(f"tie {repeat}", last_time) for repeat in range(REPEATS)]
        rows.append((f"observe among {tie_count:,} ties, and recommend", median(seconds)))
    return [(name, round(1000 * seconds)) for name, seconds in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millions", nargs="?", type=float, default=10, help="the event count, in millions")
    event_count = round(parser.parse_args().millions * 1e6)
    stream = gt.simulate_events(event_count, round(event_count * NODES_PER_EVENT))
    model = gt.LinkPredictor(epochs=1, polish=0, refit=False).fit(stream[:TRAINING_EVENTS])
    model.observe(stream[TRAINING_EVENTS:])
    model.recommend(stream["src"].iloc[-1])  # Compiles the kernels.
    with tempfile.TemporaryDirectory() as directory:
        save_seconds, _ = time_call(model.save, directory)
        del model
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rows = pool.submit(measure_model, directory, stream[-1 - max(LATENESS) :]).result()
    print_table([f"{event_count:,} events", "ms"], [("save", round(1000 * save_seconds)), *rows])


if __name__ == "__main__":
    main()
