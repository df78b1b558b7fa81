"""The benchmark's protocol: no leakage, equal conditions, and any scikit-learn estimator."""

import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from sklearn.base import BaseEstimator
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from seglib import run_benchmark
from seglib.benchmark import segmentation
from seglib.data import simulate
from seglib.datasets import CustomerTable
from seglib.methods.rules.trust import Trial


class FunctionClusterer(BaseEstimator):
    def __init__(self, compute_labels):
        self.compute_labels = compute_labels

    def fit(self, X, y=None):
        self.labels_ = self.compute_labels(X)
        return self


def run_quietly(task, table, estimators=None, **options):
    return run_benchmark(
        task, estimators, {"mine": table}, progress=False, **{"n_jobs": 1} | options
    )


def compute_means(result):
    return result.scores.pivot_table("value", "method", "metric")


def make_orders():
    return simulate.waybills(0, 0.05)[0]


def make_usage():
    usage = simulate.usage_matrix(0, 0.15)[0].set_index("customer").iloc[:, :12]
    rng = np.random.default_rng(0)
    months = {month: usage * rng.lognormal(0, 0.3, usage.shape) for month in ("2020-01", "2020-02")}
    return pd.concat(months, names=["month"]).reset_index()


def make_churners():
    """Return customers with strings, booleans and missing values, and the roles of the columns."""
    customers = simulate.shop_customers(0, 0.15)[0]
    customers.loc[::9, "region"] = None
    return CustomerTable(customers, {"target": "value", "churn_label": "high"})


@pytest.fixture(scope="module", params=["transactions", "usage"])
def segmentation_result(request):
    estimators = {
        "random": FunctionClusterer(lambda X: np.random.default_rng(0).integers(10, size=len(X))),
        "singletons": FunctionClusterer(lambda X: np.arange(len(X))),
        "broken": FunctionClusterer(lambda X: 1 / 0),
        "Ward": AgglomerativeClustering(9),
        "mixture": GaussianMixture(9),
        "pipeline": make_pipeline(PCA(2), KMeans(9)),
        "nested": make_pipeline(PCA(2), make_pipeline(KMeans(9))),
        "threshold": AgglomerativeClustering(None, distance_threshold=5),
        "array": FunctionClusterer(lambda X: 1 * (X.iloc[:, 0] > 0.5).to_numpy()),
        "sorted names": FunctionClusterer(lambda X: (X.iloc[:, 0] > 0.5).map(str).sort_index()),
        "noise": DBSCAN(eps=1e-9),
    }
    table = make_orders() if request.param == "transactions" else make_usage()
    return run_quietly(request.param, table, estimators, n_clusters=3)


def test_random_segments_score_no_better_than_random(segmentation_result):
    means = compute_means(segmentation_result)
    assert means.loc["random", ["R²", "stability"]].abs().max() < 0.03
    assert means.loc["singletons", "R²"] == pytest.approx(0, abs=1e-6)
    assert means.loc["Ward", "R²"] > 0.1


def test_every_clusterer_gets_the_same_number_of_segments(segmentation_result):
    means = compute_means(segmentation_result)
    assert means.segments[["Ward", "mixture", "pipeline", "nested"]].tolist() == [3] * 4
    assert set(means.segments.filter(like="(baseline)")) == {3}
    assert means.coverage[["Ward", "noise"]].tolist() == [1, 0]


def test_series_of_string_labels_is_aligned_by_index(segmentation_result):
    means = compute_means(segmentation_result)
    assert means.segments["array"] == 2
    assert means.loc["sorted names", "R²"] == pytest.approx(means.loc["array", "R²"])


def test_only_the_broken_method_fails(segmentation_result):
    expected = {("mine", "broken"): "ZeroDivisionError: division by zero"}
    assert segmentation_result.errors.to_dict() == expected
    assert list(segmentation_result.scores) == ["dataset", "method", "split", "metric", "value"]


def record_segments(task, table, monkeypatch):
    """Return the labels of every built-in method on the last split, and that split's outcome."""
    records = []

    def record_labels(segmenter, split, split_index, seed):
        if split_index == 2:
            records.append((np.asarray(segmenter(split, seed)).tolist(), split.outcome))
        return [{"split": split_index, "R²": 0.0}]

    monkeypatch.setattr(segmentation, "_evaluate_segmenter", record_labels)
    assert run_quietly(task, table).errors.empty
    return [labels for labels, _ in records], records[0][1]


