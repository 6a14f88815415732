"""The peer of label models: LightGBM on counts and recency, from CSV files of events."""

import lightgbm
import numpy as np
import pandas as pd
from harness.source_activity import summarize_sources

CUTOFF_COUNT, TREE_COUNT = 20, 200
PARAMETERS = {"objective": "binary", "learning_rate": 0.03, "num_leaves": 15, "min_data_in_leaf": 40, "verbose": -1}


def read_events(path: str) -> pd.DataFrame:
    return pd.read_csv(path, dtype={"src": str, "dst": str})


def fit_and_predict(features: pd.DataFrame, labels: pd.Series, queries: pd.DataFrame, thread_count: int) -> np.ndarray:
    dataset = lightgbm.Dataset(features.to_numpy(float), labels.to_numpy(float))
    booster = lightgbm.train(PARAMETERS | {"num_threads": thread_count}, dataset, TREE_COUNT)
    return booster.predict(queries.to_numpy(float), num_threads=thread_count)


def predict_events(history_path: str, later_path: str, thread_count: int) -> np.ndarray:
    """From each event's columns, the calendar, and the count, age and recency of its source, destination and pair."""
    events = pd.concat([history := read_events(history_path), read_events(later_path)], ignore_index=True)
    time, features = events["time"], events.drop(columns=["src", "dst", "time", "label"])
    features = features.apply(lambda column: column.rank(method="dense") if column.dtype == "str" else column)
    features = features.assign(hour=time // 3600 % 24, weekday=time // 86_400 % 7)
    for keys in (["src"], ["dst"], ["src", "dst"]):
        groups = time.groupby([events[key] for key in keys])
        distinct = events[[*keys, "time"]].drop_duplicates()
        gaps = {f"gap {lag}": distinct.groupby(keys)["time"].diff(lag) for lag in (1, 3, 10)}
        columns = events[[*keys, "time"]].merge(distinct.assign(**gaps), how="left")[list(gaps)].set_axis(events.index)
        columns = columns.assign(count=groups.rank(method="min"), age=time - groups.transform("min"))
        features = features.join(columns.add_prefix(f"{' '.join(keys)} "))
    return fit_and_predict(features[: len(history)], history["label"], features[len(history) :], thread_count)


def predict_activity(history_path: str, horizon: int, thread_count: int) -> np.ndarray:
    history = read_events(history_path)
    end = history["time"].max()
    cutoffs = end - horizon - np.arange(CUTOFF_COUNT) * horizon // 2
    features, labels = map(
        pd.concat, zip(*(summarize_sources(history, time, horizon) for time in cutoffs), strict=True)
    )
    return fit_and_predict(features, labels, summarize_sources(history, end, horizon)[0], thread_count)
