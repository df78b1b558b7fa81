"""A program that follows a release's documentation still works. The pages come from git history."""

import ast
import json
import re
import subprocess
from pathlib import Path

import pytest

from seglib.options import parse_yaml
from seglib.parameters import parse_assignments
from seglib.run.plan import plan_jobs
from seglib.run.sweep_plan import read_sweep
from tests.support import NOTEBOOKS, REPOSITORY, uncomment_template

FIRST_PAGES = ["biclusters", "distances", "ocat", "rules", "tiers"]
# The pages of docs/library by release. contributing.md described interfaces that were replaced.
PAGES = {"3325ebb": FIRST_PAGES, "27da142": [*FIRST_PAGES, "rough-sets", "trust"]}
REMOVED_MODULE = "seglib.data.source"  # The changelog has the upgrade step.


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_released_file(release, path):
    command = ["git", "show", f"{release}:{path}"]
    result = subprocess.run(command, cwd=REPOSITORY, capture_output=True)
    if result.returncode:
        pytest.skip("needs the git history")
    return result.stdout.decode()


def read_examples(release, page, language):
    text = read_released_file(release, f"docs/{page}.md")
    examples = re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)
    assert examples
    return examples


@pytest.mark.parametrize(
    ("release", "page"), [(release, page) for release in PAGES for page in PAGES[release]]
)
def test_library_examples_run(release, page):
    for example in read_examples(release, f"library/{page}", "python"):
        if REMOVED_MODULE not in example:
            exec(example, {"__name__": "__main__"})


@pytest.mark.parametrize("release", PAGES)
def test_yaml_examples_are_accepted(release):
    Path("invoices.csv").touch()
    (params,) = read_examples(release, "own-data", "yaml")
    assert plan_jobs(["railway"], parse_yaml(params))

    (sweep,) = read_examples(release, "running", "yaml")
    Path("sweep.yaml").write_text(sweep)
    assert {point["alpha"] for point in read_sweep(Path("sweep.yaml")).points} == {1.05, 1.5}


@pytest.mark.parametrize("name", NOTEBOOKS)
@pytest.mark.parametrize("release", PAGES)
def test_parameters_and_params_files_are_accepted(release, name):
    Path("customers.csv").touch()
    cells = json.loads(read_released_file(release, f"notebooks/{name}.ipynb"))["cells"]
    cell = next(cell for cell in cells if "parameters" in cell["metadata"].get("tags", []))
    assignments = parse_assignments("".join(cell["source"]))
    defaults = {key: ast.literal_eval(value) for key, value in assignments.items()}
    template = read_released_file(release, f"params/own_data/{name}.yaml")
    (job,) = plan_jobs([name], defaults | uncomment_template(template))
    assert job.parameters.keys() == defaults.keys() - {"output_dir"}

    Path("sweep.yaml").write_text(read_released_file(release, f"params/sweeps/{name}.yaml"))
    point_count = len(read_sweep(Path("sweep.yaml")).points)
    assert point_count in ({12} if release == "3325ebb" else {10, 20})
