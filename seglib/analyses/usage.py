"""Segments of all customers by usage, and overlapping groups who use a few services heavily."""

import re

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

from seglib.analyses.interface import define_analysis
from seglib.analyses.result import AnalysisResult
from seglib.data.dataset import Dataset
from seglib.data.names import ALIASES, match_columns
from seglib.errors import InputError
from seglib.methods.biclusters.usage_segments import UsageSegments
from seglib.methods.forecast.evaluation import compute_segment_r2
from seglib.methods.resampling import sample_by_row_hash
from seglib.methods.scaling import Scaling, drop_duplicate_columns
from seglib.model import predict_in_blocks
from seglib.options import UsageOptions
from seglib.report import naming, plots
from seglib.report.markup import format_number

_MAX_TRAINING_ROWS = 10_000
_CAP_QUANTILE = 0.99
_STABILITY_RESAMPLES = 3  # each repeats the search for groups, which is the slowest step
_MIN_STABILITY = 0.75  # Hennig's (2007) threshold for a stable cluster, as a Jaccard index
_LISTED_SERVICES = 3  # for each segment or group
_MIN_TOTAL_FRACTION = 0.95  # of customers, for whom a total must be at least each of its parts


@define_analysis("telecom_segments", UsageOptions)
def find_usage_groups(result: AnalysisResult, options: UsageOptions) -> None:
    """Divide customers into segments by usage, and name each by the services it uses most.

    The table has one row per customer, or per customer and month, and a column for each service.
    Every customer has one `segment`. The columns `in 1`, `in 2`, … are overlapping groups of heavy
    users, and a customer may be in several or in none. Without `value_column`, the value is a
    column of total spend if there is one, and otherwise the total usage. If no services are used
    heavily together more often than at random, no segments are reported.

    Examples
    --------
    >>> import seglib
    >>> from seglib.data.simulate import usage_matrix
    >>> usage, _ = usage_matrix(seed=0, scale=0.2)  # or pandas.read_csv("usage.csv")
    >>> result = seglib.find_usage_groups(usage, n_clusters=4)
    >>> list(result.customers)[:4]
    ['customer', 'segment', 'segment name', 'in 1']
    >>> figure = result.plot()
    """
    dataset = result.dataset
    sample = cap_usage(sample_usage(dataset))
    is_binary = sample.isin([0, 1]).all()
    if is_binary.mean() < 0.5 and not dataset.listed_features:
        sample = sample.loc[:, ~is_binary]  # among amounts, a yes/no column is not usage
    scaling = Scaling.by_mean(sample)
    scaled = scaling.transform(sample)
    estimator = UsageSegments(options.n_clusters, random_state=options.seed).fit(scaled)
    result.estimator = estimator
    if not estimator.groups_.n_segments or estimator.n_segments < 2:
        result.set_summary(
            "There are no groups of heavy users",
            "No services are used heavily together more often than at random, so segments would "
            "be arbitrary.",
        )
        return

    predictions = predict_in_blocks(estimator, scaling, dataset.all_features)
    usage = _clean_usage(dataset.all_features[sample.columns])
    value = dataset.values if dataset.value_columns else _infer_value(usage, sample)
    value = _zero_departed_customers(result, value)
    _warn_of_missing_value(result, value)
    services = [name for name in drop_duplicate_columns(sample) if name != value.name]
    result.segments = naming.describe_usage(
        usage[services], sample[services].mean(), predictions["segment"] - 1, value
    )
    result.set_model(scaling, predictions)
    result.add_table("segments", result.segments, "The segments in customers.csv")

    _summarize_segments(result, value)
    _add_profiles(result, scaled, services)
    _add_groups(result, options, scaled, predictions, value)
    _compare_with_k_means(result, options, scaled, scaling)


def sample_usage(dataset: Dataset) -> pd.DataFrame:
    """Return the usage matrix of at most 10,000 customers, with missing and negative values as 0.

    It has a column per service. The customer value (revenue) column is omitted, unless the value is
    a sum of columns or the option `columns` lists it. Raises InputError if no usage is positive.
    """
    value_columns = {dataset.target.name} - set(dataset.listed_features)
    services = dataset.features.drop(columns=value_columns, errors="ignore")
    if not (services > 0).to_numpy(bool, na_value=False).any():
        raise InputError(
            "No column but `value_column` has usage above 0. "
            "For tiers by value, use assign_tiers or `seglib tiers`."
        )
    return _clean_usage(services.iloc[sample_by_row_hash(services, _MAX_TRAINING_ROWS)])


