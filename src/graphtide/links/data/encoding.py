"""The schema, scalers and sizes that fitting freezes, so that a model encodes all later events in the same way."""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from graphtide.data.events import Events, Queries
from graphtide.data.schema import EventSchema
from graphtide.errors import InputError, format_option
from graphtide.links.data.event_log import TimeSpan
from graphtide.links.data.scaling import FeatureScaler
from graphtide.links.data.time_outliers import find_gap_range
from graphtide.links.settings import LinkSettings
from graphtide.runtime.jit import BoolArray, IntArray
from graphtide.runtime.mapped_arrays import iterate_chunks

type Relation = tuple[str, str, str]


class Encoding(BaseModel, frozen=True):
    table: EventSchema
    relations: tuple[Relation, ...]
    """HT-Graph's meta-paths: (source type, event type, destination type). A code is a position. Only ever extended."""
    typed: bool
    """Whether the training events have several relations, in which case counts are also kept per relation."""
    span: TimeSpan
    batch_size: int
    block_size: int
    """The defaults of `batch_size` and `block_size`. They scale with the stream, so a short one gets enough steps."""
    shortest_gap: int
    """The minimum interval between training times, in ticks. The default query time is this long after the last."""
    longest_gap: int = 0
    """The maximum interval between consecutive fitted events, in ticks. It sets the threshold for time outliers."""
    window_start: int | None = None
    """The time at which a long stream's training window starts. Earlier events do not update the node memory."""
    count_lifetime: int = 0
    """A key of the decayed count table is evicted once this many events have not updated it. 0 means never."""
    event_scaler: FeatureScaler
    node_scaler: FeatureScaler

    @classmethod
    def fit(cls, events: Events, is_training: BoolArray, training_start_time: int) -> Self:
        """Lists every relation, but fits the scalers and sizes on the training events only."""
        relations, training_relations = set[Relation](), set[Relation]()
        is_training_node = np.zeros(len(events.nodes), bool)
        for rows in iterate_chunks(len(events)):
            chunk, mask = events[rows], is_training[rows]
            codes, chunk_relations = factorize_relations(chunk)
            relations.update(chunk_relations)
            training_relations.update(chunk_relations[code] for code in pd.unique(codes[mask]))
            is_training_node[chunk.src[mask]] = is_training_node[chunk.dst[mask]] = True
        times = events.time[is_training]
        event_count = len(times) - int(np.searchsorted(times, training_start_time))
        attributes = events.node_features
        return cls(
            table=events.schema,
            relations=tuple(sorted(relations)),
            typed=len(training_relations) > 1,
            span=TimeSpan(int(times[0]), int(times[-1] - times[0])),
            batch_size=min(max(event_count // 100, 32), 500),
            block_size=min(max(event_count // 50, 32), 1000),
            shortest_gap=find_gap_range(times)[0],
            longest_gap=find_gap_range(events.time)[1],
            event_scaler=FeatureScaler.fit(events.features[is_training]),
            node_scaler=FeatureScaler.fit(
                pd.DataFrame() if attributes is None else attributes.reindex(events.nodes[is_training_node])
            ),
        )

    @property
    def node_types(self) -> list[str]:
        """Sorted. A code is a position."""
        return sorted(self.table.node_types)

    @property
    def is_undirected(self) -> bool:
        return bool(self.table.columns.undirected)

    def get_endpoint_types(self, relations: IntArray, side: int) -> IntArray:
        """The node type on `side` of each of `relations`: 0 for the source, 1 for the destination."""
        codes = {name: code for code, name in enumerate(self.node_types)}
        return np.array([codes[self.relations[code][2 * side]] for code in relations.tolist()], int)

    def resolve_settings(self, settings: LinkSettings) -> LinkSettings:
        """`settings` with the data-dependent defaults filled in."""
        sizes = {
            "batch_size": settings.batch_size or self.batch_size,
            "block_size": settings.block_size or self.block_size,
        }
        return settings.model_copy(update=sizes)

    def with_relations(self, relations: tuple[Relation, ...]) -> Self:
        return self.model_copy(update={"relations": self.relations + relations}) if relations else self

    def find_new_relations(self, events: Events) -> tuple[Relation, ...]:
        """The relations of `events` that this encoding lacks, between node types that it has."""
        new_relations = set(factorize_relations(events)[1]).difference(self.relations)
        return tuple(
            sorted(relation for relation in new_relations if {relation[0], relation[2]} <= set(self.node_types))
        )

    def encode_relations(self, rows: Events | Queries) -> IntArray:
        codes, relations = factorize_relations(rows)
        known = {relation: code for code, relation in enumerate(self.relations)}
        for code, relation in enumerate(relations):
            if relation not in known:
                examples = ", ".join(map(format_relation, self.relations[:8]))
                raise InputError(
                    f"{rows.locate_row(int(np.argmax(codes == code)))}: the model has no relation "
                    f"{format_relation(relation)}. It has {examples}{' and more' * (len(known) > 8)}. "
                    "Correct the row, or train on such events."
                )
        return np.array([known[relation] for relation in relations], np.int32)[codes]


def format_relation(relation: Relation) -> str:
    return "{} -{}-> {}".format(*relation)


def factorize_relations(rows: Events | Queries) -> tuple[IntArray, list[Relation]]:
    """Each row's index among the distinct relations of `rows`, and those relations."""
    if rows.type is None:
        raise InputError(
            f"The model's events have types, so the pairs need one. Add the column, or give {format_option('type')}."
        )
    node_type, names = rows.nodes.codes[0], rows.nodes.levels[0]
    shape = len(names) or 1, len(rows.types) or 1, len(names) or 1
    codes, distinct = pd.factorize(np.ravel_multi_index((node_type[rows.src], rows.type, node_type[rows.dst]), shape))
    triples = zip(*np.unravel_index(distinct, shape), strict=True)
    return codes, [(names[src], rows.types[event_type], names[dst]) for src, event_type, dst in triples]
