"""`seglib sweep`: run one notebook over a grid, on local cores or a Dask cluster, resumably."""

import hashlib
import json
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, as_completed
from contextlib import contextmanager
from pathlib import Path

from nbformat import NotebookNode
from tqdm import tqdm

from seglib.errors import InputError, NotebookError
from seglib.report.evidence import update_evidence
from seglib.report.output import replace_file, write_results
from seglib.run.execute import parse_notebook
from seglib.run.plan import BUILTIN_DATA
from seglib.run.sweep_plan import Sweep
from seglib.run.sweep_worker import Point, PointResult, WorkerPool, execute_in_kernel, run_point
lazy from seglib.report.sweep_summary import render_sweep_summary

_CONNECT_TIMEOUT_SECONDS = 10


def run_sweep(sweep: Sweep, scheduler: str | None, worker_count: int | None) -> None:
    """Execute a Jupyter notebook for each parameter combination in `sweep`, and write a summary.

    Results are cached, so a rerun resumes. If any run fails, NotebookError is raised in place of
    the summary. `scheduler` is a Dask address, or None for `worker_count` local processes.

    Each notebook tests the claims of a published paper. If the grid is one that ships with seglib
    (`sweep.is_bundled`), the test results are also stored in evidence.csv, for later reports.
    """
    name = sweep.notebook.stem
    notebook = parse_notebook(sweep.notebook.read_text("utf-8"))
    notebook.cells = [
        cell for cell in notebook.cells if sweep.skip_tags.isdisjoint(cell.metadata.tags)
    ]
    for cell in notebook.cells:
        cell.get("outputs", []).clear()  # The notebook is copied to a worker for each point.
    data_paths = sorted({point["data"] for point in sweep.points}.difference(BUILTIN_DATA))
    files = {path: Path(path).expanduser().read_bytes() for path in data_paths}

    fingerprint = _compute_fingerprint(notebook, files)
    cache_paths = []
    pending = {}
    for point in sweep.points:
        key = hashlib.sha256(json.dumps([fingerprint, point], sort_keys=True).encode()).hexdigest()
        path = sweep.directory / ".points" / f"{key}.json"
        cache_paths.append(path)
        if not path.exists():
            pending[path] = point
    print(f"{len(cache_paths)} points, {sum(map(Path.exists, cache_paths))} cached.", flush=True)

    failure_count = 0
    with _open_executor(scheduler, worker_count, notebook, files) as submit_point:
        futures = {submit_point(point): path for path, point in pending.items()}
        progress = tqdm(as_completed(futures), "sweep", len(futures), leave=False, disable=None)
        for number, future in enumerate(progress, 1):
            path = futures[future]
            try:
                replace_file(path, json.dumps(future.result()).encode())
                status = "done"
            except Exception as error:  # A cluster can lose a point in many ways.
                failure_count += 1
                status = f"failed: {str(error) or type(error).__name__}"
            setting = ", ".join(f"{axis}={pending[path][axis]}" for axis in sweep.axes)
            tqdm.write(f"[{number}/{len(futures)}] {setting} {status}", sys.stderr)
    if failure_count:
        raise NotebookError(
            f"{failure_count} of {len(cache_paths)} points failed. The others are cached."
        )

    results = [json.loads(path.read_bytes()) for path in cache_paths]
    settings = [{axis: str(point[axis]) for axis in sweep.axes} for point in sweep.points]
    summary = render_sweep_summary(name, settings, results)
    write_results(sweep.directory, summary, {"notebook": name})
    print(f"Sweep: {sweep.directory / 'README.md'}")

    if sweep.is_bundled:
        root = sweep.directory.parents[1]
        update_evidence(root, name, [row for result in results for row in result["evidence"]])
        print(f"Evidence: {root}. `seglib run {name} --data public` updates the scorecard from it.")


@contextmanager
def _open_executor(
    scheduler: str | None, worker_count: int | None, notebook: NotebookNode, files: dict[str, bytes]
) -> Iterator[Callable[[Point], Future[PointResult]]]:
    """Yield a function that submits one run of `notebook`, given its parameters, as a Future.

    It runs in a local process, or on the Dask `scheduler`. `files` has the data files by path.
    """
    if scheduler is None:
        with WorkerPool(worker_count) as pool:
            yield lambda point: pool.submit(
                pool.run_in_worker, notebook, point, files.get(point["data"])
            )
        return

    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: install seglib with its `dask` extra.") from None
    with Client(scheduler, timeout=_CONNECT_TIMEOUT_SECONDS) as client:
        # Each file is sent once, as a task. Dask warns of a large task and recommends `scatter`,
        # but scattered data is lost with its workers, whereas a task is recomputed.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            uploads = {path: client.submit(bytes, content) for path, content in files.items()}
        executor = client.get_executor(pure=False)
        yield lambda point: executor.submit(
            run_point, execute_in_kernel, notebook, point, uploads.get(point["data"])
        )


def _compute_fingerprint(notebook: NotebookNode, files: dict[str, bytes]) -> list[str]:
    """Return the SHA-256 of each code cell, seglib source file and data file, for a cache key."""
    code = [cell.source.encode() for cell in notebook.cells if cell.cell_type == "code"]
    library = map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py")))
    return [hashlib.sha256(content).hexdigest() for content in (*code, *library, *files.values())]
