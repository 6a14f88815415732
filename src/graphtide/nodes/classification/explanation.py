"""Explanation of one node's class by occlusion.

Each occlusion is a copy of the node that lacks one input or one neighbor. The copies read the node's neighbors, but no
node reads them, so a single forward pass predicts them all.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel
from scipy import sparse
from scipy.special import logsumexp

from graphtide.data.edges import Edges
from graphtide.data.snapshots import Snapshots
from graphtide.nodes.classification.adjacency import Adjacency
from graphtide.nodes.classification.encoding import ClassificationEncoding
from graphtide.nodes.classification.inputs import READING_STATISTICS, GraphInputs
from graphtide.nodes.classification.model import ClassificationModel
from graphtide.nodes.classification.propagation import UNLABELED
from graphtide.nodes.settings import ClassSettings
from graphtide.nodes.snapshot_utils import format_nodes
from graphtide.reporting.base import Renderable
from graphtide.reporting.document import Document, Section, Table
from graphtide.runtime.jit import IntArray

_MAX_CANDIDATES, _MAX_LISTED = 200, 10
_MIN_EFFECT = 1e-4


class ClassInputEffect(BaseModel, frozen=True):
    input: str
    effect: float
    """The log-odds of the class, minus those with this input at its neutral value."""


class ClassNeighborEffect(BaseModel, frozen=True):
    node: str
    label: str | None
    """The neighbor's stored label, or else its predicted class. None if its node type is not classified."""
    is_labeled: bool
    effect: float
    """The log-odds of the class, minus those without the edges to this neighbor."""


class ClassExplanation(Renderable, frozen=True):
    """The inputs and the neighbors behind one node's class, by decreasing absolute effect."""

    node: str
    label: str
    """The explained class."""
    probability: float
    stored_label: str | None
    """If the node has one, it is masked for this explanation."""
    inputs: list[ClassInputEffect]
    neighbors: list[ClassNeighborEffect]

    def build_document(self) -> Document:
        summary = [f"Node {self.node!r} has the class {self.label!r} with probability {self.probability:.3f}."]
        if self.stored_label is not None:
            summary.append(f"Its stored label {self.stored_label!r} is masked, but the model was trained on it.")
        inputs = Table(["input", "effect"], [(row.input, row.effect) for row in self.inputs])
        neighbors = Table(
            ["neighbor", "class", "labeled", "effect"],
            [(row.node, row.label, "yes" if row.is_labeled else "no", row.effect) for row in self.neighbors],
        )
        description = (
            "An effect is the log-odds of the class, minus those without that input. Effects are not additive."
        )
        sections = [
            Section("Inputs", [description], [inputs] * bool(self.inputs)),
            Section("Neighbors", tables=[neighbors] * bool(self.neighbors)),
        ]
        return Document(sections, "Class explanation", summary)


class _Occlusion(NamedTuple):
    """What one copy lacks. The default is a complete copy."""

    name: str = ""
    feature_columns: slice = slice(0)
    reading_column: int | None = None
    structure: bool = False
    neighbor: int | None = None


def explain_class(
    model: ClassificationModel, graph: Snapshots, node: int, class_index: int | None, settings: ClassSettings
) -> ClassExplanation:
    """Explain `class_index`, or by default the predicted class."""
    classes, inputs = model.encoding.classes, GraphInputs.from_snapshots([graph], model.encoding)
    labels = model.encoding.encode_labels(model.labels, graph.nodes)
    stored_label, labels[node] = labels[node], UNLABELED
    prediction = model.predict(inputs, labels, settings)
    class_index = int(prediction.logits[node].argmax()) if class_index is None else class_index

    occlusions = [_Occlusion(), *_list_occlusions(inputs, node, model.encoding)]
    padded_labels = np.append(labels, np.full(len(occlusions), UNLABELED))
    logits = model.predict(_append_copies(inputs, node, occlusions), padded_labels, settings).logits[len(labels) :]
    log_odds = logits[:, class_index] - logsumexp(np.delete(logits, class_index, 1), 1)
    effects, ids = log_odds[0] - log_odds, format_nodes(graph.nodes)
    input_effects, neighbor_effects, is_classified = [], [], model.encoding.has_labeled_type(graph.nodes)
    for index in np.argsort(-np.abs(effects), kind="stable")[: (np.abs(effects) >= _MIN_EFFECT).sum()]:
        if (neighbor := occlusions[index].neighbor) is None:
            input_effects.append(ClassInputEffect(input=occlusions[index].name, effect=effects[index]))
            continue
        is_labeled = labels[neighbor] != UNLABELED
        label = classes[labels[neighbor] if is_labeled else prediction.logits[neighbor].argmax()]
        neighbor_effects.append(
            ClassNeighborEffect(
                node=ids[neighbor],
                label=label if is_classified[neighbor] else None,
                is_labeled=is_labeled,
                effect=effects[index],
            )
        )
    return ClassExplanation(
        node=ids[node],
        label=classes[class_index],
        probability=prediction.probabilities[node, class_index],
        stored_label=None if stored_label == UNLABELED else classes[stored_label],
        inputs=input_effects[:_MAX_LISTED],
        neighbors=neighbor_effects[:_MAX_LISTED],
    )


