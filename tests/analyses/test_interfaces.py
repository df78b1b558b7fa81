"""The function, the command, `seglib run` and `Model.predict` agree, and are discoverable."""

import inspect
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from IPython.core.completer import provisionalcompleter
from IPython.core.interactiveshell import InteractiveShell
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import seglib
from seglib.data import simulate
from seglib.options import SegmentOptions
from seglib.report.csv import to_csv
from tests.support import SKIP_FIGURES, check_seglib, make_chinese_customers

# By command: the function, the notebook, a real file, and its options.
ANALYSES = {
    "segment": (
        "segment_customers",
        "railway",
        "CDNOW_master.txt",
        {"amount_column": "dollar_value"},
    ),
    "tiers": ("assign_tiers", "airline", "airline_44_columns_top_flyers.csv", {}),
    "usage": ("find_usage_groups", "telecom_segments", "CC GENERAL.csv", {}),
    "churn": ("predict_churn", "telecom_churn", "Telco-Customer-Churn.csv", {}),
    "tree": (
        "fit_decision_tree",
        "ecommerce",
        "customer_files/campaign.csv",
        {"target": "Response"},
    ),
}


@pytest.fixture(scope="module")
def orders():
    return simulate.waybills(seed=0, scale=0.03)[0]


@pytest.fixture(scope="module")
def result(orders):
    return seglib.segment_customers(orders)


def read_strings(source):
    return pd.read_csv(source, dtype=str, keep_default_na=False)


@pytest.mark.parametrize("command", ANALYSES)
def test_all_interfaces_give_the_same_customers_on_real_data(
    command, public_directory, reference_directory, tmp_path
):
    function_name, notebook, file_name, options = ANALYSES[command]
    paths = [public_directory / file_name, reference_directory / file_name]
    path = next(path for path in paths if path.exists())
    result = getattr(seglib, function_name)(path, **options)
    expected = read_strings(io.BytesIO(to_csv(result.customers)))
    assert expected.iloc[:, 1].nunique() > 1

    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    check_seglib(command, path, *flags, "--out", "command", cwd=tmp_path, env=SKIP_FIGURES)
    pairs = [word for item in options.items() for word in ("-p", *item)]
    arguments = ["run", notebook, "--data", path, *pairs, "--out", "."]
    check_seglib(*arguments, cwd=tmp_path, env=SKIP_FIGURES)
    for directory in ("command", notebook):
        pd.testing.assert_frame_equal(
            read_strings(tmp_path / directory / "customers.csv"), expected
        )

    predictions = seglib.Model.load(tmp_path / "command/model.json").predict(path)
    predictions = predictions.dropna(subset=predictions.columns[1]).drop(columns="note")
    actual = read_strings(io.BytesIO(to_csv(predictions)))
    pd.testing.assert_frame_equal(actual, expected[list(actual)])


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_polars_and_arrow_tables_give_the_pandas_result(orders, result, convert):
    actual = seglib.segment_customers(convert(orders)).customers
    pd.testing.assert_frame_equal(actual, result.customers)


def test_input_table_is_not_modified(orders, result):
    pd.testing.assert_frame_equal(orders, simulate.waybills(seed=0, scale=0.03)[0])


def test_signature_and_docstring_list_every_option():
    parameters = inspect.signature(seglib.segment_customers).parameters
    assert set(parameters) == {"data", *SegmentOptions.model_fields}
    assert parameters["n_clusters"].default == 5
    assert "date_column : str | None\n    The date of each" in seglib.segment_customers.__doc__


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [("seglib.seg", "segment_customers"), ("seglib.segment_customers(data, date", "date_column=")],
)
def test_ipython_completes_functions_and_options(prefix, expected):
    shell = InteractiveShell(user_ns={"seglib": seglib})
    with provisionalcompleter():
        completions = [each.text for each in shell.Completer.completions(prefix, len(prefix))]
    assert any(text.endswith(expected) for text in completions)


def test_unknown_option_suggests_the_nearest_name(orders):
    with pytest.raises(ValueError, match=r"no parameter `n_cluster`\. Did you mean 'n_clusters'"):
        seglib.segment_customers(orders, n_cluster=3)


def test_ambiguous_table_raises_one_error_in_python_syntax(orders):
    renamed = orders.rename(columns={"date": "booked", "charge": "takings"})
    with pytest.raises(ValueError, match="date_column='booked', amount_column='takings'") as error:
        seglib.segment_customers(renamed)
    assert "seglib run" not in str(error.value)


def test_plot_draws_on_given_axes_with_matplotlib_keywords(result):
    axes = Figure().subplots()
    assert result.plot(ax=axes, color="#123456") is axes.figure
    assert {to_hex(bar.get_facecolor()) for bar in axes.patches} == {"#123456"}
    with pytest.raises(ValueError, match="must be one of"):
        result.plot("absent")


def test_notebook_display_escapes_user_text():
    customers = make_chinese_customers(300)
    customers["<b>$x$"] = np.where(customers["客户价值"] == "高", 900, 5) + customers.index % 7
    html = seglib.segment_customers(customers, columns=["<b>$x$"], n_clusters=2)._repr_html_()
    assert "&lt;b&gt;$x$" in html
    assert "<b>" not in html


def test_analyses_import_no_library_that_only_notebooks_or_figures_need(tmp_path):
    make_chinese_customers(200).to_csv(tmp_path / "customers.csv", index=False)
    script = f"""
import sys, seglib
for name in {[fields[0] for fields in ANALYSES.values()]}:
    getattr(seglib, name)("customers.csv")
print(*sys.modules.keys() & {{"IPython", "matplotlib", "mlxtend", "nbformat", "numba"}})
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split() == []
