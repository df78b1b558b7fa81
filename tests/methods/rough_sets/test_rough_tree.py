from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.metrics import mutual_info_score
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.tree import DecisionTreeClassifier

from seglib import RoughSetTree, core, significance
from seglib.data.public import load_online_shoppers
from seglib.methods.rough_sets import positive_region
from seglib.methods.rules.baselines import baselines
from seglib.methods.rules.trust import Trial

FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
METHODS = ["pruned", "significance", "id3"]

# A reduced table that fits every number printed by Wu and Zhang, whose own is lost.
WORKED_EXAMPLE = pd.DataFrame(
    [
        map(int, row)
        for row in ["00010", "10110", "00000", "11011", "10011", "11100", "01110", "11111"]
    ],
    columns=["margin", "purchases", "cost", "interest", "value"],
)


def score_folds(model, X, y, *scoring):
    """Return the mean of each metric in `scoring`, and the leaf count in each fold."""
    result = cross_validate(model, X, y, cv=FOLDS, scoring=scoring, return_estimator=True)
    means = [result[f"test_{name}"].mean() for name in scoring]
    return means, [len(tree.rules_) for tree in result["estimator"]]


def generate_monk1(n_repeats, noise):
    """Return the MONK-1 table, its true labels, and labels flipped with probability `noise`."""
    rows = list(product("123", "123", "12", "123", "1234", "12"))
    X = pd.DataFrame(rows * n_repeats, columns=list("abcdef"))
    y_true = (X["a"] == X["b"]) | (X["e"] == "1")
    return X, y_true, y_true ^ (np.random.default_rng(0).random(len(X)) < noise)


def test_published_tree_reproduces_worked_example():
    X = WORKED_EXAMPLE.drop(columns="value")
    y = WORKED_EXAMPLE["value"]
    assert core(X, y) == list(X)
    in_region = positive_region(X.drop(columns="margin"), y)
    assert (np.flatnonzero(in_region) + 1).tolist() == [2, 3, 4, 6]
    tree = RoughSetTree("significance").fit(X, y)
    (_, root), (_, high_margin), *_ = tree.split_table().groupby("node")
    assert root["significance"].tolist() == [1 / 2, 1 / 4, 1 / 4, 1 / 4]
    assert high_margin["significance"].tolist() == [2 / 5] * 3
    assert high_margin["gain"].round(2).tolist() == [0.02, 0.42, 0.32]
    assert high_margin["chosen"].tolist() == [False, True, False]
    assert tree.rules_[["conditions", "prediction"]].to_numpy().tolist() == [
        ["margin is 0", 0],
        ["margin is 1 and cost is 0", 1],
        ["margin is 1 and cost is 1 and purchases is 0", 0],
        ["margin is 1 and cost is 1 and purchases is 1 and interest is 0", 0],
        ["margin is 1 and cost is 1 and purchases is 1 and interest is 1", 1],
    ]
    assert RoughSetTree("id3").fit(X, y).rules_.equals(tree.rules_)


def test_as_published_round_trips_through_dict():
    X, y = load_wine(return_X_y=True, as_frame=True)
    tree = RoughSetTree.as_published().fit(X, y)
    assert tree.split_table().column.nunique() <= 8
    restored = RoughSetTree.from_dict(tree.to_dict())
    np.testing.assert_array_equal(restored.predict_proba(X), tree.predict_proba(X))


def test_reading_must_exist_and_requires_a_multiway_method():
    with pytest.raises(ValueError, match="counts kept"):
        RoughSetTree.as_published("unknown")
    with pytest.raises(ValueError, match="method='pruned'"):
        RoughSetTree(reading="as worded").fit([[0], [1]], [0, 1])


