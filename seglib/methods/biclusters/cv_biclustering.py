"""The biclustering estimator: overlapping groups of customers, each on a subset of the columns."""

import warnings
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import Field, NonNegativeFloat, PositiveFloat
from scipy.optimize import linear_sum_assignment
from sklearn.base import BiclusterMixin, clone
from sklearn.utils import check_random_state

from seglib.methods.biclusters import published
from seglib.methods.biclusters.heavy_usage import find_heavy_usage_rules
from seglib.methods.biclusters.rule import Rule, fit_rule
from seglib.methods.constraints import (
    Fraction,
    PositiveInteger,
    RandomSeed,
    UnitInterval,
    validate_arguments,
)
from seglib.methods.estimator import EstimatorState, Schema, SerializableEstimator
from seglib.methods.inputs import (
    as_points,
    get_input_names,
    validate_fit_input,
    validate_predict_input,
)
from seglib.methods.readings import select_reading
from seglib.methods.resampling import sample_by_row_hash
from seglib.methods.threads import limit_native_threads, map_in_threads
from seglib.methods.validity import compute_bicluster_jaccard

_MAX_SAMPLE_ROWS = 10_000  # Bounds the time of the default method's search.
_SIGNIFICANCE_LEVEL = 0.05
_CV_TOLERANCE = 1e-6  # CVs that differ by less are tied in the permutation test.


class _RuleState(Schema):
    """A saved `Rule`, with column names instead of indices."""

    columns: list[str] | list[int] = Field(min_length=1)
    center: list[PositiveFloat]
    radius: NonNegativeFloat
    weights: list[PositiveFloat] | None = None


