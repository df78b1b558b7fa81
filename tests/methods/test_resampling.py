import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, precision_recall_fscore_support
from sklearn.preprocessing import StandardScaler

from seglib import OutlierKMeans
from seglib.methods.distinct import find_distinct_rows
from seglib.methods.resampling import (
    compute_classification_metrics,
    compute_subsample_stability,
    draw_stratified_sample,
    make_stratified_splits,
)
from seglib.methods.scaling import Scaling


@pytest.mark.parametrize("seed", range(5))
def test_scores_agree_with_scikit_learn(seed):
    y_true, y_pred = np.random.default_rng(seed).integers(3, size=(2, 50))
    for positive, labels in ((None, [0, 1, 2]), (1, [1])):
        expected = precision_recall_fscore_support(y_true, y_pred, labels=labels, average="macro")[
            :3
        ]
        assert list(
            compute_classification_metrics(y_true, y_pred, positive).values()
        ) == pytest.approx([accuracy_score(y_true, y_pred), *expected])


def test_singleton_class_is_in_every_training_set_and_sample():
    y = pd.Series(["a"] * 90 + ["b"] * 9 + ["c"])
    assert all(
        99 in train and not set(train) & set(test)
        for train, test in make_stratified_splits(y, 5, 0)
    )
    assert y[draw_stratified_sample(y, np.arange(100), 20, 0)].value_counts().to_dict() == {
        "a": 18,
        "b": 2,
        "c": 1,
    }


def test_stability_is_high_only_for_separated_clusters():
    rng = np.random.default_rng(0)
    blob = pd.DataFrame(rng.normal(size=(300, 6)), columns=list("abcdef"))
    separated = blob.add(20 * (np.arange(300) % 3), axis=0)
    assert compute_subsample_stability(OutlierKMeans(3).fit(separated), separated) == 1
    assert compute_subsample_stability(OutlierKMeans(3).fit(blob), blob) < 0.8


def test_scalings_agree_with_scikit_learn():
    X = pd.DataFrame(np.random.default_rng(0).gamma(1, 5, (50, 2)), columns=["a", "b"]).assign(
        constant=0.0
    )
    np.testing.assert_allclose(
        Scaling.standard(X).transform(X), StandardScaler().fit_transform(X), atol=1e-8
    )
    incomplete = pd.DataFrame({"a": [-5, np.nan, 2, 6]})
    assert Scaling.by_mean(incomplete).transform(incomplete).a.tolist() == [0, 0, 1, 3]


@pytest.mark.parametrize("values", [[0, 1], [-3, 7, 10**12], [0.5, 1e300, -2.25]])
def test_distinct_rows_agree_with_numpy(values):
    X = np.random.default_rng(0).choice(values, (40, 70))[np.arange(100) % 40]
    for actual, expected in zip(
        find_distinct_rows(X),
        np.unique(X, axis=0, return_inverse=True, return_counts=True),
        strict=True,
    ):
        np.testing.assert_array_equal(actual, expected)
