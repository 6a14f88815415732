"""The execution context of one worker: its device, threads, progress output and process group."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

import torch

from graphtide.errors import DeviceError, InputError, format_option
from graphtide.runtime.devices import CPU, seed_torch, select_device, use_deterministic_device
from graphtide.runtime.options import TrainingOptions
from graphtide.runtime.progress import Progress
from graphtide.runtime.threads import resolve_thread_count, use_torch_threads
from graphtide.training.process_group import ProcessGroup


@dataclass(frozen=True)
class RunContext:
    options: TrainingOptions = field(default_factory=TrainingOptions)
    threads: int = 1
    device: torch.device = CPU
    progress: Progress = field(default_factory=lambda: Progress(False))
    process_group: ProcessGroup = field(default_factory=ProcessGroup)

    @classmethod
    def from_options(cls, options: TrainingOptions, progress: bool = False, local_rank: int = 0) -> Self:
        if options.under_torchrun and options.workers not in (None, options.world_size):
            raise InputError(
                f"torchrun has already started {options.world_size} workers. Omit {format_option('workers')}, "
                f"or give {format_option('workers', options.world_size)}."
            )
        device = select_device(options, local_rank or options.local_rank)
        threads = resolve_thread_count(options.threads, options.local_world_size)
        return cls(options, threads, device, Progress(progress and options.is_rank_zero))

    @contextmanager
    def configure_torch(self, seed: int) -> Iterator[None]:
        """Apply `seed`, the device and the thread count to torch, and restore its global state on exit."""
        with (
            translate_device_errors(self.device),
            use_deterministic_device(self.device),
            torch.enable_grad(),
            use_torch_threads(self.threads),
        ):
            seed_torch(seed, self.device)
            yield


@contextmanager
def translate_device_errors(device: torch.device) -> Iterator[None]:
    try:
        yield
    except (torch.OutOfMemoryError, torch.AcceleratorError) as error:
        cause = str(error).splitlines()[0].partition(". ")[0].rstrip(".")
        raise DeviceError(
            f"{device} failed: {cause}. Free the GPU, or use {format_option('device', 'cpu')}."
        ) from error
