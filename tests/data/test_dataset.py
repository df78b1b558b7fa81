import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from seglib.errors import InputError
from tests.data.support import (
    get_summary,
    make_members,
    make_monthly_rows,
    make_orders,
    make_waybills,
    read_data,
    read_with_suggestions,
)
from tests.support import make_chinese_customers


@pytest.fixture
def read_csv(tmp_path):
    def read_csv(notebook, frame, **options):
        frame.to_csv(tmp_path / "table.csv", index=False)
        return read_data(notebook, tmp_path / "table.csv", **options)

    return read_csv


def test_read_dataset_infers_features_and_excludes_ids_and_dates(read_csv):
    dataset = read_csv("airline", make_members())
    assert list(dataset.features) == ["Flight Count", "town"]
    assert dataset.ids.tolist() == make_members()["Member No"].astype(str).tolist()
    assert get_summary(dataset)["Features (2)"] == "Flight Count, town"
    assert get_summary(dataset)["Not used: an id"] == "Unnamed: 0, name"
    assert get_summary(dataset)["Not used: a date"] == "joined"
    with pytest.raises(ValueError, match="is no feature"):
        read_csv("airline", make_members(), columns=["member no", "town"])


def test_read_dataset_matches_roles_ignoring_case_and_spacing(read_csv):
    dataset = read_csv(
        "airline", make_members(), target=["FARE "], columns=["flight_count"], id_column="NAME"
    )
    assert (dataset.target.name, list(dataset.features), dataset.ids.name) == (
        "Fare",
        ["Flight Count"],
        "name",
    )


def test_read_dataset_suggests_columns_for_missing_role(read_csv):
    with pytest.raises(
        ValueError, match=r"`target` names 'faer'.*Did you mean 'Fare'.*Member No, .*town"
    ):
        read_csv("airline", make_members(), target=["faer"])
    with pytest.raises(ValueError, match=r"Set `target`.*could be 'churnd' \(0\)\."):
        read_csv("telecom_churn", make_members().assign(churnd=[0, 1] * 20))
    with pytest.raises(
        ValueError, match=r"Set `target`.*No column is a likely candidate.*The columns are"
    ):
        read_csv("telecom_churn", make_members())


def test_read_dataset_rejects_constant_target(read_csv):
    with pytest.raises(ValueError, match="'churn' contains only one value, 'no'"):
        read_csv("telecom_churn", make_members().assign(churn=["no", "No"] * 19 + ["no"] * 2))


@pytest.mark.parametrize("labels", [(0, 1), ("no", "yes"), ("否", "是"), (False, True)])
def test_read_dataset_infers_churn_label_when_churners_are_majority(read_csv, labels):
    dataset = read_csv(
        "telecom_churn", make_members().assign(churn=[labels[0]] * 10 + [labels[1]] * 30)
    )
    assert dataset.resolve_label(None, "churn_label") == labels[1]
    inverted = read_csv(
        "telecom_churn", make_members().assign(is_active=list(labels) * 20), target="is_active"
    )
    assert inverted.resolve_label(None, "churn_label") == labels[0]
    assert dataset.resolve_label(str(labels[0]).upper(), "churn_label") == labels[0]


def test_read_dataset_drops_duplicates_and_keeps_unlabeled_customers(read_csv):
    frame = make_members().assign(churn=[0, 1] * 19 + [np.nan] * 2)
    dataset = read_csv("telecom_churn", pd.concat([frame, frame[:3]]))
    assert get_summary(dataset)["Rows excluded: duplicate"] == "3"
    assert (len(dataset.features), len(dataset.all_features), dataset.target.dtype.kind) == (
        38,
        40,
        "i",
    )


@pytest.mark.parametrize("dtype", ["str", "int64"])
def test_read_dataset_infers_customer_column_despite_duplicate_row(read_csv, dtype):
    frame = make_members()[["Member No", "Flight Count", "Fare"]]
    frame = frame.rename(columns={"Member No": "customer"}).astype({"customer": dtype})
    if dtype == "str":
        frame["customer"] = "C" + frame.customer
    dataset = read_csv("airline", pd.concat([frame, frame[:1]]))
    assert dataset.id_column == "customer"
    assert get_summary(dataset)["Rows excluded: duplicate"] == "1"


