"""A scorecard: a few terms with integer points, whose total determines a probability."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial, reduce
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from scipy.special import expit
from sklearn.utils.validation import check_is_fitted

from seglib.methods.columns import Value
from seglib.methods.constraints import Fraction, IntegerAboveOne, NonNegativeInteger, PositiveNumber
from seglib.methods.estimator import Schema
from seglib.methods.rules.candidates import Candidates, Conjunction, count_conditions
from seglib.methods.rules.condition_model import (
    MAX_REASONS,
    ConditionModel,
    ConditionState,
    dump_rule,
    load_rule,
)
from seglib.methods.rules.conditions import (
    Antecedent,
    ConditionEvaluator,
    ConditionSchema,
    add_condition,
)
from seglib.methods.rules.dialects import SqlSyntax
from seglib.methods.rules.points_search import MAX_TERM_LENGTH, PointsSearch, Terms, fit_logistic
from seglib.methods.rules.probabilities import compute_ranks, find_decision_threshold
from seglib.methods.rules.rule_list import count_classes
from seglib.methods.threads import limit_native_threads

MAX_POINTS = 9  # Points are single digits
N_PRINTED_TOTALS = 6
# Effective degrees of freedom of a condition chosen by search, tuned for held-out calibration.
DEGREES_OF_FREEDOM = 3


class _Term(NamedTuple):
    """A conjunction, its points, and the training rows and positives that satisfy it."""

    conditions: Antecedent
    points: int
    customers: int
    positives: int


class _TermSchema(Schema):
    conditions: list[ConditionSchema] = Field(min_length=1)
    points: PositiveInt
    customers: NonNegativeInt
    positives: NonNegativeInt


@dataclass(repr=False, eq=False)
class PointsClassifier(ConditionModel):
    """A scorecard: sums integer points for a few terms, and maps the total to a probability.

    A term is a conjunction of up to three conditions. Terms are selected by stepwise logistic
    regression, and their weights are rounded to 1–9 points. No weight is negative, so every term
    that a customer satisfies is a reason for the score.

    Parameters
    ----------
    max_conditions : int
        The maximum number of conditions in all terms. Fewer are used if more do not reduce the
        penalized deviance, and none if no term is significant.
    miss_cost : float, optional
        The cost of a false negative relative to a false positive. It affects only `flag_from_`,
        which by default maximizes F1.
    positive : label, optional
        The positive class. By default 1 or True if the labels are 0/1, ±1 or boolean, and
        otherwise the minority class, or the second of two of equal size.
    n_bins : int
        The approximate number of candidate thresholds per numeric column.
    term_penalty : float
        The penalty for a term's first condition, relative to that for each further one. Below 1,
        the search adds terms with weaker effects.
    alpha : float
        The strength of the Huber penalty that shrinks the terms' weights.
    units : dict, optional
        The unit to print for each column that has one.

    Attributes
    ----------
    rules_ : DataFrame
        One row per term: its conditions and points, and its training customers, precision and lift.
    flag_from_ : int
        The lowest total for which `predict` returns the positive class. It occurs in training,
        unless no training row is predicted positive.
    reasons_from_ : int
        The lowest total whose probability exceeds `prior_`. A lower total has no reasons.
    odds_ : pair of float
        The log odds at a total of 0, and their increase per point.
    prior_ : float
        The fraction of positives in training.
    customers_ : ndarray
        The number of training rows with each total.
    n_conditions_, positive_, classes_

    Notes
    -----
    The search uses the 64 columns with the highest information gain, and at most 8,192 rows of each
    class. Counts, probabilities and refined thresholds use all rows. An interval counts as two
    conditions, and each category as one.

    The notes of `RuleSetClassifier` on input, probabilities and tuning also apply here.

    Examples
    --------
    >>> X = pd.DataFrame({"fee": range(1000), "plan": ["basic", "plus"] * 500})
    >>> in_ten = 1 + 5 * (X["fee"] <= 200) + 2 * (X["plan"] == "basic")
    >>> print(PointsClassifier().fit(X, (X["fee"] * 7 // 2 % 10 < in_ten).rename("churn")))
    +9 if fee ≤ 200
    +5 if plan is "basic"
    From a total of 5, churn is true.
    The probability is 10.7% at 0, 30.2% at 5, 54.7% at 9, 81.3% at 14.
    """

    max_conditions: NonNegativeInteger = 16
    _: KW_ONLY
    miss_cost: PositiveNumber | None = None
    positive: Value | None = None
    n_bins: IntegerAboveOne = 64
    term_penalty: Fraction = 1
    alpha: PositiveNumber = 1
    units: Mapping[str, str] | None = None

    _state_attributes: ClassVar = ("odds", "prior", "flag_from", "reasons_from", "customers")

    class State(ConditionState):
        positive: Value
        classes: list[Value] = Field(min_length=2, max_length=2)
        lines: list[_TermSchema]
        odds: tuple[float, NonNegativeFloat]
        prior: float = Field(gt=0, lt=1)
        flag_from: NonNegativeInt
        reasons_from: NonNegativeInt = 0
        customers: list[NonNegativeInt]

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the scorecard. `X` may hold numbers, categories and missing values; `y` is binary.

        An integer `sample_weight` counts as that many rows of evidence. Other weights are relative,
        and resample the rows.
        """
        candidates = self._build_candidates(X, y, sample_weight)
        return self._set_terms(candidates, self._search_terms(candidates, ()))

    def fit_path(
        self, X: ArrayLike, y: ArrayLike, settings: Iterable[Mapping[str, Any]]
    ) -> Iterator[Self]:
        """Refit with the parameter values of each of `settings` in turn, and yield this model.

        The search warm-starts from the previous scorecard if a setting has only `max_conditions`,
        or if that scorecard has exactly `max_conditions` conditions. In the first case, a non-empty
        scorecard that was at least three conditions below its limit is kept without a search.
        `max_conditions` must not decrease, and `n_bins` and `positive` must not change.
        """
        candidates = self._build_candidates(X, y, None)
        weights: dict[Conjunction, float] = {}
        for parameters in settings:
            n_conditions = count_conditions(weights)
            # The previous search could have added any term, so a higher limit allows no new move.
            has_converged = 0 < n_conditions <= self.max_conditions - MAX_TERM_LENGTH
            is_size_only = parameters.keys() == {"max_conditions"}
            self.set_params(**parameters)
            if not (has_converged and is_size_only):
                is_warm = is_size_only or n_conditions == self.max_conditions
                weights = self._search_terms(candidates, tuple(weights) if is_warm else ())
                self._set_terms(candidates, weights)
            yield self

    def _build_candidates(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> Candidates:
        """Validate the training data, set `classes_`, and return the candidate conditions."""
        frame, labels = self._prepare_fit(X, y, sample_weight)
        labels = (labels == self._positive_index).view(np.uint8)
        return Candidates(frame, labels, self.n_bins, np.random.RandomState(0))

    def _set_terms(self, candidates: Candidates, weights: Mapping[Conjunction, float]) -> Self:
        """Build the fitted scorecard from `weights`, the logistic coefficient of each conjunction.

        The weights are scaled so that the largest is 9 points, and rounded; a term of 0 points is
        dropped. Platt scaling maps the total to a probability, and the decision threshold is set.
        """
        labels = candidates.labels
        weight_per_point = max(weights.values(), default=1) / MAX_POINTS
        self._terms = []
        row_totals = np.zeros(len(labels), np.intp)
        for conjunction in sorted(weights, key=weights.__getitem__, reverse=True):
            points = round(weights[conjunction] / weight_per_point)
            if points:
                antecedent = candidates.build_antecedent(conjunction)
                mask = candidates.compute_mask(*antecedent)
                self._terms.append(_Term(antecedent, points, mask.sum(), (mask & labels).sum()))
                row_totals += mask * np.uint8(points)

        totals = np.arange(self._max_total_points + 1)
        counts = count_classes(row_totals, len(totals), labels, 2)
        positives = counts[:, 1]
        self.customers_ = counts.sum(axis=1)
        self.prior_ = labels.mean()

        # Platt scaling. The penalty shrinks the slope by about χ² ÷ (χ² + degrees of freedom).
        alpha = 1 + DEGREES_OF_FREEDOM * count_conditions(weights)
        design = np.array([np.ones(len(totals)), totals * weight_per_point])
        calibration = fit_logistic(design, positives, self.customers_, alpha)
        self.odds_ = (calibration.weights * [1, weight_per_point]).round(6).tolist()

        probabilities = self._compute_probabilities(totals)
        threshold = find_decision_threshold(
            probabilities, positives, self.customers_, self.miss_cost
        )
        min_total = (probabilities <= threshold).sum()
        flagged_totals = totals[(totals >= min_total) & (self.customers_ > 0)]
        self.flag_from_ = int(min(flagged_totals, default=min_total))
        self.reasons_from_ = int((probabilities <= self.prior_).sum())
        return self

    def _search_terms(self, candidates: Candidates, start: Terms) -> dict[Conjunction, float]:
        """Select the scorecard's terms (ANDs of conditions), and return their logistic weights.

        The stepwise search begins at `start`, and runs again if refining moves a numeric threshold.
        """
        if not candidates.conditions:
            return {}
        create_search = partial(
            PointsSearch, candidates, self.max_conditions, self.term_penalty, self.alpha
        )
        with limit_native_threads():
            weights = create_search().select_terms(start)
            refined = candidates.refine_thresholds(weights, exclusive=False)
            return weights if refined == tuple(weights) else create_search().select_terms(refined)

    def points(self, X: ArrayLike) -> np.ndarray:
        """Compute each row's scorecard total: the sum of the points of the terms that it meets."""
        return self._sum_points(self._evaluate_terms(self._validate_input(X)))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict each row's class label."""
        return self._predict_labels(self.points(X))

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Predict the class probabilities, of shape (n_rows, 2)."""
        positive = self._compute_probabilities(self.points(X))
        probabilities = np.column_stack([1 - positive, positive])
        return probabilities if self._positive_index else probabilities[:, ::-1]

    def place(self, X: ArrayLike) -> pd.DataFrame:
        """Predict each row, in a DataFrame with the index of `X`.

        The columns are `prediction`, the positive class's `probability`, its `rank` among the
        training rows (1 is highest), `reasons` and the total `points`. The reasons are up to three
        scorecard terms that raise the total most above the average. A term includes those that it
        implies, so `fee ≤ 5` is not followed by `fee ≤ 20`. A row whose probability is not above
        the base rate has none.
        """
        frame = self._validate_input(X)
        masks = self._evaluate_terms(frame)
        totals = self._sum_points(masks)
        ranks = compute_ranks(np.arange(len(self.customers_)), self.customers_)
        columns = {
            "prediction": self._predict_labels(totals),
            "probability": self._compute_probabilities(totals),
            "rank": ranks[totals],
            "reasons": self._format_reasons(masks & (totals >= self.reasons_from_)),
            "points": totals,
        }
        return pd.DataFrame(columns, frame.index, copy=False)

    def _format_reasons(self, masks: np.ndarray) -> pd.Categorical:
        """Explain each row's score by the text of up to three scorecard terms, joined by "; ".

        `masks`, of shape (n_terms, n_rows), marks the terms that each row satisfies. The largest
        contribution comes first, and a term that a stricter one implies is omitted.
        """
        n_terms, n_rows = masks.shape
        implies = np.zeros((n_terms, n_terms), bool)
        for index, antecedent in enumerate(self._antecedents):
            implies[index] = [
                set(reduce(add_condition, other, antecedent)) == set(antecedent)
                for other in self._antecedents
            ]
        n_customers = self.customers_.sum()
        contributions = [term.points * (n_customers - term.customers) for term in self._terms]

        # A row's key has its reasons' 1-based indices as digits, so each text is built only once.
        base = n_terms + 1
        keys = np.zeros(n_rows, np.int64)
        for index in np.argsort(-(implies @ contributions), kind="stable"):
            stricter_terms = implies[:, index] & ~implies[index]
            is_reason = masks[index] & ~masks[stricter_terms].any(axis=0)
            has_room = keys < base ** (MAX_REASONS - 1)
            keys = np.where(is_reason & has_room, keys * base + index + 1, keys)

        texts = list(map(self._format_antecedent, self._antecedents))
        codes, distinct_keys = pd.factorize(keys)
        reasons = []
        for key in distinct_keys:
            digits = np.unravel_index(key, [base] * MAX_REASONS)
            reasons.append("; ".join(texts[digit - 1] for digit in digits if digit))
        return pd.Categorical(reasons).take(codes)

    @property
    def rules_(self) -> pd.DataFrame:
        """The scorecard: each term's conditions, points, customers, precision and lift."""
        check_is_fitted(self)
        table = pd.DataFrame(self._terms, columns=_Term._fields)
        table.insert(1, "n_conditions", list(map(len, self._antecedents)))
        table["conditions"] = list(map(self._format_antecedent, self._antecedents))
        table["precision"] = table.pop("positives") / table["customers"]
        table["lift"] = table["precision"] / self.prior_
        return table

    def to_text(self) -> str:
        """Format the scorecard, its decision threshold, and the probabilities of a few totals."""
        terms = [f"+{term.points} if {term.conditions}" for term in self.rules_.itertuples()]
        quantiles = np.linspace(0, 1, N_PRINTED_TOTALS)
        totals = np.quantile(np.flatnonzero(self.customers_), quantiles, method="nearest")
        probabilities = ", ".join(
            f"{self._compute_probabilities(total):.1%} at {total}" for total in np.unique(totals)
        )
        outcome = self._format_outcome(self._positive_index or 0)
        return "\n".join(
            [
                *(terms or ["No term is significant, so every total is 0."]),
                f"From a total of {self.flag_from_}, {outcome}.",
                f"The probability is {probabilities}.",
            ]
        )

    @property
    def _antecedents(self) -> list[Antecedent]:
        """The conditions of each scorecard term, as one tuple (an AND) per term."""
        return [term.conditions for term in self._terms]

    @property
    def _max_total_points(self) -> int:
        """The sum of the points of all scorecard terms, which bounds any row's total."""
        return sum(term.points for term in self._terms)

    def _evaluate_terms(self, frame: pd.DataFrame) -> np.ndarray:
        """Return a mask of shape (n_terms, n_rows): which rows satisfy each scorecard term."""
        evaluator = ConditionEvaluator(frame)
        masks = [evaluator.compute_mask(*antecedent) for antecedent in self._antecedents]
        return np.array(masks, bool).reshape(len(masks), len(frame))

    def _sum_points(self, masks: np.ndarray) -> np.ndarray:
        """Sum each row's points, from the (n_terms, n_rows) mask of satisfied scorecard terms."""
        return np.einsum("ij,i", masks, np.array([term.points for term in self._terms], int))

    def _predict_labels(self, totals: np.ndarray) -> np.ndarray:
        """Map total points to class labels: positive if the total is at least `flag_from_`."""
        is_positive = totals >= self.flag_from_
        return self.classes_[(is_positive == self._positive_index).astype(int)]

    def _compute_probabilities(self, totals: np.ndarray) -> np.ndarray:
        """Map total points to the positive class's probability, by the fitted logistic curve."""
        intercept, slope = self.odds_
        return expit(intercept + slope * totals)

    def _format_sql(self, tests: list[str], syntax: SqlSyntax, alias: str) -> dict[str, str]:
        """Return SQL expressions for "points" (the total), "prediction" and "probability".

        `tests` has each scorecard term's SQL condition. If `alias` is set, it names the result of
        "points", and the other two refer to it.
        """
        terms = [
            f"CASE WHEN {test} THEN {term.points} ELSE 0 END"
            for test, term in zip(tests, self._terms, strict=True)
        ]
        points = "(" + ("\n+ ".join(terms) or "0") + ")"
        total = alias or points

        negative, positive = self._predict_labels(self.flag_from_ + np.array([-1, 0])).tolist()
        branches = [(f"{total} >= {self.flag_from_}", positive)]
        intercept, slope = map(syntax.format_literal, self.odds_)
        return {
            "points": points,
            "prediction": syntax.format_case(branches, syntax.format_literal(negative)),
            "probability": f"1 / (1 + EXP(-({intercept} + {slope} * {total})))",
        }

    def _dump_state(self) -> dict[str, object]:
        """Return the fields to save as JSON, with the scorecard's terms under "lines"."""
        return super()._dump_state() | {"lines": list(map(dump_rule, self._terms))}

    def _load_state(self, state: State) -> None:
        """Validate and restore the fitted scorecard from a saved `state`."""
        super()._load_state(state)
        self._terms = [_Term(**load_rule(term)) for term in state.lines]
        self.customers_ = np.array(state.customers)
        if len(state.customers) != self._max_total_points + 1:
            raise ValueError(
                f"`customers` has {len(state.customers)} counts, but it needs one for each total "
                f"from 0 to {self._max_total_points}, the sum of the points in `lines`."
            )
