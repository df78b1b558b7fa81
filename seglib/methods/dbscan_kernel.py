"""The compiled inner loops of `dbscan`, which store no neighborhoods.

Rows are passed as `columns`, of shape (d, n), sorted by cell. Cell c has the rows in
`range(starts[c], starts[c + 1])`, and the bounding box from `lows[:, c]` to `highs[:, c]`. All
distances are squared. Rounding is monotone, so a bound for a box holds for each row in it.
"""

import numpy as np

from seglib.methods.compiled import compile_kernel

Cells = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # columns, starts, lows, highs

_WEIGHT_MARGIN = 1 - 1e-9  # allows for rounding error in sums of fractional weights


@compile_kernel()
def _compute_distance_bounds(
    low: np.ndarray, high: np.ndarray, lows: np.ndarray, highs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the min and max squared distances from the box (low, high) to each other box."""
    lower = np.zeros(lows.shape[1])
    upper = np.zeros(lows.shape[1])
    for axis in range(len(lows)):
        axis_low = low[axis]
        axis_high = high[axis]
        for box in range(len(lower)):
            gap = max(lows[axis, box] - axis_high, axis_low - highs[axis, box])
            lower[box] += max(gap, 0.0) ** 2
            upper[box] += max(highs[axis, box] - axis_low, axis_high - lows[axis, box]) ** 2
    return lower, upper


@compile_kernel()
def _compute_squared_distances(columns: np.ndarray, row: int, start: int, stop: int) -> np.ndarray:
    """Return the squared Euclidean distances from point `row` to those in `range(start, stop)`.

    `columns` is the transposed data, of shape (n_features, n_points).
    """
    squares = np.zeros(stop - start)
    for axis in range(len(columns)):
        value = columns[axis, row]
        for j in range(stop - start):
            # An unsigned index needs no wraparound check, so the loop vectorizes.
            squares[j] += (columns[axis, np.uint64(start + j)] - value) ** 2
    return squares


@compile_kernel()
def mark_cores(
    cells: Cells,
    squared_eps: float,
    weights: np.ndarray,
    min_samples: float,
    cell_indices: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set `out[row]` to whether `row` is a DBSCAN core point, for the rows in `cell_indices`.

    A cell is a k-d tree leaf. A core point has a total weight of `min_samples` or more within eps.
    Bounding boxes decide most rows. For the others, counting stops once the result is certain.
    """
    columns, starts, lows, highs = cells
    cell_weights = np.array(
        [weights[starts[cell] : starts[cell + 1]].sum() for cell in range(len(starts) - 1)]
    )
    for cell in cell_indices:
        # Cells lie within eps of all rows of this cell, of none, or on the boundary.
        lower, upper = _compute_distance_bounds(lows[:, cell], highs[:, cell], lows, highs)
        common_weight = cell_weights[upper <= squared_eps].sum()
        boundary = np.flatnonzero((lower <= squared_eps) & (squared_eps < upper))
        if common_weight >= min_samples:
            boundary = boundary[:0]
        boundary_lows = lows[:, boundary].copy()
        boundary_highs = highs[:, boundary].copy()

        for row in range(starts[cell], starts[cell + 1]):
            point = columns[:, row]
            lower, upper = _compute_distance_bounds(point, point, boundary_lows, boundary_highs)
            confirmed = common_weight
            undecided = 0.0
            # Multiplying by comparisons keeps the inner loops free of branches.
            for i, other in enumerate(boundary):
                confirmed += cell_weights[other] * (upper[i] <= squared_eps)
                undecided += cell_weights[other] * (
                    (lower[i] <= squared_eps) & (squared_eps < upper[i])
                )
            for i, other in enumerate(boundary):
                if confirmed >= min_samples or confirmed + undecided < min_samples * _WEIGHT_MARGIN:
                    break
                if lower[i] <= squared_eps < upper[i]:
                    start = starts[other]
                    squares = _compute_squared_distances(columns, row, start, starts[other + 1])
                    for j, square in enumerate(squares):
                        confirmed += weights[start + j] * (square <= squared_eps)
                    undecided -= cell_weights[other]
            out[row] = confirmed >= min_samples


@compile_kernel()
def _find_root(parent: np.ndarray, row: int) -> int:
    """Return the union-find root of `row`, with path halving."""
    while parent[row] != row:
        parent[row] = parent[parent[row]]
        row = parent[row]
    return row


@compile_kernel()
def find_components(cells: Cells, squared_eps: float) -> np.ndarray:
    """Return each row's connected component in the neighbor graph, as its union-find root.

    Rows within eps are neighbors. `cells` has the rows grouped by k-d tree leaf, with their bounds.
    """
    columns, starts, lows, highs = cells
    parent = np.arange(starts[-1])
    # Whether all rows of a cell are known to share a component, so that any one represents it.
    is_connected = np.zeros(len(starts), np.bool_)
    for cell in range(len(starts) - 1):
        rows = range(starts[cell], starts[cell + 1])
        lower, _ = _compute_distance_bounds(lows[:, cell], highs[:, cell], lows, highs)
        for other in np.flatnonzero(lower[: cell + 1] <= squared_eps)[::-1]:
            start = starts[other]
            for row in rows:
                if not is_connected[other] or _find_root(parent, row) != _find_root(parent, start):
                    squares = _compute_squared_distances(columns, row, start, starts[other + 1])
                    for j, square in enumerate(squares):
                        if square <= squared_eps:
                            parent[_find_root(parent, start + j)] = _find_root(parent, row)
                elif is_connected[cell]:
                    break
            if not is_connected[cell]:
                root = _find_root(parent, starts[cell])
                unconnected = [row for row in rows if _find_root(parent, row) != root]
                is_connected[cell] = len(unconnected) == 0
    return np.array([_find_root(parent, row) for row in range(len(parent))])