def test_read_dataset_does_not_merge_different_customers_with_one_name(read_csv):
    frame = make_members()[["name", "Flight Count", "Fare"]].assign(visits=np.arange(40) % 7)
    frame.loc[5, "name"] = frame.loc[1, "name"]
    assert len(read_csv("airline", frame).features) == 40


def test_read_dataset_rejects_different_rows_with_one_id(read_csv):
    frame = make_members()
    frame.loc[5, "Member No"] = frame.loc[1, "Member No"]
    with pytest.raises(ValueError, match=r"rows 3 and 7.*`month_column`"):
        read_csv("telecom_segments", frame)


def test_read_dataset_rejects_too_few_customers(read_csv):
    with pytest.raises(ValueError, match="At least 20"):
        read_csv("airline", make_members(12))


def test_read_dataset_preserves_unusual_ids(read_csv):
    ids = read_csv("airline", make_chinese_customers()).ids
    assert ids.fillna("")[:5].tolist() == ["007", "NA", "123456789012345678", "", "=1+1"]


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%d/%m/%Y", "%Y%m%d", "serial"])
def test_read_dataset_computes_transaction_features(read_csv, date_format):
    lines = make_waybills()
    dates = pd.to_datetime(lines.date)
    lines["date"] = (
        (dates - pd.Timestamp("1899-12-30")).dt.days
        if date_format == "serial"
        else dates.dt.strftime(date_format)
    )
    dataset = read_csv("railway", lines)
    years = 365 / 365.25
    assert dataset.features.iloc[0, :6].tolist() == pytest.approx(
        [12 * years, 260 / 12 / years, 2 / years, 1, 5 / years, 2]
    )
    assert (
        dataset.features["monthly charge"].iloc[1] == 20
    )  # one day's charge is not blown up to a month's
    assert dataset.target.iloc[0] == 260  # net of the refund
    assert get_summary(dataset)["Rows excluded: missing customer id"] == "1"
    assert dataset.warnings == ["Rows excluded: missing customer id (1)."]


@pytest.mark.parametrize(
    "months",
    [
        ["2008-12", "2009-01", "2009-02"],
        [200812, 200901, 200902],
        [12, 1, 2],
        ["Dec", "Jan", "Feb"],
        [1, 2, 3],
    ],
)
def test_read_dataset_computes_fee_features_with_zero_divisors(read_csv, months):
    fees = {
        "steady": [10, 20, 5],
        "stopped": [10, 0, 0],
        "never": [0, 0, 0],
        **{f"c{i}": [1, 2, i] for i in range(20)},
    }
    rows = [
        (customer, month, fee, fee / 2, int(customer == "stopped" and month == months[-1]))
        for customer, amounts in fees.items()
        for month, fee in zip(months, amounts, strict=True)
    ]
    frame = pd.DataFrame(
        [*rows, ("new", months[-1], 5, 1, 0)],
        columns=["customer", "month", "fee", "local fee", "churn"],
    )
    dataset = read_csv("telecom_churn", frame.sample(frac=1, random_state=0))
    features = dataset.features.set_axis(dataset.ids)
    assert features.loc["steady"].tolist() == [0, 70, 0.5, 4, 5]
    assert features.loc["stopped"].tolist() == [2, 20, 100, 1, 0]
    assert features.loc["never"].tolist() == [3, 0, 1, 1, 0]
    assert dataset.ids[dataset.target == 1].tolist() == ["stopped"]
    assert get_summary(dataset)["Customers excluded: fewer than three months of fees"] == "1"


def test_read_dataset_uses_each_customers_last_three_months(read_csv):
    frame = pd.DataFrame(
        {
            "customer": np.repeat(range(30), 6),
            "month": [*range(1, 7)] * 30,
            "fee": [8, 4, 2, 1, 1, 1] * 30,
        }
    )
    frame = frame.assign(churn=frame.customer < 10).query("not churn or month <= 3")
    dataset = read_csv("telecom_churn", frame)
    assert dataset.target.sum() == 10
    assert dataset.features.iloc[0].tolist() == [0, 56, 2, 2, 2]


def test_read_dataset_computes_amount_from_price_and_quantity(read_csv):
    lines = make_waybills()
    priced = lines.assign(UnitPrice=lines.charge / lines.volume).drop(columns="charge")
    pd.testing.assert_frame_equal(
        read_csv("railway", priced).features, read_csv("railway", lines).features
    )