def grow_reference_leaves(X, y, use_significance, path=()):
    """Return each leaf's conditions and size, by a direct recursion of the published procedure."""
    candidates = [name for name in X if X[name].nunique() > 1]
    if y.nunique() == 1 or not candidates:
        return [(" and ".join(path) or "always", len(y))]

    significances = significance(X, y).round(9) if use_significance else dict.fromkeys(X, 0)
    best = max(
        candidates, key=lambda name: (significances[name], round(mutual_info_score(X[name], y), 9))
    )
    leaves = []
    for value, child in X.groupby(best):
        child_path = (*path, f"{best} is {value}")
        leaves += grow_reference_leaves(
            child.drop(columns=best), y[child.index], use_significance, child_path
        )
    return leaves


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("method", ["significance", "id3"])
def test_multiway_trees_match_the_recursive_procedure(method, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(0, [2, 3, 2, 4], (50, 4)), columns=list("abcd"))
    y = pd.Series(rng.integers(0, 3, 50))
    leaves = RoughSetTree(method).fit(X, y).rules_
    assert list(
        zip(leaves["conditions"], leaves["customers"], strict=True)
    ) == grow_reference_leaves(X, y, method != "id3")


@pytest.mark.parametrize("method", METHODS)
def test_unknown_category_gets_majority_class_of_node(method):
    rows = [("low", plan, "no") for plan in "abcd" for _ in range(50)] + [("high", "a", "yes")] * 40
    table = pd.DataFrame([*rows, *[("high", "b", "no")] * 15], columns=["margin", "plan", "value"])
    tree = RoughSetTree(method).fit(table[["margin", "plan"]], table["value"])
    assert tree.tree_.column == "margin"
    new = pd.DataFrame(
        {"margin": ["high", "high", "high", "odd", None], "plan": ["c", "new", None, "a", "a"]}
    )
    assert tree.predict(new).tolist() == ["yes", "yes", "yes", "no", "no"]
    assert tree.predict_proba(new)[0].tolist() == [15 / 55, 40 / 55]


@pytest.mark.parametrize("n_rows", [30, 60, 2000])
def test_pruned_tree_ignores_id_like_columns(n_rows):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"id": [f"c{i}" for i in range(n_rows)], "signal": rng.choice(["a", "b"], n_rows)}
    )
    X["household"] = [f"h{i // 2}" for i in range(n_rows)]
    X["number"] = rng.permutation(n_rows)
    y = (X["signal"] == "a") ^ (rng.random(n_rows) < 0.08)
    assert RoughSetTree("id3").fit(X, y).tree_.column == "id"
    assert RoughSetTree().fit(X, y).rule_list_.columns == ["signal"]


def test_variable_precision_finds_interactions_despite_label_noise():
    X, y_true, y = generate_monk1(n_repeats=20, noise=0.1)
    assert positive_region(X, y).mean() < 0.2 < 0.9 < positive_region(X, y, precision=0.8).mean()
    tree = RoughSetTree().fit(X, y)
    assert tree.score(X, y_true) == 1
    assert set(tree.rule_list_.columns) == {"a", "b", "e"}


@pytest.mark.parametrize("n_rows", [100, 3000])
def test_random_labels_give_single_leaf(n_rows):
    rng = np.random.default_rng(0)
    trees = [
        RoughSetTree().fit(rng.random((n_rows, 6)), rng.random(n_rows) < 0.4) for _ in range(10)
    ]
    assert np.median([len(tree.rules_) for tree in trees]) == 1


def test_true_thresholds_are_recovered_between_bin_edges():
    X = pd.DataFrame(
        np.random.default_rng(0).integers(0, 1000, (20_000, 3)) / 10, columns=list("abc")
    )
    tree = RoughSetTree().fit(X, (X["a"] > 37.3) & (X["b"] <= 12.8))
    assert "b ≤ 12.8 and a > 37.3" in tree.rules_["conditions"].tolist()


