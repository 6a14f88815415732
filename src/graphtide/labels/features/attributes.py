"""The inputs that need no history: a row's own attributes, those of its nodes, and the calendar."""

import numpy as np

from graphtide.data.schema import Clock
from graphtide.data.time_grid import SECONDS_PER_DAY
from graphtide.data.times import to_local_ticks
from graphtide.labels.data.encoding import LabelEncoding
from graphtide.labels.features.blocks import FeatureBlock
from graphtide.links.data.event_log import EventLog, NodeTable
from graphtide.links.data.scaling import FeatureScaler
from graphtide.runtime.jit import FloatArray, IntArray

ATTRIBUTE_PREFIX = "feature "
_UNIX_EPOCH_WEEKDAY, _SATURDAY = 3, 5


class AttributeEncoder:
    def __init__(self, encoding: LabelEncoding) -> None:
        self._encoding, self._is_event = encoding, encoding.target.subject == "events"
        features, events = encoding.features, encoding.events
        self._relations = np.array(features.relations, int)
        self._event_columns = _AttributeColumns(events.event_scaler, features.event_categories)
        self._node_columns = _AttributeColumns(events.node_scaler, features.node_categories)

    def encode_rows(self, rows: EventLog, node_table: NodeTable) -> list[FeatureBlock]:
        """A node that `node_table` lacks takes its last row, which is a placeholder."""
        blocks = []
        if self._is_event:
            blocks.append(self._event_columns.encode_attributes("", rows.numbers, rows.categories))
            blocks.append(
                FeatureBlock(["event type"] * len(self._relations), rows.relation[:, None] == self._relations)
            )
        endpoints = {"source": rows.src, "destination": rows.dst} if self._is_event else {"node": rows.src}
        for name, nodes in endpoints.items() if self._node_columns.names else ():
            rows_in_table = np.minimum(nodes, node_table.size - 1)
            numbers, categories = node_table.numbers[rows_in_table], node_table.categories[rows_in_table]
            blocks.append(self._node_columns.encode_attributes(f" of the {name}", numbers, categories))
        if self._encoding.features.uses_calendar:
            blocks.append(_encode_calendar(rows.time, self._encoding.events.table.clock))
        return blocks


class _AttributeColumns:
    """Numbers with missing flags, category codes, which trees can split on, and indicators of `frequent_codes`."""

    def __init__(self, scaler: FeatureScaler, frequent_codes: tuple[int, ...]) -> None:
        self._codes, categorical = np.array(frequent_codes, int), list(scaler.categories)
        self._columns = find_category_columns(scaler, self._codes)
        self.names = [name for name in scaler.numbers for _ in range(2)] + categorical
        self.names += [categorical[column] for column in self._columns]

    def encode_attributes(self, suffix: str, numbers: FloatArray, categories: IntArray) -> FeatureBlock:
        values = np.concatenate((numbers, categories, categories[:, self._columns] == self._codes), axis=1, dtype="f4")
        return FeatureBlock([f"{ATTRIBUTE_PREFIX}{name!r}{suffix}" for name in self.names], values)


def find_category_columns(scaler: FeatureScaler, codes: IntArray) -> IntArray:
    """The categorical column to which each of `codes` belongs."""
    return np.searchsorted(scaler.encode_missing(1)[1][0], codes, "right") - 1


def _encode_calendar(time: IntArray, clock: Clock) -> FeatureBlock:
    ticks_per_day = SECONDS_PER_DAY * clock.ticks_per_second
    days, ticks = np.divmod(to_local_ticks(time.astype(np.int64), clock), ticks_per_day)
    angle, weekday = 2 * np.pi * (ticks / ticks_per_day), (days + _UNIX_EPOCH_WEEKDAY) % 7
    harmonics = np.outer(angle, (1, 2))
    values = np.column_stack((angle, np.sin(harmonics), np.cos(harmonics), weekday, weekday >= _SATURDAY))
    return FeatureBlock(["time of day"] * 5 + ["day of the week"] * 2, values)
