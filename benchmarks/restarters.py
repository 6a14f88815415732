"""Measure how much of the memory's contribution each restarter recovers immediately after a restart.

The statistics are disabled, so that accuracy depends on the memory. Each restarter trains with its own encoder on the
first 70% of a stream. At restart points in the last 15%, the next events are scored from three memories: zeroed,
estimated by the restarter, and exact.
"""

import argparse

import numpy as np
from harness.event_streams import read_stream
from harness.link_evaluation import compute_ap, compute_mrr, encode_stream, sample_candidates
from harness.output import print_table

import graphtide as gt
from graphtide.links.data.negative_sampling import NegativeSampler
from graphtide.links.models.replay import Replay
from graphtide.links.training.epochs import TrainingJob, train_worker
from graphtide.runtime.options import TrainingOptions
from graphtide.training.context import RunContext

RESTART_COUNT = 20
EVENTS_PER_RESTART = 500
MRR_EVENTS_PER_RESTART = 100
COLUMNS = [f"{metric} {memory}" for metric in ("AP", "MRR") for memory in ("zeroed", "estimated", "exact", "recovered")]


def evaluate_restarter(history, restarter: str, epoch_count: int, run: RunContext) -> tuple[list[float], list[float]]:
    """Return the APs and the MRRs, each for the zeroed, the estimated and the exact memory."""
    times = history.log.time
    validation_start, test_start = (
        history.log.count_before(times[int(fraction * len(times))]) for fraction in (0.7, 0.85)
    )
    settings = gt.LinkSettings(statistics=False, restarter=restarter, epochs=epoch_count).resolve_restarts(1)
    train_events, validation_events = range(validation_start), np.arange(validation_start, test_start)
    with run.configure_torch(0):
        trainer = train_worker(
            TrainingJob.from_split(
                settings, history.select_events(slice(test_start)), train_events, validation_events, ""
            ),
            run,
        )
    exact_replay, sampler = Replay.from_beginning(trainer.network, history, run.threads), NegativeSampler(history)
    rng, restart_results = np.random.default_rng(0), []
    for start in np.linspace(test_start, len(times) - EVENTS_PER_RESTART, RESTART_COUNT, dtype=int):
        events = np.arange(start, start + EVENTS_PER_RESTART)
        mrr_events = events[:: EVENTS_PER_RESTART // MRR_EVENTS_PER_RESTART]
        pairs, ap_mask, mrr_mask = sample_candidates(sampler, events, mrr_events, rng)
        exact_replay.advance_to(times[start])
        replays = [trainer.create_replay(exact_replay.state.copy(), estimate) for estimate in (False, True)]
        scores = np.stack([replay.score(pairs) for replay in (*replays, exact_replay.copy())], axis=1)
        restart_results.append((*np.split(scores, [ap_mask.size]), ap_mask, mrr_mask))

    ap_scores, mrr_scores, ap_mask, mrr_mask = map(np.concatenate, zip(*restart_results, strict=True))
    aps = [compute_ap(scores, ap_mask) for scores in ap_scores.T]
    return aps, [compute_mrr(scores, mrr_mask) for scores in mrr_scores.T]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", nargs="*", default=["movielens", "mathoverflow"])
    parser.add_argument("--restarters", nargs="+", default=["static", "sequence", "neighbor"])
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    run = RunContext.from_options(TrainingOptions(threads=options.threads))
    for name in options.streams:
        history, rows = encode_stream(read_stream(name)).history, []
        for restarter in options.restarters:
            row = [restarter]
            for zeroed, estimated, exact in evaluate_restarter(history, restarter, options.epochs, run):
                row += [zeroed, estimated, exact, f"{(estimated - zeroed) / (exact - zeroed):.0%}"]
            rows.append(row)
        print_table([name, *COLUMNS], rows)


if __name__ == "__main__":
    main()
