"""A redelivered event counts once, and a true repeat counts every time."""

import pandas as pd
import pytest

import graphtide as gt

from live_stream import END_TIME, LAST_TIME, LATER, PAST, assert_equals_backtest, build_event

SAME_DAY = LATER.assign(time=END_TIME).drop_duplicates()
WITH_IDS = LATER.assign(key=[f"event {number}" for number in range(len(LATER))])
EXPORTS = {
    "grown": ([LATER[:50], LATER[:100], LATER], LATER),
    "full": ([pd.concat([PAST, LATER[:100]]), pd.concat([PAST, LATER])], LATER),
    "overlapping": ([LATER[:120], LATER[80:]], LATER),
    "overlapping in reverse": ([LATER[80:], LATER[:120]], LATER),
    "grown within one time": ([SAME_DAY[:50], SAME_DAY[:100], SAME_DAY], SAME_DAY),
}


@pytest.mark.parametrize("id_prefix", [None, "sha256:", "export "])
@pytest.mark.parametrize("scenario", EXPORTS)
def test_an_export_adds_exactly_its_new_rows(model, fitted, scenario, id_prefix):
    exports, expected = EXPORTS[scenario]
    for number, export in enumerate(exports):
        result = model.observe(export, id=id_prefix and f"{id_prefix}{number}")
        assert result.events + result.duplicates == len(export)
    assert f"Ignored {result.duplicates} rows" in str(result)
    assert model.status.events == len(PAST) + len(expected)
    assert_equals_backtest(model, fitted, expected)


def test_equal_rows_of_one_table_all_count(model):
    assert [model.observe(build_event() * count).events for count in (2, 2, 1, 5)] == [2, 0, 0, 3]


@pytest.mark.parametrize("values", [{"price": 3}, {"channel": "app"}, {"type": "mail"}, {"time": LAST_TIME + 1}])
def test_a_row_with_one_other_value_is_another_event(model, values):
    model.observe(build_event())
    assert model.observe(build_event(**values)).events == 1


def test_a_named_batch_may_repeat_a_stored_event_but_not_its_own_id(model, tmp_path):
    row = build_event(time=LAST_TIME + 60)
    model.observe(row * 2)
    assert model.observe(row, id="a").events == 1
    model.save(tmp_path)
    model = gt.load(tmp_path)
    result = model.observe(row, id="a")
    assert (result.events, result.repeated) == (0, ("a",))
    assert model.observe([row, row, row], id=["a", "b", "b"]).repeated == ("a", "b")
    assert model.status.events == len(PAST) + 4


def test_a_batch_id_with_other_events_is_refused(directory):
    gt.attach(directory).observe(LATER[:10], id="a")
    model = gt.attach(directory)
    assert model.observe(LATER[:10][::-1], id="a").repeated == ("a",)
    for events in (LATER[:11], LATER[:10].assign(price=7)):
        with pytest.raises(gt.InputError, match="'a' was used for other events"):
            model.observe(events, id="a")
    with pytest.raises(gt.InputError, match="'b' was used for other events"):
        model.observe([LATER[20:30], LATER[30:40]], id=["b", "b"])
    assert gt.load(directory).status.events == len(PAST) + 10


def test_event_ids_identify_repeats(directory):
    model, twins = gt.attach(directory), build_event(key="a") + build_event(key="b")
    assert model.observe(twins[:1], event_id="key").events == 1
    assert model.observe(twins[1:] * 2, event_id="key").events == 1
    from_journal = gt.load(directory)
    model.save(directory)
    for loaded in (from_journal, gt.load(directory)):
        result = loaded.observe(twins, event_id="key", id="retry")
        assert (result.events, result.duplicates) == (0, 2)


def test_a_row_with_a_stored_event_id_replaces_that_event(directory, fitted):
    model, corrected = gt.attach(directory, threads=1), WITH_IDS.copy()
    corrected.loc[[510, 690], "time"] = END_TIME + 60, LAST_TIME - 600
    corrected.loc[600, "dst"] = "n20"
    model.observe(WITH_IDS, event_id="key")
    model.recommend("n1")
    result = model.observe(corrected, event_id="key")
    assert (result.events, result.replaced, result.duplicates) == (3, 3, len(LATER) - 3)
    for actual in (model, gt.load(directory, threads=1)):
        assert actual.status.events == len(PAST) + len(LATER)
        assert_equals_backtest(actual, fitted, corrected)


def test_a_full_export_with_ids_matches_the_fitted_events_by_content(model, fitted):
    export = pd.concat([PAST, LATER]).assign(key=range(len(PAST) + len(LATER)))
    assert [model.observe(export[:stop], event_id="key").events for stop in (600, 700, 700)] == [100, 100, 0]
    assert_equals_backtest(model, fitted, LATER)


@pytest.mark.parametrize(
    ("events", "column", "message"),
    [
        (build_event(key="a") + build_event("other", key="a"), "key", "row 2: another row has the same event id"),
        (build_event(key="a") + build_event(key=None), "key", "row 2: the event id 'key' is empty"),
        (build_event(), "key", "key"),
        (build_event(), "price", "is a feature of the model"),
    ],
)
def test_invalid_event_ids_are_refused(model, events, column, message):
    with pytest.raises(gt.InputError, match=message):
        model.observe(events, event_id=column)
    assert model.status.events == len(PAST)
