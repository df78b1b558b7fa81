"""Search for groups of customers with heavy usage of a few services.

There are two types of candidate. A factor group takes its columns from a non-negative factor of
log usage, and its rows from a threshold on the factor's score. A tight block is a set of rows at
nearly one level on some columns, separated from the other rows by a gap.
"""

import math
import warnings
from itertools import chain, islice

import numpy as np
from scipy.special import betaln, chdtrc
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning

from seglib.methods.biclusters.rule import Rule

# The thresholds are heuristics, tested on synthetic biclusters, noise and public data.
_WINSOR_QUANTILE = 0.99  # Of a column's nonzero values; limits the influence of outliers.
_COVARIANCE_DECIMALS = 10  # Rounding removes the differences between BLAS kernels.
_LOADING_DECIMALS = 6  # The same, after NMF has amplified them.
_EPSILON = 1e-9  # Lower bound of a divisor.

# Factor groups. A weight rises from 0 at _MIN_LOADING, so a borderline column moves few rows.
_MIN_LOADING = 0.4  # Relative to the factor's largest loading.
_MAX_WEIGHT = 0.3
_MIN_USAGE_RATIO = 2  # Mean usage of members over that of non-members, on each column.
_Z_MARGIN = 2.5  # Required excess over the expected maximum z-score in noise.
_SINGLE_COLUMN_ALPHA = 0.001  # Significance level before the Bonferroni correction.
_MAX_DISCRETE_VALUES = 20  # A column with more distinct values counts as continuous.
_MAX_CORRELATION_RATIO = 0.8  # Correlation between groups over correlation within the group.
_MAX_SINGLE_COLUMN_CORRELATION = 0.5  # Replaces that ratio if the group has one column.

# Tight blocks.
_BLOCK_RADIUS = 0.3  # Root mean square of the relative deviation from the block's center.
_MIN_BLOCK_ROWS = 10
_MIN_BLOCK_COLUMNS = 3
_SEED_ROW_DIVISOR = 40  # A seed has 2.5% of the rows.
_SEED_COLUMNS = 5
_INLIER_FRACTIONS = (0.5, 0.75, 0.75)  # For each iteration; half of a seed may be outliers.
_MAX_RELATIVE_DEVIATION = 0.4  # Of a column from its median, per unit of inlier fraction.
_GAP_RADIUS_FACTOR = 3  # Within this multiple of the members' median distance...
_MAX_GAP_ROW_RATIO = 1.5  # ...lie at most this many rows per member.
_MAX_SHARED_VARIANCE = 0.8  # Columns that share more of their variance are collinear.
_ROW_EXPONENT = 1.4  # Above 1, or the intersection of two blocks would outrank both.


