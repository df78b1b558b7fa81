"""Density-based outlier detection, which does not flag the rows of a small, distant cluster."""

import numpy as np
from scipy.spatial.distance import cdist

from seglib.methods.constraints import RandomSeed
from seglib.methods.spatial import compute_distances, draw_coreset
from seglib.methods.threads import map_in_threads, split_row_blocks

# In a high-dimensional Gaussian, any two rows are about √2 times the dispersion apart.
_RADIUS_PER_DISPERSION = 1.5
_RADIUS_PER_DISTANCE = 0.5
_DISPERSION_PERCENTILE = 90
_MIN_NEIGHBORS = 3
_DRAWS_PER_NEIGHBORHOOD = 25  # gives a relative standard error of about 20% at the threshold
_PREFILTER_STRIDE = 16  # most rows have enough neighbors among every 16th row of the sample


def find_isolated_rows(
    rows: np.ndarray, weights: np.ndarray, min_share: float, seed: RandomSeed, n_jobs: int | None
) -> tuple[np.ndarray, float]:
    """Flag as outliers the distinct `rows` that have too few neighbors within a radius.

    `weights` are the rows' counts. A row needs `min_share` of their total, and at least 3,
    including itself. In a large table, neighbors are counted in a sample drawn with `seed`.

    The radius is 1.5 times the table's dispersion, or half the row's distance from the median if
    that is larger, since a distant cluster may be wider. The dispersion is the root mean square
    distance from the median, winsorized at the 90th percentile. It excludes rows at the median,
    which can be the majority in discretized data.

    Returns the boolean mask and the minimum radius.
    """
    median = np.median(np.repeat(rows, weights, axis=0), axis=0)
    distances = compute_distances(median, rows)
    sorted_distances = np.sort(np.repeat(distances, weights))
    n_rows = len(sorted_distances)
    is_isolated = np.zeros(len(rows), bool)

    nonzero = sorted_distances[sorted_distances > 0]
    if len(nonzero) == 0:
        return is_isolated, 0.0
    cap = nonzero[(len(nonzero) - 1) * _DISPERSION_PERCENTILE // 100]
    min_radius = _RADIUS_PER_DISPERSION * np.sqrt(np.mean(np.minimum(nonzero, cap) ** 2))
    radii = np.maximum(min_radius, _RADIUS_PER_DISTANCE * distances)
    min_neighbors = min(max(_MIN_NEIGHBORS, int(min_share * n_rows)), n_rows)

    sample_size = int(_DRAWS_PER_NEIGHBORHOOD * n_rows / min_neighbors)
    sample, sample_weight = draw_coreset(rows, weights, sample_size, seed, power=1)

    def filter_candidates(candidates: np.ndarray, stride: int) -> np.ndarray:
        """Return the row indices in `candidates` that may be outliers, as they have few neighbors.

        Neighbors are counted among every `stride`-th sampled row, so a larger `stride` keeps more.
        """
        references = np.ascontiguousarray(sample[::stride])

        def count_neighbors(block: slice) -> np.ndarray:
            """Return the weighted count of sampled neighbors for a `block` of candidate rows."""
            indices = candidates[block]
            is_neighbor = cdist(rows[indices], references) <= radii[indices, None]
            return np.einsum("ij,j->i", is_neighbor, sample_weight[::stride])

        blocks = split_row_blocks(len(candidates), len(references))
        counts = map_in_threads(count_neighbors, blocks, n_jobs)
        return candidates[np.concatenate([[], *counts]) < min_neighbors]

    # By the triangle inequality, all other rows have the innermost rows as neighbors.
    candidates = np.flatnonzero(distances + sorted_distances[min_neighbors - 1] > radii)
    candidates = filter_candidates(candidates, _PREFILTER_STRIDE)
    is_isolated[filter_candidates(candidates, 1)] = True
    return is_isolated, float(min_radius)
