"""A benchmark job. Each `jobs_*.py` module in this package lists its jobs in `JOBS`."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    """One row of the performance table.

    `run_seglib` and each peer import their library inside the call, so that the time of the first
    call includes the import.

    Attributes
    ----------
    make_input
        Returns a picklable input, given a scale.
    describe_size
        Returns a string such as "62,988 × 8", given the input.
    run_seglib
        Returns the output of seglib's public interface, given the input.
    peers
        The equivalent function of each other library, by name.
    check
        Given the input, seglib's output and a peer's output, returns a description of their
        agreement. It raises AssertionError if they disagree.
    target
        The minimum speedup: the peer's time divided by seglib's, warm and at scale 1.
    scales
        The input sizes, as multiples of the paper's.
    """

    name: str
    make_input: Callable
    describe_size: Callable
    run_seglib: Callable
    peers: dict[str, Callable]
    check: Callable
    target: float
    scales: tuple[float, ...] = (0.01, 1, 10)


def format_shape(table):
    return f"{len(table):,} × {table.shape[1]}"
