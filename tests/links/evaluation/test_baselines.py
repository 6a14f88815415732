import numpy as np

from graphtide.links.evaluation.baselines import compute_baseline_scores

from simulated import build_event_table, build_history, build_pairs


def test_baselines_read_only_the_past():
    history = build_history(
        build_event_table(("a", "x", 1), ("b", "x", 2), ("a", "y", 3), ("b", "w", 4), ("a", "z", 5))
    )
    scores = compute_baseline_scores(history.log, build_pairs(history, *(("a", item, 5) for item in "yxwz")))
    assert scores["edgebank"].tolist() == [1, 1, 0, 0]
    assert scores["popularity"].tolist() == [1, 2, 1, 0]
    assert (np.diff(scores["recency"]) < 0).all()
