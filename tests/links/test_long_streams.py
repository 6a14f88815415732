"""The training window, its prefix, and the bounded count table, with limits small enough for a short stream."""

import copy

import numpy as np
import pandas as pd
import pytest

import graphtide as gt
from graphtide.errors import NoNewDataError
from graphtide.links.data import negative_sampling, split
from graphtide.links.data.event_store import EventStore
from graphtide.links.data.split import split_events
from graphtide.links.inference import online_state
from graphtide.links.settings import LinkSettings
from graphtide.links.state import stream_state
from graphtide.links.training import fitting
from graphtide.runtime import mapped_arrays
from graphtide.runtime.threads import use_torch_threads

from simulated import build_history, build_untrained_replay, limit_ranked_events

WINDOW_EVENTS, MAX_COUNT_KEYS = 600, 900
ALL = gt.simulate_events(2300, 150).astype({"src": str, "dst": str, "type": str}).drop_duplicates(ignore_index=True)
FITTED, LATER = ALL[:2000], ALL[2000:]
PAIRS = ALL[["src", "dst", "type"]][::20]


@pytest.fixture(scope="module", autouse=True)
def use_small_limits():
    with pytest.MonkeyPatch.context() as patch:
        for module in (split, negative_sampling):
            patch.setattr(module, "WINDOW_EVENTS", WINDOW_EVENTS)
        patch.setattr(LinkSettings, "relies_on_head", lambda settings, _: settings.epochs is None)
        patch.setattr(mapped_arrays, "MAX_IN_MEMORY_BYTES", 1000)
        patch.setattr(mapped_arrays, "CHUNK_ROWS", 170)
        patch.setattr(online_state, "_MIN_SAVEPOINT_EVENTS", 400)
        patch.setattr(online_state, "_MIN_SAVEPOINT_SPACING", 8)
        yield


@limit_ranked_events()
def fit_predictor(frame=FITTED, undirected=False):
    return gt.LinkPredictor(threads=1, block_size=40, max_counts=MAX_COUNT_KEYS).fit(
        gt.read_events(frame, undirected=undirected)
    )


@pytest.fixture(scope="module")
def fitted():
    return fit_predictor()


def compute_scores(model):
    return model.score(PAIRS, at=ALL["time"].max() + 1)["score"].to_numpy()


def compute_one_pass_scores(model, frame):
    store, reference = EventStore.from_events(gt.read_events(frame), model.encoding), copy.copy(model)
    reference._fitted = model._model._replace(online_state=online_state.OnlineState(store, model.network, 1))
    return compute_scores(reference)


def test_the_window_is_split_and_the_model_holds_every_event(fitted):
    report = fitted.report
    assert report.epochs[0].train_examples == pytest.approx(0.7 * WINDOW_EVENTS, abs=3)
    assert report.validation.events + report.test.events == pytest.approx(0.3 * WINDOW_EVENTS, abs=3)
    assert fitted.status.events == report.events == len(FITTED)
    np.testing.assert_allclose(compute_scores(fitted), compute_one_pass_scores(fitted, FITTED), atol=1e-5)


@pytest.mark.parametrize("undirected", [False, True])
def test_the_prefix_changes_no_result_and_is_committed_once(monkeypatch, undirected):
    def commit_parts(*arguments, commit=stream_state.commit_parts):
        starts.append(arguments[3])
        commit(*arguments)

    starts = []
    monkeypatch.setattr(stream_state, "commit_parts", commit_parts)
    actual = fit_predictor(undirected=undirected)
    assert starts.count(0) == 1
    monkeypatch.setattr(fitting, "attach_prefix", lambda history, *_: history)
    expected = fit_predictor(undirected=undirected)
    assert (actual.report.test, actual.report.lists) == (expected.report.test, expected.report.lists)
    np.testing.assert_array_equal(compute_scores(actual), compute_scores(expected))


@pytest.mark.parametrize("seed", range(3))
def test_rollbacks_restore_evicted_counts(fitted, tmp_path, seed):
    rng = np.random.default_rng(seed)
    fitted.save(tmp_path)
    model = gt.load(tmp_path, threads=1)
    for rows in np.array_split(np.argsort(np.arange(len(LATER)) + rng.normal(0, 10 * 4**seed, len(LATER))), 6):
        model.observe(LATER.iloc[rows])
    forgotten = ALL[-350:].sample(3, random_state=seed)
    model.forget(forgotten)
    model.save(tmp_path)
    expected = compute_one_pass_scores(model, ALL.drop(forgotten.index))
    np.testing.assert_allclose(compute_scores(gt.load(tmp_path, threads=1)), expected, atol=1e-4)


