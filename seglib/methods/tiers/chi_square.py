"""Feature selection by χ² against a target, with redundancy removal."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import chdtrc
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags

from seglib.methods.columns import is_dataframe
from seglib.methods.constraints import Fraction, IntegerAboveOne, PositiveInteger
from seglib.methods.estimator import Estimator
from seglib.methods.inputs import (
    as_target,
    get_feature_names,
    resolve_columns,
    validate_fit_input,
    validate_predict_input,
)
from seglib.methods.tiers.binned_column import DUPLICATE_ASSOCIATION, BinnedColumn
from seglib.methods.tiers.leakage import find_leaking_columns
from seglib.methods.tiers.published import compute_chi_square, find_attributes_to_drop, grade_scores

_SIGNIFICANCE_LEVEL = 0.01
_DEFAULT_N_BINS = 10  # The paper gives no number.
_MIN_EXPECTED_COUNT = 5  # The conventional minimum per cell for the χ² approximation.
_SHORTLIST_FACTOR = 4  # Times `max_features`. Bounds the number of pairwise comparisons.


@dataclass(repr=False, eq=False)
class ChiSquareSelector(SelectorMixin, Estimator):
    """Select the attributes that are associated with a target and not redundant with each other.

    Each attribute is binned and scored by its contingency table with the binned target.
    One-dimensional K-means grades the scores as strong, relevant or weak. Weak attributes are
    dropped, and so is any attribute that is redundant with a higher-scoring one.

    Columns can hold numbers, dates, categories or text. Missing values form a bin, categories
    under 0.5% of the rows are pooled, and rows with a missing target are ignored.

    Parameters
    ----------
    method : {"robust", "published"}
        "published" uses equal-width bins and raw χ². A few outliers can determine those bins, and
        often only one attribute remains. "robust" uses quantile bins and the bias-corrected
        contingency coefficient, from 0 to 1. It grades an attribute as weak if it is not
        significant (p > 0.01), and otherwise never if it has at least half of the best score.
    n_bins : int, optional
        Bins per numeric column. The default is 10, or fewer for "robust" with under 500 rows.
    max_correlation : float
        "robust" only. The maximum rank correlation (Cramér's V for categories) between two
        selected attributes.
    max_features : int or None
        "robust" only. If more attributes qualify, they are chosen for maximum relevance and
        minimum redundancy (after Peng et al. 2005).
    exclude : list, optional
        Columns that are never candidates. List a numeric id here, as it is not detected.
    find_parts : bool
        Also exclude target leakage: duplicates of the target, and columns that sum to it exactly.

    Attributes
    ----------
    selected_ : list of str
        The selected columns, highest score first.
    scores_, pvalues_ : ndarray of shape (n_features,)
        NaN for columns that were not candidates. Only "robust" computes p-values.
    report_ : DataFrame
        One row per column, highest score first: attribute, chi2, score, grade, kept, reason.

    Notes
    -----
    `find_parts` detects the components of a target only if it is their weighted sum, and only with
    more rows than columns. It does not detect products or ratios.

    Examples
    --------
    >>> trips = np.arange(60) // 3
    >>> X = pd.DataFrame({"trips": trips, "miles": 500 * trips, "seat": np.arange(60) % 2})
    >>> ChiSquareSelector(max_features=1).fit(X, 10 * trips + np.arange(60) % 7 * 5).selected_
    ['trips']
    """

    method: Literal["robust", "published"] = "robust"
    _: KW_ONLY
    n_bins: IntegerAboveOne | None = None
    max_correlation: Fraction = 0.95
    max_features: PositiveInteger | None = 8
    exclude: Sequence[str | int] | None = None
    find_parts: bool = True

    _input_tags: ClassVar = ("allow_nan", "string")
    _published_parameters: ClassVar = {"method": "published"}

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Select the columns of `X` most associated with `y` by χ², without redundant ones.

        Numeric columns and `y` are binned first. Rows with a missing `y` are ignored. By default,
        columns that duplicate `y` or sum to it are excluded as leakage, and at most 8 are selected.
        `report_` gives the reason for dropping each column.
        """
        frame = validate_fit_input(self, X)
        target_column = as_target(y, len(frame))
        if target_column.hasnans:
            frame = frame[target_column.notna().to_numpy()]
            target_column = target_column.dropna()
        if target_column.empty or (target_column == target_column.iloc[0]).all():
            raise ValueError(
                f"The target {target_column.name!r} is missing in every row or has one class "
                "only. It must have at least two distinct values."
            )

        target = self._bin_column(target_column)
        if target.n_bins == 1:
            raise ValueError(
                f"The target {target_column.name!r} has only one bin after rare categories are "
                "pooled. It must have at least two."
            )
        excluded = resolve_columns("exclude", self.exclude, frame)
        columns = {name: self._bin_column(frame[name]) for name in frame if name not in excluded}
        chi2 = pd.Series(
            {name: compute_chi_square(columns[name].bins, target.bins) for name in columns},
            dtype=float,
        )

        constant = [name for name in columns if columns[name].n_bins == 1]
        ineligible = dict.fromkeys(constant, "constant after binning")
        if self.find_parts:
            ineligible |= find_leaking_columns(columns, target, chi2, frame[excluded])
        ineligible |= dict.fromkeys(excluded, "excluded by request")
        chi2 = chi2.drop(list(ineligible), errors="ignore")

        if self.method == "published":
            scores = chi2
            pvalues = chi2 * np.nan
            grades = grade_scores(scores)
            dropped = find_attributes_to_drop(
                scores, grades, lambda a, b: compute_chi_square(columns[a].bins, columns[b].bins)
            )
        else:
            dof = np.array([columns[name].n_bins - 1 for name in chi2.index]) * (target.n_bins - 1)
            corrected_chi2 = (chi2 - dof).clip(lower=0)
            scores = (corrected_chi2 / (corrected_chi2 + len(target_column))) ** 0.5
            pvalues = chdtrc(dof, chi2)
            is_insignificant = pvalues > _SIGNIFICANCE_LEVEL
            grades = grade_scores(scores)
            grades[(grades == "weak") & (scores >= scores.max() / 2)] = "relevant"
            grades[is_insignificant] = "weak"
            dropped = self._find_columns_to_drop(columns, scores, grades, is_insignificant)

        self.selected_ = [name for name in grades.index if name not in dropped]
        self.scores_ = scores.reindex(frame.columns).to_numpy()
        self.pvalues_ = pvalues.reindex(frame.columns).to_numpy()

        names = pd.Index([*grades.index, *ineligible], name="attribute")
        reasons = dropped | ineligible
        report = pd.DataFrame({"chi2": chi2, "score": scores, "grade": grades}, names)
        report["kept"] = names.isin(self.selected_)
        report["reason"] = [reasons.get(name, "") for name in names]
        self.report_ = report.fillna({"grade": "not a candidate"}).reset_index()
        return self

    def transform(self, X: ArrayLike) -> pd.DataFrame | np.ndarray:
        """Return the selected columns in training order. A DataFrame is matched by column name."""
        names = [name for name in get_feature_names(self) if name in self.selected_]
        selected = validate_predict_input(self, X, names)
        return selected if is_dataframe(X) else np.asarray(X)[:, self.get_support()]

    def _bin_column(self, column: pd.Series) -> BinnedColumn:
        """Discretize `column` for the χ² test, with a bin per frequent value if categorical.

        Numbers get quantile bins, by default fewer in a small table. If `self.method` is
        "published" (as in the replicated paper), they get equal-width bins.
        """
        if self.method == "published":
            return BinnedColumn(column, self.n_bins or _DEFAULT_N_BINS, equal_width=True)
        n_bins = int(np.clip((len(column) / _MIN_EXPECTED_COUNT) ** 0.5, 2, _DEFAULT_N_BINS))
        return BinnedColumn(column, self.n_bins or n_bins, equal_width=False)

    def _find_columns_to_drop(
        self,
        columns: dict[str, BinnedColumn],
        scores: pd.Series,
        grades: pd.Series,
        is_insignificant: pd.Series,
    ) -> dict[str, str]:
        """Return each rejected column with the reason: weak, redundant or beyond `max_features`.

        `scores` measure association with the target. `grades` has "strong", "relevant" or "weak"
        for each column, highest score first. A column is redundant if its association with a
        higher-scoring one exceeds `max_correlation`. If none is significant, the best is kept.
        """
        max_features = self.max_features or len(scores)
        # If no column is significant, keep the best one so that the selection is not empty.
        weak = grades.index[1:] if is_insignificant.all() else grades.index[grades == "weak"]
        weak_reasons = {True: "weak: not significant", False: "weak: among the lowest scores"}
        dropped = is_insignificant[weak].map(weak_reasons).to_dict()

        # Maps each non-redundant column to its association with each higher-scoring one.
        shortlist: dict[str, dict[str, float]] = {}
        for name in grades.index.drop(weak):
            if len(shortlist) == _SHORTLIST_FACTOR * max_features:
                break
            strengths = {}
            for other in shortlist:
                strength, statistic = columns[name].measure_association(columns[other])
                if strength > min(self.max_correlation, DUPLICATE_ASSOCIATION):
                    dropped[name] = f"redundant with {other} ({statistic} {strength:.3f})"
                    break
                strengths[other] = strength
            else:
                shortlist[name] = strengths

        associations = pd.DataFrame(shortlist, list(shortlist), dtype=float).fillna(0)
        selected = _select_by_mrmr(scores, associations + associations.T, max_features)
        reason = f"less informative than the {max_features} selected"
        return dict.fromkeys(grades.index.drop(selected), reason) | dropped

    def _get_support_mask(self) -> np.ndarray:
        """Return the mask of the selected input columns, as `SelectorMixin` requires."""
        return np.array([name in self.selected_ for name in get_feature_names(self)])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _select_by_mrmr(scores: pd.Series, associations: pd.DataFrame, max_features: int) -> list[str]:
    """Greedily select up to `max_features` columns for maximum relevance and minimum redundancy.

    `associations` is the candidates' pairwise matrix, from 0 to 1. Each step takes the highest
    relevance in `scores` × (1 − mean squared association with the columns already selected).
    """
    selected: list[str] = []
    for _ in range(min(max_features, len(associations))):
        redundancy = (associations[selected] ** 2).sum(axis=1) / max(len(selected), 1)
        discounted_scores = scores[redundancy.index] * (1 - redundancy)
        selected.append(discounted_scores.drop(selected).idxmax())
    return selected