def find_heavy_usage_rules(
    X: np.ndarray, k: int, min_rows: int, min_columns: int, max_overlap: float, n_init: int
) -> list[Rule]:
    """Find membership rules for up to `k` groups of rows with heavy usage of a few columns.

    Candidates are near-constant submatrices, searched from at most `n_init` seeds, and then the
    high-scoring rows of each significant NMF factor. One is dropped if it is smaller than
    `min_rows` by `min_columns`, or if the Jaccard index of its cells with a selected group's
    exceeds `max_overlap`. An NMF group is also dropped if it mostly repeats selected columns.

    The result is in descending order of mean usage, and is usually empty for noise.
    """
    X = np.minimum(X, [_compute_upper_limit(column) for column in X.T])
    is_binary = (X * (X.max(axis=0) - X) == 0).all(axis=0)
    if is_binary.mean() < 0.5:
        X[:, is_binary] = 0  # In a table of amounts, a binary column does not measure usage.

    scales = np.where(X.any(axis=0), X.mean(axis=0) / 2, 1)
    log_usage = np.log1p(X / scales)
    covariance = _compute_covariance(log_usage.T)
    std = np.sqrt(covariance.diagonal()).clip(_EPSILON)
    correlation = covariance / np.outer(std, std)
    factors = _compute_factor_weights(covariance, k, max(min_columns, X.shape[1] // 2))

    # A block's level must exceed the column's mean. Near-constant columns are excluded.
    min_levels = np.where(X.std(axis=0) > scales, 2 * scales, np.inf)
    seed_scores = chain(
        (log_usage @ weights for weights in [*factors, *_find_column_neighbors(log_usage)]),
        map(_score_mode_proximity, X.T, min_levels, strict=True),
    )
    blocks = (_fit_tight_block(X, min_levels, scores) for scores in islice(seed_scores, n_init))
    block_rules = sorted(
        filter(None, blocks),
        key=lambda rule: -len(rule.columns) * rule.match_rows(X).sum() ** _ROW_EXPONENT,
    )

    groups = (_fit_factor_group(X, log_usage, scales, weights) for weights in factors)
    factor_rules = [rule for rule in groups if rule and _is_significant(X, correlation, rule)]
    factor_rules.sort(
        key=lambda rule: -_compute_mean_correlation(correlation, rule.columns, rule.columns)
    )

    selected: list[Rule] = []
    selected_rows: list[np.ndarray] = []
    for rule in block_rules + factor_rules:
        rows = rule.match_rows(X)
        if rows.sum() < min_rows or len(rule.columns) < min_columns:
            continue
        others = zip(selected, selected_rows, strict=True)
        if any(_compute_overlap(rule, rows, *other) > max_overlap for other in others):
            continue
        if rule.weights is None or _has_distinct_columns(correlation, rule, selected):
            selected.append(rule)
            selected_rows.append(rows)

    return sorted(
        selected[:k], key=lambda rule: -(X[rule.match_rows(X)] / scales)[:, rule.columns].mean()
    )


def _compute_upper_limit(column: np.ndarray) -> float:
    """Return the 99th percentile of the nonzero values, or 0 if none, to winsorize `column` at."""
    return np.quantile(column[column > 0], _WINSOR_QUANTILE, method="lower") if column.any() else 0


def _compute_covariance(variables: np.ndarray) -> np.ndarray:
    """Compute the covariance matrix of the rows of `variables`, rounded for reproducibility."""
    return np.atleast_2d(np.cov(variables)).round(_COVARIANCE_DECIMALS)


def _select_largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return a mask of the `count` largest values in each row. Ties go to the lower index."""
    return np.argsort(-values, kind="stable").argsort() < count


def _compute_factor_weights(covariance: np.ndarray, k: int, max_columns: int) -> np.ndarray:
    """Factorize the positive covariances by NMF, and return weights of shape (n_factors, d).

    There are at most `k` factors, each with at most `max_columns` nonzero weights. A weight is the
    column's loading relative to the factor's largest, minus 0.4, clipped to [0, 0.3].
    """
    if not covariance.any():
        return covariance[:0]

    affinity = covariance.clip(0) / covariance.max()
    # NNDSVD divides by zero beyond the rank, which all-zero and duplicate columns reduce.
    n_factors = min(k, int(np.linalg.matrix_rank(affinity)))
    model = NMF(n_factors, init="nndsvda", max_iter=500, random_state=0)
    # Approximate loadings are sufficient.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        loadings = model.fit(affinity).components_

    loadings = loadings / loadings.max(axis=1, keepdims=True).clip(_EPSILON)
    loadings = loadings.round(_LOADING_DECIMALS)
    weights = (loadings - _MIN_LOADING).clip(0, _MAX_WEIGHT)
    return np.where(_select_largest(loadings, max_columns), weights, 0)


def _find_column_neighbors(log_usage: np.ndarray) -> np.ndarray:
    """Return, for each column, a mask of the five that covary most with it after centering rows."""
    covariance = _compute_covariance(log_usage.T - log_usage.mean(axis=1))
    return _select_largest(covariance, _SEED_COLUMNS)


def _count_seed_rows(X: np.ndarray) -> int:
    """Return the number of rows that seed a bicluster search: 2.5% of `X`, and at least 10."""
    return max(_MIN_BLOCK_ROWS, len(X) // _SEED_ROW_DIVISOR)


def _score_mode_proximity(column: np.ndarray, min_level: float) -> np.ndarray:
    """Score each value by its negative distance to the mode of the values above `min_level`.

    The mode is the middle of the narrowest window on a log scale. If there are too few values
    for one window, the score is the value itself.
    """
    values = np.sort(column[column > min_level])
    window = _count_seed_rows(column)
    if len(values) <= window:
        return column

    start = np.argmin(values[window:] / values[:-window])
    return -np.abs(column - values[start + window // 2])


def _fit_factor_group(
    X: np.ndarray, log_usage: np.ndarray, scales: np.ndarray, weights: np.ndarray
) -> Rule | None:
    """Fit a membership rule for the rows that score above Otsu's threshold on one NMF factor.

    The score is `log_usage @ weights`, where `log_usage` is log(1 + `X` ÷ `scales`). A column keeps
    its weight only if its mean in those rows is over twice that in the others. Returns None if none
    does, or if the threshold does not split the rows.
    """
    scores = log_usage @ weights
    rows = scores > _compute_otsu_threshold(scores)
    if not rows.any() or rows.all():
        return None

    is_heavy = X[rows].mean(axis=0) > _MIN_USAGE_RATIO * X[~rows].mean(axis=0)
    weights = np.where(is_heavy, weights, 0)
    columns = np.flatnonzero(weights)
    if not len(columns):
        return None

    # The threshold is saved, so it is summed without BLAS, whose last bits depend on the CPU.
    threshold = _compute_otsu_threshold((log_usage * weights).sum(axis=1))
    return Rule(columns, scales[columns], weights=weights[columns] / threshold)


def _compute_otsu_threshold(scores: np.ndarray) -> float:
    """Compute the threshold that maximizes the between-class variance (Otsu's method)."""
    scores = np.sort(scores)
    n_below = np.arange(1, len(scores))
    between_variance = np.cumsum(scores - scores.mean())[:-1] ** 2 / (n_below * n_below[::-1])
    best = between_variance.argmax()
    return float(scores[best : best + 2].mean())


def _fit_tight_block(X: np.ndarray, min_levels: np.ndarray, scores: np.ndarray) -> Rule | None:
    """Fit the membership rule of a near-constant submatrix, from the rows of highest `scores`.

    It alternately selects the columns with low dispersion and a median above `min_levels` (each
    column's minimum usage), and the rows within 30% (RMS) of those medians. Returns None if the
    submatrix has under 10 rows or 3 columns, is not separated from the other rows by a gap, or has
    collinear columns.
    """
    rows = scores >= np.sort(scores)[-_count_seed_rows(X) :][0]
    for fraction in _INLIER_FRACTIONS:
        block = X[rows].T.copy()
        medians = _compute_row_quantiles(block, 0.5)
        deviations = _compute_row_quantiles(np.abs(block - medians[:, None]), fraction)
        columns = np.flatnonzero(
            (deviations > 0)  # Excludes binary and saturated columns, which are trivially constant.
            & (deviations < _MAX_RELATIVE_DEVIATION * fraction * medians)
            & (medians - deviations > min_levels)
        )
        if len(columns) < _MIN_BLOCK_COLUMNS:
            return None

        distances = Rule(columns, medians[columns]).compute_distances(X)
        rows = distances <= _BLOCK_RADIUS
        if rows.sum() < _MIN_BLOCK_ROWS:
            return None

    gap_radius = _GAP_RADIUS_FACTOR * min(np.median(distances[rows]), _BLOCK_RADIUS / 2)
    if rows.all() or (distances <= gap_radius).sum() > _MAX_GAP_ROW_RATIO * rows.sum():
        return None

    # On collinear columns, such as the count, duration and cost of calls, any level looks tight.
    background = np.log1p(X[~rows][:, columns] / min_levels[columns])
    if background.mean(axis=1).var() > _MAX_SHARED_VARIANCE * background.var(axis=0).mean():
        return None
    return Rule(columns, X[rows][:, columns].mean(axis=0), _BLOCK_RADIUS)


def _compute_row_quantiles(X: np.ndarray, quantile: float) -> np.ndarray:
    """Compute `np.quantile(X, quantile, axis=1)` in a quarter of its time."""
    X = np.sort(X)
    position = quantile * (X.shape[1] - 1)
    lower = X[:, math.floor(position)]
    return lower + (X[:, math.ceil(position)] - lower) * (position % 1)


def _is_significant(X: np.ndarray, correlation: np.ndarray, rule: Rule) -> bool:
    """Test whether a bicluster's columns correlate more than the best such subset in noise.

    `rule` defines the bicluster's columns and rows, and `correlation` is between all columns. A
    single column must instead correlate with the other columns (χ² test), be continuous, and select
    a minority of the rows.
    """
    n_rows, n_columns = X.shape
    columns = rule.columns
    width = len(columns)
    if width == 1:
        p_value = chdtrc(n_columns - 1, n_rows * ((correlation[columns] ** 2).sum() - 1))
        return (
            p_value < _SINGLE_COLUMN_ALPHA / n_columns
            and len(np.unique(X[:, columns])) > _MAX_DISCRETE_VALUES
            and rule.match_rows(X).mean() < 0.5
        )

    # The maximum of m standard normal variables is about √(2 log m).
    log_n_subsets = -np.log(n_columns + 1) - betaln(width + 1, n_columns - width + 1)
    n_pairs = math.comb(width, 2)
    z_score = _compute_mean_correlation(correlation, columns, columns) * np.sqrt(n_rows * n_pairs)
    return z_score > np.sqrt(2 * max(log_n_subsets, 0)) + _Z_MARGIN


def _compute_mean_correlation(
    correlation: np.ndarray, first: np.ndarray, second: np.ndarray
) -> float:
    """Average the off-diagonal correlations between two sets of column indices; 0 if none."""
    pairs = correlation[np.ix_(first, second)][first[:, None] != second]
    return pairs.sum() / max(len(pairs), 1)


def _compute_overlap(rule: Rule, rows: np.ndarray, other: Rule, other_rows: np.ndarray) -> float:
    """Compute the Jaccard index of two biclusters' cells, or 1 if one contains the other.

    Each bicluster is given by a rule, which has its columns, and a row mask.
    """
    sizes = rows.sum() * len(rule.columns), other_rows.sum() * len(other.columns)
    intersection = (rows & other_rows).sum() * np.isin(rule.columns, other.columns).sum()
    return 1.0 if intersection == min(sizes) else intersection / (sum(sizes) - intersection)


def _has_distinct_columns(correlation: np.ndarray, rule: Rule, selected: list[Rule]) -> bool:
    """Test whether the candidate bicluster `rule` uses other columns than the `selected` ones.

    At least half of its columns must be new. Their mean correlation with the columns of each
    selected bicluster must be below 0.8 times that within `rule`, or below 0.5 for one column.
    """
    is_used = np.isin(rule.columns, [column for other in selected for column in other.columns])
    new_columns = rule.columns[~is_used]
    between = max(
        (_compute_mean_correlation(correlation, new_columns, other.columns) for other in selected),
        default=0,
    )
    within = _compute_mean_correlation(correlation, rule.columns, rule.columns)
    limit = _MAX_CORRELATION_RATIO * within if within else _MAX_SINGLE_COLUMN_CORRELATION
    return bool(is_used.mean() <= 0.5 and between < limit)
