"""`run_benchmark`: read the data sets, and run each task's jobs in parallel."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

import pandas as pd
from joblib import Parallel, delayed
from tqdm import tqdm

from seglib.benchmark.churn import create_churn_jobs
from seglib.benchmark.jobs import Estimators, Job, ScoreRow, Settings
from seglib.benchmark.result import BenchmarkResult
from seglib.benchmark.segmentation import create_transaction_jobs, create_usage_jobs
from seglib.data.dataset import read_dataset
from seglib.data.reading.table import TableLike
from seglib.data.specs import SPECS
from seglib.datasets import CustomerTable, list_datasets, load_dataset
from seglib.errors import InputError
from seglib.methods.threads import limit_native_threads
from seglib.options import ChurnOptions, SegmentOptions, UsageOptions

# Each task's column roles, the class that validates them, and the function that yields its jobs.
_TASKS: Mapping[str, tuple[Any, ...]] = frozendict(
    transactions=(SPECS["railway"], SegmentOptions, create_transaction_jobs),
    usage=(SPECS["telecom_segments"], UsageOptions, create_usage_jobs),
    churn=(SPECS["telecom_churn"], ChurnOptions, create_churn_jobs),
)


def run_benchmark(
    task: Literal["transactions", "usage", "churn"],
    estimators: Estimators | None = None,
    datasets: Collection[str] | Mapping[str, CustomerTable | TableLike] | None = None,
    *,
    n_clusters: int = 5,
    n_repeats: int = 2,
    seed: int = 0,
    n_jobs: int | None = -1,
    progress: bool = True,
) -> BenchmarkResult:
    """Compare `estimators` with published methods, seglib's and baselines, on the same splits.

    Parameters
    ----------
    task : {"transactions", "usage", "churn"}
        The first two score clusterers by the adjusted R² of the next period's log spend or usage.
        "churn" cross-validates classifiers.
    estimators : mapping of str to estimator, optional
        Any scikit-learn clusterers or classifiers. A clusterer gets a DataFrame of standardized log
        recency, frequency, spend, tenure, recent frequency and recent spend, or of
        log(1 + usage ÷ mean). A classifier gets the raw features or, if it rejects them, imputed
        and one-hot encoded ones. A method that raises an exception is reported in `errors`.
    datasets : list of str, or mapping of str to table, optional
        Names from `list_datasets`, by default all of the task's. In a mapping, each value is a
        path, a table, or a `CustomerTable` with the roles of its columns.
    n_clusters : int
        Set as `n_clusters`, or else as `n_components`, of each clusterer or last pipeline step.
    n_repeats : int
        The number of repeats of cross-validation in the churn task.
    seed : int
        Seeds the splits, and each estimator's `random_state`.
    n_jobs : int, optional
        The number of joblib workers. `joblib.parallel_config` selects a backend, such as Dask.
    progress : bool
        Whether to show a progress bar.

    Examples
    --------
    >>> from sklearn.cluster import Birch
    >>> result = run_benchmark("transactions", {"Birch": Birch()})  # doctest: +SKIP
    >>> print(result.to_latex())  # doctest: +SKIP
    """
    if task not in _TASKS:
        raise InputError(f"`task` is {task!r}, but it must be one of {list(_TASKS)}.")
    if not isinstance(estimators or {}, Mapping):
        raise InputError(f"`estimators` must map names to estimators, but it is {estimators!r}.")
    spec, options_class, create_jobs = _TASKS[task]
    settings = Settings.from_mapping(
        {"n_clusters": n_clusters, "n_repeats": n_repeats, "seed": seed}
    )

    if datasets is None:
        datasets = list_datasets().query("task == @task").index
    if isinstance(datasets, str | pd.DataFrame) or not len(datasets):
        raise InputError("`datasets` must be a list of names, or a mapping of names to tables.")
    if not isinstance(datasets, Mapping):
        datasets = {name: load_dataset(name) for name in datasets}

    jobs: list[tuple[str, Job]] = []
    for name, source in datasets.items():
        table = source if isinstance(source, CustomerTable) else CustomerTable(source)
        options = options_class.from_mapping(table.roles)
        dataset = read_dataset(table.frame, spec, options)
        jobs += [(name, job) for job in create_jobs(dataset, options, estimators or {}, settings)]

    outputs = Parallel(n_jobs, return_as="generator")(delayed(_run_job)(job) for _, job in jobs)
    rows = []
    for output, (name, job) in zip(
        tqdm(outputs, task, len(jobs), disable=not progress), jobs, strict=True
    ):
        rows += [{"dataset": name, "method": job.method, **row} for row in output]
    return BenchmarkResult(rows, n_repeats if task == "churn" else 1)


def _run_job(job: Job) -> list[ScoreRow]:
    """Evaluate one method on one thread, for reproducibility, and return its rows of metrics.

    An exception is not raised, but returned as the single row `{"error": message}`.
    """
    try:
        with limit_native_threads():
            return job.evaluate()
    except Exception as error:
        return [{"error": f"{type(error).__name__}: {error}"}]
