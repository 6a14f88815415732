"""Every setting has an effect of its own, or is rejected.

Scores that merely differ prove little: adding or removing a weight shifts the random initialization of the others.
"""

from functools import cache

import numpy as np
import pytest
import torch

import graphtide as gt
from graphtide.links.data.event_log import Pairs

from simulated import (
    FEATURES,
    build_history,
    build_untrained_replay,
    limit_ranked_events,
    simulate_messages,
    simulate_people,
)

FRAME = simulate_messages(300, node_count=15)
READ_OPTIONS = {"node_table": simulate_people(), **FEATURES}
HISTORY = build_history(FRAME, **READ_OPTIONS)

# A non-default value for each setting, grouped by how its effect is shown.
TRAINING_SETTINGS = {
    "seed": 1,
    "epochs": 3,
    "batch_size": 100,
    "negatives": 5,
    "learning_rate": 0.02,
    "dropout": 0.3,
    "ranking_loss": False,
    "average_weights": False,
    "restart_rate": 0.5,
    "train_from": FRAME["time"][50],
    "validation_from": FRAME["time"][100],
    "test_from": FRAME["time"][150],
    "inductive": True,
    "max_counts": 200,
    "refit": False,
}
SHAPE_PRESERVING_SETTINGS = {
    "neighbors": (4, 4),
    "tastes": False,
    "block_size": 11,
    "aggregator": "last",
    "embed_neighbors": True,
    "own_state": False,
    "bucket_times": False,
}
SHAPE_CHANGING_SETTINGS = {
    "preset": "paper",
    "width": 7,
    "head_width": 9,
    "relations": False,
    "event_encoder": False,
    "memory": False,
    "propagation": 0,
    "semantic_attention": False,
    "layers": 2,
    "heads": 1,
    "joint_neighborhood": False,
    "distance_encoding": False,
    "decoder_ages": False,
    "statistics": False,
}
CHANGED_VALUES = TRAINING_SETTINGS | SHAPE_PRESERVING_SETTINGS | SHAPE_CHANGING_SETTINGS | {"restarter": "zero"}
TESTED_ELSEWHERE = {"horizon", "model", "patience", "polish"}
# The others, apart from TESTED_ELSEWHERE, belong to HT-Graph alone.
MLP_SETTINGS = TRAINING_SETTINGS.keys() - {"restart_rate"} | {"neighbors", "tastes", "width", "head_width", "relations"}


def list_cases(settings):
    return [("htgraph", name) for name in settings] + [("mlp", name) for name in settings if name in MLP_SETTINGS]


@cache
@limit_ranked_events()
def fit_predictor(**settings):
    return gt.LinkPredictor(**{"epochs": 1, "horizon": 0, "threads": 1} | settings).fit(
        gt.read_events(FRAME, **READ_OPTIONS)
    )


def create_initial_weights(predictor):
    network = predictor.network
    torch.manual_seed(0)
    return type(network)(network.settings, network.sizes).state_dict()


def build_replay_pair(model, name):
    """Untrained replays with the default and with the changed value."""
    return [build_untrained_replay(HISTORY, model=model, **changes) for changes in ({}, {name: CHANGED_VALUES[name]})]


def compute_logits(replay):
    return torch.cat([logits for _, logits in replay.iterate_logits(Pairs(*HISTORY.log[:4]), 100)])


def get_overlap(weight, other):
    return tuple(slice(size) for size in np.minimum(weight.shape, other.shape))


def test_every_setting_has_a_test():
    assert gt.LinkSettings.model_fields.keys() - CHANGED_VALUES.keys() == TESTED_ELSEWHERE


@pytest.mark.parametrize(("model", "name"), list_cases([name for name in CHANGED_VALUES if name != "restarter"]))
def test_every_setting_changes_the_fitted_scores(model, name):
    default, changed = fit_predictor(model=model), fit_predictor(model=model, **{name: CHANGED_VALUES[name]})
    if name in TRAINING_SETTINGS:
        torch.testing.assert_close(create_initial_weights(changed), create_initial_weights(default), rtol=0, atol=0)
    pairs = FRAME[["src", "dst", "type"]][:40]
    assert (changed.score(pairs)["score"] - default.score(pairs)["score"]).abs().max() > 1e-4


