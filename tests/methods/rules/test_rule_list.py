"""The printed rules, the JSON and the SQL of both models give `predict`'s answers."""

import json
import re
import sqlite3

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from seglib import PointsClassifier, RoughSetTree, RuleSetClassifier
from seglib.methods.rules.conditions import Condition, ConditionEvaluator, add_condition
from seglib.methods.rules.rule_list import Rule
from seglib.methods.rules.rule_model import RuleModel

NET = 'o\'brien "net"'
TAG = "<b>$x$"
MODELS = [RuleSetClassifier(), RoughSetTree(), RoughSetTree("significance"), RoughSetTree("id3")]
LABELS = [
    (0, 1),
    ("no", "yes"),
    ("否", "是"),
    (False, True),
    ("FALSE", "TRUE"),
    ("it's", 'say "yes"'),
]
for_rule_models = pytest.mark.parametrize("model", MODELS, ids=repr)
for_all_models = pytest.mark.parametrize("model", [*MODELS, PointsClassifier()], ids=repr)


def make_mixed_table(seed, n_rows=600):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            NET: random.lognormal(size=n_rows).round(2),
            TAG: random.choice(["a'b", 'c"d', "北京", "=1+1", "NA"], n_rows),
            "member": pd.array(random.random(n_rows) < 0.5, "boolean"),
            "visits": pd.array(random.integers(0, 30, n_rows), "Int64"),
            "plan": pd.Categorical(random.choice([10, 20, 30], n_rows)),
            "tiny": (random.integers(-20, 20, n_rows) / 10).astype(np.float32),
        }
    )
    X = X.mask(random.random(X.shape) < 0.08 * (random.random(X.shape[1]) < 0.7))
    parts = [
        ~(X[NET] <= 2.5) & X[TAG].isin(["a'b", "北京"]),
        X["member"].fillna(False) & (X["visits"].fillna(99) > 24),
        (X["plan"] == 20) & (X["tiny"] <= -1.1),
    ]
    return X, np.any([part.to_numpy(bool) for part in parts], axis=0) ^ (
        random.random(n_rows) < 0.03
    )


def add_boundary_values(X, model, seed):
    """Add missing values, unknown categories, and values at, near and far from each threshold."""
    random = np.random.default_rng(seed)
    X = X.astype({"plan": float, "visits": float}).mask(random.random(X.shape) < 0.05)
    X.loc[::9, TAG] = "never seen"
    X.loc[::13, "plan"] = 40
    for name in NET, "visits", "tiny":
        used = [
            c.value
            for antecedent in model._antecedents
            for c in antecedent
            if c.column == name and c.is_threshold
        ]
        edges = np.array([*used, -1e9, 1e9], X[name].dtype)
        edges = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])
        X[name] = X[name].mask(random.random(len(X)) < 0.4, random.choice(edges, len(X)))
    return X


def evaluate_sql(expression, X):
    query = f"SELECT {expression} FROM customers"
    sqlite = sqlite3.connect(":memory:")
    X.to_sql("customers", sqlite, index=False)
    with duckdb.connect() as duckdb_connection:
        duckdb_connection.register("customers", X)
        answers = [
            [row[0] for row in engine.execute(query).fetchall()]
            for engine in (sqlite, duckdb_connection)
        ]
    sqlite.close()
    assert answers[0] == answers[1]
    return answers[0]


def evaluate_condition_text(text, row):
    if text.startswith("(") and text.endswith(" or blank)"):
        text = text.removeprefix("(").removesuffix(" or blank)")
        matches_missing = True
    else:
        matches_missing = text.endswith(" is blank")
    name, verb, rest = re.fullmatch(
        r"(.+?) (≤|>|is one of|is none of|is not|is) (.+)", text
    ).groups()
    if pd.isna(row[name]):
        return matches_missing
    if rest == "blank":
        return verb == "is not"
    if verb in "≤>":
        return (float(row[name]) <= float(rest)) == (verb == "≤")
    return (row[name] in json.loads(f"[{rest}]")) == (verb in ("is", "is one of"))


def predict_from_text(text, X):
    """Parse and evaluate the output of `to_text`, as an independent oracle."""
    pattern = (
        r"\d+\. (?:(?:If|Otherwise, if) (.+), then|Otherwise|For all customers) "
        r"class is (.+?)(?: \(correct for .+\))?\."
    )
    rules = [re.fullmatch(pattern, line).groups() for line in text.splitlines()]
    rules = [
        (antecedent.split(" and ") if antecedent else [], json.loads(label))
        for antecedent, label in rules
    ]
    return [
        next(
            label
            for antecedent, label in rules
            if all(evaluate_condition_text(text, row) for text in antecedent)
        )
        for row in X.to_dict("records")
    ]


