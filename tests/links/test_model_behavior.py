"""The behavior that every link model must have. Each test runs once per value of the `model` setting."""

import pickle
import subprocess
import sys
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch

import graphtide as gt
from graphtide.links.models.factory import MODEL_CLASSES

from simulated import (
    FEATURES,
    WEEK,
    build_event_table,
    limit_ranked_events,
    simulate_messages,
    simulate_people,
)

EVENTS = simulate_messages(900, node_count=25)
PAST, LATER = EVENTS[:600], EVENTS[600:].replace({"dst": {"n3": "new node"}})
LAST_TIME = PAST["time"].max()
PEOPLE = simulate_people(27)  # n25 and n26 have attributes but no events.
QUERIES = pd.concat([LATER, LATER.assign(dst=LATER["dst"].to_numpy()[::-1])], ignore_index=True).iloc[:, :4]
PAIRS = QUERIES.drop(columns="time")


def fit_predictor(model, frame=PAST, **settings):
    events = gt.read_events(frame, node_table=PEOPLE, **FEATURES)
    return gt.LinkPredictor(**{"model": model, "epochs": 2} | settings).fit(events)


def score_pairs(predictor, pairs=PAIRS, **options):
    return predictor.score(pairs, **options)["score"]


def assert_scores_close(scores, expected):
    np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.fixture(scope="module", params=MODEL_CLASSES)
def model(request):
    return request.param


@pytest.fixture(scope="module")
def predictor(model):
    return fit_predictor(model)


@pytest.fixture(scope="module")
def backtest_scores(predictor):
    return score_pairs(predictor, QUERIES, events=LATER)


def test_model_setting_selects_the_network(model, predictor):
    assert type(predictor.network) is MODEL_CLASSES[model]


@limit_ranked_events()
def test_learns_a_pattern_that_the_baselines_cannot(model):
    """Each user moves on to the successor of their last item, so neither repetition nor popularity helps."""
    rng, last_item, rows = np.random.default_rng(0), {}, []
    for time in range(4000):
        user = rng.integers(60)
        last_item[user] = (last_item.get(user, rng.integers(300)) + 1) % 300
        rows.append((f"u{user}", f"i{last_item[user]}", time))
    report = gt.LinkPredictor(model=model, epochs=4, horizon=0, refit=False).fit(build_event_table(*rows)).report
    assert report.test.ap > max(baseline.test.ap for baseline in report.baselines.values()) + 0.15


