from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from seglib import FragmentEncoder, OCATClassifier
from seglib.methods.clauses import cnf
from seglib.methods.clauses.published import learn_ocat_rule, list_maxterms, split_examples

METHODS = ["exact", "ra1"]
CODES = "0100 1100 0011 1001  1010 0001 1111 0000 1000 1110"
TEXTBOOK_X = np.array([list(code) for code in CODES.split()], int)
TEXTBOOK_Y = np.arange(10) < 4


def evaluate_clause(clause, X):
    return np.any(
        [X[:, abs(literal) - 1] == (literal > 0) for literal in clause] or [np.zeros(len(X))],
        axis=0,
    )


def make_random_examples(seed, n_rows=60, n_bits=6):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, n_bits)) < rng.uniform(0.2, 0.8, n_bits)
    y = rng.random(n_rows) < 0.5
    return X.astype(int), y


def test_textbook_example_needs_three_clauses():
    exact = OCATClassifier("exact", accept_label=True).fit(TEXTBOOK_X, TEXTBOOK_Y)
    assert exact.n_rejected_.tolist() == [3, 2, 1]
    heuristic = OCATClassifier(accept_label=True, alpha=0.5, n_restarts=20, random_state=0).fit(
        TEXTBOOK_X, TEXTBOOK_Y
    )
    assert len(heuristic.clauses_) == 3
    for model in (exact, heuristic):
        assert np.array_equal(model.predict(TEXTBOOK_X), TEXTBOOK_Y)
    rejected = list_maxterms([(2, 4), (-2, -3), (1, 3, -4)], 4)
    assert np.array_equal(np.isin(TEXTBOOK_X @ [8, 4, 2, 1], rejected), ~TEXTBOOK_Y)


def test_learn_ocat_rule_stops_if_clauses_keep_rejecting_nothing():
    examples = split_examples(TEXTBOOK_X, TEXTBOOK_Y, "accept")
    assert learn_ocat_rule(*examples, lambda *_: (1, -1)) == []


@pytest.mark.parametrize(("alpha", "expected"), [(0.2, []), (0.25, [(1,)])])
def test_published_ra1_leaves_the_rule_incomplete_without_candidates(alpha, expected):
    # Two bits give four literals, so the top fraction is empty below an alpha of 1/4.
    model = OCATClassifier(alpha=alpha, complete_rule=False)
    assert model.fit([[1, 0], [1, 1], [0, 0]], [1, 1, 0]).clauses_ == expected


@pytest.mark.parametrize("accept_label", [False, True])
def test_predict_proba_equals_class_frequencies_by_deciding_clause(accept_label):
    X, y = make_random_examples(0, 300, 4)
    model = OCATClassifier(accept_label=accept_label).fit(X, y)
    groups = pd.Series(y).groupby(model.deciding_clause(X))
    expected = (groups.transform("sum") + model.predict(X)) / (groups.transform("size") + 1)
    assert model.predict_proba(X)[:, 1] == pytest.approx(expected.to_numpy())


@pytest.mark.parametrize("seed", range(15))
def test_exact_clauses_match_exhaustive_search(seed):
    X, y = make_random_examples(seed)
    model = OCATClassifier("exact", shared_codes="accept", accept_label=True).fit(X, y)
    clauses = [
        [sign * bit for bit, sign in enumerate(signs, 1) if sign]
        for signs in product([-1, 0, 1], repeat=6)
    ]
    rejects = np.array([~evaluate_clause(clause, X) for clause in clauses])
    rejects = rejects[~rejects[:, y].any(axis=1)]
    remaining = ~y
    for clause, n_rejected in zip(model.clauses_, model.n_rejected_, strict=True):
        assert evaluate_clause(clause, X[y]).all()
        assert (
            (remaining & ~evaluate_clause(clause, X)).sum()
            == n_rejected
            == (rejects & remaining).sum(axis=1).max()
            > 0
        )
        remaining &= evaluate_clause(clause, X)
    assert not (rejects & remaining).any()
    assert remaining.sum() == model.n_conflicts_


