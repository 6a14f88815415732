"""`NodeClassifier`: the estimator that classifies nodes with a stacked ensemble and IDGNN."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

from graphtide.data.readers.snapshots.append import append_snapshots
from graphtide.data.readers.snapshots.labels import LabelSource, read_node_labels
from graphtide.data.readers.sources import Source
from graphtide.data.snapshot_files import load_snapshots, save_snapshots
from graphtide.data.snapshots import Snapshots
from graphtide.errors import InputError
from graphtide.estimator import ModelComponents
from graphtide.io.names import format_names
from graphtide.nodes.classification.encoding import ClassificationEncoding
from graphtide.nodes.classification.ensemble import Ensemble
from graphtide.nodes.classification.evaluation import evaluate_prediction
from graphtide.nodes.classification.explanation import ClassExplanation, explain_class
from graphtide.nodes.classification.fitting import MAX_DEFAULT_WINDOW, fit_model, update_model
from graphtide.nodes.classification.inputs import GraphInputs
from graphtide.nodes.classification.label_copies import drop_label_copies
from graphtide.nodes.classification.model import ClassificationModel
from graphtide.nodes.classification.propagation import UNLABELED, to_one_hot
from graphtide.nodes.classification.report import ClassificationReport, Evaluation
from graphtide.nodes.classification.splitting import Fold
from graphtide.nodes.estimator import NodeEstimator, find_file
from graphtide.nodes.settings import ClassSettings
from graphtide.nodes.snapshot_utils import build_node_columns, find_first_new_index, find_node, select_columns
from graphtide.nodes.time_outliers import check_time_outliers
from graphtide.runtime.threads import synchronize_calls

_FINGERPRINT_FILE_NAME = "update_fingerprints.txt"
_get_threadpool_controller = cache(ThreadpoolController)  # Its constructor scans the loaded libraries.


class NodeClassifier(NodeEstimator[ClassSettings, ClassificationModel, ClassificationReport]):
    """Predicts the class of every node of a dynamic graph from the labels of some nodes.

    Args:
        threads: The number of CPU threads. By default one per core, up to four.
        progress: Show progress on stderr.
        settings: Any field of `ClassSettings`, such as `window=8`.
    """

    KIND = "classes"
    _settings_type, _encoding_type, _report_type = ClassSettings, ClassificationEncoding, ClassificationReport

    @synchronize_calls
    def fit(
        self,
        snapshots: Snapshots | Sequence[Snapshots],
        labels: LabelSource | Sequence[LabelSource],
        features: str | Sequence[str] = (),
    ) -> Self:
        """Train from scratch on one dynamic graph, or on a list of graphs with a list of labels.

        Labels are a table with the columns `node` and `label`, or a mapping. Of the readings, only the columns in
        `features` are used. All node features of the snapshots are used.
        """
        inputs = snapshots if isinstance(snapshots, Sequence) else [snapshots]
        tables: Any = labels if isinstance(snapshots, Sequence) else [labels]
        names = [features] if isinstance(features, str) else list(dict.fromkeys(features))
        graphs = [select_columns(graph, names) for graph in inputs]
        for graph in inputs:
            check_time_outliers(graph, self.settings.window or MAX_DEFAULT_WINDOW)
        if not graphs or not isinstance(tables, list | tuple) or len(tables) != len(graphs):
            raise InputError("A list of graphs needs a list of labels of the same length, with a table for each.")
        label_series = [
            read_node_labels(table, graph.nodes, options=graph.schema.columns)
            for table, graph in zip(tables, graphs, strict=True)
        ]
        graphs, omitted = drop_label_copies(graphs, label_series, getattr(tables[0], "name", None))
        with self._activate_context():
            model = fit_model(graphs, label_series, self.settings, self._run)
        self._set_new_model(model._replace(report=model.report.model_copy(update={"omitted_features": omitted})))
        return self

    @synchronize_calls
    def partial_fit(
        self,
        labels: LabelSource | None = None,
        readings: Source | Snapshots | None = None,
        edges: Source | None = None,
        node_table: Source | None = None,
    ) -> Self:
        """Train incrementally on the stored labels and `labels`. The classes and the scaler are not refitted.

        A new label replaces the stored label of its node. The graph is as in `predict`, and replaces the stored one.
        """
        model, graph = self._model, self._read_graph(readings, edges, node_table)
        if isinstance(readings, Snapshots) and edges is None:
            graph = select_columns(graph, model.encoding.scaler.columns)
        elif len(graph) <= find_first_new_index(model.snapshots, graph) and graph.edges.offsets is not None:
            # The inputs add no snapshot, and their edges would erase stored ones.
            graph = self._read_graph(None, None, node_table)
        new_labels = model.labels.iloc[:0] if labels is None else self._read_labels(labels, graph)
        return self._update_model(update_model, graph, new_labels, self.settings)

    @synchronize_calls
    def predict(
        self, readings: Source | Snapshots | None = None, edges: Source | None = None, node_table: Source | None = None
    ) -> pd.DataFrame:
        """Return the columns `node`, `label` and a probability `p_<class>` per class. Stored labels are kept.

        Without arguments, the stored graph is classified. Tables extend that graph, and may add nodes.
        A `Snapshots` object is classified as a separate graph. Node types that had no labels are omitted.
        """
        model, graph = self._model, self._read_graph(readings, edges, node_table)
        encoding, labels = model.encoding, model.encoding.encode_labels(model.labels, graph.nodes)
        with self._activate_context():
            prediction = model.predict(GraphInputs.from_snapshots([graph], encoding), labels, self.settings)
        one_hot, is_output = to_one_hot(labels, len(encoding.classes)), encoding.has_labeled_type(graph.nodes)
        probabilities = np.where((labels != UNLABELED)[:, None], one_hot, prediction.probabilities)[is_output]
        columns = {f"p_{name}": column for name, column in zip(encoding.classes, probabilities.T, strict=True)}
        label = np.array(encoding.classes)[probabilities.argmax(1)]
        return pd.DataFrame({**build_node_columns(graph.nodes[is_output]), "label": label, **columns})

    @synchronize_calls
    def evaluate(
        self,
        labels: LabelSource,
        readings: Source | Snapshots | None = None,
        edges: Source | None = None,
        node_table: Source | None = None,
    ) -> Evaluation:
        """Evaluate on the nodes of `labels` that have no stored label. The graph is as in `predict`."""
        model, graph = self._model, self._read_graph(readings, edges, node_table)
        encoding, known = model.encoding, model.encoding.encode_labels(model.labels, graph.nodes)
        targets = encoding.encode_labels(self._read_labels(labels, graph), graph.nodes)
        targets[known != UNLABELED] = UNLABELED
        if (targets == UNLABELED).all():
            raise InputError("The model was trained on the labels of all these nodes. Give labels of other nodes.")
        with self._activate_context():
            inputs = GraphInputs.from_snapshots([graph], encoding)
            prediction = model.predict(inputs, known, self.settings)
        return evaluate_prediction(prediction, Fold(known, targets), inputs.adjacency, np.array(encoding.class_counts))

    @synchronize_calls
    def explain(
        self,
        node: str | int,
        readings: Source | Snapshots | None = None,
        edges: Source | None = None,
        node_table: Source | None = None,
        *,
        label: str | int | None = None,
        node_type: str | None = None,
    ) -> ClassExplanation:
        """Name the inputs and the neighbors behind the class of one node. The graph is as in `predict`.

        Args:
            label: The class to explain. By default the predicted one.
            node_type: Needed if nodes of several types have the id `node`.
        """
        classes, graph = self._model.encoding.classes, self._read_graph(readings, edges, node_table)
        if label is not None and str(label) not in classes:
            raise InputError(f"The model has no class {str(label)!r}. Its classes are {format_names(classes)}.")
        index, class_index = (
            find_node(graph.nodes, node, node_type),
            None if label is None else classes.index(str(label)),
        )
        if not self._model.encoding.has_labeled_type(graph.nodes)[index]:
            raise InputError(
                f"No node of the type {graph.nodes[index][0]!r} has a label, so {node!r} is not classified."
            )
        with self._activate_context():
            return explain_class(self._model, graph, index, class_index, self.settings)

    @contextmanager
    def _activate_context(self) -> Iterator[None]:
        """The ensemble runs its folds on torch's threads. BLAS threads would compete with those."""
        with super()._activate_context(), _get_threadpool_controller().limit(limits=1, user_api="blas"):
            yield

    def _read_graph(
        self, readings: Source | Snapshots | None, edges: Source | None, node_table: Source | None
    ) -> Snapshots:
        stored, encoding = self._model.snapshots, self._model.encoding
        window = min(len(stored), MAX_DEFAULT_WINDOW) if encoding.merges_snapshots else encoding.window
        if isinstance(readings, Snapshots) and edges is None:
            check_time_outliers(readings, window)
            if node_table is None:
                return readings
            if readings.node_features is None and stored.node_features is not None:
                # No rows, but the model's columns and dtypes.
                readings = replace(readings, node_features=stored.node_features.select_nodes(stored.nodes[:0]))
            return append_snapshots(readings, node_table=node_table)
        if readings is None and edges is None and node_table is None:
            return stored
        check_time_outliers(graph := append_snapshots(stored, readings, edges, node_table), window, stored)
        return graph

    def _read_labels(self, labels: LabelSource, snapshots: Snapshots) -> pd.Series[str]:
        options = self._model.snapshots.schema.columns
        series = read_node_labels(labels, snapshots.nodes, options=options, classes=self._model.encoding.classes)
        if unknown := set(series) - set(self._model.encoding.classes):
            raise InputError(f"The model has no class {min(unknown)!r}. Correct those labels, or train a new model.")
        return series

    def _write_state(self, model: ClassificationModel, data_directory: Path) -> None:
        model.labels.rename("label").reset_index().to_parquet(data_directory / "labels.parquet")
        save_snapshots(model.snapshots, data_directory)
        if model.ensemble is not None:
            model.ensemble.save(data_directory)
        if model.update_fingerprints:
            (data_directory / _FINGERPRINT_FILE_NAME).write_text("\n".join(model.update_fingerprints))

    def _read_state(
        self, parts: ModelComponents, data_directory: Path, log_records: list[bytes]
    ) -> ClassificationModel:
        labels = pd.read_parquet(data_directory / "labels.parquet").set_index(["type", "id"])["label"]
        path = find_file(data_directory, _FINGERPRINT_FILE_NAME)
        fingerprints = tuple(path.read_text().split()) if path.exists() else ()
        ensemble = Ensemble.load(data_directory) if parts[0].has_ensemble else None
        return ClassificationModel(*parts, ensemble, load_snapshots(data_directory), labels, fingerprints)
