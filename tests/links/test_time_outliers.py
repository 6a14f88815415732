"""A mistyped time does no harm, and a true pause is possible."""

import copy

import numpy as np
import pandas as pd
import pytest

import graphtide as gt

from live_stream import END_TIME, LAST_TIME, LATER, PAST, YEAR, assert_equals_backtest, build_event, compute_scores

MISTYPED = build_event("n2", LAST_TIME + YEAR)


@pytest.mark.parametrize("mistyped", [MISTYPED, MISTYPED * 3 + build_event("n2", LAST_TIME + 180 * YEAR)])
def test_real_events_continue_after_a_mistyped_year(directory, fitted, mistyped):
    model = gt.attach(directory, threads=1)
    result = model.observe(mistyped)
    assert (result.deferred, result.last_time) == (len(mistyped), fitted.status.last_time)
    assert "deferred" in str(result)
    pd.testing.assert_frame_equal(model.recommend("n1"), fitted.recommend("n1"), atol=1e-5)
    assert model.evaluate(LATER).model.mrr == pytest.approx(fitted.evaluate(LATER).model.mrr)
    result = model.observe(LATER, skip_late=True)
    assert (result.events, result.out_of_order, result.deferred) == (len(LATER), 0, len(mistyped))
    model.save(directory)
    for actual in (model, gt.load(directory, threads=1)):
        assert_equals_backtest(actual, fitted, LATER)
    model.forget(mistyped)
    assert model.status.deferred_events == 0


def test_only_a_query_after_a_deferred_event_sees_it(model, fitted):
    model.observe(build_event("new", LAST_TIME + YEAR))
    for at, expected_count in ((None, 0), (LAST_TIME + 2 * YEAR, 1), (None, 0)):
        assert model.explain("n1", "new", type="call", at=at).events == expected_count
    np.testing.assert_allclose(compute_scores(model), compute_scores(fitted), atol=1e-5)


def test_a_true_pause_ends_at_the_third_distinct_time(model, fitted):
    events = [row for minute in range(3) for row in build_event("n2", LAST_TIME + YEAR + 60 * minute)]
    assert [model.observe([row]).deferred for row in events] == [1, 2, 0]
    assert int(model.status.last_time) == events[-1]["time"]
    assert_equals_backtest(model, fitted, events)


def test_a_true_pause_ends_with_many_events_at_one_time(model):
    result = model.observe(LATER.assign(time=LAST_TIME + YEAR))
    assert (result.deferred, int(result.last_time)) == (0, LAST_TIME + YEAR)


def test_partial_fit_does_not_train_on_a_deferred_event(model, fitted):
    model.partial_fit(pd.concat([LATER, pd.DataFrame(MISTYPED)]))
    assert (model.status.trained_events, int(model.status.last_time)) == (len(PAST) + len(LATER), END_TIME)
    np.testing.assert_allclose(
        compute_scores(model), compute_scores(copy.deepcopy(fitted).partial_fit(LATER)), atol=1e-4
    )


@pytest.mark.parametrize("years", [180, -20])
def test_an_outlier_in_a_training_table_is_reported_and_not_trained_on(tmp_path, years):
    mistyped = pd.DataFrame(build_event("n2", LAST_TIME + years * YEAR))
    expected = gt.LinkPredictor(epochs=1, threads=1).fit(PAST)
    model = gt.LinkPredictor(epochs=1, threads=1).fit(pd.concat([PAST, mistyped]))
    assert f"row {len(PAST) + 1}" in model.report.time_outliers[0]
    assert f"timestamps are outliers: {model.report.time_outliers[0]}" in str(model.report)
    assert model.report.test == expected.report.test
    assert (model.status.events, model.status.deferred_events) == (len(PAST) + 1, int(years > 0))
    assert model.status.last_time == expected.status.last_time
    assert np.isfinite(compute_scores(model)).all()
    with pytest.raises(gt.InputError, match="trained on all"):
        model.partial_fit()

    # Both remedies that the report advises work.
    model.save(tmp_path)
    loaded = gt.load(tmp_path, threads=1)
    loaded.forget(mistyped)
    np.testing.assert_allclose(compute_scores(loaded), compute_scores(expected), atol=1e-5)
    expected.save(tmp_path)
