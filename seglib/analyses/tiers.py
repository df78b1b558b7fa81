"""Tiers by customer value, each described by its frequent patterns."""

from collections.abc import Sequence

import pandas as pd

from seglib.analyses.interface import define_analysis
from seglib.analyses.result import AnalysisResult
from seglib.errors import InputError
from seglib.methods.resampling import compute_subsample_stability, sample_by_row_hash
from seglib.methods.tiers.chi_square import ChiSquareSelector
from seglib.methods.tiers.density_tiers import DensityTiers
from seglib.methods.tiers.frequent_biclustering import FrequentBiclustering
from seglib.methods.tiers.levels import KMeansLevels
from seglib.model import predict_in_blocks
from seglib.options import TierOptions
from seglib.report import naming, plots
from seglib.report.markup import format_number

_MAX_TRAINING_ROWS = 70_000  # above the paper's 62,988 members
_PATTERNS_PER_TIER = 4
_SIGNIFICANCE_LEVEL = 0.01  # before the Bonferroni correction
_MIN_TAIL_RATIO = 1.3  # of the upper to the lower half of the 5–95% range
_MIN_TOP_TIER_RECALL = 0.5  # for "looks like" to be worth acting on
_MAX_TOP_VALUE_RATIO = 10  # of the largest value to the next; more suggests a data entry error


@define_analysis("airline", TierOptions)
def assign_tiers(result: AnalysisResult, options: TierOptions) -> None:
    """Rank customers into tiers by their value, and find those who resemble a higher tier.

    The table has one row per customer. The tier thresholds lie at the minima of the value's density
    or, without enough minima, give each tier a similar share of the total value. The other columns
    give `looks like`, the tier that a customer's behaviour suggests. If the value is unimodal, not
    right-skewed and unrelated to every column, no tiers are reported.

    Examples
    --------
    >>> import seglib
    >>> from seglib.data.simulate import airline_members
    >>> members, _ = airline_members(seed=0, scale=0.02)  # or pandas.read_csv("members.csv")
    >>> result = seglib.assign_tiers(members, target="FARE")
    >>> list(result.customers)
    ['MEMBER_NO', 'segment', 'segment name', 'looks like']
    >>> figure = result.plot()
    """
    dataset = result.dataset
    features = dataset.features
    value = dataset.target
    if value.isin([0, 1]).all():
        raise InputError(
            f"`target` must be an amount, but {value.name} is binary. "
            "To predict it, use predict_churn or `seglib churn`."
        )

    sample = features.index[sample_by_row_hash(features.join(value), _MAX_TRAINING_ROWS)]
    selector = ChiSquareSelector().fit(features.loc[sample], value[sample])
    caption = "Association of each attribute with the target, from 0 to 1"
    result.add_table("selection", selector.report_.drop(columns="chi2"), caption)

    reversed_columns = dataset.resolve_features(options.lower_is_better, "lower_is_better")
    numeric = features[selector.selected_].select_dtypes(["number", "bool", "boolean"])
    predictors = list(dict.fromkeys([*numeric, *reversed_columns]))
    training_columns = list(dict.fromkeys([*predictors, *dataset.target_columns]))
    tiers = DensityTiers(
        options.n_tiers, value=dataset.target_columns, lower_is_better=reversed_columns or None
    )
    result.estimator = tiers.fit(dataset.all_features.loc[sample, training_columns])

    _add_stability(result, options, value[sample])
    categorical = [name for name in selector.selected_ if name not in numeric]
    _add_patterns(result, options, sample, predictors, categorical)

    is_associated = (selector.pvalues_ < _SIGNIFICANCE_LEVEL / features.shape[1]).any()
    if not (tiers.n_peaks_ > 1 or _has_long_tail(value) or is_associated):
        result.set_summary(
            "These customers form no tiers",
            f"Their {value.name} is symmetric around one typical value, and no other column is "
            "significantly associated with it. Tiers would be arbitrary, so none is reported.",
        )
        return

    value = dataset.values.rename("total value" if len(dataset.target_columns) > 1 else value.name)
    predictions = predict_in_blocks(tiers, None, dataset.all_features)
    segments = naming.describe_tiers(
        dataset.all_features[selector.selected_], predictions.segment - 1, value, tiers.value_cuts_
    )
    result.segments = segments
    result.set_model(predictions=predictions)
    result.segments = segments[::-1]
    _summarize_tiers(result, segments, value)

    profiles = dataset.all_features[predictors].join(value).astype(float)
    medians = profiles.groupby(predictions.segment).median().loc[1:].add_prefix("tier ", axis=0)
    # As objects, the medians are rounded one by one, like those on the cards.
    medians = medians.T.rename_axis(index="median", columns=None).astype(object)
    result.add_table("segment_profiles", medians, "The median of each tier", in_report=True)
    result.add_table("segments", segments, "The tiers in customers.csv, and an action for each")
    title = f"{value.name} per customer, with the tier thresholds"
    thresholds = {value.name: tiers.value_cuts_}
    result.add_plot("segments", plots.plot_histograms, value.to_frame(), title, marks=thresholds)


