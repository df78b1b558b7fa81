import numpy as np
import pytest
from scipy.spatial.distance import cdist

from seglib import distance_sums
from seglib.methods.outliers import distance_sums as module


@pytest.fixture(params=["numpy", "kernel"])
def backend(request, monkeypatch):
    if request.param == "kernel":
        monkeypatch.setattr(module, "_MAX_NUMPY_PAIRS", -1)


@pytest.mark.parametrize("n_rows", [1, 2, 30, 1500])
@pytest.mark.parametrize("transform", [np.exp, np.round, np.zeros_like, lambda X: X + 1e9])
def test_agrees_with_brute_force(n_rows, transform, backend):
    X = transform(np.random.default_rng(n_rows).normal(size=(n_rows, 7)))
    np.testing.assert_allclose(distance_sums(X), cdist(X, X).sum(axis=1), rtol=1e-13)


@pytest.mark.parametrize("sample_size", [None, 200])
def test_sums_are_independent_of_row_order_and_n_jobs(sample_size, backend):
    random = np.random.default_rng(0)
    X = random.lognormal(size=(2000, 7))
    order = random.permutation(2000)
    shuffled = distance_sums(X[order], sample_size=sample_size, n_jobs=2)
    assert np.array_equal(shuffled, distance_sums(X, sample_size=sample_size)[order])


@pytest.mark.parametrize("draw", ["standard_normal", "standard_cauchy"])
def test_sampled_sums_are_unbiased_and_within_the_stated_error(draw, backend):
    X = getattr(np.random.default_rng(0), draw)((2000, 7))
    X = np.repeat(X, np.r_[500, np.ones(1999, int)], axis=0)
    errors = (
        np.array([distance_sums(X, sample_size=300, random_state=s) for s in range(20)])
        / cdist(X, X).sum(1)
        - 1
    )
    assert 0 < np.sqrt(np.mean(errors**2, axis=0)).max() < np.sqrt(3 / 300)
    assert np.abs(errors.mean(axis=0)).max() < 0.01


def test_sums_are_exact_if_sample_size_covers_the_distinct_rows():
    X = np.random.default_rng(0).integers(3, size=(1000, 3))
    np.testing.assert_allclose(
        distance_sums(X, sample_size=27), cdist(X, X).sum(axis=1), rtol=1e-13
    )


def test_invalid_input_error_names_the_argument():
    with pytest.raises(ValueError, match="Column 1 holds inf in row 0"):
        distance_sums([[0, np.inf]])
    with pytest.raises(ValueError, match=r"sample_size.*-5"):
        distance_sums([[0, 1]], sample_size=-5)
