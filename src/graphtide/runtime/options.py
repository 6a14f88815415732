"""Run options: threads, devices, workers and checkpoints."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt

from graphtide.settings import Settings


class RunOptions(Settings):
    """Options of one run. They are not saved with the model."""

    threads: PositiveInt | None = None
    """CPU threads per worker. By default the number of cores divided by the workers, at most 4."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """cpu, cuda or cuda:N. By default cpu."""


class WorkerOptions(RunOptions):
    workers: PositiveInt | None = None
    """Worker processes on this machine. By default 1, or the processes that torchrun started."""

    @property
    def under_torchrun(self) -> bool:
        """Whether to join torchrun's process group. With `workers=1`, each process works independently instead."""
        return self.workers != 1 and int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ

    @property
    def is_rank_zero(self) -> bool:
        """Only rank 0 prints progress and results, and writes files."""
        return not self.under_torchrun or os.environ["RANK"] == "0"

    @property
    def local_rank(self) -> int:
        return int(os.environ["LOCAL_RANK"]) if self.under_torchrun else 0

    @property
    def local_world_size(self) -> int:
        return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if self.under_torchrun else self.workers or 1

    @property
    def world_size(self) -> int:
        return int(os.environ["WORLD_SIZE"]) if self.under_torchrun else self.workers or 1


class TrainingOptions(WorkerOptions):
    checkpoint: Path | None = None
    """The checkpoint directory. Saving the model removes it. Commands default to one inside the model directory."""
    checkpoint_seconds: NonNegativeFloat = 10
    """The minimum interval between checkpoints, in seconds."""
    resume: bool = False
    """Resume from the last checkpoint, if there is one."""