def test_read_dataset_rejects_placeholder_date_unless_listed_as_missing(read_csv):
    lines = make_waybills()
    lines.loc[6, "date"] = "9999-12-31"
    with pytest.raises(ValueError, match=r"jumps from 2023-12-31 to 9999-12-31.*`missing`"):
        read_csv("railway", lines)
    assert (
        get_summary(read_csv("railway", lines, missing=["9999-12-31"]))[
            "Rows excluded: missing date"
        ]
        == "1"
    )


def test_read_dataset_requests_id_column_for_transactions(read_csv):
    lines = make_waybills().rename(
        columns={"customer": "payer", "date": "booked", "charge": "Amount (€)"}
    )
    message, dataset = read_with_suggestions(read_csv, "railway", lines)
    assert "`id_column`" in message and "'booked' (2023-01-01)" in message
    assert (len(dataset.features), dataset.period) == (21, "January 2023 to December 2023")


@pytest.mark.parametrize(
    "names",
    [
        ["Order ID", "Email", "Order Date", "Sales"],
        ["订单号", "客户名称", "订单日期", "总金额"],
        ["ID", "Client", "Date", "Total"],
    ],
)
def test_read_dataset_groups_orders_by_only_contact_column(read_csv, names):
    assert len(read_csv("railway", make_orders(78).set_axis(names, axis=1)).features) == 78


def test_read_dataset_requests_options_for_orders_with_few_repeats(read_csv):
    frame = make_orders(97).set_axis(["Order ID", "Email", "Order Date", "Sales"], axis=1)
    assert len(read_with_suggestions(read_csv, "railway", frame)[1].features) == 97
    with pytest.raises(ValueError, match="Provide one row per customer"):
        read_csv("airline", frame)


@pytest.mark.parametrize("name", ["Invoice ID", "txn_id", "Sale No", "Booking ref", "流水号"])
def test_read_dataset_requests_id_column_for_anonymous_invoices(read_csv, name):
    frame = make_orders(2).set_axis([name, "Customer type", "Date", "Total"], axis=1)
    message, dataset = read_with_suggestions(read_csv, "airline", frame)
    assert "The rows appear to be orders" in message and dataset.ids.name == name


def test_read_dataset_requests_id_column_when_card_or_email_repeats(read_csv):
    frame = make_orders(30).set_axis(["id", "contact", "created", "amount"], axis=1)
    cards = frame.drop(columns="contact").assign(loyalty_card=7000 + 7 * (frame.index % 30))
    assert len(read_with_suggestions(read_csv, "railway", cards)[1].features) == 30
    assert (
        "Column 'contact' suggests"
        in read_with_suggestions(read_csv, "railway", frame.drop(columns="created"))[0]
    )


def test_read_dataset_does_not_infer_orders_from_cities_or_order_counts(read_csv):
    frame = (
        make_orders(30, 400)
        .set_axis(["a", "city", "joined", "spend"], axis=1)
        .assign(order=np.arange(400) % 7)
    )
    assert read_csv("railway", frame).features.shape == (400, 2)


def test_read_dataset_distinguishes_amounts_from_dates_and_codes(read_csv):
    names = ["spend", "wage", "paid_to_date", "miles_since_joining", "casino"]
    frame = pd.DataFrame(dict.fromkeys(names, 35_000 + np.arange(40) ** 2)).assign(
        area_code=np.arange(40) % 9
    )
    frame[names[3:]] += (
        25_000  # unnamed whole numbers that all lie in 1990 to 2039 do pass for days
    )
    assert list(read_csv("railway", frame).features) == names


def test_read_dataset_lists_all_ambiguities_in_one_error(tmp_path):
    frame = (
        make_orders(30)
        .set_axis(["line", "Customer ID", "booked", "takings"], axis=1)
        .assign(Age=np.arange(100) % 50)
    )
    with pd.ExcelWriter(path := tmp_path / "two sheets.xlsx") as writer:
        frame[:3].to_excel(writer, sheet_name="Example", index=False)
        frame.to_excel(writer, sheet_name="All lines", index=False)
    message, dataset = read_with_suggestions(read_data, "railway", path)
    assert message.endswith("sheet='All lines', date_column='booked', amount_column='takings'")
    assert "Age" not in message and len(dataset.features) == 30


