"""Fast significance, the core, and an exact search for a minimum reduct."""

import numpy as np
import pandas as pd

from seglib.methods.rough_sets.published import find_positive_region, group_indiscernible_rows
from seglib.methods.rough_sets.row_hashes import generate_hash_weights, hash_rows
from seglib.methods.threads import map_in_threads, split_row_blocks

# Each refuted candidate contributes the most restrictive of a sample of its conflicting pairs.
MAX_SAMPLED_PAIRS = 1024
MAX_NEW_PAIRS = 32
# `max_steps` counts work, not time, so that results are reproducible. A step costs about one small
# array operation, or this many array elements.
ELEMENTS_PER_STEP = 5_000
# The approximate overhead of a search for conflicts, in array elements.
OVERHEAD_PER_ROW = 20
OVERHEAD_PER_COLUMN = 500


def compute_row_significance(
    table: np.ndarray, decision: np.ndarray, precision: float
) -> np.ndarray:
    """Return how removing each column changes whether each row is in the positive region.

    A row is in that region if a fraction ≥ `precision` of the rows that equal it have one class in
    `decision`. The result has the shape of `table`: 1 if removing the column takes the row out, -1
    if it brings the row in, and otherwise 0. A column's significance is its mean. In a node of a
    multiway tree it is the mean over the node's rows, because they are constant in the columns
    already used.
    """
    n_rows, n_columns = table.shape
    in_region = find_positive_region(group_indiscernible_rows(table), decision, precision)
    hashes = hash_rows(table)
    weights = generate_hash_weights(n_columns)
    contributions = np.empty((n_columns, n_rows), np.int8)

    def fill_batch(batch: slice) -> None:
        """Fill `contributions` for the columns in `batch`, by regrouping the rows without each."""
        # Adding the column index keeps the groups of different columns distinct.
        offsets = np.arange(n_columns)[batch, None]
        reduced_hashes = hashes - table.T[batch] * weights[batch, None] + offsets
        groups = pd.factorize(reduced_hashes.ravel())[0]
        in_reduced_region = find_positive_region(groups, np.tile(decision, len(offsets)), precision)
        contributions[batch] = in_region.view(np.int8) - in_reduced_region.reshape(-1, n_rows)

    # The columns of a small table are batched, because the call overhead dominates there.
    map_in_threads(fill_batch, split_row_blocks(n_columns, hashes.nbytes))
    return contributions.T


def build_consistent_table(
    table: np.ndarray, decision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of `table`, and one class for each.

    A row whose duplicates disagree in `decision` gets the new class 0, and the other classes shift
    up by 1. A set of columns then preserves the positive region (the rows whose class is
    determined) exactly if it separates all classes in this table.
    """
    groups = group_indiscernible_rows(table)
    first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1))
    consistent_decision = np.where(find_positive_region(groups, decision), decision + 1, 0)
    return table[first_rows], consistent_decision[first_rows]


def find_core_columns(table: np.ndarray, decision: np.ndarray) -> list[int]:
    """Return the indices of the columns without which two rows of different classes become equal.

    Equal rows of `table` must have the same class in `decision`.
    """
    hashes = hash_rows(table)
    core = []
    for index, weight in enumerate(generate_hash_weights(table.shape[1])):
        reduced_hashes = hashes - table[:, index] * weight
        if _count_distinct(reduced_hashes) < _count_distinct(reduced_hashes + decision):
            core.append(index)
    return core


def find_minimum_reduct(
    table: np.ndarray,
    decision: np.ndarray,
    core: list[int],
    greedy_reduct: list[int],
    max_steps: int,
) -> list[int]:
    """Return a smallest reduct: a set of columns that separates all classes in `decision`.

    Equal rows of `table` must have the same class. `core` has the indispensable columns, and
    `greedy_reduct` is returned if none is smaller. Raises ValueError beyond `max_steps`.

    A reduct is a hitting set of the discernibility matrix: for each pair of rows with different
    decisions, it contains a column in which they differ. The search is by iterative deepening.
    There are too many pairs to list, so only those that refuted a candidate are kept.
    """
    n_rows, n_columns = table.shape
    n_steps = 0
    discernibility = np.zeros((n_columns, 0), bool)  # Shape (n_columns, n_pairs).

    def extend_subset(selected: list[int], allowed: np.ndarray, size: int) -> list[int] | None:
        """Add `allowed` columns to `selected` until they separate all classes, depth first.

        Returns the column indices, or None if that takes more than `size` columns.
        """
        nonlocal discernibility, n_steps
        n_steps += 1 + discernibility.size // ELEMENTS_PER_STEP
        if n_steps > max_steps:
            raise ValueError(
                f"The search for a minimum reduct exceeded max_steps={max_steps:,}. The minimum "
                f"has {size} to {len(greedy_reduct)} of the {n_columns} columns. Increase "
                f"max_steps, or use exact=False for a reduct of {len(greedy_reduct)} columns."
            )

        uncovered = discernibility[:, ~discernibility[selected].any(axis=0)]
        if not uncovered.size:
            work = n_rows * (len(selected) + OVERHEAD_PER_ROW) + n_columns * OVERHEAD_PER_COLUMN
            n_steps += work // ELEMENTS_PER_STEP
            uncovered = _sample_conflicting_pairs(table, decision, selected)
            if not uncovered.size:
                return sorted(selected)
            discernibility = np.hstack([discernibility, uncovered])
        if len(selected) == size:
            return None

        uncovered = uncovered & allowed[:, None]
        if len(selected) + 1 == size:
            is_candidate = uncovered.all(axis=1)
        else:  # Branch on the pair that the fewest columns discern.
            is_candidate = uncovered[:, uncovered.sum(axis=0).argmin()]

        allowed = allowed.copy()
        for column in np.flatnonzero(is_candidate).tolist():
            allowed[column] = False  # This branch covers every subset that contains the column.
            if reduct := extend_subset([*selected, column], allowed, size):
                return reduct
        return None

    for size in range(len(core), len(greedy_reduct)):
        if reduct := extend_subset(core, np.ones(n_columns, bool), size):
            return reduct
    return greedy_reduct


def _sample_conflicting_pairs(
    table: np.ndarray, decision: np.ndarray, selected: list[int]
) -> np.ndarray:
    """Sample pairs of rows that are equal in the `selected` columns and differ in `decision`.

    Return a mask of shape (n_columns, n_pairs) of where each pair differs, nearest pairs first.
    """
    hashes = hash_rows(table[:, selected])
    order = np.argsort(hashes, kind="stable")
    conflicts = np.flatnonzero((np.diff(hashes[order]) == 0) & (np.diff(decision[order]) != 0))
    conflicts = conflicts[:: len(conflicts) // MAX_SAMPLED_PAIRS + 1]

    differs = table[order[conflicts]] != table[order[conflicts + 1]]
    nearest_pairs = np.argsort(differs.sum(axis=1), kind="stable")[:MAX_NEW_PAIRS]
    return differs[nearest_pairs].T


def _count_distinct(hashes: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(np.sort(hashes)))) + 1
