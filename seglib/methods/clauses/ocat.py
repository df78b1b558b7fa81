"""OCAT: a rule in conjunctive normal form over bits, learned one clause at a time."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import check_random_state

from seglib.methods import inputs
from seglib.methods.clauses import cnf, published
from seglib.methods.clauses.clause_search import (
    Clause,
    Examples,
    SearchStats,
    find_complete_ra1_clause,
)
from seglib.methods.clauses.fragments import FragmentEncoder
from seglib.methods.constraints import Fraction, PositiveInteger, RandomSeed
from seglib.methods.distinct import find_distinct_rows
from seglib.methods.estimator import Classifier
from seglib.methods.readings import select_reading

_MAX_CODE_PAIRS = 4 * 10**9  # Search time grows with accepted codes × rejected codes.


@dataclass(repr=False, eq=False)
class OCATClassifier(Classifier):
    """A binary classifier that learns a CNF rule one clause at a time (OCAT).

    A row that satisfies every clause gets `accept_label_`. Any other row gets `reject_label_`.

    Parameters
    ----------
    method
        "ra1" is the randomized heuristic. "exact" finds each best clause by branch and bound.
    shared_codes
        How to label a code (a row of bits) that occurs in both classes: by its "majority", with
        ties accepted; always "accept", as published; or always "reject".
    accept_label
        The class that the clauses accept, E⁺. None selects the majority class, or the first row's
        class in a tie.
    alpha
        RA1 draws from this top fraction of the literals.
    complete_rule
        Whether RA1 is modified so that the rule rejects every negative code. As published (False),
        it stops early if its candidate list is empty or its clauses keep rejecting nothing.
    n_restarts
        The number of RA1 runs. The most complete rule is kept, and of those the shortest.
    max_states
        The exact search raises ValueError after evaluating this many partial clauses.
    binarize
        Values above this threshold count as 1. None requires zeros and ones.
    random_state
        As in scikit-learn.

    Attributes
    ----------
    clauses_
        Tuples of signed bit numbers from 1: (2, -3) is A2 ∨ ¬A3.
    n_conditions_
        The total number of literals.
    n_rejected_
        For each clause, the number of negative training rows that it is the first to reject.
    classes_, accept_label_, reject_label_
        The two labels.
    n_codes_, n_shared_codes_
        The number of distinct training codes, and of those that occur in both classes.
    n_shared_rows_, n_conflicts_
        The number of training rows with a shared code, and of those that `shared_codes`
        assigns to the other class.
    n_states_, peak_states_
        The number of partial clauses evaluated, and the maximum stored at one time.

    Notes
    -----
    OCAT fits every training code, so noisy data gives long rules; `RuleSetClassifier` and
    `PointsClassifier` stay short. Search time grows with accepted codes × rejected codes, which
    must be at most 4 × 10⁹. Two rules are comparable only under the same encoding.

    Examples
    --------
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> OCATClassifier("exact").fit(X, ["left", "stayed", "stayed", "stayed"]).rule_text()
    '(A1 ∨ A2)'

    References
    ----------
    Liang, Wang, Wang and Liu (2015), doi 10.3969/j.issn.1673-4785.201404050. The published loop
    does not terminate if the classes share a code or a clause rejects nothing. Here `shared_codes`
    resolves the first case, and `complete_rule` the second.
    """

    method: Literal["ra1", "exact"] = "ra1"
    _: KW_ONLY
    shared_codes: Literal["majority", "accept", "reject"] = "majority"
    accept_label: object = None
    alpha: Fraction = 0.1
    complete_rule: bool = True
    n_restarts: PositiveInteger = 5
    max_states: PositiveInteger = 1_000_000
    binarize: float | None = None
    random_state: RandomSeed = 0

    @classmethod
    def as_published(  # type: ignore[override]
        cls, *arguments: Any, reading: str | None = None, **parameters: Any
    ) -> Pipeline:
        """Create the pipeline of Liang et al. (2015): DBSCAN bins as bits, then this classifier.

        `reading` names an interpretation of the paper, which fixes the settings that its text
        leaves ambiguous; the default is the first of `published.READINGS`. The other arguments go
        to the classifier, and override those settings.

        The pipeline takes raw features, and gives the rule of the telecom_churn notebook from the
        same rows. Set `accept_label` if non-churners are the minority.
        """
        selected = select_reading(published.READINGS, reading)
        encoder = FragmentEncoder("dbscan", eps=selected.eps, min_samples=selected.min_points)
        classifier = cls(
            *arguments,
            shared_codes=selected.shared_codes,
            alpha=selected.alpha,
            complete_rule=False,
            n_restarts=published.N_RESTARTS,
        )
        return make_pipeline(encoder, classifier.set_params(**parameters))

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn a rule in conjunctive normal form (an AND of ORs) from 0/1 `X` and binary `y`.

        Clauses are added one at a time, so that the rule is true for the class `accept_label` (by
        default the majority) and false for the other. Equal rows with different labels are first
        assigned to one class, by default their majority.
        """
        bits = self._binarize_input(inputs.validate_fit_input(self, X))
        is_positive = self._fit_labels(y, len(bits))

        codes, inverse, counts = find_distinct_rows(bits)
        is_shared = np.bincount(inverse, is_positive) % counts > 0  # Neither none nor all positive.
        self.n_codes_ = len(codes)
        self.n_shared_codes_ = is_shared.sum()
        self.n_shared_rows_ = counts[is_shared].sum()

        positives, negatives = published.split_examples(bits, is_positive, self.shared_codes)
        self.n_conflicts_ = len(bits) - len(positives) - len(negatives)
        self.clauses_ = self._learn_rule(positives, negatives)
        self.n_conditions_ = sum(map(len, self.clauses_))

        # Group 0 is the accepted rows, and group i + 1 those that clause i is the first to reject.
        groups = cnf.find_first_violation(self.clauses_, codes)[inverse] + 1
        n_groups = len(self.clauses_) + 1
        n_positive = np.bincount(groups[is_positive], minlength=n_groups)
        n_negative = np.bincount(groups[~is_positive], minlength=n_groups)
        self.n_rejected_ = n_negative[1:]
        n_positive[0] += 1
        self._positive_rates = n_positive / (np.bincount(groups, minlength=n_groups) + 1)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict `accept_label_` for rows that satisfy the Boolean rule, else `reject_label_`."""
        accepted = self.deciding_clause(X) < 0
        return self.classes_[(accepted == self._accept_index).astype(int)]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the class probabilities, of shape (n_rows, 2).

        They are the class frequencies among the training rows that first violate the same clause,
        or that violate none.

        One extra row of the predicted class is counted, which resolves ties and empty groups.
        """
        groups = self.deciding_clause(X) + 1
        rates = self._positive_rates[groups]
        probabilities = np.column_stack([1 - rates, rates])
        return probabilities if self._accept_index else probabilities[:, ::-1]

    def deciding_clause(self, X: ArrayLike) -> np.ndarray:
        """Return the index of the first clause (an OR of features) each row violates, or -1."""
        bits = self._binarize_input(inputs.validate_predict_input(self, X))
        return cnf.find_first_violation(self.clauses_, bits)

    def rule_text(self) -> str:
        """Format the rule, as in "(A2 ∨ A4) ∧ (¬A2 ∨ ¬A3)". A rule without clauses is "true"."""
        return " ∧ ".join(f"({clause})" for clause in self.clause_table().clause) or "true"

    def clause_table(self, encoder: FragmentEncoder | None = None) -> pd.DataFrame:
        """Tabulate the rule's clauses (ORs of bits or negated bits), one per row.

        The columns are the `clause` as text, the equivalent `implication`, the number of
        `literals`, and the number of negative training rows first `rejected` by it. With the
        `encoder` that produced the bits, `rejects_when` gives the raw values that violate it.
        """
        table = cnf.tabulate_clauses(self.clauses_, self._get_bit_names(encoder), encoder)
        table.insert(3, "rejected", self.n_rejected_)
        return table

    def clause_intervals(self, index: int, encoder: FragmentEncoder) -> pd.DataFrame:
        """Tabulate the raw feature values that violate clause number `index`, one row per feature.

        The columns are `column`, `fragments` (bin numbers in `encoder`) and `values` (intervals or
        categories). A row violates the clause if and only if it meets every condition in the table.
        """
        self._get_bit_names(encoder)  # Validates the encoder.
        conditions = encoder.describe_rejected_values(self.clauses_[index])
        return pd.DataFrame(conditions, columns=["column", "fragments", "values"])

    def truth_table(self) -> np.ndarray:
        """Return whether the rule accepts each of the 2^n_bits inputs, for at most 20 bits.

        The index is the input read as a binary number, with the first bit most significant.
        """
        rejected = self.principal_cnf().index
        return ~np.isin(np.arange(2**self.n_features_in_), rejected)

    def principal_cnf(self) -> pd.DataFrame:
        """Tabulate every bit pattern that the rule rejects, indexed by its integer value.

        Each row is a maxterm of the canonical conjunctive normal form: Aj for a 0, and ¬Aj for a 1.
        """
        names = self._get_bit_names()
        codes = published.list_maxterms(self.clauses_, len(names))
        bits = published.make_binary_codes(2 ** len(names))[codes]
        return pd.DataFrame(bits, index=pd.Index(codes, name="code"), columns=names, dtype="uint8")

    def similarity(self, other: OCATClassifier) -> cnf.Similarity:
        """Compare this rule's predictions with those of `other` over all possible bit patterns.

        Returns their agreement, the agreement expected of independent rules, the Jaccard index of
        the rejected patterns, and whether these are exact: above 20 used bits, patterns are
        sampled.
        """
        n_bits = len(self._get_bit_names())
        other_n_bits = len(other._get_bit_names())
        if n_bits != other_n_bits:
            raise ValueError(
                f"The rules have {n_bits} and {other_n_bits} bits; fit both on one encoding."
            )
        return cnf.compute_similarity(self.clauses_, other.clauses_)

    def _learn_rule(self, positives: Examples, negatives: Examples) -> list[Clause]:
        """Learn an AND of clauses (ORs) that is true for `positives` and false for `negatives`.

        The exact method runs once. Of `n_restarts` randomized runs, the rule that rejects the most
        negatives is returned, and of those the shortest. Sets the search counters `n_states_` and
        `peak_states_`. Raises ValueError above 4 × 10⁹ pairs of distinct rows.
        """
        n_pairs = positives.members.bit_length() * negatives.members.bit_length()
        if n_pairs > _MAX_CODE_PAIRS:
            raise ValueError(
                f"OCAT supports at most {_MAX_CODE_PAIRS:,} pairs of an accepted and a rejected "
                f"code, but X has {n_pairs:,}. Use fewer bits or rows."
            )

        stats = SearchStats()
        n_runs = self.n_restarts
        search: published.ClauseFinder
        if self.method == "exact":
            search = partial(published.find_exact_clause, stats=stats, max_states=self.max_states)
            n_runs = 1
        elif self.complete_rule:
            rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
            search = partial(find_complete_ra1_clause, stats=stats, alpha=self.alpha, rng=rng)
        else:
            rng = np.random.default_rng(self.random_state)
            search = partial(published.find_ra1_clause, stats=stats, alpha=self.alpha, rng=rng)

        rules = [published.learn_ocat_rule(positives, negatives, search) for _ in range(n_runs)]
        self.n_states_ = stats.n_states
        self.peak_states_ = stats.peak_states
        return published.select_best_rule(rules, negatives)

    def _fit_labels(self, y: ArrayLike, n_rows: int) -> np.ndarray:
        """Choose the class that the rule must be true for, and return the mask of its rows.

        It is `accept_label`, by default the majority class. Sets `classes_`, `accept_label_` and,
        for the other class, `reject_label_`.
        """
        class_indices, self.classes_, target_name = inputs.encode_class_labels(y, n_rows)
        inputs.check_classes(target_name, self.classes_.tolist(), self._binary)

        if self.accept_label is not None:
            index = inputs.get_class_index("accept_label", self.accept_label, self.classes_)
        elif class_indices.mean() == 0.5:
            index = class_indices[0]
        else:
            index = class_indices.mean() > 0.5

        self._accept_index = int(index)
        self.accept_label_ = self.classes_[self._accept_index]
        self.reject_label_ = self.classes_[1 - self._accept_index]
        return class_indices == self._accept_index

    def _binarize_input(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the mask `frame > binarize`. Without that threshold, values must be 0 or 1."""
        values = frame.to_numpy()
        if values.dtype.kind not in "biu":
            values = inputs.as_points(frame)

        bits = np.asfortranarray(values > (self.binarize or 0))
        if self.binarize is None and (values != bits).any():
            row, column = np.argwhere(values != bits)[0].tolist()
            raise ValueError(
                f"Column {frame.columns[column]!r} holds {values[row, column]} in row {row}, "
                "not 0 or 1. Use FragmentEncoder first."
            )
        return bits

    def _get_bit_names(self, encoder: FragmentEncoder | None = None) -> list[str]:
        """Return the binary input features' names, which are A1, A2… after a fit on an array.

        Raises ValueError if `encoder` is given and produces a different number of features.
        """
        names = inputs.get_input_names(self) or [f"A{i + 1}" for i in range(self.n_features_in_)]
        if encoder and len(encoder.get_feature_names_out()) != len(names):
            raise ValueError(
                f"`encoder` produces {len(encoder.bits_)} bits, but the rule has {len(names)}."
            )
        return names
