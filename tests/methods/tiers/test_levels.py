import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.utils.estimator_checks import parametrize_with_checks

from seglib import KMeansLevels
from seglib.data.public import load_airline_members


def fit_levels(values, *arguments, **options):
    return KMeansLevels(*arguments, **options).fit_transform(np.c_[values]).ravel()


def compute_inertia(values, labels):
    return sum(values[labels == label].var() * sum(labels == label) for label in set(labels))


@parametrize_with_checks([KMeansLevels(), KMeansLevels(method="lloyd")])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("seed", range(30))
def test_exact_levels_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    values = np.round(rng.lognormal(1, 1, 18), seed % 2) * rng.choice([-1, 1])
    n_levels = 2 + seed % 3
    splits = combinations(np.unique(values)[:-1], n_levels - 1)
    best = min(compute_inertia(values, np.searchsorted(cuts, values)) for cuts in splits)
    assert compute_inertia(values, fit_levels(values, n_levels)) == pytest.approx(best)


@pytest.mark.parametrize("seed", range(40))
def test_exact_levels_match_quadratic_dynamic_program(seed):
    rng = np.random.default_rng(seed)
    centers = rng.lognormal(0, 2, 6)[rng.integers(0, 6, 150)] * (seed % 2)
    values = np.sort(np.round(centers + rng.standard_t(1 + seed % 5, 150), seed % 3))
    n_levels = 2 + seed % 7
    sizes, sums, squares = (np.r_[0, np.cumsum(values**power)] for power in range(3))
    n, total, square = (prefix - prefix[:, None] for prefix in (sizes, sums, squares))
    cost = np.where(n > 0, square - total**2 / n.clip(1), np.inf)
    best = cost[0]
    for _ in range(n_levels - 1):
        best = (best[:, None] + cost).min(axis=0)
    assert compute_inertia(values, fit_levels(values, n_levels)) == pytest.approx(
        best[-1], rel=1e-6
    )


def test_from_dict_reads_format_1():
    saved = {"n_levels": 2, "method": "lloyd", "cuts": {"spend": [5.0]}, "notes": []}
    assert KMeansLevels.from_dict(saved).transform(
        pd.DataFrame({"spend": [5, 6]})
    ).spend.tolist() == [1, 2]


@pytest.mark.parametrize("seed", range(5))
def test_lloyd_matches_scikit_learn_from_the_same_start(seed):
    values = np.random.default_rng(seed).gamma(2, size=500)
    start = (
        pd.Series(values)
        .groupby(np.searchsorted(values.max() * np.array([1, 2]) / 3, values))
        .mean()
    )
    expected = KMeans(3, init=np.c_[start], n_init=1, tol=0).fit_predict(np.c_[values]) + 1
    assert np.array_equal(fit_levels(values, method="lloyd"), expected)


def test_lloyd_level_sizes_on_airline_members(public_directory):
    model = KMeansLevels(method="lloyd").fit(
        load_airline_members()[["FLIGHT_COUNT", "BP_SUM", "FARE"]]
    )
    expected = [49434, 11482, 2072, 53514, 8694, 780, 51833, 9933, 1222]
    assert model.table_.customers.tolist() == expected


def test_mostly_zeros_still_give_three_levels():
    assert fit_levels([0] * 8 + [1, 2]).tolist() == [1] * 8 + [2, 3]


@pytest.mark.parametrize("method", ["exact", "lloyd"])
def test_notes_report_columns_with_fewer_levels(method):
    table = pd.DataFrame({"two": [0, 0, 5, 5], "one": 7, "none": np.nan, "enough": [1, 5, 9, 9]})
    model = KMeansLevels(method=method).fit(table)
    assert model.n_levels_ == {"two": 2, "one": 1, "none": 1, "enough": 3}
    assert [note.split()[:3] for note in model.notes_] == [
        ["two", "has", "2"],
        ["one", "has", "1"],
        ["none", "has", "1"],
    ]


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e15), (1e-200, 0), (1e200, 0)])
def test_levels_are_invariant_to_scale_and_offset(scale, offset):
    assert fit_levels(np.array([1, 2, 10, 11, 50]) * scale + offset).tolist() == [1, 1, 2, 2, 3]


def test_extreme_outliers_do_not_merge_other_levels():
    assert fit_levels([-1e15, 1, 2, 10, 11]).tolist() == [1, 2, 2, 3, 3]
    assert fit_levels([-1e15, 1, 2, 10, 11, 1e15], 4).tolist() == [1, 2, 2, 3, 3, 4]


def test_levels_are_invariant_to_row_order_and_n_jobs():
    table = pd.DataFrame(np.random.default_rng(0).poisson(4, (300, 4)))
    shuffled = table.sample(frac=1, random_state=0)
    assert (
        KMeansLevels()
        .fit_transform(table)
        .equals(KMeansLevels(n_jobs=2).fit_transform(shuffled).sort_index())
    )


def test_fixed_thresholds_are_right_closed_and_keep_missing_values():
    model = KMeansLevels(cuts={"spend": [10, 50]}).fit(
        pd.DataFrame({"spend": [1, 20, 70, None], "trips": [1, 2, 3, 3]})
    )
    new = model.transform(
        pd.DataFrame({"trips": 9, "other": "x", "spend": [-5, 10, 10.5, 50, 1e9, None]})
    )
    np.testing.assert_array_equal(new.spend, [1, 1, 2, 2, 3, np.nan])
    assert new.trips.tolist() == [3] * 6


def test_printed_thresholds_and_saved_model_give_the_same_levels():
    table = pd.DataFrame(np.random.default_rng(1).lognormal(size=(400, 2)), columns=["a", "b"])
    model = KMeansLevels().fit(table)
    for row in model.table_.fillna({"above": -np.inf, "up_to": np.inf}).itertuples():
        inside = table[row.attribute].between(
            float(f"{row.above:g}"), float(f"{row.up_to:g}"), "right"
        )
        assert inside.sum() == row.customers
    restored = KMeansLevels.from_dict(json.loads(json.dumps(model.to_dict(), allow_nan=False)))
    assert restored.transform(table[["b", "a"]]).equals(model.transform(table))


@pytest.mark.parametrize(
    ("options", "column", "message"),
    [
        ({"n_levels": 0}, [1, 2], "n_levels.*0"),
        ({"method": "best"}, [1, 2], "'best'"),
        ({"cuts": {"spend": [5, 1]}}, [1, 2], "'spend'.*increasing"),
        ({"cuts": {"spent": [1]}}, [1, 2], "'spent'"),
        ({"cuts": [1, 2]}, [1, 2], "'cuts'.*Mapping"),
        ({}, ["1", "lots"], "'spend'.*lots"),
        ({}, [1, np.inf], "'spend'.*infinity"),
    ],
)
def test_error_message_names_invalid_input(options, column, message):
    with pytest.raises(ValueError, match=message):
        KMeansLevels(**options).fit(pd.DataFrame({"spend": column}))
