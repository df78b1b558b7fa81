"""Validating and filtering rows before any feature is built, in training and in scoring."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from seglib.data.features import FeatureBuilder
from seglib.data.ids import MIN_DISTINCT_IDS, check_rounded_ids, mask_placeholder_ids, normalize_ids
from seglib.data.monitored import check_currency, check_status
from seglib.data.names import normalize_without_unit
from seglib.data.periods import check_late_days, describe_gap, mask_valid_days
from seglib.data.row_filter import (
    MAX_LISTED_VALUES,
    format_frequent_values,
    match_values,
    parse_row_filter,
)
from seglib.data.transactions import TransactionFeatures
from seglib.errors import InputError

_MAX_CHECKED_IDS = 1_000  # Placeholders and rounded ids are among the most frequent ids
_DOMINANT_ROW_RATIO = 10  # Any other id with this many times the runner-up's rows is reported
_MIN_REPEATED_AMOUNTS = 0.95  # Leaves room for refunds under an order's id
_MIN_REPEATED_TOTALS = 0.5  # Without an order id, a day's lines may belong to several orders
_MAX_CHECKED_LINES = 5_000
_MIN_REPEATED_LINES = 30  # And as many distinct amounts, to rule out a flat price

_ORDER_TOTAL = re.compile(
    r"(total)?(order|invoice|basket|cart|grand)(total|amount|value)+|[订訂][单單][总總]?(金[额額]|[价價])"
)


class RowValidator:
    """Applies the row filter and, for a table with several rows per customer, validates it.

    Pass every chunk to `filter_rows`, then call `fit_builder`, then pass the rows of whole
    customers to `clean_rows`. A correction that is clearly right is applied and counted. Anything
    ambiguous raises an InputError. No message in `notes` or `warnings` contains an id.

    Parameters
    ----------
    builder
        The feature builder, which determines the checks that apply.
    column_names
        All columns of the table.
    id_column
        The customer id, which a table with several rows per customer always has.
    keep
        Conditions `column=value` or `column!=value`. A row must match one `=` condition of each
        column that has any, and every `!=` condition.
    monitored_columns
        The currency and status columns, from `find_monitored_columns`. None disables validation.
    """

    def __init__(
        self,
        builder: FeatureBuilder,
        column_names: Sequence[str],
        id_column: str | None,
        keep: Sequence[str],
        monitored_columns: Iterable[str] | None,
    ) -> None:
        """Parse the row filter `keep`. `monitored_columns=None` disables the validation."""
        self._is_enabled = builder.aggregates_rows and monitored_columns is not None
        self.counts = Counter[str]()
        self.warnings: list[str] = []
        self._builder = builder
        self._id_column = id_column
        self._keep = keep
        self.periods = np.zeros(0, int)
        self._chunk_periods: list[np.ndarray] = []
        self._day_counts: list[pd.Series] = []
        self._date_range: tuple[np.datetime64, np.datetime64] | None = None

        self._conditions = parse_row_filter(keep, column_names)
        filtered = [column for column, _ in self._conditions]
        self._monitored = []
        if isinstance(builder, TransactionFeatures):
            # An `=` condition lists the values that the user accepts, but `!=` admits any other.
            self._monitored = [
                name for name in monitored_columns or () if (name, True) not in self._conditions
            ]
        self.required_columns = list(dict.fromkeys(filtered + self._monitored))

    def check_filter(self, rows: pd.DataFrame) -> None:
        """Raise an InputError if none of the values that the row filter lists for a column occur.

        The filter is the option `keep`, with conditions such as "status=Paid".
        """
        for (column, _), values in self._conditions.items():
            if not match_values(rows[column], values).any():
                raise InputError(
                    f"`keep` names {values} for column {column!r}, whose most frequent values are "
                    f"{format_frequent_values(rows[column].value_counts())}."
                )

    def filter_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the rows that pass the filter `keep`, and record their dates for `fit_builder`.

        For transactions, raise an InputError on mixed currencies or cancelled orders.
        """
        builder = self._builder
        if self._is_enabled and isinstance(builder, TransactionFeatures):
            rows = self._fill_order_lines(rows, builder)
        for (column, is_equality), values in self._conditions.items():
            is_kept = match_values(rows[column], values) == is_equality
            self.counts[f"Rows excluded: filtered on {column}"] += int((~is_kept).sum())
            rows = rows[is_kept]

        self._chunk_periods.append(builder.find_periods(rows))
        if self._is_enabled and isinstance(builder, TransactionFeatures):
            self._day_counts.append(rows[builder.date].dt.floor("D").value_counts())
            for name in self._monitored:
                # A negative amount is already subtracted, whatever its status.
                check_status(rows[name][builder.compute_amounts(rows) > 0], self._keep)
                check_currency(rows[name], self._keep)
        return rows

    def _fill_order_lines(self, rows: pd.DataFrame, builder: TransactionFeatures) -> pd.DataFrame:
        """Copy a status, currency or filtered value to the later lines of its order that lack it.

        Some exports give these only on an order's first line.
        """
        incomplete = [name for name in self.required_columns if rows[name].hasnans]
        if not incomplete:
            return rows
        keys = [rows[self._id_column], _get_order_keys(rows, builder)]
        filled = rows[incomplete].groupby(keys, sort=False).ffill()
        return rows.fillna(filled)

    def fit_builder(self, has_end_date: bool = False) -> FeatureBuilder:
        """Return the feature builder, fitted to the days or months that `filter_rows` has seen.

        Outlying transaction dates are left out, and `clean_rows` will then drop their rows. Too
        many late ones raise an InputError, unless the user has set the last day (`has_end_date`).
        """
        periods = np.unique(np.concatenate(self._chunk_periods))
        if self._keep and self._builder.aggregates_rows and not len(periods):
            raise InputError(f"No dated row matches `keep`, which is {list(self._keep)}.")
        if self._day_counts and isinstance(self._builder, TransactionFeatures):
            day_counts = pd.concat(self._day_counts).groupby(level=0).sum().to_numpy()
            is_valid = mask_valid_days(periods, day_counts)
            is_valid |= self._builder.mask_training_days(periods)
            if not is_valid.all():
                periods = periods[is_valid]
                self._date_range = periods[0], periods[-1]
            if not has_end_date and not self._builder.mask_training_days(periods[-1:]).all():
                check_late_days(periods, day_counts[is_valid], not self._builder.last_day)
            self.warnings += describe_gap(periods, day_counts[is_valid])
        self.periods = periods
        return self._builder.fit_periods(periods)

    def clean_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return `rows` without outlying dates, repeated order totals and ids such as "guest".

        Variants of an id, such as 7 and 007, are merged. The changes are tallied in `counts`. With
        validation disabled, `rows` is returned unchanged.
        """
        if self._date_range and isinstance(self._builder, TransactionFeatures):
            first, last = self._date_range
            days = rows[self._builder.date].dt.floor("D")
            outliers = days[(days < first) | (days > last)]
            self.counts[f"Rows excluded: date outside {first} to {last}"] += len(outliers)
            if len(outliers):
                examples = outliers.head(MAX_LISTED_VALUES).items()
                listing = ", ".join(f"row {row} ({day.date()})" for row, day in examples)
                self.warnings.append(f"Check the outlying dates, such as in {listing}.")
            rows = rows.drop(index=outliers.index)
        if not self._is_enabled:
            return rows
        if isinstance(self._builder, TransactionFeatures):
            rows = self._drop_repeated_totals(rows, self._builder)
        return self._clean_ids(rows, str(self._id_column))

    def _drop_repeated_totals(
        self, rows: pd.DataFrame, builder: TransactionFeatures
    ) -> pd.DataFrame:
        """Keep one line of each order, if the amount is an order total that every line repeats.

        That is so if its name says so. Under another name, repeated amounts only give a warning,
        since they may be the prices of equal items.
        """
        if not builder.amount:
            return rows
        if _ORDER_TOTAL.fullmatch(normalize_without_unit(builder.amount)):
            orders = rows[builder.shipment or builder.date]
            is_repeat = self._mask_repeated_amounts(
                rows, builder.amount, orders, _MIN_REPEATED_TOTALS
            )
            self.counts["Rows excluded: they repeat their order's total"] += int(is_repeat.sum())
            return rows[~is_repeat]

        head = rows.head(_MAX_CHECKED_LINES)
        orders = _get_order_keys(head, builder)
        is_repeat = self._mask_repeated_amounts(head, builder.amount, orders, _MIN_REPEATED_AMOUNTS)
        if min(is_repeat.sum(), head[builder.amount].nunique()) >= _MIN_REPEATED_LINES:
            self.warnings.append(
                f"All lines of an order have the same {builder.amount}, and each line is counted. "
                "If that is the order's total, rename the column to `order_total`."
            )
        return rows

    def _mask_repeated_amounts(
        self, rows: pd.DataFrame, amount_column: str, orders: pd.Series, min_fraction: float
    ) -> pd.Series:
        """Return a mask of the lines that repeat the amount of an earlier line of their order.

        `orders` identifies each row's order among its customer's. The mask is all False unless
        those lines are at least `min_fraction` of the lines after an order's first.
        """
        lines = pd.DataFrame({"id": rows[self._id_column], "order": orders})
        is_later_line = lines.duplicated() & orders.notna()
        is_repeat = is_later_line & lines.assign(amount=rows[amount_column]).duplicated()
        return is_repeat & (is_repeat.sum() >= min_fraction * is_later_line.sum())

    def _clean_ids(self, rows: pd.DataFrame, id_column: str) -> pd.DataFrame:
        """Merge variants of an id, such as 7 and 007, and drop placeholder ids, such as "guest".

        Return the remaining rows. Add a warning if a customer has over 10 times the rows of any
        other.
        """
        row_counts = rows[id_column].value_counts()
        variants = row_counts.index.to_series()
        check_rounded_ids(variants.head(_MAX_CHECKED_IDS).rename(id_column))

        # Each customer gets the most frequent variant, but 10001 is preferred to 10001.0.
        keys = normalize_ids(variants)
        if not keys.is_unique:
            preferred = variants.sort_values(key=lambda ids: ids.str.endswith(".0"), kind="stable")
            canonical = preferred.groupby(keys).transform("first")
            rows = rows.assign(**{id_column: rows[id_column].map(canonical)})
            label = "Ids merged: they differ from another only in case, leading zeros or a final .0"
            self.counts[label] += int(keys.duplicated().sum())
            row_counts = rows[id_column].value_counts()

        row_counts = row_counts.head(_MAX_CHECKED_IDS)
        is_placeholder = mask_placeholder_ids(row_counts)
        if is_placeholder.any():
            placeholders = row_counts[is_placeholder]
            self.counts["Rows excluded: placeholder customer id"] += int(placeholders.sum())
            rows = rows[~rows[id_column].isin(placeholders.index)]

        counts = row_counts[~is_placeholder].to_numpy()
        if len(counts) >= MIN_DISTINCT_IDS and counts[0] > _DOMINANT_ROW_RATIO * counts[1]:
            self.warnings.append(
                f"One customer has {counts[0]:,} rows, and no other has more than {counts[1]:,}. "
                f"If its id stands for unknown customers, set `keep` to {id_column}!=ID."
            )
        return rows


def _get_order_keys(rows: pd.DataFrame, builder: TransactionFeatures) -> pd.Series:
    """Return what identifies each row's order among its customer's: the order id, or the time.

    A date without a time identifies no order, and gives a missing value.
    """
    if builder.shipment:
        return rows[builder.shipment]
    times = rows[builder.date]
    return times.where(times != times.dt.floor("D"))
