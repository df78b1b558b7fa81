"""Synthetic input files of any length, independent of seglib's own simulators."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd


def add_ids(columns):
    table = pd.DataFrame(columns)
    table.insert(0, "customer_id", "C" + pd.Series(np.arange(len(table)) + 10**7).astype(str))
    return table


def make_members(row_count, rng):
    activity = rng.lognormal(0, 0.9, row_count)
    flights = 1 + rng.poisson(6 * activity)
    miles = (flights * rng.lognormal(7, 0.4, row_count)).round()
    return add_ids(
        {
            "flights": flights,
            "miles": miles.astype(int),
            "upgrades": rng.poisson(0.4 * activity),
            "partner_stays": rng.poisson(1.5 * activity),
            "points": (miles * rng.uniform(0.3, 1.5, row_count)).astype(int),
            "days_away": rng.exponential(200 / (0.3 + activity)).astype(int),
            "age": rng.integers(18, 80, row_count),
            "spend": (miles * rng.lognormal(-2, 0.3, row_count)).round(2),
        }
    )


def make_invoice_lines(row_count, rng):
    customer_count = max(row_count // 25, 200)
    invoice_count = row_count // 3
    purchase_rates = rng.lognormal(0, 1, customer_count)
    first_days = rng.integers(0, 600, customer_count)
    last_days = np.minimum(first_days + 1 + rng.exponential(500, customer_count), 730)
    weights = purchase_rates * (last_days - first_days)

    buyers = rng.choice(customer_count, invoice_count, p=weights / weights.sum())
    days = rng.uniform(first_days[buyers], last_days[buyers]).astype(int)
    invoices = np.argsort(days, kind="stable")[np.sort(rng.integers(0, invoice_count, row_count))]
    quantities = 1 + rng.poisson(2, row_count)
    mean_amounts = rng.lognormal(3, 0.6, customer_count)[buyers[invoices]]
    return pd.DataFrame(
        {
            "invoice": 500_000 + invoices,
            "customer_id": 10_000 + buyers[invoices],
            "date": np.datetime64("2022-01-01") + days[invoices],
            "quantity": quantities,
            "amount": (mean_amounts * rng.lognormal(0, 0.7, row_count)).round(2),
        }
    )


def make_usage(row_count, rng):
    columns = {}
    for service, column_count in {"voice": 4, "texts": 2, "data": 3, "abroad": 3}.items():
        is_heavy = rng.random(row_count) < 0.2
        level = np.where(
            is_heavy, rng.lognormal(4, 0.5, row_count), rng.lognormal(0.5, 1, row_count)
        )
        for number in range(1, column_count + 1):
            columns[f"{service}_{number}"] = rng.poisson(level * rng.uniform(0.5, 2))
    return add_ids(columns)


def make_labelled_customers(row_count, rng, target, numeric_count=10):
    columns = {
        f"measure_{number}": rng.lognormal(2, 0.8, row_count).round(1)
        for number in range(1, numeric_count + 1)
    }
    first, second, third = list(columns.values())[:3]
    columns["plan"] = rng.choice(["basic", "plus", "family"], row_count)
    columns["region"] = rng.choice(["north", "south", "east", "west"], row_count)
    interaction = np.log1p(second) * (columns["plan"] == "basic")
    log_odds = -2.5 + 1.5 * (first < 4) + 0.8 * interaction - 0.04 * third
    columns[target] = (rng.logistic(size=row_count) < log_odds).astype(int)
    return add_ids(columns)


class Task(NamedTuple):
    function: str
    script: str  # the name in plain_scripts.py
    make_table: Callable
    large_row_count: int
    options: dict


TASKS = {
    "segment": Task("segment_customers", "railway", make_invoice_lines, 1_500_000, {}),
    "tiers": Task("assign_tiers", "airline", make_members, 1_000_000, {"target": "spend"}),
    "usage": Task("find_usage_groups", "telecom_segments", make_usage, 1_000_000, {}),
    "churn": Task(
        "predict_churn",
        "telecom_churn",
        partial(make_labelled_customers, target="churn"),
        1_000_000,
        {"target": "churn"},
    ),
    "tree": Task(
        "fit_decision_tree",
        "ecommerce",
        partial(make_labelled_customers, target="buys"),
        1_000_000,
        {"target": "buys", "valuable_label": "1"},
    ),
}


def write_table(make_table, row_count, path):
    make_table(row_count, np.random.default_rng(row_count)).to_csv(path, index=False)
    return path
