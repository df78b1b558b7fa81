"""The spend forecast: Pareto/NBD with Gamma-Gamma, corrected by ridge regressions."""

from typing import Annotated, Self

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat, PositiveInt
from scipy.special import expit, logit, ndtri

from seglib.methods.estimator import Schema
from seglib.methods.forecast.base_model import (
    DECIMALS,
    GammaGamma,
    PurchaseModel,
    round_significant,
)
from seglib.methods.forecast.transactions import Transactions, sample_customers

MIN_REPURCHASERS = 20  # For a regression, and for a backtest to support advice
_MAX_BASE_CUSTOMERS = 3_000  # A stratified sample of this size determines eight parameters well
_MAX_AMOUNT_RATIO = 100  # To the median; a customer with a higher mean amount is not fitted
_MAX_WEIGHT = 8  # Of a customer in the spend regression, where the median weight is 1
_MAX_OUTCOME_RATIO = 5  # An outcome is capped at this multiple of 2 + the expected purchases
_RIDGE_PRECISION = 10.0  # Of each standardized coefficient
_MAX_NEWTON_STEPS = 50
_NEWTON_TOLERANCE = 1e-6  # Convergence is quadratic, so the remaining error is about its square
_DRIFT_VARIANCE = 0.25  # A log correction with this variance is applied at three quarters strength
_DEFAULT_DISPERSION = 0.9  # Typical of the public logs
_MIN_DISPERSION = 0.3  # Subscriptions are fitted almost exactly, but not forecast so
_PRIOR_INTERVAL_DAYS = 30  # The purchase interval of a customer with one purchase
_MIN_FEATURE_PURCHASES = 0.05  # Smaller expectations are alike to the regressions
_MIN_PROBABILITY = 1e-6  # Keeps logarithms and logits finite
_INTERVAL_LEVELS = frozendict(low=0.1, high=0.9)

# One value for each column of `_compute_features`, of which the first is the constant 1.
_PerFeature = Annotated[list[float], Field(min_length=13, max_length=13)]


class Correction(Schema):
    """Coefficients that adjust the base model's log purchases, log spend and logit of repurchase.

    Features are clipped to their range in training, so that nothing is extrapolated.
    """

    minimum: _PerFeature
    maximum: _PerFeature
    purchases: _PerFeature
    spend: _PerFeature
    repurchase: _PerFeature

    def apply_to(self, base: pd.DataFrame, features: np.ndarray) -> pd.DataFrame:
        """Return a copy of the forecast `base`, adjusted by the fitted regression coefficients.

        Log purchases, log spend and the logit of the repurchase probability each get a term that is
        linear in `features`, clipped to their training range. The probability is then capped at the
        expected purchases.
        """
        features = features.clip(self.minimum, self.maximum)
        purchases = base["purchases"] * np.exp(features @ self.purchases)
        repurchase = expit(logit(base["repurchase"]) + features @ self.repurchase)
        spend = base["spend"] * np.exp(features @ self.spend)
        return base.assign(
            purchases=purchases, spend=spend, repurchase=repurchase.clip(0, purchases)
        )


