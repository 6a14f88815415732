"""From a shop's log to recommendations that are kept current day by day. The log is simulated."""

import tempfile

import numpy as np
import pandas as pd

import graphtide as gt

# Each customer mostly buys from one aisle of ten items.
rng, count = np.random.default_rng(0), 4000
customers = rng.integers(150, size=count)
aisles = np.where(rng.random(count) < 0.85, customers % 8, rng.integers(8, size=count))
log = pd.DataFrame(
    {
        "customer": [f"customer {number}" for number in customers],
        "item": [f"aisle {aisle}, item {rng.integers(10)}" for aisle in aisles],
        "when": pd.Timestamp("2024-03-01") + pd.to_timedelta(rng.integers(30 * 86400, size=count), "s"),
        "action": rng.choice(["view", "buy"], count, p=[0.7, 0.3]),
    }
)
is_past = log["when"] < "2024-03-26"

events = gt.read_events(log[is_past], src="customer", dst="item", time="when", type="action")
model = gt.LinkPredictor(epochs=3).fit(events)
print(model.report)

with tempfile.TemporaryDirectory() as model_directory:
    model.save(model_directory)
    # An attached model's writes are on disk when the call returns.
    model = gt.attach(model_directory)
    for day, today in log[~is_past].groupby(log["when"].dt.date):
        bought = today[today["action"] == "buy"]
        offers = model.recommend(bought["customer"].unique(), type="buy", k=10)
        hits = bought.merge(offers, left_on=["customer", "item"], right_on=["src", "dst"])
        print(f"{day}: {len(hits)} of {len(bought)} purchases were among the morning's ten offers")
        # A tenth of each day's events are missing from its export.
        model.observe(today.sample(frac=0.9, random_state=0), id=str(day))

    # A full export adds only the missing events, each at its own time.
    print(model.observe(log))
    print(model.forget(node="customer 7"))

    model.partial_fit()  # Train the weights on the observed events.
    novelties = model.recommend("customer 3", type="buy", k=3, new_only=True)
    print(novelties)
    print(model.explain("customer 3", novelties["dst"][0], type="buy"))
