"""The ranker's first stage: one kernel that retrieves each source's candidates and gives their signals."""

from typing import Any, NamedTuple

import numpy as np

from graphtide.links.ranking import signals
from graphtide.links.ranking.matrix_product import BLOCK_WIDTH, add_product
from graphtide.links.ranking.signals import SignalTable, reserve_slot, select_largest
from graphtide.runtime.jit import BoolArray, FloatArray, IntArray, inner_kernel

SIGNAL_NAMES = *signals.SIGNAL_NAMES, "affinity", "affinity_recent"
# A description is each signal times _SIGNAL_SCALE, each relative to its maximum, and the history's category shares.
_SIGNAL_SCALE, _RELATIVE_SCALE, _SHARE_SCALE = 20, 50, 100
MAX_PROFILE_NODES = 256
# Only this many of the most popular items are retrieved by their affinity. Any other candidate still has one.
MAX_SCANNED_ITEMS = 4096
_RETRIEVING_SIGNALS = signals.INCOMING, signals.TWO_HOP, signals.SIMILAR, signals.SIMILAR_RECENT, signals.TRANSITIONS
_RANK_OFFSET = 5
_SIGNAL_COUNT, _WALK_SIGNAL_COUNT = len(SIGNAL_NAMES), len(signals.SIGNAL_NAMES)


class Catalog(NamedTuple):
    """The nodes that a list may contain."""

    members: IntArray
    is_member: BoolArray
    trending: IntArray  # best first
    has_self_loops: bool


class NodeData(NamedTuple):
    items: IntArray  # these three are the `ItemFactors`
    inputs: FloatArray
    outputs: FloatArray
    item_rows: IntArray  # by node: its index in `items`, or -1
    output_blocks: FloatArray  # of the first MAX_SCANNED_ITEMS rows of `outputs`
    arrival_ranks: IntArray
    categories: IntArray


class Requests(NamedTuple):
    """The nodes of request i are `given[given_starts[i] : given_starts[i + 1]]`, and likewise for `excluded`."""

    src: IntArray
    given: IntArray  # described whether or not they are retrieved
    given_starts: IntArray
    excluded: IntArray  # from retrieval
    excluded_starts: IntArray
    retrieved_count: int


class Candidates(NamedTuple):
    """For each request in turn, its retrieved nodes, best first, and then its given nodes."""

    request: IntArray
    nodes: IntArray
    priorities: FloatArray  # 0 for a given node
    descriptions: FloatArray

    def take(self, rows: slice | IntArray) -> Candidates:
        return Candidates._make(column[rows] for column in self)


class Workspace(NamedTuple):
    is_allowed: BoolArray  # by node; equal to `Catalog.is_member` between sources
    priorities: FloatArray  # by slot
    scratch: FloatArray
    profile: FloatArray  # [affinities, rank]
    affinities: FloatArray  # [affinities, scanned items], with zeros for the padding
    scales: FloatArray  # by signal
    category_weights: FloatArray  # by category code

    @classmethod
    def create_empty(cls, data: NodeData, catalog: Catalog, table: SignalTable, category_count: int) -> Workspace:
        return cls(
            catalog.is_member.copy(),
            np.zeros(len(table.nodes), np.float32),
            np.empty(len(catalog.members), np.float32),
            np.empty((2, data.inputs.shape[1]), np.float32),
            np.empty((2, len(data.output_blocks) * BLOCK_WIDTH), np.float32),
            np.empty(_SIGNAL_COUNT, np.float32),
            np.zeros(category_count, np.float32),
        )