def _list_occlusions(inputs: GraphInputs, node: int, encoding: ClassificationEncoding) -> Iterator[_Occlusion]:
    """The candidates are the node's largest features and its heaviest edges."""
    names, statistic_count = encoding.features.names if encoding.features else [], len(READING_STATISTICS)
    for column in _find_largest_columns(inputs.features[[node]][:, : len(names)]):
        yield _Occlusion(names[column], slice(column, column + 1))
    for index, name in enumerate(encoding.scaler.columns):
        start = len(names) + index * statistic_count
        yield _Occlusion(f"readings of {name}", slice(start, start + statistic_count), index)
    yield _Occlusion("degree and times of activity", structure=True)
    for neighbor in _find_largest_columns(inputs.adjacency.undirected[[node]]):
        yield _Occlusion(neighbor=int(neighbor))


def _find_largest_columns(row: sparse.csr_array) -> IntArray:
    columns: IntArray = row.indices[np.argsort(-np.abs(row.data), kind="stable")[:_MAX_CANDIDATES]]
    return columns


def _append_copies(inputs: GraphInputs, node: int, occlusions: list[_Occlusion]) -> GraphInputs:
    first_copy, size = inputs.node_count, inputs.node_count + len(occlusions)
    rows = np.append(np.arange(first_copy), np.full(len(occlusions), node))
    features, structure = inputs.features[rows[first_copy:]].toarray(), inputs.structure[rows]
    window_features, reading_count = inputs.window_features[:, :, rows], inputs.window_features.shape[-1] // 2 - 1
    for index, occlusion in enumerate(occlusions):
        features[index, occlusion.feature_columns] = 0
        if occlusion.reading_column is not None:
            columns = [occlusion.reading_column, reading_count + occlusion.reading_column]
            window_features[:, :, first_copy + index, columns] = 0
        if occlusion.structure:
            structure[first_copy + index] = np.median(inputs.structure, 0)
            window_features[:, :, first_copy + index, -2:] = np.median(inputs.window_features[..., -2:], 2)
    removed = np.array([-1 if occlusion.neighbor is None else occlusion.neighbor for occlusion in occlusions])

    def append_rows(matrix: sparse.csr_array) -> sparse.csr_array:
        copies = matrix[rows[first_copy:]].tocoo()
        copies.data[copies.col == removed[copies.row]] = 0
        copies.eliminate_zeros()
        (matrix := sparse.vstack([matrix, copies], "csr")).resize(size, size)
        return matrix

    adjacency = inputs.adjacency
    return replace(
        inputs,
        node_count=size,
        features=sparse.vstack([inputs.features, sparse.csr_array(features)], "csr"),
        structure=structure,
        adjacency=Adjacency(*map(append_rows, (adjacency.incoming, adjacency.outgoing, adjacency.recent))),
        window_features=np.ascontiguousarray(window_features),
        window_edges=_append_incoming_edges(inputs.window_edges, node, first_copy, removed),
    )


def _append_incoming_edges(edges: Edges, node: int, first_copy: int, removed: IntArray) -> Edges:
    """Copy i gets the incoming edges of `node`, except those from `removed[i]`."""
    assert edges.offsets is not None
    incoming = np.flatnonzero(edges.dst == node)
    copies, indices = np.nonzero(edges.src[incoming] != removed[:, None])
    indices = np.append(np.arange(len(edges.src)), incoming[indices])
    dst = np.append(edges.dst, first_copy + copies).astype(np.int32)
    is_copied_loop = (edges.src[indices] == node) & (dst >= first_copy)
    src, order = np.where(is_copied_loop, dst, edges.src[indices]), np.argsort(indices, kind="stable")
    return Edges(src[order], dst[order], edges.weight[indices[order]], np.searchsorted(indices[order], edges.offsets))
