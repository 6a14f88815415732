"""The base class of the neural link peers, and the functions that the benchmarks call to run one.

Training is Adam on binary cross-entropy, over batches of 200 events with one negative each, as in the examples of
PyTorch Geometric and TGM. No loss or metric is copied to the host per batch.
"""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
import torch
from harness.timing import time_call
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

BATCH_SIZE = 200
LEARNING_RATE = 1e-4
MESSAGE_WIDTH = 1  # The streams have no event features, so every message is one zero.


class NeuralLinkModel[Batch](ABC):
    """A model of one stream of int64 arrays, sorted by time, that trains on the events before index `train_end`.

    It processes the stream in order. An event's score depends only on the batches before its own.
    """

    def __init__(
        self, src: np.ndarray, dst: np.ndarray, time: np.ndarray, train_end: int, seed: int = 0, device: str = "cpu"
    ) -> None:
        torch.manual_seed(seed)
        self.device = device
        self.src, self.dst = torch.tensor(src, device=device), torch.tensor(dst, device=device)
        # The memory starts at time zero and encodes time deltas as float32, which is too coarse for Unix times.
        self.time = torch.tensor(time - time[0], device=device)
        self.messages = torch.zeros(len(src), MESSAGE_WIDTH, device=device)
        self.labels = torch.tensor([[1.0], [0.0]], device=device)
        self.train_end, self.next_event_index = int(train_end), 0
        self.node_count = int(max(src.max(), dst.max())) + 1
        self.destination_range = int(dst.min()), int(dst.max()) + 1
        self.network = nn.ModuleList(self._build_modules()).to(device)
        self.optimizer = torch.optim.Adam(self.network.parameters(), lr=LEARNING_RATE)

    def train_epoch(self) -> None:
        """Reset the state, make one pass over the training events, and wait for the device."""
        self.network.train()
        self._reset_state()
        self.next_event_index = 0
        for batch in self._advance_to(self.train_end):
            self.optimizer.zero_grad()
            logits = self._compute_logits(batch)
            # The mean loss of the positives plus that of the negatives.
            loss = 2 * binary_cross_entropy_with_logits(logits, self.labels.expand_as(logits))
            self._update_state(batch)
            loss.backward()
            self.optimizer.step()
            self._detach_state()
        torch.get_device_module(self.device).synchronize()

    @torch.no_grad()
    def observe_events(self, stop: int) -> None:
        """Update the state with the events up to index `stop`, without training or scoring."""
        self.network.eval()
        for batch in self._advance_to(stop):
            self._update_state(batch)

    @torch.no_grad()
    def score_events(self, stop: int, negatives: np.ndarray | None = None) -> np.ndarray:
        """Score and observe the events up to index `stop`. Return logits as `_compute_logits` does.

        `negatives` has one destination per event. By default they are sampled uniformly.
        """
        self.network.eval()
        logits = []
        for batch in self._advance_to(stop, negatives):
            logits.append(self._compute_logits(batch))
            self._update_state(batch)
        return torch.cat(logits, dim=1).cpu().numpy()

    def _advance_to(self, stop: int, negatives: np.ndarray | None = None) -> Iterable[Batch]:
        events = slice(self.next_event_index, int(stop))
        event_count = events.stop - events.start
        if negatives is None:
            negatives = torch.randint(*self.destination_range, (event_count,))
        elif len(negatives) != event_count:
            raise ValueError(f"Expected {event_count} negatives, one per event, but got {len(negatives)}.")
        self.next_event_index = events.stop
        return self._iterate_batches(events, torch.as_tensor(negatives, device=self.device)) if event_count else ()

    @abstractmethod
    def _build_modules(self) -> list[nn.Module]:
        """Create the model's components, and return those that have parameters."""

    @abstractmethod
    def _reset_state(self) -> None:
        """Clear the memory and the neighbor lists."""

    @abstractmethod
    def _iterate_batches(self, events: slice, negatives: Tensor) -> Iterable[Batch]: ...

    @abstractmethod
    def _compute_logits(self, batch: Batch) -> Tensor:
        """Return [2, events]: row 0 scores the events, and row 1 the same sources with the negative destinations."""

    @abstractmethod
    def _update_state(self, batch: Batch) -> None: ...

    @abstractmethod
    def _detach_state(self) -> None:
        """Detach the state from the last batch's autograd graph."""


def measure_throughput(
    class_name: str, test_start: int, thread_count: int, **model_arguments
) -> tuple[float, float, np.ndarray]:
    """Return the seconds of one epoch, the seconds to score the events from `test_start` on, and their logits."""
    model = _build_model(class_name, thread_count, model_arguments)
    train_seconds, _ = time_call(model.train_epoch)
    model.score_events(test_start)  # Scoring the validation events also warms up the inference path.
    return train_seconds, *time_call(model.score_events, len(model.src))


def record_learning_curve(
    class_name: str, test_start: int, negatives: np.ndarray, time_budget: float, thread_count: int, **model_arguments
) -> list[tuple[float, np.ndarray]]:
    """Train for as many epochs as fit in `time_budget` seconds, but at least one.

    Return, per epoch, the cumulative training seconds and the logits of the events from `test_start` on.
    """
    model, curve, seconds = _build_model(class_name, thread_count, model_arguments), [], 0.0
    while not curve or seconds + seconds / len(curve) <= time_budget:
        seconds += time_call(model.train_epoch)[0]
        model.observe_events(test_start)
        curve.append((seconds, model.score_events(len(model.src), negatives)))
    return curve


def _build_model(class_name: str, thread_count: int, model_arguments: dict) -> NeuralLinkModel:
    torch.set_num_threads(thread_count)
    return pkgutil.resolve_name(f"peers.{class_name}")(**model_arguments)
