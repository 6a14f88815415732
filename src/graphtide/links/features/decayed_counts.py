"""Recency and exponentially decayed event counts of pairs and nodes, in one open-addressing hash table."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphtide.links.data.event_log import EventLog, Pairs, TimeSpan
from graphtide.links.data.hashing import hash_integers
from graphtide.links.data.memory_estimate import COUNT_TABLE_LOAD
from graphtide.links.features.walks import TRUE_FEATURE_MAGNITUDE
from graphtide.runtime.jit import FloatArray, IntArray, inner_kernel
from graphtide.runtime.simd import prefetch_row

# The counts' time constants, as fractions of the training span. The last count is effectively undecayed.
DECAY_TIMES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1e3)
DECAY_COUNT = len(DECAY_TIMES)
_DECAY_RATES = (1 / np.array(DECAY_TIMES)).astype(np.float32)
# exp(-MAX_EXPONENT) is treated as 0.
MAX_EXPONENT = 20

# A key is (source, destination, relation). ANY is a wildcard. The relation FIRST_EVENT matches a pair's first event.
ANY, FIRST_EVENT = -1, -2
# The keys that a query reads, in the order of `_get_query_keys`, and the features of each.
KEY_NAMES = "pair", "reverse_pair", "src_out", "dst_in", "src_in", "dst_out", "all", "src_new_pairs", "dst_new_pairs"
RELATION_KEY_NAMES = "pair_in_relation", "src_out_in_relation", "dst_in_in_relation"
STATISTIC_NAMES = "has_event", "recency", *(f"decayed_{time:g}" for time in DECAY_TIMES)
# The first this many keys also give the relation of their last event, as a categorical feature.
LAST_RELATION_COUNT = 4

_QUERY_KEY_COUNT, _STATISTIC_COUNT = len(KEY_NAMES), len(STATISTIC_NAMES)
_RELATION_KEY_COUNT, _EVENT_KEY_COUNT = len(RELATION_KEY_NAMES), 6
MAX_KEYS_PER_EVENT = _EVENT_KEY_COUNT + _RELATION_KEY_COUNT
_MAX_LOAD, PREFETCH_DISTANCE = 0.8, 4

# One record has all that a query reads for its key, since each further array would be a cache miss.
COUNT_RECORD = np.dtype(
    [
        ("src", np.int32),
        ("dst", np.int32),
        ("relation", np.int32),
        ("last_relation", np.int32),  # relation + 1, so that 0 marks an empty row
        ("last_time", np.int64),
        ("counts", np.float32, (DECAY_COUNT,)),  # at last_time
    ]
)


class DecayedCountTable(NamedTuple):
    records: NDArray[Any]
    used_rows: IntArray  # [1]
    span_length: int
    per_relation: bool
    lifetime: int  # `Encoding.count_lifetime`

    @classmethod
    def create_empty(cls, span: TimeSpan, per_relation: bool, lifetime: int, expected_keys: int) -> DecayedCountTable:
        records = np.zeros(16 + int(expected_keys / COUNT_TABLE_LOAD), COUNT_RECORD)
        return cls(records, np.zeros(1, np.int64), span.length, per_relation, lifetime)

    def with_capacity(self, key_count: int) -> DecayedCountTable:
        """This table, or a rehashed one, with capacity for `key_count` more keys."""
        required_rows = int(self.used_rows[0]) + key_count + 1
        if required_rows <= _MAX_LOAD * len(self.records):
            return self
        larger = self._replace(records=np.zeros(2 * required_rows, COUNT_RECORD), used_rows=np.zeros(1, np.int64))
        insert_records(larger, self.records)
        return larger

    def get_records(self, log: EventLog, events: range) -> NDArray[Any]:
        """A copy of the existing records that `events` will update or evict."""
        rows = self._find_rows(log, events)
        if self.lifetime and (expiring := range(max(0, events.start - self.lifetime), events.stop - self.lifetime)):
            expiring_rows = self._find_rows(log, expiring)
            rows = np.append(rows, expiring_rows[self.records["last_time"][expiring_rows] <= log.time[expiring[-1]]])
        records = self.records.take(np.unique(rows))
        return records.compress(records["last_relation"] != 0)

    def _find_rows(self, log: EventLog, events: range) -> IntArray:
        rows = np.empty((len(events), _EVENT_KEY_COUNT + _RELATION_KEY_COUNT * self.per_relation), np.int64)
        _find_event_rows(self.records, log, events.start, rows)
        return rows


@inner_kernel
def update_counts(table: DecayedCountTable, log: EventLog, event: int) -> None:
    if 0 < table.lifetime <= event:
        expiring = event - table.lifetime
        prefetch_event_keys(table, log, min(expiring + PREFETCH_DISTANCE, event))
        # A later event of the same time may have updated the key. It is kept unless it is half a lifetime old.
        max_time = min(log.time[expiring], log.time[event - table.lifetime // 2] - 1)
        delete_event_keys(table, log, expiring, expiring + 1, max_time)
    keys, is_new_pair = _get_event_keys(log, event), False
    for index in range(_EVENT_KEY_COUNT + _RELATION_KEY_COUNT * table.per_relation):
        key = keys[index]
        if key[2] == FIRST_EVENT and not is_new_pair:
            continue
        record = table.records[find_row(table.records, *key)]
        if not record.last_relation:
            is_new_pair |= index == 0
            record.src, record.dst, record.relation = key
            record.last_time = log.time[event]
            table.used_rows[0] += 1
        age = _scale_age(log.time[event] - record.last_time, table.span_length)
        for decay in range(DECAY_COUNT):
            exponent = age * _DECAY_RATES[decay]
            record.counts[decay] = 1 + (record.counts[decay] * np.exp(-exponent) if exponent < MAX_EXPONENT else 0)
        record.last_time, record.last_relation = log.time[event], log.relation[event] + 1


@inner_kernel
def write_count_features(
    table: DecayedCountTable,
    span: TimeSpan,
    pairs: Pairs,
    row: int,
    magnitudes: FloatArray,
    exponents: FloatArray,
    last_relations: IntArray,
) -> int:
    """Write STATISTIC_NAMES for each key of one pair, and return their count. A key without events stays zero."""
    keys, key_count = _get_query_keys(pairs, row), _QUERY_KEY_COUNT + _RELATION_KEY_COUNT * table.per_relation
    for index in range(key_count):
        record, column = table.records[find_row(table.records, *keys[index])], index * _STATISTIC_COUNT
        if not record.last_relation:
            continue
        age = _scale_age(pairs.time[row] - record.last_time, span.length)
        magnitudes[column], magnitudes[column + 1] = TRUE_FEATURE_MAGNITUDE, compute_recency(age)
        for decay in range(DECAY_COUNT):
            magnitudes[column + 2 + decay] = record.counts[decay]
            exponents[column + 2 + decay] = min(age * _DECAY_RATES[decay], MAX_EXPONENT)
        if index < LAST_RELATION_COUNT:
            last_relations[index] = record.last_relation * LAST_RELATION_COUNT + index
    return key_count * _STATISTIC_COUNT


@inner_kernel
def compute_recency(age: Any) -> float:
    """`age` is a fraction of the training span."""
    return float(1 / np.sqrt(age + 1e-8))


@inner_kernel
def _scale_age(ticks: int, span_length: int) -> np.float32:
    """Dividing before rounding to float32 makes the result independent of the time unit."""
    return np.float32(ticks / span_length)


@inner_kernel
def find_row(records: NDArray[Any], src: Any, dst: Any, relation: Any) -> int:
    """The key's row, or the empty row where linear probing would insert it."""
    row, key = _hash_to_row(records, src, dst, relation), (src, dst, relation)
    while records[row].last_relation and (records[row].src, records[row].dst, records[row].relation) != key:
        row = row + 1 if row + 1 < len(records) else 0
    return row


