"""A comparison on one column: its evaluation, its text and its SQL."""

import json
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from seglib.methods.columns import Categories, Value, as_categories, as_numbers
from seglib.methods.estimator import Schema
from seglib.methods.rules.dialects import SqlSyntax

_NEGATED_OPERATORS = frozendict({"<=": ">", ">": "<=", "in": "not in", "not in": "in"})
_MEMBERSHIP_VERBS = frozendict({"in": ("is", "is one of"), "not in": ("is not", "is none of")})


class Condition(NamedTuple):
    """`column <= value`, `column > value`, or `column in` / `not in` a tuple of values.

    A missing value satisfies the condition only if `or_blank`, so "is missing" is
    `Condition(column, "in", (), True)`.

    >>> Condition("fee", "<=", 2.5).to_text({"fee": "yuan"})
    'fee ≤ 2.5 yuan'
    """

    column: str
    operator: str
    value: Any
    or_blank: bool = False

    @property
    def is_threshold(self) -> bool:
        """Whether this is a numeric comparison (`<=`, `>`), as opposed to a membership test."""
        return self.operator in ("<=", ">")

    @property
    def operands(self) -> tuple[Value, ...]:
        """The threshold or the categories, as a tuple."""
        return (self.value,) if self.is_threshold else self.value

    def negate(self) -> Condition:
        """Return the condition that selects the complementary rows."""
        return self._replace(operator=_NEGATED_OPERATORS[self.operator], or_blank=not self.or_blank)

    def to_text(self, units: Mapping[str, str] | None = None) -> str:
        """Format the condition in English, as in "fee ≤ 2.5 yuan". `units` is keyed by column."""
        if self.is_threshold:
            comparison = f"{self.operator.replace('<=', '≤')} {self.value!r}"
        elif self.value:
            singular, plural = _MEMBERSHIP_VERBS[self.operator]
            values = ", ".join(json.dumps(value, ensure_ascii=False) for value in self.value)
            comparison = f"{singular if len(self.value) == 1 else plural} {values}"
        elif self.operator == "in":
            return f"{self.column} is blank"
        else:
            return f"{self.column} is {'anything' if self.or_blank else 'not blank'}"

        text = f"{self.column} {comparison}"
        if units and self.column in units:
            text += f" {units[self.column]}"
        return f"({text} or blank)" if self.or_blank else text

    def to_sql(self, column: str, syntax: SqlSyntax) -> str:
        """Format the condition as SQL on the expression `column`, where NULL is missing."""
        if self.is_threshold:
            test = f"{column} {self.operator} {syntax.format_literal(self.value)}"
        elif self.value:
            test = syntax.format_in(column, self.value, self.operator.upper())
        elif self.operator == "in":
            return f"{column} IS NULL"
        else:
            test = f"{column} IS NOT NULL"
        return f"({test} OR {column} IS NULL)" if self.or_blank else test


Antecedent = tuple[Condition, ...]  # A conjunction


class ConditionSchema(Schema):
    """The JSON form of a `Condition`."""

    column: str
    operator: Literal["<=", ">", "in", "not in"]
    value: int | float | tuple[Value, ...]
    or_blank: bool

    @model_validator(mode="after")
    def _check_value_type(self) -> Self:
        """Require a number for `<=` and `>`, and a tuple for `in` and `not in`."""
        if isinstance(self.value, tuple) != self.operator.endswith("in"):
            raise ValueError(
                f"value={self.value!r} does not match operator={self.operator!r}: "
                "'<=' and '>' take a number, and 'in' and 'not in' take a list"
            )
        return self


def add_condition(conditions: Antecedent, new: Condition) -> Antecedent:
    """Return the conjunction of `conditions` and `new`, with redundant conditions merged."""
    for index, old in enumerate(conditions):
        if old.column != new.column:
            continue
        merged = _merge_conditions(old, new) or _merge_conditions(new, old)
        if merged:
            others = conditions[:index] + conditions[index + 1 :]
            return add_condition(others, merged._replace(or_blank=old.or_blank and new.or_blank))
    return (*conditions, new)


def _merge_conditions(first: Condition, second: Condition) -> Condition | None:
    """Merge two conditions on one column into one that is equivalent to their AND.

    Returns None if `first` cannot be narrowed to that. The caller must set `or_blank`, which says
    whether missing values match.
    """
    if second.operator == "not in" and not second.value:
        return first
    if first.operator == "in" and not first.value:
        return first
    if first.is_threshold and first.operator == second.operator:
        stricter = min if first.operator == "<=" else max
        return first._replace(value=stricter(first.value, second.value))
    if first.operator == "in" and not second.is_threshold:
        keep_members = second.operator == "in"
        values = (value for value in first.value if (value in second.value) == keep_members)
        return first._replace(value=tuple(values))
    if first.operator == second.operator == "not in":
        return first._replace(value=tuple(sorted({*first.value, *second.value})))
    return None


class ConditionEvaluator:
    """Evaluates conditions on a frame. Each column is converted once, to the compared type."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame
        self._get_numbers = cache(lambda name: as_numbers(frame[name]))
        self._get_categories: Callable[[str, type], Categories] = cache(
            lambda name, dtype: as_categories(frame[name], dtype)
        )

    def compute_mask(self, *conditions: Condition) -> np.ndarray:
        """Compute whether each row satisfies all of `conditions`."""
        mask = np.ones(len(self._frame), bool)
        for name, operator, value, or_blank in conditions:
            if value == ():
                missing = self._frame[name].isna().to_numpy()
                matches = np.array(False)
            elif isinstance(value, tuple) and isinstance(value[0], str | bool):
                codes, categories = self._get_categories(name, type(value[0]))
                missing = codes < 0
                matches = np.array([category in value for category in categories] + [False])[codes]
            else:
                numbers = self._get_numbers(name)
                missing = np.isnan(numbers)
                if "in" in operator:
                    matches = np.equal.outer(value, numbers).any(axis=0)  # Faster than np.isin
                else:
                    matches = numbers <= value

            if operator in (">", "not in"):
                matches = ~matches
            mask &= matches | missing if or_blank else matches & ~missing
        return mask
