"""The steps of LCVS: Lin, Xue and Yang (2016), doi 10.3969/j.issn.1000-386x.2016.02.052.

LCVS searches for biclusters with a low coefficient of variation (CV). Stages 2 and 3 both repeat
`apply_actions`. The validity indices (definitions 5–7) are in `seglib.methods.validity`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from seglib.methods.readings import Reading

# Maps means and variances to CVs, elementwise.
type CVFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
# Maps the CVs before and after each action to a mask of the biclusters that take it.
type Selector = Callable[[np.ndarray, np.ndarray], np.ndarray]

# The text calls stage 1 rough, and gives no count. Two is the fewest passes in which the rows and
# the columns alternate, so that each is selected again after the other has changed.
ROUGH_PASSES = 2
MIN_SHAPE = 5, 3  # Rows and columns. The paper sets no minimum, but a single cell has a CV of 0.
CV_TOLERANCE = 1e-12  # A smaller decrease in CV is rounding error.
_BATCH_SIZE = 256  # Actions evaluated together. It affects only speed.

_STD_DEVIATION = "the CV has the standard deviation where definition 1 says variance"
READINGS = (
    Reading(
        "as worded",
        "CV is variance ÷ mean, on multiples of the mean",
        frozendict(dispersion="variance", matrix_scaling="mean"),
    ),
    Reading(
        "variance min-max",
        "CV is variance ÷ mean, after min–max",
        frozendict(dispersion="variance", matrix_scaling="min-max"),
    ),
    Reading(
        "mean",
        "CV is standard deviation ÷ mean, on multiples of the mean",
        frozendict(dispersion="std", matrix_scaling="mean"),
        _STD_DEVIATION,
    ),
    Reading(
        "min-max",
        "CV is standard deviation ÷ mean, after min–max",
        frozendict(dispersion="std", matrix_scaling="min-max"),
        _STD_DEVIATION,
    ),
    Reading(
        "log min-max",
        "CV is standard deviation ÷ mean, after logarithms and min–max",
        frozendict(dispersion="std", matrix_scaling="log min-max"),
        f"{_STD_DEVIATION}, and logarithms are added",
    ),
)


class Biclusters(NamedTuple):
    """k biclusters as boolean masks: `rows` has shape (k, n_rows), `columns` (k, n_columns)."""

    rows: np.ndarray
    columns: np.ndarray

    def get_submatrices(self, X: np.ndarray) -> list[np.ndarray]:
        """Return the cells of `X` that each bicluster covers."""
        return [X[rows][:, columns] for rows, columns in zip(*self, strict=True)]

    def equals(self, other: Biclusters) -> bool:
        """Return whether both masks are identical to those of `other`."""
        return all(map(np.array_equal, self, other, strict=True))


class Pass(NamedTuple):
    """The biclusters after one pass of a stage. Stage 0 is the random seeds."""

    stage: int
    biclusters: Biclusters


def clean_usage(features: pd.DataFrame) -> pd.DataFrame:
    """Replace missing and negative values by 0, because a CV needs non-negative cells."""
    return features.astype(float).fillna(0).clip(lower=0)


def summarize_columns(usage: pd.DataFrame) -> np.ndarray:
    """Return the minimum, mean and maximum of each column, in shape (3, n_columns)."""
    return np.transpose(
        [(column.min(), column.mean(), column.max()) for _, column in usage.items()]
    )


def scale_columns(usage: np.ndarray, statistics: np.ndarray, scaling: str) -> np.ndarray:
    """Scale each column by "mean", "min-max" or "log min-max" (equation 3, reconstructed).

    `statistics` is `summarize_columns` of the training rows. A zero divisor is replaced by 1.
    """
    if scaling == "log min-max":
        usage = np.log1p(usage)
        statistics = np.log1p(statistics)

    low, mean, high = statistics
    if scaling == "mean":
        return usage / np.where(mean > 0, mean, 1)
    return (usage - low).clip(0) / np.where(high > low, high - low, 1)


def compute_cv(mean: np.ndarray, variance: np.ndarray, numerator: str = "std") -> np.ndarray:
    """Compute the coefficient of variation: "std" or "variance" over the mean (definition 1)."""
    return (variance**0.5 if numerator == "std" else variance) / mean


def compute_capacities(biclusters: Biclusters) -> np.ndarray:
    """Compute the fraction of the matrix's cells that each bicluster covers (definition 2)."""
    return biclusters.rows.mean(axis=1) * biclusters.columns.mean(axis=1)


