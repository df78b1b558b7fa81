import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, precision_score, recall_score, roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict, cross_validate
from sklearn.tree import DecisionTreeClassifier

from seglib import PointsClassifier, RoughSetTree, RuleSetClassifier
from seglib.methods.rules.baselines import _fit_trees, baselines
from seglib.methods.rules.leakage import find_leaks
from seglib.methods.rules.trust import Trial, comparison


def make_customers(n=1000, seed=0, rates=(0.03, 0.35)):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"recency": rng.integers(100, size=n), "age": rng.integers(18, 80, n), "fee": rng.random(n)}
    )
    return X, pd.Series(
        rng.random(n) < np.where(X.recency < 20, rates[1], rates[0]), name="Churned"
    )


@pytest.mark.parametrize("max_conditions", [0, 7, 200])
def test_truncated_baseline_trees_equal_separately_fitted_trees(max_conditions):
    X, y = (table.to_numpy() for table in make_customers())
    for prediction in _fit_trees(max_conditions, X, y, X, seed=0):
        n_splits, class_weight = prediction.setting
        expected = DecisionTreeClassifier(
            criterion="entropy",
            max_leaf_nodes=n_splits + 1,
            min_samples_leaf=20,
            class_weight=class_weight,
            random_state=0,
        ).fit(X, y)
        np.testing.assert_allclose(prediction.probabilities, expected.predict_proba(X))
        assert prediction.n_conditions == expected.get_n_leaves() - 1


def test_scores_match_scikit_learn_on_the_same_folds():
    trial = Trial(*make_customers(rates=(0.2, 0.8)), True)
    model = LogisticRegression()
    held_out = trial.validate({"logistic": model})
    folds = PredefinedSplit(trial.folds)
    expected = cross_validate(model, trial.X, trial.y, cv=folds, scoring=["roc_auc", "f1"])
    assert held_out.by_fold.AUC.tolist() == pytest.approx(expected["test_roc_auc"])
    assert held_out.by_fold.F1.tolist() == pytest.approx(expected["test_f1"])
    probabilities = cross_val_predict(model, trial.X, trial.y, cv=folds, method="predict_proba")[
        :, 1
    ]
    assert held_out.gains()[10] == pytest.approx(
        100 * trial.y.iloc[np.argsort(-probabilities)[:100]].sum() / trial.y.sum()
    )
    bands = held_out.calibration()
    assert bands.customers @ bands["observed, %"] == pytest.approx(100 * trial.y.sum())
    assert bands.customers @ bands["predicted, %"] == pytest.approx(100 * probabilities.sum())


def test_multiclass_scores_are_macro_averages():
    X, _ = make_customers()
    y = pd.Series(np.digitize(X.recency + X.age, [70, 120]), name="tier")
    trial = Trial(X, y)
    tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    held_out = trial.validate({"tree": tree})
    test = trial.folds == 0
    tree.fit(trial.X[~test], trial.y[~test])
    auc = roc_auc_score(trial.y[test], tree.predict_proba(trial.X[test]), multi_class="ovr")
    f1 = f1_score(trial.y[test], tree.predict(trial.X[test]), average="macro")
    assert held_out.by_fold.loc[0, ["AUC", "F1"]].tolist() == pytest.approx([auc, f1])
    assert held_out.beats_chance and comparison(baselines(trial)).F1["logistic regression"] > 0.9


def test_select_best_has_no_selection_bias():
    trial = Trial(*make_customers(400, rates=(0.4, 0.4)), True)
    overfitted = {str(fold): trial.create_result() for fold in range(5)}
    for fold, result in enumerate(overfitted.values()):
        # Each candidate is perfect on one fold and uninformative on the others.
        result.probabilities[trial.folds == fold] = np.eye(2)[trial.labels[trial.folds == fold]]
    assert comparison(overfitted).AUC.tolist() == pytest.approx([0.6] * 5)
    assert trial.select_best(overfitted).scores.AUC == 0.5


def test_noise_is_rarely_significant_for_an_overfitting_learner():
    trials = (Trial(*make_customers(200, seed, (0.4, 0.4)), True) for seed in range(20))
    assert (
        sum(
            trial.validate({"tree": DecisionTreeClassifier(random_state=0)}).beats_chance
            for trial in trials
        )
        <= 1
    )


