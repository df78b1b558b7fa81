"""Fitting Pareto/NBD, against the lifetimes package."""

import numpy as np

from tests.benchmarks.job import Job


def make_history(scale):
    """Simulate as many customers as the CDNOW sample has, over its calibration period."""
    from tests.methods.forecast.logs import build_features, simulate_pareto_nbd

    log = simulate_pareto_nbd(round(2357 * scale), n_days=273)
    return build_features(log).features[["frequency", "recency", "tenure"]]


def fit_with_seglib(history):
    from seglib.methods.forecast.base_model import PurchaseModel

    return PurchaseModel.fit(history)[:4]


def fit_with_lifetimes(history):
    from lifetimes import ParetoNBDFitter

    frequency, recency, tenure = history.to_numpy(float).T
    fitted = ParetoNBDFitter().fit(frequency - 1, tenure - recency, tenure + 0.5)
    return fitted.params_[["r", "alpha", "s", "beta"]].tolist()


def check_same_forecast(history, actual, expected):
    """Compare forecasts, since s and beta are poorly identified if dropout rates are alike."""
    from seglib.methods.forecast.base_model import PurchaseModel

    models = [PurchaseModel(*fitted, tau=1) for fitted in (actual, expected)]
    forecasts = [model.predict(history, 91) for model in models]
    np.testing.assert_allclose(*forecasts, atol=0.02)
    return "the same expected purchases, within 0.02"


JOBS = [
    Job(
        "Pareto/NBD",
        make_history,
        lambda history: f"{len(history):,} customers",
        fit_with_seglib,
        {"lifetimes": fit_with_lifetimes},
        check_same_forecast,
        target=2,
        scales=(1, 10),
    )
]
