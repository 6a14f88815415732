"""The inputs of HT-Graph. Every index is local to its batch or block, except `nodes`."""

from typing import NamedTuple

from jaxtyping import Float, Int
from torch import Tensor

from graphtide.links.models.layers import Attributes

# The number of a node's latest events that a restarter reads.
HISTORY_LENGTH = 16


class EdgeContexts(NamedTuple):
    """The distinct (relation, hop, time, age, attributes) among some half-edges. Each is encoded only once."""

    relation: Int[Tensor, " contexts"]  # directed
    hop: Int[Tensor, " contexts"]  # 1 for a direct neighbor
    time: Float[Tensor, " contexts"]  # t' of Eq. 1
    age: Float[Tensor, " contexts"]
    attributes: Attributes


class Segments(NamedTuple):
    """A ragged input to attention, in CSR layout: a segment is a run of rows, and a row is a sum of table entries."""

    segment_starts: Int[Tensor, " segments_plus_one"]
    row_starts: Int[Tensor, " rows_plus_one"]
    terms: Int[Tensor, " terms"]  # indices into the table


class NeighborGroups(NamedTuple):
    """Each endpoint's neighbors, grouped by hop and relation (Eq. 8)."""

    members: Segments  # a segment per group; terms index nodes
    member_endpoint: Int[Tensor, " members"]
    per_endpoint: Segments  # a segment per endpoint; terms index groups
    group_type: Int[Tensor, " groups"]  # directed relation * hops + hop


class Batch(NamedTuple):
    """Pairs to score. An *endpoint* is a distinct (node, time) among them."""

    nodes: Int[Tensor, " nodes"]  # those that the preceding block updated come first
    node_attributes: Attributes
    endpoint_node: Int[Tensor, " endpoints"]
    pair_endpoints: Int[Tensor, "pairs 2"]
    relation: Int[Tensor, " pairs"]
    contexts: EdgeContexts
    groups: NeighborGroups
    temporal: Segments  # a segment per endpoint (Eq. 9); terms index contexts, then nodes or endpoints
    joint: Segments  # a segment per pair (Eq. 11); terms index contexts of either side, then endpoints, then nodes
    pair_features: Float[Tensor, "pairs features"]
    last_relations: Int[Tensor, "pairs keys"]


class Block(NamedTuple):
    """The events of one memory update. A *sender* is a node with an event in the block."""

    nodes: Int[Tensor, " nodes"]  # the senders, then the *receivers*: their other neighbors (Eq. 7)
    sender_attributes: Attributes
    message_starts: Int[Tensor, " senders_plus_one"]
    message_partner: Int[Tensor, " messages"]
    message_context: Int[Tensor, " messages"]
    contexts: EdgeContexts
    propagation_starts: Int[Tensor, " receivers_plus_one"]
    propagation_sender: Int[Tensor, " propagations"]


class NodeHistories(NamedTuple):
    """A restarter's input: a sequence of latest events (*tokens*) for each of `nodes` and each of their neighbors."""

    nodes: Int[Tensor, " nodes"]  # their sequences come first
    attributes: Attributes  # of each sequence's node, and then of the other partners
    contexts: EdgeContexts
    sequences: Segments  # newest token first; a token's terms index a context, a position and a partner
    newest: Int[Tensor, "sequences 3"]  # the terms of each sequence's first token
    groups: NeighborGroups  # per node; terms index sequences
