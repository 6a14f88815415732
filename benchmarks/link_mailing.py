"""Measure the time of top-10 lists for every source of a simulated shop, with 100,000 users and as many items.

One worker with `--threads` threads is compared with that many workers of one thread each.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness.output import print_table
from harness.timing import time_call

import graphtide as gt

CATEGORY_COUNT = 100
RECALL_SOURCE_COUNT = 20


def simulate_shop(event_count: int, node_count: int) -> gt.Events:
    """Every user and item has an event. Activity is skewed, and 80% of a user's events are in one category of items."""
    rng = np.random.default_rng(0)
    users, items = (node_count * rng.random((2, event_count)) ** [[2], [3]]).astype(int)
    in_category = (items - items % CATEGORY_COUNT + users % CATEGORY_COUNT) % node_count
    items = np.where(rng.random(event_count) < 0.8, in_category, items)
    for nodes in (users, items):
        nodes[rng.choice(event_count, node_count, replace=False)] = np.arange(node_count)
    frame = pd.DataFrame({"src": users, "dst": items, "time": 1_700_000_000 + 10 * np.arange(event_count)})
    return gt.read_events(frame, src_type="user", dst_type="item")


def measure_lists(model_directory: Path, worker_count: int, thread_count: int) -> tuple:
    """Return a row of the table. Its seconds include starting the workers, but not loading the model on rank 0."""
    model = gt.load(model_directory, workers=worker_count, threads=thread_count)
    model.recommend("0", new_only=True)  # Loads the kernels.
    seconds, lists = time_call(model.recommend, new_only=True)
    sources = lists["src"].drop_duplicates()
    sample = sources.sample(RECALL_SOURCE_COUNT, random_state=0)
    exact = model.recommend(sample, new_only=True, exhaustive=True)
    recall = len(exact.merge(lists, on=["src", "dst"])) / len(exact)
    return worker_count, thread_count, len(sources), len(lists), seconds, recall


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=2_000_000)
    parser.add_argument("--nodes", type=int, default=100_000, help="the number of users, and of items")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--model", type=Path, help="a directory to save the model in, or to load it from if it exists")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_directory = options.model or Path(temporary_directory, "model")
        if not model_directory.exists():
            # The lists do not depend on the link model, so the quickest one is trained.
            model = gt.LinkPredictor(model="mlp", epochs=1, polish=0, threads=options.threads)
            model.fit(simulate_shop(options.events, options.nodes)).save(model_directory)
        rows = [measure_lists(model_directory, 1, options.threads), measure_lists(model_directory, options.threads, 1)]
    print_table(["workers", "threads", "sources", "rows", "seconds", "recall of the exhaustive top 10"], rows)


if __name__ == "__main__":
    main()
