"""The railway notebook's paper cells: its claims, its editable steps and its estimator."""

import inspect

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from seglib import OutlierKMeans
from seglib.methods.outliers import published
from tests.support import read_files, run_cells

STEPS = [
    "apply_concept_hierarchy",
    "compute_distance_sums",
    "flag_outliers",
    "fit_k_means",
    "compute_cluster_variances",
    "compute_relative_distances",
    "readmit_outliers",
]


def run_simulated(directory, replace=None, **parameters):
    return run_cells("railway", directory, replace, scale=0.05, **parameters)


def read_claims(directory):
    return pd.read_csv(directory / "claims.csv", index_col="id")


def make_equidistant_clusters(amounts, n_outliers):
    """Return five equal clusters, and outliers that each differ in three columns of their own."""
    clusters = np.r_[np.arange(200) % 5, np.arange(n_outliers)]
    offsets = np.repeat(np.r_[np.zeros((200, n_outliers)), np.eye(n_outliers)], 3, axis=1)
    table = pd.DataFrame(np.c_[np.eye(5)[clusters], offsets])
    return table.assign(amount=np.r_[np.array(amounts)[clusters[:200]], np.ones(n_outliers)])


def make_wide_cluster_at_threshold():
    """Return four tight clusters, and a partly flagged wide one with the largest amounts."""
    rng = np.random.default_rng(0)
    tight = rng.normal(size=(240, 8)) * 0.3 + np.repeat(np.eye(8)[:4], 60, 0) * 1.5
    wide = rng.normal(0.3, 1, (120, 8))
    return pd.DataFrame(np.r_[tight, wide]).assign(amount=np.repeat([1.0, 2.0], [240, 120]))


def make_concentric_spheres():
    """Return a sphere, and outliers just outside it that are within a cluster's variance."""
    X = np.random.default_rng(0).normal(size=(240, 6))
    radii = np.repeat([1, 1.2], [200, 40])[:, None]
    return pd.DataFrame(X / np.linalg.norm(X, axis=1, keepdims=True) * radii)


def make_clusters_with_one_outlier():
    """Return five clusters, and an outlier that is too close to change plain K-means' segments."""
    clusters = np.r_[np.arange(200) % 5, 0]
    table = pd.DataFrame(np.eye(5)[clusters])
    table.iloc[-1, 0] = 3
    return table.assign(amount=clusters + 1.0)


def make_small_high_end_cluster():
    clusters = np.repeat(np.arange(5), [37, 37, 42, 42, 42])
    amounts = np.array([20, 19, 18.9, 18.8, 18.7])
    return pd.DataFrame(np.eye(5)[clusters]).assign(amount=amounts[clusters])


@pytest.fixture(scope="module")
def default_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("default")
    return directory, run_simulated(directory, skip_tag=None)


@pytest.mark.parametrize(
    ("table", "holding", "failing"),
    [
        (make_equidistant_clusters([50, 25, 12, 8, 5], 2), ["R1", "R3", "R4", "R6"], ["R2", "R5"]),
        (make_wide_cluster_at_threshold(), ["R5"], ["R6"]),
        (make_concentric_spheres(), ["R2"], []),
        (make_small_high_end_cluster(), [], ["R4"]),
        (make_clusters_with_one_outlier(), [], ["R1"]),
    ],
)
def test_each_claim_holds_on_one_table_and_fails_on_another(table, holding, failing, tmp_path):
    table = table.rename(columns=str).rename_axis("customer")
    table.to_csv(tmp_path / "customers.csv")
    columns = [name for name in table if name != "amount"]
    options = {"data": tmp_path / "customers.csv", "columns": columns, "reading": "standardised"}
    run_cells("railway", tmp_path / "output", **options)

    verdicts = read_claims(tmp_path / "output").verdict
    expected = dict.fromkeys(holding, "holds") | dict.fromkeys(failing, "fails")
    assert verdicts[list(expected)].to_dict() == expected


def test_default_reading_discretizes_only_shipments_and_readmits_no_outlier(default_run):
    directory, namespace = default_run
    is_changed = (namespace["encoded"] != namespace["indicators"]).any()
    assert is_changed.index[is_changed].tolist() == ["shipments a year"]
    assert len(is_changed) == 6
    assert namespace["report"].published == "As published"
    assert read_claims(directory).verdict["R2"] == "fails"


def test_pasted_steps_give_the_same_tables(default_run, tmp_path):
    sources = {name: inspect.getsource(getattr(published, name)) for name in STEPS}
    namespace = run_simulated(tmp_path, sources, skip_tag=None)
    assert namespace["report"].published.count("redefined") == len(STEPS)
    assert read_files(tmp_path, "tables/*.csv") == read_files(default_run[0], "tables/*.csv")


def test_edited_step_changes_later_tables_and_claims(default_run, tmp_path):
    source = "def flag_outliers(H, alpha):\n    return H > np.quantile(H, 0.98)"
    namespace = run_simulated(tmp_path, {"flag_outliers": source})
    directory, _ = default_run
    assert read_files(tmp_path, "tables/moved.csv") != read_files(directory, "tables/moved.csv")
    assert read_claims(tmp_path).value["R6"] < read_claims(directory).value["R6"]
    assert namespace["report"].published == "With flag_outliers redefined"


@pytest.mark.parametrize(
    "options",
    [{"reading": reading.name} for reading in published.READINGS]
    + [{"cuts": {"monthly charge": [500, 5_000]}, "n_clusters": 4, "alpha": 1.2}],
)
def test_as_published_equals_notebook(options, tmp_path):
    namespace = run_simulated(tmp_path, **options)
    features = namespace["dataset"].features
    model = OutlierKMeans.as_published(**options).fit(features)

    rows = features.index.get_indexer(namespace["indicators"].index)
    np.testing.assert_array_equal(model.labels_[rows], namespace["labels"])
    is_inlier = ~model.flagged_
    if not model.readmitted_.any():  # a readmission moves the centers
        np.testing.assert_array_equal(model.predict(features)[is_inlier], model.labels_[is_inlier])


def test_distance_sum_step_matches_brute_force_and_sampled_estimator():
    X = np.random.default_rng(0).lognormal(size=(300, 3)).round(1)
    np.testing.assert_allclose(published.compute_distance_sums(X, 0, 300), cdist(X, X).sum(axis=1))
    model = OutlierKMeans.as_published(sample_size=50).fit(X)
    np.testing.assert_array_equal(model.distance_sums_, published.compute_distance_sums(X, 0, 50))


def test_null_control_with_bootstrap_removes_dependence_on_revenue(tmp_path):
    namespace = run_simulated(tmp_path, null_control=True, seed=1)
    indicators = namespace["indicators"]
    assert indicators.index.has_duplicates
    correlation = indicators["monthly charge"].rank().to_numpy(), namespace["revenue"].rank()
    assert abs(np.corrcoef(*correlation)[0, 1]) < 0.3