def cap_usage(usage: pd.DataFrame) -> pd.DataFrame:
    """Cap each column at the 99th percentile of its positive values, to limit outliers."""
    caps = usage[usage > 0].quantile(_CAP_QUANTILE, interpolation="lower").fillna(0)
    return np.minimum(usage, caps.to_numpy())


def _clean_usage(services: pd.DataFrame) -> pd.DataFrame:
    """Replace missing and negative values by 0."""
    usage = np.fmax(services.to_numpy(float, na_value=np.nan), 0)
    return pd.DataFrame(usage, services.index, services.columns, copy=False)


def _infer_value(usage: pd.DataFrame, sample: pd.DataFrame) -> pd.Series:
    """Return each customer's value: the total-spend column of `usage`, or else the row sum.

    That column is detected in `sample`: its name denotes money, and it is the largest such column
    in at least 95% of the rows.
    """
    is_revenue = re.compile("|".join(ALIASES["revenue"]), re.IGNORECASE).search
    names = match_columns(ALIASES["amount"] + ALIASES["fee"], list(sample))
    amounts = sample[names or list(filter(is_revenue, sample))]
    is_largest = amounts.eq(amounts.max(axis=1), axis=0)
    totals = amounts.columns[is_largest.mean() >= _MIN_TOTAL_FRACTION]
    if len(totals):
        return usage[totals[0]]
    return usage.sum(axis=1).rename("total usage")


def _zero_departed_customers(result: AnalysisResult, value: pd.Series) -> pd.Series:
    """Return `value` with 0 for the customers who have no row in the last month, and say so."""
    has_departed = result.dataset.mask_departed_customers()
    if has_departed.any():
        result.warnings.append(
            f"{has_departed.sum():,} customers have no row in the last month. They are segmented "
            "by their earlier usage, and their value is 0."
        )
    return value.mask(has_departed, 0)


def _warn_of_missing_value(result: AnalysisResult, value: pd.Series) -> None:
    """Add a warning if `value` is a usage column whose missing values were read as 0."""
    missing_count = result.dataset.all_features.filter([value.name]).isna().to_numpy().sum()
    if missing_count and not result.dataset.value_columns:
        result.warnings.append(
            f"{value.name} is missing for {missing_count:,} customers, and is read as 0. If it is "
            "unknown, set `value_column` to it, so that it does not affect their segment."
        )


def _summarize_segments(result: AnalysisResult, value: pd.Series) -> None:
    """Set the summary text, and sort `result.segments` with the most valuable segment first.

    The key is its share of total `value` minus its share of customers. If the total is not
    positive, a warning replaces the sorting.
    """
    segments = result.segments
    assert segments is not None
    result.headline = f"{len(segments)} usage segments of {len(value):,} customers"
    if "total value" not in segments:
        result.warnings.append(
            f"The total of {value.name} is not positive, so it ranks no segment."
        )
        return

    excess = segments["value, %"] - segments["customers, %"]
    result.segments = segments.loc[excess.nlargest(len(segments)).index]
    top = result.segments.iloc[0]
    period = " a month" if result.dataset.feature_builder.aggregates_rows else ""
    result.set_summary(
        f"{result.headline}: the top one has {top['customers, %']:.0f}% of them "
        f"and {top['value, %']:.0f}% of the value",
        f"Start with the {top['customers']:,} customers of segment {top.name}, who are "
        f"worth {format_number(top['total value'])}{period}.",
        f"Value is {value.name}"
        + ("." if result.dataset.value_columns else ", unless you set `value_column`."),
        "Each card gives the median usage of the segment's main services.",
    )


def _add_profiles(result: AnalysisResult, scaled: pd.DataFrame, services: list[str]) -> None:
    """Add to `result` a table of each segment's mean usage, and a heatmap of part of it.

    `scaled` is usage divided by each column's mean. The heatmap shows, of the candidate columns
    `services`, those that are among any segment's three highest.
    """
    means = scaled.groupby(result.estimator.labels_ + 1).mean()
    profiles = means.T.rename_axis(index="attribute", columns="segment")
    result.add_table("segment_profiles", profiles, "Usage in multiples of the overall mean")

    top_services = (
        profiles.loc[services, segment].round(9).nlargest(_LISTED_SERVICES) for segment in profiles
    )
    result.add_plot(
        "profiles",
        plots.plot_heatmap,
        profiles.loc[pd.concat(top_services).index.unique()],
        "Each segment's mean usage, relative to the average customer",
        unit="times the average",
        center=1,
    )