@pytest.mark.parametrize(
    ("model", "seed"),
    [(model, seed) for seed in range(6) for model in MODELS[seed % 2 :: 2]],
    ids=repr,
)
def test_text_json_and_sql_agree_with_predict(model, seed):
    X, y = make_mixed_table(seed)
    model = clone(model).fit(X, np.array(LABELS[seed])[y.astype(int)])
    new = add_boundary_values(make_mixed_table(seed + 100, 300)[0], model, seed)
    expected = model.predict(new).tolist()
    assert set(expected) == set(LABELS[seed])
    as_rules = RuleModel()  # a tree prints as a tree
    vars(as_rules).update(vars(model))
    as_rules.fit = model.fit
    assert predict_from_text(str(as_rules), new) == expected
    assert evaluate_sql(model.to_sql(), new) == expected
    assert evaluate_sql(model.to_sql("rule"), new) == model.deciding_rule(new).tolist()

    loaded = type(model).from_dict(json.loads(json.dumps(model.to_dict(), allow_nan=False)))
    needed = new[model.rule_list_.columns[::-1]]
    assert loaded.predict(needed).tolist() == expected
    assert np.array_equal(loaded.predict_proba(needed), model.predict_proba(new))
    assert np.array_equal(loaded.deciding_rule(needed), model.deciding_rule(new))
    assert (str(loaded), loaded.to_dict()) == (str(model), model.to_dict())


@for_rule_models
@pytest.mark.parametrize("seed", range(2))
def test_rule_table_on_training_rows_matches_stored_counts(model, seed):
    X, y = make_mixed_table(seed)
    table = clone(model).fit(X, y).rule_table(X, y)
    for measure in "customers", "precision", "lift":
        np.testing.assert_array_equal(table[measure], table[f"held_out_{measure}"])


@for_all_models
def test_place_returns_a_frame_with_the_input_index(model):
    X, y = make_mixed_table(0)
    X.index = [f"c{i // 2}" for i in range(len(X))]
    model = clone(model).fit(X, y)
    predictions = model.place(X[::-1])
    assert predictions.index.equals(X.index[::-1])
    assert predictions["prediction"].tolist() == model.predict(X[::-1]).tolist()


def test_rule_table_matches_worked_example():
    model = RuleSetClassifier(units={"fee": "yuan"}).fit(
        pd.DataFrame({"fee": [1, 2, 3, *range(11, 20)]}), [1] * 3 + [0] * 9
    )
    table = model.rule_table(pd.DataFrame({"fee": [0, 0, 0, 0, 50]}), [1, 0, 0, 0, 0])
    assert table.iloc[0].tolist() == [1, "fee ≤ 10 yuan", 1, 1, 3, 1, 4, 4, 0.25, 1.25]
    with pytest.raises(ValueError, match="classes are"):
        model.rule_table(pd.DataFrame({"fee": [0]}), ["yes"])


@for_rule_models
def test_fit_is_invariant_to_label_type(model):
    X, y = make_mixed_table(0)
    models = [
        clone(model).fit(X, pd.Series(y).map(dict(zip((False, True), pair, strict=True))))
        for pair in LABELS
    ]
    for fitted, pair in zip(models, LABELS, strict=True):
        assert fitted.rule_list_.rules == models[0].rule_list_.rules
        assert fitted.predict(X).tolist() == [pair[i] for i in models[0].predict(X)]


@pytest.mark.parametrize("n_rules", [0, 1, 50])
def test_any_number_of_rules_prints_and_exports(n_rules):
    rules = [Rule((Condition("x", "<=", i),), i % 2, (1, 1), (0.5, 0.5)) for i in range(n_rules)]
    X = pd.DataFrame({"x": range(60)})
    model = (
        RuleSetClassifier()
        .fit(X, ["no", "yes"] * 30)
        ._set_rules([*rules, Rule((), 0, (1, 1), (0.5, 0.5), True)])
    )
    expected = ["yes" if x < n_rules and x % 2 else "no" for x in range(60)]
    assert predict_from_text(str(model), X) == evaluate_sql(model.to_sql(), X) == expected
    assert RuleSetClassifier.from_dict(model.to_dict()).rule_list_ == model.rule_list_
    assert len(model.rule_table()) == n_rules + 1


