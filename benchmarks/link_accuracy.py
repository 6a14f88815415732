"""Measure the link model's accuracy: against LightGBM, as the paper's variants, and with each component ablated."""

import argparse
from collections.abc import Iterator
from copy import deepcopy
from functools import partial

import numpy as np
from harness.event_streams import PAPER_STREAMS, STREAM_READERS, read_stream
from harness.link_evaluation import LinkEvaluation
from harness.output import format_mean_and_std, print_table
from harness.peer_process import call_peer, to_column_arrays

import graphtide as gt

SEEDS = range(3)
PROTOCOLS = {"transductive": False, "inductive": True}
MODELS = {"mlp": {"model": "mlp"}, "default": {}, "accurate": {"preset": "accurate"}}
VARIANTS = {
    "R-st": {"restarter": "static", "relations": False},
    "R-seq": {"restarter": "sequence", "relations": False},
    "R-ngh": {"restarter": "neighbor", "relations": False},
    "HT-Graph": {"restarter": "neighbor"},
}
ABLATIONS = [
    {},
    {"seed": 1},
    {"relations": False},
    {"event_encoder": False},
    {"neighbors": 16},  # no second hop
    {"memory": False},
    {"propagation": 0},
    {"semantic_attention": False},
    {"layers": 0},  # no temporal attention
    {"distance_encoding": False},
    {"joint_neighborhood": False},
    {"memory": False, "semantic_attention": False, "layers": 0, "joint_neighborhood": False},  # only the head
    {"statistics": False},
    {"tastes": False},
    {"polish": 0},
    {"ranking_loss": False},
    {"average_weights": False},
    {"own_state": False},
    {"decoder_ages": False},
    {"bucket_times": False},
]
# Without the statistics, so that accuracy depends on the memory.
RESTART_RATES = [{"restart_rate": rate, "statistics": False} for rate in (0, 0.01, 0.1, 0.5, 1)]

type Rows = Iterator[dict[str, object]]


def compare_with_lightgbm(name: str, thread_count: int) -> Rows:
    evaluation = LinkEvaluation(read_stream(name))
    models = (
        gt.LinkPredictor(horizon=0, seed=seed, threads=thread_count).fit(evaluation.past_events) for seed in SEEDS
    )
    ap, mrr, best_epochs = np.transpose(
        [(*evaluation.evaluate_model(model), model.report.best_epoch) for model in models]
    )
    arguments = {
        "past_events": to_column_arrays(evaluation.past_events),
        "test_events": to_column_arrays(evaluation.test_events),
        "queries": to_column_arrays(evaluation.queries),
        "thread_count": thread_count,
    }
    # With uniform negatives only, and with half of them historical. Each metric takes the better variant.
    peer_results = [
        evaluation.evaluate_scores(
            call_peer("lightgbm_links:fit_and_score", arguments | {"historical_count": count})[1]
        )
        for count in (0, 4)
    ]
    peer_ap, peer_mrr = np.max(peer_results, axis=0)
    yield {
        "AP": format_mean_and_std(ap),
        "MRR": format_mean_and_std(mrr),
        "best epochs": " ".join(f"{epoch:.0f}" for epoch in best_epochs),
        "LightGBM AP": peer_ap,
        "LightGBM MRR": peer_mrr,
    }


def compare_models(name: str, thread_count: int) -> Rows:
    evaluation = LinkEvaluation(read_stream(name))
    for label, settings in MODELS.items():
        ap, mrr = evaluation.evaluate_model(
            gt.LinkPredictor(threads=thread_count, **settings).fit(evaluation.past_events)
        )
        yield {"model": label, "AP": ap, "MRR": mrr}


def compare_variants(variants: dict[str, dict], name: str, thread_count: int) -> Rows:
    """The paper's Table III, from the model's own report. With one event type, HT-Graph equals R-ngh."""
    stream = read_stream(name)
    for protocol, inductive in PROTOCOLS.items():
        row = {"protocol": protocol}
        for variant, settings in variants.items():
            if variant == "HT-Graph" and "type" not in stream:
                row[variant] = row["R-ngh"]
                continue
            model = gt.LinkPredictor(
                horizon=0, epochs=2, refit=False, inductive=inductive, threads=thread_count, **settings
            )
            metrics = model.fit(stream).report.test
            row[variant] = f"{metrics.ap:.4f} / {metrics.auc:.4f}"
        yield row


def compare_settings(configurations: list[dict], name: str, thread_count: int) -> Rows:
    stream = read_stream(name)
    for settings in configurations:
        metrics = (
            gt.LinkPredictor(horizon=0, epochs=3, refit=False, threads=thread_count, **settings).fit(stream).report.test
        )
        label = ", ".join(f"{key}={value}" for key, value in settings.items())
        yield {"settings": label or "defaults", "AP": metrics.ap, "MRR": metrics.mrr}


def compare_incremental_updates(name: str, thread_count: int) -> Rows:
    """Fit on the first half of the past events, then update the model with the second half."""
    evaluation = LinkEvaluation(read_stream(name))
    past_events = evaluation.past_events
    first_half, second_half = np.array_split(np.arange(len(past_events)), 2)
    fitted_model = gt.LinkPredictor(horizon=0, threads=thread_count).fit(past_events.iloc[first_half])
    for method_name, call_count in (("observe", 1), ("partial_fit", 1), ("partial_fit", 20)):
        model = deepcopy(fitted_model)
        for indices in np.array_split(second_half, call_count):
            getattr(model, method_name)(past_events.iloc[indices])
        ap, mrr = evaluation.evaluate_model(model)
        yield {"method": method_name, "calls": call_count, "AP": ap, "MRR": mrr}


# Each table's function and default streams.
TABLES = {
    "baseline": (compare_with_lightgbm, list(STREAM_READERS)),
    "models": (compare_models, list(STREAM_READERS)),
    "variants": (partial(compare_variants, VARIANTS), PAPER_STREAMS),
    "paper": (partial(compare_variants, {"paper preset": {"preset": "paper"}}), PAPER_STREAMS),
    "ablation": (partial(compare_settings, ABLATIONS), ["uci", "movielens"]),
    "restarts": (partial(compare_settings, RESTART_RATES), ["movielens"]),
    "incremental": (compare_incremental_updates, ["uci", "deskdrop"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("streams", nargs="*", choices=STREAM_READERS)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    compute_rows, default_streams = TABLES[options.table]
    for name in options.streams or default_streams:
        rows = list(compute_rows(name, options.threads))
        print_table(["stream", *rows[0]], [(name, *row.values()) for row in rows])


if __name__ == "__main__":
    main()
