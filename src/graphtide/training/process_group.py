"""Collective operations between the workers of one job. In a group of size 1 they are no-ops."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from torch import Tensor

from graphtide.errors import WorkerError

PEER_FAILURE_MESSAGE = "Another worker exited or is unreachable."


@dataclass
class ProcessGroup:
    """Every rank must make the same calls in the same order."""

    rank: int = 0
    size: int = 1

    def all_reduce(self, values: Tensor) -> None:
        """Sum `values` over all ranks, in place."""
        self.start_all_reduce(values)()

    def start_all_reduce(self, values: Tensor) -> Callable[[], None]:
        """Return a function that waits for the sum. `values` must not be used until it has returned."""
        with _translate_peer_errors():
            work = dist.all_reduce(values, async_op=True) if self.size > 1 else None

        def wait_for_sum() -> None:
            with _translate_peer_errors():
                if work is not None:
                    work.wait()

        return wait_for_sum

    def broadcast_object[Value](self, value: Value) -> Value:
        objects = [value]
        if self.size > 1:
            with _translate_peer_errors():
                dist.broadcast_object_list(objects, 0)
        return objects[0]

    def gather_objects[Value](self, value: Value) -> list[Value]:
        """Return every rank's `value` on rank 0, and an empty list on the other ranks."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size * (self.rank == 0)
        with _translate_peer_errors():
            dist.gather_object(value, values or None, 0)
        return values

    def have_equal_values(self, value: Hashable) -> bool:
        """Whether every rank passed the same `value`."""
        return self.broadcast_object(len(set(self.gather_objects(value))) == 1)

    def reset_to_single_process(self) -> None:
        self.rank, self.size = 0, 1


@contextmanager
def _translate_peer_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise WorkerError(f"{PEER_FAILURE_MESSAGE} Check its output.") from error
