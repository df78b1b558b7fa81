"""Times one implementation of one job, in a process of its own.

Usage: python -m tests.benchmarks.worker JOB IMPLEMENTATION INPUT_PICKLE OUTPUT_PICKLE
"""

import pickle
import sys
import time
from importlib import import_module
from pathlib import Path

_MIN_WARM_SECONDS = 2
_MAX_REPEATS = 50


def load_jobs():
    paths = sorted(Path(__file__).parent.glob("jobs_*.py"))
    modules = [import_module(f"tests.benchmarks.{path.stem}") for path in paths]
    return {job.name: job for module in modules for job in module.JOBS}


def time_call(function, data):
    start = time.perf_counter()
    output = function(data)
    return time.perf_counter() - start, output


def measure_function(function, data):
    """Return the time of the first call, the minimum time of later calls, and the output."""
    first_seconds, output = time_call(function, data)
    warm_seconds = []
    while sum(warm_seconds) < _MIN_WARM_SECONDS and len(warm_seconds) < _MAX_REPEATS:
        warm_seconds.append(time_call(function, data)[0])
    return {"first": first_seconds, "warm": min(warm_seconds), "output": output}


if __name__ == "__main__":
    job_name, implementation, input_path, output_path = sys.argv[1:]
    job = load_jobs()[job_name]
    data = pickle.loads(Path(input_path).read_bytes())
    measurement = measure_function(job.peers.get(implementation, job.run_seglib), data)
    Path(output_path).write_bytes(pickle.dumps(measurement))
