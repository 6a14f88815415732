"""What an observed table adds to a link model, and the counts that `observe` reports for it."""

from typing import Any

from graphtide.links.data.event_store import EventBatch, EventStore
from graphtide.links.ingestion.preparation import RawEventBatch, prepare_batch


def plan_observation(
    store: EventStore, raw_batch: RawEventBatch, skip_late: bool
) -> tuple[EventBatch | None, dict[str, Any]]:
    """The batch to commit, or None if it would change nothing, and the counts for `ObserveResult`."""
    batch, duplicate_count = prepare_batch(store, raw_batch, skip_late)
    if batch is None:  # The batch id identifies only the events, so node features that come with them still apply.
        batch, counts = plan_observation(store, RawEventBatch(raw_batch.events[:0], raw_batch.event_ids[:0]), skip_late)
        return batch, counts | {"repeated": (raw_batch.batch_id,), "left_out": 0}
    has_changes = batch.log.size or len(batch.attribute_nodes) or batch.batch_id is not None
    return batch if has_changes else None, {
        "events": batch.log.size,
        "new_nodes": len(batch.nodes),
        "new_types": tuple(dict.fromkeys(event_type for _, event_type, _ in batch.relations)),
        "duplicates": duplicate_count,
        "replaced": len(store.find_event_ids(batch.event_ids)),
        "late": len(raw_batch.events) - duplicate_count - batch.log.size,
        "out_of_order": int((batch.log.time < store.last_time).sum()),
        "tied": int((batch.log.time == store.last_time).sum()),
        "node_features": len(batch.attribute_nodes),
        "left_out": raw_batch.events.left_out,
    }
