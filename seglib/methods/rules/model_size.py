"""Choosing a model's size by cross-validation, with the one-standard-error rule."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from seglib.methods.rules.condition_model import ConditionModel
from seglib.methods.rules.held_out import HeldOut
from seglib.methods.rules.trust import Trial


def select_model_size(
    trial: Trial, estimator: ConditionModel, settings: Sequence[Mapping[str, Any]]
) -> HeldOut:
    """Select a model size by the one-standard-error rule on AUC, over the folds of `trial`.

    `settings` are parameter values, from the simplest model to the most complex. Returns
    out-of-fold predictions, in which each fold uses the setting that the other folds select. Their
    `chosen` is the index of the setting that all folds select.

    The standard error is DeLong's, for the paired difference from the best setting, and is inflated
    for duplicate rows by `trial.design_effect`.
    """
    results = [trial.create_result() for _ in settings]
    for fold, test in enumerate(trial.test_masks):
        X = trial.X[trial.fold_columns[fold]]
        models = clone(estimator).fit_path(X[~test], trial.y[~test], settings)
        for result, model in zip(results, models, strict=True):
            result.record_fold(fold, model)

    is_positive = trial.labels == trial.scored_classes[0]
    placements = np.array([_compute_placements(result, is_positive) for result in results])

    def choose_index(rows: np.ndarray) -> int:
        """Return the first setting whose AUC on `rows` is within one standard error of the best."""
        # DeLong's standard error of the paired difference of two AUCs.
        by_class = placements[:, rows & is_positive], placements[:, rows & ~is_positive]
        aucs = by_class[0].mean(axis=1).round(9)
        best = aucs.argmax()
        variances = sum((part - part[best]).var(axis=1) / part.shape[1] for part in by_class)
        return int(np.argmax(aucs + np.sqrt(variances * trial.design_effect) >= aucs[best]))

    combined = trial.combine_folds([results[choose_index(~test)] for test in trial.test_masks])
    combined.chosen = choose_index(np.ones_like(is_positive))
    return combined


def _compute_placements(result: HeldOut, is_positive: np.ndarray) -> np.ndarray:
    """Compute DeLong's placement values, whose mean over either class is the AUC.

    A row's value is the fraction of correctly ordered pairs with the other class in its fold.
    """
    scores = result.probabilities[:, result.trial.scored_classes[0]]
    placements = np.zeros(len(scores))
    for test in result.trial.test_masks:
        for is_member, sign in (is_positive, 1), (~is_positive, -1):
            members = sign * scores[test & is_member]
            others = np.sort(sign * scores[test & ~is_member])
            # A tie counts as half a correctly ordered pair.
            twice_lower = others.searchsorted(members) + others.searchsorted(members, "right")
            placements[test & is_member] = twice_lower / 2 / len(others)
    return placements
