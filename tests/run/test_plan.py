"""The validation of `seglib run`, which precedes any work."""

from pathlib import Path

import papermill
import pytest

from seglib.errors import InputError
from seglib.run import cli
from seglib.run.notebooks import read_default_parameters, read_yaml
from seglib.run.plan import plan_jobs
from seglib.run.sweep_plan import read_sweep
from tests.support import NOTEBOOKS, REPOSITORY, uncomment_template, write_notebook


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("airline -p min_suport 0.1", "no parameter `min_suport`. Did you mean 'min_support'?"),
        ("-p min_suport 0.1", "Did you mean 'min_support'?"),
        ("airline -p min_support 10", "`min_support` is '10', but it must be less than or equal"),
        ("airline -p n_tiers 2.5", "must be a valid integer"),
        ("airline -p eps nan", "must be a finite number"),
        ("airline -p cuts {a:[3,1]}", "strictly increasing"),
        ("ecommerce -p reduce_first maybe", "must be a valid boolean"),
        ("airlines", "Did you mean 'airline'?"),
        ("airline --data pubilc", "Did you mean 'public'?"),
        ("airline --params absent.yaml", "no file absent.yaml"),
    ],
)
def test_invalid_argument_is_rejected_before_any_work(arguments, message, capsys):
    assert cli.main(["run", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_strings_from_yaml_and_the_command_line_are_converted():
    Path("params.yaml").write_text(
        "eps: 1e-3\nid_column: no\nmin_points: None\ncolumns: [007, on]\ncuts: {a: [1e1, 30]}"
    )
    overrides = read_yaml(Path("params.yaml")) | {"day_first": "false", "target": "a, b"}
    (job,) = plan_jobs(["airline"], overrides)
    assert job.parameters == {
        "data": "simulated",
        "eps": 0.001,
        "id_column": "no",
        "min_points": None,
        "columns": ["007", "on"],
        "cuts": {"a": [10, 30]},
        "day_first": False,
        "target": ["a", "b"],
    }


@pytest.mark.parametrize(
    ("encoding", "column"),
    [
        ("utf-8", "客户编号"),
        ("utf-16", "客户编号"),
        ("gbk", "客户的会员编号"),
        ("cp1252", "Numéro"),
    ],
)
def test_read_yaml_detects_the_encoding(encoding, column):
    Path("params.yaml").write_text(f"data: customers.csv\nid_column: {column}\n", encoding)
    assert read_yaml(Path("params.yaml"))["id_column"] == column


def test_variables_added_to_the_parameters_cell_take_the_type_of_their_default():
    cell = (
        'data = "simulated"\noutput_dir = "out"\nseed = 0\n'
        'year = 2024\nlabel = ""\nregions = sorted("ba")\ncopy = True\n_private = 1'
    )
    write_notebook(Path("notebooks/custom.ipynb"), cell, "RailwayParameters")
    (job,) = plan_jobs(["custom"], {"year": "2025", "alpha": "1.5"})
    assert job.parameters == {"data": "simulated", "alpha": 1.5, "year": 2025}
    with pytest.raises(InputError, match="`year` is 'next'"):
        plan_jobs(["custom"], {"year": "next"})


@pytest.mark.parametrize(
    ("overrides", "output_root", "expected"),
    [
        ({}, None, "outputs/simulated/airline"),
        ({"data": "public"}, None, "outputs/public/airline"),
        ({"data": "public", "seed": "0"}, None, "outputs/public/airline"),
        ({"data": "public", "seed": "1"}, None, "outputs/runs/public-seed=1/airline"),
        ({"data": "orders.csv", "seed": "1"}, None, "outputs/runs/orders/airline"),
        ({"data": "public"}, Path("results"), "results/airline"),
    ],
)
def test_only_an_unchanged_public_run_writes_the_public_directory(overrides, output_root, expected):
    Path("orders.csv").touch()
    assert plan_jobs(["airline"], overrides, output_root)[0].directory == Path(expected)


def test_init_keeps_edits_and_its_copies_take_precedence():
    assert cli.main(["init", "."]) == 0
    Path("params/simulated/airline.yaml").write_text("n_tiers: 4")
    assert cli.main(["init", "."]) == 0
    (job,) = plan_jobs(["airline"], {})
    assert (job.notebook, job.parameters["n_tiers"]) == (Path("notebooks/airline.ipynb"), 4)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_parameters_cell_equals_its_model(name):
    notebook = REPOSITORY / f"notebooks/{name}.ipynb"
    defaults = read_default_parameters(notebook)
    model = type(defaults).__base__
    assert model.notebook == name
    assert defaults.model_dump() == model().model_dump()
    assert papermill.inspect_notebook(notebook).keys() == model.model_fields.keys()


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_bundled_templates_and_sweeps_are_valid(name):
    Path("customers.csv").touch()
    template = (REPOSITORY / f"params/own_data/{name}.yaml").read_text()
    (job,) = plan_jobs([name], uncomment_template(template))
    assert job.parameters["id_column"] and job.parameters["day_first"] is True

    sweep = read_sweep(REPOSITORY / f"params/sweeps/{name}.yaml")
    assert sweep.directory == Path("outputs/public/sweeps", name)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"min_suport": 0.1}, "Did you mean 'min_support'"), ({"n_tiers": 1}, "or equal to 2")],
)
def test_plain_papermill_validates_parameters(overrides, message):
    notebook = REPOSITORY / "notebooks/airline.ipynb"
    with pytest.raises(papermill.PapermillExecutionError, match=message):
        papermill.execute_notebook(notebook, "out.ipynb", overrides, progress_bar=False)
    assert not Path("outputs").exists()
