import numpy as np
import pandas as pd
import pytest
from scipy.stats import mannwhitneyu
from sklearn.cluster import KMeans
from sklearn.metrics import mean_absolute_error, r2_score, roc_auc_score

from seglib.methods.forecast.evaluation import (
    compute_rfm_baselines,
    compute_segment_r2,
    is_significantly_lower,
    score_forecast,
)


def test_metrics_match_scikit_learn_and_the_lorenz_curve():
    rng = np.random.default_rng(0)
    predicted = pd.Series(rng.gamma(1, 2, 500))
    actual = pd.Series(rng.poisson(predicted), dtype=float)
    repurchase = predicted.round()  # With ties
    scores = score_forecast(actual, predicted, repurchase)
    assert scores["R²"] == pytest.approx(r2_score(actual, predicted))
    mae = mean_absolute_error(actual, predicted)
    assert scores["MAE ÷ mean"] == pytest.approx(mae / actual.mean())
    assert scores["repurchase AUC"] == pytest.approx(roc_auc_score(actual > 0, repurchase))

    def compute_gini(ranking):
        lorenz_curve = actual[ranking.argsort()].cumsum() / actual.sum()
        return (np.arange(1, 501) / 500 - lorenz_curve).sum()

    assert scores["normalized Gini"] == pytest.approx(
        compute_gini(predicted) / compute_gini(actual)
    )

    log_spend = np.log1p(actual)
    expected = r2_score(log_spend, log_spend.groupby(repurchase).transform("mean"))
    assert compute_segment_r2(repurchase, actual) == pytest.approx(expected)


def test_significance_matches_scipy_with_ties():
    rng = np.random.default_rng(0)
    outcomes = set()
    for _ in range(100):
        values = pd.Series(rng.poisson(1, 30))
        others = pd.Series(rng.poisson(1.4, 50))
        test = mannwhitneyu(values, others, use_continuity=False, alternative="less")
        assert is_significantly_lower(values, others) == (test.pvalue < 0.05)
        outcomes.add(test.pvalue < 0.05)
    assert len(outcomes) == 2


def test_rfm_k_means_has_the_inertia_of_scikit_learn_in_any_row_order():
    values = np.random.default_rng(0).lognormal([4, 1, 5], size=(5000, 3)).round()
    history = pd.DataFrame(values, columns=["recency", "frequency", "spend"])
    labels = compute_rfm_baselines(history).iloc[:, 0]
    assert compute_rfm_baselines(history[::-1]).iloc[::-1, 0].equals(labels)

    logs = np.log1p(history)
    X = (logs - logs.mean()) / logs.std(ddof=0)
    inertia = np.square(X - X.groupby(labels).transform("mean")).sum(axis=None)
    assert inertia < 1.01 * KMeans(5, n_init=10, random_state=0).fit(X).inertia_
