"""Baselines and metrics for a backtest of a spend forecast, or of segments."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.cluster.vq import kmeans, vq
from scipy.special import ndtri

from seglib.methods.forecast.transactions import Transactions
from seglib.methods.mann_whitney import compute_mann_whitney

_CRITICAL_Z_SCORE = ndtri(0.05)  # Of a one-sided test at 5%
_K_MEANS_RESTARTS = 20
_RESTART_SAMPLE_SIZE = 2_000
_DECIMALS = 8  # Rounding removes the last bits, which depend on the CPU and decide exact ties

# The column of a backtest that holds each method's forecast.
FORECAST_COLUMNS = frozendict(
    {
        "this method": "expected spend",
        "base model": "base model",
        "last period": "last period",
        "RFM": "RFM",
    }
)
_REPURCHASE_COLUMNS = frozendict(
    {"this method": "chance of return", "base model": "base chance of return"}
)


def score_backtest(backtest: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the accuracy of each spend forecast on held-out data, with one row per method.

    `backtest` has one row per customer, with the actual `later spend` and each method's forecast.
    The columns are the predicted total and its error in percent, MAE ÷ mean spend, R², the
    normalized Gini coefficient, and the ROC AUC for whether a customer buys again.
    """
    scores = {
        method: score_forecast(
            backtest["later spend"],
            backtest[column],
            backtest[_REPURCHASE_COLUMNS.get(method, column)],
        )
        for method, column in FORECAST_COLUMNS.items()
    }
    return pd.DataFrame(scores).T.rename_axis("method")


def compute_interval_coverage(backtest: pd.DataFrame) -> float:
    """Return the fraction of customers whose held-out spend is in its 80% prediction interval."""
    return backtest["later spend"].between(backtest["spend low"], backtest["spend high"]).mean()


def is_significantly_lower(values: pd.Series, others: pd.Series) -> bool:
    """Return whether `values` are below `others`, by a one-sided Mann-Whitney test at 5%.

    The result is False if either is empty.
    """
    if values.empty or others.empty:
        return False
    scores = np.concatenate([values, others])[:, None]
    is_member = np.arange(len(scores))[:, None] < len(values)
    test = compute_mann_whitney(scores, is_member)
    return (test.centered_u < _CRITICAL_Z_SCORE * np.sqrt(test.variance)).item()


def compute_segment_r2(labels: ArrayLike, spend: pd.Series | pd.DataFrame) -> float:
    """Return the fraction of the variance of log(1 + `spend`) that the clusters `labels` explain.

    The variances of several columns are summed. The result is 0 if `spend` is constant.
    """
    log_spend = np.log1p(pd.DataFrame(spend))
    if log_spend.nunique().max() < 2:
        return 0.0
    segment_means = log_spend.groupby(np.asarray(labels)).transform("mean")
    return segment_means.var().sum() / log_spend.var().sum()


def score_forecast(actual: pd.Series, predicted: pd.Series, repurchase: pd.Series) -> pd.Series:
    """Return accuracy metrics for a forecast of each customer's spend.

    They are the predicted total and its error in percent, MAE ÷ mean spend, R², the normalized Gini
    coefficient, and the ROC AUC of the scores `repurchase` for `actual > 0`. A metric is NaN if it
    is undefined, as the AUC is when every customer bought again.
    """
    errors = predicted - actual
    with np.errstate(divide="ignore", invalid="ignore"):
        metrics = {
            "predicted total": predicted.sum(),
            "error of the total, %": 100 * errors.sum() / actual.sum(),
            "MAE ÷ mean": errors.abs().sum() / actual.sum(),
            "R²": 1 - (errors**2).mean() / np.var(actual.to_numpy()),
            "normalized Gini": _compute_normalized_gini(actual, predicted),
            "repurchase AUC": (1 + _compute_normalized_gini(actual > 0, repurchase)) / 2,
        }
    return pd.Series(metrics).replace([np.inf, -np.inf], np.nan)


def compute_rfm_baselines(
    history: pd.DataFrame, n_clusters: int = 5, seed: int = 0
) -> pd.DataFrame:
    """Segment customers by recency, frequency and monetary value (RFM), with two baseline methods.

    Each column has labels from 1 to at most `n_clusters`. One is K-means on the standardized
    logarithms, and the other is quantile bins of the RFM score, the sum of the three quintiles.
    """
    rfm = _compute_log_rfm(history)
    standardized = ((rfm - rfm.mean()) / rfm.std(ddof=0)).fillna(0)
    quantiles = np.ceil(n_clusters * _compute_rfm_scores(history).rank(pct=True)).astype(int)
    labels = _run_k_means(standardized.to_numpy().round(_DECIMALS), n_clusters, seed) + 1
    return pd.DataFrame({"K-means on log R, F, M": labels, "RFM score in fifths": quantiles})


def predict_baselines(transactions: Transactions, horizon: int) -> pd.DataFrame:
    """Return two simple forecasts of each customer's spend in the next `horizon` days.

    `last period` is their spend in the last `horizon` days. `RFM` is the mean spend in those days
    of the customers who, before them, had this customer's current RFM score (the sum of the
    recency, frequency and spend quintiles). A score that none had is interpolated.
    """
    last_period = transactions.sum_last_days(horizon)["spend"]
    scores = _compute_rfm_scores(transactions.summarize_orders(horizon))
    earlier = transactions.drop_last_days(horizon).summarize_orders(horizon)
    means = last_period.groupby(_compute_rfm_scores(earlier)).mean()
    rfm = np.interp(scores, means.index, means) if len(means) else last_period.mean()
    return pd.DataFrame({"last period": last_period, "RFM": rfm}, scores.index)


def _run_k_means(X: np.ndarray, n_clusters: int, seed: int) -> np.ndarray:
    """Return K-means labels, numbered by the sum of their center's coordinates.

    The best of 20 restarts on a systematic sample continues on all rows. This uses SciPy, since
    importing `sklearn.cluster` takes longer than a whole forecast.
    """
    rows = X[np.lexsort(X.T)]  # The row order must not matter
    sample = rows[:: len(rows) // _RESTART_SAMPLE_SIZE + 1]
    centers, _ = kmeans(sample, min(n_clusters, len(sample)), _K_MEANS_RESTARTS, rng=seed)
    centers, _ = kmeans(rows, centers)
    labels, _ = vq(X, centers[np.argsort(centers.sum(axis=1), kind="stable")])
    return labels


def _compute_log_rfm(history: pd.DataFrame) -> pd.DataFrame:
    """Return log(1 + x) of recency, frequency and spend, with recency negated: higher is better."""
    return np.log1p(history[["recency", "frequency", "spend"]]) * [-1, 1, 1]


def _compute_rfm_scores(history: pd.DataFrame) -> pd.Series:
    """Return the sum of each customer's recency, frequency and spend quintiles, from 3 to 15."""
    return np.ceil(5 * _compute_log_rfm(history).rank(pct=True)).sum(axis=1)


def _compute_normalized_gini(actual: pd.Series, scores: pd.Series) -> float:
    """Return the Gini coefficient of `actual` ranked by `scores`, ÷ that of a perfect ranking."""
    centered = actual - actual.mean()
    return (centered @ scores.rank()) / (centered @ actual.rank())
