import json
import os
import subprocess
import sys
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans, SpectralBiclustering, SpectralCoclustering
from sklearn.linear_model import LinearRegression
from sklearn.metrics import adjusted_rand_score, consensus_score, r2_score
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from seglib import CVBiclustering
from seglib.data import public
from tests.methods.biclusters.planted_blocks import (
    BACKGROUNDS,
    make_planted_blocks,
    make_three_usage_profiles,
)
from tests.support import REPOSITORY

pytestmark = pytest.mark.filterwarnings("ignore:There are no groups")
METHODS = ["distinct", "lcvs"]


@pytest.fixture(scope="module")
def prepaid(public_directory):
    by_customer = public.load_prepaid_usage().drop(columns="month").groupby("customer")
    means = by_customer.mean()[by_customer.size() == 3].clip(lower=0)
    assert means.shape == (4382, 44)
    return means / means.mean()


def get_submatrices(model, X):
    return [
        np.asarray(X)[rows][:, columns] for rows, columns in zip(*model.biclusters_, strict=True)
    ]


def compute_max_overlap(model):
    cells = [np.outer(*mask) for mask in zip(*model.biclusters_, strict=True)]
    return max(((a & b).sum() / (a | b).sum() for a, b in combinations(cells, 2)), default=0)


def test_prepaid_groups_cover_top_spenders_and_are_stable_and_narrow(prepaid):
    model = CVBiclustering().fit(prepaid)
    is_top_spender = prepaid.user_spendings >= prepaid.user_spendings.quantile(0.95)
    assert model.rows_.any(axis=0)[is_top_spender].mean() >= 0.95
    assert model.stability(prepaid, 5).rows.min() >= 0.85
    assert model.n_segments >= 4 and model.columns_.sum(axis=1).max() <= 22


def test_prepaid_groups_predict_next_month_better_than_k_means_on_logs(public_directory):
    months = public.load_prepaid_usage().set_index("customer")
    months = months[months.groupby("customer").month.transform("size") == 3]
    before, after = (
        part.drop(columns="month") for _, part in months.groupby(months.month.dt.month == 8)
    )
    before, after = (part.groupby("customer").mean().clip(lower=0) for part in (before, after))
    before = before / before.mean()
    after = np.log1p(after / after.mean())

    def compute_r2(membership):
        return r2_score(
            after,
            LinearRegression().fit(membership, after).predict(membership),
            multioutput="variance_weighted",
        )

    k_means_labels = KMeans(6, n_init=10, random_state=0).fit_predict(np.log1p(before))
    assert compute_r2(CVBiclustering().fit(before).rows_.T) > compute_r2(np.eye(6)[k_means_labels])


def test_credit_card_groups_use_amounts_and_ignore_tenure(public_directory):
    cards = pd.read_csv(public_directory / "CC GENERAL.csv").iloc[:, 1:].fillna(0)
    model = CVBiclustering().fit(cards)
    used = set(cards.columns[model.columns_.any(axis=0)])
    assert {"CASH_ADVANCE", "ONEOFF_PURCHASES", "INSTALLMENTS_PURCHASES"} <= used
    assert not used & {"TENURE", "BALANCE_FREQUENCY", "CREDIT_LIMIT"}


@pytest.mark.parametrize("seed", range(3))
def test_three_usage_groups_are_recovered_despite_irrelevant_columns(seed):
    usage, labels = make_three_usage_profiles(seed)
    rng = np.random.default_rng(seed)
    irrelevant_columns = {
        "tenure": np.where(rng.random(900) < 0.9, 12, 7),
        "birth_year": rng.integers(1950, 2000, 900),
    }
    irrelevant_columns["newsletter"] = irrelevant_columns["app"] = rng.random(900) < 0.1
    for table in (usage, usage.assign(**irrelevant_columns)):
        model = CVBiclustering().fit(table)
        assert model.n_segments == 3 and not model.columns_[:, 6:].any()
        assert adjusted_rand_score(labels, model.labels_) >= 0.9


def test_single_column_forms_a_group():
    usage, _ = make_three_usage_profiles()
    assert CVBiclustering().fit(usage.iloc[:, ::2]).columns_.sum(axis=0).tolist() == [1, 1, 1]


