"""The airline notebook's paper cells: its claims, its editable steps and its estimator."""

import inspect

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from seglib import DensityTiers
from seglib.methods.tiers import published
from seglib.report.notebook import read_notebook_dataset
from tests.support import read_files, run_cells

COLUMNS = ["FLIGHT_COUNT", "BP_SUM", "SEG_KM_SUM", "Points_Sum", "FARE"]
STEPS = [
    "bin_equal_width",
    "compute_chi_square",
    "grade_scores",
    "find_attributes_to_drop",
    "compute_lloyd_thresholds",
    "compute_k_dist_curve",
    "run_dbscan",
    "mine_biclusters",
]

# The number of members at each combination of levels on COLUMNS.
MATCHING_COUNTS = {
    "11111": 46_000,
    "21111": 7_000,
    "22222": 5_000,
    "22212": 3_000,
    "33322": 295,
    "33223": 36,
}
CONTRADICTING_COUNTS = {
    "11111": 900,
    "11121": 50,
    "11221": 300,
    "11112": 20,
    "21111": 300,
    "32223": 90,
    "33223": 10,
    "33233": 5,
    "33333": 10,
}
NO_MIDDLE_FLIGHTS_COUNTS = {"11111": 600, "11211": 200, "22222": 100, "33333": 30}
# Three clusters too far apart to connect, and a few members between them that define level 2.
WRONG_MODE_COUNTS = {"11111": 300, "31113": 60, "22133": 30, "33321": 3, "11222": 3}


def make_members(counts):
    combinations = [[int(level) for level in key] for key in counts]
    levels = np.repeat(combinations, list(counts.values()), axis=0)
    members = pd.DataFrame(100.0 * levels - 50, columns=COLUMNS)
    return members.assign(LAST_TO_END=np.arange(len(levels)) % 2)


def read_as_papers_data(parameters):
    """Label the table as the paper's own, so that the claims about its counts are testable."""
    dataset = read_notebook_dataset(parameters)
    dataset.basis = "paper's data"
    return dataset


def read_claims(directory):
    return pd.read_csv(directory / "claims.csv", index_col="id")


def run_members(directory, members, **parameters):
    members.to_csv(directory / "members.csv", index=False)
    parameters |= {"data": directory / "members.csv", "target": "FARE"}
    replace = {"read_notebook_dataset": read_as_papers_data}
    return run_cells("airline", directory / "output", replace, **parameters)


def run_simulated(directory, replace=None, reading="flights copied", **parameters):
    return run_cells("airline", directory, replace, scale=0.03, reading=reading, **parameters)


def assert_estimator_equals_notebook(model, namespace):
    model = clone(model).fit(namespace["dataset"].features, namespace["dataset"].target)
    assert model.selected_ == namespace["selected"]
    np.testing.assert_array_equal(model.labels_, namespace["labels"])
    pd.testing.assert_frame_equal(model.mine_biclusters()[0], namespace["biclusters"]["low"])


@pytest.fixture(scope="module")
def simulated_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("simulated")
    run_simulated(directory, skip_tag=None)
    return directory


@pytest.mark.parametrize(
    ("counts", "parameters", "expected"),
    [
        (
            MATCHING_COUNTS,
            {"reading": "points copied"},
            {"holds": "A3 A4 A7 A8 A9 A10 A12", "untestable": "A11"},
        ),
        (
            CONTRADICTING_COUNTS,
            {"reading": "flights copied", "min_points": 4},
            {"fails": "A4 A5 A9 A12", "holds": "A11", "untestable": "A7"},
        ),
        (NO_MIDDLE_FLIGHTS_COUNTS, {"reading": "points copied", "eps": 1}, {"fails": "A7"}),
        (NO_MIDDLE_FLIGHTS_COUNTS, {"reading": "flights copied", "eps": 1}, {"fails": "A11"}),
        (WRONG_MODE_COUNTS, {"min_points": 9, "eps": 1}, {"fails": "A8 A10"}),
        (MATCHING_COUNTS, {"reading": "as worded"}, {"fails": "A3", "untestable": "A4 A8"}),
    ],
)
def test_each_tier_claim_holds_on_one_table_and_fails_on_another(
    counts, parameters, expected, tmp_path
):
    run_members(tmp_path, make_members(counts), **parameters)
    verdicts = read_claims(tmp_path / "output").verdict
    for verdict, claim_ids in expected.items():
        assert verdicts[claim_ids.split()].to_dict() == dict.fromkeys(claim_ids.split(), verdict)


