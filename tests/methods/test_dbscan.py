import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score

from seglib import k_distances
from seglib.data.public import load_airline_members
from seglib.methods.dbscan import dbscan


def make_random_case(seed):
    random = np.random.default_rng(seed)
    n_rows = random.integers(1, 600)
    n_columns = random.choice([1, 2, 3, 5, 24])
    X = random.normal(size=(n_rows, n_columns)) + 4 * random.integers(3, size=(n_rows, 1))
    X = [X, X.round(), X.round(1), np.exp(X)][seed % 4]
    # Some pairs are exactly eps apart.
    eps = np.quantile(cdist(X, X), random.choice([0.01, 0.03, 0.2]), method="lower")
    weights = random.integers(0, 8, n_rows) / 2 if seed % 3 == 0 else None
    return X, eps, int(random.integers(1, 30)), weights


@pytest.mark.parametrize("seed", range(48))
def test_cores_and_noise_match_scikit_learn_and_borders_join_nearest_core(seed):
    X, eps, min_samples, weights = make_random_case(seed)
    labels = dbscan(X, eps, min_samples, weights)
    distances = cdist(X, X)
    oracle = DBSCAN(max(eps, 1e-300), min_samples=min_samples, metric="precomputed")
    oracle.fit(distances, sample_weight=weights)
    assert np.array_equal(labels == -1, oracle.labels_ == -1)
    cores = oracle.core_sample_indices_
    if len(cores):
        cores = cores[np.lexsort(X[cores].T[::-1])]
        assert np.array_equal(labels[cores], pd.factorize(oracle.labels_[cores])[0])
        assert np.array_equal(
            labels[labels >= 0], labels[cores[distances[:, cores].argmin(axis=1)]][labels >= 0]
        )


@pytest.mark.parametrize("seed", range(12))
def test_labels_are_independent_of_row_order_and_n_jobs(seed):
    X, eps, min_samples, _ = make_random_case(seed)
    random = np.random.default_rng(seed)
    order = random.permutation(len(X))
    weights = random.integers(1, 20, len(X)) / 10
    shuffled = dbscan(X[order], eps, min_samples, weights[order], n_jobs=2)
    assert np.array_equal(shuffled, dbscan(X, eps, min_samples, weights)[order])


@pytest.mark.parametrize("n_columns", [1, 2])
def test_border_tie_is_independent_of_row_order(n_columns):
    X = np.tile(np.array([0, 0, 0, 1, 2, 3, 4, 4, 4])[:, None], n_columns)
    for seed in range(10):
        order = np.random.default_rng(seed).permutation(9)
        assert (
            dbscan(X[order], 1.5, 4).tolist()
            == np.array([0, 0, 0, 0, 0, 1, 1, 1, 1])[order].tolist()
        )


def test_row_is_core_when_eps_equals_its_k_distance():
    X = [[0, 0, 0], [1, 1, 1], [9, 9, 9]]  # the square of the float √3 is below 3
    assert dbscan(X, k_distances(X, 1)[0], 2).tolist() == [0, 0, -1]


def test_eps_zero_groups_equal_rows():
    assert dbscan([[2, 2], [1, 1], [2, 2], [1, 1], [1, 2]], 0, 2).tolist() == [1, 0, 1, 0, -1]


def test_1d_input_matches_2d_input():
    values = np.random.default_rng(0).lognormal(size=3000).round(2)
    assert np.array_equal(dbscan(values, 0.03, 20), dbscan(np.c_[values, 0 * values], 0.03, 20))


@pytest.mark.parametrize("is_level_coded", [True, False])
def test_memory_is_bounded_with_large_neighborhoods(is_level_coded):
    random = np.random.default_rng(0)
    X = random.integers(1, 4, (20_000, 2)) if is_level_coded else random.uniform(1, 3, (20_000, 2))
    dbscan(X, 1, 5)  # loads the kernel before the measurement
    tracemalloc.start()
    labels = dbscan(X, 1, 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    assert (labels == 0).all()


@pytest.mark.parametrize(("name", "eps"), [("Chainlink", 0.2), ("Hepta", 1.0), ("Target", 0.4)])
def test_reference_shapes_are_recovered(reference_directory, name, eps):
    table = pd.read_csv(reference_directory / "clusters" / f"{name}.csv")
    assert adjusted_rand_score(table["class"], dbscan(table.drop(columns="class"), eps, 3)) == 1


@pytest.mark.parametrize("eps", [0.3, 1, 2])
def test_standardized_airline_members_are_one_cluster_and_noise(public_directory, eps):
    values = load_airline_members()[["FLIGHT_COUNT", "BP_SUM", "SEG_KM_SUM", "Points_Sum", "FARE"]]
    X = ((values - values.mean()) / values.std()).to_numpy()
    labels = dbscan(X, eps, 2519)
    assert set(labels) == {-1, 0}
    tree = cKDTree(X)
    assert (tree.query_ball_point(X[labels == -1][::20], eps, return_length=True) < 2519).all()
    assert (tree.query_ball_point(X[labels == 0][::100], 2 * eps, return_length=True) >= 2519).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 2]], -1, 1), "eps.*-1"),
        (([[1, 2]], np.nan, 1), "eps.*nan"),
        (([[1, 2]], 1, 2.5), "min_samples.*2.5"),
        (([[1, 2]], 1, 1, [1, 1]), "sample_weight.*shape"),
        (([[1, 2]], 1, 1, [-3]), "sample_weight.*-3"),
        (([], 1, 1), "at least one row"),
        ((pd.DataFrame({"a": [1, 2], "fare": [1, np.nan]}), 1, 1), "'fare' is missing"),
        ((pd.DataFrame({"a": [1, 2], "fare": pd.array([1, None])}), 1, 1), "'fare'"),
        ((pd.DataFrame({"day": pd.to_datetime(["2020-01-01"])}), 1, 1), "'day' must hold numbers"),
        ((pd.DataFrame({"a": [1, 2], "city": ["x", "y"]}), 1, 1), "'city' must hold numbers"),
    ],
)
def test_invalid_input_error_names_the_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        dbscan(*arguments)
