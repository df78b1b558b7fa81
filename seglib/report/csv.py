"""CSV output that is identical on every platform, and safe to open in a spreadsheet.

Arrow's CSV writer is not used, since it quotes every string.
"""

import codecs

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from seglib.data.reading.strings import STRING, concatenate_bytes, match_regex, may_contain_any
from seglib.methods.distinct import pack_keys
from seglib.methods.threads import map_row_blocks

SIGNIFICANT_DIGITS = 6
_MAX_DECIMALS = 12
_GUARD_DIGITS = 6  # Rounding to these first keeps a last-bit difference from deciding a tie
_MIN_SCIENTIFIC = 1e10  # Arrow formats a float with an exponent from here
# A spreadsheet evaluates a field that starts like a formula. A signed or phone number is harmless.
_FORMULA = r"^[=+\-@\t\r]"
_SIGNED_NUMBER = r"^[+-][\d ().-]*$"


def to_csv(frame: pd.DataFrame) -> bytes:
    """Return `frame` as UTF-8 CSV, without its index.

    A float keeps its integer part, and at least six significant digits. A string that a
    spreadsheet would evaluate is prefixed with an apostrophe.

    Examples
    --------
    >>> frame = pd.DataFrame({"id": ["+44 7700 900123", "=1+1"], "share": [1 / 3, None]})
    >>> to_csv(frame).decode().splitlines()
    ['id,share', '+44 7700 900123,0.333333', "'=1+1,"]
    """
    return b"".join(to_csv_chunks(frame))


def to_csv_chunks(frame: pd.DataFrame, bom: bool = False) -> list[bytes]:
    """Return `frame` as UTF-8 CSV in chunks: the header, then blocks of rows, without the index.

    With `bom`, the header starts with the byte-order mark by which Excel recognizes UTF-8.
    """
    names = _escape_strings(pa.array(map(str, frame.columns), STRING))
    header = (",".join(names.to_pylist()) + "\n").encode()
    if bom:
        header = codecs.BOM_UTF8 + header
    return [header] if frame.empty else [header, *map_row_blocks(_format_rows, frame)]


def _format_rows(frame: pd.DataFrame) -> bytes:
    """Return the rows of `frame` as CSV lines, without a header.

    Most rows differ only in the first column, the id, so each distinct combination of the other
    columns is formatted once.
    """
    ids, *tail_columns = (_format_mixed_column(column) for _, column in frame.items())
    factorized = (pd.factorize(column, use_na_sentinel=False) for column in tail_columns)
    keys, _ = pack_keys(((codes, len(uniques)) for codes, uniques in factorized), len(frame))
    tail_codes, distinct_keys = pd.factorize(keys)
    representatives = np.empty(len(distinct_keys), np.intp)
    representatives[tail_codes] = np.arange(len(frame))

    tail_fields = (_format_column(column.iloc[representatives]) for column in tail_columns)
    tails = _join_strings(",", pa.nulls(len(distinct_keys), STRING), *tail_fields)
    tails = _join_strings("", tails, "\n")
    # A row with one missing value must not become an empty line.
    id_fields = _format_column(ids).fill_null("" if tail_columns else '""')
    return concatenate_bytes(_join_strings("", id_fields, tails.take(tail_codes)))


def _join_strings(separator: str, *parts: pa.Array | str) -> pa.Array:
    """Join element-wise, with null as the empty string."""
    arguments = (
        pa.scalar(part, STRING) if isinstance(part, str) else part for part in (*parts, separator)
    )
    return pc.binary_join_element_wise(*arguments, null_handling="replace")


def _format_mixed_column(column: pd.Series) -> pd.Series:
    """Format a column of Python objects value by value. Return any other column unchanged."""
    if column.dtype.kind != "O" or column.dtype in ("str", "category"):
        return column
    return column.astype(object).map(_format_object, na_action="ignore")


def _format_object(value: object) -> str:
    """Return `str(value)`, but round a float as in a CSV float column."""
    if isinstance(value, float | np.floating):
        return _format_floats(np.array([value], float))[0].as_py()
    return str(value)


def _format_column(column: pd.Series) -> pa.Array:
    """Return the CSV field of each value: rounded if a float, escaped if text, null if missing."""
    if column.dtype.kind == "f":
        return _format_floats(column.to_numpy(float, na_value=np.nan))
    if column.dtype.kind not in "iu":
        column = column.astype("str")
    return _escape_strings(pa.table({"values": column})[0].cast(STRING).combine_chunks())


def _format_floats(values: np.ndarray) -> pa.Array:
    """Format floats to six significant digits, keeping the whole integer part. NaN gives null."""
    with np.errstate(all="ignore"):
        exponents = np.floor(np.log10(np.abs(values)))
        scale = 10 ** np.clip(SIGNIFICANT_DIGITS - 1 - exponents, 0, _MAX_DECIMALS)
        values = np.where(scale > 1, np.round(values * scale, _GUARD_DIGITS), values)
        values = np.round(values) / scale + 0.0  # Adding zero turns -0.0 into 0.0

    strings = pa.array(values, from_pandas=True).cast(STRING)
    is_large = np.abs(values) >= _MIN_SCIENTIFIC
    if not is_large.any():
        return strings
    replacements = pa.array([f"{value:.0f}" for value in values[is_large]], STRING)
    return pc.replace_with_mask(strings, is_large, replacements)


def _escape_strings(strings: pa.Array) -> pa.Array:
    """Prefix spreadsheet formulas with an apostrophe, then quote CSV fields as in RFC 4180."""
    if may_contain_any(strings, "=+-@\t\r"):
        is_formula = match_regex(strings, _FORMULA) & ~match_regex(strings, _SIGNED_NUMBER)
        strings = pc.if_else(is_formula, pc.utf8_replace_slice(strings, 0, 0, "'"), strings)
    if may_contain_any(strings, ',"\r\n'):
        quoted = _join_strings("", '"', pc.replace_substring(strings, '"', '""'), '"')
        strings = pc.if_else(match_regex(strings, r'[,"\r\n]'), quoted, strings)
    return strings
