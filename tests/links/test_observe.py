"""`observe`: partitions, late events, new event types, node features and invalid input."""

import copy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphtide as gt
from graphtide.links.data import event_store
from graphtide.links.data.event_store import EventStore
from graphtide.links.inference.online_state import OnlineState
from graphtide.links.models.htgraph.network import HTGraph

from live_stream import (
    ALL,
    END_TIME,
    LAST_TIME,
    LATER,
    PAIRS,
    PAST,
    YEAR,
    assert_equals_backtest,
    assert_same_scores,
    build_event,
    compute_scores,
)
from simulated import FEATURES, build_event_table, simulate_messages, simulate_people

WITH_FAX = LATER.assign(type=LATER["type"].mask(LATER.index % 9 == 0, "fax"))
# Changes the features of a known node, and describes two nodes of LATER and one that has no events.
NEW_PEOPLE = pd.DataFrame(
    {"node": ["n0", "newcomer", "007", "stranger"], "age": [99, 20, 45, 70], "city": ["Rome", "Oslo", "Lima", "Oslo"]}
)
ALL_PEOPLE = pd.concat([simulate_people(27)[1:], NEW_PEOPLE])


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(0, len(LATER)), st.sampled_from(["", "query", "query", "reload"])), max_size=8),
    st.integers(0, 99),
)
def test_any_partition_equals_a_backtest(fitted, tmp_path_factory, cuts, seed):
    model, start = copy.deepcopy(fitted), 0
    arriving = LATER.sample(frac=1, random_state=seed).sort_values("time", kind="stable")
    for stop, action in [*sorted(cuts), (len(LATER), "")]:
        model.observe(arriving[start:stop])
        start = stop
        if action == "query":
            assert_equals_backtest(model, fitted, arriving[:stop])
        elif action == "reload":
            model.save(directory := tmp_path_factory.mktemp("model"))
            model = gt.load(directory, threads=1)
    for at in (None, END_TIME, END_TIME + 10**5):
        assert_equals_backtest(model, fitted, LATER, at=at)


def test_queries_between_tied_events_do_not_change_the_state(model, fitted):
    for row in range(60):
        model.observe(LATER[row : row + 1])
        model.recommend("n1")
        model.explain("n1", "n2", type="call")
    assert_equals_backtest(model, fitted, LATER[:60])


def test_the_state_grows_to_many_times_its_size(model, fitted):
    rng = np.random.default_rng(0)
    events = simulate_messages(6000, time_count=900).assign(dst=[f"new{n}" for n in rng.integers(3000, size=6000)])
    events["time"] += LAST_TIME - events["time"].min()
    for rows in np.array_split(np.arange(len(events)), 25):
        model.observe(events.iloc[rows])
        model.embed("n1")
    assert_equals_backtest(model, fitted, events)


def test_late_events_are_inserted_in_time_order(model, fitted):
    model.observe(LATER[::2])
    previous_last_time = LATER["time"][::2].max()
    model.recommend("n1")
    result = model.observe(LATER[1::2])
    assert (result.events, result.late) == (100, 0)
    assert result.out_of_order == (LATER["time"][1::2] < previous_last_time).sum() > 90
    assert result.tied == (LATER["time"][1::2] == previous_last_time).sum()
    assert f"Inserted {result.out_of_order} late events" in str(result)
    assert_equals_backtest(model, fitted, LATER)


def test_a_late_event_replays_in_proportion_to_its_delay(model, monkeypatch):
    def count_events(self, memory, block, remember=HTGraph.remember):
        blocks.append(block)
        return remember(self, memory, block)

    events, blocks = simulate_messages(3000, time_count=3000), []
    events["time"] += LAST_TIME - events["time"].min()
    model.observe(events)
    monkeypatch.setattr(HTGraph, "remember", count_events)
    model.observe(build_event(time=events["time"].iloc[-300]))
    assert 250 < len(blocks) * model.settings.block_size < 1000


