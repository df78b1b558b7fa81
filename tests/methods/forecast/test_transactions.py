import numpy as np
import pandas as pd
import pytest

from tests.methods.forecast.logs import build_features, simulate_pareto_nbd


@pytest.mark.parametrize("has_order_ids", [False, True])
def test_histories_match_pandas(has_order_ids):
    log = simulate_pareto_nbd(80)
    log = pd.concat([log, log[::3], log[::7].assign(amount=-1.0)], ignore_index=True)
    if has_order_ids:
        log["waybill"] = log.index % 2
    table = build_features(log)

    days_ago = (log["date"].max() - log["date"]).dt.days
    half_life = (days_ago.max() + 1) / 3
    log = log.assign(days_ago=days_ago, weight=0.5 ** (days_ago / half_life))
    sales = log[log["amount"] > 0]
    orders = sales.drop_duplicates(log.columns.drop("amount")).groupby("customer")

    def sum_amounts(weights):
        return (log["amount"] * weights).groupby(log["customer"]).sum()

    expected = {
        "recency": orders["days_ago"].min(),
        "frequency": orders.size(),
        "spend": sum_amounts(1),
        "tenure": orders["days_ago"].max(),
        "recent frequency": orders["weight"].sum(),
        "recent spend": sum_amounts(log["weight"]),
        "spend a year ago": sum_amounts(days_ago.between(365 - half_life, 364)),
        "order value": sum_amounts(1) / orders.size(),
    }
    expected = pd.DataFrame(expected).clip(0).loc[table.ids]
    np.testing.assert_allclose(table.features[list(expected)], expected, atol=1e-5)

    purchases = table.transactions.summarize_purchases(half_life)["frequency"]
    np.testing.assert_array_equal(purchases, sales.groupby("customer")["date"].nunique()[table.ids])