def _has_long_tail(value: pd.Series) -> bool:
    """Return whether `value` is right-skewed, or constant but for a few larger values.

    Skewed means that the 95th percentile is over 1.3 + 10 / √n times as far from the median as the
    5th.
    """
    low, median, high = value.quantile([0.05, 0.5, 0.95])
    sampling_margin = 10 / len(value) ** 0.5
    is_skewed = high - median > (_MIN_TAIL_RATIO + sampling_margin) * (median - low)
    return bool(is_skewed or low == high < value.max())


def _add_stability(result: AnalysisResult, options: TierOptions, value: pd.Series) -> None:
    """Add to `result` the adjusted Rand index between the value tiers and subsample refits."""
    table = value.to_frame()
    tiers = DensityTiers(options.n_tiers, value=value.name).fit(table)
    stability = compute_subsample_stability(tiers, table, seed=options.seed)
    result.metrics["stability"] = stability
    result.add_text(
        "stability",
        f"The tiers' stability is {stability:.2f}, where 1 is perfect: this is the adjusted Rand "
        "index between these tiers and refits on 80% of the customers.",
    )


def _add_patterns(
    result: AnalysisResult,
    options: TierOptions,
    sample: pd.Index,
    numeric: Sequence[str],
    categorical: Sequence[str],
) -> None:
    """Add to `result` tables of bin edges and of each value tier's most distinctive itemsets.

    An itemset is a frequent combination of categories and binned numeric values. `sample` is the
    index of the training rows. `numeric` and `categorical` are column names.
    """
    dataset = result.dataset
    cuts = options.cuts or {}
    bin_edges = dict(zip(dataset.resolve_features(cuts, "cuts"), cuts.values(), strict=True))
    columns = list(dict.fromkeys([*numeric, *bin_edges])) or [dataset.target.name]
    values = dataset.features.join(dataset.target).loc[sample, columns]
    encoder = KMeansLevels(options.n_levels, cuts=bin_edges).fit(values)
    levels = pd.DataFrame(encoder.transform(values)).join(dataset.features[list(categorical)])

    patterns = {}
    for label, members in levels.groupby(result.estimator.labels_):
        miner = FrequentBiclustering(options.min_support).fit(members, population=levels)
        patterns[f"tier {label + 1}"] = miner.top(_PATTERNS_PER_TIER)
    result.add_table("exact_levels", encoder.table_, " ".join(["Optimal levels.", *encoder.notes_]))
    caption = "The patterns that distinguish each tier"
    result.add_table("patterns", pd.concat(patterns, names=["tier"]), caption)


def _summarize_tiers(result: AnalysisResult, segments: pd.DataFrame, value: pd.Series) -> None:
    """Set the headline, explanation and warnings of `result`, for tiers by customer `value`."""
    tiers = result.estimator
    top = segments.iloc[-1]
    tier_count = len(segments)
    headline = f"The top tier has {top['customers']:,} customers"
    if "total value" in top:
        headline += f", worth {format_number(top['total value'])} in {value.name}"
    if tiers.n_peaks_ == 1:
        thresholds = (
            "It has no natural gaps, so the thresholds are a choice. They aim at an equal share "
            "of value in each tier, so those shares are not a finding."
        )
    elif tiers.n_peaks_ == tier_count:
        thresholds = "The thresholds lie in natural gaps of its distribution."
    else:
        thresholds = f"Its distribution has {tiers.n_peaks_} modes: set `n_tiers` to follow them."
    result.set_summary(
        headline,
        f"Customers are in {tier_count} tiers by {result.dataset.target.name}.",
        thresholds,
    )

    is_top = result.customers["segment"] == tier_count
    resembles_top = result.customers["looks like"] == tier_count
    recall = resembles_top[is_top].mean()
    candidate_count = (resembles_top & ~is_top).sum()
    if recall < _MIN_TOP_TIER_RECALL:
        result.warnings.append(
            f"The other numeric columns identify {recall:.0%} of the top tier, which is too few "
            f"to rely on `looks like`, or on the tier of a customer with no {value.name}."
        )
    elif candidate_count:
        strongest = sorted(tiers.scales_, key=lambda name: -abs(tiers.weights_[name]))[:3]
        result.explanation.insert(
            0,
            f"Start with the {candidate_count:,} customers below the top tier who resemble it on "
            f"{', '.join(strongest)}: in customers.csv, their `looks like` is {tier_count}.",
        )

    largest, second_largest = value.nlargest(2)
    if largest > _MAX_TOP_VALUE_RATIO * second_largest > 0:
        result.warnings.append(
            f"Check the largest {value.name}: it is over ten times the next, "
            "and inflates the top tier's share."
        )
