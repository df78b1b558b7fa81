import inspect

import numpy as np
import pandas as pd
import pytest

from seglib import CVBiclustering
from seglib.methods import validity
from seglib.methods.biclusters import published
from tests.support import read_files, run_cells

pytestmark = pytest.mark.filterwarnings("ignore:There are no groups")

STEPS = [
    published.scale_columns,
    published.compute_cv,
    published.compute_capacities,
    published.draw_seeds,
    published.refine_seeds,
    published.select_best_bicluster,
    published.run_action_stages,
    validity.measure_cluster,
]


def run_notebook(directory, table, **options):
    directory.mkdir(exist_ok=True)
    path = directory / "usage.csv"
    pd.DataFrame(table).add_prefix("service ").rename_axis("customer").to_csv(path)
    return run_cells("telecom_segments", directory / "out", data=path, n_runs=2, **options)


def select_every_improved_bicluster(cv_before, cv_after):
    return cv_after < cv_before - published.CV_TOLERANCE


def make_correlated_and_sparse_columns():
    """Half the services follow each customer's level closely, and the others are random."""
    rng = np.random.default_rng(0)
    correlated = rng.lognormal(2, 2, (300, 1)) * rng.lognormal(0, 0.1, (300, 12))
    sparse = rng.lognormal(5, 1, (300, 12)) * (rng.random((300, 12)) < 0.3)
    return np.c_[correlated, sparse].round(3)


def make_skewed_columns():
    rng = np.random.default_rng(0)
    return (rng.lognormal(0, 2, (300, 1)) * rng.lognormal(0, 2, (300, 30))).round(3)


def make_three_clusters():
    """K-means finds these clusters exactly, and no three columns of any are alike."""
    return (np.repeat(np.eye(3) * 100, 30, 0) + np.random.default_rng(0).random((90, 3))).round(3)


def make_one_block():
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(200, 20)) * (rng.random((200, 20)) < 0.6)
    X[:50, :6] = rng.normal(30, 1, (50, 6))
    return X.round(3)


@pytest.mark.parametrize(
    ("make_table", "holding", "failing"),
    [
        (make_correlated_and_sparse_columns, "S1 S3", ""),
        (make_skewed_columns, "", "S6"),
        (make_one_block, "S2 S4 S5 S6 S7", ""),
        (make_three_clusters, "", "S1 S2 S3 S4 S5 S7"),
    ],
)
def test_each_claim_holds_on_one_table_and_fails_on_another(make_table, holding, failing, tmp_path):
    run_notebook(tmp_path, make_table())
    verdicts = pd.read_csv(tmp_path / "out/claims.csv", index_col="id").verdict
    expected = dict.fromkeys(holding.split(), "holds") | dict.fromkeys(failing.split(), "fails")
    assert verdicts[list(expected)].to_dict() == expected


def test_pasted_steps_give_the_same_tables_and_an_edit_changes_them(tmp_path):
    pasted = {step.__name__: inspect.getsource(step) for step in STEPS}
    edited = {"select_best_bicluster": select_every_improved_bicluster}
    tables = {}
    prefixes = {}
    for name, replacements in {"original": {}, "pasted": pasted, "edited": edited}.items():
        namespace = run_notebook(
            tmp_path / name, make_one_block(), replace=replacements, skip_tag=None
        )
        tables[name] = read_files(tmp_path / name / "out", "tables/[pv]a*.csv")
        prefixes[name] = namespace["report"].published

    assert tables["pasted"] == tables["original"]
    for path in ("tables/paper_biclusters.csv", "tables/validity.csv"):
        assert tables["edited"][path] != tables["original"][path]
    assert prefixes["original"] == "As published"
    assert prefixes["edited"].endswith("redefined")


@pytest.mark.parametrize("reading", [None, "log min-max"])
def test_as_published_equals_the_notebook(reading, tmp_path):
    table = make_one_block()
    table[0, :2] = np.nan, -5
    namespace = run_notebook(tmp_path, table, reading=reading)
    model = CVBiclustering.as_published(reading=reading).fit(namespace["dataset"].features)
    assert namespace["biclusters"].equals(model.biclusters_)
    pd.testing.assert_frame_equal(model.history_, namespace["history"])


def test_null_control_removes_the_high_value_group(tmp_path):
    namespace = run_notebook(tmp_path, make_one_block(), null_control=True, seed=1)
    assert namespace["usage"].index.has_duplicates
    assert pd.read_csv(tmp_path / "out/claims.csv", index_col="id").verdict["S5"] != "holds"
