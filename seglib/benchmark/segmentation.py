"""The transactions and usage tasks: segment customers at a cut-off, and score the next period."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from seglib.analyses.usage import cap_usage, sample_usage
from seglib.benchmark.jobs import (
    Estimators,
    Job,
    ScoreRow,
    Settings,
    clone_with_seed,
    merge_methods,
)
from seglib.data.dataset import Dataset
from seglib.data.transactions import TransactionFeatures
from seglib.errors import InputError
from seglib.methods.biclusters.cv_biclustering import CVBiclustering
from seglib.methods.biclusters.usage_segments import UsageSegments
from seglib.methods.forecast.evaluation import compute_rfm_baselines, compute_segment_r2
from seglib.methods.forecast.forecaster import SpendForecaster
from seglib.methods.outliers.outlier_kmeans import OutlierKMeans
from seglib.methods.scaling import Scaling
from seglib.methods.tiers.density_tiers import DensityTiers

_CUTOFFS = 0.5, 0.625, 0.75  # Fractions of the period. The holdout is the quarter that follows.
_N_USAGE_FOLDS = 5
_MAX_CUSTOMERS = 10_000  # So that a method with a matrix of pairwise distances fits in memory
_SUBSAMPLE_FRACTION = 0.8
_HISTORY_FEATURES = ["recency", "frequency", "spend", "tenure", "recent frequency", "recent spend"]
_COUNT_PARAMETERS = "n_clusters", "n_components", "n_tiers"  # The first that exists is set
_MIXTURE_VARIANCE_FLOOR = 0.1  # Without it, components collapse on ties such as one-time buyers


class Split(NamedTuple):
    """What is known of each customer at a cut-off, and the `outcome` of the customers to score."""

    features: pd.DataFrame
    outcome: pd.DataFrame
    transactions: Any = None


# Maps a split to a label for each row of its features. The second argument is the seed.
type Segmenter = Callable[[Split, int], ArrayLike]


def create_transaction_jobs(
    dataset: Dataset, options: object, estimators: Estimators, settings: Settings
) -> Iterator[Job]:
    """Yield a deferred evaluation for each cut-off date and clusterer, the user's or built-in.

    The cut-offs are at 50%, 62.5% and 75% of the period. Each job segments customers by their
    transactions until then, and is scored on their later spend. `options` is unused.
    """
    k = settings.n_clusters
    wrap = partial(_create_segmenter, k, _scale_history)
    wrap_raw = partial(_create_segmenter, k, pd.DataFrame)
    custom = {name: wrap(estimator) for name, estimator in estimators.items()}
    builtin: dict[str, Segmenter] = {
        "Outlier K-means (published)": wrap_raw(OutlierKMeans.as_published()),
        "Level DBSCAN (published)": _segment_by_levels,
        "SpendSegments (ours)": partial(_segment_by_forecast, k),
        "OutlierKMeans (ours)": _create_segmenter(k, _scale_robustly, OutlierKMeans()),
        "DensityTiers (ours)": wrap_raw(DensityTiers(value="spend")),
        "K-means on logarithms (baseline)": wrap(OutlierKMeans(screen=None)),
        "Gaussian mixture (baseline)": wrap(_create_mixture()),
        "K-means on log RFM (baseline)": partial(_segment_by_rfm, k, "K-means on log R, F, M"),
        "RFM score (baseline)": partial(_segment_by_rfm, k, "RFM score in fifths"),
    }
    splits = [_split_transactions(dataset, cutoff, settings.seed) for cutoff in _CUTOFFS]
    return _create_jobs(merge_methods(custom, builtin), splits, settings.seed)


def create_usage_jobs(
    dataset: Dataset, options: object, estimators: Estimators, settings: Settings
) -> Iterator[Job]:
    """Yield a deferred evaluation for each fold and clusterer, the user's or built-in.

    Each job segments up to 10,000 customers by their usage before the last month, and is scored on
    the last month's usage of a fifth of them. One month of data raises an InputError.
    """
    k = settings.n_clusters
    wrap = partial(_create_segmenter, k, _log_usage)
    custom = {name: wrap(estimator) for name, estimator in estimators.items()}
    builtin: dict[str, Segmenter] = {
        "LCVS (published)": _create_segmenter(k, pd.DataFrame, CVBiclustering.as_published()),
        "UsageSegments (ours)": _create_segmenter(k, _scale_usage, UsageSegments()),
        "CVBiclustering (ours)": _create_segmenter(k, _scale_usage, CVBiclustering()),
        "K-means on logarithms (baseline)": wrap(OutlierKMeans(screen=None)),
        "Gaussian mixture (baseline)": wrap(_create_mixture()),
    }

    periods = dataset.split_last_month(dataset.all_features.index)
    if not periods:
        raise InputError("The usage task needs two months or more. Set the role `month_column`.")
    services = sample_usage(dataset).columns
    earlier, later = (period[services].fillna(0).clip(lower=0) for period in periods)
    earlier = _sample_customers(earlier, settings.seed)
    outcome = Scaling.by_mean(cap_usage(earlier)).transform(later.loc[earlier.index])
    splits = [Split(earlier, outcome[fold::_N_USAGE_FOLDS]) for fold in range(_N_USAGE_FOLDS)]
    return _create_jobs(merge_methods(custom, builtin), splits, settings.seed)


def _split_transactions(dataset: Dataset, cutoff: float, seed: int) -> Split:
    """Return features from the first fraction `cutoff` of the period, and later spend as outcome.

    The outcome covers the next quarter of the period. At most 10,000 customers are sampled.
    """
    builder = dataset.feature_builder
    if not isinstance(builder, TransactionFeatures):
        raise InputError("The transactions task needs dates. Set the role `date_column`.")
    dates = dataset.rows[builder.date].dt.normalize()
    day_indices = (dates - dates.min()).dt.days
    known_days = int(cutoff * builder.n_days)
    horizon = builder.n_days // 4
    last_day = dates.min() + pd.Timedelta(days=known_days - 1)

    is_known = day_indices < known_days
    builder = replace(
        builder, columns=[], last_day=str(last_day.date()), n_days=known_days, half_life=horizon
    )
    table = builder.build_features(dataset.rows[is_known], dataset.row_ids[is_known])
    features = _sample_customers(table.features[table.exclusion_reasons.isna()], seed)

    holdout = dataset.rows[~is_known & (day_indices < known_days + horizon)]
    spend = builder.compute_amounts(holdout).groupby(dataset.row_ids).sum().clip(lower=0)
    outcome = table.ids[features.index].map(spend).fillna(0).to_frame()
    return Split(features, outcome, table.transactions)


def _sample_customers(features: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Return a random sample of at most 10,000 rows, in random order."""
    return features.sample(min(len(features), _MAX_CUSTOMERS), random_state=seed)


