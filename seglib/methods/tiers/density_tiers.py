"""Ordered customer tiers, from customer value or from columns that are correlated with it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin

from seglib.methods.columns import as_finite_floats
from seglib.methods.constraints import PositiveInteger
from seglib.methods.estimator import EstimatorState, SerializableEstimator
from seglib.methods.inputs import (
    apply_feature_names,
    as_target,
    get_feature_names,
    resolve_columns,
    validate_fit_input,
    validate_predict_input,
)
from seglib.methods.quantile_bins import assign_bins
from seglib.methods.readings import select_reading
from seglib.methods.tiers.density import compute_value_thresholds, find_density_valleys
from seglib.methods.tiers.k_means import compute_optimal_thresholds
from seglib.methods.tiers.levels import validate_thresholds
from seglib.methods.tiers.published import READINGS
from seglib.methods.tiers.scales import Scale, fit_scales
lazy from seglib.methods.tiers.level_dbscan import LevelDBSCAN


@dataclass(repr=False, eq=False)
class DensityTiers(ClusterMixin, SerializableEstimator):
    """Assign every customer to one of `n_tiers` ordered tiers, numbered from 0 (lowest).

    Tiers are intervals of `value` if it is set, and otherwise of the overall level. That is a
    weighted mean of the columns, each soft-clipped beyond its 1st and 99th percentiles,
    standardized, and signed so that higher is better. The mean skips missing values, constant
    columns and duplicate columns.

    If the density has exactly `n_tiers` significant peaks, the thresholds are the valleys between
    them. Otherwise, the overall level is divided by exact K-means. A value is divided so that each
    tier has an equal share of its total, counted from the 1st to the 99th percentile, and any
    valleys replace the nearest of those thresholds.

    Parameters
    ----------
    n_tiers : int
        The number of tiers. There are fewer if the data has too few distinct values.
    value : str or list, optional
        The column of `X` that holds customer value, or several columns that sum to it. The overall
        level is then used only for customers whose value is missing. Their label is -1 if no
        column is correlated with the value.
    lower_is_better : list, optional
        The columns with a negative weight, such as days since the last purchase. By default, those
        that are negatively correlated with the value or `y` or, with neither, with most columns.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The tier of each training row.
    n_tiers_, n_peaks_ : int
        The number of tiers formed, and of significant density peaks.
    how_ : str
        A description of how the thresholds were chosen.
    cuts_, value_cuts_ : ndarray
        The thresholds on the overall level and on the value. Each is in the tier below it.
    weights_ : dict
        Each column's weight: negative if lower is better, and 0 if it is excluded. With a value or
        `y`, it is proportional to ρ² / (1 − ρ²) for the rank correlation ρ. With neither, its
        magnitude ranges from 0.25 to 1 with the column's correlation with the other columns.

    Notes
    -----
    Set `value` if it is known at prediction time, and otherwise pass it to `fit` as `y`. With
    neither, set `lower_is_better` if it applies to half of the columns.

    Tiers are ordinal: customers of equal value share a tier, however different their behavior.
    Tiers by `value` describe past value, and are not a forecast.

    Examples
    --------
    >>> trips = [1, 2, 9, 10, 40, 42]
    >>> X = pd.DataFrame({"trips": trips, "spend": [90, 100, 800, 900, 5000, 5200]})
    >>> DensityTiers(3).fit_predict(X).tolist()
    [0, 0, 1, 1, 2, 2]
    >>> new = pd.DataFrame({"trips": [1, 41], "spend": [6000, None]}, index=["Ann", "Bo"])
    >>> DensityTiers(3, value="spend").fit(X).place(new)
         segment  looks like
    Ann        3           1
    Bo         3           3
    """

    n_tiers: PositiveInteger = 3
    _: KW_ONLY
    value: str | int | Sequence[str | int] | None = None
    lower_is_better: Sequence[str | int] | None = None

    _input_tags: ClassVar = ("allow_nan",)
    _state_attributes: ClassVar = ("how", "n_peaks", "scales", "cuts", "value_cuts")

    class State(EstimatorState):
        n_tiers: int
        how: str
        n_peaks: int
        scales: dict[str, Scale]
        cuts: list[float]
        value_cuts: list[float] = []  # noqa: RUF012 (pydantic copies defaults)
        tie_breaks: list[list[float | None]]  # Empty except in model format 1.

    @classmethod
    def as_published(  # type: ignore[override]
        cls, reading: str | None = None, **parameters: Any
    ) -> LevelDBSCAN:
        """Create the paper's method: χ² feature selection, discretization, then DBSCAN.

        Parameters
        ----------
        reading : str, optional
            An interpretation of the paper, named in `published.READINGS`; by default the first.
        **parameters
            Parameters of `LevelDBSCAN`, which override the reading's.

        Notes
        -----
        The result is a `LevelDBSCAN`, which gives the labels of the airline notebook from the same
        features and target. DBSCAN determines the number of tiers. Among the paper's 62,988
        members, "as worded" finds one cluster. Of our repairs, "strict" finds two, and "points
        copied" and "flights copied" find three.

        Examples
        --------
        >>> DensityTiers.as_published("points copied").duplicate
        'BP_SUM'
        """
        return LevelDBSCAN(**select_reading(READINGS, reading, **parameters).settings)

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Find thresholds that split the rows of `X` into `n_tiers` ordered classes, the tiers.

        If the parameter `value` names columns, such as revenue, their sum is split at its density
        valleys or into equal shares of its total. Otherwise a weighted mean of the standardized
        columns is split, at its density valleys if it has `n_tiers` peaks and else by 1-D K-means.
        `y` only sets the weights of that mean, and is ignored if `value` is set.
        """
        frame = validate_fit_input(self, X)
        self._value_columns = resolve_columns("value", self.value, frame)
        value = self._sum_value_columns(frame)

        target = value  # All NaN without value columns, which no column is correlated with.
        if y is not None and not self._value_columns:
            target = as_finite_floats(as_target(y, len(frame)))
        lower_is_better = None
        if self.lower_is_better is not None:
            lower_is_better = resolve_columns("lower_is_better", self.lower_is_better, frame)
        self.scales_, excluded = fit_scales(
            frame.drop(columns=self._value_columns),
            target,
            lower_is_better,
            allow_unsupervised=not self._value_columns,
        )

        level = self.overall_level(frame)
        if self._value_columns:
            has_value = ~np.isnan(value)
            value = value[has_value]
            self.value_cuts_, self.n_peaks_ = compute_value_thresholds(value, self.n_tiers)
            # Choose thresholds on the overall level that give tiers of the same sizes.
            sizes = np.bincount(assign_bins(value, self.value_cuts_))
            self.cuts_ = np.sort(level[has_value])[sizes.cumsum()[:-1] - 1].round(4)
        else:
            self.value_cuts_ = np.zeros(0)
            self.cuts_ = find_density_valleys(level)
            self.n_peaks_ = len(self.cuts_) + 1
            if self.n_peaks_ != self.n_tiers:
                self.cuts_ = compute_optimal_thresholds(level, self.n_tiers)

        self._tie_breaks: list[list[float | None]] = []
        self.labels_ = self.predict(X)
        self.how_ = self._describe_fit(excluded)
        return self

    def fit_predict(self, X: ArrayLike, y: ArrayLike | None = None) -> np.ndarray:
        """Fit and return `labels_`. Unlike `ClusterMixin.fit_predict`, this passes `y` to `fit`."""
        return self.fit(X, y).labels_

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return each row's tier (its ordered class of customer value), from 0 for the lowest.

        If the parameter `value` is set, a row that has no usable data gets -1.
        """
        return self.place(X)["segment"].to_numpy() - 1

    def place(self, X: ArrayLike) -> pd.DataFrame:
        """Return a DataFrame whose `segment` is each row's tier of customer value, from 1 (lowest).

        If the parameter `value` names columns, such as revenue, their sum sets the tier where it is
        known, and `looks like` is the tier predicted from the other columns. Both are then 0 for a
        row without usable data. The index is that of `X`.
        """
        frame = apply_feature_names(self, X)
        level = self.overall_level(X)
        tiers = assign_bins(level, self.cuts_).astype(np.int64) + 1
        for tie_break in self._tie_breaks:
            tiers += self._compare_with_tie_break(frame, level, tie_break)
        if not self._value_columns:
            return pd.DataFrame({"segment": tiers}, frame.index)

        has_features = frame[list(self.scales_)].notna().any(axis=1)
        tiers = np.where(has_features, tiers, 0)
        value = self._sum_value_columns(frame)
        segments = np.where(np.isnan(value), tiers, assign_bins(value, self.value_cuts_) + 1)
        return pd.DataFrame({"segment": segments, "looks like": tiers}, frame.index)

    def overall_level(self, X: ArrayLike) -> np.ndarray:
        """Compute each row's composite score: the weighted mean of its standardized columns.

        Missing values are skipped. It is about 0 for an average customer, and 0 for an empty row.
        """
        frame = validate_predict_input(self, X, self.columns_used)
        weighted_sum = np.zeros(len(frame))
        total_weight = np.zeros(len(frame))
        for name, scale in self.scales_.items():
            centered = scale.normalize(as_finite_floats(frame[name])) - scale.centre
            is_observed = ~np.isnan(centered)
            weighted_sum += np.where(is_observed, centered * (scale.weight / scale.spread), 0)
            total_weight += abs(scale.weight) * is_observed
        # Rounding makes ties the same on every processor.
        return np.round(weighted_sum / np.where(total_weight > 0, total_weight, 1), 9)

    @property
    def columns_used(self) -> list[str]:
        """The columns that prediction requires: all those seen in `fit`, unless `value` is set.

        Then they are the other columns with a nonzero weight or, if none, the `value` columns.
        """
        if self._value_columns:
            return list(self.scales_) or self._value_columns
        return get_feature_names(self)

    @property
    def columns_optional(self) -> list[str]:
        """The columns named by `value`, such as revenue, which prediction uses if present."""
        return self._value_columns

    @property
    def n_tiers_(self) -> int:
        """The number of tiers (ordered customer classes) formed, which is at most `n_tiers`."""
        return 1 + len(self.cuts_) + len(self._tie_breaks)

    n_segments = n_tiers_

    @property
    def weights_(self) -> dict[str, float]:
        """Each column's weight in the composite score: negative if lower is better, 0 if unused."""
        return {
            name: self.scales_[name].weight if name in self.scales_ else 0.0
            for name in get_feature_names(self)
        }

    def _sum_value_columns(self, frame: pd.DataFrame) -> np.ndarray:
        """Sum each row's customer value columns, such as revenue, skipping missing values.

        A row without any is NaN. So are all rows if `value` is unset or `frame` lacks a column.
        """
        components = {}
        if set(self._value_columns) <= set(frame):
            components = {name: as_finite_floats(frame[name]) for name in self._value_columns}
        return pd.DataFrame(components, range(len(frame))).sum(axis=1, min_count=1).to_numpy(float)

    def _compare_with_tie_break(
        self, frame: pd.DataFrame, level: np.ndarray, tie_break: list[float | None]
    ) -> np.ndarray:
        """Return a mask of the rows at or above a tier boundary from a version 1 model.json.

        `tie_break` is the tier's lowest row: its composite score, then each column, negated if
        lower is better. Rows, whose scores are `level`, are compared with it lexicographically.
        """
        signed_columns = [
            as_finite_floats(frame[name]) * (-1 if weight < 0 else 1)
            for name, weight in self.weights_.items()
        ]
        keys = np.nan_to_num(np.column_stack([level, *signed_columns]), nan=-np.inf)
        bound = np.nan_to_num(np.array(tie_break, float), nan=-np.inf)
        first_difference = (keys != bound).argmax(axis=1)
        return keys[np.arange(len(keys)), first_difference] >= bound[first_difference]

    def _describe_fit(self, excluded: dict[str, str]) -> str:
        """Explain in prose how the tier thresholds were chosen, and why columns are `excluded`."""
        variable = " + ".join(self._value_columns) or "the overall level"
        peaks = "one density peak" if self.n_peaks_ == 1 else f"{self.n_peaks_} density peaks"
        text = f"The distribution of {variable} has {peaks}"

        uses_valleys = self.n_peaks_ > 1 if self._value_columns else self.n_peaks_ == self.n_tiers
        if self.n_tiers_ < self.n_tiers:
            text += (
                f" and few distinct values, so only {self.n_tiers_} of the {self.n_tiers} tiers "
                "were formed."
            )
        elif self.n_tiers > 1 and uses_valleys:
            text += ", and the valleys between them are used as tier thresholds."
            if self.n_peaks_ < self.n_tiers:
                text += " The other thresholds divide the total into similar shares."
        elif self._value_columns:
            text += (
                f", so it was divided into {self.n_tiers} tiers with similar shares of the total, "
                "after capping outliers."
            )
        else:
            text += f", so it was divided into {self.n_tiers} tiers by exact K-means."

        negative = [name for name, weight in self.weights_.items() if weight < 0]
        if negative:
            text += f" Lower values are better in {', '.join(negative)}."
        for name, reason in excluded.items():
            text += f" {name} is excluded because it {reason}."
        return text

    def _dump_state(self) -> dict[str, object]:
        """Return the fitted thresholds, column scales and fit description, for serialization."""
        return {"n_tiers": self.n_tiers, **super()._dump_state(), "tie_breaks": self._tie_breaks}

    def _load_state(self, state: State) -> None:
        """Restore the fitted attributes from `state`. Raise a ValueError if it is inconsistent."""
        super()._load_state(state)
        names = get_feature_names(self)
        self.n_tiers = state.n_tiers
        self.cuts_ = np.array(state.cuts)
        self.value_cuts_ = validate_thresholds("value_cuts", state.value_cuts)
        self._value_columns = resolve_columns("value", self.value, pd.DataFrame(columns=names))
        self._tie_breaks = state.tie_breaks

        n_value_cuts = len(state.cuts) if self._value_columns else 0
        if state.cuts != sorted(state.cuts) or len(state.value_cuts) != n_value_cuts:
            raise ValueError(
                f"`cuts` must be sorted and `value_cuts` must have {n_value_cuts} entries, "
                f"got {state.cuts} and {state.value_cuts}."
            )
        for name, scale in state.scales.items():
            if name not in names or scale.low >= scale.high:
                raise ValueError(
                    "Each entry of `scales` must be in `columns` and have low < high, "
                    f"got {name!r} with {scale}."
                )
