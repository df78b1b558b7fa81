"""`SpendSegments`: the spend forecast as an estimator over a table of transactions."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from seglib.analyses.segments import segment_customers
from seglib.data.reading.table import TableLike
from seglib.errors import InputError
from seglib.methods.estimator import Estimator
from seglib.model import Model


@dataclass(repr=False, eq=False)
class SpendSegments(Estimator):
    """Segment customers by their forecast spend, from a table of transactions.

    Parameters
    ----------
    n_clusters : int
        The number of segments. There are fewer if one would have under three customers.
    horizon : int, optional
        The days to forecast. By default a third of the period, and at most 365.
    thresholds : list of float, optional
        The expected spend at which each higher segment starts. It replaces `n_clusters`.
    as_of : str, optional
        The last date that `fit` uses, such as "2024-12-31".
    id_column, date_column, amount_column : str, optional
        The columns of the customer, the date and the amount. Common names are inferred.

    Attributes
    ----------
    labels_ : ndarray of shape (n_customers,)
        The segment of each customer from 0, in order of first appearance.
    thresholds_ : list of float
        The given or the fitted thresholds.
    backtest_ : DataFrame
        The same procedure without the last horizon, or the last quarter of the period if that is
        shorter. For at most 20,000 customers, it has their `segment` and `expected spend` then, and
        their `later spend`.
    fallback_ : {None, "too short", "no better than chance"}
        Why only the base model is used: the log has under 90 days or 20 repurchasers, or the
        segments did not differ in later spend (F test at 1%, and an R² of 1%).
    model_ : Model
        The fitted model, which `model_.save(path)` writes for `seglib score`.

    Notes
    -----
    1. Base model. Pareto/NBD forecasts the days with a purchase, and Gamma-Gamma the amount per
       day. It is a mixture of new customers and those who predate the table. If most purchases
       fall on common billing dates, the period is extended by half a cycle at each end.
    2. Correction. Three ridge regressions, for purchases, spend and repurchase, fit the base
       model's errors on the last horizon, from recency and exponentially weighted rates. They apply
       at half strength, rising to full strength for a large correction, such as subscriptions need,
       and shrink to nothing if sampling error explains them.
    3. Interval. Spend is 0 without a repurchase, and otherwise log-normal. Both ends of the 80%
       interval are 0 if the probability of a repurchase is under 0.1.
    4. Thresholds. One-dimensional K-means on a saturating function of expected spend, rounded to
       three digits. `thresholds` changes no forecast.
    5. Backtest. Steps 1 to 4 are repeated without the last horizon.

    Step 1 uses a stratified sample of at most 3,000 customers, and the other steps one of 20,000. A
    customer whose mean amount is 100 times the median or more is scored, but not used for fitting.

    A customer's status is "lapsed" if recency exceeds both 4 purchase intervals and 90 days, and
    "at risk" if it exceeds 2 intervals and 30 days. The interval is the customer's mean, shrunk
    toward the typical one if it is shorter. Otherwise the status is "new" if the first purchase is
    within 90 days and within the last quarter of the training period, or else "active".

    docs/forecast.md has the output columns, the accuracy on public and simulated data, and the
    limits.

    Examples
    --------
    >>> from seglib.data.simulate import waybills
    >>> orders, _ = waybills(seed=0, scale=0.1)
    >>> list(SpendSegments(3).fit(orders).place(orders))[:3]
    ['segment', 'segment name', 'outlier']
    """

    n_clusters: int = 5
    horizon: int | None = None
    thresholds: list[float] | None = None
    as_of: str | None = None
    id_column: str | None = None
    date_column: str | None = None
    amount_column: str | None = None

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Fit the forecast on `X`, a pandas, polars or Arrow table of transactions, or a path."""
        result = segment_customers(X, **self.get_params())
        if result.dataset.transactions is None or not result.model:
            raise InputError("SpendSegments needs dated transactions. Set `date_column`.")
        self.model_ = result.model
        self.labels_ = result.labels.to_numpy()
        self.thresholds_ = result.estimator.thresholds_
        self.backtest_ = result.estimator.backtest_
        self.fallback_ = result.estimator.fallback_
        return self

    def place(self, X: TableLike, **options: Any) -> pd.DataFrame:
        """Predict each customer's segment, expected spend and status from the transactions `X`.

        The result is indexed by customer id.

        `options` are those of `Model.predict`.
        """
        check_is_fitted(self)
        customers = self.model_.predict(X, **options)
        return customers.set_index(customers.columns[0])

    def predict(self, X: TableLike, **options: Any) -> pd.Series:
        """Return each customer's segment from 0, or -1 without a purchase, indexed by id."""
        return self.place(X, **options)["segment"].fillna(0).astype(int) - 1

    def to_dict(self) -> dict[str, Any]:
        """Return the parameters and the fitted model as JSON values."""
        check_is_fitted(self)
        return {"parameters": self.get_params(), "model": json.loads(self.model_.to_json())}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """Restore an estimator that can predict from the output of `to_dict`."""
        estimator = cls(**saved["parameters"])
        estimator.model_ = Model.from_json(json.dumps(saved["model"]))
        return estimator
