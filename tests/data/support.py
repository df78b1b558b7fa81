"""Reading a table as the analysis of a notebook does, and small tables to read."""

import numpy as np
import pandas as pd
import pytest

from seglib.data.dataset import read_dataset
from seglib.data.specs import SPECS
from seglib.errors import InputError
from seglib.options import ChurnOptions, SegmentOptions, TierOptions, TreeOptions, UsageOptions

OPTION_CLASSES = {
    "airline": TierOptions,
    "railway": SegmentOptions,
    "telecom_segments": UsageOptions,
    "telecom_churn": ChurnOptions,
    "ecommerce": TreeOptions,
}


def read_data(notebook, data, **options):
    return read_dataset(data, SPECS[notebook], OPTION_CLASSES[notebook](**options))


def read_with_suggestions(read, notebook, data, **options):
    """Return the error message of `read`, and the dataset that the suggested options give."""
    with pytest.raises(InputError, match="ambiguous") as error_info:
        read(notebook, data, **options)
    error = error_info.value
    return str(error), read(notebook, data, **options | error.suggested_options)


def get_summary(dataset):
    return dict(dataset.summarize().to_numpy())


def make_members(n=40):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "Member No": rng.permutation(10 * n)[:n] + 1000,
            "Unnamed: 0": np.arange(n),
            "name": [f"person {i}" for i in range(n)],
            "joined": "01/02/2020",
            "constant": 1,
            "Flight Count": rng.integers(1, 9, n),
            "town": rng.choice(["Leeds", "York"], n),
            "Fare": rng.gamma(2, 100, n).round(2),
        }
    )


def make_waybills():
    lines = [
        ("A", "w1", "2023-01-01", 100, 2, 0),
        ("A", "w1", "2023-01-01", 50, 1, 5),
        ("A", "w2", "2023-07-02", 150, 3, 0),
        ("A", "w3", "2023-08-01", -40, -1, 0),
        (None, "w4", "2023-08-01", 10, 1, 0),
    ]
    lines += [(f"B{i}", f"x{i}", "2023-12-31", 10 + i, 1, 0) for i in range(20) for _ in range(2)]
    return pd.DataFrame(
        lines, columns=["customer", "waybill", "date", "charge", "volume", "add on"]
    )


def make_orders(n_customers, n=100):
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=n), "D")
    customer = [f"u{i % n_customers}@example.com" for i in range(n)]
    return pd.DataFrame(
        {
            "a": [f"O{i}" for i in range(n)],
            "b": customer,
            "c": days,
            "d": rng.gamma(2, 50, n).round(2),
        }
    )


def make_monthly_rows():
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product([range(100, 130), [1, 2, 3]], names=["customer", "month"])
    return pd.DataFrame({"fee": rng.random(90)}, index).reset_index()
