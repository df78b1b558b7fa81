"""The airline paper's readings, and its steps: χ² selection, levels, DBSCAN and biclustering."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from seglib.methods.quantile_bins import assign_bins
from seglib.methods.readings import Reading
from seglib.methods.tiers.k_means import choose_gap_thresholds, compute_optimal_thresholds

K_DIVISOR = 25  # The text sets the k of the k-dist curve to n / 25.

# The text uses "the original DBSCAN heuristic", in which MinPts is k.
_AS_WORDED = frozendict(
    n_bins=10,
    paper_columns=None,
    duplicate=None,
    strict=False,
    eps=None,
    min_points=None,
    min_points_divisor=K_DIVISOR,
)
# n / 200 is 314, about the largest MinPts that allows the paper's top tier of 331 members.
_SMALL_MIN_POINTS = _AS_WORDED | {"min_points_divisor": 200}

READINGS = (
    Reading("as worded", "neighbors lie within Eps; MinPts is n / 25", _AS_WORDED),
    Reading(
        "strict",
        "neighbors lie strictly nearer than Eps; MinPts is n / 25",
        _AS_WORDED | {"strict": True},
        "a point at exactly Eps is not a neighbor",
    ),
    Reading(
        "points copied",
        "base points count twice; MinPts is n / 200",
        _SMALL_MIN_POINTS | {"duplicate": "BP_SUM"},
        "base points are duplicated, and MinPts is lowered to n / 200",
    ),
    Reading(
        "flights copied",
        "flights count twice; MinPts is n / 200",
        _SMALL_MIN_POINTS | {"duplicate": "FLIGHT_COUNT"},
        "flights are duplicated, and MinPts is lowered to n / 200",
    ),
)


def bin_equal_width(values: np.ndarray, n_bins: int) -> np.ndarray:
    """Return each value's index among `n_bins` equal-width bins. NaN gets the index `n_bins`.

    Examples
    --------
    >>> bin_equal_width(np.array([0, 4, 5, 10, np.nan]), 2).tolist()
    [0, 0, 1, 1, 2]
    """
    edges = np.linspace(np.fmin.reduce(values), np.fmax.reduce(values), n_bins + 1)
    # Lower the inner edges by one ulp, so that a value on an edge is in the upper bin.
    return assign_bins(values, np.nextafter(edges[1:-1], -np.inf))


def compute_chi_square(first: np.ndarray, second: np.ndarray) -> float:
    """Compute Pearson's χ² statistic for the contingency table of two arrays of bin indices.

    Examples
    --------
    >>> compute_chi_square(np.array([0, 0, 1, 1]), np.array([0, 0, 1, 1]))
    4.0
    """
    n_columns = int(second.max()) + 1
    n_cells = (int(first.max()) + 1) * n_columns
    row_offsets = np.multiply(first, n_columns, dtype=np.min_scalar_type(n_cells), casting="unsafe")
    observed = np.bincount(row_offsets + second, minlength=n_cells).reshape(-1, n_columns)
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / len(first)
    return math.fsum((observed - expected)[expected > 0] ** 2 / expected[expected > 0])


def grade_scores(scores: pd.Series) -> pd.Series:
    """Grade each score as strong, relevant or weak by one-dimensional K-means, highest first.

    Examples
    --------
    >>> grade_scores(pd.Series({"age": 1, "miles": 90, "trips": 85, "days": 40})).to_dict()
    {'miles': 'strong', 'trips': 'strong', 'days': 'relevant', 'age': 'weak'}
    """
    grades = ["strong", "relevant", "weak"]
    ranked = scores.astype(float).sort_values(ascending=False, kind="stable")
    thresholds = compute_optimal_thresholds(ranked.to_numpy(), len(grades))
    return ranked.map(lambda score: grades[(score <= thresholds).sum()]).astype(object)


def find_attributes_to_drop(
    scores: pd.Series, grades: pd.Series, pairwise_chi_square: Callable[[str, str], float]
) -> dict[str, str]:
    """Return the reason for dropping each weak or redundant attribute.

    `scores` holds each attribute's χ² against the target, and `grades` comes from `grade_scores`.
    `pairwise_chi_square` returns the χ² between two attributes, given their names.

    Examples
    --------
    >>> scores = pd.Series({"miles": 90, "trips": 85})
    >>> grades = pd.Series("strong", scores.index)
    >>> find_attributes_to_drop(scores, grades, lambda first, second: 99)
    {'trips': 'redundant with miles (χ² 99 ≥ 85, the weakest strong score)'}
    """
    weakest_strong = scores[grades == "strong"].min()
    strongest_weak = scores[grades == "weak"].max()
    dropped = dict.fromkeys(grades.index[grades == "weak"], "weak: among the lowest scores")

    selected_strong: list[str] = []
    for name, grade in grades[grades != "weak"].items():
        for selected in selected_strong:
            chi2 = pairwise_chi_square(selected, name)
            if grade == "strong" and chi2 >= weakest_strong:
                bound = f"≥ {weakest_strong:,.0f}, the weakest strong score"
            elif grade == "relevant" and chi2 > strongest_weak:
                bound = f"> {strongest_weak:,.0f}, the strongest weak score"
            else:
                continue
            dropped[name] = f"redundant with {selected} (χ² {chi2:,.0f} {bound})"
            break
        if grade == "strong" and name not in dropped:
            selected_strong.append(name)
    return dropped


def compute_lloyd_thresholds(values: np.ndarray, n_levels: int = 3) -> np.ndarray:
    """Compute the thresholds between levels by Lloyd's algorithm in one dimension.

    The initial thresholds are equal fractions of the maximum. An empty level is removed.

    Examples
    --------
    >>> compute_lloyd_thresholds(np.array([1.0, 2, 20, 22, 50])).tolist()
    [10.0, 36.0]
    """
    sorted_values = np.sort(values)
    prefix_sums = np.cumulative_sum(sorted_values, include_initial=True)
    thresholds = sorted_values[-1] * np.arange(1, n_levels) / n_levels

    visited = set()
    while tuple(thresholds) not in visited:
        visited.add(tuple(thresholds))
        splits = sorted_values.searchsorted(thresholds, side="right")
        boundaries = np.unique([0, *splits, len(values)])
        centers = np.diff(prefix_sums[boundaries]) / np.diff(boundaries)
        thresholds = (centers[:-1] + centers[1:]) / 2
    return choose_gap_thresholds(sorted_values, boundaries[1:-1])


def compute_k_dist_curve(points: pd.DataFrame, k: int, seed: int = 0) -> np.ndarray:
    """Compute each point's distance to its `k`-th nearest neighbor, in increasing order.

    With more than 1,000 distinct points, the curve is estimated from a sample of that size.

    Examples
    --------
    >>> compute_k_dist_curve(pd.DataFrame({"level": [1, 1, 1, 3]}), 2).tolist()
    [0.0, 0.0, 0.0, 2.0]
    """
    from seglib.methods.k_distances import k_distances

    return np.sort(k_distances(points, k, sample_size=1_000, random_state=seed, n_jobs=-1))


def run_dbscan(
    points: pd.DataFrame, eps: float, min_points: int, strict: bool = False
) -> np.ndarray:
    """Return DBSCAN's cluster labels from 0, with -1 for noise.

    If `strict`, two points at a distance of exactly `eps` are not neighbors.

    Examples
    --------
    >>> levels = pd.DataFrame({"level": [1, 1, 2, 2]})
    >>> run_dbscan(levels, 1, 2).tolist()
    [0, 0, 0, 0]
    >>> run_dbscan(levels, 1, 2, strict=True).tolist()
    [0, 0, 1, 1]
    """
    from seglib.methods.dbscan import dbscan

    radius = eps * (1 - 1e-9) if strict else eps  # The margin exceeds any rounding error.
    return dbscan(points, radius, min_points, n_jobs=-1)


def mine_biclusters(
    levels: pd.DataFrame, min_count: float, algorithm: str = "apriori"
) -> pd.DataFrame:
    """Find each set of (attribute, level) items that occurs in at least `min_count` rows.

    `algorithm` is mlxtend's "apriori" or "fpgrowth". The result has one row per itemset, with NaN
    for an attribute that the itemset does not constrain. Its index is the support count.

    Examples
    --------
    >>> biclusters = mine_biclusters(pd.DataFrame({"A": [1, 1, 2], "B": [2, 2, 2]}), 2)
    >>> biclusters.reset_index().fillna(0).to_numpy(int).tolist()
    [[3, 0, 2], [2, 1, 2], [2, 1, 0]]
    """
    from mlxtend import frequent_patterns

    items = [(name, level) for name in levels for level in levels[name].dropna().unique()]
    one_hot = pd.DataFrame({i: levels[name] == level for i, (name, level) in enumerate(items)})

    # Subtract half a row, because mlxtend's rounding loses itemsets exactly at the threshold.
    min_support = (math.ceil(round(min_count, 7)) - 0.5) / len(levels)
    options = {"low_memory": True} if algorithm == "apriori" else {}
    frequent = getattr(frequent_patterns, algorithm)(one_hot, min_support, **options)

    counts = np.rint(frequent.support.to_numpy(float) * len(levels)).astype(int)
    rows = [dict(items[i] for i in itemset) for itemset in frequent.itemsets]
    table = pd.DataFrame(rows, counts, levels.columns).sort_values(list(levels))
    return table.sort_index(ascending=False, kind="stable").rename_axis("customers")
