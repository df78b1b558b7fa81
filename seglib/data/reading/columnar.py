"""Parquet files and in-memory tables, whose numbers and timestamps need no parsing."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.parquet as pq

from seglib.data.reading.raw import RawTable
from seglib.data.reading.strings import STRING, format_value, replace_empty_with_null
from seglib.errors import InputError
from seglib.options import ReadOptions

PARQUET_SUFFIXES = (".parquet", ".pq")
_FIELD_BYTES = 8  # The size of a number, as an estimate for every type
_BATCHES_PER_BLOCK = 4
_BUFFER_BYTES = 1 << 20


class ColumnarTable(RawTable):
    """A Parquet file, or a pandas, polars or Arrow table.

    A named or non-default pandas index becomes a column.
    """

    def __init__(self, data: Any, options: ReadOptions, defaults: ReadOptions) -> None:
        """Open a Parquet path or an in-memory table, and read its header.

        `defaults` are the options with which an earlier table was read.
        """
        super().__init__(data.name if isinstance(data, Path) else "DataFrame", options, defaults)
        try:
            if isinstance(data, Path):
                self._data = _open_parquet(data)
                schema = self._data.schema_arrow
                row_count = self._data.metadata.num_rows
            else:
                self._data = _convert_frame(data)
                schema = self._data.schema
                row_count = len(self._data)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self.name} cannot be read as a table: {error}") from None

        self._range_index = _find_range_index(schema, row_count)
        self._set_header([*self._range_index, *schema.names], options.column_names)
        self.size_bytes = _FIELD_BYTES * row_count * len(self.header)

    def iter_tables(self, block_bytes: int) -> Iterator[pa.Table]:
        """Yield the rows as Arrow tables well under `block_bytes`, with any index as a column."""
        batch_size = block_bytes // (_BATCHES_PER_BLOCK * _FIELD_BYTES * len(self.header)) + 1
        if isinstance(self._data, pa.Table):
            batches = self._data.to_batches(batch_size)
        else:
            batches = self._data.iter_batches(batch_size)

        start = 0
        for batch in batches:
            index = [pa.array(ids[start:][: len(batch)]) for ids in self._range_index.values()]
            yield pa.table([*index, *map(_convert_column, batch.columns)], self.column_names)
            start += len(batch)


def _open_parquet(path: Path) -> pq.ParquetFile:
    """Open a Parquet file for buffered reading in batches."""
    pa.array(pd.array([], "period[M]"))  # Makes pandas register its Arrow extension types
    return pq.ParquetFile(
        path,
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # Nanoseconds overflow after the year 2262
    )


def _find_range_index(schema: pa.Schema, row_count: int) -> dict[str, pd.RangeIndex]:
    """Return `{name: index}` for a non-default RangeIndex in the pandas metadata, or else {}."""
    match schema.pandas_metadata:
        case {"index_columns": [{"name": name, "start": start, "stop": stop, "step": step}]}:
            index = pd.RangeIndex(start, stop, step)
            is_default = name is None and index.equals(pd.RangeIndex(row_count))
            name = str(name or "index")
            # The metadata is stale if the table was filtered after its conversion.
            if len(index) == row_count and not is_default and name not in schema.names:
                return {name: index}
    return {}


def _convert_frame(data: Any) -> pa.Table:
    """Convert a pandas, polars or Arrow table to Arrow. A non-default index becomes a column."""
    if not hasattr(data, "__arrow_c_stream__"):
        raise InputError(
            f"`data` is a {type(data).__name__}, but must be a path or a pandas, polars or Arrow "
            "table."
        )
    if not isinstance(data, pd.DataFrame):
        return pa.table(data)

    is_default = data.index.names == [None] and data.index.equals(pd.RangeIndex(len(data)))
    if not is_default and not set(data.index.names) <= set(data.columns):
        data = data.reset_index(allow_duplicates=True)
    labels = (label if isinstance(label, tuple) else [label] for label in data.columns)
    names = [" ".join(map(str, levels)) for levels in labels]
    return pa.table([_convert_series(series) for _, series in data.items()], names)


def _convert_series(series: pd.Series) -> pa.Array:
    """Convert a pandas column to Arrow, as strings if its objects have mixed types."""
    try:
        return pa.array(series)
    except pa.ArrowException, OverflowError, TypeError:  # Objects of mixed types
        return _format_objects(series)


def _convert_column(column: pa.Array) -> pa.Array:
    """Convert an Arrow column to integers, float64, decimals, local timestamps or strings.

    A duration becomes a number of days.
    """
    dtype = column.type
    if pa.types.is_integer(dtype) or pa.types.is_float64(dtype) or pa.types.is_decimal(dtype):
        return column
    if pa.types.is_floating(dtype):
        return column.cast(STRING).cast(pa.float64())  # So that float32 0.1 stays 0.1
    if pa.types.is_timestamp(dtype):
        return pc.local_timestamp(column).cast(pa.timestamp("us"), safe=False)
    if pa.types.is_dictionary(dtype):
        return _convert_column(column.dictionary).take(column.indices)
    if pa.types.is_duration(dtype):
        return pa.array(column.to_pandas() / pd.Timedelta(days=1))
    if isinstance(dtype, pa.ExtensionType):  # Such as pandas' periods
        return _format_objects(pa.table([column], ["values"]).to_pandas()["values"])
    if not isinstance(dtype, pa.BaseExtensionType):
        with suppress(pa.ArrowException):
            return replace_empty_with_null(column.cast(STRING))
    return _format_objects(column.to_pylist())  # UUIDs, nested types and opaque binary data


def _format_objects(values: Iterable[object]) -> pa.Array:
    """Convert Python objects to an Arrow string array, with null for missing values."""
    strings = pd.Series(values, dtype=object).map(format_value, na_action="ignore")
    return pa.array(strings.astype("str"), STRING)