@pytest.mark.parametrize("background", ["exponential", "lognormal", "uniform", "half zeros"])
def test_noise_gives_no_groups_and_warns(background):
    for seed in range(6):
        X = BACKGROUNDS[background](np.random.default_rng(seed), (50 * 3**seed, 3 + 4 * seed))
        with pytest.warns(UserWarning, match="no groups"):
            model = CVBiclustering().fit(X)
        assert model.rows_.shape == (0, len(X)) and (model.place(X)["segment"] == 0).all()


def test_single_common_factor_gives_one_group():
    X = BACKGROUNDS["correlated"](np.random.default_rng(0), (1000, 20))
    assert CVBiclustering().fit(X).n_segments == 1


@pytest.mark.parametrize("seed", range(5))
def test_collinear_columns_give_heavy_users_instead_of_tight_blocks(seed):
    rng = np.random.default_rng(seed)
    X = np.repeat(rng.lognormal(size=(600, 3)), 4, axis=1) * rng.lognormal(0, 0.03, (600, 12))
    assert CVBiclustering().fit(X).rows_[:, X[:, ::4].argmax(axis=0)].any(axis=0).all()


def test_labels_are_robust_to_one_outlier():
    usage, _ = make_three_usage_profiles()
    with_outlier = usage.copy()
    with_outlier.iloc[5, 0] = 999_999
    first, second = (
        CVBiclustering().fit(table / table.mean()).labels_ for table in (usage, with_outlier)
    )
    assert adjusted_rand_score(first, second) > 0.99


def test_lcvs_on_prepaid_needs_converged_stage_1_and_gives_overlapping_biclusters(prepaid):
    def fit_models(rough_start):
        return [
            CVBiclustering(
                method="lcvs", rough_start=rough_start, rough_passes=100, random_state=seed
            ).fit(prepaid)
            for seed in range(3)
        ]

    rough = fit_models(rough_start=True)
    assert np.mean([model.cv_ for model in rough]) < 0.5
    assert np.mean([model.cv_ for model in fit_models(rough_start=False)]) > 0.65
    assert max(map(compute_max_overlap, rough)) > 0.5


@pytest.mark.parametrize("background", BACKGROUNDS)
def test_synthetic_biclusters_are_recovered_better_than_by_spectral_methods(background):
    scores = []
    for seed in range(6):
        X, expected = make_planted_blocks(seed, background=background)
        model = CVBiclustering(4, random_state=seed).fit(X / X.mean(0))
        scores.append(consensus_score(model.biclusters_, expected))
    assert np.mean(scores) >= 0.8
    with threadpool_limits(1):
        for spectral in (SpectralCoclustering, SpectralBiclustering):
            biclusters = spectral(4, n_init=1, random_state=0).fit(X + 1e-9).biclusters_
            assert consensus_score(biclusters, expected) < scores[-1]


def test_intersection_of_two_blocks_is_not_a_bicluster():
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(1000, 30))
    X[:400, :10], X[170:570, 10:20] = rng.normal(6, 0.6, (2, 400, 10))
    model = CVBiclustering(2, random_state=0).fit(X)
    assert [model.get_shape(i) for i in range(2)] == [(400, 10)] * 2


def test_blocks_of_different_shapes_are_recovered_exactly():
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(600, 40))
    X[:300, :20] = rng.normal(6, 0.5, (300, 20))
    X[400:430, 30:34] = rng.normal(9, 0.5, (30, 4))
    model = CVBiclustering().fit(X)
    assert [model.get_shape(i) for i in range(model.n_segments)] == [(30, 4), (300, 20)]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(12))
