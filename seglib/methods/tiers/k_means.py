"""Globally optimal one-dimensional K-means, by dynamic programming over the distinct values."""

from collections.abc import Callable

import numpy as np

from seglib.methods.quantile_bins import find_round_numbers

_MAX_BOUNDING_ITERATIONS = 200  # Affects speed only: the bounds are valid after any iteration.


def compute_optimal_thresholds(values: np.ndarray, n_clusters: int) -> np.ndarray:
    """Compute the thresholds between the clusters of globally optimal one-dimensional K-means.

    With fewer than `n_clusters` distinct values, each distinct value is a cluster.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= n_clusters:
        return choose_gap_thresholds(distinct, np.arange(1, len(distinct)))
    return choose_gap_thresholds(distinct, _find_optimal_splits(distinct, counts, n_clusters))


def choose_gap_thresholds(sorted_values: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Choose a threshold between `sorted_values[i - 1]` and `sorted_values[i]` for each split i.

    It is the number with the fewest digits in the central fifth of the gap, so it prints exactly.
    """
    below = sorted_values[splits - 1]
    above = sorted_values[splits]
    thresholds = find_round_numbers(0.6 * below + 0.4 * above, 0.4 * below + 0.6 * above)
    return np.clip(thresholds, below, np.nextafter(above, below))


def _find_optimal_splits(distinct: np.ndarray, counts: np.ndarray, n_clusters: int) -> np.ndarray:
    """Solve weighted 1-D K-means exactly, by dynamic programming (Wu 1991).

    Return the index in the sorted `distinct` at which each cluster after the first starts.
    """
    middle = len(distinct) // 2
    # Scaling by a power of two is exact, and prevents overflow and underflow in the squares.
    _, exponent = np.frexp(distinct[-1] - distinct[0])
    scaled = (distinct - distinct[middle]) / 2.0**exponent

    # Accumulate outward from the middle, so that an outlier costs the other sums no precision.
    terms = scaled * counts
    left_sums = -np.cumsum(terms[:middle][::-1])[::-1]
    prefix_sums = np.r_[left_sums, 0, np.cumsum(terms[middle:])]
    prefix_counts = np.cumulative_sum(counts, include_initial=True)

    def compute_gain(start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Compute the term of the cluster `[start:end]` in the between-cluster sum of squares."""
        total = prefix_sums[end] - prefix_sums[start]
        return total**2 / (prefix_counts[end] - prefix_counts[start])

    lower, upper = _compute_boundary_ranges(scaled, prefix_sums, prefix_counts, n_clusters)
    best_gains = np.zeros(len(scaled) + 1)
    backpointers = []
    for cluster in range(n_clusters):
        ends = np.arange(lower[cluster + 1], upper[cluster + 1] + 1)
        starts = _find_best_starts(ends, lower[cluster], upper[cluster], best_gains, compute_gain)
        best_gains[ends] = best_gains[starts] + compute_gain(starts, ends)
        backpointers.append(starts)

    boundaries = [len(scaled)]
    for cluster in range(n_clusters - 1, 0, -1):
        boundaries.append(backpointers[cluster][boundaries[-1] - lower[cluster + 1]])
    return np.array(boundaries[:0:-1], int)


def _compute_boundary_ranges(
    values: np.ndarray, prefix_sums: np.ndarray, prefix_counts: np.ndarray, n_clusters: int
) -> np.ndarray:
    """Bound the index in the sorted `values` of each cluster boundary of optimal 1-D K-means.

    Returns the lower and upper bounds, of shape (2, n_clusters + 1), including both ends.
    `prefix_sums` and `prefix_counts` are the cumulative weighted values and weights.

    A step of Lloyd's algorithm preserves the order of two partitions, and the optimum is a fixed
    point. Iterating from the lowest and the highest partition therefore brackets the optimum.
    """
    offsets = np.arange(n_clusters + 1)
    bounds = np.array([offsets, offsets + len(values) - n_clusters])
    lower, upper = bounds  # Views, which are updated in place.
    lower[-1] = len(values)
    upper[0] = 0

    for _ in range(_MAX_BOUNDING_ITERATIONS):
        previous = bounds.tolist()
        centers = np.diff(prefix_sums[bounds]) / np.diff(prefix_counts[bounds])
        midpoints = (centers[:, 1:] + centers[:, :-1]) / 2
        bounds[:, 1:-1] = values.searchsorted(midpoints).clip(lower[1:-1], upper[1:-1])
        # Keep the boundaries strictly increasing, so that no cluster is empty.
        lower[:] = np.maximum.accumulate(lower - offsets) + offsets
        upper[:] = np.minimum.accumulate((upper - offsets)[::-1])[::-1] + offsets
        if bounds.tolist() == previous:
            break
    return np.sort(bounds, axis=0)


def _find_best_starts(
    ends: np.ndarray,
    min_start: int,
    max_start: int,
    best_gains: np.ndarray,
    compute_gain: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Run one dynamic programming step of 1-D K-means: find where the last cluster should start.

    For each index in `ends`, return the start from `min_start` to `max_start` that maximizes the
    between-cluster sum of squares, `best_gains[start] + compute_gain(start, end)`.

    The best start is non-decreasing in the end, so divide and conquer applies. Each iteration
    solves the ends that lie midway between those already solved, in one vectorized pass.
    """
    stride = 1 << len(ends).bit_length()
    best_starts = np.r_[min_start, np.full(stride, max_start)]  # Entry i is for ends[i - 1].
    while stride > 1:
        stride //= 2
        indices = np.arange(stride, len(ends) + 1, 2 * stride)
        end = ends[indices - 1]
        first_start = best_starts[indices - stride]
        n_starts = np.minimum(best_starts[indices + stride], end - 1) - first_start + 1

        # Concatenate the candidate ranges, and take the last maximum of each.
        offsets = n_starts.cumsum() - n_starts
        starts = np.arange(n_starts.sum()) + (first_start - offsets).repeat(n_starts)
        gains = best_gains[starts] + compute_gain(starts, end.repeat(n_starts))
        is_best = gains == np.maximum.reduceat(gains, offsets).repeat(n_starts)
        best_starts[indices] = np.maximum.reduceat(starts * is_best, offsets)
    return best_starts[1 : len(ends) + 1]
