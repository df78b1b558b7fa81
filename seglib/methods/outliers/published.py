"""The readings and the steps of Deng et al. (2014), in the paper's order.

The available text lacks the equations, so these follow its prose.
"""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.utils import check_random_state

from seglib.methods.constraints import RandomSeed
from seglib.methods.distinct import find_distinct_rows
from seglib.methods.outliers.kmeans import fit_centers
from seglib.methods.readings import Reading
from seglib.methods.spatial import draw_coreset
from seglib.methods.threads import split_row_blocks

# Above this many distinct rows, the distance sums are estimated, with a standard error under 2.5%.
SAMPLE_SIZE = 5_000

# The text states α, the number of clusters and the SSE rule. Its table of levels is lost.
_AS_WORDED = frozendict(
    coding="shipments", n_levels=3, cuts=None, alpha=1.05, n_clusters=5, readmit="sse"
)
_REPAIRED = _AS_WORDED | {"readmit": "variance"}

READINGS = (
    Reading(
        "as worded",
        "shipments in levels, other indicators in their own units; SSE must not rise",
        _AS_WORDED,
    ),
    Reading(
        "normalized",
        "shipments in levels, then all indicators standardized; SSE must not rise",
        _AS_WORDED | {"coding": "normalized"},
    ),
    Reading(
        "four levels",
        "all indicators in four levels; variance must not rise",
        _REPAIRED | {"coding": "levels", "n_levels": 4},
        "all indicators are discretized, and readmission is by variance",
    ),
    Reading(
        "three levels",
        "all indicators in three levels; variance must not rise",
        _REPAIRED | {"coding": "levels"},
        "all indicators are discretized, and readmission is by variance",
    ),
    Reading(
        "standardised",
        "all indicators standardized; variance must not rise",
        _REPAIRED | {"coding": "standardised"},
        "no indicator is discretized, and readmission is by variance",
    ),
)


def apply_concept_hierarchy(
    indicators: pd.DataFrame, edges: dict[str, list[float]]
) -> pd.DataFrame:
    """Table 1: replace each indicator in `edges` by its level, 1 plus the edges below its value."""
    levels = {name: 1 + np.searchsorted(edges[name], indicators[name]) for name in edges}
    return indicators.assign(**levels)


def compute_distance_sums(X: np.ndarray, seed: RandomSeed, sample_size: int) -> np.ndarray:
    """Definition 1: H, the sum of each row's Euclidean distances to all other rows.

    Above `sample_size` distinct rows, H is estimated from a weighted sample of that size.
    """
    rows, inverse, counts = find_distinct_rows(X)
    others, weights = draw_coreset(rows, counts.astype(float), sample_size, seed, power=1)

    H = np.empty(len(rows))
    for block in split_row_blocks(len(rows), len(others)):
        distances = cdist(rows[block], others, "euclidean")
        H[block] = np.einsum("ij,j->i", distances, weights)
    return H[inverse]


def flag_outliers(H: np.ndarray, alpha: float) -> np.ndarray:
    """Definition 2: flag the rows whose distance sum exceeds `alpha` times the mean sum."""
    threshold = alpha * np.sort(H).mean()  # sorting makes the rounding independent of row order
    tolerance = 1e-12  # so that rounding error alone flags no row
    return threshold < H / (1 + tolerance)


def fit_k_means(X: np.ndarray, k: int, seed: RandomSeed = 0, n_init: int = 20) -> np.ndarray:
    """Return the `k` centers of the best of `n_init` K-means runs."""
    rows, _, counts = find_distinct_rows(X)
    return fit_centers(rows, counts, k, n_init, check_random_state(seed))


def compute_cluster_variances(X: np.ndarray, labels: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Equation 4: V, each cluster's mean squared distance to its center; 0 if it is empty."""
    squares = ((X - centers[labels]) ** 2).sum(axis=1)
    # Sorting makes the rounding independent of row order.
    clusters = [np.sort(squares[labels == k]) for k in range(len(centers))]
    return np.array([cluster.sum() / max(len(cluster), 1) for cluster in clusters])


def compute_relative_distances(X: np.ndarray, centers: np.ndarray, V: np.ndarray) -> np.ndarray:
    """Return each row's squared distance to each center, divided by that cluster's variance."""
    squares = cdist(X, centers, "sqeuclidean")
    return np.divide(squares, V, out=np.where(squares > 0, np.inf, 0), where=V > 0)


def readmit_outliers(relative_distances: np.ndarray, sizes: np.ndarray, rule: str) -> np.ndarray:
    """Assign each outlier to the cluster at the smallest relative distance, or to -1.

    An outlier gets -1 if it would increase that cluster's `rule`, "sse" or "variance".
    """
    nearest = relative_distances.argmin(axis=1)
    # Both are in units of the cluster's variance.
    sse_increase = relative_distances.min(axis=1) * (sizes / (sizes + 1))[nearest]
    max_increase = {"sse": 0, "variance": 1}[rule]
    return np.where(sse_increase <= max_increase, nearest, -1)
