import copy
import json

import numpy as np
import pandas as pd
import pytest

import graphtide as gt
from graphtide.cli import main

from live_stream import PAST

USERS = [f"u{code}" for code in range(200)]


def get_category(ids):
    return ids.str[1:].astype(int) % 8


def get_pairs(frame, src="src", dst="dst"):
    return set(zip(frame[src], frame[dst], strict=True))


def test_new_items_come_from_the_users_category_and_types_follow_their_frequency(shop, shop_events):
    top = shop.recommend(USERS, new_only=True)
    assert (get_category(top["src"]) == get_category(top["dst"])).mean() > 0.9
    assert get_pairs(top).isdisjoint(get_pairs(shop_events[0], "user", "item"))
    assert (shop.recommend(USERS)["type"] == "return").mean() < 0.03
    buys, returns = (shop.recommend(USERS, type=name, horizon="10d")["probability"] for name in ("buy", "return"))
    assert returns.sum() < buys.sum() / 3


def test_probabilities_are_calibrated_and_grow_with_the_horizon(shop, shop_events):
    short, long = (shop.recommend(USERS, horizon=horizon) for horizon in ("1d", "10d"))
    hits = len(get_pairs(long) & get_pairs(shop_events[1], "user", "item"))
    assert long["probability"].sum() == pytest.approx(hits, rel=0.3)
    np.testing.assert_allclose(long["probability"], 1 / (1 + np.exp(-long["score"])), rtol=1e-4)
    assert (short["probability"] < long["probability"]).all()
    assert (short.groupby("src")["probability"].diff().dropna() <= 0).all()


def test_items_without_events_are_ranked_by_their_attributes(shop):
    top = shop.recommend(USERS, k=1, candidates=[f"i{code}" for code in range(400, 408)])
    assert (get_category(top["src"]) == get_category(top["dst"])).mean() > 0.9


def test_a_score_does_not_depend_on_how_the_pair_was_requested(shop):
    everything = shop.recommend(USERS[:20], k=999, exhaustive=True).set_index(["src", "dst"])["score"]
    tables = [
        shop.recommend(USERS[:20], k=5),
        shop.recommend("u3", k=5, new_only=True),
        shop.recommend("u3", candidates=["i3", "i4"]),
        shop.recommend(["i3", "i8"], reverse=True, candidates=USERS[:20]),
    ]
    for table in tables:
        np.testing.assert_allclose(
            table["score"], everything[list(zip(table["src"], table["dst"], strict=True))], atol=1e-4
        )
    assert len(get_pairs(tables[0]) & set(everything.groupby("src").head(5).index)) >= 95


def test_lists_do_not_depend_on_the_thread_count(shop, tmp_path):
    shop.save(tmp_path)
    actual = gt.load(tmp_path, threads=3).recommend(USERS, new_only=True)
    pd.testing.assert_frame_equal(actual, shop.recommend(USERS, new_only=True), atol=1e-4)


def test_reverse_lists_have_the_likeliest_sources(shop, shop_events):
    top = shop.recommend(["i83", "i88"], reverse=True, new_only=True, k=5)
    assert top["dst"].tolist() == ["i83"] * 5 + ["i88"] * 5
    assert (get_category(top["src"]) == get_category(top["dst"])).mean() >= 0.8
    assert get_pairs(top).isdisjoint(get_pairs(shop_events[0], "user", "item"))
    expected = shop.recommend(USERS, candidates=["i83"], new_only=True).nlargest(5, "score")
    assert top["src"][:5].tolist() == expected["src"].tolist()


@pytest.mark.parametrize("horizon", [None, 0])
def test_excluded_nodes_and_pairs_are_replaced(shop, horizon):
    sources = ["u1", "u9", "new a", "new b"]
    lists = shop.recommend(sources, k=5, horizon=horizon).groupby("src", sort=False)["dst"].agg(list)
    pairs = pd.DataFrame({"user": ["u1", "new a", "u2"], "item": [lists["u1"][0], lists["new a"][0], "unknown"]})
    excluded, banned = [lists["u9"][1], "unknown"], get_pairs(pairs, "user", "item")
    top = shop.recommend(sources, k=3, horizon=horizon, exclude=excluded, exclude_pairs=pairs)
    for src in sources:
        expected = [dst for dst in lists[src] if dst not in excluded and (src, dst) not in banned]
        assert top["dst"][top["src"] == src].tolist() == expected[:3]


