"""Column mappings and schemas. The command line imports this module, so it depends only on pydantic."""

from collections.abc import Sequence
from datetime import date
from numbers import Real
from typing import Annotated, Literal, TypedDict

from pydantic import BeforeValidator, Field, field_validator

from graphtide.io.options import DateOrder, TextOptions
from graphtide.settings import Settings

DEFAULT_NODE_TYPE = "node"
DEFAULT_EVENT_TYPE = "event"

EventFormat = Literal["table", "snap", "konect", "jodie", "dyglib", "movielens", "sociopatterns", "recbole"]
SnapshotFormat = Literal["table", "wide", "snap", "konect", "sociopatterns"]
EpochUnit = Literal["s", "ms", "us", "ns"]
type ColumnKey = str | int | Sequence[str | int] | None
UNITS_PER_SECOND: dict[EpochUnit, int] = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def _stringify_position(name: object) -> object:
    return str(name) if isinstance(name, int) and not isinstance(name, bool) else name


def _join_names(names: object) -> object:
    return ",".join(map(str, names)) if isinstance(names, list | tuple) else _stringify_position(names)


ColumnName = Annotated[str | None, BeforeValidator(_join_names)]


def _default_to_text(*names: str) -> BeforeValidator:
    """A stored column mapping that lacks the options `names` is of a model that reads those values verbatim."""
    return BeforeValidator(lambda value: dict.fromkeys(names, "text") | value if isinstance(value, dict) else value)


class EventColumns(TextOptions):
    """The column mapping of an event table, by name or by 1-based position. Unset options are inferred."""

    src: ColumnName = None
    """The column of source ids. Default: src, source, from, sender or user."""
    dst: ColumnName = None
    """The column of destination ids. Default: dst, target, to, receiver or item."""
    time: ColumnName = None
    """The column of dates or numeric times, or several such as Date,Time. Default: time, timestamp or date."""
    type: ColumnName = None
    """The column of event types. Default: type, if it exists."""
    src_type: str | None = Field(default=None, min_length=1)
    """The node type of every source, such as user. Use the same name for both endpoints if there is one node type."""
    dst_type: str | None = Field(default=None, min_length=1)
    """The node type of every destination, such as item."""
    src_type_column: ColumnName = None
    """The column of source node types. Default: src_type, if it exists."""
    dst_type_column: ColumnName = None
    """The column of destination node types. Default: dst_type, if it exists."""
    features: tuple[str, ...] = ()
    """The columns to use as event features. No others are used."""
    categorical: tuple[str, ...] = ()
    """Features to treat as categorical although their values are numbers."""
    time_format: str | None = None
    """A strptime format such as %d/%m/%Y for ambiguous dates, `number`, or `serial` for spreadsheet dates."""
    time_zone: str | None = None
    """The zone of the calendar and of times without an offset, such as Europe/London. Default: that of the times."""
    format: EventFormat | None = None
    """A public dataset layout that the file's header or name does not identify. `table` disables detection."""
    undirected: bool | None = None
    """Events have no direction, so a pair has one score. Default: false, unless the source is an undirected graph."""

    @field_validator("features", "categorical", mode="before")
    @classmethod
    def _coerce_names(cls, names: object) -> object:
        names = (names,) if isinstance(names, str | int) else names
        return tuple(map(_stringify_position, names)) if isinstance(names, list | tuple) else names


class _TextKeywords(TypedDict, total=False):
    encoding: str | None
    decimal: Literal[".", ","] | None
    delimiter: str | None
    skip_rows: int | None
    quoting: bool | None
    id_format: Literal["text", "number"] | None
    missing_ids: Sequence[str | int] | str | int


class EventOptions(_TextKeywords, total=False):
    """The fields of `EventColumns` as keyword arguments, for editors and type checkers."""

    src: ColumnKey
    dst: ColumnKey
    time: ColumnKey
    type: str | int | None
    src_type: str | None
    dst_type: str | None
    src_type_column: str | int | None
    dst_type_column: str | int | None
    features: Sequence[str]
    categorical: Sequence[str]
    time_format: str | None
    time_zone: str | None
    format: EventFormat | None
    undirected: bool | None


