import numpy as np
import pytest
from scipy.spatial.distance import cdist

from seglib import k_distances
from seglib.data.public import load_airline_members
from seglib.methods.k_distances import knee


def make_table(distribution, n_rows, seed=0):
    random = np.random.default_rng(seed)
    return {
        "heavy tails": lambda: random.lognormal(sigma=1.5, size=(n_rows, 4)),
        "levels": lambda: random.choice(3, (n_rows, 6), p=[0.7, 0.2, 0.1]),
        "fine levels": lambda: random.normal(size=(n_rows, 2)).round(1),
        "one column": lambda: random.normal(size=(n_rows, 1)),
        "far from zero": lambda: 1e9 + random.normal(size=(n_rows, 9)),
        "constant": lambda: np.ones((n_rows, 2)),
    }[distribution]()


@pytest.mark.parametrize(
    "distribution",
    ["heavy tails", "levels", "fine levels", "one column", "far from zero", "constant"],
)
@pytest.mark.parametrize("n_rows", [2, 30, 2500])
def test_agrees_with_brute_force(distribution, n_rows):
    X = make_table(distribution, n_rows)
    expected = np.sort(cdist(X, X), axis=1)
    for k in {1, min(4, n_rows - 1), n_rows // 25 + 1, n_rows - 1}:
        np.testing.assert_allclose(k_distances(X, k), expected[:, k], rtol=1e-14)


@pytest.mark.parametrize("sample_size", [None, 700])
def test_distances_are_independent_of_row_order_and_n_jobs(sample_size):
    X = make_table("heavy tails", 3000)
    order = np.random.default_rng(1).permutation(3000)
    shuffled = k_distances(X[order], 150, sample_size=sample_size, n_jobs=2)
    assert np.array_equal(shuffled, k_distances(X, 150, sample_size=sample_size)[order])


def compute_rank_errors(X, k, estimates, step):
    """Return the true rank of every `step`-th estimate, as a relative error from `k`."""
    ranks = np.count_nonzero(cdist(X[::step], X) < estimates[::step, None], axis=1)
    return ranks / k - 1


@pytest.mark.parametrize("distribution", ["heavy tails", "one column", "far from zero"])
def test_sampled_ranks_are_within_the_stated_error(distribution):
    X = make_table(distribution, 10_000)
    errors = np.array(
        [
            compute_rank_errors(X, 400, k_distances(X, 400, sample_size=1000, random_state=s), 50)
            for s in range(4)
        ]
    )
    assert 0 < np.sqrt(np.mean(errors**2)) < 1 / np.sqrt(40)
    assert abs(errors.mean()) < 0.05


def test_sample_size_is_ignored_for_few_distinct_rows_or_small_k():
    for X, k in [(make_table("levels", 5000), 200), (make_table("heavy tails", 2000), 4)]:
        assert np.array_equal(k_distances(X, k, sample_size=1000), k_distances(X, k))


def test_sampled_airline_curve_is_near_the_exact_one(public_directory):
    values = load_airline_members()[["FLIGHT_COUNT", "BP_SUM", "SEG_KM_SUM", "Points_Sum", "FARE"]]
    X = ((values - values.mean()) / values.std()).to_numpy()
    exact = np.partition(cdist(X[::250], X), 2519, axis=1)[:, 2519]
    errors = np.abs(k_distances(X, 2519, sample_size=4000)[::250] / exact - 1)
    assert np.median(errors) < 0.015
    assert errors.max() < 0.08


@pytest.mark.parametrize(
    ("curve", "expected"),
    [
        (np.r_[np.linspace(1, 2, 90), np.linspace(3, 20, 10)], 2),
        (np.repeat([0, 1, 2**0.5, 3**0.5, 2], [780, 180, 23, 9, 8]), 1),
        (np.repeat([0, 1, 2], [990, 5, 5]), 1),
        (np.repeat([0, 1], [10, 990]), 1),
        (np.repeat([1, 2**0.5, 2], [900, 90, 10]), 1),
        (np.arange(1, 102) / 10, 5.1),
        (np.sqrt(np.arange(1, 100)), np.sqrt(50)),
        ([3, 3, 3], 3),
        ([0, 0, 0], 0),
        ([7], 7),
    ],
)
def test_knee_of_bent_stepped_straight_and_flat_curves(curve, expected):
    assert knee(curve) == knee(curve[::-1]) == expected


def test_invalid_input_error_names_the_argument():
    for k in (0, 3, 1.5):
        with pytest.raises(ValueError, match=f"k.* must.*(not|Got) {k}"):
            k_distances([1, 2, 3], k)
    with pytest.raises(ValueError, match=r"sample_size.*0"):
        k_distances([1, 2, 3], 1, sample_size=0)
    with pytest.raises(ValueError, match="-1"):
        knee([-1, 2])
