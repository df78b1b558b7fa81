"""Thread pools for code that releases the GIL: numpy, Arrow and the numba kernels."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import pandas as pd
from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController

_VALUES_PER_BLOCK = 2**18  # 2 MB of float64, about the size of an L2 cache
_NOMINAL_FRAME_WIDTH = 4  # gives blocks of 65,536 rows, which amortize the overhead of pandas

# Scanning the loaded libraries for thread pools takes longer than a small fit.
_get_threadpool_controller = cache(ThreadpoolController)


def map_in_threads[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], n_jobs: int | None = -1
) -> list[Result]:
    """Apply `function` to each task on `n_jobs` threads, and return the results in task order.

    For results that do not depend on `n_jobs`, the division into tasks must not depend on it.
    """
    tasks = list(tasks)
    n_threads = effective_n_jobs(n_jobs) if len(tasks) > 1 else 1
    if n_threads == 1:
        return list(map(function, tasks))
    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(function, tasks))


def split_row_blocks(n_rows: int, n_columns: int) -> list[slice]:
    """Split `range(n_rows)` into slices of about 2 MB, at `n_columns` float64 values per row."""
    step = max(1, _VALUES_PER_BLOCK // max(1, n_columns))
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]


def map_row_blocks[Result](
    function: Callable[[pd.DataFrame], Result], frame: pd.DataFrame
) -> list[Result]:
    """Apply `function` to consecutive blocks of rows, in threads. An empty frame is one block."""
    blocks = split_row_blocks(len(frame) or 1, _NOMINAL_FRAME_WIDTH)
    return map_in_threads(lambda block: function(frame.iloc[block]), blocks)


@contextmanager
def limit_native_threads() -> Iterator[None]:
    """Limit BLAS and OpenMP to one thread. More gain little, and are slow on a busy machine."""
    with _get_threadpool_controller().limit(limits=1):
        yield
