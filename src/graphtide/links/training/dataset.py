"""Preparing a table for a fit: its time outliers, its split, its encoding and its event store."""

from typing import Any, NamedTuple

import numpy as np

from graphtide.data.events import Events
from graphtide.data.times import format_time
from graphtide.errors import format_option
from graphtide.links.data.encoding import Encoding
from graphtide.links.data.event_store import EventStore
from graphtide.links.data.memory_estimate import DatasetSize, choose_count_lifetime
from graphtide.links.data.split import Split, split_events
from graphtide.links.data.time_outliers import find_inliers
from graphtide.links.ingestion.preparation import check_event_count, check_time_range
from graphtide.links.settings import LinkSettings
from graphtide.runtime.memory import require_memory
from graphtide.training.context import RunContext


class TrainingData(NamedTuple):
    """It does not refer to the table's arrays, unless it has outliers, so that those can be released."""

    settings: LinkSettings
    store: EventStore
    split: Split
    outliers: list[Events]  # those before the store's events, and those after them
    report_fields: dict[str, Any]

    @classmethod
    def from_events(cls, all_events: Events, settings: LinkSettings, run: RunContext) -> TrainingData:
        _check_size(all_events, settings, run)
        clock = all_events.schema.clock
        settings, inliers = settings.resolve_restarts(run.options.world_size), find_inliers(all_events.time, clock)
        events = all_events[inliers]
        split = split_events(events, settings)
        encoding = Encoding.fit(
            events, split.get_training_mask(events.src, events.dst, events.time), split.training_time
        )
        training = events[: int(np.searchsorted(events.time, split.validation_time))]
        lifetime = choose_count_lifetime(
            training.src, training.dst, training.type if encoding.typed else None, settings.max_counts
        )
        if settings.statistics and lifetime < len(events):
            run.progress.log_message(
                f"A pair's or node's counts are evicted after {lifetime:,} events without it. "
                f"For more accuracy with more memory, raise {format_option('max_counts')}."
            )
        encoding = encoding.model_copy(update={"window_start": split.window_start, "count_lifetime": lifetime})
        outlier_rows = [*range(inliers.start), *range(inliers.stop, len(all_events))]
        report_fields = {
            "events": len(all_events),
            "nodes": len(events.nodes),
            "left_out": events.left_out,
            "time_outliers": [
                f"{format_time(all_events.time[row], clock)} ({all_events.locate_row(row)})" for row in outlier_rows[:5]
            ],
            "validation_from": format_time(split.validation_time, clock),
            "test_from": format_time(split.test_time, clock),
        }
        outliers = list(filter(len, (all_events[: inliers.start], all_events[inliers.stop :])))
        return cls(settings, EventStore.from_events(events, encoding), split, outliers, report_fields)


def _check_size(events: Events, settings: LinkSettings, run: RunContext) -> None:
    check_event_count(len(events))
    if len(events):
        check_time_range(events, events.time, events.time[[0, -1]])
    workers = run.options.local_world_size
    required_bytes = DatasetSize.from_events(events).estimate_training_bytes(
        settings.resolve_restarts(workers), workers
    )
    fewer_workers = f", fewer {format_option('workers')}" * (workers > 1)
    advice = f"Give fewer events{fewer_workers} or {format_option('statistics', False)}, or add memory."
    require_memory(required_bytes, f"Training on {len(events):,} events", advice)
