"""What each rank of the torchrun test runs: queries on a saved model, then `python -m graphtide` with its arguments.

They share one launch, because starting the processes takes most of the test's time.
"""

import os
import runpy
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import Mock

import graphtide as gt
from graphtide.cli import main
from graphtide.training import sharding

from simulated import limit_ranked_events

rank = int(os.environ["RANK"])
sharding.MIN_SHARDED_PAIRS, sharding._gather_shards = 1, Mock(wraps=sharding._gather_shards)

with limit_ranked_events():
    assert main(["recommend", "saved", "--threads=1", "-o", f"lists{rank}.csv"]) == 0
    with Path(f"evaluation{rank}.json").open("w") as file, redirect_stdout(file):
        assert main(["evaluate", "saved", "later.csv", "--threads=1", "--json"]) == 0
    assert sharding._gather_shards.call_count == 2

    model = gt.load("saved", workers=2, threads=1)
    model.recommend(horizon=0).to_parquet(f"shared_request{rank}.parquet")
    model.recommend(k=rank + 1).to_parquet(f"own_request{rank}.parquet")
    assert sharding._gather_shards.call_count == 3

    try:
        runpy.run_module("graphtide", run_name="__main__")
    finally:
        Path(f"sharded_job_count{rank}").write_text(str(sharding._gather_shards.call_count))