@pytest.mark.parametrize("method", METHODS)
def test_max_leaves_limits_size_and_accuracy_increases_with_it(method):
    X, y = load_wine(return_X_y=True, as_frame=True)
    trees = [RoughSetTree(method, max_leaves=size).fit(X, y) for size in range(1, 10)]
    assert all(len(tree.rules_) <= tree.max_leaves for tree in trees)
    accuracies = [tree.score(X, y) for tree in trees]
    assert accuracies == sorted(accuracies)
    assert accuracies[0] == y.value_counts(normalize=True).max() < 0.9 < accuracies[-1]


@pytest.mark.parametrize("method", METHODS)
def test_node_table_matches_rules_and_fit_ignores_row_order(method):
    X, y = load_wine(return_X_y=True, as_frame=True)
    tree = RoughSetTree(method).fit(X, y)
    nodes = tree.node_table()
    child_totals = nodes[1:].groupby("parent")["customers"].sum()
    assert child_totals.tolist() == nodes["customers"][child_totals.index].tolist()
    measures = ["rule", "customers", "prediction"]
    assert (
        nodes.dropna(subset="rule")[measures].to_numpy().tolist()
        == tree.rules_[measures].to_numpy().tolist()
    )
    shuffled = X.sample(frac=1, random_state=0)
    assert RoughSetTree(method).fit(shuffled, y[shuffled.index]).to_dict() == tree.to_dict()


@pytest.mark.parametrize("load", [load_iris, load_wine, load_breast_cancer])
def test_accuracy_is_close_to_unpruned_scikit_learn_tree(load):
    X, y = load(return_X_y=True)
    reference = cross_validate(
        DecisionTreeClassifier(criterion="entropy", random_state=0), X, y, cv=FOLDS
    )
    assert (
        score_folds(RoughSetTree(), X, y, "accuracy")[0][0] >= reference["test_score"].mean() - 0.03
    )


@pytest.mark.parametrize(
    "parameters", [{"method": "c45"}, {"max_leaves": 0}, {"precision": 0.4}, {"n_bins": 1}]
)
def test_errors_name_the_invalid_parameter(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        RoughSetTree(**parameters).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("codes_as", [str, int])
def test_scores_and_size_on_online_shoppers(public_directory, codes_as):
    visits = load_online_shoppers().astype(
        dict.fromkeys(["OperatingSystems", "Browser", "Region", "TrafficType"], codes_as)
    )
    (accuracy, f1), sizes = score_folds(
        RoughSetTree(), visits.drop(columns="Revenue"), visits["Revenue"], "accuracy", "f1"
    )
    assert accuracy >= 0.895
    assert f1 >= 0.64
    assert max(sizes) <= 20


@pytest.mark.filterwarnings("ignore:The least populated class")
def test_pruned_tree_is_smaller_and_as_accurate_as_id3(reference_directory):
    tables = [
        pd.read_csv(path, dtype=str)
        for path in sorted((reference_directory / "decision_tables").glob("*.csv"))
    ]

    def evaluate_method(method):
        """Return the mean accuracy and the total leaf count over the tables."""
        accuracies = []
        n_leaves = 0
        for table in tables:
            model = RoughSetTree(method)
            means, sizes = score_folds(model, table.iloc[:, :-1], table.iloc[:, -1], "accuracy")
            accuracies += means
            n_leaves += np.mean(sizes)
        return np.mean(accuracies), n_leaves

    accuracy, leaves = evaluate_method("pruned")
    id3_accuracy, id3_leaves = evaluate_method("id3")
    assert id3_accuracy == pytest.approx(0.937, abs=0.005)
    assert id3_leaves == pytest.approx(403, abs=1)
    assert accuracy >= max(id3_accuracy, 0.937)
    assert leaves <= 0.4 * 403


def generate_imbalanced_table(seed, n_rows=3000):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(0, 100, (n_rows, 4)), columns=["recency", "age", "visits", "fee"])
    return X, rng.random(n_rows) < np.where(X["recency"] < 20, 0.35, 0.03)


