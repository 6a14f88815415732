"""Reading link models of earlier formats, and models that were saved with other pair features."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from graphtide.links.data.encoding import Encoding
from graphtide.links.data.event_log import EventLog
from graphtide.links.data.event_store import BatchRegistry, EventMetadata
from graphtide.links.models.base import InputSizes
from graphtide.storage.files import Arrays

_FEATURE_WEIGHT = "head.feature_projection.weight"
# Module attributes of formats 1 and 2.
_RENAMED_WEIGHTS = {
    r"^head\.rest\.": "head.output_layers.",
    r"^head\.learned\.": "head.embedding_projection.",
    r"^head\.statistics\.": "head.feature_projection.",
    r"^semantic\.own_key\.": "semantic.center_key.",
    r"^semantic\.semantic_kind$": "semantic.group_embedding",
    r"^joint\.end\.": "joint.endpoint.",
}

# Formats 1 and 2 did not record their pair features. This list is frozen.
_SIMILARITIES = "partner_count mean_similarity recent_similarity max_similarity latest_similarity"
_FORMAT_2_GROUPS = {
    "walk": "dst_reciprocal_rank src_reciprocal_rank is_self_loop src_degree dst_degree common_neighbors "
    "three_hop_intermediates recent_common_neighbors three_hop_walks recent_three_hop_walks "
    "three_hop_walks_per_neighbor recent_three_hop_walks_per_neighbor",
    "sketch": "similarity",
    "sketch.src": _SIMILARITIES,
    "sketch.dst": _SIMILARITIES,
    "item2vec": "src_norm dst_norm max_neighbor_dot src_dot latest_neighbor_dot recent_neighbor_dot context_dot "
    "total_neighbor_dot",
} | {
    f"count.{key}": "has_event recency decayed_1e-05 decayed_0.0001 decayed_0.001 decayed_0.01 decayed_0.1 decayed_1000"
    for key in (
        *("pair", "reverse_pair", "src_out", "dst_in", "src_in", "dst_out", "all", "src_new_pairs", "dst_new_pairs"),
        *("pair_in_relation", "src_out_in_relation", "dst_in_in_relation"),
    )
}
_ABSENT_FROM_FORMAT_1 = "item2vec", "count.src_new_pairs", "count.dst_new_pairs"


def migrate_weights(weights: Arrays, directory: Path, sizes: InputSizes) -> Arrays:
    """Rename old weights, and match the head's columns to `sizes.feature_names`. A new feature gets zero weight."""
    for pattern, replacement in _RENAMED_WEIGHTS.items():
        weights = {re.sub(pattern, replacement, name): array for name, array in weights.items()}
    if _FEATURE_WEIGHT in weights:
        saved = dict(zip(_read_feature_names(directory, sizes), weights[_FEATURE_WEIGHT].T, strict=True))
        if unknown := saved.keys() - sizes.feature_names:
            raise ValueError(f"it uses the pair feature {min(unknown)!r}, which this release lacks")
        zeros = np.zeros_like(weights[_FEATURE_WEIGHT][:, 0])
        weights[_FEATURE_WEIGHT] = np.column_stack([saved.get(name, zeros) for name in sizes.feature_names])
    return weights


def migrate_event_metadata(
    directory: Path, log: EventLog, encoding: Encoding, fitted_count: int
) -> tuple[EventMetadata, BatchRegistry, Encoding]:
    """Formats 1 and 2 recorded only counts: of the events given to `fit`, and of those trained on since."""
    path = directory / "intake.json"  # A model of format 1 could not observe, and has none.
    saved: Any = json.loads(path.read_bytes()) if path.exists() else {"trained_events": log.size, "batches": []}
    batch_number = np.searchsorted([fitted_count, saved["trained_events"]], np.arange(log.size), "right")
    by_id = dict.fromkeys(saved["batches"], (-1, ""))
    batches = BatchRegistry(
        last_batch_number=2, by_id=by_id, trained_events=saved["trained_events"], last_trained_batch_number=1
    )
    encoding = encoding.model_copy(update={"longest_gap": int(np.diff(log.time).max())})
    return EventMetadata(batch_number.astype(np.int32), np.zeros(log.size, np.int64)), batches, encoding


def _read_feature_names(directory: Path, sizes: InputSizes) -> list[str]:
    if (directory / "pair_features.json").exists():
        return list(json.loads((directory / "pair_features.json").read_bytes()))
    is_format_1 = not (directory / "intake.json").exists()
    return [
        f"{group}.{name}"
        for group, names in _FORMAT_2_GROUPS.items()
        if not (is_format_1 and group in _ABSENT_FROM_FORMAT_1) and (sizes.per_relation or "_in_relation" not in group)
        for name in names.split()
    ]
