"""Logs in which most purchases fall on common dates, such as the first of each month."""

import math
from typing import Self

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from seglib.methods.estimator import Schema
from seglib.methods.forecast.transactions import Transactions

_MIN_BILLING_DATES = 3
_MIN_BILLED_FRACTION = 0.5  # Of the purchases
_MIN_PEAK_FRACTION = 0.25  # Of the busiest day's purchases, on a billing date
_MIN_CYCLE_DAYS = 7
_MAX_GAP_RANGE = 0.25  # In cycles; allows for the lengths of months, and for weekends


class BillingCycle(Schema):
    """The mean `days` between billing dates, rounded up. The default is for a log without any.

    A log that starts and ends on billing dates has one more of them than it has cycles, and so
    overstates purchase rates. `padding` is the number of days that extend it to mid-cycle.
    """

    days: PositiveInt = 1
    padding: NonNegativeInt = 0

    @classmethod
    def fit(cls, transactions: Transactions) -> Self:
        """Find evenly spaced dates, a week or more apart, that have most of the purchases."""
        counts = np.bincount(transactions.days_ago[transactions.is_purchase], minlength=1)
        days_ago = np.flatnonzero(counts >= _MIN_PEAK_FRACTION * counts.max())
        is_concentrated = counts[days_ago].sum() >= _MIN_BILLED_FRACTION * counts.sum()
        if len(days_ago) < _MIN_BILLING_DATES or not is_concentrated:
            return cls()

        gaps = np.diff(days_ago)
        days = math.ceil(gaps.mean())
        if days < _MIN_CYCLE_DAYS or np.ptp(gaps) > _MAX_GAP_RANGE * days:
            return cls()
        return cls(days=days, padding=max(0, int(days / 2 - days_ago[0])))

    def pad_period(self, transactions: Transactions) -> Transactions:
        """Return `transactions` with `padding` days without purchases at each end."""
        return transactions._replace(
            days_ago=transactions.days_ago + self.padding,
            n_days=transactions.n_days + 2 * self.padding,
        )

    def round_days(self, n_days: int) -> int:
        """Round `n_days` down to whole cycles, unless it is less than one."""
        return n_days - n_days % self.days or n_days
