"""Feature builders, which aggregate a table's rows into one row of features per customer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from seglib.data.reading.parsing import PLACEHOLDER_YEAR
from seglib.errors import InputError
from seglib.methods.forecast.transactions import Transactions

MAX_FEE_RATIO = 100.0  # The ratio of two fees when the later one is zero
_N_FEE_MONTHS = 3  # The churn paper compares each customer's last three fees
_DECIMALS = 6  # Rounding removes the last bits of a mean, which depend on row order
_MIN_COMPLETE_FRACTION = 0.5  # Below this, requiring every month would discard most customers


class FeatureTable(NamedTuple):
    """One row per customer, in order of first appearance, with a RangeIndex."""

    ids: pd.Series
    features: pd.DataFrame
    exclusion_reasons: pd.Series  # Missing for a customer who has features
    customer_indices: np.ndarray  # One per input row; -1 for an excluded row
    excluded_row_counts: Mapping[str, int]  # By reason
    transactions: Transactions | None = None

    def count_exclusions(self) -> dict[str, int]:
        """Return the numbers of excluded rows and customers, by a label that gives the reason."""
        counts = {f"Rows excluded: {reason}": n for reason, n in self.excluded_row_counts.items()}
        for reason, count in self.exclusion_reasons.value_counts(sort=False).items():
            counts[f"Customers excluded: {reason}"] = count
        return counts


@dataclass(frozen=True)
class FeatureBuilder:
    """Select `columns` from a table that already has one row per customer.

    The fields of each subclass are stored under `recipe` in model.json, with its `stored_name`.
    """

    columns: list[str]

    stored_name: ClassVar[str] = "Recipe"
    aggregates_rows: ClassVar[bool] = False

    def uses_column(self, name: str) -> bool:
        """Return whether `name` is among `columns`, or has a role such as the date or the fee."""
        return name in self.columns or name in vars(self).values()

    def find_periods(self, rows: pd.DataFrame) -> np.ndarray:
        """Return an empty array. Subclasses return the sorted distinct days or months in `rows`."""
        return np.zeros(0, int)

    def fit_periods(self, periods: np.ndarray) -> Self:
        """Return `self`. Subclasses return a copy fitted to the days or months in `periods`."""
        return self

    def build_features(self, rows: pd.DataFrame, ids: pd.Series) -> FeatureTable:
        """Select `columns` as the features, from `rows` that are already one per customer.

        `ids` has the customer of each row. A customer whose values are all missing is marked
        excluded.
        """
        features = rows.filter(self.columns).reset_index(drop=True)
        reasons = explain_empty_rows(features)
        return FeatureTable(ids.reset_index(drop=True), features, reasons, np.arange(len(rows)), {})

    def mask_complete_customers(self, table: FeatureTable) -> np.ndarray:
        """Return all True. Subclasses mask out customers with too few rows to be trained on."""
        return np.ones(len(table.ids), bool)

    def select_latest(self, values: pd.Series, rows: pd.DataFrame) -> pd.Series:
        """Return each customer's latest value: `values` itself, as each customer has one row."""
        return values

    def select_drift_features(self, features: pd.DataFrame, used: list[str]) -> list[str]:
        """Return the features to check for data drift: `used`, the names that the model uses."""
        return used

    def describe_feature(self, name: str) -> str:
        """Return the phrase that names a feature in a message, such as "Column 'age'"."""
        return f"Column {name!r}"


