"""`exp` and `log` for float32, without a library call or a branch, so that LLVM vectorizes a loop over them."""

import math

import numpy as np

from graphtide.runtime.jit import inner_kernel

_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_LOG_2, _MAX_POWER = np.float32(math.log(2)), np.float32(120)
_BITS_OF_SQRT_HALF = np.float32(math.sqrt(0.5)).view(np.int32)
# Taylor coefficients, highest order first: of 2 ** x, and of 2 atanh(x) / x in x².
_POWER_SERIES = tuple(np.float32(math.log(2) ** order / math.factorial(order)) for order in range(6, -1, -1))
_ATANH_SERIES = tuple(np.float32(2 / order) for order in (7, 5, 3, 1))


@inner_kernel
def compute_exp(value: np.float32) -> np.float32:
    """The result is clamped to 2 ** ±120. Its relative error is about 1e-7 * (1 + |value|)."""
    power = min(max(value * np.float32(1 / _LOG_2), -_MAX_POWER), _MAX_POWER)
    integer, result = np.rint(power), np.float32(0)
    for coefficient in _POWER_SERIES:
        result = result * (power - integer) + coefficient
    return np.float32(result * np.int32((np.int32(integer) + _EXPONENT_BIAS) << _MANTISSA_BITS).view(np.float32))


@inner_kernel
def compute_log(value: np.float32) -> np.float32:
    """`value` must be positive, normal and finite. The relative error is about 2e-7."""
    bits = np.float32(value).view(np.int32)
    power = np.int32(np.int32(bits - _BITS_OF_SQRT_HALF) >> _MANTISSA_BITS)
    mantissa = np.int32(bits - (power << _MANTISSA_BITS)).view(np.float32)  # between sqrt(1/2) and sqrt(2)
    ratio, result = (mantissa - np.float32(1)) / (mantissa + np.float32(1)), np.float32(0)
    for coefficient in _ATANH_SERIES:
        result = result * ratio * ratio + coefficient
    return np.float32(result * ratio + np.float32(power) * _LOG_2)
