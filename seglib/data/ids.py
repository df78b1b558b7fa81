"""Detecting variants, placeholders, rounding and duplicates among customer ids."""

import pandas as pd

from seglib.data.names import ALIASES
from seglib.errors import InputError

MIN_DISTINCT_IDS = 20  # With fewer, an id's row count says nothing about the id
_PLACEHOLDER_ROW_RATIO = 2  # An id such as 0 with this many times any other's rows is a placeholder
_MIN_CODE_FRACTION = 0.95  # Of the ids, for a plain word among them to be unusual
# Ids in which letter case has no meaning: addresses, names, codes such as C-001, and UUIDs.
_CASELESS_ID = r"[@ ]|^[a-z]+[-_]?\d{3,}$|^[\da-f-]{32,36}$"
_SENTINEL_ID = r"[a-z]*[-_]?(0[-0]*|9{3,})|-\d+"
_PLACEHOLDER_EMAIL = r"(guest|anonymous|unknown|none|no[-_.]?(e?mail|reply))@.*"
_SCIENTIFIC_ID = r"(?i)\d([.,]\d{1,9})?e\+\d\d"  # As a spreadsheet displays 11 digits or more


def normalize_ids(ids: pd.Series) -> pd.Series:
    """Return keys that are equal for variants of one id, such as 10001, 010001 and 10001.0."""
    lower = ids.str.lower()
    keys = lower.where(lower.str.contains(_CASELESS_ID), ids)
    return keys.str.replace(r"^0*(\d+?)(\.0+)?$", r"\1", regex=True)


def check_rounded_ids(ids: pd.Series) -> None:
    """Raise an InputError if a spreadsheet has rounded long numeric ids, as to 1.23E+15."""
    ids = ids.dropna().astype("str")
    rounded = ids[ids.str.fullmatch(_SCIENTIFIC_ID)]
    long_ids = ids[ids.str.fullmatch(r"\d{16,}")]  # Excel keeps 15 significant digits
    if long_ids.nunique() >= MIN_DISTINCT_IDS and long_ids.str.endswith("0").all():
        rounded = long_ids
    if len(rounded):
        raise InputError(
            f"Column {ids.name!r} contains ids such as {rounded.iloc[0]!r}, which a spreadsheet "
            "has rounded, so different customers share an id. Export the table again with that "
            "column as text."
        )


def find_duplicate_rows(rows: pd.DataFrame, id_column: str) -> pd.Index:
    """Return the index of the rows that exactly repeat an earlier row of the same customer.

    Raise an InputError if two rows have the same id and differ.
    """
    rows = rows[rows[id_column].duplicated(keep=False) & rows[id_column].notna()]
    ids = rows[id_column]
    is_duplicate = rows.duplicated()
    conflicts = ids[ids.duplicated() & ~is_duplicate]
    if len(conflicts):
        customer = conflicts.iloc[0]
        raise InputError(
            f"Column {id_column!r} contains {customer!r} in rows {ids.eq(customer).idxmax()} and "
            f"{conflicts.index[0]}, which differ. Provide one row per customer, or use "
            "`segment_customers` with a date for transactions."
        )
    return rows.index[is_duplicate]


def mask_placeholder_ids(row_counts: pd.Series) -> pd.Series:
    """Return a mask of the ids that stand for unknown customers.

    These are words such as "guest", and unusual ids that have over twice the rows of each of at
    least 20 ordinary ids. An id is unusual if it is like 0 or 99999, or has no digit or "@"
    although nearly all ids do. `row_counts` has the number of rows by id.
    """
    lower = normalize_ids(row_counts.index.to_series()).str.lower()
    is_word = lower.str.replace(r"[-_ #()\[\]<>]|customer$", "", regex=True).isin(
        ["", *ALIASES["placeholder_id"]]
    )
    is_word |= lower.str.fullmatch(_PLACEHOLDER_EMAIL)
    is_sentinel = lower.str.fullmatch(_SENTINEL_ID)
    is_code = lower.str.contains(r"[\d@]")
    if is_code.mean() >= _MIN_CODE_FRACTION:
        is_sentinel |= ~is_code
    ordinary_counts = row_counts[~is_word & ~is_sentinel]
    if len(ordinary_counts) < MIN_DISTINCT_IDS:
        return is_word
    return is_word | (is_sentinel & (row_counts > _PLACEHOLDER_ROW_RATIO * ordinary_counts.max()))