@limit_ranked_events()
def test_learns_nothing_from_noise(model):
    src, dst = np.random.default_rng(0).integers(300, size=(2, 10_000))
    frame = pd.DataFrame({"src": src, "dst": dst, "time": np.arange(10_000) // 5})
    assert 0.46 < gt.LinkPredictor(model=model, epochs=2, horizon=0, refit=False).fit(frame).report.test.auc < 0.54


def test_same_seed_gives_the_same_model_and_leaves_torch_state_unchanged(model, predictor):
    torch.rand(1)  # The global generator must not matter.
    rng_state, thread_count = torch.get_rng_state(), torch.get_num_threads()
    assert score_pairs(fit_predictor(model)).equals(score_pairs(predictor))
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert torch.get_num_threads() == thread_count


@pytest.mark.parametrize("inductive", [False, True])
def test_order_of_training_rows_does_not_matter(model, predictor, inductive):
    ordered = fit_predictor(model, inductive=True) if inductive else predictor
    shuffled = fit_predictor(model, PAST.sample(frac=1, random_state=0), inductive=inductive)
    assert score_pairs(shuffled).equals(score_pairs(ordered))
    assert shuffled.report.test == ordered.report.test


def test_order_of_later_events_does_not_matter(predictor, backtest_scores):
    assert_scores_close(score_pairs(predictor, QUERIES, events=LATER.sample(frac=1, random_state=0)), backtest_scores)


@pytest.mark.parametrize("weeks", [-2810, 10**9])
@limit_ranked_events()
def test_shifting_all_times_does_not_change_the_scores(model, predictor, weeks):
    shifted = fit_predictor(model, PAST.assign(time=PAST["time"] + weeks * WEEK))
    assert score_pairs(shifted).equals(score_pairs(predictor))


@limit_ranked_events()
def test_test_events_do_not_affect_the_weights_without_refit(model):
    settings = {"validation_from": PAST["time"][200], "test_from": PAST["time"][250], "refit": False, "epochs": 3}
    original, changed = PAST[:300], PAST[:300].copy()
    is_test = changed["time"] >= settings["test_from"]
    changed.loc[is_test, "price"] *= 1000
    changed.loc[is_test, ["dst", "channel"]] = "n25", "fax"
    changed.loc[is_test, "time"] += WEEK
    weights = (fit_predictor(model, frame, **settings).network.state_dict() for frame in (original, changed))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_refit_updates_every_weight_and_not_the_metrics(model, predictor):
    without_refit = fit_predictor(model, refit=False)
    assert without_refit.report.test == predictor.report.test
    assert "refit" in str(predictor.report)
    assert "refit" not in str(without_refit.report)
    before = without_refit.network.state_dict()
    assert [name for name, weight in predictor.network.named_parameters() if torch.equal(weight, before[name])] == []


def test_refit_trains_on_the_test_events(model, predictor):
    changed = fit_predictor(model, PAST.assign(dst=PAST["dst"].mask(PAST.index >= 560, "n0")))
    assert changed.report.validation == predictor.report.validation
    assert not torch.equal(*(fitted.network.head.feature_projection.weight for fitted in (changed, predictor)))


@pytest.mark.parametrize("row", [0, 40, 150, 299])
def test_future_events_do_not_leak(predictor, backtest_scores, row):
    now = LATER["time"].iloc[row]
    is_now, past, future = QUERIES["time"] == now, LATER[LATER["time"] < now], LATER[LATER["time"] >= now]
    with_altered_future = pd.concat([past, future.assign(dst="unknown", price=1e9), future])
    for events in (past, with_altered_future):
        assert_scores_close(score_pairs(predictor, QUERIES[is_now], events=events), backtest_scores[is_now])


def test_rows_of_one_call_do_not_affect_each_other(predictor, backtest_scores):
    shuffled = QUERIES.sample(frac=1, random_state=0)
    assert_scores_close(score_pairs(predictor, shuffled, events=LATER).sort_index(), backtest_scores)
    assert_scores_close(score_pairs(predictor, QUERIES[444:445], events=LATER), backtest_scores[444:445])


def test_events_tied_with_the_last_one_are_visible_only_after_that_time(predictor):
    tied, pair = LATER[:9].assign(time=LAST_TIME), PAIRS[:1]
    assert_scores_close(
        score_pairs(predictor, pair, at=LAST_TIME, events=tied), score_pairs(predictor, pair, at=LAST_TIME)
    )
    assert score_pairs(predictor, pair, events=tied).item() != pytest.approx(score_pairs(predictor, pair).item())


def test_default_query_time_is_just_after_the_last_event(predictor):
    assert_scores_close(score_pairs(predictor), score_pairs(predictor, at=LAST_TIME + 60))
    assert_scores_close(
        score_pairs(predictor, events=LATER), score_pairs(predictor, events=LATER, at=LATER["time"].max() + 60)
    )


def test_score_keeps_row_order_and_other_columns(predictor):
    queries = QUERIES.sample(frac=1, random_state=0).assign(note="kept")
    scored = predictor.score(queries)
    pd.testing.assert_frame_equal(scored.drop(columns="score"), queries)
    assert np.isfinite(scored["score"]).all()
    assert predictor.score(queries[:0]).columns.tolist() == scored.columns.tolist()


@pytest.mark.parametrize(
    "change",
    [{"price": 50.0}, {"channel": "app"}, {"type": "mail"}, {"dst": "n9"}, {"src": "n2", "dst": "n1"}],
    ids=str,
)
def test_every_event_column_affects_the_scores(predictor, change):
    event = build_event_table(("n1", "n2", LAST_TIME + 60, "call")).assign(price=1.0, channel="web")
    query = build_event_table(("n1", "n5", LAST_TIME + 120, "call"))
    before, after = (score_pairs(predictor, query, events=events).item() for events in (event, event.assign(**change)))
    assert abs(before - after) > 1e-6


@pytest.mark.parametrize(("side", "other_side"), [("dst", "src"), ("src", "dst")])
def test_node_attributes_affect_the_scores_of_nodes_without_events(predictor, side, other_side):
    pairs = pd.DataFrame({other_side: "n1", side: ["n25", "n26", "unknown 1", "unknown 2"]})
    scores = score_pairs(predictor, pairs, type="call")
    assert scores.round(5).nunique() == 3
    assert scores[2] == pytest.approx(scores[3])


def test_observe_equals_score_with_events(predictor):
    online = deepcopy(predictor)
    for start, stop in ((0, 1), (1, 120), (120, 300)):
        online.observe(LATER[start:stop])
        np.testing.assert_allclose(score_pairs(online), score_pairs(predictor, events=LATER[:stop]), atol=1e-5)


def test_recommend_equals_sorting_the_scores(predictor):
    scored = predictor.score(pd.DataFrame({"src": "n1", "dst": PEOPLE["node"]}), type="mail")
    expected, top = scored.nlargest(5, "score"), predictor.recommend("n1", k=5, type="mail", horizon=0)
    assert top["dst"].tolist() == expected["dst"].tolist()
    assert_scores_close(top["score"], expected["score"])


def test_embeddings_are_distinct_independent_of_the_call_and_follow_events(predictor):
    def embed_nodes(fitted, nodes=None):
        return fitted.embed(nodes).set_index("node").filter(regex=r"^z\d+$")

    embeddings, online = embed_nodes(predictor), deepcopy(predictor)
    assert len(embeddings.dropna().drop_duplicates()) == len(PEOPLE)
    np.testing.assert_allclose(embed_nodes(predictor, ["n4", "n26"]), embeddings.loc[["n4", "n26"]], atol=1e-5)
    online.observe(LATER)
    assert not np.allclose(embed_nodes(online, "n4"), embeddings.loc[["n4"]])


def test_explain_reports_the_score_history_and_shared_neighbors(predictor):
    scores, explanation = score_pairs(predictor), predictor.explain("n1", "n2", type="mail")
    assert explanation.score == pytest.approx(score_pairs(predictor, [{"src": "n1", "dst": "n2"}], type="mail").item())
    assert explanation.events == len(PAST.query("src == 'n1' and dst == 'n2'")) > 0
    assert explanation.change_without_history != 0
    assert explanation.shared_neighbors[0].change_without != 0
    assert explanation.shared_neighbors[0].node in str(explanation)
    assert score_pairs(predictor).equals(scores)


def test_evaluate_and_score_leave_the_model_unchanged(predictor, backtest_scores):
    evaluation = predictor.evaluate(LATER)
    assert predictor.evaluate(LATER) == evaluation
    assert score_pairs(predictor, QUERIES, events=LATER).equals(backtest_scores)
    assert evaluation.model.events == len(LATER)
    assert evaluation.model.by_nodes["new"].events == (LATER["dst"] == "new node").sum()
    assert evaluation.model.auc > 0.6


def test_partial_fit_trains_on_later_events(predictor):
    updated = deepcopy(predictor).partial_fit(LATER)
    assert updated.status.trained_events == updated.status.events == len(EVENTS)
    assert (score_pairs(updated) - score_pairs(predictor, events=LATER)).abs().max() > 1e-3
    assert updated.report.test == predictor.report.test


def test_pickle_round_trip(predictor):
    unpickled = pickle.loads(pickle.dumps(predictor))
    assert unpickled.report.model_dump_json() == predictor.report.model_dump_json()
    np.testing.assert_allclose(score_pairs(unpickled), score_pairs(predictor), atol=1e-5)


@limit_ranked_events()
def test_save_and_load_in_a_new_process_give_identical_scores(model, tmp_path):
    htgraph_settings = {"heads": 3, "block_size": 37} if model == "htgraph" else {}
    predictor = fit_predictor(model, epochs=1, width=7, neighbors=(5, 3, 2), **htgraph_settings)
    predictor.save(tmp_path / "model")
    QUERIES.to_parquet(tmp_path / "queries.parquet")
    LATER.to_parquet(tmp_path / "later.parquet")
    script = """if True:
        import graphtide as gt
        predictor = gt.load("model")
        for name in ("first", "second"):
            predictor.score("queries.parquet", events="later.parquet").to_parquet(name)
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    expected = score_pairs(predictor, QUERIES, events=LATER)
    assert all(pd.read_parquet(tmp_path / name)["score"].equals(expected) for name in ("first", "second"))
    assert gt.load(tmp_path / "model").report == predictor.report


def test_times_before_the_last_event_are_rejected(predictor):
    with pytest.raises(gt.InputError, match=r"row 1: .*last event.*events"):
        predictor.score(PAST[:1])
    with pytest.raises(gt.InputError, match="last event"):
        predictor.score(EVENTS, events=EVENTS)
    with pytest.raises(gt.InputError, match="last event"):
        predictor.evaluate(EVENTS)


def test_a_backtest_ignores_the_events_that_the_model_has(predictor, backtest_scores):
    assert score_pairs(predictor, QUERIES, events=pd.concat([PAST, LATER])).equals(backtest_scores)


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        (QUERIES.assign(type="fax"), "node -fax-> node.*node -call-> node"),
        (QUERIES.drop(columns="type"), r"\btype\b"),
        (QUERIES.assign(score=1), "'score'"),
    ],
)
def test_invalid_pairs_are_rejected(predictor, queries, message):
    with pytest.raises(gt.InputError, match=message):
        predictor.score(queries)
