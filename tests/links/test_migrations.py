"""A saved model's pair features are matched to this release's by name."""

import json
from copy import deepcopy

import numpy as np
import pytest
import torch

import graphtide as gt

from simulated import simulate_messages

FRAME = simulate_messages(300, node_count=15)
PAIRS = FRAME[["src", "dst", "type"]][:40]


@pytest.fixture(scope="module")
def predictor():
    return gt.LinkPredictor(epochs=1).fit(FRAME)


def save_with_features(predictor, names, weight, directory):
    """Save as a release would whose pair features are `names`, with `weight` as their projection."""
    other = deepcopy(predictor)
    other.network.sizes = other.network.sizes._replace(feature_names=names)
    other.network.head.feature_projection.weight = torch.nn.Parameter(weight)
    other.save(directory)
    (path,) = directory.glob("*/pair_features.json")
    assert json.loads(path.read_bytes()) == names


@pytest.mark.parametrize("absent", [(), ("walk.src_degree", "count.pair.recency")], ids=["reordered", "fewer"])
def test_features_are_matched_by_name_and_new_ones_get_zero_weight(predictor, absent, tmp_path):
    names, weight = predictor.network.sizes.feature_names, predictor.network.head.feature_projection.weight.detach()
    columns = [column for column in np.random.default_rng(0).permutation(len(names)) if names[column] not in absent]
    save_with_features(predictor, [names[column] for column in columns], weight[:, columns], tmp_path / "model")

    loaded, expected = gt.load(tmp_path / "model"), deepcopy(predictor)
    expected.network.head.feature_projection.weight.data[:, [names.index(name) for name in absent]] = 0
    torch.testing.assert_close(loaded.network.state_dict(), expected.network.state_dict(), rtol=0, atol=0)
    np.testing.assert_allclose(loaded.score(PAIRS)["score"], expected.score(PAIRS)["score"], atol=1e-5)


def test_unknown_feature_is_rejected(predictor, tmp_path):
    names = [*predictor.network.sizes.feature_names[:-1], "walk.removed"]
    save_with_features(predictor, names, predictor.network.head.feature_projection.weight.detach(), tmp_path / "model")
    with pytest.raises(gt.GraphtideError, match=r"walk\.removed"):
        gt.load(tmp_path / "model")
