"""A link model's scores depend on which events it holds, not on how they arrived."""

import copy

import numpy as np
import pandas as pd
import pytest

import graphtide as gt
from graphtide.links.data.event_store import EventStore
from graphtide.links.inference import online_state
from graphtide.links.models.replay import Replay

from simulated import FEATURES, simulate_messages, simulate_people

ALL = simulate_messages(600, node_count=25, time_count=120).drop_duplicates().reset_index(drop=True)
TRAINING = ALL[:400]
# Later events with ties, new nodes and new event types, and some that fall inside the training span.
LATER = ALL[400:].replace({"dst": {"n3": "new item"}, "src": {"n7": "007"}})
LATER = LATER.assign(
    type=LATER["type"].mask(LATER.index % 23 == 0, "fax").mask(LATER.index % 31 == 0, "chat"),
    time=LATER["time"].mask(LATER.index % 17 == 0, LATER["time"] - 60 * 80),
)
NODES = [*(f"n{node}" for node in range(0, 25, 2)), "n3", "new item", "007", "stranger"]
PAIRS = pd.DataFrame([(src, dst, "call") for src in NODES[::2] for dst in NODES], columns=["src", "dst", "type"])
QUERY_TIME = ALL["time"].max() + 600


@pytest.fixture(scope="module", params=[{"block_size": 17}, {"model": "mlp"}], ids=["htgraph", "mlp"])
def fitted(request):
    events = gt.read_events(TRAINING, node_table=simulate_people(27), **FEATURES)
    return gt.LinkPredictor(epochs=1, threads=1, **request.param).fit(events)


@pytest.fixture(scope="module", autouse=True)
def use_short_savepoints():
    """Small enough that this stream merges savepoints, drops them, and also rolls back past the oldest."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(online_state, "_MIN_SAVEPOINT_EVENTS", 150)
        patch.setattr(online_state, "_MIN_SAVEPOINT_SPACING", 8)
        yield


def compute_scores(model):
    return model.score(PAIRS, at=QUERY_TIME)["score"].to_numpy()


def compute_one_pass_scores(fitted, model, events):
    """From a store and a replay that are built at once from `events`, with no savepoint."""
    encoding = model._model.encoding
    table = gt.read_events(events, node_table=simulate_people(27), **FEATURES)
    store = EventStore.from_events(table, encoding)
    reference = copy.copy(fitted)
    replay = Replay.from_beginning(model.network, store.history, 1)
    replay.advance_to(QUERY_TIME)
    reference._fitted = model._model._replace(online_state=online_state.OnlineState(store, model.network, 1, replay))
    return compute_scores(reference)


@pytest.mark.parametrize("seed", range(12))
def test_any_order_partition_redelivery_and_forgetting_equals_one_ordered_pass(fitted, tmp_path, seed):
    rng, directory = np.random.default_rng(seed), tmp_path / "model"
    fitted.save(directory)
    model, table, held = gt.attach(directory, threads=1), pd.concat([TRAINING, LATER]), set(TRAINING.index)
    arrival = LATER.index[np.argsort(LATER["time"] + rng.normal(0, 60 * rng.choice([0.1, 5, 500]), len(LATER)))]
    for number, rows in enumerate(np.split(arrival.to_numpy(), np.sort(rng.integers(len(LATER), size=9)))):
        redelivered = rng.choice(sorted(held), rng.integers(30), replace=False)
        if is_named := rng.random() < 0.3:
            result = model.observe(table.loc[rows], id=f"batch {number}")
        else:
            result = model.observe(table.loc[rng.permutation([*rows, *redelivered])])
        assert (result.events, result.duplicates) == (len(rows), 0 if is_named else len(redelivered))
        held |= set(rows)
        match rng.choice(["query", "attach", "save", "forget events", "forget node", "forget batch"]):
            case "query":
                model.recommend("n1")
            case "attach":
                model = gt.attach(directory, threads=1)
            case "save":
                model.save(directory)
                model = gt.attach(directory, threads=1)
            case "forget events":
                forgotten = rng.choice(sorted(held), 5, replace=False)
                assert model.forget(table.loc[forgotten]).events == 5
                held -= set(forgotten)
            case "forget node" if model.embed("007")["cold_start"].tolist() == [False]:
                model.forget(node="007")
                held -= set(table.index[table["src"] == "007"])
            case "forget batch" if is_named:
                assert model.forget(batch=f"batch {number}").events == len(rows)
                held -= set(rows)

    expected = compute_one_pass_scores(fitted, model, table.loc[sorted(held)])
    for actual in (model, gt.load(directory, threads=1)):
        assert actual.status.events == len(held)
        np.testing.assert_allclose(compute_scores(actual), expected, atol=1e-4)
