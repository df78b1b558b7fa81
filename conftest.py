"""Fail a notebook that was committed without outputs, which nbval alone would pass."""

import gc
import os

import pytest

gc.set_threshold(100_000)  # imports make many objects and little garbage
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores already
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


def pytest_runtest_call(item):
    cell = getattr(item, "cell", None)
    if cell is not None and cell.source.strip() and cell.execution_count is None:
        pytest.fail(
            f"{item.path.name} is committed without its outputs: run `make refresh`.", pytrace=False
        )


def pytest_collectstart(collector):
    """Compare only the plain text of an output, as its HTML links to machine-specific paths."""
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/html",)