def test_bisected_and_sorted_insertion_give_the_same_log(fitted, monkeypatch):
    rng, logs = np.random.default_rng(0), []
    choices = {
        "src": ["n1", "n10", "é", "\U0001f600", "\uff21"],
        "dst": ["n2", "N2"],
        "time": [LAST_TIME - 60, LAST_TIME, LAST_TIME + 60],
        "type": ["mail", "call", "fax", "chat"],
        "price": [1.0, 2.0, np.nan],
        "channel": ["web", "app"],
    }
    events = pd.DataFrame({name: rng.choice(values, 600) for name, values in choices.items()})
    events["key"] = range(len(events))
    for limit in (0, len(events)):
        monkeypatch.setattr(event_store, "_MAX_BISECTED_EVENTS", limit)
        model = copy.deepcopy(fitted)
        for start in range(0, len(events), 50):
            model.observe(events[start : start + 50], event_id="key")
        logs.append(model._model.online_state.event_store.history.log)
    assert logs[0].size == len(PAST) + len(events)
    np.testing.assert_equal(*logs)


def test_skip_late_skips_late_events_and_their_nodes(model, fitted):
    very_late = PAST[:1].assign(time=LAST_TIME - 20 * YEAR)
    result = model.observe(pd.concat([LATER, PAST[:9].assign(src="late node"), very_late]), skip_late=True)
    assert (result.events, result.late, result.out_of_order, result.new_nodes) == (len(LATER), 10, 0, 2)
    assert "Skipped 10 late events" in str(result)
    assert_equals_backtest(model, fitted, LATER)


def test_skip_late_does_not_count_the_last_time_twice(model, fitted):
    result = model.observe(ALL, skip_late=True)
    assert (result.events, result.duplicates, result.late) == (len(LATER), len(PAST), 0)
    assert_equals_backtest(model, fitted, ALL[len(PAST) :])


@pytest.mark.parametrize(("column", "value"), [("time", "soon"), ("price", "cheap"), ("time", 2**63 - 1)])
def test_an_invalid_row_is_named_and_nothing_changes(model, fitted, column, value):
    events = LATER.reset_index(drop=True).astype({column: str})
    events.loc[5, column] = str(value)
    with pytest.raises(gt.InputError, match="row 6"):
        model.observe([LATER[:3], events], id=["sunday", "monday"])
    assert model.status == fitted.status
    assert (compute_scores(model) == compute_scores(fitted)).all()
    assert model.observe(LATER, id="monday").events == len(LATER)


