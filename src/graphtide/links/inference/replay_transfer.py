"""Using a replay on several workers: moving it to a worker's device, and identifying it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from numpy.typing import NDArray

from graphtide.links.models.replay import Replay
from graphtide.runtime.devices import to_device
from graphtide.runtime.jit import to_numpy


def move_replay(replay: Replay, device: torch.device) -> Replay:
    """A local worker unpickles the tensors of `replay` on rank 0's device."""
    if replay.memory.after.device == device:
        return replay
    return replace(replay, network=replay.network.to(device), memory=to_device(replay.memory, device))


def iterate_fingerprint_parts(replay: Replay) -> Iterator[str | NDArray[Any]]:
    """The settings, weights, events and node attributes, which determine the state and the memory at any time."""
    yield replay.network.settings.model_dump_json()
    yield from map(to_numpy, replay.network.state_dict().values())
    yield from (*replay.state.graph.log, *replay.state.node_table)
