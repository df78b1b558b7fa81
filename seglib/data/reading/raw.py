"""The interface that each input format implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property

import pyarrow as pa

from seglib.data.reading.header import clean_column_names, find_header_row, is_data_row
from seglib.data.reading.strings import STRING
from seglib.errors import InputError
from seglib.options import ReadOptions

HEAD_ROW_COUNT = 100  # The rows in which the header and the delimiter are detected


class RawTable(ABC):
    """The header and the untyped fields of a table.

    `defaults` are the options with which an earlier table was read.
    """

    header: list[str]
    size_bytes: int  # An estimate of the uncompressed size
    header_row = 0  # The number of rows above the data
    delimiter = ""

    def __init__(self, name: str, options: ReadOptions, defaults: ReadOptions) -> None:
        """Store the read `options`, and the `defaults` with which an earlier table was read."""
        self.name = name
        self.options = options
        self.defaults = defaults
        self.notes: dict[str, str] = {}
        self.warnings: dict[str, str] = {}  # Keyed by cause, since a file may be read twice

    @abstractmethod
    def iter_tables(self, block_bytes: int) -> Iterator[pa.Table]:
        """Yield consecutive rows below the header, in tables well under `block_bytes` if possible.

        A column contains strings, unless the format stores it as numbers or timestamps.
        """

    @cached_property
    def column_names(self) -> list[str]:
        """The header with normalized whitespace, and "column N" for each unnamed column."""
        return clean_column_names(self.header, self.name)

    def _set_header(self, header: list[str], replacement: list[str] | None) -> None:
        """Store the column names: `replacement` if the user supplied one, otherwise `header`."""
        if not header:
            raise InputError(f"{self.name} has no column names. Check `header_row`, if it is set.")
        if replacement and len(replacement) != len(header):
            raise InputError(
                f"`column_names` has {len(replacement)} names, "
                f"but {self.name} has {len(header)} columns."
            )
        self.header = replacement or header


class RowTable(RawTable):
    """A table stored as rows of strings, which may include titles, totals and footnotes."""

    def _locate_header(self, rows: list[list[str]]) -> None:
        """Find the header among the file's first `rows`, and set `header` and `header_row`.

        The options `header_row` and `column_names` override detection. Raise an InputError if the
        file is empty, or has no header and no `column_names`.
        """
        if not "".join(map("".join, rows[:HEAD_ROW_COUNT])).strip():
            raise InputError(f"{self.name} is empty.")
        requested_row = self.options.header_row
        row_number = requested_row or find_header_row(rows[:HEAD_ROW_COUNT])
        remaining_rows = iter(rows[row_number - 1 :])
        row = next(remaining_rows, [])
        next_row = next(remaining_rows, [])

        names = self.options.column_names
        if not names and not set(row) & set(self.defaults.column_names or ()):
            names = self.defaults.column_names
        if not names and is_data_row(row, next_row, allow_numbers=bool(requested_row)):
            raise InputError(
                f"{self.name}, row {row_number} contains data, not column names. Set "
                f"`column_names` to the names of its {len(row)} columns, in order."
            )

        self._set_header(row, names)
        self.header_row = row_number - 1 if names and not requested_row else row_number
        if self.header_row > 1:
            self.notes["Header"] = f"row {self.header_row}"

    def _build_table(self, rows: Iterable[list[str]], first_row_number: int) -> pa.Table:
        """Convert `rows` to an Arrow table of strings, padding short rows with nulls.

        A row with extra values raises an InputError that cites it, counting from
        `first_row_number`.
        """
        width = len(self.header)
        fields: list[str] = []  # Flat, since a list per row would slow the garbage collector
        for row_number, row in enumerate(rows, first_row_number):
            if len(row) != width:
                # In a space-delimited row, it is unknown which field is the missing one.
                if "".join(row[width:]).strip() or (self.delimiter == " " and any(row)):
                    raise InputError(
                        f"{self.name}, row {row_number} has {len(row)} values for {width} "
                        "columns. Quote any value that contains the delimiter, or set `header_row`."
                    )
                row = row[:width] + [""] * (width - len(row))
            fields += row

        columns = ([field or None for field in fields[index::width]] for index in range(width))
        return pa.table([pa.array(column, STRING) for column in columns], self.column_names)
