"""Micro-batching of concurrent requests."""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import Executor
from threading import Lock
from typing import NamedTuple


class _Batch[Item, Result](NamedTuple):
    items: list[Item]
    costs: list[float]
    futures: list[asyncio.Future[Result]]


class MicroBatcher[Key: Hashable, Item, Result]:
    """Items with an equal key that arrive while the threads of `executor` are busy share a call of `run_batch`.

    No item waits for others to arrive. A batch is closed before it runs, so it sees every write before its items.
    It takes at most one thread's share of the unfinished items. Otherwise, clients that wait for their responses
    would converge on a single batch, and leave the other threads idle.
    """

    def __init__(
        self, run_batch: Callable[[Key, list[Item]], list[Result]], executor: Executor, thread_count: int
    ) -> None:
        self._run_batch, self._executor, self._lock = run_batch, executor, Lock()
        self._thread_count, self._unfinished_count = thread_count, 0
        self._open_batches: dict[Key, _Batch[Item, Result]] = {}

    def submit(self, key: Key, item: Item, cost: float) -> asyncio.Future[Result]:
        """`cost` is the fraction of a batch's capacity that `item` takes."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        with self._lock:
            if (batch := self._open_batches.get(key)) is None or sum(batch.costs) + cost > 1:
                batch = self._open_batches[key] = _Batch([], [], [])
                self._executor.submit(self._close_and_run, key, batch)
            batch.items.append(item)
            batch.costs.append(cost)
            batch.futures.append(future)
            self._unfinished_count += 1
        return future

    def _close_and_run(self, key: Key, batch: _Batch[Item, Result]) -> None:
        with self._lock:
            if self._open_batches.get(key) is batch:
                del self._open_batches[key]
            if len(batch.items) > (share := -(-self._unfinished_count // self._thread_count)):
                batch, remainder = (
                    _Batch[Item, Result]._make(column[part] for column in batch)
                    for part in (slice(share), slice(share, None))
                )
                self._open_batches.setdefault(key, remainder)
                self._executor.submit(self._close_and_run, key, remainder)
        results: list[Result] | BaseException
        try:
            results = self._run_batch(key, batch.items)
        except BaseException as error:
            results = error
        with self._lock:
            self._unfinished_count -= len(batch.items)
        batch.futures[0].get_loop().call_soon_threadsafe(_resolve_futures, batch.futures, results)


def _resolve_futures[Result](futures: list[asyncio.Future[Result]], results: list[Result] | BaseException) -> None:
    for index, future in enumerate(futures):
        if future.cancelled():
            continue
        if isinstance(results, BaseException):
            future.set_exception(results)
        else:
            future.set_result(results[index])
