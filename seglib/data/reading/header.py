"""Locating the header row, and matching column names."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise

from seglib.errors import InputError, suggest_name
from seglib.methods.columns import normalize_name

MAX_COLUMNS = 2_000
_MAX_LISTED_COLUMNS = 100

NUMBER_LIKE = re.compile(r"\W{0,2}\d[\d\s.,/:eE+-]*\W?")
_DATE_LIKE = re.compile(r"\s*\d+([-/.])\d\d?\1\d+")
_IDENTIFIER_NAME = re.compile(
    r"(^|[\W_])(id|no|nr|uuid|guid|key)\.?$|^id[\W_]|(?-i:[a-z]I[dD])$"
    r"|(customer|cust|client|user|member|account|subscriber|invoice|order|waybill|shipment"
    r"|card|phone|row|stock|post|contract|policy|transaction|receipt|ticket|serial|reference)"
    r"[\W_]?(id|no|number|num|code)$"
    r"|(kunden|rechnungs)-?(nummer|nr\.?)$|^(zip|postal)[\W_]?(code)?$"
    r"|^([邮郵][编編]|手[机機]|[电電][话話]|(tele)?phone|mobile|msisdn)$|合同[号號]"
    r"|([编編卡账帐帳单單序员員户戶证證机機][号號]|[号號代][码碼]|[^\x00-\x7f]id)$",
    re.IGNORECASE,
)


def find_column(name: str, names: Sequence[str], parameter: str) -> str:
    """Return the column in `names` that matches `name`, ignoring case and spacing.

    Without exactly one match, raise an InputError that cites the option `parameter`.
    """
    if name in names:
        return name
    matches = [other for other in names if normalize_name(other) == normalize_name(name)]
    if len(matches) != 1:
        hint = f"{suggest_name(name, names)} {format_column_list(names)}"
        raise InputError(f"`{parameter}` names {name!r}, which is not a column.{hint}")
    return matches[0]


def format_column_list(names: Sequence[str]) -> str:
    """Return a sentence that lists the columns, for an error message."""
    omitted_count = len(names) - _MAX_LISTED_COLUMNS
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return f"The columns are: {', '.join(names[:_MAX_LISTED_COLUMNS])}{suffix}."


def is_identifier_name(name: str) -> bool:
    """Return whether a column name, such as "customer_id" or "zip", denotes codes, not amounts."""
    return bool(_IDENTIFIER_NAME.search(name))


def find_header_row(rows: Sequence[Sequence[str]]) -> int:
    """Detect the header among the first `rows` of a file, and return its number, counted from 1.

    Titles and rows of column group names above the header are skipped.

    A title fills at most half of the table's width. A row of group names is followed by a row
    with more distinct values and no number. At least one row must be non-empty.
    """
    stripped_rows = (list(filter(None, map(str.strip, row))) for row in rows)
    filled_rows = [(number, row) for number, row in enumerate(stripped_rows, 1) if row]
    width = max(len(row) for _, row in filled_rows[len(filled_rows) // 2 :])
    wide_rows = [(number, row) for number, row in filled_rows if 2 * len(row) > width]

    for (number, row), (_, next_row) in pairwise(wide_rows):
        if len(set(next_row)) <= len(set(row)) or any(map(NUMBER_LIKE.fullmatch, next_row)):
            return number
    return wide_rows[-1][0]


def is_data_row(row: Sequence[str], next_row: Sequence[str], allow_numbers: bool) -> bool:
    """Return whether the supposed header `row` is data, so that the file has no header.

    It is data if it has a date above a date in `next_row` or, unless `allow_numbers`, only numbers.
    """
    if any(all(map(_DATE_LIKE.match, pair)) for pair in zip(row, next_row, strict=False)):
        return True
    return not allow_numbers and all(map(NUMBER_LIKE.fullmatch, filter(None, map(str.strip, row))))


def clean_column_names(header: Sequence[str], table_name: str) -> list[str]:
    """Normalize whitespace, name each unnamed column by its position, and reject duplicates."""
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{table_name} has {len(header):,} columns; the limit is {MAX_COLUMNS:,}.")

    names = []
    positions: dict[str, int] = {}
    for position, raw_name in enumerate(header, 1):
        name = " ".join(unicodedata.normalize("NFC", raw_name).split()) or f"column {position}"
        first_position = positions.setdefault(name.casefold(), position)
        if first_position != position:
            raise InputError(
                f"{table_name} has the name {name!r} twice, as columns {first_position} and "
                f"{position}. Rename one, or set `header_row` if the names are in another row."
            )
        names.append(name)
    return names
