"""`LinkPredictor`: link prediction from a user's table, with results in the user's ids."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from numbers import Integral
from os.path import isfile
from pathlib import Path
from threading import RLock
from typing import Any, Self

import numpy as np
import pandas as pd

from graphtide.data.events import Events
from graphtide.data.readers.events import read_events
from graphtide.data.readers.node_tables import NodeIds, read_node_ids
from graphtide.data.readers.queries import read_queries
from graphtide.data.readers.sources import Source
from graphtide.data.readers.times import TimeValue
from graphtide.errors import InputError, format_option
from graphtide.estimator import Estimator, ModelComponents
from graphtide.links.data.encoding import Encoding
from graphtide.links.data.event_log import pad_rows
from graphtide.links.data.event_store import EventBatch
from graphtide.links.evaluation.backtest import backtest_request
from graphtide.links.evaluation.evaluator import evaluate_events
from graphtide.links.inference.deletion import select_for_deletion
from graphtide.links.inference.embedding import embed_nodes
from graphtide.links.inference.explanation import explain_pair
from graphtide.links.inference.id_resolution import DurationValue, resolve_horizon, resolve_query_time
from graphtide.links.inference.online_state import OnlineState
from graphtide.links.inference.recommendation import RecommendationRequest, recommend_nodes
from graphtide.links.inference.similarity import find_similar_nodes
from graphtide.links.ingestion.deduplication import count_missing_events
from graphtide.links.ingestion.preparation import (
    RawEventBatch,
    check_not_before_last_event,
    check_raw_batches,
    encode_queries,
    find_type_mismatches,
    prepare_batch,
)
from graphtide.links.ingestion.reading import read_raw_batches
from graphtide.links.list_report import LIST_LENGTH
from graphtide.links.migrations import migrate_weights
from graphtide.links.models.base import LinkModel
from graphtide.links.models.factory import build_model
from graphtide.links.report import Evaluation, LinkReport
from graphtide.links.results import Explanation, ForgetResult, ModelStatus, ObserveResult
from graphtide.links.serialization import (
    FittedLinkModel,
    apply_records,
    read_online_state,
    read_ranker,
    write_online_state,
    write_ranker,
)
from graphtide.links.settings import LinkSettings
from graphtide.links.training.dataset import TrainingData
from graphtide.links.training.fitting import fit_model, train_incrementally
from graphtide.storage.files import Arrays
from graphtide.training.context import translate_device_errors


class LinkPredictor(Estimator[LinkSettings, FittedLinkModel, LinkReport]):
    """Predicts which nodes will interact next. It is thread-safe, and a query reads one consistent version.

    Args:
        progress: Show progress on stderr.
        settings: Any field of `LinkSettings`, such as `epochs=5`, or of `TrainingOptions`, such as `workers=2`.
    """

    KIND = "links"
    _settings_type, _encoding_type, _report_type = LinkSettings, Encoding, LinkReport

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # `_write_lock` serializes writers, and is taken first. `_state_lock` guards each access to the state.
        self._write_lock, self._state_lock = RLock(), RLock()
        self._status: ModelStatus | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.endswith("_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _write_lock=RLock(), _state_lock=RLock())

    @property
    def network(self) -> LinkModel[Any, Any]:
        return self._model.network

    @property
    def encoding(self) -> Encoding:
        """The columns and relations of the model's tables."""
        return self._model.encoding

    @property
    def status(self) -> ModelStatus:
        """The numbers of events and nodes, and the last time. It does not wait for a running query or write."""
        self._synchronize_for_reading()
        if self._status is None:
            with self._state_lock:
                self._status = self._model.compute_status()
        return self._status

    def fit(self, events: Events | Source) -> Self:
        """Train from scratch, on events or on a table whose columns have the default names."""
        events = events if isinstance(events, Events) else read_events(events)
        with self._activate_context():
            data = TrainingData.from_events(events, self.settings, self._run)
            del events  # A long stream's table is large, and the caller may have no other reference to it.
            online_state, report, ranker = fit_model(data, self._run)
            self._replay_all(online_state)
        with self._write_lock, self._modify_state():
            self._set_new_model(FittedLinkModel(online_state, report, ranker))
        return self

    def partial_fit(self, events: Events | Source | None = None) -> Self:
        """Train one more pass, on the events observed since the last training and on `events`.

        Queries continue meanwhile. Without `events`, so does `observe`.
        """
        with nullcontext() if events is None else self._lock_for_writing():
            while not self._try_partial_fit(events):
                pass
        return self

    def observe(
        self,
        events: Events | Source,
        *,
        id: str | Sequence[str] | None = None,
        event_id: str | None = None,
        node_table: Source | None = None,
        skip_late: bool = False,
    ) -> ObserveResult:
        """Add events of any time, with their new nodes and event types. The weights do not change.

        Rows that the model has already are counted as `duplicates`, and not added again.

        Args:
            id: A name for this batch, or for each table of a list. A batch that is delivered again is ignored.
            event_id: A column that identifies each event. A row with a stored id but other values replaces that event.
            node_table: New or changed node features, with the columns of the node table used in training.
            skip_late: Skip the events that are older than the model's last event.
        """
        with self._lock_for_writing():
            raw_batches = read_raw_batches(events, self._model.encoding.table, id, event_id, node_table)
            result = ObserveResult(last_time="")
            if len(raw_batches) > 1:  # Validate every table before adding the first.
                with self._state_lock:
                    check_raw_batches(self._model.online_state.event_store, raw_batches)
            for raw_batch in raw_batches:
                result = result.add_counts(**self._observe_raw_batch(raw_batch, skip_late))
            status = self.status
        return result.model_copy(update={"last_time": status.last_time, "deferred": status.deferred_events})

    def forget(
        self,
        events: Events | Source | None = None,
        *,
        node: NodeIds | None = None,
        batch: str | None = None,
        event_id: str | None = None,
        node_type: str | None = None,
    ) -> ForgetResult:
        """Remove events, as if they had never been observed. Weights that were trained on them do not change.

        Give one of `events`, `node` and `batch`. A node that is left without events or features is removed too.

        Args:
            events: A table whose rows each identify a stored event, by content or by the column `event_id`.
            node: An id or several. Their events, ids and features are removed.
            batch: The `id` of an observed batch. The events that it added are removed.
            node_type: The type of `node`, if an id names nodes of several types.
        """
        if event_id is not None and events is None:
            raise InputError(f"{format_option('event_id')} applies only with {format_option('events')}. Omit it.")
        if node_type is not None and node is None:
            raise InputError(f"{format_option('node_type')} applies only with {format_option('node')}. Omit it.")
        with self._lock_for_writing():
            with self._state_lock:
                store = self._model.online_state.event_store
                rows = None if events is None else read_raw_batches(events, store.encoding.table, None, event_id)[0]
                ids = self._read_optional_ids(node)
                removed_events, removed_nodes, result = select_for_deletion(store, rows, ids, node_type, batch)
                online_state = self._model.online_state.copy()
            online_state.remove_events(removed_events, removed_nodes)
            if batch is not None:
                del online_state.event_store.batches.by_id[str(batch)]
            self._replace_model(self._model.with_fewer_events(self._replay_all(online_state)))
        return result

    def score(
        self,
        pairs: Source,
        *,
        events: Events | Source | None = None,
        at: TimeValue | None = None,
        type: str | None = None,
    ) -> pd.DataFrame:
        """The rows of `pairs`, in order, with a `score` column. The model does not change.

        A score is a logit against random destinations, not a probability. If some rows have an id that the model
        knows only under another node type, a `type_mismatch` column marks them.

        Args:
            pairs: Sources and destinations, with times and event types unless `at` and `type` give them.
            events: Further events, as for `observe`. Each pair is scored from those strictly before its time.
            at: The time of every pair. With no time at all, it is just after the last event.
            type: The event type of every pair.
        """
        with self._read_online_state() as online_state:
            store = online_state.event_store
            queries = read_queries(pairs, store.encoding.table, at=at, type=type)
            if "score" in queries.table.columns:
                raise InputError("The pairs have a column named 'score', which would be overwritten. Rename it.")
            check_not_before_last_event(store, queries)
            with self._run.progress.show_bar("Scoring", len(queries)) as on_progress:
                if events is None:
                    scores = online_state.score(encode_queries(store, queries), on_progress)
                else:
                    fork = self._fork_with(online_state, self._read_raw_batch(events))
                    encoded, store = encode_queries(fork.event_store, queries), fork.event_store
                    scores = fork.seek_to(online_state.event_store.last_time).score(encoded, on_progress)
            is_mismatch = find_type_mismatches(store, queries)
        return queries.table.assign(score=scores, **{"type_mismatch": is_mismatch} if is_mismatch.any() else {})

    def recommend(
        self,
        nodes: NodeIds | None = None,
        k: int = 10,
        *,
        type: str | None = None,
        at: TimeValue | None = None,
        new_only: bool = False,
        candidates: NodeIds | None = None,
        node_type: str | None = None,
        exhaustive: bool = False,
        horizon: DurationValue | None = None,
        reverse: bool = False,
        exclude: NodeIds | None = None,
        exclude_pairs: Source | None = None,
    ) -> pd.DataFrame:
        """Each node's top `k` destinations for the next period, as `src`, `dst`, `rank`, `score` and `cold_start`.

        A score is the log-odds of an event within the model's horizon, and is comparable across sources and types.

        Args:
            nodes: An id or several. By default every source. A node without events gets a cold-start list.
            type: The event type. By default any, and a `type` column gives the likeliest.
            at: The start of the period. By default just after the last event.
            new_only: Exclude the node's past destinations.
            candidates: Rank only these ids.
            node_type: The type of `nodes`, if their ids do not determine it.
            exhaustive: Score every candidate, instead of retrieving a subset.
            horizon: Add the `probability` of an event within this duration. 0 ranks for the next event instead.
            reverse: `nodes` are destinations, and each gets its likeliest sources.
            exclude: Ids that no list may have.
            exclude_pairs: A table of sources and destinations that must not be listed together.
        """
        _check_list_length(k)
        with self._read_online_state() as online_state:
            store = online_state.event_store
            request = RecommendationRequest(
                *(self._read_optional_ids(nodes), node_type, int(k), type, resolve_query_time(store, at), new_only),
                *(self._read_optional_ids(candidates), exhaustive, reverse, resolve_horizon(store, horizon)),
                self._read_optional_ids(exclude),
                None if exclude_pairs is None else read_queries(exclude_pairs, store.encoding.table),
            )
            return recommend_nodes(online_state, self._model.ranker, request, self._run.progress)

    def similar(self, nodes: NodeIds | None = None, k: int = 10, *, node_type: str | None = None) -> pd.DataFrame:
        """Each node's `k` most similar nodes of its type, as the columns `node`, `similar`, `rank` and `score`.

        The score, from 0 to 1, is a cosine of two nodes' partners. A node that shares none is compared by its features.

        Args:
            nodes: An id or several. By default every node.
            node_type: The type of `nodes`, if their ids do not determine it.
        """
        _check_list_length(k)
        with self._read_online_state() as online_state:
            return find_similar_nodes(online_state.event_store, self._read_optional_ids(nodes), node_type, int(k))

    def embed(
        self, nodes: NodeIds | None = None, *, at: TimeValue | None = None, node_type: str | None = None
    ) -> pd.DataFrame:
        """Each node's embedding as the columns `z0`, `z1` and so on, after `node` and `cold_start`.

        An embedding describes the node's recent activity and neighborhood. Distances between them are not scores.

        Args:
            nodes: An id or several. By default every node.
            at: The query time. By default just after the last event.
            node_type: The type of `nodes`, if their ids do not determine it.
        """
        with self._read_online_state() as online_state:
            time = resolve_query_time(online_state.event_store, at)
            return embed_nodes(online_state, self._read_optional_ids(nodes), node_type, time)

    def explain(
        self,
        src: str | int,
        dst: str | int,
        *,
        type: str | None = None,
        at: TimeValue | None = None,
        node_type: str | None = None,
    ) -> Explanation:
        """The pair's history and shared neighbors, and how they account for its scores in `score` and `recommend`."""
        with self._read_online_state() as online_state:
            (src,), (dst,) = self._read_ids([src]), self._read_ids([dst])
            time = resolve_query_time(online_state.event_store, at)
            return explain_pair(online_state, self._model.ranker, src, dst, type, node_type, time)

    def evaluate(
        self,
        events: Events | Source,
        *,
        horizon: DurationValue | None = None,
        type: str | None = None,
        new_only: bool = False,
        candidates: NodeIds | None = None,
    ) -> Evaluation:
        """Backtest today's lists on later events, and score each of those from the ones before it.

        The model does not change. The options apply to the lists, as in `recommend`.

        Args:
            horizon: The period that the lists are evaluated on. By default the model's.
            new_only: Backtest only the lists of new destinations. By default both kinds are.
        """
        with self._read_online_state() as online_state:
            store, raw_batch = online_state.event_store, self._read_raw_batch(events)
            check_not_before_last_event(store, raw_batch.events)
            request = RecommendationRequest(
                None,
                None,
                LIST_LENGTH,
                type,
                resolve_query_time(store, None),
                new_only,
                self._read_optional_ids(candidates),
                horizon=resolve_horizon(store, horizon),
            )
            ranker, start_time, is_known = self._model.ranker, store.last_time, store.history.get_active_mask()
            list_fork = fork = self._fork_with(online_state, raw_batch)
            # Rows at the model's last time precede the lists' cutoff, but today's lists have not seen them.
            if tied_count := int(np.searchsorted(raw_batch.events.time, start_time, "right")):
                later = RawEventBatch(raw_batch.events[tied_count:], raw_batch.event_ids[tied_count:])
                list_fork = self._fork_with(online_state, later)
        history, batches = fork.event_store.history, fork.event_store.batches
        added = np.flatnonzero(fork.event_store.metadata.batch_number == batches.last_batch_number)
        if not len(added):
            raise InputError("There are no new events to evaluate on. Give events that follow the model's.")
        with translate_device_errors(self._run.device):
            is_known = pad_rows(is_known, history.node_table.size)
            lists = backtest_request(list_fork, ranker, request, start_time)
            evaluation = evaluate_events(
                fork.seek_to(start_time), history, added, is_known, self._run.progress, "Evaluating"
            )
        return evaluation.model_copy(update={"lists": lists})

    def fork_state(self, events: Events | Source) -> tuple[OnlineState, Events, int]:
        """A private copy of the state that also has the later `events`, those events, and the model's last time."""
        with self._read_online_state() as online_state:
            store, raw_batch = online_state.event_store, self._read_raw_batch(events)
            check_not_before_last_event(store, raw_batch.events)
            return self._fork_with(online_state, raw_batch), raw_batch.events, store.last_time

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        with self._lock_for_writing():
            super().save(path, overwrite=overwrite)

    def _observe_raw_batch(self, raw_batch: RawEventBatch, skip_late: bool) -> dict[str, Any]:
        """Returns the counts for `ObserveResult`."""
        with self._state_lock:
            store = self._model.online_state.event_store
            (batch, duplicate_count), last_time = prepare_batch(store, raw_batch, skip_late), store.last_time
            replaced_count = 0 if batch is None else len(store.find_event_ids(batch.event_ids))
        if batch is None:  # The batch id identifies only the events, so node features that come with them still apply.
            counts = self._observe_raw_batch(RawEventBatch(raw_batch.events[:0], raw_batch.event_ids[:0]), skip_late)
            return counts | {"repeated": (raw_batch.batch_id,), "left_out": 0}
        if batch.log.size or len(batch.attribute_nodes) or batch.batch_id is not None:
            self._commit_batch(batch)
        skipped_count = len(raw_batch.events) - duplicate_count - batch.log.size
        return {
            "events": batch.log.size,
            "new_nodes": len(batch.nodes),
            "new_types": tuple(dict.fromkeys(event_type for _, event_type, _ in batch.relations)),
            "duplicates": duplicate_count,
            "replaced": replaced_count,
            "late": skipped_count,
            "out_of_order": int((batch.log.time < last_time).sum()),
            "tied": int((batch.log.time == last_time).sum()),
            "node_features": len(batch.attribute_nodes),
            "left_out": raw_batch.events.left_out,
        }

    def _try_partial_fit(self, events: Events | Source | None) -> bool:
        """Train on a snapshot, unlocked. Returns False if another writer replaced the weights meanwhile."""
        with self._read_online_state():
            online_state, report, ranker = self._model  # One read, since a reload may replace the model at any time.
            store, network = online_state.event_store.copy(), online_state.network
        if events is not None and (batch := prepare_batch(store, self._read_raw_batch(events))[0]):
            store.add_batch(batch)
        with self._activate_context():
            trained, ranker = train_incrementally(network, ranker, store, self._run)
            self._replay_all(trained)
        previous_count, trained_until = store.batches.trained_events, (store.batches.last_batch_number, store.last_time)
        store.mark_trained(*trained_until)
        event_count = report.incremental_events + store.batches.trained_events - previous_count
        with self._lock_for_writing():
            if self._model.report.model_copy(update={"lists": report.lists}) != report:
                return False
            if events is None:
                with self._state_lock:
                    latest = self._model.online_state.event_store.copy()
                latest.mark_trained(*trained_until)
                trained.switch_store(latest)
            report = self._model.report.model_copy(update={"incremental_events": event_count})
            ranker = ranker and ranker.drop_removed_nodes(trained.event_store.history.node_types)
            self._replace_model(FittedLinkModel(self._replay_all(trained), report, ranker))
        return True

    def _commit_batch(self, batch: EventBatch) -> None:
        with self._modify_state():
            online_state = self._model.online_state
            online_state.add_batch(batch)
            online_state.seek_to(online_state.event_store.last_time)

    def _replace_model(self, model: FittedLinkModel) -> None:
        with self._modify_state():
            self._fitted = model

    def _replay_all(self, online_state: OnlineState) -> OnlineState:
        store = online_state.event_store
        with self._run.progress.show_bar("Replaying", store.event_count) as on_progress:
            online_state.seek_to(store.last_time, on_progress)
        return online_state

    def _synchronize_for_reading(self) -> None:
        """A hook for `AttachedPredictor`."""

    @contextmanager
    def _lock_for_writing(self) -> Iterator[None]:
        with self._write_lock, translate_device_errors(self._run.device):
            yield

    @contextmanager
    def _read_online_state(self) -> Iterator[OnlineState]:
        self._synchronize_for_reading()
        with self._state_lock, translate_device_errors(self._run.device):
            yield self._model.online_state

    @contextmanager
    def _modify_state(self) -> Iterator[None]:
        with self._state_lock, translate_device_errors(self._run.device):
            try:
                yield
            finally:
                self._status = None if self._fitted is None else self._fitted.compute_status()

    def _build_network(self, encoding: Encoding) -> LinkModel[Any, Any]:
        return build_model(encoding, self.settings)

    def _migrate_weights(self, weights: Arrays, network: LinkModel[Any, Any], data_directory: Path) -> Arrays:
        return migrate_weights(weights, data_directory, network.sizes)

    def _count_observed_events(self) -> int:
        with self._state_lock:
            return int(np.count_nonzero(self._model.online_state.event_store.metadata.batch_number))

    def _contains_observed_events(self, directory: Path, events: Events | None) -> bool:
        saved = LinkPredictor.load(directory, device="cpu")._model.online_state.event_store
        with self._state_lock:
            return not count_missing_events(saved, self._model.online_state.event_store if events is None else events)

    def _write_state(self, model: FittedLinkModel, data_directory: Path) -> None:
        with self._state_lock:
            write_online_state(model.online_state, data_directory)
        write_ranker(model.ranker, data_directory)

    def _read_state(self, parts: ModelComponents, data_directory: Path, log_records: list[bytes]) -> FittedLinkModel:
        online_state = read_online_state(parts, data_directory, self._run.threads)
        apply_records(log_records, online_state)
        return FittedLinkModel(online_state, parts.report, read_ranker(data_directory, online_state))

    def _read_ids(self, ids: NodeIds) -> list[str]:
        store = self._model.online_state.event_store
        # Path.is_file raises an error for a very long id.
        if isinstance(ids, str) and isfile(ids) and not store.nodes.find_node_types(ids):  # noqa: PTH113
            raise InputError(
                f"{ids!r} is a file path, not a known node id. To read ids from it, give {_format_file_option(ids)}."
            )
        return read_node_ids(ids, store.encoding.table)

    def _read_optional_ids(self, ids: NodeIds | None) -> list[str] | None:
        return None if ids is None else self._read_ids(ids)

    def _read_raw_batch(self, events: Events | Source) -> RawEventBatch:
        (raw_batch,) = read_raw_batches(events, self._model.encoding.table)
        if skipped_rows := raw_batch.events.left_out:
            self._run.progress.log_message(f"Skipped {skipped_rows:,} rows without a source or a destination.")
        return raw_batch

    @staticmethod
    def _fork_with(online_state: OnlineState, raw_batch: RawEventBatch) -> OnlineState:
        """A private copy of `online_state` that also has `raw_batch`."""
        batch, _ = prepare_batch(online_state.event_store, raw_batch)
        assert batch is not None
        online_state.seek_to(online_state.event_store.last_time)
        fork = online_state.copy()
        fork.add_batch(batch)
        return fork


def _check_list_length(k: int) -> None:
    if not isinstance(k, Integral) or k < 1:
        raise InputError(f"{format_option('k')} cannot be {k!r}. It must be a positive integer.")


def _format_file_option(path: str) -> str:
    option = format_option("nodes_from", path)
    return option if option.startswith("--") else f"Path({path!r})"
