from pathlib import Path

import pytest

from seglib.errors import InputError
from seglib.options import SegmentOptions
from seglib.parameters import RailwayParameters

PARAMETERS_CELL = 'output_dir = "out"\nalpha = 1.05\nregion = "north"'


def execute_cells(*cells):
    namespace = {"In": ["", *cells], "Path": Path}
    for cell in cells:
        exec(cell, namespace)
    return namespace


def test_from_namespace_converts_values_without_modifying_the_namespace():
    namespace = execute_cells(PARAMETERS_CELL, 'columns = "a, b"\ndata = Path("orders.csv")')
    parameters = RailwayParameters.from_namespace(namespace)
    assert (parameters.columns, parameters.data) == (["a", "b"], "orders.csv")
    assert namespace["columns"] == "a, b"
    assert SegmentOptions(**parameters.analysis_options).columns == ["a", "b"]


@pytest.mark.parametrize(
    "cells",
    [
        [PARAMETERS_CELL, '# Parameters\nregion = "south"'],
        ["import os", f"# Parameters\n{PARAMETERS_CELL}"],
        [f"# Parameters\n{PARAMETERS_CELL}", f"# Parameters\n{PARAMETERS_CELL}\nyear = 2024"],
    ],
    ids=["overridden", "same comment as papermill", "edited and rerun"],
)
def test_from_namespace_accepts_variables_added_to_the_parameters_cell(cells):
    assert RailwayParameters.from_namespace(execute_cells(*cells)).alpha == 1.05


def test_from_namespace_rejects_a_mistyped_name_injected_by_papermill():
    namespace = execute_cells(PARAMETERS_CELL, "# Parameters\nalpah = 1.2")
    with pytest.raises(InputError, match="Did you mean 'alpha'"):
        RailwayParameters.from_namespace(namespace)
