"""The row filter `keep`: parsing its conditions, and matching them to a column."""

import re
from collections.abc import Iterable, Sequence

import pandas as pd

from seglib.data.reading.header import find_column

MAX_LISTED_VALUES = 5


def parse_row_filter(
    keep: Iterable[str], column_names: Sequence[str]
) -> dict[tuple[str, bool], list[str]]:
    """Parse `column=value` and `column!=value` into `{(column, is_equality): values}`."""
    conditions: dict[tuple[str, bool], list[str]] = {}
    for condition in keep:
        name, operator, value = re.split(r"(!?=)", condition, maxsplit=1)
        column = find_column(name, column_names, "keep")
        conditions.setdefault((column, operator == "="), []).append(value.strip())
    return conditions


def match_values(column: pd.Series, values: Iterable[str]) -> pd.Series:
    """Return a mask of the rows that equal one of `values`, where "" is a missing value."""
    return normalize_values(column).fillna("").isin(normalize_values(pd.Series(values)))


def normalize_values(column: pd.Series) -> pd.Series:
    """Return the values as lowercase strings without a final ".0" or ".00", so 1.0 matches "1"."""
    return column.astype("str").str.lower().str.replace(r"\.0+$", "", regex=True)


def format_frequent_values(counts: pd.Series) -> str:
    """Format the first few value `counts` for a message, as in "'EUR' (120 rows), ..."."""
    counts = counts.head(MAX_LISTED_VALUES)
    return ", ".join(f"{value!r} ({count:,} rows)" for value, count in counts.items())
