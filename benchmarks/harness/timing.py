"""Timers that both environments use, so that graphtide and its peers are timed by the same code."""

import time
from collections.abc import Callable

import numpy as np
import torch

STEP_TIMING_SECONDS = 0.8


def time_call[Result](function: Callable[..., Result], /, *arguments, **keywords) -> tuple[float, Result]:
    """Return the call's wall time in seconds, and its result."""
    start_time = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - start_time, result


def measure_windows_per_second(
    train_step: Callable[[np.ndarray], object], window_count: int, batch_size: int, device: str
) -> float:
    """Call `train_step` on random batches of window indices: one period as a warm-up, then a timed one."""

    def run_steps() -> int:
        rng, trained_count, deadline = np.random.default_rng(0), 0, time.perf_counter() + STEP_TIMING_SECONDS
        while time.perf_counter() < deadline:
            train_step(rng.choice(window_count, batch_size, replace=False))
            trained_count += batch_size
        torch.get_device_module(device).synchronize()
        return trained_count

    run_steps()
    seconds, trained_count = time_call(run_steps)
    return trained_count / seconds