@inner_kernel
def insert_records(table: DecayedCountTable, records: NDArray[Any]) -> None:
    """Insert or overwrite the non-empty `records`."""
    for record in records:
        if record.last_relation:
            row = find_row(table.records, np.int64(record.src), np.int64(record.dst), np.int64(record.relation))
            table.used_rows[0] += not table.records[row].last_relation
            table.records[row] = record


@inner_kernel
def delete_event_keys(table: DecayedCountTable, log: EventLog, start: int, stop: int, max_time: int) -> None:
    """Delete the keys of the events from `start` to `stop` that no event after `max_time` has updated."""
    records = table.records
    for event in range(start, stop):
        keys = _get_event_keys(log, event)
        for index in range(_EVENT_KEY_COUNT + _RELATION_KEY_COUNT * table.per_relation):
            hole = find_row(records, *keys[index])
            if not records[hole].last_relation or records[hole].last_time > max_time:
                continue
            row = hole + 1 if hole + 1 < len(records) else 0
            while records[row].last_relation:  # Backward-shift deletion.
                record = records[row]
                home = _hash_to_row(records, np.int64(record.src), np.int64(record.dst), np.int64(record.relation))
                if np.uint64(row - home) >= np.uint64(row - hole):  # Unsigned distances keep their cyclic order.
                    records[hole], hole = record, row
                row = row + 1 if row + 1 < len(records) else 0
            empty = records[hole]
            empty.src = empty.dst = empty.relation = empty.last_relation = empty.last_time = 0
            empty.counts[:] = 0
            table.used_rows[0] -= 1


