"""Detection of target leakage: columns from which the target can be computed."""

from collections.abc import Mapping
from itertools import compress

import numpy as np
import pandas as pd

from seglib.methods.threads import limit_native_threads
from seglib.methods.tiers.binned_column import DUPLICATE_ASSOCIATION, BinnedColumn

_REGRESSION_ROWS = 300  # An exact linear relation is evident in a small sample.
_MAX_RESIDUAL_STD = 1e-4  # Relative to the target's. Allows for amounts rounded to the cent.
_MIN_COEFFICIENT = 10 * _MAX_RESIDUAL_STD
# A rank correlation on the first rows rules out most duplicates without ranking a whole column.
_SCREENING_ROWS = 500
_SCREENING_CORRELATION = 0.99


def find_leaking_columns(
    columns: Mapping[str, BinnedColumn],
    target: BinnedColumn,
    chi2: pd.Series,
    excluded: pd.DataFrame,
) -> dict[str, str]:
    """Return the names of the columns that leak `target`, each mapped to the reason.

    A column leaks if it is a term of an exact linear combination that equals the target, or a
    monotonic transformation or relabeling of it. `chi2` holds each column's χ² against the target.
    The `excluded` columns are not features, but can be terms too.
    """
    reasons = {}
    if target.values is not None:
        numeric = {
            name: column.values for name, column in columns.items() if column.values is not None
        }
        excluded = excluded.select_dtypes("number", exclude="timedelta").astype(float)
        for name, column in excluded.replace([np.inf, -np.inf], np.nan).items():
            numeric[name] = column.to_numpy()
        components = find_target_components(numeric, target.values)
        reasons = dict.fromkeys(components, "a component of the target")

    max_chi2 = len(target.bins) * (target.n_bins - 1)
    for name in chi2.index[chi2 > max_chi2 / 2]:
        if _is_duplicate(columns[name], target):
            reasons[name] = "a duplicate of the target"
    return reasons


def find_target_components(columns: Mapping[str, np.ndarray], target: np.ndarray) -> list[str]:
    """Return the columns of which `target` is an exact linear combination, if there are any.

    The test is a least-squares fit on a systematic sample, with missing values as 0. It is
    repeated once without the largest 10% of residuals, which tolerates 2% of inconsistent rows.
    """
    rows = np.argsort(target)
    if len(rows) > _REGRESSION_ROWS:
        # If most of the target is one value, the rows at the median are uninformative.
        median = target[rows[len(rows) // 2]]
        rows = rows[target[rows] != median]
    rows = rows[:: max(1, len(rows) // (_REGRESSION_ROWS + 2 * len(columns)))]
    sample = np.column_stack([values[rows] for values in [*columns.values(), target]])
    sample = np.nan_to_num(sample)

    for _ in range(2):
        if not columns or len(np.unique(sample[:, -1])) < 3:
            break
        std = sample.std(axis=0)
        standardized = (sample - sample.mean(axis=0)) / np.where(std > 0, std, 1)
        X = standardized[:, :-1]
        y = standardized[:, -1]
        # The minimum-norm solution also gives weight to the duplicates of a component.
        with limit_native_threads():
            coefficients, _, rank, _ = np.linalg.lstsq(X, y, rcond=1e-9)
        residuals = y - X @ coefficients

        # Without a few residual degrees of freedom, any target would fit exactly.
        if len(sample) > rank + 3 and residuals.std() < _MAX_RESIDUAL_STD:
            return list(compress(columns, abs(coefficients) > _MIN_COEFFICIENT))
        n_inliers = len(sample) - len(sample) // 10
        sample = sample[np.argsort(abs(residuals), kind="stable")[:n_inliers]]
    return []


def _is_duplicate(column: BinnedColumn, target: BinnedColumn) -> bool:
    """Test whether `column` is a monotonic transformation or a relabeling of `target`.

    Their absolute Spearman correlation, or Cramér's V for categories, must exceed 0.9999.
    """
    if column.values is not None and target.values is not None:
        head = np.c_[column.values[:_SCREENING_ROWS], target.values[:_SCREENING_ROWS]]
        if abs(pd.DataFrame(head).corr("spearman").iat[0, 1]) < _SCREENING_CORRELATION:
            return False
    elif column.n_bins != target.n_bins:
        # Cramér's V is also 1 for a column with more bins that only predicts the target.
        return False
    strength, _ = column.measure_association(target)
    return strength > DUPLICATE_ASSOCIATION
