from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from graphtide.links.inference.shared_reads import ReadWriteLock


def test_views_are_concurrent_and_reused_until_a_write():
    lock = ReadWriteLock()
    with lock.borrow_view("key", object) as first, lock.borrow_view("key", object) as second:
        assert first is not second
    with lock.borrow_view("key", object) as view:
        assert view in (first, second)
    with lock, lock:
        pass
    with lock.borrow_view("key", object) as view:
        assert view not in (first, second)


@pytest.mark.parametrize("is_write", [True, False])
def test_a_write_or_another_key_waits_for_the_views_in_use(is_write):
    lock = ReadWriteLock()

    def acquire_lock():
        with lock if is_write else lock.borrow_view("other key", object):
            pass

    with ThreadPoolExecutor(1) as pool:
        with lock.borrow_view("key", object):
            future = pool.submit(acquire_lock)
            assert not wait([future], 0.05).done
        future.result(60)
