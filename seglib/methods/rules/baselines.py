"""Standard classifiers on the folds of a `Trial`, each tuned on the other folds."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from seglib.methods.columns import Categories, encode_column
from seglib.methods.rules.held_out import HeldOut
from seglib.methods.rules.rule_list import count_classes
from seglib.methods.rules.trust import Trial
from seglib.methods.threads import limit_native_threads, map_in_threads

MAX_CATEGORIES = 30  # Bounds the width of the one-hot encoding
MAX_MAGNITUDE = 1e30  # scikit-learn's trees convert to float32
THRESHOLDS = expit(np.linspace(-9, 5, 281))  # From 0.01% to 99%, in steps of 0.05 log odds
LOGISTIC_ALPHAS = 1 / 0.03, 1
BOOSTING_ROUNDS = 10, 25, 50


class _Prediction(NamedTuple):
    """The test-fold probabilities of one method with one hyperparameter setting."""

    method: str
    setting: object
    probabilities: np.ndarray
    n_conditions: float = np.nan


type _Learner = Callable[..., Iterator[_Prediction]]


def baselines(
    trial: Trial, max_conditions: int = 8, miss_cost: float | None = None
) -> dict[str, HeldOut]:
    """Cross-validate a stump, CART, logistic regression and boosting on the folds of `trial`.

    Returns each method's out-of-fold predictions. CART has up to `max_conditions` splits. Decision
    thresholds maximize F1 or, given `miss_cost` (the cost of a false negative relative to a false
    positive), minimize the cost. Each method's probabilities come from its best setting for AUC,
    and its predictions from its best setting for F1.

    Examples
    --------
    >>> X = pd.DataFrame({"idle": np.arange(200) % 4, "calls": np.arange(200) % 5})
    >>> trial = Trial(X, ((X.idle > 1) & (X.calls < 2)).rename("left"), positive=True)
    >>> float(baselines(trial)["CART"].scores["F1"])
    1.0
    """
    matrices = [_encode_features(trial.X[columns]) for columns in trial.fold_columns]
    learners: list[_Learner] = [partial(_fit_trees, max_conditions), _fit_logistic, _fit_boosting]

    def run_learner(task: tuple[int, _Learner]) -> tuple[int, list[_Prediction]]:
        """Train a learner on all folds but one. Returns that fold and its predictions."""
        fold, learner = task
        X = matrices[fold]
        test = trial.test_masks[fold]
        # OpenMP's limit is per thread, and boosting's summation order depends on it.
        with limit_native_threads():
            return fold, list(learner(X[~test], trial.labels[~test], X[test], trial.seed))

    with limit_native_threads():
        outputs = map_in_threads(run_learner, product(range(trial.n_folds), learners))

    results: dict[str, dict[str, HeldOut]] = defaultdict(lambda: defaultdict(trial.create_result))
    for fold, predictions in outputs:
        test = trial.test_masks[fold]
        training_classes = np.unique(trial.labels[~test])
        for method, setting, probabilities, n_conditions in predictions:
            result = results[method][str(setting)]
            result.probabilities[np.ix_(test, training_classes)] = probabilities
            result.conditions[fold] = n_conditions

    tuned = {}
    for method, by_setting in results.items():
        for result in by_setting.values():
            tune_predictions(result, miss_cost)
        predicted = trial.select_best(by_setting, "F1").predicted
        tuned[method] = replace(trial.select_best(by_setting), predicted=predicted)
    return tuned


def _encode_features(frame: pd.DataFrame) -> np.ndarray:
    """Convert `frame` to a matrix, with each categorical's 30 largest categories one-hot encoded.

    A missing or infinite number becomes the column's median, and sets an added indicator column.
    """
    features = []
    for _, column in frame.items():
        values = encode_column(column)
        if isinstance(values, Categories):
            frequent = pd.Series(values.codes).value_counts(sort=False).nlargest(MAX_CATEGORIES)
            features += [(values.codes == code).astype(np.float32) for code in frequent.index]
            continue

        missing = ~np.isfinite(values)
        median = 0 if missing.all() else np.median(values[~missing])
        features.append(np.where(missing, median, values).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE))
        if missing.any():
            features.append(missing)
    return np.column_stack(features)


def _get_min_leaf_size(n_rows: int) -> int:
    """Return `min_samples_leaf` for `n_rows` training rows: about 2.5% of them, and at most 20."""
    return min(20, 1 + n_rows // 40)


def _fit_trees(
    max_conditions: int, X_train: np.ndarray, y_train: np.ndarray, X_test: np.ndarray, seed: int
) -> Iterator[_Prediction]:
    """Yield the class probabilities for `X_test` of four baseline decision trees.

    Two are stumps, with and without balanced class weights. The other two have up to half of
    `max_conditions` splits and up to `max_conditions` splits, and at least one. Each result also
    has the tree's method name, setting and number of splits.
    """
    stump = "one condition", 1
    sizes = [stump, ("CART", max(1, max_conditions // 2)), ("CART", max(1, max_conditions))]
    for class_weight, subtrees in (None, sizes), ("balanced", [stump]):
        _, max_splits = subtrees[-1]
        tree = DecisionTreeClassifier(
            criterion="entropy",
            max_leaf_nodes=max_splits + 1,
            min_samples_leaf=_get_min_leaf_size(len(X_train)),
            class_weight=class_weight,
            random_state=seed,
        )
        paths = tree.fit(X_train, y_train).decision_path(X_test)
        for method, n_splits in subtrees:
            # The tree grows best-first, so its first 2n + 1 nodes are the tree of n splits.
            truncated = paths[:, : 2 * n_splits + 1]
            leaves = truncated.indices[truncated.indptr[1:] - 1]
            probabilities = tree.tree_.value[leaves, 0]
            n_conditions = truncated.shape[1] // 2
            yield _Prediction(method, (n_splits, class_weight), probabilities, n_conditions)


def _fit_logistic(
    X_train: np.ndarray, y_train: np.ndarray, X_test: np.ndarray, seed: int
) -> Iterator[_Prediction]:
    """Yield logistic regression's test probabilities for each penalty, on raw and arcsinh features.

    `seed` is unused; all baseline learners share this signature.
    """
    for transform in np.asarray, np.arcsinh:  # Skewed amounts often fit better on a log scale
        scaler = StandardScaler()
        train = scaler.fit_transform(transform(X_train))
        test = scaler.transform(transform(X_test))
        for alpha in LOGISTIC_ALPHAS:
            model = LogisticRegression(alpha=alpha, max_iter=1000, tol=1e-3).fit(train, y_train)
            yield _Prediction("logistic regression", (transform, alpha), model.predict_proba(test))


def _fit_boosting(
    X_train: np.ndarray, y_train: np.ndarray, X_test: np.ndarray, seed: int
) -> Iterator[_Prediction]:
    """Fit gradient boosting, and yield `X_test`'s probabilities after 10, 25 and 50 rounds."""
    model = HistGradientBoostingClassifier(
        learning_rate=0.2,
        max_iter=max(BOOSTING_ROUNDS),
        max_leaf_nodes=10,
        max_bins=63,
        min_samples_leaf=_get_min_leaf_size(len(X_train)),
        l2_regularization=1,
        early_stopping=False,
        random_state=seed,
    )
    stages = model.fit(X_train, y_train).staged_predict_proba(X_test)
    for n_rounds, probabilities in enumerate(stages, 1):
        if n_rounds in BOOSTING_ROUNDS:
            yield _Prediction("gradient boosting", n_rounds, probabilities)


