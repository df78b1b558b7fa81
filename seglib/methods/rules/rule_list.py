"""Decision lists, in which the first matching rule decides: the fitted form of rules and trees."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from seglib.methods.bitsets import pack_bits, unpack_bits
from seglib.methods.rules.conditions import Antecedent, Condition, ConditionEvaluator


class Rule(NamedTuple):
    """If all `conditions` hold, predict the class with index `prediction`.

    `counts` are the training rows of each class that the rule decided. A `fallback` rule covers
    the rows that no learned rule matches.
    """

    conditions: Antecedent
    prediction: int
    counts: tuple[int, ...]
    probabilities: tuple[float, ...]
    fallback: bool = False


class RuleList(NamedTuple):
    """`rules` are numbered from 1. The last has no conditions, so every row matches a rule."""

    rules: tuple[Rule, ...]

    @property
    def columns(self) -> list[str]:
        """The columns that the rules read, in order of first use."""
        return list_columns(rule.conditions for rule in self.rules)


def list_columns(antecedents: Iterable[Antecedent]) -> list[str]:
    """List the distinct columns in `antecedents` (tuples of conditions), in order of first use."""
    names = (condition.column for antecedent in antecedents for condition in antecedent)
    return list(dict.fromkeys(names))


def find_first_match(antecedents: Sequence[Antecedent], frame: pd.DataFrame) -> np.ndarray:
    """Find for each row the index of the first antecedent whose conditions all hold; 0 if none."""
    evaluator = ConditionEvaluator(frame)
    n_rows = len(frame)

    # As bitsets, integers have less overhead than arrays, which matters for thousands of leaves.
    @cache
    def compute_bitset(condition: Condition) -> int:
        """Return an integer whose bit i is set if row i satisfies `condition`."""
        return int.from_bytes(pack_bits(evaluator.compute_mask(condition)).tobytes(), "little")

    unmatched = (1 << n_rows) - 1
    first_match = np.zeros(n_rows, np.intp)
    for index, antecedent in enumerate(antecedents):
        rows = unmatched
        for condition in antecedent:
            rows &= compute_bitset(condition)
        if rows:
            packed = np.frombuffer(rows.to_bytes(n_rows // 8 + 1, "little"), np.uint8)
            first_match[unpack_bits(packed, n_rows)] = index
            unmatched ^= rows
    return first_match


def count_classes(
    groups: np.ndarray, n_groups: int, labels: np.ndarray, n_classes: int
) -> np.ndarray:
    """Compute the contingency table of `groups` and `labels`, of shape (n_groups, n_classes)."""
    cells = groups.astype(np.intp, copy=False) * n_classes + labels
    return np.bincount(cells, minlength=n_groups * n_classes).reshape(n_groups, n_classes)