def test_an_interrupted_observe_leaves_a_consistent_model(model, fitted, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(HTGraph, "remember", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.observe(LATER, id="all")
    assert model.observe(LATER, id="all").repeated
    assert_equals_backtest(model, fitted, LATER)


def test_a_queried_model_can_be_copied(model):
    expected = compute_scores(model)
    assert (compute_scores(copy.deepcopy(model)) == expected).all()


def test_swapped_columns_are_refused():
    frame = ALL.assign(dst="item " + ALL["dst"]).rename(columns={"src": "user", "dst": "item"})
    model, later = gt.LinkPredictor(epochs=1, model="mlp").fit(frame[:500]), frame[500:]
    for method in (model.observe, model.score, model.evaluate):
        with pytest.raises(gt.InputError, match=r"row 1: .* only as a 'item', .* only as a 'user'.* swap"):
            method(later.rename(columns={"user": "item", "item": "user"}))
    assert model.observe(later.assign(user="new " + later["user"], item="new " + later["item"])).new_nodes > 20


def test_ids_that_both_node_types_use_do_not_look_swapped():
    frame = build_event_table(*((time % 4, 4 * (time % 3 == 0) + time % 2, time) for time in range(60)))
    frame["src"] = frame["src"].replace(3, 9)
    model = gt.LinkPredictor(epochs=1, model="mlp").fit(gt.read_events(frame, src_type="user", dst_type="item"))
    assert model.observe(build_event_table((5, 9, 99))).new_nodes == 2


def test_a_new_event_type_is_observed_and_survives_loading(directory, fitted):
    model = gt.attach(directory, threads=1)
    result = model.observe(WITH_FAX)
    assert (result.events, result.new_types) == (len(LATER), ("fax",))
    assert "New event types: 'fax'" in str(result)
    assert_equals_backtest(model, fitted, WITH_FAX)
    expected, from_journal = model.recommend("n1", type="fax"), gt.load(directory, threads=1)
    model.save(directory)
    for loaded in (from_journal, gt.load(directory, threads=1)):
        pd.testing.assert_frame_equal(loaded.recommend("n1", type="fax"), expected, atol=1e-5)


def test_a_new_event_type_keeps_the_weights_of_the_others(model, fitted):
    isolated = {"src": "a", "dst": "b", "time": LAST_TIME + 60}
    model.observe(build_event(**isolated, type="fax"))
    assert_equals_backtest(model, fitted, build_event(**isolated, type="mail"))


def test_a_backtest_accepts_a_new_event_type_without_keeping_it(model):
    assert np.isfinite(model.score(WITH_FAX, events=WITH_FAX)["score"]).all()
    assert model.evaluate(WITH_FAX).model.events == len(LATER)
    with pytest.raises(gt.InputError, match="no relation node -fax-> node"):
        model.score(PAIRS.assign(type="fax"))


def test_partial_fit_learns_a_new_event_type(model, tmp_path):
    model.partial_fit(WITH_FAX).save(tmp_path)
    loaded = gt.load(tmp_path, threads=1)
    assert loaded.network.head.relation[2].abs().sum() > 0
    pd.testing.assert_frame_equal(loaded.recommend("n1", type="fax"), model.recommend("n1", type="fax"), atol=1e-5)


def test_partial_fit_trains_on_observed_and_given_events_alike(model, fitted):
    expected = copy.deepcopy(fitted).partial_fit(LATER)
    model.observe(LATER[:90])
    model.partial_fit(LATER[90:])
    np.testing.assert_allclose(compute_scores(model), compute_scores(expected), atol=1e-4)
    assert np.abs(compute_scores(model) - compute_scores(fitted, events=LATER)).max() > 1e-3
    assert model.report.test == fitted.report.test
    assert "trained on 200 later events" in str(model.report)
    with pytest.raises(gt.InputError, match="trained on all"):
        model.partial_fit()


def build_model_with_all_people(fitted):
    """With the weights of `fitted`, but with every event and node feature from the start."""
    events = gt.read_events(pd.concat([PAST, LATER]), node_table=ALL_PEOPLE, **FEATURES)
    reference, store = copy.copy(fitted), EventStore.from_events(events, fitted._model.encoding)
    reference._fitted = fitted._model._replace(online_state=OnlineState(store, fitted.network, 1))
    return reference


@pytest.mark.parametrize("delivery", ["node_table", "events", "before", "after", "with a repeated batch"])
def test_observed_node_features_equal_having_had_them_from_the_start(directory, fitted, delivery):
    model = gt.attach(directory, threads=1)
    match delivery:
        case "node_table":
            result = model.observe(LATER, node_table=NEW_PEOPLE)
        case "events":
            result = model.observe(gt.read_events(LATER, node_table=ALL_PEOPLE, **FEATURES))
        case "before":
            result = model.observe(LATER[:0], node_table=NEW_PEOPLE)
            model.observe(LATER)
        case _:
            batch_id = None if delivery == "after" else "a"
            model.observe(LATER, id=batch_id)
            compute_scores(model)
            result = model.observe(LATER, id=batch_id, node_table=NEW_PEOPLE)
    assert result.node_features == len(NEW_PEOPLE)
    assert model.observe(LATER, node_table=NEW_PEOPLE).node_features == 0
    for actual in (model, gt.load(directory, threads=1)):
        assert_same_scores(actual, build_model_with_all_people(fitted))
    assert np.abs(compute_scores(model) - compute_scores(fitted, events=LATER)).max() > 1e-3


def test_node_features_that_the_model_cannot_use_are_refused(model):
    with pytest.raises(gt.InputError, match="city"):
        model.observe(LATER, node_table=NEW_PEOPLE.drop(columns="city"))
    with pytest.raises(gt.InputError, match="was trained with"):
        model.observe(gt.read_events(LATER, node_table=NEW_PEOPLE, **FEATURES | {"node_features": ["age"]}))
    with pytest.raises(gt.InputError, match="trained without node features"):
        gt.LinkPredictor(epochs=1, model="mlp").fit(PAST).observe(LATER, node_table=NEW_PEOPLE)
    assert model.status.events == len(PAST)