def test_similar_equals_the_shrunk_cosine_and_falls_back_to_attributes(shop, shop_events):
    buyers = shop_events[0].groupby("item")["user"].agg(set)
    expected = buyers.map(lambda users: len(users & buyers["i3"]) / (np.sqrt(len(users) * len(buyers["i3"])) + 5))
    top = shop.similar(["i3", "i403"], k=4)
    assert top.columns.tolist() == ["node", "similar", "rank", "score"]
    np.testing.assert_allclose(top["score"][:4], expected.drop("i3").nlargest(4), rtol=1e-5)
    assert get_category(top["similar"]).tolist() == [3] * 8
    with pytest.raises(gt.InputError, match="no such node as 'nobody'"):
        shop.similar(["i3", "nobody"])


@pytest.mark.parametrize("event_type", [None, "buy"])
def test_an_explanation_accounts_for_the_score(shop, shop_events, event_type):
    row = shop.recommend("u3", k=1, new_only=True, type=event_type).iloc[0]
    explanation = shop.explain("u3", row["dst"], type=event_type)
    parts = explanation.recommendation
    assert parts.typical_score + sum(parts.contributions.values()) == pytest.approx(row["score"], abs=1e-4)
    assert parts.contributions["pair history"] < max(parts.contributions.values())
    related = {(event.src, event.dst) for event in parts.related_events}
    assert related
    assert related <= get_pairs(shop_events[0], "user", "item")
    assert parts.related_events[0].dst in str(explanation)


def test_evaluate_backtests_the_lists_that_recommend_gives(shop, shop_events):
    past, later = shop_events
    candidates = [f"i{code}" for code in range(100)]
    (backtest,) = shop.evaluate(later, horizon="5d", type="buy", new_only=True, candidates=candidates).lists
    period = later[(later["time"] <= past["time"].max() + 5 * 86400) & (later["type"] == "buy")]
    relevant = get_pairs(period[period["item"].isin(candidates)], "user", "item") - get_pairs(past, "user", "item")
    discounts, ndcg, recall = 1 / np.log2(np.arange(2, 12)), [], []
    for user in {user for user, _ in relevant}:
        items = shop.recommend(user, type="buy", new_only=True, candidates=candidates)["dst"]
        hits, count = np.array([(user, item) in relevant for item in items]), sum(src == user for src, _ in relevant)
        ndcg.append(hits @ discounts / discounts[:count].sum())
        recall.append(hits.sum() / count)
    assert (backtest.sources, backtest.horizon) == (len(ndcg), "5d")
    assert (backtest.model.ndcg, backtest.model.recall) == pytest.approx((np.mean(ndcg), np.mean(recall)))
    assert backtest.model.ndcg_interval[0] < backtest.model.ndcg < backtest.model.ndcg_interval[1]
    popularity, *_, ease = backtest.baselines.values()
    assert ease.ndcg > 1.5 * popularity.ndcg


def test_the_report_claims_a_win_only_beyond_the_interval(shop):
    backtest = shop.report.lists[0]
    outcomes = [
        backtest.model_copy(update={"gain_interval": interval}).compare_with_best_baseline().outcome
        for interval in ((0.01, 0.2), (-0.01, 0.2), (-0.2, -0.01))
    ]
    assert outcomes == ["win", "tie", "loss"]
    assert "What recommend would have listed" in str(shop.report)
    assert backtest.examples[0].dst[0] in shop.report.to_html()


