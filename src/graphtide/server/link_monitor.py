"""A link model's status and metrics, for `/health` and `/metrics`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from prometheus_client import CollectorRegistry, Counter, Gauge

from graphtide.data.readers.times import parse_time
from graphtide.links.attached import AttachedPredictor
from graphtide.links.results import ForgetResult, ModelStatus, ObserveResult

# Below the default timeout of a Kubernetes probe, which is one second.
_STATUS_TIMEOUT_SECONDS = 0.5


class LinkMonitor:
    def __init__(self, model: AttachedPredictor, registry: CollectorRegistry) -> None:
        self._model, self._status, self._executor = model, model.status, ThreadPoolExecutor(1, "graphtide-status")
        for name, description, get_value in (
            ("nodes", "The model's nodes.", lambda: self._status.nodes),
            ("events", "The model's events.", lambda: self._status.events),
            ("untrained_events", "Events not trained on.", lambda: self._status.events - self._status.trained_events),
            ("deferred_events", "Events dated far after all others.", lambda: self._status.deferred_events),
            ("last_event_timestamp_seconds", "The time of the last event that is not deferred.", self._get_last_time),
        ):
            Gauge(f"graphtide_{name}", description, registry=registry).set_function(get_value)
        self._observed, self._duplicate, self._late, self._forgotten = (
            Counter(f"graphtide_{name}_events", description, registry=registry)
            for name, description in (
                ("observed", "Events that /observe added."),
                ("duplicate", "Rows that /observe ignored because the model had them."),
                ("late", "Events older than the model's last, whether /observe inserted or skipped them."),
                ("forgotten", "Events that /forget removed."),
            )
        )

    async def fetch_status(self) -> ModelStatus:
        """The current status, or the previous one if catching up with another process's write takes too long.

        Only that catching up can wait for a query or for the directory's lock.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_STATUS_TIMEOUT_SECONDS):
                await asyncio.wrap_future(self._executor.submit(self._refresh_status))
        return self._status

    def record_observe(self, result: ObserveResult, row_count: int) -> None:
        self._observed.inc(result.events)
        self._duplicate.inc(row_count if result.repeated else result.duplicates)
        self._late.inc(result.out_of_order + result.late)

    def record_forget(self, result: ForgetResult) -> None:
        self._forgotten.inc(result.events)

    def _refresh_status(self) -> None:
        self._status = self._model.status

    def _get_last_time(self) -> float:
        clock = self._model.encoding.table.clock
        return parse_time(self._status.last_time, clock) / clock.ticks_per_second