def test_ra1_selects_literal_with_highest_pos_neg_ratio():
    # A1 scores 3 / 1, A2 scores 1 (NEG is 0), ¬A2 scores 3 / 2 and ¬A1 scores 1 / 1.
    X = [[1, 0, 0]] * 3 + [[0, 1, 0], [0, 0, 1], [1, 0, 1]]
    y = [1, 1, 1, 1, 0, 0]
    assert OCATClassifier(alpha=0.01).fit(X, y).clauses_ == [(-3,)]  # but ¬A3 scores 4 (NEG is 0)
    assert OCATClassifier(alpha=0.01).fit(np.array(X)[:5, :2], y[:5]).clauses_ == [(1, 2)]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("policy", ["majority", "accept", "reject"])
@pytest.mark.parametrize("seed", range(4))
def test_shared_codes_follow_the_policy_and_are_counted(method, policy, seed):
    X, y = make_random_examples(seed, 300, 3 + seed)
    model = OCATClassifier(
        method, shared_codes=policy, accept_label=True, alpha=1, random_state=0
    ).fit(X, y)
    positive_rate = pd.Series(y).groupby(X @ 2 ** np.arange(X.shape[1])).transform("mean")
    expected = {
        "majority": positive_rate >= 0.5,
        "accept": positive_rate > 0,
        "reject": positive_rate == 1,
    }[policy]
    assert np.array_equal(model.predict(X), expected)
    assert np.array_equal(model.deciding_clause(X) < 0, expected)
    assert model.n_conflicts_ == (expected != y).sum()
    assert model.n_shared_rows_ == positive_rate.between(0, 1, "neither").sum()
    assert (model.n_rejected_ > 0).all()


@pytest.mark.parametrize(
    "labels", [(0, 1), ("no", "yes"), ("否", "是"), (False, True), ("stayed", "left")]
)
def test_rule_is_invariant_to_label_encoding(labels):
    X, _ = make_random_examples(0)
    y = np.arange(60) % 2
    integer_model, labeled_model = (
        OCATClassifier(random_state=0).fit(X, target)
        for target in (y, pd.Series(np.array(labels)[y]))
    )
    assert labeled_model.clauses_ == integer_model.clauses_
    assert np.array_equal(labeled_model.predict(X), np.array(labels)[integer_model.predict(X)])


def test_ra1_evaluates_and_stores_fewer_states_than_exact_search():
    X = np.random.default_rng(0).integers(2, size=(400, 13))
    y = np.arange(400) < 300
    exact, heuristic = (
        OCATClassifier(method, n_restarts=1, random_state=0).fit(X, y) for method in METHODS
    )
    assert exact.n_states_ > 5 * heuristic.n_states_
    assert exact.peak_states_ > 5 * heuristic.peak_states_
    with pytest.raises(ValueError, match="max_states=1,000"):
        OCATClassifier("exact", max_states=1000).fit(X, y)


@pytest.mark.parametrize("method", METHODS)
def test_fit_rejects_too_many_code_pairs(method):
    X = np.random.default_rng(0).random((130_000, 40)) < 0.5
    with pytest.raises(ValueError, match="4,000,000,000 pairs"):
        OCATClassifier(method).fit(X, X[:, 0])


def test_clause_intervals_match_rejected_rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"fee": rng.lognormal(size=900), "calls": rng.poisson(2, 900), "age": rng.random(900)}
    )
    encoder = FragmentEncoder(n_fragments=7).fit(frame)
    X = encoder.transform(frame)
    model = OCATClassifier(random_state=0).fit(X, rng.random(900) < 0.4)
    assert len(model.clause_table(encoder)) == len(model.clauses_) >= 30
    for index, clause in enumerate(model.clauses_):
        in_intervals = np.ones(len(frame), bool)
        for column, _, text in model.clause_intervals(index, encoder).to_numpy():
            ends = np.array(
                [part[1:-1].replace("∞", "inf").split(", ") for part in text.split(" or ")], float
            )
            in_intervals &= np.any(
                [frame[column].between(*pair, inclusive="left") for pair in ends], axis=0
            )
        assert np.array_equal(in_intervals, ~evaluate_clause(clause, X))