def tune_predictions(result: HeldOut, miss_cost: float | None = None) -> None:
    """Set `result.predicted` from its out-of-fold probabilities, in place.

    Each fold's threshold maximizes F1 on the other folds or, given `miss_cost` (the cost of a false
    negative relative to a false positive), minimizes the cost. It is one of `THRESHOLDS`, or flags
    every row. Below it, the most probable other class is predicted. Without a positive class, the
    most probable class is predicted.
    """
    trial = result.trial
    if trial.positive is None:
        result.predicted = result.probabilities.argmax(axis=1)
        return

    positive = trial.scored_classes[0]
    is_positive_class = np.arange(result.probabilities.shape[1]) == positive
    best_other_class = np.where(is_positive_class, -1, result.probabilities).argmax(axis=1)
    bins = np.searchsorted(THRESHOLDS, result.probabilities[:, positive])
    for test in trial.test_masks:
        counts = count_classes(bins[~test], len(THRESHOLDS) + 1, trial.labels[~test] == positive, 2)
        false_positives, true_positives = counts[::-1].cumsum(axis=0)[::-1].T
        if miss_cost:
            objective = miss_cost * true_positives - false_positives
        else:
            objective = true_positives / (true_positives + false_positives + true_positives[0])

        optimal_bins = np.flatnonzero(objective == objective.max())
        min_bin = optimal_bins[len(optimal_bins) // 2]
        result.predicted[test] = np.where(bins[test] >= min_bin, positive, best_other_class[test])
