"""The railway paper's indicators, and their encoding under each of its readings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline

from seglib.methods.constraints import IntegerAboveOne
from seglib.methods.estimator import Encoder
from seglib.methods.inputs import resolve_columns, validate_fit_input, validate_predict_input
from seglib.methods.outliers.published import apply_concept_hierarchy
from seglib.methods.quantile_bins import compute_quantile_edges
from seglib.methods.scaling import Scaling

SHIPMENTS = "shipments a year"  # the only indicator that the text discretizes
STANDARDIZING_CODINGS = ("normalized", "standardised")

# The names that `TransactionFeatures` gives the indicators. It always computes the first three.
_REQUIRED_INDICATORS = ("relationship months", "monthly charge", SHIPMENTS)
_OPTIONAL_INDICATORS = ("add-on revenue", "volume a year", "influence", "active months")


def select_indicators(features: pd.DataFrame) -> pd.DataFrame:
    """Return as floats the customer features that the replicated railway freight paper clusters.

    They are "relationship months", "monthly charge" and "shipments a year", and up to four optional
    ones. If one of those three is absent, all columns are returned.
    """
    if set(_REQUIRED_INDICATORS) <= set(features):
        features = features.filter(_REQUIRED_INDICATORS + _OPTIONAL_INDICATORS)
    return features.astype(float)


def choose_bin_edges(
    indicators: pd.DataFrame, coding: str, n_levels: int
) -> dict[str, list[float]]:
    """Return the edges of up to `n_levels` quantile bins, for each feature to be discretized.

    `coding` selects these columns of `indicators`: all for "levels", none for "standardised", and
    otherwise only "shipments a year".
    """
    names = {"levels": list(indicators), "standardised": []}.get(coding, [SHIPMENTS])
    return {
        name: compute_quantile_edges(column.to_numpy(), n_levels)
        for name, column in indicators.filter(names).items()
    }


@dataclass(repr=False, eq=False)
class IndicatorEncoder(Encoder):
    """Select the railway paper's indicators, impute their medians, and encode them.

    Parameters
    ----------
    coding : {"shipments", "normalized", "levels", "standardised"}
        "shipments" discretizes the column "shipments a year", if there is one, and "normalized"
        then standardizes all columns. "levels" discretizes all, and "standardised" standardizes
        all.
    n_levels : int
        The number of equal-frequency levels of a discretized column.
    cuts : dict, optional
        Increasing bin edges by column. These columns are discretized under any `coding`.

    Attributes
    ----------
    medians_ : Series
        The value that is imputed in each indicator.
    cuts_ : dict
        The bin edges of each discretized indicator.
    scaling_ : Scaling or None
        The standardization, if `coding` has one.

    Examples
    --------
    >>> X = pd.DataFrame({"shipments a year": [1, 5, 70], "charge": [20, None, 900]})
    >>> IndicatorEncoder().fit_transform(X).to_numpy(int).tolist()
    [[1, 20], [2, 460], [3, 900]]
    """

    coding: Literal["shipments", "normalized", "levels", "standardised"] = "shipments"
    n_levels: IntegerAboveOne = 3
    cuts: Mapping[str, Sequence[float]] | None = None

    _input_tags: ClassVar = ("allow_nan",)

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Select the features to cluster, and learn their medians, bin edges and standardization.

        The medians are for imputation. The parameter `coding` determines which features get
        quantile bins, and whether all are then standardized. `y` is ignored.
        """
        indicators = select_indicators(validate_fit_input(self, X))
        self.medians_ = indicators.median()
        indicators = indicators.fillna(self.medians_)

        self.cuts_ = choose_bin_edges(indicators, self.coding, self.n_levels)
        cuts = self.cuts or {}
        names = resolve_columns("cuts", cuts, indicators)
        self.cuts_ |= zip(names, map(sorted, cuts.values()), strict=True)

        self.scaling_ = None
        if self.coding in STANDARDIZING_CODINGS:
            self.scaling_ = Scaling.standard(apply_concept_hierarchy(indicators, self.cuts_))
        return self

    def transform(self, X: ArrayLike) -> pd.DataFrame:
        """Return the features selected in `fit`, median-imputed, binned and scaled as fitted."""
        indicators = validate_predict_input(self, X, list(self.medians_.index)).astype(float)
        encoded = apply_concept_hierarchy(indicators.fillna(self.medians_), self.cuts_)
        return self.scaling_.transform(encoded) if self.scaling_ else encoded


class ClusteringPipeline(Pipeline):
    """Pipeline that exposes the fitted attributes of its last step, such as `labels_`."""

    def __getattr__(self, name: str) -> Any:
        """Return a fitted attribute of the last step, such as `labels_`."""
        if name.endswith("_") and not name.startswith("_"):
            return getattr(self[-1], name)
        raise AttributeError(f"The pipeline has no attribute {name!r}; its steps may have it.")
