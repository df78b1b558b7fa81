"""The candidate conditions and the row sample of a search, independent of row and column order."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

import numpy as np
import pandas as pd

from seglib.methods.rules.binning import BinnedColumn, bin_columns, refine_threshold
from seglib.methods.rules.conditions import (
    Antecedent,
    Condition,
    ConditionEvaluator,
    add_condition,
)
from seglib.methods.rules.probabilities import compute_information_gain
from seglib.methods.rules.rule_list import count_classes

type Conjunction = tuple[int, ...]  # Sorted indices into `Candidates.conditions`

MAX_COLUMNS = 64  # Bounds the search time on wide tables
SIGNIFICANCE_MARGIN_BITS = 1.5  # Calibrated so that about 1 in 50 tables of noise gives a model
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ ÷ the golden ratio (Fibonacci hashing)


class Candidates:
    """The conditions on the `MAX_COLUMNS` columns with the highest information gain.

    Attributes
    ----------
    labels : ndarray
        1 for a positive row, and 0 for a negative one.
    columns : dict of BinnedColumn
    conditions : list of Condition
    bin_masks : list of ndarray
        For each column, whether each bin satisfies each condition: (n_conditions, n_bins).
    rows_by_class : list of ndarray
        The positive and the negative row indices, shuffled so that a prefix is a random sample.
    condition_bits : float
        The description length of one condition.
    """

    def __init__(
        self, frame: pd.DataFrame, labels: np.ndarray, n_bins: int, random: np.random.RandomState
    ) -> None:
        """Bin the columns of `frame`, and list the conditions that a rule search can use.

        `labels` are 0 or 1. `random` shuffles the rows of each class for sampling.
        """
        self.labels = labels
        self.compute_mask = ConditionEvaluator(frame).compute_mask
        self._random = random
        n_conditions = self._build_conditions(bin_columns(frame, labels, n_bins))
        self.condition_bits = math.log2(1 + n_conditions)

    def _build_conditions(self, columns: Iterable[BinnedColumn]) -> int:
        """Enumerate the conditions (such as fee ≤ 5) that rules may use, and store them.

        Only the `MAX_COLUMNS` columns of highest information gain are kept. Also shuffles each
        class's row indices for sampling. Returns the number of conditions before that limit.
        """
        ranked = []
        for column in columns:
            counts = count_classes(column.codes, column.missing_code + 1, self.labels, 2)
            mask_by_condition = dict(_enumerate_conditions(column, counts.any(axis=1)))
            if mask_by_condition:
                masks = np.array(list(mask_by_condition.values()))
                gain = compute_information_gain(masks @ counts, counts.sum(axis=0)).max()
                ranked.append((round(gain, 5), column, mask_by_condition, masks))
        ranked.sort(key=lambda entry: -entry[0])

        self._max_gain = ranked[0][0] if ranked else 0
        self.columns: dict[str, BinnedColumn] = {}
        self.conditions: list[Condition] = []
        self.bin_masks: list[np.ndarray] = []
        row_hashes = np.zeros(len(self.labels), np.uint64)
        for _, column, mask_by_condition, masks in ranked[:MAX_COLUMNS]:
            self.columns[column.name] = column
            self.conditions += mask_by_condition
            self.bin_masks.append(masks)
            row_hashes *= HASH_MULTIPLIER
            row_hashes += column.codes

        # Rows with equal hashes have equal bins, so the order among them does not matter.
        order = np.argsort(row_hashes)
        labels = self.labels[order]
        self.rows_by_class = [
            self._random.permutation(order.compress(labels == label)) for label in (1, 0)
        ]
        return sum(len(masks) for *_, masks in ranked)

    def get_lookups(self, rows: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Get `(bin_mask, codes)` per condition, where `bin_mask[codes]` evaluates it on `rows`."""
        lookups = []
        for column, masks in zip(self.columns.values(), self.bin_masks, strict=True):
            codes = column.codes[rows].astype(np.intp)
            lookups += [(mask, codes) for mask in masks]
        return lookups

    def is_significant(self, gain: float, n_conditions: int) -> bool:
        """Test whether a model's information `gain` exceeds the bits to encode its `n_conditions`.

        This is a minimum description length test, with a margin of `SIGNIFICANCE_MARGIN_BITS`. It
        also passes if a model of only the best single condition would.
        """
        net_gain = gain - (n_conditions - 1) * self.condition_bits
        return max(net_gain, self._max_gain) > self.condition_bits + SIGNIFICANCE_MARGIN_BITS

    def build_antecedent(self, conjunction: Conjunction) -> Antecedent:
        """Convert candidate indices to a tuple of conditions, with redundant ones merged."""
        return reduce(add_condition, (self.conditions[index] for index in conjunction), ())

    def refine_thresholds(
        self, conjunctions: Iterable[Conjunction], exclusive: bool
    ) -> tuple[Conjunction, ...]:
        """Move each numeric threshold in `conjunctions` to a better value between the bin edges.

        A conjunction is a tuple of indices into `conditions`. Each threshold is fitted on the rows
        that satisfy the rest of its conjunction.

        If `exclusive`, rows that another conjunction covers are ignored. New thresholds become
        candidates, which renumbers `conditions` and reshuffles `rows_by_class`. The result uses the
        new indices, and has no duplicates.
        """
        antecedents = [[self.conditions[index] for index in indices] for indices in conjunctions]
        columns = dict(self.columns)
        for antecedent in antecedents:
            others = [other for other in antecedents if exclusive and other is not antecedent]
            covered = np.any([self.compute_mask(*other) for other in others], axis=0)
            for index, condition in enumerate(antecedent):
                column = columns[condition.column]
                if column.raw_values is None or not condition.is_threshold:
                    continue

                rows = np.flatnonzero(self.compute_mask(*remove_at(antecedent, index)) & ~covered)
                threshold = refine_threshold(column, condition.value, rows, self.labels)
                antecedent[index] = condition._replace(value=threshold)
                if threshold not in column.split_values:
                    edges = sorted([*column.split_values, threshold])
                    codes = column.codes.astype(np.min_scalar_type(len(edges) + 1))
                    codes += ~(column.raw_values <= threshold)  # Includes missing values
                    columns[column.name] = column._replace(codes=codes, split_values=edges)

        if any(columns[name] is not self.columns[name] for name in columns):
            self._build_conditions(columns.values())
        refined = (make_conjunction(*map(self.conditions.index, each)) for each in antecedents)
        return tuple(dict.fromkeys(refined))


