import numpy as np
import pandas as pd
import pytest

import graphtide as gt
from graphtide.links.data.negative_sampling import NegativeSampler

from simulated import build_history, simulate_messages

EVENTS = simulate_messages(1200, node_count=60)[["src", "dst", "time", "type"]]
PAIRS = pd.DataFrame([(f"n{a}", f"n{b}", "call") for a in range(6) for b in range(9)], columns=["src", "dst", "type"])


def swap_endpoints(frame, is_swapped=True):
    is_swapped = np.broadcast_to(is_swapped, len(frame))
    return frame.assign(
        src=frame["src"].mask(is_swapped, frame["dst"]), dst=frame["dst"].mask(is_swapped, frame["src"])
    )


def fit_undirected(frame):
    return gt.LinkPredictor(epochs=3, threads=1).fit(gt.read_events(frame, undirected=True))


@pytest.fixture(scope="module")
def model():
    return fit_undirected(EVENTS[:1000])


def test_a_pair_has_one_score_in_both_orders_also_after_loading(model, tmp_path):
    model.save(tmp_path)
    scores = model.score(PAIRS)["score"]
    assert scores.std() > 0.1
    np.testing.assert_allclose(gt.load(tmp_path).score(swap_endpoints(PAIRS))["score"], scores, atol=1e-5)


def test_the_order_of_a_rows_endpoints_does_not_matter(model):
    other = fit_undirected(swap_endpoints(EVENTS[:1000], np.random.default_rng(0).random(1000) < 0.5))
    assert other.report.test == model.report.test
    np.testing.assert_allclose(other.score(PAIRS)["score"], model.score(PAIRS)["score"], atol=1e-5)
    assert other.observe(EVENTS[1000:]).events == other.observe(swap_endpoints(EVENTS[1000:])).duplicates > 190


def test_it_learns_and_the_baselines_see_both_directions(model):
    assert model.report.test.auc > 0.8
    assert model.report.baselines["edgebank"].test.auc > 0.75


def test_past_partners_in_either_column_are_not_new(model):
    past = pd.concat([EVENTS[:1000], swap_endpoints(EVENTS[:1000])]).query("src == 'n5'")
    recommended = set(model.recommend("n5", k=99, new_only=True)["dst"])
    assert recommended == {f"n{node}" for node in range(60)} - set(past["dst"])
    assert model.explain("n5", "n6", type="call").events == (past["dst"] == "n6").sum()


def test_no_negative_is_a_partner_at_the_same_time():
    history = build_history(simulate_messages(300, node_count=12, time_count=20), undirected=True)
    log = history.log
    true_pairs = {*zip(log.src, log.dst, log.time, strict=True), *zip(log.dst, log.src, log.time, strict=True)}
    pairs, valid = NegativeSampler(history).sample_negatives(np.arange(log.size), np.random.default_rng(0), 4, 2)
    is_true = np.array([pair in true_pairs for pair in zip(*pairs[:3], strict=True)]).reshape(valid.shape)
    assert is_true[:, 0].all()
    assert valid[:, 1:].any()
    assert not (is_true & valid)[:, 1:].any()
