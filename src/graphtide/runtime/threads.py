"""Thread counts, the lock on torch's global state, parallel loops and prefetching. All of them work after a fork."""

import ctypes
import os
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial, wraps
from queue import Empty, SimpleQueue
from threading import RLock, Thread
from typing import Any

import numba
import torch

# A training step consists of small operations, which gain little from more threads.
_MAX_DEFAULT_THREADS = 4
_PREFETCH_DEPTH = 4
_OMP_PAUSE_SOFT = 1
_TORCH_LIBRARY = ctypes.CDLL(torch._C.__file__)  # A symbol lookup includes its dependencies, such as OpenMP.
_OpenMPCallback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

_torch_lock = RLock()


def get_torch_lock() -> RLock:
    """Return the lock of torch's process-wide state: its RNGs, default thread count and deterministic mode."""
    return _torch_lock


def synchronize_calls[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Hold the torch lock during each call of `function`."""

    @wraps(function)
    def call_with_lock(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with _torch_lock:
            return function(*args, **kwargs)

    return call_with_lock


def resolve_thread_count(requested_count: int | None, workers: int) -> int:
    core_count: int = numba.config.NUMBA_DEFAULT_NUM_THREADS  # Respects the CPU affinity mask.
    return requested_count or max(1, min(core_count // workers, _MAX_DEFAULT_THREADS))


@contextmanager
def use_torch_threads(thread_count: int) -> Iterator[None]:
    """Set torch's intra-op thread count, and restore it on exit."""
    if (previous_count := torch.get_num_threads()) == thread_count:
        yield
        return
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def prefetch_iterator[Item](items: Iterator[Item], threads: int) -> Generator[Item]:
    """Yield `items`, which must not contain None. If `threads > 1`, one thread prefetches and torch uses the rest."""
    with use_torch_threads(max(1, threads - 1)):
        if threads == 1:
            yield from items
            return
        with ThreadPoolExecutor(1, "graphtide-prefetch") as producer:
            futures = [producer.submit(next, items, None) for _ in range(_PREFETCH_DEPTH)]
            while (item := futures.pop(0).result()) is not None:
                futures.append(producer.submit(next, items, None))
                yield item


@contextmanager
def run_in_background[Result](function: Callable[[], Result], threads: int) -> Iterator[Callable[[], Result]]:
    """Yield a getter of the result. If `threads > 1`, one thread calls `function` and torch uses the rest."""
    with use_torch_threads(max(1, threads - 1)), ThreadPoolExecutor(1, "graphtide-background") as executor:
        yield function if threads == 1 else executor.submit(function).result


def run_in_slices(kernel: Callable[..., None], item_count: int, *arguments: Any) -> None:
    """Call `kernel(start, stop, *arguments)` on one slice of range(item_count) for each of torch's threads.

    Do not use `numba.prange`: its threading layers abort on concurrent calls (workqueue) or after a fork (OpenMP).
    """
    thread_count, errors = torch.get_num_threads(), []
    slice_count = max(1, min(thread_count, item_count))
    pending = SimpleQueue[tuple[int, int]]()
    for index in range(slice_count):
        pending.put((item_count * index // slice_count, item_count * (index + 1) // slice_count))

    def run_pending(_: object = None) -> None:
        try:
            while True:
                kernel(*pending.get_nowait(), *arguments)
        except Empty:
            pass
        except BaseException as error:  # An exception cannot propagate through a C callback.
            errors.append(error)

    if slice_count > 1 and hasattr(_TORCH_LIBRARY, "GOMP_parallel"):
        # Torch's OpenMP threads spin between operations, so any other threads would compete with them for the cores.
        _TORCH_LIBRARY.GOMP_parallel(_OpenMPCallback(run_pending), None, thread_count, 0)
        run_pending()  # Slices remain only if a signal aborted the callback on entry.
    else:
        threads = [Thread(target=run_pending) for _ in range(slice_count - 1)]
        for thread in threads:
            thread.start()
        run_pending()
        for thread in threads:
            thread.join()
    if errors:
        raise errors[0]


def _reset_torch_lock() -> None:
    global _torch_lock
    _torch_lock = RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_torch_lock)
    # In a child, GNU OpenMP waits forever for the parent's threads. Once released, they are restarted on demand.
    if hasattr(_TORCH_LIBRARY, "omp_pause_resource_all"):
        os.register_at_fork(before=partial(_TORCH_LIBRARY.omp_pause_resource_all, _OMP_PAUSE_SOFT))
