"""Forecast simulated sensor readings, with prediction intervals."""

import numpy as np
import pandas as pd

import graphtide as gt

# Congestion moves along a ring road, by one sensor per hour.
rng, names = np.random.default_rng(0), [f"km {5 * index}" for index in range(8)]
congestion = rng.normal(size=(240, len(names)))
for hour in range(1, len(congestion)):
    congestion[hour] = 0.9 * np.roll(congestion[hour - 1], 1) + 0.4 * congestion[hour]
hours = pd.date_range("2024-03-01", periods=len(congestion), freq="h", name="time")
readings = pd.DataFrame(80 - 10 * congestion, hours, names).reset_index().melt("time", None, "node", "speed")
roads = pd.DataFrame({"src": names, "dst": np.roll(names, -1)})
is_past = readings["time"] < "2024-03-10"

model = gt.NodeRegressor(window=6, horizon=2, interval=0.9, epochs=30)
model.fit(gt.read_snapshots(readings[is_past], roads), target="speed")
print(model.report)

# Evaluate rolling forecasts on the held-out day, then forecast the two hours after it.
print(model.evaluate(readings[~is_past]))
forecasts = model.predict(readings[~is_past])
print(forecasts)