@dataclass(frozen=True)
class MonthlyMeans(FeatureBuilder):
    """Average each of `columns` over a customer's months."""

    month: str
    year: str | None
    months: tuple[int, ...] = ()  # Chronological; each is 12 × year + month − 1

    stored_name: ClassVar[str] = "MonthlyMeans"
    aggregates_rows: ClassVar[bool] = True

    def find_periods(self, rows: pd.DataFrame) -> np.ndarray:
        """Return the sorted distinct months in `rows`, each as 12 × year + month − 1."""
        months = self._compute_month_numbers(rows)
        return np.unique(months[~np.isnan(months)]).astype(int)

    def fit_periods(self, periods: np.ndarray) -> Self:
        """Return a copy whose `months` are the month numbers `periods`, in chronological order.

        Each is 12 × year + month − 1. Months without a year may wrap around, as in December,
        January.
        """
        months = periods.tolist()
        if not months:
            raise InputError(f"Column {self.month!r} contains no months.")

        # Months without a year may wrap around: November, December, January.
        january = PLACEHOLDER_YEAR * 12
        if months[0] == january and months[-1] == january + 11 and len(months) < 12:
            start = int(np.diff(months).argmax()) + 1
            months = months[start:] + months[:start]
        return replace(self, months=tuple(months))

    def build_features(self, rows: pd.DataFrame, ids: pd.Series) -> FeatureTable:
        """Average `columns` over each customer's monthly rows. `ids` has each row's customer."""
        customers, indices, excluded = self._factorize_customer_months(rows, ids)
        features = self._compute_means(rows, indices, indices >= 0).reindex(customers.index)
        return FeatureTable(customers, features, explain_empty_rows(features), indices, excluded)

    def mask_complete_customers(self, table: FeatureTable) -> np.ndarray:
        """Return a mask of the customers with a row in every month; all True if under half do."""
        indices = table.customer_indices
        month_counts = np.bincount(indices[indices >= 0], minlength=len(table.ids))
        is_complete = month_counts == len(self.months)
        return is_complete | (is_complete.mean() < _MIN_COMPLETE_FRACTION)

    def select_latest(self, values: pd.Series, rows: pd.DataFrame) -> pd.Series:
        """Return each customer's last non-missing value, in month order.

        `values` has one element for each of `rows`, and is indexed by customer.
        """
        chronological = np.argsort(self.index_months(rows), kind="stable")
        return values.iloc[chronological].groupby(level=0).last()

    def index_months(self, rows: pd.DataFrame) -> np.ndarray:
        """Return the index in `months` of each row's month, or -1."""
        return pd.Index(self.months).get_indexer(self._compute_month_numbers(rows))

    def mask_last_month(self, rows: pd.DataFrame) -> np.ndarray:
        """Return a mask of the `rows` in the last of `months`."""
        return self.index_months(rows) == len(self.months) - 1

    def _compute_means(
        self, rows: pd.DataFrame, indices: np.ndarray, is_used: np.ndarray
    ) -> pd.DataFrame:
        """Return the means of `columns` over the rows in `is_used`, by customer index `indices`."""
        return rows.loc[is_used, self.columns].astype(float).groupby(indices[is_used]).mean()

    def _compute_month_numbers(self, rows: pd.DataFrame) -> np.ndarray:
        """Return each row's month as 12 × year + month − 1, or NaN if it is missing."""
        dates = rows[self.month].to_numpy().astype("M8[M]")
        months = np.where(np.isnat(dates), np.nan, dates.astype(np.int64) + 1970 * 12)
        if not self.year:
            return months
        with_year = rows[self.year].to_numpy(float) * 12 + months % 12
        return np.where(months // 12 == PLACEHOLDER_YEAR, with_year, months)

    def _factorize_customer_months(
        self, rows: pd.DataFrame, ids: pd.Series
    ) -> tuple[pd.Series, np.ndarray, dict[str, int]]:
        """Return the distinct ids, each row's index among them, and excluded row counts by reason.

        Duplicate rows and rows without an id or month get the index -1. Two different rows for one
        customer and month raise an InputError.
        """
        months = self._compute_month_numbers(rows)
        customers, indices, excluded = factorize_customers(ids, {"missing month": np.isnan(months)})
        keys = pd.Series(indices * 2.0**16 + months)  # Month numbers are below 2**16
        is_repeated = (indices >= 0) & keys.duplicated().to_numpy()
        if is_repeated.any():
            conflicts = rows.index[is_repeated & ~rows.duplicated()]
            if len(conflicts):
                raise InputError(
                    f"Row {conflicts[0]} is a second row for customer {ids[conflicts[0]]!r} in one "
                    f"month of column {self.month!r}. Provide one row per customer and month, or "
                    "use `segment_customers` for transactions."
                )
            indices[is_repeated] = -1
            excluded["duplicate"] = int(is_repeated.sum())
        return customers, indices, excluded


@dataclass(frozen=True)
class MonthlyFees(MonthlyMeans):
    """Compute the churn paper's five features, and the monthly mean of each of `columns`."""

    fee: str = ""
    local_fee: str | None = None

    stored_name: ClassVar[str] = "MonthlyFees"

    def fit_periods(self, periods: np.ndarray) -> Self:
        """Return a copy with the latest months of `periods`: as many as in training, if fitted.

        `periods` are month numbers. An unfitted builder keeps them all. Raise an InputError if
        there are fewer months than in training, or fewer than three.
        """
        months = super().fit_periods(periods).months
        min_months = max(_N_FEE_MONTHS, len(self.months))
        if len(months) < min_months:
            raise InputError(
                f"Column {self.month!r} has {len(months)} months; the features need {min_months}."
            )
        return replace(self, months=months[-len(self.months) :])

    def build_features(self, rows: pd.DataFrame, ids: pd.Series) -> FeatureTable:
        """Compute churn features from each customer's monthly fees, and the means of `columns`.

        The features are the number of months without spend, the annualized fee, the two ratios
        between the last three fees, and the latest fee. `ids` has the customer of each row. A
        customer with fewer than three fees is marked excluded.
        """
        customers, indices, excluded = self._factorize_customer_months(rows, ids)
        month_indices = self.index_months(rows)
        is_used = (indices >= 0) & (month_indices >= 0)

        def pivot_by_month(column: str) -> np.ndarray:
            """Return `column` as a customers × months matrix: 0 if negative, NaN for a gap."""
            matrix = np.full((len(customers), len(self.months)), np.nan)
            values = rows[column].to_numpy(float)[is_used]
            matrix[indices[is_used], month_indices[is_used]] = values.clip(0)
            return matrix

        # A churner has no later rows, so use each customer's last three months.
        fees = pivot_by_month(self.fee)
        order = np.argsort(~np.isnan(fees), axis=1, kind="stable")
        latest = np.take_along_axis(fees, order[:, -_N_FEE_MONTHS:], axis=1)
        yearly = 12 * pd.DataFrame(pivot_by_month(self.local_fee or self.fee)).mean(axis=1)

        features = pd.DataFrame({"months without spend": (fees == 0).sum(axis=1)})
        features["yearly local fee" if self.local_fee else "yearly fee"] = yearly.round(_DECIMALS)
        features[["fee 1 ÷ fee 2", "fee 2 ÷ fee 3"]] = _divide_fees(latest[:, :2], latest[:, 1:])
        features["fee 3 (latest)"] = latest[:, 2]
        features = features.join(self._compute_means(rows, indices, is_used).round(_DECIMALS))
        reasons = explain_empty_rows(
            pd.DataFrame(latest.sum(axis=1)), "fewer than three months of fees"
        )
        return FeatureTable(customers, features, reasons, indices, excluded)

    mask_complete_customers = FeatureBuilder.mask_complete_customers

    def select_drift_features(self, features: pd.DataFrame, used: list[str]) -> list[str]:
        """Return the features to check for data drift: the `used` ones and all fee features.

        Fee ratios are the best sign of an incomplete month, even if the model does not use them.
        """
        return [name for name in features if name in used or name not in self.columns]

    def describe_feature(self, name: str) -> str:
        """Return the phrase that names a feature and its source column in a message."""
        if name in self.columns:
            return super().describe_feature(name)
        column = self.local_fee if name == "yearly local fee" else self.fee
        return f"Feature {name!r} of column {column!r}"


def number_rows(rows: pd.DataFrame, start: int = 1) -> pd.Series:
    """Return consecutive numbers from `start`, as the ids of a table without an id column."""
    return pd.Series(np.arange(start, start + len(rows)), rows.index, name="row")


def factorize_customers(
    ids: pd.Series, exclusion_masks: Mapping[str, ArrayLike]
) -> tuple[pd.Series, np.ndarray, dict[str, int]]:
    """Return the distinct ids, each row's index among them or -1, and the excluded row counts.

    `exclusion_masks` maps a reason to a mask of the rows to exclude. Those rows, and rows without
    an id, get -1. Each is counted under the first reason that applies to it.
    """
    indices, customers = pd.factorize(ids)
    excluded_counts = {}
    is_excluded = np.zeros(len(ids), bool)
    for reason, mask in {"missing customer id": indices < 0, **exclusion_masks}.items():
        is_new = np.asarray(mask) & ~is_excluded
        excluded_counts[reason] = int(is_new.sum())
        is_excluded |= is_new
    indices[is_excluded] = -1
    return pd.Series(customers, name=ids.name), indices, excluded_counts


def explain_empty_rows(features: pd.DataFrame, reason: str = "no value in any column") -> pd.Series:
    """Return each row's exclusion reason: `reason` if all its values are missing, or else NaN."""
    is_empty = features.isna().all(axis=1).to_numpy(int)
    return pd.Series(pd.array([None, reason], "str").take(is_empty))


def _divide_fees(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Return `earlier / later`, capped at 100, where 0 / 0 is 1."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(earlier == later, 1.0, np.minimum(earlier / later, MAX_FEE_RATIO))
