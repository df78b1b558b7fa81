"""Spatial partitioning and sampling for the distance-based methods."""

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from sklearn.utils import check_random_state

from seglib.methods.constraints import RandomSeed


def partition_into_cells(rows: np.ndarray, cell_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Partition `rows` into cells: the leaves of a k-d tree with `leafsize=cell_size`.

    Returns `order` and `starts`. Cell c has the row indices `order[starts[c]:starts[c + 1]]`.
    """
    tree = cKDTree(rows, leafsize=cell_size, balanced_tree=False)
    starts = []
    stack = [tree.tree]
    while stack:
        node = stack.pop()
        if node.split_dim < 0:  # a leaf
            starts.append(node.start_idx)
        else:
            stack += [node.greater, node.lesser]
    return tree.indices, np.array([*starts, len(rows)])


def draw_spatial_sample(
    rows: np.ndarray, weights: np.ndarray, size: int, seed: RandomSeed
) -> tuple[np.ndarray, np.ndarray]:
    """Draw `size` rows with replacement, in proportion to `weights`, stratified in space.

    Each of `size` compact strata of equal weight gets one draw, which never has more variance than
    independent draws. Returns the distinct indices drawn, and the number of draws of each.
    """
    order = cKDTree(rows, leafsize=max(1, len(rows) // size), balanced_tree=False).indices
    cumulative = np.cumsum(weights[order])
    quantiles = (np.arange(size) + check_random_state(seed).random(size)) / size
    draws = order[np.searchsorted(cumulative, quantiles * cumulative[-1])]
    return np.unique(draws, return_counts=True)


def draw_coreset(
    rows: np.ndarray, weights: np.ndarray, size: int, seed: RandomSeed, power: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a weighted sample of at most `size` rows, to estimate sums of distance ** `power`.

    This is importance sampling, as in "lightweight coresets" (Bachem, Lucic and Krause 2018). With
    r = (distance from the mean) ** `power`, a row's probability is proportional to r + mean(r).
    Distant rows are drawn more often and weigh less, so a heavy tail cannot dominate the variance.
    """
    if len(rows) <= size:
        return rows, weights
    radii = compute_distances(np.average(rows, axis=0, weights=weights), rows) ** power
    importance = weights * (radii + np.average(radii, weights=weights))
    indices, n_draws = draw_spatial_sample(rows, importance, size, seed)
    return rows[indices], n_draws * weights[indices] / importance[indices] * importance.sum() / size


def compute_distances(point: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the Euclidean distance from `point` to each of `rows`."""
    return cdist([point], rows)[0]
