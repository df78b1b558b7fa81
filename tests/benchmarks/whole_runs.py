"""End-to-end times: each command and function beside the plain script for the same task."""

import contextlib
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.benchmarks.customer_files import TASKS, make_labelled_customers, write_table
from tests.support import SEGLIB_COMMAND

SMALL_ROW_COUNT = 5_000
_POLL_SECONDS = 0.2  # polling more often would take time from the measured process


class Measurement(NamedTuple):
    seconds: float
    peak_megabytes: float


def measure_process(command, directory):
    """Return the wall time, and the peak resident size of the process and its children."""
    start = time.perf_counter()
    process = psutil.Popen(
        command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    sizes = [0]
    has_exited = threading.Event()

    def poll_memory():
        while not has_exited.wait(_POLL_SECONDS):
            with contextlib.suppress(psutil.Error):
                # Between vfork and exec, a child has its parent's command line and memory.
                children = process.children(recursive=True)
                processes = [process, *(c for c in children if c.cmdline() != process.cmdline())]
                sizes.append(sum(each.memory_info().rss for each in processes))

    threading.Thread(target=poll_memory).start()
    status = process.wait()
    seconds = time.perf_counter() - start
    has_exited.set()
    assert status == 0, command
    return Measurement(seconds, max(sizes) / 2**20)


def measure_fastest(command, directory, repeats=2):
    return min(measure_process(command, directory) for _ in range(repeats))


def format_seconds(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def build_command(name, path):
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in TASKS[name].options.items()]
    return [*SEGLIB_COMMAND, name, path, *flags, "--out", name]


def build_python_command(code):
    return [sys.executable, "-c", code]


def iter_analysis_rows(directory):
    """Yield a row for each analysis at each size."""
    script_path = Path(__file__).with_name("plain_scripts.py")
    for name, task in TASKS.items():
        for row_count in (SMALL_ROW_COUNT, task.large_row_count):
            path = write_table(task.make_table, row_count, directory / f"{name}.csv")
            call = f"import seglib; seglib.{task.function}({path.name!r}, **{task.options})"
            command = measure_fastest(build_command(name, path), directory)
            function = measure_fastest(build_python_command(call), directory)
            script = measure_fastest([sys.executable, script_path, task.script, path], directory)
            yield {
                "Command": name,
                "Rows": f"{row_count:,}",
                "Time": format_seconds(command.seconds),
                "Plain script": format_seconds(script.seconds),
                "Speedup": f"{script.seconds / command.seconds:.2f}×",
                "Peak, MB": f"{command.peak_megabytes:,.0f}",
                "Function alone": format_seconds(function.seconds),
            }


def iter_command_rows(directory):
    """Yield a row for each of the other commands, and for the largest inputs."""

    def measure_row(description, command):
        seconds, peak = measure_process(command, directory)
        return {"Task": description, "Time": format_seconds(seconds), "Peak, MB": f"{peak:,.0f}"}

    wide = directory / "wide.csv"
    write_table(lambda n, rng: make_labelled_customers(n, rng, "churn", 498), SMALL_ROW_COUNT, wide)
    yield measure_row("churn: 5,000 rows of 500 columns", build_command("churn", wide))

    score = [*SEGLIB_COMMAND, "score", "churn/model.json", "long.csv", "--out", "scored.csv"]
    predict = "import seglib; seglib.Model.load('churn/model.json').predict('long.csv')"
    read = "import pandas; pandas.read_csv('long.csv')"
    for row_count in (1_000_000, 10_000_000):
        size = f"{row_count:,} rows"
        for name in ("segment", "churn"):
            path = write_table(TASKS[name].make_table, row_count, directory / "long.csv")
            yield measure_row(f"{name}: {size}", build_command(name, path))
        yield measure_row(f"score: {size}", score)
        yield measure_row(f"Model.predict: {size}", build_python_command(predict))
        yield measure_row(f"pandas.read_csv on that file: {size}", build_python_command(read))

    yield measure_row("run: five notebooks, simulated", [*SEGLIB_COMMAND, "run"])
    for task in ("transactions", "usage", "churn"):
        code = f"import seglib; seglib.run_benchmark({task!r})"
        yield measure_row(f"run_benchmark: {task}", build_python_command(code))
