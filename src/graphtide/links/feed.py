"""`Feed`: events as the inputs of a link model, for a custom training loop."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool
from torch import Tensor

from graphtide.data.events import Events
from graphtide.errors import InputError
from graphtide.links.data.encoding import Encoding
from graphtide.links.data.event_store import EventStore
from graphtide.links.data.negative_sampling import NegativeSampler
from graphtide.links.models.base import LinkModel
from graphtide.links.models.factory import MODEL_CLASSES, build_model
from graphtide.links.models.htgraph.inputs import Batch, Block
from graphtide.links.models.steps import iterate_pair_steps
from graphtide.links.settings import LinkSettings
from graphtide.links.state.stream_state import StreamState


class Portion(NamedTuple):
    """Pass `block` to `network.remember`, then `batch` to the network. Either may be None."""

    block: Block | None
    batch: Batch | None
    valid: Bool[Tensor, "events candidates"]
    """Shaped like the batch's logits: each true destination, then its negatives. False where the negatives ran out."""


class Feed:
    """Each pair's neighborhoods and pair features come from the events strictly before its time.

    Args:
        training: The number of leading events on which the attribute and time scalers are fitted.
        settings: Any field of `LinkSettings`. Those of the optimizer, the split and the restarter have no effect.
    """

    def __init__(self, events: Events, training: int, **settings: Any) -> None:
        if not 0 < training <= len(events) or events.time[0] == events.time[training - 1]:
            raise InputError(f"training={training} must span two times or more, within the {len(events):,} events.")
        encoding = Encoding.fit(events, np.arange(len(events)) < training, events.time[0])
        self._history = EventStore.from_events(events, encoding).history
        self.settings = encoding.resolve_settings(LinkSettings.from_values(**settings))

    @property
    def nodes(self) -> int:
        """The row count to pass to `network.empty_memory`."""
        return self._history.node_table.size

    def network(self) -> LinkModel[Any, Any]:
        """An untrained model with the input sizes of these events."""
        return build_model(self._history.encoding, self.settings)

    def portions(self, start: int, stop: int, seed: int = 0) -> Iterator[Portion]:
        """The blocks that advance an empty memory to event `start`, then the batches of `events[start:stop]`."""
        settings, history = self.settings, self._history
        if not 0 <= start < stop <= history.log.size:
            raise InputError(f"Expected 0 <= start < stop <= {history.log.size}, but got start={start}, stop={stop}.")
        assert settings.batch_size is not None
        # Keep later events with the same time as the last one, so that they are not sampled as negatives.
        history = history.select_events(slice(history.log.count_before(history.log.time[stop - 1] + 1)))
        rng, group_size = np.random.default_rng(seed), 1 + settings.negatives
        pairs, valid = NegativeSampler(history).sample_negatives(np.arange(start, stop), rng, settings.negatives)
        model_class, state = MODEL_CLASSES[settings.model], StreamState(history, settings)
        for step in iterate_pair_steps(model_class, state, pairs, settings.batch_size, group_size):
            yield Portion(step.block, step.batch, torch.from_numpy(valid.ravel()[step.rows].reshape(-1, group_size)))