def test_the_test_events_do_not_affect_the_evaluated_ranker():
    test_from = int(PAST["time"].iloc[420])
    changed = PAST.assign(dst=PAST["dst"].where(PAST["time"] < test_from, "other " + PAST["dst"]))
    settings = {"model": "mlp", "epochs": 1, "refit": False, "test_from": test_from}
    first, second = (
        gt.LinkPredictor(**settings).fit(frame[["src", "dst", "time"]])._model.ranker for frame in (PAST, changed)
    )
    assert first.network.output_layer.weight.any()
    for name, weights in first.network.state_dict().items():
        np.testing.assert_array_equal(weights, second.network.state_dict()[name])
    np.testing.assert_array_equal(first.factors.outputs, second.factors.outputs)


def test_lists_survive_saving_and_forget_removes_a_node_from_them(shop, tmp_path, capsys):
    model, node = copy.deepcopy(shop), shop.report.lists[0].examples[0].dst[0]
    model.save(tmp_path / "shop")
    pd.testing.assert_frame_equal(gt.load(tmp_path / "shop").recommend(USERS[:9]), shop.recommend(USERS[:9]))
    assert main(["forget", str(tmp_path / "shop"), "--node", node]) == 0
    assert all(json.dumps(node).encode() not in path.read_bytes() for path in tmp_path.rglob("*.json"))
    assert len(gt.load(tmp_path / "shop")._model.ranker.factors.nodes) == len(shop._model.ranker.factors.nodes) - 1
    for command, header in (
        (["similar"], "node,similar,rank,score"),
        (["recommend", "--reverse"], "src,dst,rank,score"),
    ):
        capsys.readouterr()
        assert main([*command, str(tmp_path / "shop"), "i403", "-k", "2"]) == 0
        assert capsys.readouterr().out.replace('"', "").startswith(header)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.recommend("u1", horizon="11d"), "periods of up to 10d"),
        (lambda model: model.recommend("u1", horizon="soon"), "horizon=.soon. is not a duration"),
        (lambda model: model.recommend("i1", reverse=True, horizon=0), "Omit horizon=0"),
        (lambda model: model.recommend("u1", reverse=True), "a destination must be a 'item'"),
        (lambda model: model.recommend("u1", exclude=["u2"]), "a destination must be a 'item'"),
        (lambda _: gt.LinkPredictor(horizon="9y").fit(PAST), "exceeds half the time"),
    ],
)
def test_invalid_requests_are_refused(shop, call, message):
    with pytest.raises(gt.InputError, match=message):
        call(shop)


def test_a_type_with_two_destination_types_is_asked_about_in_each():
    events = PAST[["src", "dst", "time", "type"]].assign(src_kind="person", dst_kind="person")
    events.loc[events.index[::7], "dst_kind"] = "group"
    events = gt.read_events(events, src_type_column="src_kind", dst_type_column="dst_kind")
    model = gt.LinkPredictor(model="mlp", epochs=1).fit(events)
    top = model.recommend("n1", k=99, type="call")
    assert set(top["dst_type"]) == {"person", "group"}
    assert not np.allclose(top["score"], model.recommend("n1", k=99, type="mail")["score"], atol=1e-3)


def test_events_at_the_last_time_do_not_enter_the_backtested_lists(shop, shop_events):
    past, later = shop_events
    tied = later[:150].assign(time=past["time"].max())
    assert shop.evaluate(pd.concat([tied, later])).lists == shop.evaluate(later).lists
    with pytest.raises(gt.InputError, match="could have been in such a list"):
        shop.evaluate(later, candidates=["i407"])


def test_a_horizon_within_one_time_step_has_the_probability_of_that_step(shop):
    spec = shop._model.ranker.spec.model_copy(update={"horizon": 70, "time_step": 10})
    logits = np.array([[-3.0, -2.0, -1.0]])
    probabilities = [
        shop._model.ranker._replace(spec=spec).compute_probabilities(logits, ticks)[0] for ticks in (3, 10, 20, 70)
    ]
    np.testing.assert_allclose(probabilities, 1 / (1 + np.exp([3, 3, 2, 1])))
