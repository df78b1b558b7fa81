"""Discretization of columns into candidate splits, with round numbers as thresholds."""

import math
from bisect import bisect_left, bisect_right
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from seglib.methods.columns import Categories, encode_column
from seglib.methods.quantile_bins import (
    assign_bins,
    compute_edges_between,
    compute_edges_from_sorted,
    deduplicate_sorted,
    find_round_number,
    sort_finite_values,
)
from seglib.methods.rules.conditions import Condition
from seglib.methods.rules.probabilities import compute_code_length
from seglib.methods.rules.rule_list import count_classes
from seglib.methods.threads import map_in_threads

MAX_CATEGORIES = 64  # Bin codes must fit in uint8
MAX_RARE_CATEGORY_SIZE = 3  # A high-cardinality column pools the categories up to this size
QUANTILES_PER_BIN = 16  # Resolution of the class-balanced sample that determines the bin edges
MIN_THREADED_ROWS = 100_000  # Below this, threads cost more than they save
TOLERANCE_BITS = 1  # Thresholds this close to the best count as equally good


class BinnedColumn(NamedTuple):
    """A column as bin `codes` in `range(len(split_values) + 2)`; the last is for missing values.

    If `is_numeric`, `split_values` are bin edges, and bin i is (edge i − 1, edge i]. Otherwise
    they are categories, and the next code pools all other categories. `raw_values` is set if a
    bin can hold several distinct numbers, so that a threshold can be refined.
    """

    name: str
    codes: np.ndarray
    split_values: list[Any]
    is_numeric: bool
    raw_values: np.ndarray | None = None
    is_indicator: bool = False  # Whether its values are 0 and 1

    @property
    def missing_code(self) -> int:
        """The bin index of missing values, which is the last."""
        return len(self.split_values) + 1

    def create_condition(self, operator: str, value: Any, or_blank: bool = False) -> Condition:
        """Create a condition on this column, which missing values satisfy only if `or_blank`.

        On a 0/1 column, a threshold becomes "is 0" or "is 1".
        """
        if self.is_indicator:
            return Condition(self.name, "in", (int(operator == ">"),), or_blank)
        return Condition(self.name, operator, value, or_blank)


def bin_columns(frame: pd.DataFrame, labels: np.ndarray, n_bins: int) -> list[BinnedColumn]:
    """Bin every column, in order of name. Numbers are split at class-balanced quantiles."""
    rows_by_class = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]

    def bin_column(name: str) -> BinnedColumn:
        """Bin the column `name`: by category, or at class-balanced quantiles if it is numeric."""
        values = encode_column(frame[name])
        if isinstance(values, Categories):
            return _bin_categories(name, values)
        return _bin_numbers(name, values, rows_by_class, n_bins)

    n_jobs = -1 if len(frame) > MIN_THREADED_ROWS else 1
    return map_in_threads(bin_column, sorted(frame), n_jobs)


def _bin_categories(name: str, column: Categories) -> BinnedColumn:
    """Give a bin to each of the 64 largest categories, one to the rest, and one to missing values.

    With over 64 categories, or over both 5 and a third of the row count, categories of up to
    `MAX_RARE_CATEGORY_SIZE` rows also go to the shared bin.
    """
    codes, categories = column
    sizes = np.bincount(codes + 1, minlength=len(categories) + 1)[1:]
    kept = np.sort(np.argsort(-sizes, kind="stable")[:MAX_CATEGORIES])
    is_high_cardinality = len(sizes) > min(MAX_CATEGORIES, max(len(codes) // 3, 5))
    if is_high_cardinality:
        kept = kept[sizes[kept] > MAX_RARE_CATEGORY_SIZE]

    bin_by_code = np.full(len(sizes) + 1, len(kept), np.uint8)
    bin_by_code[kept] = np.arange(len(kept))
    bin_by_code[-1] = len(kept) + 1
    return BinnedColumn(name, bin_by_code[codes], [categories[i] for i in kept], False)


def _bin_numbers(
    name: str, values: np.ndarray, rows_by_class: list[np.ndarray], n_bins: int
) -> BinnedColumn:
    """Bin numeric `values`: one bin per distinct value if there are at most `n_bins`.

    Otherwise the edges are quantiles, with equal weight for each class. `rows_by_class` has the row
    indices of each class.
    """
    if values.dtype.kind in "iu" and values.min() >= 0 and values.max() < n_bins:
        # Counting is faster than sorting.
        distinct = np.flatnonzero(np.bincount(values.astype(np.intp, copy=False))).astype(float)
    else:
        sorted_by_class = [sort_finite_values(values[rows]) for rows in rows_by_class]
        distinct_by_class = list(map(deduplicate_sorted, sorted_by_class))
        distinct = deduplicate_sorted(np.sort(np.concatenate(distinct_by_class)))

    if len(distinct) <= n_bins:
        edges = compute_edges_between(distinct)
        is_indicator = distinct.tolist() == [0, 1] and not np.isinf(values).any()
        return BinnedColumn(name, assign_bins(values, edges), edges, True, None, is_indicator)

    n_quantiles = QUANTILES_PER_BIN * n_bins
    quantiles = (np.arange(n_quantiles) + 0.5) / n_quantiles
    samples = [part[(quantiles * len(part)).astype(int)] for part in sorted_by_class if len(part)]
    edges = compute_edges_from_sorted(np.sort(np.concatenate(samples)), distinct, n_bins, 0.5)
    return BinnedColumn(name, assign_bins(values, edges), edges, True, values)


def refine_threshold(
    column: BinnedColumn, threshold: float, rows: np.ndarray, labels: np.ndarray
) -> float:
    """Move a split's `threshold` within its two adjacent bins, to best separate `rows` by class.

    `rows` are indices into `column` and `labels`; those with a missing value are ignored. Returns
    `threshold` if `column` has one bin per value, or unless the information gain exceeds a penalty
    for the number of thresholds tried. Among thresholds within `TOLERANCE_BITS` of the best,
    returns the one with the fewest digits.
    """
    if column.raw_values is None:
        return threshold

    edges = [-math.inf, *column.split_values, math.inf]
    low = edges[bisect_left(edges, threshold) - 1]
    high = edges[bisect_right(edges, threshold)]
    values = column.raw_values[rows]
    labels = labels[rows]
    in_range = (values > low) & (values <= high) & (values < math.inf)
    distinct, codes = np.unique(values.compress(in_range), return_inverse=True)
    if len(distinct) < 2:
        return threshold

    # Row i of `left` counts the classes left of the split that follows i distinct values.
    n_classes = int(labels.max()) + 1
    below = np.bincount(labels.compress(values <= low), minlength=n_classes)
    total = np.bincount(labels[~np.isnan(values)], minlength=n_classes)
    by_value = count_classes(codes, len(distinct), labels.compress(in_range), n_classes)
    left = np.vstack([below, by_value]).cumsum(axis=0)
    costs = (compute_code_length(left) + compute_code_length(total - left)).round(5)

    best = costs[1:-1].argmin() + 1
    current = np.searchsorted(distinct, threshold, side="right")
    if costs[current] - costs[best] <= TOLERANCE_BITS + math.log2(len(distinct)) / 2:
        return threshold

    worse = np.r_[0, np.flatnonzero(costs > costs[best] + TOLERANCE_BITS), len(distinct)]
    first = worse[worse < best].max()
    last = worse[worse > best].min() - 1
    return find_round_number(float(distinct[first]), float(distinct[last]))
