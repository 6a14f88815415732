"""Node embeddings as a data frame."""

import numpy as np
import pandas as pd

from graphtide.errors import format_option
from graphtide.links.data.neighbor_store import EMPTY
from graphtide.links.data.node_index import UNKNOWN
from graphtide.links.inference.id_resolution import resolve_node_types, resolve_nodes
from graphtide.links.inference.online_state import OnlineState
from graphtide.runtime.jit import IntArray


def embed_nodes(online_state: OnlineState, ids: list[str] | None, node_type: str | None, time: int) -> pd.DataFrame:
    event_store, replay = online_state.event_store, online_state.seek_to(time)
    node_types = resolve_node_types(event_store, np.arange(len(event_store.nodes.type_names)), node_type)
    if ids is None:
        codes: IntArray = np.flatnonzero(np.isin(event_store.nodes.types, node_types))
        nodes = event_store.nodes.take(codes)
    else:
        nodes, codes = resolve_nodes(event_store, ids, node_types, f"Specify {format_option('node_type')}.")
    codes = np.where(codes == UNKNOWN, len(event_store.nodes), codes).astype(np.int32)
    frame, embeddings = nodes.to_frame(), replay.embed(codes, time)
    type_column = {"type": frame["type"]} if len(nodes.type_names) > 1 else {}
    cold_start = replay.state.graph.neighbor_store.half_edge[codes, 0] == EMPTY
    columns = {f"z{index}": column for index, column in enumerate(embeddings.T)}
    return pd.DataFrame({"node": frame["id"], **type_column, "cold_start": cold_start, **columns})
