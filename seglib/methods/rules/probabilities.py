"""Entropy, smoothed probabilities, decision thresholds and ranks from per-group class counts."""

import numpy as np
from scipy.special import xlogy

# Both constants were tuned for held-out calibration (see `RuleSetClassifier`).
PSEUDOCOUNTS_PER_CONDITION = 3  # Offsets the selection bias of a condition fitted to the data
BITS_PER_CONDITION = 10  # Model cost, which keeps a perfect fit to a few rows from being certain


def compute_code_length(counts: np.ndarray) -> np.ndarray:
    """Compute each group's size × class entropy, in bits. The last axis of `counts` is classes."""
    sizes = counts.sum(axis=-1)
    return (xlogy(sizes, sizes) - xlogy(counts, counts).sum(axis=-1)) / np.log(2)


def compute_information_gain(inside: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Compute the bits saved by splitting the class counts `total` into `inside` and the rest."""
    outside = total - inside
    return compute_code_length(total) - compute_code_length(inside) - compute_code_length(outside)


def calibrate_probabilities(counts: np.ndarray, n_conditions: np.ndarray) -> np.ndarray:
    """Estimate class probabilities by smoothing `counts` toward the class prior (m-estimate).

    `counts` has shape (n_groups, n_classes). A group's pseudocount grows with its `n_conditions`,
    and with the fraction of the entropy that the groups leave unexplained.

    >>> calibrate_probabilities(np.array([[0, 6], [800, 194]]), np.array([2, 0])).round(2)[:, 1]
    array([0.57, 0.2 ])
    """
    total = counts.sum(axis=0)
    residual_bits = compute_code_length(counts).sum() + BITS_PER_CONDITION * n_conditions.max()
    noise_level = np.sqrt(min(residual_bits / compute_code_length(total), 1))
    pseudocounts = 1 + PSEUDOCOUNTS_PER_CONDITION * noise_level * n_conditions

    smoothed = counts + np.outer(pseudocounts, total / total.sum())
    return smoothed / smoothed.sum(axis=1, keepdims=True)


def find_decision_threshold(
    probabilities: np.ndarray, positives: np.ndarray, sizes: np.ndarray, miss_cost: float | None
) -> float:
    """Find the probability above which a group of rows is predicted positive.

    Each group, such as a leaf, has an entry in `probabilities`, `positives` (a count) and `sizes`.
    `miss_cost` is the cost of a false negative relative to a false positive, and gives the Bayes
    threshold. Without it, F1 is maximized over the thresholds that leave a group negative; if all
    non-empty groups have the same probability, the result is 1.
    """
    if miss_cost is not None:
        return 1 / (1 + miss_cost)

    occupied = sizes > 0
    negated_levels, level_codes = np.unique(-probabilities[occupied], return_inverse=True)
    if len(negated_levels) == 1:
        return 1.0

    true_positives = np.bincount(level_codes, positives[occupied]).cumsum()
    predicted_positives = np.bincount(level_codes, sizes[occupied]).cumsum()
    half_f1 = true_positives / (predicted_positives + true_positives[-1])
    best = half_f1[:-1].argmax()
    return float(-negated_levels[best : best + 2].mean())


def compute_ranks(scores: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Rank groups of `sizes` rows by `scores`: 1 + the number of rows with a higher score."""
    return 1 + (scores[:, None] < scores) @ sizes