def _add_groups(
    result: AnalysisResult,
    options: UsageOptions,
    scaled: pd.DataFrame,
    predictions: pd.DataFrame,
    value: pd.Series,
) -> None:
    """Add to `result` tables of the biclusters: overlapping groups of heavy users of services.

    They give each group's size, total `value`, stability under resampling, and permutation test.
    """
    groups = result.estimator.groups_
    memberships = predictions.drop(columns="segment").rename_axis(columns="column")
    lifts = (
        scaled.loc[rows, columns].mean() for rows, columns in zip(*groups.biclusters_, strict=True)
    )
    table = pd.DataFrame(
        {
            "heavy on": [
                ", ".join(lift.round(9).nlargest(_LISTED_SERVICES).index) for lift in lifts
            ],
            "customers": memberships.sum(),
            "total value": memberships.mul(value, axis=0).sum(),
            "stability": groups.stability(scaled, _STABILITY_RESAMPLES).rows.to_numpy(),
        }
    )
    caption = (
        "Overlapping groups of heavy users, for an offer on one service. Each is a column of "
        "customers.csv, numbered independently of the segments. "
        "Stability is the overlap with a refit on 80% of customers (1 is exact)."
    )
    result.add_table("groups", table, caption, in_report=True)
    unstable = table.index[table["stability"] < _MIN_STABILITY]
    if len(unstable):
        result.add_text(
            "unstable_groups",
            f"Do not rely on `{'` or `'.join(unstable)}`: a refit finds other members.",
        )

    tightness = groups.permutation_test(scaled, options.n_permutations).set_axis(table.index)
    caption = "Each group's coefficient of variation, against that with permuted columns"
    result.add_table("tightness", tightness, caption)


def _compare_with_k_means(
    result: AnalysisResult, options: UsageOptions, scaled: pd.DataFrame, scaling: Scaling
) -> None:
    """Add to `result` the held-out R² of log usage for the usage segments, biclusters and K-means.

    All three are refitted without the last month if possible, or else without every second
    customer. `scaled` is the usage matrix after `scaling`.
    """
    monthly_split = result.dataset.split_last_month(scaled.index)
    if monthly_split:
        training, outcome = map(scaling.transform, monthly_split)
        test = training
        outcome_name = "the following month's usage"
    else:
        training = scaled[::2]
        test = outcome = scaled[1::2]
        outcome_name = "held-out customers' usage"

    refit = UsageSegments(options.n_clusters, random_state=options.seed).fit(training)
    k_means = KMeans(refit.n_segments, n_init=3, random_state=options.seed)
    k_means_labels = k_means.fit(np.log1p(training)).predict(np.log1p(test))
    groups_r2 = _compute_r2(refit.groups_.predict(test), outcome)
    segment_r2 = 100 * compute_segment_r2(refit.predict(test), outcome)
    k_means_r2 = 100 * compute_segment_r2(k_means_labels, outcome)

    result.metrics |= {"groups_r2": groups_r2, "segment_r2": segment_r2, "k_means_r2": k_means_r2}
    result.add_text(
        "r2",
        f"The segments explain {segment_r2:.0f}% of the variance in {outcome_name}, and the "
        f"overlapping groups {groups_r2:.0f}%. K-means on logarithms, with as many clusters, "
        f"explains {k_means_r2:.0f}%.",
    )


def _compute_r2(memberships: np.ndarray, usage: pd.DataFrame) -> float:
    """Return the R², in percent, of regressing log(1 + `usage`) on the indicators `memberships`.

    It is a least-squares fit with an intercept, and the variances of all columns are summed.
    """
    design = np.column_stack([np.ones(len(memberships)), memberships])
    log_usage = np.log1p(usage.to_numpy())
    residuals = log_usage - design @ np.linalg.lstsq(design, log_usage)[0]
    return 100 - 100 * residuals.var(axis=0).sum() / log_usage.var(axis=0).sum()
