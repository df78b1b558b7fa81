"""Execute a notebook through papermill, in a kernel of this interpreter."""

import ast
import logging
import os
import re
import sys
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import Popen
from typing import Any

import nbformat
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpec
from nbformat import NotebookNode
from papermill.engines import NBClientEngine

from seglib.errors import InputError, NotebookError
from seglib.parameters import INJECTED_CELL_HEADER

_INJECTED_TAG = "injected-parameters"
_KERNEL_COMMAND = (sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_MAX_SOCKET_DIRECTORY_LENGTH = 90  # The path of a Unix socket is limited to about 104 bytes.
_MAX_MESSAGE_LENGTH = 400  # Five lines of a terminal. The failed notebook has the rest.


class NotebookPool(ThreadPoolExecutor):
    """Threads that each wait for a kernel. On exit, as after Ctrl-C, the kernels are killed."""

    def __init__(self, worker_count: int | None) -> None:
        super().__init__(worker_count or os.process_cpu_count())
        self._kernels: list[Popen[bytes]] = []
        self.is_closed = False

    def register_kernel(self, process: Popen[bytes]) -> None:
        """Record a kernel's process to kill on exit, or kill it now if the pool is closed."""
        self._kernels.append(process)
        if self.is_closed:
            process.kill()

    def __exit__(self, *exception: object) -> None:
        """Cancel pending tasks, kill every kernel, and wait for the threads."""
        self.is_closed = True
        self.shutdown(wait=False, cancel_futures=True)
        for process in self._kernels:
            process.kill()
        self.shutdown()


def execute_notebook(
    notebook: NotebookNode,
    on_kernel_start: Callable[[Popen[bytes]], None] | None = None,
    *,
    thread_count: int = 1,
    environment: Mapping[str, str] = {},
    working_directory: Path | None = None,
    progress_label: str = "",
) -> None:
    """Execute `notebook` in place, and raise NotebookError unless every cell succeeds.

    Parameters
    ----------
    on_kernel_start
        Called with the kernel's process.
    thread_count
        The size of the numerical libraries' thread pools, unless the user has set it. Kernels
        that each start a thread per core slow one another down.
    environment
        Additional environment variables for the kernel.
    working_directory
        The kernel's working directory. By default, that of this process.
    progress_label
        If given, a terminal shows a progress bar with this label.
    """

    class KernelManager(AsyncKernelManager):
        # Installed kernelspecs are ignored, as a user's `python3` may be another environment.
        kernel_spec = KernelSpec(
            argv=[*_KERNEL_COMMAND, "--log-level=CRITICAL"],
            env={**get_thread_limits(thread_count), **environment},
            language="python",
        )

        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            """Start the kernel, on Unix sockets if possible, and call `on_kernel_start`."""
            # Unlike the free TCP ports that two kernels pick at once, socket files cannot collide.
            if os.name == "posix" and len(socket_directory) < _MAX_SOCKET_DIRECTORY_LENGTH:
                self.transport = "ipc"
                self.ip = f"{socket_directory}/k"
            await super().start_kernel(cwd=working_directory, **options)
            if on_kernel_start:
                on_kernel_start(self.provisioner.process)  # type: ignore[union-attr]

    logging.getLogger("papermill").setLevel("CRITICAL")  # The caller reports a failure, once.
    notebook.metadata.papermill = {}
    tqdm_options = {"desc": progress_label, "leave": False, "disable": None}
    try:
        with tempfile.TemporaryDirectory(prefix="seglib-") as socket_directory:
            NBClientEngine.execute_notebook(
                notebook,
                "python3",
                progress_bar=tqdm_options if progress_label else False,
                kernel_manager_class=KernelManager,
                shutdown_kernel="immediate",
            )
    except RuntimeError:
        raise NotebookError("The kernel died, perhaps for lack of memory.") from None
    finally:
        _remove_volatile_metadata(notebook)
    _raise_first_error(notebook)


def get_thread_limits(thread_count: int) -> dict[str, str]:
    """Return the OpenMP and BLAS thread-count variables: `thread_count`, unless already set."""
    return {name: os.getenv(name, str(thread_count)) for name in _THREAD_VARIABLES}


def parse_notebook(source: str, keep_paper_cells: bool = True) -> NotebookNode:
    """Parse the JSON text `source` of a Jupyter notebook.

    Unless `keep_paper_cells`, drop the cells tagged `paper`, which replicate a published method.
    """
    notebook = nbformat.reads(source, as_version=4)
    for cell in notebook.cells:
        cell.metadata.setdefault("tags", [])
    if not keep_paper_cells:
        notebook.cells = [cell for cell in notebook.cells if "paper" not in cell.metadata.tags]
    return notebook


def inject_parameters(notebook: NotebookNode, parameters: Mapping[str, object]) -> None:
    """Insert a cell of overrides after the parameters cell, replacing any previous one.

    Unlike papermill's cell, this one does not depend on whether a formatter is installed.
    """
    source = "\n".join(f"{name} = {value!r}" for name, value in parameters.items())
    injected = nbformat.v4.new_code_cell(
        INJECTED_CELL_HEADER + source, id=_INJECTED_TAG, metadata={"tags": [_INJECTED_TAG]}
    )
    cells = [cell for cell in notebook.cells if _INJECTED_TAG not in cell.metadata.get("tags", [])]
    index = ["parameters" in cell.metadata.get("tags", []) for cell in cells].index(True)
    cells.insert(index + 1, injected)
    notebook.cells = cells


def serialize_notebook(notebook: NotebookNode) -> bytes:
    return f"{nbformat.writes(notebook)}\n".encode()


def _remove_volatile_metadata(notebook: NotebookNode) -> None:
    """Remove timestamps and versions, so that equal runs give equal files."""
    del notebook.metadata["papermill"]
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        cell.metadata.pop("papermill", None)
        cell.metadata.pop("execution", None)
        if not cell.metadata.tags:
            del cell.metadata["tags"]


def _raise_first_error(notebook: NotebookNode) -> None:
    """Raise NotebookError for an executed notebook's first error, even one from `sys.exit()`."""
    for number, cell in enumerate(notebook.cells, 1):
        for output in cell.get("outputs", []):
            if output.output_type != "error":
                continue
            message = re.sub(r"\x1b\[[\d;]*m", "", output.evalue)  # ANSI colors
            if output.ename == "InputError":
                raise NotebookError(message) from _parse_input_error(message)
            summary = " ".join(message.split())[:_MAX_MESSAGE_LENGTH]
            raise NotebookError(f"{output.ename} in cell {number}: {summary}")


def _parse_input_error(text: str) -> InputError:
    """Rebuild an InputError, with its suggested options, from its message in a cell's output."""
    message, _, keywords = text.partition("\nCheck these values, then add them to the call:")
    try:
        call: Any = ast.parse(f"call({keywords})", mode="eval").body
        options = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    except SyntaxError, ValueError:
        return InputError(text)
    return InputError(message, **options)
