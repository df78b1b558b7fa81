"""What the benchmark's tasks share: their settings, and their unit of parallel work."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from sklearn.base import BaseEstimator, clone

from seglib.errors import InputError
from seglib.options import Count, Options, SegmentCount

type Estimators = Mapping[str, BaseEstimator]
type ScoreRow = dict[str, Any]  # `split` and each metric; also `method`, if a job has several


class Settings(Options):
    """The validated keyword arguments of `run_benchmark`."""

    n_clusters: SegmentCount
    n_repeats: Count
    seed: int


class Job(NamedTuple):
    """The evaluation of one method on one or more splits."""

    method: str
    evaluate: Callable[[], list[ScoreRow]]


def clone_with_seed(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    """Clone `estimator`, and set every `random_state` in it to `seed`, nested ones included."""
    names = [name for name in estimator.get_params() if name.endswith("random_state")]
    return clone(estimator).set_params(**dict.fromkeys(names, seed))


def merge_methods[Method](
    custom: Mapping[str, Method], builtin: Mapping[str, Method]
) -> dict[str, Method]:
    """Return the user's methods, then the built-in ones. A shared name raises InputError."""
    shared = sorted(custom.keys() & builtin.keys())
    if shared:
        raise InputError(f"`estimators` has the names {shared} of built-in methods. Rename them.")
    return {**custom, **builtin}
