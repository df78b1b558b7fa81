"""Scoring with the spend forecast that is stored in a model.json of format 2."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Never

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat
from scipy.special import expit

from seglib.methods.estimator import EstimatorState, SerializableEstimator
from seglib.methods.forecast.forecaster import Thresholds
from seglib.methods.forecast.transactions import HISTORY_COLUMNS

# Of the seven features, of the missed orders, and of a constant.
_Weights = Annotated[list[float], Field(min_length=9, max_length=9)]


@dataclass(repr=False, eq=False)
class SpendSegments(SerializableEstimator):
    """Two regressions on log features. The format fixes its name and constants."""

    n_clusters: int = 5

    columns_used = HISTORY_COLUMNS[:7]
    _state_attributes: ClassVar = ("unit", "returns", "spends", "cuts", "outlier_spend")

    class State(EstimatorState):
        unit: PositiveFloat
        returns: _Weights | None
        spends: _Weights | None
        cuts: Thresholds
        outlier_spend: float

    @property
    def n_segments(self) -> int:
        """The number of spend segments."""
        return len(self.cuts_) + 1

    def fit(self, X: object, y: object = None) -> Never:
        """Raise a TypeError: this model is loaded from an old model.json, and can only predict."""
        raise TypeError("A format 2 forecast can only predict. Fit seglib.SpendSegments instead.")

    def place(self, X: pd.DataFrame) -> pd.DataFrame:
        """Predict each customer's spend segment, from 1, with a model.json of format version 2.

        `X` has their purchase history features. The result also has recency, frequency, past spend
        and `outlier` (past spend above a saved limit). If the model has regressions, it also has
        the repurchase probability and the expected spend.
        """
        history = X[self.columns_used].fillna(0)
        missed_orders = history["recency"] * history["frequency"] / (history["tenure"] + 7)
        scales = [7, 1, self.unit_, 7, 0.1, self.unit_, self.unit_, 1]
        logs = np.log1p(np.c_[history, missed_orders] / scales)

        customers = history[["recency", "frequency"]].astype(int).join(history["spend"])
        scores = logs @ [-1, 0, 0, 0, 1, 1, 0, 0] - history["recency"] / 90
        if self.returns_ and self.spends_:
            logs = np.c_[logs, np.ones(len(logs))]
            repurchase = expit(logs @ self.returns_)
            log_spend = logs @ self.spends_
            scores = repurchase * log_spend
            expected = repurchase * self.unit_ * np.expm1(log_spend).clip(0)
            customers["chance of return"] = repurchase.round(3)
            customers["expected spend"] = expected.round(2)
        customers.insert(0, "outlier", history["spend"] > self.outlier_spend_)
        customers.insert(0, "segment", np.searchsorted(self.cuts_, scores.round(4)) + 1)
        return customers
