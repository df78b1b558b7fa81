"""The nbval check of the committed notebooks must be able to fail."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support import REPOSITORY, check_seglib, write_notebook

SETUP_CELL = """
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from seglib.parameters import EcommerceParameters
from seglib.report.canvas import attach_data
from seglib.report.notebook import Report, read_notebook_dataset

parameters = EcommerceParameters(scale=0.05)
report = Report(parameters, read_notebook_dataset(parameters))
"""
TABLE_CELL = """
table = pd.DataFrame(np.ones((500, 30)))
table.iloc[321, 27] += CHANGE
report.show_table("long", table, "Long")
"""
FIGURE_CELL = """
curve = pd.DataFrame({"x": range(50), "y": 1.0})
curve.loc[33, "y"] += CHANGE
report.show_figure("curve", attach_data(Figure((1, 1)), curve))
"""


@pytest.fixture(scope="module")
def nbval_output(tmp_path_factory):
    """The output of nbval on an executed notebook, a changed copy, and one without outputs."""
    directory = tmp_path_factory.mktemp("guard")
    for name in ("conftest.py", "pyproject.toml"):
        shutil.copy(REPOSITORY / name, directory)
    parameters = 'data = "simulated"\noutput_dir = "scratch"\nseed = 0\nCHANGE = 0'
    path = directory / "notebooks/unchanged.ipynb"
    write_notebook(path, parameters, SETUP_CELL, TABLE_CELL, FIGURE_CELL)
    check_seglib("refresh", "unchanged", cwd=directory)

    path.with_stem("changed").write_text(path.read_text().replace("CHANGE = 0", "CHANGE = 0.0001"))
    write_notebook(path.with_stem("stripped"), "seed = 0", "seed += 1")
    command = [sys.executable, "-m", "pytest", "notebooks"]
    output = subprocess.run(command, cwd=directory, capture_output=True, text=True).stdout
    assert "collected 10 items" in output
    return output


@pytest.mark.parametrize(
    ("name", "expected"), [("unchanged", []), ("changed", ["2", "3"]), ("stripped", ["0", "1"])]
)
def test_nbval_fails_on_undisplayed_changes_and_on_missing_outputs(nbval_output, name, expected):
    assert re.findall(rf"FAILED notebooks/{name}.ipynb::Cell (\d)", nbval_output) == expected