def test_decision_threshold_predicts_class_that_is_never_majority():
    X, y = generate_imbalanced_table(0)
    assert (RoughSetTree().fit(X, y).predict(X) == (X["recency"] < 20)).mean() > 0.98
    assert not RoughSetTree(miss_cost=1).fit(X, y).predict(X).any()
    assert RoughSetTree(miss_cost=100).fit(X, y).predict(X).all()
    classes = np.where(y, "rare", np.where(X["age"] < 50, "young", "old"))
    assert "rare" not in RoughSetTree().fit(X, classes).predict(X)
    is_positive = RoughSetTree(positive="rare").fit(X, classes).predict(X) == "rare"
    assert (is_positive == (X["recency"] < 20)).mean() > 0.98


def test_probability_of_small_pure_leaf_is_shrunk():
    X, y = generate_imbalanced_table(1)
    X["plan"] = ["trial"] * 8 + ["basic"] * (len(X) - 8)
    y[:8] = True
    X.loc[:7, "recency"] = 90
    assert 0.3 < RoughSetTree().fit(X, y).predict_proba(X[:1])[0, 1] < 0.8


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("seed", range(4))
def test_fit_is_invariant_to_row_order_column_order_and_class_names(seed, n_classes):
    rng = np.random.default_rng(seed)
    y = np.arange(300) % n_classes
    X = pd.DataFrame(
        {"a": y + rng.integers(0, 4, 300), "b": (y + rng.integers(0, 3, 300)).astype(str)}
    )
    X["duplicate"] = X["a"]
    X["c"] = np.where(rng.random(300) < 0.1, np.nan, rng.normal(y))
    rows = rng.permutation(300)
    new = X.apply(lambda column: column.to_numpy()[rng.permutation(300)]).astype(X.dtypes)

    tree = RoughSetTree().fit(X, y)
    other = RoughSetTree().fit(X.iloc[rows, ::-1], 9 - y[rows])
    assert (tree.predict(new) == 9 - other.predict(new)).all()
    np.testing.assert_allclose(tree.predict_proba(new), other.predict_proba(new)[:, ::-1])


def test_text_is_indented_and_rules_are_merged_and_nonempty():
    X = pd.DataFrame({"fee": np.arange(400) % 40, "plan": np.repeat(["a", "b"], 200)})
    tree = RoughSetTree().fit(X, (X["fee"].between(10, 14) & (X["plan"] == "a")).rename("won"))
    assert str(tree).splitlines()[:2] == ["won", "    fee ≤ 14"]
    assert str(RoughSetTree.from_dict(tree.to_dict())) == str(tree)
    assert str(tree).count("→") == len(tree.rules_) == len(tree.rule_table()) == 4
    won = next(rule for rule in tree.rule_list_.rules if rule.prediction)
    assert [condition[:3] for condition in won.conditions] == [
        ("fee", ">", 9),
        ("fee", "<=", 14),
        ("plan", "in", ("a",)),
    ]
    missing_fee = X[:2].assign(fee=np.nan)
    assert tree.rule_table(missing_fee, [True, False])["held_out_customers"].sum() == 2


@pytest.mark.parametrize(("name", "target"), [("campaign", "Response"), ("bank_churn", "Exited")])
def test_scores_match_cart_on_customer_files(reference_directory, name, target):
    X = pd.read_csv(reference_directory / "customer_files" / f"{name}.csv")
    trial = Trial(X.drop(columns=target).filter(regex="^(?!ID|RowNumber|CustomerId)"), X[target], 1)
    tree = trial.validate({"tree": RoughSetTree(max_leaves=17)})
    cart = baselines(trial, 16)["CART"]
    assert (cart.scores - tree.scores)[["AUC", "F1"]].max() < 0.03
    predicted, observed = tree.calibration(3).iloc[:, 1:].to_numpy().T
    assert np.abs(predicted - observed).max() < 10
