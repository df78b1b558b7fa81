"""The Mann-Whitney U statistic, without `scipy.stats`, which takes half a second to import."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


class MannWhitney(NamedTuple):
    """The pairs of a member and a non-member, U less its null mean, and U's null variance."""

    n_pairs: np.ndarray
    centered_u: np.ndarray
    variance: np.ndarray


def compute_mann_whitney(scores: ArrayLike, is_member: np.ndarray) -> MannWhitney:
    """Compare the `scores` of members with the others', for each column of two (n, k) arrays.

    `centered_u` is positive if members score higher. The variance is corrected for ties.
    """
    n_rows = len(is_member)
    n_pairs = is_member.sum(axis=0) * (~is_member).sum(axis=0)
    ranks = pd.DataFrame(scores).rank().to_numpy() - (n_rows + 1) / 2
    variance = n_pairs * (ranks**2).mean(axis=0) / max(n_rows - 1, 1)
    return MannWhitney(n_pairs, (ranks * is_member).sum(axis=0), variance)
