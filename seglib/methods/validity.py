"""Cluster validity indices for biclusters and partitions: separation V, compactness D, and PA.

Lin, Xue and Yang (2016), doi 10.3969/j.issn.1000-386x.2016.02.052, definitions 5–7. The available
text lacks the formulas, so these follow its prose, and include both interpretations of PA.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from seglib.methods.inputs import as_points


def compute_bicluster_jaccard(
    first: tuple[np.ndarray, np.ndarray], second: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """Return the pairwise Jaccard indices of two sets of biclusters, of shape (3, k₁, k₂).

    Each set is a pair of boolean masks: rows (k, n) and columns (k, d). The first axis of the
    result is the Jaccard index of cells, of rows and of columns.
    """

    def count_members(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return |A ∩ B|, |A| and |B| for each mask A in `a` and each mask B in `b`."""
        intersections = a.astype(float) @ b.T
        return np.array(np.broadcast_arrays(intersections, a.sum(axis=1)[:, None], b.sum(axis=1)))

    rows, columns = map(count_members, first, second, strict=True)
    intersections, first_sizes, second_sizes = np.stack([rows * columns, rows, columns], axis=1)
    return intersections / np.maximum(first_sizes + second_sizes - intersections, 1)


def measure_cluster(block: np.ndarray, overall_center: np.ndarray) -> tuple[float, float]:
    """Return the separation and the compactness of the cluster whose data matrix is `block`.

    Separation is the mean squared difference between its centroid and `overall_center`. Compactness
    is the largest squared distance from a row to the centroid.
    """
    center = block.mean(axis=0)
    separation = ((center - overall_center) ** 2).mean()
    if not np.ptp(block, axis=0).any():  # The mean of identical rows has rounding error.
        return separation, 0.0
    return separation, ((block - center) ** 2).sum(axis=1).max()


def compute_cluster_validity(
    X: ArrayLike,
    rows: ArrayLike,
    columns: ArrayLike | None = None,
    measure: Callable[[np.ndarray, np.ndarray], tuple[float, float]] = measure_cluster,
) -> pd.DataFrame:
    """Tabulate each cluster's separation V and compactness D, on the p columns that it uses.

    Parameters
    ----------
    X : array or DataFrame of shape (n, d)
    rows : boolean array of shape (k, n), or labels of shape (n,)
        The label -1 is noise.
    columns : boolean array of shape (k, d), optional
        Omitted with labels, whose clusters have all columns.
    measure : callable
        Maps a cluster's submatrix and the overall mean to its separation and compactness.

    Returns
    -------
    DataFrame with one row per cluster
        The counts `rows` and `columns`; `V` = ‖center − overall mean‖² / p;
        `D` = max ‖row − center‖²; and `D_per_column` = D / p.

    Examples
    --------
    >>> compute_cluster_validity([[0], [2], [8], [10]], [0, 0, 1, 1])["V"].tolist()
    [16.0, 16.0]
    """
    points = as_points(X)
    n_rows, n_columns = points.shape
    if columns is None and np.ndim(rows) == 1:
        rows = [np.asarray(rows) == label for label in np.unique(rows) if label != -1]
        columns = np.ones((len(rows), n_columns))
    rows = np.asarray(rows, bool)
    columns = np.asarray(columns, bool)
    if rows.shape[1:] != (n_rows,) or columns.shape != (len(rows), n_columns) or len(rows) == 0:
        raise ValueError(
            f"rows of shape {rows.shape} and columns of shape {columns.shape} do not fit X of "
            f"shape {points.shape}: expected (k, {n_rows}) and (k, {n_columns}), with k ≥ 1."
        )

    overall_mean = points.mean(axis=0)
    records = []
    for index, (row_mask, column_mask) in enumerate(zip(rows, columns, strict=True)):
        block = points[np.ix_(row_mask, column_mask)]
        if block.size == 0:
            raise ValueError(
                f"Cluster {index} has {block.shape[0]} rows and {block.shape[1]} columns; "
                "it must have at least one of each."
            )
        separation, compactness = measure(block, overall_mean[column_mask])
        records.append((*block.shape, separation, compactness, compactness / block.shape[1]))
    table = pd.DataFrame(records, columns=["rows", "columns", "V", "D", "D_per_column"])
    return table.rename_axis("cluster")


def validity(X: ArrayLike, rows: ArrayLike, columns: ArrayLike | None = None) -> dict[str, float]:
    """Compute a clustering's separation V, compactness D, and their ratio PA (higher is better).

    `rows` is cluster labels of shape (n,), or a (k, n) membership mask with `columns` a (k, d)
    mask. V sums each cluster's mean squared offset from the overall mean, and D sums each cluster's
    largest squared distance from a row to its center.

    Returns
    -------
    dict
        The sums `V` and `D`; `PA` = V / (D · k); `PA_mean_ratio`, the mean of Vᵢ / Dᵢ; and the last
        three again with the suffix `_per_column`. The mean excludes clusters with Dᵢ = 0, such as
        single rows. If all have Dᵢ = 0, both forms of PA are NaN.

    Examples
    --------
    >>> validity([[0], [2], [8], [10]], [0, 0, 1, 1])["PA"]
    8.0
    """
    return aggregate_validity(compute_cluster_validity(X, rows, columns))


def aggregate_validity(table: pd.DataFrame) -> dict[str, float]:
    """Combine the separation `V` and compactness `D` of k clusters into overall validity indices.

    Return the sums `V` and `D`, `PA` = V / (D · k), and `PA_mean_ratio`, the mean of Vᵢ / Dᵢ. The
    keys that end in `_per_column` use each Dᵢ divided by the cluster's number of columns.

    Higher PA is better. The mean skips clusters with Dᵢ = 0, and both are NaN if that is all.
    """
    separation = table["V"]
    scores = {"V": float(separation.sum())}
    for suffix in ("", "_per_column"):
        compactness = table[f"D{suffix}"]
        total = float(compactness.sum())
        scores[f"D{suffix}"] = total
        scores[f"PA{suffix}"] = scores["V"] / (total * len(table)) if total else np.nan
        scores[f"PA_mean_ratio{suffix}"] = float((separation / compactness)[compactness > 0].mean())
    return scores
