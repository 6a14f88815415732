"""Small simulated streams, and helpers that build a model's internal inputs from them."""

from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

import graphtide as gt
from graphtide.links.data.encoding import Encoding
from graphtide.links.data.event_log import Pairs
from graphtide.links.data.event_store import EventStore
from graphtide.links.data.history import EventHistory
from graphtide.links.evaluation import evaluator
from graphtide.links.models.factory import build_model
from graphtide.links.models.replay import Replay
from graphtide.links.training import fitting

WEEK = 7 * 86400
FEATURES = {"features": ["price", "channel"], "node_features": ["age", "city"]}


@contextmanager
def limit_ranked_events():
    """Compute a report's ranking metrics from few events. That changes no weight, AP or AUC."""
    with patch.multiple(evaluator, FULLY_RANKED_EVENTS=3, MAX_RANKED_EVENTS=20):
        yield


@contextmanager
def skip_ranking():
    """`limit_ranked_events`, and train no period ranker. For tests that read only weights, scores, AP or AUC."""
    with (
        limit_ranked_events(),
        patch.object(fitting, "fit_ranker", return_value=(None, [])),
        patch.object(fitting, "update_ranker", return_value=None),
    ):
        yield


def simulate_messages(event_count=600, node_count=25, seed=0, time_count=None):
    """People who mostly write to three friends, with tied timestamps, two event types and two attributes."""
    rng = np.random.default_rng(seed)
    src = rng.integers(node_count, size=event_count)
    is_to_friend = rng.random(event_count) < 0.8
    friends, others = src + rng.integers(1, 4, event_count), rng.integers(node_count, size=event_count)
    dst = np.where(is_to_friend, friends, others) % node_count
    return pd.DataFrame(
        {
            "src": [f"n{node}" for node in src],
            "dst": [f"n{node}" for node in dst],
            "time": 1_700_000_000 + 60 * np.sort(rng.integers(time_count or event_count // 2, size=event_count)),
            "type": rng.choice(["call", "mail"], event_count),
            "price": np.where(rng.random(event_count) < 0.1, np.nan, rng.lognormal(size=event_count)),
            "channel": rng.choice(["web", "app"], event_count),
        }
    )


def simulate_people(node_count=25):
    rng = np.random.default_rng(1)
    ids = [f"n{node}" for node in range(node_count)]
    return pd.DataFrame(
        {"node": ids, "age": rng.integers(18, 80, node_count), "city": rng.choice(["Oslo", "Rome"], node_count)}
    )


def build_event_table(*rows):
    """Events from (src, dst, time) or (src, dst, time, type) tuples."""
    return pd.DataFrame(rows, columns=["src", "dst", "time", "type"][: len(rows[0])])


@dataclass(frozen=True, kw_only=True)
class NamedHistory(EventHistory):
    nodes: pd.MultiIndex


def build_history(frame, **options):
    events = gt.read_events(frame, **options)
    event_store = EventStore.from_events(events, Encoding.fit(events, np.ones(len(events), bool), events.time[0]))
    return NamedHistory(**vars(event_store.history), nodes=pd.MultiIndex.from_frame(event_store.nodes.to_frame()))


def build_untrained_replay(history, threads=1, **settings):
    """Every weight is random, so that a zero initialization cannot mask a fault in any module."""
    sizes = {"batch_size": 20} | ({"block_size": 20} if settings.get("model", "htgraph") == "htgraph" else {})
    settings = gt.LinkSettings(**sizes | settings)
    torch.manual_seed(0)
    network = build_model(history.encoding, settings).eval()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return Replay.from_beginning(network, history, threads)


def build_pairs(history, *rows):
    """Pairs from (src id, dst id, time) tuples, in the first relation."""
    codes = {node_id: code for code, node_id in enumerate(history.nodes.get_level_values("id"))}
    src, dst, time = zip(*rows, strict=True)
    src, dst = (np.array([codes[node_id] for node_id in ids], np.int32) for ids in (src, dst))
    return Pairs(src, dst, np.array(time, np.int64), np.zeros(len(rows), np.int32))


def build_roads(node_count=6):
    return pd.DataFrame(
        {"src": [f"s{n}" for n in range(node_count)], "dst": [f"s{(n + 1) % node_count}" for n in range(node_count)]}
    )


def simulate_sensors(step_count=80, node_count=6, seed=0):
    """Hourly readings on a ring of roads: each sensor mostly repeats its predecessor's previous reading."""
    rng = np.random.default_rng(seed)
    speed = rng.normal(size=(step_count, node_count))
    for step in range(1, step_count):
        speed[step] = 0.9 * np.roll(speed[step - 1], 1) + 0.4 * speed[step]
    return pd.DataFrame(
        {
            "time": np.repeat(pd.date_range("2024-03-01", periods=step_count, freq="h"), node_count),
            "node": np.tile([f"s{n}" for n in range(node_count)], step_count),
            "speed": 60 + 10 * speed.ravel(),
            "rain": rng.exponential(size=step_count * node_count),
        }
    )


def simulate_contacts(node_count=60, event_count=1500, seed=0):
    """Four days of contacts, mostly within three groups, and each node's group as its label."""
    rng = np.random.default_rng(seed)
    src, dst = rng.integers(node_count, size=(2, event_count))
    dst = np.where(rng.random(event_count) < 0.7, dst - dst % 3 + src % 3, dst)
    events = pd.DataFrame(
        {"src": src, "dst": dst, "time": pd.to_datetime(rng.integers(96, size=event_count), unit="h")}
    )
    return events, pd.DataFrame(
        {"node": np.arange(node_count), "label": np.array(["red", "007", "gray"])[np.arange(node_count) % 3]}
    )
