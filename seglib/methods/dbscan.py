"""DBSCAN on weighted distinct rows, in bounded memory and independent of row order."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial import cKDTree

from seglib.methods.constraints import NonNegativeNumber, PositiveInteger, validate_arguments
from seglib.methods.distinct import find_distinct_rows
from seglib.methods.inputs import as_points
from seglib.methods.spatial import partition_into_cells
from seglib.methods.threads import map_in_threads
lazy from seglib.methods.dbscan_kernel import find_components, mark_cores

# These sizes affect only speed.
_N_CORE_TASKS = 16
_BORDER_ROWS_PER_TASK = 2_048
_MIN_CELL_SIZE = 64
_TREE_LEAF_SIZE = 32

# The k-d tree rounds distances differently, so it searches slightly farther than eps.
_SEARCH_MARGIN = 1 + 1e-9


@validate_arguments
def dbscan(
    X: ArrayLike,
    eps: NonNegativeNumber,
    min_samples: PositiveInteger,
    sample_weight: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Cluster `X` with DBSCAN, using the Euclidean distance.

    Parameters
    ----------
    X : array or DataFrame of shape (n, d), or (n,)
    eps : float
        The maximum distance between neighbors. At 0, only equal rows are neighbors.
    min_samples : int
        The minimum total weight of a core row's neighbors, including the row itself.
    sample_weight : array of shape (n,), optional
        The non-negative weight of each row; by default 1.
    n_jobs : int, optional
        The number of threads; -1 uses all CPUs.

    Returns
    -------
    ndarray of shape (n,)
        Labels from 0, in the lexicographic order of each cluster's smallest core row. Noise is -1.

    Notes
    -----
    Core rows and noise are those of scikit-learn's DBSCAN on exact distances. One column is
    clustered by sorting. Several columns use a numba kernel that stores no neighborhoods, and
    compiles once, in seconds.

    Examples
    --------
    >>> dbscan([[8, 7], [1, 2], [2, 2], [2, 3], [8, 8], [25, 80]], eps=3, min_samples=2).tolist()
    [1, 0, 0, 0, 1, -1]

    References
    ----------
    Ester, Kriegel, Sander and Xu (1996), "A density-based algorithm for discovering clusters in
    large spatial databases with noise". There a border row joins the first cluster that reaches it.
    Here it joins its nearest core row, the lexicographically smallest on a tie, so that the result
    does not depend on row order.
    """
    points = as_points(X)
    if sample_weight is not None:
        sample_weight = _validate_sample_weight(sample_weight, len(points))
    if points.shape[1] == 1:
        return _cluster_1d(points[:, 0], float(eps), min_samples, sample_weight)

    rows, inverse, weights = find_distinct_rows(points)
    if sample_weight is not None:
        order = np.argsort(sample_weight)  # makes the floating-point sums independent of row order
        weights = np.bincount(inverse[order], sample_weight[order])
    return _cluster_nd(rows, float(eps), float(min_samples), weights.astype(float), n_jobs)[inverse]


def _validate_sample_weight(sample_weight: ArrayLike, n_rows: int) -> np.ndarray:
    """Return `n_rows` weights as floats. Raise ValueError unless all are finite and ≥ 0."""
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},), not {weights.shape}.")
    invalid = weights[~np.isfinite(weights) | (weights < 0)]
    if len(invalid):
        raise ValueError(f"sample_weight must be finite and non-negative, but holds {invalid[0]}.")
    return weights


def _cluster_1d(
    column: np.ndarray, eps: float, min_samples: int, weights: np.ndarray | None
) -> np.ndarray:
    """Run DBSCAN on one column by sorting it: neighborhoods and clusters are intervals."""
    order = np.argsort(column) if weights is None else np.lexsort((weights, column))
    values = column[order]
    run_starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1], True])
    values = values[run_starts[:-1]]
    cumulative_weight = run_starts
    if weights is not None:
        cumulative_weight = np.r_[0, np.cumsum(weights[order])][run_starts]

    ends = _find_neighborhood_ends(values, eps)
    # By symmetry, neighborhood i starts after all the values whose neighborhoods end by i.
    starts = np.cumsum(np.bincount(ends))[: len(values)]
    is_core = cumulative_weight[ends] - cumulative_weight[starts] >= min_samples

    value_labels = np.full(len(values), -1)
    if is_core.any():
        cores = values[is_core]
        core_labels = np.cumsum(np.r_[False, np.diff(cores) > eps])
        value_labels[is_core] = core_labels

        non_cores = values[~is_core]
        next_core = np.searchsorted(cores, non_cores)
        padded_cores = np.r_[-np.inf, cores, np.inf]
        gap_below = non_cores - padded_cores[next_core]
        gap_above = padded_cores[next_core + 1] - non_cores
        nearest_core = next_core - (gap_below <= gap_above)
        is_border = np.minimum(gap_below, gap_above) <= eps
        value_labels[~is_core] = np.where(is_border, core_labels[nearest_core], -1)

    labels = np.empty(len(column), np.int64)
    labels[order] = np.repeat(value_labels, np.diff(run_starts))
    return labels


