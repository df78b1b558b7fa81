"""Detecting the subtotal rows that a spreadsheet inserts below each group of rows."""

import numpy as np
import pyarrow as pa

from seglib.data.reading.parsing import parse_numbers
from seglib.data.reading.strings import STRING, match_regex, may_contain_any, strip_whitespace

TOTAL_TOLERANCE = 1e-4  # Relative; allows for rounded terms
_SUBTOTAL_LABEL = (
    r"(?i)^\s*(sub-?)?total\b|(\b(sub-?)?total|ergebnis|summe|[合总總小][计計]|汇总|匯總)\W*$"
)
_LABEL_FRAGMENTS = ("otal", "OTAL", "rgebnis", "umme", "计", "計", "汇总", "匯總")
_MAX_CHECKED_ROWS = 10  # Bounds the work where a product has a name such as "Care Total"
_MIN_SUBTOTALS = 2  # One row could equal a sum by coincidence


def mask_subtotal_labels(column: pa.ChunkedArray) -> np.ndarray:
    """Return a mask of the strings such as "North Total", "Subtotal" or "Total for March"."""
    if not may_contain_any(column, _LABEL_FRAGMENTS):
        return np.zeros(len(column), bool)
    return match_regex(column, _SUBTOTAL_LABEL)


def are_subtotals(fields: pa.Table, is_labeled: np.ndarray) -> bool:
    """Return whether the rows of `fields` in the mask `is_labeled` are sums of the rows above.

    In some column, at least two and half of the first ten must equal the sum of the unlabeled rows
    since an earlier labeled row, or since the start. That includes nested and grand totals.
    """
    indices = np.flatnonzero(is_labeled)[:_MAX_CHECKED_ROWS]
    if len(indices) < _MIN_SUBTOTALS:
        return False

    row_count = indices[-1] + 1
    for column in fields[:row_count].columns:
        for values in np.nan_to_num(parse_both_formats(column.chunks)):
            cumulative = np.where(is_labeled[:row_count], 0, values).cumsum()[indices]
            sums = np.tril(cumulative[:, None] - np.r_[0, cumulative[:-1]])
            is_sum = np.isclose(values[indices, None], sums, rtol=TOTAL_TOLERANCE) & (sums != 0)
            if is_sum.any(axis=1).sum() >= max(_MIN_SUBTOTALS, len(indices) / 2):
                return True
    return False


def parse_both_formats(chunks: list[pa.Array]) -> np.ndarray:
    """Parse strings as numbers, once with "." and once with "," as the decimal separator.

    The result has shape (2, n_strings), with NaN for invalid strings.
    """
    strings = strip_whitespace(pa.chunked_array(chunks, STRING)).combine_chunks()
    candidates, _ = parse_numbers(strings)
    return np.array(list(candidates.values()))
