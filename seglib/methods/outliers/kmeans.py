"""scikit-learn's K-means on weighted distinct rows, with the same centers on any machine."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from seglib.methods.distinct import find_distinct_rows
from seglib.methods.spatial import compute_distances, draw_coreset
from seglib.methods.threads import limit_native_threads

# The restarts run on a coreset of the larger of these sizes.
_CORESET_SIZE = 5_000
_CORESET_ROWS_PER_CLUSTER = 100
_MAX_ITERATIONS = 300  # scikit-learn's default
_TOLERANCE = 1e-5  # a tenth of scikit-learn's default
_RELATIVE_JITTER = 1e-7  # far above rounding error, and far below any real difference


def fit_centers(
    rows: np.ndarray,
    weights: np.ndarray,
    n_clusters: int,
    n_init: int,
    random_state: np.random.RandomState,
) -> np.ndarray:
    """Return the centers of the best of `n_init` weighted K-means runs, sorted by coordinate sum.

    If there are at most `n_clusters` rows, they are the centers. For a large table, the runs use a
    coreset, and the best one continues on all rows.

    scikit-learn breaks exact ties by rounding error, which depends on the BLAS kernel. It therefore
    receives the rows with a seeded jitter, and only its labels are used.
    """
    if len(rows) <= n_clusters:
        return rows[argsort_centers(rows)]

    sample_size = max(_CORESET_SIZE, _CORESET_ROWS_PER_CLUSTER * n_clusters)
    sample, sample_weight = draw_coreset(rows, weights, sample_size, random_state, power=2)
    if len(sample) <= n_clusters:  # a few heavily weighted rows took all the draws
        sample = rows
        sample_weight = weights

    median = np.median(sample, axis=0)
    amplitude = _RELATIVE_JITTER * np.median(compute_distances(median, sample))
    jitter = amplitude * random_state.uniform(-1, 1, sample.shape)
    with limit_native_threads():
        kmeans = KMeans(n_clusters, n_init=n_init, tol=_TOLERANCE, random_state=random_state)
        labels = kmeans.fit_predict(sample - median + jitter, sample_weight=sample_weight)

    used_labels, labels = np.unique(labels, return_inverse=True)
    centers = compute_cluster_means(sample, sample_weight, labels, sample[: len(used_labels)])
    centers = run_lloyd(rows, weights, centers)
    return centers[argsort_centers(centers)]


def run_lloyd(
    rows: np.ndarray, weights: np.ndarray, centers: np.ndarray, radii: np.ndarray | None = None
) -> np.ndarray:
    """Run Lloyd's K-means from `centers` for at most 300 iterations, and return the final centers.

    With `radii`, each weighted mean excludes the rows that lie beyond their cluster's radius.
    """
    column_major_rows = np.asfortranarray(rows)
    for _ in range(_MAX_ITERATIONS):
        labels, distances = find_nearest_centers(rows, centers)
        inlier_weights = weights if radii is None else weights * (distances <= radii[labels])
        previous = centers
        centers = compute_cluster_means(column_major_rows, inlier_weights, labels, previous)
        if np.array_equal(centers, previous):
            break
    return centers


def count_reassigned_rows(
    X: np.ndarray, is_included: np.ndarray, centers: np.ndarray, candidates: np.ndarray
) -> int:
    """Count the rows that change cluster when one candidate row is added or removed.

    `centers` were fitted to `X[is_included]`. Each row index in `candidates` is toggled in turn,
    and Lloyd's algorithm continues from `centers`. Returns the first nonzero number of other rows
    that change cluster, or 0 if no candidate has any effect.
    """
    rows, inverse, _ = find_distinct_rows(X)
    weights = np.bincount(inverse, is_included)
    centers = run_lloyd(rows, weights, centers)
    labels, _ = find_nearest_centers(rows, centers)

    is_duplicate = pd.Index(inverse[candidates]).duplicated()
    for candidate in candidates[~is_duplicate]:
        new_weights = weights.copy()
        new_weights[inverse[candidate]] += -1 if is_included[candidate] else 1
        new_labels, _ = find_nearest_centers(rows, run_lloyd(rows, new_weights, centers))
        n_reassigned = np.minimum(weights, new_weights)[new_labels != labels].sum()
        if n_reassigned:
            return int(n_reassigned)
    return 0


def find_nearest_centers(rows: np.ndarray, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each row's nearest center, the lowest on a tie, and the distance."""
    squares = cdist(rows, centers, "sqeuclidean")
    labels = squares.argmin(axis=1)
    return labels, np.sqrt(squares[np.arange(len(rows)), labels])


def compute_cluster_means(
    rows: np.ndarray, weights: np.ndarray, labels: np.ndarray, defaults: np.ndarray
) -> np.ndarray:
    """Return each cluster's weighted mean. An empty cluster gets its row of `defaults`, (k, d)."""
    n_clusters = len(defaults)
    totals = np.bincount(labels, weights, n_clusters)[:, None]
    sums = np.column_stack([np.bincount(labels, weights * column, n_clusters) for column in rows.T])
    return np.divide(sums, totals, out=defaults.copy(), where=totals > 0)


def argsort_centers(centers: np.ndarray) -> np.ndarray:
    """Return the indices that sort `centers` by coordinate sum, and ties lexicographically."""
    return np.lexsort((*centers.T[::-1], centers.sum(axis=1)))
