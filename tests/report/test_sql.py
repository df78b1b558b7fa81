"""In four engines, rules.sql and `to_sql` equal the Python predictions or raise an error."""

from functools import cache
from typing import get_args

import numpy as np
import pandas as pd
import pytest
import sqlglot
from sklearn.base import clone

from seglib import PointsClassifier, RoughSetTree, RuleSetClassifier
from seglib.data.dataset import read_dataset
from seglib.data.specs import SPECS
from seglib.methods.rules.dialects import Dialect
from seglib.options import ChurnOptions
from seglib.report.sql import build_query
from tests.engines import start_engine

SERVERS = [pytest.param(name, marks=pytest.mark.servers) for name in ("postgres", "mysql")]
MODELS = [PointsClassifier(), RuleSetClassifier(6), RoughSetTree(max_leaves=24)]
N_RANDOM_TABLES = 24
N_RANDOM_TABLES_ON_SERVERS = 7  # One for each list in CATEGORIES
PLAN = "price plan"
FEE = 'net \n "fee"'
TOWN = "o'town`s"
CATEGORIES = [
    ["basic ", "Basic", "BASIC", "plus", "pro"],
    ["a", "A", "é", "e", "it's \\", "北京"],
    ["İSTANBUL", "istanbul", "Istanbul", "ΟΔΟΣ", "οδος", "Straße", "STRASSE"],
    ["08:00", "09:30", "17:00", "night"],
    ["007", "7", "07", "010"],
    ["Yes", "No", "yes."],
    ["NA", "EU", "{0}", "--x", "a%"],
]
MONTHS = {
    "iso": ["2023-11-01", "2023-12-01", "2024-01-01", "2024-02-01", "2024-03-01"],
    "digits": [202311, 202312, 202401, 202402, 202403],
    "slashes": ["11/2023", "12/2023", "01/2024", "02/2024", "03/2024"],
    "yearless": [11, 12, 1, 2, 3],
    "words": ["Nov 2023", "Dec 2023", "Jan 2024", "Feb 2024", "Mar 2024"],
}
# MariaDB cannot raise a custom message.
OVERFLOW = "BIGINT value is out of range"


@pytest.fixture(scope="module", params=["sqlite", "duckdb", *SERVERS])
def engine(request):
    with start_engine(request.param) as running:
        yield running


def read_rows(rows, directory=None, **options):
    """Read `rows` as a DataFrame, or through a CSV file in `directory`."""
    if directory:
        rows.to_csv(directory / "rows.csv", index=False)
        rows = directory / "rows.csv"
    return read_dataset(rows, SPECS["telecom_churn"], ChurnOptions(**options))


def run_query(engine, model, dataset, table=None):
    """Run the default query where it is supported."""
    dialect = "mysql" if engine.dialect == "mysql" else None
    return engine.run_query(build_query(model, dataset, table, dialect))


def assert_matches_python(result, model, dataset):
    assert list(result) == [dataset.ids.name, "prediction", "probability"]
    expected = model.place(dataset.all_features).set_axis(dataset.ids.astype(str)).sort_index()
    assert expected["prediction"].nunique() == 2
    result = result.set_axis(result.iloc[:, 0].astype(str)).sort_index()
    assert result.index.tolist() == expected.index.tolist()
    assert result["prediction"].tolist() == expected["prediction"].tolist()
    probabilities = result["probability"].astype(float)
    np.testing.assert_allclose(probabilities, expected["probability"], rtol=1e-9)


def fit_model(dataset, model=MODELS[0]):
    return clone(model).fit(dataset.features, dataset.target)


