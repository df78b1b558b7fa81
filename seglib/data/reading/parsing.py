"""Locale-independent parsing of numbers and dates.

Each parser returns its result under both formats that a string could be in, and leaves the choice
to the caller.
"""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from seglib.data.reading.strings import FLOAT_MARKER, STRING, match_regex, normalize_strings

type Format = str | bool | None  # A value of `decimal` or `day_first`, or None for other types
type Candidates = dict[Format, Any]  # The array of parsed values under each format

NULL_MARKERS = [
    *["na", "n/a", "n.a.", "nan", "nat", "null", "none", "<na>", "\\n"],
    *["-", "--", "–", "—", "?", "."],
]
PLACEHOLDER_YEAR = 1900  # strptime's year for a month that has none

CURRENCY = r"(?:US|HK|NT|R|A|C)?\$|[€£¥₹₩₽]|USD|EUR|GBP|CNY|RMB|JPY|CHF|元|円"
CHINESE_UNIT = "次|天|岁|公里|分钟|个月"
PLAIN_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
AMBIGUOUS_POINT = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"  # A decimal point or a thousands separator
_FORMATTED_NUMBER = (
    rf"^(?P<outer_sign>[(+-]?) ?(?P<prefix>(?:{CURRENCY})?) ?(?P<inner_sign>[(+-]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,'’ ]*\d)?[.,]?)(?P<exponent>(?:[eE][+-]?\d+)?)"
    rf"(?P<suffix> ?(?:{CURRENCY}|%|{CHINESE_UNIT})| [A-Za-z]{{1,8}}|)(?P<trailing_sign>[)-]?)$"
)
# By decimal separator: the thousands separators, and the valid digits. 1,23,456 is Indian grouping.
_DIGIT_PATTERNS = frozendict(
    {
        ".": ("[,'’ ]", r"(\d*|[1-9]\d{0,2}([,'’ ]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?"),
        ",": ("[.'’ ]", r"(\d*|[1-9]\d{0,2}([.'’ ]\d{3})+)(,\d*)?"),
    }
)

_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_DATE_AND_TIME = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>.*?)"
    r"(?:,? *[ t](?P<prefix>[上下]午)? ?(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:[.,]\d+)?)? ?(?P<suffix>[ap]\.?m\.?)?"
    r" ?(?:z|utc|[a-z]{1,3}t)? ?(?:[+-]\d\d?(?::?\d\d)?)?)?$"
)
# These remove ordinal suffixes, abbreviate months, and separate the components by single spaces.
_DATE_SUBSTITUTIONS = (
    (r"^(\d\d?)(st|nd|rd|th)| (\d\d?)(st|nd|rd|th)", r" \1\3"),
    (rf"({_MONTH})(r?uary|ch|il|ust|t?ember|ober|[eyt])?", r" \1 "),
    (r"[\s/.,年月日-]+", " "),
)
_DATE_FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%d %m %y", "%d %b %Y", "%d %b %y", "%b %d %Y"),
    *("%Y %m", "%m %Y", "%b %Y", "%b %y"),
)
_YEAR_FIRST_FORMAT = "%y %m %d"
_MIN_YEAR_FIRST_FRACTION = 0.9  # Tolerates a few mistyped dates, which are then reported
_MAX_SERIES_MONTHS = 120  # Days 1 to 28 of one year's months would also form a longer series
_COMPACT_DATE = r"^((?:19|20)\d\d)(\d\d)(\d\d)?$"
_SERIAL_DATE = r"[2-7]\d{4}(\.\d+)?"  # A spreadsheet's days since 1899-12-30: 1954 to 2119
_SERIAL_UNIX_EPOCH = 25_569
_SECONDS_PER_DAY = 86_400
# From 1989 to 2033, in seconds, milliseconds, microseconds or nanoseconds.
_UNIX_TIME = r"^(1\d{9}|[6-9]\d{8})(?:\d{3}){0,3}(?:\.\d+)?$"


def parse_numbers(strings: pa.Array) -> tuple[Candidates, set[str]]:
    """Parse numbers with grouped digits, currencies, percent signs or accounting negatives.

    Returns
    -------
    candidates
        The values under each decimal separator. An invalid string gives NaN.
    units
        The currencies and suffixes that occur, with "" for a number that has none.
    """
    is_float = match_regex(strings, FLOAT_MARKER)
    strings = pc.replace_substring(normalize_strings(strings, "NFKC"), "−", "-")
    is_plain = match_regex(strings, PLAIN_NUMBER)
    point_values = _cast_to_finite(pc.if_else(is_plain, strings, None))
    comma_values = np.select(
        [is_float, match_regex(strings, AMBIGUOUS_POINT), match_regex(strings, r"\.")],
        [point_values, np.round(point_values * 1000), np.nan],
        point_values,
    )
    candidates: Candidates = {".": point_values, ",": comma_values}
    units = {""} if is_plain.any() else set()

    is_formatted = ~is_plain & match_regex(strings, _FORMATTED_NUMBER)
    if not is_formatted.any():
        return candidates, units

    parts = _extract_groups(strings.filter(is_formatted), _FORMATTED_NUMBER)
    signs = parts.outer_sign + parts.inner_sign + parts.trailing_sign
    factors = signs.map({"": 1, "+": 1, "-": -1, "()": -1})
    unit = (parts.prefix + parts.suffix).str.strip()
    exponent = parts.exponent.mask(unit == "%", "e-2")
    is_number = factors.notna() & ~unit.str.match(_MONTH, case=False)
    for decimal, (thousands, pattern) in _DIGIT_PATTERNS.items():
        is_valid = is_number & parts.digits.str.fullmatch(pattern)
        digits = parts.digits.str.replace(thousands, "", regex=True).str.replace(decimal, ".")
        literals = pa.array((digits + exponent).where(is_valid), STRING)
        candidates[decimal][is_formatted] = _cast_to_finite(literals) * factors
        units.update(unit[is_valid].unique())
    return candidates, units


