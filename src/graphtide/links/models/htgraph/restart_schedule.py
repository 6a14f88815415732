"""Restarting the memory in mid-stream. A node's memory is estimated when it is first read."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphtide.links.models.htgraph.history_builder import build_node_histories
from graphtide.links.models.htgraph.restarter import Restarter
from graphtide.links.models.steps import Step
from graphtide.links.state.stream_state import StreamState
from graphtide.runtime.jit import BoolArray

# After each block, the distillation loss (Eq. 19) reads this many of the batch's nodes.
DISTILLATION_NODES = 128


class RestartSchedule(NamedTuple):
    restarter: Restarter
    needs_restart: BoolArray  # per node
    rng: np.random.Generator | None = None  # only in training: draws random restarts and the distillation nodes
    distills: bool = False

    def add_histories(self, steps: Iterator[Step], state: StreamState) -> Iterator[Step]:
        for step in steps:
            nodes, rng = (step.batch or step.block).nodes.numpy(), self.rng if step.block else None
            if rng and rng.random() < (state.settings.restart_rate or 0):
                self.needs_restart[:] = True
            if len(restarted := nodes[self.needs_restart[nodes]]):
                self.needs_restart[restarted] = False
                step = step._replace(restart_histories=build_node_histories(state, restarted, step.events.start))
            if rng and step.batch and self.distills:
                sampled = rng.choice(nodes, min(DISTILLATION_NODES, len(nodes)), replace=False)
                step = step._replace(distillation_histories=build_node_histories(state, sampled, step.events.stop))
            yield step
