import numpy as np
import pandas as pd
import pytest

from seglib.methods.forecast import evaluation
from seglib.methods.forecast.forecaster import SpendForecaster, run_backtest
from seglib.methods.forecast.spend_model import SpendModel
from tests.methods.forecast import logs
from tests.methods.forecast.logs import build_features, create_log, simulate_pareto_nbd

CUTOFFS = 0.5, 0.625, 0.75
CUSTOMER_DAYS = 3_000_000  # Of training, so that a holdout's total has a standard error of 1%


def fit_and_predict(log):
    table = build_features(log)
    forecaster = SpendForecaster().fit(table.transactions)
    return forecaster, forecaster.place(table.transactions).rename(table.ids).sort_index()


def select_first_days(transactions, n_days):
    return transactions.drop_last_days(transactions.n_days - n_days)


def check_segments_beat_rfm(backtest):
    spend = backtest["later spend"]
    r2 = evaluation.compute_segment_r2(backtest["segment"], spend)
    for _, labels in evaluation.compute_rfm_baselines(backtest).items():
        assert r2 > evaluation.compute_segment_r2(labels, spend)


def check_total(forecaster, transactions, n_days):
    """Check the total forecast from the first `n_days`, and return the scored customers."""
    horizon = forecaster.model_.horizon
    customers = forecaster.place(select_first_days(transactions, n_days))
    later = select_first_days(transactions, n_days + horizon).sum_last_days(horizon)
    later_spend = later["spend"][customers.index].sum()
    assert customers["expected spend"].sum() == pytest.approx(later_spend, rel=0.05)
    return customers


@pytest.fixture(scope="module")
def public_logs(public_directory):
    return {name: build_features(logs.load_public_log(name)) for name in logs.PUBLIC_LOGS}


def test_forecast_beats_standard_pareto_nbd_on_public_logs(public_logs):
    gains = []
    for table in public_logs.values():
        for cutoff in CUTOFFS:
            n_days = int(cutoff * table.transactions.n_days)
            horizon = n_days // 3
            transactions = select_first_days(table.transactions, n_days + horizon)
            backtest = run_backtest(transactions, horizon)
            assert evaluation.compute_interval_coverage(backtest) >= 0.75

            history = transactions.drop_last_days(horizon).summarize_purchases(horizon)
            history = history.drop(columns="days before first")
            model = SpendModel.fit_base(history, horizon, transactions.has_amounts)
            standard = model.predict(history).loc[backtest.index]
            standard_scores = evaluation.score_forecast(
                backtest["later spend"], standard["spend"], standard["repurchase"]
            )
            gains.append(evaluation.score_backtest(backtest).loc["this method"] - standard_scores)
    mean_gains = pd.DataFrame(gains).mean()
    assert mean_gains["MAE ÷ mean"] < 0
    assert mean_gains[["R²", "normalized Gini", "repurchase AUC"]].min() > 0


@pytest.mark.parametrize("name", ["online_retail", "cdnow"])
def test_segments_beat_both_rfm_baselines_on_public_logs(public_logs, name):
    check_segments_beat_rfm(SpendForecaster().fit(public_logs[name].transactions).backtest_)


@pytest.mark.parametrize("log", [simulate_pareto_nbd(4000), logs.simulate_subscriptions()])
def test_segments_beat_both_rfm_baselines_on_simulations(log):
    check_segments_beat_rfm(SpendForecaster().fit(build_features(log).transactions).backtest_)


def test_statuses_on_online_retail(public_logs):
    table = public_logs["online_retail"]
    statuses = SpendForecaster().fit(table.transactions).place(table.transactions)["status"]
    assert statuses.rename(table.ids)["17850"] == "lapsed"
    assert set(statuses[table.features["tenure"].dropna() <= 30]) == {"new"}


def test_subscribers_who_never_missed_a_payment_are_not_at_risk():
    _, customers = fit_and_predict(logs.simulate_subscriptions(300, 1600, (1e-6, 1e-6)))
    assert set(customers["status"]) == {"active"}


