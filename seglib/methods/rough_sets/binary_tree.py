"""A binary decision tree that splits on information gain less a description-length cost.

Where no gain exceeds its cost, the tree looks ahead on variable-precision significance, which
detects columns that are informative only in combination.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import binom

from seglib.methods.rough_sets.nodes import COST_DECIMALS, Node
from seglib.methods.rough_sets.reducts import compute_row_significance
from seglib.methods.rough_sets.row_hashes import hash_rows
from seglib.methods.rules.binning import BinnedColumn, refine_threshold
from seglib.methods.rules.conditions import Condition
from seglib.methods.rules.probabilities import compute_code_length
from seglib.methods.threads import split_row_blocks

# Consecutive splits allowed without significant gain.
MAX_LOOKAHEAD_DEPTH = 3
# The two pruning constants were tuned (see the notes of `RoughSetTree`). A split must
# save its description length, or this fraction of it if the labels have no noise.
MIN_COST_FRACTION = 0.25
# It must also save this multiple of the square root of the residual loss, which keeps the tree
# readable on large tables.
LEAF_PENALTY_FACTOR = 0.3
# Categories are ordered by the fraction of each of at most this many classes.
MAX_ORDERINGS = 8
# Bins per numeric column for significance. With more, most groups would have a single row.
N_COARSE_BINS = 4


def grow_binary_tree(columns: Sequence[BinnedColumn], labels: np.ndarray, precision: float) -> Node:
    """Grow an unpruned binary decision tree on information gain, and return its root.

    A node without significant gain becomes a leaf if one class has a fraction ≥ `precision`;
    otherwise a few lookahead splits may follow. Each internal node gets a `split_penalty` for
    pruning.
    """
    missing_codes = np.array([column.missing_code for column in columns])
    is_numeric = np.array([column.is_numeric for column in columns])
    codes = np.array([column.codes for column in columns]).T

    # With a flat index for each row and column, one bincount fills a node's histogram.
    n_classes = int(labels.max()) + 1
    n_bins = int(missing_codes.max()) + 1
    size = n_classes * len(columns) * n_bins
    offsets = np.arange(0, size, n_bins, dtype=np.min_scalar_type(size)).reshape(n_classes, -1)
    flat_indices = offsets.take(labels, axis=0) + codes

    def compute_histogram(rows: np.ndarray) -> np.ndarray:
        """Count `rows` by class, column and bin, in shape (n_classes, n_columns, n_bins)."""
        counts = np.zeros(size, int)
        for block in split_row_blocks(len(rows), len(columns)):
            counts += np.bincount(flat_indices.take(rows[block], axis=0).ravel(), minlength=size)
        return counts.reshape(n_classes, -1, n_bins)

    needs_coarsening = is_numeric & (missing_codes > 2 * N_COARSE_BINS)
    coarse_bin_widths = np.where(needs_coarsening, missing_codes / N_COARSE_BINS, 1)
    row_significance = np.zeros(codes.shape, np.int8)

    rows = np.arange(len(labels))
    histogram = compute_histogram(rows)
    root = Node(histogram[:, 0].sum(axis=1))
    # Ties between classes are broken by a hash of their data, so class names have no effect.
    class_hashes = hash_rows(histogram.reshape(n_classes, -1))
    root.class_ranking = np.lexsort((class_hashes, np.negative(root.counts))).tolist()
    root.prediction = root.class_ranking[0]

    frontier = [(root, rows, histogram, MAX_LOOKAHEAD_DEPTH)]
    total_leaf_loss = 0.0
    while frontier:
        # The largest loss goes first, so that `leaf_penalty` rises early and stops small nodes.
        frontier.sort(key=lambda entry: entry[0].loss)
        node, rows, histogram, remaining_lookahead = frontier.pop()
        leaf_penalty = LEAF_PENALTY_FACTOR * math.sqrt(total_leaf_loss)
        total_leaf_loss += node.loss
        if node.loss <= leaf_penalty:  # No split could survive pruning.
            continue

        gains, costs, left_bins = _find_best_splits(
            histogram, node.class_ranking, is_numeric, missing_codes
        )
        can_split = costs < np.inf
        net_gains = (gains - costs).round(COST_DECIMALS)
        best = net_gains.argmax()
        is_significant = net_gains[best] > 0 and gains[best] > leaf_penalty

        if not is_significant:
            in_positive_region = max(node.counts) >= precision * len(rows)
            is_too_small = node.loss <= 2 * leaf_penalty + costs[best]  # For two more splits.
            if in_positive_region or is_too_small or not remaining_lookahead:
                continue
            if remaining_lookahead == MAX_LOOKAHEAD_DEPTH:
                coarse_codes = (codes[rows] / coarse_bin_widths).astype(np.int32)
                row_significance[rows] = compute_row_significance(
                    coarse_codes, labels[rows], precision
                )
            totals = np.einsum("ij->j", row_significance.take(rows, axis=0), dtype=int)
            node.significances = np.where(can_split, totals / len(rows), np.nan)
            max_significance = np.nanmax(node.significances)
            if max_significance > 1 / math.sqrt(len(rows)):  # Exceeds the sampling error.
                best = np.where(node.significances == max_significance, net_gains, -np.inf).argmax()

        total_leaf_loss = max(total_leaf_loss - node.loss, 0)
        node.gains = np.where(can_split, gains / len(rows), np.nan)
        node.split_penalty = costs[best]

        column = columns[best]
        goes_left = left_bins[best].take(codes[:, best][rows])
        conditions = _build_conditions(column, left_bins[best], histogram[:, best].any(axis=0))
        if is_significant and conditions[0].is_threshold and column.raw_values is not None:
            threshold = refine_threshold(column, conditions[0].value, rows, labels)
            conditions = [condition._replace(value=threshold) for condition in conditions]
            values = column.raw_values[rows]
            goes_left = np.where(np.isnan(values), goes_left, values <= threshold)

        # Histogram subtraction: only the smaller child is counted.
        partition = rows.compress(goes_left), rows.compress(~goes_left)
        smaller_rows = min(partition, key=len)
        smaller_histogram = compute_histogram(smaller_rows)
        child_lookahead = MAX_LOOKAHEAD_DEPTH if is_significant else remaining_lookahead - 1
        for condition, child_rows in zip(conditions, partition, strict=True):
            child_histogram = (
                smaller_histogram if child_rows is smaller_rows else histogram - smaller_histogram
            )
            child = Node(child_histogram[:, 0].sum(axis=1), node, (condition,))
            frontier.append((child, child_rows, child_histogram, child_lookahead))

    _scale_penalties_to_noise(root)
    return root


def _scale_penalties_to_noise(root: Node) -> None:
    """Rescale each node's pruning penalty, `split_penalty`, so that noisier data is pruned more.

    Noise is the part of the root's log loss that no split explains.
    """
    internal_nodes = root.get_internal_nodes()
    net_gains = (
        node.loss - node.split_penalty - sum(child.loss for child in node.children)
        for node in internal_nodes
    )
    residual_loss = root.loss - math.fsum(gain for gain in net_gains if gain > 0)

    for node in internal_nodes:
        cost_fraction = MIN_COST_FRACTION + (1 - MIN_COST_FRACTION) * residual_loss / root.loss
        leaf_penalty = LEAF_PENALTY_FACTOR * math.sqrt(residual_loss)
        node.split_penalty = max(node.split_penalty * cost_fraction, leaf_penalty)


def _find_best_splits(
    histogram: np.ndarray,
    class_ranking: list[int],
    is_numeric: np.ndarray,
    missing_codes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find each column's best binary split, from counts of shape (n_classes, n_columns, n_bins).

    The candidates are the prefixes of a few orderings of the bins. Numeric bins keep their order,
    with missing values last or first. Categories are ordered by the fraction of a frequent class.

    Returns
    -------
    gains, costs : ndarray of shape (n_columns,)
        The decrease in log loss and the description length of the split, in bits. The cost is
        infinite if the column cannot be split.
    left_bins : ndarray of shape (n_columns, n_bins)
        A mask of the bins that go to the left child.
    """
    class_counts = histogram[:, 0].sum(axis=1)
    bin_sizes = histogram.sum(axis=0)
    n_columns, n_bins = bin_sizes.shape
    columns = np.arange(n_columns)

    if np.count_nonzero(class_counts) > 2 and not is_numeric.all():
        n_orderings = MAX_ORDERINGS
    else:
        has_missing_numbers = bin_sizes[columns, missing_codes][is_numeric].any()
        n_orderings = 2 if has_missing_numbers else 1
    class_fractions = histogram[class_ranking[:n_orderings]] / bin_sizes.clip(1)
    sort_keys = np.where(is_numeric[:, None], np.arange(n_bins), class_fractions)
    sort_keys[1::2, is_numeric, missing_codes[is_numeric]] = -1  # Missing values first.
    # Shape (n_columns, n_orderings, n_bins).
    orderings = sort_keys.argsort(axis=-1, kind="stable").swapaxes(0, 1)

    left_counts = histogram[:, columns[:, None, None], orderings].cumsum(axis=-1).T
    child_loss = compute_code_length(left_counts) + compute_code_length(class_counts - left_counts)
    gains = compute_code_length(class_counts) - child_loss.T

    # The cost grows with the number of possible splits, which excludes ID-like columns.
    is_occupied = bin_sizes[columns[:, None, None], orderings] > 0
    n_left = is_occupied.cumsum(axis=-1)
    n_occupied = n_left[..., -1:]
    n_thresholds = (n_occupied - 1).clip(1)
    n_subsets = binom(n_occupied, n_left) / np.where(n_occupied == 2, 2, 1)
    n_choices = np.where(is_numeric[:, None, None], n_thresholds, n_subsets)
    is_valid = is_occupied & (n_left < n_occupied)
    costs = np.where(is_valid, np.log2(n_choices * 2 * n_columns), np.inf)

    net_gains = (gains - costs).round(COST_DECIMALS).reshape(n_columns, -1)
    ordering, last_left = np.divmod(net_gains.argmax(axis=1), n_bins)
    left_bins = orderings[columns, ordering].argsort(axis=1) <= last_left[:, None]
    return gains[columns, ordering, last_left], costs[columns, ordering, last_left], left_bins


