"""K-means with centers that are robust to gross outliers."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import Field, NonNegativeFloat
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from seglib.methods.constraints import Fraction, PositiveInteger, PositiveNumber, RandomSeed
from seglib.methods.distinct import find_distinct_rows
from seglib.methods.estimator import EstimatorState, Schema, SerializableEstimator
from seglib.methods.inputs import as_points, validate_fit_input, validate_predict_input
from seglib.methods.outliers import published
from seglib.methods.outliers.distance_sums import distance_sums
from seglib.methods.outliers.indicators import ClusteringPipeline, IndicatorEncoder
from seglib.methods.outliers.isolation import find_isolated_rows
from seglib.methods.outliers.kmeans import (
    argsort_centers,
    compute_cluster_means,
    find_nearest_centers,
    run_lloyd,
)
from seglib.methods.readings import select_reading

_RADIUS_IN_STD = 3.0  # the three-sigma rule
_MIN_CLUSTER_SIZE = 3  # the mean of fewer rows discloses them

# A small table has many near-tied local optima, and cheap runs, so it gets more of them.
_N_INIT_TIMES_ROWS = 100_000
_N_INIT_RANGE = (20, 100)


class _Segment(Schema):
    centre: list[float]
    radius: NonNegativeFloat | None  # None is infinity, which JSON lacks


@dataclass(repr=False, eq=False)
class OutlierKMeans(ClusterMixin, SerializableEstimator):
    """K-means that excludes outliers from its centers.

    A screen flags outlier candidates, K-means runs on the other rows, and candidates that fit a
    cluster are readmitted. Distances are Euclidean, so scale the columns first.

    Parameters
    ----------
    n_clusters : int
        A table with fewer distinct rows gets fewer clusters, and a warning.
    screen : {"isolation", "distance_sum", None}
        How candidates are flagged. "isolation": a row's neighborhood has under `min_share` of the
        rows; the final outliers are the rows beyond their cluster's radius. "distance_sum", the
        published rule: a row's sum of distances to all others exceeds `alpha` times the mean sum.
        None: plain K-means.
    min_share : float
        With "isolation", the minimum fraction of rows, and at least 3 rows, for a distant group to
        be a cluster rather than outliers.
    alpha : float
        With "distance_sum", the threshold as a multiple of the mean sum.
    readmit : {"variance", "sse"}
        With "distance_sum", the quantity that must not increase in the cluster that readmits a
        candidate. "sse" is the paper's wording, and readmits only a row exactly on a center.
    sample_size : int, optional
        With "distance_sum", estimate the sums from this many rows, as `distance_sums` does.
    n_init : int
        The number of K-means runs, of which the best is kept.
    random_state : int, RandomState or None
        For a given seed, the result does not depend on row order, threads or the BLAS kernel.
    n_jobs : int, optional
        The number of threads for the screen; -1 uses all CPUs.

    Attributes
    ----------
    labels_ : ndarray of shape (n,)
        Each row's cluster, numbered from 0 by increasing sum of the center's coordinates. Only
        "distance_sum" labels its outliers -1; `predict` assigns those to a cluster too.
    outliers_ : boolean ndarray of shape (n,)
        The rows that are excluded from the centers.
    flagged_ : boolean ndarray of shape (n,)
        The screen's candidates.
    readmitted_ : boolean ndarray of shape (n,)
        The candidates that are not in `outliers_`.
    cluster_centers_ : ndarray of shape (n_clusters, d)
        The mean of each cluster without its outliers.
    variances_ : ndarray of shape (n_clusters,)
        Each cluster's mean squared distance to its center, before readmission.
    radii_ : ndarray of shape (n_clusters,)
        The distance from each center beyond which `is_outlier` is true.
    inertia_ : float
        The sum of squared distances to the centers (SSE), without the outliers.
    distance_sums_ : ndarray of shape (n,)
        With "distance_sum" only, each row's sum of distances.
    threshold_ : float
        With "distance_sum" only, the sum above which a row is flagged.

    Notes
    -----
    On five synthetic clusters (45, 25, 15, 10 and 5% of 3,000 rows in six dimensions) with 2% gross
    outliers, the mean adjusted Rand index over ten seeds is 0.999 with "isolation", 0.85 with
    "distance_sum" and 0.44 with None. Without outliers it is 0.999, 0.62 and 0.999.

    If two partitions have almost the same SSE, a few rows can change which is best. K-means also
    partitions noise: `seglib.methods.structure.structure` tests whether a table has clusters.

    Examples
    --------
    >>> model = OutlierKMeans(2).fit([[0], [1], [2], [10], [11], [12], [500]])
    >>> model.labels_.tolist(), model.cluster_centers_.tolist()
    ([0, 0, 0, 1, 1, 1, 1], [[1.0], [11.0]])
    >>> model.place([[13], [90]])
       segment  outlier
    0        2    False
    1        2     True

    References
    ----------
    Deng, Yang, Gu, Cai and Li (2014), "Improved K-means Algorithm and its application in railway
    customer segmentation", article 1005-8451(2014)06-0045-04. The available text lacks the
    equations. Two choices are therefore our interpretation: the relative distance is
    ‖x − c‖² / variance, and clusters are not updated between readmissions. The default screen
    differs from the paper's, whose distance sum is as high for a small, distant cluster as for an
    outlier.
    """

    n_clusters: PositiveInteger = 5
    _: KW_ONLY
    screen: Literal["isolation", "distance_sum"] | None = "isolation"
    min_share: Fraction = 0.0075
    alpha: PositiveNumber = 1.05
    readmit: Literal["variance", "sse"] = "variance"
    sample_size: PositiveInteger | None = None
    n_init: PositiveInteger = 20
    random_state: RandomSeed = 0
    n_jobs: int | None = None

    class State(EstimatorState):
        segments: list[_Segment] = Field(min_length=1)

    @classmethod
    def as_published(  # type: ignore[override]
        cls, n_clusters: int | None = None, *, reading: str | None = None, **parameters: Any
    ) -> ClusteringPipeline:
        """Create the paper's pipeline: encoding, outlier removal by distance sum, and K-means.

        Parameters
        ----------
        n_clusters : int, optional
            By default the paper's 5.
        reading : str, optional
            An interpretation of the paper, named in `published.READINGS`; by default the first.
        **parameters
            Parameters of `IndicatorEncoder` or of this class, which override the reading's.

        Returns
        -------
        Pipeline
            An `IndicatorEncoder` and an `OutlierKMeans`, whose fitted attributes it exposes.

        Notes
        -----
        The pipeline gives the labels of the railway notebook from the same features, but does not
        sample a table of over 25,000 rows. Above 5,000 distinct rows it estimates the distance
        sums. The readings are "as worded" and "normalized", and our repairs "four levels", "three
        levels" and "standardised".

        Examples
        --------
        >>> X = [[0], [1], [10], [11], [500]]
        >>> OutlierKMeans.as_published(2).fit(X).labels_.tolist()
        [0, 0, 1, 1, -1]
        """
        selected = select_reading(published.READINGS, reading, n_clusters=n_clusters)
        settings = {"screen": "distance_sum", "sample_size": published.SAMPLE_SIZE}
        settings |= {**selected.settings, **parameters}

        encoder = IndicatorEncoder()
        encoder.set_params(**{name: settings.pop(name) for name in encoder.get_params()})
        return ClusteringPipeline([("encode", encoder), ("cluster", cls().set_params(**settings))])

    def fit(self, X: ArrayLike, y: object = None, sums: ArrayLike | None = None) -> Self:
        """Run K-means on `X` without its outlier candidates, then readmit those near a cluster.

        By default, the candidates are the rows with few neighbors. With `screen="distance_sum"`,
        they are the rows with a large sum of distances to all rows, which `sums` may supply, and
        those that are not readmitted get the label -1. `y` is ignored.
        """
        points = as_points(validate_fit_input(self, X))
        if len(points) < self.n_clusters:
            raise ValueError(
                f"n_clusters={self.n_clusters} must be at most n_samples={len(points)}."
            )
        random_state = check_random_state(self.random_state)
        rows, inverse, weights = find_distinct_rows(points)

        # Flag the outlier candidates among the distinct rows.
        flagged = np.zeros(len(rows), bool)
        min_radius = np.inf
        if self.screen == "isolation":
            flagged, min_radius = find_isolated_rows(
                rows, weights, self.min_share, random_state, self.n_jobs
            )
            if np.count_nonzero(~flagged) < self.n_clusters:  # each cluster needs a row
                flagged[:] = False
        elif self.screen == "distance_sum":
            flagged[inverse[self._screen_by_distance_sum(points, sums)]] = True
        self.flagged_ = flagged[inverse]

        # Run K-means on the other rows.
        inliers = points[~self.flagged_]
        centers = published.fit_k_means(inliers, self.n_clusters, random_state, self.n_init)
        labels, _ = find_nearest_centers(rows, centers)
        variances = published.compute_cluster_variances(
            inliers, labels[inverse][~self.flagged_], centers
        )
        if len(centers) < self.n_clusters:
            warnings.warn(
                f"X has enough distinct rows for only {len(centers)} of "
                f"n_clusters={self.n_clusters} clusters.",
                ConvergenceWarning,
                stacklevel=2,
            )

        # Readmit the candidates that fit a cluster, and update the centers.
        if self.screen == "distance_sum":
            sizes = np.bincount(labels, weights * ~flagged, len(centers))
            distances = published.compute_relative_distances(rows[flagged], centers, variances)
            labels[flagged] = published.readmit_outliers(distances, sizes, self.readmit)
            is_kept = labels >= 0
            centers = compute_cluster_means(
                rows[is_kept], weights[is_kept], labels[is_kept], centers
            )
            radii = np.zeros(len(centers))
            np.maximum.at(radii, *find_nearest_centers(rows[is_kept], centers))
        else:
            radii = np.maximum(_RADIUS_IN_STD * np.sqrt(variances), min_radius)
            centers = run_lloyd(rows, weights, centers, radii)
            labels, distances = find_nearest_centers(rows, centers)
            is_kept = distances <= radii[labels]

        squares = ((rows - centers[labels]) ** 2).sum(axis=1)
        self.inertia_ = float(np.sum(weights * squares, where=is_kept))
        self.cluster_centers_ = centers
        self.radii_ = radii
        self.variances_ = variances
        self.labels_ = labels[inverse]
        self.outliers_ = ~is_kept[inverse]
        self.readmitted_ = self.flagged_ & ~self.outliers_
        return self.renumber(argsort_centers(centers))

    def renumber(self, order: np.ndarray) -> Self:
        """Relabel the clusters in place, so that cluster `order[i]` gets the label i."""
        self.cluster_centers_ = self.cluster_centers_[order]
        self.radii_ = self.radii_[order]
        self.variances_ = self.variances_[order]
        new_labels = np.append(np.argsort(order), -1)  # the last entry maps -1 to itself
        self.labels_ = new_labels[self.labels_]
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the label of each row's nearest center, for outliers too."""
        return self._assign_rows(validate_predict_input(self, X))[0]

    def is_outlier(self, X: ArrayLike) -> np.ndarray:
        """Return whether each row is farther from its nearest center than that cluster's radius.

        By default, the radius is three times the members' RMS distance to the center, with a lower
        bound from the spread of all rows, and on the training rows the result equals `outliers_`.
        With `screen="distance_sum"` it is the farthest member's distance, so the two may differ.
        With `screen=None` it is infinite.
        """
        return self.place(X)["outlier"].to_numpy(copy=True)

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Return the negative sum of squared distances to the nearest centers, as `KMeans` does."""
        _, distances = self._assign_rows(validate_predict_input(self, X))
        return -float(np.sum(distances**2))

    def place(self, X: ArrayLike) -> pd.DataFrame:
        """Return each row's nearest cluster (`segment`, from 1), and whether it is an `outlier`.

        An outlier is farther from the center than the cluster's fitted radius, `radii_`.
        """
        frame = validate_predict_input(self, X)
        labels, distances = self._assign_rows(frame)
        is_outlier = distances > self.radii_[labels]
        return pd.DataFrame({"segment": labels + 1, "outlier": is_outlier}, frame.index, copy=False)

    @property
    def n_segments(self) -> int:
        """The number of fitted clusters: `n_clusters`, unless there were too few distinct rows."""
        return len(self.cluster_centers_)

    def _dump_state(self) -> dict[str, object]:
        """Return each cluster's center and outlier radius (None if infinite), for serialization."""
        segments = [
            {"centre": center, "radius": radius if radius < np.inf else None}
            for center, radius in zip(self.cluster_centers_, self.radii_, strict=True)
        ]
        return {"segments": segments}

    def _load_state(self, state: State) -> None:
        """Restore `cluster_centers_` and `radii_` from the deserialized `state`."""
        centers = [segment.centre for segment in state.segments]
        self.n_features_in_ = len(state.columns or centers[0])
        if any(len(center) != self.n_features_in_ for center in centers):
            raise ValueError("each `centre` must have a number for each column.")
        self.cluster_centers_ = np.array(centers)
        self.radii_ = np.array(
            [np.inf if segment.radius is None else segment.radius for segment in state.segments]
        )

    def _assign_rows(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return the label of each row's nearest center, and the distance to it."""
        return find_nearest_centers(as_points(frame), self.cluster_centers_)

    def _screen_by_distance_sum(self, points: np.ndarray, sums: ArrayLike | None) -> np.ndarray:
        """Return a mask of the rows whose sum of distances to all rows exceeds `alpha` × the mean.

        `sums` are those sums, or None to compute them. Sets `distance_sums_` and `threshold_`.
        """
        if sums is None:
            sums = distance_sums(
                points,
                sample_size=self.sample_size,
                random_state=self.random_state,
                n_jobs=self.n_jobs,
            )
        sums = np.array(sums, dtype=np.float64)
        if sums.shape != (len(points),) or not np.isfinite(sums).all():
            raise ValueError(
                f"sums must be {len(points)} finite numbers; its shape is {sums.shape}."
            )
        self.distance_sums_ = sums
        self.threshold_ = self.alpha * float(np.sort(sums).mean())

        flagged = published.flag_outliers(sums, self.alpha)
        if flagged.all():
            raise ValueError(f"alpha={self.alpha} flags every row; use a value of at least 1.")
        return flagged


def fit_with_min_cluster_size(X: ArrayLike, n_clusters: int, seed: RandomSeed = 0) -> OutlierKMeans:
    """Fit `OutlierKMeans`, lowering `n_clusters` until each cluster has at least three inliers.

    The center of a smaller cluster would disclose its customers to readers of the saved model.
    """
    n_distinct = len(find_distinct_rows(as_points(X)).rows)
    n_init = int(np.clip(_N_INIT_TIMES_ROWS / n_distinct, *_N_INIT_RANGE))
    for count in range(min(n_clusters, n_distinct), 0, -1):
        model = OutlierKMeans(count, n_init=n_init, random_state=seed).fit(X)
        sizes = np.bincount(model.labels_[~model.outliers_], minlength=count)
        if sizes.min() >= _MIN_CLUSTER_SIZE:
            break
    return model
