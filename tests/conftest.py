import os
from pathlib import Path

import pytest
from filelock import FileLock

from tests.support import THREAD_VARIABLES, check_seglib

# Test processes share the cores, so idle threads must sleep instead of busy-waiting.
_PASSIVE_WAIT = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_THREAD_TIMEOUT": "4"}


def get_directory_or_skip(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def public_directory():
    return get_directory_or_skip("SEGLIB_DATA")


@pytest.fixture(scope="session")
def reference_directory():
    return get_directory_or_skip("SEGLIB_REFERENCE")


@pytest.fixture(scope="session")
def public_run(public_directory, tmp_path_factory):
    """The outputs of `seglib run --data public` with two threads, shared by all test processes."""
    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "public"
    directory.mkdir(exist_ok=True)
    with FileLock(directory / "lock"):
        if not (directory / "done").exists():
            check_seglib(
                "run",
                "--data",
                "public",
                cwd=directory,
                env=dict.fromkeys(THREAD_VARIABLES, "2") | _PASSIVE_WAIT,
            )
            (directory / "done").touch()
    return directory / "outputs/public"