def test_trial_is_invariant_to_order_and_class_names():
    X, y = make_customers(2500, rates=(0.2, 0.7))
    X["plan"] = np.array(["a", "b", None])[X.age % 3]
    order = np.random.default_rng(1).permutation(len(X))
    same = (
        (X, y, True),
        (X.iloc[order, ::-1], y.iloc[order].map({True: "gone", False: "here"}), "gone"),
    )
    results = []
    for trial in (Trial(*arguments, max_rows=100) for arguments in same):
        assert len(trial.y) < len(y)
        proposed = trial.validate({"rules": RuleSetClassifier(4), "points": PointsClassifier(4)})
        results.append(
            (
                comparison({"ours": proposed, **baselines(trial)}),
                trial.fit(PointsClassifier()).points(X),
            )
        )
    pd.testing.assert_frame_equal(results[0][0], results[1][0])
    assert np.array_equal(results[0][1], results[1][1])


def test_trial_rejects_positive_class_of_one_row():
    with pytest.raises(ValueError, match="Only one customer has"):
        Trial(make_customers(21)[0], pd.Series([*"ab" * 10, "c"]), "c")


def test_a_sample_grows_to_hold_a_rare_class():
    trial = Trial(*make_customers(100_000, rates=(0.005, 0.03)), True)
    assert trial.y.sum() == pytest.approx(500, abs=1) and "sample" in str(trial)


def test_find_leaks_uses_r2_and_column_names():
    X, y = make_customers()
    rng = np.random.default_rng(0)
    leaking = {
        "old_score": y + rng.normal(0, 0.1, len(y)),
        "closed_on": np.where(y, rng.random(len(y)), np.nan),
        "state": np.where(y ^ (rng.random(len(y)) < 0.003), "closed", "open"),
        "ChurnRisk": rng.random(len(y)),
    }
    unrelated = {"code": [f"c{i}" for i in range(len(y))], "blank": np.nan, "church": 1}
    X = X.assign(**leaking, **unrelated)
    assert list(find_leaks(X, y)) == list(leaking)
    assert list(find_leaks(X, y.rename("customer_status"), listed=["state"])) == [
        "old_score",
        "closed_on",
    ]
    assert list(
        find_leaks(
            X[["fee", "age"]].set_axis(["流失概率", "是否漫游"], axis=1), y.rename("是否流失")
        )
    ) == ["流失概率"]
    with pytest.raises(ValueError, match=r"Every column.*`columns`"):
        Trial(X[list(leaking)], y)


@pytest.mark.parametrize("miss_cost", [None, 5])
def test_every_baseline_finds_a_rare_class(miss_cost):
    X, y = make_customers(3000)
    compared = comparison(baselines(Trial(X, y, True), miss_cost=miss_cost))
    assert len(compared) == 4 and (f1_score(y, X.recency < 20) - 0.06 < compared.F1).all()


def test_baselines_handle_high_cardinality_and_wide_tables():
    X, y = make_customers(3500)
    X["town"] = [f"t{i % 3000}" for i in range(len(X))]
    tracemalloc.start()
    baselines(Trial(X, y, True))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    X, y = make_customers(600, rates=(0.05, 0.7))
    wide = pd.concat(
        [X, pd.DataFrame(np.random.default_rng(1).random((600, 150))).add_prefix("a")], axis=1
    )
    trial = Trial(wide, y, True)
    assert comparison(baselines(trial)).AUC.min() > 0.65
    assert trial.fit(PointsClassifier()).columns_used == ["recency"]


def test_column_selection_on_noise_is_not_significant():
    rng = np.random.default_rng(0)
    trial = Trial(
        pd.DataFrame(rng.integers(2, size=(200, 600))).add_prefix("a"),
        pd.Series(rng.random(200) < 0.5),
        True,
    )
    assert not trial.validate({"logistic": LogisticRegression()}).beats_chance


def test_small_group_is_significant_despite_offsets_between_folds():
    trial = Trial(*make_customers(900, rates=(0.6, 0.8)), True)
    result = trial.create_result()
    rest = (
        pd.Series(trial.labels == trial.scored_classes[0])
        .groupby(trial.folds)
        .transform(lambda labels: 0.5 - labels.mean() / 100)
    )
    result.probabilities[:, trial.scored_classes[0]] = np.where(
        trial.X.recency < 10, 0.8, rest + trial.folds / 1000
    )
    assert result.beats_chance


@pytest.mark.parametrize("n_positive", [2, 3])
def test_very_rare_positive_class_is_in_every_fold(n_positive):
    X, _ = make_customers(9000)
    y = pd.Series(
        np.where(X.index < n_positive, "gold", np.where(X.age < 50, "tin", "lead")), name="tier"
    )
    trial = Trial(X.drop(columns="age"), y, "gold", max_rows=50)
    assert set(trial.folds[trial.y == "gold"]) == set(trial.folds) == {0, 1}
    assert f"Only {n_positive} customers" in trial.get_warnings()[0]


