"""A noise-tolerant binary classifier in disjunctive normal form."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from seglib.methods.columns import Value
from seglib.methods.constraints import (
    IntegerAboveOne,
    NonNegativeInteger,
    PositiveInteger,
    PositiveNumber,
    RandomSeed,
)
from seglib.methods.rules.candidates import Candidates
from seglib.methods.rules.conditions import Antecedent
from seglib.methods.rules.probabilities import calibrate_probabilities
from seglib.methods.rules.rule_list import Rule, count_classes, find_first_match
from seglib.methods.rules.rule_model import RuleModel
from seglib.methods.rules.rule_search import RuleSearch

# Sample sizes per class, which bound the fit time on large tables.
ANNEALING_ROWS = 2**12
REFINEMENT_ROWS = 2**16
REFINEMENT_PASSES = 2
ROUNDS_PER_CONDITION = 10


@dataclass(repr=False, eq=False)
class RuleSetClassifier(RuleModel):
    """Predicts the positive class if any of a few rules holds, each a conjunction of conditions.

    The negative predictions satisfy a CNF with one clause per rule, which is the form of OCAT (one
    clause at a time; Triantaphyllou 1994). Unlike OCAT, it tolerates training errors, learns the
    thresholds with the rules, and revises earlier clauses.

    Parameters
    ----------
    max_conditions : int
        The maximum number of conditions in all rules; an interval counts as two. Fewer are used if
        more do not reduce the penalized loss, and none if no rule is significant.
    miss_cost : float, optional
        The cost of a false negative relative to a false positive; 1 maximizes accuracy. By default
        F1 is maximized. In either case a rule's probability can be below 0.5.
    positive : label, optional
        The positive class. By default 1 or True if the labels are 0/1, ±1 or boolean, and
        otherwise the minority class, or the second of two of equal size.
    n_bins : int
        The approximate number of candidate thresholds per numeric column.
    n_rounds : int, optional
        The number of annealing rounds; by default 10 × `max_conditions`.
    units : dict, optional
        The unit to print for each column that has one.
    random_state : int, RandomState or None
        Seeds the search.

    Attributes
    ----------
    rules_ : DataFrame
        One row per rule. `rule_list_` holds the rules as objects.
    n_conditions_, positive_, classes_

    Notes
    -----
    The search uses the 64 columns with the highest information gain, and at most 4,096 rows of each
    class, then 65,536. Counts, probabilities and refined thresholds use all rows. For a given
    positive class, the model does not depend on the order of rows and columns, nor on class names.

    - A missing value satisfies only a condition whose text has "or blank" or "is blank".
    - A column of 0 and 1 is categorical, so any other number satisfies neither "is 0" nor "is 1".
    - A column with over 64 categories, or over a third as many as rows, keeps only its frequent
      ones. An ordered categorical is treated as unordered, and dates are rejected.
    - Numbers are compared as doubles, so a float32 0.1 is above the threshold 0.1.
    - An integer `sample_weight` is a frequency. Scale amounts such as revenue to a mean of 1, or
      the significance tests count each unit as a customer.

    Probabilities are training frequencies, shrunk to offset the selection bias of the search. With
    150 training rows they are slightly overconfident, with a calibration slope of about 0.9. Of 90
    tables of noise, one gave a model.

    The constants of the search and the shrinkage were tuned on six customer tables and five UCI
    tables, three of which are in the benchmark.

    Examples
    --------
    >>> X = pd.DataFrame({"fee": [0, 1, 2, 12, 15, 20, 30, 35]})
    >>> print(RuleSetClassifier().fit(X, pd.Series([1, 1, 1, 0, 0, 0, 0, 0], name="churn")))
    1. If fee ≤ 10, then churn is 1 (correct for 3 of 3).
    2. Otherwise churn is 0 (correct for 5 of 5).
    """

    max_conditions: NonNegativeInteger = 12
    _: KW_ONLY
    miss_cost: PositiveNumber | None = None
    positive: Value | None = None
    n_bins: IntegerAboveOne = 32
    n_rounds: PositiveInteger | None = None
    units: Mapping[str, str] | None = None
    random_state: RandomSeed = 0

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the rules. `X` may hold numbers, categories and missing values; `y` is binary.

        An integer `sample_weight` counts as that many rows of evidence. Other weights are relative,
        and resample the rows.

        If `miss_cost` makes it cheaper to predict the positive class for the rows that match no
        rule, the model is one rule that predicts it for every row.
        """
        frame, labels = self._prepare_fit(X, y, sample_weight)
        positive = self._positive_index or 0
        negative = 1 - positive
        antecedents = [*self._search_rules(frame, (labels == positive).view(np.uint8)), ()]
        counts = count_classes(find_first_match(antecedents, frame), len(antecedents), labels, 2)

        if self.miss_cost and self.miss_cost * counts[-1, positive] > counts[-1, negative]:
            # Predicting the positive class is cheaper for the uncovered rows too.
            total = counts.sum(axis=0)
            prior = total / len(labels)
            return self._set_rules(
                [Rule((), positive, tuple(total.tolist()), tuple(prior.tolist()))]
            )

        n_conditions = np.array(list(map(len, antecedents)))
        n_conditions[-1] = n_conditions.sum()  # The default rule depends on every condition
        probabilities = calibrate_probabilities(counts, n_conditions)
        return self._set_rules(
            Rule(
                antecedent,
                positive if antecedent else negative,
                tuple(counts[index].tolist()),
                tuple(probabilities[index].tolist()),
                fallback=not antecedent,
            )
            for index, antecedent in enumerate(antecedents)
        )

    @property
    def positive_(self) -> Value | None:
        """The label of the positive class: the one predicted for rows that match a learned rule.

        It is derived from the last rule, because a version 1 model.json does not store it.
        """
        last = self.rule_list_.rules[-1]
        return self.classes_[1 - last.prediction if last.fallback else last.prediction]

    @property
    def clauses_(self) -> list[Antecedent]:
        """The negated rules, as clauses in conjunctive normal form (an AND of ORs).

        A row is predicted negative if it satisfies at least one condition of every clause.
        """
        rules = (rule for rule in self.rule_list_.rules if not rule.fallback)
        return [tuple(condition.negate() for condition in rule.conditions) for rule in rules]

    def _search_rules(self, frame: pd.DataFrame, labels: np.ndarray) -> list[Antecedent]:
        """Learn the rules for the 0/1 `labels`, and return their conditions, most precise first.

        Simulated annealing on a small sample is followed by local search on a larger one. Rules
        that are not significant are dropped, so the list can be empty.
        """
        random = check_random_state(self.random_state)
        candidates = Candidates(frame, labels, self.n_bins, random)
        if not candidates.conditions:
            return []

        create_search = partial(RuleSearch, candidates, self.max_conditions, self.miss_cost)
        n_rounds = self.n_rounds or ROUNDS_PER_CONDITION * self.max_conditions
        rules = create_search(ANNEALING_ROWS).run_annealing(n_rounds, random)
        for _ in range(REFINEMENT_PASSES):
            rules = candidates.refine_thresholds(rules, exclusive=True)
            search = create_search(REFINEMENT_ROWS)
            rules = search.optimize_rules(rules)

        antecedents = map(candidates.build_antecedent, search.drop_insignificant(rules))
        masks = {antecedent: candidates.compute_mask(*antecedent) for antecedent in antecedents}
        return _order_by_precision(masks, labels)


def _order_by_precision(
    masks: dict[Antecedent, np.ndarray], labels: np.ndarray
) -> list[Antecedent]:
    """Order rules greedily by precision on the rows that no earlier rule covers.

    `masks` maps each rule's conditions to its rows. A rule that adds no row is dropped.
    """
    ordered = []
    while masks:
        best = max(masks, key=lambda rule: labels[masks[rule]].sum() / (masks[rule].sum() + 1))
        ordered.append(best)
        uncovered = ~masks.pop(best)
        masks = {rule: mask & uncovered for rule, mask in masks.items()}
        masks = {rule: mask for rule, mask in masks.items() if mask.any()}
    return ordered
