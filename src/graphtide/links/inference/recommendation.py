"""Top-k recommendation in the user's ids: resolving a request, and building its table."""

from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from graphtide.data.durations import format_duration
from graphtide.data.events import Queries
from graphtide.errors import InputError, format_option
from graphtide.links.data.event_store import EventStore
from graphtide.links.data.indexing import group_by_code
from graphtide.links.data.neighbor_store import EMPTY
from graphtide.links.data.node_index import UNKNOWN, NodeIndex
from graphtide.links.inference.id_resolution import (
    check_node_types,
    resolve_node_types,
    resolve_nodes,
    resolve_relations,
)
from graphtide.links.inference.online_state import OnlineState
from graphtide.links.inference.sharded_lists import ListJob, compute_lists
from graphtide.links.ranking.candidates import Cutoff
from graphtide.links.ranking.lists import ListOptions, choose_relations
from graphtide.links.ranking.ranker import PeriodRanker, compute_ranks
from graphtide.links.ranking.retrieval import DESTINATION, SOURCE
from graphtide.runtime.jit import IntArray
from graphtide.runtime.options import TrainingOptions
from graphtide.training.context import RunContext

_ROLES = "source", "destination"
_SINGLE_PROCESS = RunContext(TrainingOptions(workers=1))

type Columns = dict[str, list[str] | NDArray[Any]]


class RecommendationRequest(NamedTuple):
    nodes: list[str] | None
    node_type: str | None
    k: int
    event_type: str | None
    time: int
    new_only: bool = False
    candidates: list[str] | None = None
    exhaustive: bool = False
    reverse: bool = False
    horizon: int | None = None  # in ticks; 0 ranks for the next event
    exclude: list[str] | None = None
    exclude_pairs: Queries | None = None


def recommend_nodes(
    online_state: OnlineState, ranker: PeriodRanker | None, request: RecommendationRequest, run: RunContext
) -> pd.DataFrame:
    columns = _compute_columns(online_state, ranker, request, run)[1]
    return pd.DataFrame(
        {name: pd.array(values, "str") if isinstance(values, list) else values for name, values in columns.items()},
        copy=False,
    )


def recommend_in_batch(
    online_state: OnlineState, ranker: PeriodRanker | None, request: RecommendationRequest, id_lists: list[list[str]]
) -> list[list[dict[str, Any]]]:
    """For each of `id_lists`, the records of `recommend_nodes` with it as `request.nodes`."""
    store = online_state.event_store
    if request.node_type is None and len(store.nodes.type_names) > 1:  # This check depends on all the ids of a list.
        relations = resolve_relations(store.encoding, request.event_type)
        allowed_types = store.encoding.get_endpoint_types(relations, int(request.reverse))
        for ids in id_lists:
            _check_queried_types(store, ids, allowed_types, int(request.reverse))
    request = request._replace(nodes=list(chain.from_iterable(id_lists)))
    owner, columns = _compute_columns(online_state, ranker, request, _SINGLE_PROCESS)
    rows = zip(*(values if isinstance(values, list) else values.tolist() for values in columns.values()), strict=True)
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    bounds = owner.searchsorted([0, *accumulate(map(len, id_lists))]).tolist()
    return [records[start:stop] for start, stop in pairwise(bounds)]


def _compute_columns(
    online_state: OnlineState, ranker: PeriodRanker | None, request: RecommendationRequest, run: RunContext
) -> tuple[IntArray, Columns]:
    """Also returns the index of each row's list."""
    store, cutoff, side = online_state.event_store, online_state.get_cutoff(request.time), int(request.reverse)
    options, requested = resolve_options(store, request)
    ranker = _select_ranker(store, ranker if can_rank_relations(cutoff, options.relations) else None, request)
    nodes, codes = _resolve_queried_nodes(store, cutoff, request, options.relations)
    rows, node_types = cutoff.get_rows(codes, side), np.array(nodes.types, int)
    options = options._replace(excluded_by_list=_resolve_excluded_pairs(store, request, nodes, requested))

    job = ListJob(online_state.seek_to(request.time), cutoff, ranker, rows, node_types, options, request.reverse)
    owner, listed, logits, relation = compute_lists(job, run)

    node_count, relations = len(store.nodes), store.encoding.relations
    listed_ids = [
        store.nodes.ids[code] if code < node_count else requested.ids[code - node_count] for code in listed.tolist()
    ]
    order = slice(None, None, -1 if request.reverse else 1)
    src_ids, dst_ids = [nodes.take(owner).ids, listed_ids][order]
    columns: Columns = {"src": src_ids, "dst": dst_ids, "rank": compute_ranks(owner) + 1, "score": logits[:, -1]}
    if ranker is not None and request.horizon:
        columns["probability"] = ranker.compute_probabilities(logits, request.horizon)
    if ranker is not None and len(options.relations) > 1:
        types = cutoff.history.node_types
        listed_types = np.append(types[:node_count], options.candidate_types) if len(requested) else types
        endpoints = (rows[owner], cutoff.get_rows(listed, 1 - side))[order]
        relation = choose_relations(
            cutoff, options.relations, *endpoints, *(node_types[owner], listed_types[listed])[order]
        )
    for part, name in enumerate(("src_type", "type", "dst_type")):
        if len({relations[code][part] for code in options.relations}) > 1:
            columns[name] = [relations[code][part] for code in relation.tolist()]
    return owner, columns | {"cold_start": cutoff.state.graph.neighbor_store.half_edge[rows[owner], 0] == EMPTY}


