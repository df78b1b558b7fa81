"""How `seglib run` treats the benchmark. nbval checks the notebook's outputs."""

import pytest

from seglib.run.plan import plan_jobs
from tests.support import NOTEBOOKS


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_benchmark_runs_only_if_it_is_named():
    assert {job.name for job in plan_jobs([], {})} == set(NOTEBOOKS)
    (job,) = plan_jobs(["benchmark"], {"data": "public"})
    assert job.directory.as_posix() == "outputs/public/benchmark"


def test_benchmark_rejects_a_file_before_it_runs(tmp_path):
    (tmp_path / "orders.csv").touch()
    with pytest.raises(ValueError, match="must be 'simulated' or 'public'"):
        plan_jobs(["benchmark"], {"data": "orders.csv"})
