"""Vectorized 64-bit row hashes.

pandas' own hash converts each string to a Python object, which takes ten times as long.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

from seglib.data.reading.strings import STRING, concatenate_bytes, get_offsets
from seglib.methods.threads import map_row_blocks

_WORD_BYTES = 8
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 / golden ratio, as in Fibonacci hashing
_XORSHIFT_BITS = np.uint64(29)  # Folds the well-mixed high bits into the low ones


def hash_rows(frame: pd.DataFrame) -> np.ndarray:
    """Return a non-cryptographic uint64 hash of each row."""
    return np.concatenate(map_row_blocks(_hash_block, frame))


def count_distinct(column: pd.Series) -> int:
    """Count the distinct non-missing values by sorting their hashes."""
    hashes = np.sort(hash_rows(column.dropna().to_frame()))
    return int(np.count_nonzero(np.diff(hashes))) + 1 if len(hashes) else 0


def _hash_block(frame: pd.DataFrame) -> np.ndarray:
    """Return a uint64 hash of each row of `frame`, combining its columns in order."""
    hashes = np.zeros(len(frame), np.uint64)
    for _, column in frame.items():
        if column.dtype == "str":
            hashes = _hash_strings(column, hashes)
        elif column.dtype.kind == "M":
            hashes ^= column.to_numpy().view(np.uint64)
        else:
            hashes ^= column.to_numpy(float, na_value=np.nan).view(np.uint64)
        hashes = _mix_bits(hashes)
    return hashes


def _hash_strings(column: pd.Series, hashes: np.ndarray) -> np.ndarray:
    """Mix each string into its element of `hashes`, one 8-byte word at a time."""
    strings = pa.chunked_array(pa.array(column)).cast(STRING).combine_chunks()
    offsets = get_offsets(strings)
    starts = offsets[:-1] - offsets[0]
    lengths = np.diff(offsets)
    data = concatenate_bytes(strings)
    # An overlapping view: words[i] is the word that starts at byte i.
    words = np.ndarray(len(data) + 1, "<u8", data + bytes(_WORD_BYTES), strides=(1,))

    for offset in range(0, lengths.max(initial=0), _WORD_BYTES):
        active = slice(None) if lengths.min() > offset else np.flatnonzero(lengths > offset)
        excess_bytes = np.maximum(offset + _WORD_BYTES - lengths[active], 0).astype(np.uint64)
        word = words[starts[active] + offset] << 8 * excess_bytes
        hashes[active] = _mix_bits(hashes[active] ^ word)
    return hashes + lengths.astype(np.uint64)


def _mix_bits(bits: np.ndarray) -> np.ndarray:
    """Apply one multiply-xorshift round, in place."""
    bits *= _MULTIPLIER
    bits ^= bits >> _XORSHIFT_BITS
    return bits
