"""Discretization of a column of any dtype, and the association between two such columns."""

from functools import cached_property

import numpy as np
import pandas as pd

from seglib.methods.columns import as_finite_floats, is_categorical, is_temporal
from seglib.methods.quantile_bins import assign_bins, compute_quantile_edges
from seglib.methods.tiers.published import bin_equal_width, compute_chi_square

DUPLICATE_ASSOCIATION = 0.9999  # Above it, two columns are equivalent up to rounding.
_MAX_CATEGORIES = 200  # Pools the categories under 0.5% of the rows, so a bin index fits uint8.


class BinnedColumn:
    """A column discretized for contingency tables.

    Numbers and dates get `n_bins` equal-width or quantile bins. Each category gets a bin, and
    rare categories share one. Missing values form a separate bin or category.

    Attributes
    ----------
    bins : ndarray
        Each row's bin index.
    values : ndarray or None
        The column as floats, or None if it is categorical.
    """

    def __init__(self, column: pd.Series, n_bins: int, equal_width: bool) -> None:
        """Discretize `column`: numbers into equal-width or quantile bins, categories one each."""
        if is_temporal(column):
            column = column.infer_objects()
            if column.dtype == object:
                column = pd.to_datetime(column, utc=True)
            column = (column - column.min()).dt.total_seconds()

        self.values = None if is_categorical(column) else as_finite_floats(column)
        if self.values is None:
            categories = column.astype(str) if column.dtype == object else column
            codes, _ = pd.factorize(categories, use_na_sentinel=False)
            is_frequent = np.bincount(codes) >= max(2, len(codes) / _MAX_CATEGORIES)
            self.bins = np.where(is_frequent, is_frequent.cumsum(), 0)[codes].astype(np.uint8)
        elif equal_width:
            self.bins = bin_equal_width(self.values, n_bins)
        else:
            self.bins = assign_bins(self.values, compute_quantile_edges(self.values, n_bins))

    @cached_property
    def n_bins(self) -> int:
        """The number of non-empty bins."""
        return sum(index in self.bins for index in range(int(self.bins.max()) + 1))

    @cached_property
    def ranks(self) -> pd.Series | None:
        """Each row's rank by value, for Spearman correlation; None if categorical or constant."""
        if self.values is not None and np.fmin.reduce(self.values) < np.fmax.reduce(self.values):
            return pd.Series(self.values).rank()
        return None

    def measure_association(self, other: BinnedColumn) -> tuple[float, str]:
        """Return the two columns' association, from 0 to 1, and the name of the measure used.

        For two non-constant numeric columns it is the absolute Spearman correlation, or 0 if too
        few rows have both values. Otherwise it is Cramér's V of their bins.
        """
        if self.ranks is None or other.ranks is None:
            max_chi2 = len(self.bins) * (min(self.n_bins, other.n_bins) - 1)
            return (compute_chi_square(self.bins, other.bins) / max_chi2) ** 0.5, "Cramér's V"

        # The correlation counts as 0 unless the columns share a quarter of the sparser one's rows.
        min_overlap = min(self.ranks.count(), other.ranks.count()) // 4 + 2
        with np.errstate(invalid="ignore"):  # A column can be constant on the shared rows.
            correlation = self.ranks.corr(other.ranks, min_periods=min_overlap)
        return round(abs(float(np.nan_to_num(correlation))), 9), "rank correlation"
