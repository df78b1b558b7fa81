"""Rule learning on simulated data. The core and the tree on the discretized airline members."""

import sys
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd

from tests.benchmarks.job import Job, format_shape
from tests.benchmarks.jobs_airline import make_member_levels, make_members

# This module, which FIGS does not use, passes a parameter that scikit-learn 1.10 removed.
sys.modules.setdefault("imodels.util.automl", mock.Mock())

TOLERANCE = 0.002  # How far a held-out accuracy or AUC may be below the peer's.


class Split(NamedTuple):
    """Two (X, y) pairs."""

    train: tuple
    test: tuple


def simulate_bits(n_rows, seed):
    """Return 14 bits, and churn at a rate of about 11% from three overlapping rules."""
    rng = np.random.default_rng(seed)
    bits = rng.random((n_rows, 14)) < np.linspace(0.2, 0.6, 14)
    rules = [
        bits[:, 0] & bits[:, 5],
        bits[:, 1] & bits[:, 8] & ~bits[:, 12],
        bits[:, [2, 3, 9]].all(axis=1),
    ]
    churn = rng.random(n_rows) < np.select(rules, [0.7, 0.8, 0.6], 0.02)
    X = pd.DataFrame(bits.astype(int)).add_prefix("bit")
    return X, pd.Series(churn.astype(int), name="churn")


def simulate_numbers(n_rows, seed):
    """Return 20 numbers, and churn that depends on six. Two of those act only together."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(20, n_rows))
    interaction = (x[3] > 0.5) & (x[4] < 0)
    log_odds = x[0] - 0.7 * x[1] + 1.5 * (x[2] > 1) + 2 * interaction + 0.5 * np.abs(x[5]) - 3.5
    churn = rng.logistic(size=n_rows) < log_odds
    return pd.DataFrame(x.T).add_prefix("x"), pd.Series(churn.astype(int))


def make_bit_split(scale):
    return Split(simulate_bits(round(132_690 * scale), seed=0), simulate_bits(44_231, seed=1))


def make_number_split(scale):
    return Split(simulate_numbers(round(100_000 * scale), seed=0), simulate_numbers(40_000, seed=1))


def make_decision_table(scale):
    """Return twenty columns of levels, and whether each member is in the top quintile by fare."""
    fare = make_members(scale)["FARE"]
    return make_member_levels(scale), fare > fare.quantile(0.8)


def fit_rule_set(split):
    from seglib import RuleSetClassifier

    return RuleSetClassifier().fit(*split.train)


def fit_irep(split):
    import wittgenstein

    model = wittgenstein.IREP(random_state=0)
    model.fit(*split.train, pos_class=1)
    return model


def check_accuracy(split, model, peer_model):
    X, y = split.test
    accuracy = np.mean(np.asarray(model.predict(X)) == y)
    peer_accuracy = np.mean(np.asarray(peer_model.predict(X)) == y)
    assert accuracy >= peer_accuracy - TOLERANCE, (accuracy, peer_accuracy)
    return f"held-out accuracy {accuracy:.4f} against {peer_accuracy:.4f}"


def fit_points_table(split):
    from seglib import PointsClassifier

    return PointsClassifier(16).fit(*split.train)


def fit_figs(split):
    from imodels import FIGSClassifier

    return FIGSClassifier(max_rules=16, random_state=0).fit(*split.train)


def check_auc(split, model, peer_model):
    from sklearn.metrics import roc_auc_score

    X, y = split.test
    auc = roc_auc_score(y, model.predict_proba(X)[:, 1])
    peer_auc = roc_auc_score(y, peer_model.predict_proba(X)[:, 1])
    assert auc >= peer_auc - TOLERANCE, (auc, peer_auc)
    return f"held-out AUC {auc:.3f} against {peer_auc:.3f}"


def find_core_with_seglib(data):
    from seglib import core

    return core(*data)


def find_core_with_scikit_rough(data):
    from skrough.rough import get_gamma_value

    X, y = data
    table = X.to_numpy(np.int64) - 1
    decision = y.to_numpy(np.int64)
    level_counts = table.max(axis=0) + 1

    def compute_dependency(indices):
        return get_gamma_value(table, level_counts, decision, 2, indices)

    indices = list(range(table.shape[1]))
    full_dependency = compute_dependency(indices)
    core = []
    for index, name in enumerate(X):
        if compute_dependency(indices[:index] + indices[index + 1 :]) < full_dependency:
            core.append(name)
    return core


def check_same_core(data, actual, expected):
    assert actual == expected, (actual, expected)
    return f"the same {len(actual)} columns"


def fit_tree_with_seglib(data):
    from seglib import RoughSetTree

    return RoughSetTree().fit(*data)


def fit_tree_with_scikit_learn(data):
    from sklearn.tree import DecisionTreeClassifier

    return DecisionTreeClassifier(criterion="entropy", random_state=0).fit(*data)


def check_cross_validated_accuracy(data, tree, peer_tree):
    """The timed fits held out no rows, so cross-validate on at most as many real members."""
    from sklearn.model_selection import ShuffleSplit, cross_val_score

    X, y = make_decision_table(1)
    splits = ShuffleSplit(5, train_size=min(len(data[1]), len(y) * 4 // 5), random_state=0)
    accuracy = cross_val_score(tree, X, y, cv=splits).mean()
    peer_accuracy = cross_val_score(peer_tree, X, y, cv=splits).mean()
    assert accuracy >= peer_accuracy - TOLERANCE, (accuracy, peer_accuracy)
    return (
        f"held-out accuracy {accuracy:.4f} against {peer_accuracy:.4f}; "
        f"{len(tree.rules_)} leaves against {peer_tree.get_n_leaves():,}"
    )


JOBS = [
    Job(
        "Rule learning",
        make_bit_split,
        lambda split: format_shape(split.train[0]),
        fit_rule_set,
        {"wittgenstein IREP": fit_irep},
        check_accuracy,
        target=10,
    ),
    Job(
        "Points table",
        make_number_split,
        lambda split: format_shape(split.train[0]),
        fit_points_table,
        {"imodels FIGS": fit_figs},
        check_auc,
        target=2,
        scales=(0.01, 1),
    ),
    Job(
        "Core",
        make_decision_table,
        lambda data: format_shape(data[0]),
        find_core_with_seglib,
        {"scikit-rough": find_core_with_scikit_rough},
        check_same_core,
        target=2,
    ),
    Job(
        "Tree",
        make_decision_table,
        lambda data: format_shape(data[0]),
        fit_tree_with_seglib,
        {"scikit-learn": fit_tree_with_scikit_learn},
        check_cross_validated_accuracy,
        target=1,
    ),
]