class SpendModel(Schema):
    """A fitted forecast for the next `horizon` days. It is stored in model.json.

    Each `history` is the output of `Transactions.summarize_purchases(horizon)`.
    """

    horizon: PositiveInt
    pareto_nbd: PurchaseModel
    gamma_gamma: GammaGamma | None  # None for a log without amounts
    unit: PositiveFloat  # The median amount per purchase
    correction: Correction | None = None
    dispersion: PositiveFloat = _DEFAULT_DISPERSION  # The log standard deviation of one purchase

    @classmethod
    def fit_base(cls, history: pd.DataFrame, horizon: int, has_amounts: bool) -> Self:
        """Fit Pareto/NBD for purchase counts and, if `has_amounts`, Gamma-Gamma for amounts.

        `history` summarizes each customer's purchases, and is sampled to 3,000 rows. `horizon` is
        the forecast length in days. Gamma-Gamma ignores customers without spend, and those whose
        mean amount is at least 100 times the median.
        """
        sample = sample_customers(history, _MAX_BASE_CUSTOMERS)
        paying = sample[sample["spend"] > 0]
        unit = 1.0
        gamma_gamma = None
        if has_amounts and len(paying):
            unit = round_significant(paying["order value"].median())
            paying = paying[paying["order value"] < _MAX_AMOUNT_RATIO * unit]
            gamma_gamma = GammaGamma.fit(*paying[["frequency", "order value"]].to_numpy().T)
        pareto_nbd = PurchaseModel.fit(sample)
        return cls(horizon=horizon, pareto_nbd=pareto_nbd, gamma_gamma=gamma_gamma, unit=unit)

    def fit_correction(self, transactions: Transactions, history: pd.DataFrame) -> Self:
        """Return a copy with ridge regressions that correct the Pareto/NBD forecast's errors.

        They are fitted on the last `horizon` days of `transactions`, at most a third of the period,
        and their residuals set the width of the prediction intervals. `history` summarizes each
        customer's purchases. If under 20 bought in those days, the model is returned unchanged.
        """
        window = min(self.horizon, transactions.n_days // 3)
        earlier = transactions.drop_last_days(window).summarize_purchases(self.horizon)
        history = self.drop_outliers(history)
        earlier = earlier[earlier.index.isin(history.index)]
        actual = transactions.sum_last_days(window).loc[earlier.index]
        has_repurchased = actual["purchases"] > 0
        if has_repurchased.sum() < MIN_REPURCHASERS:
            return self

        base = self._predict_base(earlier, window)
        features = self._compute_features(earlier, base, window)
        current = self._predict_base(history, self.horizon)
        bounds = np.round([features.min(axis=0), features.max(axis=0)], DECIMALS)
        current_features = self._compute_features(history, current, self.horizon).clip(*bounds)

        # Spend is counted in each customer's amount per purchase, and weighted by that amount.
        expected = base["purchases"].to_numpy()
        amount_weights = (base["amount"] / base["amount"].median()).clip(upper=_MAX_WEIGHT)
        coefficients = {}
        for name, outcomes, weights in (
            ("purchases", actual["purchases"], np.ones(len(base))),
            ("spend", actual["spend"] / base["amount"], amount_weights.to_numpy()),
        ):
            outcomes = np.minimum(outcomes.to_numpy(), _MAX_OUTCOME_RATIO * (2 + expected))
            slopes, strength = _fit_regression(features, outcomes, np.log(expected), weights)

            # The slopes only redistribute the total, whose level is corrected separately.
            level = (1 + weights @ outcomes) / (1 + weights @ expected)
            mean_factor = np.average(np.exp(current_features @ slopes), weights=current[name])
            slopes[0] += strength * np.log(level) - np.log(mean_factor)
            coefficients[name] = slopes
        offset = logit(base["repurchase"].to_numpy())
        coefficients["repurchase"], _ = _fit_regression(
            features, has_repurchased.to_numpy(), offset
        )
        correction = Correction(
            minimum=bounds[0].tolist(),
            maximum=bounds[1].tolist(),
            **{name: values.round(DECIMALS).tolist() for name, values in coefficients.items()},
        )

        buyers = correction.apply_to(base, features)[actual["spend"] > 0]
        mean, scale = _compute_conditional_spend(buyers)
        residuals = np.log(actual["spend"][buyers.index] / mean) / scale
        dispersion = residuals.abs().quantile(0.8) / ndtri(_INTERVAL_LEVELS["high"])
        dispersion = round(max(_MIN_DISPERSION, float(dispersion)), DECIMALS)
        return self.model_copy(update={"correction": correction, "dispersion": dispersion})

    def drop_outliers(self, history: pd.DataFrame) -> pd.DataFrame:
        """Drop the customers whose mean order value is at least 100 times the training median."""
        return history[history["order value"] < _MAX_AMOUNT_RATIO * self.unit]

    def predict(self, history: pd.DataFrame) -> pd.DataFrame:
        """Forecast each customer's purchases and spend in the next `horizon` days.

        Returns
        -------
        DataFrame
            The expected `purchases` and `spend`, the probability of a `repurchase`, and the `low`
            and `high` ends of an 80% interval for spend.
        """
        forecast = self._predict_base(history, self.horizon)
        if self.correction:
            features = self._compute_features(history, forecast, self.horizon)
            forecast = self.correction.apply_to(forecast, features)

        # Spend is 0 without a repurchase, and log-normal with one.
        mean, scale = _compute_conditional_spend(forecast)
        sigma = self.dispersion * scale
        for name, level in _INTERVAL_LEVELS.items():
            conditional_level = (1 - (1 - level) / forecast["repurchase"]).clip(0)
            forecast[name] = mean * np.exp(sigma * ndtri(conditional_level) - sigma**2 / 2)
        if not self.gamma_gamma:
            forecast[["low", "high"]] = forecast[["low", "high"]].round()
        return forecast

    def _predict_base(self, history: pd.DataFrame, n_days: int) -> pd.DataFrame:
        """Forecast each customer's next `n_days` with Pareto/NBD and Gamma-Gamma alone.

        The columns are the expected `purchases`, the probability of a `repurchase`, the `amount`
        per purchase (1 for data without amounts), and `spend`, which is purchases × amount.
        """
        purchases, repurchase = self.pareto_nbd.predict(history, n_days)
        purchases = purchases.clip(_MIN_PROBABILITY)
        amount = np.ones(len(history))
        if self.gamma_gamma:
            amount = self.gamma_gamma.predict(*history[["frequency", "spend"]].to_numpy().T)
        columns = {
            "purchases": purchases,
            "repurchase": repurchase.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY),
            "amount": amount,
            "spend": purchases * amount,
        }
        return pd.DataFrame(columns, history.index)

    def _compute_features(
        self, history: pd.DataFrame, base: pd.DataFrame, n_days: int
    ) -> np.ndarray:
        """Return the design matrix, one row per customer, of the regressions that correct `base`.

        `base` is the Pareto/NBD forecast for `n_days`. The features describe recency, purchase rate
        and amounts, and do not grow with the length of the observation period.
        """
        horizon = self.horizon
        recency = history["recency"]
        tenure = history["tenure"]
        frequency = history["frequency"]
        interval = (tenure - recency + _PRIOR_INTERVAL_DAYS) / frequency
        recent_purchases = 1 + history["recent frequency"]
        min_amount = self.unit / 100
        columns = [
            np.ones(len(history)),
            np.log1p(4 * recency / horizon),
            np.log1p(recency / interval),
            0.5 ** (tenure / horizon),
            frequency == 1,
            np.log1p(frequency * horizon / (tenure + horizon)),
            np.log1p(history["latest frequency"]),
            np.log(recent_purchases),
            np.log1p(history["recent spend"] / min_amount),
            np.log1p(history["order value"] / min_amount),
            np.log(_MIN_FEATURE_PURCHASES + base["purchases"] * horizon / n_days),
            logit(base["repurchase"].clip(0.001, 0.999)),
            (history["spend a year ago"] > 0) / recent_purchases**2,  # High for a yearly renewal
        ]
        return np.array(columns, float).T


