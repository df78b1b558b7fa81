"""CV biclustering against LAS, which searches for large submatrices with a high average."""

import numpy as np

from tests.benchmarks.job import Job, format_shape
from tests.methods.biclusters.planted_blocks import make_planted_blocks

N_BICLUSTERS = 6


def make_matrix(scale):
    """Return a matrix and its ground-truth biclusters. A small one has only two."""
    return make_planted_blocks(
        0, (round(2000 * scale), 74), n_blocks=N_BICLUSTERS if scale >= 0.1 else 2
    )


def find_biclusters_with_seglib(data):
    from seglib import CVBiclustering

    X, _ = data
    return CVBiclustering(N_BICLUSTERS, random_state=0, n_jobs=-1).fit(X).biclusters_


def find_biclusters_with_las(data):
    import random

    from biclustlib.algorithms.las import LargeAverageSubmatrices

    X, _ = data
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002 (the peer draws from the global generator)
    biclusters = LargeAverageSubmatrices(N_BICLUSTERS, randomized_searches=100).run(X).biclusters
    n_rows, n_columns = X.shape
    rows = [np.isin(np.arange(n_rows), bicluster.rows) for bicluster in biclusters]
    columns = [np.isin(np.arange(n_columns), bicluster.cols) for bicluster in biclusters]
    return np.array(rows), np.array(columns)


def compute_mean_cv(X, biclusters):
    """Return the mean coefficient of variation of `biclusters`, a pair of row and column masks."""
    blocks = [X[np.ix_(rows, columns)] for rows, columns in zip(*biclusters, strict=True)]
    return np.mean([block.std() / block.mean() for block in blocks])


def check_consensus(data, biclusters, peer_biclusters):
    from sklearn.metrics import consensus_score

    X, ground_truth = data
    score = consensus_score(biclusters, ground_truth)
    peer_score = consensus_score(peer_biclusters, ground_truth)
    assert score >= peer_score, f"consensus {score:.2f} is below the peer's {peer_score:.2f}"
    return (
        f"consensus with the ground truth {score:.2f} against {peer_score:.2f}; "
        f"mean CV {compute_mean_cv(X, biclusters):.2f}, {compute_mean_cv(X, peer_biclusters):.2f}"
    )


JOBS = [
    Job(
        "CV biclustering",
        make_matrix,
        lambda data: format_shape(data[0]),
        find_biclusters_with_seglib,
        {"biclustlib LAS, 100 restarts": find_biclusters_with_las},
        check_consensus,
        target=2,
    )
]