@pytest.mark.parametrize("n_rows", [200, 3000])
def test_partial_leaks_are_excluded_and_reported(n_rows):
    X, y = make_customers(n_rows, rates=(0.15, 0.5))
    rng = np.random.default_rng(1)
    is_recorded = y & (y.cumsum() % 4 > 0)
    reasons = pd.Series(rng.choice(["price", "moved", "service"], n_rows))
    leaking = {
        "exit_reason": reasons.where(is_recorded),
        "exit_note": reasons.where(y & (y.cumsum() % 5 < 2)),
        "survey": reasons.where(is_recorded, "none"),
        "refund": np.where(is_recorded, rng.random(n_rows), 0),
        "letter_sent": is_recorded | (X.index % 1000 == 999),
        "state": reasons.mask(is_recorded, "closed"),
        "device": reasons.mask(is_recorded),
        "next_renewal": X.age.where(~y & (rng.random(n_rows) < 0.7)),
    }
    true_features = {
        "complained": rng.random(n_rows) < np.where(y, 0.6, 0.03),
        "long_contract": ~y & (rng.random(n_rows) < 0.4),
        "income": X.fee.mask(rng.random(n_rows) < np.where(y, 0.6, 0.1)),
        "sparse": X.fee.where(y & (y.cumsum() < 4)),
    }
    X = X.assign(**leaking, **true_features)
    trial = Trial(X, y, True)
    assert list(trial.leaks) == list(leaking)
    assert "exit_reason" in trial.get_warnings()[0]
    assert "exit_reason" in Trial(X, y, True, listed=["exit_reason"]).X


@pytest.mark.parametrize("n_copies", [2, 3, 12])
def test_duplicated_noise_is_rarely_significant(n_copies):
    n_significant = 0
    for seed in range(20):
        X, y = make_customers(150, seed, (0.3, 0.3))
        rows = X.index.repeat(n_copies)
        trial = Trial(X.loc[rows], y[rows], True)
        assert not trial.leaks
        assert (pd.Series(trial.folds).groupby(trial.X.index).nunique() == 1).all()
        tree = DecisionTreeClassifier(random_state=0)
        n_significant += trial.validate({"tree": tree}).beats_chance
    assert n_significant <= 1


def test_equal_rows_of_a_low_cardinality_table_are_spread_over_the_folds():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"town": np.arange(600) % 30})
    y = pd.Series(rng.random(600) < rng.choice([0.1, 0.7], 30)[X.town])
    trial = Trial(X, y, True)
    assert trial.design_effect == 1
    assert trial.validate({"tree": DecisionTreeClassifier()}).scores.AUC > 0.7


@pytest.mark.parametrize(
    "model", [PointsClassifier(), RuleSetClassifier(4), RoughSetTree()], ids=repr
)
@pytest.mark.parametrize("n_churners", [185, 192, 200])
def test_adjusted_scores_are_those_of_the_final_threshold(model, n_churners):
    """F1 is nearly equal with and without plan b, so the folds disagree on flagging it."""
    sizes = np.array([400, 700, 900])
    X = pd.DataFrame({"plan": np.repeat(["a", "b", "c"], sizes)})
    y = X.groupby("plan").cumcount() < np.repeat([240, n_churners, 45], sizes)
    trial = Trial(X, y, True)
    fitted = trial.fit(model)
    held_out = trial.validate({"model": model}).adjust_to_model(fitted)

    predicted = fitted.predict(X)
    assert held_out.flagged_fraction == predicted.mean()
    assert held_out.scores.precision == pytest.approx(precision_score(y, predicted), abs=0.03)
    assert held_out.scores.recall == pytest.approx(recall_score(y, predicted), abs=0.04)


def test_adjusted_scores_remove_the_optimism_of_an_overfitted_model():
    tree = DecisionTreeClassifier(min_samples_leaf=3, random_state=0)
    X_new, y_new = make_customers(20_000, seed=99, rates=(0.15, 0.6))
    errors = []
    for seed in range(10):
        trial = Trial(*make_customers(600, seed, (0.15, 0.6)), True)
        fitted = trial.fit(tree)
        scores = trial.validate({"tree": tree}).adjust_to_model(fitted).scores
        predicted = fitted.predict(X_new[fitted.feature_names_in_])
        errors.append(scores.precision - precision_score(y_new, predicted))
    assert abs(np.mean(errors)) < 0.04
