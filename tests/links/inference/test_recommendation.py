import copy

import numpy as np
import pandas as pd
import pytest

import graphtide as gt
from graphtide.links.ranking import retrieval

from live_stream import LAST_TIME, LATER, NODE_IDS, PAST
from simulated import simulate_messages


def rank_by_score(model, src, candidates, event_types):
    pairs = [{"src": src, "dst": dst, "type": event_type} for dst in candidates for event_type in event_types]
    return model.score(pairs).sort_values("score", ascending=False).drop_duplicates("dst")


@pytest.mark.parametrize("event_type", ["mail", None])
@pytest.mark.parametrize("src", ["n1", "stranger"])
def test_the_next_event_list_agrees_with_sorting_by_score(fitted, src, event_type):
    expected = rank_by_score(fitted, src, NODE_IDS[:27], [event_type] if event_type else ["call", "mail"])[:7]
    top = fitted.recommend(["n5", src], k=7, type=event_type, horizon=0)[7:]
    assert top.columns.tolist() == ["src", "dst", "rank", "score", *["type"] * (event_type is None), "cold_start"]
    assert top["dst"].tolist() == expected["dst"].tolist()
    assert top["rank"].tolist() == list(range(1, 8))
    assert (top["cold_start"] == (src == "stranger")).all()
    np.testing.assert_allclose(top["score"], expected["score"], atol=1e-5)
    assert event_type or top["type"].tolist() == expected["type"].tolist()


def test_new_only_and_candidates_restrict_the_destinations(fitted):
    partners = set(PAST["dst"][PAST["src"] == "n1"])
    assert set(fitted.recommend("n1", k=99, new_only=True)["dst"]) == set(NODE_IDS[:27]) - partners
    candidates = ["n2", "n20", "unknown", "n2", "n26"]
    top = fitted.recommend("n1", candidates=candidates, type="call", horizon=0)
    assert top["dst"].tolist() == rank_by_score(fitted, "n1", candidates, ["call"])["dst"].tolist()
    assert set(fitted.recommend("n1", candidates=candidates, new_only=True)["dst"]) == set(candidates) - partners
    assert fitted.recommend("n1", candidates=[]).empty
    assert fitted.recommend([]).columns.tolist() == fitted.recommend("n1").columns.tolist()


def test_sources_are_not_candidates_in_a_bipartite_graph():
    frame = simulate_messages(200, node_count=9)[["src", "dst", "time"]]
    model = gt.LinkPredictor(epochs=1, model="mlp").fit(frame.assign(dst=frame["dst"].str.replace("n", "item")))
    top = model.recommend(k=99)
    assert top["dst"].str.startswith("item").all()
    assert top["src"].nunique() == 9


def test_retrieval_finds_most_of_the_exhaustive_top_k():
    model = gt.LinkPredictor(epochs=2, refit=False).fit(gt.simulate_events(12_000, 3000, types=1))
    assert model.status.nodes > retrieval.SMALL_POOL
    sources = [*range(5, 3000, 200), "stranger"]
    retrieved, expected = (model.recommend(sources, exhaustive=flag, horizon=0) for flag in (False, True))
    assert len(retrieved.merge(expected, on=["src", "dst"])) >= 0.9 * len(expected)
    # A period's lists have many near ties, so they are compared by their expected hits.
    retrieved, expected = (
        model.recommend(sources, exhaustive=flag, horizon=model.report.horizon) for flag in (False, True)
    )
    assert retrieved["probability"].sum() >= 0.95 * expected["probability"].sum()
    assert [len(model.recommend(7, k=2500, horizon=horizon)) for horizon in (None, 0)] == [2500, 2500]
    assert 0 < model.report.test.against_all.mrr < model.report.test.mrr


def test_the_rank_against_all_candidates_is_that_of_recommend(model):
    events = LATER[LATER["time"] > LAST_TIME].drop_duplicates("time")[:30]
    metrics, ranks = model.evaluate(events).model.against_all, []
    for row, (src, dst, time, event_type) in enumerate(events.iloc[:, :4].itertuples(index=False)):
        top = (
            model.recommend(src, k=99, type=event_type, at=time, horizon=0)
            .query("dst not in ['n25', 'n26']")["dst"]
            .tolist()
        )
        ranks.append(top.index(dst) + 1 if dst in top else np.inf)
        model.observe(events[row : row + 1])
    assert np.isinf(ranks).any()
    assert metrics.mrr == pytest.approx(np.mean(1 / np.array(ranks)))
    assert metrics.recall_at_10 == pytest.approx(np.mean(np.array(ranks) <= 10))


def test_nodes_that_first_appear_at_the_query_time_are_not_candidates(model):
    before = model.recommend("n1", 100, at=LAST_TIME + 60)
    model.observe(LATER[:6].assign(src=list("abcdef"), time=LAST_TIME + 60))
    after = model.recommend(["n1", "f", "stranger"], 100, at=LAST_TIME + 60)
    assert set(after["dst"]) == set(before["dst"]) | {"n1"}


def test_retrieval_does_not_depend_on_late_or_forgotten_events(model, fitted, monkeypatch):
    monkeypatch.setattr(retrieval, "SMALL_POOL", 4)
    monkeypatch.setattr(retrieval, "_QUOTAS", dict.fromkeys(retrieval._QUOTAS, 2))
    expected = copy.deepcopy(fitted)
    expected.observe(LATER)
    for batch_id, events in {"a": LATER[::2], "b": LATER.assign(dst="n9", price=0), "c": LATER[1::2]}.items():
        model.observe(events, id=batch_id)
        model.recommend("n1")
    model.forget(batch="b")
    for horizon in (None, 0):
        lists = (predictor.recommend(NODE_IDS, horizon=horizon) for predictor in (model, expected))
        pd.testing.assert_frame_equal(*lists, atol=1e-5)
