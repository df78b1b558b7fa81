import pytest
from sklearn.model_selection import StratifiedShuffleSplit, cross_val_score

from seglib import RuleSetClassifier
from seglib.data.dataset import read_builtin_dataset
from seglib.data.specs import SPECS
from seglib.options import AnalysisOptions
from tests.data.support import get_summary
from tests.support import NOTEBOOKS


def read_builtin(notebook, data, seed=0, scale=1):
    return read_builtin_dataset(data, SPECS[notebook], AnalysisOptions(seed=seed), scale=scale)


@pytest.mark.parametrize(
    ("notebook", "n_rows", "shape"),
    [
        ("airline", "62,988", (62_988, 16)),
        ("railway", "129,196", None),
        ("telecom_segments", "2,000", (2_000, 74)),
    ],
)
def test_simulators_have_the_papers_sizes(notebook, n_rows, shape):
    dataset = read_builtin(notebook, "simulated")
    assert get_summary(dataset)["Rows read"] == n_rows
    assert shape in (None, dataset.features.shape)


def test_the_churn_simulator_has_the_papers_counts():
    churn = read_builtin("telecom_churn", "simulated").target
    assert (len(churn), churn.sum()) == (176_921, 20_036)


@pytest.mark.parametrize("notebook", NOTEBOOKS)
def test_simulators_are_seeded_and_have_ground_truth(notebook):
    first, again, other = (read_builtin(notebook, "simulated", seed, 0.02) for seed in (1, 1, 2))
    assert first.features.equals(again.features)
    assert not first.features.equals(other.features)
    assert first.ground_truth.shape[1] and first.ground_truth.notna().all(axis=None)


@pytest.mark.usefixtures("public_directory")
def test_public_data_has_its_published_sizes():
    airline, railway, segments, churn, shop = (
        read_builtin(notebook, "public") for notebook in NOTEBOOKS
    )
    assert len(airline.features) == 62_988
    assert (len(railway.features), railway.features["add-on revenue"].sum()) == (4_338, 331)
    assert railway.target.sum() == pytest.approx(8_911_407.90, abs=0.01)
    assert segments.features.shape == (4_382, 44)
    assert (len(churn.features), round(churn.target.mean(), 3)) == (4_382, 0.134)
    assert (len(shop.features), shop.target.sum()) == (12_330, 1_908)


@pytest.mark.usefixtures("public_directory")
def test_six_conditions_on_the_five_prepaid_features_reach_the_target_f1():
    dataset = read_builtin("telecom_churn", "public")
    splits = StratifiedShuffleSplit(10, test_size=0.25, random_state=0)
    assert (
        cross_val_score(
            RuleSetClassifier(6), dataset.features, dataset.target, cv=splits, scoring="f1"
        ).mean()
        >= 0.58
    )
