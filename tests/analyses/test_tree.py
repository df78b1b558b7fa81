import re

import numpy as np
import pandas as pd
import pytest

from seglib import fit_decision_tree


@pytest.fixture
def bits():
    return pd.DataFrame(np.random.default_rng(0).integers(0, 2, (600, 5)), columns=list("abcde"))


def test_rare_class_is_found_and_counts_match_the_customers_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"recency": rng.integers(0, 100, 2000), "age": rng.integers(18, 80, 2000)})
    table["Response"] = (rng.random(2000) < np.where(table.recency < 20, 0.35, 0.03)).astype(int)
    result = fit_decision_tree(table, target="Response", valuable_label=1)

    customers = result.customers
    rules = result.tables["rules"]
    assert (customers.prediction == (table.recency < 20)).mean() > 0.98
    assert rules.customers.to_dict() == customers.rule.value_counts().to_dict()
    assert result.headline.startswith(f"{customers.prediction.sum()} of 2,000")
    assert f"All {len(rules)} rules" in result.format_summary()
    assert (rules.action != "Standard service.").tolist() == (rules.prediction == 1).tolist()


def read_saved_files(result, directory):
    result.save(directory)
    report = (directory / "README.md").read_text("utf-8").replace("\\", "")
    return report, pd.read_csv(directory / "customers.csv")


def test_report_counts_are_found_in_the_csv_files(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, 2, (6000, 5)), columns=list("abcde"))
    probability = np.where(table.sum(axis=1) >= 3, 0.95, 0.02)
    table["Response"] = (rng.random(6000) < probability).astype(int)
    result = fit_decision_tree(table, target="Response")
    report, saved = read_saved_files(result, tmp_path)
    assert saved.observed.tolist() == table.Response.tolist()

    flagged = saved[saved.prediction == 1]
    assert f"{len(flagged):,} of {len(saved):,} customers are flagged" in report
    assert f"About {flagged.probability.sum():,.0f} of them" in report
    assert f"All {saved.rule.nunique()} rules" in report
    assert f"Smaller ones have {(~flagged.rule.isin(result.key_table.rule)).sum():,} more" in report
    for rule in pd.read_csv(tmp_path / "tables/rules.csv").itertuples():
        members = saved[saved.rule == rule.rule]
        assert rule.customers == len(members)
        if rule.rule in result.key_table.rule.tolist():
            assert f"| {len(members):,} | {100 * members.probability.mean():.0f} |" in report


def test_class_counts_in_the_report_are_found_in_the_csv_file(bits, tmp_path):
    result = fit_decision_tree(bits.assign(value=1 + bits.a + bits.b))
    report, saved = read_saved_files(result, tmp_path)
    assert f"{saved.rule.nunique()} rules classify {len(saved)} customers" in report
    for label, count in saved.prediction.value_counts().items():
        percent = 100 * (saved.observed == label).mean()
        assert re.search(rf"\| {label} \| {count} \| .* \| {percent:.0f} \|\n", report)


def test_no_class_is_valuable_by_default(bits):
    table = bits.assign(value=1 + bits.a + bits.b)
    result = fit_decision_tree(table)
    assert result.customers.prediction.tolist() == table.value.tolist()
    assert "action" not in result.tables["rules"]
    assert "is 100%" in result.format_summary()

    rules = fit_decision_tree(table, valuable_label="3").tables["rules"]
    assert rules.prediction[rules.action.str.startswith("Give")].tolist() == [3]


def test_noise_gives_no_model_and_a_leak_is_excluded(bits):
    value = np.random.default_rng(1).choice(["high", "low"], 600)
    table = bits.assign(value=value, grade=np.where(value == "high", "gold", "tin"))
    result = fit_decision_tree(table, valuable_label="high")
    assert result.headline == "No rule predicts value"
    assert "grade" in result.warnings[0]
    assert result.model is None


def test_perfect_scores_cause_a_leakage_warning(bits):
    result = fit_decision_tree(bits.assign(value=bits.a & bits.b))
    assert "recorded after the outcome" in result.format_summary()


def test_summary_recommends_probabilities_if_accuracy_is_no_better_than_the_majority(bits):
    draws = np.random.default_rng(1).random(600)
    value = np.select([draws < 0.02 + 0.28 * bits.a, draws > 0.95], ["gold", "silver"], "tin")
    assert "use the probabilities" in fit_decision_tree(bits.assign(value=value)).format_summary()


def test_baselines_predict_the_other_classes_when_one_of_three_is_positive(bits):
    result = fit_decision_tree(bits.assign(value=1 + bits.a + bits.b), valuable_label="3")
    assert result.tables["comparison"].accuracy["CART"] == 1
