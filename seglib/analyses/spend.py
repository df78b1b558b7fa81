"""Segments by forecast spend, with customer status and a backtest."""

import numpy as np
import pandas as pd

from seglib.analyses.result import AnalysisResult
from seglib.data.transactions import TransactionFeatures
from seglib.options import SegmentOptions
from seglib.report import naming, plots
lazy from seglib.methods.forecast import evaluation
lazy from seglib.methods.forecast.forecaster import SpendForecaster

_OUR_METHOD = "this method"
_BASELINE_MARGIN = 1.1  # A baseline whose R² exceeds ours by this factor causes a warning
_MAX_TOTAL_RATIO = 2  # Between the predicted and the actual total of the backtest
_FALLBACK_CAUSES = frozendict(
    {
        "too short": "The history is too short, or too few customers came back, for a conclusive "
        "backtest",
        "no better than chance": "In the backtest, the segments did not differ in later purchases",
    }
)


def segment_by_spend(result: AnalysisResult, options: SegmentOptions) -> None:
    """Segment customers by forecast spend, and add the model and its backtest to `result`.

    Also adds a table of the customers who moved between segments.
    """
    forecaster = SpendForecaster(options.n_clusters, options.horizon, options.thresholds)
    add_forecast(result, forecaster)
    result.explanation.append("Each segment's value is its total so far, not the forecast.")
    if forecaster.fallback_ != "too short":
        _add_segment_backtest(result, options.seed)

    customers = result.customers
    previous = customers["previous segment"].astype("str").fillna("not yet a customer")
    migration = customers.groupby([previous, "segment"]).size().unstack(fill_value=0)
    migration = migration.sort_index(key=lambda labels: labels.str.zfill(2))
    caption = f"Customers by segment {forecaster.model_.horizon} days ago (rows) and now (columns)"
    result.add_table("migration", migration.rename(columns=str), caption, in_report=True)


def add_forecast(result: AnalysisResult, forecaster: SpendForecaster) -> None:
    """Fit `forecaster` on the transactions, and add its model and predictions to `result`.

    Also adds the segments, their recommended actions, and the backtest on a holdout period. If the
    backtest is inconclusive, a warning replaces the actions.
    """
    dataset = result.dataset
    transactions = dataset.transactions
    assert transactions is not None
    assert isinstance(dataset.feature_builder, TransactionFeatures)
    result.estimator = forecaster.fit(transactions)
    predictions = forecaster.place(transactions)
    quantity = "spend" if transactions.has_amounts else "purchases"
    expected = predictions[f"expected {quantity}"]
    result.segments = naming.describe_value_segments(
        predictions["segment"] - 1, dataset.features["spend"], forecaster.thresholds_, expected.name
    )
    last_day = np.datetime64(dataset.feature_builder.last_day, "D")
    padding = np.timedelta64(forecaster.billing_cycle_.padding, "D")
    result.explanation = [
        f"The total of these customers' expected {quantity} in the {forecaster.model_.horizon} "
        f"days after {last_day + padding} is {expected.sum():,.0f}, with no seasonal "
        "adjustment and no new customers."
    ]
    result.metrics["expected_total"] = expected.sum()

    if len(forecaster.backtest_):
        _add_forecast_backtest(result, quantity)
    if forecaster.fallback_:
        result.segments["action"] = ""
        result.warnings.append(
            f"{_FALLBACK_CAUSES[forecaster.fallback_]}. So the forecast is that of the base model, "
            "and no action is recommended."
        )
    else:
        _remove_unsupported_actions(result)
    _add_status_table(result, predictions, expected)
    result.set_model(predictions=predictions)


def _remove_unsupported_actions(result: AnalysisResult) -> None:
    """Clear the recommended actions of the lowest segments if a backtest cannot tell them apart.

    These are segment 1 and those below the first whose holdout spend is significantly higher
    (Mann-Whitney test at 5%). Adds a warning, but does nothing if they share one action already.
    """
    backtest = result.estimator.backtest_
    lowest, *others = (spend for _, spend in backtest["later spend"].groupby(backtest["segment"]))
    n_alike = 1
    for spend in others:
        if evaluation.is_significantly_lower(lowest, spend):
            break
        n_alike += 1
    assert result.segments is not None
    if result.segments.loc[:n_alike, "action"].nunique() > 1:
        result.segments.loc[:n_alike, "action"] = ""
        result.warnings.append(
            f"In the backtest, segments 1 to {n_alike} did not differ in later purchases, "
            "so no action is recommended for them."
        )


