"""Type inference and conversion for one column.

Arrow casts the column if every field is plain. Otherwise its distinct strings are parsed.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.extensions import take

from seglib.data.reading.parsing import (
    AMBIGUOUS_POINT,
    CHINESE_UNIT,
    CURRENCY,
    NULL_MARKERS,
    Candidates,
    Format,
    parse_dates,
    parse_numbers,
)
from seglib.data.reading.strings import (
    FLOAT_MARKER,
    STRING,
    cast_to_strings,
    match_regex,
    may_contain_any,
    normalize_strings,
    strip_whitespace,
)
from seglib.errors import InputError

_PROBE_SIZE = 200  # The leading values on which a slow check is tried first
_SAMPLE_SIZE = 500  # The values from which a type is inferred
_MIN_SAMPLE_SIZE = 50
_MAX_GARBLED_CATEGORIES = 15  # More distinct values like "Ł12.50" are amounts, not categories
_MAX_SUGGESTED_MARKERS = 10
_MIN_CODE_VALUE = 10**15  # float64 does not preserve all integers of 16 digits
_MAX_EXACT_INTEGER = 2**53

_TIMESTAMP = pa.timestamp("us")
_FORMAT_OPTIONS = frozendict(number="decimal", date="day_first", month="day_first")
_CODE = r"^(0\d+|\d{16,})$"
_GARBLED_AMOUNT = r"^([^\x00-\x7f]{1,2} ?\d[\d.,]*|\d[\d.,]* ?[^\x00-\x7f]{1,2})$"
_FORMULA_ERROR = r"^#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!|WERT!|NV|#+)$"
# A suffix that changes the sign or the magnitude of its number.
_MODIFIER = re.compile(
    r"(?i)\b(cr|dr|db|credit|debit|[kmbt]|[mbt]n|mm|mio|mrd|mil|mln|tsd|lakhs?|crores?"
    r"|thousand|[mb]illions?)$"
)


class ColumnParser:
    """Converts the fields of one column, block by block.

    Parameters
    ----------
    name
        The column name.
    declared_type
        "number", "flag", "date", "month", "text" or "id", or None to infer the type.
    missing
        Strings to read as missing values.

    Attributes
    ----------
    column_type
        The declared or inferred type.
    formats
        The values of `format_option` that are consistent with all fields so far.
    error
        Why the column is invalid, or None. The caller decides whether to raise it.
    error_row_number
        The row of the invalid field, if `error` concerns one.
    formula_error_count
        The number of fields such as #DIV/0!, which are read as missing values.
    is_plain
        Whether Arrow's cast converted the fields.
    """

    def __init__(self, name: str, declared_type: str | None, missing: Sequence[str]) -> None:
        self.name = name
        self.declared_type = declared_type
        self.column_type = declared_type
        self.formats: set[Format] = {".", ",", True, False, None}
        self.error: InputError | None = None
        self.error_row_number: int | None = None
        self.formula_error_count = 0
        self.is_plain = False
        self._missing = [marker.strip().lower() for marker in missing]
        self._units: set[str] = set()

    @property
    def format_option(self) -> str:
        """The relevant parsing option: "decimal" for numbers, "day_first" for dates, else ""."""
        return _FORMAT_OPTIONS.get(self.column_type or "", "")

    def parse(self, fields: pa.ChunkedArray, row_numbers: np.ndarray) -> Candidates:
        """Parse raw `fields`, inferring the column type if needed, and return `{format: values}`.

        A format is a decimal separator, a value of `day_first`, or None for other types. The result
        has each format that fits all fields so far, or else the closest one. An invalid field sets
        `error` instead of raising.
        """
        if self._missing and self.column_type != "id":
            is_missing = _match_markers(strip_whitespace(cast_to_strings(fields)), self._missing)
            fields = pc.if_else(is_missing, None, fields)

        candidates = self._select_consistent(self._cast_numbers(fields) or self._cast_dates(fields))
        if candidates:
            self.is_plain = True
            self.formats = set(candidates)
            return candidates

        strings = strip_whitespace(cast_to_strings(fields))
        if may_contain_any(strings, "#"):
            is_error = match_regex(strings, _FORMULA_ERROR)
            strings = pc.if_else(is_error, None, strings)
            self.formula_error_count += int(is_error.sum())

        self.column_type = self.column_type or _infer_type(strings)
        if self.column_type == "id":
            if may_contain_any(strings, FLOAT_MARKER):
                strings = pc.utf8_rtrim(strings, FLOAT_MARKER)
            return {None: pd.array(strings, "str")}
        if self.column_type != "text":
            candidates = self._parse_strings(strings, row_numbers)
            if candidates:
                return candidates
            self.column_type = "text"
        return {None: pd.array(normalize_strings(strings, "NFC"), "str")}

    def _select_consistent(self, candidates: Candidates) -> Candidates:
        """Keep the `candidates` whose key, a decimal separator or day order, is not ruled out."""
        return {key: values for key, values in candidates.items() if key in self.formats}

    def _cast_numbers(self, fields: pa.ChunkedArray) -> Candidates:
        """Convert plain numbers with Arrow's fast cast, and return `{decimal separator: values}`.

        Return {} if any field needs the full parser. Success sets `column_type` to "number".
        """
        if self.column_type not in (None, "number") or fields.type == _TIMESTAMP:
            return {}
        is_string = fields.type == STRING
        if pa.types.is_decimal(fields.type):
            fields = fields.cast(STRING)  # The direct cast to float64 is not correctly rounded
        integers = _try_cast(fields, pa.int64())
        values = _try_cast(fields, pa.float64()) if integers is None else integers
        if values is None or np.isinf(values).any():
            return {}
        if is_string and np.isnan(values).sum() > fields.null_count:
            return {}
        if not self.column_type and _may_contain_codes(fields, values):
            return {}

        self.column_type = "number"
        values = _downcast_values(values)
        if not is_string or integers is not None:
            return {".": values, ",": values}
        probe = filter(None, fields[:_PROBE_SIZE].to_pylist())
        has_decimal_point = any(
            "." in text and not re.match(AMBIGUOUS_POINT, text) for text in probe
        )
        return {".": values} if has_decimal_point else {}

    def _cast_dates(self, fields: pa.ChunkedArray) -> Candidates:
        """Convert timestamps or ISO 8601 strings by Arrow's fast cast, or return {} on failure.

        Returns `{True: dates, False: dates}`, since the option `day_first` does not affect them.
        """
        if self.column_type not in (None, "date", "month"):
            return {}
        # A month's strings are always parsed, since the SQL export lists their values.
        if fields.type != _TIMESTAMP and (fields.type != STRING or self.column_type == "month"):
            return {}
        dates = _try_cast(fields, _TIMESTAMP)
        if dates is None:
            return {}
        self.column_type = self.column_type or "date"
        return {True: dates, False: dates}

    def _parse_strings(self, strings: pa.ChunkedArray, row_numbers: np.ndarray) -> Candidates:
        """Parse a column's strings as numbers, dates or booleans, or return {} if they are text.

        The result maps each possible decimal separator or `day_first` value (None for booleans) to
        the parsed values. An invalid value sets `self.error`, which cites its number in
        `row_numbers`.
        """
        encoded = strings.dictionary_encode().combine_chunks()
        codes = encoded.indices.fill_null(-1).to_numpy()
        distinct = _replace_null_markers(encoded.dictionary)
        candidates = self._select_consistent(self._parse_distinct(distinct))

        is_present = np.asarray(distinct.is_valid())
        failures = {key: pd.isna(values) & is_present for key, values in candidates.items()}
        best_format = min(failures, key=lambda key: failures[key].sum())
        is_invalid = failures[best_format]
        self.formats = {key for key in failures if not failures[key].any()} or {best_format}

        if not self.declared_type:
            if self.column_type != "number":
                if is_invalid.any():  # Such as 29 February 2014
                    return {}
            elif _is_categorical(distinct, candidates[best_format], self._units):
                return {}

        if is_invalid.any():
            self.error_row_number = row_numbers[np.argmax(codes == is_invalid.argmax())]
            self.error = self._build_value_error(distinct.filter(is_invalid))
        else:
            self.error = self.error or self._build_unit_error()
        return {
            key: _downcast_values(take(values, codes, allow_fill=True))
            for key, values in self._select_consistent(candidates).items()
        }

    def _parse_distinct(self, strings: pa.Array) -> Candidates:
        """Parse `strings` as the column's type, and record units such as "$" or "%".

        The result maps each decimal separator or `day_first` value (None for booleans) to the
        parsed values, in which an invalid string is missing.
        """
        if self.column_type == "flag":
            is_true = match_regex(strings, r"(?i)^(true|yes|y|1|1\.0)$")
            is_false = match_regex(strings, r"(?i)^(false|no|n|0|0\.0)$")
            return {None: pd.arrays.BooleanArray(is_true, ~(is_true | is_false))}
        if self.column_type == "number":
            candidates, units = parse_numbers(strings)
            self._units |= units
            return candidates
        return parse_dates(strings, self.declared_type)

    def _build_value_error(self, invalid: pa.Array) -> InputError:
        """Return an InputError that quotes the first unparsable string and suggests an option."""
        message = (
            f"Column {self.name!r}, row {self.error_row_number} contains {invalid[0].as_py()!r}, "
            f"which is not a {self.column_type}. Correct it, or list it in `missing` to read it "
            "as a missing value"
        )
        if not self.declared_type:
            message += ", or list the column in `text_columns`"
        if match_regex(invalid, _GARBLED_AMOUNT)[0]:
            return InputError(f"{message}, or set `encoding` if it is garbled.")

        are_markers = self.declared_type or not match_regex(invalid, r"\d").any()
        if are_markers and len(invalid) <= _MAX_SUGGESTED_MARKERS:
            return InputError(f"{message}.", missing=invalid.to_pylist())
        if self.declared_type:
            return InputError(f"{message}.")
        return InputError(f"{message}.", text_columns=[self.name])

    def _build_unit_error(self) -> InputError | None:
        """Return an InputError if the parsed numbers have inconsistent units, or else None.

        That is several units, a multiplier such as "k", or a suffix such as "%" on only some
        values.
        """
        units = sorted(self._units - {""})
        if not units:
            return None
        if any(map(_MODIFIER.search, units)):
            cause = f"has suffixes that may change the sign or scale of a number: {units}"
        elif len(units) > 1:
            cause = f"mixes the units {units}"
        elif "" in self._units and not re.fullmatch(f"{CURRENCY}|{CHINESE_UNIT}", units[0]):
            cause = f"has the suffix {units[0]!r} on only some values"
        else:
            return None
        return InputError(
            f"Column {self.name!r} {cause}. Convert it to plain numbers, or list it in "
            "`text_columns`."
        )


def _try_cast(fields: pa.ChunkedArray, dtype: pa.DataType) -> np.ndarray | None:
    """Cast `fields` to `dtype` as a writable NumPy array, or return None if any is invalid."""
    with suppress(pa.ArrowInvalid):
        fields[:_PROBE_SIZE].cast(dtype)  # A failing cast of the whole column is slow
        return np.require(fields.cast(dtype).to_numpy(), requirements="W")
    return None


def _match_markers(strings: pa.Array, markers: list[str]) -> pa.Array:
    """Return a mask of the `strings` that equal one of the lowercase `markers`, ignoring case."""
    return pc.is_in(pc.utf8_lower(strings), pa.array(markers, STRING))


def _replace_null_markers(strings: pa.Array) -> pa.Array:
    """Replace strings such as "n/a", "null" and "-" with null."""
    return pc.if_else(_match_markers(strings, NULL_MARKERS), None, strings)


def _infer_type(strings: pa.ChunkedArray) -> str:
    """Infer "flag" (boolean), "number", "date" or "text" from an evenly spaced sample.

    A number or date column needs at least half of its non-missing values to parse.
    """
    indices = np.arange(0, len(strings), len(strings) // _SAMPLE_SIZE + 1)
    sample = _replace_null_markers(strings.take(indices)).drop_null()
    if len(sample) < _MIN_SAMPLE_SIZE:
        sample = _replace_null_markers(strings).drop_null()[:_SAMPLE_SIZE]
    sample = sample.combine_chunks()

    def is_majority(mask: np.ndarray) -> bool:
        """Return whether `mask` is True for at least half of the sample."""
        return 2 * mask.sum() >= len(sample)

    if len(sample) and match_regex(sample, "(?i)^(true|false)$").all():
        return "flag"
    if not is_majority(match_regex(sample, r"\p{N}")):
        return "text"
    numbers, _ = parse_numbers(sample)
    if any(is_majority(pd.notna(values)) for values in numbers.values()):
        return "number"
    if match_regex(sample.unique(), _GARBLED_AMOUNT).sum() > _MAX_GARBLED_CATEGORIES:
        return "number"
    if any(is_majority(pd.notna(values)) for values in parse_dates(sample).values()):
        return "date"
    return "text"


def _is_categorical(strings: pa.Array, values: np.ndarray, units: set[str]) -> bool:
    """Return whether numeric-looking `strings` are codes (007) or labels ("1 year", "2 years").

    `values` are the parsed numbers, and `units` the currencies and suffixes among the strings.
    """
    words = [unit for unit in units if not re.fullmatch(f"{CURRENCY}|%|", unit)]
    if len(units - {""}) > 1 and not all(map(_MODIFIER.search, words)):
        return True
    return not _has_fraction(values) and bool(match_regex(strings, _CODE).any())


def _may_contain_codes(fields: pa.ChunkedArray, values: np.ndarray) -> bool:
    """Return whether the numbers may be ids: all integers, one with 16+ digits or a leading zero.

    `fields` are the raw fields, and `values` the numbers parsed from them.
    """
    if _has_fraction(values):
        return False
    if np.fmax.reduce(values) >= _MIN_CODE_VALUE:
        return True
    if fields.type != STRING:
        return False
    has_leading_zero = pc.starts_with(fields, "0")
    if not pc.any(has_leading_zero).as_py():
        return False
    return (has_leading_zero.fill_null(False).to_numpy() & (values != 0)).any()


def _has_fraction(values: np.ndarray) -> bool:
    """Return whether any value has a fractional part."""
    if values.dtype.kind != "f":
        return False
    return any((part > np.floor(part)).any() for part in (values[:_PROBE_SIZE], values))


def _downcast_values(values: Any) -> Any:
    """Convert to bool or int64 if that is lossless, which requires that no value is missing."""
    if values.dtype == "boolean":
        return values if values.isna().any() else values.to_numpy(bool)
    if values.dtype.kind != "f" or _has_fraction(values):
        return values
    return values.astype(np.int64) if (np.abs(values) < _MAX_EXACT_INTEGER).all() else values