def test_read_dataset_requests_role_with_two_candidates(read_csv):
    message, dataset = read_with_suggestions(
        read_csv, "airline", make_members().assign(Sales=np.arange(40.0) ** 1.5)
    )
    assert "'Fare' (" in message and "'Sales' (" in message and dataset.target.name == "Fare"


@pytest.mark.parametrize("name", ["still_customer", "subscribed", "not churned", "Response"])
def test_read_dataset_requests_churn_label_for_ambiguous_target(read_csv, name):
    frame = make_members().assign(**{name: ["yes"] * 30 + ["no"] * 10})
    message, _ = read_with_suggestions(
        read_csv, "telecom_churn", frame, target=name, churn_label=None
    )
    assert message.endswith("churn_label='no'")


def test_read_dataset_infers_churn_label_from_values(read_csv):
    frame = make_members().assign(status=["Attrited Customer"] * 30 + ["Existing Customer"] * 10)
    assert (
        read_csv("telecom_churn", frame, target="status").resolve_label(None, "churn_label")
        == "Attrited Customer"
    )


@pytest.mark.parametrize(
    ("name", "classes", "valuable"),
    [
        ("class", [1, 2, 3], None),
        ("class", [0, 1], None),
        ("Revenue", [0, 1], 1),
        ("class", ["low", "mid", "High"], "High"),
        ("churn_risk", ["low", "mid", "High"], None),
    ],
)
def test_read_dataset_infers_valuable_label_only_when_implied(read_csv, name, classes, valuable):
    dataset = read_csv(
        "ecommerce", make_members().assign(**{name: (classes * 20)[:40]}), target=name
    )
    assert dataset.resolve_label(None, "valuable_label", required=False) == valuable


def test_read_dataset_excludes_numeric_codes_and_dates_but_not_large_amounts(read_csv):
    squares = np.arange(40) ** 2
    frame = pd.DataFrame(
        {"turnover": 100_000_000 + 7 * squares, "vip": ["Y", None] * 20, "churn": [0, 0, 1, 1] * 10}
    )
    frame = frame.assign(
        phone=13_800_000_000 + squares, contract=squares, start=41_000 + squares, day=20240101
    )
    dataset = read_csv("telecom_churn", frame)
    assert list(dataset.features) == ["turnover", "vip"]
    assert (dataset.ids.name, get_summary(dataset)["Not used: a date"]) == ("phone", "start, day")


def test_read_dataset_does_not_parse_excluded_columns(read_csv):
    frame = make_members().assign(Sales=["1"] * 39 + ["$ or €"])
    dataset = read_csv("airline", frame, exclude=["sales", "TOWN"])
    assert (list(dataset.features), get_summary(dataset)["Not used: excluded"]) == (
        ["Flight Count"],
        "town, Sales",
    )


def test_read_dataset_accepts_customer_table_without_amount(read_csv):
    dataset = read_csv("railway", make_members())
    assert dataset.target.isna().all()
    assert dataset.categorical_descriptors.town.tolist() == make_members().town.tolist()
    assert (
        read_csv("telecom_segments", make_members(), value_column="fare").values.tolist()
        == make_members().Fare.tolist()
    )


def test_read_dataset_reports_excluded_rows_without_their_content(tmp_path):
    text = make_members()[["name", "Flight Count", "Fare"]].to_csv(index=False)
    (tmp_path / "t.csv").write_text(
        f"{text}Total,{make_members()['Flight Count'].sum()},\nAcme Ltd,,\n"
    )
    dataset = read_data("airline", tmp_path / "t.csv")
    assert sorted(dataset.warnings) == ["Row 42 excluded (totals).", "Row 43 excluded (footnote)."]
    assert "Acme" not in dataset.summarize().to_csv()


def test_read_dataset_keeps_raw_header_and_values(read_csv):
    frame = pd.DataFrame(
        {
            "the  plan": ["Basic", "Basic", "basic ", "Plus"] * 10,
            "fee": ["$5", "N/A", "6", "7"] * 10,
        }
    )
    dataset = read_csv("telecom_churn", frame.assign(churn=[0, 1] * 20))
    assert dataset.header["the plan"] == "the  plan"
    assert dataset.raw_values["the plan"] == {"Basic": "Basic", "basic ": "Basic", "Plus": "Plus"}
    assert dataset.raw_values["fee"] == {"N/A": None, "$5": 5}


