import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

import graphtide as gt
from graphtide.links.evaluation.metrics import Scores, compute_ap_and_auc, compute_ranks


def build_scores(*rows):
    """None marks an invalid slot."""
    return Scores(np.array([[value or 0 for value in row] for row in rows], float), np.not_equal(rows, None))


def test_mrr_of_ranks_one_and_three():
    assert (1 / compute_ranks(build_scores([3, 2, 1], [1, 2, 3]))).mean() == pytest.approx(2 / 3)


def test_ties_get_their_mean_rank():
    assert compute_ranks(build_scores([7] * 10)).tolist() == [5.5]


def test_invalid_slots_are_ignored_and_events_without_negatives_are_not_ranked():
    assert compute_ranks(build_scores([-1, None, 4], [-1, None, None])).tolist() == [2]
    assert compute_ap_and_auc(build_scores([1, None])) == (None, None)


@pytest.mark.parametrize("metric", [compute_ranks, compute_ap_and_auc])
def test_nan_score_raises(metric):
    with pytest.raises(gt.GraphtideError, match="NaN"):
        metric(build_scores([np.nan, 1], [2, 1]))


def test_ap_is_pooled_over_all_events():
    # Each event outscores its own negative, but the first negative outscores the second event.
    assert compute_ap_and_auc(build_scores([4, 3], [2, 1])) == pytest.approx(((1 + 2 / 3) / 2, 0.75))


@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(-3, 3), st.none() | st.integers(-3, 3)), min_size=1))
def test_ap_and_auc_match_scikit_learn_with_ties_and_invalid_slots(rows):
    labels, values = np.transpose(
        [(column == 0, value) for row in rows for column, value in enumerate(row) if value is not None]
    )
    expected = average_precision_score(labels, values), roc_auc_score(labels, values)
    assert compute_ap_and_auc(build_scores(*rows)) == pytest.approx(expected)
