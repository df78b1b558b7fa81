"""Heuristics that classify a column by its name and values."""

import re

import numpy as np
import pandas as pd

from seglib.data.names import ALIASES, CONTACT_ALIASES, has_keyword, match_columns
from seglib.data.reading.hashing import count_distinct
from seglib.data.reading.header import is_identifier_name
from seglib.methods.columns import normalize_name

NOT_NUMERIC = "not a number"
MAX_DISTINCT_FRACTION = 0.9  # A key with fewer distinct values per row counts as repeating

_MIN_PRESENT_FRACTION = 0.9  # A sparser column of unique values is a comment, not a key
_MAX_LIST_PRICES = 20  # Among so few values, 999 is a price
_MAX_CATEGORIES = 200
_MIN_CUSTOMER_KEYS = 20  # The smallest number of customers that an analysis accepts
_HEAD_SIZE = 100  # Rows that are checked first, to skip a pass over the column
_MAX_COINCIDENTAL_ID = 9_999
_MIN_ID_SPARSITY = 4  # The integers per id, above which most values are not ids by chance
_YYYYMMDD_RANGE = (1900_01_01, 2100_12_31)
_SERIAL_DAY_RANGE = (5_000, 80_000)  # A spreadsheet's day numbers for 1913 to 2119
_RECENT_SERIAL_DAY_RANGE = (32_874, 51_135)  # 1990 to 2039
_UNIX_TIME_RANGE = (1e8, 2.2e9)  # In seconds: 1973 to 2039

_SENTINEL = re.compile(r"-?9{3,}(\.0)?")
_DATE_NAME = re.compile(r"(?i)date|(^|[\W_])(dt|day)([\W_]|$)|(joined|since)$|datum|日期|时间")
_TIMESTAMP_NAME = re.compile(
    r"(?i)time|epoch|unix|created|updated|signup|last.?(seen|login)|([\W_]|^)(ts|at|on)([\W_]|$)"
    r"|(?-i:[a-z](Ts|At|On))$"
)
_ROW_NUMBER_NAME = re.compile(
    r"(?i)^(column 1|unnamed: 0|index|__index_level_0__|contract|policy)$"
    r"|((?-i:N)o|[\W_]no|number|code|ref|[号號])\.?$"
)
_ORDER_ID_NAME = re.compile(
    r"(invoice|order|transaction|receipt|waybill|shipment)(id|no\.?|num(ber)?|ref|code|key|#)?"
    r"|(txn|trx|trans|sales?|salesorder|purchase|booking|payment|bill|ticket|doc|document)"
    r"(id|no\.?|num(ber)?|ref|#)"
    r"|(bestell|rechnungs|auftrags|beleg)(nr\.?|nummer)"
    r"|([订訂运運]?[单單]|流水|交易|发票|發票)[编編]?[号號]"
)


def find_unique_key(rows: pd.DataFrame) -> str | None:
    """Return the name of a column of unique values that can be the customer id, or None.

    It has strings or row numbers, or a name such as "customer" or "email". Such a name is
    preferred, and its values may repeat in exact duplicate rows, up to 10% of all. At most 10% of
    them are missing.
    """
    keys = [
        name
        for name in rows
        if _is_row_number(rows[name])
        or (rows[name].dtype == "str" and rows[name][:_HEAD_SIZE].dropna().is_unique)
    ]
    keys.sort(key=is_identifier_name, reverse=True)
    contacts = match_columns(CONTACT_ALIASES, list(rows))
    for name in contacts + keys:
        n_rows = rows[name].count()
        if n_rows < _MIN_PRESENT_FRACTION * len(rows):
            continue
        n_distinct = count_distinct(rows[name])
        if name in contacts and MAX_DISTINCT_FRACTION * n_rows <= n_distinct < n_rows:
            n_rows = len(rows.dropna(subset=name).drop_duplicates())
        if 0 < n_rows == n_distinct:
            return name
    return None


