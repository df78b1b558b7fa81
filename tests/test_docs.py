"""The manual's commands and examples run, and its links resolve."""

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import seglib
from seglib.data import simulate
from tests.support import REPOSITORY, SKIP_FIGURES, check_seglib

PAGES = [*sorted(REPOSITORY.glob("README*.md")), *sorted(REPOSITORY.glob("docs/**/*.md"))]
CODE_BLOCK = re.compile(r"^```(sh|python|yaml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def get_page_id(page):
    return page.relative_to(REPOSITORY).as_posix()


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """A clone's notebooks and params, and the input files that the manual's examples name."""
    directory = tmp_path_factory.mktemp("examples")
    for name in ("notebooks", "params"):
        ignore = shutil.ignore_patterns("outputs")
        shutil.copytree(REPOSITORY / name, directory / name, ignore=ignore)

    names = {
        "FLIGHT_COUNT": "flights",
        "SEG_KM_SUM": "miles",
        "LAST_TO_END": "days away",
        "FARE": "fare",
    }
    for seed, file_name in enumerate(["customers.csv", "new.csv"]):
        members, _ = simulate.airline_members(seed, 0.005)
        members = members[["MEMBER_NO", *names]].rename(columns=names)
        members["churn"] = members["days away"] > 300
        members.to_csv(directory / file_name, index=False)
    invoices, _ = simulate.waybills(0, 0.02)
    invoices.to_csv(directory / "invoices.csv", index=False)
    return directory


def run_shell_example(code):
    for line in code.replace("\\\n", " ").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program != "seglib":
            command = [Path(sys.executable).with_name(program), *arguments]
            subprocess.run(command, env=os.environ | SKIP_FIGURES, check=True)
        elif arguments != ["run", "--data", "public"]:  # That command is the fixture `public_run`.
            check_seglib(*arguments, cwd=".", env=SKIP_FIGURES)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE_BLOCK.search(page.read_text("utf-8"))], ids=get_page_id
)
def test_examples_run(page, example_directory, tmp_path, monkeypatch, request):
    monkeypatch.chdir(shutil.copytree(example_directory, tmp_path / "examples"))
    namespace = {"__name__": "__main__"}
    for language, code in CODE_BLOCK.findall(page.read_text("utf-8")):
        if re.search("public|load_dataset|run_benchmark", code):
            request.getfixturevalue("public_directory")  # tests never download
        if language == "yaml":
            Path(code.split()[1]).write_text(code)  # the first line is `# <file name>`
        elif language == "python":
            exec(code, namespace)
        else:
            run_shell_example(code)


@pytest.mark.parametrize(
    "page", [*PAGES, *sorted(REPOSITORY.glob("outputs/public/**/README.md"))], ids=get_page_id
)
def test_links_and_make_targets_exist(page):
    text = page.read_text("utf-8")
    links = re.findall(r"\]\((?!http|data:)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []

    targets = re.findall(r"(?m)^(\w+):", (REPOSITORY / "Makefile").read_text())
    assert set(re.findall(r"(?m)(?:`|^)make (\w+)(?=`| +#| \w+`)", text)) <= set(targets)


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_linked_headings_exist(page):
    for path, anchor in re.findall(r"\]\(([\w./-]+\.md)#([\w-]+)\)", page.read_text("utf-8")):
        headings = re.findall(r"(?m)^#+ (.+)", (page.parent / path).read_text("utf-8"))
        assert anchor in [heading.lower().replace(" ", "-") for heading in headings], path


def test_every_public_name_has_a_docstring_example():
    assert [name for name in seglib.__all__ if ">>>" not in getattr(seglib, name).__doc__] == []


def test_methods_import_nothing_else_from_the_package():
    modules = {
        node.module
        for path in REPOSITORY.glob("seglib/methods/**/*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("seglib")
    }
    assert modules
    assert all(module.startswith(("seglib.methods", "seglib.errors")) for module in modules)


def test_wheel_includes_every_package():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    init_files = REPOSITORY.glob("seglib/**/__init__.py")
    packages = {".".join(path.parent.relative_to(REPOSITORY).parts) for path in init_files}
    assert packages <= set(project["tool"]["setuptools"]["packages"])