@pytest.mark.parametrize("task", ["transactions", "usage"])
def test_changing_the_holdout_period_changes_no_segment(task, monkeypatch):
    if task == "transactions":
        table = make_orders().sample(frac=1, random_state=0)
        in_holdout = table.date > table.date.max() - 0.24 * np.ptp(table.date)
    else:
        table = make_usage()
        in_holdout = table.month == "2020-02"

    # Other amounts, other customers, fewer rows and another row order.
    holdout = table[in_holdout].iloc[20:].copy()
    holdout[holdout.select_dtypes("number").columns] *= 7
    holdout["customer"] = np.roll(holdout.customer, 1)
    changed = pd.concat([holdout, table[~in_holdout]])

    labels, outcome = record_segments(task, table, monkeypatch)
    changed_labels, changed_outcome = record_segments(task, changed, monkeypatch)
    assert changed_labels == labels
    assert not np.array_equal(changed_outcome, outcome)


def test_outcome_is_the_spend_in_the_quarter_after_the_cutoff(monkeypatch):
    days = pd.date_range("2020-01-01", periods=120)
    orders = pd.MultiIndex.from_product([range(30), days], names=["customer", "date"]).to_frame()
    orders["charge"] = np.tile(np.arange(1, 121), 30)
    outcomes = {}

    def record_outcome(segmenter, split, split_index, seed):
        outcomes[split_index] = split.features.spend.iloc[0], split.outcome.iloc[0, 0]
        return [{"split": split_index, "R²": 0.0}]

    monkeypatch.setattr(segmentation, "_evaluate_segmenter", record_outcome)
    run_quietly("transactions", orders.reset_index(drop=True))
    expected = [(sum(range(n + 1)), sum(range(n + 1, n + 31))) for n in (60, 75, 90)]
    assert list(outcomes.values()) == expected


def test_classifiers_without_probabilities_or_encoding_work():
    estimators = {"SVM": LinearSVC(), "tree": DecisionTreeClassifier(max_leaf_nodes=6)}
    result = run_quietly("churn", make_churners(), estimators, n_repeats=1)
    means = compute_means(result)
    assert result.errors.empty
    assert means.AUC[["SVM", "tree"]].min() > 0.75
    assert means.conditions["tree"] == 5


def test_random_churn_labels_score_no_better_than_random():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1_200, 4)), columns=list("abcd"))
    table["churn"] = rng.random(len(table)) < 0.3
    estimators = {"deep tree": DecisionTreeClassifier(), "Bayes": GaussianNB()}
    means = compute_means(run_quietly("churn", table, estimators, n_repeats=1))
    assert (means.AUC - 0.5).abs().max() < 0.05
    assert (means["top-decile lift"] - 1).abs().max() < 0.42  # 3 standard errors

    # The same folds, scored by scikit-learn.
    trial = Trial(table.drop(columns="churn"), table.churn, True)
    folds = PredefinedSplit(trial.folds)
    risk = cross_val_predict(GaussianNB(), trial.X, trial.y, cv=folds, method="predict_proba")[:, 1]
    for metric, compute_score in ("AUC", roc_auc_score), ("Brier score", brier_score_loss):
        expected = np.mean([compute_score(trial.y[test], risk[test]) for test in trial.test_masks])
        assert means.loc["Bayes", metric] == pytest.approx(expected)


def test_dask_backend_gives_the_same_scores():
    orders = simulate.waybills(0, 0.01)[0]
    expected = run_quietly("transactions", orders).scores
    with (
        Client(processes=False, threads_per_worker=1, n_workers=2, dashboard_address=None),
        joblib.parallel_config(backend="dask"),
    ):
        actual = run_quietly("transactions", orders, n_jobs=-1).scores
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": "spend"}, "`task` is 'spend'"),
        ({"estimators": KMeans()}, "must map names to estimators"),
        ({"datasets": "cdnow"}, "must be a list of names"),
        ({"datasets": ["cdnw"]}, "no data set 'cdnw'"),
        ({"n_clusters": 1}, "`n_clusters` is 1"),
        ({"datasets": {"mine": simulate.usage_matrix(0, 0.1)[0]}}, "two months or more"),
        (
            {"estimators": {"LCVS (published)": KMeans()}, "datasets": {"mine": make_usage()}},
            "names .* of built-in methods",
        ),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        run_benchmark(**{"task": "usage"} | arguments)
