"""Value segments and customer status from the spend forecast, with a backtest."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np
import pandas as pd
from pydantic import AfterValidator, NonNegativeInt, PositiveFloat
from scipy.special import betainc

from seglib.methods.constraints import PositiveInteger
from seglib.methods.estimator import EstimatorState, SerializableEstimator
from seglib.methods.forecast.base_model import round_significant
from seglib.methods.forecast.billing import BillingCycle
from seglib.methods.forecast.evaluation import compute_segment_r2, predict_baselines
from seglib.methods.forecast.spend_model import MIN_REPURCHASERS, SpendModel
from seglib.methods.forecast.transactions import YEAR_DAYS, Transactions, sample_customers
from seglib.methods.inputs import validate_fit_input
from seglib.methods.scaling import winsorize

STATUSES = ["new", "active", "at risk", "lapsed"]

_MAX_CUSTOMERS = 20_000  # For the regressions, the thresholds and the backtest
_MIN_DAYS = 90  # A shorter period gets the base model, and no advice
_MIN_SEGMENT_SIZE = 3
_SATURATION_PURCHASES = 3  # In median purchases; from 1 to 3, the segments predict equally well
_MIN_R2 = 0.01  # Segments that explain less do not differ in practice, whatever the p-value
_SIGNIFICANCE_LEVEL = 0.01
_MAX_NEW_DAYS = 90
# A status needs a recency above this many of the customer's intervals, and above this many days.
# A Poisson buyer who is still active exceeds 2 intervals 14% of the time, and 4 intervals 2%.
_STATUS_LIMITS = frozendict({"at risk": (2, 30), "lapsed": (4, 90)})


def _check_increasing(thresholds: list[float]) -> list[float]:
    """Return `thresholds`, or raise a ValueError unless they are strictly increasing."""
    if thresholds != sorted(set(thresholds)):
        raise ValueError(f"thresholds must be strictly increasing, but are {thresholds}")
    return thresholds


Thresholds = Annotated[list[float], AfterValidator(_check_increasing)]


@dataclass(repr=False, eq=False)
class SpendForecaster(SerializableEstimator):
    """Forecast each customer's spend, and segment by it. `SpendSegments` is its public interface.

    The parameters, `backtest_` and `fallback_` are described there. For a log without amounts,
    spend is the number of purchases.
    """

    n_clusters: PositiveInteger = 5
    horizon: PositiveInteger | None = None
    thresholds: list[float] | None = None

    _state_attributes: ClassVar = (
        "model",
        "billing_cycle",
        "thresholds",
        "typical_interval",
        "new_days",
        "outlier_spend",
    )

    class State(EstimatorState):
        model: SpendModel
        billing_cycle: BillingCycle
        thresholds: Thresholds
        typical_interval: PositiveFloat
        new_days: NonNegativeInt
        outlier_spend: float

    @property
    def n_segments(self) -> int:
        """The number of spend segments, which is below `n_clusters` if one would be too small."""
        return len(self.thresholds_) + 1

    @property
    def columns_used(self) -> list[str]:
        """The features to monitor for data drift: only the mean order value.

        The other features depend on how many days the data covers.
        """
        return ["order value"]

    def fit(self, X: Transactions, y: object = None) -> Self:
        """Backtest on the last days of `X`, then fit the spend forecast and segments on all days.

        At most 20,000 customers are used. The default horizon is a third of the period, up to a
        year, in whole billing cycles if there are any. The forecast is the Pareto/NBD purchase
        model, corrected by regressions. They are omitted, and `fallback_` says why, if the data
        covers under 90 days, under 20 customers bought in the holdout, or the segments do not
        differ significantly in held-out spend.
        """
        cycle = BillingCycle.fit(X)
        X = cycle.pad_period(X)
        horizon = self.horizon or cycle.round_days(min(max(1, X.n_days // 3), YEAR_DAYS))
        history = sample_customers(X.summarize_purchases(horizon), _MAX_CUSTOMERS)
        validate_fit_input(self, history[self.columns_used])
        X = X.select_rows(np.isin(X.customer, history.index, kind="table"))

        self.billing_cycle_ = cycle
        self.holdout_days_ = cycle.round_days(min(horizon, X.n_days // 4))
        is_long = X.n_days >= _MIN_DAYS
        n_segments = len(self.thresholds) + 1 if self.thresholds else self.n_clusters
        self.backtest_ = run_backtest(X, self.holdout_days_, n_segments, is_long)
        self.fallback_ = _find_fallback_reason(self.backtest_) if is_long else "too short"
        self._fit_segments(X, history, horizon, use_correction=not self.fallback_)
        return self

    def place(self, X: Transactions) -> pd.DataFrame:
        """Predict each buyer's segment, future spend and status (new, active, at risk or lapsed).

        The frame has a row per customer, and segments are bins of expected spend, numbered from 1.
        It also has recency, frequency, past spend, an outlier mask, the repurchase probability, the
        expected purchases, an 80% interval for spend, the expected spend lost to churn (`value at
        risk`), and the segment as of one forecast horizon earlier. For data without amounts,
        purchase counts replace spend.
        """
        horizon = self.model_.horizon
        X = self.billing_cycle_.pad_period(X)
        history = X.summarize_purchases(horizon)
        forecast = self.model_.predict(history)
        earlier = self.model_.predict(X.drop_last_days(horizon).summarize_purchases(horizon))
        repurchase = forecast["repurchase"]
        columns = {
            "segment": self._assign_segments(forecast),
            "outlier": history["spend"] > self.outlier_spend_,
            "recency": history["recency"] - self.billing_cycle_.padding,
            "frequency": X.sum_by_customer(X.is_order).astype(int),
            "spend": history["spend"],
            "chance of return": repurchase.round(3),
            # Rounded down, so that it is on the same side of each threshold as the exact value.
            "expected spend": np.floor(100 * forecast["spend"]) / 100,
            "spend low": forecast["low"].round(2),
            "spend high": forecast["high"].round(2),
            "expected purchases": forecast["purchases"].round(3),
            "value at risk": (forecast["spend"] * (1 / repurchase - 1)).round(2),
            "status": self._assign_statuses(history),
            "previous segment": self._assign_segments(earlier).astype("Int64"),
        }
        customers = pd.DataFrame(columns, history.index)
        if X.has_amounts:
            return customers
        customers = customers.drop(columns=["spend", "expected purchases"])
        return customers.rename(columns=lambda name: name.replace("spend", "purchases"))

    def _fit_segments(
        self, transactions: Transactions, history: pd.DataFrame, horizon: int, use_correction: bool
    ) -> None:
        """Fit the spend forecast, and the thresholds on forecast spend that separate the segments.

        `history` summarizes each customer's purchases, and `horizon` is the forecast length in
        days. `use_correction` adds regressions that correct the Pareto/NBD purchase model's errors.
        The parameter `thresholds`, if set, replaces the fitted thresholds.

        Also sets `typical_interval_` (repeat buyers' mean days between purchases), `new_days_` (the
        maximum tenure of a "new" customer) and `outlier_spend_` (an upper fence on past spend).
        """
        model = SpendModel.fit_base(history, horizon, transactions.has_amounts)
        self.model_ = model.fit_correction(transactions, history) if use_correction else model
        self.thresholds_ = self.thresholds or _find_thresholds(
            self.model_.predict(model.drop_outliers(history))["spend"], model.unit, self.n_clusters
        )

        repeat_buyers = history[history["frequency"] > 1]
        intervals = (repeat_buyers["tenure"] - repeat_buyers["recency"]) / (
            repeat_buyers["frequency"] - 1
        )
        typical_interval = intervals.mean() if len(intervals) else transactions.n_days
        self.typical_interval_ = round_significant(typical_interval, 3)
        # Early in the log, a first purchase may be a long-standing customer's.
        self.new_days_ = min(_MAX_NEW_DAYS, transactions.n_days // 4)

        # Tukey's far-out fence, on a logarithmic scale.
        lower, upper = np.log1p(100 * history["spend"] / model.unit).quantile([0.25, 0.75])
        fence = model.unit / 100 * np.exp(upper + 3 * max(upper - lower, 0.5))
        self.outlier_spend_ = round_significant(fence, 3)

    def _assign_segments(self, forecast: pd.DataFrame) -> pd.Series:
        """Return each customer's segment, numbered from 1, by binning the forecast `spend`."""
        segments = np.searchsorted(self.thresholds_, forecast["spend"], side="right") + 1
        return pd.Series(segments, forecast.index)

    def _assign_statuses(self, history: pd.DataFrame) -> pd.Series:
        """Label each customer with the first of these four statuses that applies.

        "lapsed": the time since the last purchase exceeds both 90 days and 4 of the customer's mean
        intervals between purchases. "at risk": it exceeds both 30 days and 2 intervals. "new": the
        first purchase is at most `new_days_` old (90, or a quarter of the training period if that
        is less). "active": all others.

        A mean interval below the population's, `typical_interval_`, is shrunk towards it, as by one
        more observation. A customer with one purchase gets the population's interval.
        """
        span = history["tenure"] - history["recency"]
        shrunk = (span + self.typical_interval_) / history["frequency"]
        interval = np.fmax(shrunk, span / (history["frequency"] - 1))
        statuses = pd.Series("active", history.index, pd.CategoricalDtype(STATUSES))
        statuses[history["tenure"] <= self.new_days_] = "new"
        for status, (n_intervals, n_days) in _STATUS_LIMITS.items():
            statuses[history["recency"] > np.maximum(n_intervals * interval, n_days)] = status
        return statuses

    def _dump_state(self) -> dict[str, object]:
        """Return the fields to save as JSON, including the spend model and segment thresholds."""
        return super()._dump_state() | {
            "model": self.model_.model_dump(),
            "billing_cycle": self.billing_cycle_.model_dump(),
        }