@pytest.mark.parametrize(("shape", "n_days"), [(3, 60), (0.5, 180), (3, 365), (0.5, 730)])
def test_total_is_within_five_percent_on_stationary_logs_of_any_length(shape, n_days):
    log = logs.simulate_constant_rates(CUSTOMER_DAYS // n_days, 3.4 * n_days, shape)
    log = build_features(log).transactions
    forecaster = SpendForecaster().fit(select_first_days(log, n_days))
    top_fractions = []
    for n_scored_days in (n_days, 2 * n_days, 3 * n_days):
        customers = check_total(forecaster, log, n_scored_days)
        top_fractions.append((customers["segment"] == 5).mean())
    assert max(top_fractions) < 1.25 * top_fractions[0]


@pytest.mark.parametrize(("mean_lifetime", "n_days"), [(600, 60), (200, 180), (200, 365)])
def test_total_is_within_five_percent_when_customers_join_and_leave(mean_lifetime, n_days):
    log = logs.simulate_turnover(CUSTOMER_DAYS // n_days, 3.4 * n_days, mean_lifetime)
    log = build_features(log).transactions
    forecaster = SpendForecaster().fit(select_first_days(log, n_days))
    for n_scored_days in (n_days, 2 * n_days, 3 * n_days):
        check_total(forecaster, log, n_scored_days)


@pytest.mark.parametrize("n_months", [6, 12, 18])
def test_total_is_within_ten_percent_when_all_are_billed_on_the_first(n_months):
    log = logs.simulate_subscriptions(6000, cancel_rates=(0.05, 0.05))
    log = log[log["amount"] == 10]  # The monthly plan
    log["date"] = log["date"].dt.to_period("M").dt.start_time
    known = log[log["date"] < log["date"].min() + pd.DateOffset(months=n_months)]
    forecaster, customers = fit_and_predict(known)
    days_later = (log["date"] - known["date"].max()).dt.days
    is_later = days_later.between(1, forecaster.model_.horizon)
    expected = log["amount"][is_later & log["customer"].isin(known["customer"])].sum()
    assert customers["expected spend"].sum() == pytest.approx(expected, rel=0.1)
    assert customers["recency"].min() == 0


def test_forecast_is_calibrated_when_customers_drop_out():
    backtest = run_backtest(build_features(simulate_pareto_nbd(4000)).transactions, 182)
    spend = backtest["later spend"]
    assert backtest["expected spend"].sum() == pytest.approx(spend.sum(), rel=0.1)
    assert backtest["chance of return"].mean() == pytest.approx((spend > 0).mean(), abs=0.02)
    has_lower_bound = backtest["spend low"] > 0
    assert 0.7 < evaluation.compute_interval_coverage(backtest[has_lower_bound]) < 0.9


def test_backtest_uses_no_data_from_the_holdout():
    transactions = build_features(simulate_pareto_nbd()).transactions
    amounts = np.where(transactions.days_ago < 182, 77.0, transactions.amount)
    expected = run_backtest(transactions, 182)
    actual = run_backtest(transactions._replace(amount=amounts), 182)
    assert not actual.pop("later spend").equals(expected.pop("later spend"))
    pd.testing.assert_frame_equal(actual, expected)


def test_previous_segment_is_the_segment_of_one_horizon_ago():
    transactions = build_features(simulate_pareto_nbd()).transactions
    forecaster = SpendForecaster(horizon=100).fit(transactions)
    expected = forecaster.place(transactions.drop_last_days(100))["segment"]
    actual = forecaster.place(transactions)["previous segment"].dropna()
    assert actual.to_dict() == expected.to_dict()


def test_row_order_and_split_purchases_change_nothing():
    log = simulate_pareto_nbd()
    forecaster, expected = fit_and_predict(log)
    for variant in (
        log.sample(frac=1, random_state=0),
        pd.concat([log.assign(amount=log["amount"] / 4)] * 4, ignore_index=True),
    ):
        other, actual = fit_and_predict(variant)
        assert other.to_dict() == forecaster.to_dict()
        pd.testing.assert_frame_equal(actual, expected)


def test_currency_changes_no_segment():
    log = simulate_pareto_nbd()
    _, expected = fit_and_predict(log)
    _, actual = fit_and_predict(log.assign(amount=100 * log["amount"]))
    assert actual["segment"].equals(expected["segment"])


def test_one_mistyped_amount_moves_few_customers():
    moved_fractions = []
    for seed in range(8):
        log = simulate_pareto_nbd(seed=seed)
        _, expected = fit_and_predict(log)
        log.loc[100, "amount"] = 88_888_888
        _, actual = fit_and_predict(log)
        moved_fractions.append((actual["segment"] != expected["segment"]).mean())
    assert np.mean(moved_fractions) < 0.01
    assert max(moved_fractions) < 0.03


WEEKLY_CUSTOMERS = np.repeat(np.arange(50), 40)
WEEKLY_DAYS = np.tile(7 * np.arange(40), 50)


@pytest.mark.parametrize(
    ("log", "fallback"),
    [
        (simulate_pareto_nbd(n_days=45), "too short"),
        (create_log(WEEKLY_CUSTOMERS, 0 * WEEKLY_DAYS, 1 + WEEKLY_CUSTOMERS), "too short"),
        (create_log(range(200), 2 * np.arange(200), 5), "too short"),
        (create_log(WEEKLY_CUSTOMERS, WEEKLY_DAYS, 10), "no better than chance"),
        (create_log(WEEKLY_CUSTOMERS, WEEKLY_DAYS, 10 + WEEKLY_CUSTOMERS), None),
        (create_log(np.arange(50_000) % 25, np.arange(50_000) // 25, 3), "no better than chance"),
    ],
    ids=["short", "one day", "no repeats", "identical", "all return", "daily"],
)
def test_degenerate_log_gets_a_finite_forecast(log, fallback):
    forecaster, customers = fit_and_predict(log)
    assert forecaster.fallback_ == fallback
    assert (forecaster.model_.correction is None) == bool(fallback)
    values = customers.drop(columns="previous segment").select_dtypes("number").to_numpy()
    assert np.isfinite(values).all()
    assert values.min() >= 0


@pytest.mark.parametrize(
    ("key", "value"), [("thresholds", [2.0, 1.0]), ("typical_interval", 0.0), ("model", {})]
)
def test_from_dict_rejects_an_invalid_field(key, value):
    forecaster, _ = fit_and_predict(simulate_pareto_nbd(100))
    with pytest.raises(ValueError, match=key):
        SpendForecaster.from_dict(forecaster.to_dict() | {key: value})