def _build_conditions(
    column: BinnedColumn, left_bins: np.ndarray, is_occupied: np.ndarray
) -> list[Condition]:
    """Return the conditions of a split's left and right branches on `column`.

    `left_bins` masks the bins that go left, and `is_occupied` those with rows in the node. The
    conditions accept only the categories, and missing values, that occur in the node.
    """
    masks = left_bins & is_occupied, ~left_bins & is_occupied
    left, right = (np.flatnonzero(mask[: column.missing_code]).tolist() for mask in masks)
    left_has_missing, right_has_missing = (bool(mask[column.missing_code]) for mask in masks)

    if column.is_numeric and left and right:
        # Of the equivalent thresholds, take the one with the fewest digits.
        candidates = column.split_values[left[-1] : right[0]]
        threshold = min(candidates, key=lambda edge: len(repr(edge).strip("-0.")))
        return [
            column.create_condition("<=", threshold, left_has_missing),
            column.create_condition(">", threshold, right_has_missing),
        ]

    def build_membership(codes: list[int], other_codes: list[int], has_missing: bool) -> Condition:
        """Build the `in` or `not in` condition of the branch that takes the bins `codes`.

        `other_codes` go to the other branch. Missing values match if `has_missing`.
        """
        # Numbers and pooled rare categories cannot be listed, so the other side is negated.
        is_negated = bool(codes) if column.is_numeric else len(column.split_values) in codes
        values = tuple(column.split_values[code] for code in (other_codes if is_negated else codes))
        return Condition(column.name, "not in" if is_negated else "in", values, has_missing)

    return [
        build_membership(left, right, left_has_missing),
        build_membership(right, left, right_has_missing),
    ]