def test_read_dataset_computes_monthly_means_like_pandas(read_csv):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"user id": np.repeat(np.arange(100, 130), 3), "year": 2013, "month": [6, 7, 8] * 30}
    )
    frame = frame.assign(calls=rng.random(90), texts=rng.random(90)).drop(index=4)
    dataset = read_csv("telecom_segments", frame)
    np.testing.assert_allclose(
        dataset.all_features, frame.groupby("user id")[["calls", "texts"]].mean()
    )
    assert len(dataset.features) == 29
    with pytest.raises(ValueError, match="second row for customer '100'"):
        read_csv("telecom_segments", pd.concat([frame, frame[:1].assign(calls=9)]))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_read_dataset_reads_in_memory_tables_like_files(read_csv, convert):
    dataset = read_data("railway", convert(make_waybills()))
    pd.testing.assert_frame_equal(dataset.features, read_csv("railway", make_waybills()).features)
    assert read_data("railway", dataset) is dataset


@pytest.mark.parametrize("name", ["signup_ts", "createdAt", "last_login", "Join Date"])
@pytest.mark.parametrize("ticks_per_second", [1, 1_000])
def test_read_dataset_excludes_unix_timestamps(name, ticks_per_second):
    seconds = 1_600_000_000 + 7_919 * np.arange(40) ** 2
    frame = make_members().assign(**{name: seconds * ticks_per_second}, assets=seconds)
    assert list(read_data("airline", frame).features) == ["Flight Count", "town", "assets"]


def test_read_dataset_counts_purchases_without_an_amount():
    orders = make_orders(30)[["b", "c"]].set_axis(["customer", "date"], axis=1)
    dataset = read_data("railway", orders)
    expected = orders.groupby("customer", sort=False).size().tolist()
    assert dataset.features["spend"].tolist() == dataset.target.tolist() == expected
    assert dataset.target.name == "purchases"
    assert "number of purchases" in dataset.warnings[0]


def test_read_dataset_gives_true_reasons_for_zero_and_negative_amounts():
    lines = make_waybills().drop(columns="volume")
    lines.loc[lines.customer == "B0", "charge"] = -5
    lines.loc[lines.customer == "B1", "charge"] = 0
    lines = pd.concat([lines, lines[-4:].assign(customer=list("CCDD"))], ignore_index=True)
    assert set(read_data("railway", lines).warnings) == {
        "Rows excluded: missing customer id (1).",
        "Rows excluded: zero amount (2).",
        "Customers excluded: only negative amounts (1).",
        "Customers excluded: no valid row (1).",
    }


def test_read_dataset_explains_a_label_that_varies_by_month():
    with pytest.raises(InputError, match=r"varies by month.*last month, where it is always 1"):
        read_data("telecom_churn", make_monthly_rows().assign(churn=[0, 0, 1] * 30))


@pytest.mark.parametrize("states", [["new", "dormant", "steady"], [0, 1, 2]])
def test_read_dataset_predicts_churn_label_against_other_classes(states):
    frame = make_members(60).assign(state=states * 20)
    dataset = read_data("telecom_churn", frame, target="state", churn_label=states[1])
    label = dataset.resolve_label(str(states[1]), "churn_label")
    assert (dataset.target == label).tolist() == [False, True, False] * 20
    assert set(dataset.values) == {label, f"not {label}"}
    assert "against all the others" in dataset.warnings[0]


def test_read_dataset_suggests_the_target_that_contains_churn_label():
    frame = make_members(60).drop(columns="town").assign(stage=["new", "dormant", "steady"] * 20)
    _, dataset = read_with_suggestions(read_data, "telecom_churn", frame, churn_label="dormant")
    assert dataset.target.name == "stage"


def test_split_last_month_matches_pandas():
    rows = make_monthly_rows()
    dataset = read_data("telecom_segments", rows)
    earlier_means, last_month = dataset.split_last_month(dataset.features.index[5:])
    fees = rows.pivot(index="customer", columns="month", values="fee")[5:]
    np.testing.assert_allclose(earlier_means.fee, fees[[1, 2]].mean(axis=1))
    np.testing.assert_allclose(last_month.fee, fees[3])
    assert dataset.split_last_month(dataset.features.index[:5]) is None
