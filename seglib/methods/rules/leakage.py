"""Detection of target leakage: columns that are recorded after the outcome, or derived from it."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from seglib.methods.columns import encode_column
from seglib.methods.rules.rule_list import count_classes

MIN_LEAK_R2 = 0.85  # Well above any true feature of the reference data sets
LEAK_BINS = 500
MIN_BIN_SIZE = 4
# With fewer residual degrees of freedom, or more groups per row, adjusted R² is unreliable.
MIN_RESIDUAL_DEGREES = 10
MAX_GROUPS_PER_ROW = 0.6
# A partial leak is a subset of the rows that is almost pure in one class, and much of that class.
MAX_RELATIVE_IMPURITY = 0.04  # Rows of other classes, relative to a random subset of that size
MIN_EXPECTED_IMPURITY = 10  # Rows of other classes in such a random subset
MIN_RECALL_OF_PRESENCE = 0.2
MIN_RECALL_OF_VALUE = 0.6  # True features reach 0.5 (MONK-1) and 0.54 (Wisconsin breast cancer)
MIN_SUSPICIOUS_RECALL = 0.3
MIN_PREFIX_LENGTH = 4  # A shorter English stem is a prefix of too many words

# Words that do not identify a target. The Chinese: whether, flag, label, customer, user.
_STOP_WORDS = [
    "is",
    "has",
    "will",
    "flag",
    "label",
    "target",
    "class",
    "status",
    "value",
    "customer",
    "y",
    "yn",
]
_WORD_BOUNDARY = "(?<=[a-z])(?=[A-Z])|是否|标志|标签|客户|用户"


def find_leaks(X: pd.DataFrame, y: pd.Series, listed: Collection[str] = ()) -> dict[str, str]:
    """Return `{column: reason}` for the columns that look like target leakage.

    A column leaks if it almost determines `y`, is named after `y`, or identifies much of one class
    almost without error. Columns in `listed` are exempt.

    Notes
    -----
    A column leaks if any of these holds:

    - Its adjusted R² with `y` is at least 85%, as for an earlier model's score.
    - Its name contains each word of the name of `y`, apart from generic words such as "is".
    - It is present only for one class, and for at least 20% of it, as for an exit reason.
    - It is missing only for a class other than the largest, and for at least 60% of it.
    - With two classes, 60% of the minority class have a value that the majority lacks, or differ
      from the majority's single value, as for a refund above 0.

    "Only" allows 4% of the other classes' rows that a random subset of that size would have. That
    subset must have at least 10 such rows.

    Examples
    --------
    >>> y = pd.Series([0, 1] * 20, name="churn")
    >>> find_leaks(pd.DataFrame({"fee": range(40), "ChurnRisk": 1, "closed": y}), y)
    {'ChurnRisk': 'its name refers to churn', 'closed': 'it almost determines churn by itself'}
    """
    words = [word for word in _split_words(y.name) if word not in _STOP_WORDS]
    stems = [re.sub(r"(?<=....)ed$", "", word) for word in words]
    labels = pd.factorize(y)[0]
    leaks = {}
    for name in X.columns.difference(list(listed), sort=False):
        if compute_adjusted_r2(X[name], labels, LEAK_BINS) >= MIN_LEAK_R2:
            leaks[name] = f"it almost determines {y.name} by itself"
        elif stems and all(_contains_stem(name, stem) for stem in stems):
            leaks[name] = f"its name refers to {y.name}"
        elif _is_partial_leak(X[name], labels, MIN_RECALL_OF_VALUE):
            leaks[name] = f"it identifies much of one class of {y.name} almost without error"
    return leaks


def find_possible_leaks(X: pd.DataFrame, y: pd.Series) -> list[str]:
    """Return the columns with a value that marks 30% of the minority class, almost without error.

    That is too little to exclude them, since a true feature can do the same.
    """
    labels = pd.factorize(y)[0]
    return [name for name in X if _is_partial_leak(X[name], labels, MIN_SUSPICIOUS_RECALL)]


def _is_partial_leak(column: pd.Series, labels: np.ndarray, min_recall: float) -> bool:
    """Test whether the column's missing, or non-missing, rows are almost all of one class.

    Non-missing rows must also cover 20% of that class, and other subsets `min_recall`. With two
    classes, it also tests the rows that have the minority's most frequent value (such as "closed"),
    and the rows that lack the majority's (such as 0 or "none"). Only the non-missing rows can
    identify the largest class, unless all classes have the same size.
    """
    totals = np.bincount(labels)
    is_present = column.notna().to_numpy()
    if _is_pure_subset(labels[is_present], totals, MIN_RECALL_OF_PRESENCE):
        return True

    codes = pd.factorize(column, use_na_sentinel=False)[0]
    subsets = [~is_present]
    if len(totals) == 2:
        counts = count_classes(codes, codes.max() + 1, labels, 2)
        for label in np.flatnonzero(totals == totals.min()):
            subsets.append(codes == counts[:, label].argmax())
            subsets.append(codes != counts[:, 1 - label].argmax())

    # A true feature, such as a long contract, can make the majority class almost certain.
    is_eligible = totals < totals.max() if np.ptp(totals) else totals > 0
    return any(
        _is_pure_subset(labels[subset], totals, min_recall, is_eligible) for subset in subsets
    )


def _is_pure_subset(
    labels: np.ndarray, totals: np.ndarray, min_recall: float, is_eligible: np.ndarray | bool = True
) -> bool:
    """Test whether a subset's `labels` are almost all of one class, and cover `min_recall` of it.

    `totals` are the class sizes in the full table. `is_eligible` masks the classes to consider.
    The result is False if a random subset of this size would have under 10 rows of other classes.
    """
    counts = np.bincount(labels, minlength=len(totals))
    expected_impurity = len(labels) * (1 - totals / totals.sum())
    is_pure = len(labels) - counts <= MAX_RELATIVE_IMPURITY * expected_impurity
    is_large = (counts >= min_recall * totals) & (expected_impurity >= MIN_EXPECTED_IMPURITY)
    return bool((is_pure & is_large & is_eligible).any())


def _split_words(name: object) -> list[str]:
    """Split a snake_case, camelCase or Chinese column name into lowercase words."""
    spaced = re.sub(_WORD_BOUNDARY, " ", str(name or ""))
    return re.findall(r"[^\W_]+", spaced.casefold())


def _contains_stem(name: str, stem: str) -> bool:
    """Test whether a word in the column `name` starts with `stem`, such as "churn".

    A short stem must be a whole word, and a non-ASCII stem can be anywhere in a word.
    """
    words = _split_words(name)
    if not stem.isascii():  # Chinese has no spaces between words
        return any(stem in word for word in words)
    if len(stem) >= MIN_PREFIX_LENGTH:
        return any(word.startswith(stem) for word in words)
    return stem in words


def compute_adjusted_r2(column: pd.Series, labels: np.ndarray, n_bins: int) -> float:
    """Compute the adjusted R² of the one-hot `labels` on the column's categories or quantile bins.

    Missing values form a group. Returns 0 if there are too few rows per group.
    """
    values = encode_column(column)
    n_rows = len(column)
    if isinstance(values, np.ndarray):
        edges = np.unique(np.sort(values)[:: max(MIN_BIN_SIZE, n_rows // n_bins)])
        # Each edge forms a separate group, which isolates the frequent values.
        groups = np.searchsorted(edges, values) + np.searchsorted(edges, values, "right")
    else:
        groups = values.codes + 1

    totals = np.bincount(labels)
    counts = count_classes(groups, groups.max() + 1, labels, len(totals))
    counts = counts[counts.any(axis=1)]
    max_groups = min(n_rows - MIN_RESIDUAL_DEGREES, MAX_GROUPS_PER_ROW * n_rows)
    if len(counts) > max_groups or len(totals) < 2:
        return 0.0

    residual_squares = n_rows - ((counts**2).sum(axis=1) / counts.sum(axis=1)).sum()
    total_squares = n_rows - (totals**2).sum() / n_rows
    return 1 - residual_squares / (n_rows - len(counts)) / (total_squares / (n_rows - 1))