def test_add_condition_and_negate_preserve_semantics():
    evaluator = ConditionEvaluator(pd.DataFrame({"x": [0, 1, 2, 3, None]}))
    tests = [("<=", 1), ("<=", 2), (">", 0), (">", 1)]
    tests += [
        (operator, values) for operator in ("in", "not in") for values in ((), (1,), (1, 2), (0, 3))
    ]
    conditions = [
        Condition("x", *test, matches_missing)
        for test in tests
        for matches_missing in (False, True)
    ]
    for a in conditions:
        assert np.array_equal(evaluator.compute_mask(a.negate()), ~evaluator.compute_mask(a))
        for b in conditions:
            both = np.all(
                [evaluator.compute_mask(condition) for condition in add_condition((a,), b)], axis=0
            )
            assert np.array_equal(both, evaluator.compute_mask(a) & evaluator.compute_mask(b))


def test_predict_converts_columns_to_training_types():
    X = pd.DataFrame(
        {
            "code": ["1", "2"] * 20,
            "flag": [True, True, False, False] * 10,
            "fee": [1] * 20 + [9] * 20,
        }
    )
    y = (X["code"] == "1") & X["flag"] & (X["fee"] > 5)
    model = RoughSetTree("id3").fit(X, y)
    reread = X.assign(
        code=X["code"].astype(float), flag=X["flag"].map({True: "TRUE", False: "FALSE"})
    )
    assert model.predict(reread.astype({"fee": str})).tolist() == y.tolist()
    with pytest.raises(ValueError, match=r"'fee'.*'free'"):
        model.predict(X.assign(fee="free"))
    with pytest.raises(ValueError, match="'flag'"):
        model.predict(X.drop(columns="flag"))


@for_all_models
def test_invalid_input_error_names_the_column(model):
    X = pd.DataFrame({"fee": [1, 2, 3]})
    with pytest.raises(ValueError, match=r"'churn' has one class only, 'no'"):
        clone(model).fit(X, pd.Series(["no"] * 3, name="churn"))
    with pytest.raises(ValueError, match=r"'churn' is missing"):
        clone(model).fit(X, pd.Series(["no", None, "yes"], name="churn"))
    with pytest.raises(ValueError, match="'joined'"):
        clone(model).fit(X.assign(joined=pd.Timestamp("2020-01-01")), [0, 1, 0])
    with pytest.raises(ValueError, match="'fee' appears more than once"):
        clone(model).fit(pd.concat([X, X], axis=1), [0, 1, 0])


@for_all_models
def test_fit_handles_constant_missing_and_extreme_columns(model):
    extreme = np.r_[-np.inf, -1.7e308, np.arange(76) * 1e-310, 1.7e308, np.inf]
    X = pd.DataFrame({"same": 1, "text": "a", "empty": np.nan, "none": None, "extreme": extreme})
    y = np.arange(80) >= 53
    assert not clone(model).fit(X.drop(columns="extreme"), y).predict(X).any()
    fitted = clone(model).fit(X.assign(huge=2**62 + np.arange(80) % 3), y)
    assert fitted.score(X.assign(huge=2**62), y) > 0.95
    assert fitted.predict(X.assign(huge=0).iloc[:0]).shape == (0,)
    json.dumps(fitted.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    ("model", "size"), [(RuleSetClassifier(), "max_conditions"), (RoughSetTree(), "max_leaves")]
)
def test_grid_search_over_a_pipeline(model, size):
    pipeline = make_pipeline(model)
    search = GridSearchCV(pipeline, {f"{pipeline.steps[0][0]}__{size}": [1, 10]}, cv=3).fit(
        *make_mixed_table(1)
    )
    assert list(search.best_params_.values()) == [10]


@parametrize_with_checks([RuleSetClassifier(4), *MODELS[1:], PointsClassifier(4)])
def test_estimator_checks(estimator, check):
    check(estimator)


@for_all_models
@pytest.mark.parametrize(
    ("labels", "positive"),
    [((0, 1), 1), ((0.0, 1.0), 1), ((-1, 1), 1), ((False, True), True), (("a", "b"), "a")],
)
def test_default_positive_class_is_one_or_true_even_in_the_majority(model, labels, positive):
    X = pd.DataFrame({"fee": range(200)})
    y = np.array(labels)[(X["fee"] >= 40).astype(int)]
    model = clone(model).fit(X, y)
    assert model.positive_ == positive
    expected = model.predict_proba(X)[:, labels.index(positive)]
    np.testing.assert_allclose(model.place(X)["probability"], expected)
    np.testing.assert_allclose(
        evaluate_sql(f"ROUND({model.to_sql('probability')}, 12)", X), expected
    )


@for_all_models
def test_stored_model_keeps_its_positive_class(model):
    X = pd.DataFrame({"fee": range(200)})
    saved = clone(model).set_params(positive=0).fit(X, (X["fee"] >= 40).astype(int)).to_dict()
    saved["parameters"]["positive"] = None
    assert type(model).from_dict(saved).positive_ == 0
