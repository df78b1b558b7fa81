"""Detecting drift: comparing the distribution of scored features with that in training.

Every comparison is one between two proportions, such as the fraction of values that are missing
or that are below a training decile. Its effect size is Cohen's h, the difference of their arcsine
transforms, whose standard error is sqrt(1/n + 1/m) for any proportion.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import NonNegativeInt

from seglib.methods.estimator import Schema

_EDGE_DIGITS = 3  # Significant digits of a bin edge, so that it is not one customer's value
_MIN_Z_SCORE = 4.5  # Two-sided p < 0.00001, since a model makes up to hundreds of comparisons
_MODERATE_EFFECT = 0.25  # A normal distribution that is shifted by 0.3 standard deviations
_GROSS_EFFECT = 1.0  # A shift by 1.3 standard deviations, or missing values going from 0 to 23%
_GROSS_UNKNOWN_EFFECT = 0.5  # Unknown categories going from 0 to 6%
_MIN_GROSS_CUSTOMERS = 30  # Fewer customers may be hand-picked, so they only get a warning


class Shift(NamedTuple):
    """A significant difference between the scored and the training data."""

    is_gross: bool
    effect_size: float
    description: str


class Histogram(Schema):
    """The training distribution of one feature.

    `counts` starts with the missing values. For a numeric feature, the zeros follow, then the other
    values in the bins between `edges`. For a categorical one, `edges` is None, and the values that
    are not in the model's categories follow, then each category.
    """

    edges: list[float] | None
    counts: list[NonNegativeInt]

    @classmethod
    def from_column(cls, column: pd.Series, categories: Sequence[str] | None) -> Self:
        """Count a training column's values per bin, as the reference for drift detection.

        The bins are `categories` or, if that is None, lie between the rounded deciles of the
        nonzero values. Missing values, and zeros or unknown categories, have separate bins.
        """
        edges = None
        if categories is None:
            values = column.to_numpy(float, na_value=0)
            values = np.sort(values[values != 0])  # Faster than np.quantile's nine partitions
            deciles = values[np.arange(1, 10) * len(values) // 10] if len(values) else []
            edges = sorted({float(f"{decile:.{_EDGE_DIGITS}g}") for decile in deciles})
        return cls(edges=edges, counts=count_bins(column, edges, categories).tolist())

    def find_shift(
        self, counts: np.ndarray, categories: Sequence[str] | None, allows_missing: bool
    ) -> Shift | None:
        """Return the most severe significant drift of the bin `counts` from training, or None.

        A proportion has drifted if its effect size, Cohen's h, exceeds both 0.25 and 4.5 standard
        errors. `categories` names a categorical feature's bins. `allows_missing` ignores the rate
        of missing values.
        """
        both = np.array([self.counts, counts])
        shifts = []
        for subject, matches, totals, gross_effect in self._list_proportions(both, categories):
            if not totals.all() or (allows_missing and subject == "values are missing"):
                continue
            before, after = matches / totals
            effect = 2 * abs(np.arcsin(np.sqrt(after)) - np.arcsin(np.sqrt(before)))
            if effect > max(_MODERATE_EFFECT, _MIN_Z_SCORE * np.sqrt(np.sum(1 / totals))):
                is_gross = effect > gross_effect and counts.sum() >= _MIN_GROSS_CUSTOMERS
                description = f"{after:.0%} of its {subject}, against {before:.0%} in training"
                shifts.append(Shift(is_gross, effect, description))
        return max(shifts, default=None)

    def _list_proportions(
        self, counts: np.ndarray, categories: Sequence[str] | None
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray, float]]:
        """Yield the proportions to test for drift, as (text, numerators, denominators, threshold).

        The text is a phrase such as "values are missing". An effect size above the threshold is
        severe.

        `counts` has one row for the training data and one for the scored data.
        """
        missing, special, *bins = counts.T
        totals = counts.sum(axis=1)
        present = totals - missing
        training_rate, scored_rate = missing / totals
        if scored_rate > training_rate:  # An empty column is gross, however sparse it was
            yield "values are missing", missing, totals, _GROSS_EFFECT if present[1] else 0
        else:
            yield "values are missing", missing, totals, np.inf

        if self.edges is None:
            yield "values are unknown categories", special, present, _GROSS_UNKNOWN_EFFECT
            for category, matches in zip(categories or (), bins, strict=False):
                yield f"values are {category!r}", matches, present, np.inf
            return
        yield "values are zero", special, present, _GROSS_EFFECT
        nonzero = present - special
        for edge, below in zip(self.edges, np.cumsum(bins, axis=0), strict=False):
            yield f"nonzero values are above {edge:,g}", nonzero - below, nonzero, _GROSS_EFFECT


class Profile(Schema):
    """Aggregates of the training customers: a histogram per feature, and the predictions."""

    features: dict[str, Histogram]
    predictions: dict[str, NonNegativeInt]


def count_bins(
    column: pd.Series, edges: Sequence[float] | None, categories: Sequence[str] | None
) -> np.ndarray:
    """Count the values of `column` per bin, starting with the missing ones.

    With `edges`, the zeros follow, then the other values by interval. Otherwise the unknown
    categories follow, then each of `categories`.
    """
    present_count = column.count()
    if edges is None:
        counts = column.value_counts().reindex(categories or [], fill_value=0).to_numpy()
    else:
        values = column.to_numpy(float, na_value=0)
        values = values[values != 0]
        cumulative = [np.count_nonzero(values <= edge) for edge in edges]
        counts = np.diff([0, *cumulative, len(values)])
    return np.r_[len(column) - present_count, present_count - counts.sum(), counts]


def count_predictions(predictions: pd.DataFrame) -> dict[str, int]:
    """Return the number of customers per segment or predicted class, keyed as in "segment 2"."""
    name = "segment" if "segment" in predictions else "prediction"
    counts = predictions[name].value_counts().sort_index()
    return {f"{name} {label}": count for label, count in counts.items()}
