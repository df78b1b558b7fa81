"""Reading a table into typed columns. Ambiguous input raises an error that names an option."""

import hashlib
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from seglib.data.reading.blocks import Block, concatenate_blocks, iter_blocks
from seglib.data.reading.column import ColumnParser
from seglib.data.reading.columnar import PARQUET_SUFFIXES, ColumnarTable
from seglib.data.reading.delimited import DelimitedTable
from seglib.data.reading.hashing import hash_rows
from seglib.data.reading.header import NUMBER_LIKE, find_column, is_identifier_name
from seglib.data.reading.parsing import PLAIN_NUMBER, Candidates
from seglib.data.reading.raw import RawTable
from seglib.data.reading.strings import STRING, match_regex
from seglib.data.reading.workbook import WORKBOOK_SUFFIXES, WorkbookTable
from seglib.errors import InputError
from seglib.methods.threads import map_in_threads
from seglib.options import ReadOptions

MAX_ROWS = 20_000_000
MAX_FIELDS = 400_000_000
_SAMPLE_ROW_COUNT = 2_000
_MAX_RAW_NUMBERS = 500


class ArrowStream(Protocol):
    """A pandas, polars or Arrow table, or any other that implements Arrow's stream protocol."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


type TableLike = str | os.PathLike[str] | ArrowStream
type ColumnTypes = Mapping[str, str | None]  # See `ColumnParser`; None infers the type
type ParsedColumns = dict[ColumnParser, Candidates]


def read_table(
    data: TableLike,
    *,
    sheet: str | None = None,
    header_row: int | None = None,
    column_names: Sequence[str] | None = None,
    encoding: str | None = None,
    decimal: Literal[".", ","] | None = None,
    day_first: bool | None = None,
    missing: Sequence[str] | None = None,
    text_columns: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Read a table and infer its column types. Codes such as `007` and `NA` remain strings.

    The options are needed only for ambiguous input, which raises a ValueError that names one.

    Parameters
    ----------
    data
        The path of a delimited text file (optionally compressed), a workbook or a Parquet file;
        or a pandas, polars or Arrow table.
    sheet
        The worksheet, if several contain data.
    header_row
        The row that contains the column names, counted from 1.
    column_names
        The column names of a file that has no header. With `header_row`, they replace that row.
    encoding
        The text encoding, such as gbk.
    decimal
        The decimal separator.
    day_first
        Whether 01/02/2024 is the first of February, and whether a series such as 24/01/15,
        24/02/15 is in 2015.
    missing
        Strings to read as missing values.
    text_columns
        Numeric columns to read as categories.

    Examples
    --------
    >>> read_table(pd.DataFrame({"branch": ["007"], "sales": ["1.234,50 €"]})).to_dict("records")
    [{'branch': '007', 'sales': 1234.5}]
    """
    options = dict(locals())
    reader = open_table(options.pop("data"), options)
    frame = reader.read(dict.fromkeys(reader.column_names)).reset_index(drop=True)
    for message in reader.warnings.values():
        warnings.warn(message, stacklevel=2)

    for name, raw_name in zip(reader.column_names, reader.header, strict=True):
        if not raw_name.strip() and frame[name].isna().all():
            del frame[name]
    return frame


def open_table(
    data: TableLike, options: Mapping[str, Any], defaults: Mapping[str, Any] = frozendict()
) -> TableReader:
    """Open a text file, workbook, Parquet file or in-memory table, and return its reader.

    `options` are parsing options, such as `encoding` and `decimal`. `defaults` are those with which
    an earlier table was read, and apply only where this one is ambiguous.
    """
    requested = ReadOptions.from_mapping(options)
    earlier = ReadOptions.from_mapping(defaults)
    if earlier.missing:
        requested.missing = earlier.missing + (requested.missing or [])
    if not isinstance(data, str | os.PathLike):
        return TableReader(ColumnarTable(data, requested, earlier), None)

    path = Path(data).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return TableReader(ColumnarTable(path, requested, earlier), path)
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return TableReader(WorkbookTable(path, requested, earlier), path)
    return TableReader(DelimitedTable(path, requested, earlier), path)


