"""Text encoding detection. This module imports no numerical library."""

import re
from itertools import islice
from typing import BinaryIO

lazy import chardet

_CHUNK_BYTES = 1 << 20
_MAX_SAMPLE_FIELDS = 2_000  # A few kilobytes of text, which is ample for chardet's models
_FIELD = re.compile(rb"[^,;\t\n]*[,;\t\n]?")
# €, £ or ¥ in Windows-1252, among digits and punctuation. It is no evidence of a language.
_WESTERN_AMOUNT = re.compile(rb"[\t-?]*[\x80\xa3\xa5][\t-?]*")
# chardet has no model of cp950, the extension of Big5 that has this character.
_CP950_EURO = b"\xa3\xe1"


def detect_encoding(file: BinaryIO) -> str | None:
    """Return the name of the codec for `file`, or None if it contains binary data.

    chardet is given only the distinct non-ASCII fields, since a table's digits and delimiters
    would dominate its statistics.
    """
    chunks = iter(lambda: file.read(_CHUNK_BYTES) + file.readline(_CHUNK_BYTES), b"")
    lines = (line for chunk in filter(_is_non_ascii, chunks) for line in chunk.splitlines(True))
    fields = (field for line in filter(_is_non_ascii, lines) for field in _FIELD.findall(line))
    distinct_fields = dict.fromkeys(islice(filter(_is_non_ascii, fields), _MAX_SAMPLE_FIELDS))
    if not distinct_fields:
        return "utf-8"

    sample = b"".join(field for field in distinct_fields if not _WESTERN_AMOUNT.fullmatch(field))
    encoding = chardet.detect(
        sample.replace(_CP950_EURO, b""),
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        prefer_superset=True,
        compat_names=False,
        empty_input_encoding="cp1252",
    )["encoding"]
    return "cp950" if encoding == "big5hkscs" and _CP950_EURO in sample else encoding


def _is_non_ascii(data: bytes) -> bool:
    """Return whether `data` has a non-ASCII byte, or a NUL, which indicates UTF-16 or binary."""
    return b"\0" in data or not data.isascii()
