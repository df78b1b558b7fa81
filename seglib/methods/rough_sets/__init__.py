"""Rough sets (Pawlak 1982): approximations, dependency, significance, the core and reducts.

Values of any type are compared for equality only, and a missing value equals another. Discretize
continuous columns first, for example with `QuantileBins`. Results identify columns by name for a
DataFrame, and by index for an array. A `precision` below 1 gives the variable-precision model
(Ziarko 1993).
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from seglib.methods.rough_sets.published import (
    compute_approximations,
    find_positive_region,
    group_indiscernible_rows,
    reduce_attributes,
)
from seglib.methods.rough_sets.reducts import (
    build_consistent_table,
    compute_row_significance,
    find_core_columns,
    find_minimum_reduct,
)


class Approximations(NamedTuple):
    """Masks of the rows that are certainly, possibly, and only possibly in a class."""

    lower: np.ndarray
    upper: np.ndarray
    boundary: np.ndarray


def approximations(
    X: ArrayLike, y: ArrayLike, label: Hashable, precision: float = 1
) -> Approximations:
    """Return row masks of the rough-set lower and upper approximations of the class `label`.

    Rows that are equal in `X` form a group. The lower approximation has the groups that are
    entirely in the class, the upper those that are at least partly in it, and the boundary their
    difference.

    Parameters
    ----------
    X, y : array-like
        The decision table, and a decision for each row.
    label : hashable
        One of the decisions.
    precision : float
        The minimum fraction of one decision in a consistent group of equal rows, in (0.5, 1].

    Examples
    --------
    >>> X = [[0, 0], [0, 1], [1, 1], [1, 1]]
    >>> approximations(X, ["no", "no", "no", "yes"], "no").lower.tolist()
    [True, True, False, False]
    """
    table, _, _ = _encode_table(X, y, precision)
    is_member = pd.Series(y).isin([label]).to_numpy()
    if not is_member.any():
        raise ValueError(f"label={label!r} does not occur in y.")

    groups = group_indiscernible_rows(table)
    lower, upper = compute_approximations(groups, is_member, precision)
    return Approximations(lower, upper, upper & ~lower)


def positive_region(X: ArrayLike, y: ArrayLike, precision: float = 1) -> np.ndarray:
    """Return a mask of the rows whose values in `X` determine their class `y`.

    A row is in this positive region if the rows that equal it in `X` have one class.

    Parameters
    ----------
    X, y : array-like
        The decision table, and a decision for each row.
    precision : float
        The minimum fraction of one decision in a consistent group of equal rows, in (0.5, 1].

    Examples
    --------
    >>> positive_region([[0, 0], [0, 1], [1, 1], [1, 1]], ["no", "no", "no", "yes"]).tolist()
    [True, True, False, False]
    """
    table, decision, _ = _encode_table(X, y, precision)
    return find_positive_region(group_indiscernible_rows(table), decision, precision)


def dependency(X: ArrayLike, y: ArrayLike, precision: float = 1) -> float:
    """Return the fraction of rows whose values in `X` determine their class `y`.

    This is the rough-set degree of dependency: the relative size of the positive region.

    Parameters
    ----------
    X, y : array-like
        The decision table, and a decision for each row.
    precision : float
        The minimum fraction of one decision in a consistent group of equal rows, in (0.5, 1].

    Examples
    --------
    >>> dependency([[0, 0], [0, 1], [1, 1], [1, 1]], ["no", "no", "no", "yes"])
    0.5
    """
    return float(positive_region(X, y, precision).mean())


def significance(X: ArrayLike, y: ArrayLike, precision: float = 1) -> pd.Series:
    """Return, for each column, the decrease in dependency when it alone is removed.

    Dependency is the fraction of rows whose values in `X` determine their class `y`. The decrease
    can be negative if `precision` < 1.

    Parameters
    ----------
    X, y : array-like
        The decision table, and a decision for each row.
    precision : float
        The minimum fraction of one decision in a consistent group of equal rows, in (0.5, 1].

    Examples
    --------
    >>> X = [[0, 0, 5], [0, 1, 5], [1, 0, 7], [1, 1, 7]]
    >>> significance(X, ["no", "no", "no", "yes"]).tolist()
    [0.0, 0.5, 0.0]
    """
    table, decision, names = _encode_table(X, y, precision)
    row_significance = compute_row_significance(table, decision, precision)
    return pd.Series(row_significance.mean(axis=0), names, name="significance")


def core(X: ArrayLike, y: ArrayLike) -> list[Hashable]:
    """Return the indispensable columns: without any one, `X` determines `y` for fewer rows.

    They are common to all reducts, the minimal column subsets that determine `y` as well as `X`.

    Parameters
    ----------
    X, y : array-like
        The decision table, and a decision for each row.

    Examples
    --------
    >>> core([[0, 0, 5], [0, 1, 5], [1, 0, 7], [1, 1, 7]], ["no", "no", "no", "yes"])
    [1]
    """
    table, decision, names = _encode_table(X, y)
    return [names[index] for index in find_core_columns(*build_consistent_table(table, decision))]


def reduct(
    X: ArrayLike, y: ArrayLike, exact: bool = False, max_steps: int = 500_000
) -> list[Hashable]:
    """Return a reduct: a minimal set of columns that determines `y` for as many rows as `X` does.

    The columns are in table order.

    Parameters
    ----------
    X, y : array-like
        The decision table, and a decision for each row.
    exact : bool
        Whether to find a set of minimum size. Otherwise columns are added greedily to the core.
    max_steps : int
        The limit of the exact search, which is NP-hard. The default takes a few seconds. Beyond
        it, a ValueError gives bounds on the minimum size.

    Notes
    -----
    On a noisy table with few, coarse columns, the positive region and the reduct can be empty.

    Examples
    --------
    >>> reduct([[0, 0, 5], [0, 1, 5], [1, 0, 7], [1, 1, 7]], ["no", "no", "no", "yes"])
    [0, 1]
    """
    table, decision, names = _encode_table(X, y)
    table, decision = build_consistent_table(table, decision)
    core_columns = find_core_columns(table, decision)
    selected = reduce_attributes(table, decision, core_columns)
    if exact:
        selected = find_minimum_reduct(table, decision, core_columns, selected, max_steps)
    return [names[index] for index in selected]


def _encode_table(
    X: ArrayLike, y: ArrayLike, precision: float = 1
) -> tuple[np.ndarray, np.ndarray, list[Hashable]]:
    """Label-encode each column of `X`, and `y`. Return both as integers, and the column names.

    Raises ValueError for mismatched shapes or duplicate column names. `precision`, the minimum
    majority-class fraction for a group of equal rows to count as one class, is only checked to be
    in (0.5, 1].
    """
    if not 0.5 < precision <= 1:
        raise ValueError(f"precision must be above 0.5 and at most 1, got {precision!r}.")
    if np.ndim(X) != 2 or np.shape(X)[:1] != np.shape(y) or np.shape(y) == (0,):
        raise ValueError(
            "X and y must have shapes (n_rows, n_columns) and (n_rows,) with n_rows > 0, "
            f"got {np.shape(X)} and {np.shape(y)}."
        )
    frame = pd.DataFrame(X, copy=False)
    names = frame.columns
    if names.has_duplicates:
        raise ValueError(f"Column {names[names.duplicated()][0]!r} appears more than once in X.")

    table = np.empty(frame.shape, np.int32, order="F")
    for index, (name, column) in enumerate(frame.items()):
        try:
            table[:, index] = pd.factorize(column)[0]
        except TypeError as error:
            raise ValueError(f"Column {name!r} of X must be hashable ({error}).") from None
    decision = pd.factorize(pd.Series(y), use_na_sentinel=False)[0]
    return table, decision, names.tolist()
