"""The airline paper's method from end to end, as one estimator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin
from sklearn.metrics import pairwise_distances_argmin

from seglib.errors import InputError
from seglib.methods.columns import normalize_name, require_columns
from seglib.methods.constraints import IntegerAboveOne, PositiveInteger, PositiveNumber
from seglib.methods.distinct import find_distinct_rows
from seglib.methods.estimator import Estimator
from seglib.methods.inputs import (
    apply_feature_names,
    as_target,
    get_feature_names,
    resolve_columns,
    validate_fit_input,
)
from seglib.methods.k_distances import knee
from seglib.methods.tiers import published
from seglib.methods.tiers.chi_square import ChiSquareSelector
from seglib.methods.tiers.leakage import find_target_components
from seglib.methods.tiers.levels import KMeansLevels

# The attributes that the paper's results discuss, but for the fare and elite points.
PAPER_ATTRIBUTES = ("FLIGHT_COUNT", "BP_SUM", "SEG_KM_SUM", "Points_Sum")
_MIN_POINTS_FLOOR = 4  # the default of Ester et al. (1996)


@dataclass(repr=False, eq=False, kw_only=True)
class LevelDBSCAN(ClusterMixin, Estimator):
    """Select attributes by χ², discretize each into three levels, and run DBSCAN on the levels.

    `DensityTiers.as_published` creates it from one of `published.READINGS`.

    Parameters
    ----------
    n_bins : int
        The number of equal-width bins for the χ² test.
    paper_columns : list, optional
        The attributes to cluster. By default they are `y` and either the airline's
        `PAPER_ATTRIBUTES`, if `X` has them, or `selected_`.
    duplicate : str, optional
        An attribute that counts twice in DBSCAN's distance; the first, if none has this name.
    strict : bool
        Whether two points at a distance of exactly Eps are not neighbors.
    eps : float, optional
        DBSCAN's Eps. By default, the knee of the k-dist curve.
    min_points, min_points_divisor : int
        DBSCAN's MinPts is `min_points` or else n / `min_points_divisor`, and then at least 4.
    random_state : int
        The seed of the sample from which the k-dist curve of a large table is estimated.

    Attributes
    ----------
    selected_ : list of str
        The attributes that the χ² selection keeps. Without `y`, all numeric columns.
    levels_ : DataFrame
        The level of each training row on each clustered attribute.
    eps_ : float
        The Eps that was used.
    labels_ : ndarray of shape (n_samples,)
        Each row's cluster, numbered from 0 by increasing mean level. Noise is -1.

    Examples
    --------
    >>> X = pd.DataFrame({"trips": np.repeat([1, 10, 20], 4)})
    >>> model = LevelDBSCAN().fit(X, 100 * X.trips.rename("fare") ** 1.5)
    >>> model.labels_[::4].tolist(), model.predict(pd.DataFrame({"trips": [19]})).tolist()
    ([0, 1, 2], [2])
    """

    n_bins: IntegerAboveOne = 10
    paper_columns: Sequence[str | int] | None = None
    duplicate: str | None = None
    strict: bool = False
    eps: PositiveNumber | None = None
    min_points: PositiveInteger | None = None
    min_points_divisor: PositiveInteger = published.K_DIVISOR
    random_state: int = 0

    _input_tags: ClassVar = ("allow_nan",)

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Select columns, discretize each into up to three bins, and run DBSCAN on the bin numbers.

        The columns are `paper_columns` if set, else the four of the replicated airline paper if `X`
        has them, else those selected by χ² against `y` (all numeric ones without `y`). `y` is the
        customer value, such as the total fare, and by default is clustered as one more column.
        Missing values get the median, and the bins come from 1-D K-means.
        """
        frame = validate_fit_input(self, X)
        if y is None:
            self.selected_ = list(select_candidates(frame, None))
            attributes = choose_attributes(list(frame), self.selected_)
        else:
            target = as_target(y, len(frame)).set_axis(frame.index)
            selector = ChiSquareSelector("published", n_bins=self.n_bins, find_parts=False)
            self.selected_ = selector.fit(select_candidates(frame, target), target).selected_
            attributes = [*choose_attributes(list(frame), self.selected_), str(target.name)]
            frame = frame.assign(**{str(target.name): target})
        attributes = resolve_columns("paper_columns", self.paper_columns, frame) or attributes

        values = frame.filter(attributes).astype(float)
        self.medians_ = values.median()
        self.discretizer_ = KMeansLevels(method="lloyd")
        self.levels_ = pd.DataFrame(self.discretizer_.fit_transform(values.fillna(self.medians_)))

        k = max(1, len(frame) // published.K_DIVISOR)
        curve = published.compute_k_dist_curve(self.levels_, k, self.random_state)
        self.eps_ = self.eps or knee(curve)
        min_points = self.min_points or compute_min_points(len(frame), self.min_points_divisor)
        points = append_duplicate(self.levels_, self.duplicate)
        labels = published.run_dbscan(points, self.eps_, min_points, self.strict)
        self.labels_ = relabel_by_mean(labels, self.levels_.mean(axis=1))
        return self

    def fit_predict(self, X: ArrayLike, y: ArrayLike | None = None) -> np.ndarray:
        """Fit and return `labels_`. Unlike `ClusterMixin.fit_predict`, this passes `y` to `fit`."""
        return self.fit(X, y).labels_

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Discretize `X`, and return the DBSCAN label of the nearest training row, or -1 for noise.

        A tie goes to the most frequent pair of binned row and label. The paper does not assign new
        customers. The target `y` is unknown for them, so only the columns of `X` are compared.
        """
        frame = apply_feature_names(self, X)
        names = [name for name in self.levels_ if name in get_feature_names(self)]
        require_columns(names, frame, "The fitted model")
        values = frame.reindex(columns=self.levels_.columns).astype(float).fillna(self.medians_)
        levels = pd.DataFrame(self.discretizer_.transform(values))[names]

        rows, _, counts = find_distinct_rows(np.c_[self.levels_[names], self.labels_])
        rows = rows[np.argsort(-counts, kind="stable")]  # a tie in distance goes to the first row
        queries, inverse, _ = find_distinct_rows(levels.to_numpy())
        nearest = pairwise_distances_argmin(queries, rows[:, :-1], metric="sqeuclidean")
        return rows[nearest[inverse], -1]

    def mine_biclusters(self, min_support: float = 0.05) -> list[pd.DataFrame]:
        """Mine frequent itemsets within each DBSCAN cluster, and return one table per cluster.

        An item is a (column, bin number) pair, and an itemset must occur in the fraction
        `min_support` of the cluster's rows. A table has a row per itemset, indexed by its row
        count, with the bin number in each column or NaN. Noise rows are ignored.
        """
        tiers = split_tiers(self.levels_, self.labels_)
        return [published.mine_biclusters(tier, min_support * len(tier)) for tier in tiers]


def select_candidates(features: pd.DataFrame, target: pd.Series | None) -> pd.DataFrame:
    """Return the numeric and boolean columns of `features` as floats, without target leakage.

    Columns of which `target` is an exact linear combination are dropped, unless that is all of
    them. Raises InputError if there is no numeric or boolean column.
    """
    candidates = features.select_dtypes(["number", "bool", "boolean"]).astype(float)
    if target is not None:
        columns = {name: column.to_numpy() for name, column in candidates.items()}
        components = find_target_components(columns, target.to_numpy(float))
        if len(components) < len(columns):
            candidates = candidates.drop(columns=components)
    if candidates.empty:
        raise InputError("The paper's method needs a numeric column besides the target.")
    return candidates


def choose_attributes(columns: list[str], selected: list[str]) -> list[str]:
    """Return the columns to cluster: the replicated paper's, if all are in `columns`.

    They are an airline's flight count, distance and two point totals. If one is absent, the result
    is `selected`, the columns from feature selection.
    """
    column_by_key = {normalize_name(name): name for name in columns}
    keys = [normalize_name(name) for name in PAPER_ATTRIBUTES]
    return [column_by_key[key] for key in keys] if column_by_key.keys() >= set(keys) else selected


def compute_min_points(n_rows: int, divisor: int) -> int:
    """Return DBSCAN's `min_samples` (MinPts): `n_rows // divisor`, and at least 4."""
    return max(_MIN_POINTS_FLOOR, n_rows // divisor)


def append_duplicate(levels: pd.DataFrame, name: str | None) -> pd.DataFrame:
    """Return a table of bin numbers, `levels`, with column `name` repeated to double its weight.

    If no column matches, the first is copied. If `name` is None, `levels` is returned unchanged.
    """
    if name is None:
        return levels
    matches = (column for column in levels if normalize_name(column) == normalize_name(name))
    column = next(matches, levels.columns[0])
    return levels.assign(**{f"{column} (duplicate)": levels[column]})


def split_tiers(levels: pd.DataFrame, labels: np.ndarray) -> list[pd.DataFrame]:
    """Split the rows of `levels`, a table of bin numbers, into one DataFrame per cluster label.

    The list is in label order. Noise rows, whose label is -1, are dropped.
    """
    return [levels[labels == label] for label in range(labels.max() + 1)]


def relabel_by_mean(labels: np.ndarray, score: pd.Series) -> np.ndarray:
    """Renumber the clusters in order of increasing mean `score`. The label -1 is kept.

    Examples
    --------
    >>> relabel_by_mean(np.array([0, 1, -1]), pd.Series([9, 1, 5])).tolist()
    [1, 0, -1]
    """
    means = score.groupby(labels).mean().drop(-1, errors="ignore").round(9)
    ranks = means.rank(method="first") - 1
    return ranks.reindex(labels).fillna(-1).to_numpy(int)
