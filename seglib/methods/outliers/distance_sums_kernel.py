"""The compiled inner loop of `distance_sums`, for large tables."""

import numpy as np

from seglib.methods.compiled import compile_kernel

_TILE_SIZE = 4096  # the number of rows whose values fit in the L2 cache


@compile_kernel(fastmath={"reassoc", "contract"}, error_model="numpy")
def sum_band_distances(
    columns: np.ndarray, weights: np.ndarray, axes: tuple[int, ...], start: int, stop: int
) -> np.ndarray:
    """Sum the weighted Euclidean distances in rows `start:stop` of a distance matrix's upper half.

    Each pair (i, j) with start ≤ i < stop and i < j adds its distance to the sums of both points,
    weighted by the other point. Returns all n sums.

    `columns` has shape (d, n). Only the length of `axes`, d, is used: a tuple's length is a
    compile-time constant, so the loop over columns unrolls and the loop over j vectorizes.
    """
    n_rows = len(weights)
    sums = np.zeros(n_rows)
    for tile in range(start, n_rows, _TILE_SIZE):
        # Processing two rows at a time, i and k, halves the loads and stores.
        for i in range(start, stop, 2):
            k = min(i + 1, stop - 1)  # equals i for the last row of an odd band
            weight_i = weights[i]
            weight_k = weights[k] if k > i else 0.0
            total_i = total_k = 0.0
            # Unsigned indices need no wraparound check, which would prevent vectorization.
            for j in range(np.uint64(max(tile, i + 1)), np.uint64(min(tile + _TILE_SIZE, n_rows))):
                square_i = square_k = 0.0
                for axis in range(len(axes)):
                    square_i += (columns[axis, j] - columns[axis, i]) ** 2
                    square_k += (columns[axis, j] - columns[axis, k]) ** 2
                total_i += weights[j] * np.sqrt(square_i)
                total_k += weights[j] * np.sqrt(square_k)
                sums[j] += weight_i * np.sqrt(square_i) + weight_k * np.sqrt(square_k)
            sums[i] += total_i
            if k > i:
                sums[k] += total_k
    return sums
