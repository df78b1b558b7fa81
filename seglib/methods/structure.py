"""A test of cluster tendency. K-means returns clusters even for pure noise."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.cluster import KMeans

from seglib.methods.inputs import as_points
from seglib.methods.resampling import sample_by_row_hash
from seglib.methods.scaling import winsorize
from seglib.methods.threads import limit_native_threads

_SAMPLE_SIZE = 1_000
_N_NULL_DRAWS = 10
_MIN_Z_SCORE = 4  # an eleventh null draw exceeds this about once in 500 times
_MIN_RELATIVE_GAIN = 0.02  # a smaller reduction of inertia is negligible, even if significant


def structure(
    X: ArrayLike, n_clusters: int = 5, seed: int = 0
) -> Literal["groups", "one cloud", "none"]:
    """Test whether `X`, which must be scaled, has clusters.

    As in the gap statistic, the K-means inertia of a sample of 1,000 rows is compared with that of
    data drawn from null distributions.

    Returns
    -------
    "none"
        The inertia is no lower than with independently permuted columns, nor than with independent
        uniform columns. The columns are unrelated and unimodal.
    "one cloud"
        It is lower than under one of those, but not than under both a Gaussian and a uniform
        distribution with the covariance of `X`. Clusters are slices of a unimodal distribution.
    "groups"
        It is lower than under both of these too.

    Examples
    --------
    >>> noise = np.random.default_rng(0).normal(size=(300, 3))
    >>> structure(noise), structure(noise + 6 * (np.arange(300) % 2)[:, None], 2)
    ('none', 'groups')
    """
    points = as_points(X)
    sample = points[sample_by_row_hash(pd.DataFrame(points), _SAMPLE_SIZE)]
    sample = winsorize(sample)  # so that an outlier does not count as a cluster
    n_distinct = len(np.unique(sample, axis=0))
    if n_distinct <= n_clusters:
        return "groups" if n_distinct > 1 else "none"

    def compute_relative_inertia(data: np.ndarray, k: int) -> float:
        """Return the K-means inertia of `data` with `k` clusters, divided by its total variance."""
        return KMeans(k, n_init=2, random_state=seed).fit(data).inertia_ / data.var(axis=0).sum()

    def rejects_null(draw_null: Callable[[], np.ndarray], k: int) -> bool:
        """Return whether the sample has significantly tighter K-means clusters than null data.

        `draw_null` generates one data set without clusters. With `k` clusters, the sample's inertia
        ÷ variance must be below the mean of ten draws by both 4 standard deviations and 2%.
        """
        null = np.array([compute_relative_inertia(draw_null(), k) for _ in range(_N_NULL_DRAWS)])
        margin = max(_MIN_Z_SCORE * null.std(ddof=1), _MIN_RELATIVE_GAIN * null.mean())
        return compute_relative_inertia(sample, k) < null.mean() - margin

    rng = np.random.default_rng(seed)
    singular_values = np.linalg.svd(sample - sample.mean(axis=0), compute_uv=False)
    shape = len(sample), len(singular_values)
    independent_nulls = (
        lambda: rng.permuted(sample, axis=0),
        lambda: rng.random(sample.shape) * sample.std(axis=0),
    )
    unimodal_nulls = (
        lambda: rng.normal(size=shape) * singular_values,
        lambda: rng.random(shape) * singular_values,
    )

    with limit_native_threads():
        # Small k are tried too, because the test loses power if k exceeds the number of modes.
        for k in sorted({n_clusters, min(n_clusters, 3), 2}, reverse=True):
            if any(rejects_null(draw, k) for draw in independent_nulls):
                is_multimodal = all(rejects_null(draw, k) for draw in unimodal_nulls)
                return "groups" if is_multimodal else "one cloud"
    return "none"
