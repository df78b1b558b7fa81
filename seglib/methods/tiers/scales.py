"""Robust scaling and weighting of the columns that make up `DensityTiers.overall_level`."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from pydantic import PositiveFloat

from seglib.methods.columns import as_finite_floats
from seglib.methods.estimator import Schema
from seglib.methods.quantile_bins import sort_finite_values

_MAX_OVERSHOOT = 0.5  # Normalized values approach -0.5 and 1.5 asymptotically.
_MIN_STD = 0.1  # Otherwise the few positive rows of a rare indicator get very large z-scores.
_DUPLICATE_CORRELATION = 0.999
_MIN_UNSUPERVISED_WEIGHT = 0.25  # Relative to the largest weight.
_MAX_SKEWNESS = 4  # A column with this skewness counts twice in the vote on orientation.


class Scale(Schema):
    """A column's term in the overall level: `weight * (normalize(x) - centre) / spread`.

    `centre` and `spread` are the mean and standard deviation of the normalized training values.
    `weight` is negative if lower values are better.
    """

    low: float
    high: float
    centre: float
    spread: PositiveFloat
    weight: float

    @classmethod
    def from_sorted(cls, values: np.ndarray, weight: float = 1.0) -> Self:
        """Fit one column's robust standardization, from its sorted `values`.

        Values are soft-clipped near the 1st and 99th percentiles. `weight` is the column's
        coefficient in the composite score. The bounds are averaged and padded, which keeps every
        customer's exact value out of the saved model.
        """
        n_trimmed = (len(values) + 80) // 100  # About 1%, and at least one value from 20 upward.
        tail = slice(n_trimmed, n_trimmed + 2)
        low = values[tail].mean()
        high = values[::-1][tail].mean()
        if low >= high:
            low, high = values[[0, -1]]
        padding = (high - low) / 1000

        scale = cls(low=low - padding, high=high + padding, centre=0, spread=1, weight=weight)
        normalized = scale.normalize(values)
        scale.centre = float(round(normalized.mean(), 6))
        scale.spread = float(round(max(normalized.std(), _MIN_STD), 6))
        return scale

    def normalize(self, values: np.ndarray) -> np.ndarray:
        """Map [low, high] linearly to [0, 1], and compress values outside it into (-0.5, 1.5)."""
        linear = (values - self.low) / (self.high - self.low)
        clipped = np.clip(linear, 0, 1)
        excess = linear - clipped
        return clipped + excess / (1 + abs(excess) / _MAX_OVERSHOOT)


def fit_scales(
    frame: pd.DataFrame,
    target: np.ndarray,
    lower_is_better: Sequence[str] | None,
    allow_unsupervised: bool,
) -> tuple[dict[str, Scale], dict[str, str]]:
    """Fit each column's robust scaling and weight for a composite score of customer value.

    Return them by column, and the reason for excluding each constant, duplicate or uncorrelated
    column.

    A weight is proportional to ρ² ÷ (1 − ρ²), for a significant rank correlation ρ with `target`.
    If none is significant and `allow_unsupervised` is true, weights come from the correlations
    between the columns. A weight has the sign of its correlation, unless `lower_is_better` lists
    the negative ones.
    """
    columns = pd.DataFrame(
        {name: as_finite_floats(frame[name]) for name in frame}, range(len(frame))
    )
    n_distinct = columns.nunique()
    n_observed = columns.count()
    ranks = columns.rank()
    excluded = dict.fromkeys(columns.columns[n_distinct < 2], "is constant")

    # Among duplicates, keep the column with the most observed values, then most distinct values.
    names = sorted(
        columns.columns[n_distinct > 1], key=lambda name: (-n_observed[name], -n_distinct[name])
    )
    min_overlap = min(n_observed[names], default=0) // 4
    pairwise = ranks[names].corr(min_periods=min_overlap).round(9)
    for index, name in enumerate(names):
        for other in names[:index]:
            if other not in excluded and abs(pairwise.at[name, other]) > _DUPLICATE_CORRELATION:
                excluded[name] = f"duplicates {other}"
                break
    names = [name for name in frame if name not in excluded]

    # A correlation is significant beyond three standard errors, and always beyond 0.5.
    critical_values = (3 / n_observed[names] ** 0.5).clip(upper=0.5)
    target_ranks = pd.Series(target).rank()
    with np.errstate(all="ignore"):  # A constant target has no correlation.
        correlations = ranks[names].corrwith(target_ranks, min_periods=3).astype(float)
    correlations = correlations.where(correlations.abs() > critical_values, 0)

    if allow_unsupervised and names and not correlations.any():
        pairwise = pairwise.loc[names, names]
        significant = pairwise.where(pairwise.abs() > critical_values, 0)
        correlations = _sum_aligned_correlations(significant, columns[names].skew())
        min_magnitude = _MIN_UNSUPERVISED_WEIGHT * correlations.abs().max() or 1
        magnitudes = correlations.abs().clip(lower=min_magnitude)
    else:
        # The signal-to-noise ratio, bounded for a column that duplicates the target.
        magnitudes = correlations**2 / (1 - correlations**2).clip(lower=1 - _DUPLICATE_CORRELATION)

    is_negative = (
        correlations < 0 if lower_is_better is None else correlations.index.isin(lower_is_better)
    )
    weights = (magnitudes.mask(is_negative, -magnitudes) / magnitudes.max()).round(3).fillna(0)

    scales = {}
    for name, weight in weights.items():
        if weight:
            scales[name] = Scale.from_sorted(sort_finite_values(columns[name].to_numpy()), weight)
        else:
            excluded[name] = "is almost uncorrelated with the value"
    return scales, excluded


def _sum_aligned_correlations(correlations: pd.DataFrame, skewness: pd.Series) -> pd.Series:
    """Return each column's signed association with the others, as a weight without a target.

    It is the sum of its `correlations` with the other columns, each multiplied by the sign of that
    column's loading on the first principal component. The overall sign makes the weighted total
    non-negative. Columns of high `skewness` count up to twice in that total, because amounts have
    longer upper tails than waiting times.
    """
    off_diagonal = correlations.to_numpy() - np.eye(len(correlations))
    first_component = np.linalg.eigh(off_diagonal).eigenvectors[:, -1]
    sums = pd.Series(off_diagonal @ np.sign(first_component.round(9)), correlations.index)
    votes = 1 + skewness.fillna(0).clip(0, _MAX_SKEWNESS) / _MAX_SKEWNESS
    return sums if (sums * votes).sum() >= 0 else -sums
