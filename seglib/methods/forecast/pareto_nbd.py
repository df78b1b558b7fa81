"""The Pareto/NBD model of purchase counts, by Schmittlein, Morrison and Colombo (1987).

Parameters have the paper's names, and time is in days. For each customer, `x` is the number of
repeat purchases, `t_x` is the time from the first purchase to the last, and `T` is the time from
the first purchase to the end of the data.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import digamma, exprel, gammaln

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)
_MAX_LOG_DECAY = 16.0  # The integrand is truncated where it has fallen by this much in logarithm


class ParetoNBD(NamedTuple):
    """Poisson purchases at a Gamma(r, alpha) rate, until dropout at a Gamma(s, beta) rate.

    `alpha` and `beta` may have a value for each customer.
    """

    r: float
    alpha: float | np.ndarray
    s: float
    beta: float | np.ndarray

    def predict(
        self, x: np.ndarray, t_x: np.ndarray, T: np.ndarray, horizon: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each customer's log-likelihood, and the forecast for the next `horizon` days.

        The forecast has two rows: the expected purchases, and the probability of at least one.
        """
        r, alpha, s, beta = self
        log_probability, p_alive, *_ = self.integrate_dropout(x, t_x, T)
        log_likelihoods = self._compute_log_density(x, t_x) + log_probability

        log_growth = np.log1p(horizon / (beta + T))
        days_alive = (beta + T) * log_growth * exprel((1 - s) * log_growth)
        expected = (r + x) / (alpha + T) * days_alive

        # No purchase in the horizon is the same history, observed for longer. The two likelihoods
        # differ only from T on, so their ratio needs one more integral.
        log_ratio, *_ = self.integrate_dropout(x, T, T + horizon)
        return log_likelihoods, p_alive * np.array([expected, -np.expm1(log_ratio)])

    def compute_log_likelihoods(
        self, x: np.ndarray, t_x: np.ndarray, T: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each customer's log-likelihood, and its gradient of shape (4, n_customers)."""
        r, alpha, s, beta = self
        log_probability, p_alive, posterior, times = self.integrate_dropout(x, t_x, T)

        # By Fisher's identity, the gradient is the posterior mean of the complete-data gradient.
        probabilities = np.vstack([posterior, p_alive])
        lifetimes = np.vstack([times, T])

        def compute_mean(values: np.ndarray) -> np.ndarray:
            """Return each customer's posterior mean of `values` over the possible lifetimes."""
            return np.einsum("ij,ij->j", probabilities, values)

        gradients = [
            digamma(r + x) - digamma(r) - compute_mean(np.log(1 + lifetimes / alpha)),
            r / alpha - (r + x) * compute_mean(1 / (alpha + lifetimes)),
            (1 - p_alive) / s - compute_mean(np.log(1 + lifetimes / beta)),
            s / beta - (s + 1) * compute_mean(1 / (beta + lifetimes)) + p_alive / (beta + T),
        ]
        return self._compute_log_density(x, t_x) + log_probability, np.array(gradients)

    def integrate_dropout(
        self, x: np.ndarray, t_x: np.ndarray, T: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Integrate the likelihood over the unobserved time of dropout, from `t_x` to `T`.

        The closed form has hypergeometric functions, which overflow for frequent buyers. In
        log(min(alpha, beta) + time) the integrand is log-concave, so Gauss-Legendre quadrature is
        accurate, and its nodes also give the gradient.

        Returns
        -------
        log_probability
            Of no purchase from `t_x` to `T`, for a customer who was alive at `t_x`.
        p_alive
            The posterior probability that the customer is alive at `T`.
        posterior, times : ndarray of shape (n_nodes, n_customers)
            The posterior probability of dropout at each node, and the node's time.
        """
        r, alpha, s, beta = self
        origin = np.minimum(alpha, beta) + t_x
        decay_rate = origin * ((r + x) / (alpha + t_x) + (s + 1) / (beta + t_x)) - 1
        width = np.minimum(np.log1p((T - t_x) / origin), _MAX_LOG_DECAY / decay_rate.clip(1))
        elapsed = origin * np.exp(np.outer((_NODES + 1) / 2, width)) - origin

        # log(1 + z) is twice as fast as log1p(z), and only the absolute error matters here.
        def compute_survival(days: np.ndarray) -> np.ndarray:
            """Return the probability of staying active with no purchase for `days` after `t_x`."""
            log_no_purchase = -(r + x) * np.log(1 + days / (alpha + t_x))
            return np.exp(log_no_purchase - s * np.log(1 + days / (beta + t_x)))

        times = t_x + elapsed
        jacobian = np.outer(_WEIGHTS / 2, width) * (origin + elapsed)
        dropout = compute_survival(elapsed) * s / (beta + times) * jacobian
        alive = compute_survival(T - t_x)
        total = alive + dropout.sum(axis=0)
        return np.log(total), alive / total, dropout / total, times

    def _compute_log_density(self, x: np.ndarray, t_x: np.ndarray) -> np.ndarray:
        """Return the log density of `x` repeat purchases until `t_x`, without dropout by then."""
        r, alpha, s, beta = self
        purchases = gammaln(r + x) - gammaln(r) - r * np.log1p(t_x / alpha)
        return purchases - x * np.log(alpha + t_x) - s * np.log1p(t_x / beta)
