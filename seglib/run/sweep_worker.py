"""Execute the points of a sweep: in reusable local processes, or in a kernel on a Dask worker."""

import contextlib
import copy
import multiprocessing
import os
import signal
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from nbformat import NotebookNode
lazy from IPython.core.interactiveshell import InteractiveShell
lazy from IPython.utils.capture import capture_output
lazy from traitlets.config import Config

from seglib.errors import NotebookError
from seglib.report.output import read_manifest, read_rows
from seglib.run.execute import execute_notebook, get_thread_limits, inject_parameters

type Point = dict[str, Any]
type PointResult = dict[str, Any]

_ENVIRONMENT = frozendict(SEGLIB_SKIP_FIGURES="1", SEGLIB_SWEEP_POINT="1", MPLBACKEND="agg")


class WorkerPool(ThreadPoolExecutor):
    """Threads that each own a process, which imports the libraries once and runs many points.

    In a single ProcessPoolExecutor, the death of one process would fail every pending point.
    """

    def __init__(self, worker_count: int | None) -> None:
        super().__init__(worker_count or os.process_cpu_count())
        context = multiprocessing.get_context("spawn")
        self._workers: dict[int, ProcessPoolExecutor] = defaultdict(
            lambda: ProcessPoolExecutor(1, context, _initialize_worker)
        )

    def run_in_worker(self, *arguments: Any) -> PointResult:
        """Return `run_point(..., *arguments)`, one notebook run, from this thread's subprocess.

        If the subprocess dies, raises NotebookError, and the next call starts a new one.
        """
        worker = self._workers[threading.get_ident()]
        try:
            return worker.submit(run_point, _execute_in_shell, *arguments).result()
        except BrokenExecutor:
            del self._workers[threading.get_ident()]
            raise NotebookError("The worker died, perhaps for lack of memory.") from None

    def __exit__(self, *exception: object) -> None:
        """Cancel pending tasks, kill the worker processes, and wait for the threads."""
        self.shutdown(wait=False, cancel_futures=True)
        for worker in list(self._workers.values()):
            worker.kill_workers()
        self.shutdown()


def run_point(
    execute: Callable[[NotebookNode], None],
    notebook: NotebookNode,
    point: Point,
    content: bytes | None,
) -> PointResult:
    """Run a copy of `notebook` by calling `execute`, with the parameter values `point`.

    Returns `metrics` by name and, for the published claims that the notebook tests, `verdicts`
    ("holds", "fails", ...) and `evidence` (each statistic and its pass thresholds). `content` is
    the bytes of the user's data file, if any, so that a worker needs no shared disk.
    """
    with tempfile.TemporaryDirectory(prefix="seglib-") as directory:
        output = Path(directory, "results")
        parameters = point | {"output_dir": str(output)}
        if content is not None:
            data_path = Path(directory, Path(point["data"]).name)
            data_path.write_bytes(content)
            parameters["data"] = str(data_path)

        notebook = copy.deepcopy(notebook)
        inject_parameters(notebook, parameters)
        execute(notebook)

        claims = read_rows(output / "claims.csv")
        metrics = read_rows(output / "tables/metrics.csv")
        return {
            "verdicts": {row["id"]: row["verdict"] for row in claims},
            "metrics": {row["metric"]: row["value"] for row in metrics},
            "evidence": read_manifest(output).get("evidence", []),
        }


def execute_in_kernel(notebook: NotebookNode) -> None:
    """Execute `notebook` in a new kernel, which isolates it from a Dask worker's other tasks."""
    execute_notebook(notebook, environment=_ENVIRONMENT)


def _execute_in_shell(notebook: NotebookNode) -> None:
    """Execute `notebook` in this process, in an empty namespace, and discard its outputs."""
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.reset()
    with capture_output(), contextlib.chdir(Path.cwd()):
        for number, cell in enumerate(notebook.cells, 1):
            if cell.cell_type != "code":
                continue
            result = shell.run_cell(cell.source, store_history=True)
            error = result.error_before_exec or result.error_in_exec
            if error is not None:
                raise NotebookError(f"{type(error).__name__} in cell {number}: {error}")


def _initialize_worker() -> None:
    """Limit a new worker to one thread and no figures, ignore Ctrl-C, and exit with the parent."""

    def exit_with_parent() -> None:
        """Block until the parent process ends, then terminate this process."""
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    os.environ.update(get_thread_limits(1), **_ENVIRONMENT)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=exit_with_parent, daemon=True).start()
