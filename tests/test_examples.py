import runpy
from pathlib import Path

import pytest

import graphtide as gt

from simulated import limit_ranked_events, simulate_messages


@limit_ranked_events()
def run_example(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / name))


def test_shop_example_recommends_later_purchases():
    namespace = run_example("shop.py")
    assert len(namespace["hits"]) > 0.4 * len(
        namespace["bought"]
    )  # 10 random items of 80 would give a hit rate of 1/8.
    assert len(namespace["novelties"]) == 3


def test_sensors_example_forecasts_with_intervals():
    forecasts = run_example("sensors.py")["forecasts"]
    assert len(forecasts) == 16
    assert forecasts["speed"].between(forecasts["speed_low"], forecasts["speed_high"], "neither").all()


def test_custom_training_loop_learns():
    assert run_example("own_loop.py")["win_rate"] > 0.85


def test_feed_rejects_invalid_event_ranges():
    events = gt.read_events(simulate_messages(50))
    with pytest.raises(gt.InputError, match=r"training=1 .* the 50 events"):
        gt.Feed(events, 1)
    with pytest.raises(gt.InputError, match="stop <= 50, but got start=40, stop=51"):
        next(gt.Feed(events, 40).portions(40, 51))
