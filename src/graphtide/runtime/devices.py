"""Device selection, transfers to the device, and deterministic execution."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from graphtide.errors import InputError, format_option
from graphtide.runtime.options import TrainingOptions
from graphtide.runtime.threads import get_torch_lock

CPU = torch.device("cpu")
_RANDOM_FUNCTIONS = {torch.rand, torch.randn, Tensor.uniform_, Tensor.normal_}


def select_device(options: TrainingOptions, local_rank: int) -> torch.device:
    """Assign one GPU to each local rank, counting from the index in `options.device`."""
    if options.device in ("auto", "cpu"):  # No model has been measured to be faster on a GPU.
        return CPU
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    first_index, local_world_size = int(options.device.partition(":")[2] or 0), options.local_world_size
    if options.workers == 1 and gpu_count and ":" not in options.device:
        # Independent fits under torchrun are spread over the GPUs, and may share one.
        first_index = int(os.environ.get("LOCAL_RANK", 0)) % gpu_count
    elif options.under_torchrun and gpu_count == 1 and "CUDA_VISIBLE_DEVICES" in os.environ:
        # The launcher exposes one GPU to each process. `run_on_workers` checks that they are distinct.
        local_rank, local_world_size = 0, 1
    if (required_count := first_index + local_world_size) <= gpu_count:
        return torch.device("cuda", first_index + local_rank)
    alternative = f" or fewer {format_option('workers')}" if gpu_count > first_index else ""
    raise InputError(
        f"This run needs {required_count} GPU{'s' * (required_count > 1)}, but torch finds {gpu_count}. "
        f"Use {format_option('device', 'cpu')}{alternative}."
    )


def get_module_device(module: nn.Module) -> torch.device:
    return next(module.parameters()).device


def to_device[Value](value: Value, device: torch.device) -> Value:
    """Copy the tensors in nested named tuples from the CPU to `device`, without synchronizing."""

    def move_tensors(item: Any) -> Any:
        if isinstance(item, Tensor):
            return item.to(device, non_blocking=True)
        return item._make(map(move_tensors, item)) if hasattr(item, "_make") else item

    return value if device == CPU else move_tensors(value)


@contextmanager
def use_deterministic_device(device: torch.device) -> Iterator[None]:
    """Make `device` current and enable deterministic algorithms. RNG states and settings are restored on exit."""
    with get_torch_lock(), torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        if device.type != "cuda":
            yield
            return
        was_enabled = torch.are_deterministic_algorithms_enabled()
        was_warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
        torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            with torch.cuda.device(device):
                yield
        finally:
            torch.use_deterministic_algorithms(was_enabled, warn_only=was_warn_only)


class LocalGeneratorMode(TorchFunctionMode):
    """Makes this thread's weight initializers draw from a generator of their own, instead of the global one.

    A network can then be built without the torch lock, which another thread holds for as long as it trains.
    """

    def __init__(self, seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        is_random = func in _RANDOM_FUNCTIONS or "generator" in kwargs  # `nn.init` passes generator=None.
        if is_random and kwargs.get("generator") is None:
            kwargs = kwargs | {"generator": self._generator}
        return func(*args, **kwargs)


def seed_torch(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
