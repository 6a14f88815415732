"""Measure parallel training on MathOverflow: each configuration's throughput, accuracy and time to a target AP.

Each configuration runs `graphtide train links` on the first 85% of the stream, and is tested on the rest. The target
is the default configuration's AP minus 0.003, and the time is the whole command's with the fewest epochs that reach it.
"""

import argparse
import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from harness.command_runner import GRAPHTIDE_COMMAND, TRAIN_LINKS_ARGUMENTS, run_command
from harness.event_streams import read_stream
from harness.link_evaluation import LinkEvaluation
from harness.output import print_table

import graphtide as gt

AP_TOLERANCE = 0.003
PARALLEL_OPTIONS = ["--restarter=neighbor", "--batch-size=1000", "--threads=1"]
CONFIGURATIONS = {
    "default": [],
    "1 worker": [*PARALLEL_OPTIONS, "--workers=1"],
    "2 workers": [*PARALLEL_OPTIONS, "--workers=2"],
    "4 workers": [*PARALLEL_OPTIONS, "--workers=4"],
    "2 machines": PARALLEL_OPTIONS,
}
HEADER = ["configuration", "events/s", "epochs", "seconds", "AP", "MRR", "seconds to target"]


def run_training(name: str, directory: str, *options: str) -> tuple[float, list[float]]:
    """Return the command's seconds, and each epoch's events per second."""
    arguments, launcher, rank_one = [*TRAIN_LINKS_ARGUMENTS, *CONFIGURATIONS[name], *options], GRAPHTIDE_COMMAND, None
    if name == "2 machines":
        with socket.create_server(("127.0.0.1", 0)) as listener:
            rendezvous = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={listener.getsockname()[1]}"]
        launcher, rank_one_launcher = (
            [sys.executable, "-m", "torch.distributed.run", *rendezvous, f"--node-rank={rank}", "-m", "graphtide"]
            for rank in range(2)
        )
        rank_one = subprocess.Popen([*rank_one_launcher, *arguments], cwd=directory)
    seconds, _, stdout, _ = run_command([*launcher, *arguments], directory)
    if rank_one is not None:
        rank_one.wait()
    return seconds, [epoch["train_examples"] / epoch["train_seconds"] for epoch in json.loads(stdout)["epochs"]]


def print_speed_up(directory: str, round_count: int) -> None:
    """Alternate between one and two workers, because a machine's speed drifts."""
    rows = []
    for _ in range(round_count):
        one_worker_rate, two_worker_rate = (
            median(run_training(name, directory, "--epochs=2", "--no-refit", "--polish=0")[1])
            for name in ("1 worker", "2 workers")
        )
        rows.append((round(one_worker_rate), round(two_worker_rate), f"{two_worker_rate / one_worker_rate:.2f}"))
    print_table(["events/s, 1 worker", "2 workers", "ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configurations", nargs="*", default=list(CONFIGURATIONS)[1:], help="run after the default")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    evaluation, rows, target_ap = LinkEvaluation(read_stream("mathoverflow")), [], None
    with tempfile.TemporaryDirectory() as directory:
        model_directory = Path(directory, "model")
        evaluation.past_events.to_csv(Path(directory, "events.csv"), index=False)
        print_speed_up(directory, options.rounds)
        for name in ("default", *options.configurations):
            seconds, rates = run_training(name, directory)
            ap, mrr = evaluation.evaluate_model(gt.load(model_directory))
            target_ap, seconds_to_target = target_ap or ap - AP_TOLERANCE, None
            for epoch_count in range(1, len(rates) + 1):
                trial_seconds, _ = run_training(name, directory, f"--epochs={epoch_count}")
                if evaluation.evaluate_model(gt.load(model_directory))[0] >= target_ap:
                    seconds_to_target = round(trial_seconds)
                    break
            rows.append((name, round(median(rates)), len(rates), round(seconds), ap, mrr, seconds_to_target))
            print_table(HEADER, rows)


if __name__ == "__main__":
    main()
