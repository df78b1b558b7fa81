"""Distance sums, k-dist, DBSCAN and K-means. Peers: faiss-cpu, dbscan, scipy and scikit-learn."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from tests.benchmarks.job import Job, format_shape
from tests.benchmarks.jobs_airline import LEVEL_COLUMNS, VALUE_COLUMNS

K_DIVISOR = 25  # The airline paper's k and MinPts are n / 25.
SUM_SAMPLE_SIZE = 4_000
NEIGHBOR_SAMPLE_SIZE = 2_000
N_BRUTE_FORCE_ROWS = 200
MAX_DISPUTED_ROWS = 20  # Each takes many range queries to verify.

# A tile of 256 × 1,024 float32 distances takes 1 MB, which fits in the CPU cache.
TILE_HEIGHT = 256
TILE_WIDTH = 1_024


def resample_rows(X, scale, jitter=0.0):
    """Draw `scale` times as many rows. Above scale 1, `jitter` keeps the rows distinct."""
    rng = np.random.default_rng(0)
    sample = X[rng.choice(len(X), round(scale * len(X)), replace=scale > 1)]
    return sample + rng.normal(0, jitter, sample.shape) if scale > 1 else sample


def make_standardized_members(scale):
    from seglib.data.public import load_airline_members

    X = load_airline_members()[VALUE_COLUMNS].to_numpy(float)
    return resample_rows((X - X.mean(axis=0)) / X.std(axis=0), scale, jitter=0.01)


def make_resampled_levels(scale):
    from seglib import KMeansLevels
    from seglib.data.public import load_airline_members

    levels = KMeansLevels(3).fit_transform(load_airline_members()[LEVEL_COLUMNS])
    return resample_rows(np.asarray(levels, float), scale)


def make_lognormal_rows(n_rows, n_columns, scale):
    return np.random.default_rng(0).lognormal(size=(round(scale * n_rows), n_columns))


def sum_distances_with_seglib(X, sample_size=None):
    from seglib import distance_sums

    return distance_sums(X, sample_size=sample_size, n_jobs=-1)


def sum_distances_with_faiss(X, sample_size=None):
    """Give each thread a band of tiles, which is several times faster than faiss's threads."""
    import faiss

    X = X.astype(np.float32)
    references = X[:sample_size]

    def sum_band(band_start):
        faiss.omp_set_num_threads(1)
        band = X[band_start : band_start + TILE_HEIGHT]
        sums = 0.0
        for start in range(0, len(references), TILE_WIDTH):
            tile = faiss.pairwise_distances(band, references[start : start + TILE_WIDTH])
            sums += np.sqrt(np.abs(tile, out=tile), out=tile).sum(axis=1)
        return sums

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        band_sums = list(pool.map(sum_band, range(0, len(X), TILE_HEIGHT)))
    return np.concatenate(band_sums) * (len(X) / len(references))


def check_same_sums(X, actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4)
    return f"equal within {np.abs(expected / actual - 1).max():.0e}, the peer's float32"


def check_estimation_error(compute_statistic, X, estimates, peer_estimates):
    """Compare two estimates of a statistic of each row's distances with brute force."""
    from scipy.spatial.distance import cdist

    rows = np.linspace(0, len(X) - 1, N_BRUTE_FORCE_ROWS).astype(int)
    exact = np.array([compute_statistic(cdist(X[[row]], X)[0]) for row in rows])
    error = np.abs(estimates[rows] / exact - 1).mean()
    peer_error = np.abs(peer_estimates[rows] / exact - 1).mean()
    assert error <= peer_error, (error, peer_error)
    return f"mean error {error:.2%} against the peer's {peer_error:.2%}"


def select_k_distance(distances):
    k = len(distances) // K_DIVISOR
    return np.partition(distances, k)[k]