class Clock(Settings):
    """The epoch and resolution of int64 times, which count ticks."""

    kind: Literal["date", "number"]
    """Dates count from 1970 in UTC. Numbers keep the origin and unit of the input."""
    decimals: int = 0
    """A tick is 10 ** -decimals of a second (for dates, always 9) or of the input's unit."""
    time_format: str | None = None
    """The strptime format that the user passed."""
    date_order: DateOrder | None = None
    """How dates such as 03/04/2024 were parsed, so that later tables are parsed the same way."""
    unit: EpochUnit | None = None
    """The unit of numbers in the range of Unix times. Later tables may then use dates, or another unit."""
    serial_days: bool = False
    """Whether the dates were spreadsheet serial numbers."""
    compact_format: str | None = None
    """The format of dates that were integers, such as %Y%m for 201501."""
    zone: str = "UTC"
    """The IANA name or UTC offset of the zone in which days begin and times are printed."""
    offsets: Literal["optional", "required", "forbidden"] = "optional"
    """Whether later dates need a UTC offset. It is `optional` if `zone` is known to apply to dates without one."""

    @property
    def has_calendar(self) -> bool:
        return self.kind == "date" or self.unit is not None

    @property
    def ticks_per_second(self) -> int:
        """Numbers of unknown unit are assumed to be seconds."""
        return self.ticks_per_unit * UNITS_PER_SECOND[self.unit or "s"]

    @property
    def ticks_per_unit(self) -> int:
        """Ticks per second for dates, and per input unit for numbers."""
        return int(10**self.decimals)

    def format_summary(self) -> str:
        zone = f", time zone {self.zone}" * (self.zone != "UTC")
        if self.kind == "date":
            return "dates" + {"d": ", day first", "m": ", month first"}.get((self.date_order or "y")[0], "") + zone
        numbers = f"numbers to {self.decimals} decimals" if self.decimals else "whole numbers"
        return f"{numbers}, Unix time in {self.unit}{zone}" if self.unit else numbers


DATE_CLOCK = Clock(kind="date", decimals=9)


class EventSchema(Settings):
    """Everything that was inferred from an event table. A model stores it to read later tables the same way."""

    columns: Annotated[EventColumns, _default_to_text("id_format")]
    """With the table's own column names. Each endpoint has either a constant node type or a node type column."""
    clock: Clock
    node_types: tuple[str, ...]
    numeric_features: tuple[str, ...] = ()
    categorical_features: tuple[str, ...] = ()
    numeric_node_features: tuple[str, ...] = ()
    categorical_node_features: tuple[str, ...] = ()
    decimal_ids: bool = False
    """Whether `2.0` is a distinct id, as in a table that also has `2.1`, rather than `2` exported as a float."""

    @field_validator("columns")
    @classmethod
    def _default_to_directed(cls, columns: EventColumns) -> EventColumns:
        return columns.model_copy(update={"undirected": bool(columns.undirected)})

    def describe(self) -> str:
        """A one-line summary of what was inferred."""
        columns = self.columns
        parts = [
            *_describe_format(columns.format),
            f"source {columns.src!r} ({columns.src_type or f'typed by {columns.src_type_column!r}'})",
            f"destination {columns.dst!r} ({columns.dst_type or f'typed by {columns.dst_type_column!r}'})",
            f"time {columns.time!r} ({self.clock.format_summary()})",
            f"event type {columns.type!r}" if columns.type else "one event type",
            *(["undirected"] if columns.undirected else []),
        ]
        for title, numeric, categorical in (
            ("features", self.numeric_features, self.categorical_features),
            ("node features", self.numeric_node_features, self.categorical_node_features),
        ):
            names = [f"{name!r} (numeric)" for name in numeric] + [f"{name!r} (categorical)" for name in categorical]
            if names:
                parts.append(f"{title} {', '.join(names[:8])}" + f" and {len(names) - 8} more" * (len(names) > 8))
        return "; ".join(parts)


