"""Simulated streams whose labels follow known rules."""

import numpy as np
import pandas as pd

DAY = 86_400
START_TIME = 1_700_000_000
FAST_SETTINGS = {"epochs": 3, "trees": 20, "threads": 1}


def simulate_payments(event_count=2400, seed=0):
    """Fraud is likely if the amount is large for its customer, or if the customer paid within the last six hours."""
    rng = np.random.default_rng(seed)
    customers, deviations = rng.integers(40, size=event_count), rng.normal(size=event_count)
    frame = pd.DataFrame(
        {
            "src": [f"customer {index}" for index in customers],
            "dst": [f"shop {index}" for index in rng.integers(15, size=event_count)],
            "time": START_TIME + 600 * np.sort(rng.integers(3 * event_count, size=event_count)),  # with ties
            "amount": np.exp(rng.normal(4, 0.7, 40)[customers] + 0.4 * deviations).round(2),
            "channel": rng.choice(["web", "shop", "phone"], event_count),
        }
    )
    is_repeat = frame.groupby("src")["time"].diff().between(1, DAY / 4)
    logits = -3.5 + 2 * deviations + 3 * is_repeat
    return frame.assign(fraud=(rng.random(event_count) < 1 / (1 + np.exp(-logits))).astype(int))


def simulate_visits(node_count=150, day_count=120, seed=0):
    """Each user visits at a constant rate, from a first day until a last one."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(node_count):
        first_day = rng.uniform(-30, day_count)
        last_day, rate = first_day + rng.exponential(80), rng.lognormal(-1.3, 0.9)
        days = rng.uniform(first_day, last_day, rng.poisson(rate * (last_day - first_day)))
        rows += [
            (f"u{user}", f"p{rng.integers(10)}", START_TIME + int(day * DAY)) for day in days if 0 < day < day_count
        ]
    return pd.DataFrame(rows, columns=["user", "item", "time"]).sort_values("time", ignore_index=True)


def build_weekly_labels(visits):
    """For each week and each user who has visited before it, whether they visit in that week."""
    rows = []
    for time in range(START_TIME + 7 * DAY, visits["time"].max() - 7 * DAY, 7 * DAY):
        active = set(visits["user"][visits["time"].between(time, time + 7 * DAY - 1)])
        rows += [(user, time, int(user in active)) for user in visits["user"][visits["time"] < time].unique()]
    return pd.DataFrame(rows, columns=["node", "time", "label"])
