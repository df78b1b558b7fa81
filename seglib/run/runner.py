"""`seglib run` and `seglib refresh`: execute notebooks in parallel, and save their results."""

import os
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import as_completed
from pathlib import Path

from nbformat import NotebookNode
from tqdm import tqdm

from seglib.errors import InputError, NotebookError
from seglib.report.output import (
    MANIFEST_NAME,
    read_manifest,
    redact_data_path,
    replace_file,
    write_results,
)
from seglib.report.scorecard import write_scorecard
from seglib.run.execute import (
    NotebookPool,
    execute_notebook,
    inject_parameters,
    parse_notebook,
    serialize_notebook,
)
from seglib.run.plan import Job
lazy from seglib.report.pages import render_notebook_pages


def run_jobs(jobs: Sequence[Job], worker_count: int | None, command: Sequence[str]) -> int:
    """Execute notebooks in parallel, write their reports, and return 1 if any failed, or else 0.

    Prints the paths of the reports, and updates the page beside them that lists which published
    claims replicated. `command` is the user's command line, which an error repeats with suggested
    options.
    """
    core_count = os.process_cpu_count() or 1
    worker_count = min(worker_count or core_count, len(jobs))
    thread_count = max(1, core_count // worker_count)

    with NotebookPool(worker_count) as pool:
        futures = {pool.submit(_run_job, job, pool, thread_count, command): job for job in jobs}
        for number, future in enumerate(as_completed(futures), 1):
            try:
                future.result()
                status = "done"
            except (NotebookError, InputError, OSError) as error:
                status = f"failed: {error}"
            tqdm.write(f"[{number}/{len(jobs)}] {futures[future].name} {status}", sys.stderr)

    finished = [job for future, job in futures.items() if not future.exception()]
    scorecard_directories = set()
    for job in finished:
        if len(jobs) == 1 or not job.runs_paper_cells:
            print(*read_manifest(job.directory).get("answer", []), "", sep="\n")
        print(f"Report: {job.directory / 'report.html'}")
        if job.has_scorecard and (job.directory / "claims.csv").exists():
            scorecard_directories.add(job.directory.parent)
    for directory in sorted(scorecard_directories):
        print(f"Scorecard: {write_scorecard(directory)}")
    return int(len(finished) < len(jobs))


def refresh_notebooks(paths: Sequence[Path]) -> None:
    """Execute notebooks in parallel, each in its directory, and overwrite them with the outputs."""

    def refresh_notebook(path: Path) -> None:
        """Execute one notebook and overwrite its file. On failure, raise and leave it unchanged."""
        notebook = parse_notebook(path.read_text("utf-8"))
        try:
            execute_notebook(
                notebook,
                pool.register_kernel,
                working_directory=path.parent,
                progress_label=path.stem,
            )
        except NotebookError as error:
            raise NotebookError(f"{path} is unchanged, as it failed: {error}") from None
        replace_file(path, serialize_notebook(notebook))
        print(f"Refreshed {path}")

    with NotebookPool(None) as pool:
        list(pool.map(refresh_notebook, paths))


def _run_job(job: Job, pool: NotebookPool, thread_count: int, command: Sequence[str]) -> None:
    """Execute a notebook with a temporary `output_dir`, then write its results in one step.

    On failure, saves `<name>.failed.ipynb` and raises NotebookError, which may suggest options to
    add to `command`, the user's command line.
    """
    notebook = parse_notebook(job.notebook.read_text("utf-8"), job.runs_paper_cells)
    failed_path = job.directory.parent / f"{job.name}.failed.ipynb"

    with tempfile.TemporaryDirectory(prefix="seglib-") as output_dir:
        inject_parameters(notebook, job.parameters | {"output_dir": output_dir})
        try:
            execute_notebook(
                notebook, pool.register_kernel, thread_count=thread_count, progress_label=job.name
            )
            manifest = read_manifest(Path(output_dir))
            if not manifest:
                raise NotebookError("The notebook ended without calling report.save().")
        except NotebookError as error:
            if pool.is_closed:  # The user interrupted the run.
                raise
            cause = error.__cause__
            message = cause.format_for_command(command) if isinstance(cause, InputError) else error
            try:
                replace_file(failed_path, _export_notebook(notebook, job))
            except OSError:
                raise NotebookError(str(message)) from None
            raise NotebookError(f"{message}\nThe failed notebook: {failed_path}") from None
        files = _read_files(Path(output_dir))

    del files[MANIFEST_NAME]
    files["notebook.ipynb"] = _export_notebook(notebook, job)
    if job.runs_paper_cells:
        files |= render_notebook_pages(notebook, files, manifest)
    write_results(job.directory, files, manifest, Path(job.parameters["data"]).expanduser())
    failed_path.unlink(missing_ok=True)


def _read_files(directory: Path) -> dict[str, bytes]:
    """Return every file below `directory`, including those that a user's own cell wrote."""
    paths = filter(Path.is_file, directory.rglob("*"))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def _export_notebook(notebook: NotebookNode, job: Job) -> bytes:
    """Return an executed notebook as .ipynb bytes, with local paths removed from its parameters.

    These are the temporary `output_dir` and the directory of an absolute `data` path.
    """
    inject_parameters(notebook, redact_data_path(job.parameters))
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [
                output
                for output in cell.outputs
                if output.get("metadata", {}).get("seglib", {}).get("section") != "saved"
            ]
    return serialize_notebook(notebook)
