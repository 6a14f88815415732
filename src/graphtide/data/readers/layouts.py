"""Layouts of public event and edge datasets. Each layout sets a table's header and default options."""

import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphtide.data.readers.sources import Source, adapt_graph_object, get_feature_names
from graphtide.data.schema import DEFAULT_NODE_TYPE, EventColumns, SnapshotColumns
from graphtide.errors import InputError, format_option
from graphtide.io.arrays import normalize_column
from graphtide.io.blocks import map_column_blocks
from graphtide.io.column import Column
from graphtide.io.compression import get_uncompressed_name
from graphtide.io.formats.delimited import CsvTable
from graphtide.io.formats.header import WHITESPACE, HeaderHint
from graphtide.io.names import is_position, normalize_name
from graphtide.io.numbers import parse_numbers
from graphtide.io.sources import open_table, split_sources
from graphtide.io.table import ArrayTable, DerivedTable, Table

FILE_COLUMN = "file"
HEADERLESS_LAYOUTS = ("snap", "konect", "movielens", "sociopatterns")
_JODIE_HEADER = ["user_id", "item_id", "timestamp", "state_label", "comma_separated_list_of_features"]
_DYGLIB_HEADER = ["u", "i", "ts", "label", "idx"]
_RECBOLE_FIELD = re.compile(r"(.+):(?:token|float)(?:_seq)?")
_SNAP_NAME = re.compile(r"sx-|soc-sign-|collegemsg|email-eu-core-temporal|wiki-talk-temporal")
_SNAP_COMMENT = re.compile(r"#.*\b(FromNodeId|Nodes:)")
_KONECT_FIRST_LINE = re.compile(r"%\s*(sym|asym|bip)\b(.*)")

type _Options = EventColumns | SnapshotColumns


def open_event_tables(
    source: Source, expected: Collection[str], options: _Options, *, from_schema: bool = False
) -> list[Table]:
    """Open tables of events or edges in the layout `options.format`, or else in the one that is detected."""
    hint = HeaderHint([*expected, "1"] if options.format in HEADERLESS_LAYOUTS else expected)
    tables, sources = [], split_sources(source)
    for item in sources:
        table = open_table(adapt_graph_object(item), hint, options)
        if isinstance(table, CsvTable):
            lines = table.sample_lines
            if table.delimiter == "\t" and _KONECT_FIRST_LINE.match(lines[0]) and " " in lines[-1].strip():
                # KONECT mixes spaces and tabs within a row.
                table = open_table(item, hint, options.model_copy(update={"delimiter": WHITESPACE}))
        if isinstance(table, CsvTable):
            if from_schema and options.skip_rows and not table.has_header:
                _check_skipped_lines(table, open_table(item, hint, options.model_copy(update={"skip_rows": None})))
            table = _apply_layout(table, options, from_schema, len(sources))
        tables.append(table)
    return tables


def apply_layout_defaults(columns: EventColumns, table: Table) -> EventColumns:
    """Fill the unset options of `columns` from `table.defaults`."""
    defaults = {key: value for key, value in table.defaults.items() if key in EventColumns.model_fields}
    has_types = columns.src_type or columns.dst_type or columns.src_type_column or columns.dst_type_column
    is_default_src = columns.src in (None, *table.header[:1], defaults.get("src"))
    is_default_dst = columns.dst in (None, *table.header[1:2], defaults.get("dst"))
    if has_types or not (is_default_src and is_default_dst):
        defaults = {key: value for key, value in defaults.items() if key not in ("src_type", "dst_type")}
    return columns.model_copy(update={key: defaults[key] for key in defaults if getattr(columns, key) in (None, ())})


def _check_skipped_lines(table: Table, unskipped: Table) -> None:
    """A later file without a header may lack the training file's preamble, so that `skip_rows` would drop events."""
    if not unskipped.has_header and unskipped.header == table.header and unskipped.sample_rows != table.sample_rows:
        raise InputError(
            f"{table.name} starts with data rows, which the model's {format_option('skip_rows')} would drop. "
            "Add a header as the first line."
        )


