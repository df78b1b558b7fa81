"""Out-of-fold predictions of a classifier, their metrics and their significance."""

import statistics
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.base import BaseEstimator
lazy from sklearn.linear_model import LogisticRegression
lazy from sklearn.pipeline import Pipeline

from seglib.methods.mann_whitney import compute_mann_whitney
from seglib.methods.resampling import compute_classification_metrics
lazy from seglib.methods.rules.trust import Trial

# Lower than usual, because folds share training rows, which makes the test optimistic.
SIGNIFICANCE_LEVEL = 0.005


def _predict_probabilities(
    model: BaseEstimator, X: pd.DataFrame, y: pd.Series, test: np.ndarray
) -> np.ndarray:
    """Predict the fitted `model`'s class probabilities for the rows of `X` in the mask `test`.

    Without `predict_proba`, Platt scaling is fitted on the other rows. Its input is
    `decision_function` or, without that, the predicted class.
    """
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X[test])

    def compute_scores(X: pd.DataFrame) -> np.ndarray:
        """Return the model's `decision_function` in 2D or, without one, its one-hot predictions."""
        if hasattr(model, "decision_function"):
            return model.decision_function(X).reshape(len(X), -1)
        return np.equal.outer(model.predict(X), model.classes_)

    calibrator = LogisticRegression().fit(compute_scores(X[~test]), y[~test])
    return calibrator.predict_proba(compute_scores(X[test]))


def _count_conditions(model: BaseEstimator) -> float:
    """Return the model's size: a tree's number of binary splits, `n_conditions_`, or else NaN."""
    if isinstance(model, Pipeline):
        return _count_conditions(model[-1])
    if hasattr(model, "get_n_leaves"):
        return model.get_n_leaves() - 1
    return getattr(model, "n_conditions_", np.nan)


