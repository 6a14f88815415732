"""Undirected events on a directed model.

Each event is stored once, in an orientation that is a hash of its content. The stored stream is then symmetric in
distribution, and does not depend on which endpoint a row lists first. A score is the mean over both orientations.
"""

import numpy as np
import pandas as pd

from graphtide.data.events import Events
from graphtide.links.data.event_log import EventLog
from graphtide.links.data.hashing import hash_texts
from graphtide.runtime.jit import IntArray


def orient_events(events: Events) -> tuple[IntArray, IntArray]:
    """The source and the destination under which each event is stored, as codes into `events.nodes`."""
    endpoints, nodes = pd.factorize(np.concatenate((events.src, events.dst)))
    src_hash, dst_hash = hash_texts(events.nodes[nodes].get_level_values("id").tolist())[endpoints].reshape(2, -1)
    seconds = events.time // events.schema.clock.ticks_per_second
    coin_flip = pd.util.hash_array(pd.util.hash_array(seconds).view(np.int64) ^ src_hash ^ dst_hash) % 2 == 1
    is_swapped = (src_hash > dst_hash) != coin_flip
    return np.where(is_swapped, events.dst, events.src), np.where(is_swapped, events.src, events.dst)


def mirror_events(log: EventLog) -> tuple[EventLog, IntArray]:
    """A log with each event in both orientations, grouped by time and source, and each original event's index in it."""
    events = np.arange(log.size).repeat(2)
    src, dst = np.column_stack((log.src, log.dst)).ravel(), np.column_stack((log.dst, log.src)).ravel()
    order = np.argsort(pd.factorize(np.searchsorted(log.time, log.time)[events] << 32 | src)[0], kind="stable")
    no_attributes = log._replace(numbers=log.numbers[:, :0], categories=log.categories[:, :0])
    return no_attributes.take(events[order])._replace(src=src[order], dst=dst[order]), np.argsort(order)[::2]