@pytest.fixture(scope="module")
def make_random_case(tmp_path_factory):
    """Return a function from a seed to a typed table, its Dataset and a fitted model."""

    @cache
    def make_case(seed, n_rows=400):
        random = np.random.default_rng(seed)
        categories = CATEGORIES[seed % len(CATEGORIES)]
        typed = pd.DataFrame(
            {
                FEE: random.lognormal(random.uniform(0, 7), 1, n_rows).round(2),
                TOWN: random.choice(categories, n_rows),
                "Calls": random.choice([-999, -2, 1, 2, 3, 4], n_rows),
                "会员": pd.array(random.random(n_rows) < 0.5, "boolean"),
            }
        )
        typed = typed.mask(random.random(typed.shape) < random.choice([0, 0.1], typed.shape[1]))
        signals = [
            ~(typed[FEE] <= typed[FEE].median()),
            typed[TOWN].isin(random.permutation(categories)[:2]),
            typed["Calls"].isin([-999, 3, 4]),
            typed["会员"].fillna(False).astype(bool),
        ]
        is_churner = np.sum(signals, axis=0) + random.normal(0, 0.5, n_rows) > 2.3
        typed["churn"] = np.where(
            is_churner, *[("yes", "no"), (1, 0), (True, False)][seed // 3 % 3]
        )
        typed.insert(0, "customer_id", [f"c{index}" for index in range(n_rows)])
        typed = pd.concat([typed, typed[:3]], ignore_index=True)

        options = {"missing": ["-999", "-999.0"]}
        if seed % 4 == 3:
            dataset = read_rows(typed, text_columns=[TOWN], **options)
        else:
            amounts = typed[FEE].map("${:,.2f}".format, na_action="ignore").fillna("N/A")
            formatted = typed.assign(**{FEE: amounts}) if seed % 2 else typed
            dataset = read_rows(formatted, tmp_path_factory.mktemp("random"), **options)
        return typed, dataset, fit_model(dataset, MODELS[seed % len(MODELS)])

    return make_case


@pytest.mark.parametrize("seed", range(N_RANDOM_TABLES))
def test_query_matches_python_on_random_tables(engine, make_random_case, seed):
    if engine.dialect in ("postgres", "mysql") and seed >= N_RANDOM_TABLES_ON_SERVERS:
        pytest.skip("The servers run only the first tables")
    rows, dataset, model = make_random_case(seed)
    engine.create_table(rows, "my customers")
    assert_matches_python(run_query(engine, model, dataset, "my customers"), model, dataset)

    engine.create_table(dataset.all_features)
    for dialect in [engine.dialect] if engine.dialect == "mysql" else [engine.dialect, None]:
        result = engine.run_query(f"SELECT {model.to_sql(dialect=dialect)} AS p FROM customers")
        assert result["p"].tolist() == model.predict(dataset.all_features).tolist()


def make_plan_table(plans, n_rows=300):
    """Generate customers who tend to churn if they have the first plan or a low fee."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(n_rows), "fee": random.integers(0, 200, n_rows) * 12.25})
    rows[PLAN] = random.choice(plans, n_rows)
    probability = 0.05 + 0.4 * (rows[PLAN] == plans[0]) + 0.4 * (rows["fee"] < 900)
    return rows.assign(churn=(random.random(n_rows) < probability).astype(int))


@pytest.fixture(scope="module")
def plan_case(tmp_path_factory):
    rows = make_plan_table(["basic", "plus", "pro"])
    dataset = read_rows(rows, tmp_path_factory.mktemp("plans"))
    model = fit_model(dataset)
    assert len(model.columns_used) == 2
    return rows, dataset, model


@pytest.mark.parametrize("text", ["$44.73", "1.473,6", "2.259", ""])
def test_text_in_numeric_column_raises(engine, plan_case, text):
    rows, dataset, model = plan_case
    engine.create_table(rows[:9].assign(fee=text))
    pattern = rf"(?i)must be numeric|{OVERFLOW}|operator does not exist|no function matches"
    with pytest.raises(Exception, match=pattern):
        run_query(engine, model, dataset)
    dialect = "mysql" if engine.dialect == "mysql" else None
    with pytest.raises(Exception, match=pattern):
        engine.run_query(f"SELECT {model.to_sql(dialect=dialect)} FROM customers")


def test_one_text_value_in_numeric_sqlite_column_raises(plan_case):
    rows, dataset, model = plan_case
    with start_engine("sqlite") as engine:
        engine.create_table(rows)
        engine.cursor.execute("UPDATE customers SET fee = '$44.73' WHERE id = 250")
        with pytest.raises(Exception, match="Column fee must be numeric"):
            run_query(engine, model, dataset)


@pytest.mark.parametrize("plan", ["BASIC", " basic", "gold"])
def test_unknown_category_raises(engine, plan_case, plan):
    rows, dataset, model = plan_case
    engine.create_table(rows[:9].assign(**{PLAN: plan}))
    with pytest.raises(Exception, match=f"training data did not have|{OVERFLOW}"):
        run_query(engine, model, dataset)


def test_rare_categories_are_not_listed(engine, tmp_path):
    rows = make_plan_table(["basic", "plus"])
    rows.loc[:19, PLAN] = [f"user{min(index, 12)}@example.com" for index in range(20)]
    dataset = read_rows(rows, tmp_path)
    model = fit_model(dataset)
    assert "@" not in build_query(model, dataset)

    engine.create_table(rows.replace({"user0@example.com": "gold"}))
    assert_matches_python(run_query(engine, model, dataset), model, dataset)
    engine.create_table(rows.replace({"basic": "BASIC", "plus": "PLUS"}))
    with pytest.raises(Exception, match=f"training data did not have|{OVERFLOW}"):
        run_query(engine, model, dataset)


@pytest.mark.parametrize(
    ("plans", "is_supported"),
    [(["Yes", "No"], True), (["1", "2", "30"], True), (["08:00", "09:30", "17:00"], False)],
)
def test_categories_retyped_by_duckdb_match_or_raise(tmp_path, plans, is_supported):
    dataset = read_rows(make_plan_table(plans), tmp_path, text_columns=[PLAN])
    model = fit_model(dataset)
    with start_engine("duckdb") as engine:
        engine.cursor.execute("CREATE TABLE customers AS FROM read_csv(?)", [str(dataset.path)])
        assert "VARCHAR" not in engine.run_query("DESCRIBE customers")["column_type"].tolist()
        if is_supported:
            assert_matches_python(run_query(engine, model, dataset), model, dataset)
        else:
            with pytest.raises(Exception, match="training data did not have"):
                run_query(engine, model, dataset)


def test_nan_and_rows_without_values_match_python(tmp_path):
    rows = make_plan_table(["basic", "plus"]).astype({"fee": object})
    rows.loc[:30, "fee"] = "NaN"
    rows.loc[0, PLAN] = None
    dataset = read_rows(rows, tmp_path)
    model = fit_model(dataset)
    with start_engine("duckdb") as engine:
        engine.cursor.execute("CREATE TABLE customers AS FROM read_csv(?)", [str(dataset.path)])
        assert_matches_python(run_query(engine, model, dataset), model, dataset)


@pytest.mark.parametrize("column", ["fee", PLAN])
def test_absent_column_raises(engine, plan_case, column):
    rows, dataset, model = plan_case
    engine.create_table(rows[:9].rename(columns={column: "renamed"}))
    with pytest.raises(Exception, match=column):
        run_query(engine, model, dataset)
    for dialect in [engine.dialect] if engine.dialect == "mysql" else [engine.dialect, None]:
        with pytest.raises(Exception, match=column):
            engine.run_query(f"SELECT {model.to_sql(dialect=dialect)} FROM customers")


@pytest.mark.parametrize("dialect", [None, *get_args(Dialect)])
def test_dialect_of_another_engine_matches_or_raises(engine, plan_case, dialect):
    rows, dataset, model = plan_case
    engine.create_table(rows)
    expression = f"SELECT id, {model.to_sql(dialect=dialect)} AS prediction FROM customers"
    for query in build_query(model, dataset, dialect=dialect), expression:
        try:
            result = engine.run_query(query).sort_values("id")
        except Exception:
            assert dialect != engine.dialect
        else:
            assert result["prediction"].tolist() == model.predict(dataset.all_features).tolist()


def make_monthly_fees(months, n_customers=300):
    """Generate shuffled fees with gaps, missing values, refunds, zeros and duplicate rows."""
    random = np.random.default_rng(1)
    ids = [f"c{index}" for index in range(n_customers)]
    rows = pd.MultiIndex.from_product([ids, months], names=["customer", "month"]).to_frame(False)
    for name in "fee", "local_fee", "minutes":
        rows[name] = random.choice([0, 0, -1, 0.1, 0.2, 0.3, 5, 20, 20, 45.5, np.nan], len(rows))
    rows["churn"] = np.repeat(random.integers(0, 2, n_customers), len(months))
    rows = rows.sample(frac=0.9, random_state=0)
    return pd.concat([rows, rows[:5]], ignore_index=True)


def fit_on_every_feature(dataset):
    is_high = dataset.features > dataset.features.median()
    model = PointsClassifier().fit(dataset.features, is_high.sum(axis=1) >= 3)
    assert len(model.columns_used) == dataset.features.shape[1] == 6
    return model


@pytest.mark.parametrize("style", MONTHS)
def test_query_builds_monthly_features(engine, tmp_path, style):
    months = MONTHS[style]
    rows = make_monthly_fees(months[:4])
    dataset = read_rows(rows, tmp_path, columns=["minutes"])
    model = fit_on_every_feature(dataset)
    engine.create_table(rows)
    assert_matches_python(run_query(engine, model, dataset), model, dataset)

    later_rows = make_monthly_fees(months)
    latest = read_rows(later_rows[later_rows["month"] != months[0]], columns=["minutes"])
    if style in ("slashes", "words"):
        for table in later_rows, later_rows[later_rows["month"] == months[-1]]:
            engine.create_table(table)
            with pytest.raises(Exception, match=f"has a new month|{OVERFLOW}"):
                run_query(engine, model, dataset)
    if style in ("iso", "slashes", "words"):
        later_rows["month"] = pd.to_datetime(later_rows["month"], format="mixed")
    engine.create_table(later_rows)
    assert_matches_python(run_query(engine, model, dataset), model, latest)


def test_query_orders_months_by_year_column(engine):
    rows = make_monthly_fees([11, 12, 1, 2])
    rows["year"] = np.where(rows["month"] > 2, 2023, 2024)
    dataset = read_rows(rows, columns=["minutes"])
    model = fit_on_every_feature(dataset)
    engine.create_table(rows)
    assert_matches_python(run_query(engine, model, dataset), model, dataset)

    engine.create_table(pd.concat([rows, rows[:20].assign(fee=77)]))
    with pytest.raises(Exception, match=f"two rows in one month|{OVERFLOW}"):
        run_query(engine, model, dataset)


def test_ids_that_differ_in_case_match_or_raise(engine):
    rows = make_monthly_fees(MONTHS["digits"]).drop_duplicates()
    rows["customer"] += "@example.com"
    rows["customer"] = rows["customer"].mask(rows["month"] == 202403, rows["customer"].str.upper())
    dataset = read_rows(rows, columns=["minutes"])
    model = fit_on_every_feature(dataset)
    engine.create_table(rows)
    if engine.dialect == "mysql":  # Its default collation merges them too
        assert len(run_query(engine, model, dataset)) == len(dataset.ids)
    else:
        with pytest.raises(Exception, match="Ids differ only in case"):
            run_query(engine, model, dataset)


@pytest.mark.parametrize(
    "keep",
    [["region=юг", "region=east"], ["region!=North"], ["paid=yes"], ["tax!=0.00"], ["tax=9.5"]],
)
def test_query_applies_the_row_filter(engine, keep):
    rows = make_plan_table(["basic", "plus"], 600)
    rows["region"] = ["Юг", "EAST", "north", None] * 150
    rows["paid"] = ["Yes", "Yes", "No", "Yes"] * 150
    rows["tax"] = [9.5, None, 0, 9.5] * 150
    rows.loc[rows["region"] == "north", PLAN] = "only in excluded rows"
    dataset = read_rows(rows, keep=keep, columns=["fee", PLAN, "tax"])
    model = fit_model(dataset)
    engine.create_table(rows.assign(paid=rows["paid"] == "Yes"))
    assert_matches_python(run_query(engine, model, dataset), model, dataset)


def test_query_without_id_returns_every_column(engine):
    rows = pd.DataFrame({"fee": [1, 1, 9, 9, 9] * 10, "churn": [1, 1, 0, 0, 0] * 10})
    dataset = read_rows(rows)
    engine.create_table(rows)
    result = run_query(engine, fit_model(dataset, MODELS[1]), dataset)
    assert result["row"].tolist() == dataset.ids.tolist()
    assert result["prediction"].tolist() == result["churn"].tolist()


def test_query_states_which_tree_rules_are_fallbacks(plan_case):
    _, dataset, _ = plan_case
    tree = fit_model(dataset, RoughSetTree())
    n_printed = tree.to_text().count("(rule ")
    assert f"rules after number {n_printed} are fallbacks" in build_query(tree, dataset)


@pytest.mark.parametrize("dialect", get_args(Dialect))
def test_every_dialect_parses_with_raw_names_and_values(make_random_case, dialect):
    _, dataset, model = make_random_case(15)
    query = build_query(model, dataset, "crm.customers", dialect)
    tree = sqlglot.parse_one(query, dialect)
    assert {FEE, TOWN} <= {column.name for column in tree.find_all(sqlglot.exp.Column)}
    literals = tree.find_all(sqlglot.exp.Literal, sqlglot.exp.National)
    assert set(CATEGORIES[1]) <= {literal.name for literal in literals}
    assert sqlglot.parse_one(model.to_sql(dialect=dialect), dialect)

    dataset = read_rows(make_monthly_fees(MONTHS["iso"]), columns=["minutes"])
    query = build_query(fit_on_every_feature(dataset), dataset, dialect=dialect)
    assert sqlglot.parse_one(query, dialect).ctes


def test_tsql_compares_text_with_binary_collation(make_random_case):
    _, dataset, model = make_random_case(15)
    for sql in build_query(model, dataset, dialect="tsql"), model.to_sql(dialect="tsql"):
        comparisons = sqlglot.parse_one(sql, "tsql").find_all(sqlglot.exp.In)
        operands = [each.this for each in comparisons if each.find(sqlglot.exp.National)]
        assert operands and all(isinstance(each, sqlglot.exp.Collate) for each in operands)