@dataclass
class HeldOut:
    """Out-of-fold predictions for the rows of a `Trial`, and their metrics.

    Attributes
    ----------
    probabilities : ndarray of shape (n_rows, n_classes)
    predicted : ndarray of shape (n_rows,)
        Indices into `trial.classes`.
    conditions : ndarray of shape (n_folds,)
        The size of each fold's model.
    training_scores : ndarray of shape (n_folds, 2)
        The precision and recall of each fold's model on its training rows.
    chosen : str or int
        The name or index of the best candidate.
    parts : dict
        The result of each candidate.
    """

    trial: Trial
    probabilities: np.ndarray
    predicted: np.ndarray
    conditions: np.ndarray
    training_scores: np.ndarray
    chosen: Any = ""
    parts: dict[str, HeldOut] = field(default_factory=dict)
    _model_scores: dict[str, float] = field(default_factory=dict)
    _model_flagged_fraction: float | None = None

    def record_fold(self, fold: int, model: BaseEstimator) -> None:
        """Store the predictions for `fold` of a `model` that was fitted on the other folds.

        Also stores the model's size, and its training precision and recall.
        """
        trial = self.trial
        test = trial.test_masks[fold]
        X = trial.X[trial.fold_columns[fold]]
        class_indices = trial.classes.get_indexer(model.classes_)
        probabilities = _predict_probabilities(model, X, trial.y, test)
        self.probabilities[np.ix_(test, class_indices)] = probabilities

        predicted = model.predict(X)
        self.predicted[test] = trial.classes.get_indexer(predicted[test])
        training = compute_classification_metrics(trial.y[~test], predicted[~test], trial.positive)
        self.training_scores[fold] = training["precision"], training["recall"]
        self.conditions[fold] = _count_conditions(model)

    @cached_property
    def _mann_whitney_statistics(self) -> np.ndarray:
        """Mann-Whitney statistics of the out-of-fold probabilities, for AUC and its significance.

        The shape is (3, n_folds, n_scored_classes): the number of positive-negative pairs, U less
        its null mean, and the null variance of U. Ranks are computed within a fold, because small
        differences between the folds' models would break every tie.
        """
        trial = self.trial
        by_fold = []
        for test in trial.test_masks:
            is_member = trial.labels[test, None] == trial.scored_classes
            scores = self.probabilities[test][:, trial.scored_classes]
            by_fold.append(compute_mann_whitney(scores, is_member))
        return np.stack(by_fold, axis=1)

    @property
    def beats_chance(self) -> bool:
        """Whether the out-of-fold AUC is significantly above 0.5 (Mann-Whitney test by fold).

        The test is one-sided, at 0.5%, with the variance inflated for duplicate rows. Without a
        positive class, it suffices that one class is significant against the rest, after a
        Bonferroni correction.
        """
        _, centered_u, variance = self._mann_whitney_statistics.sum(axis=1)
        critical_value = norm.isf(SIGNIFICANCE_LEVEL / len(centered_u))  # Bonferroni correction
        standard_error = np.sqrt(variance * self.trial.design_effect)
        return bool((centered_u > critical_value * standard_error).any())

    @cached_property
    def by_fold(self) -> pd.DataFrame:
        """Each fold's model size and held-out AUC, accuracy, precision, recall and F1."""
        trial = self.trial
        positive = None if trial.positive is None else trial.scored_classes[0]
        metrics = pd.DataFrame(
            compute_classification_metrics(trial.labels[test], self.predicted[test], positive)
            for test in trial.test_masks
        )
        n_pairs, centered_u, _ = self._mann_whitney_statistics
        n_classes = np.count_nonzero(n_pairs, axis=1).clip(1)
        auc = 0.5 + (centered_u / n_pairs.clip(1)).sum(axis=1) / n_classes
        return pd.DataFrame({"conditions": self.conditions, "AUC": auc, **metrics})

    @property
    def scores(self) -> pd.Series:
        """The model size and held-out AUC, accuracy, precision, recall and F1, averaged over folds.

        After `adjust_to_model`, the last four are estimates for the final model instead.
        """
        return pd.Series({**self.by_fold.mean(), **self._model_scores})

    @property
    def flagged_fraction(self) -> float:
        """The fraction of rows that are predicted positive."""
        if self._model_flagged_fraction is not None:
            return self._model_flagged_fraction
        return float(np.mean(self.predicted == self.trial.scored_classes[0]))

    def adjust_to_model(self, model: BaseEstimator) -> HeldOut:
        """Return a copy with accuracy, precision, recall and F1 estimated for the final `model`.

        Each fold's model has its own threshold, which can differ greatly from the final one where
        F1 is nearly tied. This takes the training precision and recall of `model`, and corrects
        them for optimism by the folds' ratio of held-out to training scores. Without a positive
        class, returns this result unchanged.
        """
        trial = self.trial
        if trial.positive is None:
            return self

        predicted = model.predict(trial.X[model.feature_names_in_])
        apparent = compute_classification_metrics(trial.y, predicted, trial.positive)
        flagged_fraction = float(np.mean(predicted == trial.positive))
        metrics = ["precision", "recall"]
        ratios = self.by_fold[metrics].mean() / self.training_scores.mean(axis=0)
        if flagged_fraction == 1:  # A constant prediction has no optimism
            ratios[:] = 1
        precision, recall = (ratios.fillna(1) * pd.Series(apparent)[metrics]).clip(upper=1)

        base_rate = np.mean(trial.y == trial.positive)
        scores = {
            "accuracy": 1 - base_rate * (1 - recall) - flagged_fraction * (1 - precision),
            "precision": precision,
            "recall": recall,
            "F1": statistics.harmonic_mean([precision, recall]),
        }
        return replace(self, _model_scores=scores, _model_flagged_fraction=flagged_fraction)

    def _count_by_probability(self, rows: np.ndarray | slice = slice(None)) -> pd.DataFrame:
        """Count `customers` and `positives` at each out-of-fold probability, highest first."""
        positive = self.trial.scored_classes[0]
        is_positive = pd.Series(self.trial.labels[rows] == positive)
        groups = is_positive.groupby(self.probabilities[rows, positive])
        return groups.agg(customers="size", positives="sum")[::-1]

    def gains(self, rows: np.ndarray | slice = slice(None)) -> pd.Series:
        """Compute the cumulative gains curve of `rows`, ranked by out-of-fold probability.

        The values are the % of all positives that are in the top 0, 1, …, 100% of the rows.
        """
        counts = self._count_by_probability(rows)
        cumulative = 100 * counts.cumsum() / counts.sum()
        percentiles = pd.RangeIndex(101, name="customers called, %")
        gains = np.interp(percentiles, [0, *cumulative.customers], [0, *cumulative.positives])
        return pd.Series(gains, percentiles, name="found, %")

    def calibration(self, n_bands: int = 5) -> pd.DataFrame:
        """Tabulate the predicted and observed % of positives, by out-of-fold probability band.

        The bands have about equal numbers of expected positives. Equal probabilities share a band,
        so there can be fewer than `n_bands`.
        """
        counts = self._count_by_probability()
        expected = counts.customers * counts.index
        midpoints = (expected.cumsum() - expected / 2) / expected.sum()
        bands = (midpoints * n_bands).clip(0, n_bands - 1).fillna(0).astype(int)

        table = counts.assign(expected=expected).groupby(bands).sum().reset_index(drop=True)
        table["predicted, %"] = 100 * (table.pop("expected") / table.customers)
        table["observed, %"] = 100 * (table.pop("positives") / table.customers)
        return table