def draw_seeds(
    X: np.ndarray, k: int, capacity: float, rng: np.random.Generator, min_shape: tuple[int, int]
) -> Biclusters:
    """Draw `k` random biclusters of random width, each tall enough to reach `capacity`.

    `capacity` is the paper's threshold 1. `min_shape` is the minimum number of rows and columns.
    """
    n_rows, n_columns = X.shape
    min_rows, min_columns = min_shape
    min_width = min(max(min_columns, np.ceil(capacity * n_columns)), n_columns)
    widths = rng.integers(min_width, n_columns + 1, (k, 1))
    heights = np.maximum(np.ceil(capacity * n_rows * n_columns / widths), min_rows)

    # Each seed takes the rows and columns with the lowest random keys. The CV of an all-zero
    # submatrix is undefined, so the row and column of one nonzero cell get the lowest key.
    row_keys = rng.random((k, n_rows))
    column_keys = rng.random((k, n_columns))
    nonzero_cells = rng.choice(np.flatnonzero(X), k)
    row_keys[range(k), nonzero_cells // n_columns] = -1
    column_keys[range(k), nonzero_cells % n_columns] = -1
    return Biclusters(
        row_keys.argsort().argsort() < heights, column_keys.argsort().argsort() < widths
    )


def refine_seeds(X: np.ndarray, seeds: Biclusters, cv: CVFunction, n_passes: int) -> list[Pass]:
    """Run stage 1, the paper's RoughOptimize, and return the seeds and the result of each pass.

    Each seed keeps its shape. A pass selects the rows and then the columns nearest to the seed's
    level, which minimizes the first-order change in its CV. It is kept if the CV decreases.
    """
    power = np.log2(cv(np.ones(1), np.full(1, 2))).round(9)  # The p of CV = variance^p ÷ mean.
    passes = [Pass(0, seeds)]
    for _ in range(n_passes):
        rows, columns = map(np.copy, seeds)
        for i, before in enumerate(seeds.get_submatrices(X)):
            level = before.mean() + before.var() / (2 * power * before.mean())
            costs = (X - level) ** 2
            new_rows = select_nearest_rows(X, costs, columns[i], rows[i].sum())
            new_columns = select_nearest_rows(X.T, costs.T, new_rows, columns[i].sum())
            after = X[new_rows][:, new_columns]

            if cv(after.mean(), after.var()) < cv(before.mean(), before.var()) - CV_TOLERANCE:
                rows[i] = new_rows
                columns[i] = new_columns
        seeds = Biclusters(rows, columns)
        passes.append(Pass(1, seeds))
        if seeds.equals(passes[-2].biclusters):
            break
    return passes


def select_best_bicluster(cv_before: np.ndarray, cv_after: np.ndarray) -> np.ndarray:
    """Give each action to the bicluster whose CV decreases most, if any decreases (theorem 1).

    The arguments and the returned mask have shape (n_actions, k). A forbidden action has an
    infinite `cv_after`.
    """
    gains = cv_before - cv_after
    is_best = gains.argmax(axis=1)[:, None] == np.arange(gains.shape[1])
    return is_best & (gains > CV_TOLERANCE)


def run_action_stages(
    biclusters: Biclusters,
    run_pass: Callable[..., Biclusters],
    capacity: float,
    rng: np.random.Generator,
    max_passes: int = 100,
) -> list[Pass]:
    """Run stages 2 and 3, and return the result of each pass.

    `run_pass` is `apply_actions` with its other arguments bound. `capacity` is the paper's
    threshold 2. The paper has no `max_passes`, which applies to each stage.
    """
    n_actions = biclusters.rows.shape[1] + biclusters.columns.shape[1]
    passes = []
    for stage in (2, 3):
        allow_removal = stage == 2
        for _ in range(max_passes):
            if allow_removal and compute_capacities(biclusters).mean() <= capacity:
                break
            previous = biclusters
            biclusters = run_pass(previous, rng.permutation(n_actions), allow_removal=allow_removal)
            passes.append(Pass(stage, biclusters))
            if biclusters.equals(previous):
                break
    return passes


def apply_actions(
    X: np.ndarray,
    biclusters: Biclusters,
    actions: np.ndarray,
    cv: CVFunction,
    allow_removal: bool,
    min_shape: tuple[int, int],
    select: Selector = select_best_bicluster,
) -> Biclusters:
    """Run one pass: toggle each row or column in the bicluster that `select` gives it to.

    `actions` holds indices in the order of execution: rows count from 0 and columns from `len(X)`.
    No removal takes a bicluster below `min_shape` rows and columns.
    """
    rows, columns = map(np.copy, biclusters)
    min_rows, min_columns = min_shape if allow_removal else (np.inf, np.inf)
    sums = np.transpose(
        [
            (cells.sum(), (cells**2).sum(), cells.size, (cells > 0).sum())
            for cells in biclusters.get_submatrices(X)
        ]
    )

    # A batch holds only rows or only columns.
    axis_changes = np.flatnonzero(np.diff(actions >= len(X))) + 1
    batch_starts = np.union1d(axis_changes, np.arange(_BATCH_SIZE, len(actions), _BATCH_SIZE))
    for batch in np.split(actions, batch_starts):
        if batch[0] < len(X):
            _toggle_rows(X, rows, columns, batch, sums, cv, select, min_rows)
        else:
            _toggle_rows(X.T, columns, rows, batch - len(X), sums, cv, select, min_columns)
    return Biclusters(rows, columns)


def summarize_passes(X: np.ndarray, passes: list[Pass], cv: CVFunction) -> pd.DataFrame:
    """Tabulate the mean CV and capacity after each pass. Each stage counts its passes from 1."""
    records = []
    for stage, biclusters in passes:
        mean_cv = np.mean(
            [cv(cells.mean(), cells.var()) for cells in biclusters.get_submatrices(X)]
        )
        records.append((stage, mean_cv, compute_capacities(biclusters).mean()))
    table = pd.DataFrame(records, columns=["stage", "mean_cv", "mean_capacity"])
    table.insert(1, "pass", table.groupby("stage").cumcount() + (table.stage > 0))
    return table


def select_nearest_rows(
    X: np.ndarray, costs: np.ndarray, columns: np.ndarray, count: int
) -> np.ndarray:
    """Return a mask of the `count` rows with the lowest sum of `costs` over the mask `columns`.

    Rows of `X` that are zero on all those columns rank last, and ties go to the lower index.
    """
    distances = np.where(X[:, columns].any(axis=1), costs[:, columns].sum(axis=1), np.inf)
    cutoff = np.partition(distances, count - 1)[count - 1]
    selected = distances < cutoff
    tied = np.flatnonzero(distances == cutoff)
    selected[tied[: count - selected.sum()]] = True
    return selected


def _toggle_rows(
    X: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    batch: np.ndarray,
    sums: np.ndarray,
    cv: CVFunction,
    select: Selector,
    min_rows: float,
) -> None:
    """Apply the actions on the row indices in `batch`, updating `rows` and `sums` in place.

    `sums` has shape (4, k): each bicluster's sum, sum of squares, size and nonzero count.

    Each decision depends on the earlier ones. A fixed-point iteration recomputes all of them from
    the previous iterate until none changes, which equals the sequential result and is vectorized.
    """
    cells = X[batch]
    signs = np.where(rows[:, batch].T, -1, 1)
    terms = np.array([cells, cells**2, cells >= 0, cells > 0])
    # Unlike BLAS, einsum adds in the same order on every processor.
    deltas = signs * np.einsum("src,kc->srk", terms, columns.astype(float))
    min_sizes = np.where(signs > 0, 0, min_rows * columns.sum(axis=1))

    toggled = np.zeros(signs.shape, bool)
    for _ in range(len(batch) + 1):  # Each iteration fixes at least one more decision.
        running_sums = np.concatenate([sums[:, None], deltas * toggled], axis=1).cumsum(axis=1)
        # Index 0 of each statistic is before the action, and index 1 is after it.
        sums_before = running_sums[:, :-1]
        total, squares, size, n_nonzero = np.stack([sums_before, sums_before + deltas], axis=1)
        is_allowed = (n_nonzero[1] > 0) & (size[1] >= min_sizes)
        with np.errstate(all="ignore"):
            mean = total / size
            cv_before, cv_after = cv(mean, (squares / size - mean**2).clip(0))
            previous = toggled
            toggled = select(cv_before, np.where(is_allowed, cv_after, np.inf))
        if np.array_equal(toggled, previous):
            break

    rows[:, batch] ^= toggled.T
    sums[:] = running_sums[:, -1]