class SnapshotColumns(TextOptions):
    """The column mapping and time step for tables of readings and edges. Unset options are inferred."""

    node: ColumnName = None
    """The readings' column of node ids, or several such as Province,Country. Default: node, node_id or id."""
    time: ColumnName = None
    """The readings' column of dates or numeric times, or several such as Year,Month. Default: as for events."""
    src: ColumnName = None
    """The edges' column of source ids. Default: src, source, from or sender."""
    dst: ColumnName = None
    """The edges' column of destination ids. Default: dst, target, to or receiver."""
    weight: ColumnName = None
    """The edges' column of weights. Default: weight, if it exists."""
    edge_time: ColumnName = None
    """The edges' column of times. Default: time, timestamp or date; without one, the graph is static."""
    every: str | None = None
    """The duration of a snapshot: 5min, 1h, 1d, 1bd, 1w, 1mo, 1q, 1y, or a number. Default: the readings' step."""
    undirected: bool = False
    """Add the reverse of every edge."""
    time_format: str | None = None
    """A strptime format such as %d/%m/%Y for ambiguous dates, `number`, or `serial` for spreadsheet dates."""
    time_zone: str | None = None
    """The zone of the calendar and of times without an offset, such as Europe/London. Default: that of the times."""
    format: SnapshotFormat | None = None
    """`wide` for readings with one column per node, or the public dataset layout of the edges."""
    start: str | None = None
    """The date of the first row, for readings without times. `every` is then the interval between rows."""
    missing: float | None = None
    """A sentinel value for missing readings, such as 0 or -999."""
    label_format: Literal["text", "normalized"] | None = None
    """`normalized` ignores case and spaces in labels and skips NA, as the default does. `text` keeps them verbatim."""

    @field_validator("every", "start", mode="before")
    @classmethod
    def _stringify_value(cls, value: object) -> object:
        return str(value) if isinstance(value, Real | date) else value


class SnapshotOptions(_TextKeywords, total=False):
    """The fields of `SnapshotColumns` as keyword arguments, for editors and type checkers."""

    node: ColumnKey
    time: ColumnKey
    src: ColumnKey
    dst: ColumnKey
    weight: str | int | None
    edge_time: ColumnKey
    every: str | float | None
    undirected: bool
    time_format: str | None
    time_zone: str | None
    format: SnapshotFormat | None
    start: str | date | None
    missing: float | None
    label_format: Literal["text", "normalized"] | None


class SnapshotSchema(Settings):
    """Everything that was inferred while building snapshots. A model stores it to read later tables the same way."""

    columns: Annotated[SnapshotColumns, _default_to_text("id_format", "label_format")]
    """With the tables' own column names, and None for absent columns. `every` is as the user passed it."""
    clock: Clock
    step: str
    """The duration of a snapshot, explicit or inferred, for display."""
    decimal_ids: bool = False
    """As in `EventSchema`."""
    events: EventSchema | None = None
    """If the snapshots were aggregated from events, the schema of those."""

    def describe(self) -> str:
        """A one-line summary of what was inferred."""
        columns, parts = self.columns, _describe_format(self.columns.format)
        if columns.node is not None:
            parts.append(f"readings by node {columns.node!r} and time {columns.time!r}")
        if columns.src is None:
            parts.append("no edges")
        else:
            parts.append(
                f"{'undirected' if columns.undirected else 'directed'} edges from {columns.src!r} to {columns.dst!r}, "
                + (f"weighted by {columns.weight!r}, " if columns.weight else "each row of weight 1, ")
                + (f"dated by {columns.edge_time!r}" if columns.edge_time else "static")
            )
        return "; ".join([*parts, f"a snapshot every {self.step} (times are {self.clock.format_summary()})"])


def _describe_format(name: str | None) -> list[str]:
    return [] if name in (None, "table") else [f"{name} format"]