@dataclass(repr=False, eq=False)
class CVBiclustering(BiclusterMixin, SerializableEstimator):
    """Find groups of customers with heavy usage of a few services.

    A customer may be in several groups or in none.

    Parameters
    ----------
    n_clusters : int
        The maximum number of biclusters. The default method returns only those that are distinct
        and significant, so it finds none in noise.
    capacity, seed_capacity : float
        LCVS's thresholds 2 and 1, as fractions of all cells. By default they are equal.
    method : {"distinct", "lcvs"}
        Heavy-usage groups, or the three stages of Lin, Xue and Yang (2016).
    max_overlap : float
        The maximum Jaccard index of two biclusters' cells. LCVS ignores it.
    min_rows, min_columns : int
        The minimum shape of a bicluster. `min_columns` defaults to 1, or to 3 for LCVS.
    n_init : int
        The maximum number of seeds in the search for tight blocks. LCVS ignores it.
    measure : {"std", "variance"}
        The numerator of the coefficient of variation (CV). "variance" requires LCVS.
    scaling : {"mean", "min-max", "log min-max"}, optional
        Take raw usage: replace missing and negative values by 0, and scale each column this way.
    rough_start : bool
        Whether LCVS runs its first stage.
    rough_passes : int
        The maximum number of passes in that stage. More give lower CVs and more overlap.
    max_passes : int
        The maximum number of passes in each of stages 2 and 3 of LCVS.
    random_state, n_jobs
        As in scikit-learn. The default method is deterministic. No result depends on `n_jobs`.

    Attributes
    ----------
    rows_, columns_ : boolean arrays of shape (k, n_rows) and (k, n_columns)
        The default method sorts biclusters by descending usage, relative to the column means.
    labels_ : array of shape (n_rows,)
        The index of the nearest bicluster that contains each row, or -1.
    cv_, capacity_, levels_ : arrays of shape (k,)
        Each bicluster's CV, fraction of all cells, and mean.
    rules_ : list of Rule
        The membership rules that `predict` applies. For LCVS they only approximate `rows_`.
    history_ : DataFrame
        LCVS only: `stage` (0 for the seeds), `pass`, `mean_cv` and `mean_capacity`.

    Notes
    -----
    The default method winsorizes each column at the 99th percentile of its nonzero values, and
    excludes binary columns unless they are at least half of all columns. Then:

    1. Non-negative matrix factorization splits the covariance of log usage into `n_clusters`
       factors. Each keeps the columns above 40% of its largest loading.
    2. Members are the rows above Otsu's threshold on a factor's score. A column is kept only if
       their mean usage is over twice that of the other rows.
    3. A tight block takes precedence over the factors. It has ten or more rows within 30% of one
       above-average level on three or more columns, and a gap to the other rows.
    4. A factor is dropped if noise could correlate as strongly, or if its columns mostly belong
       with another group's. If no group remains, `fit` emits a UserWarning.

    Customers at or below the mean form no group, although LCVS finds those, and neither do
    uncorrelated columns. The method cannot tell which columns measure usage, so drop the others.
    `UsageSegments` assigns a segment to every customer.

    Examples
    --------
    >>> X = np.random.default_rng(0).exponential(size=(300, 8))
    >>> X[:90, :3] = 9 + X[:90, :3] / 10
    >>> CVBiclustering().fit(X).get_shape(0)
    (90, 3)
    """

    n_clusters: PositiveInteger = 6
    capacity: Fraction = 0.05
    _: KW_ONLY
    method: Literal["distinct", "lcvs"] = "distinct"
    max_overlap: UnitInterval = 0.25
    min_rows: PositiveInteger = 5
    min_columns: PositiveInteger | None = None
    n_init: PositiveInteger = 256
    measure: Literal["std", "variance"] = "std"
    scaling: Literal["mean", "min-max", "log min-max"] | None = None
    seed_capacity: Fraction | None = None
    rough_start: bool = True
    rough_passes: PositiveInteger = published.ROUGH_PASSES
    max_passes: PositiveInteger = 100
    random_state: RandomSeed = 0
    n_jobs: int | None = None

    _input_tags: ClassVar = ("positive_only",)

    class State(EstimatorState):
        biclusters: list[_RuleState]
        column_statistics: list[list[NonNegativeFloat]] | None = None

    @classmethod
    def as_published(  # type: ignore[override]
        cls, *arguments: Any, reading: str | None = None, **parameters: Any
    ) -> Self:
        """Create LCVS (Lin et al., 2016), which finds biclusters of low coefficient of variation.

        The estimator takes raw usage. `reading` names an interpretation of the paper, which fixes
        the scaling and the dispersion measure; the default is the first of `published.READINGS`.
        The other arguments go to the constructor, and override those settings.

        On up to 10,000 rows it gives the biclusters of the telecom_segments notebook at seed 0. The
        capacity threshold is tested between passes, so the result may be well below `capacity`.
        """
        selected = select_reading(published.READINGS, reading)
        estimator = cls(
            *arguments, method="lcvs", measure=selected.dispersion, scaling=selected.matrix_scaling
        )
        return estimator.set_params(**parameters)

    @limit_native_threads()
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Find biclusters: overlapping groups of rows with heavy usage of the same few columns.

        `X` is non-negative, and preferably divided by its column means. The default method searches
        a sample of at most 10,000 rows, assigns all rows, and warns if it finds no group.
        `method="lcvs"` instead minimizes each bicluster's coefficient of variation.
        """
        frame = validate_fit_input(self, X)
        if self.scaling:
            self._column_statistics = published.summarize_columns(published.clean_usage(frame))
        matrix = self._prepare_matrix(frame)
        if len(matrix) == 1:
            raise ValueError("X has 1 sample, but a bicluster needs at least 2 rows.")
        if not 1e-100 < matrix.max() < 1e100:  # Sums of squares must not underflow or overflow.
            raise ValueError(
                f"X's largest value is {matrix.max():g}, but must be between 1e-100 and 1e100."
            )
        if self.measure != "std" and self.method != "lcvs":
            raise ValueError(f"measure='variance' requires method='lcvs', not {self.method!r}.")

        self._fit_rules(matrix)
        if not self.n_segments:
            warnings.warn(
                "There are no groups: no services are used together more than by chance.",
                stacklevel=3,
            )

        distances, membership = self._apply_rules(matrix)
        if self.method != "lcvs":
            self.rows_ = membership
        self.labels_ = _assign_labels(distances, self.rows_)

        self.levels_, self.cv_, self.capacity_ = np.empty((3, self.n_segments))
        for i in range(self.n_segments):
            cells = matrix[np.ix_(self.rows_[i], self.columns_[i])]
            self.levels_[i] = cells.mean()
            self.cv_[i] = published.compute_cv(cells.mean(), cells.var(), self.measure)
            self.capacity_[i] = cells.size / matrix.size
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return a mask of shape (n_rows, n_biclusters): the biclusters that contain each row.

        `X` must be on the same scale as in `fit`.
        """
        _, membership = self._apply_rules(self._validate_matrix(X))
        return membership.T

    def predict_best(self, X: ArrayLike) -> np.ndarray:
        """Return the index of the nearest bicluster that contains each row, or -1."""
        return _assign_labels(*self._apply_rules(self._validate_matrix(X)))

    def place(self, X: ArrayLike) -> pd.DataFrame:
        """Assign each row to biclusters, in a DataFrame with the index of `X`.

        `segment` is the nearest bicluster that contains the row, numbered from 1, or 0 if none
        does. The booleans `in 1`, `in 2`… give its membership of each bicluster.
        """
        distances, membership = self._apply_rules(self._validate_matrix(X))
        columns = {f"in {number}": rows for number, rows in enumerate(membership, 1)}
        return pd.DataFrame(
            {"segment": _assign_labels(distances, membership) + 1, **columns},
            index=X.index if isinstance(X, pd.DataFrame) else None,
        )

    @property
    def n_segments(self) -> int:
        """The number of biclusters found."""
        return len(self.columns_)

    @validate_arguments
    @limit_native_threads()
    def permutation_test(self, X: ArrayLike, n_permutations: PositiveInteger = 19) -> pd.DataFrame:
        """Test whether each bicluster's values vary less than in data with shuffled columns.

        The statistic is the coefficient of variation (CV, std ÷ mean) of the bicluster's cells.
        Each column of the training matrix `X` is shuffled independently, `n_permutations` times.
        The null CV is that of the shuffled rows that fit the bicluster best, as many as it has.

        With `method="lcvs"`, the paper's search that minimizes the CV, the null CV is instead the
        lowest in a refit on the shuffled data, because that search also finds low CVs in noise.

        Correlated columns alone can pass the test, and a bicluster of one column cannot.

        Returns
        -------
        DataFrame
            For each bicluster: `cv`, `chance_cv` (the null median), `p_value` and `tighter`
            (p ≤ 0.05).
        """
        matrix = self._validate_training_matrix(X)

        def compute_null_cvs(rng: np.random.Generator) -> np.ndarray:
            """Permute each column, and return every bicluster's null coefficient of variation."""
            permuted = rng.permuted(matrix, axis=0)
            if self.method == "lcvs":
                cvs = _compute_cvs(permuted, *clone(self)._run_lcvs(permuted))
                return np.full(self.n_segments, cvs.min())

            distances, _ = self._apply_rules(permuted)
            nearest_rows = map(_select_smallest, distances, self.rows_.sum(axis=1), strict=True)
            return _compute_cvs(permuted, nearest_rows, self.columns_)

        cvs = _compute_cvs(matrix, *self.biclusters_)
        generators = self._make_rng().spawn(n_permutations)
        null_cvs = np.array(map_in_threads(compute_null_cvs, generators, self.n_jobs))
        p_values = (1 + (null_cvs <= cvs + _CV_TOLERANCE).sum(axis=0)) / (1 + n_permutations)
        return pd.DataFrame(
            {
                "cv": cvs,
                "chance_cv": np.median(null_cvs, axis=0),
                "p_value": p_values,
                "tighter": p_values <= _SIGNIFICANCE_LEVEL,
            }
        ).rename_axis("bicluster")

    @validate_arguments
    @limit_native_threads()
    def stability(
        self, X: ArrayLike, n_resamples: PositiveInteger = 10, fraction: Fraction = 0.8
    ) -> pd.DataFrame:
        """Measure how well refits on subsamples reproduce each bicluster.

        Each refit has its own seed, learns from `fraction` of the training matrix `X`, and assigns
        all rows. Its biclusters are matched one-to-one with the fitted ones.

        Returns
        -------
        DataFrame
            For each bicluster, the mean Jaccard index of its `cells`, `rows` and `columns`.
        """
        matrix = self._validate_training_matrix(X)
        sample_size = max(2, round(fraction * len(matrix)))

        def score_refit(rng: np.random.Generator) -> np.ndarray:
            """Refit on a random subsample, and compare each bicluster with its match in the refit.

            Returns the Jaccard indices of cells, rows and columns, of shape (n_biclusters, 3). They
            are 0 for a bicluster without a match.
            """
            sample = matrix[rng.permutation(len(matrix))[:sample_size]]
            scores = np.zeros((self.n_segments, 3))
            if sample.any():
                refit = clone(self).set_params(random_state=int(rng.integers(2**31)))
                refit._fit_rules(sample)
                _, membership = refit._apply_rules(matrix)
                jaccard = compute_bicluster_jaccard(self.biclusters_, (membership, refit.columns_))
                fitted, matched = linear_sum_assignment(-jaccard[0])
                scores[fitted] = jaccard[:, fitted, matched].T
            return scores

        generators = self._make_rng().spawn(n_resamples)
        scores = np.mean(map_in_threads(score_refit, generators, self.n_jobs), axis=0)
        return pd.DataFrame(scores, columns=["cells", "rows", "columns"]).rename_axis("bicluster")

    def _validate_matrix(self, X: ArrayLike) -> np.ndarray:
        """Return the columns of `X` seen in `fit`, non-negative and scaled if `scaling` is set."""
        return self._prepare_matrix(validate_predict_input(self, X))

    def _prepare_matrix(self, frame: pd.DataFrame) -> np.ndarray:
        """Convert `frame` to a non-negative float matrix.

        If `scaling` is set, missing and negative values become 0, and columns are scaled by their
        training statistics. Otherwise those values raise a ValueError.
        """
        if not self.scaling:
            return _as_non_negative_matrix(frame)
        usage = as_points(published.clean_usage(frame))
        return published.scale_columns(usage, self._column_statistics, self.scaling)

    def _validate_training_matrix(self, X: ArrayLike) -> np.ndarray:
        """Return `X` as a non-negative matrix. Raise ValueError unless it has `fit`'s row count."""
        matrix = self._validate_matrix(X)
        if len(matrix) != len(self.labels_):
            raise ValueError(
                f"X has {len(matrix)} rows, but must be the training matrix of {len(self.labels_)}."
            )
        return matrix

    def _fit_rules(self, X: np.ndarray) -> None:
        """Find the biclusters of `X`, and set their column masks `columns_` and their `rules_`.

        A rule is a distance threshold that decides which rows are members. The paper's local
        search, `method="lcvs"`, also sets the row masks `rows_` and its per-pass `history_`.
        """
        if self.method == "lcvs":
            self.rows_, columns = self._run_lcvs(X)
            rules = list(map(partial(fit_rule, X), self.rows_, columns, strict=True))
        else:
            sample = X[sample_by_row_hash(pd.DataFrame(X, copy=False), _MAX_SAMPLE_ROWS)]
            min_rows = int(np.ceil(self.min_rows * len(sample) / len(X)))
            min_columns = self.min_columns or 1
            rules = find_heavy_usage_rules(
                sample, self.n_clusters, min_rows, min_columns, self.max_overlap, self.n_init
            )
        self._set_rules(rules, X.shape[1])

    def _run_lcvs(self, X: np.ndarray) -> published.Biclusters:
        """Run LCVS, a local search for biclusters with a low coefficient of variation.

        Returns the row and column masks after its three stages, and sets `history_`.
        """
        rng = np.random.default_rng(self.random_state)
        min_shape = self.min_rows, self.min_columns or published.MIN_SHAPE[1]
        cv = partial(published.compute_cv, numerator=self.measure)
        run_pass = partial(published.apply_actions, X, cv=cv, min_shape=min_shape)
        n_rough_passes = self.rough_passes if self.rough_start else 0

        seed_capacity = self.seed_capacity or self.capacity
        seeds = published.draw_seeds(X, self.n_clusters, seed_capacity, rng, min_shape)
        passes = published.refine_seeds(X, seeds, cv, n_rough_passes)
        passes += published.run_action_stages(
            passes[-1].biclusters, run_pass, self.capacity, rng, self.max_passes
        )
        self.history_ = published.summarize_passes(X, passes, cv)
        return passes[-1].biclusters

    def _set_rules(self, rules: list[Rule], n_columns: int) -> None:
        """Store the biclusters' membership `rules`, and each one's column mask in `columns_`."""
        self.rules_ = rules
        self.columns_ = np.zeros((len(rules), n_columns), bool)
        for i, rule in enumerate(rules):
            self.columns_[i, rule.columns] = True

    def _apply_rules(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distance from each bicluster to each row, and the mask of its members.

        Both have shape (n_biclusters, n_rows). A member is within the bicluster's radius.
        """
        by_rule = map_in_threads(lambda rule: rule.compute_distances(X), self.rules_, self.n_jobs)
        distances = np.reshape(by_rule, (-1, len(X)))
        radii = np.array([rule.radius for rule in self.rules_])
        return distances, distances <= radii[:, None]

    def _make_rng(self) -> np.random.Generator:
        """Create a NumPy Generator that is seeded from `random_state`."""
        return np.random.default_rng(check_random_state(self.random_state).randint(2**31))

    def _dump_state(self) -> dict[str, object]:
        """Return the fields to save as JSON: the membership rules, and any scaling statistics."""
        names = np.array(get_input_names(self) or range(self.n_features_in_), object)
        rules = [rule._asdict() | {"columns": names[rule.columns]} for rule in self.rules_]
        if self.scaling:
            return {"biclusters": rules, "column_statistics": self._column_statistics}
        return {"biclusters": rules}

    def _load_state(self, state: State) -> None:
        """Validate and restore the membership rules and scaling statistics from a saved `state`."""
        names = pd.Index(state.columns or [])
        if self.scaling:
            if [len(row) for row in state.column_statistics or []] != [len(names)] * 3:
                raise ValueError(f"`column_statistics` must have the shape (3, {len(names)})")
            self._column_statistics = np.array(state.column_statistics)

        rules = []
        for saved in state.biclusters:
            if not {*saved.columns} <= {*names}:
                raise ValueError(f"`biclusters` uses {saved.columns}, not a subset of `columns`")
            if not len(saved.columns) == len(saved.center) == len(saved.weights or saved.center):
                raise ValueError(
                    f"`biclusters` needs one `center` and one weight for each of {saved.columns}"
                )
            columns = names.get_indexer(saved.columns)
            rules.append(Rule(columns, saved.center, saved.radius, saved.weights))
        self._set_rules(rules, len(names))


def _as_non_negative_matrix(frame: pd.DataFrame) -> np.ndarray:
    """Convert `frame` to finite floats, raising ValueError for a negative value."""
    matrix = as_points(frame)
    if matrix.min() < 0:
        row, column = np.argwhere(matrix < 0)[0].tolist()
        raise ValueError(
            f"Negative values in data have no CV: column {frame.columns[column]!r} holds "
            f"{matrix[row, column]:g} in row {row}. Scale by the column mean, not by a z-score."
        )
    return matrix


def _compute_cvs(X: np.ndarray, rows: Iterable[np.ndarray], columns: np.ndarray) -> np.ndarray:
    """Compute each bicluster's coefficient of variation (std ÷ mean), from its two masks in `X`."""
    submatrices = published.Biclusters(np.array([*rows]), columns).get_submatrices(X)
    return np.array([cells.std() / cells.mean() for cells in submatrices])


def _select_smallest(values: np.ndarray, count: int) -> np.ndarray:
    """Return a mask of the `count` smallest values, including ties."""
    return values <= np.partition(values, count - 1)[count - 1]


def _assign_labels(distances: np.ndarray, membership: np.ndarray) -> np.ndarray:
    """Return the index of the nearest bicluster that contains each row, or -1."""
    if not len(membership):
        return np.full(membership.shape[1], -1)

    # LCVS can include an all-zero row, whose infinite distance must still rank before non-members.
    nearest = np.where(membership, distances.clip(max=np.finfo(float).max), np.inf).argmin(axis=0)
    return np.where(membership.any(axis=0), nearest, -1)
