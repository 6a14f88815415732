"""The ids, node types, event types and times in a query."""

import pytest

import graphtide as gt

from live_stream import LAST_TIME, NODE_IDS
from simulated import simulate_messages


def fit_shop(item_prefix):
    frame = simulate_messages(400, node_count=12)
    events = gt.read_events(frame.assign(dst=item_prefix + frame["dst"]), src_type="user", dst_type="item")
    return gt.LinkPredictor(epochs=1, model="mlp").fit(events)


def test_ids_are_scoped_by_node_type():
    shop = fit_shop(item_prefix="")
    shop.observe([{"src": "only a user", "dst": "only an item", "time": 1_700_100_000, "type": "call"}])
    top = shop.recommend(k=99)
    assert set(top["src"]) == {*NODE_IDS[:12], "only a user"}
    assert set(top["dst"]) == {*NODE_IDS[:12], "only an item"}
    with pytest.raises(gt.InputError, match=r"'n1' names nodes of the types .*node_type"):
        shop.embed("n1")
    assert shop.embed("n1", node_type="item")["type"].tolist() == ["item"]
    # Where types share ids, an id of the other type is a plausible new node.
    assert shop.recommend("only an item")["cold_start"].all()
    assert "type_mismatch" not in shop.score([{"src": "n1", "dst": "only a user"}], type="call")


def test_an_id_of_another_node_type_is_not_a_cold_start():
    shop = fit_shop(item_prefix="item ")
    with pytest.raises(gt.InputError, match="knows 'item n1' only as a 'item', and a source must be a 'user'"):
        shop.recommend(["n1", "item n1"])
    with pytest.raises(gt.InputError, match="knows 'n2' only as a 'user'"):
        shop.recommend("n1", candidates=["item n1", "n2"])
    with pytest.raises(gt.InputError, match="knows 'n2' only as a 'user'"):
        shop.explain("n1", "n2", type="call")
    assert shop.recommend("item n1", node_type="user")["cold_start"].all()
    pairs = [{"src": "n1", "dst": dst} for dst in ("item n2", "unknown", "n2")]
    assert shop.score(pairs, type="call")["type_mismatch"].tolist() == [False, False, True]
    assert "type_mismatch" not in shop.score(pairs[:2], type="call")


@pytest.mark.parametrize(
    ("run_query", "message"),
    [
        (lambda model: model.recommend("n1", k=0), "k cannot be 0"),
        (lambda model: model.recommend("n1", type="fax"), "no event type 'fax'. It has 'call'"),
        (lambda model: model.recommend("n1", at=LAST_TIME - 1), "last event is at"),
        (lambda model: model.recommend([None]), "no node"),
        (lambda model: model.embed(node_type="item"), "'item' is not valid here"),
    ],
)
def test_an_invalid_query_is_refused_with_its_cause(fitted, run_query, message):
    with pytest.raises(gt.InputError, match=message):
        run_query(fitted)


def test_a_file_name_is_not_taken_for_a_new_id(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("nodes.csv", "n2"):
        (tmp_path / name).write_text("node\nn3\n")
    with pytest.raises(gt.InputError, match="is a file path, not a known node id"):
        fitted.recommend("n1", candidates="nodes.csv")
    assert fitted.recommend("n1", candidates="n2")["dst"].tolist() == ["n2"]
