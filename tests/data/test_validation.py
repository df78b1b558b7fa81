import numpy as np
import pandas as pd
import pytest

from seglib.errors import InputError
from tests.data.support import read_data, read_with_suggestions

N_ROWS = 1_000


@pytest.fixture
def orders():
    """A year of valid orders by 100 customers."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "customer": rng.integers(10_001, 10_101, N_ROWS).astype(str),
            "date": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(366, size=N_ROWS), "D"),
            "amount": rng.gamma(2, 30, N_ROWS).round(2),
        }
    )


def append_rows(orders, n_rows, **values):
    return pd.concat([orders, orders[:n_rows].assign(**values)], ignore_index=True)


def assert_same_customers(dataset, orders):
    """Assert that `dataset` has the features of the valid `orders`, and reveals no id."""
    pd.testing.assert_frame_equal(dataset.features, read_data("railway", orders).features)
    text = " ".join(dataset.warnings) + dataset.summarize().to_csv()
    assert not any(customer in text for customer in dataset.ids)


def test_valid_transactions_give_no_warning(orders):
    orders = orders.assign(
        currency="EUR",
        status=np.resize(["Shipped", "Delivered", "Not cancelled"], N_ROWS),
        visitor=np.resize(["New", "Returning"], N_ROWS),
        trip=np.resize(["One-way", "Return"], N_ROWS),
        currency_rate=np.resize([1.1, 1.2], N_ROWS),
        country=np.resize(["USA", "GBR"], N_ROWS),
    )
    assert read_data("railway", orders).warnings == []


@pytest.mark.parametrize("date", ["2025-11-20", "2025-04-16", "2023-02-01", "1900-01-01"])
@pytest.mark.parametrize("n_rows", [1, 5])
def test_outlying_dates_are_excluded_and_named(orders, date, n_rows):
    rows = append_rows(orders, n_rows, date=pd.Timestamp(date))
    dataset = read_data("railway", rows)
    assert_same_customers(dataset, orders)
    assert f"row 1001 ({date})" in dataset.warnings[1]


@pytest.mark.parametrize("delays", [[14], [30], [9, 13, 17, 21, 25, 29]])
def test_sparse_dates_after_daily_orders_are_excluded(orders, delays):
    orders = pd.concat([orders] * 4, ignore_index=True)
    orders["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(orders.index % 366, "D")
    dates = orders.date.max() + pd.to_timedelta(delays, "D")
    dataset = read_data("railway", append_rows(orders, len(delays), date=dates))
    assert_same_customers(dataset, orders)
    assert dataset.warnings[0].endswith(f"to 2024-12-31 ({len(delays)}).")


def test_regular_day_after_a_week_of_closure_is_kept(orders):
    orders["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(orders.index % 200, "D")
    rows = append_rows(orders, 5, date=orders.date.max() + pd.Timedelta(days=8))
    assert read_data("railway", rows).warnings == []


def test_dates_after_a_closure_are_kept(orders):
    after_closure = append_rows(orders, 50, date=pd.Timestamp("2025-03-01"))
    assert len(read_data("railway", after_closure).rows) == N_ROWS + 50
    quarterly = orders.assign(date=orders.date.dt.to_period("Q").dt.start_time)
    quarterly = append_rows(quarterly, 1, date=pd.Timestamp("2025-01-01"))
    assert read_data("railway", quarterly).warnings == []


@pytest.mark.parametrize(
    "placeholder",
    [
        "0",
        "0.0",
        "-1",
        "99999",
        "C0000",
        "NULL",
        "Guest",
        "Walk-in customer",
        "散客",
        "guest@a.com",
    ],
)
def test_placeholder_ids_are_excluded(orders, placeholder):
    dataset = read_data("railway", append_rows(orders, 300, customer=placeholder))
    assert_same_customers(dataset, orders)
    assert dataset.warnings == ["Rows excluded: placeholder customer id (300)."]


def test_id_zero_with_an_ordinary_row_count_is_a_customer(orders):
    assert "0" in set(read_data("railway", orders.replace("10001", "0")).ids)


def test_dominant_id_is_reported_without_the_id(orders):
    dataset = read_data("railway", append_rows(orders, 400, customer="TILL1"))
    assert dataset.warnings[0].startswith("One customer has 400 rows")
    assert "TILL1" not in dataset.warnings[0]


@pytest.mark.parametrize(
    ("canonical", "variant"),
    [
        ("{}", "{}.0"),
        ("00{}", "{}"),
        ("u{}@example.com", "U{}@Example.com"),
        ("C-{}", "c-{}"),
        ("Acme {} Ltd", "ACME {} LTD"),
    ],
)
def test_id_variants_are_merged(orders, canonical, variant):
    ids = orders.customer.map(canonical.format)
    ids[::5] = orders.customer[::5].map(variant.format)
    dataset = read_data("railway", orders.assign(customer=ids))
    assert_same_customers(dataset, orders)
    assert dataset.warnings[0].startswith("Ids merged")
    assert not dataset.ids.str.endswith(".0").any()


def test_case_sensitive_ids_stay_distinct(orders):
    ids = "001A" + orders.customer + np.resize(["x", "X"], N_ROWS)
    assert len(read_data("railway", orders.assign(customer=ids)).ids) == ids.nunique()


@pytest.mark.parametrize("template", ["6.{:.4}E+15", "6,{:.4}e+15", "6222020000{}0"])
def test_rounded_ids_are_rejected(orders, template):
    rounded = orders.assign(customer=orders.customer.map(template.format))
    with pytest.raises(InputError, match="spreadsheet has rounded"):
        read_data("railway", rounded)


def test_skip_validation_uses_rows_as_written(orders):
    rows = append_rows(orders, 3, customer="Guest", date=pd.Timestamp("2025-11-20"))
    dataset = read_data("railway", rows, skip_validation=True)
    assert "Guest" in set(dataset.ids)
    assert dataset.period.endswith("November 2025")


@pytest.mark.parametrize(
    ("column", "valid", "invalid"),
    [
        ("currency", ["USD"], "JPY"),
        ("unit", ["eur"], "gbp"),
        ("币种", ["人民币"], "美元"),
        ("order_status", ["Completed"], "Cancelled"),
        ("state", ["shipped", "delivered", None], "canceled by buyer"),
        ("订单状态", ["交易成功"], "交易关闭"),
        ("post_status", ["wc-completed"], "wc-cancelled"),
        ("Type", ["Sale"], "Return"),
        ("Transaction", ["Invoice"], "Credit Memo"),
        ("is_refunded", [False], True),
        ("Cancelled", [0], 1),
    ],
)
def test_currency_and_status_suggest_a_row_filter(orders, column, valid, invalid):
    rows = orders.assign(**{column: np.resize(valid, N_ROWS)})
    rows = append_rows(rows, 200, **{column: invalid})
    _, dataset = read_with_suggestions(read_data, "railway", rows)
    assert_same_customers(dataset, orders)
    assert dataset.warnings == [f"Rows excluded: filtered on {column} (200)."]
    assert read_data("railway", rows, exclude=column).warnings == []


def test_currency_and_status_are_requested_in_one_error(orders):
    rows = append_rows(orders.assign(currency="USD", status="Paid"), 9, status="Void")
    rows = append_rows(rows, 9, currency="JPY")
    message, dataset = read_with_suggestions(read_data, "railway", rows)
    assert message.endswith("keep=['currency=USD', 'status=Paid']")
    assert_same_customers(dataset, orders)


def test_refunds_with_negative_amounts_need_no_filter(orders):
    rows = append_rows(orders.assign(status="Paid"), 50, status="Refunded", amount=-1)
    assert read_data("railway", rows).warnings == []


@pytest.mark.parametrize(
    "keep", ["Shop=a,shop=B", "shop!=c, shop!=", ["shop=a", "shop=b"], {"shop": ["a", "b"]}]
)
def test_keep_selects_rows(orders, keep):
    orders["shop"] = np.resize(["a", "b", "c", None], N_ROWS)
    selected = orders[orders.shop.isin(["a", "b"])].reset_index(drop=True)
    assert_same_customers(read_data("railway", orders, keep=keep), selected)


@pytest.mark.parametrize(
    ("keep", "pattern"),
    [("shop", "column=value"), ("shp=a", "Did you mean 'shop'"), ("shop!=z", "values are 'a'")],
)
def test_keep_rejects_invalid_conditions(orders, keep, pattern):
    with pytest.raises(ValueError, match=pattern):
        read_data("railway", orders.assign(shop="a"), keep=keep)


@pytest.mark.parametrize(
    "order_key", ["order_id", "Order Number", "Receipt No", "订单编号", "date"]
)
def test_order_total_that_every_line_repeats_counts_once(orders, order_key):
    times = orders.date + pd.to_timedelta(1 + orders.index, "s")
    orders[order_key] = times if order_key == "date" else 100_000 + orders.index
    lines = append_rows(orders, 400).rename(columns={"amount": "order_total"})
    assert_same_customers(read_data("railway", lines, amount_column="order_total"), orders)


def test_equal_line_amounts_all_count_with_a_warning(orders):
    lines = append_rows(orders.assign(order_id=100_000 + orders.index), 400)
    dataset = read_data("railway", lines)
    assert dataset.features.spend.sum() == pytest.approx(lines.amount.sum())
    assert dataset.warnings[0].startswith("All lines of an order have the same amount")


@pytest.mark.parametrize("order_key", ["order_id", "timestamp", "none"])
def test_status_of_a_first_line_applies_to_its_whole_order(orders, order_key):
    if order_key == "order_id":
        orders["order_id"] = 100_000 + orders.index
    if order_key == "timestamp":
        orders["date"] += pd.to_timedelta(1 + orders.index, "s")
    orders["status"] = np.where(orders.index % 10, "paid", "refunded")
    lines = append_rows(orders, N_ROWS, status=None)

    n_refunded_counted = 1 if order_key == "none" else 0
    expected = orders.groupby("status").amount.sum() @ np.array([2, n_refunded_counted])
    dataset = read_data("railway", lines, keep=["status!=refunded"])
    assert dataset.features.spend.sum() == pytest.approx(expected)


def test_inequality_filter_does_not_hide_other_cancelled_orders(orders):
    orders["status"] = np.resize(["paid", "paid", "voided", "cancelled"], N_ROWS)
    with pytest.raises(InputError, match="'cancelled'"):
        read_data("railway", orders, keep=["status!=voided"])


@pytest.mark.parametrize(
    "ids", [[f"C{number:04}" for number in range(200)], list(range(7_000_000, 7_000_200))]
)
@pytest.mark.parametrize("n_missing", [0, 150])
def test_column_of_other_customers_ids_is_no_feature(ids, n_missing):
    table = pd.DataFrame({"customer": ids, "age": np.arange(200) % 50, "churn": [0, 1] * 100})
    table["sponsor"] = pd.Series(np.resize(ids[:5], 200))[n_missing:]
    assert list(read_data("telecom_churn", table).features) == ["age"]


@pytest.mark.parametrize(("first_id", "n_rows"), [(1_900, 200), (1, 30_000)])
def test_numbers_that_equal_ids_by_coincidence_are_a_feature(first_id, n_rows):
    table = pd.DataFrame({"customer": first_id + np.arange(n_rows)})
    table["points"] = table["customer"].max() - table["customer"] % 50
    table["churn"] = table["customer"] % 2
    assert list(read_data("telecom_churn", table).features) == ["points"]


@pytest.mark.parametrize("name", ["Amount Refunded", "Refunds", "退款金额"])
@pytest.mark.parametrize("sign", [1, -1])
def test_refunded_amounts_are_subtracted(orders, name, sign):
    refunds = orders["amount"] * np.resize([np.nan, 0, 0.5, 1], N_ROWS)
    statuses = np.resize(["Paid", "Paid", "Paid", "Refunded"], N_ROWS)
    dataset = read_data("railway", orders.assign(status=statuses, **{name: sign * refunds}))
    assert dataset.features.spend.sum() == pytest.approx(orders["amount"].sum() - refunds.sum())


def test_refund_row_with_a_negative_amount_is_subtracted_once(orders):
    table = append_rows(orders, 10, amount=-2.0, refund_amount=2.0)
    spend = read_data("railway", table).features.spend
    assert spend.sum() == pytest.approx(orders["amount"].sum() - 20)


def test_refunds_beside_a_net_amount_are_ambiguous(orders):
    table = orders.rename(columns={"amount": "Net Sales"}).assign(refund_amount=2.0)
    with pytest.raises(InputError, match="may be net of 'refund_amount'"):
        read_data("railway", table, amount_column="Net Sales")


def test_mostly_empty_column_of_unique_strings_is_no_id():
    table = pd.DataFrame({"age": np.arange(200) % 50, "churn": [0, 1] * 100})
    table.loc[[3, 50], "comment"] = ["moved abroad", "prefers email"]
    assert read_data("telecom_churn", table).ids.tolist() == list(range(1, 201))


def test_duration_is_a_number_of_days():
    table = pd.DataFrame({"hours": np.arange(200) % 50, "churn": [0, 1] * 100})
    table["inactivity"] = pd.to_timedelta(table.hours, "h")
    features = read_data("telecom_churn", table).features
    assert features.inactivity.tolist() == pytest.approx(table.hours / 24)


@pytest.mark.parametrize(("value", "is_reported"), [(9999, True), (-999, True), (999, False)])
def test_repeated_extreme_of_nines_is_reported(value, is_reported):
    table = pd.DataFrame({"fare": np.arange(200) % 70 * 10, "age": np.arange(200) % 50})
    table.loc[::40, "fare"] = value
    warnings = read_data("airline", table).warnings
    assert any(text.startswith(f"fare is {value} in 5 rows") for text in warnings) == is_reported


@pytest.mark.parametrize(
    "status",
    ["Cancelled (out of stock)", "Shipped - Returned to Seller", "Draft", "Annullato", "Отменён"],
)
def test_status_that_contains_a_cancellation_word_suggests_a_filter(orders, status):
    rows = append_rows(orders.assign(order_state="Paid"), 50, order_state=status)
    _, dataset = read_with_suggestions(read_data, "railway", rows)
    assert_same_customers(dataset, orders)


@pytest.mark.parametrize(
    ("valid", "invalid"),
    [
        ({"Type": "Invoice"}, {"Type": "Payment"}),
        ({"Cancelled at": None}, {"Cancelled at": "2024-03-01 10:00"}),
    ],
)
def test_payments_and_cancellation_dates_suggest_a_filter(orders, valid, invalid):
    rows = append_rows(orders.assign(**valid), 50, **invalid)
    _, dataset = read_with_suggestions(read_data, "railway", rows)
    assert_same_customers(dataset, orders)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("payment_method", ["cash", "credit", "invoice"]),
        ("marketing_consent", ["accepted", "declined"]),
        ("status", ["paid", "partially_refunded", "not refunded", "non-refundable", "未退款"]),
        ("State", ["NY", "Ohio"]),
        ("Type", ["Draft", "Bottle"]),
        ("membership_status", ["Active", "Expired"]),
    ],
)
def test_harmless_categories_raise_no_error(orders, name, values):
    rows = orders.assign(**{name: np.resize(values, N_ROWS)})
    assert_same_customers(read_data("railway", rows), orders)


@pytest.mark.parametrize(
    "placeholder", ["Cash Sale", "(not set)", "Counter", "00000000-0000-0000-0000-000000000000"]
)
def test_frequent_id_of_another_form_is_a_placeholder(orders, placeholder):
    dataset = read_data("railway", append_rows(orders, 60, customer=placeholder))
    assert_same_customers(dataset, orders)


@pytest.mark.parametrize("days", [np.arange(5, 155, 5), np.full(60, 300)], ids=["sparse", "gap"])
def test_many_late_rows_suggest_as_of(orders, days):
    last_day = orders["date"].max()
    rows = append_rows(orders, len(days), date=last_day + pd.to_timedelta(days, "D"))
    with pytest.raises(InputError) as error:
        read_data("railway", rows)
    assert error.value.suggested_options == {"as_of": str(last_day.date())}
    dataset = read_data("railway", rows, as_of=str(rows["date"].max().date()))
    assert len(dataset.rows) == len(rows)


def test_missing_months_cause_a_warning(orders):
    dataset = read_data("railway", orders[~orders["date"].dt.month.isin([6, 7])])
    assert any("no transaction between 2024-05" in warning for warning in dataset.warnings)


@pytest.mark.parametrize(
    "create_columns",
    [
        lambda amounts: {"UnitPrice": amounts / 2, "Quantity": 2, "Freight": amounts / 20},
        lambda amounts: {"TotalDue": amounts, "Freight": amounts / 20},
        lambda amounts: {"实付金额": amounts, "运费": amounts / 20},
        lambda amounts: {"Price": amounts, "Weight": 3.5},
        lambda amounts: {"Price": amounts, "Quantity": 2, "Net Sales": amounts},
    ],
)
def test_competing_amounts_are_ambiguous(orders, create_columns):
    rows = orders.assign(**create_columns(orders["amount"])).drop(columns="amount")
    message, dataset = read_with_suggestions(read_data, "railway", rows)
    assert "amount_column" in message
    assert dataset.features.spend.sum() == pytest.approx(orders["amount"].sum())


def test_price_and_quantity_agree_with_a_total_beside_a_tax(orders):
    amounts = orders.pop("amount")
    rows = orders.assign(price=amounts / 2, qty=2, line_sales=amounts, tax_amount=amounts / 2)
    rows = rows.assign(is_paid=1, sales_channel=3)
    assert read_data("railway", rows).features.spend.sum() == pytest.approx(amounts.sum())


def test_user_id_that_customers_share_is_ambiguous(orders):
    rows = orders.assign(user_id=np.arange(N_ROWS) % 30, customer_name="Firm " + orders["customer"])
    _, dataset = read_with_suggestions(read_data, "railway", rows.drop(columns="customer"))
    assert dataset.id_column == "customer_name"


def test_id_on_only_the_first_row_of_a_customer_is_an_error(orders):
    orders["customer_id"] = orders.pop("customer").mask(lambda ids: ids.duplicated())
    with pytest.raises(InputError, match="fill it into the others"):
        read_data("railway", orders)


def test_order_total_counts_once_without_an_order_id(orders):
    lines = append_rows(orders, N_ROWS).rename(columns={"amount": "Order Total (USD)"})
    dataset = read_data("railway", lines, amount_column="Order Total (USD)")
    assert dataset.features.spend.sum() == pytest.approx(orders["amount"].sum())
