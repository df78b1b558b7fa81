"""Sets of rows as bitsets of 64-bit words, so that counting is a popcount."""

import math

import numpy as np

_BYTES_PER_WORD = 8


def pack_bits(mask: np.ndarray) -> np.ndarray:
    """Pack booleans of shape (..., n) into uint64 of shape (..., ⌈n / 64⌉), lowest bit first."""
    packed = np.packbits(mask, axis=-1, bitorder="little")
    *leading_shape, n_bytes = packed.shape
    words = np.zeros((*leading_shape, math.ceil(n_bytes / _BYTES_PER_WORD)), np.uint64)
    words.view(np.uint8)[..., :n_bytes] = packed
    return words


def unpack_bits(words: np.ndarray, n: int) -> np.ndarray:
    """Unpack uint64 bitsets into booleans of shape (..., n), lowest bit first."""
    packed = np.ascontiguousarray(words).view(np.uint8)
    return np.unpackbits(packed, axis=-1, count=n, bitorder="little").view(bool)
