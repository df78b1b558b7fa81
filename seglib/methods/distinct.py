"""Deduplication of rows. Discretized tables have few distinct rows, so methods work on those."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

_MAX_KEY = 2**62  # keys are int64
_MAX_EXACT_OFFSET = 2**52  # half the range in which float64 represents every integer
# Empirical limits on the range of values up to which indexing beats hashing or sorting.
_MAX_UNUSED_CODES = 256
_MAX_KEYS_PER_ROW = 4


class DistinctRows(NamedTuple):
    """`rows` in lexicographic order, and their counts as `weights`. X is `rows[inverse]`."""

    rows: np.ndarray
    inverse: np.ndarray
    weights: np.ndarray


def encode_ordinal(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Encode numeric `values` as integers with the same order and the same ties.

    Returns the codes and `n_codes`. The codes lie in `range(n_codes)`, possibly with gaps.
    """
    low, high = (values.min().item(), values.max().item()) if len(values) else (0, 0)
    if high - low < len(values) + _MAX_UNUSED_CODES and abs(low) < _MAX_EXACT_OFFSET:
        integers = values.astype(np.int64)
        if np.array_equal(integers, values):
            return integers - int(low), int(high - low) + 1
    codes, uniques = pd.factorize(values, sort=True, use_na_sentinel=False)
    return codes, len(uniques)


def pack_keys(
    coded_columns: Iterable[tuple[np.ndarray, int]], n_rows: int
) -> tuple[np.ndarray, int]:
    """Combine integer-coded columns, each `(codes, n_codes)`, into one mixed-radix key per row.

    Returns the keys and `n_keys`. The keys lie in `range(n_keys)`, and sort rows lexicographically.
    """
    keys = np.zeros(n_rows, np.int64)
    n_keys = 1
    for codes, n_codes in coded_columns:
        if n_keys * n_codes >= _MAX_KEY:
            keys, n_keys = _compute_dense_ranks(keys, n_keys)
        keys *= n_codes
        keys += codes
        n_keys *= n_codes
    return keys, n_keys


def _compute_dense_ranks(keys: np.ndarray, n_keys: int) -> tuple[np.ndarray, int]:
    """Return the dense ranks of `keys`, which lie in `range(n_keys)`, and the number of ranks."""
    if n_keys <= _MAX_KEYS_PER_ROW * len(keys):
        key_ranks = np.cumsum(np.bincount(keys) > 0) - 1
        return key_ranks[keys], int(key_ranks[-1]) + 1
    uniques, ranks = np.unique(keys, return_inverse=True)
    return ranks, len(uniques)


def find_distinct_rows(X: np.ndarray) -> DistinctRows:
    """Compute `np.unique(X, axis=0)` with its inverse and counts, faster, for a numeric array."""
    columns = (encode_ordinal(np.ascontiguousarray(column)) for column in X.T)
    inverse, n_distinct = _compute_dense_ranks(*pack_keys(columns, len(X)))
    representatives = np.empty(n_distinct, np.intp)
    representatives[inverse] = np.arange(len(X))
    return DistinctRows(X[representatives], inverse, np.bincount(inverse))
