"""Conversion of tables to DataFrames, and of columns to numeric or categorical arrays."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import infer_dtype

Value = bool | int | float | str

# Results of `infer_dtype`.
_NUMERIC_TYPES = {"integer", "floating", "mixed-integer-float", "integer-na", "decimal"}
_TEMPORAL_TYPES = {"date", "datetime", "timedelta"}

_BOOLEAN_STRINGS = {"true": True, "false": False, "1": True, "0": False}
_MAX_EXACT_INTEGER = 2**53  # float64 has a 53-bit significand


class Categories(NamedTuple):
    """A categorical column. `codes` index the sorted `values`, and -1 is a missing value."""

    codes: np.ndarray
    values: list[Value]


def is_dataframe(X: object) -> bool:
    """Return whether `X` is a table with named columns: pandas, polars or Arrow."""
    return hasattr(X, "__arrow_c_stream__") and hasattr(X, "columns")


def as_frame(X: ArrayLike) -> pd.DataFrame:
    """Convert `X` to a pandas DataFrame with unique string column names.

    A pandas, polars or Arrow table keeps its column names, and a pandas one also its index. The
    columns of an array are named x0, x1, and so on.
    """
    if is_dataframe(X):
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame.from_arrow(X)
        names = pd.Index([str(name) for name in frame.columns])
        if names.has_duplicates:
            raise ValueError(f"Column {names[names.duplicated()][0]!r} appears more than once.")
        return frame.set_axis(names, axis=1)

    if hasattr(X, "toarray"):
        raise ValueError("X is sparse, and sparse input is not supported: pass X.toarray().")
    # Without dtype=object, numpy converts a list that mixes numbers and strings to strings.
    is_list = isinstance(X, list | tuple)
    array = np.asarray(X, dtype=object if is_list else None)
    if array.ndim != 2:
        raise ValueError(f"X has shape {array.shape}. Reshape your data to (n_rows, n_columns).")
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported, in X.")
    frame = pd.DataFrame(array, copy=False).add_prefix("x")
    return frame.infer_objects() if is_list else frame


@lru_cache(maxsize=4_096)  # Role inference normalizes each column name many times.
def normalize_name(name: str) -> str:
    """Return a key that ignores letter case, character width, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def require_columns(names: Sequence[str], frame: pd.DataFrame, required_by: str) -> None:
    """Raise a ValueError if `frame` lacks any of the columns `names`.

    `required_by` is the subject of the message, such as "The fitted model".
    """
    missing = [repr(name) for name in names if name not in frame.columns]
    if missing:
        raise ValueError(
            f"{required_by} names the column {', '.join(missing)}, which the table lacks."
        )


def is_categorical(column: pd.Series) -> bool:
    """Return whether `column` is a pandas categorical, or has non-numeric, non-temporal objects."""
    return (
        column.dtype.kind in "OSU"
        and infer_dtype(column) not in _NUMERIC_TYPES
        and not is_temporal(column)
    )


def is_temporal(column: pd.Series) -> bool:
    """Return whether `column` has dates or durations, as a numpy dtype or as Python objects."""
    return column.dtype.kind in "mM" or (
        column.dtype == object and infer_dtype(column) in _TEMPORAL_TYPES
    )


def encode_column(column: pd.Series) -> np.ndarray | Categories:
    """Convert a boolean or categorical column to codes and values, and any other to numbers."""
    if column.dtype.kind == "b" or is_categorical(column):
        return as_categories(column)
    return as_numbers(column)


def as_floats(column: pd.Series) -> np.ndarray:
    """Convert `column` to float64, with NaN for missing values. Errors name the column."""
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in column {column.name!r}.")
    if is_temporal(column):
        raise ValueError(
            f"Column {column.name!r} must hold numbers, not dates or durations: "
            "convert it to a number of days, for example."
        )
    try:
        return column.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        raise error_type(f"Column {column.name!r} must hold numbers: {error}.") from error


def as_numbers(column: pd.Series) -> np.ndarray:
    """Convert `column` to float64 with NaN for missing values, but keep a numpy integer dtype."""
    is_integer = isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu"
    return np.ascontiguousarray(column.to_numpy() if is_integer else as_floats(column))


def as_finite_floats(column: pd.Series) -> np.ndarray:
    """Convert `column` to float64 with NaN for missing values. Infinity raises a ValueError."""
    values = np.ascontiguousarray(as_floats(column))
    if column.dtype.kind not in "iub" and np.isinf(values).any():
        raise ValueError(
            f"Column {column.name!r} holds infinity; values must be finite or missing."
        )
    return values


def as_categories(column: pd.Series, kind: type | None = None) -> Categories:
    """Factorize `column` into integer codes, -1 if missing, and the sorted values that they index.

    `kind` converts the values to `str` or `bool`. By default, a column of only booleans or only
    finite numbers keeps its values, and any other is converted to strings.
    """
    # Fast path without a Python loop, since an id column has as many values as rows.
    if isinstance(column.dtype, pd.StringDtype) and kind is not bool:
        codes, uniques = pd.factorize(column, sort=True)
        return Categories(codes, uniques.tolist())

    try:
        codes, uniques = pd.factorize(column)
    except TypeError:  # unhashable values, such as lists
        codes, uniques = pd.factorize(column.map(str, na_action="ignore"))
    values = [to_python_scalar(value) for value in uniques.tolist()]
    types = {type(value) for value in values}
    if kind is bool:
        values = [_parse_boolean(value, column.name) for value in values]
    elif kind is str or not (
        types == {bool} or (types <= {int, float} and np.isfinite(values).all())
    ):
        values = [str(value) for value in values]

    categories = sorted(set(values))
    indices = {value: index for index, value in enumerate(categories)}
    new_codes = [indices[value] for value in values]
    return Categories(np.array([*new_codes, -1])[codes], categories)


def _parse_boolean(value: Value, column_name: object) -> bool:
    """Convert true, false, 1 or 0, in any case, to a bool. Otherwise raise a ValueError."""
    try:
        return _BOOLEAN_STRINGS[str(value).lower()]
    except KeyError:
        raise ValueError(
            f"Column {column_name!r} should hold true or false, but holds {value!r}."
        ) from None


def to_python_scalar(value: Any) -> Any:
    """Convert a numpy scalar to a Python one, and an integral float such as 3.0 to an int.

    One missing value turns an integer column into floats, which must not change its categories.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer() and abs(value) < _MAX_EXACT_INTEGER:
        return int(value)
    return value
