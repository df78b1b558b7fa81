import json

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, r2_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from seglib import UsageSegments
from tests.methods.biclusters.planted_blocks import make_three_usage_profiles


@parametrize_with_checks(
    [UsageSegments(3)],
    expected_failed_checks=lambda _: {"check_clustering": "its data has negative values"},
)
def test_estimator_follows_the_scikit_learn_protocol(estimator, check):
    check(estimator)


def test_segments_stop_at_a_sharp_elbow():
    usage, true_labels = make_three_usage_profiles()
    estimator = UsageSegments(6).fit(usage)
    assert estimator.n_segments == 3
    assert adjusted_rand_score(true_labels, estimator.labels_) > 0.95


def test_segments_predict_sparse_usage_better_than_k_means():
    rng = np.random.default_rng(0)
    log_rates = rng.normal(size=(1500, 2)) @ rng.uniform(0, 0.5, (2, 30))
    current, following = rng.poisson(0.3 * np.exp(log_rates), (2, 1500, 30))
    means = current.mean(axis=0)
    outcome = np.log1p(following / means)

    def compute_r2(labels):
        centers = np.array([outcome[labels == label].mean(axis=0) for label in range(6)])
        return r2_score(outcome, centers[labels], multioutput="variance_weighted")

    baseline = KMeans(6, n_init=10, random_state=0).fit_predict(np.log1p(current / means))
    assert compute_r2(UsageSegments(6).fit_predict(current)) > compute_r2(baseline)


def test_saved_state_ignores_row_order_and_restores_the_predictions():
    usage, _ = make_three_usage_profiles(n=300)
    estimator = UsageSegments().fit(usage)
    state = json.loads(json.dumps(estimator.to_dict()))
    assert UsageSegments().fit(usage[::-1]).to_dict() == state
    assert UsageSegments.from_dict(state).place(usage).equals(estimator.place(usage))
    with pytest.raises(ValueError, match="`projection` must have shape"):
        UsageSegments.from_dict(state | {"projection": [[1.0]]})


def test_no_segment_has_fewer_than_three_customers():
    usage, _ = make_three_usage_profiles(n=20)
    assert np.bincount(UsageSegments(10).fit_predict(usage)).min() >= 3
