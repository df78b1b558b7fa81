import re
from codecs import BOM_UTF8

import numpy as np
import pandas as pd
import pytest

from seglib import call_list, fit_decision_tree, predict_churn
from seglib.data.simulate import monthly_fees
from seglib.report.csv import to_csv
from seglib.run.cli import main


def make_customers(n_rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"customer": [f"c{index}" for index in range(n_rows)]})
    table["recency"] = rng.integers(100, size=n_rows)
    table["support"] = rng.integers(5, size=n_rows)
    probability = 0.03 + 0.4 * (table.recency < 20) + 0.3 * (table.support == 4)
    table["churn"] = (rng.random(n_rows) < probability).astype(int)
    return table.assign(fee=rng.integers(10, 100, n_rows))


@pytest.fixture
def customers():
    return make_customers(800, seed=0)


def read_report_text(directory):
    return (directory / "README.md").read_text("utf-8").replace("\\", "")


@pytest.mark.parametrize(
    ("model", "budget", "value_column"),
    [("rules", None, None), ("points", 150, None), ("points", None, "fee"), ("points", 60, "fee")],
)
def test_report_counts_are_found_in_the_csv_files(customers, model, budget, value_column, tmp_path):
    customers.loc[:49, "churn"] = None
    result = predict_churn(customers, model=model, budget=budget, value_column=value_column)
    report = read_report_text(result.save(tmp_path))
    saved = pd.read_csv(tmp_path / "customers.csv")
    calls = pd.read_csv(tmp_path / "call_list.csv")
    pd.testing.assert_series_equal(saved.observed, customers.churn, check_names=False)
    assert ("points" in saved) == (model == "points")

    saved["loss"] = saved.probability * (customers.fee if value_column else 1)
    active = saved[saved.observed != 1].sort_values(["loss", "customer"], ascending=[False, True])
    flagged = active[active.prediction == 1]
    expected = active.head(budget) if budget else flagged
    assert calls.customer.tolist() == expected.customer.tolist()
    assert calls.position.tolist() == list(range(1, len(calls) + 1))
    cumulative = expected.probability.cumsum()
    np.testing.assert_allclose(calls["cumulative expected churners"], cumulative, rtol=1e-4)

    assert f"{len(saved)} customers" in report
    assert f"Call {len(calls)} of {len(active)} active customers" in report
    assert f"to reach about {expected.probability.sum():.0f} churners" in report
    assert f"would reach about {len(calls) * active.probability.mean():.0f} churners" in report
    reason = expected.reasons.str.split("; ").str[0].value_counts()
    assert f"For {reason.iloc[0]} of them, the main reason is that {reason.index[0]}." in report
    assert (f"flags {len(flagged)} active" in report) == bool(budget)
    assert (f"worth {expected.loss.sum():,.0f} in fee" in report) == bool(value_column)
    for size, *reached in pd.read_csv(tmp_path / "tables/budget.csv").to_numpy():
        totals = []
        for name in ["probability", "loss"][: len(reached) // 2]:
            totals += [active[name].head(size).sum(), size * active[name].mean()]
        assert reached == pytest.approx(totals, abs=0.51)
        assert "| " + " | ".join(f"{number:,}" for number in [size, *reached]) + " |" in report


def test_call_list_is_the_first_link_and_ids_are_only_in_the_customer_files(customers, tmp_path):
    customers["customer"] = "id_" + customers.customer
    predict_churn(customers).save(tmp_path)
    html = (tmp_path / "report.html").read_text("utf-8")
    assert re.search(r'<a href="([^"]*)"', html)[1] == "call_list.csv"
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    with_ids = {path.name for path in files if re.search(rb"id_c\d", path.read_bytes())}
    assert with_ids == {"customers.csv", "call_list.csv"}


def test_miscalibration_causes_a_warning():
    # The model cannot see `fee`, by which the list is ranked and on which churn depends.
    table = make_customers(4000, seed=0)
    table["fee"] = np.where(table.churn, table.fee / 2, table.fee)
    options = {"value_column": "fee", "exclude": ["fee"], "max_conditions": 4}
    assert "probably too high" in predict_churn(table, budget=200, **options).warnings[0]


def test_expected_churners_match_those_of_new_customers():
    model = predict_churn(make_customers(3000, seed=1)).model
    new = make_customers(20_000, seed=2)
    calls = model.build_call_list(new.drop(columns="churn"), budget=4000)
    observed = new.churn[new.customer.isin(calls.customer)].sum()
    assert calls["cumulative expected churners"].iloc[-1] == pytest.approx(observed, rel=0.1)


@pytest.mark.parametrize("labels", [(0, 1), ("No", "Yes"), (False, True), ("active", "churned")])
def test_scored_call_list_omits_churners_as_the_analysis_does(customers, labels):
    customers["churn"] = [labels[index] for index in customers.churn]
    result = predict_churn(customers, model="points", max_conditions=4, value_column="recency")
    assert "recency" in result.estimator.columns_used
    assert to_csv(result.model.build_call_list(customers)) == to_csv(result.call_list)
    unlabeled = result.model.build_call_list(customers.drop(columns="churn"))
    assert len(unlabeled) == (result.customers.prediction == labels[1]).sum()


@pytest.mark.parametrize("labels", [(False, True), ("no", "yes"), ("0.0", "1.0")])
def test_scored_table_may_spell_numeric_labels_differently(customers, labels):
    result = predict_churn(customers, model="points", max_conditions=4)
    customers["churn"] = [labels[index] for index in customers.churn]
    assert to_csv(result.model.build_call_list(customers)) == to_csv(result.call_list)


def test_value_that_only_half_of_the_churners_have_causes_a_warning(customers):
    is_zeroed = (customers.churn == 1) & (np.arange(len(customers)) % 2 == 0)
    customers["mrr"] = np.where(is_zeroed, 0, 10 + np.arange(len(customers)) % 37)
    result = predict_churn(customers, model="points", max_conditions=4)
    assert sum("One value of mrr" in warning for warning in result.warnings) == 1


def test_scored_table_may_spell_booleans_differently_but_not_rename_classes(customers):
    has_churned = customers.churn == 1
    needs_support = customers.pop("support") == 4
    words = {True: "Yes", False: "No"}
    table = customers.assign(churn=has_churned.map(words), help=needs_support.map(words))
    result = predict_churn(table, model="points", max_conditions=4)
    assert "help" in result.estimator.columns_used
    calls = result.model.build_call_list(customers.assign(help=needs_support))
    assert to_csv(calls) == to_csv(result.call_list)

    renamed = table.assign(churn=np.where(has_churned, "Churned", "Active"))
    with pytest.raises(ValueError, match=r"classes in training were \['No', 'Yes'\]"):
        result.model.build_call_list(renamed)


def test_value_that_is_reset_on_churn_gives_no_calibration_warning(customers):
    customers["fee"] *= 1 - customers.churn
    result = predict_churn(customers, value_column="fee", exclude=["fee"], max_conditions=4)
    assert result.warnings == []


def test_monthly_call_list_uses_the_latest_months_and_omits_absent_customers():
    rng = np.random.default_rng(0)
    fees = pd.MultiIndex.from_product([range(400), range(202401, 202407)])
    fees = fees.to_frame(index=False, name=["customer", "month"])
    fees["churn"] = (fees.customer < 100).astype(int)
    fees["fee"] = rng.lognormal(3 - fees.churn / 2, 0.3).round(2)
    recent = fees[fees.month > 202402]
    model = predict_churn(recent, value_column="fee", max_conditions=4).model

    fees.loc[fees.month <= 202402, "fee"] *= 4
    has_left = (fees.month == 202406) & (fees.customer < 10)
    with pytest.warns(UserWarning, match="omits 10 customers who have no row in the last month"):
        calls = model.build_call_list(fees[~has_left].drop(columns="churn"), budget=400)
    values = calls.set_index(calls.customer.astype(int)).value.sort_index()
    expected = recent.groupby("customer").fee.mean().iloc[10:]
    assert values.to_dict() == pytest.approx(expected.to_dict())


def test_call_list_needs_a_churn_model(customers):
    model = fit_decision_tree(customers, target="churn").model
    with pytest.raises(ValueError, match="predict_churn"):
        model.build_call_list(customers)


def test_scored_call_list_of_monthly_fees_equals_that_of_the_analysis():
    fees, _ = monthly_fees(seed=0, scale=0.005)
    fees["contact"] = "contact of " + fees.customer.astype(str)
    options = {"budget": 30, "carry_columns": ["contact"]}
    result = predict_churn(fees, target="churn", value_column="fee", max_conditions=4, **options)
    calls = result.call_list
    assert calls.contact.tolist() == [f"contact of {customer}" for customer in calls.customer]
    assert to_csv(result.model.build_call_list(fees, **options)) == to_csv(calls)


def test_score_command_writes_a_call_list_beside_unchanged_predictions(customers, tmp_path, capsys):
    result = predict_churn(customers, budget=25, value_column="fee", max_conditions=4)
    result.model.save(tmp_path / "model.json")
    customers.to_csv(tmp_path / "new.csv", index=False)
    command = ["score", str(tmp_path / "model.json"), str(tmp_path / "new.csv")]
    out = ["--out", str(tmp_path / "out.csv")]
    assert main([*command, *out, "--call-list", str(tmp_path / "calls.csv"), "--budget=25"]) == 0
    assert "Call 25 active customers" in capsys.readouterr().out
    assert (tmp_path / "calls.csv").read_bytes() == BOM_UTF8 + to_csv(result.call_list)
    expected = BOM_UTF8 + to_csv(result.model.predict(customers))
    assert (tmp_path / "out.csv").read_bytes() == expected

    for flags in [], [*out, "--budget=25"], [*out, "--call-list", out[1]]:
        assert main([*command, *flags]) == 2
        assert "--call-list" in capsys.readouterr().err


@pytest.mark.parametrize("budget", [None, 100])
@pytest.mark.parametrize("n_rows", [0, 500])
def test_external_sort_equals_the_sort_in_memory(budget, n_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(call_list, "_ROWS_PER_CHUNK", 64)
    rng = np.random.default_rng(0)
    candidates = pd.DataFrame({"id": rng.permutation(n_rows).astype(str)})
    candidates["probability"] = rng.integers(8, size=n_rows) / 8
    chunks = (candidates[start : start + 70] for start in range(0, 500, 70))
    actual = pd.concat(call_list.rank_candidates_on_disk(chunks, budget, tmp_path))
    assert to_csv(actual) == to_csv(call_list.rank_candidates(candidates, budget))


def test_leaks_are_excluded_unless_listed(customers):
    customers["old_score"] = customers.churn + customers.recency / 1000
    customers["churn_score"] = 50 * customers.churn + customers.recency
    screened = predict_churn(customers)
    assert all(word in screened.warnings[0] for word in ("old_score", "churn_score", "`columns`"))
    assert not {"old_score", "churn_score"} & set(screened.estimator.columns_used)

    listed = predict_churn(customers, columns=["recency", "old_score"])
    assert "old_score" in listed.estimator.columns_used
    assert "leak" not in listed.format_summary()


def test_noise_gives_no_model_and_no_call_list(tmp_path):
    rng = np.random.default_rng(1)
    noise = pd.DataFrame(rng.integers(2, size=(300, 30))).add_prefix("x")
    result = predict_churn(noise.assign(churn=rng.random(300) < 0.5))
    assert "no model" in result.format_summary()
    names = {path.name for path in result.save(tmp_path).rglob("*")}
    assert not {"model.json", "customers.csv", "rules.sql", "call_list.csv"} & names


def test_row_order_column_order_and_label_names_change_no_prediction(customers):
    shuffled = customers.sample(frac=1, random_state=0).iloc[:, ::-1]
    shuffled["churn"] = shuffled.churn.map({1: "gone", 0: "here"})
    expected = predict_churn(customers)
    actual = predict_churn(shuffled.reset_index(drop=True), churn_label="gone")
    for name in ("probability", "rank"):
        expected_values = expected.customers.set_index("customer")[name].to_dict()
        assert actual.customers.set_index("customer")[name].to_dict() == expected_values
    pd.testing.assert_frame_equal(actual.tables["comparison"], expected.tables["comparison"])


@pytest.mark.parametrize(
    ("model", "miss_cost", "message"),
    [
        ("points", 1000, "flagging everyone"),
        ("points", 0.001, "flagging nobody"),
        ("rules", 1000, "No rule reduces the cost"),
    ],
)
def test_extreme_miss_cost_is_named_as_the_cause(customers, model, miss_cost, message):
    assert message in predict_churn(customers, model=model, miss_cost=miss_cost).format_summary()
