"""The forecast's base model: Pareto/NBD for purchase counts, and Gamma-Gamma for their amounts.

Gamma-Gamma is the model of Fader, Hardie and Lee (2005), and has that paper's parameter names.
"""

from collections.abc import Callable
from typing import Annotated, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat
from scipy.optimize import minimize, root
from scipy.special import betaln, digamma, expit, log_expit

from seglib.methods.forecast.pareto_nbd import ParetoNBD
from seglib.methods.threads import map_in_threads, split_row_blocks

type LogLikelihood = Callable[[np.ndarray], tuple[float, np.ndarray]]

DECIMALS = 4  # Of a fitted parameter: far above the convergence error, and below the sampling error
_MAX_STEP = 10.0  # Parameters are logarithms, so this only prevents overflow
_PRIOR_PRECISION = 0.01  # Of each log parameter: a standard deviation of 10
_VALUES_PER_CUSTOMER = 64  # The quadrature's working set, which determines the block size
_NEW_CUSTOMER_DAYS = 1e12  # An existing customer would have bought within this time
# Maps the logarithms of (p, q - 1, population mean) to those of (p, q - 1, gamma).
_GAMMA_GAMMA_BASIS = np.array([[1, 0, 0], [0, 1, 0], [-1, 1, 1]])


class PurchaseModel(NamedTuple):
    """A mixture of two Pareto/NBD models: one for new customers, and one for existing ones.

    Standard Pareto/NBD takes a first purchase for the customer's acquisition. But an export also
    has customers from before its first day. One who first buys `d` days after that day has made a
    purchase in `d` days, and has not dropped out. So their purchase rate is Gamma(r + 1, alpha + d)
    and their dropout rate is Gamma(s, beta + tau + d).

    `tau` is the number of existing customers ÷ the daily number of new ones. By Little's law that
    is a customer's mean lifetime, which serves as the age of the existing ones. The model is exact
    for a closed customer base as `tau` grows, and is the standard one as `tau` goes to 0.

    A `history` has each customer's purchases including the first (`frequency`), the days since the
    last one (`recency`) and the first one (`tenure`), and `d` as `days before first`. Without that
    column, all customers are new.

    On the CDNOW sample, with time in weeks, (r, alpha, s, beta) is (0.552, 10.60, 0.628, 12.28).
    The package lifetimes 0.11.3 gives (0.553, 10.58, 0.625, 12.21) for the same x, t_x and T, and
    (0.553, 10.58, 0.606, 11.67) if T omits the half day that `_get_statistics` adds.
    """

    r: PositiveFloat
    alpha: PositiveFloat
    s: PositiveFloat
    beta: PositiveFloat
    tau: PositiveFloat

    @classmethod
    def fit(cls, history: pd.DataFrame) -> Self:
        """Fit the parameters to each customer's `history` by maximum likelihood, with a weak prior.

        The likelihood is conditional on the date of each first purchase.
        """
        statistics = pd.DataFrame(_get_statistics(history).T).value_counts(sort=False).sort_index()
        distinct = statistics.index.to_frame().to_numpy().T
        weights = statistics.to_numpy(float)

        def compute_log_likelihood(log_parameters: np.ndarray) -> tuple[float, np.ndarray]:
            """Return the total log-likelihood, and its gradient in `log_parameters`."""
            parameters = np.exp(log_parameters)
            values, gradients = cls(*parameters)._compute_log_likelihoods(*distinct)
            return values @ weights, gradients @ weights * parameters

        tenure = history["tenure"].mean() + 1
        prior_mean = np.log([1, tenure / history["frequency"].mean(), 1, tenure, tenure])
        log_parameters = _maximize_posterior(compute_log_likelihood, prior_mean)
        return cls(*map(round_significant, np.exp(log_parameters)))

    def predict(self, history: pd.DataFrame, horizon: int) -> np.ndarray:
        """Forecast each customer's purchases in the next `horizon` days, from their `history`.

        The result has two rows: the expected purchases, and the probability of at least one.
        """
        statistics = _get_statistics(history)

        def predict_block(block: slice) -> np.ndarray:
            """Return the two models' forecasts for `block`, weighted by posterior probability."""
            x, t_x, T, d = statistics[:, block]
            new, existing = self._create_components(d)
            new_likelihood, new_forecast = new.predict(x, t_x, T, horizon)
            existing_likelihood, existing_forecast = existing.predict(x, t_x, T, horizon)
            log_odds, _ = self._compute_prior_log_odds(d)
            p_existing = expit(log_odds + existing_likelihood - new_likelihood)
            return (1 - p_existing) * new_forecast + p_existing * existing_forecast

        blocks = split_row_blocks(len(history) or 1, _VALUES_PER_CUSTOMER)
        return np.hstack(map_in_threads(predict_block, blocks))

    def _create_components(self, d: np.ndarray) -> tuple[ParetoNBD, ParetoNBD]:
        """Return the models of a new and of an existing customer who first buys after `d` days."""
        r, alpha, s, beta, tau = self
        return ParetoNBD(r, alpha, s, beta), ParetoNBD(r + 1, alpha + d, s, beta + tau + d)

    def _compute_prior_log_odds(self, d: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log odds that a first purchase on day `d` is by an existing customer.

        The odds are the ratio of the two groups' rates of first purchases. The second result is the
        gradient, of shape (5, n_customers).
        """
        r, alpha, s, beta, tau = self
        log_purchase_decay = np.log1p(d / alpha)
        log_dropout_decay = np.log1p(d / (beta + tau))
        log_odds = np.log(tau * r / alpha) - (r + 1) * log_purchase_decay - s * log_dropout_decay

        beta_gradient = s / (beta + tau) - s / (beta + tau + d)
        gradients = [
            1 / r - log_purchase_decay,
            r / alpha - (r + 1) / (alpha + d),
            -log_dropout_decay,
            beta_gradient,
            1 / tau + beta_gradient,
        ]
        return log_odds, np.array(gradients)

    def _compute_log_likelihoods(
        self, x: np.ndarray, t_x: np.ndarray, T: np.ndarray, d: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each customer's log-likelihood, and its gradient of shape (5, n_customers)."""
        new, existing = self._create_components(d)
        new_likelihood, new_gradients = new.compute_log_likelihoods(x, t_x, T)
        existing_likelihood, existing_gradients = existing.compute_log_likelihoods(x, t_x, T)
        prior_log_odds, prior_gradients = self._compute_prior_log_odds(d)
        log_odds = prior_log_odds + existing_likelihood - new_likelihood
        values = new_likelihood + log_expit(-prior_log_odds) - log_expit(-log_odds)

        p_existing = expit(log_odds)
        gradients = (p_existing - expit(prior_log_odds)) * prior_gradients
        gradients[:4] += (1 - p_existing) * new_gradients + p_existing * existing_gradients
        gradients[4] += p_existing * existing_gradients[3]  # tau is a summand of that model's beta
        return values, gradients


class GammaGamma(NamedTuple):
    """Amounts that are Gamma(p, nu), where each customer's nu is Gamma(q, gamma)."""

    p: PositiveFloat
    q: Annotated[float, Field(gt=1)]
    gamma: PositiveFloat

    @classmethod
    def fit(cls, counts: np.ndarray, means: np.ndarray) -> Self:
        """Fit the Gamma-Gamma model of purchase amounts, by maximum likelihood with a weak prior.

        `counts` and `means` are each customer's number of purchases and mean amount. The shape
        parameter `q` is constrained to exceed 1, so that the population's mean amount is finite.
        """
        scale = np.median(means)
        totals = counts * means / scale

        # With the population mean in place of gamma, the maximum is well conditioned even if each
        # customer always pays the same amount.
        def compute_log_likelihood(log_parameters: np.ndarray) -> tuple[float, np.ndarray]:
            """Return the Gamma-Gamma log-likelihood, and its gradient in `log_parameters`."""
            p, q, gamma = np.exp(_GAMMA_GAMMA_BASIS @ log_parameters)
            q += 1
            shapes = p * counts
            log_fraction = -np.log1p(gamma / totals)
            log_complement = -np.log1p(totals / gamma)
            values = shapes * log_fraction + q * log_complement - betaln(shapes, q)
            shared = digamma(shapes + q)
            gradients = [
                shapes * (shared - digamma(shapes) + log_fraction),
                (q - 1) * (shared - digamma(q) + log_complement),
                q - (shapes + q) * gamma / (gamma + totals),
            ]
            return values.sum(), np.sum(gradients, axis=1) @ _GAMMA_GAMMA_BASIS

        log_parameters = _maximize_posterior(compute_log_likelihood, np.zeros(3))
        p, q, gamma = np.exp(_GAMMA_GAMMA_BASIS @ log_parameters)
        return cls(*map(round_significant, (p, q + 1, gamma * scale)))

    def predict(self, counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Return each customer's expected amount per purchase, shrunk towards the population mean.

        `counts` and `totals` are their past number of purchases and total spend.
        """
        return self.p * (self.gamma + totals) / (self.p * counts + self.q - 1)


def round_significant(value: float, digits: int = 8) -> float:
    """Round to `digits` significant digits."""
    return float(f"{value:.{digits}g}")


def _maximize_posterior(log_likelihood: LogLikelihood, prior_mean: np.ndarray) -> np.ndarray:
    """Return the maximum a posteriori parameters under an isotropic Gaussian prior.

    `log_likelihood` returns its value and its gradient. The prior keeps the maximum finite on
    degenerate data. L-BFGS stops where the value no longer resolves a step, so a root search on the
    gradient refines its result.
    """

    def compute_loss(step: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log posterior and its gradient, at `prior_mean + step`."""
        value, gradient = log_likelihood(prior_mean + step.clip(-_MAX_STEP, _MAX_STEP))
        return _PRIOR_PRECISION * (step @ step) / 2 - value, _PRIOR_PRECISION * step - gradient

    start = np.zeros(len(prior_mean))
    bounds = [(-_MAX_STEP, _MAX_STEP)] * len(start)
    step = minimize(compute_loss, start, jac=True, bounds=bounds, tol=1e-10).x
    refined = root(lambda step: compute_loss(step)[1], step, tol=1e-10).x
    if np.allclose(refined, step, atol=0.1):  # Otherwise it has left this maximum
        step = refined
    return (prior_mean + step).round(DECIMALS)


def _get_statistics(history: pd.DataFrame) -> np.ndarray:
    """Return the inputs of `PurchaseModel` as four rows: x, t_x, T and d.

    A purchase is placed at noon, half a day from either end of its date. Without those half days, a
    short log would understate dropout.
    """
    columns = ["frequency", "recency", "tenure", "days before first"]
    history = history.reindex(columns=columns, fill_value=_NEW_CUSTOMER_DAYS)
    frequency, recency, tenure, d = history.to_numpy(float).T
    return np.array([frequency - 1, tenure - recency, tenure + 0.5, d + 0.5])
