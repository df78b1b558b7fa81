"""Equal-frequency binning with round bin edges. Bins are closed on the right."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin

from seglib.methods.columns import as_numbers, encode_column, is_dataframe, to_python_scalar
from seglib.methods.constraints import IntegerAboveOne
from seglib.methods.estimator import Encoder
from seglib.methods.inputs import validate_fit_input, validate_predict_input

MAX_CODED_VALUES = 10  # a column with at most this many distinct values is treated as ordinal
_MIN_DIGITS = -307  # rounding to a coarser power of ten can overflow float64
_EDGE_TOLERANCE = 0.05  # how far rounding may move an edge, as a fraction of a bin's rows


def find_round_number(low: float, high: float) -> float:
    """Return the number with the fewest significant digits in the interval [low, high).

    Returns `low` if the interval is empty or its width is infinite.
    """
    width = high - low
    if math.isfinite(width) and width > 0:
        min_digits = max(-math.floor(math.log10(width)) - 1, _MIN_DIGITS)
        for digits in range(min_digits, min_digits + 3):  # the last unit is below the width
            for candidate in (low + width / 2, low):
                rounded = round(candidate, digits)
                if low <= rounded < high:
                    return to_python_scalar(rounded)
    return to_python_scalar(low)


def find_round_numbers(lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """Return the number with the fewest significant digits in each interval [low, high)."""
    return np.fromiter(map(find_round_number, lows.tolist(), highs.tolist(), strict=True), float)


def compute_quantile_edges(values: np.ndarray, n_bins: int) -> list[float]:
    """Return the increasing inner edges of at most `n_bins` equal-frequency bins.

    Equal values share a bin. NaN and infinity are ignored.
    """
    sorted_values = sort_finite_values(values)
    distinct = deduplicate_sorted(sorted_values)
    if len(distinct) <= n_bins:
        return compute_edges_between(distinct)
    return compute_edges_from_sorted(sorted_values, sorted_values, n_bins, _EDGE_TOLERANCE)


def is_level_coded(values: np.ndarray) -> bool:
    """Return whether `values` has no infinity, and at most ten distinct numbers other than NaN."""
    n_distinct = len(deduplicate_sorted(sort_finite_values(values)))
    return n_distinct <= MAX_CODED_VALUES and not np.isinf(values).any()


def assign_bins(values: np.ndarray, edges: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return each value's bin index, in the smallest dtype that fits. NaN gets `len(edges) + 1`."""
    missing_bin = len(edges) + 1
    bins = np.zeros(len(values), np.min_scalar_type(missing_bin))
    for edge in edges:  # with few edges, SIMD comparisons are faster than a binary search
        bins += (values > edge).view(np.uint8)
    bins[np.isnan(values)] = missing_bin
    return bins


def assign_levels(values: np.ndarray, edges: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return each value's bin number, counted from 1, for right-closed bins with inner `edges`.

    NaN stays NaN, and makes the dtype float.
    """
    levels = assign_bins(values, edges).astype(np.int64) + 1
    is_missing = np.isnan(values)
    return np.where(is_missing, np.nan, levels) if is_missing.any() else levels


def compute_edges_from_sorted(
    sample: np.ndarray, sorted_values: np.ndarray, n_bins: int, slack: float
) -> list[float]:
    """Return bin edges with few significant digits, near the `n_bins`-quantiles of `sample`.

    Parameters
    ----------
    sample : ndarray
        Sorted values, drawn from `sorted_values`.
    sorted_values : ndarray
        The sorted, finite values of the column. Each bin contains at least one.
    n_bins : int
    slack : float
        Each edge is the roundest number in a window around its quantile. This is the window's
        half-width, as a fraction of a bin; at 0.5 the windows touch.
    """
    if not len(sample):
        return []
    steps = np.arange(1, n_bins)
    lows, highs = (
        sample[((steps + offset) / n_bins * (len(sample) - 1)).astype(int)]
        for offset in (-slack, slack)
    )

    # A value that fills a whole window gets an edge after its run of ties, or before it if it is
    # the maximum. If the windows touch, it gets both.
    is_tied = lows == highs
    run_starts = np.searchsorted(sorted_values, lows[is_tied])
    run_ends = np.searchsorted(sorted_values, lows[is_tied], side="right")
    if slack < 0.5:
        boundaries = np.where(run_ends < len(sorted_values), run_ends, run_starts)
    else:
        boundaries = np.r_[run_starts, run_ends]
    boundaries = np.unique(boundaries[(boundaries > 0) & (boundaries < len(sorted_values))])
    lows = np.r_[lows[~is_tied], sorted_values[boundaries - 1]]
    highs = np.r_[highs[~is_tied], sorted_values[boundaries]]

    edges = np.sort(find_round_numbers(lows, highs))
    # Of several edges with no value between them, keep the first.
    _, first = np.unique(np.searchsorted(sorted_values, edges, side="right"), return_index=True)
    return [to_python_scalar(edge) for edge in edges[first]]


def compute_edges_between(distinct: np.ndarray) -> list[float]:
    """Return a bin edge with few digits between each two consecutive sorted `distinct` values."""
    return [find_round_number(low, high) for low, high in pairwise(distinct.tolist())]


def sort_finite_values(values: np.ndarray) -> np.ndarray:
    """Return `values` sorted, as float64, without NaN and infinity."""
    sorted_values = np.sort(values).astype(np.float64, copy=False)
    start = np.searchsorted(sorted_values, -np.inf, side="right")
    return sorted_values[start : np.searchsorted(sorted_values, np.inf)]


def deduplicate_sorted(values: np.ndarray) -> np.ndarray:
    """Return the distinct values of a sorted array, in linear time."""
    return values[np.r_[True, values[1:] != values[:-1]]] if len(values) else values


@dataclass(repr=False, eq=False)
class QuantileBins(OneToOneFeatureMixin, Encoder):
    """Unsupervised equal-frequency binning of numeric columns into levels 1 to `n_bins`.

    Each bin edge is the roundest number within 5% of a bin of its quantile. Equal values share a
    level, so a column may get fewer levels. Missing values, categorical columns and columns with at
    most ten distinct numbers pass through unchanged.

    Parameters
    ----------
    n_bins : int
        The maximum number of levels per column.

    Attributes
    ----------
    thresholds_ : dict
        The inner bin edges of each binned column, by name.

    Examples
    --------
    >>> QuantileBins(2).fit(pd.DataFrame({"fee": range(5, 17)})).thresholds_
    {'fee': [10]}
    """

    n_bins: IntegerAboveOne = 3

    _input_tags: ClassVar = ("allow_nan", "string")

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Compute the bin edges of `X`, of shape (n_rows, n_columns). `y` is ignored."""
        thresholds = {}
        for name, column in validate_fit_input(self, X).items():
            values = encode_column(column)
            if isinstance(values, np.ndarray) and not is_level_coded(values):
                thresholds[name] = compute_quantile_edges(values, self.n_bins)
        self.thresholds_ = thresholds
        return self

    def transform(self, X: ArrayLike) -> pd.DataFrame | np.ndarray:
        """Replace binned columns by bin numbers from 1. Return a DataFrame if `X` has names."""
        frame = validate_predict_input(self, X)
        for name, edges in self.thresholds_.items():
            frame[name] = assign_levels(as_numbers(frame[name]), edges)
        return frame if is_dataframe(X) else frame.to_numpy(copy=True)
