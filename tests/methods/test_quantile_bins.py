import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from seglib import RoughSetTree
from seglib.methods.quantile_bins import QuantileBins, find_round_number


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (0, 0.038, 0),
        (3, 4, 3),
        (0.29, 0.31, 0.3),
        (1234.5, 1310, 1300),
        (-0.3, 0.1, 0),
        (-7.26, -7.1, -7.2),
    ],
)
def test_find_round_number(low, high, expected):
    assert repr(find_round_number(low, high)) == repr(expected)


def test_round_number_lies_in_its_interval():
    random = np.random.default_rng(0)
    for low in (random.normal(size=500) * 10.0 ** random.integers(-300, 300, 500)).tolist():
        for high in float(np.nextafter(low, np.inf)), low + abs(low) * random.random():
            assert low <= find_round_number(low, high) < high


def test_levels_are_about_equal_and_match_pandas_cut():
    X = pd.DataFrame({"fee": np.random.default_rng(0).lognormal(size=3000)})
    bins = QuantileBins(4).fit(X)
    assert bins.transform(X)["fee"].value_counts().between(670, 830).all()
    new = pd.DataFrame({"fee": [*bins.thresholds_["fee"], -5, 1e9, np.nan]})
    expected = pd.cut(new["fee"], [-np.inf, *bins.thresholds_["fee"], np.inf], labels=False) + 1
    np.testing.assert_array_equal(bins.transform(new)["fee"], expected)


def test_ties_share_a_level_and_coded_columns_pass_through():
    X = pd.DataFrame(
        {"zeros": [0] * 80 + list(range(1, 21)), "capped": [*range(20)] + [50] * 80, "plan": "a"}
    )
    X["level"] = np.arange(100) % 10
    coded = QuantileBins().fit_transform(X)
    assert coded["zeros"].tolist() == [1] * 80 + [2] * 20
    assert coded["capped"].tolist() == [1] * 20 + [2] * 80
    assert coded[["plan", "level"]].equals(X[["plan", "level"]])


def test_multiway_trees_use_the_same_bins():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(200, 3)))
    y = random.integers(0, 2, 200)
    coded = QuantileBins().fit_transform(X)
    assert np.array_equal(
        RoughSetTree("id3").fit(X, y).predict(X), RoughSetTree("id3").fit(coded, y).predict(coded)
    )


@parametrize_with_checks([QuantileBins()])
def test_estimator_checks(estimator, check):
    check(estimator)
