"""Detecting and checking the currency and order status columns of transactions."""

import re
from collections.abc import Sequence

import pandas as pd

from seglib.data.names import ALIASES, has_keyword, match_columns
from seglib.data.row_filter import format_frequent_values, match_values, normalize_values
from seglib.errors import InputError
from seglib.methods.columns import normalize_name

_MAX_MONITORED_VALUES = 50  # A currency or status column has no more distinct values
# Words that mark a row as no purchase in any column, and words that do so only as a status.
_CANCELLED = (
    r"cancell?(ed|ation)?|refund(ed)?|void(ed)?|returned|chargeback|reversed|reversal"
    r"|credit(memo|note)|gutschrift|retoure|storniert|storno|erstattet|annulée?|remboursée?"
    r"|cancelad[oa]|anulad[oa]|reembolsad[oa]|annullat[oa]|rimborsat[oa]|geannuleerd|anulowan[aeoy]"
    r"|отмен[её]н[ао]?|возврат|キャンセル|취소|환불|取消|退款|退货|退貨|作废|作廢"
    r"|failed|关闭|關閉|失败|失敗"
)
_UNSUCCESSFUL = r"declined|rejected|denied|deleted|draft"
_CANCELLED_VALUE = re.compile(
    r"(is|was|wc|order|payment|status|fully|已|是否|交易|订单|訂單|支付)*"  # As in "wc-cancelled"
    rf"({_CANCELLED})(by\w+|order|flag|成功)?"
)
_CANCELLED_STATUS = re.compile(rf"(?<![a-z])({_CANCELLED}|{_UNSUCCESSFUL})(?![a-z])")
# A status with one of these still has revenue.
_NEGATION = re.compile(r"\b(not?|non|nicht|partial(ly)?|partly)\b|未|无|無|部分")
_CANCELLATION_DATE = re.compile(r"(date)?(cancell?(ed|ation)?|voided)(at|on|date)?")
# Only beside a sale do these mean no sale, and not a return trip or a returning visitor.
_SALE_TYPES = ("sale", "sales", "purchase", "invoice", "order")
_RETURN_TYPES = ("return", "returns")
_LEDGER_TYPES = ("credit", "payment")
_TRUE_STRINGS = ("true", "yes", "y", "1", "是")


def check_currency(column: pd.Series, keep: Sequence[str]) -> None:
    """Raise an InputError if `column` is a currency column with more than one currency.

    The error suggests a condition to add to the row filter `keep`.
    """
    if not _is_currency(column):
        return
    counts = normalize_values(column).value_counts()
    if len(counts) > 1:
        listing = format_frequent_values(counts.rename(str.upper))
        raise InputError(
            f"Column {column.name!r} has several currencies, whose amounts cannot be added: "
            f"{listing}. Set `keep` to select one or, if the amounts are already in one "
            "currency, `exclude` the column.",
            keep=[*keep, f"{column.name}={counts.index[0].upper()}"],
        )


def check_status(column: pd.Series, keep: Sequence[str]) -> None:
    """Raise an InputError if `column` marks any order as cancelled or refunded.

    The error suggests conditions to add to the row filter `keep`.
    """
    if _is_cancellation_date(column) and column.count():
        raise InputError(
            f"Column {column.name!r} has a cancellation date for {column.count():,} rows with a "
            "positive amount. Set `keep` to filter them out or, to count them as purchases, "
            "`exclude` the column.",
            keep=[*keep, f"{column.name}="],
        )

    counts = column.value_counts()
    cancelled = counts[_list_cancelled_values(column)]
    if cancelled.empty:
        return
    valid = counts.index.difference(cancelled.index)
    if len(valid) == 1 and not column.hasnans:
        conditions = [f"{column.name}={valid[0]}"]
    else:
        conditions = [f"{column.name}!={value}" for value in cancelled.index]
    raise InputError(
        f"Column {column.name!r} marks orders that appear to be cancelled or refunded but have "
        f"a positive amount: {format_frequent_values(cancelled)}. Set `keep` to filter them "
        "out or, to count them as purchases, `exclude` the column.",
        keep=[*keep, *conditions],
    )


def find_monitored_columns(sample: pd.DataFrame) -> list[str]:
    """Return the columns that may hold a currency or an order status, judged by name or values.

    They are later checked for mixed currencies or refunds.
    """
    return [
        name
        for name in sample
        if _is_cancellation_date(sample[name]) or _is_monitored_category(sample[name])
    ]


def _is_monitored_category(column: pd.Series) -> bool:
    """Return whether `column` has at most 50 values, which may be currencies or order statuses."""
    if column.nunique() > _MAX_MONITORED_VALUES:
        return False
    has_monitored_name = is_monitored_name(str(column.name))
    return has_monitored_name or _is_currency(column) or bool(_list_cancelled_values(column))


def is_monitored_name(name: str) -> bool:
    """Return whether a column's name suggests a currency or an order status."""
    is_flag = _CANCELLED_VALUE.fullmatch(normalize_name(name))
    return bool(is_flag) or has_keyword(name, "currency") or has_keyword(name, "status")


def _is_currency(column: pd.Series) -> bool:
    """Return whether `column` has strings, and is named as a currency or has currency codes."""
    values = normalize_values(column.dropna().drop_duplicates())
    if has_keyword(str(column.name), "currency"):
        # A column such as "currency rate" has numbers instead of codes.
        return values.str.fullmatch(r"\D+|\d{3}").all()
    return len(values) > 0 and values.isin(ALIASES["currency_code"]).all()


def _list_cancelled_values(column: pd.Series) -> list[object]:
    """Return the values that mean "cancelled", or "true" in a column named `is_cancelled`.

    In a status column, a value needs only to contain such a word. In any other, it must be one.
    """
    name = str(column.name)
    values = column.dropna().drop_duplicates()
    if _CANCELLED_VALUE.fullmatch(normalize_name(name)) and len(values) <= 2:
        return values[match_values(values, _TRUE_STRINGS)].tolist()

    keys = values.astype("str").map(normalize_name)
    is_cancelled = keys.map(_CANCELLED_VALUE.fullmatch).notna()
    if has_keyword(name, "status"):
        is_cancelled |= values.astype("str").map(_is_cancelled_status).astype(bool)
    if keys.isin(_SALE_TYPES).any():
        is_row_type = match_columns(ALIASES["row_type"], [name])
        is_cancelled |= keys.isin(_RETURN_TYPES + (_LEDGER_TYPES if is_row_type else ()))
    return values[is_cancelled].tolist()


def _is_cancelled_status(status: str) -> bool:
    """Return whether `status` is one such as "Cancelled - out of stock", but not "Not refunded"."""
    words = status.casefold().replace("_", " ")
    match = _CANCELLED_STATUS.search(words)
    return bool(match and not _NEGATION.search(words[: match.start()]))


def _is_cancellation_date(column: pd.Series) -> bool:
    """Return whether `column` is named like "Cancelled at", and any values are dates."""
    has_name = _CANCELLATION_DATE.fullmatch(normalize_name(str(column.name)))
    return bool(has_name) and column.dropna().astype("str").str.contains(r"\d[-/.年]\d").all()
