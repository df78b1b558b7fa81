"""The base class of the classifiers made of conditions: validation, text, SQL and saving."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from seglib.methods.columns import Value, to_python_scalar
from seglib.methods.estimator import Classifier, EstimatorState, SerializableEstimator
from seglib.methods.inputs import (
    check_classes,
    encode_class_labels,
    get_class_index,
    validate_fit_input,
    validate_predict_input,
)
from seglib.methods.resampling import resample_by_weight
from seglib.methods.rules.conditions import Antecedent, Condition
from seglib.methods.rules.dialects import Dialect, SqlSyntax, get_syntax
from seglib.methods.rules.rule_list import list_columns

MAX_REASONS = 3


class ConditionState(EstimatorState):
    model: str
    target: str
    classes: list[Value]
    units: dict[str, str]
    positive: Value | None = None


class ConditionModel(Classifier, SerializableEstimator):
    """A classifier whose predictions, text, JSON and SQL derive from a list of conjunctions."""

    _input_tags: ClassVar = ("allow_nan", "string")
    units: Mapping[str, str] | None
    classes_: np.ndarray
    _positive_index: int | None

    @property
    def _antecedents(self) -> list[Antecedent]:
        """The conditions of each rule or scorecard term, as one tuple (an AND) for each."""
        raise NotImplementedError

    def _format_sql(self, tests: list[str], syntax: SqlSyntax, alias: str) -> dict[str, str]:
        """Return the SQL expression of each model output, by name, such as "prediction".

        `tests` has the SQL condition of each rule or scorecard term. If `alias` is set, it names
        the result of the first expression, and the others refer to it.
        """
        raise NotImplementedError

    def to_text(self) -> str:
        """Format the model in English, with exact thresholds."""
        raise NotImplementedError

    def fit_path(
        self, X: ArrayLike, y: ArrayLike, settings: Iterable[Mapping[str, Any]]
    ) -> Iterator[Self]:
        """Refit with the parameter values of each of `settings` in turn, and yield this model."""
        return (self.set_params(**parameters).fit(X, y) for parameters in settings)

    def __str__(self) -> str:
        """Return the fitted model in English, or the `repr` if it is not fitted."""
        return self.to_text() if hasattr(self, "classes_") else repr(self)

    @property
    def positive_(self) -> Value | None:
        """The label of the positive class, or None if there is none."""
        return None if self._positive_index is None else self.classes_[self._positive_index]

    @property
    def columns_used(self) -> list[str]:
        """The columns that the conditions read, in order of first use. New rows need no others."""
        check_is_fitted(self)
        return list_columns(self._antecedents)

    @property
    def n_conditions_(self) -> int:
        """The total number of conditions in the model; 0 if none was significant."""
        return sum(map(len, self._antecedents))

    def get_conditions(self, column: str) -> list[Condition]:
        """Get the fitted model's conditions on `column`."""
        return [each for each in chain(*self._antecedents) if each.column == column]

    def to_sql(self, output: str = "prediction", dialect: Dialect | None = None) -> str:
        """Export the model as one SQL expression over columns named as in `fit`. NULL is missing.

        The expression raises an error if a column is absent, if a numeric column holds text, or if
        the default dialect is run in an engine that would misread it.

        Parameters
        ----------
        output : str
            "prediction", "probability", or else "rule" or "points" according to the model.
        dialect : str, optional
            "postgres", "sqlite", "duckdb", "mysql", "tsql", "bigquery" or "spark". The default
            runs in the first three.

        Notes
        -----
        Categories are compared exactly. The default dialect mistakes a category that equals its
        column's name for an absent column, so set `dialect` in that case. SQLite 3.40 parses up to
        1 in 5,000 literals of six or more digits with an error of one bit, which matters only for a
        value exactly on such a threshold.

        Examples
        --------
        >>> from seglib import RuleSetClassifier
        >>> model = RuleSetClassifier().fit(pd.DataFrame({"fee": range(20)}), [1] * 6 + [0] * 14)
        >>> "WHEN `fee` <= 5 THEN 1" in model.to_sql(dialect="mysql")
        True
        """
        syntax = get_syntax(dialect)
        expressions = self.build_sql_expressions(syntax, syntax.quote_identifier)
        if output not in expressions:
            raise ValueError(f"output={output!r} must be one of {list(expressions)}.")

        checks = []
        for name in self.columns_used:
            column = syntax.quote_identifier(name)
            conditions = self.get_conditions(name)
            types = {type(value) for each in conditions for value in each.operands}
            if bool in types:
                is_invalid = syntax.format_in(column, [True, False], "NOT IN")
                checks.append((is_invalid, f"Column {name} must be boolean"))
            elif types & {int, float}:
                checks.append((syntax.is_text.format(column), f"Column {name} must be numeric"))
            elif dialect is None:  # SQLite reads an unknown "identifier" as a string
                is_absent = syntax.format_in(syntax.text_cast.format(column), [name])
                checks.append((is_absent, f"Column {name} is absent; if not, set dialect"))
        if not checks:
            return expressions[output]

        # PostgreSQL and DuckDB check types and names statically, so SQLite's shorter form suffices.
        error = get_syntax(dialect or "sqlite").raise_error.format(syntax.format_case(checks))
        return f"CASE WHEN ({error}) IS NULL THEN\n{expressions[output]}\nEND"

    def build_sql_expressions(
        self, syntax: SqlSyntax, get_column: Callable[[str], str], alias: str = ""
    ) -> dict[str, str]:
        """Return the SQL expression of each model output, by name, without checks of column types.

        The outputs are "rule" (the first matching rule's number) or "points" (a scorecard's total),
        then "prediction" and "probability". `get_column` returns the SQL for a feature. If `alias`
        names the result of the first expression, the other two refer to it.
        """
        check_is_fitted(self)
        tests = [
            " AND ".join(each.to_sql(get_column(each.column), syntax) for each in antecedent)
            for antecedent in self._antecedents
        ]
        return self._format_sql(tests, syntax, alias)

    def _format_antecedent(self, antecedent: Antecedent) -> str:
        """Format a rule's conditions in English, joined by "and"."""
        return " and ".join(condition.to_text(self.units) for condition in antecedent)

    def _format_outcome(self, class_index: int) -> str:
        """Format a predicted class as "<target> is <label>", such as "churn is 1"."""
        label = json.dumps(self.classes_.tolist()[class_index], ensure_ascii=False)
        return f"{self.target_} is {label}"

    def _validate_input(self, X: ArrayLike) -> pd.DataFrame:
        """Validate `X` for prediction, and return a frame. Only `columns_used` are required."""
        return validate_predict_input(self, X, self.columns_used)

    def _prepare_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """Validate the training data, and return it as a frame and each row's class index.

        Rows are resampled by `sample_weight`. Sets `classes_`, `target_` and the positive class.
        """
        frame = validate_fit_input(self, X)
        labels, classes, target = encode_class_labels(y, len(frame))
        if sample_weight is not None:
            rows = resample_by_weight(frame, labels, sample_weight)
            frame = frame.iloc[rows]
            present, labels = np.unique(labels[rows], return_inverse=True)
            classes = classes[present]
        check_classes(target, classes.tolist(), self._binary)

        positive = to_python_scalar(getattr(self, "positive", None))
        if positive is not None:
            self._positive_index = get_class_index("positive", positive, classes)
        elif classes.tolist() in ([0, 1], [-1, 1]):  # Also matches [False, True]
            self._positive_index = 1
        elif len(classes) == 2:
            self._positive_index = int(2 * labels.sum() <= len(labels))
        else:
            self._positive_index = None
        self.classes_ = classes
        self.target_ = target
        return frame, labels

    def _dump_state(self) -> dict[str, object]:
        """Return the fields to save as JSON, including the target, classes and parameters."""
        parameters = self.get_params()
        units = parameters.pop("units") or {}
        return super()._dump_state() | {
            "model": type(self).__name__,
            "target": self.target_,
            "classes": self.classes_,
            "parameters": parameters,
            "units": {str(name): str(unit) for name, unit in units.items()},
            "positive": None if self._positive_index is None else self.positive_,
        }

    def _load_state(self, state: Any) -> None:
        """Restore the classes, target and units from a saved `state` of the same model type."""
        super()._load_state(state)
        if state.model != type(self).__name__:
            raise ValueError(f"`model` is {state.model!r}, but it must be {type(self).__name__!r}.")

        self.classes_ = np.array(state.classes, object if str in map(type, state.classes) else None)
        self.target_ = state.target
        self.units = state.units or None
        self._positive_index = None
        if state.positive is not None:
            self._positive_index = get_class_index("positive", state.positive, self.classes_)


def dump_rule(rule: Any) -> dict[str, Any]:
    """Convert a rule or scorecard term (a named tuple with `conditions`) to dicts for JSON."""
    return rule._asdict() | {"conditions": [condition._asdict() for condition in rule.conditions]}


def load_rule(schema: Any) -> dict[str, Any]:
    """Convert a saved rule or scorecard term to keyword arguments, with `Condition` objects."""
    conditions = tuple(Condition(**dict(condition)) for condition in schema.conditions)
    return dict(schema, conditions=conditions)