def test_partial_fit_and_time_outliers_keep_the_state_of_one_pass():
    outliers = pd.DataFrame({"src": "1", "dst": "new", "time": [1000, 4 * 10**9], "type": "type1"})
    model = fit_predictor(pd.concat((outliers, FITTED)))
    assert len(model.report.time_outliers) == 2
    with limit_ranked_events():
        model.partial_fit(pd.concat((FITTED[5:6].assign(dst="late"), LATER)))
    frame = pd.concat((outliers, FITTED[5:6].assign(dst="late"), ALL))
    np.testing.assert_allclose(compute_scores(model), compute_one_pass_scores(model, frame), atol=1e-4)


def test_the_count_table_has_exactly_the_keys_of_its_lifetime():
    frame, lifetime = FITTED.assign(time=range(len(FITTED))), 200
    history = build_history(frame)
    history = copy.replace(history, encoding=history.encoding.model_copy(update={"count_lifetime": lifetime}))
    state = build_untrained_replay(history).state
    state.skip_to(len(frame))
    records, log = state.graph.feature_state.counts.records, history.log.take(slice(-lifetime, None))
    pairs = records[(records["last_relation"] > 0) & (records["src"] >= 0) & (records["dst"] >= 0)]
    triples = set(zip(log.src.tolist(), log.dst.tolist(), log.relation.tolist(), strict=True))
    assert set(pairs[["src", "dst", "relation"]].tolist()) == triples | {(src, dst, -1) for src, dst, _ in triples}


def test_events_of_equal_time_do_not_evict_each_other():
    history = build_history(FITTED.assign(time=np.arange(len(FITTED)) // 250))
    history = copy.replace(history, encoding=history.encoding.model_copy(update={"count_lifetime": 180}))
    state = build_untrained_replay(history).state
    state.skip_to(len(FITTED))
    assert state.graph.feature_state.counts.records["counts"][:, -1].max() == pytest.approx(len(FITTED), rel=0.01)


def test_partial_fit_refuses_events_that_all_precede_the_window(fitted):
    with pytest.raises(NoNewDataError, match="only on events from"):
        copy.deepcopy(fitted).partial_fit(FITTED[:50].assign(dst="late"))


def test_new_only_excludes_an_evicted_pair_and_a_self_loop(fitted):
    model, (src, dst) = copy.deepcopy(fitted), FITTED.loc[0, ["src", "dst"]]
    model.observe(FITTED[-1:].assign(src=dst, dst=dst))
    assert {src, dst} <= set(model.recommend(dst, 200, reverse=True)["src"])
    assert not {src, dst} & set(model.recommend(dst, 200, reverse=True, new_only=True)["src"])


def test_two_threads_commit_the_same_state_as_one(monkeypatch):
    monkeypatch.setattr(stream_state, "_COMMIT_CHUNK", 100)
    states = [build_untrained_replay(build_history(FITTED)).state for _ in range(2)]
    for thread_count, state in enumerate(states, 1):
        with use_torch_threads(thread_count):
            state.skip_to(10**10)
    np.testing.assert_equal(*(state.arrays for state in states))
    assert states[1].committed == len(FITTED)


def test_the_count_table_stays_near_its_limit(fitted):
    counts = fitted._model.online_state.seek_to(10**10).state.graph.feature_state.counts
    assert 0.5 * MAX_COUNT_KEYS < counts.used_rows[0] < 1.2 * MAX_COUNT_KEYS


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 1400),
        ({"epochs": 1}, None),
        ({"inductive": True}, None),
        ({"horizon": "200"}, 599),
        ({"horizon": "400"}, None),
        ({"validation_from": "1000"}, 580),
        ({"test_from": "1000"}, 490),
        ({"train_from": "700", "epochs": 1}, 700),
        ({"train_from": "500"}, None),
    ],
)
def test_the_window_start(settings, expected):
    events = gt.read_events(FITTED.assign(time=range(2000)))
    assert split_events(events, LinkSettings(**settings)).window_start == expected


def test_a_window_has_enough_distinct_times_to_split():
    events = gt.read_events(FITTED.assign(time=np.minimum(np.arange(2000), 1000)))
    assert split_events(events, LinkSettings())[:4] == (980, 980, 999, 1000)
