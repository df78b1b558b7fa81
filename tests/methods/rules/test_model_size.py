"""The choice of a model's size, and what the three classifiers share: reasons and weights."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.utils.class_weight import compute_sample_weight

from seglib import PointsClassifier, RoughSetTree, RuleSetClassifier
from seglib.methods.rules.model_size import _compute_placements, select_model_size
from seglib.methods.rules.trust import Trial

for_all_models = pytest.mark.parametrize(
    "model", [PointsClassifier(4), RuleSetClassifier(4), RoughSetTree()], ids=repr
)


def make_additive_table(n_effects, n_rows=3000):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(2, size=(n_rows, 10))).add_prefix("x")
    log_odds = 1.5 * (X.iloc[:, :n_effects] - 0.5).sum(axis=1) - 1.5
    return X, (rng.logistic(size=n_rows) < log_odds).rename("churn")


@pytest.mark.parametrize(("n_effects", "expected_size"), [(2, 2), (4, 4), (7, 8)])
def test_smallest_sufficient_size_is_chosen(n_effects, expected_size):
    trial = Trial(*make_additive_table(n_effects), positive=True)
    settings = [{"max_conditions": size} for size in (2, 4, 8, 16)]
    held_out = select_model_size(trial, PointsClassifier(), settings)
    assert settings[held_out.chosen] == {"max_conditions": expected_size}


def test_placements_average_to_the_auc_of_each_fold():
    trial = Trial(*make_additive_table(3, 500), positive=True)
    held_out = trial.cross_validate(PointsClassifier(4))
    y = trial.y.to_numpy()
    placements = _compute_placements(held_out, y)
    for test in trial.test_masks:
        expected = roc_auc_score(y[test], held_out.probabilities[test, trial.scored_classes[0]])
        assert placements[test & y].mean() == pytest.approx(expected)
        assert placements[test & ~y].mean() == pytest.approx(expected)


@for_all_models
def test_reasons_raise_the_risk_and_low_risk_has_none(model):
    X, y = make_additive_table(3)
    fitted = clone(model).fit(X, y)
    predictions = fitted.from_dict(fitted.to_dict()).place(X)
    assert (predictions.reasons != "").tolist() == (predictions.probability > y.mean()).tolist()
    assert predictions.reasons.str.fullmatch(r"(x[012] is 1(; | and )?)*").all()


@for_all_models
def test_integer_weights_equal_repeated_rows(model):
    X, y = make_additive_table(3, 600)
    weights = np.arange(600) % 4
    rows = X.index.repeat(weights)
    expected = clone(model).fit(X.loc[rows], y[rows]).to_dict()
    assert clone(model).fit(X, y, sample_weight=weights).to_dict() == expected


@for_all_models
def test_fractional_weights_shift_the_base_rate(model):
    X, y = make_additive_table(3)
    weights = np.where(y, 0.0015, 0.001)
    probabilities = clone(model).fit(X, y, sample_weight=weights).predict_proba(X)[:, 1]
    expected = np.average(y, weights=weights)
    assert np.average(probabilities, weights=weights) == pytest.approx(expected, abs=0.02)


def test_balanced_weights_keep_the_tree_near_the_best_possible_auc():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 6))
    y = rng.logistic(size=len(X)) < 1.2 * X[:, 0] - 3
    weights = compute_sample_weight("balanced", y[:2000])
    tree = RoughSetTree().fit(X[:2000], y[:2000], sample_weight=weights)
    auc = roc_auc_score(y[2000:], tree.predict_proba(X[2000:])[:, 1])
    assert auc > roc_auc_score(y[2000:], X[2000:, 0]) - 0.05


@pytest.mark.parametrize("weights", [[1, -1], [0, 0], [1, np.nan], [1]])
def test_invalid_weights_are_rejected(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        PointsClassifier().fit([[0], [1]], [0, 1], sample_weight=weights)
