"""Stateless hashes of integers and of texts."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from graphtide.runtime.jit import IntArray, inner_kernel


@inner_kernel
def hash_integers(first: Any, second: Any, third: Any) -> Any:
    """A 31-bit hash. The arithmetic is unsigned, because the compiler assumes that signed integers never overflow."""
    mixed = np.uint64(first) * np.uint64(0x2545F4914F6CDD1D) + np.uint64(second)
    mixed = mixed * np.uint64(0x369DEA0F31A53F85) + np.uint64(third)
    return np.int64((mixed ^ mixed >> np.uint64(29)) * np.uint64(0x5851F42D4C957F2D) >> np.uint64(33))


def hash_texts(texts: Iterable[str]) -> IntArray:
    """A 64-bit hash of each text that is stable across releases, and is never 0."""
    digests = b"".join(hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, np.dtype(np.int64).newbyteorder("<")).astype(np.int64) | 1
