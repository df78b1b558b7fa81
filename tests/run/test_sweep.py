import os
import signal
import subprocess
import sys

import nbformat
import pandas as pd
import pytest

from tests.support import (
    SEGLIB_COMMAND,
    check_seglib,
    read_files,
    run_seglib,
    wait_until,
    write_small_notebook,
)


def write_sweep(directory, hook="pass"):
    write_small_notebook(directory)
    (directory / "five.txt").write_text("12345")
    (directory / "grid.yaml").write_text(
        f'notebook: small\nparameters:\n  data: five.txt\n  hook: "{hook}"\n'
        "grid:\n  size: [1, 2, 3]\nseeds: [0, 1]\n"
    )


def test_sweep_collects_verdicts_and_metrics_and_resumes(tmp_path):
    write_sweep(
        tmp_path, "assert size < 3 or os.path.exists('fixed'); open('calls', 'a').write('x')"
    )
    first = run_seglib("sweep", "grid.yaml", cwd=tmp_path)
    assert (first.returncode, "2 of 6 points failed" in first.stderr) == (1, True)
    (tmp_path / "fixed").touch()
    assert "6 points, 4 cached" in check_seglib("sweep", "grid.yaml", cwd=tmp_path).stdout
    assert (tmp_path / "calls").read_text() == "x" * 6

    directory = tmp_path / "outputs/sweeps/grid"
    table = pd.read_csv(directory / "sweep.csv")
    assert table.total.tolist() == [15, 16, 25, 26, 35, 36]
    assert table.X1.tolist() == ["fails"] * 2 + ["holds"] * 4
    assert pd.read_csv(directory / "dependence.csv").fillna("")["depends on"].tolist() == [
        "size",
        "",
    ]
    assert (directory / "sweep.svg").read_text().count(">size=") == 3

    (tmp_path / "five.txt").write_text("other data")
    assert "6 points, 0 cached" in check_seglib("sweep", "grid.yaml", cwd=tmp_path).stdout


def test_worker_is_reused_with_an_empty_namespace_and_replaced_if_it_dies(tmp_path):
    write_sweep(
        tmp_path,
        "assert 'pid' not in globals(); pid = os.getpid(); Path(f'{pid}.pid').touch(); "
        "total == 25 and os._exit(1); total == 35 and sys.exit()",
    )
    result = run_seglib("sweep", "grid.yaml", "-j", "1", cwd=tmp_path)
    assert "size=2, seed=0 failed: The worker died" in result.stderr
    assert "size=3, seed=0 failed: SystemExit in cell 6" in result.stderr
    assert "2 of 6 points failed" in result.stderr
    assert len(list(tmp_path.glob("*.pid"))) == 2


def test_cells_with_a_skipped_tag_neither_run_nor_invalidate_the_cache(tmp_path):
    write_sweep(tmp_path)
    with (tmp_path / "grid.yaml").open("a") as file:
        file.write("skip_tags: [exhibit]\n")
    path = tmp_path / "notebooks/small.ipynb"
    notebook = nbformat.read(path, as_version=4)
    for cached_count in (0, 6):
        notebook.cells.append(nbformat.v4.new_code_cell("1 / 0", metadata={"tags": ["exhibit"]}))
        nbformat.write(notebook, path)
        assert f"{cached_count} cached" in check_seglib("sweep", "grid.yaml", cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("notebook: airline\ngrid: {n_bin: [2]}", "Did you mean 'n_bins'"),
        ("notebook: airline\ngrid: {n_bins: [5, 0]}", "`n_bins` is '0'"),
        ("notebook: airline\nseed: [1]", "Did you mean 'seeds'"),
        ("notebook: airline\ngrid: {n_bins: 5}", "must be a valid list"),
        (
            f"notebook: airline\nseeds: {[0] * 101}\ngrid: {{n_bins: {[2] * 100}}}",
            "limit is 10,000",
        ),
    ],
    ids=["name", "range", "section", "no list", "limit"],
)
def test_invalid_sweep_is_rejected_before_any_work(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    result = run_seglib("sweep", "bad.yaml", cwd=tmp_path)
    assert (result.returncode, message in result.stderr) == (2, True)
    assert not (tmp_path / "outputs").exists()


@pytest.fixture
def cluster(tmp_path):
    """A scheduler on loopback, and two workers in a directory without the sweep's files."""
    distributed = pytest.importorskip("distributed")
    worker_directory = tmp_path / "worker_directory"
    worker_directory.mkdir()
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address=None, protocol="tcp://"
    ) as local:
        command = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            local.scheduler_address,
            "--host",
            "127.0.0.1",
        ]
        command += ["--nthreads", "1", "--no-nanny", "--no-dashboard"]
        workers = [
            subprocess.Popen(command, cwd=worker_directory, stderr=subprocess.DEVNULL)
            for _ in range(2)
        ]
        try:
            wait_until(lambda: len(local.scheduler.workers) == 2)
            yield local.scheduler_address, worker_directory, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_dask_sweep_equals_local_sweep_when_a_worker_dies(tmp_path, cluster):
    address, worker_directory, workers = cluster
    write_sweep(tmp_path, "Path(f'busy{os.getppid()}').touch()")
    check_seglib("sweep", "grid.yaml", "--out", "local", cwd=tmp_path)
    sweep = subprocess.Popen(
        [*SEGLIB_COMMAND, "sweep", "grid.yaml", "--out", "dask", "--scheduler", address],
        cwd=tmp_path,
    )
    wait_until((worker_directory / f"busy{workers[0].pid}").exists)
    os.kill(workers[0].pid, signal.SIGKILL)
    assert sweep.wait(180) == 0
    assert (worker_directory / f"busy{workers[1].pid}").exists()
    assert len(read_files(tmp_path / "dask", "*.csv")) == 2
    assert read_files(tmp_path / "dask", "*.csv") == read_files(tmp_path / "local", "*.csv")
