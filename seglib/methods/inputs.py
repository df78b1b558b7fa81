"""Validation of an estimator's `X` and `y`.

Columns are matched by name if `fit` received a pandas, polars or Arrow table, and by position
otherwise. Several messages contain phrases that scikit-learn's estimator checks require.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, column_or_1d

from seglib.methods.columns import (
    as_floats,
    as_frame,
    is_dataframe,
    require_columns,
    to_python_scalar,
)
from seglib.methods.constraints import validate_parameters

_MAX_MAGNITUDE = 1e150  # sums of squares of larger values overflow float64


def validate_estimator_parameters(estimator: BaseEstimator) -> None:
    """Validate the parameters against the annotations of the estimator's nearest seglib class.

    A user's subclass thus inherits the constraints, and its own annotations are not enforced.
    """
    owner = next(cls for cls in type(estimator).__mro__ if cls.__module__.startswith("seglib."))
    validate_parameters(owner, vars(estimator))


def validate_fit_input(estimator: BaseEstimator, X: ArrayLike) -> pd.DataFrame:
    """Prepare `estimator` for a new fit, and return `X` as a DataFrame.

    Validates the parameters, deletes the previous fit's attributes and records the feature names.
    Raises ValueError if `X` is empty. Its values are not checked.
    """
    validate_estimator_parameters(estimator)
    for name in list(vars(estimator)):
        if name.endswith("_"):
            delattr(estimator, name)

    frame = as_frame(X)
    if frame.empty:
        axis_name = "feature" if len(frame) else "sample"
        raise ValueError(
            f"X has 0 {axis_name}(s) (shape={frame.shape}) while a minimum of 1 is required."
        )

    set_feature_names(estimator, list(frame) if is_dataframe(X) else [], frame.shape[1])
    if isinstance(X, pd.DataFrame) and not all(isinstance(name, str) for name in X.columns):
        del estimator.feature_names_in_  # ColumnTransformer generates names for such a table
    return frame


def set_feature_names(estimator: BaseEstimator, names: Sequence[str], width: int = 0) -> None:
    """Set `n_features_in_` and, unless `names` is empty, `feature_names_in_` on `estimator`.

    `width` is the number of columns, which is needed only if they have no names.
    """
    estimator._input_names = list(names)
    estimator.n_features_in_ = width or len(names)
    if len(names):
        estimator.feature_names_in_ = np.array(names, dtype=object)


def get_input_names(estimator: BaseEstimator) -> list[str] | None:
    """Return the column names seen in `fit`, or None if `fit` received an array."""
    check_is_fitted(estimator)
    return list(getattr(estimator, "_input_names", ())) or None


def get_feature_names(estimator: BaseEstimator) -> list[str]:
    """Return the column names seen in `fit`, which are x0, x1, and so on for an array."""
    return get_input_names(estimator) or [f"x{i}" for i in range(estimator.n_features_in_)]


def apply_feature_names(estimator: BaseEstimator, X: ArrayLike) -> pd.DataFrame:
    """Return `X` as a DataFrame, naming its columns by position as in `fit` where needed.

    If both `X` and the training data have column names, `X` keeps its names, with no check for
    additional or missing columns. Otherwise a different column count raises a ValueError.
    """
    names = get_feature_names(estimator)
    frame = as_frame(X)
    if is_dataframe(X) and get_input_names(estimator):
        return frame
    if frame.shape[1] != len(names):
        raise ValueError(
            f"X has {frame.shape[1]} features, "
            f"but {type(estimator).__name__} is expecting {len(names)} features as input."
        )
    return frame.set_axis(names, axis=1)


def validate_predict_input(
    estimator: BaseEstimator, X: ArrayLike, names: Sequence[str] | None = None
) -> pd.DataFrame:
    """Return the columns `names` of `X` as a DataFrame; by default those seen in `fit`.

    Raise a ValueError if one is missing.
    """
    frame = apply_feature_names(estimator, X)
    names = get_feature_names(estimator) if names is None else list(names)
    require_columns(names, frame, "The fitted model")
    return frame[names]


def as_points(X: ArrayLike) -> np.ndarray:
    """Convert `X` to a float64 array of shape (n, d). A 1-D input is one column.

    Raises ValueError if `X` is empty, or has NaN or a magnitude of 1e150 or more.
    """
    if isinstance(X, pd.DataFrame | pd.Series):
        table = X
    else:
        table = as_frame(X) if is_dataframe(X) else np.asarray(X)
    if table.ndim not in (1, 2) or table.size == 0:
        raise ValueError(
            f"X must be a table with at least one row and one column; its shape is {table.shape}."
        )

    if isinstance(table, np.ndarray) and table.dtype.kind in "biuf":
        points = table.astype(np.float64, copy=False).reshape(len(table), -1)
    else:
        table = pd.DataFrame(table)
        points = np.array([as_floats(column) for _, column in table.items()]).T
    if points.min() > -_MAX_MAGNITUDE and points.max() < _MAX_MAGNITUDE:  # false with any NaN
        return points

    row, column = np.argwhere(~(np.abs(points) < _MAX_MAGNITUDE))[0].tolist()
    name = pd.DataFrame(table).columns[column]
    value = points[row, column]
    if np.isnan(value):
        raise ValueError(
            f"Column {name!r} is missing (NaN) in row {row}; impute the value or drop the row."
        )
    raise ValueError(
        f"Column {name!r} holds {value} in row {row}; values must lie within ±{_MAX_MAGNITUDE:g}."
    )


def resolve_columns(
    parameter: str, selection: str | int | Iterable[str | int] | None, frame: pd.DataFrame
) -> list[str]:
    """Convert `selection`, column names or positions, to a list of column names of `frame`.

    An integer is a column name if `frame` has such a column, and a position otherwise. An unknown
    column raises a ValueError that cites `parameter`.
    """
    if selection is None:
        return []
    keys = [selection] if isinstance(selection, str | int | np.integer) else selection
    by_position: dict[object, str] = dict(enumerate(frame.columns))
    names = [str(key) if str(key) in frame else by_position.get(key, str(key)) for key in keys]
    require_columns(names, frame, f"`{parameter}`")
    return names


def as_target(y: ArrayLike | None, n_rows: int, default_name: str = "y") -> pd.Series:
    """Convert `y` to a named Series of `n_rows` values, which match `X` by position."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    frame = pd.DataFrame(y if isinstance(y, pd.Series | pd.DataFrame | list) else np.asarray(y))
    if frame.shape != (n_rows, 1):
        raise ValueError(
            f"The target must be one column of {n_rows:,} rows like the table, not {frame.shape}."
        )
    name = frame.columns[0] if isinstance(y, pd.DataFrame) else getattr(y, "name", None)
    return frame.iloc[:, 0].rename(default_name if name is None else str(name))