def make_conjunction(*indices: int) -> Conjunction:
    """Sort and deduplicate condition indices, so that equal conjunctions compare equal."""
    return tuple(sorted(set(indices)))


def count_conditions(conjunctions: Iterable[Conjunction]) -> int:
    """Count the conditions in all `conjunctions`, each a tuple of condition indices."""
    return sum(map(len, conjunctions))


def remove_at[Item](items: Sequence[Item], index: int) -> tuple[Item, ...]:
    """Return `items` without the one at `index`, or all of them if `index` is past the end."""
    return (*items[:index], *items[index + 1 :])


def _enumerate_conditions(
    column: BinnedColumn, occupied: np.ndarray
) -> Iterator[tuple[Condition, np.ndarray]]:
    """Yield each candidate condition on `column`, with a mask of the bins that satisfy it.

    `occupied` marks the non-empty bins.
    """
    bins = np.arange(column.missing_code + 1)
    missing = bins == column.missing_code
    has_missing = occupied[-1]
    for code, value in enumerate(column.split_values):
        if column.is_numeric:
            splits = [("<=", value, bins <= code), (">", value, bins > code)]
        else:
            splits = [("in", (value,), bins == code)]
            if occupied[:-1].sum() > 2:  # With two categories, "not in" duplicates "in"
                splits.append(("not in", (value,), bins != code))

        for operator, operand, mask in splits:
            yield column.create_condition(operator, operand), mask & ~missing
            if has_missing:
                yield column.create_condition(operator, operand, True), mask | missing

    if has_missing:
        yield Condition(column.name, "in", (), True), missing
        yield Condition(column.name, "not in", ()), ~missing
