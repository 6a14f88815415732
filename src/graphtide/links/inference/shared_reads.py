"""Concurrent reads of one version of a model's state."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from queue import SimpleQueue
from threading import RLock

from graphtide.links.inference.online_state import OnlineState
from graphtide.links.models.replay import Replay
from graphtide.links.ranking.candidates import Cutoff
from graphtide.runtime.progress import ProgressCallback


class StateView(OnlineState):
    """A read-only view at `time` for one thread. It shares the state's arrays, and has its own scratch arrays."""

    def __init__(self, online_state: OnlineState, time: int) -> None:
        replay, self.time, self._cutoff = online_state.seek_to(time), time, online_state.get_cutoff(time).create_view()
        self._view_replay = replace(replay, state=self._cutoff.state, threads=1)
        super().__init__(online_state.event_store, online_state.network, 1)

    def seek_to(self, time: int, on_progress: ProgressCallback = lambda _: None) -> Replay:
        assert time == self.time
        return self._view_replay

    def get_cutoff(self, time: int) -> Cutoff:
        assert time == self.time
        return self._cutoff


class ReadWriteLock[View]:
    """`with lock` is exclusive and reentrant. It waits for the views in use and discards all, so none is ever stale."""

    def __init__(self) -> None:
        self._lock, self._idle_views, self._view_count = RLock(), SimpleQueue[View](), 0
        self._key: Hashable = None

    def __enter__(self) -> None:
        self._lock.acquire()
        try:
            self._discard_views()
        except BaseException:
            self._lock.release()
            raise

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @contextmanager
    def borrow_view(self, key: Hashable, create_view: Callable[[], View]) -> Iterator[View]:
        """Yield an idle view, or a new one. Only views with an equal `key` exist at the same time.

        `create_view` may modify the state only if it is the first call for `key`. The block must not take the lock.
        """
        with self._lock:
            if key != self._key:
                self._discard_views()
                self._key = key
            if self._idle_views.empty():
                view = create_view()
                self._view_count += 1
            else:
                view = self._idle_views.get()
        try:
            yield view
        finally:
            self._idle_views.put(view)

    def _discard_views(self) -> None:
        while self._view_count:
            self._idle_views.get()
            self._view_count -= 1
