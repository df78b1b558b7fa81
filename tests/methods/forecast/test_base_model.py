import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad
from scipy.optimize import approx_fprime

from seglib.methods.forecast.base_model import GammaGamma, PurchaseModel
from seglib.methods.forecast.pareto_nbd import ParetoNBD
from tests.methods.forecast.logs import build_features, load_public_log


def test_predictions_match_simulated_customers_with_the_same_history():
    """Weight draws from the prior by the likelihood of 3 repeat purchases, the last on day 60."""
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.6, 1 / 70, 2_000_000)
    lifetimes = rng.exponential(1 / rng.gamma(0.7, 1 / 80, len(rates)))
    weights = rates**3 * np.exp(-rates * lifetimes.clip(max=200)) * (lifetimes > 60)
    means = rates * (lifetimes - 200).clip(0, 100)
    expected = np.average([means, -np.expm1(-means)], axis=1, weights=weights)

    history = pd.DataFrame({"frequency": [4], "recency": [139.5], "tenure": [199.5]})
    actual = PurchaseModel(0.6, 70, 0.7, 80, tau=1).predict(history, 100)
    np.testing.assert_allclose(actual.ravel(), expected, rtol=0.02)


def test_predictions_match_a_simulated_mixture_of_new_and_existing_customers():
    """The first purchase is on day 20. An existing customer was acquired 90 days before day 0."""
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.6, 1 / 70, 2_000_000)
    dropout_rates = rng.gamma(0.7, 1 / 80, len(rates))
    survival = np.exp(-dropout_rates * 90)
    n_existing = 90 * survival / survival.mean()  # For each new customer per day
    first_purchase_rates = 1 + n_existing * rates * np.exp(-(rates + dropout_rates) * 20)

    lifetimes = rng.exponential(1 / dropout_rates)
    likelihoods = rates * np.exp(-rates * lifetimes.clip(max=200)) * (lifetimes > 60)
    means = rates * (lifetimes - 200).clip(0, 100)
    weights = first_purchase_rates * likelihoods
    expected = np.average([means, -np.expm1(-means)], axis=1, weights=weights)

    history = {"frequency": [2], "recency": [139.5], "tenure": [199.5], "days before first": [19.5]}
    actual = PurchaseModel(0.6, 70, 0.7, 80, tau=90).predict(pd.DataFrame(history), 100)
    np.testing.assert_allclose(actual.ravel(), expected, rtol=0.01)


@pytest.mark.parametrize(("alpha", "beta"), [(70, 80), (2, 900), (500, 3), (30, 1e6)])
@pytest.mark.parametrize(("x", "t_x"), [(0, 0), (3, 60), (30, 40), (600, 690), (600, 620)])
def test_dropout_integral_matches_adaptive_quadrature(alpha, beta, x, t_x):
    def compute_survival(time):
        return ((alpha + t_x) / (alpha + time)) ** (0.6 + x) * ((beta + t_x) / (beta + time)) ** 0.7

    dropout, _ = quad(lambda time: compute_survival(time) * 0.7 / (beta + time), t_x, 700, epsabs=0)
    statistics = np.array([[x], [t_x], [700]], float)
    actual, *_ = ParetoNBD(0.6, alpha, 0.7, beta).integrate_dropout(*statistics)
    assert actual.item() == pytest.approx(np.log(dropout + compute_survival(700)), abs=1e-3)


def test_gradient_matches_finite_differences():
    statistics = np.array([[0, 3, 30], [0, 60, 190], [100, 200, 210], [120, 20, 10]], float)
    parameters = np.array([0.6, 70, 0.7, 80, 90])

    def compute_log_likelihoods(values):
        return PurchaseModel(*values)._compute_log_likelihoods(*statistics)

    expected = approx_fprime(parameters, lambda values: compute_log_likelihoods(values)[0], 1e-6)
    _, actual = compute_log_likelihoods(parameters)
    np.testing.assert_allclose(actual.T, expected, atol=1e-4)


def test_parameters_on_cdnow_match_lifetimes(public_directory):
    """The expected values are from lifetimes 0.11.3, with T + 0.5, for the ids that end in 0."""
    log = load_public_log("cdnow")
    log = log[log["customer"].str.endswith("0") & (log["date"] <= "1997-09-30")]
    history = build_features(log).transactions.summarize_orders(91)
    np.testing.assert_allclose(
        PurchaseModel.fit(history)[:4], [0.7017, 96.43, 0.6078, 70.91], rtol=0.005
    )
    gamma_gamma = GammaGamma.fit(*history[["frequency", "order value"]].to_numpy().T)
    np.testing.assert_allclose(gamma_gamma, [10.447, 3.351, 7.410], rtol=0.005)