def compute_k_distances_with_seglib(X, sample_size=None):
    from seglib import k_distances

    return k_distances(X, len(X) // K_DIVISOR, sample_size=sample_size, n_jobs=-1)


def compute_k_distances_with_scipy(X, sample_size=None):
    from scipy.spatial import cKDTree

    references = X[:sample_size]
    distances, _ = cKDTree(references).query(X, [len(references) // K_DIVISOR + 1], workers=-1)
    return distances[:, 0]


def check_same_distances(X, actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-12)
    return "equal"


def choose_paper_parameters(X):
    return 1, len(X) // K_DIVISOR


def check_same_clusters(choose_parameters, X, labels, peer_output):
    """The peer misses some neighbors, so range queries verify the rows that only it calls noise."""
    from scipy.spatial import cKDTree
    from sklearn.metrics import adjusted_rand_score

    eps, min_samples = choose_parameters(X)
    peer_labels, is_core = peer_output
    assert (labels[peer_labels >= 0] >= 0).all()
    assert adjusted_rand_score(labels[is_core], peer_labels[is_core]) > 0.99

    is_disputed = (labels >= 0) & (peer_labels < 0)
    if not is_disputed.any():
        return "same clusters and noise"

    tree = cKDTree(X)
    median = np.median(X, axis=0)
    disputed = np.unique(X[is_disputed], axis=0)
    for row in disputed[:: 1 + len(disputed) // MAX_DISPUTED_ROWS]:
        neighbors = np.unique(X[tree.query_ball_point(row, eps)], axis=0)
        order = np.argsort(np.abs(neighbors - median).sum(axis=1))  # likely cores first
        sizes = (
            tree.query_ball_point(point, eps, return_length=True) for point in neighbors[order]
        )
        assert any(size >= min_samples for size in sizes)
    return f"same clusters; the peer wrongly calls {is_disputed.sum():,} rows noise"


def create_dbscan_job(name, make_input, choose_parameters, with_k_distances=False, **job_options):
    """`choose_parameters(X)` returns eps and min_samples."""

    def cluster_with_seglib(X):
        from seglib.methods.dbscan import dbscan

        if with_k_distances:
            compute_k_distances_with_seglib(X)
        return dbscan(X, *choose_parameters(X), n_jobs=-1)

    def cluster_with_peer(X):
        from dbscan import DBSCAN

        eps, min_samples = choose_parameters(X)
        if X.shape[1] == 1:  # The peer accepts 2 to 20 columns.
            X = np.c_[X, np.zeros(len(X))]
        return DBSCAN(np.ascontiguousarray(X), float(eps), min_samples)

    return Job(
        name,
        make_input,
        format_shape,
        cluster_with_seglib,
        {"dbscan": cluster_with_peer},
        partial(check_same_clusters, choose_parameters),
        **job_options,
    )


def compute_inertia_with_seglib(X):
    from seglib import OutlierKMeans

    return OutlierKMeans(5, screen=None).fit(X).inertia_


def compute_inertia_with_scikit_learn(X):
    from sklearn.cluster import KMeans

    return KMeans(5, n_init=20, random_state=0).fit(X).inertia_


def check_inertia(X, inertia, peer_inertia):
    assert inertia <= 1.01 * peer_inertia, (inertia, peer_inertia)
    return f"SSE {inertia / peer_inertia:.4f} of the peer's"


# The exact all-pairs jobs stop at scale 1. At scale 10, both sides use samples of the same size.
# The rows are in random order, so the first ones are an unbiased sample for the peer.
JOBS = [
    Job(
        "Distance sums",
        partial(make_lognormal_rows, 129_196, 7),
        format_shape,
        sum_distances_with_seglib,
        {"faiss": sum_distances_with_faiss},
        check_same_sums,
        target=3,
        scales=(0.01, 1),
    ),
    Job(
        f"Distance sums from {SUM_SAMPLE_SIZE:,} rows",
        partial(make_lognormal_rows, 129_196, 7),
        format_shape,
        partial(sum_distances_with_seglib, sample_size=SUM_SAMPLE_SIZE),
        {"faiss": partial(sum_distances_with_faiss, sample_size=SUM_SAMPLE_SIZE)},
        partial(check_estimation_error, np.sum),
        target=1,
        scales=(10,),
    ),
    Job(
        "k-dist, k = n/25",
        make_standardized_members,
        format_shape,
        compute_k_distances_with_seglib,
        {"cKDTree": compute_k_distances_with_scipy},
        check_same_distances,
        target=3,
        scales=(0.01, 1),
    ),
    Job(
        f"k-dist from {NEIGHBOR_SAMPLE_SIZE:,} rows",
        make_standardized_members,
        format_shape,
        partial(compute_k_distances_with_seglib, sample_size=NEIGHBOR_SAMPLE_SIZE),
        {"cKDTree": partial(compute_k_distances_with_scipy, sample_size=NEIGHBOR_SAMPLE_SIZE)},
        partial(check_estimation_error, select_k_distance),
        target=1,
        scales=(10,),
    ),
    create_dbscan_job(
        "k-dist and DBSCAN on levels",
        make_resampled_levels,
        choose_paper_parameters,
        with_k_distances=True,
        target=10,
        scales=(0.01, 1),
    ),
    create_dbscan_job(
        "DBSCAN on continuous values", make_standardized_members, choose_paper_parameters, target=1
    ),
    create_dbscan_job(
        "1-D DBSCAN", partial(make_lognormal_rows, 177_000, 1), lambda X: (0.01, 20), target=2
    ),
    Job(
        "K-means",
        make_standardized_members,
        format_shape,
        compute_inertia_with_seglib,
        {"scikit-learn": compute_inertia_with_scikit_learn},
        check_inertia,
        target=1,
    ),
]