class TableReader:
    """An open table. The frames that it returns are indexed by row number, counted from 1.

    Attributes
    ----------
    name
        The file name, or "DataFrame".
    path
        The file, or None for an in-memory table.
    size_bytes
        An estimate of the uncompressed size.
    header, column_names
        The column names, before and after normalization.
    notes, warnings
        What was detected or excluded, and what may be wrong, each by topic. Reading adds to them.
    resolved_options
        The requested options, and the formats that reading has determined.
    """

    def __init__(self, table: RawTable, path: Path | None) -> None:
        """Wrap the unparsed `table`. `path` is its file, or None for an in-memory table."""
        self.name = table.name
        self.path = path
        self.size_bytes = table.size_bytes
        self.header = table.header
        self.column_names = table.column_names
        self.notes = table.notes
        self.warnings = table.warnings
        self.resolved_options = table.options.model_dump(exclude_none=True)
        self._table = table
        self._parsers: dict[str, ColumnParser] = {}

        self._default_types = dict.fromkeys(filter(is_identifier_name, self.column_names), "id")
        for name in table.options.text_columns or ():
            self._default_types[find_column(name, self.column_names, "text_columns")] = "text"

    def compute_sha256(self) -> str:
        """Return the SHA-256 of the file, or of the row hashes of an in-memory table."""
        if self.path is None:
            return hashlib.sha256(hash_rows(self._all_rows.fields.to_pandas())).hexdigest()
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def read(self, column_types: ColumnTypes, *, check_inferred_dates: bool = True) -> pd.DataFrame:
        """Parse all rows of the columns in `column_types`, where a type of None is inferred.

        With `check_inferred_dates=False`, an ambiguous day order is an error only in a column
        whose type is declared.
        """
        columns = _parse_columns(self._create_parsers(column_types), self._all_rows)
        for parser, candidates in columns.items():
            self._parsers[parser.name] = parser
            is_inferred_date = parser.column_type == "date" and not parser.declared_type
            if is_inferred_date and not check_inferred_dates:
                columns[parser] = {None: self._select_values(parser, candidates)}
        self._validate_columns(columns, self._all_rows, [])
        return self._build_frame(columns, self._all_rows)

    def read_sample(self, columns: Iterable[str]) -> pd.DataFrame:
        """Parse `columns` in at most 2,000 evenly spaced rows. Invalid values raise no error."""
        row_count = len(self._all_rows)
        block = self._all_rows[np.arange(0, row_count, row_count // _SAMPLE_ROW_COUNT + 1)]
        parsers = self._create_parsers(dict.fromkeys(columns))
        return self._build_frame(_parse_columns(parsers, block), block)

    def iter_chunks(
        self, column_types: ColumnTypes, auxiliary_types: ColumnTypes
    ) -> Iterator[pd.DataFrame]:
        """Yield the columns in `column_types` as parsed chunks of rows, in bounded memory.

        If a chunk's decimal separator or day order is ambiguous, an extra pass looks for evidence,
        also in the columns of `auxiliary_types`. Those are never validated, and a chunk includes
        them only if one of its rows would otherwise contain nothing but an id.
        """
        parsers = self._create_parsers(column_types)
        auxiliary_parsers = self._create_parsers(auxiliary_types)
        value_names = [name for name in column_types if column_types[name] != "id"]
        is_scanned = False
        for block in iter_blocks(self._table):
            columns = _parse_columns(parsers, block)
            if not is_scanned and any(self._find_ambiguous(*item).size for item in columns.items()):
                scanned = [parser for parser in parsers + auxiliary_parsers if parser.format_option]
                for other_block in iter_blocks(self._table):
                    _parse_columns(scanned, other_block)
                is_scanned = True
                columns = _parse_columns(parsers, block)

            self._validate_columns(columns, block, auxiliary_parsers)
            frame = self._build_frame(columns, block)
            if auxiliary_parsers and frame[value_names].isna().all(axis=1).any():
                frame = self._build_frame(columns | _parse_columns(auxiliary_parsers, block), block)
            yield frame

    def get_raw_values(self, column: str) -> dict[str, Any]:
        """Map each distinct raw string of `column`, which has been `read`, to its parsed value.

        Plain numbers and ids are omitted, and a numeric column gives at most 500 entries.
        """
        parser = self._parsers[column]
        fields = self._all_rows.fields[column]
        if parser.is_plain or parser.column_type == "id" or fields.type != STRING:
            return {}

        strings = fields.unique().drop_null()
        candidates = parser.parse(pa.chunked_array([strings]), np.arange(len(strings)))
        values = pd.Series(self._select_values(parser, candidates), strings.to_pylist())
        if parser.column_type == "number":
            values = values[values.isna() | ~match_regex(strings, PLAIN_NUMBER)]
            values = values.sort_values(na_position="first")[:_MAX_RAW_NUMBERS]
        return values.astype(object).where(values.notna(), None).to_dict()

    @cached_property
    def _all_rows(self) -> Block:
        """All unparsed data rows, in memory. Over 20M rows or 400M fields raise an InputError."""
        blocks = []
        for block in iter_blocks(self._table):
            blocks.append(block)
            if sum(map(len, blocks)) > min(MAX_ROWS, MAX_FIELDS // len(self.column_names)):
                raise InputError(
                    f"{self.name} is too long: the limits are {MAX_ROWS:,} rows and "
                    f"{MAX_FIELDS:,} fields. Fit on a sample, then use `seglib score` on all rows."
                )
        return concatenate_blocks(blocks)

    def _create_parsers(self, column_types: ColumnTypes) -> list[ColumnParser]:
        """Return a parser per column. A type of None is inferred, except for ids and text.

        Those are the columns with a name such as "customer_id", and those in the option
        `text_columns`.
        """
        missing = self._table.options.missing or ()
        return [
            ColumnParser(name, column_type or self._default_types.get(name), missing)
            for name, column_type in column_types.items()
        ]

    def _build_frame(self, columns: ParsedColumns, block: Block) -> pd.DataFrame:
        """Return the parsed `columns` as a DataFrame, indexed by the row numbers of `block`.

        Each column takes the values parsed with the table's decimal separator or day/month order.
        """
        values = {parser.name: self._select_values(parser, columns[parser]) for parser in columns}
        return pd.DataFrame(values, block.row_numbers, copy=False)

    def _select_values(self, parser: ColumnParser, candidates: Candidates) -> Any:
        """Return the column as parsed with the table's decimal separator or day/month order.

        `candidates` maps each possible separator or order to values. The first is the fallback.
        """
        first, *_ = candidates.values()
        return candidates.get(self.resolved_options.get(parser.format_option), first)

    def _validate_columns(
        self, columns: ParsedColumns, block: Block, auxiliary_parsers: list[ColumnParser]
    ) -> None:
        """Infer the decimal separator and day/month order, and check the parsed `columns`.

        Raises InputError for an invalid value, or an ambiguous one without a default. The columns
        of `auxiliary_parsers` only inform the inference. Records a warning for errors such as
        #DIV/0!.
        """
        for parser in columns:
            if parser.error:
                _check_description_row(parser, block)
                raise parser.error

        # Unambiguous columns determine the format of the others, provided that they agree.
        valid_parsers = [parser for parser in [*columns, *auxiliary_parsers] if not parser.error]
        for option in ("decimal", "day_first"):
            evidence = [
                parser.formats for parser in valid_parsers if parser.format_option == option
            ]
            formats = set().union(*(formats for formats in evidence if len(formats) == 1))
            if len(formats) == 1:
                self.resolved_options.setdefault(option, formats.pop())

        for parser, candidates in columns.items():
            indices = self._find_ambiguous(parser, candidates)
            if indices.size:
                self._apply_default_format(parser, block[indices[:1]])

        error_counts = [
            f"{parser.formula_error_count:,} in {parser.name}"
            for parser in columns
            if parser.formula_error_count
        ]
        if error_counts:
            self.warnings["errors"] = (
                "Formula errors such as #DIV/0! are read as missing values: "
                f"{', '.join(error_counts)}."
            )

    def _find_ambiguous(self, parser: ColumnParser, candidates: Candidates) -> np.ndarray:
        """Return the indices of values, such as 1,234 or 01/02/2024, that parse in two ways.

        `candidates` has the column under each decimal separator or day/month order. The result is
        empty once that option is known.
        """
        first, *others = candidates.values()
        if not others or first is others[0] or parser.format_option in self.resolved_options:
            return np.empty(0)
        return np.flatnonzero((first != others[0]) & pd.notna(first))

    def _apply_default_format(self, parser: ColumnParser, ambiguous_row: Block) -> None:
        """Choose a default decimal separator or day/month order for an ambiguous column.

        The default is that of an earlier table, or "." in a comma-delimited or non-text file. It is
        stored in `resolved_options`. Without one, raise an InputError that quotes `ambiguous_row`.
        """
        option = parser.format_option
        delimiter = self._table.delimiter
        default = getattr(self._table.defaults, option)
        # Locales with a decimal comma use another delimiter.
        if default is None and option == "decimal" and delimiter in (",", ""):
            default = "."
        if default is not None:
            self.resolved_options[option] = default
            return

        field = ambiguous_row.get_row(0)[self.column_names.index(parser.name)]
        location = f"Column {parser.name!r}, row {ambiguous_row.row_numbers[0]} contains {field!r}"
        if option == "day_first":
            raise InputError(
                f"{location}, which could start with the day, or else with the month or the year. "
                "Set `day_first` to true or false.",
                day_first=True,
            )
        raise InputError(
            f'{location}, whose decimal separator is ambiguous. Set `decimal` to "." or ",".',
            decimal="," if delimiter == ";" else ".",
        )


def _parse_columns(parsers: list[ColumnParser], block: Block) -> ParsedColumns:
    """Convert each column of the raw rows `block` to typed values, in parallel threads.

    Returns, by parser, a dict of the column's values under each decimal separator or day/month
    order that is still possible. Text and boolean columns have the single key None.
    """
    results = map_in_threads(
        lambda parser: parser.parse(block.fields[parser.name], block.row_numbers), parsers
    )
    return dict(zip(parsers, results, strict=True))


def _check_description_row(parser: ColumnParser, block: Block) -> None:
    """Raise InputError if `parser` failed on a first row of prose, such as column descriptions."""
    values = list(filter(None, block.get_row(0)))
    is_prose = len(values) > 1 and not any(map(NUMBER_LIKE.fullmatch, values))
    if is_prose and parser.error_row_number == block.row_numbers[0]:
        raise InputError(
            f"Row {parser.error_row_number} contains no number, and seems to describe the "
            "columns. Delete it, or list its values in `missing` to exclude it.",
            missing=values,
        )
