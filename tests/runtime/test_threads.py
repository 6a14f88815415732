import threading

import pytest
import torch

from graphtide.runtime import threads as threads_module
from graphtide.runtime.threads import prefetch_iterator, run_in_slices, use_torch_threads


@pytest.mark.parametrize("threads", [1, 2])
def test_prefetching_preserves_order_and_raises_after_the_preceding_items(threads):
    def generate_items():
        yield from range(10)
        raise KeyError

    received = []
    with pytest.raises(KeyError):
        received.extend(prefetch_iterator(generate_items(), threads))
    assert received == list(range(10))


def test_closing_the_iterator_joins_the_thread_and_restores_the_torch_thread_count():
    initial_counts = threading.active_count(), torch.get_num_threads()
    iterator = prefetch_iterator(iter(range(1000)), 4)
    assert (next(iterator), torch.get_num_threads()) == (0, 3)
    iterator.close()
    assert (threading.active_count(), torch.get_num_threads()) == initial_counts


@pytest.fixture(params=["openmp", "python"])
def thread_backend(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(threads_module, "_TORCH_LIBRARY", None)


@pytest.mark.parametrize("item_count", [0, 1, 2, 10])
def test_slices_cover_each_item_once(thread_backend, item_count):
    items = []
    with use_torch_threads(3):
        run_in_slices(lambda start, stop: items.extend(range(start, stop)), item_count)
    assert sorted(items) == list(range(item_count))


def test_error_in_a_worker_thread_reaches_the_caller(thread_backend):
    with use_torch_threads(2), pytest.raises(ZeroDivisionError):
        run_in_slices(lambda start, stop: stop // start, 2)


def test_slices_run_in_parallel(thread_backend):
    barrier, arrivals = threading.Barrier(3, timeout=30), []
    with use_torch_threads(3):
        run_in_slices(lambda *_: arrivals.append(barrier.wait()), 3)
    assert sorted(arrivals) == [0, 1, 2]
