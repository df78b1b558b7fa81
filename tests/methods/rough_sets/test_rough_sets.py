from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mutual_info_score

from seglib import core, dependency, reduct, significance
from seglib.methods.rough_sets import approximations, positive_region, published

# Core and smallest reduct, by exact computation elsewhere.
REFERENCE_SIZES = {
    "mushroom": (0, 4),
    "zoo": (2, 5),
    "vote": (7, 9),
    "tic_tac_toe": (0, 8),
    "breast_cancer_wisconsin": (1, 4),
    "monk1": (3, 3),
}


def generate_table(seed):
    rng = np.random.default_rng(seed)
    n_rows = rng.integers(2, 40)
    n_columns = rng.integers(1, 8)
    n_levels = rng.integers(2, 5, n_columns)
    return rng.integers(0, n_levels, (n_rows, n_columns)), rng.integers(0, 3, n_rows)


def compare_row_pairs(X, columns):
    """Return a mask of shape (n_rows, n_rows) of the pairs that are equal in `columns`."""
    values = X[:, list(columns)]
    return (values[:, None] == values).all(axis=2)


def find_region_by_brute_force(X, y, columns, precision=1):
    groups = compare_row_pairs(X, columns)
    return np.array([np.bincount(y[group]).max() / group.sum() >= precision for group in groups])


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("precision", [1, 0.75])
def test_regions_and_significance_match_brute_force(seed, precision):
    X, y = generate_table(seed)
    columns = range(X.shape[1])
    region = find_region_by_brute_force(X, y, columns, precision)
    assert np.array_equal(positive_region(X, y, precision), region)
    assert dependency(X, y, precision) == region.mean()
    expected = [
        region.mean() - find_region_by_brute_force(X, y, set(columns) - {i}, precision).mean()
        for i in columns
    ]
    assert significance(X, y, precision).tolist() == pytest.approx(expected)
    fraction = np.array([(y[group] == y[0]).mean() for group in compare_row_pairs(X, columns)])
    lower, upper, boundary = approximations(X, y, y[0], precision)
    assert np.array_equal(lower, fraction >= precision)
    assert np.array_equal(upper, fraction > 1 - precision)
    assert np.array_equal(boundary, upper ^ lower)


@pytest.mark.parametrize("seed", range(80))
def test_core_and_reducts_match_brute_force(seed):
    X, y = generate_table(seed)
    columns = range(X.shape[1])
    region = find_region_by_brute_force(X, y, columns)
    subsets = (
        set(subset) for size in range(len(columns) + 1) for subset in combinations(columns, size)
    )
    superreducts = [
        subset
        for subset in subsets
        if np.array_equal(find_region_by_brute_force(X, y, subset), region)
    ]
    reducts = [
        subset for subset in superreducts if not any(other < subset for other in superreducts)
    ]
    assert set(core(X, y)) == set.intersection(*reducts)
    assert set(reduct(X, y)) in reducts
    smallest = reduct(X, y, exact=True)
    assert set(smallest) in reducts
    assert len(smallest) == len(reducts[0])


def test_exact_reduct_is_smaller_than_greedy_reduct():
    # A set cover instance: greedy selection starts with the third column, and needs three.
    X = np.zeros((15, 5), int)
    covered_rows = [range(7), range(7, 14), [0, 1, 2, 3, 7, 8, 9, 10], [4, 5, 11, 12], [6, 13]]
    for column, rows in enumerate(covered_rows):
        X[rows, column] = 1
    assert reduct(X, np.arange(15) == 14, exact=True) == [0, 1]


def test_measures_accept_mixed_types_and_missing_values():
    X = pd.DataFrame(
        {"a": ["x", None, np.nan, 1], "b": pd.to_datetime(["2020", None, None, "2020"]), 3: 0.5}
    )
    y = ["是", "否", "是", None]
    assert positive_region(X, y).tolist() == [True, False, False, True]
    assert core(X, y) == reduct(X, y) == ["a"]
    assert dependency(X[[]], y) == 0
    assert reduct(X, [1] * 4) == []
    assert dependency([[1, "a"], ["1", "a"]], [0, 1]) == 1


def test_core_handles_more_value_combinations_than_int64():
    X = np.random.default_rng(0).integers(0, 5, (50, 90))
    neighbor = X[0].copy()
    neighbor[77] += 1
    assert core(np.vstack([X, neighbor]), [0] * 50 + [1]) == [77]


def test_exact_reduct_raises_beyond_max_steps():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (300, 60))
    y = rng.integers(0, 2, 300)
    with pytest.raises(ValueError, match=r"max_steps=2,000.*exact=False"):
        reduct(X, y, exact=True, max_steps=2000)


def test_errors_name_the_invalid_argument():
    with pytest.raises(ValueError, match=r"\(2, 1\) and \(3,\)"):
        dependency([[0], [1]], [0, 1, 1])
    with pytest.raises(ValueError, match=r"precision.*0\.5"):
        dependency([[0], [1]], [0, 1], precision=0.5)
    with pytest.raises(ValueError, match="'maybe'"):
        approximations([[0], [1]], ["no", "yes"], "maybe")


@pytest.mark.parametrize("name", REFERENCE_SIZES)
def test_core_and_reduct_sizes_match_reference(reference_directory, name):
    table = pd.read_csv(reference_directory / "decision_tables" / f"{name}.csv")
    X = table.iloc[:, :-1]
    y = table.iloc[:, -1]
    smallest = reduct(X, y, exact=True)
    assert (len(core(X, y)), len(smallest)) == REFERENCE_SIZES[name]
    assert y.groupby([X[column] for column in smallest]).nunique().max() == 1


@pytest.mark.parametrize("n_rows", [40, 12_000])
def test_published_steps_match_fast_significance_and_scikit_learn(n_rows):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2 if n_rows < 100 else 6, (n_rows, 5))
    y = rng.integers(0, 3, n_rows)
    np.testing.assert_allclose(published.compute_significance(X, y, dependency), significance(X, y))
    gains = [mutual_info_score(column, y) / np.log(2) for column in X.T]
    np.testing.assert_allclose(published.compute_information_gain(X, y), gains)


def test_gain_breaks_partial_tie_only_with_any_tie():
    significances = np.array([0.5, 0.5, 0.1])
    gains = np.array([0.1, 0.2, 0.9])
    assert published.choose_attribute(significances, gains) == 1
    assert published.choose_attribute(significances, gains, any_tie=False) == 0
    assert published.choose_attribute(0 * significances, gains, any_tie=False) == 2


@pytest.mark.parametrize(
    ("values", "n_levels", "expected"),
    [
        ([1, 2, 30, 40, None], 2, [0, 0, 1, 1, 0]),
        ([1, 2, 30, 40, 500, 600, None], 3, [0, 0, 1, 1, 2, 2, 0]),
        (["a", "b", "b", "c", None], 2, [0, 1, 1, 0, 0]),
        (["a", "b", "b", "c", None], 3, [1, 2, 2, 0, 0]),
        ([7, 7], 2, [0, 0]),
    ],
)
def test_levels_split_at_quantiles_or_frequent_categories(values, n_levels, expected):
    X = pd.DataFrame({"x": values})
    levels = {"x": published.build_levels(X.x, n_levels)}
    assert published.encode_table(X, levels).x.tolist() == expected
