"""`segment_customers` and `predict_churn` on transactions."""

import numpy as np
import pandas as pd
import pytest

from seglib import Model, predict_churn, segment_customers
from tests.methods.forecast.logs import create_log, simulate_pareto_nbd


@pytest.fixture(scope="module")
def log():
    return simulate_pareto_nbd()


@pytest.fixture(scope="module")
def result(log):
    return segment_customers(log)


def create_homogeneous_log(n_customers, n_purchases):
    rng = np.random.default_rng(0)
    customers = rng.integers(n_customers, size=n_purchases)
    return create_log(customers, rng.uniform(0, 300, n_purchases), rng.uniform(20, 99, n_purchases))


def test_segments_are_ranges_of_expected_spend_with_names_without_numbers(result):
    customers = result.customers
    edges = [0, *result.estimator.thresholds_, np.inf]
    expected = pd.cut(customers["expected spend"], edges, right=False, labels=False) + 1
    assert customers["segment"].tolist() == expected.tolist()
    assert not customers["segment name"].str.contains(r"\d").any()
    assert f"{edges[-2]:,g} or more" in result.segments["traits"][5]
    assert result.tables["migration"].sum(axis=None) == len(customers)
    assert f"contained {result.metrics['interval_coverage']:.0%}" in result.format_summary()


def test_thresholds_set_the_segments_and_do_not_change_the_forecast(log, result):
    customers = segment_customers(log, thresholds=[50, 1e9]).customers
    assert customers["expected spend"].equals(result.customers["expected spend"])
    assert customers["segment"].equals(1 + (customers["expected spend"] >= 50))


def test_horizon_is_a_third_of_the_period_and_at_most_a_year(log, result):
    assert result.estimator.model_.horizon == result.dataset.transactions.n_days // 3
    assert "in the 365 days" in segment_customers(simulate_pareto_nbd(n_days=4000)).format_summary()
    total = segment_customers(log, horizon=30).metrics["expected_total"]
    assert 0.1 < total / result.metrics["expected_total"] < 0.25


def test_as_of_equals_the_truncated_log(log):
    expected = segment_customers(log[log["date"] <= "2024-03-01"]).customers
    actual = segment_customers(log, as_of=pd.Timestamp("2024-03-01")).customers
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"as_of": "2001-01-01"}, "before the first transaction"),
        ({"as_of": "March"}, "a date such as"),
        ({"thresholds": [9, 1]}, "strictly increasing"),
        ({"horizon": 30, "columns": ["spend"]}, "`horizon` applies only to a forecast"),
    ],
)
def test_invalid_option_is_rejected(log, options, message):
    with pytest.raises(ValueError, match=message):
        segment_customers(log, **options)


def test_log_without_amounts_gets_a_forecast_of_purchases(log, tmp_path):
    log = log.drop(columns="amount")
    result = segment_customers(log)
    assert {"expected purchases", "purchases low", "purchases high"} < set(result.customers)
    assert not result.customers.columns.str.contains("spend").any()
    predictions = Model.load(result.save(tmp_path) / "model.json").predict(log)
    pd.testing.assert_frame_equal(predictions.drop(columns="note"), result.customers)


def test_identical_customers_get_a_forecast_and_no_advice():
    result = segment_customers(create_homogeneous_log(500, 2000))
    assert "segments did not differ" in result.format_summary()
    assert (result.segments["action"] == "").all()
    assert "action" not in result.tables["status"]
    assert result.metrics["expected_total"] == pytest.approx(2000 * 59.5 / 3, rel=0.1)


def test_identical_customers_beside_a_few_large_ones_get_no_advice():
    large = create_homogeneous_log(20, 600).assign(customer=lambda log: "large" + log["customer"])
    result = segment_customers(pd.concat([create_homogeneous_log(700, 1500), large]))
    assert "did not differ" in result.format_summary()
    assert (result.segments["action"][[1, 2, 3]] == "").all()
    assert result.segments["action"][5]


def test_scoring_detects_a_change_of_currency(log, result):
    with pytest.raises(ValueError, match="'amount' has shifted"):
        result.model.predict(log.assign(amount=100 * log["amount"]))


def test_churn_without_a_churn_column_ranks_by_value_at_risk(log, result):
    churn = predict_churn(log, budget=50)
    pd.testing.assert_frame_equal(churn.customers, result.customers)
    calls = churn.call_list
    candidates = result.customers.query("status != 'lapsed'")
    assert calls["value at risk"].tolist() == candidates["value at risk"].nlargest(50).tolist()
    assert churn.model.build_call_list(log, budget=50)["customer"].equals(calls["customer"])
    assert set(predict_churn(log).call_list["status"]) == {"at risk"}


def test_churn_on_a_customer_table_without_a_churn_column_requests_the_target(log):
    with pytest.raises(ValueError, match=r"(?s)Set `target`.*set `date_column`"):
        predict_churn(log.drop_duplicates("customer"))


def test_amounts_in_two_units_are_ambiguous(log):
    table = log.assign(**{"amount (USD)": log.amount, "amount (EUR)": 0.9 * log.amount})
    with pytest.raises(ValueError, match="amount_column"):
        segment_customers(table.drop(columns="amount"))


def test_empty_top_segment_has_no_value_and_is_not_in_the_headline(log):
    result = segment_customers(log, thresholds=[50, 1e9])
    assert result.segments.loc[3, ["customers", "total value"]].tolist() == [0, 0]
    assert f"{(result.customers.segment == 2).mean():.0%} of them" in result.headline


def test_as_of_after_the_last_transaction_gives_a_warning(log):
    assert "end before `as_of`" in segment_customers(log, as_of="2099-01-01").format_summary()


def test_stored_filter_that_matches_no_row_is_named(log):
    model = segment_customers(log.assign(currency="USD"), keep=["currency=USD"]).model
    with pytest.raises(ValueError, match="currency=USD"):
        model.predict(log.assign(currency="US$"))
