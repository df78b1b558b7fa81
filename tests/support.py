"""Helpers that call seglib as a user does, and small test inputs."""

import __future__

import contextlib
import io
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from unittest import mock

import nbformat
import numpy as np
import pandas as pd

from seglib.options import parse_yaml
from seglib.run import cli

REPOSITORY = Path(__file__).resolve().parent.parent
NOTEBOOKS = ["airline", "railway", "telecom_segments", "telecom_churn", "ecommerce"]
THREAD_VARIABLES = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "LOKY_MAX_CPU_COUNT"]
SKIP_FIGURES = {"SEGLIB_SKIP_FIGURES": "1"}
SEGLIB_COMMAND = [sys.executable, "-m", "seglib"]


def run_seglib(*arguments, cwd, env=()):
    """Run the seglib command in this process, which saves the seconds that its imports take."""
    with (
        contextlib.chdir(cwd),
        mock.patch.dict(os.environ, env),
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
    ):
        status = cli.main(list(map(str, arguments)))
    return subprocess.CompletedProcess(arguments, status, stdout.getvalue(), stderr.getvalue())


def check_seglib(*arguments, **options):
    """Run the seglib command, and assert that it exits with status 0."""
    result = run_seglib(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result


def read_code_cells(name, skip_tag=None):
    cells = nbformat.read(REPOSITORY / f"notebooks/{name}.ipynb", as_version=4).cells
    return [
        cell
        for cell in cells
        if cell.cell_type == "code" and skip_tag not in cell.metadata.get("tags", [])
    ]


def run_cell(source, namespace):
    exec(compile(source, "<cell>", "exec", __future__.annotations.compiler_flag), namespace)


def run_cells(
    name, output_directory, replace=None, skip_tag="analysis", figures=False, **parameters
):
    """Run a notebook in this process, writing to `output_directory`, and return its namespace.

    `replace` redefines names as a researcher's cell would, right after the cell that first binds
    each. A value is the new object, or source code that defines it. The cells tagged `skip_tag`
    are not run.
    """
    namespace = {"__name__": "__main__"}
    pending = dict(replace or {})
    overrides = {
        key: str(value) if isinstance(value, Path) else value for key, value in parameters.items()
    }
    environment = {} if figures else SKIP_FIGURES
    with mock.patch.dict(os.environ, environment), contextlib.redirect_stdout(io.StringIO()):
        for cell in read_code_cells(name, skip_tag):
            run_cell(cell.source, namespace)
            if "parameters" in cell.metadata.get("tags", []):
                namespace.update(overrides, output_dir=str(output_directory))
            for key in pending.keys() & namespace.keys():
                replacement = pending.pop(key)
                if isinstance(replacement, str):
                    run_cell(replacement, namespace)
                else:
                    namespace[key] = replacement
    assert not pending, f"the notebook never binds {list(pending)}"
    return namespace


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"condition is still false after {timeout} s"
        time.sleep(0.05)


def read_files(directory, pattern="**/*"):
    """Return the bytes of each matching file, by its path relative to `directory`."""
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.glob(pattern)
        if path.is_file()
    }


def uncomment_template(template):
    """Return the parameters of a params/own_data file, including those that are commented out."""
    lines = [line.removeprefix("# ") for line in template.splitlines()[2:] if ": " in line]
    return parse_yaml("\n".join(lines))


def write_notebook(path, parameters, *cells):
    parameters_cell = nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]})
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    cells = [
        nbformat.v4.new_markdown_cell("# Small"),
        parameters_cell,
        *map(nbformat.v4.new_code_cell, cells),
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), path)
    return path


def write_small_notebook(directory):
    """Write a notebook that loads no numerical library, and runs `hook` before it saves."""
    save_cell = """
        verdict = "holds" if size > 1 else "fails"
        files["claims.csv"] = (
            "id,claim,paper,ours,verdict,basis,reading\\n"
            f"X1,Big,2,{size},{verdict},simulated,Lenient\\n"
            "X2,Constant,1,1,holds,simulated,Lenient\\n"
        ).encode()
        manifest = dict(notebook="small", basis="simulated", data_set="toy", reading="lenient")
        manifest["parameters"] = {"data": data}
        write_results(Path(output_dir), files, manifest)
        display(output_dir, metadata={"seglib": {"section": "saved"}})
    """
    return write_notebook(
        directory / "notebooks/small.ipynb",
        'data = "simulated"\noutput_dir = "scratch"\nseed = 0\nsize = 1\nhook = "pass"',
        "import os, signal, sys, time\nfrom pathlib import Path\n"
        "from seglib.report.output import write_results",
        'total = 10 * size + seed + (0 if data == "simulated" else os.path.getsize(data))\n'
        'files = {"tables/metrics.csv": f"metric,value\\ntotal,{total}\\n".encode()}',
        "exec(hook)",
        textwrap.dedent(save_cell).strip(),
    )


def make_chinese_customers(n=30):
    """Return customers whose ids and column names need escaping in HTML, SQL and CSV."""
    rng = np.random.default_rng(1)
    flights = rng.integers(1, 40, n)
    distance = rng.lognormal(8, 1, n).round()
    days = rng.integers(1, 300, n)
    spend = (300 * flights + 0.2 * distance + rng.normal(0, 200, n)).round(2)
    return pd.DataFrame(
        {
            "客户编号": [
                "007",
                "NA",
                "123456789012345678",
                "",
                "=1+1",
                *(f"{i:03}" for i in range(10, n + 5)),
            ],
            "飞行次数": flights,
            "里程": np.where(np.arange(n) == 6, np.nan, distance),
            "<b>$x$": days,
            "地区": rng.choice(["北京", "上海", "广州"], n),
            'o\'brien "net"': np.round(spend * rng.uniform(0.85, 1, n)),
            "消费金额": spend,
            "是否流失": np.where(days > 200, "是", "否"),
            "客户价值": np.where(spend > 7000, "高", "低"),
        }
    )
