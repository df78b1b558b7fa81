"""A partition of all customers by their usage, combined with overlapping groups of heavy users."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import Field, PositiveFloat
from sklearn.base import ClusterMixin
from sklearn.decomposition import PCA
from sklearn.utils import check_random_state

from seglib.methods.biclusters.cv_biclustering import CVBiclustering
from seglib.methods.constraints import PositiveInteger, RandomSeed
from seglib.methods.distinct import find_distinct_rows
from seglib.methods.estimator import EstimatorState, SerializableEstimator
from seglib.methods.inputs import as_points, validate_fit_input, validate_predict_input
from seglib.methods.outliers.kmeans import find_nearest_centers, fit_centers
from seglib.methods.threads import limit_native_threads

_COMPONENTS_PER_CLUSTER = 2  # k centers span k - 1 dimensions, so this leaves a margin
_N_INIT = 10
_MIN_SEGMENT_SIZE = 3  # so that no saved center reveals one customer's usage
_MIN_ELBOW_RATIO = 4  # of one cluster's reduction in inertia to that of all further clusters
_DECIMALS = 6  # rounding removes the differences between BLAS kernels
_EPSILON = 1e-9  # lower bound of a divisor


@dataclass(repr=False, eq=False)
class UsageSegments(ClusterMixin, SerializableEstimator):
    """Partition customers by K-means on denoised log usage, and find groups of heavy users.

    Log usage is log(1 + usage ÷ column mean). It is projected on its principal components, each
    shrunk by its fraction of noise variance (a Wiener filter). The segments then follow lasting
    differences between customers instead of one period's noise.

    Parameters
    ----------
    n_clusters : int
        The maximum number of segments, and of groups. There are fewer segments only if the inertia
        has a sharp elbow, or if one would have fewer than three customers.
    random_state : int, RandomState or None
        The seed of K-means. No result depends on the CPU or the number of threads.

    Attributes
    ----------
    labels_ : array of shape (n_rows,)
        Each row's segment. Segment 0 has the highest usage.
    groups_ : CVBiclustering
        The overlapping groups. If it has none, the table is indistinguishable from noise.
    means_, projection_, cluster_centers_ : arrays of shape (d,), (m, d) and (k, m)
        The column means, the shrunken components, and the centers in their space.

    Notes
    -----
    There are 2 × `n_clusters` components. One of variance λ is multiplied by 1 − σ² ÷ λ, where σ²
    is the mean variance of the remaining components, or 0 if there are none. An elbow is sharp if
    one cluster reduces the inertia over four times as much as all further clusters together.

    Examples
    --------
    >>> X = np.random.default_rng(0).exponential(size=(300, 8))
    >>> X[:90, :3] += 9
    >>> np.bincount(UsageSegments(2).fit(X).predict(X)).tolist()
    [90, 210]
    """

    n_clusters: PositiveInteger = 6
    _: KW_ONLY
    random_state: RandomSeed = 0

    _input_tags: ClassVar = ("positive_only",)
    _state_attributes: ClassVar = ("means", "projection", "cluster_centers")

    class State(EstimatorState):
        means: list[PositiveFloat]
        projection: list[list[float]]
        cluster_centers: list[list[float]] = Field(min_length=1)
        groups: dict[str, Any]

    @limit_native_threads()
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Fit K-means segments on denoised log usage, and overlapping groups of heavy users.

        `X` is non-negative, with a column per service.
        """
        frame = validate_fit_input(self, X)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There are no groups")  # the partition is still valid
            self.groups_ = CVBiclustering(self.n_clusters).fit(frame)

        usage = as_points(frame)
        self.means_ = [float(f"{mean:.{_DECIMALS}g}") or 1.0 for mean in usage.mean(axis=0)]
        log_usage = np.log1p(usage / self.means_)
        pca = PCA(min(_COMPONENTS_PER_CLUSTER * self.n_clusters, *usage.shape), svd_solver="full")
        with np.errstate(invalid="ignore"):  # a constant table has no explained variance ratio
            variances = pca.fit(log_usage).explained_variance_
        gains = (variances - pca.noise_variance_) / (variances + _EPSILON)
        self.projection_ = (gains[:, None] * pca.components_).round(_DECIMALS) + 0.0  # no -0.0

        points = self._project_usage(usage)
        centers = self._select_centers(points)
        labels, _ = find_nearest_centers(points, centers)
        levels = np.bincount(labels, log_usage.sum(axis=1)) / np.bincount(labels)
        self.cluster_centers_ = centers[np.argsort(-levels.round(_DECIMALS), kind="stable")]
        self.labels_, _ = find_nearest_centers(points, self.cluster_centers_)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the index of each row's nearest K-means center. Cluster 0 has the most usage."""
        points = self._project_usage(as_points(validate_predict_input(self, X)))
        return find_nearest_centers(points, self.cluster_centers_)[0]

    def place(self, X: ArrayLike) -> pd.DataFrame:
        """Assign each row, in a DataFrame with the index of `X`.

        `segment` is its K-means cluster, numbered from 1. The booleans `in 1`, `in 2`… give its
        membership of each overlapping group of heavy users.
        """
        frame = validate_predict_input(self, X)
        return self.groups_.place(frame).assign(segment=self.predict(X) + 1)

    @property
    def n_segments(self) -> int:
        """The number of K-means clusters, which can be less than `n_clusters`."""
        return len(self.cluster_centers_)

    def _project_usage(self, usage: np.ndarray) -> np.ndarray:
        """Return the denoised coordinates in which K-means clusters the rows of `usage`.

        They are log(1 + usage ÷ column mean), projected on the fitted principal components with
        shrinkage. Negative usage counts as 0.
        """
        log_usage = np.log1p(usage.clip(0) / self.means_)
        return (log_usage @ np.transpose(self.projection_)).round(_DECIMALS)

    def _select_centers(self, points: np.ndarray) -> np.ndarray:
        """Fit K-means for each k up to `n_clusters`, and return the centers of the selected k.

        That is the last k that reduces the inertia over four times as much as all larger k together
        or, without such an elbow, the largest k. A k above 1 is skipped if it gives a cluster of
        fewer than three rows.
        """
        rows, _, weights = find_distinct_rows(points)
        candidates = []
        inertias = []
        for k in range(1, self.n_clusters + 1):
            centers = fit_centers(rows, weights, k, _N_INIT, check_random_state(self.random_state))
            centers = centers.round(_DECIMALS) + 0.0
            labels, distances = find_nearest_centers(points, centers)
            if k == 1 or np.bincount(labels, minlength=k).min() >= _MIN_SEGMENT_SIZE:
                candidates.append(centers)
                inertias.append(np.square(distances).sum())

        for index in reversed(range(1, len(candidates) - 1)):
            reduction = inertias[index - 1] - inertias[index]
            if reduction > _MIN_ELBOW_RATIO * (inertias[index] - inertias[-1]):
                return candidates[index]
        return candidates[-1]

    def _dump_state(self) -> dict[str, object]:
        """Return the fields to save as JSON, with the heavy-user biclustering under "groups"."""
        return super()._dump_state() | {"groups": self.groups_.to_dict()}

    def _load_state(self, state: State) -> None:
        """Validate and restore the segments and the heavy-user groups from a saved `state`."""
        super()._load_state(state)
        self.groups_ = CVBiclustering.from_dict(state.groups)
        shape = np.shape(state.cluster_centers)[1], self.n_features_in_
        if np.shape(state.projection) != shape or len(state.means) != self.n_features_in_:
            raise ValueError(f"`projection` must have shape {shape}, and `means` one per column")
        if not set(self.groups_.columns_used) <= set(self.columns_used):
            raise ValueError("`groups.columns` must be a subset of `columns`")
