"""The sum of each row's distances to all other rows."""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from seglib.methods.constraints import PositiveInteger, RandomSeed, validate_arguments
from seglib.methods.distinct import find_distinct_rows
from seglib.methods.inputs import as_points
from seglib.methods.spatial import draw_coreset
from seglib.methods.threads import map_in_threads, split_row_blocks
lazy from seglib.methods.outliers.distance_sums_kernel import sum_band_distances

_MAX_NUMPY_PAIRS = 2e8  # above this, the kernel saves more time than it takes to load
_MAX_KERNEL_COLUMNS = 24  # the kernel unrolls its loop over columns
_N_BANDS = 32  # independent of n_jobs, so that the order of summation is too
# Each block also pays for the pairs within the sample, so it is much larger than the sample.
_BLOCK_TO_SAMPLE_RATIO = 16
_MIN_BLOCK_SIZE = 4096


@validate_arguments
def distance_sums(
    X: ArrayLike,
    *,
    sample_size: PositiveInteger | None = None,
    random_state: RandomSeed = 0,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Compute Hᵢ = Σⱼ ‖xᵢ − xⱼ‖, the sum of Euclidean distances from each row to all others.

    Parameters
    ----------
    X : array or DataFrame of shape (n, d), or (n,)
    sample_size : int, optional
        Estimate the sums from this many rows, in time linear in n. The estimate is unbiased, and on
        any data each sum's relative standard error is at most √(3 / sample_size). The sums are
        exact if `X` has at most `sample_size` distinct rows.
    random_state : int, RandomState or None
        The seed of the sample.
    n_jobs : int, optional
        The number of threads; -1 uses all CPUs. The result is bitwise identical for any `n_jobs`
        and any row order.

    Returns
    -------
    ndarray of shape (n,) and dtype float64

    Notes
    -----
    The exact sums take time quadratic in the number of distinct rows. On five standardized columns
    of 62,988 airline members, with three seeds, a `sample_size` of 1,000 has a median relative
    error of 0.14% and a maximum of 0.65%. With 4,000, they are 0.04% and 0.13%.

    Examples
    --------
    >>> distance_sums([[0, 0], [3, 4], [3, 4]]).tolist()
    [10.0, 5.0, 5.0]

    References
    ----------
    Deng, Yang, Gu, Cai and Li (2014), article 1005-8451(2014)06-0045-04, definition 1. The sampling
    is not part of that paper.
    """
    rows, inverse, counts = find_distinct_rows(as_points(X))
    size = sample_size or len(rows)
    # With r the distance from the mean, no draw exceeds 2n·max(rᵢ, r̄) ≤ 4Hᵢ, so the variance of a
    # draw is at most 3Hᵢ².
    sample, weights = draw_coreset(rows, counts.astype(np.float64), size, random_state, power=1)

    if len(rows) * len(sample) <= _MAX_NUMPY_PAIRS or rows.shape[1] > _MAX_KERNEL_COLUMNS:
        return _sum_with_numpy(rows, sample, weights, n_jobs)[inverse]
    if size < len(rows):
        return _sum_sampled_pairs(rows, sample, weights, n_jobs)[inverse]
    return _sum_all_pairs(rows, weights, n_jobs)[inverse]


def _sum_with_numpy(
    rows: np.ndarray, sample: np.ndarray, weights: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """Return each row's weighted sum of distances to `sample`, without the compiled kernel."""
    # Unlike a BLAS product, einsum adds in the same order with any number of threads.
    sums = map_in_threads(
        lambda block: np.einsum("ij,j->i", cdist(rows[block], sample), weights),
        split_row_blocks(len(rows), len(sample)),
        n_jobs,
    )
    return np.concatenate(sums)


def _sum_sampled_pairs(
    rows: np.ndarray, sample: np.ndarray, weights: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """Return each row's weighted sum of distances to `sample`, with the compiled kernel."""

    def sum_block(block: np.ndarray) -> np.ndarray:
        """Return the weighted sum of distances from each row of `block` to the sample."""
        # The sample is the band, and the block follows it with zero weight.
        columns = np.ascontiguousarray(np.r_[sample, block].T)
        padded_weights = np.r_[weights, np.zeros(len(block))]
        return sum_band_distances(columns, padded_weights, axes, 0, len(sample))[len(sample) :]

    axes = tuple(range(rows.shape[1]))
    block_size = _BLOCK_TO_SAMPLE_RATIO * len(sample) + _MIN_BLOCK_SIZE
    blocks = np.array_split(rows, 1 + len(rows) // block_size)
    return np.concatenate(map_in_threads(sum_block, blocks, n_jobs))


def _sum_all_pairs(rows: np.ndarray, weights: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """Return each row's weighted sum of distances to all rows, computing each pair once."""
    axes = tuple(range(rows.shape[1]))
    columns = np.ascontiguousarray(rows.T)
    # The bands divide the upper triangle of the distance matrix into equal areas.
    fractions = 1 - np.sqrt(np.linspace(1, 0, _N_BANDS + 1))
    edges = np.round(len(rows) * fractions).astype(int).tolist()
    band_sums = map_in_threads(
        lambda band: sum_band_distances(columns, weights, axes, *band), pairwise(edges), n_jobs
    )
    return np.sum(band_sums, axis=0)