@inner_kernel
def fill_candidates(
    context: signals.WalkContext,
    data: NodeData,
    catalog: Catalog,
    requests: Requests,
    table: SignalTable,
    workspace: Workspace,
    out: Candidates,
) -> int:
    """Returns the number of rows of `out` that it filled."""
    row = 0
    for request, src in enumerate(requests.src):
        partner_count = signals.compute_signals(context, src, table, workspace.is_allowed[:0])
        _compute_affinities(data, table, partner_count, workspace)
        _find_scales(data, src, table, partner_count, workspace)
        start = row
        if requests.retrieved_count:
            excluded = requests.excluded[requests.excluded_starts[request] : requests.excluded_starts[request + 1]]
            for index in range(
                _retrieve_candidates(
                    data, catalog, src, excluded, requests.retrieved_count, table, partner_count, workspace
                )
            ):
                slot = table.selected[index]
                out.nodes[row], out.priorities[row] = table.nodes[slot], workspace.priorities[slot]
                row += 1
        for index in range(requests.given_starts[request], requests.given_starts[request + 1]):
            out.nodes[row], out.priorities[row] = requests.given[index], 0
            row += 1
        for index in range(start, row):
            out.request[index] = request
            _describe_node(data, out.nodes[index], table, workspace, out.descriptions[index])
        workspace.priorities[: table.size[0]] = 0
        signals.clear_signals(table)
    return row


@inner_kernel
def _compute_affinities(data: NodeData, table: SignalTable, partner_count: int, workspace: Workspace) -> None:
    """Also gives, for each category, the share of the source's history that has it."""
    profile, count, total = workspace.profile, 0, 1e-9
    profile[:], workspace.category_weights[:] = 0, 0
    for slot in range(1, 1 + partner_count):
        weight = np.sqrt(table.values[signals.OUTGOING, slot])
        if weight and count < MAX_PROFILE_NODES:
            row, recency = data.item_rows[table.nodes[slot]], np.float32(1 / (4 + count))
            for lane in range(profile.shape[1] * (row >= 0)):
                profile[0, lane] += weight * data.inputs[row, lane]
                profile[1, lane] += recency * data.inputs[row, lane]
            for code in data.categories[table.nodes[slot]]:
                workspace.category_weights[code] += weight
            count, total = count + 1, total + weight
    for code in range(len(workspace.category_weights)):
        workspace.category_weights[code] *= _SHARE_SCALE / total
    workspace.affinities[:] = 0
    if count:
        add_product(profile, data.output_blocks, workspace.affinities)


@inner_kernel
def _compute_affinity(data: NodeData, profile: FloatArray, row: Any) -> tuple[np.float32, np.float32]:
    overall = recent = np.float32(0)
    for lane in range(profile.shape[1]):
        value = data.outputs[np.uint32(row), lane]
        overall, recent = overall + value * profile[0, lane], recent + value * profile[1, lane]
    return max(overall, np.float32(0)), max(recent, np.float32(0))


@inner_kernel
def _find_scales(data: NodeData, src: int, table: SignalTable, partner_count: int, workspace: Workspace) -> None:
    """Each signal's maximum. Past destinations count only for their own signals, or they would dwarf the others."""
    for slot in range(1, 1 + partner_count):
        row = data.item_rows[table.nodes[slot]]
        if table.values[signals.OUTGOING, slot] and 0 <= row < workspace.affinities.shape[1]:
            workspace.affinities[0, row] = workspace.affinities[1, row] = 0
    src_slot = table.slots[src]
    for signal in range(_SIGNAL_COUNT):
        highest: Any = 0  # The bits of nonnegative floats order as they do, and an integer maximum is vectorized.
        if signal < _WALK_SIGNAL_COUNT:
            is_own = signal < signals.TWO_HOP
            for slot in range(1 + partner_count if is_own else table.size[0]):
                is_counted = is_own | (table.values[signals.OUTGOING, slot] == 0) & (slot != src_slot)
                highest = max(highest, np.float32(table.values[signal, slot]).view(np.int32) * is_counted)
        else:
            for row in range(workspace.affinities.shape[1]):
                highest = max(
                    highest, np.float32(workspace.affinities[signal - _WALK_SIGNAL_COUNT, row]).view(np.int32)
                )
        scale = np.int32(highest).view(np.float32)
        workspace.scales[signal] = _RELATIVE_SCALE / (scale if scale > 1e-6 else 1)


