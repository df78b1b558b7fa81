"""PointsClassifier, and the properties that it shares with RuleSetClassifier."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.tree import DecisionTreeClassifier

from seglib import PointsClassifier, RuleSetClassifier
from seglib.methods.rules.candidates import Candidates
from seglib.methods.rules.points_search import PointsSearch, fit_logistic
from seglib.methods.rules.probabilities import find_decision_threshold
from tests.methods.rules.test_rule_list import (
    LABELS,
    add_boundary_values,
    evaluate_condition_text,
    evaluate_sql,
    make_mixed_table,
)

for_binary_models = pytest.mark.parametrize(
    "estimator_class", [PointsClassifier, RuleSetClassifier]
)


def make_dataset(n_rows, seed=0, n_columns=5):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.integers(0, 20, (n_rows, n_columns))).add_prefix("x")
    X["plan"] = random.choice(list("pqr"), n_rows)
    probability = expit(
        3 * (X["x0"] > 15) + 2 * ((X["x1"] <= 5) & (X["plan"] == "q")) + (X["x2"] > 9) - 3
    )
    return X, random.random(n_rows) < probability, probability


@pytest.mark.parametrize("seed", range(3))
def test_fit_recovers_true_terms_and_points(seed):
    X, y, probability = make_dataset(30_000, seed)
    model = PointsClassifier().fit(X, y)
    lines = {
        frozenset(line.conditions.split(" and ")): line.points for line in model.rules_.itertuples()
    }
    assert [
        lines.pop(frozenset(line)) for line in (["x0 > 15"], ["x1 ≤ 5", 'plan is "q"'], ["x2 > 9"])
    ] == [9, 6, 3]
    assert sum(lines.values()) <= 1  # Noise may add one point
    assert np.abs(model.predict_proba(X)[:, 1] - probability).mean() < 0.02


@pytest.mark.parametrize("seed", range(5))
def test_search_from_arbitrary_terms_returns_positive_weights(seed):
    X, y, _ = make_dataset(3000, seed)
    candidates = Candidates(X, y.to_numpy().view(np.uint8), 64, np.random.RandomState(0))
    indices = np.random.default_rng(seed).choice(len(candidates.conditions), 12, replace=False)
    search = PointsSearch(candidates, max_conditions=16, term_penalty=1, alpha=1)
    weights = search.select_terms([(int(index),) for index in indices])
    assert min(weights.values()) > 0


def test_fit_finds_xor_interaction():
    X = np.random.default_rng(0).integers(0, 2, (600, 6))
    y = X[:, 1] ^ X[:, 4]
    assert PointsClassifier().fit(X, y).score(X, y) == 1


def test_separable_data_gives_one_term():
    X = pd.DataFrame({"fee": range(2000)})
    assert PointsClassifier().fit(X, X["fee"] > 1537).rules_["conditions"].tolist() == [
        "fee > 1537"
    ]


@pytest.mark.parametrize("limit", range(5))
def test_fit_respects_max_conditions(limit):
    X, y, _ = make_dataset(3000)
    assert PointsClassifier(limit).fit(X, y).n_conditions_ == limit


@pytest.mark.parametrize("seed", [0, 2, 3, 5])
def test_text_json_and_sql_agree_with_place(seed):
    X, y = make_mixed_table(seed)
    model = PointsClassifier(positive=LABELS[seed][seed % 2]).fit(
        X, np.array(LABELS[seed])[y.astype(int)]
    )
    new = add_boundary_values(make_mixed_table(seed + 100, 150)[0], model, seed)
    predictions = model.place(new)
    *lines, last, _ = str(model).splitlines()
    lines = {text: int(points) for points, text in (line.split(" if ") for line in lines)}
    met = [
        [w for w in lines if all(evaluate_condition_text(c, row) for c in w.split(" and "))]
        for row in new.to_dict("records")
    ]
    assert (
        [sum(map(lines.get, row_terms)) for row_terms in met]
        == predictions["points"].tolist()
        == evaluate_sql(model.to_sql("points"), new)
    )
    for row_terms, reasons in zip(met, predictions["reasons"], strict=True):
        given = reasons.split("; ") if reasons else []
        assert {*given} <= {*row_terms} and len(given) <= 3
    is_above_base_rate = predictions["probability"] > model.prior_
    assert (predictions["reasons"] != "").tolist() == is_above_base_rate.tolist()
    flagged = predictions["points"] >= int(re.match(r"From a total of (\d+)", last)[1])
    assert flagged.tolist() == (predictions["prediction"] == model.positive_).tolist()
    assert (
        evaluate_sql(model.to_sql(), new)
        == model.predict(new).tolist()
        == predictions["prediction"].tolist()
    )
    np.testing.assert_allclose(
        evaluate_sql(f"ROUND({model.to_sql('probability')}, 9)", new),
        predictions["probability"],
        atol=1e-9,
    )
    np.testing.assert_allclose(
        model.predict_proba(new)[:, model.classes_ == model.positive_][:, 0],
        predictions["probability"],
    )

    loaded = PointsClassifier.from_dict(json.loads(json.dumps(model.to_dict(), allow_nan=False)))
    pd.testing.assert_frame_equal(loaded.place(new[model.columns_used]), predictions)
    assert (str(loaded), loaded.to_dict(), loaded.get_params()) == (
        str(model),
        model.to_dict(),
        model.get_params(),
    )


@pytest.mark.parametrize(
    ("edit", "field"),
    [
        (lambda saved: saved["lines"].pop(), "customers"),
        (lambda saved: saved["lines"][0].update(points=-1), "points"),
        (lambda saved: saved["lines"][0]["conditions"][0].update(value=["a"]), "value"),
        (lambda saved: saved.update(positive="gone"), "positive"),
        (lambda saved: saved.pop("odds"), "odds"),
    ],
)
def test_from_dict_rejects_inconsistent_state(edit, field):
    saved = PointsClassifier().fit(*make_dataset(1000)[:2]).to_dict()
    edit(saved)
    with pytest.raises(ValueError, match=field):
        PointsClassifier.from_dict(saved)


def test_to_sql_rejects_unknown_output_or_dialect():
    model = PointsClassifier().fit(*make_dataset(300)[:2])
    for arguments in {"output": "rule"}, {"dialect": "oracle"}:
        with pytest.raises(ValueError, match=next(iter(arguments))):
            model.to_sql(**arguments)


def test_fit_path_grows_until_it_equals_a_direct_fit():
    X, y, _ = make_dataset(10_000)
    settings = [{"max_conditions": size} for size in (1, 2, 8, 16)]
    texts = [model.to_text() for model in PointsClassifier().fit_path(X, y, settings)]
    assert texts[0] != texts[1] != texts[2]
    assert texts[2] == texts[3] == PointsClassifier(16).fit(X, y).to_text()


def test_fit_logistic_matches_scikit_learn():
    random = np.random.default_rng(0)
    terms = np.vstack([np.ones(500), random.integers(0, 2, (3, 500))])
    y = random.random(500) < expit(0.6 * terms[1] - 0.5 * terms[2])
    reference = LogisticRegression(alpha=1, tol=1e-8).fit(terms[1:].T, y)
    np.testing.assert_allclose(
        fit_logistic(terms, y.astype(int)).weights,
        [*reference.intercept_, *reference.coef_[0]],
        atol=1e-3,
    )


@pytest.mark.parametrize("seed", range(5))
def test_decision_threshold_maximizes_f1(seed):
    random = np.random.default_rng(seed)
    probability = random.integers(1, 9, 200) / 10
    y = random.random(200) < probability**2
    cut = find_decision_threshold(probability, y, np.ones(200), None)
    assert f1_score(y, probability > cut) == max(
        f1_score(y, probability > level) for level in np.unique(probability)
    )


def test_miss_cost_gives_bayes_decisions():
    X, y, probability = make_dataset(10_000)
    assert (
        PointsClassifier(miss_cost=4).fit(X, y).predict(X) == (4 * probability > 1 - probability)
    ).all()


@for_binary_models
def test_rank_is_competition_rank_among_training_rows(estimator_class):
    X, y, _ = make_dataset(2000)
    model = estimator_class().fit(X, y)
    predictions = model.place(X)
    assert (
        predictions["rank"].tolist()
        == predictions["probability"].rank(method="min", ascending=False).tolist()
    )
    assert model.place(X[:7])["rank"].tolist() == predictions["rank"][:7].tolist()


@for_binary_models
@pytest.mark.parametrize("n_rows", [1200, 12_000])
def test_fit_is_invariant_to_order_and_class_names(estimator_class, n_rows):
    X, y, _ = make_dataset(n_rows)
    X = X.assign(copy=X["x0"], fine=np.random.default_rng(1).normal(y / 2)).mask(X == 3)
    order = np.random.default_rng(2).permutation(n_rows)
    first = estimator_class(8).fit(X, np.where(y, "yes", "no"))
    second = estimator_class(8).fit(X.iloc[order, ::-1], np.where(y, "gone", "here")[order])
    predictions = (
        model.place(X).replace({"gone": "yes", "here": "no"}) for model in (first, second)
    )
    pd.testing.assert_frame_equal(*predictions)


@for_binary_models
def test_noise_rarely_gives_a_condition(estimator_class):
    random = np.random.default_rng(0)
    found = 0
    for n_rows in [30, 300, 1500, 300] * 10:
        X = pd.DataFrame(random.random((n_rows, 4))).assign(plan=random.choice(list("pqr"), n_rows))
        model = estimator_class(3).fit(X, random.random(n_rows) < random.uniform(0.35, 0.5))
        assert model.n_conditions_ or model.positive_ not in model.predict(X)
        found += model.n_conditions_ > 0
    assert found <= 2


@for_binary_models
def test_probabilities_are_calibrated_on_held_out_rows(estimator_class):
    new, _, truth = make_dataset(2000, seed=99)
    probabilities = np.concatenate(
        [
            estimator_class(6).fit(*make_dataset(250, seed)[:2]).predict_proba(new)[:, 1]
            for seed in range(10)
        ]
    )
    assert 0.01 < probabilities.min() < probabilities.max() < 0.99
    assert np.polyfit(probabilities, np.tile(truth, 10), 1)[0] == pytest.approx(1, abs=0.15)


@for_binary_models
def test_probabilities_are_shrunk_on_small_separable_data(estimator_class):
    X = pd.DataFrame({"fee": range(60)})
    assert 0.5 < estimator_class().fit(X, X["fee"] < 6).predict_proba(X)[0, 1] < 0.9


@for_binary_models
def test_fit_finds_informative_columns_among_500(estimator_class):
    X, y, _ = make_dataset(1500, n_columns=500)
    assert {"x0", "x1", "plan"} <= {*estimator_class(4, miss_cost=4).fit(X, y).columns_used}


@for_binary_models
def test_fit_finds_minority_class(estimator_class):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.integers(0, 100, (2000, 3)), columns=["recency", "age", "visits"])
    model = estimator_class().fit(X, random.random(2000) < np.where(X["recency"] < 20, 0.35, 0.03))
    assert (model.predict(X) == (X["recency"] < 20)).mean() > 0.95


def test_bank_churn_auc_is_near_boosting_and_above_cart(reference_directory):
    table = pd.read_csv(reference_directory / "customer_files/bank_churn.csv").drop(
        columns=["RowNumber", "CustomerId"], errors="ignore"
    )
    X = pd.get_dummies(table.drop(columns="Exited"))
    y = table["Exited"]
    models = (
        PointsClassifier(),
        HistGradientBoostingClassifier(random_state=0),
        DecisionTreeClassifier(criterion="entropy", max_leaf_nodes=17, random_state=0),
    )
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    proposed, boosting, tree = (
        cross_val_score(model, X, y, cv=folds, scoring="roc_auc").mean() for model in models
    )
    assert proposed >= max(boosting - 0.015, tree + 0.015)


def test_reasons_omit_implied_terms():
    X = pd.DataFrame({"fee": np.arange(6000) // 200, "plan": ["basic", "plus"] * 3000})
    probability = 0.05 + 0.3 * (X.fee <= 5) + 0.25 * (X.fee <= 20) + 0.2 * (X.plan == "basic")
    model = PointsClassifier(3, positive=True).fit(
        X, np.random.default_rng(0).random(6000) < probability
    )
    reasons = model.place(pd.DataFrame({"fee": [0, 10, 25], "plan": ["basic", "basic", "basic"]}))[
        "reasons"
    ]
    assert list(reasons) == ['fee ≤ 5; plan is "basic"', 'plan is "basic"; fee ≤ 20', ""]


@pytest.mark.parametrize("miss_cost", [None, 0.5, 3])
@pytest.mark.parametrize("seed", range(4))
def test_printed_threshold_is_the_lowest_flagged_total(seed, miss_cost):
    X, y, _ = make_dataset(1500, seed)
    model = PointsClassifier(4, miss_cost=miss_cost).fit(X, y)
    min_total = model.points(X)[model.predict(X)].min()
    assert model.flag_from_ == min_total
    assert f"From a total of {min_total}," in model.to_text()
    assert f">= {min_total} THEN" in model.to_sql()