def _apply_layout(table: CsvTable, options: _Options, from_schema: bool, file_count: int) -> Table:
    name = options.format if options.format in (*LAYOUTS, "table") else _detect_layout(table, options)
    is_headerless = not table.has_header
    result: Table = table
    # A header overrides the schema's layout, so a model also accepts plain tables.
    applies = is_headerless if name in HEADERLESS_LAYOUTS else not from_schema or _detect_by_header(table) == name
    if name in LAYOUTS and applies:
        result = LAYOUTS[name](table)
        result.defaults = {**result.defaults, "format": name}
        if name == "snap" and options.format is None and not _is_labeled_as_snap(table):
            result.defaults |= {"is_guessed": True}  # Three integers could also be user, item and time.
    is_stack_exchange = file_count > 1 and not from_schema and name == "snap" and table.path.name.startswith("sx-")
    if is_headerless and isinstance(options, EventColumns) and (is_stack_exchange or options.type == FILE_COLUMN):
        return _add_file_column(result, table.path)
    return result


def _detect_layout(table: CsvTable, options: _Options) -> str | None:
    if table.has_header:
        layout = _detect_by_header(table)
        names_raw_field = layout == "recbole" and {options.src, options.dst, options.time} & set(table.header)
        return None if names_raw_field or (layout == "dyglib" and options.src) else layout
    if is_position(options.src) or is_position(options.dst):
        return None
    name, width = get_uncompressed_name(table.path), len(table.header)
    if _KONECT_FIRST_LINE.match(table.sample_lines[0]):
        return "konect"
    if width == 4 and re.fullmatch(r"u\.data|u[1-5ab]\.(base|test)", name):
        return "movielens"
    if (name.startswith("sx-") and width == 3) or (name.startswith("soc-sign-") and width == 4):
        return "snap"
    ends_in_unix_time = all(re.fullmatch(r"\d{1,8} \d{1,8} \d{9,10}", " ".join(row)) for row in table.sample_rows)
    return "snap" if name.endswith(".txt") and table.delimiter.isspace() and ends_in_unix_time else None


def _is_labeled_as_snap(table: CsvTable) -> bool:
    return bool(_SNAP_NAME.match(table.path.name.lower()) or any(map(_SNAP_COMMENT.match, table.sample_lines)))


def _detect_by_header(table: Table) -> str | None:
    if all(map(_RECBOLE_FIELD.fullmatch, table.header)):
        return "recbole"
    names = list(map(normalize_name, table.header))
    if names == list(map(normalize_name, _JODIE_HEADER)):
        return "jodie"
    return "dyglib" if names[-5:] == _DYGLIB_HEADER and len(names) <= 6 else None


def _assign_header(table: CsvTable, layout: str, *headers: str, **defaults: object) -> Table:
    """Assign the one of `headers` that has the table's column count."""
    for header in map(str.split, headers):
        if len(header) == len(table.header):
            table.set_header(header)
            table.defaults = defaults
            return table
    example = " ".join(format_option(role, position) for role, position in (("src", 1), ("dst", 2), ("time", 4)))
    raise InputError(
        f"{table.name} has {len(table.header)} columns, but the {layout} format has {headers[0].replace(' ', ', ')}. "
        f"Add a header, or train with columns by position, as in {example}."
    )


def _apply_konect(table: CsvTable) -> Table:
    match = _KONECT_FIRST_LINE.match(table.sample_lines[0])
    graph_type, weight_type = match.groups() if match else ("", "")
    defaults = {"src_type": "left", "dst_type": "right"} if graph_type == "bip" else {"undirected": graph_type == "sym"}
    _assign_header(table, "konect", "src dst weight time", "src dst weight", "src dst", **defaults)
    if not graph_type and len(table.header) > 2:
        raise InputError(f"{table.name} does not start with % sym, % asym or % bip, as KONECT files do. Add that line.")
    if "dynamic" not in weight_type + table.path.name or "weight" not in table.header:
        return table

    def read_columns(indices: Sequence[int]) -> list[pa.ChunkedArray]:
        """An edge removal gets null endpoints, so that it is dropped and counted."""
        columns = table.read_all()
        weights = parse_numbers(Column("weight", normalize_column(columns[2]), table.locate_row))
        for index in (0, 1):
            columns[index] = map_column_blocks(
                lambda ids, weight: pc.if_else(weight == -1, None, ids), columns[index], weights
            )
        return [columns[index] for index in indices]

    return DerivedTable(table, table.header, read_columns)


def _apply_jodie(table: CsvTable) -> Table:
    features = get_feature_names(len(table.sample_rows[0]) - 4 if table.sample_rows else 0)
    table.set_header([*_JODIE_HEADER[:4], *features])
    table.defaults = {"src_type": "user", "dst_type": "item", "features": features}
    return table


