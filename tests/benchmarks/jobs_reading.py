"""Reading a file, against a reader that validates nothing."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from tests.benchmarks.customer_files import make_invoice_lines, make_labelled_customers
from tests.benchmarks.job import Job


def make_csv(make_table, row_count, scale):
    table = make_table(int(row_count * scale), np.random.default_rng(0))
    return table.to_csv(index=False).encode()


def read_through_file(read, content):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "table.csv"
        path.write_bytes(content)
        return read(path)


def read_with_seglib(content):
    from seglib import read_table

    return read_through_file(read_table, content)


def read_with_pandas(content, **options):
    import pandas as pd

    return read_through_file(partial(pd.read_csv, **options), content)


def check_same_numbers(content, actual, expected):
    numbers = actual.select_dtypes("number")
    np.testing.assert_allclose(numbers, expected[numbers.columns])
    return "same numbers"


def create_job(name, make_table, row_count, **pandas_options):
    return Job(
        name,
        partial(make_csv, make_table, row_count),
        lambda content: f"{len(content) / 1e6:.2g} MB",
        read_with_seglib,
        {"pandas": partial(read_with_pandas, **pandas_options)},
        check_same_numbers,
        target=1,
    )


JOBS = [
    create_job("Reading transactions", make_invoice_lines, 650_000, parse_dates=["date"]),
    create_job(
        "Reading a wide table",
        partial(make_labelled_customers, target="churn", numeric_count=100),
        45_000,
    ),
]