def _find_neighborhood_ends(values: np.ndarray, eps: float) -> np.ndarray:
    """For each of the sorted distinct `values`, return the first index more than `eps` above it."""
    ends = np.searchsorted(values, values + eps, side="right")
    padded = np.r_[values, np.inf]
    while True:  # y <= x + eps can round differently from y − x <= eps, which is the definition
        is_too_low = padded[ends] - values <= eps
        is_too_high = padded[ends - 1] - values > eps
        if not (is_too_low.any() or is_too_high.any()):
            return ends
        ends += is_too_low
        ends -= is_too_high


def _cluster_nd(
    rows: np.ndarray, eps: float, min_samples: float, weights: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """Return the DBSCAN labels of sorted, distinct, weighted `rows`, with -1 for noise.

    The bounding boxes of k-d tree leaves prune most pairs of rows.
    """
    squared_eps = _compute_squared_radius(eps)
    order, starts = partition_into_cells(rows, max(_MIN_CELL_SIZE, int(len(rows) ** 0.5) // 2))
    cells = _build_cells(rows[order], starts)
    weights = weights[order]

    core_mask = np.empty(len(rows), bool)  # in cell order
    tasks = [np.arange(first, len(starts) - 1, _N_CORE_TASKS) for first in range(_N_CORE_TASKS)]
    map_in_threads(
        lambda task: mark_cores(cells, squared_eps, weights, min_samples, task, core_mask),
        tasks,
        n_jobs,
    )
    labels = np.full(len(rows), -1)
    if not core_mask.any():
        return labels

    cores = order[core_mask]
    core_starts = np.unique(np.r_[0, np.cumsum(core_mask)][starts])
    labels[cores] = find_components(_build_cells(rows[cores], core_starts), squared_eps)
    is_core = labels >= 0
    core_labels = pd.factorize(labels[is_core])[0]
    labels[is_core] = core_labels

    nearest_cores = _find_nearest_cores(rows[~is_core], rows[is_core], eps, n_jobs)
    labels[~is_core] = np.r_[core_labels, -1][nearest_cores]
    return labels


def _build_cells(rows: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the transposed `rows`, `starts`, and each cell's lower and upper bounding box corner.

    A cell is a group of nearby rows: cell c is `rows[starts[c]:starts[c + 1]]`.
    """
    columns = rows.T.copy()
    lows = np.minimum.reduceat(columns, starts[:-1], axis=1)
    highs = np.maximum.reduceat(columns, starts[:-1], axis=1)
    return columns, starts, lows, highs


def _compute_squared_radius(eps: float) -> float:
    """Return the largest float whose square root is at most `eps`.

    `eps ** 2` can be lower: with eps = √3, it would exclude a squared distance of 3.
    """
    square = np.nextafter(eps * eps, 0)
    while np.sqrt(np.nextafter(square, np.inf)) <= eps:
        square = np.nextafter(square, np.inf)
    return float(square)


def _find_nearest_cores(
    rows: np.ndarray, cores: np.ndarray, eps: float, n_jobs: int | None
) -> np.ndarray:
    """Return the index of each row's nearest DBSCAN core point within `eps`, or -1 if none is.

    A tie goes to the lowest index.
    """
    tree = cKDTree(cores, leafsize=_TREE_LEAF_SIZE, balanced_tree=False)

    def search_block(block: np.ndarray, k: int = 2) -> np.ndarray:
        """Return each row's nearest core point within `eps`, or -1, from `k` k-d tree neighbors.

        Rows whose `k` neighbors all tie are searched again with a larger `k`.
        """
        tree_distances, indices = tree.query(block, k, distance_upper_bound=eps * _SEARCH_MARGIN)
        is_found = np.isfinite(tree_distances)  # elsewhere the index is len(cores)
        squares = sum(
            (block[:, [axis]] - cores[indices % len(cores), axis]) ** 2
            for axis in range(block.shape[1])
        )
        distances = np.where(is_found, np.sqrt(squares), np.inf)
        min_distances = distances.min(axis=1)
        nearest = np.where(distances == min_distances[:, None], indices, len(cores)).min(axis=1)
        nearest[min_distances > eps] = -1

        # If all k candidates tie, more cores may be equally near.
        is_tied = is_found[:, -1] & (tree_distances[:, -1] <= tree_distances[:, 0] * _SEARCH_MARGIN)
        if is_tied.any():
            nearest[is_tied] = search_block(block[is_tied], 4 * k)
        return nearest

    blocks = np.array_split(rows, 1 + len(rows) // _BORDER_ROWS_PER_TASK)
    return np.concatenate(map_in_threads(search_block, blocks, n_jobs))
