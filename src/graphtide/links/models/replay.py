"""The one path by which training, evaluation and inference advance a model through events."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from graphtide.links.data.event_log import Pairs
from graphtide.links.data.history import EventHistory
from graphtide.links.models.base import LinkModel, Memory
from graphtide.links.models.htgraph.restart_schedule import RestartSchedule
from graphtide.links.models.steps import Step, iterate_block_steps, iterate_pair_steps
from graphtide.links.state.stream_state import Savepoint, StreamState
from graphtide.runtime.devices import to_device
from graphtide.runtime.jit import FloatArray, IntArray
from graphtide.runtime.progress import ProgressCallback
from graphtide.runtime.threads import prefetch_iterator

# Enough to amortize the cost of each torch call, and of each distinct node.
PAIRS_PER_BATCH = 4096


@dataclass(frozen=True)
class Replay:
    """A model's weights with the stream state and the memory that they have reached."""

    network: LinkModel[Any, Any]
    state: StreamState
    memory: Memory
    threads: int
    restarts: RestartSchedule | None = None

    @classmethod
    def from_beginning(cls, network: LinkModel[Any, Any], history: EventHistory, threads: int) -> Self:
        memory = network.empty_memory(history.node_table.size)
        return cls(network, StreamState(history, network.settings), memory, threads)

    def copy(self) -> Self:
        """With its own state and memory, and the same weights."""
        return replace(self, state=self.state.copy(), memory=self.memory.copy_padded(len(self.memory.after)))

    def with_history(self, history: EventHistory) -> Self:
        """This replay on a history that starts with the committed events. `self` must not be used afterwards."""
        self.state.set_history(history)
        node_count = history.node_table.size
        return (
            self if node_count <= len(self.memory.after) else replace(self, memory=self.memory.copy_padded(node_count))
        )

    @torch.no_grad()
    def advance_to(self, time: int, on_progress: ProgressCallback = lambda _: None) -> None:
        """Commit the events before `time`."""
        if not (block_count := self.state.count_blocks_before(time)):
            self.state.skip_to(time)
            return
        for step, _ in self.run_steps(iterate_block_steps(type(self.network), self.state, time), block_count > 1):
            on_progress(len(step.events))

    @torch.no_grad()
    def advance_with_savepoint(self, time: int) -> Savepoint:
        """Commit the events before `time`. Returns the savepoint that undoes this."""
        savepoint, memory = self.state.create_savepoint(time), self.memory.after
        steps = list(iterate_block_steps(type(self.network), self.state, time))
        nodes = np.unique(np.concatenate([np.empty(0, np.int64), *(step.block.nodes.numpy() for step in steps)]))
        savepoint.rows["memory"] = nodes, memory[nodes].numpy(force=True)
        for _ in self.run_steps(iter(steps), prefetch=False):
            pass
        return savepoint

    def restore_savepoint(self, savepoint: Savepoint) -> None:
        rows = dict(savepoint.rows)
        nodes, values = rows.pop("memory")
        self.memory.after[nodes] = torch.from_numpy(values).to(self.memory.after.device)
        self.state.restore_savepoint(savepoint._replace(rows=rows))

    def iterate_batches(
        self, pairs: Pairs, batch_size: int, group_size: int = 1, before_step: Callable[[], None] = lambda: None
    ) -> Iterator[tuple[Step, Tensor | None]]:
        """The steps that have a batch, for pairs in time order. See `iterate_pair_steps` and `run_steps`."""
        steps = iterate_pair_steps(type(self.network), self.state, pairs, batch_size, group_size)
        for step, updated in self.run_steps(steps, pairs.size > batch_size * group_size, before_step):
            if step.batch is not None:
                yield step, updated

    def iterate_logits(
        self, pairs: Pairs, batch_size: int, group_size: int = 1, before_step: Callable[[], None] = lambda: None
    ) -> Iterator[tuple[Step, Tensor]]:
        for step, updated in self.iterate_batches(pairs, batch_size, group_size, before_step):
            yield step, self.network(self.memory, step.batch, updated)

    @torch.no_grad()
    def score(self, pairs: Pairs, on_progress: ProgressCallback = lambda _: None) -> FloatArray:
        """Score pairs in any order, each from the events strictly before its time."""
        if not self.state.is_undirected:
            return self._score_directed(pairs, on_progress)
        both_ways = Pairs.from_parts((pairs, pairs._replace(src=pairs.dst, dst=pairs.src)))
        scores: FloatArray = (
            self._score_directed(both_ways, lambda count: on_progress(count // 2)).reshape(2, -1).mean(0)
        )
        return scores

    def _score_directed(self, pairs: Pairs, on_progress: ProgressCallback) -> FloatArray:
        order = np.argsort(pairs.time, kind="stable")
        sorted_scores, scores = self.memory.after.new_empty(pairs.size), np.empty(pairs.size, np.float32)
        if self.network.training:
            self.network.eval()
        for step, logits in self.iterate_logits(pairs.take(order), self.pairs_per_batch):
            sorted_scores[step.rows] = logits
            on_progress(len(logits))
        scores[order] = sorted_scores.cpu().numpy()
        return scores

    @torch.no_grad()
    def embed(self, nodes: IntArray, time: int) -> FloatArray:
        self.advance_to(time)
        self.network.eval()
        # One extra row, so that an empty `nodes` still gives the embedding's width.
        nodes = np.append(nodes, np.int32(0))
        pairs = Pairs(nodes, nodes, np.full(len(nodes), time), np.zeros_like(nodes))
        batches = self.iterate_batches(pairs, self.pairs_per_batch)
        return torch.cat([self.network.embed(self.memory, step.batch) for step, _ in batches])[:-1].numpy(force=True)

    @property
    def pairs_per_batch(self) -> int:
        # `embed_neighbors` multiplies the cost of a pair by about 16 per layer.
        settings = self.network.settings
        return max(1, PAIRS_PER_BATCH >> 4 * settings.layers * settings.embed_neighbors)

    def run_steps(
        self, steps: Iterator[Step], prefetch: bool = True, before_step: Callable[[], None] = lambda: None
    ) -> Iterator[tuple[Step, Tensor | None]]:
        """Apply each step's block to the memory. Yields the step and the updated memory rows.

        Args:
            prefetch: Build the steps on another thread, which pays only if there are several.
            before_step: Called after a step has been built and before the weights are read.
        """
        if self.restarts is not None:
            steps = self.restarts.add_histories(steps, self.state)
        on_device = (to_device(step, self.memory.after.device) for step in steps)
        with closing(prefetch_iterator(on_device, self.threads if prefetch else 1)) as prefetched:
            for step in prefetched:
                before_step()
                yield step, self._update_memory(step)

    def _update_memory(self, step: Step) -> Tensor | None:
        if self.restarts is not None and step.restart_histories is not None:
            self.restarts.restarter.restore_memory(self.memory, step.restart_histories)
        return None if step.block is None else self.network.remember(self.memory, step.block)
