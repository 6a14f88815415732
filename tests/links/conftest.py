import copy

import pytest

import graphtide as gt

from live_stream import PAST
from simulated import FEATURES, simulate_people


@pytest.fixture(scope="session")
def fitted():
    """Trained on PAST, with event features and node features. Tests must not modify it."""
    events = gt.read_events(PAST, node_table=simulate_people(27), **FEATURES)
    return gt.LinkPredictor(epochs=1, block_size=17, threads=1).fit(events)


@pytest.fixture
def model(fitted):
    return copy.deepcopy(fitted)


@pytest.fixture
def directory(fitted, tmp_path):
    """`fitted`, saved."""
    copy.deepcopy(fitted).save(tmp_path / "model")
    return tmp_path / "model"
