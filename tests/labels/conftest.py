import pytest

import graphtide as gt

from simulated_labels import FAST_SETTINGS, build_weekly_labels, simulate_payments, simulate_visits


@pytest.fixture(scope="session")
def payments():
    """The history, and the later events."""
    frame = simulate_payments()
    is_history = frame["time"] <= frame["time"][2000]
    return frame[is_history], frame[~is_history].reset_index(drop=True)


@pytest.fixture(scope="session")
def visits():
    return simulate_visits()


@pytest.fixture(scope="session")
def fraud_model(payments):
    return gt.LabelPredictor(label="fraud", epochs=8, trees=40, threads=1).fit(payments[0])


@pytest.fixture(scope="session")
def delayed_model(payments):
    return gt.LabelPredictor(label="fraud", label_delay="1d", **FAST_SETTINGS).fit(payments[0])


@pytest.fixture(scope="session")
def activity_model(visits):
    return gt.LabelPredictor(activity="7d", epochs=6, trees=20, threads=1).fit(visits)


@pytest.fixture(scope="session")
def node_model(visits):
    return gt.LabelPredictor(label_delay="7d", **FAST_SETTINGS).fit(visits, build_weekly_labels(visits))