def resolve_options(store: EventStore, request: RecommendationRequest) -> tuple[ListOptions, NodeIndex]:
    """Also returns the request's candidates. The i-th has the code `len(store.nodes) + i` if it is unseen."""
    relations, listed_side = resolve_relations(store.encoding, request.event_type), int(not request.reverse)
    listed_types = store.encoding.get_endpoint_types(relations, listed_side)
    options = ListOptions(request.k, relations, request.new_only, request.exhaustive)
    node_types, requested = resolve_node_types(store, listed_types, None), NodeIndex(store.nodes.type_names, [], [])
    if request.exclude:
        check_node_types(store, request.exclude, listed_types, _ROLES[listed_side])
        excluded = [
            NodeIndex(store.nodes.type_names, [code] * len(request.exclude), request.exclude) for code in node_types
        ]
        codes = np.concatenate(list(map(store.nodes.find_codes, excluded)))
        options = options._replace(excluded=codes[codes != UNKNOWN])
    if request.candidates is not None:
        excluded_ids = set(request.exclude or ())
        ids = [node_id for node_id in dict.fromkeys(request.candidates) if node_id not in excluded_ids]
        check_node_types(store, ids, listed_types, _ROLES[listed_side])
        requested, codes = resolve_nodes(
            store, ids, node_types, f"Specify the event type with {format_option('type')}."
        )
        codes = np.where(codes == UNKNOWN, len(store.nodes) + np.arange(len(ids), dtype=np.int32), codes)
        options = options._replace(candidates=codes, candidate_types=np.array(requested.types, int))
    return options, requested


def can_rank_relations(cutoff: Cutoff, relations: IntArray) -> bool:
    """A ranker that does not distinguish relations answers only for those that have most of the events."""
    counts = cutoff.retriever.get_relation_counts(cutoff.history, cutoff.state.committed)
    return cutoff.state.graph.feature_state.counts.per_relation or 2 * int(counts[relations].sum()) >= int(counts.sum())


def require_ranker(ranker: PeriodRanker | None, option: str) -> PeriodRanker:
    if ranker is None:
        raise InputError(
            f"{option} needs a period ranker that was trained on such events. Train the model again, without "
            f"{format_option('horizon', 0)} or {format_option('statistics', False)}."
        )
    return ranker


def _select_ranker(
    store: EventStore, ranker: PeriodRanker | None, request: RecommendationRequest
) -> PeriodRanker | None:
    """The ranker, or None to rank for the next event."""
    reverse_option = format_option("reverse", True)
    if request.horizon == 0:
        if request.reverse:
            raise InputError(f"{reverse_option} ranks sources for a period. Omit {format_option('horizon', 0)}.")
        return None
    if request.horizon is not None or request.reverse:
        ranker = require_ranker(ranker, reverse_option if request.reverse else format_option("horizon"))
        if (request.horizon or 0) > ranker.spec.horizon:
            trained = format_duration(ranker.spec.horizon, store.encoding.table.clock)
            raise InputError(
                f"The model was trained for periods of up to {trained}. Give a shorter {format_option('horizon')}, "
                "or train again with this one."
            )
    return ranker


def _resolve_queried_nodes(
    store: EventStore, cutoff: Cutoff, request: RecommendationRequest, relations: IntArray
) -> tuple[NodeIndex, IntArray]:
    """The nodes that get a list, and their codes."""
    side, option = DESTINATION if request.reverse else SOURCE, format_option("node_type")
    allowed_types = store.encoding.get_endpoint_types(relations, side)
    node_types = resolve_node_types(store, allowed_types, request.node_type)
    if request.nodes is None:
        codes = np.concatenate([cutoff.get_pool(node_type, side).members for node_type in node_types])
        return store.nodes.take(codes), codes
    if request.node_type is None:
        _check_queried_types(store, request.nodes, allowed_types, side)
    return resolve_nodes(store, request.nodes, node_types, f"Specify {option}.")


def _check_queried_types(store: EventStore, ids: list[str], allowed_types: IntArray, side: int) -> None:
    advice = f"For a new node with this id, specify {format_option('node_type')}."
    check_node_types(store, ids, allowed_types, _ROLES[side], advice)


def _resolve_excluded_pairs(
    store: EventStore, request: RecommendationRequest, queried: NodeIndex, requested: NodeIndex
) -> dict[int, IntArray]:
    """By index in `queried`, the codes that its list must not have."""
    if (pairs := request.exclude_pairs) is None:
        return {}
    nodes = NodeIndex.from_multi_index(pairs.nodes, store.nodes.type_names)
    codes, unseen = store.nodes.find_codes(nodes), requested.find_codes(nodes)
    codes = np.where((codes == UNKNOWN) & (unseen != UNKNOWN), len(store.nodes) + unseen, codes).astype(np.int32)
    owners, others = (pairs.dst, pairs.src) if request.reverse else (pairs.src, pairs.dst)
    if store.encoding.is_undirected:
        owners, others = np.append(owners, others), np.append(others, owners)
    is_known = codes[others] != UNKNOWN
    order, starts = group_by_code(owners[is_known].astype(np.int32), len(nodes))
    excluded = codes[others[is_known]][order]
    table_codes = enumerate(nodes.find_codes(queried).tolist())
    return {index: excluded[starts[code] : starts[code + 1]] for index, code in table_codes if code != UNKNOWN}
