"""Grouping rows into blocks, and excluding the rows that are not data."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seglib.data.reading.raw import RawTable, RowTable
from seglib.data.reading.strings import (
    STRING,
    cast_to_strings,
    match_regex,
    may_contain_any,
    strip_whitespace,
)
from seglib.data.reading.subtotals import (
    TOTAL_TOLERANCE,
    are_subtotals,
    mask_subtotal_labels,
    parse_both_formats,
)
from seglib.errors import InputError

BLOCK_BYTES = 1 << 25
_FOOTER_ROW_COUNT = 100  # The last block has at least this many rows, so it contains the footer
_MAX_NOTES_PER_TABLE = 10
_MAX_NOTE_LENGTH = 80
_MIN_TERM_COUNT = 10  # With fewer terms, a customer could equal the sum by coincidence
_TOTAL_LABEL = r"(?i)^\s*((grand |sub-?)?totals?|sum|summe|gesamt|[合总總小][计計])\s*[:：]?$"
_MEAN_LABEL = r"(?i)(average|mean|平均值?)[:：]?"


@dataclass
class Block:
    """Untyped rows, with their row numbers in the file."""

    row_numbers: np.ndarray
    fields: pa.Table

    def __len__(self) -> int:
        return len(self.fields)

    def __getitem__(self, indices: slice | np.ndarray) -> Block:
        """Return the rows at the positions `indices`, with their row numbers in the file."""
        fields = self.fields[indices] if isinstance(indices, slice) else self.fields.take(indices)
        return Block(self.row_numbers[indices], fields)

    def get_row(self, index: int) -> list[str]:
        """Return the fields of one row as stripped strings."""
        columns = self.fields.slice(index, 1).columns
        return [(cast_to_strings(column)[0].as_py() or "").strip() for column in columns]


def concatenate_blocks(blocks: Sequence[Block]) -> Block:
    """Stack blocks of table rows vertically, keeping their row numbers."""
    row_numbers = np.concatenate([block.row_numbers for block in blocks])
    return Block(row_numbers, pa.concat_tables([block.fields for block in blocks]))


def iter_blocks(table: RawTable) -> Iterator[Block]:
    """Yield the unparsed data rows of `table`, in blocks of about 32 MB.

    Empty rows, repeated headers, subtotals, and trailing totals and footnotes are excluded, and
    recorded in `table.notes`.
    """
    batches = filter(len, _iter_batches(table))
    block = next(batches, None)
    if block is None:
        raise InputError(f"{table.name} has no rows below its header.")

    for batch in batches:
        if block.fields.get_total_buffer_size() > BLOCK_BYTES and len(block) > _FOOTER_ROW_COUNT:
            yield block[:-_FOOTER_ROW_COUNT]
            block = block[-_FOOTER_ROW_COUNT:]
        block = concatenate_blocks([block, batch])

    while isinstance(table, RowTable) and len(block) > 1:
        reason = _classify_last_row(table, block)
        if reason is None:
            break
        _record_exclusion(table, block, len(block) - 1, reason)
        block = block[:-1]
    yield block


def _iter_batches(table: RawTable) -> Iterator[Block]:
    """Yield batches of raw rows with their row numbers, including a final total or footnote.

    Empty rows, repeated headers and subtotals are dropped from text files and workbooks.
    """
    row_number = table.header_row + 1
    label_columns: set[str] = set()
    for fields in table.iter_tables(BLOCK_BYTES):
        batch = Block(np.arange(len(fields)) + row_number, fields)
        if isinstance(table, RowTable):
            batch = _drop_subtotals(table, _drop_empty_rows(table, batch), label_columns)
        yield batch
        row_number += len(fields)


def _drop_subtotals(table: RawTable, block: Block, label_columns: set[str]) -> Block:
    """Drop the rows that are labeled as subtotals, if they are sums of the rows above them.

    `label_columns` has the columns in which earlier blocks had such labels, and is updated. Up to
    ten of the rows are recorded in `table.notes`.
    """
    for name in table.column_names:
        is_labeled = mask_subtotal_labels(block.fields[name])
        if is_labeled.any() and (name in label_columns or are_subtotals(block.fields, is_labeled)):
            label_columns.add(name)
            for index in np.flatnonzero(is_labeled)[:_MAX_NOTES_PER_TABLE]:
                _record_exclusion(table, block, index, "totals")
            block = block[np.flatnonzero(~is_labeled)]
    return block


def _drop_empty_rows(table: RawTable, block: Block) -> Block:
    """Drop the rows in which every field is missing or repeats its column's name.

    Up to ten of them are recorded in `table.notes`.
    """
    candidates = np.arange(len(block))
    for name, column in zip(table.header, block.fields.columns, strict=True):
        fields = strip_whitespace(
            column.take(candidates) if len(candidates) < len(block) else column
        )
        markers = [marker.strip() for marker in (name, "-", *(table.options.missing or ()))]
        if may_contain_any(fields, markers):
            is_empty = pc.is_in(fields, pa.array([None, *markers], STRING))
        else:
            is_empty = fields.is_null()
        candidates = candidates[is_empty.to_numpy()]
        if not len(candidates):
            return block

    for index in candidates[:_MAX_NOTES_PER_TABLE]:
        _record_exclusion(table, block, index, "column names or missing values")
    return block[np.delete(np.arange(len(block)), candidates)]


def _classify_last_row(table: RawTable, block: Block) -> str | None:
    """Return "footnote" or "totals" for the last row of `block`, or None if it is data.

    A footnote is a lone phrase, or is labeled as an average. Totals are recognized by a value that
    equals the sum of its column, which may take a pass over the whole `table`.
    """
    row = block.get_row(len(block) - 1)
    row_number = block.row_numbers[-1]
    label, *other_values = filter(None, row)
    is_single_phrase = len(row) > 2 and not other_values and re.search(r"[\s:：`]", row[0])
    if is_single_phrase or re.fullmatch(_MEAN_LABEL, row[0]):
        return "footnote"

    has_total_label = re.fullmatch(_TOTAL_LABEL, label)
    min_term_count = 1 if has_total_label or not row[0] else _MIN_TERM_COUNT
    totals = parse_both_formats([pa.array(row, STRING)])
    column_indices = np.flatnonzero((np.abs(totals) > 0).any(axis=0))
    totals = totals[:, column_indices]

    def sum_columns(blocks: Iterable[Block]) -> np.ndarray:
        """Sum each numeric column of `blocks`, to check whether the table's last row has totals.

        The result has a row for each decimal separator, "." and ",". The last row and subtotals are
        skipped. A sum of fewer than `min_term_count` nonzero terms is NaN.
        """
        sums = np.zeros(totals.shape)
        term_counts = np.zeros(totals.shape)
        for other in blocks:
            is_term = (other.row_numbers < row_number) & ~match_regex(other.fields[0], _TOTAL_LABEL)
            fields = other.fields.filter(is_term)
            chunks = [chunk for index in column_indices for chunk in fields[int(index)].chunks]
            terms = parse_both_formats(chunks).reshape(*totals.shape, len(fields))
            sums += np.nansum(terms, axis=2)
            term_counts += (np.abs(terms) > 0).sum(axis=2)
        return np.where(term_counts >= min_term_count, sums, np.nan)

    # An ordinary row is smaller than the sum of its neighbors, which saves a pass over the file.
    partial_sums = sum_columns([block[-_FOOTER_ROW_COUNT:]])
    is_large = np.abs(totals) >= (1 - TOTAL_TOLERANCE) * np.abs(partial_sums)
    if not has_total_label and not is_large.any():
        return None
    sums = sum_columns(_iter_batches(table))
    if np.isclose(totals, sums, rtol=TOTAL_TOLERANCE).any() or np.isnan(sums).all():
        return "totals"

    if has_total_label:
        table.warnings["total"] = (
            f"Row {row_number} is labeled {label}, but is kept as data, since none of its values "
            "is the sum of the rows above."
        )
    return None


def _record_exclusion(table: RawTable, block: Block, index: int, reason: str) -> None:
    """Note in `table.notes` that row `index` of `block` was excluded, with `reason` and content.

    An empty row is not noted.
    """
    content = ", ".join(filter(None, block.get_row(index)))
    if content:
        label = f"Row {block.row_numbers[index]} excluded: {reason}"
        table.notes[label] = content[:_MAX_NOTE_LENGTH]
