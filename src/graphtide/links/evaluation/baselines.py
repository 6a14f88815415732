"""Heuristic baselines that need no training."""

import numpy as np
import pandas as pd

from graphtide.links.data.event_log import EventLog, Pairs
from graphtide.runtime.jit import FloatArray, IntArray, kernel
from graphtide.runtime.mapped_arrays import concatenate_chunks


def compute_baseline_scores(log: EventLog, pairs: Pairs) -> dict[str, FloatArray]:
    """Each baseline's score for each pair, from the events strictly before the pair's time.

    edgebank: whether the pair has occurred. popularity: the destination's event count. recency: how recently the pair
    occurred; unseen pairs rank below seen ones, by the recency of the destination's last event.
    """
    earlier_event_counts = np.searchsorted(log.time, pairs.time)
    order = np.argsort(earlier_event_counts)
    pair_codes, distinct = pd.factorize(_pack_pairs(pairs))
    event_codes = concatenate_chunks(
        distinct.get_indexer(_pack_pairs(chunk)).astype(np.int32) for chunk in log.iterate_chunks()
    )
    pair_count, pair_last = _count_matches(event_codes, pair_codes.astype(np.int32), earlier_event_counts, order)
    dst_count, dst_last = _count_matches(log.dst, pairs.dst, earlier_event_counts, order)

    def compute_recency(last_event: IntArray) -> FloatArray:
        age: FloatArray = np.maximum(pairs.time - log.time[last_event], 0).astype(np.float64)
        recency: FloatArray = 1 / (1 + np.log1p(age))
        return recency

    dst_recency = np.where(dst_count > 0, compute_recency(dst_last), 0)
    return {
        "edgebank": (pair_count > 0).astype(np.float64),
        "popularity": dst_count.astype(np.float64),
        "recency": np.where(pair_count > 0, 1 + compute_recency(pair_last), dst_recency),
    }


def _pack_pairs(rows: EventLog | Pairs) -> pd.Index[int]:
    keys: pd.Index[int] = pd.Index(rows.src.astype(np.int64) << 32 | rows.dst)
    return keys


@kernel
def _count_matches(
    event_codes: IntArray, codes: IntArray, earlier_event_counts: IntArray, order: IntArray
) -> tuple[IntArray, ...]:
    """For each row, how many of its earlier events have `codes[row]`, and the last such event, if any."""
    counts_by_code, counts_by_row = np.zeros((codes.max() + 1, 2), np.int32), np.empty((len(codes), 2), np.int32)
    event = 0
    for row in order:
        while event < earlier_event_counts[row]:
            code = event_codes[event]
            if 0 <= code < len(counts_by_code):
                counts_by_code[code, 0], counts_by_code[code, 1] = counts_by_code[code, 0] + 1, event
            event += 1
        counts_by_row[row, 0], counts_by_row[row, 1] = counts_by_code[codes[row], 0], counts_by_code[codes[row], 1]
    return counts_by_row[:, 0], counts_by_row[:, 1]