def _create_jobs(methods: Mapping[str, Segmenter], splits: list[Split], seed: int) -> Iterator[Job]:
    """Yield a deferred evaluation of each segmentation function in `methods` on each split."""
    for index, split in enumerate(splits):
        for name, segmenter in methods.items():
            yield Job(name, partial(_evaluate_segmenter, segmenter, split, index, seed + index))


def _evaluate_segmenter(
    segmenter: Segmenter, split: Split, split_index: int, seed: int
) -> list[ScoreRow]:
    """Cluster the customers of `split` with `segmenter`, and return one row of metrics.

    R² is that of the log outcome (later spend or usage), adjusted so that random labels score 0.
    Unassigned customers (label -1) count as one more segment in it. Stability is the adjusted Rand
    index against a refit on 80% of the rows, coverage is the fraction assigned, and `segments` is
    their number.
    """
    labels = _as_labels(segmenter(split, seed), split.features.index)
    subsample = split.features.sample(frac=_SUBSAMPLE_FRACTION, random_state=seed + 1)
    refit_labels = _as_labels(segmenter(split._replace(features=subsample), seed), subsample.index)

    scored = labels[split.outcome.index]
    r2 = compute_segment_r2(scored, split.outcome)
    residual_df = max(1, len(scored) - scored.nunique())
    row = {
        "split": split_index,
        "R²": (r2 * (len(scored) - 1) - (scored.nunique() - 1)) / residual_df,
        "stability": adjusted_rand_score(labels[subsample.index], refit_labels),
        "coverage": (labels >= 0).mean(),
        "segments": labels[labels >= 0].nunique(),
    }
    return [row]