def _apply_recbole(table: CsvTable) -> Table:
    table.set_header([_RECBOLE_FIELD.sub(r"\1", name) for name in table.header])
    if {"user_id", "item_id"} <= set(table.header):
        table.defaults = {"src": "user_id", "dst": "item_id", "src_type": "user", "dst_type": "item"}
    return table


def _apply_dyglib(table: CsvTable) -> Table:
    if _detect_by_header(table) != "dyglib":
        raise InputError(f"{table.name} lacks DyGLib's header ,u,i,ts,label,idx. Check {format_option('format')}.")
    if not table.path.is_file():
        raise InputError(f"{table.name} has its features in .npy files, which cannot be zipped. Extract the archive.")
    stem = re.sub(r"\.csv(\.\w+)?$", "", table.path.name)
    event_matrix, node_matrix = (_load_matrix(table.path.with_name(stem + end)) for end in (".npy", "_node.npy"))
    width, features = len(table.header), get_feature_names(event_matrix.shape[1])
    table.defaults = {"src": "u", "dst": "i", "time": "ts", "features": features}
    table.defaults |= {"src_type": DEFAULT_NODE_TYPE, "dst_type": DEFAULT_NODE_TYPE}
    if node_matrix.shape[1]:
        header, ids = ["node", *get_feature_names(node_matrix.shape[1])], np.arange(1, len(node_matrix))
        table.defaults["node_table"] = ArrayTable(header, [ids, *node_matrix[1:].T], f"{stem}_node.npy")

    def read_columns(indices: Sequence[int]) -> list[pa.ChunkedArray]:
        columns = table.read_all()
        if max(indices) >= width:
            index_column = Column("idx", normalize_column(columns[-1]), table.locate_row)
            rows = parse_numbers(index_column)
            problem = f"has no row in {stem}.npy. Use files from the same dataset."
            index_column.raise_if_any((rows < 1) | (rows >= len(event_matrix)), problem)
            matrix = event_matrix[np.nan_to_num(rows).astype(np.intp)]
            columns += [pa.chunked_array([pa.array(values, mask=np.isnan(rows))]) for values in matrix.T]
        return [columns[index] for index in indices]

    return DerivedTable(table, [*table.header, *features], read_columns)


LAYOUTS: dict[str, Callable[[CsvTable], Table]] = {
    "snap": lambda table: _assign_header(table, "snap", "src dst time", "src dst rating time", "src dst"),
    "konect": _apply_konect,
    "jodie": _apply_jodie,
    "dyglib": _apply_dyglib,
    "recbole": _apply_recbole,
    "movielens": lambda table: _assign_header(
        table, "movielens", "user item rating time", "user item", src_type="user", dst_type="item"
    ),
    "sociopatterns": lambda table: _assign_header(
        table, "sociopatterns", "time src dst src_label dst_label", "time src dst", "src dst", undirected=True
    ),
}


def _add_file_column(table: Table, path: Path) -> Table:
    """Add a constant column with the last part of the file name: a2q for sx-superuser-a2q.txt.gz."""
    value, width = pa.scalar(path.name.split(".")[0].rsplit("-", 1)[-1]), len(table.header)

    def read_columns(indices: Sequence[int]) -> list[pa.ChunkedArray]:
        base_indices = [index for index in indices if index < width] or [0]
        columns = dict(zip(base_indices, table.read_columns(base_indices), strict=True))
        columns[width] = map_column_blocks(
            lambda block: pc.if_else(pc.is_valid(block), value, None), columns[base_indices[0]]
        )
        return [columns[index] for index in indices]

    derived = DerivedTable(table, [*table.header, FILE_COLUMN], read_columns)
    derived.defaults = {**table.defaults, "type": FILE_COLUMN}
    return derived


def _load_matrix(path: Path) -> NDArray[Any]:
    """Return an empty matrix if the file is absent or all zeros, which is DyGLib's placeholder for no features."""
    if not path.is_file():
        return np.empty((0, 0))
    try:
        matrix = np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read {path}: {error}. Replace or remove the file.") from None
    if getattr(matrix, "ndim", 0) != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(f"{path} is not a numeric matrix. Replace or remove the file.")
    return np.asarray(matrix) if matrix.any() else np.empty((0, 0))
