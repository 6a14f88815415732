"""Detection of node features that are the labels themselves, as when one table holds both.

Such a column would give a perfect test accuracy, and be useless for the nodes without a label.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from graphtide.data.snapshots import Snapshots
from graphtide.io.names import normalize_name

_MIN_AGREEMENT = 0.9  # below 1, because the spellings of labels are normalized and those of features are not


def drop_label_copies(
    graphs: Sequence[Snapshots], labels: Sequence[pd.Series[str]], label_name: object
) -> tuple[list[Snapshots], tuple[str, ...]]:
    """Return the graphs without those columns, and the names of the columns."""
    label_names = {"label", "class", normalize_name(str(label_name))}
    pairs, results = zip(graphs, labels, strict=True), []
    copies = {name for graph, series in pairs for name in _find_label_copies(graph, series, label_names)}
    for graph in graphs:
        if copies and (features := graph.node_features) is not None:
            names = [name for name in features.columns if name not in copies]
            graph = replace(graph, node_features=features.select_columns(names) if names else None)
        results.append(graph)
    return results, tuple(sorted(copies))


def _find_label_copies(graph: Snapshots, labels: pd.Series[str], label_names: set[str]) -> Iterator[str]:
    """A copy agrees with the labels, and either has one of `label_names` or is missing for the unlabeled nodes."""
    if (features := graph.node_features) is None:
        return
    labels = labels.reindex(features.nodes).reset_index(drop=True)
    if not (is_labeled := labels.notna()).any():
        return
    nullable = set(features.numbers.indices[np.isnan(features.numbers.data)].tolist())
    columns = {
        name: pd.Series(features.numbers[:, [index]].toarray().ravel())
        for index, name in enumerate(features.numeric_columns)
        if index in nullable or normalize_name(name) in label_names
    }
    numeric_labels = pd.to_numeric(labels.str.lower().replace({"true": "1", "false": "0"}), errors="coerce")
    for name, values in (*columns.items(), *features.strings.items()):
        is_equal = values == numeric_labels if name in columns else values.str.lower() == labels.str.lower()
        is_only_for_labeled = not is_labeled.all() and values[~is_labeled].isna().mean() >= _MIN_AGREEMENT
        is_suspect = is_only_for_labeled or normalize_name(str(name)) in label_names
        if is_suspect and is_equal[is_labeled].mean() >= _MIN_AGREEMENT:
            yield str(name)