def parse_dates(strings: pa.Array, declared_type: str | None = None) -> Candidates:
    """Parse date strings in both day/month orders, and return `{day_first: timestamps}`.

    An invalid string gives NaT, and a time zone is ignored. If `declared_type` is "date" or
    "month", then 20240131, spreadsheet serial numbers and Unix times are dates too. If it is
    "month", so is a month without a year.
    """
    strings = pc.utf8_lower(normalize_strings(strings.fill_null(""), "NFKC"))
    parts = _extract_groups(strings, _DATE_AND_TIME).fillna("")
    time_of_day = _parse_time_of_day(parts)
    codes, date_strings = pd.factorize(parts.date)

    numeric_dates = np.full(len(date_strings), "NaT", "M8[us]")
    if declared_type:
        numeric_dates[:] = _parse_numeric_dates(date_strings)
        date_strings = date_strings.str.replace(_COMPACT_DATE, r"\1 \2 \3", regex=True)
    for pattern, replacement in _DATE_SUBSTITUTIONS:
        date_strings = date_strings.str.replace(pattern, replacement, regex=True).str.strip()

    formats = _choose_date_formats(date_strings)
    if declared_type == "month":
        formats += ["%b", "%m"]

    candidates: Candidates = {}
    for day_first in (True, False):
        dates = numeric_dates.copy()
        for date_format in formats:
            is_unparsed = np.isnat(dates)
            if is_unparsed.any():
                dates[is_unparsed] = pd.to_datetime(
                    date_strings[is_unparsed],
                    format=date_format if day_first else date_format.replace("%d %m", "%m %d"),
                    errors="coerce",
                )
        candidates[day_first] = dates[codes] + time_of_day
    return candidates


def _parse_time_of_day(parts: pd.DataFrame) -> np.ndarray:
    """Return the time since midnight, from string columns of hour, minute, second and AM/PM."""
    hour, minute, second = (
        _cast_to_finite(pa.array("0" + parts[unit])) for unit in ("hour", "minute", "second")
    )
    meridiem = parts.prefix + parts.suffix
    hour = np.where(meridiem == "", hour, hour % 12)
    hour[meridiem.str.match("p|下")] += 12
    return (hour * 3600 + minute * 60 + second).astype("m8[s]")


def _parse_numeric_dates(strings: pd.Index) -> np.ndarray:
    """Parse spreadsheet serial numbers and Unix times, to the second. Others give NaT."""
    serial_days = strings.where(strings.str.fullmatch(_SERIAL_DATE)).astype(float)
    serial_seconds = np.round((serial_days - _SERIAL_UNIX_EPOCH) * _SECONDS_PER_DAY)
    unix_times = strings.where(strings.str.match(_UNIX_TIME))
    unix_seconds = unix_times.str.replace(_UNIX_TIME, r"\1", regex=True).astype(float)
    return np.where(np.isnan(serial_seconds), unix_seconds, serial_seconds).astype("M8[s]")


def _choose_date_formats(strings: pd.Index) -> list[str]:
    """Return the `strptime` formats to try on the date `strings`, in order of priority.

    Dates such as "23 10 01" have the year first if they then form a daily or monthly series. If
    they are equally regular with the day first, as "24 01 15" and "24 02 15" are, the year-first
    format comes last. It then applies only under `day_first=False`, so the column is ambiguous.
    """
    short_dates = strings[strings.str.fullmatch(r"\d\d \d\d? \d\d?")]
    dates = pd.to_datetime(short_dates, format=_YEAR_FIRST_FORMAT, errors="coerce").dropna()
    if len(dates) <= _MIN_YEAR_FIRST_FRACTION * len(short_dates):
        return [*_DATE_FORMATS]

    year_count = dates.year.nunique()
    months = dates.to_period("M").asi8
    is_daily = {28, 29, 30} <= set(dates.day) and year_count < dates.day.nunique()
    is_monthly = np.ptp(months) + 1 == len(set(months)) == len(months) <= _MAX_SERIES_MONTHS
    spans_years = year_count > 1 and len(months) > 2
    is_aligned = dates.is_month_start.all() or dates.is_month_end.all()
    if is_daily or (is_monthly and (spans_years or is_aligned)):
        return [_YEAR_FIRST_FORMAT, *_DATE_FORMATS]
    if len(dates) > 1 and (is_monthly or year_count == 1):
        return [*_DATE_FORMATS, _YEAR_FIRST_FORMAT]
    return [*_DATE_FORMATS]


def _extract_groups(strings: pa.Array, pattern: str) -> pd.DataFrame:
    """Return a frame with one column for each named group of the regular expression `pattern`."""
    return pa.Table.from_struct_array(pc.extract_regex(strings, pattern)).to_pandas()


def _cast_to_finite(strings: pa.Array) -> np.ndarray:
    """Cast to float64, with NaN for nulls and overflows."""
    values = np.asarray(strings.cast(pa.float64()))
    return np.where(np.isfinite(values), values, np.nan)