def run_backtest(
    transactions: Transactions, holdout_days: int, n_clusters: int = 5, use_correction: bool = True
) -> pd.DataFrame:
    """Fit a spend forecast without the last `holdout_days`, and predict those days.

    `use_correction` adds the regressions that adjust the Pareto/NBD forecast.

    Returns
    -------
    DataFrame
        A row for each customer who ordered before the holdout: their history, `segment` and
        `status` then, their `later spend`, and its forecasts by each method. It is empty if there
        is nothing to hold out.
    """
    known = transactions.drop_last_days(holdout_days)
    if not (holdout_days and known.is_order.any()):
        return pd.DataFrame()
    history = known.summarize_purchases(holdout_days)
    history = sample_customers(history, len(history))  # In an order that row order does not affect
    forecaster = SpendForecaster(n_clusters)
    forecaster._fit_segments(known, history, holdout_days, use_correction)
    forecast = forecaster.model_.predict(history)
    base = forecaster.model_.model_copy(update={"correction": None}).predict(history)
    columns = {
        "segment": forecaster._assign_segments(forecast),
        "status": forecaster._assign_statuses(history),
        "later spend": transactions.sum_last_days(holdout_days)["spend"],
        "expected spend": forecast["spend"],
        "spend low": forecast["low"],
        "spend high": forecast["high"],
        "chance of return": forecast["repurchase"],
        "base model": base["spend"],
        "base chance of return": base["repurchase"],
    }
    orders = known.summarize_orders(holdout_days).loc[history.index]
    return orders.assign(**columns).join(predict_baselines(known, holdout_days)).round(6)


