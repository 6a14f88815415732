"""The readers' checks for ambiguous ids, applied between the new ids of a later table and a model's stored ones."""

from collections.abc import Callable

import pyarrow as pa

from graphtide.data.node_index import format_spelling_problem
from graphtide.data.readers.ids import ID_MARKERS, ID_SAMPLE_SIZE, format_marker_problem
from graphtide.errors import InputError
from graphtide.io.arrays import match_regex
from graphtide.io.numbers import PLAIN_NUMBER
from graphtide.links.data.event_store import EventStore
from graphtide.links.data.node_index import NodeIndex

_MARKERS = frozenset(ID_MARKERS.to_pylist())


def check_new_ids(store: EventStore, new_nodes: NodeIndex, locate_node: Callable[[int], str]) -> None:
    """Reject a marker such as NA among the model's numeric ids, and a second spelling of an integer id.

    `locate_node` gives the source of an index of `new_nodes`. The cost is linear in `new_nodes` alone, except that the
    first call indexes the stored spellings.
    """
    options = store.encoding.table.columns
    if options.id_format == "text" or not len(new_nodes):
        return
    for index, node_id in enumerate(new_nodes.ids):
        if node_id in _MARKERS and _has_numeric_ids(store.nodes, new_nodes.types[index]):
            raise InputError(f"{locate_node(index)}: {node_id!r} {format_marker_problem([node_id], options)}")
    if options.id_format is None and (conflict := store.nodes.find_other_spelling(new_nodes)):
        index, other_id = conflict
        raise InputError(f"{locate_node(index)}: {format_spelling_problem([new_nodes.ids[index], other_id])}")


def _has_numeric_ids(nodes: NodeIndex, node_type: int) -> bool:
    ids = nodes.get_first_ids(node_type, ID_SAMPLE_SIZE)
    return bool(ids) and bool(match_regex(pa.array(ids, pa.string()), PLAIN_NUMBER).all())
