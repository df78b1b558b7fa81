"""Dated transactions, and each customer's history as of any day."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

YEAR_DAYS = 365
HISTORY_COLUMNS = [
    "recency",
    "frequency",
    "spend",
    "tenure",
    "recent frequency",
    "recent spend",
    "spend a year ago",
    "order value",
]
_DECIMALS = 6  # Rounding removes the last bits of a sum, which depend on row order


class Transactions(NamedTuple):
    """The rows of a transaction log that covers `n_days`.

    A purchase is everything that a customer orders on one day.

    Examples
    --------
    >>> is_first = np.array([True, True])
    >>> rows = np.array([0, 0]), np.array([30, 0]), np.array([8.0, 1.0]), is_first, is_first
    >>> Transactions(*rows, n_days=31).summarize_orders(half_life=30).loc[0].tolist()
    [0.0, 2.0, 9.0, 30.0, 1.5, 5.0, 0.0, 4.5]
    """

    customer: np.ndarray  # Indices from 0
    days_ago: np.ndarray
    amount: np.ndarray  # Negative for a refund
    is_order: np.ndarray  # True on one row of each order
    is_purchase: np.ndarray  # True on one row of each purchase
    n_days: int
    has_amounts: bool = True  # If not, `amount` counts the purchases

    def select_rows(self, mask: np.ndarray) -> Self:
        """Return the rows where `mask` is true."""
        rows = np.flatnonzero(mask)
        return self._replace(**{name: getattr(self, name)[rows] for name in self._fields[:-2]})

    def drop_last_days(self, n_days: int) -> Self:
        """Return the transactions without the last `n_days`, with `days_ago` from the new end."""
        shifted = self._replace(days_ago=self.days_ago - n_days, n_days=self.n_days - n_days)
        return shifted.select_rows(shifted.days_ago >= 0)

    def sum_by_customer(self, values: np.ndarray) -> pd.Series:
        """Sum `values`, one per transaction row, by customer. A negative sum becomes 0."""
        return pd.Series(np.bincount(self.customer, values).clip(0).round(_DECIMALS))

    def sum_last_days(self, n_days: int) -> pd.DataFrame:
        """Sum each customer's `purchases` (days with an order) and `spend` in the last `n_days`."""
        is_recent = self.days_ago < n_days
        purchases = self.sum_by_customer(self.is_purchase & is_recent)
        spend = self.sum_by_customer(self.amount * is_recent)
        return pd.DataFrame({"purchases": purchases, "spend": spend})

    def compute_decay(self, half_life: float) -> np.ndarray:
        """Return row weights that are 1 on the last day, and halve every `half_life` days."""
        by_day = 0.5 ** (np.arange(self.days_ago.max(initial=0) + 1) / half_life)
        return by_day[self.days_ago]

    def summarize_orders(self, half_life: float) -> pd.DataFrame:
        """Return the recency, frequency, spend, tenure and mean order value of each buyer.

        `recency` and `tenure` are the days since the last and the first order. `recent frequency`
        and `recent spend` are sums whose weights halve every `half_life` days. `spend a year ago`
        covers the `half_life` days that began a year ago, and is 0 with under a year of data.
        """
        frequency = self.sum_by_customer(self.is_order).astype(int)
        customers = self.customer[self.is_order]
        days_ago = self.days_ago[self.is_order]
        recency = np.full(len(frequency), days_ago.max(initial=0))
        np.minimum.at(recency, customers, days_ago)
        tenure = np.zeros(len(frequency), int)
        np.maximum.at(tenure, customers, days_ago)

        spend = self.sum_by_customer(self.amount)
        weights = self.compute_decay(half_life)
        is_year_ago = (self.days_ago < YEAR_DAYS) & (self.days_ago >= YEAR_DAYS - half_life)
        is_year_ago &= self.n_days >= YEAR_DAYS
        columns = (
            recency,
            frequency,
            spend,
            tenure,
            self.sum_by_customer(weights * self.is_order),
            self.sum_by_customer(weights * self.amount),
            self.sum_by_customer(self.amount * is_year_ago),
            spend / frequency,
        )
        return pd.DataFrame(dict(zip(HISTORY_COLUMNS, columns, strict=True)))[frequency > 0]

    def summarize_purchases(self, half_life: float) -> pd.DataFrame:
        """Return each buyer's recency, frequency, spend and tenure; one day's orders count as one.

        `days before first` is the time from the start of the data to the first purchase.
        `recent frequency` and `latest frequency` are purchase counts with exponential decay, by
        `half_life` days and by a quarter of that.
        """
        history = self._replace(is_order=self.is_purchase).summarize_orders(half_life)
        latest = self.sum_by_customer(self.compute_decay(half_life / 4) * self.is_purchase)
        history["days before first"] = self.n_days - 1 - history["tenure"]
        return history.join(latest.rename("latest frequency"))


def sample_customers(history: pd.DataFrame, size: int) -> pd.DataFrame:
    """Return a systematic sample of at most `size` rows, stratified by frequency and tenure.

    Neither the sample nor its order depends on the order of the rows.
    """
    keys = history[["recent spend", "recent frequency", "tenure", "frequency"]]
    order = np.lexsort(keys.to_numpy().T)
    step = max(1, len(order) / size)
    return history.iloc[order[np.arange(step / 2, len(order), step).astype(int)]]
