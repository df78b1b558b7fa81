"""Feature scaling whose parameters can be saved with a model.

The field names of `ColumnScale` and `Scaling` are keys in `model.json`.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from pydantic import PositiveFloat

_DUPLICATE_CORRELATION = 0.99  # above this absolute Spearman correlation, a column is redundant
_MAX_SKEWNESS = 1.0  # the conventional limit of moderate skew
_MEDIAN_TO_KNEE = 10  # the transform is logarithmic from a tenth of the median upward
_MIN_RELATIVE_SCALE = 1e-12  # a smaller standard deviation, relative to the mean, is rounding error
_ROWS_PER_CLIPPED_VALUE = 100  # winsorize 1% in each tail


@dataclass(frozen=True)
class ColumnScale:
    """The scaling parameters of one column."""

    blank: float  # the value imputed for missing values
    centre: float  # subtracted from the value
    unit: PositiveFloat  # divides the centered value
    knee: float = 0.0  # if positive, the value is first replaced by log(1 + value / knee)


@dataclass(frozen=True)
class Scaling:
    """Fitted scaler: (value − centre) / unit for each column, clipped at `floor` if that is set."""

    columns: dict[str, ColumnScale]
    floor: float | None = None

    @classmethod
    def standard(cls, X: pd.DataFrame) -> Self:
        """Fit standardization to mean 0 and standard deviation 1, with median imputation."""
        X = X.astype(float)
        medians = X.median().fillna(0)
        imputed = X.fillna(medians)
        return cls(_build_column_scales(medians, imputed.mean(), imputed.std(ddof=0)))

    @classmethod
    def robust(cls, X: pd.DataFrame) -> Self:
        """Fit standardization on values winsorized at 1% in each tail, with median imputation.

        A non-negative, non-binary column with skewness above 1 is log-transformed first. A column
        whose absolute Spearman correlation with an earlier one exceeds 0.99 is dropped.
        """
        X = drop_duplicate_columns(X.astype(float))
        medians = X.median().fillna(0)
        clipped = pd.DataFrame(winsorize(X.fillna(medians).to_numpy()), columns=X.columns)
        needs_log = (
            (clipped.skew() > _MAX_SKEWNESS) & (clipped.min() >= 0) & (clipped.nunique() > 2)
        )
        knees = (clipped[clipped > 0].median() / _MEDIAN_TO_KNEE).where(needs_log, 0)
        logged = clipped.apply(lambda column: _apply_log_transform(column, knees[column.name]))
        return cls(_build_column_scales(medians, logged.mean(), logged.std(ddof=0), knees))

    @classmethod
    def by_mean(cls, X: pd.DataFrame) -> Self:
        """Fit division by each column's mean. Missing and negative values count as 0."""
        means = X.astype(float).fillna(0).clip(lower=0).mean()
        zeros = 0 * means
        return cls(_build_column_scales(zeros, zeros, means), floor=0.0)

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Impute and scale the fitted columns of `X`, keeping its index. Others are dropped.

        A value is log-transformed if its column was in the fit, then centered, divided by the
        column's scale, and raised to `floor` if that is set.
        """
        floor = -np.inf if self.floor is None else self.floor
        scaled = {}
        for name, scale in self.columns.items():
            values = _apply_log_transform(X[name].to_numpy(float, na_value=scale.blank), scale.knee)
            scaled[name] = np.maximum((values - scale.centre) / scale.unit, floor)
        return pd.DataFrame(scaled, X.index, copy=False)


def drop_duplicate_columns(X: pd.DataFrame) -> pd.DataFrame:
    """Drop each column whose absolute Spearman correlation with an earlier one exceeds 0.99."""
    is_duplicate = np.triu(X.rank().corr().abs() > _DUPLICATE_CORRELATION, 1).any(axis=0)
    return X.loc[:, ~is_duplicate]


def winsorize(values: np.ndarray) -> np.ndarray:
    """Clip the lowest and the highest 1% of each column, and at least one value in each tail."""
    sorted_values = np.sort(values, axis=0)
    n_clipped = min(1 + len(values) // _ROWS_PER_CLIPPED_VALUE, (len(values) - 1) // 2)
    return values.clip(sorted_values[n_clipped], sorted_values[-1 - n_clipped])


def _apply_log_transform(values: np.ndarray, knee: float) -> np.ndarray:
    """Return log(1 + max(values, 0) / knee), or `values` unchanged if `knee` is 0."""
    return np.log1p(values.clip(0) / knee) if knee > 0 else values


def _build_column_scales(
    fill_values: pd.Series, centers: pd.Series, scales: pd.Series, knees: pd.Series | None = None
) -> dict[str, ColumnScale]:
    """Return each column's scaling parameters, rounded to ten digits. A constant one gets scale 1.

    `knees` are the divisors in log(1 + value / knee), with 0 for no log transform.

    Rounding removes the last bits of a sum, which depend on the row order and on the CPU.
    """
    scales = scales.where(scales > _MIN_RELATIVE_SCALE * centers.abs(), 1)
    table = pd.concat([fill_values, centers, scales, knees], axis=1)
    return {
        str(name): ColumnScale(*(float(f"{value:.10g}") for value in row))
        for name, row in table.iterrows()
    }
