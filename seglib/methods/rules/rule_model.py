"""The base class of the classifiers that predict by the first matching rule of a list."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import Field, NonNegativeInt
from sklearn.utils.validation import check_is_fitted

from seglib.methods.columns import Value
from seglib.methods.estimator import Schema
from seglib.methods.inputs import encode_class_labels, get_class_index
from seglib.methods.rules.condition_model import (
    ConditionModel,
    ConditionState,
    dump_rule,
    load_rule,
)
from seglib.methods.rules.conditions import Antecedent, ConditionSchema
from seglib.methods.rules.dialects import SqlSyntax
from seglib.methods.rules.probabilities import compute_ranks
from seglib.methods.rules.rule_list import Rule, RuleList, count_classes, find_first_match


class _RuleSchema(Schema):
    conditions: list[ConditionSchema]
    prediction: Value
    counts: tuple[NonNegativeInt, ...]
    probabilities: tuple[Annotated[float, Field(ge=0, le=1)], ...]
    fallback: bool


class RuleModel(ConditionModel):
    """A classifier that predicts with the decision list `rule_list_`."""

    class State(ConditionState):
        rules: list[_RuleSchema]
        reasons: list[str] | None = None

    @property
    def n_conditions_(self) -> int:
        """The total number of conditions in the learned rules; 0 if no rule was significant."""
        return sum(len(rule.conditions) for rule in self.rule_list_.rules if not rule.fallback)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict each row's class label."""
        indices = self.deciding_rule(X) - 1
        return self._predicted_labels[indices]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Predict the class probabilities, of shape (n_rows, n_classes)."""
        indices = self.deciding_rule(X) - 1
        return self._stack_field("probabilities")[indices]

    def deciding_rule(self, X: ArrayLike) -> np.ndarray:
        """Find the first rule that each row satisfies, numbered from 1 as in `rule_table`."""
        frame = self._validate_input(X)
        return find_first_match(self._antecedents, frame) + 1

    def place(self, X: ArrayLike) -> pd.DataFrame:
        """Predict each row, in a DataFrame with the index of `X`.

        The columns are `prediction`, the positive class's `probability`, its `rank` among the
        training rows (1 is highest), `reasons` (the conditions that raise it above the base rate,
        if it is above) and `rule` (the first matching rule, from 1). Without a positive class there
        is no `probability`, `rank` or `reasons`. In that case, or with more than two classes, each
        class has a probability column.
        """
        frame = self._validate_input(X)
        probabilities = self._stack_field("probabilities")
        by_rule = pd.DataFrame({"prediction": self._predicted_labels})
        if self._positive_index is not None:
            positive = probabilities[:, self._positive_index]
            by_rule["probability"] = positive
            by_rule["rank"] = compute_ranks(positive, self._stack_field("counts").sum(axis=1))
            by_rule["reasons"] = pd.Categorical(self._reasons)
        by_rule["rule"] = by_rule.index + 1
        if self._positive_index is None or len(self.classes_) > 2:
            by_rule[[f"probability of {label}" for label in self.classes_]] = probabilities
        return by_rule.take(find_first_match(self._antecedents, frame)).set_axis(frame.index)

    @property
    def rules_(self) -> pd.DataFrame:
        """One row per learned rule: its conditions, prediction, row count, precision and lift.

        The fallback rules, which cover the rows that match no learned rule, are omitted.
        """
        table = self.rule_table()
        return table[~self._stack_field("fallback")[table.index]]

    def rule_table(self, X: ArrayLike | None = None, y: ArrayLike | None = None) -> pd.DataFrame:
        """Tabulate each rule's customers, precision and lift in training, and on held-out `X`, `y`.

        Lift is precision ÷ the base rate of the predicted class. Both are NaN for an unused rule.
        """
        check_is_fitted(self)
        if (X is None) != (y is None):
            raise ValueError(f"{'X' if X is None else 'y'} is None: pass both X and y, or neither.")

        antecedents = self._antecedents
        default_text = "otherwise" if len(antecedents) > 1 else "for all customers"
        table = pd.DataFrame({"rule": np.arange(len(antecedents)) + 1})
        table["conditions"] = [
            self._format_antecedent(each) or default_text for each in antecedents
        ]
        table["n_conditions"] = list(map(len, antecedents))
        table["prediction"] = self._predicted_labels.tolist()

        counts_by_prefix = {"": self._stack_field("counts")}
        if X is not None:
            counts_by_prefix["held_out_"] = self._count_by_rule(X, y)
        predictions = self._stack_field("prediction")
        for prefix, counts in counts_by_prefix.items():
            customers = pd.Series(counts.sum(axis=1))
            precision = counts[table.index, predictions] / customers
            base_rate = counts.sum(axis=0)[predictions] / counts.sum()
            table[f"{prefix}customers"] = customers
            table[f"{prefix}precision"] = precision
            table[f"{prefix}lift"] = precision / base_rate
        return table

    def _count_by_rule(self, X: ArrayLike, y: ArrayLike | None) -> np.ndarray:
        """Count each rule's rows by class. The last column pools classes unseen in training."""
        indices = self.deciding_rule(X) - 1
        labels, classes, _ = encode_class_labels(y, len(indices))
        class_indices = pd.Index(self.classes_.tolist(), object).get_indexer(classes.tolist())
        if class_indices.max() < 0:
            raise ValueError(
                f"y holds {classes.tolist()}, but the model's classes are {self.classes_.tolist()}."
            )
        width = len(self.classes_) + 1
        return count_classes(indices, len(self._antecedents), class_indices[labels] % width, width)

    def to_text(self) -> str:
        """Format each rule as a sentence. The first rule that a row satisfies decides."""
        sentences = []
        for number, text in self.rule_table()[["rule", "conditions"]].to_numpy():
            conditions, prediction, counts, _, fallback = self.rule_list_.rules[number - 1]
            if conditions:
                opening = f"{'Otherwise, if' if fallback else 'If'} {text}, then"
            else:
                opening = text.capitalize()
            sentence = f"{number}. {opening} {self._format_outcome(prediction)}"
            if any(counts):
                sentence += f" (correct for {counts[prediction]:,} of {sum(counts):,})"
            sentences.append(f"{sentence}.")
        return "\n".join(sentences)

    @property
    def _antecedents(self) -> list[Antecedent]:
        """The conditions of each rule, in order. The last rule has none."""
        return [rule.conditions for rule in self.rule_list_.rules]

    @property
    def _predicted_labels(self) -> np.ndarray:
        """The label that each rule predicts."""
        return self.classes_[self._stack_field("prediction")]

    def _stack_field(self, field: str) -> np.ndarray:
        """Return an array with each rule's value of the attribute `field`, such as "counts"."""
        return np.array([getattr(rule, field) for rule in self.rule_list_.rules])

    def _format_sql(self, tests: list[str], syntax: SqlSyntax, alias: str) -> dict[str, str]:
        """Return SQL CASE expressions for "rule" (its number), "prediction" and "probability".

        `tests` has each rule's SQL condition. If `alias` is set, it names the result of "rule", and
        the other two refer to it.
        """

        def format_lookup(tests: list[str], values: np.ndarray) -> str:
            """Format an SQL CASE that gives `values[i]` if `tests[i]`, or else the last value."""
            *others, default = values.tolist()
            branches = zip(tests, others, strict=False)
            return syntax.format_case(branches, syntax.format_literal(default))

        indices = np.arange(len(tests))
        class_indices: Any = self._positive_index
        if class_indices is None:
            class_indices = self._stack_field("prediction")
        probabilities = self._stack_field("probabilities")[indices, class_indices]
        keys = [f"{alias} = {index + 1}" for index in indices] if alias else tests
        return {
            "rule": format_lookup(tests, indices + 1),
            "prediction": format_lookup(keys, self._predicted_labels),
            "probability": format_lookup(keys, probabilities),
        }

    def _set_rules(self, rules: Iterable[Rule]) -> Self:
        """Store `rules` as the fitted model, with an explanation for each.

        The explanation is empty unless the rule's positive probability exceeds the base rate.
        """
        self.rule_list_ = RuleList(tuple(rules))
        positive = self._positive_index or 0
        totals = self._stack_field("counts").sum(axis=0)
        is_raised = (
            self._stack_field("probabilities")[:, positive] > totals[positive] / totals.sum()
        )
        self._reasons = np.where(is_raised, self._explain_rules(), "").tolist()
        return self

    def _explain_rules(self) -> list[str]:
        """Return each rule's conditions as text, to be shown as the reason for a prediction."""
        return list(map(self._format_antecedent, self._antecedents))

    def _dump_state(self) -> dict[str, object]:
        """Return the fields to save as JSON, including the rules and their explanations."""
        rules = [
            dump_rule(rule._replace(prediction=self.classes_[rule.prediction]))
            for rule in self.rule_list_.rules
        ]
        return super()._dump_state() | {"rules": rules, "reasons": self._reasons}

    def _load_state(self, state: Any) -> None:
        """Validate and restore the rules and their explanations from a saved `state`."""
        super()._load_state(state)
        unconditional = [
            number for number, rule in enumerate(state.rules, 1) if not rule.conditions
        ]
        if unconditional != [len(state.rules)]:
            raise ValueError(
                f"The `rules` numbered {unconditional} have no conditions, but this must be true "
                "of the last rule and of no other."
            )

        rules = []
        for rule in state.rules:
            if not len(rule.counts) == len(rule.probabilities) == len(state.classes):
                raise ValueError(
                    f"counts={rule.counts} and probabilities={rule.probabilities} must each have "
                    f"one value per class in classes={state.classes}."
                )
            prediction = get_class_index("prediction", rule.prediction, self.classes_)
            rules.append(Rule(**load_rule(rule))._replace(prediction=prediction))
        self.rule_list_ = RuleList(tuple(rules))

        self._reasons = state.reasons or list(map(self._format_antecedent, self._antecedents))
        if len(self._reasons) != len(rules):
            raise ValueError(f"`reasons` must have {len(rules)} entries, one for each of `rules`.")
