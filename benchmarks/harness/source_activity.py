"""The rows of an activity task, for both environments."""

import numpy as np
import pandas as pd

RECENT_HORIZONS = 4


def summarize_sources(events: pd.DataFrame, cutoff: int, horizon: int) -> tuple[pd.DataFrame, pd.Series]:
    """The recency, frequency and breadth of the recent sources at `cutoff`, and whether each acts within `horizon`."""
    past = events[events["time"] <= cutoff]
    ages, sources = (cutoff - past["time"]) / horizon, past["src"]
    features = ages.groupby(sources).agg(["min", "max"]).assign(breadth=past.groupby("src")["dst"].nunique())
    for window in (0.1, 0.3, 1, 2, 4, np.inf):
        periods = np.floor(10 * ages).where(ages < window).groupby(sources)
        features[f"events {window}"], features[f"periods {window}"] = periods.count(), periods.nunique()
    features = features[features["min"] < RECENT_HORIZONS]
    return features, features.index.to_series().isin(
        events["src"][events["time"].between(cutoff + 1, cutoff + horizon)]
    )