@pytest.mark.parametrize(("model", "name"), list_cases(SHAPE_PRESERVING_SETTINGS))
def test_setting_changes_the_scores_under_identical_weights(model, name):
    default, changed = build_replay_pair(model, name)
    changed.network.load_state_dict(default.network.state_dict())
    assert (compute_logits(changed) - compute_logits(default)).abs().max() > 1e-3


@pytest.mark.parametrize(("model", "name"), list_cases(SHAPE_CHANGING_SETTINGS))
def test_weights_that_a_setting_adds_or_removes_affect_the_scores(model, name):
    replays = build_replay_pair(model, name)
    default, changed = (dict(replay.network.named_parameters()) for replay in replays)
    for key in default.keys() & changed.keys():
        overlap = get_overlap(default[key], changed[key])
        changed[key].data[overlap] = default[key].data[overlap]
    default_logits, changed_logits = map(compute_logits, replays)
    assert (changed_logits - default_logits).abs().max() > 1e-3

    (default_logits.square().sum() + changed_logits.square().sum()).backward()
    has_gradient = {}
    for weights, others in ((default, changed), (changed, default)):
        for key, weight in weights.items():
            is_unshared = torch.ones_like(weight, dtype=torch.bool)
            if key in others:
                is_unshared[get_overlap(weight, others[key])] = False
            if is_unshared.any():
                has_gradient[key] = weight.grad is not None and bool(weight.grad[is_unshared].any())
    assert has_gradient
    assert has_gradient == dict.fromkeys(has_gradient, True)


@pytest.mark.parametrize("name", [name for name in CHANGED_VALUES if name not in MLP_SETTINGS])
def test_mlp_rejects_htgraph_settings(name):
    with pytest.raises(gt.InputError, match=f"{name}.*htgraph"):
        gt.LinkPredictor(model="mlp", **{name: CHANGED_VALUES[name]})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 3}, "'epoch'.*'epochs'"),
        ({"epochs": 0}, r"epochs\b.*\b0"),
        ({"threads": 0}, r"threads\b.*\b0"),
        ({"propagation": 3}, r"(?i)propagation\b.*\b3"),
        ({"model": "tgn"}, "model.*tgn"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(gt.InputError, match=message):
        gt.LinkPredictor(**settings)


@pytest.mark.parametrize("model", ["htgraph", "mlp"])
def test_accurate_preset_applies_to_both_models(model):
    settings = gt.LinkPredictor(preset="accurate", model=model, polish=3).settings
    assert dict(settings).items() >= (gt.LinkSettings.ACCURATE | {"polish": 3}).items()


@pytest.mark.parametrize(
    ("settings", "event_count", "has_attributes", "workers", "expected"),
    [
        ({}, 19_999, False, 1, (6, 19_999)),
        ({}, 20_000, False, 1, (1, 20_000)),
        ({}, 500_000, False, 2, (1, 60_000)),
        ({}, 500_000, True, 1, (2, 500_000)),
        ({"polish": 0}, 500_000, False, 1, (6, 500_000)),
        ({"epochs": 3}, 500_000, False, 1, (3, 500_000)),
    ],
)
def test_default_epochs_depend_on_head_fine_tuning(settings, event_count, has_attributes, workers, expected):
    assert gt.LinkSettings(**settings).resolve_epochs(event_count, has_attributes, workers) == expected


def test_explicit_setting_overrides_the_preset():
    predictor = gt.LinkPredictor(preset="paper", batch_size=50)
    assert (predictor.settings.batch_size, predictor.settings.statistics) == (50, False)
    assert repr(predictor) == "LinkPredictor(preset='paper', batch_size=50)"