def find_exclusion_reason(column: pd.Series, numeric_only: bool = False) -> str | None:
    """Return why `column` is not a feature, such as "a date" or "constant", or None if it is.

    With `numeric_only`, text and numeric codes are excluded too.
    """
    if is_date(column):
        return "a date"

    name = str(column.name)
    is_string = column.dtype == "str"
    is_contact = match_columns(CONTACT_ALIASES + ALIASES["generic_id"], [name])
    n_distinct = column[:_HEAD_SIZE].nunique()  # A lower bound is enough for a numeric column
    if is_string or is_contact or n_distinct < 2:
        n_distinct = column.nunique()

    if n_distinct == 0:
        return "empty"
    # One value beside missing values, such as "Y", is a boolean.
    if n_distinct == 1 and (numeric_only or not column.hasnans):
        return "constant"
    if (is_contact and 2 * n_distinct > column.count()) or _is_row_number(column):
        return "an id"
    if is_string and n_distinct > min(_MAX_CATEGORIES, max(column.count() // 2, 2)):
        return "an id" if is_identifier_name(name) else "too many categories"
    is_category_code = column.dtype.kind == "i" and match_columns(ALIASES["category"], [name])
    if numeric_only and (is_category_code or _is_numeric_code(column)):
        return "a code"
    return NOT_NUMERIC if numeric_only and is_string else None


def is_date(column: pd.Series) -> bool:
    """Return whether `column` has dates, also as 20240131, Unix time or spreadsheet days."""
    if column.dtype.kind not in "if":
        return column.dtype.kind == "M"
    if (column[:_HEAD_SIZE] < _SERIAL_DAY_RANGE[0]).any():
        return False

    values = column.dropna()
    if values.between(*_YYYYMMDD_RANGE).all():
        is_valid = (values % 100).between(1, 31) & (values // 100 % 100).between(1, 12)
        return len(values) > 0 and is_valid.all()
    name = str(column.name)
    key = normalize_name(name)
    has_date_name = _DATE_NAME.search(name) and not key.endswith("todate")
    if has_date_name or _TIMESTAMP_NAME.search(name):
        for ticks_per_second in (1, 1e3, 1e6, 1e9):
            if (values / ticks_per_second).between(*_UNIX_TIME_RANGE).all():
                return True
    if has_date_name:
        return values.between(*_SERIAL_DAY_RANGE).all()
    if any(word in key for word in ALIASES["money"] + ALIASES["amount"]):
        return False
    return values.between(*_RECENT_SERIAL_DAY_RANGE).all() and not (values % 1).any()


def count_sentinels(column: pd.Series) -> dict[int, int]:
    """Return the row count of each extreme such as 9999 or -999 that may be a code for "unknown".

    It has three or more nines, occurs repeatedly, and is over twice as far from 0 as any other
    value on its side.
    """
    counts = {}
    for extreme in column.min(), column.max():
        if _SENTINEL.fullmatch(str(extreme)):
            is_extreme = column == extreme
            others = column[~is_extreme]
            is_isolated = (others / extreme).max() < 0.5 and others.nunique() > _MAX_LIST_PRICES
            if is_isolated and is_extreme.sum() > 1:
                counts[int(extreme)] = int(is_extreme.sum())
    return counts


def is_email(column: pd.Series) -> bool:
    """Return whether over 90% of the values contain "@"."""
    return column.dtype == "str" and column.dropna().str.contains("@").mean() > 0.9


def is_order_id(column: pd.Series) -> bool:
    """Return whether `column` has order ids: a name like "invoice no", and not small counts."""
    if not _ORDER_ID_NAME.fullmatch(normalize_name(str(column.name))):
        return False
    # Counts are small numbers that repeat often.
    return not (column.dtype.kind in "if" and column.median() < len(column) / 50)


def refers_to_ids(column: pd.Series, ids: pd.Series) -> bool:
    """Return whether most distinct values are customer `ids`, as in a column `referred_by`.

    The first 100 rows that have a value are checked. A number such as an age or a year may equal an
    id by coincidence, so it counts only if it exceeds 9,999 and four times the number of rows.
    """
    if column.dtype.kind not in "ifO":
        return False
    values = column.dropna()[:_HEAD_SIZE].drop_duplicates()
    numbers = pd.to_numeric(values, errors="coerce")
    is_coincidental = numbers <= max(_MAX_COINCIDENTAL_ID, _MIN_ID_SPARSITY * len(ids))
    candidates = values[~is_coincidental].astype("str").str.removesuffix(".0")
    if 2 * len(candidates) <= len(values):
        return False
    matches = ids.isin(candidates if ids.dtype == "str" else numbers[~is_coincidental].dropna())
    return 2 * ids[matches].nunique() > len(values)


def is_total(column: pd.Series) -> bool:
    """Return whether `column` has numbers, and a name like "net sales" but not "tax amount"."""
    name = str(column.name)
    has_total_name = has_keyword(name, "total") and not has_keyword(name, "other_total")
    return has_total_name and column.dtype.kind in "if" and not is_order_id(column)


def is_boolean(column: pd.Series) -> bool:
    """Return whether `column` has no amounts, but values such as "yes", True or 1."""
    return column.max() == 1 if column.dtype.kind in "if" else column.notna().any()


def is_demographic(name: str) -> bool:
    """Return whether a column's name is one such as "gender" or "city"."""
    return bool(match_columns(ALIASES["demographic"], [name]))


def could_identify_customers(column: pd.Series) -> bool:
    """Return whether `column` could be a customer id: it has 20 or more distinct names or codes.

    A demographic column, such as "city", does not qualify.
    """
    name = str(column.name)
    if column.dtype == "str":
        is_key = is_identifier_name(name) or column.str.contains(r"[^\W\d]").any()
    else:
        is_key = _is_numeric_code(column)
    return is_key and column.nunique() >= _MIN_CUSTOMER_KEYS and not is_demographic(name)


def _is_numeric_code(column: pd.Series) -> bool:
    """Return whether `column` has integers named as a code, or card numbers of 4 digits or more."""
    key = normalize_name(str(column.name))
    return column.dtype.kind == "i" and (
        key.endswith(tuple(ALIASES["code_suffix"])) or (key.endswith("card") and column.min() > 999)
    )


def _is_row_number(column: pd.Series) -> bool:
    """Return whether `column` has 10 or more unique integers, consecutive or named like "index"."""
    if column.dtype.kind != "i" or len(column) < 10:
        return False
    is_consecutive = np.ptp(column) == len(column) - 1
    return bool(is_consecutive or _ROW_NUMBER_NAME.search(str(column.name))) and column.is_unique
