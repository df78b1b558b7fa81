"""Operations on Arrow string arrays. Most skip the work if a scan of the bytes allows it."""

import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

STRING = pa.large_string()  # The storage type of pandas' `str` dtype
# Ends a string that was formatted from a float, so its point is decimal in every locale.
FLOAT_MARKER = "\x1f"
_WHITESPACE = " \t\r\n\u00a0\u3000"


def match_regex(strings: pa.Array, pattern: str) -> np.ndarray:
    """Return a boolean mask of the strings that contain `pattern`. Nulls give False."""
    return np.asarray(pc.match_substring_regex(strings, pattern).fill_null(False))


def strip_whitespace(strings: pa.Array) -> pa.Array:
    """Strip each string, and replace those that become empty with null."""
    if not may_contain_any(strings, _WHITESPACE):
        return strings
    stripped = pc.utf8_trim(strings, _WHITESPACE)
    return strings if stripped.equals(strings) else replace_empty_with_null(stripped)


def replace_empty_with_null(strings: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(strings, ""), None, strings)


def normalize_strings(strings: pa.Array, form: Literal["NFC", "NFKC"]) -> pa.Array:
    """Apply the Unicode normalization `form`, and strip any trailing `FLOAT_MARKER`.

    That suffix tags the strings that were converted from float cells.
    """
    data = concatenate_bytes(strings)
    if FLOAT_MARKER.encode() in data:
        strings = pc.utf8_rtrim(strings, FLOAT_MARKER)
    if data.isascii():
        return strings

    distinct = strings.unique()
    values = [value and unicodedata.normalize(form, value) for value in distinct.to_pylist()]
    normalized = pa.array(values, STRING)
    return strings if normalized == distinct else normalized.take(pc.index_in(strings, distinct))


def format_value(value: object) -> str:
    """Convert a cell value to a string. A whole float is written as an integer.

    Any other float ends with `FLOAT_MARKER`, so that its "." is never read as a thousands
    separator.
    """
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value}{FLOAT_MARKER}"
    return str(value)


def cast_to_strings(fields: pa.Array) -> pa.Array:
    """Convert an Arrow column to strings, omitting a trailing ".0" or a time of midnight."""
    if fields.type == STRING:
        return fields
    if pa.types.is_floating(fields.type):
        fields = pc.if_else(pc.is_nan(fields), None, fields)
        with suppress(pa.ArrowInvalid):
            fields = fields.cast(pa.int64())  # As a float, a long id would get an exponent
    if pa.types.is_integer(fields.type):
        return fields.cast(STRING)
    return pc.replace_substring_regex(fields.cast(STRING), r"( 00:00:00)?\.0+$", "")


def get_offsets(strings: pa.Array) -> np.ndarray:
    """Return the byte offset of each string in the data buffer, followed by the end offset."""
    return np.frombuffer(strings.buffers()[1], np.int64)[strings.offset :][: len(strings) + 1]


def concatenate_bytes(strings: pa.Array) -> bytes:
    """Return the UTF-8 bytes of all strings, with no separator."""
    buffers = []
    for chunk in getattr(strings, "chunks", [strings]):
        data = chunk.buffers()[2]
        if data and len(chunk):
            offsets = get_offsets(chunk)
            buffers.append(data[offsets[0] : offsets[-1]])
    return b"".join(buffers)


def may_contain_any(strings: pa.Array, substrings: Iterable[str]) -> bool:
    """Return whether any string may contain one of `substrings`, by a fast scan of the bytes.

    A match across two adjacent strings gives a false positive. There are no false negatives.
    """
    data = concatenate_bytes(strings)
    # The search for a single byte is much faster, and usually decides.
    return any(needle[:1] in data and needle in data for needle in map(str.encode, substrings))
