"""The table of segments: each one's name, size, value, traits and recommended action.

Throughout, `labels` has each row's segment from 0, or -1 for none. Every count and median is
computed on all rows of a segment, so it can be reproduced from customers.csv.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from seglib.methods.threads import map_in_threads
from seglib.report.markup import format_number

_MAX_COLUMN_NAME_LENGTH = 48
_UNIT_SUFFIX = re.compile(r"(?<=\S) \([^()]*\)$")
_MAX_TRAITS = 3
_CAP_QUANTILE = 0.99  # so that a mistyped amount changes no action
_MIN_EFFECT_SIZE = 0.15  # a median at the 65th percentile, or a category 30 points more frequent
_MIN_UNQUALIFIED_FRACTION = 0.95  # a less frequent category is qualified by "mostly"

# Each key is a lower bound, as a multiple of the mean value or usage of all customers.
_ACTION_BY_VALUE = frozendict(
    {
        2: "Keep them: personal service, and a call when activity drops.",
        1.25: "Develop them with tailored offers.",
        0.6: "Standard service and offers.",
        -np.inf: "Serve at low cost, with occasional mass promotions.",
    }
)
_HEAVY_USAGE = 1.5
_NAME_BY_USAGE = frozendict(
    {_HEAVY_USAGE: "heavy on {}", 0.6: "moderate, mostly {}", -np.inf: "light, mostly {}"}
)
_VALUE_LEVELS = (
    ["medium"],
    ["low", "high"],
    ["low", "medium", "high"],
    ["lowest", "low", "high", "highest"],
    ["lowest", "low", "medium", "high", "highest"],
)
STATUS_ACTIONS = frozendict(
    {
        "new": {
            "high": "Welcome them personally, and follow up on the first order.",
            "other": "Give them a reason to buy again soon.",
        },
        "active": {
            "high": "Reward them, and offer what they do not buy yet.",
            "other": "Invite them to buy more often or more at a time.",
        },
        "at risk": {
            "high": "Contact them now, the highest value at risk first.",
            "other": "Send a reminder with a standard offer.",
        },
        "lapsed": {
            "high": "Ask why they stopped, and make a win-back offer.",
            "other": "Send one low-cost offer at most.",
        },
    }
)


class _Trait(NamedTuple):
    """A column on which a segment differs from all customers."""

    effect_size: float
    label: str
    description: str


def tabulate_segments(
    labels: ArrayLike, value: pd.Series | None, names: Sequence[str], traits: Sequence[str]
) -> pd.DataFrame:
    """Return each segment's name, size, value and recommended action, indexed from 1.

    `labels` has each customer's segment from 0, or -1 for none. `names` and `traits` (descriptions)
    have one string per segment. Duplicate names get the segment's number.

    The columns are `name`, `customers`, `customers, %`, `total value`, `value, %`, `traits` and
    `action`. Without a positive total `value`, the two value columns are absent and `action` is
    empty. `value` is matched to `labels` by position. The action is marketing advice, chosen by the
    ratio of the segment's typical value to the overall mean.
    """
    numbers = np.asarray(labels) + 1
    table = pd.DataFrame({"name": names}, pd.RangeIndex(1, len(names) + 1, name="segment"))
    is_ambiguous = table["name"].duplicated(keep=False)
    table["name"] = table["name"].mask(is_ambiguous, table["name"] + table.index.map(" #{}".format))
    table["customers"] = np.bincount(numbers, minlength=len(names) + 1)[1:]
    table["customers, %"] = 100 * table["customers"] / len(numbers)
    if value is None or not value.sum() > 0:
        return table.assign(traits=traits, action="")

    table["total value"] = value.groupby(numbers).sum().reindex(table.index, fill_value=0)
    table["value, %"] = 100 * table["total value"] / value.sum()

    capped = value.clip(0, value[value > 0].quantile(_CAP_QUANTILE, interpolation="lower"))
    statistic = "median" if value.median() > 0 else "mean"  # most customers may pay nothing
    multiples = (
        capped.groupby(numbers).agg(statistic).reindex(table.index).fillna(0) / capped.mean()
    )
    actions = [_look_up_range(_ACTION_BY_VALUE, multiple) for multiple in multiples]
    return table.assign(traits=traits, action=actions)


def describe_segments(
    features: pd.DataFrame, labels: ArrayLike, value: pd.Series | None = None
) -> pd.DataFrame:
    """Return a table of each segment's name, size, total `value` and recommended action.

    A segment is named by up to three `features` that distinguish it most, or else "typical".
    `value` is a monetary value per customer, without which the action (marketing advice) is empty.

    Examples
    --------
    >>> ages = pd.DataFrame({"age": [20, 22, 24, 60, 62, 64]})
    >>> describe_segments(ages, [0, 0, 0, 1, 1, 1]).name.tolist()
    ['low age (22)', 'high age (62)']
    """
    labels = np.asarray(labels)
    traits = _select_traits(features, labels, labels.max() + 1)
    trait_labels = [[trait.label for trait in segment] for segment in traits]
    short_names = pd.Series([", ".join(parts[:2]) or "typical" for parts in trait_labels])
    long_names = [", ".join(parts) or "typical" for parts in trait_labels]
    names = short_names.mask(short_names.duplicated(keep=False), long_names)
    descriptions = ["; ".join(trait.description for trait in segment) for segment in traits]
    return tabulate_segments(labels, value, list(names), descriptions)


def describe_tiers(
    features: pd.DataFrame, labels: ArrayLike, value: pd.Series, thresholds: np.ndarray
) -> pd.DataFrame:
    """Return a table of each tier's name, size, total `value` and recommended action.

    Tiers are the ranges of `value` between `thresholds`. Each is described by the `features` that
    distinguish it most, and its action depends on its rank.
    """
    edges = [f"{threshold:,.10g}" for threshold in thresholds]
    names = [
        f"low: {value.name} up to {edges[0]}",
        *(f"middle: {value.name} {low} to {high}" for low, high in pairwise(edges)),
        f"high: {value.name} above {edges[-1]}",
    ]
    labels = np.asarray(labels)
    descriptions = []
    for label, traits in enumerate(_select_traits(features, labels, len(names))):
        median = f"Median {value.name} {format_number(value[labels == label].median())}"
        descriptions.append("; ".join([median, *(trait.description for trait in traits)]))

    retain, develop, maintain, reduce_cost = _ACTION_BY_VALUE.values()
    actions = [maintain] * len(names)
    actions[-2:] = develop, retain
    actions[0] = reduce_cost
    return tabulate_segments(labels, value, names, descriptions).assign(action=actions)


def describe_value_segments(
    labels: ArrayLike, revenue: pd.Series, thresholds: list[float], quantity: str
) -> pd.DataFrame:
    """Return a table of each segment's name, size, total `revenue` and recommended action.

    Segments are ranges between `thresholds` of the variable whose name is `quantity`.

    Names and actions depend only on a segment's rank. Beyond five segments, the names have letters,
    of which A is the highest.
    """
    n_segments = len(thresholds) + 1
    if n_segments <= len(_VALUE_LEVELS):
        names = [f"{level} value" for level in _VALUE_LEVELS[n_segments - 1]]
    else:
        names = [f"value band {letter}" for letter in reversed(ascii_uppercase[:n_segments])]
    edges = [f"{edge:,.10g}" for edge in [0, *thresholds]]
    ranges = [f"{low} to under {high}" for low, high in pairwise(edges)] + [f"{edges[-1]} or more"]
    traits = [f"{quantity.capitalize()}: {text}" for text in ranges]

    keep, develop, standard, low_cost = _ACTION_BY_VALUE.values()
    ranks = np.arange(n_segments) - (n_segments - 1) / 2
    actions = np.select(
        [ranks < 0, ranks == 0, ranks < ranks[-1]], [low_cost, standard, develop], keep
    )
    return tabulate_segments(labels, revenue, names, traits).assign(action=actions)


def describe_usage(
    usage: pd.DataFrame, mean_usage: pd.Series, labels: ArrayLike, value: pd.Series
) -> pd.DataFrame:
    """Return a table of each segment's name, size, total `value` and recommended action.

    `usage` has a column per service. A segment is named by the services with the highest ratio of
    its median to `mean_usage`, as in "heavy on SMS".
    """
    overall = usage.median()
    names = []
    descriptions = []
    offers = []
    for _, medians in usage.groupby(np.asarray(labels)).median().iterrows():
        lifts = (medians / mean_usage).round(9)
        lifts = lifts[lifts > 0].nlargest(_MAX_TRAITS)
        if lifts.empty:
            names.append("little or no usage")
        else:
            # The second service is named only if it is used about as heavily as the first.
            services = " and ".join(map(_shorten_name, lifts[lifts >= lifts.max() / 2].index[:2]))
            names.append(_look_up_range(_NAME_BY_USAGE, lifts.max()).format(services))
        is_heavy = lifts.max() >= _HEAVY_USAGE
        offers.append(f" Base offers on {_shorten_name(lifts.index[0])}." if is_heavy else "")
        parts = [_describe_median(name, medians[name], overall[name]) for name in lifts.index]
        descriptions.append("; ".join(parts))

    table = tabulate_segments(labels, value, names, descriptions)
    return table.assign(action=(table["action"] + offers).str.strip())


def format_segment_labels(segments: pd.DataFrame) -> pd.Series:
    """Return labels for figures, such as "#2 low value"."""
    return segments.index.map("#{} ".format) + segments["name"]


def _select_traits(
    features: pd.DataFrame, labels: np.ndarray, segment_count: int
) -> list[list[_Trait]]:
    """Return up to three features per segment on which it differs most from all customers.

    They are in descending order of effect size, and each has a label and a description. The effect
    must be at least 0.15: a median 15 percentiles off center, or a category 30 points more
    frequent.
    """

    def compare_segments(column: pd.Series) -> list[tuple[int, _Trait]]:
        """Return (segment, effect size and description) where a segment differs in `column`.

        Medians are compared if it is numeric with over two values, and otherwise majority
        categories.
        """
        is_numeric = column.dtype.kind in "iuf" and column.nunique() > 2
        compare = _compare_medians if is_numeric else _compare_modes
        return list(compare(column, labels))

    comparisons = map_in_threads(compare_segments, (column for _, column in features.items()))
    traits: list[list[_Trait]] = [[] for _ in range(segment_count)]
    for label, trait in chain.from_iterable(comparisons):
        if label >= 0 and trait.effect_size >= _MIN_EFFECT_SIZE:
            traits[label].append(trait)
    return [sorted(segment, reverse=True)[:_MAX_TRAITS] for segment in traits]


def _compare_medians(column: pd.Series, labels: np.ndarray) -> Iterator[tuple[int, _Trait]]:
    """Yield (segment, comparison) for each segment whose median is not the overall median.

    The effect size is the distance from 0.5 of that median's quantile rank in `column`.
    """
    values = column.dropna().to_numpy(float)
    overall = np.median(values)
    name = _UNIT_SUFFIX.sub("", _shorten_name(column.name))
    for label, median in column.groupby(labels).median().dropna().items():
        if median != overall:
            effect_size = abs(np.sign(values - median).mean()) / 2
            level = f"{'high' if median > overall else 'low'} {name} ({format_number(median)})"
            yield label, _Trait(effect_size, level, _describe_median(column.name, median, overall))


def _compare_modes(column: pd.Series, labels: np.ndarray) -> Iterator[tuple[int, _Trait]]:
    """Yield (segment, comparison) for each segment in which one category has a majority.

    The effect size is half the difference between its frequency there and in all of `column`.
    """
    overall = column.value_counts(normalize=True)
    fractions = column.groupby(labels).value_counts(normalize=True)
    for (label, category), fraction in fractions[fractions > 0.5].items():
        text = f"{category:g}" if column.dtype.kind == "f" else category
        condition = f"{_shorten_name(column.name)} = {text}"
        description = f"{condition}: {fraction:.0%} (overall {overall.loc[category]:.0%})"
        if fraction < _MIN_UNQUALIFIED_FRACTION:
            condition = f"mostly {condition}"
        yield label, _Trait((fraction - overall.loc[category]) / 2, condition, description)


def _describe_median(name: object, median: float, overall: float) -> str:
    """Return text such as "age: 22 (overall 41)"."""
    return f"{_shorten_name(name)}: {format_number(median)} (overall {format_number(overall)})"


def _look_up_range(text_by_lower_bound: frozendict[float, str], number: float) -> str:
    """Return the text of the first key, in mapping order, that is at most `number`."""
    return next(text for bound, text in text_by_lower_bound.items() if number >= bound)


def _shorten_name(name: object) -> str:
    """Return a column name, cut to 48 characters and an ellipsis if it is longer."""
    text = str(name)
    return text if len(text) <= _MAX_COLUMN_NAME_LENGTH else f"{text[:_MAX_COLUMN_NAME_LENGTH]}…"
