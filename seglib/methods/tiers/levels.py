"""Discretization of each column into levels 1…n by one-dimensional K-means."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin

from seglib.methods.columns import as_finite_floats, is_dataframe
from seglib.methods.constraints import PositiveInteger
from seglib.methods.estimator import Encoder, EstimatorState, SerializableEstimator
from seglib.methods.inputs import (
    resolve_columns,
    set_feature_names,
    validate_fit_input,
    validate_predict_input,
)
from seglib.methods.quantile_bins import assign_levels
from seglib.methods.threads import map_in_threads
from seglib.methods.tiers.k_means import compute_optimal_thresholds
from seglib.methods.tiers.published import compute_lloyd_thresholds


@dataclass(repr=False, eq=False)
class KMeansLevels(OneToOneFeatureMixin, Encoder, SerializableEstimator):
    """Discretize each numeric column into levels 1…n by one-dimensional K-means.

    A level is a right-closed interval between two thresholds, and the outer levels are unbounded.
    Missing values are ignored in `fit` and stay NaN, so a column that has any is output as floats.

    Parameters
    ----------
    n_levels : int
        The maximum number of levels per column.
    method : {"exact", "lloyd"}
        "exact" finds the global optimum, in which an extreme outlier gets a separate level.
        "lloyd" is the paper's method: Lloyd's algorithm from thresholds at 1/n, 2/n… of the
        maximum. It can converge to a local optimum or lose a level.
    cuts : dict, optional
        Fixed, strictly increasing thresholds by column. The other columns are fitted.
    n_jobs : int, optional
        The number of threads. Each fits one column at a time.

    Attributes
    ----------
    cuts_ : dict
        Each column's thresholds. A fitted one is about midway between the two adjacent values.
    n_levels_ : dict
        Each column's number of levels.
    notes_ : list of str
        A sentence for each fitted column that has fewer than `n_levels` levels.
    table_ : DataFrame
        One row per column and level: attribute, level, above, up_to, customers. `to_dict` omits it.

    Examples
    --------
    >>> KMeansLevels(3).fit_transform([[1], [2], [10], [11], [50]]).ravel().tolist()
    [1, 1, 2, 2, 3]
    """

    n_levels: PositiveInteger = 3
    _: KW_ONLY
    method: Literal["exact", "lloyd"] = "exact"
    cuts: Mapping[str, Sequence[float]] | Mapping[int, Sequence[float]] | None = None
    n_jobs: int | None = None

    _input_tags: ClassVar = ("allow_nan",)
    _published_parameters: ClassVar = {"method": "lloyd"}

    class State(EstimatorState):
        columns: list[str] | list[int] | None = None
        n_levels: int
        method: str
        cuts: dict[str, list[float]]
        notes: list[str]

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Compute each column's bin thresholds by one-dimensional K-means. `y` is ignored."""
        frame = validate_fit_input(self, X)
        fixed_names = resolve_columns("cuts", self.cuts, frame)
        fixed_thresholds = dict(zip(fixed_names, (self.cuts or {}).values(), strict=True))
        observed = {}
        for name in frame:
            values = as_finite_floats(frame[name])
            observed[name] = values[~np.isnan(values)]

        def compute_thresholds(name: str) -> np.ndarray:
            """Return the bin edges of column `name`: those given in `cuts`, or else by K-means."""
            if name in fixed_thresholds:
                return validate_thresholds(name, fixed_thresholds[name])
            if self.method == "lloyd" and len(observed[name]):
                return compute_lloyd_thresholds(observed[name], self.n_levels)
            return compute_optimal_thresholds(observed[name], self.n_levels)

        fitted = map_in_threads(compute_thresholds, observed, self.n_jobs)
        self.cuts_ = dict(zip(observed, fitted, strict=True))
        self.notes_ = [
            f"{name} has {n_levels} of the {self.n_levels} requested levels."
            for name, n_levels in self.n_levels_.items()
            if n_levels < self.n_levels and name not in fixed_thresholds
        ]

        rows = []
        for name, thresholds in self.cuts_.items():
            cumulative = [np.count_nonzero(observed[name] <= edge) for edge in thresholds]
            counts = np.diff([0, *cumulative, len(observed[name])])
            edges = [np.nan, *thresholds, np.nan]
            for level, count in enumerate(counts, start=1):
                rows.append((name, level, edges[level - 1], edges[level], count))
        self.table_ = pd.DataFrame(
            rows, columns=["attribute", "level", "above", "up_to", "customers"]
        )
        return self

    @property
    def n_levels_(self) -> dict[str, int]:
        """The number of bins of each column, by name."""
        return {name: len(thresholds) + 1 for name, thresholds in self.cuts_.items()}

    def transform(self, X: ArrayLike) -> pd.DataFrame | np.ndarray:
        """Return each value's bin number, from 1, or NaN if missing. A DataFrame stays one."""
        frame = validate_predict_input(self, X)
        levels = {
            name: assign_levels(as_finite_floats(frame[name]), self.cuts_[name]) for name in frame
        }
        table = pd.DataFrame(levels, index=frame.index, copy=False)
        return table if is_dataframe(X) else table.to_numpy(copy=True)

    def _dump_state(self) -> dict[str, object]:
        """Return the fitted bin thresholds, their settings and the notes, for serialization."""
        return {
            "n_levels": self.n_levels,
            "method": self.method,
            "cuts": self.cuts_,
            "notes": self.notes_,
        }

    def _load_state(self, state: State) -> None:
        """Restore the settings, bin thresholds and notes from the deserialized `state`."""
        self.set_params(n_levels=state.n_levels, method=state.method)
        if not state.columns:  # Model format 1 does not store them.
            set_feature_names(self, list(state.cuts))
        self.cuts_ = {name: validate_thresholds(name, cuts) for name, cuts in state.cuts.items()}
        self.notes_ = state.notes


def validate_thresholds(name: str, thresholds: Sequence[float]) -> np.ndarray:
    """Return the bin edges `thresholds` as a float array, if finite and strictly increasing.

    Otherwise raise a ValueError that cites `name`, their column or field.
    """
    values = pd.to_numeric(pd.Series(thresholds, dtype=object), errors="coerce").to_numpy(float)
    if not np.isfinite(values).all() or (np.diff(values) <= 0).any():
        raise ValueError(
            f"The cuts of {name!r} must be finite, strictly increasing numbers, got {thresholds!r}."
        )
    return values