def _as_labels(labels: ArrayLike, customers: pd.Index) -> pd.Series:
    """Return numeric cluster labels by customer. A missing string label becomes -1.

    A Series that is indexed by `customers` is aligned, and anything else is matched by position.
    """
    if isinstance(labels, pd.Series) and customers.isin(labels.index).all():
        labels = labels.loc[customers]
    values = np.asarray(labels)
    return pd.Series(values if values.dtype.kind in "iuf" else pd.factorize(values)[0], customers)


def _create_segmenter(
    n_clusters: int, preprocess: Callable[[pd.DataFrame], pd.DataFrame], estimator: BaseEstimator
) -> Segmenter:
    """Return a function of (split, seed) that clusters the preprocessed features into labels.

    It fits a clone of `estimator`, with `n_clusters` if its last step takes a cluster count.
    """

    def fit_labels(split: Split, seed: int) -> ArrayLike:
        """Fit a seeded clone of the estimator on `split.features`, and return its labels."""
        model = clone_with_seed(estimator, seed)
        last_step = model
        while isinstance(last_step, Pipeline):
            last_step = last_step[-1]
        parameters = last_step.get_params()
        if parameters.get("distance_threshold") is None:  # It excludes a cluster count
            names = [name for name in _COUNT_PARAMETERS if name in parameters]
            last_step.set_params(**dict.fromkeys(names[:1], n_clusters))

        X = preprocess(split.features)
        if hasattr(model, "fit_predict"):
            return model.fit_predict(X)
        model.fit(X)
        if hasattr(last_step, "labels_"):
            return last_step.labels_
        return model.predict_best(X) if hasattr(model, "predict_best") else model.predict(X)

    return fit_labels


def _create_mixture() -> GaussianMixture:
    """Return the unfitted baseline Gaussian mixture, as tuned on the public data sets."""
    return GaussianMixture(covariance_type="spherical", reg_covar=_MIXTURE_VARIANCE_FLOOR)


def _segment_by_forecast(n_clusters: int, split: Split, seed: int) -> pd.Series:
    """Forecast spend from `split.transactions`, and return each customer's segment, from 1.

    The segments are up to `n_clusters` ranges of expected spend. `seed` is unused.
    """
    customers = split.features.index
    transactions = split.transactions.select_rows(np.isin(split.transactions.customer, customers))
    return SpendForecaster(n_clusters).fit(transactions).place(transactions)["segment"][customers]


def _segment_by_levels(split: Split, seed: int) -> np.ndarray:
    """Bin the purchase-history features into ordinal levels, and return their DBSCAN labels.

    This is the published method for airline customers, with total spend as the customer value.
    """
    history = split.features[_HISTORY_FEATURES]
    model = DensityTiers.as_published(random_state=seed)
    return model.fit_predict(history.drop(columns="spend"), history["spend"])


def _segment_by_rfm(n_clusters: int, baseline: str, split: Split, seed: int) -> pd.Series:
    """Return each customer's segment by recency, frequency and monetary value (RFM).

    `baseline` names the method: K-means on the logarithms, or quantiles of the RFM score.
    """
    return compute_rfm_baselines(split.features, n_clusters, seed)[baseline]


def _scale_history(features: pd.DataFrame) -> pd.DataFrame:
    """Return standardized log(1 + x) of the purchase-history features, such as recency."""
    scaler = StandardScaler().set_output(transform="pandas")
    return scaler.fit_transform(np.log1p(features[_HISTORY_FEATURES]))


def _scale_robustly(features: pd.DataFrame) -> pd.DataFrame:
    """Return the purchase-history features, winsorized, log-transformed if skewed and standardized.

    A feature that almost duplicates an earlier one is dropped.
    """
    history = features[_HISTORY_FEATURES]
    return Scaling.robust(history).transform(history)


def _scale_usage(usage: pd.DataFrame) -> pd.DataFrame:
    """Cap each column at the 99th percentile of its positive values, then divide it by its mean."""
    capped = cap_usage(usage)
    return Scaling.by_mean(capped).transform(capped)


def _log_usage(usage: pd.DataFrame) -> pd.DataFrame:
    """Return log(1 + usage ÷ column mean), after capping each column's outliers."""
    return np.log1p(_scale_usage(usage))
