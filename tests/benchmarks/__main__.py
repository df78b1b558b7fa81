"""`make bench`: the commands beside plain scripts, and each algorithm beside its fastest peer.

The arguments `analyses`, `commands` and `algorithms` select the tables of docs/performance.md to
rewrite. Any other argument selects algorithm jobs by name, and only prints their rows.
"""

import os
import pickle
import platform
import re
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from seglib.report.markup import format_markdown_table
from tests.benchmarks.whole_runs import format_seconds, iter_analysis_rows, iter_command_rows
from tests.benchmarks.worker import load_jobs
from tests.support import REPOSITORY

PAGE = REPOSITORY / "docs/performance.md"


def run_worker(job, implementation, input_path):
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory) / "output"
        command = [sys.executable, "-W", "ignore", "-m", "tests.benchmarks.worker"]
        command += [job.name, implementation, input_path, output_path]
        # With an empty cache, the first call includes compilation.
        environment = os.environ | {"NUMBA_CACHE_DIR": directory}
        subprocess.run(
            command, check=True, cwd=REPOSITORY, env=environment, stdout=subprocess.DEVNULL
        )
        return pickle.loads(output_path.read_bytes())


def compare_with_fastest_peer(job, scale, directory):
    data = job.make_input(scale)
    input_path = directory / "input"
    input_path.write_bytes(pickle.dumps(data))
    measurement = run_worker(job, "seglib", input_path)
    peers = {name: run_worker(job, name, input_path) for name in job.peers}
    peer_name = min(peers, key=lambda name: peers[name]["warm"])
    peer = peers[peer_name]
    return {
        "size": job.describe_size(data),
        "peer": peer_name,
        "seconds": measurement["warm"],
        "speedup": peer["warm"] / measurement["warm"],
        "first_call_speedup": peer["first"] / measurement["first"],
        "agreement": job.check(data, measurement["output"], peer["output"]),
    }


def iter_job_rows(jobs, directory):
    for job in jobs:
        runs = {scale: compare_with_fastest_peer(job, scale, directory) for scale in job.scales}
        speedups = {scale: f"{run['speedup']:.3g}×" for scale, run in runs.items()}
        main_run = runs.get(1) or runs[max(runs)]
        status = "met" if main_run["speedup"] >= job.target else "missed"
        yield {
            "Job": job.name,
            "Size": main_run["size"],
            "Peer": main_run["peer"],
            "Ours": format_seconds(main_run["seconds"]),
            "Speedup": speedups.get(1, ""),
            "Target": f"{job.target:g}×: {status}" if 1 in runs else "",
            "At ÷ 100": speedups.get(0.01, ""),
            "At × 10": speedups.get(10, ""),
            "First call": f"{main_run['first_call_speedup']:.2g}×",
            "Agreement": main_run["agreement"],
        }


def collect_table(rows):
    """Print each row as it is measured, and return all of them as a Markdown table."""
    collected = []
    for row in rows:
        print(*row.values(), sep=" | ", flush=True)
        collected.append(row)
    return format_markdown_table(list(collected[0]), [row.values() for row in collected])


def describe_machine():
    match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = match[1] if match else platform.machine()
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "scikit-learn"))
    return (
        f"Measured on {os.process_cpu_count()} cores of {processor}, "
        f"with Python {platform.python_version()}, {libraries}."
    )


def replace_page_section(name, text):
    before, _, after = re.split(rf"(?s)(<!-- {name} -->.*?<!-- end -->)", PAGE.read_text("utf-8"))
    PAGE.write_text(f"{before}<!-- {name} -->\n{text}\n<!-- end -->{after}", "utf-8")


def main(arguments):
    jobs = load_jobs()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        sections = {
            "analyses": iter_analysis_rows(directory),
            "commands": iter_command_rows(directory),
            "algorithms": iter_job_rows(jobs.values(), directory),
        }
        for argument in arguments or sections:
            if argument in sections:
                replace_page_section(argument, collect_table(sections[argument]))
                replace_page_section("machine", describe_machine())
            else:
                selected = [job for name, job in jobs.items() if argument in name]
                collect_table(iter_job_rows(selected, directory))


if __name__ == "__main__":
    main(sys.argv[1:])
