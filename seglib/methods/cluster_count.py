"""Selection of the number of clusters by silhouette score."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.metrics import silhouette_score

from seglib.methods.distinct import find_distinct_rows
from seglib.methods.inputs import as_points
from seglib.methods.outliers.outlier_kmeans import OutlierKMeans
from seglib.methods.resampling import sample_by_row_hash

_SILHOUETTE_SAMPLE_SIZE = 2_000  # its distance matrix takes 32 MB


def compare_cluster_counts(
    X: ArrayLike,
    counts: Iterable[int] = range(2, 9),
    model: OutlierKMeans | None = None,
    min_share: float = 0.01,
) -> pd.DataFrame:
    """Fit K-means for each number of clusters in `counts`, and suggest one by silhouette score.

    Parameters
    ----------
    X : array or DataFrame of shape (n, d)
    counts : iterable of int
        Values of `n_clusters`. Those above the number of distinct rows are skipped.
    model : OutlierKMeans, optional
        The estimator to clone; by default `OutlierKMeans()`.
    min_share : float
        A fit whose smallest cluster has a lower fraction of the rows is suggested only if all
        fits have such a cluster.

    Returns
    -------
    DataFrame with one row per fit
        `n_clusters`; `sse` and `silhouette`, both on the rows that are outliers in no fit, so that
        fits are comparable (the silhouette on a sample of 2,000, and NaN where it is undefined);
        `smallest_share` and `outlier_share`, as fractions of all rows; and `suggested`, which is
        true for the highest silhouette.

    Examples
    --------
    >>> table = compare_cluster_counts([0, 1, 2, 20, 21, 22, 40, 41, 42], [2, 3, 4])
    >>> table.loc[table.suggested, ["n_clusters", "sse"]].to_numpy().tolist()
    [[3.0, 6.0]]

    References
    ----------
    Rousseeuw (1987), "Silhouettes: a graphical aid to the interpretation and validation of cluster
    analysis".
    """
    points = as_points(X)
    counts = list(counts)
    n_distinct = len(find_distinct_rows(points).rows)
    fits = [
        clone(model or OutlierKMeans()).set_params(n_clusters=count).fit(points)
        for count in counts
        if count <= n_distinct
    ]
    if not fits:
        raise ValueError(f"X has {n_distinct} distinct rows, too few for any of counts={counts}.")

    inliers = np.flatnonzero(~np.any([fit.outliers_ for fit in fits], axis=0))
    sample = inliers[sample_by_row_hash(pd.DataFrame(points[inliers]), _SILHOUETTE_SAMPLE_SIZE)]
    distances = cdist(points[sample], points[sample])

    def evaluate_fit(fit: OutlierKMeans) -> dict[str, float]:
        """Return the quality metrics of one fitted K-means model, as a row of the comparison table.

        They are its number of clusters, the sum of squared errors and the silhouette without
        outliers, and the fractions of rows that are in its smallest cluster and that are outliers.
        """
        labels = fit.labels_[sample]
        silhouette = np.nan
        if 1 < len(np.unique(labels)) < len(labels):
            silhouette = silhouette_score(distances, labels, metric="precomputed")
        sizes = np.bincount(fit.labels_[fit.labels_ >= 0], minlength=fit.n_clusters)
        return {
            "n_clusters": fit.n_clusters,
            "sse": np.sum((points - fit.cluster_centers_[fit.labels_])[inliers] ** 2),
            "silhouette": silhouette,
            "smallest_share": sizes.min() / len(points),
            "outlier_share": fit.outliers_.mean(),
        }

    table = pd.DataFrame(map(evaluate_fit, fits))
    eligible = table[table.smallest_share >= min_share]
    best = (eligible if len(eligible) else table).silhouette.fillna(-1).idxmax()
    return table.assign(suggested=table.index == best)
