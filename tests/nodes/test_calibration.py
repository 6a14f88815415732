"""The ensemble and the prediction intervals."""

import numpy as np
import pytest

import graphtide as gt
from graphtide.nodes.forecasting.ensemble import Ensemble

RNG = np.random.default_rng(0)
TRUTH, NOISE = RNG.normal(size=(2000, 1)), RNG.normal(size=(3, 2000, 1))


@pytest.mark.parametrize("loss", ["l1", "l2"])
@pytest.mark.parametrize("noise_scales", [(1, 5, 9), (1, 1, 1), (1, 0, 9), (1000, 1, 0.99)])
def test_ensemble_is_no_worse_than_any_member(noise_scales, loss):
    members, power = TRUTH + NOISE * np.reshape(noise_scales, (3, 1, 1)), 1 + (loss == "l2")
    ensemble = Ensemble.fit(members, TRUTH, loss)
    losses = [
        (np.abs(forecast - TRUTH) ** power).mean() for forecast in (ensemble.combine_forecasts(members), *members)
    ]
    assert losses[0] <= min(losses[1:]) * (0.7 if noise_scales == (1, 1, 1) else 1)
    assert ensemble.member_weights.sum() == pytest.approx(1)


def test_only_counts_are_rounded_and_only_for_the_absolute_error():
    counts, members = np.random.default_rng(0).poisson(0.2, (2000, 1)).astype(float), np.full((2, 2000, 1), 0.2)
    assert not Ensemble.fit(members, counts, "l1").combine_forecasts(members).any()
    assert not Ensemble.fit(members, counts, "l2").is_rounded
    assert not Ensemble.fit(members, counts + 0.01, "l1").is_rounded


def test_model_of_a_random_walk_is_no_worse_than_its_baselines():
    snapshots = gt.Snapshots.from_arrays(np.random.default_rng(0).normal(size=(80, 20)).cumsum(0), [0], [1])
    report = gt.NodeRegressor(epochs=1, refit=False).fit(snapshots, "value").report
    assert report.validation["value"].mae <= min(row.validation["value"].mae for row in report.baselines.values())
    assert "last_value" in report.ensemble["value"]
    assert report.window == 10


def test_intervals_hold_in_each_regime_and_respect_a_ceiling():
    """Simulated speeds, whose noise is 20 times larger in congestion than at the limit of 70."""
    rng = np.random.default_rng(0)
    congestion = np.repeat(rng.random((10, 120)), 20, 0)
    congestion = np.maximum(congestion + 0.05 * rng.normal(size=congestion.shape).cumsum(0) / 5, 0)
    speeds = np.minimum(70 - 40 * congestion + (0.3 + 6 * congestion) * rng.normal(size=congestion.shape), 70)
    snapshots = gt.Snapshots.from_arrays(speeds, [0], [1])
    model = gt.NodeRegressor(window=4, epochs=2, interval=0.9, refit=False, periods=())
    model.fit(snapshots[:160], "value")
    assert model.evaluate(snapshots).breakdown["value"].tercile_coverage == pytest.approx([0.9] * 3, abs=0.03)
    table = model.predict(snapshots, start=160)
    assert table["value_high"].max() == pytest.approx(max(70, table["value"].max()))
    assert table["value"].between(table["value_low"], table["value_high"]).all()
    exceeded = model.predict(gt.Snapshots.from_arrays(speeds + 20 * (np.arange(200) >= 160)[:, None], [0], [1]))
    assert (exceeded["value_high"] > exceeded["value"]).all()
