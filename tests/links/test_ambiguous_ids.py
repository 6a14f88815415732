"""A link model checks the new ids of later tables against its stored ids."""

from copy import deepcopy

import pytest

import graphtide as gt
from graphtide.links.data import node_index

from simulated import simulate_messages, skip_ranking

TABLE = simulate_messages(200, node_count=12)[["src", "dst", "time"]].replace({"^n": ""}, regex=True)
TABLE = TABLE.replace({"src": {"7": "07101"}, "dst": {"7": "07101"}})
NEXT_TIME = int(TABLE["time"].max()) + 1


@skip_ranking()
def fit_predictor(table=TABLE, **options):
    return gt.LinkPredictor(model="mlp", epochs=1, refit=False, threads=1).fit(gt.read_events(table, **options))


def build_event(dst, src="1"):
    return [{"src": src, "dst": dst, "time": NEXT_TIME}]


@pytest.fixture(scope="module")
def fitted():
    return fit_predictor(node_table=[{"node": "1", "age": 30}, {"node": "2", "age": 40}], node_features=["age"])


@pytest.fixture
def model(fitted):
    return deepcopy(fitted)


@pytest.mark.parametrize(
    ("node_id", "message"),
    [
        ("NA", r"'NA' is among numeric ids.*missing_ids=.*NA"),
        ("#REF!", "'#REF!' is among numeric ids"),
        (7101, r"the ids '7101'.* '07101' could be one node.*id_format"),
        ("007101", r"the ids '007101'.* '07101' could be one node"),
        ("03", r"the ids '03'.* '3' could be one node"),
    ],
)
def test_an_ambiguous_later_id_is_rejected(model, fitted, node_id, message):
    for call in (
        model.observe,
        model.score,
        model.evaluate,
        model.partial_fit,
        lambda table: model.observe(gt.read_events(table)),
        lambda table: model.score(build_event("2"), events=table),
    ):
        with pytest.raises(gt.InputError, match=f"row 1: {message}"):
            call(build_event(node_id))
    with pytest.raises(gt.InputError, match=message):
        model.observe(build_event("2"), node_table=[{"node": node_id, "age": 50}])
    assert model.status == fitted.status


def test_the_check_follows_observed_and_forgotten_nodes(model):
    assert model.observe(build_event("0500", src="600")).new_nodes == 2
    for table in (build_event("500"), build_event("0600"), build_event("0700", src="700")):
        with pytest.raises(gt.InputError, match="could be one node"):
            model.observe(table)
    model.forget(node="0500")
    assert model.observe(build_event("500")).new_nodes == 1


def test_only_the_rows_of_a_slice_are_checked(model):
    assert model.observe(gt.read_events(build_event("2") + build_event("7101"))[:1]).events == 1


def test_ids_are_compared_within_a_node_type():
    table = TABLE.assign(src="user " + TABLE["src"])
    model = fit_predictor(table, src_type="user", dst_type="item")
    assert model.observe(build_event("2", src="7101")).new_nodes == 1
    assert model.observe(build_event("2", src="NA")).new_nodes == 1
    with pytest.raises(gt.InputError, match="among numeric ids"):
        model.observe(build_event("NA", src="user 1"))


def test_the_id_options_apply_to_later_tables():
    model = fit_predictor(id_format="text")
    assert model.observe(build_event("NA", src="7101")).new_nodes == 2
    model = fit_predictor(id_format="number", missing_ids=["NA"])
    result = model.observe(build_event("007101") + build_event("NA"))
    assert (result.events, result.new_nodes, result.left_out) == (1, 0, 1)
    with pytest.raises(gt.InputError, match="'NULL' is among numeric ids"):
        model.observe(build_event("NULL"))


def test_a_live_event_does_not_scan_the_stored_ids(model, monkeypatch):
    model.observe(build_event("500"))
    lengths, original = [], node_index.canonicalize_ids
    monkeypatch.setattr(node_index, "canonicalize_ids", lambda ids: lengths.append(len(ids)) or original(ids))
    for node_id in ("501", "0502", "2"):
        model.observe(build_event(node_id))
    assert set(lengths) == {1}


def test_a_spreadsheet_error_among_the_numeric_ids_of_one_table_is_rejected():
    with pytest.raises(gt.InputError, match=r"row 2.*'#DIV/0!' is among numeric ids"):
        gt.read_events(build_event("2") + build_event("#DIV/0!"))