@inner_kernel
def prefetch_event_keys(table: DecayedCountTable, log: EventLog, event: int) -> None:
    keys = _get_event_keys(log, event)
    for index in range(_EVENT_KEY_COUNT + _RELATION_KEY_COUNT * table.per_relation):
        _prefetch_key(table.records, *keys[index])


@inner_kernel
def prefetch_query_keys(table: DecayedCountTable, pairs: Pairs, row: int) -> None:
    keys = _get_query_keys(pairs, row)
    for index in range(_QUERY_KEY_COUNT + _RELATION_KEY_COUNT * table.per_relation):
        _prefetch_key(table.records, *keys[index])


@inner_kernel
def _get_query_keys(pairs: Pairs, row: int) -> tuple[tuple[Any, Any, Any], ...]:
    src, dst, relation = np.int64(pairs.src[row]), np.int64(pairs.dst[row]), np.int64(pairs.relation[row])
    return (
        (src, dst, ANY),
        (dst, src, ANY),
        (src, ANY, ANY),
        (ANY, dst, ANY),
        (ANY, src, ANY),
        (dst, ANY, ANY),
        (ANY, ANY, ANY),
        (src, ANY, FIRST_EVENT),
        (ANY, dst, FIRST_EVENT),
        (src, dst, relation),
        (src, ANY, relation),
        (ANY, dst, relation),
    )


@inner_kernel
def _get_event_keys(log: EventLog, event: int) -> tuple[tuple[Any, Any, Any], ...]:
    src, dst, relation = np.int64(log.src[event]), np.int64(log.dst[event]), np.int64(log.relation[event])
    return (
        (src, dst, ANY),
        (src, ANY, ANY),
        (ANY, dst, ANY),
        (ANY, ANY, ANY),
        (src, ANY, FIRST_EVENT),
        (ANY, dst, FIRST_EVENT),
        (src, dst, relation),
        (src, ANY, relation),
        (ANY, dst, relation),
    )


@inner_kernel
def _hash_to_row(records: NDArray[Any], src: Any, dst: Any, relation: Any) -> int:
    row: int = hash_integers(src, dst, relation) * len(records) >> 31
    return row


@inner_kernel
def _prefetch_key(records: NDArray[Any], src: Any, dst: Any, relation: Any) -> None:
    row = _hash_to_row(records, src, dst, relation)
    for offset in (0, 64, 128):
        prefetch_row(records, row, offset)


@inner_kernel
def _find_event_rows(records: NDArray[Any], log: EventLog, first_event: int, out: IntArray) -> None:
    for offset in range(len(out)):
        keys = _get_event_keys(log, first_event + offset)
        for index in range(out.shape[1]):
            out[offset, index] = find_row(records, *keys[index])
