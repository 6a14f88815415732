"""Evaluating a link model on a data set of the Temporal Graph Benchmark (TGB), with TGB's protocol."""

from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from pydantic import BaseModel
lazy from tgb.linkproppred.evaluate import Evaluator

from graphtide.data.readers.events import read_events
from graphtide.data.readers.queries import read_queries
from graphtide.data.readers.sources import get_tgb_columns, unwrap_tgb_dataset
from graphtide.errors import GraphtideError, InputError
from graphtide.links.data.event_store import EventStore
from graphtide.links.data.history import EventHistory
from graphtide.links.data.split import find_first_training_event
from graphtide.links.ingestion.preparation import encode_queries
from graphtide.links.models.base import LinkModel
from graphtide.links.models.replay import Replay
from graphtide.links.predictor import LinkPredictor
from graphtide.links.training.head_fine_tuning import fine_tune_head, select_fine_tuning_events
from graphtide.reporting.tables import format_table
from graphtide.runtime.jit import FloatArray, IntArray

TGBProtocol = Literal["streaming", "batched"]

# The batch size of TGB's examples. It also limits memory use: an event has up to about 1,000 negatives.
EVENTS_PER_BATCH = 200
_FIXED_SETTINGS = ("validation_from", "test_from", "refit", "inductive")


class TGBMetrics(BaseModel, frozen=True):
    events: int
    mrr: float
    hits_at_10: float


class TGBReport(BaseModel, frozen=True):
    dataset: str
    protocol: TGBProtocol
    validation: TGBMetrics
    test: TGBMetrics

    def __str__(self) -> str:
        rows = [[split, *dict(getattr(self, split)).values()] for split in ("validation", "test")]
        return format_table([f"{self.dataset}, {self.protocol} protocol", "events", "MRR", "Hits@10"], rows)

    __repr__ = __str__


def evaluate_tgb(dataset: Any, protocol: TGBProtocol = "streaming", **settings: Any) -> TGBReport:
    """Train on a TGB data set's training events, and rank each later event among TGB's negatives with its evaluator.

    Args:
        dataset: A `LinkPropPredDataset` or `PyGLinkPropPredDataset` of py-tgb, named tgbl-* or thgl-*.
        protocol: With "streaming", an event is scored from all strictly earlier events. With "batched", the state is
            updated only after each batch of 200 events, as in TGB's examples.
        settings: As for `LinkPredictor`, except those that choose the split and the refit.
    """
    dataset = unwrap_tgb_dataset(dataset)
    if dataset is None or not str(getattr(dataset, "name", "")).startswith(("tgbl-", "thgl-")):
        raise InputError("This is not a tgbl or thgl data set. Pass py-tgb's LinkPropPredDataset for one of those.")
    if protocol not in get_args(TGBProtocol):
        raise InputError(f"protocol must be 'streaming' or 'batched', not {protocol!r}.")
    if fixed := [name for name in _FIXED_SETTINGS if name in settings]:
        raise InputError(f"TGB fixes the split, and forbids training on validation or test events. Omit {fixed[0]}.")
    time = dataset.full_data["timestamps"]
    train, validation, test = (time[mask] for mask in (dataset.train_mask, dataset.val_mask, dataset.test_mask))
    is_partition = len(train) + len(validation) + len(test) == len(time) and all(map(len, (train, validation, test)))
    if not (is_partition and train.max() < validation.min() and validation.max() < test.min()):
        raise InputError(f"The masks of {dataset.name} do not split its events into three time ranges. Reload it.")
    settings = {"horizon": 0} | settings  # TGB scores only the next event.
    predictor = _TGBPredictor(validation_from=validation.min(), test_from=test.min(), refit=False, **settings)
    # Without the time format, times that look like 20190610 would be parsed as dates.
    return predictor.fit(read_events(dataset, time_format="number")).evaluate_splits(dataset, protocol)


class _TGBPredictor(LinkPredictor):
    def evaluate_splits(self, dataset: Any, protocol: TGBProtocol) -> TGBReport:
        """`fit` leaves the state at the last event, so a new state replays the stream with the same weights."""
        event_store, network = self._model.online_state.event_store, self.network
        self._fitted = None  # Free the fitted state: two may not fit in memory.
        with self._activate_context():
            if protocol == "batched":
                self._fine_tune_for_batches(network, event_store.history.select_events(slice(dataset.train_mask.sum())))
            replay = Replay.from_beginning(network, event_store.history, self._run.threads)
            dataset.load_val_ns()
            validation = self._evaluate_split(dataset, "val", protocol, event_store, replay)
            dataset.load_test_ns()
            test = self._evaluate_split(dataset, "test", protocol, event_store, replay)
        return TGBReport(dataset=dataset.name, protocol=protocol, validation=validation, test=test)

    def _fine_tune_for_batches(self, network: LinkModel[Any, Any], history: EventHistory) -> None:
        """Fine-tune the head on the training events of `history`, with the state as stale as it will be in the test."""
        first = find_first_training_event(history, network.settings)
        events = select_fine_tuning_events(network, history.log, range(first, history.log.size))
        if len(events):
            replay = Replay.from_beginning(network, history, self._run.threads)
            fine_tune_head(replay, history, events, self._run, update_interval=EVENTS_PER_BATCH)

    def _evaluate_split(
        self, dataset: Any, split: str, protocol: TGBProtocol, event_store: EventStore, replay: Replay
    ) -> TGBMetrics:
        events = np.flatnonzero(getattr(dataset, f"{split}_mask"))
        events = events[np.argsort(dataset.full_data["timestamps"][events], kind="stable")]
        evaluator, totals = Evaluator(dataset.name), np.zeros(2)
        with self._run.progress.show_bar(f"Ranking ({split})", len(events)) as on_progress:
            for start in range(0, len(events), EVENTS_PER_BATCH):
                batch = events[start : start + EVENTS_PER_BATCH]
                # One event at a time, as in TGB's examples, because their negative counts differ.
                for scores in _score_events(dataset, split, protocol, batch, event_store, replay):
                    inputs = {"y_pred_pos": scores[:1], "y_pred_neg": scores[1:], "eval_metric": ["mrr"]}
                    metrics = evaluator.eval(inputs)
                    totals += metrics["mrr"], metrics["hits@10"]
                on_progress(len(batch))
        mrr, hits = totals / len(events)
        return TGBMetrics(events=len(events), mrr=mrr, hits_at_10=hits)


def _score_events(
    dataset: Any, split: str, protocol: TGBProtocol, events: IntArray, event_store: EventStore, replay: Replay
) -> list[FloatArray]:
    """For each event, its own score and then those of its negatives."""
    data = dataset.full_data
    keys = [data[name][events] for name in ("sources", "destinations", "timestamps", "edge_type") if name in data]
    negatives = dataset.negative_sampler.query_batch(*keys, split_mode=split)
    candidates = [np.append(dst, np.asarray(row, np.int64)) for dst, row in zip(keys[1], negatives, strict=True)]
    sizes = list(map(len, candidates))
    pairs = pd.DataFrame(get_tgb_columns(dataset, events.repeat(sizes), np.concatenate(candidates)))
    queries = encode_queries(event_store, read_queries(pairs, event_store.encoding.table))
    if protocol == "batched":
        replay.state.hide_events(event_store.history, int(queries.time.min()))
    scores = replay.score(queries)
    if np.isnan(scores).any():
        raise GraphtideError("Some scores are NaN, which TGB would rank first. Train with a lower learning rate.")
    return np.split(scores, np.cumsum(sizes)[:-1])
