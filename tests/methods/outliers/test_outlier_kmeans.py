import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from seglib import OutlierKMeans
from seglib.data.public import load_online_retail

SCREENS = ["isolation", "distance_sum", None]


def make_clusters(seed, outlier_fraction, n_rows=3000):
    """Return five Gaussian clusters followed by gross outliers, and the clusters' labels."""
    random = np.random.default_rng(seed)
    true_labels = np.repeat(np.arange(5), np.array([45, 25, 15, 10, 5]) * n_rows // 100)
    clean = random.normal(0, 4, (5, 6))[true_labels] + random.normal(size=(n_rows, 6))
    return np.r_[clean, random.normal(0, 60, (int(outlier_fraction * n_rows), 6))], true_labels


@pytest.fixture(scope="module")
def retail(public_directory):
    lines = load_online_retail().dropna(subset="customer").query("charge > 0 and volume > 0")
    customers = lines.assign(month=lines.date.dt.to_period("M")).groupby("customer")
    months = (lines.date.max() - customers.date.min()).dt.days / 30.4
    return pd.DataFrame(
        {
            "months": months,
            "monthly_charge": customers.charge.sum() / months.clip(lower=1),
            "charge": customers.charge.sum(),
            "shipments": customers.waybill.nunique(),
            "add_on": (customers.add_on.sum() > 0).astype(int),
            "volume": customers.volume.sum(),
            "active_months": customers.month.nunique(),
        }
    )


@parametrize_with_checks([OutlierKMeans(3, screen=screen, n_init=2) for screen in SCREENS])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("outlier_fraction", [0, 0.02])
def test_true_clusters_are_recovered_and_only_gross_outliers_flagged(outlier_fraction):
    scores = []
    for seed in range(10):
        X, true_labels = make_clusters(seed, outlier_fraction)
        model = OutlierKMeans(5, random_state=seed).fit(X)
        scores.append(adjusted_rand_score(true_labels, model.labels_[:3000]))
        assert model.outliers_[:3000].mean() <= 0.02
        assert model.outliers_[3000:].sum() >= 0.95 * (len(X) - 3000)
    assert np.mean(scores) >= 0.95


def test_coreset_fit_recovers_clusters_of_large_table():
    X, true_labels = make_clusters(0, 0.02, 30_000)
    model = OutlierKMeans(5).fit(X)
    assert adjusted_rand_score(true_labels, model.labels_[:30_000]) > 0.99
    assert model.outliers_[:30_000].mean() <= 0.02
    assert model.outliers_[30_000:].mean() >= 0.95


@pytest.mark.parametrize("std", [1, 8])
def test_small_distant_cluster_gets_a_center(std):
    random = np.random.default_rng(0)
    X = np.r_[random.normal(size=(2970, 4)), random.normal(50, std, (30, 4)), [[-1e12] * 4]]
    model = OutlierKMeans(2).fit(X)
    assert model.labels_.tolist() == [0] * 2970 + [1] * 30 + [0]
    assert model.outliers_[2970:].tolist() == [False] * 30 + [True]


@pytest.mark.parametrize("n_columns", [1, 2, 50])
def test_false_positive_rate_is_low_on_gaussian_data(n_columns):
    X = np.random.default_rng(0).normal(size=(1000, n_columns))
    assert all(OutlierKMeans(k).fit(X).outliers_.mean() <= 0.02 for k in (1, 3))


@pytest.mark.parametrize(
    "dropped_columns",
    [
        ["charge"],
        ["charge", "active_months"],
        ["charge", "add_on"],
        ["monthly_charge", "active_months"],
    ],
)
def test_retail_segments_are_sizeable_and_stable(retail, dropped_columns):
    X = scale(retail.drop(columns=dropped_columns))
    labels = OutlierKMeans(5).fit_predict(X)
    assert np.bincount(labels).min() >= 0.01 * len(X)
    scores = []
    for seed in range(10):
        subsample = np.random.default_rng(seed).permutation(len(X))[: int(0.8 * len(X))]
        scores.append(
            adjusted_rand_score(
                labels[subsample], OutlierKMeans(5, random_state=seed).fit_predict(X[subsample])
            )
        )
    assert np.mean(scores) >= 0.95


def test_the_published_rule_discards_the_best_retail_customers(retail):
    model = OutlierKMeans(5, screen="distance_sum").fit(scale(retail.drop(columns="charge")))
    assert 0.17 <= model.flagged_.mean() <= 0.35
    assert 0.42 <= retail.charge[model.outliers_].sum() / retail.charge.sum() <= 0.77


def test_labeled_outliers_of_target_dataset_are_flagged(reference_directory):
    table = pd.read_csv(reference_directory / "clusters" / "Target.csv")
    assert np.array_equal(
        OutlierKMeans(6).fit(table.drop(columns="class")).outliers_, table["class"] > 2
    )


@pytest.mark.parametrize("readmit", ["variance", "sse"])
def test_published_method_matches_brute_force(readmit):
    X = make_clusters(1, 0, 400)[0]
    model = OutlierKMeans(5, screen="distance_sum", readmit=readmit).fit(X)
    sums = cdist(X, X).sum(axis=1)
    flagged = sums > 1.05 * sums.mean()
    np.testing.assert_allclose(model.distance_sums_, sums)
    assert model.threshold_ == pytest.approx(1.05 * sums.mean())
    assert np.array_equal(model.flagged_, flagged)

    def compute_loss(members):
        return members.var(axis=0).sum() * (len(members) if readmit == "sse" else 1)

    segments = [X[~flagged & (model.labels_ == label)] for label in range(5)]
    np.testing.assert_allclose(
        model.variances_, [members.var(axis=0).sum() for members in segments]
    )
    for row in np.flatnonzero(flagged):
        label = np.argmin(
            [((X[row] - s.mean(axis=0)) ** 2).sum() / s.var(axis=0).sum() for s in segments]
        )
        fits = compute_loss(np.r_[segments[label], X[[row]]]) <= compute_loss(segments[label])
        assert model.labels_[row] == (label if fits else -1)
        assert model.readmitted_[row] == fits
    assert model.readmitted_.any() == (readmit == "variance")


def test_precomputed_sums_are_used():
    model = OutlierKMeans(1, screen="distance_sum", alpha=2).fit(
        [[0], [1], [2], [3]], sums=[9, 1, 1, 1]
    )
    assert model.flagged_.tolist() == [True, False, False, False]
    assert model.threshold_ == 6


@pytest.mark.parametrize("n_rows", [1000, 12_000])
def test_inertia_without_screen_matches_scikit_learn(n_rows):
    X = np.random.default_rng(0).lognormal(size=(n_rows, 4))
    model = OutlierKMeans(5, screen=None).fit(X)
    assert not model.outliers_.any()
    assert model.inertia_ == pytest.approx(-model.score(X))
    with threadpool_limits(1):
        assert model.inertia_ <= 1.01 * KMeans(5, n_init=10, random_state=0).fit(X).inertia_


@pytest.mark.parametrize("screen", SCREENS)
@pytest.mark.parametrize("distribution", ["levels", "heavy tails", "big", "tiny"])
def test_fit_is_independent_of_row_order_and_n_jobs(screen, distribution):
    random = np.random.default_rng(0)
    X = random.lognormal(size=({"big": 6000, "tiny": 30}.get(distribution, 900), 3))
    X = np.c_[random.integers(1, 4, X.shape) if distribution == "levels" else X, np.ones(len(X))]
    order = random.permutation(len(X))
    model = OutlierKMeans(screen=screen).fit(X)
    shuffled = OutlierKMeans(screen=screen, n_jobs=2).fit(X[order])
    assert np.array_equal(shuffled.labels_, model.labels_[order])
    assert shuffled.to_dict() == model.to_dict()
    assert (np.diff(model.cluster_centers_.sum(axis=1)) >= 0).all()
    means = [X[(model.labels_ == label) & ~model.outliers_].mean(axis=0) for label in range(5)]
    np.testing.assert_allclose(model.cluster_centers_, means)
    if screen != "distance_sum":
        assert np.array_equal(model.predict(X), model.labels_)
        assert np.array_equal(model.is_outlier(X), model.outliers_)


def test_fit_is_independent_of_blas_kernel():
    script = (
        "import numpy as np; from seglib import OutlierKMeans\n"
        "for seed in range(12):\n"
        "    X = np.random.default_rng(seed).integers(1, 4, (400, 3 + seed % 4))\n"
        "    print(OutlierKMeans(n_init=3).fit(X).to_dict())"
    )
    outputs = {
        subprocess.run(
            [sys.executable, "-c", script], env=os.environ | kernel, capture_output=True, check=True
        ).stdout
        for kernel in ({}, {"OPENBLAS_CORETYPE": "Nehalem"})
    }
    assert len(outputs) == 1


@pytest.mark.parametrize("screen", SCREENS)
def test_restored_model_predicts_the_same_and_matches_columns_by_name(screen):
    train, test = (
        pd.DataFrame(make_clusters(seed, 0.02, 500)[0], columns=list("abcdef")) for seed in (0, 1)
    )
    model = OutlierKMeans(np.int64(5), screen=screen).fit(train)
    loaded = OutlierKMeans.from_dict(json.loads(json.dumps(model.to_dict(), allow_nan=False)))
    reordered = test[list("fedcba")].assign(name="text")
    assert np.array_equal(loaded.predict(reordered), model.predict(test))
    assert np.array_equal(loaded.is_outlier(reordered), model.is_outlier(test))
    with pytest.raises(ValueError, match="'c'"):
        loaded.predict(test.drop(columns="c"))


@pytest.mark.parametrize("screen", SCREENS)
@pytest.mark.parametrize("n_distinct", [1, 2])
def test_too_few_distinct_rows_give_fewer_segments_and_a_warning(screen, n_distinct):
    X = np.repeat(np.arange(n_distinct), 10)[:, None] * [0.1, 0.7]
    with pytest.warns(ConvergenceWarning, match=f"only {n_distinct} of"):
        model = OutlierKMeans(3, screen=screen).fit(X)
    assert model.labels_.tolist() == np.repeat(np.arange(n_distinct), 10).tolist()
    assert not model.outliers_.any()


def test_place_returns_a_dataframe_with_the_input_index():
    X = pd.DataFrame({"fee": [0, 1, 2, 10, 11, 12, 500]}, index=list("gfedcba"))
    expected = pd.DataFrame({"segment": [1, 1, 1, 2, 2, 2, 2], "outlier": X.index == "a"}, X.index)
    pd.testing.assert_frame_equal(OutlierKMeans(2).fit(X).place(X), expected)


def test_works_in_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), OutlierKMeans(n_init=2))
    X = np.random.default_rng(0).permutation(make_clusters(0, 0, 300)[0])
    search = GridSearchCV(pipeline, {"outlierkmeans__n_clusters": [1, 5]}, cv=2).fit(X)
    assert search.best_params_ == {"outlierkmeans__n_clusters": 5}


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_clusters": 0}, "n_clusters.*0"),
        ({"n_clusters": 9}, "n_clusters=9"),
        ({"screen": "paper"}, "screen.*'paper'"),
        ({"readmit": "all"}, "readmit.*'all'"),
        ({"min_share": 5}, "min_share.*5"),
        ({"screen": "distance_sum", "alpha": 0.1}, "alpha=0.1 flags every row"),
    ],
)
def test_invalid_parameter_error_names_the_parameter(parameters, message):
    with pytest.raises(ValueError, match=message):
        OutlierKMeans(**parameters).fit(np.eye(6))


def test_invalid_data_error_names_the_column_or_field():
    with pytest.raises(ValueError, match="'fare' is missing"):
        OutlierKMeans(1).fit(pd.DataFrame({"age": [1, 2], "fare": [1, np.nan]}))
    with pytest.raises(ValueError, match="segments"):
        OutlierKMeans.from_dict({})
