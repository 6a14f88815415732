from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import graphtide as gt
from graphtide.links.training.head_fine_tuning import MIN_FINE_TUNING_EVENTS, fine_tune_head, select_fine_tuning_events
from graphtide.training.context import RunContext

from simulated import build_history, build_untrained_replay, skip_ranking

FRAME = gt.simulate_events(6000, 300)
SPLIT_TIMES = {"validation_from": FRAME["time"][4000], "test_from": FRAME["time"][5000]}


@skip_ranking()
def fit_predictor(frame=FRAME, **settings):
    fast_settings = {"epochs": 1, "horizon": 0, "batch_size": 1000, "polish": 2, "refit": False, "threads": 1}
    return gt.LinkPredictor(**SPLIT_TIMES | fast_settings | settings).fit(frame)


@pytest.fixture(scope="module")
def fine_tuned():
    return fit_predictor()


def test_fine_tuning_improves_the_head_and_changes_no_other_weights(fine_tuned):
    untuned = fit_predictor(polish=0)
    assert fine_tuned.report.test.ap > untuned.report.test.ap + 0.005
    before, after = untuned.network.state_dict(), fine_tuned.network.state_dict()
    changed = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"head"}


def test_held_out_events_do_not_affect_the_weights(fine_tuned):
    changed = FRAME.assign(dst=FRAME["dst"].mask(FRAME["time"] >= SPLIT_TIMES["validation_from"], FRAME["dst"] + 1000))
    torch.testing.assert_close(
        fit_predictor(changed).network.state_dict(), fine_tuned.network.state_dict(), rtol=0, atol=0
    )


def test_a_long_stream_refits_only_its_head_and_trains_on_its_latest_events(monkeypatch):
    monkeypatch.setattr(gt.LinkSettings, "relies_on_head", lambda *_: True)
    monkeypatch.setattr(gt.LinkSettings, "resolve_epochs", lambda *_: (1, 1500))
    reported, refitted = (fit_predictor(refit=refit, polish=1) for refit in (False, True))
    assert [epoch.train_examples for epoch in refitted.report.epochs] == [1500]
    assert refitted.report.test == reported.report.test
    before, after = reported.network.state_dict(), refitted.network.state_dict()
    assert {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])} == {"head"}


@pytest.mark.parametrize("settings", [{}, {"refit": True}, {"inductive": True}], ids=str)
def test_state_is_at_the_last_event_and_matches_a_reload(settings, tmp_path):
    model = fit_predictor(**settings)
    model.save(tmp_path / "model")
    loaded, pairs = gt.load(tmp_path / "model", threads=1), FRAME[["src", "dst", "type"]][-50:]
    np.testing.assert_allclose(loaded.score(pairs)["score"], model.score(pairs)["score"], atol=1e-5)
    assert loaded.status.last_time == str(FRAME["time"].max())


@skip_ranking()
def test_small_partial_fit_changes_the_head_little(fine_tuned):
    def measure_weight_change(event_count):
        later = FRAME[-event_count:].assign(
            time=FRAME["time"][-event_count:] + (FRAME["time"].max() - FRAME["time"].min())
        )
        head = deepcopy(fine_tuned).partial_fit(later).network.head
        return (head.feature_projection.weight - fine_tuned.network.head.feature_projection.weight).norm()

    assert measure_weight_change(10) < measure_weight_change(6000) / 5


def test_dropout_is_applied():
    history = build_history(FRAME[:200])

    def get_fine_tuned_weights(dropout, torch_seed):
        replay = build_untrained_replay(history, dropout=dropout, polish=1)
        torch.manual_seed(torch_seed)  # Of all the steps of fine-tuning, only dropout reads torch's generator.
        fine_tune_head(replay, history, np.arange(200), RunContext())
        return replay.network.head.embedding_projection.weight

    assert torch.equal(get_fine_tuned_weights(0, torch_seed=0), get_fine_tuned_weights(0, torch_seed=1))
    assert not torch.allclose(get_fine_tuned_weights(0.5, torch_seed=0), get_fine_tuned_weights(0, torch_seed=0))
    assert not torch.allclose(get_fine_tuned_weights(0.5, torch_seed=0), get_fine_tuned_weights(0.5, torch_seed=1))


@pytest.mark.parametrize(("update_interval", "reads_other_batch_events"), [(None, True), (50, False)])
def test_update_interval_hides_the_events_of_the_same_batch(update_interval, reads_other_batch_events):
    history = build_history(FRAME[:200].assign(time=np.arange(200)))
    log = history.log._replace(src=history.log.src.copy())
    log.src[150:190] = log.src[190]

    def get_fine_tuned_weights(history):
        torch.manual_seed(0)
        replay = build_untrained_replay(history, polish=1, ranking_loss=False)
        fine_tune_head(replay, history, np.arange(190, 200), RunContext(), update_interval=update_interval)
        return replay.network.head.feature_projection.weight

    is_unchanged = torch.equal(get_fine_tuned_weights(history), get_fine_tuned_weights(replace(history, log=log)))
    assert is_unchanged != reads_other_batch_events


@pytest.mark.parametrize("model", ["htgraph", "mlp"])
def test_update_interval_applies_from_the_first_event(model):
    history = build_history(FRAME[:200])
    replay = build_untrained_replay(history, model=model, polish=1)
    initial_weight = replay.network.head.feature_projection.weight.clone()
    fine_tune_head(replay, history, np.arange(200), RunContext(), update_interval=50)
    assert not torch.equal(replay.network.head.feature_projection.weight, initial_weight)


def test_negligible_learning_rate_preserves_the_weights():
    """Centering the cached inputs must be undone in the head's bias."""
    history = build_history(FRAME[:200])
    replay = build_untrained_replay(history, polish=1, learning_rate=1e-12)
    expected = deepcopy(replay.network.head.state_dict())
    fine_tune_head(replay, history, np.arange(200), RunContext())
    torch.testing.assert_close(replay.network.head.state_dict(), expected)


def test_dropout_masks_depend_only_on_the_seed_setting():
    weights = []
    for torch_seed in (1, 2):
        torch.manual_seed(torch_seed)
        weights.append(fit_predictor(dropout=0.5, polish=1).network.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_duplicate_events_count_once_and_short_spans_are_skipped():
    distinct = FRAME.drop_duplicates()
    history = build_history(pd.concat([distinct] * 3))
    network = build_untrained_replay(history).network
    assert len(select_fine_tuning_events(network, history.log, range(history.log.size))) == len(distinct)
    assert not len(select_fine_tuning_events(network, history.log, range(3 * (MIN_FINE_TUNING_EVENTS - 1))))