def _add_status_table(
    result: AnalysisResult, predictions: pd.DataFrame, expected: pd.Series
) -> None:
    """Add to `result` the customer count and total `expected` spend by status and value.

    The status is new, active, at risk or lapsed. The value is "high" above the middle segment, or
    else "other". After a conclusive backtest, each row has a recommended action, but at-risk or
    lapsed customers get one only if they repurchased significantly less than active ones.
    """
    forecaster = result.estimator
    is_valuable = predictions["segment"] > (forecaster.n_segments + 1) / 2
    value = is_valuable.map({True: "high", False: "other"}).rename("value")
    table = expected.groupby([value, predictions["status"]]).agg(["size", "sum"])
    table.columns = ["customers", expected.name]
    if not forecaster.fallback_:
        repurchased = forecaster.backtest_.set_index("status")["later spend"] > 0
        active = repurchased[repurchased.index == "active"]
        # Winning customers back presumes that those with their status repurchased less often.
        supported = ["new", "active"] + [
            status
            for status in ("at risk", "lapsed")
            if evaluation.is_significantly_lower(repurchased[repurchased.index == status], active)
        ]
        table["action"] = [
            naming.STATUS_ACTIONS[status][value] if status in supported else ""
            for value, status in table.index
        ]
    caption = "Customers by status and value (high is any segment above the middle one)"
    result.add_table("status", table.reset_index(), caption, in_report=True)


def _add_forecast_backtest(result: AnalysisResult, quantity: str) -> None:
    """Add to `result` the accuracy of the forecast and its baselines in the holdout period.

    That is a table of scores, predicted against actual by decile, and the coverage of the 80%
    intervals. `quantity` names what is forecast: "spend" or "purchases".
    """
    backtest = result.estimator.backtest_
    holdout_days = result.estimator.holdout_days_
    actual = backtest["later spend"]
    scores = evaluation.score_backtest(backtest)
    coverage = evaluation.compute_interval_coverage(backtest)
    result.explanation.append(
        f"A backtest of {len(backtest):,} customers on the last {holdout_days} days predicted "
        f"{backtest['expected spend'].sum():,.0f}, against an actual {actual.sum():,.0f}. "
        f"The 80% intervals contained {coverage:.0%} of the outcomes."
    )
    low, high = sorted([backtest["expected spend"].sum(), actual.sum()])
    if high > _MAX_TOTAL_RATIO * low:
        result.warnings.append(
            "The backtest's total is wrong by a factor of over 2. Check that the last "
            f"{holdout_days} days are complete. A season or a trend has the same effect."
        )
    result.metrics["interval_coverage"] = coverage
    caption = (
        f"Backtest of {quantity} in {holdout_days} days (actual total: {actual.sum():,.0f}). "
        "RFM scores recency, frequency and monetary value"
    )
    result.add_table("forecast_accuracy", scores, caption, in_report=True)

    deciles = np.ceil(10 * backtest["expected spend"].rank(method="first", pct=True)).astype(int)
    means = backtest[["later spend", *evaluation.FORECAST_COLUMNS.values()]].groupby(deciles).mean()
    means = means.set_axis(["actual", *evaluation.FORECAST_COLUMNS], axis=1).rename_axis("decile")
    title = f"Predicted and actual {quantity} per customer, by decile of the forecast"
    result.add_table("forecast_deciles", means, title)
    lines = means.reset_index().melt("decile", var_name="method", value_name=quantity)
    result.add_plot(
        "forecast_deciles", plots.plot_lines, lines, title, x="decile", y=[quantity], by="method"
    )


def _add_segment_backtest(result: AnalysisResult, seed: int) -> None:
    """Add to `result` the R² of holdout log spend, for the forecast's segments and two baselines.

    The baselines segment by recency, frequency and monetary value. Also adds each segment's
    repurchase rate and mean spend, and warns if a baseline's R² is over 1.1 times the forecast's.
    """
    forecaster = result.estimator
    backtest = forecaster.backtest_
    holdout_days = forecaster.holdout_days_
    later_spend = backtest["later spend"]
    labelings = evaluation.compute_rfm_baselines(backtest, backtest["segment"].max(), seed)
    labelings.insert(0, _OUR_METHOD, backtest["segment"])
    outcomes = pd.DataFrame(
        {
            "repurchased, %": 100 * (later_spend > 0),
            f"mean spend in {holdout_days} days": later_spend,
        }
    )
    means = {method: outcomes.groupby(labels).mean() for method, labels in labelings.items()}
    by_segment = pd.concat(means).rename_axis(["method", "segment"]).reset_index()
    r2 = 100 * labelings.apply(evaluation.compute_segment_r2, spend=later_spend)

    caption = "Outcomes in the holdout period, by segment (1 is the lowest)"
    result.add_table("backtest", by_segment, caption)
    caption = "Variance in later log spend explained by our segments, and by two from RFM"
    table = r2.rename_axis("method").to_frame("R², %")
    result.add_table("backtest_r2", table, caption, in_report=True)
    result.metrics |= {"backtest_r2": r2.iloc[0], "rfm_backtest_r2": r2.iloc[1:].max()}
    if not forecaster.fallback_ and r2.max() > _BASELINE_MARGIN * r2.iloc[0]:
        result.warnings.append(
            f"In the backtest, {r2.idxmax()} predicted later spend better than these segments did."
        )
