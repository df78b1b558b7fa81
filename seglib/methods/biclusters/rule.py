"""The membership rule of a bicluster, which assigns new rows to it."""

from typing import NamedTuple

import numpy as np

_DISTANCE_TOLERANCE = 1e-9  # A smaller difference between distances is rounding error.


class Rule(NamedTuple):
    """A row is a member if its distance on the indices `columns` is at most `radius`.

    Without `weights`, the distance is the root mean square of value ÷ center − 1, so members lie
    around one level. With `weights`, it is 1 ÷ Σ weight · log(1 + value ÷ center), so members are
    the rows whose weighted log usage reaches a threshold.
    """

    columns: np.ndarray
    center: np.ndarray | list[float]
    radius: float = 1.0
    weights: np.ndarray | list[float] | None = None

    def compute_distances(self, X: np.ndarray) -> np.ndarray:
        """Compute each row's distance to the bicluster; infinite if it is zero on all `columns`.

        Over the bicluster's columns, the distance is the root mean square of value ÷ center − 1 or,
        if the columns have `weights`, 1 ÷ Σ weight × log(1 + value ÷ center).
        """
        total = np.zeros(len(X))
        has_usage = np.zeros(len(X), bool)
        # A fixed order of summation makes a row's distance independent of the other rows.
        for i, column in enumerate(self.columns):
            ratio = X[:, column] / self.center[i]
            total += (ratio - 1) ** 2 if self.weights is None else self.weights[i] * np.log1p(ratio)
            has_usage |= ratio > 0

        with np.errstate(divide="ignore"):
            distances = np.sqrt(total / len(self.columns)) if self.weights is None else 1 / total
        return np.where(has_usage, distances, np.inf)

    def match_rows(self, X: np.ndarray) -> np.ndarray:
        """Return a mask of the rows in the bicluster: those at a distance of at most `radius`."""
        return self.compute_distances(X) <= self.radius


def fit_rule(X: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> Rule:
    """Fit a distance threshold that approximates a bicluster, so that new rows can be assigned.

    `rows` and `columns` are the bicluster's masks. The center is the mean of its cells. The radius
    includes as many rows as the bicluster has, and lies midway to the next row.
    """
    center = np.full(columns.sum(), X[np.ix_(rows, columns)].mean())
    rule = Rule(np.flatnonzero(columns), center)
    distances = np.sort(rule.compute_distances(X))
    distances = distances[np.isfinite(distances)]

    inner = distances[: rows.sum()][-1] + _DISTANCE_TOLERANCE
    outer = next(iter(distances[distances > inner]), inner)
    return rule._replace(radius=float((inner + outer) / 2))
