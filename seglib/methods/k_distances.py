"""The k-distance curve, and its knee, which is the usual choice of DBSCAN's Eps."""

import math

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from seglib.methods.constraints import PositiveInteger, RandomSeed, validate_arguments
from seglib.methods.distinct import find_distinct_rows
from seglib.methods.inputs import as_points
from seglib.methods.spatial import compute_distances, draw_spatial_sample, partition_into_cells
from seglib.methods.threads import map_in_threads, split_row_blocks

_MIN_SAMPLED_RANK = 25  # limits the relative standard error in k to 1 / √25 = 20%
_RELATIVE_TOLERANCE = 1e-9  # far above the rounding error of a distance

# These limits affect only speed.
_MAX_TREE_RANK = 100  # above this, a k-d tree's heap is slower than selection
_MIN_REFERENCES_PER_RANK = 100  # so it is if the rank exceeds 1% of the references
_MIN_CELL_SIZE = 48
_MIN_PAIRS_PER_CELL = 2**19  # with few references, larger cells amortize the call overhead
_MAX_REPEATED_WEIGHT = 4  # up to this mean weight, repeating rows beats a weighted sort


@validate_arguments
def k_distances(
    X: ArrayLike,
    k: PositiveInteger,
    *,
    sample_size: PositiveInteger | None = None,
    random_state: RandomSeed = 0,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Compute each row's Euclidean distance to its k-th nearest neighbor.

    The row itself does not count as a neighbor, but its duplicates do, at distance 0.

    Parameters
    ----------
    X : array or DataFrame of shape (n, d), or (n,)
    k : int
        From 1 to n − 1. With k = min_samples − 1, a row is a DBSCAN core if and only if its
        distance is at most eps.
    sample_size : int, optional
        Search a sample of about this many rows, with k scaled to k′ = k · sample_size / n. Each
        result is then the exact distance for a slightly different k, with a relative standard
        error in k of at most about 1 / √k′. The sample is enlarged until k′ ≥ 25. Distances are
        exact if `X` has no more distinct rows than the sample.
    random_state : int, RandomState or None
        The seed of the sample.
    n_jobs : int, optional
        The number of threads; -1 uses all CPUs. The result is bitwise identical for any `n_jobs`
        and any row order.

    Returns
    -------
    ndarray of shape (n,)
        In row order. Sort it to plot the k-distance curve.

    Notes
    -----
    On five standardized columns of 62,988 airline members, with k = 2,519 and three seeds, the
    median relative error is 1.7% with a `sample_size` of 1,000, and 0.7% with 4,000. The 99th
    percentiles are 7.6% and 3.2%, and the knee is within 7% and 3%.

    Examples
    --------
    >>> k_distances([0, 0, 1, 4], k=2).tolist()
    [1.0, 1.0, 1.0, 4.0]

    References
    ----------
    Ester, Kriegel, Sander and Xu (1996), as for `dbscan`. The sampling is not part of that paper.
    """
    points = as_points(X)
    if k >= len(points):
        raise ValueError(f"k must be below the number of rows, {len(points)}, not {k}.")

    rows, inverse, weights = find_distinct_rows(points)
    references = rows
    rank = k + 1  # the references include the row itself
    if sample_size is not None:
        sampled_rank = max(_MIN_SAMPLED_RANK, round(rank * sample_size / len(points)))
        # On average, a draw lies in the middle of its stratum.
        n_draws = math.ceil((sampled_rank - 0.5) * len(points) / rank)
        if max(n_draws, sample_size) < len(rows):
            indices, weights = draw_spatial_sample(rows, weights, n_draws, random_state)
            references = rows[indices]
            rank = sampled_rank

    max_tree_rank = min(_MAX_TREE_RANK, len(references) // _MIN_REFERENCES_PER_RANK)
    search = _search_tree if rank <= max_tree_rank else _search_cells
    return np.sqrt(search(rows, references, weights, rank, n_jobs))[inverse]


def knee(sorted_distances: ArrayLike) -> float:
    """Return the distance at the knee of a k-distance curve, for use as DBSCAN's Eps.

    The knee is the point farthest below the chord between the curve's ends, as in Kneedle (Satopää
    et al. 2011). The curve may be increasing or decreasing. Zeros, which come from duplicate rows,
    affect the chord but are not candidates, so discretized data gives a step above zero.

    A curve without a knee gives the median of its positive values. A curve of zeros gives 0, at
    which `dbscan` groups equal rows.

    A few gross outliers stretch the chord and raise the knee, so plot the curve.

    Examples
    --------
    >>> knee([1.0, 1.1, 1.2, 1.3, 4.0, 9.0]), knee([0, 0, 0, 0, 1, 1, 1, 2]), knee([2, 2, 2])
    (1.3, 1.0, 2.0)
    """
    points = as_points(sorted_distances)
    if points.shape[1] != 1:
        raise ValueError(f"sorted_distances must be one column; its shape is {points.shape}.")
    curve = np.sort(points[:, 0])
    if curve[0] < 0:
        raise ValueError(f"sorted_distances must be non-negative, but holds {curve[0]}.")
    if curve[-1] == 0:
        return 0.0

    chord = np.linspace(curve[0], curve[-1], len(curve))
    gaps = (chord - curve)[curve > 0]
    has_knee = gaps.max() > _RELATIVE_TOLERANCE * curve[-1]
    index = np.argmax(gaps) if has_knee else (len(gaps) - 1) // 2
    return float(curve[curve > 0][index])


def _search_tree(
    rows: np.ndarray, references: np.ndarray, counts: np.ndarray, rank: int, n_jobs: int | None
) -> np.ndarray:
    """Return each row's squared distance to its `rank`-th nearest neighbor, with a k-d tree.

    The neighbors are the points `references`, where point i counts `counts[i]` times.
    """
    references = np.repeat(references, np.minimum(counts, rank), axis=0)
    _, indices = cKDTree(references).query(rows, [rank], workers=effective_n_jobs(n_jobs))
    # Unlike sum, cumsum adds from left to right, and so rounds as cdist does.
    return np.cumsum((rows - references[indices[:, 0]]) ** 2, axis=1)[:, -1]


def _search_cells(
    rows: np.ndarray, references: np.ndarray, counts: np.ndarray, rank: int, n_jobs: int | None
) -> np.ndarray:
    """Return each row's squared distance to its `rank`-th nearest neighbor, by partial sorting.

    The neighbors are the points `references`, where point i counts `counts[i]` times. Rows are
    processed in cells, the leaves of a k-d tree.

    By the triangle inequality, in a cell of radius ρ, a member's k-th neighbor lies in the shell
    within 2ρ of the center's k-distance. References nearer than the shell are only counted, and
    farther ones are skipped.
    """
    weights: np.ndarray | None = counts
    if counts.mean() <= _MAX_REPEATED_WEIGHT:
        references = np.repeat(references, counts, axis=0)
        weights = None

    def search_cell(cell: np.ndarray) -> np.ndarray:
        """Return the squared `rank`-th neighbor distance of the nearby rows with indices `cell`."""
        members = rows[cell]
        center = (members.min(axis=0) + members.max(axis=0)) / 2
        distances = compute_distances(center, references)
        shell_radius = _select_rank(distances[None].copy(), weights, rank)[0]
        margin = 2 * compute_distances(center, members).max()
        margin += _RELATIVE_TOLERANCE * (margin + shell_radius)

        is_inside = distances < shell_radius - margin
        n_inside = np.count_nonzero(is_inside) if weights is None else weights[is_inside].sum()
        shell = np.flatnonzero(~is_inside & (distances <= shell_radius + margin))
        candidates = references.take(shell, axis=0)
        shell_weights = None if weights is None else weights[shell]

        results = []
        for block in split_row_blocks(len(cell), 2 * len(shell)):
            squares = cdist(members[block], candidates, "sqeuclidean")
            results.append(_select_rank(squares, shell_weights, rank - int(n_inside)))
        return np.concatenate(results)

    cell_size = max(_MIN_CELL_SIZE, _MIN_PAIRS_PER_CELL // len(references))
    order, starts = partition_into_cells(rows, cell_size)
    cells = np.split(order, starts[1:-1])
    squares = np.empty(len(rows))
    squares[order] = np.concatenate(map_in_threads(search_cell, cells, n_jobs))
    return squares


def _select_rank(values: np.ndarray, weights: np.ndarray | None, rank: int) -> np.ndarray:
    """Return the `rank`-th smallest of each row of `values`, which may be reordered in place.

    Column j counts `weights[j]` times.
    """
    if weights is None:
        values.partition(rank - 1, axis=1)
        return values[:, rank - 1].copy()
    order = np.argsort(values, axis=1)
    positions = np.argmax(np.cumsum(weights[order], axis=1) >= rank, axis=1)
    rows = np.arange(len(values))
    return values[rows, order[rows, positions]]
