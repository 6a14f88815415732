"""Decorators that compile a function with Numba. Kernels are cached on disk, and release the GIL."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray
lazy from torch import Tensor

from graphtide.runtime.jit_cache import KernelCache, compute_source_digest

IntArray = NDArray[np.integer[Any]]
FloatArray = NDArray[np.floating[Any]]
BoolArray = NDArray[np.bool_]

# These fastmath flags allow sums to be reordered for vectorization, but preserve NaN and infinity.
_OPTIONS = {"nogil": True, "error_model": "numpy", "forceinline": True, "fastmath": {"reassoc", "contract", "nsz"}}


def kernel[Function: Callable[..., Any]](function: Function, **numba_options: bool) -> Function:
    """Compile `function` on its first call."""
    # Numba invalidates its cache only if the kernel's own file changes, not that of a callee or a constant.
    # It names the cache files after the function, so a digest in the name forces recompilation.
    function.__qualname__ += f"_{compute_source_digest(function.__module__)}"
    dispatcher = numba.njit(**_OPTIONS, **numba_options)(function)
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def inner_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile without reference counting, which costs more than a short loop. It cannot allocate or return arrays."""
    return kernel(function, _nrt=False)


def to_numpy(tensor: Tensor) -> NDArray[Any]:
    """Convert `tensor` to a kernel argument: a detached, contiguous array."""
    return np.ascontiguousarray(tensor.numpy(force=True))
