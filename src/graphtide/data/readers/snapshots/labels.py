"""Reading of node class labels."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from graphtide.data.node_index import build_node_index, has_decimal_ids
from graphtide.data.readers.ids import encode_column
from graphtide.data.readers.node_tables import NODE_SPEC, TYPE_SPEC, index_node_rows
from graphtide.data.readers.rows import RowSet, load_rows
from graphtide.data.readers.snapshots.array_sources import is_array_source, open_array_labels
from graphtide.data.readers.sources import Source
from graphtide.data.schema import SnapshotColumns
from graphtide.errors import InputError, format_option
from graphtide.io.arrays import match_regex, to_mask, to_strings
from graphtide.io.formats.header import TOTAL_LABEL, HeaderHint
from graphtide.io.numbers import NULL_MARKERS, PLAIN_NUMBER
from graphtide.io.resolver import ColumnSpec, resolve_columns
from graphtide.io.sources import open_table, split_sources
from graphtide.io.table import ArrayTable, Table, is_array_like

type LabelSource = Source | Mapping[Any, Any] | pd.Series[Any]


def read_node_labels(
    source: LabelSource,
    nodes: pd.MultiIndex,
    *,
    node: str | None = None,
    label: str | None = None,
    options: SnapshotColumns | None = None,
    classes: Collection[str] = (),
) -> pd.Series[str]:
    """String labels, indexed and sorted by (type, id). They may include nodes that are not in `nodes`.

    Args:
        source: A table with node and label columns, and a `type` column if `nodes` has several types. Or a dict
            or a Series that maps id, or (type, id), to label.
        nodes: The graph's nodes.
        node: The column of ids. Default: node, node_id or id.
        label: The column of labels. Default: label or class.
        options: The options with which the graph was read, for the formats of files, ids and labels.
        classes: A model's classes, whose spelling replaces that of equivalent labels.
    """
    options = options or SnapshotColumns()
    is_typed = len(nodes.unique("type")) > 1
    is_label_dict = isinstance(source, Mapping) and not (source and all(map(is_array_like, source.values())))
    if isinstance(source, Mapping | pd.Series) and (is_label_dict or isinstance(source, pd.Series)):
        source, node, label = _convert_label_mapping(source, is_typed), None, None
        is_typed = "type" in source
    specs = {
        "node": NODE_SPEC._replace(option="label_node", name=node),
        "label": ColumnSpec("label", "label_column", label, ["label", "class"]),
    }
    hint = HeaderHint([name for spec in specs.values() for name in (spec.name, *spec.default_names) if name])
    tables = [table for item in split_sources(source) for table in _open_label_tables(item, hint, options, node)]
    type_spec = {"type": TYPE_SPEC} if is_typed else {}
    indices = [resolve_columns(table, specs) | resolve_columns(table, type_spec, from_schema=True) for table in tables]
    rows = load_rows(tables, indices)
    rows.drop_nulls("label")
    rows.drop_rows(match_regex(to_strings(rows["label"].values), "#N/A"))  # A failed spreadsheet lookup.
    if any(table.ends_in_total for table in tables):  # The total's count would be read as a class.
        ids = to_strings(rows["node"].values)
        is_known = pd.Index(ids.to_pandas()).isin(nodes.get_level_values("id"))
        rows.drop_rows(match_regex(ids, TOTAL_LABEL.pattern) & ~is_known)
    if options.label_format != "text":
        _drop_null_markers(rows, options)
    if not len(rows):
        raise InputError(f"{tables[0].name} has no labels. Label at least one node.")
    index, codes = index_node_rows(rows, nodes, str(nodes[0][0]), has_decimal_ids(nodes), tables[0].name, options)
    class_codes, names = encode_column(rows["label"])
    row_labels = pd.Series(names.take(class_codes), dtype="str")
    if options.label_format != "text":
        row_labels = _unify_spellings(row_labels, classes)
    labels = row_labels.to_numpy()[np.unique(codes, return_index=True)[1]]
    rows["node"].raise_if_any(row_labels.to_numpy() != labels[codes], "has another label in an earlier row. Keep one.")
    return pd.Series(labels, build_node_index(index.to_frame(index=False)), dtype="str", name="label").sort_index()


def _drop_null_markers(rows: RowSet, options: SnapshotColumns) -> None:
    """`None`, `-` and `?` are missing only among numeric labels, because they are plausible class names."""
    labels = to_strings(rows["label"].values)
    is_marker = to_mask(pc.is_in(labels, NULL_MARKERS))
    if not (is_marker | match_regex(labels, PLAIN_NUMBER)).all():
        is_marker &= ~match_regex(labels, r"none|-|\?")
        if options.label_format is None and (is_marker | match_regex(labels, "(?-i:[A-Z]{2,5})")).all():
            rows["label"].raise_if_any(
                match_regex(labels, "(?-i:NA)"),
                f"could be a missing label, or a code like the others. Train with "
                f"{format_option('label_format', 'normalized')} to skip it, or {format_option('label_format', 'text')} "
                "to keep it as a class.",
            )
    rows.drop_rows(is_marker)


def _unify_spellings(labels: pd.Series[str], classes: Collection[str]) -> pd.Series[str]:
    """Replace labels that differ only in case or spaces by the spelling in `classes`, or else the most frequent."""
    counts = labels.value_counts().sort_index().sort_values(kind="stable")
    keys = {name: "".join(name.casefold().split()) for name in (*counts.index, *classes)}
    spellings = {keys[name]: name for name in (*counts.index, *classes)}
    return labels.map({name: spellings[key] for name, key in keys.items()})


def _open_label_tables(source: Any, hint: HeaderHint, options: SnapshotColumns, node: str | None) -> list[Table]:
    if is_array_source(source):
        return [open_array_labels(source)]
    table = open_table(source, hint, options)
    is_contact_list = options.format == "sociopatterns" and not table.has_header and len(table.header) == 5
    if not is_contact_list or node is not None:
        return [table]
    endpoints = table.read_all()[1:]  # src, dst, src_label, dst_label
    return [ArrayTable(["node", "label"], endpoints[side::2], table.name, table.locate_row) for side in (0, 1)]


def _convert_label_mapping(labels: Mapping[Any, Any] | pd.Series[Any], is_typed: bool) -> pd.DataFrame:
    # With dtype object, pandas does not upcast integer ids or labels to float.
    keys, values = list(labels.keys()), pd.Series([value for _, value in labels.items()], dtype=object)
    if keys and all(isinstance(key, tuple) and len(key) == 2 for key in keys):
        return pd.DataFrame(keys, columns=["type", "node"], dtype=object).assign(label=values)
    if is_typed:
        raise InputError("The graph has several node types, so key each label by (type, id).")
    return pd.DataFrame({"node": pd.Series(keys, dtype=object), "label": values})