def test_degenerate_matrices_give_valid_biclusters(method, seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(8, 80), rng.integers(1, 9)
    X = [
        rng.lognormal(size=shape),
        rng.poisson(1.5, shape),
        rng.random(shape) < 0.7,
        np.ones(shape),
    ][seed % 4]
    X = np.c_[X, np.zeros(len(X)), np.full(len(X), seed % 2)]
    model = CVBiclustering(
        3, rng.choice([0.01, 0.1, 0.6]), method=method, n_init=32, random_state=seed
    ).fit(X)
    blocks = get_submatrices(model, X)
    assert all(block.any() and len(block) >= 5 for block in blocks)
    assert model.cv_ == pytest.approx([block.std() / block.mean() for block in blocks])
    assert model.n_segments == 3 or method == "distinct"
    assert np.array_equal(model.labels_ >= 0, model.rows_.any(axis=0))
    json.dumps(model.to_dict(), allow_nan=False)
    assert model.permutation_test(X, 2).notna().all(axis=None)
    assert model.stability(X, 1).stack().between(0, 1).all()
    if method == "distinct":
        assert compute_max_overlap(model) <= 0.25
        assert np.array_equal(model.predict(X), model.rows_.T)
        assert np.array_equal(model.predict_best(X), model.labels_)


def test_from_dict_rejects_invalid_rule():
    saved = CVBiclustering().fit(make_three_usage_profiles()[0]).to_dict()
    for key, value in [
        ("center", [1.0]),
        ("columns", ["voice_a", "fax"]),
        ("radius", -1.0),
        ("weights", [1.0]),
    ]:
        with pytest.raises(ValueError, match="biclusters"):
            CVBiclustering.from_dict(
                saved | {"biclusters": [saved["biclusters"][0] | {key: value}]}
            )


def test_recovery_is_robust_to_an_extreme_value_at_any_scale():
    X, expected = make_planted_blocks(1)
    X[np.flatnonzero(~expected[0].any(axis=0))[0], 0] = 1e15
    for scale in (1e-9, 1, 1e9):
        model = CVBiclustering(4, random_state=0).fit(X * scale)
        assert consensus_score(model.biclusters_, expected) > 0.95


def test_fit_is_invariant_to_row_order():
    X, _ = make_planted_blocks(2)
    order = np.random.default_rng(0).permutation(len(X))
    first, second = (CVBiclustering(random_state=0).fit(rows) for rows in (X, X[order]))
    assert np.array_equal(first.rows_[:, order], second.rows_)


def test_results_are_identical_across_thread_counts_and_blas_kernels():
    code = """
import sys
from seglib import CVBiclustering
from tests.methods.biclusters.planted_blocks import make_planted_blocks
for seed, method in [(2, "distinct"), (3, "distinct"), (4, "distinct"), (3, "lcvs")]:
    X, _ = make_planted_blocks(seed, (400, 30), background="correlated")
    model = CVBiclustering(method=method, random_state=0, n_jobs=int(sys.argv[1])).fit(X)
    print(model.to_dict(), model.permutation_test(X, 2).to_dict(), model.stability(X, 2).to_dict())
"""
    sequential, parallel = (
        subprocess.check_output(
            [sys.executable, "-c", code, n_jobs], env=os.environ | blas, cwd=REPOSITORY
        )
        for n_jobs, blas in [("1", {}), ("2", {"OPENBLAS_CORETYPE": "Nehalem"})]
    )
    assert sequential == parallel


def test_predict_recovers_held_out_rows_and_survives_serialization():
    X, (rows, _) = make_planted_blocks(4, (2000, 30))
    frame = pd.DataFrame(X).add_prefix("usage ")
    model = CVBiclustering(4, random_state=0).fit(frame[:1000])
    held_out = frame[1000:]
    assert all(
        (expected == model.predict(held_out).T).mean(axis=1).max() > 0.99
        for expected in rows[:, 1000:]
    )
    loaded = CVBiclustering.from_dict(json.loads(json.dumps(model.to_dict(), allow_nan=False)))
    rearranged = held_out.iloc[:, ::-1].assign(customer="x")
    assert np.array_equal(loaded.predict(rearranged), model.predict(held_out))
    assert np.array_equal(loaded.predict_best(rearranged), model.predict_best(held_out))
    with pytest.raises(ValueError, match="usage 3"):
        loaded.predict(held_out.drop(columns="usage 3"))


def test_place_returns_dataframe_with_input_index():
    usage, _ = make_three_usage_profiles()
    model = CVBiclustering().fit(usage)
    customers = usage[::-7].rename(index=str)

    assignments = model.place(customers)
    assert assignments.index.equals(customers.index)
    assert assignments.columns.tolist() == ["segment", "in 1", "in 2", "in 3"]
    assert np.array_equal(assignments["segment"], model.labels_[::-7] + 1)
    assert np.array_equal(assignments.iloc[:, 1:], model.predict(customers))
    assert model.place(customers.to_numpy()).index.equals(pd.RangeIndex(len(customers)))


def test_permutation_test_has_low_false_positive_rate_for_lcvs():
    tables = (np.random.default_rng(seed).gamma(2, size=(80, 8)) for seed in range(8))
    results = [CVBiclustering.as_published(2).fit(X).permutation_test(X) for X in tables]
    assert np.mean([result.tighter for result in results]) <= 0.15


def test_synthetic_biclusters_are_significant_and_stable():
    X, _ = make_planted_blocks(5)
    model = CVBiclustering(4, random_state=0).fit(X)
    assert model.permutation_test(X).tighter.all()
    assert model.stability(X, 3).cells.min() > 0.9


@pytest.mark.parametrize("measure", ["std", "variance"])
@pytest.mark.parametrize("rough_start", [True, False])
def test_lcvs_decreases_cv_monotonically_to_a_local_optimum(measure, rough_start):
    X = np.random.default_rng(0).lognormal(size=(60, 12))
    model = CVBiclustering(
        3, 0.1, method="lcvs", seed_capacity=0.3, measure=measure, rough_start=rough_start
    )
    history = model.set_params(random_state=0).fit(X).history_

    def compute_cv(rows, columns):
        block = X[rows][:, columns]
        return (block.std() if measure == "std" else block.var()) / block.mean()

    assert set(history.stage) == ({0, 1, 2, 3} if rough_start else {0, 2, 3})
    assert history.mean_cv.is_monotonic_decreasing
    assert history.mean_capacity[0] >= 0.3
    assert history[history.stage <= 1].mean_capacity.nunique() == 1
    assert history[history.stage == 3].mean_capacity.is_monotonic_increasing
    assert history.mean_cv.iloc[-1] == pytest.approx(
        np.mean([compute_cv(*mask) for mask in zip(*model.biclusters_, strict=True)])
    )
    for rows, columns in zip(*model.biclusters_, strict=True):
        extended_cvs = [compute_cv(rows | mask, columns) for mask in np.eye(60, dtype=bool)]
        extended_cvs += [compute_cv(rows, columns | mask) for mask in np.eye(12, dtype=bool)]
        assert min(extended_cvs) >= compute_cv(rows, columns) - 1e-9


@pytest.mark.parametrize(
    ("value", "message"),
    [(-1, "'b' holds -1"), (np.nan, "'b' is .*NaN"), (np.inf, "'b'"), ("x", "'b'")],
)
def test_invalid_value_error_names_the_column(value, message):
    with pytest.raises(ValueError, match=message):
        CVBiclustering().fit(pd.DataFrame({"a": [1, 2, 3], "b": [1, value, 3]}))


@pytest.mark.parametrize(
    "parameters",
    [
        {"capacity": 5},
        {"n_clusters": 0},
        {"method": "las"},
        {"measure": "variance"},
        {"max_overlap": -1},
    ],
)
def test_invalid_parameter_error_names_the_parameter(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        CVBiclustering(**parameters).fit(np.ones((10, 4)))


def test_fit_rejects_all_zero_matrix():
    with pytest.raises(ValueError, match="largest value is 0"):
        CVBiclustering().fit(np.zeros((10, 4)))


@parametrize_with_checks([CVBiclustering(2, n_init=32), CVBiclustering(2, method="lcvs")])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(8))
def test_all_zero_columns_join_no_group(seed):
    rng = np.random.default_rng(seed)
    X = np.zeros((400, 5))
    X[:, [1, 3]] = rng.lognormal(0, 1, (400, 1)) * rng.lognormal(0, 0.3, (400, 2))
    assert CVBiclustering().fit(X).columns_.tolist() == [[False, True, False, True, False]]
