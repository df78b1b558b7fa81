"""A 64-bit hash of each row of an integer table, to group rows in one pass.

The hash is a weighted sum of the row's codes modulo 2⁶⁴. The weights are fixed, so results are
reproducible. Among a million distinct rows, the probability of any collision is about 1e-7.
"""

from functools import cache

import numpy as np


@cache
def generate_hash_weights(n_columns: int) -> np.ndarray:
    """Return a fixed, random, odd int64 multiplier for each column, for hashing rows.

    The hash is linear: subtracting `column * weight` gives the hash of the other columns.
    """
    return np.random.default_rng(0).integers(-(2**63), 2**63, n_columns) | 1


def hash_rows(table: np.ndarray) -> np.ndarray:
    """Return an int64 hash for each row of an integer table."""
    return np.einsum("ij,j->i", table, generate_hash_weights(table.shape[1]))


def count_conflicts(table: np.ndarray, decision: np.ndarray) -> int:
    """Count the pairs of rows that are equal in `table` and differ in class, `decision`."""
    hashes = hash_rows(table)
    group_sizes = np.unique_counts(hashes).counts
    subgroup_sizes = np.unique_counts(hashes + decision).counts
    return int(group_sizes @ group_sizes - subgroup_sizes @ subgroup_sizes) // 2
