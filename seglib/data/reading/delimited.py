"""Delimited text files, optionally compressed.

Arrow parses each chunk that has one complete record per line. The `csv` module parses the others,
which have short rows, multi-line fields or spaces as delimiters.
"""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.csv as arrow_csv

from seglib.data.reading.raw import HEAD_ROW_COUNT, RowTable
from seglib.data.reading.strings import STRING
from seglib.encoding import detect_encoding
from seglib.errors import InputError
from seglib.options import ReadOptions

_BUFFER_BYTES = 1 << 16
_CHUNKS_PER_BLOCK = 8  # 4 MB each, which Arrow parses on four threads
_MAX_FIELD_LENGTH = 1 << 26  # Bounds the memory that an unclosed quote can consume
_COMPRESSION_RATIO = 8  # At the high end for gzip on CSV
_UTF8_CODECS = ("utf-8", "utf-8-sig")


class DelimitedTable(RowTable):
    """A text file whose encoding, delimiter and header row are detected."""

    def __init__(self, path: Path, options: ReadOptions, defaults: ReadOptions) -> None:
        """Detect the encoding, delimiter and header row of the text file at `path`.

        `defaults` are the options with which an earlier table was read.
        """
        super().__init__(path.name, options, defaults)
        self._path = path
        self._encoding = options.encoding or self._detect_encoding()
        if self._encoding not in _UTF8_CODECS:
            self.notes["Encoding"] = self._encoding

        with pa.input_stream(path) as stream:
            self.size_bytes = path.stat().st_size
            if isinstance(stream, pa.CompressedInputStream):
                self.size_bytes *= _COMPRESSION_RATIO

        with self._open_lines() as read_lines, _increase_field_limit():
            head = list(islice(iter(read_lines, b""), HEAD_ROW_COUNT + (options.header_row or 0)))
            self.delimiter = _detect_delimiter(head)
            self._locate_header(list(_split_records(head, self.delimiter)))

    def iter_tables(self, block_bytes: int) -> Iterator[pa.Table]:
        """Yield the rows below the header as Arrow tables of strings, well under `block_bytes`."""
        with self._open_lines() as read_lines:
            lines = iter(read_lines, b"")
            list(islice(_split_records(lines, self.delimiter), self.header_row))

            row_number = self.header_row + 1
            while chunk := read_lines(block_bytes // _CHUNKS_PER_BLOCK):
                table = self._parse_with_arrow(chunk)
                if table is None:
                    with _increase_field_limit():
                        records = self._iter_records(chunk, lines, row_number)
                        table = self._build_table(records, row_number)
                yield table
                row_number += len(table)

    @contextmanager
    def _open_binary(self) -> Iterator[io.BufferedReader[Any]]:
        """Open the file, decompressed according to its suffix. Read errors become InputError."""
        try:
            with io.BufferedReader(pa.input_stream(self._path), _BUFFER_BYTES) as file:
                yield file
        except UnicodeError:
            raise InputError(f"{self.name} is not {self._encoding} text. Set `encoding`.") from None
        except (OSError, LookupError, csv.Error) as error:
            raise InputError(f"{self.name} cannot be read as a table: {error}.") from None

    def _detect_encoding(self) -> str:
        """Detect the file's text encoding. Raise an InputError if the file is binary.

        Unless the file is Unicode, the encoding in `defaults` overrides the detected one.
        """
        with self._open_binary() as file:
            encoding = detect_encoding(file)
        if encoding is None:
            raise InputError(
                f"{self.name} contains binary data, such as NUL bytes. If it is a text file, set "
                "`encoding`, and NUL bytes are ignored.",
                encoding="utf-8",
            )
        return encoding if encoding.startswith("utf") else self.defaults.encoding or encoding

    @contextmanager
    def _open_lines(self) -> Iterator[Callable[..., bytes]]:
        """Yield a function that reads `size` characters and the rest of the line, as UTF-8."""
        with self._open_binary() as binary_file:
            file: IO[Any] = binary_file
            # UTF-8 needs no decoding, unless lines end in CR, which a binary `readline` ignores.
            if self._encoding not in _UTF8_CODECS or re.search(rb"\r[^\n]", binary_file.peek()):
                file = io.TextIOWrapper(binary_file, self._encoding, newline="")

            def read_lines(size: int = 0) -> bytes:
                """Read `size` characters and the rest of the line, as UTF-8 without BOM or NUL."""
                chunk = file.read(size) + file.readline()
                if isinstance(chunk, str):
                    chunk = chunk.encode()
                if codecs.BOM_UTF8[:1] in chunk:  # Concatenated files have several marks
                    chunk = chunk.replace(codecs.BOM_UTF8, b"")
                return chunk.replace(b"\0", b"")

            yield read_lines

    def _parse_with_arrow(self, chunk: bytes) -> pa.Table | None:
        """Parse the CSV `chunk` into string columns; None unless each line is a whole record."""
        has_quotes = b'"' in chunk
        last_line = chunk[chunk.rfind(b"\n", 0, -1) + 1 :]
        has_padded_quotes = has_quotes and f'{self.delimiter} "'.encode() in chunk
        if self.delimiter == " " or has_padded_quotes or last_line.count(b'"') % 2:
            return None

        try:
            table = arrow_csv.read_csv(
                pa.py_buffer(chunk),
                arrow_csv.ReadOptions(column_names=self.column_names),
                arrow_csv.ParseOptions(delimiter=self.delimiter, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(
                    check_utf8=not chunk.isascii(),
                    column_types=dict.fromkeys(self.column_names, STRING),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None
        # Arrow merges the lines between two unbalanced quotes without an error.
        return None if has_quotes and len(table) != chunk.count(b"\n", 0, -1) + 1 else table

    def _iter_records(
        self, chunk: bytes, next_lines: Iterator[bytes], row_number: int
    ) -> Iterator[list[str]]:
        """Yield the fields of each CSV record that starts in `chunk`.

        The last may continue in `next_lines`. An unbalanced quote raises an InputError that cites
        its row, counted from `row_number`.
        """
        lines = chunk.splitlines(keepends=True)
        reader = _split_records(chain(lines, next_lines), self.delimiter, strict=True)
        try:
            while reader.line_num < len(lines):
                yield next(reader)
                row_number += 1
        except csv.Error as error:
            raise InputError(
                f"{self.name} has an unbalanced quote in row {row_number}: {error}."
            ) from None


@contextmanager
def _increase_field_limit() -> Iterator[None]:
    """Temporarily raise the `csv` module's process-wide limit of 131,072 characters per field."""
    previous_limit = csv.field_size_limit(_MAX_FIELD_LENGTH)
    try:
        yield
    finally:
        csv.field_size_limit(previous_limit)


def _split_records(lines: Iterable[bytes], delimiter: str, strict: bool = False) -> Any:
    """Return a `csv.reader` of UTF-8 `lines`. A space as `delimiter` means any whitespace."""
    if delimiter == " ":
        lines = (line.replace(b"\t", b" ").strip() for line in lines)
    decoded_lines = map(bytes.decode, lines)
    return csv.reader(decoded_lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _detect_delimiter(lines: list[bytes]) -> str:
    """Return the delimiter that splits the most lines into the same number of fields.

    `csv.Sniffer` is not used, since titles and decimal commas mislead it.
    """

    def score_delimiter(delimiter: str) -> tuple[float, int]:
        """Return (lines with the most common field count, that field count) under `delimiter`.

        Single-field lines are ignored. The line count is halved if `delimiter` is a space.
        """
        width_counts = Counter(map(len, _split_records(lines, delimiter)))
        weight = 0.5 if delimiter == " " else 1  # Spaces also occur within fields
        scores = [(weight * count, width) for width, count in width_counts.items() if width > 1]
        return max(scores, default=(0, 0))

    has_spaced_numbers = re.search(rb" \d", b"".join(lines))
    return max(",;\t| " if has_spaced_numbers else ",;\t|", key=score_delimiter)