def test_empty_rule_and_empty_clause_are_formatted():
    X = [[0], [0], [0]]
    y = [0, 0, 1]
    encoder = FragmentEncoder().fit(X)
    accept_all, reject_all = (
        OCATClassifier(shared_codes=policy).fit(X, y) for policy in ("accept", "reject")
    )
    assert accept_all.rule_text() == "true"
    assert accept_all.clause_table(encoder).empty
    assert len(accept_all.principal_cnf()) == 0
    assert reject_all.rule_text() == "(false)"
    assert reject_all.clause_table(encoder).rejects_when[0] == "always"
    assert accept_all.similarity(reject_all) == (0, 0, 0, True)


def test_implication_matches_the_paper():
    names = [f"A{i}" for i in range(1, 14)]
    assert (
        cnf.tabulate_clauses([(-1, 3, 5, 6, -9, 12)], names).implication[0]
        == "A1 ∧ ¬A3 ∧ ¬A5 ∧ ¬A6 ∧ A9 ⇒ A12"
    )


def test_truth_tables_and_similarity_equal_enumeration():
    all_codes = np.array(list(product([0, 1], repeat=6)))
    a, b = (
        OCATClassifier(accept_label=True, random_state=0).fit(*make_random_examples(seed))
        for seed in (1, 2)
    )
    first, second = (
        np.all([evaluate_clause(clause, all_codes) for clause in model.clauses_], axis=0)
        for model in (a, b)
    )
    assert np.array_equal(a.truth_table(), first)
    assert np.array_equal(a.principal_cnf(), all_codes[~first])
    expected_agreement = (first[:, None] == second).mean()
    jaccard = (~first & ~second).sum() / (~first | ~second).sum()
    assert a.similarity(b) == pytest.approx(
        ((first == second).mean(), expected_agreement, jaccard, True)
    )


def test_sampled_similarity_approximates_closed_form_for_sixty_bits():
    # The rules use disjoint bits, so they are independent. Each accepts (7/8)^10 of all codes.
    a, b = ([(i, -i - 1, i + 2) for i in range(start, start + 30, 3)] for start in (1, 31))
    positive_rate = (7 / 8) ** 10
    result = cnf.compute_similarity(a, b)
    assert not result.exact
    assert result[:2] == pytest.approx([positive_rate**2 + (1 - positive_rate) ** 2] * 2, abs=0.002)
    with pytest.raises(ValueError, match="limit is 20"):
        list_maxterms(a, 60)


def test_pipeline_supports_grid_search_on_raw_table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"plan": rng.choice(["a", "b", None], 300), "months": rng.integers(4, size=300)}
    )
    churned = np.where(frame.plan.isna() & (frame.months > 1), "yes", "no")
    pipeline = make_pipeline(FragmentEncoder(), OCATClassifier(random_state=0))
    search = GridSearchCV(pipeline, {"ocatclassifier__method": METHODS}, cv=2)
    assert search.fit(frame, churned).best_score_ == 1


def test_invalid_input_error_names_the_column_or_parameter():
    with pytest.raises(ValueError, match=r"'churn' has one class.*'no'"):
        OCATClassifier().fit([[0], [1]], pd.Series(["no", "no"], name="churn"))
    with pytest.raises(ValueError, match=r"'churn' is .*NaN"):
        OCATClassifier().fit([[0], [1]], pd.Series(["no", None], name="churn"))
    with pytest.raises(ValueError, match="'fee' holds 2"):
        OCATClassifier().fit(pd.DataFrame({"fee": [0, 2]}), [0, 1])
    for parameters in [{"alpha": 30}, {"accept_label": "no"}, {"shared_codes": "drop"}]:
        with pytest.raises(ValueError, match=next(iter(parameters))):
            OCATClassifier(**parameters).fit([[0], [1]], [0, 1])


# The checks pass real numbers, which without `binarize` raise ValueError.
@parametrize_with_checks([OCATClassifier(method, binarize=0.0) for method in METHODS])
def test_estimator_checks(estimator, check):
    check(estimator)