def _compute_conditional_spend(forecast: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Return each customer's expected spend if they buy again, and its relative uncertainty.

    The uncertainty is proportional to the standard deviation of log spend. It is n ** -0.25 for n
    expected purchases, not n ** -0.5, since the error in a purchase rate does not average out.
    """
    repurchase = forecast["repurchase"]
    return forecast["spend"] / repurchase, (forecast["purchases"] / repurchase) ** -0.25


def _fit_regression(
    features: np.ndarray, outcomes: np.ndarray, offset: np.ndarray, weights: np.ndarray | int = 1
) -> tuple[np.ndarray, float]:
    """Fit a ridge regression with an offset: logistic for boolean `outcomes`, otherwise Poisson.

    Part of what one period shows does not recur in the next. So the coefficients are shrunk to half
    strength, or less far if the correction is too large for that explanation, as for subscriptions.
    They are also shrunk by the James-Stein factor, which is 0 if sampling error explains them.

    Returns
    -------
    coefficients : ndarray
        The shrunk coefficients of `features`, whose first column is constant.
    strength : float
        The first shrinkage factor, from 0.5 to 1.
    """
    centers = np.r_[0, features[:, 1:].mean(axis=0)]
    scales = np.r_[0.1, features[:, 1:].std(axis=0).clip(0.05)]  # The intercept is hardly penalized
    standardized = np.asfortranarray((features - centers) / scales)
    is_logistic = outcomes.dtype == bool

    # Newton's method. Limiting each step of the linear predictor keeps it from diverging.
    coefficients = np.zeros(len(scales))
    for _ in range(_MAX_NEWTON_STEPS):
        linear = offset + standardized @ coefficients
        means = expit(linear) if is_logistic else np.exp(linear)
        variances = weights * (means * (1 - means) if is_logistic else means)
        gradient = (weights * (outcomes - means)) @ standardized - _RIDGE_PRECISION * coefficients
        hessian = standardized.T * variances @ standardized + _RIDGE_PRECISION * np.eye(len(scales))
        step = np.linalg.solve(hessian, gradient)
        max_change = np.abs(standardized @ step).max()
        coefficients += step / max(1, max_change / 2)
        if max_change < _NEWTON_TOLERANCE:
            break

    variance = np.cov(standardized @ coefficients, aweights=variances, ddof=0)
    strength = 1 - 0.5 * _DRIFT_VARIANCE / (_DRIFT_VARIANCE + variance)
    mean_weight = (variances * weights).sum() / variances.sum()  # Weights are not frequencies
    wald_statistic = coefficients @ hessian @ coefficients / mean_weight
    signal_fraction = 1 - len(scales) / max(wald_statistic, len(scales))
    coefficients *= signal_fraction * strength / scales
    coefficients[0] -= coefficients @ centers
    return coefficients, float(strength)