def _find_fallback_reason(backtest: pd.DataFrame) -> str | None:
    """Return why the backtest does not support the spend forecast, or None if it does.

    The reason is "too short" if under 20 customers spent in the holdout. It is "no better than
    chance" unless the segments explain over 1% of the variance of log held-out spend, with p < 0.01
    in a one-way ANOVA.
    """
    if backtest.empty or (backtest["later spend"] > 0).sum() < MIN_REPURCHASERS:
        return "too short"

    # One-way analysis of variance, of log spend in a unit that does not depend on the currency.
    spend = backtest["later spend"]
    r2 = compute_segment_r2(backtest["segment"], 100 * spend / spend[spend > 0].median())
    between = backtest["segment"].nunique() - 1
    within = len(backtest) - between - 1
    if r2 > _MIN_R2 and betainc(within / 2, between / 2, max(0, 1 - r2)) < _SIGNIFICANCE_LEVEL:
        return None
    return "no better than chance"


def _find_thresholds(spend: pd.Series, unit: float, n_clusters: int) -> list[float]:
    """Return up to `n_clusters` − 1 segment thresholds on expected `spend`, by 1-D K-means.

    K-means runs on spend ÷ (spend + 3 × `unit`), where `unit` is the median amount per purchase, so
    that a few large customers do not take most of the segments. A threshold has three significant
    digits, and is dropped if it leaves a segment with under three customers.

    K-means takes two Lloyd steps from centers whose density is the cube root of the data's. That is
    almost optimal, whereas the optimum jumps between near ties when one customer changes.
    """
    midpoint = _SATURATION_PURCHASES * unit
    scores = winsorize((spend / (spend + midpoint)).to_numpy()).round(8)
    levels = np.linspace(0, 1, 21)
    cumulative = np.r_[0, np.cumsum(np.diff(np.quantile(scores, levels)) ** (2 / 3))]
    targets = (np.arange(n_clusters) + 0.5) / n_clusters * cumulative[-1]
    centers = np.quantile(scores, np.interp(targets, cumulative, levels), method="nearest")
    for _ in range(2):
        labels = np.searchsorted(_compute_midpoints(centers), scores)
        centers = pd.Series(scores).groupby(labels).mean().to_numpy()

    thresholds: list[float] = []
    for score in _compute_midpoints(centers):
        threshold = round_significant(midpoint * score / (1 - score), 3)
        n_below = spend.between(max(thresholds, default=0), threshold, inclusive="left").sum()
        if min(n_below, (spend >= threshold).sum()) >= _MIN_SEGMENT_SIZE:
            thresholds.append(threshold)
    return thresholds


def _compute_midpoints(centers: np.ndarray) -> np.ndarray:
    """Return the midpoint between each two consecutive cluster `centers`."""
    return (centers[1:] + centers[:-1]) / 2