def encode_class_labels(y: ArrayLike | None, n_rows: int) -> tuple[np.ndarray, np.ndarray, str]:
    """Label-encode `y`. Return each row's class index, the sorted classes and the target's name.

    Raises ValueError unless `y` has `n_rows` labels, none missing, that are all integers, all
    booleans or all strings.
    """
    target = as_target(y, n_rows, "class")
    if isinstance(y, np.ndarray) and y.ndim == 2:
        column_or_1d(y, warn=True)  # the warning that scikit-learn's classifiers give

    codes, labels = pd.factorize(target)
    n_missing = np.count_nonzero(codes < 0)
    if n_missing:
        raise ValueError(
            f"The target {target.name!r} is missing (NaN) in {n_missing:,} rows: drop those rows."
        )

    labels = np.asarray(labels, y.dtype if isinstance(y, np.ndarray) else None)
    for label in labels:
        if not isinstance(to_python_scalar(label), int | str) or labels.dtype.kind in "mM":
            raise ValueError(
                f"Unknown label type: the target {target.name!r} holds {label}. A class is a "
                "whole number or a string, not a continuous value, a date or an interval."
            )
    if labels.dtype == object and not all(isinstance(label, str) for label in labels):
        if len({type(to_python_scalar(label)) for label in labels}) > 1:
            raise ValueError(
                f"Unknown label type: the target {target.name!r} mixes types: "
                f"{labels[:5]}. All classes must have the same type."
            )
        labels = np.array(labels.tolist())

    classes, class_indices = np.unique(labels, return_inverse=True)
    return class_indices[codes], classes, str(target.name)


def check_classes(name: str, classes: Sequence[object], binary: bool) -> None:
    """Raise a ValueError if the target `name` has one class or, if `binary`, more than two."""
    if len(classes) == 1:
        raise ValueError(
            f"The target {name!r} has one class only, {classes[0]!r}: at least two are required."
        )
    if binary and len(classes) > 2:
        raise ValueError(
            f"Only binary classification is supported. The target {name!r} has {len(classes)} "
            f"classes, among them {classes[:3]}: use RoughSetTree, or merge classes."
        )


def get_class_index(name: str, label: object, classes: np.ndarray) -> int:
    """Return the index of `label` in `classes`, or raise ValueError citing parameter `name`."""
    labels = classes.tolist()
    if label not in labels:
        raise ValueError(f"`{name}` is {label!r}, but the target's classes are {labels}.")
    return labels.index(label)
