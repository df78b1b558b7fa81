from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, recall_score
from sklearn.model_selection import StratifiedShuffleSplit, cross_validate

from seglib import RuleSetClassifier
from seglib.methods.rules.conditions import ConditionEvaluator


def make_dataset(n_rows, noise, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.integers(0, 1000, (n_rows, 4)) / 10, columns=list("abcd"))
    X["plan"] = random.choice(list("pqrs"), n_rows)
    X["id"] = [f"c{i}" for i in range(n_rows)]
    X["constant"] = 1
    truth = ((X["a"] > 37.3) & (X["b"] <= 12.8)) | ((X["c"] > 80) & (X["plan"] == "q"))
    return X, truth, truth ^ (random.random(n_rows) < noise)


@pytest.mark.parametrize("noise", [0, 0.05])
def test_fit_recovers_true_rules(noise):
    X, truth, y = make_dataset(20_000, noise)
    model = RuleSetClassifier().fit(X, y)
    assert (len(model.rules_), model.n_conditions_) == (2, 4)
    assert model.score(X, truth) >= (0.999 if noise else 1)


@pytest.mark.parametrize("max_conditions", range(6))
def test_fit_respects_max_conditions(max_conditions):
    X, _, y = make_dataset(1000, 0.1)
    model = RuleSetClassifier(max_conditions).fit(X, y)
    assert model.n_conditions_ == model.rules_["n_conditions"].sum() <= max_conditions


def test_interval_counts_as_two_conditions():
    X = pd.DataFrame({"fee": range(100)})
    model = RuleSetClassifier().fit(X, X["fee"].between(41, 60))
    assert (model.rules_["conditions"].tolist(), model.n_conditions_) == (
        ["fee > 40 and fee ≤ 60"],
        2,
    )


@pytest.mark.parametrize("seed", range(10))
def test_two_conditions_match_brute_force_f1(seed):
    random = np.random.default_rng(seed)
    X = random.integers(0, 5, (500, 4))
    y = (X[:, 0] + X[:, 1] * random.random() + random.normal(size=500)) > 4.2
    tests = [side for column in X.T for cut in range(4) for side in (column <= cut, column > cut)]
    flags = [both for a, b in combinations(tests, 2) for both in (a & b, a | b)]
    best = max(2 * (flag & y).sum() / (flag.sum() + y.sum()) for flag in flags)
    assert f1_score(y, RuleSetClassifier(2, positive=True).fit(X, y).predict(X)) >= best - 0.01


def test_miss_cost_gives_bayes_threshold():
    random = np.random.default_rng(0)
    X = random.random((20_000, 1))
    y = random.random(20_000) < X[:, 0] ** 2
    for cost in 0.5, 1, 4:
        (rule, _) = RuleSetClassifier(1, miss_cost=cost).fit(X, y).rule_list_.rules
        assert rule.conditions[0].value == pytest.approx(
            (1 + cost) ** -0.5, abs=0.04
        )  # Bayes' threshold


def test_fit_finds_very_rare_class():
    X = np.random.default_rng(0).normal(size=(30_000, 3))
    y = X[:, 1] > 3.1
    assert recall_score(y, RuleSetClassifier().fit(X, y).predict(X)) == 1


def test_missing_values_can_be_informative():
    X = pd.DataFrame({"fee": [np.nan] * 20 + list(range(80))})
    assert RuleSetClassifier().fit(X, X["fee"].isna()).rules_["conditions"].tolist() == [
        "fee is blank"
    ]
    assert RuleSetClassifier().fit(X, ~(X["fee"] > 10)).rules_["conditions"].tolist() == [
        "(fee ≤ 10 or blank)"
    ]


def test_uninformative_column_gives_no_rule():
    model = RuleSetClassifier().fit([[0], [1]] * 20, [0, 0, 1, 1] * 10)
    assert model.rules_.empty
    assert model.predict_proba([[0]]).tolist() == [[0.5, 0.5]]


def test_clauses_accept_exactly_the_negative_predictions():
    X, _, y = make_dataset(1000, 0.05)
    X.loc[::7, "a"] = np.nan
    model = RuleSetClassifier().fit(X, y)
    evaluator = ConditionEvaluator(X)
    accepted = np.all(
        [np.any([evaluator.compute_mask(c) for c in clause], axis=0) for clause in model.clauses_],
        axis=0,
    )
    assert np.array_equal(accepted, model.predict(X) != model.positive_)


@pytest.mark.parametrize(
    "parameters", [{"max_conditions": -1}, {"miss_cost": 0}, {"positive": "gone"}, {"n_rounds": 0}]
)
def test_invalid_parameter_error_names_the_parameter(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        RuleSetClassifier(**parameters).fit([[0], [1]], [0, 1])


def test_iranian_churn_f1(reference_directory):
    table = pd.read_csv(reference_directory / "iranian_churn.csv")
    splits = StratifiedShuffleSplit(10, test_size=0.25, random_state=0)
    result = cross_validate(
        RuleSetClassifier(16), table.drop(columns="Churn"), table["Churn"], cv=splits, scoring="f1"
    )
    assert result["test_score"].mean() >= 0.765


@pytest.mark.parametrize("max_conditions", [0, 1, 4])
@pytest.mark.parametrize("miss_cost", [1, 20, 1000])
def test_cost_never_exceeds_a_constant_prediction(max_conditions, miss_cost):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((600, 3)), columns=["a", "b", "c"])
    y = rng.random(600) < 0.1 + 0.3 * X.a
    model = RuleSetClassifier(max_conditions, miss_cost=miss_cost).fit(X, y)
    again = RuleSetClassifier.from_dict(model.to_dict())
    flagged = again.predict(X)
    assert again.positive_ and again.to_sql() == model.to_sql()
    assert miss_cost * (y & ~flagged).sum() + (flagged & ~y).sum() <= min(
        miss_cost * y.sum(), (~y).sum()
    )