@pytest.mark.parametrize(
    ("predictors", "noise_stds", "expected"),
    [
        (["LAST_TO_END", "FLIGHT_COUNT", "BP_SUM"], (0.9, 0.8), "holds"),
        (["AGE"], (0.25, 0.25), "fails"),
    ],
)
def test_selection_matches_rfm_only_if_rfm_determines_fare(
    predictors, noise_stds, expected, tmp_path
):
    rng = np.random.default_rng(0)
    members = pd.DataFrame(rng.random((1500, 6)), columns=[*COLUMNS[:4], "LAST_TO_END", "AGE"])
    members["FARE"] = members[predictors].sum(axis=1) + rng.normal(0, 0.05, 1500)
    for name, std in zip(["SEATS", "BAGS"], noise_stds, strict=True):
        members[name] = members.FARE + rng.normal(0, std, 1500)
    run_members(tmp_path, members)
    assert read_claims(tmp_path / "output").verdict[["A1", "A5"]].tolist() == [expected, "holds"]


def test_every_exhibit_has_a_file_and_claims_disclose_the_duplicate(simulated_directory):
    exhibits = pd.read_csv(simulated_directory / "exhibits.csv")
    assert all((simulated_directory / name).is_file() for name in exhibits.file)
    basis = read_claims(simulated_directory).basis
    disclosed = basis.index[basis.str.endswith("with a copied column")]
    assert list(disclosed) == ["A3", "A4", "A7", "A8", "A9", "A10", "A11", "A12"]


def test_default_reading_shows_repaired_tiers_without_judging_them(tmp_path):
    namespace = run_members(tmp_path, make_members(NO_MIDDLE_FLIGHTS_COUNTS), eps=1, min_points=40)
    assert len(namespace["tiers"]) < 3
    assert "our repair" in namespace["repair_note"]
    assert (tmp_path / "output/tables/biclusters_top.csv").is_file()
    assert read_claims(tmp_path / "output").verdict["A8"] == "untestable"


def test_pasted_steps_give_the_same_tables(simulated_directory, tmp_path):
    sources = {name: inspect.getsource(getattr(published, name)) for name in STEPS}
    namespace = run_simulated(tmp_path, sources, skip_tag=None)
    assert namespace["report"].published.count("redefined") == len(STEPS)
    assert read_files(tmp_path, "tables/*.csv") == read_files(simulated_directory, "tables/*.csv")


def test_edited_step_changes_later_tables_and_claims(simulated_directory, tmp_path):
    source = "def compute_lloyd_thresholds(values):\n    return np.quantile(values, [1 / 3, 2 / 3])"
    namespace = run_simulated(tmp_path, {"compute_lloyd_thresholds": source})
    path = "tables/paper_tiers.csv"
    assert read_files(tmp_path, path) != read_files(simulated_directory, path)
    assert read_claims(tmp_path).value["A3"] != read_claims(simulated_directory).value["A3"]
    assert namespace["report"].published == "With compute_lloyd_thresholds redefined"


@pytest.mark.parametrize("reading", [reading.name for reading in published.READINGS])
def test_as_published_equals_notebook(reading, tmp_path):
    namespace = run_simulated(tmp_path, reading=reading)
    assert_estimator_equals_notebook(DensityTiers.as_published(reading), namespace)
    assert (namespace["report"].published == "As published") == (reading == "as worded")


def test_as_published_equals_notebook_without_the_airline_columns(tmp_path):
    members = make_members(CONTRADICTING_COUNTS).rename(columns={"BP_SUM": "visits"})
    namespace = run_members(tmp_path, members, reading="points copied")
    assert namespace["attributes"] == [*namespace["selected"], "FARE"]
    assert_estimator_equals_notebook(DensityTiers.as_published("points copied"), namespace)


def test_as_published_predicts_tiers_without_the_target():
    members = make_members(NO_MIDDLE_FLIGHTS_COUNTS)
    features = members.drop(columns="FARE")
    model = DensityTiers.as_published("flights copied", eps=1)
    expected = np.repeat([0, 1, 2], [800, 100, 30])
    np.testing.assert_array_equal(model.fit_predict(features, members.FARE), expected)
    np.testing.assert_array_equal(model.predict(features + 1), expected)
    np.testing.assert_array_equal(model.fit(features).labels_, expected)


def test_null_control_with_bootstrap_removes_dependence_on_fare(tmp_path):
    values = run_simulated(tmp_path, null_control=True, seed=1)["values"]
    assert values.index.has_duplicates
    assert values.corr("spearman")["FARE"].drop("FARE").abs().max() < 0.15
