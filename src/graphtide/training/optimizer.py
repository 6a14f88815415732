"""Data-parallel AdamW with an exponential moving average (EMA) of the weights."""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import partial

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from graphtide.errors import GraphtideError, format_option
from graphtide.training.process_group import ProcessGroup

_fused_adamw = partial(adamw, fused=True, amsgrad=False, beta1=0.9, beta2=0.999, eps=1e-8, maximize=False)


class AveragingAdam[Network: nn.Module]:
    """Trains `online_model`, a copy of `network`, and sets `network` to the EMA of the copy's weights.

    All ranks step on the sum of their gradients, so their weights stay equal.

    Args:
        ema_steps: The time constant of the EMA. 1 disables averaging.
        constrain: Projects `online_model` after each step. If the constraint is convex, the EMA satisfies it too.
    """

    def __init__(
        self,
        network: Network,
        learning_rate: float,
        ema_steps: float,
        process_group: ProcessGroup,
        *,
        weight_decay: float = 0.0,
        constrain: Callable[[Network], None] = lambda _: None,
    ) -> None:
        self.online_model = deepcopy(network)
        self._weights, self.average = _flatten_parameters(self.online_model), _flatten_parameters(network)
        self._learning_rate, self._weight_decay, self._ema_rate = learning_rate, weight_decay, 1 / ema_steps
        self._process_group, self._constrain = process_group, constrain
        self._exp_avg, self._exp_avg_sq = torch.zeros_like(self.average), torch.zeros_like(self.average)
        self._step_count = self.average.new_zeros(())
        # The all-reduce buffer: the flat gradient, followed by the number of ranks that contributed to it.
        self._buffer = self.average.new_zeros(len(self.average) + 1)
        self._gradient, self._active_rank_count = self._buffer[:-1], self._buffer[-1:]
        self._wait_for_all_reduce: Callable[[], None] | None = None
        for parameter, gradient in _split_by_parameter(self._gradient, self.online_model):
            parameter.grad = gradient

    @property
    def state(self) -> dict[str, Tensor]:
        """The tensors that a step changes, by their names in a checkpoint."""
        moments = {"mean": self._exp_avg, "square": self._exp_avg_sq, "steps": self._step_count}
        return {"weights": self._weights, "average": self.average} | moments

    def step(self, lr_scale: float = 1) -> None:
        """Apply and zero the gradients, with the learning rate multiplied by `lr_scale`."""
        self.start_step()
        self.finish_step(lr_scale)

    def start_step(self) -> None:
        """Start the all-reduce of the gradients. `online_model` must not be used until `finish_step`."""
        if self._process_group.size > 1:
            self._active_rank_count.fill_(1)
        self._wait_for_all_reduce = self._process_group.start_all_reduce(self._buffer)

    def finish_step(self, lr_scale: float = 1) -> None:
        """Wait for the pending all-reduce, if any, and update the weights."""
        if (wait := self._wait_for_all_reduce) is not None:
            self._wait_for_all_reduce = None
            wait()
            self._update_weights(lr_scale)

    def join_workers(self) -> None:
        """Contribute zero gradients until every rank has run out of batches, like DistributedDataParallel's `join`."""
        while self._process_group.size > 1:
            self._process_group.all_reduce(self._buffer)
            if not self._active_rank_count:
                return
            self._update_weights()

    def start_from_average(self) -> None:
        self._weights.copy_(self.average)

    def _update_weights(self, lr_scale: float = 1) -> None:
        # `torch.optim.AdamW` would make a small step a sixth slower, and add seconds of imports to a run.
        tensors = [self._weights], [self._gradient], [self._exp_avg], [self._exp_avg_sq]
        _fused_adamw(
            *tensors, [], [self._step_count], lr=lr_scale * self._learning_rate, weight_decay=self._weight_decay
        )
        self._buffer.zero_()
        self._constrain(self.online_model)
        self.average.lerp_(self._weights, self._ema_rate)


def require_finite_loss(loss: Tensor) -> float:
    if not math.isfinite(value := float(loss)):
        raise GraphtideError(f"Training diverged: the loss is {value}. Lower {format_option('learning_rate')}.")
    return value


def _flatten_parameters(network: nn.Module) -> Tensor:
    """Make every parameter a view of one vector, so that a step is one operation instead of dozens."""
    flat = torch.cat([parameter.detach().flatten() for parameter in network.parameters()])
    for parameter, values in _split_by_parameter(flat, network):
        parameter.data = values
    return flat


def _split_by_parameter(flat: Tensor, network: nn.Module) -> list[tuple[Tensor, Tensor]]:
    parameters = list(network.parameters())
    pieces = flat.split([parameter.numel() for parameter in parameters])
    return [(parameter, piece.view_as(parameter)) for piece, parameter in zip(pieces, parameters, strict=True)]
