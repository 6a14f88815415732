import pytest

from live_stream import LAST_TIME, compute_scores
from simulated import build_event_table


def test_an_explanation_has_the_score_the_history_and_the_shared_neighbors(model):
    time = LAST_TIME + 60
    events = build_event_table(("a", "hub", time), ("b", "hub", time + 1), ("a", "x", time + 2), ("b", "a", time + 3))
    model.observe(events.assign(type="call", price=1.0, channel="web"))
    scores_before = compute_scores(model)
    explanation = model.explain("a", "b", type="mail")
    assert explanation.score == pytest.approx(model.score([{"src": "a", "dst": "b"}], type="mail")["score"].item())
    assert (explanation.events, explanation.reverse_events, explanation.latest[0].src) == (0, 1, "b")
    neighbors = explanation.shared_neighbors
    assert {(neighbor.node, neighbor.src_hop, neighbor.dst_hop) for neighbor in neighbors} == {
        ("hub", 1, 1),
        ("x", 1, 2),
    }
    assert all(0 < neighbor.attention < 1 and neighbor.change_without for neighbor in neighbors)
    assert explanation.change_without_history
    assert "hub" in str(explanation)
    assert (compute_scores(model) == scores_before).all()


def test_an_unknown_node_has_an_empty_explanation(fitted):
    explanation = fitted.explain("stranger", "n1", type="mail")
    assert (explanation.cold_start, explanation.latest, explanation.shared_neighbors) == (True, [], [])
