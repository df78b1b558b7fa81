"""The churn task: repeated cross-validation on the folds of `Trial`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from seglib.analyses.churn import select_churn_model
from seglib.analyses.classification import create_trial
from seglib.benchmark.jobs import (
    Estimators,
    Job,
    ScoreRow,
    Settings,
    clone_with_seed,
    merge_methods,
)
from seglib.data.dataset import Dataset
from seglib.methods.clauses.ocat import OCATClassifier
from seglib.methods.rough_sets.rough_tree import RoughSetTree
from seglib.methods.rules.baselines import MAX_CATEGORIES, baselines, tune_predictions
from seglib.methods.rules.held_out import HeldOut
from seglib.methods.rules.rule_set import RuleSetClassifier
from seglib.methods.rules.trust import Trial
from seglib.options import ChurnOptions

_MAX_CART_SPLITS = 24  # The size of our largest default model


def create_churn_jobs(
    dataset: Dataset, options: ChurnOptions, estimators: Estimators, settings: Settings
) -> Iterator[Job]:
    """Yield the churn benchmark's jobs, each a deferred cross-validation of one classifier.

    Each repeat has new folds, and a job for each of the user's `estimators`, each built-in
    classifier, the model that `predict_churn` selects, and all the baselines together.
    """
    positive: Any = dataset.resolve_label(options.churn_label, "churn_label")
    builtin = {
        "OCAT (published)": OCATClassifier.as_published(),
        "Rough-set tree (published)": RoughSetTree.as_published(),
        "RuleSetClassifier (ours)": RuleSetClassifier(positive=positive),
        "RoughSetTree (ours)": RoughSetTree(positive=positive),
    }
    for repeat in range(settings.n_repeats):
        seed = settings.seed + repeat
        trial = create_trial(dataset, positive, options.model_copy(update={"seed": seed}))
        for name, estimator in merge_methods(estimators, builtin).items():
            yield Job(
                name, partial(_evaluate_classifier, estimator, trial, repeat, name in builtin)
            )
        yield Job("predict_churn (ours)", partial(_evaluate_churn_analysis, options, trial, repeat))
        yield Job("Baselines", partial(_evaluate_baselines, trial, repeat))


def _evaluate_classifier(
    estimator: BaseEstimator, trial: Trial, repeat: int, keep_threshold: bool
) -> list[ScoreRow]:
    """Cross-validate `estimator` on the folds `trial`, and return a row of metrics per fold.

    `repeat` is the index of this repetition of cross-validation. The decision threshold is tuned
    for F1, unless `keep_threshold`. If the estimator rejects the raw frame, each fold imputes
    medians and one-hot encodes the categories.
    """
    estimator = clone_with_seed(estimator, trial.seed)
    try:
        held_out = trial.cross_validate(estimator)
    except ValueError, TypeError:
        imputer = SimpleImputer(strategy="median", add_indicator=True)
        one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=MAX_CATEGORIES)
        numeric = make_column_selector(dtype_include="number")
        encoder = make_column_transformer((imputer, numeric), remainder=one_hot, sparse_threshold=0)
        held_out = trial.cross_validate(make_pipeline(encoder, estimator))
    if not keep_threshold:
        tune_predictions(held_out)
    return _score_folds(held_out, repeat)


def _evaluate_churn_analysis(options: ChurnOptions, trial: Trial, repeat: int) -> list[ScoreRow]:
    """Cross-validate the model that `predict_churn` selects, and return a row of metrics per fold.

    `trial` has the data and the folds of repetition number `repeat`.
    """
    held_out, _ = select_churn_model(trial, options)
    return _score_folds(held_out, repeat)


def _evaluate_baselines(trial: Trial, repeat: int) -> list[ScoreRow]:
    """Cross-validate a stump, CART, logistic regression and boosting: metrics by method and fold.

    `trial` has the data and the folds of repetition number `repeat`.
    """
    return [
        {"method": f"{name[0].upper()}{name[1:]} (baseline)", **row}
        for name, held_out in baselines(trial, _MAX_CART_SPLITS).items()
        for row in _score_folds(held_out, repeat)
    ]


def _score_folds(held_out: HeldOut, repeat: int) -> list[ScoreRow]:
    """Return each fold's AUC, F1, lift, Brier score and model size, from out-of-fold predictions.

    Lift is that of the top decile, and size is the number of conditions. Each row's `split` is
    `repeat` × the number of folds + the fold's index.
    """
    trial = held_out.trial
    positive = trial.scored_classes[0]
    squared_errors = np.square(held_out.probabilities[:, positive] - (trial.labels == positive))
    return [
        {
            "split": repeat * trial.n_folds + fold,
            **held_out.by_fold.loc[fold, ["AUC", "F1"]],
            "top-decile lift": held_out.gains(test)[10] / 10,
            "Brier score": squared_errors[test].mean(),
            "conditions": held_out.conditions[fold],
        }
        for fold, test in enumerate(trial.test_masks)
    ]