@inner_kernel
def _describe_node(data: NodeData, node: int, table: SignalTable, workspace: Workspace, out: FloatArray) -> None:
    for signal in range(_WALK_SIGNAL_COUNT):
        out[signal] = table.values[signal, table.slots[node]]
    out[_WALK_SIGNAL_COUNT] = out[_WALK_SIGNAL_COUNT + 1] = 0
    row = np.int64(data.item_rows[node])
    if row >= 0:
        out[_WALK_SIGNAL_COUNT], out[_WALK_SIGNAL_COUNT + 1] = _compute_affinity(data, workspace.profile, row)
    for signal in range(_SIGNAL_COUNT):
        out[signal], out[_SIGNAL_COUNT + signal] = _SIGNAL_SCALE * out[signal], workspace.scales[signal] * out[signal]
    for column in range(data.categories.shape[1]):
        out[2 * _SIGNAL_COUNT + column] = workspace.category_weights[data.categories[node, column]]


@inner_kernel
def _retrieve_candidates(
    data: NodeData,
    catalog: Catalog,
    src: int,
    excluded: IntArray,
    count: int,
    table: SignalTable,
    partner_count: int,
    workspace: Workspace,
) -> int:
    """Reciprocal rank fusion of the signals, the affinities and popularity, into the slots `table.selected`.

    Returns their number: up to `count`, and at least half of that if the catalog has as many allowed members.
    """
    is_allowed, depth, reached = workspace.is_allowed, count // 2, table.nodes[: table.size[0]]
    for node in excluded:
        is_allowed[node] = False
    is_allowed[src] &= catalog.has_self_loops
    own = table.values[signals.OUTGOING, : 1 + partner_count]
    _add_ranking(reached, own, 2 * depth, table, workspace)
    for slot in range(1, len(own)):  # The other rankings are of new destinations.
        is_allowed[reached[slot]] &= not own[slot]
    for signal in _RETRIEVING_SIGNALS:
        _add_ranking(reached, table.values[signal, : len(reached)], depth, table, workspace)
    for column in range(len(workspace.affinities)):
        _add_ranking(data.items, workspace.affinities[column], depth, table, workspace)
    for nodes, ranking_depth in ((catalog.trending, 2 * depth), (data.items, depth)):  # `items` are by popularity.
        rank = 0
        for node in nodes[: 2 * len(table.selected)]:
            if is_allowed[node]:
                workspace.priorities[reserve_slot(table, node)] += ranking_depth**2 / (_RANK_OFFSET + rank)
                rank += 1
            if rank == ranking_depth:
                break
    if is_allowed[src]:
        # A node shares every neighbor with itself, so the ranker would overrate a self-loop that it had no example of.
        workspace.priorities[reserve_slot(table, np.int32(src))] += depth**2 / _RANK_OFFSET
    for node in reached[1 : len(own)]:
        is_allowed[node] = catalog.is_member[node]
    for node in excluded:
        is_allowed[node] = False
    is_allowed[src] &= catalog.has_self_loops

    size = 0
    for slot in range(table.size[0]):
        size += workspace.priorities[slot] > 0
    # Filling scans the catalog, so a large one fills only a list that might otherwise be too short.
    if size < (count if len(catalog.members) <= 4 * count else depth):
        for index, node in enumerate(catalog.members):
            workspace.scratch[index] = (1 + data.arrival_ranks[node]) * (not workspace.priorities[table.slots[node]])
        for index in range(
            select_largest(workspace.scratch, count - size, catalog.members, is_allowed, table.selected)
        ):
            workspace.priorities[reserve_slot(table, catalog.members[table.selected[index]])] = depth**2 / (2 * count)
    for node in excluded:
        is_allowed[node] = catalog.is_member[node]
    is_allowed[src] = catalog.is_member[src]
    return select_largest(workspace.priorities[: table.size[0]], count, reached, is_allowed[:0], table.selected)


@inner_kernel
def _add_ranking(nodes: IntArray, values: FloatArray, depth: int, table: SignalTable, workspace: Workspace) -> None:
    """Add the top `depth` of `nodes` by `values`. A deeper ranking has more weight."""
    for rank in range(select_largest(values, depth, nodes, workspace.is_allowed, table.selected)):
        workspace.priorities[reserve_slot(table, nodes[table.selected[rank]])] += depth**2 / (_RANK_OFFSET + rank)
