"""Similar nodes: those with the same partners or, for a node that shares none, with the nearest attributes."""

import numpy as np
import pandas as pd
lazy from scipy import sparse

from graphtide.errors import InputError, format_option
from graphtide.links.data.event_log import NodeTable
from graphtide.links.data.event_store import EventStore
from graphtide.links.data.node_index import UNKNOWN
from graphtide.links.inference.id_resolution import resolve_node_types, resolve_nodes
from graphtide.runtime.jit import FloatArray, IntArray

# Added to the denominator of the cosine, so that one shared partner does not make two rare nodes the most similar.
_SHRINKAGE = 5
_NODES_PER_BATCH = 256


def find_similar_nodes(store: EventStore, ids: list[str] | None, node_type: str | None, k: int) -> pd.DataFrame:
    node_types = resolve_node_types(store, np.arange(len(store.nodes.type_names)), node_type)
    history, types = store.history, store.history.node_types[: len(store.nodes)]
    if ids is None:
        codes: IntArray = np.flatnonzero(np.isin(types, node_types))
    else:
        unknown = [node_id for node_id in ids if not store.nodes.find_node_types(node_id)]
        codes = resolve_nodes(store, ids * (not unknown), node_types, f"Specify {format_option('node_type')}.")[1]
        if unknown := unknown or [node_id for node_id, code in zip(ids, codes, strict=True) if code == UNKNOWN]:
            raise InputError(f"The model has no such node as {unknown[0]!r}. Observe its events or its features first.")

    # A node's row has its destinations and then its sources, so two nodes are similar only in the same role.
    log, count = history.log.take(slice(store.event_count - store.trailing_outlier_count)), len(types)
    offset = count * (not store.encoding.is_undirected)
    entries = np.ones(2 * log.size, np.float32), (np.append(log.src, log.dst), np.append(log.dst, log.src + offset))
    partners = sparse.csr_array(entries, (count, count + offset)).sign()
    transposed, norms = partners.T.tocsr(), np.sqrt(np.diff(partners.indptr))
    missing = NodeTable(*store.encoding.node_scaler.encode_missing(1))

    lists = []
    for start in range(0, len(codes), _NODES_PER_BATCH):
        shared = partners[codes[start : start + _NODES_PER_BATCH]] @ transposed
        for row, code in enumerate(codes[start : start + _NODES_PER_BATCH].tolist()):
            others, counts = (
                array[shared.indptr[row] : shared.indptr[row + 1]] for array in (shared.indices, shared.data)
            )
            scores, is_listed = (
                counts / (norms[code] * norms[others] + _SHRINKAGE),
                (types[others] == types[code]) & (others != code),
            )
            if not is_listed.any():
                others = np.flatnonzero(types == types[code])
                scores = _compare_attributes(history.node_table, missing, code, others)
                is_listed = (scores > 0) & (others != code)
            lists.append(_select_top(store, others[is_listed], scores[is_listed], k))

    rows = [
        (code, other, rank, score)
        for code, top in zip(codes.tolist(), lists, strict=True)
        for rank, (score, _, other) in enumerate(top, 1)
    ]
    node, similar, rank, score = (
        np.array([row[field] for row in rows], int if field < 3 else np.float32) for field in range(4)
    )
    listed = store.nodes.take(node).to_frame()
    frame = pd.DataFrame(
        {"node": listed["id"], "similar": store.nodes.take(similar).to_frame()["id"], "rank": rank, "score": score}
    )
    return frame.assign(type=listed["type"]) if len(np.unique(types[codes])) > 1 else frame


def _select_top(store: EventStore, nodes: IntArray, scores: FloatArray, k: int) -> list[tuple[float, str, int]]:
    """Equal scores are in the order of the ids, which unlike the codes does not depend on how the events arrived."""
    is_top = scores >= (np.partition(scores, -k)[-k] if len(scores) > k else 0)
    top = zip(scores[is_top].tolist(), store.nodes.take(nodes[is_top]).ids, nodes[is_top].tolist(), strict=True)
    return sorted(top, key=lambda entry: (-entry[0], entry[1]))[:k]


def _compare_attributes(table: NodeTable, missing: NodeTable, node: int, others: IntArray) -> FloatArray:
    """The mean similarity, from 0 to 1, over the attributes that `node` has."""
    numbers, categories = (
        np.flatnonzero(table.numbers[node, 1::2] == 0),
        np.flatnonzero(table.categories[node] != missing.categories[0]),
    )
    distances = np.abs(table.numbers[np.ix_(others, 2 * numbers)] - table.numbers[node, 2 * numbers])
    total = (np.exp(-distances) * (1 - table.numbers[np.ix_(others, 2 * numbers + 1)])).sum(1)
    total += (table.categories[np.ix_(others, categories)] == table.categories[node, categories]).sum(1)
    similarities: FloatArray = total / max(1, len(numbers) + len(categories))
    return similarities
