"""`LabelPredictor`: labels of events and nodes, and future activity, from a user's table."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import RLock
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd

from graphtide.data.events import Events
from graphtide.data.readers.events import read_events_with_schema
from graphtide.data.readers.node_tables import NodeIds, read_node_ids
from graphtide.data.readers.queries import read_queries
from graphtide.data.readers.sources import Source
from graphtide.data.readers.times import TimeValue
from graphtide.data.schema import EventOptions
from graphtide.data.times import format_time
from graphtide.errors import InputError, NoNewDataError, format_option
from graphtide.estimator import Estimator, ModelComponents
from graphtide.io.names import format_names
from graphtide.labels.data.encoding import LabelEncoding
from graphtide.labels.data.ingestion import TrainingData
from graphtide.labels.data.reading import (
    LabelColumns,
    NodeLabels,
    load_later_labels,
    open_later_tables,
    read_node_labels,
    read_training_events,
)
from graphtide.labels.inference.explanation import explain_prediction
from graphtide.labels.inference.observation import Observation, prepare_observation
from graphtide.labels.inference.prediction import (
    build_prediction_columns,
    compute_event_features,
    compute_node_features,
    predict_nodes,
    resolve_node_query,
)
from graphtide.labels.models.ensemble import LabelEnsemble
from graphtide.labels.report import Evaluation, LabelReport
from graphtide.labels.results import LabelExplanation, LabelObserveResult
from graphtide.labels.serialization import apply_records, read_stream, write_stream
from graphtide.labels.settings import LabelSettings
from graphtide.labels.training.fitting import FittedLabelModel, evaluate_observation, fit_model, retrain_model
from graphtide.links.ingestion.deduplication import count_missing_events
from graphtide.links.results import ModelStatus
from graphtide.links.serialization import compute_status
from graphtide.runtime.devices import CPU
from graphtide.runtime.options import TrainingOptions


class LabelPredictor(Estimator[LabelSettings, FittedLabelModel, LabelReport]):
    """Predicts a label of each event, a label of a node at a time, or whether a node will act. It is thread-safe.

    Args:
        progress: Show progress on stderr.
        settings: Any field of `LabelSettings`, such as `label="fraud"` or `activity="30d"`, or `threads`.
    """

    KIND = "labels"
    _settings_type, _encoding_type, _report_type = LabelSettings, LabelEncoding, LabelReport

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        options, defaults = self._run.options, TrainingOptions()
        for name in ("workers", "checkpoint", "checkpoint_seconds", "resume"):
            if getattr(options, name) != getattr(defaults, name):
                raise InputError(f"{format_option(name)} does not apply to a label model. Omit it.")
        if options.device.startswith("cuda"):
            raise InputError(f"A label model runs on the CPU. Omit {format_option('device')}.")
        self._run, self._lock = replace(self._run, device=CPU), RLock()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=RLock())

    @property
    def encoding(self) -> LabelEncoding:
        """The model's columns, classes and inputs."""
        return self._model.encoding

    @property
    def status(self) -> ModelStatus:
        """The numbers of events and nodes, and the last time."""
        with self._read_model() as model:
            return compute_status(model.stream.event_store)

    def fit(
        self,
        events: Events | Source,
        labels: Source | None = None,
        *,
        node_table: Source | None = None,
        node_features: Sequence[str] = (),
        **options: Unpack[EventOptions],
    ) -> Self:
        """Train from scratch on the column `label` of `events`, on `labels`, or on the setting `activity`.

        Args:
            events: A table of events. Unless `features` is given, every column without another role is a feature.
            labels: A table of node labels, with the columns `node`, `time` and `label`.
            node_table: A table of node features, as for `read_events`.
            options: The column mapping, as for `read_events`.
        """
        settings = self.settings
        if (settings.activity is None) == (labels is None and settings.label is None):
            choices = format_option("label"), format_option("labels"), format_option("activity")
            raise InputError(
                "Give one of {}, a column of the events; {}, a table of node labels; and {}.".format(*choices)
            )
        arguments = (
            {"node_table": node_table, "node_features": node_features}
            if node_table is not None or node_features
            else {}
        )
        has_event_labels = settings.label is not None and labels is None
        stream, columns, identifiers = read_training_events(
            events, settings, has_event_labels, arguments | dict(options)
        )
        self._run.progress.log_message(f"Read {len(stream):,} events: {stream.schema.describe()}")
        if identifiers:
            self._run.progress.log_message(
                f"Not used, since most rows have a value of their own: {format_names(identifiers)}"
            )
        targets: LabelColumns | NodeLabels | None = columns
        if labels is not None:
            targets = read_node_labels(labels, stream.schema, settings.label, settings.label_time, stream.nodes)
        with self._activate_context():
            model = fit_model(TrainingData.from_tables(stream, targets, settings), settings, self._run)
        with self._lock:
            self._set_new_model(model)
        return self

    def partial_fit(
        self,
        events: Source | None = None,
        *,
        labels: Source | None = None,
        event_id: str | None = None,
        node_table: Source | None = None,
        skip_late: bool = False,
    ) -> Self:
        """Observe the arguments, and train again on every label that the model has. The report keeps its metrics."""
        with self._lock_for_writing() as model, self._activate_context():
            stream = model.stream.copy()
            if any(table is not None for table in (events, labels, node_table)):
                prepare_observation(stream, events, labels, None, event_id, node_table, skip_late).apply_to(stream)
            batches = stream.event_store.batches
            if batches.last_batch_number == batches.last_trained_batch_number:
                raise NoNewDataError("The model has no events or labels that it was not trained on.")
            self._fitted = retrain_model(model._replace(stream=stream), self.settings, self._run)
        return self

    def observe(
        self,
        events: Source | None = None,
        *,
        labels: Source | None = None,
        id: str | None = None,
        event_id: str | None = None,
        node_table: Source | None = None,
        skip_late: bool = False,
    ) -> LabelObserveResult:
        """Add events of any time, and labels. The weights do not change.

        To label an event that the model has, or to correct its label, give its row again with the label column.

        Args:
            labels: New or corrected node labels.
            id: A name for this batch of events. A batch that is delivered again adds no events.
            event_id: A column that identifies each event. A row with a stored id but other values replaces that event.
            node_table: New or changed node features, with the columns of the node table used in training.
            skip_late: Skip the events that are older than the model's last event.
        """
        with self._lock_for_writing() as model:
            observation = prepare_observation(model.stream, events, labels, id, event_id, node_table, skip_late)
            if not observation.is_empty:
                self._commit_observation(observation)
            status = compute_status(model.stream.event_store)
        return observation.result.model_copy(update={"last_time": status.last_time, "deferred": status.deferred_events})

    def predict(
        self,
        events: Source | None = None,
        *,
        nodes: NodeIds | None = None,
        at: TimeValue | None = None,
        node_type: str | None = None,
        counts: bool = False,
    ) -> pd.DataFrame:
        """The rows of `events` in order, or else `node`, with a `prediction` column. The model does not change.

        For a 0/1 label and for activity, `prediction` is the probability of 1. For other classes it is the likeliest
        one, and each has a column `p_<class>`.

        Args:
            events: Later events. Each is predicted from those strictly before it, and nodes from all of them.
            nodes: An id or several. By default every node of a labelled type or, for activity, every source.
            at: The time for which nodes are predicted. By default just after the last event.
            node_type: The type of `nodes`, if their ids do not determine it.
            counts: For activity, add the column `expected_events`.
        """
        with self._read_model() as model:
            subject = model.network.target.subject
            if counts and subject != "activity":
                raise InputError(f"{format_option('counts', True)} applies only to a model of activity. Omit it.")
            if subject != "events":
                stream = self._fork_with(model, events).stream
                ids = None if nodes is None else read_node_ids(nodes, stream.encoding.events.table)
                return predict_nodes(stream, model.network, resolve_node_query(stream, ids, node_type, at), counts)
            events = _require_events(events, nodes=nodes, at=at, node_type=node_type)
            tables = open_later_tables(events, model.stream.encoding.events.table)
            frame, columns = (
                read_queries(tables, model.stream.encoding.events.table).table,
                self._predict_events(model, tables),
            )
        if conflicts := columns.keys() & set(frame.columns):
            raise InputError(
                f"The events have a column named {min(conflicts)!r}, which would be overwritten. Rename it."
            )
        return frame.assign(**columns)

    def predict_events(self, events: Source) -> dict[str, np.ndarray[Any, Any]]:
        """The columns that `predict` adds to `events`, as arrays. For a few rows it takes half the time."""
        with self._read_model() as model:
            return self._predict_events(model, events)

    def explain(
        self,
        events: Source | None = None,
        *,
        row: int | None = None,
        node: str | int | None = None,
        at: TimeValue | None = None,
        node_type: str | None = None,
    ) -> LabelExplanation:
        """One prediction, and how it changes when each group of its inputs takes typical values.

        Args:
            events: Later events, as for `predict`.
            row: For event labels, the row of `events` to explain, from 1. By default the last.
            node: For node labels and activity, the node to explain.
        """
        with self._read_model() as model:
            schema = model.stream.encoding.events.table
            if model.network.target.subject != "events":
                if node is None or row is not None:
                    raise InputError(
                        f"This model predicts for nodes. Give {format_option('node')}, and no {format_option('row')}."
                    )
                stream = self._fork_with(model, events).stream
                query = resolve_node_query(stream, read_node_ids([node], schema), node_type, at)
                features, time = compute_node_features(stream, query), format_time(query.time, schema.clock)
                return explain_prediction(model.network, features, query.nodes.ids[0], time)
            events = _require_events(events, node=node, at=at, node_type=node_type)
            rows, columns = self._read_later_events(model, events)
            if row is not None and not 1 <= row <= len(rows):
                raise InputError(f"{format_option('row')} cannot be {row}. Give a row from 1 to {len(rows):,}.")
            index = np.argsort(rows.provenance.rows)[(row or len(rows)) - 1]
            features = compute_event_features(model.stream, rows, columns)
            subject = f"{rows.nodes[rows.src[index]][1]} -> {rows.nodes[rows.dst[index]][1]}"
            features = features._replace(values=features.values[index : index + 1])
            return explain_prediction(model.network, features, subject, format_time(rows.time[index], schema.clock))

    def evaluate(self, events: Source | None = None, *, labels: Source | None = None) -> Evaluation:
        """The metrics on later labels: in the column of `events`, in `labels`, or the activity in `events`."""
        with self._read_model() as model:
            observation = prepare_observation(model.stream, events, labels)
            return evaluate_observation(model, observation, self.settings)

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        with self._lock_for_writing():
            super().save(path, overwrite=overwrite)

    def _commit_observation(self, observation: Observation) -> None:
        observation.apply_to(self._model.stream)

    @contextmanager
    def _read_model(self) -> Iterator[FittedLabelModel]:
        with self._lock:
            yield self._model

    @contextmanager
    def _lock_for_writing(self) -> Iterator[FittedLabelModel]:
        with self._lock:
            yield self._model

    def _predict_events(self, model: FittedLabelModel, events: Source) -> dict[str, np.ndarray[Any, Any]]:
        rows, columns = self._read_later_events(model, events)
        outputs = model.network.predict(compute_event_features(model.stream, rows, columns).values)
        return build_prediction_columns(outputs[np.argsort(rows.provenance.rows)], model.network.target)

    def _read_later_events(self, model: FittedLabelModel, source: Source) -> tuple[Events, LabelColumns | None]:
        schema, target = model.stream.encoding.events.table, model.network.target
        if target.subject != "events":
            raise InputError("This model predicts for nodes, not for events. Call predict.")
        tables = open_later_tables(source, schema)
        events = read_events_with_schema(tables, schema)
        if events.left_out or not len(events):
            raise InputError("There are no events, or a row lacks a source or a destination. Give complete rows.")
        return events, load_later_labels(events, tables, target) if self.settings.uses_label_inputs else None

    @staticmethod
    def _fork_with(model: FittedLabelModel, events: Source | None) -> FittedLabelModel:
        if events is None:
            return model
        stream = model.stream.copy()
        prepare_observation(stream, events, None).apply_to(stream)
        return model._replace(stream=stream)

    def _build_network(self, encoding: LabelEncoding) -> LabelEnsemble:
        return LabelEnsemble(encoding)

    def _count_observed_events(self) -> int:
        return int(np.count_nonzero(self._model.stream.event_store.metadata.batch_number))

    def _contains_observed_events(self, directory: Path, events: Events | None) -> bool:
        saved = LabelPredictor.load(directory)._model.stream.event_store
        return not count_missing_events(saved, self._model.stream.event_store if events is None else events)

    def _write_state(self, model: FittedLabelModel, data_directory: Path) -> None:
        write_stream(model.stream, data_directory)

    def _read_state(self, parts: ModelComponents, data_directory: Path, log_records: list[bytes]) -> FittedLabelModel:
        stream = read_stream(parts, data_directory)
        apply_records(log_records, stream)
        return FittedLabelModel(stream, parts.network, parts.report)


def _require_events(events: Source | None, **node_arguments: object) -> Source:
    for name in (name for name, value in node_arguments.items() if value is not None):
        raise InputError(f"{format_option(name)} does not apply to a model of event labels. Omit it.")
    if events is None:
        raise InputError(f"This model predicts a label for each event. Give the events as {format_option('events')}.")
    return events
