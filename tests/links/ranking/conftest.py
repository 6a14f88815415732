import numpy as np
import pandas as pd
import pytest

import graphtide as gt

DAY = 86400


def simulate_shop(event_count, seed=0):
    """Each of 200 users buys within one of 8 categories of 50 items. 2% of the events are returns."""
    rng = np.random.default_rng(seed)
    user = rng.integers(200, size=event_count)
    category = np.where(rng.random(event_count) < 0.9, user % 8, rng.integers(8, size=event_count))
    item = category + 8 * (50 * rng.random(event_count) ** 2).astype(int)
    return pd.DataFrame(
        {
            "user": [f"u{code}" for code in user],
            "item": [f"i{code}" for code in item],
            "time": 1_700_006_400 + np.sort(rng.integers(110 * DAY, size=event_count)),
            "type": np.where(rng.random(event_count) < 0.02, "return", "buy"),
        }
    )


@pytest.fixture(scope="package")
def shop_events():
    """The events of 100 days, and those of the next 10."""
    events = simulate_shop(4400)
    is_past = events["time"] < events["time"][0] + 100 * DAY
    return events[is_past], events[~is_past]


@pytest.fixture(scope="package")
def shop(shop_events):
    """Items i400 to i407 are only in the node table. Tests must not modify this model."""
    items = pd.DataFrame({"node": [f"i{code}" for code in range(408)], "type": "item"})
    items["category"] = [f"c{code % 8}" for code in range(408)]
    events = gt.read_events(
        shop_events[0],
        src="user",
        dst="item",
        src_type="user",
        dst_type="item",
        node_table=items,
        node_features=["category"],
    )
    return gt.LinkPredictor(model="mlp", epochs=1, polish=0, horizon="10d", threads=1).fit(events)
