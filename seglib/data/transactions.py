"""Features per customer from dated transactions, such as the lines of waybills or invoices."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from seglib.data.features import (
    FeatureBuilder,
    FeatureTable,
    explain_empty_rows,
    factorize_customers,
)
from seglib.errors import InputError
from seglib.methods.distinct import encode_ordinal, pack_keys
from seglib.methods.forecast.transactions import Transactions

_DAYS_PER_YEAR = 365.25
_MAX_GAP_DAYS = 5 * 365  # A longer gap suggests a placeholder date, such as 1900-01-01
_CALENDAR_FEATURES = (
    "relationship months",
    "active months",
    "recency",
    "tenure",
    "recent frequency",
    "recent spend",
    "spend a year ago",
)


@dataclass(frozen=True)
class TransactionFeatures(FeatureBuilder):
    """Compute the railway paper's indicators and the RFM history of each customer.

    `columns` selects among those features, unless it is empty.
    """

    date: str
    amount: str | None
    price: str | None  # Multiplied by the quantity, if there is no amount
    quantity: str | None
    shipment: str | None
    add_on: str | None
    influence: str | None
    refund: str | None = None
    last_day: str | None = None
    n_days: int = 0
    half_life: float = 0.0  # In days: a third of the training period

    stored_name: ClassVar[str] = "WaybillIndicators"
    aggregates_rows: ClassVar[bool] = True

    @property
    def has_amounts(self) -> bool:
        """Whether the rows have an amount or a price."""
        return bool(self.amount or self.price)

    def find_periods(self, rows: pd.DataFrame) -> np.ndarray:
        """Return the sorted distinct transaction days in `rows`."""
        days = rows[self.date].dropna().to_numpy().astype("M8[D]")
        return np.sort(pd.unique(days.view(int))).view("M8[D]")

    def fit_periods(self, periods: np.ndarray) -> Self:
        """Return a copy whose observation window covers the sorted transaction days `periods`.

        The window is never shorter than in training. Raise an InputError if there are no days, or
        if a gap of over five years and a third of the span suggests a placeholder date.
        """
        if not len(periods):
            raise InputError(f"Column {self.date!r} contains no dates.")
        gaps = np.diff(periods).astype(int)
        if gaps.max(initial=0) > max(_MAX_GAP_DAYS, gaps.sum() / 3):
            raise InputError(
                f"Column {self.date!r} jumps from {periods[gaps.argmax()]} to "
                f"{periods[gaps.argmax() + 1]}. If either is a placeholder for an unknown date, "
                "list it in `missing` as it is written in the table."
            )

        # A subset of the training customers must get the features that they had in training.
        last_day = periods[-1]
        if self.mask_training_days(periods)[0]:
            last_day = max(last_day, np.datetime64(self.last_day))
        n_days = max(self.n_days, int(gaps.sum()) + 1)
        half_life = self.half_life or n_days / 3
        return replace(self, last_day=str(last_day), n_days=n_days, half_life=half_life)

    def mask_training_days(self, days: np.ndarray) -> np.ndarray:
        """Return a mask of the `days` that are within the fitted period."""
        days_ago = (np.datetime64(self.last_day, "D") - days).astype(int)
        return (days_ago >= 0) & (days_ago < self.n_days)

    def compute_amounts(self, rows: pd.DataFrame) -> pd.Series:
        """Return each row's amount or price × quantity, less any refund; 1 without amounts."""
        if not self.has_amounts:
            return pd.Series(1.0, rows.index)
        amounts = rows[self.amount] if self.amount else rows[self.price] * rows[self.quantity]
        if not self.refund:
            return amounts
        # A row with a negative amount is itself the refund.
        refunds = rows[self.refund].abs().mask(amounts < 0)
        return amounts.sub(refunds, fill_value=0)

    def select_drift_features(self, features: pd.DataFrame, used: list[str]) -> list[str]:
        """Return the features to check for data drift, among those that the model uses (`used`).

        Features such as tenure are omitted, since they shift with the observation window.
        """
        return [name for name in used if name not in _CALENDAR_FEATURES]

    def describe_feature(self, name: str) -> str:
        """Return the phrase that names a feature and its source column in a message."""
        column = {
            "spend": self.amount or self.price,
            "order value": self.amount or self.price,
            "monthly charge": self.amount or self.price,
            "volume a year": self.quantity,
            "add-on revenue": self.add_on,
            "influence": self.influence,
        }.get(name)
        return f"Feature {name!r} of column {column or self.date!r}"

    def build_features(self, rows: pd.DataFrame, ids: pd.Series) -> FeatureTable:
        """Aggregate transactions into recency, frequency, spend and related features per customer.

        `ids` has the customer of each row. Invalid rows, such as those without a date or amount,
        are excluded and counted.
        """
        amounts = self.compute_amounts(rows).to_numpy(float)
        exclusion_masks = {
            "missing date": rows[self.date].isna(),
            "missing amount": np.isnan(amounts),
            "zero amount": amounts == 0,
        }
        if self.quantity:
            is_inconsistent = (amounts > 0) & (rows[self.quantity] < 0)
            exclusion_masks["positive amount with a negative quantity"] = is_inconsistent
        customers, indices, excluded = factorize_customers(ids, exclusion_masks)

        is_used = indices >= 0
        transactions, features = self._aggregate_rows(rows, indices, amounts, is_used)
        unknown = [name for name in self.columns if name not in features]
        if unknown:
            raise InputError(
                f"`columns` lists {unknown}, but for transactions it must select among the "
                f"computed features {list(features)}."
            )
        features = features.reindex(customers.index, columns=self.columns or None)
        reasons = explain_empty_rows(features, "only negative amounts")
        reasons[np.bincount(indices[is_used], minlength=len(customers)) == 0] = "no valid row"
        return FeatureTable(
            customers, features, reasons, indices, excluded, None if self.columns else transactions
        )

    def _aggregate_rows(
        self, rows: pd.DataFrame, indices: np.ndarray, amounts: np.ndarray, is_used: np.ndarray
    ) -> tuple[Transactions, pd.DataFrame]:
        """Return the rows in `is_used` as `Transactions`, and the features of each buyer.

        `indices` and `amounts` give the customer index and the amount of each row.
        """
        indices = indices[is_used]
        amounts = amounts[is_used]
        is_sale = amounts > 0
        last_day = np.datetime64(self.last_day)
        days_ago = (last_day - rows[self.date].to_numpy()[is_used].astype("M8[D]")).astype(int)
        shipments = np.full(len(indices), -1)
        if self.shipment:
            shipments = pd.factorize(rows[self.shipment])[0][is_used]

        def read_values(column: str) -> np.ndarray:
            """Return `column` as floats, for the rows in `is_used`."""
            return rows[column].to_numpy(float, na_value=np.nan)[is_used]

        # Rows without a shipment number are one order per day, but one shipment each.
        is_order = _mask_first_occurrences(is_sale, shipments, days_ago, indices)
        is_shipment = _mask_first_occurrences(is_order, shipments, indices)
        is_shipment |= is_sale & (shipments < 0)
        is_purchase = is_order
        if self.shipment:
            is_purchase = _mask_first_occurrences(is_order, days_ago, indices)
        if not self.has_amounts:
            amounts = is_purchase.astype(float)
        transactions = Transactions(
            indices, days_ago, amounts, is_order, is_purchase, self.n_days, self.has_amounts
        )
        history = transactions.summarize_orders(self.half_life)

        tenure_months = (history["tenure"] + 1) / (_DAYS_PER_YEAR / 12)
        n_years = self.n_days / _DAYS_PER_YEAR
        indicators = {
            "relationship months": tenure_months,
            "monthly charge": history["spend"] / tenure_months.clip(lower=1),
            "shipments a year": transactions.sum_by_customer(is_shipment) / n_years,
        }
        if self.add_on:
            has_add_on = is_sale & (read_values(self.add_on) > 0)
            indicators["add-on revenue"] = transactions.sum_by_customer(has_add_on).clip(upper=1)
        if self.quantity:
            volumes = np.nan_to_num(np.abs(read_values(self.quantity))) * np.where(is_sale, 1, -1)
            indicators["volume a year"] = transactions.sum_by_customer(volumes) / n_years
        if self.influence:
            influence = pd.Series(read_values(self.influence)).where(is_sale)
            indicators["influence"] = influence.groupby(indices).max()
        else:
            calendar = last_day - np.arange(days_ago.max(initial=0) + 1)
            months = calendar.astype("M8[M]").astype(int)[days_ago]
            is_new_month = _mask_first_occurrences(is_order, months, indices)
            indicators["active months"] = transactions.sum_by_customer(is_new_month)
        return transactions, pd.DataFrame(indicators, history.index).join(history)


def _mask_first_occurrences(is_candidate: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """Return a mask of the first row, among `is_candidate`, of each combination of `keys`."""
    candidates = np.flatnonzero(is_candidate)
    packed, _ = pack_keys((encode_ordinal(key[candidates]) for key in keys), len(candidates))
    is_first = is_candidate.copy()
    is_first[candidates] = ~pd.Index(packed).duplicated()
    return is_first
