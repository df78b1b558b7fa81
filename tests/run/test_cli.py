"""The commands that start no kernel."""

import logging
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import seglib
from seglib.errors import InputError
from seglib.options import ScoreOptions
from seglib.run import cli


@pytest.fixture(autouse=True)
def use_directory_with_orders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("orders.csv").touch()


@pytest.fixture
def segment_customers():
    function = mock.Mock()
    function.return_value.format_summary.return_value = "Five segments."
    with mock.patch.dict(vars(seglib), segment_customers=function):
        yield function


def test_flags_become_keyword_arguments(segment_customers, capsys):
    flags = ["--n-clusters", "4", "--exclude", "a, b", "--day-first", "--date-column", "Date"]
    assert cli.main(["segment", "orders.csv", *flags]) == 0
    segment_customers.assert_called_once_with(
        Path("orders.csv"), n_clusters=4, exclude=["a", "b"], day_first=True, date_column="Date"
    )
    segment_customers.return_value.save.assert_called_once_with(Path("outputs/runs/orders/segment"))
    expected = "Five segments.\n\nReport: outputs/runs/orders/segment/report.html\n"
    assert capsys.readouterr().out == expected


def test_out_is_the_directory_that_receives_the_files(segment_customers):
    assert cli.main(["segment", "orders.csv", "--out", "results", "--day-first", "false"]) == 0
    assert segment_customers.call_args.kwargs == {"day_first": False}
    segment_customers.return_value.save.assert_called_once_with(Path("results"))
    assert not Path("outputs").exists()


def test_input_error_suggests_the_user_command_with_flags(segment_customers, capsys):
    segment_customers.side_effect = InputError("Set `date_column`.", date_column="Order Date")
    assert cli.main(["segment", "orders.csv", "--seed", "1"]) == 2
    message = capsys.readouterr().err
    assert "Set `--date-column`." in message
    assert "seglib segment orders.csv --seed 1 --date-column 'Order Date'" in message
    assert not Path("outputs").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("segment orders.csv --n-clusters 1", "`--n-clusters` is '1'"),
        ("churn absent.csv", "no file absent.csv"),
        ("tree orders.csv --out orders.csv", "is a file"),
        ("tiers customers.csv --out .", "would overwrite an input"),
        ("score model.json orders.csv --out out.csv -p id_colum id", "Did you mean 'id_column'"),
    ],
)
def test_invalid_arguments_exit_with_status_2(arguments, message, capsys):
    Path("customers.csv").touch()
    assert cli.main(arguments.split()) == 2
    assert message in capsys.readouterr().err


def test_mistyped_flag_gets_a_suggestion(capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["segment", "orders.csv", "--date_column", "Date"])
    assert "Did you mean '--date-column'?" in capsys.readouterr().err


@pytest.mark.parametrize(("size", "is_logged"), [(0, False), (2**22, True)])
def test_progress_is_logged_only_for_a_large_file(segment_customers, caplog, size, is_logged):
    caplog.set_level(logging.NOTSET, "seglib")  # Restores the level after the test.
    Path("orders.csv").write_bytes(bytes(size))
    cli.main(["segment", "orders.csv"])
    assert logging.getLogger("seglib.data").isEnabledFor(logging.INFO) == is_logged


def test_score_accepts_flags_and_key_value_pairs(capsys):
    score_file = mock.Mock(return_value=["Scored."])
    arguments = "score model.json orders.csv --out out.csv -p id_column id --whole-histories"
    with mock.patch.dict(vars(cli), score_file=score_file):
        assert cli.main(arguments.split()) == 0
    assert score_file.call_args.args[3] == ScoreOptions(id_column="id", whole_histories=True)
    assert capsys.readouterr().out == "Scored.\n"


def test_parameters_prints_defaults_and_allowed_values(capsys):
    assert cli.main(["parameters", "railway"]) == 0
    expected = "n_clusters = 5\n    The number of segments. Allowed: an integer >= 2 and <= 20."
    assert expected in capsys.readouterr().out


@pytest.mark.parametrize("arguments", ["churn --help", "usage orders.csv --seed x", "run -p x 1"])
def test_help_and_invalid_options_load_no_numerical_library(arguments):
    code = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules));"
        "from seglib.run.cli import main; main()"
    )
    command = [sys.executable, "-c", code, *arguments.split()]
    modules = subprocess.run(command, capture_output=True, text=True).stdout.split()
    assert "seglib.options" in modules
    assert not {"numpy", "pandas", "papermill"} & set(modules)
