"""Detecting outlying dates and gaps among the days of a transaction log."""

import numpy as np

from seglib.errors import InputError

_MIN_DATED_ROWS = 50  # With fewer, long gaps between dates are normal
_MAX_OUTLIER_FRACTION = 0.01  # Of the rows, at either end of the period
_MAX_LATE_FRACTION = 0.1
_MAX_CLOSURE = np.timedelta64(60, "D")  # Late rows within this time may follow a seasonal closure
_MIN_OUTLIER_GAP_DAYS = 30  # Longer than a holiday closure
_MAX_GAP_RATIO = 3  # Of a gap at either end of the period to the longest gap within it
_MIN_TAIL_RATE = 0.1  # Of the regular rows per day; the first day after a week's closure exceeds it


def mask_valid_days(
    days: np.ndarray, row_counts: np.ndarray, trimmed_fraction: float = _MAX_OUTLIER_FRACTION
) -> np.ndarray:
    """Return a mask of the sorted `days` that are not outliers, given the rows on each day.

    An outlier is separated by an unusual gap from the bulk, which is what remains after trimming
    `trimmed_fraction` of the rows, and at least 3, from each end. A gap is unusual if it exceeds 30
    days and 3 times the longest gap in the bulk. Before the bulk, it must also exceed a quarter of
    its span, since the first months of a business are sparse. A sparse tail is outlying too. With
    under 50 rows, every day is valid.
    """
    n_rows = row_counts.sum()
    if n_rows < _MIN_DATED_ROWS:
        return np.ones(len(days), bool)
    n_trimmed = max(3, trimmed_fraction * n_rows)
    start, end = np.searchsorted(row_counts.cumsum(), [n_trimmed + 1, n_rows - n_trimmed])

    gaps = np.diff(days).astype(int)
    longest_gap = gaps[start:end].max(initial=0)
    max_gaps = np.full(len(gaps), max(_MIN_OUTLIER_GAP_DAYS, longest_gap * _MAX_GAP_RATIO))
    max_gaps[:start] = max_gaps[:start].clip(gaps[start:end].sum() // 4)
    runs = np.r_[0, np.cumsum(gaps > max_gaps)]
    return (runs == runs[start]) & (days <= _find_last_regular_day(days, row_counts, start, end))


def check_late_days(days: np.ndarray, row_counts: np.ndarray, is_training: bool) -> None:
    """Raise an InputError if up to 10% of the rows follow an unusual gap, or form a sparse tail.

    They are too many to exclude unasked, but would make all other customers seem inactive. The
    message names an option of training or of scoring, according to `is_training`.
    """
    last_day = days[mask_valid_days(days, row_counts, _MAX_LATE_FRACTION)][-1]
    if days[-1] - last_day <= _MAX_CLOSURE:
        return
    cause = (
        f"Regular activity ends on {last_day}, but {row_counts[days > last_day].sum():,} rows are "
        f"dated up to {days[-1]}."
    )
    if is_training:
        raise InputError(f"{cause} Set `as_of` to the last valid date.", as_of=str(last_day))
    raise InputError(f"{cause} Remove them or, if their dates are right, set `skip_validation`.")


def describe_gap(days: np.ndarray, row_counts: np.ndarray) -> list[str]:
    """Return a warning of the longest gap if it exceeds 30 days and 3 times every other gap."""
    gaps = np.diff(days).astype(int)
    if row_counts.sum() < _MIN_DATED_ROWS or len(gaps) < 2:
        return []
    index = gaps.argmax()
    if gaps[index] <= max(_MIN_OUTLIER_GAP_DAYS, _MAX_GAP_RATIO * np.delete(gaps, index).max()):
        return []
    return [
        f"There is no transaction between {days[index]} and {days[index + 1]}. If rows are "
        "missing, customers seem less active than they are."
    ]


def _find_last_regular_day(
    days: np.ndarray, row_counts: np.ndarray, start: int, end: int
) -> np.datetime64:
    """Return the day after which rows are too sparse to be regular activity, or else the last day.

    A few pre-orders or mistyped dates would make every customer seem inactive until then. The bulk
    of the rows is from `days[start]` to `days[end]`, and its last quarter gives the regular rate.
    A tail is sparse if it has under 10% of that rate, and is over 3 times as long as any gap there.
    """
    recent = days.searchsorted(days[end] - (days[end] - days[start]) // 4)
    gaps = np.diff(days[max(start, recent - 1) : end + 1]).astype(int)
    rate = row_counts[recent : end + 1].sum() / max(gaps.sum(), 1)

    tail_days = (days[-1] - days[end:]).astype(int)
    tail_counts = row_counts[end:].sum() - row_counts[end:].cumsum()
    shortfalls = _MIN_TAIL_RATE * rate * tail_days - tail_counts
    shortfalls[tail_days <= _MAX_GAP_RATIO * gaps.max(initial=1)] = 0
    return days[end + shortfalls.argmax()] if shortfalls.max() > 0 else days[-1]
