"""Simulated and public transaction logs for the tests of the forecast."""

import numpy as np
import pandas as pd

from seglib.data import public
from seglib.data.transactions import TransactionFeatures

PUBLIC_LOGS = "online_retail", "cdnow", "complete_journey", "online_grocery"


def create_log(customers, days, amounts):
    dates = pd.Timestamp("2023-01-01") + pd.to_timedelta(np.floor(days).astype(int), "D")
    ids = "c" + pd.Series(customers).astype("str")
    return pd.DataFrame({"customer": ids, "date": dates, "amount": np.round(amounts, 2)})


def draw_amounts(rng, customers):
    means = rng.lognormal(3.5, 0.7, customers.max() + 1)
    return means[customers] * rng.lognormal(0, 0.5, len(customers))


def simulate_pareto_nbd(n_customers=600, n_days=730, seed=0):
    """Each customer buys at their own rate and price, from acquisition until dropout."""
    rng = np.random.default_rng(seed)
    starts = rng.uniform(0, 0.9 * n_days, n_customers)
    lifetimes = np.minimum(n_days - starts, rng.exponential(n_days / 2, n_customers))
    counts = 1 + rng.poisson(rng.gamma(0.8, 20 / n_days, n_customers) * lifetimes)
    customers = np.repeat(np.arange(n_customers), counts)
    ages = lifetimes[customers] * rng.random(len(customers))
    days = starts[customers] + np.where(pd.Index(customers).duplicated(), ages, 0)
    return create_log(customers, days, draw_amounts(rng, customers))


def simulate_constant_rates(n_customers, n_days, shape=1.5, seed=0):
    """A closed customer base with Poisson purchases, every 50 days on average."""
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rng.gamma(shape, n_days / 50 / shape, n_customers))
    customers = np.repeat(np.arange(n_customers), counts)
    days = rng.uniform(0, n_days, len(customers))
    return create_log(customers, days, draw_amounts(rng, customers))


def simulate_turnover(n_active, n_days, mean_lifetime, seed=0):
    """A stationary base of `n_active` customers, who join with a purchase, and later drop out."""
    rng = np.random.default_rng(seed)
    burn_in_days = 10 * mean_lifetime
    n_customers = round(n_active * (burn_in_days + n_days) / mean_lifetime)
    joins = rng.uniform(-burn_in_days, n_days, n_customers)
    lifetimes = rng.exponential(mean_lifetime * rng.gamma(3, 1 / 3, n_customers))
    starts = joins.clip(0)
    active_days = (np.minimum(n_days, joins + lifetimes) - starts).clip(0)
    counts = rng.poisson(rng.gamma(1.2, 1 / 30 / 1.2, n_customers) * active_days)
    repeat_buyers = np.repeat(np.arange(n_customers), counts)
    repeat_days = starts[repeat_buyers] + active_days[repeat_buyers] * rng.random(counts.sum())
    customers = np.r_[np.flatnonzero(joins >= 0), repeat_buyers]
    days = np.r_[joins[joins >= 0], repeat_days]
    return create_log(customers, days, draw_amounts(rng, customers))


def simulate_subscriptions(n_customers=1500, n_days=800, cancel_rates=(0.05, 0.3)):
    """Monthly and yearly subscribers, who cancel at each renewal with these probabilities."""
    rng = np.random.default_rng(0)
    is_yearly = rng.integers(2, size=n_customers)
    counts = rng.geometric(np.take(cancel_rates, is_yearly)).clip(max=100)
    customers = np.repeat(np.arange(n_customers), counts)
    periods = np.take([30, 365], is_yearly)[customers]
    renewals = pd.Series(customers).groupby(customers).cumcount().to_numpy()
    days = rng.integers(-300, 800, n_customers)[customers] + periods * renewals
    return create_log(customers, days, periods / 3)[(days >= 0) & (days < n_days)]


def load_public_log(name):
    """Return one of `PUBLIC_LOGS`, with the column names of `create_log`."""
    return getattr(public, f"load_{name}")().rename(columns={"charge": "amount"})


def build_features(log):
    """Return the `FeatureTable` of a log, whose `transactions` are the forecast's input."""
    amount = "amount" if "amount" in log else None
    order = "waybill" if "waybill" in log else None
    builder = TransactionFeatures([], "date", amount, None, None, order, None, None)
    return builder.fit_periods(builder.find_periods(log)).build_features(log, log["customer"])
