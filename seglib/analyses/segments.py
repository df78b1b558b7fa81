"""Customer segments: by forecast spend from transactions, or by K-means from a customer table."""

import numpy as np
import pandas as pd

from seglib.analyses.interface import define_analysis
from seglib.analyses.result import AnalysisResult
from seglib.analyses.spend import segment_by_spend
from seglib.methods.resampling import sample_by_row_hash
from seglib.methods.scaling import Scaling
from seglib.options import SegmentOptions
from seglib.report import naming, plots
lazy from seglib.methods.cluster_count import compare_cluster_counts
lazy from seglib.methods.outliers.outlier_kmeans import OutlierKMeans, fit_with_min_cluster_size
lazy from seglib.methods.structure import structure

_MAX_TRAINING_ROWS = 20_000
_SILHOUETTE_SAMPLE_SIZE = 1_000
_MIN_CONTINUOUS_COLUMNS = 3  # with this many, binary columns only describe the segments
_MAX_LISTED_COLUMNS = 5
_MAX_SINGLE_CUSTOMER_FRACTION = 0.25  # of all revenue; more suggests a data entry error


@define_analysis("railway", SegmentOptions)
def segment_customers(result: AnalysisResult, options: SegmentOptions) -> None:
    """Divide customers into named segments, each with a recommended action.

    Given transactions (a customer, a date and an amount per row), it forecasts each customer's
    spend, segments by that forecast, gives each customer a status, and runs a backtest.
    Given one row per customer, it runs outlier-resistant K-means, after testing that the table has
    clusters at all.
    Columns with common names, such as `CustomerID`, `Date` and `Amount`, need no options.

    Examples
    --------
    >>> import seglib
    >>> from seglib.data.simulate import waybills
    >>> orders, _ = waybills(seed=0, scale=0.05)  # or pandas.read_csv("orders.csv")
    >>> result = seglib.segment_customers(orders, date_column="date", amount_column="charge")
    >>> list(result.customers)[:3]
    ['customer', 'segment', 'segment name']
    >>> figure = result.plot()
    """
    dataset = result.dataset
    if dataset.transactions is None:
        _segment_by_k_means(result, options)
    else:
        segment_by_spend(result, options)

    segments = result.segments
    if segments is None:
        result.set_summary(
            "These customers form no segments",
            "Segments fit this table no better than they fit random data, so none is reported.",
        )
        return

    result.headline = f"{len(segments)} segments of {len(dataset.features):,} customers"
    size_column = "customers"
    if "value, %" in segments:
        top = segments[segments["customers"] > 0].iloc[-1]
        size_column = "value, %"
        result.headline += (
            f": the top one has {top['customers, %']:.0f}% of them "
            f"and {top['value, %']:.0f}% of {dataset.target.name}"
        )
    _warn_about_segments(result, 0 if options.thresholds else options.n_clusters, len(segments))

    sizes = segments.assign(label=naming.format_segment_labels(segments))[::-1]
    title = "Segment sizes"
    if "value, %" in segments:
        title = f"Each segment's share of {dataset.target.name}"
    result.add_plot("segments", plots.plot_bars, sizes, title, label="label", values=[size_column])
    result.blocks.insert(0, result.blocks.pop())

    labels = result.labels[dataset.features.index]
    medians = dataset.features.astype(float).groupby(labels).median().reindex(segments.index - 1)
    medians.index = pd.Index(naming.format_segment_labels(segments), name="segment")
    result.add_table("segments", segments, "The segments in customers.csv")
    result.add_table("segment_profiles", medians, "Median feature values by segment")
    result.segments = segments[::-1]


def _warn_about_segments(result: AnalysisResult, n_clusters: int, segment_count: int) -> None:
    """Warn in `result` if a customer has over 25% of revenue, or `segment_count < n_clusters`."""
    revenue = result.dataset.target
    if revenue.max() > _MAX_SINGLE_CUSTOMER_FRACTION * revenue.sum() > 0:
        result.warnings.append(
            f"One customer has {revenue.max() / revenue.sum():.0%} of all revenue. "
            "Check that amount for a typing error."
        )
    if segment_count < n_clusters:
        result.warnings.append(
            f"There are {segment_count} segments instead of {n_clusters}, "
            "because another would have fewer than three customers."
        )


def _segment_by_k_means(result: AnalysisResult, options: SegmentOptions) -> None:
    """Cluster customers by outlier-resistant K-means, and add the segments and model to `result`.

    It is fitted on at most 20,000 customers. Segments are numbered by increasing median revenue. If
    they fit no better than on random data, `result.segments` stays None and no model is added.
    """
    dataset = result.dataset
    features = dataset.features
    sample = features.iloc[sample_by_row_hash(features, _MAX_TRAINING_ROWS)]
    # Of columns that duplicate each other, the scaling keeps the first, so the amount goes first.
    sample = sample[sorted(sample, key=lambda name: name not in dataset.value_columns)]
    scaling = Scaling.robust(sample)
    descriptors = features[list(scaling.columns)].join(dataset.categorical_descriptors)
    continuous = [name for name in scaling.columns if sample[name].nunique() > 2]
    if len(continuous) >= _MIN_CONTINUOUS_COLUMNS and not dataset.listed_features:
        scaling = Scaling.robust(sample[continuous])

    scaled = scaling.transform(sample)
    cluster_tendency = structure(scaled, options.n_clusters, options.seed)
    k_means = fit_with_min_cluster_size(scaled, options.n_clusters, options.seed)
    result.estimator = k_means
    if cluster_tendency == "none" or k_means.n_segments < 2:
        return
    if cluster_tendency != "groups":
        result.warnings.append(
            "The customers form one continuous distribution, so these segments are convenient "
            "partitions and not natural clusters."
        )

    labels = k_means.predict(scaling.transform(features))
    order = np.argsort(dataset.target.groupby(labels).median().to_numpy(), kind="stable")
    k_means.renumber(order)
    segments = naming.describe_segments(descriptors, np.argsort(order)[labels], dataset.target)
    result.segments = segments
    result.set_model(scaling)

    column_count = scaled.shape[1]
    basis = ", ".join(scaled) if column_count <= _MAX_LISTED_COLUMNS else f"{column_count} columns"
    result.explanation = [
        f"Customers are clustered on {basis}.",
        "Each card gives the medians of the features that distinguish the segment.",
    ]
    if "value, %" not in segments:
        result.explanation.append(
            "To target one, filter customers.csv by `segment`. If a column is revenue, name it in "
            "`amount_column` to get each segment's value and action."
        )
    centers = pd.DataFrame(k_means.cluster_centers_, segments.index, scaled.columns).T
    title = "How each segment differs from the average customer"
    result.add_plot(
        "centers", plots.plot_heatmap, centers, title, unit="standard deviations", center=0
    )
    _compare_segment_counts(result, scaled, options.seed)


def _compare_segment_counts(result: AnalysisResult, scaled: pd.DataFrame, seed: int) -> None:
    """Add to `result` a table of K-means fits for k = 2 to 8, and the best k by silhouette."""
    sample = scaled.iloc[sample_by_row_hash(scaled, _SILHOUETTE_SAMPLE_SIZE)]
    fits = compare_cluster_counts(sample, range(2, 9), OutlierKMeans(n_init=3, random_state=seed))
    best_count = fits.n_clusters[fits.suggested].item()
    result.add_table("choice_of_k", fits, "Fit by number of segments")
    result.add_text(
        "choice_of_k",
        f"Of 2 to 8 segments, {best_count} are the best separated, by silhouette. "
        "`n_clusters` sets the number.",
    )
