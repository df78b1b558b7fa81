"""`segment_customers` on a table with one row per customer."""

import numpy as np
import pandas as pd

from seglib import segment_customers
from tests.analyses.cards import check_cards


def make_three_clusters(row_count=600):
    rng = np.random.default_rng(0)
    medians = np.array([[2, 30, 100], [20, 300, 400], [5, 3, 3000]])[np.arange(row_count) % 3]
    values = medians * rng.lognormal(0, 0.4, (row_count, 3))
    return pd.DataFrame(values.round(2), columns=["visits", "points", "amount"])


def test_redundant_columns_ids_and_serial_dates_change_no_segment():
    table = make_three_clusters()
    rng = np.random.default_rng(1)
    extended = table.assign(
        cents=100 * table.amount,
        contract=rng.permutation(10**6)[:600],
        joined=rng.integers(43_000, 45_000, 600),
    )
    expected = segment_customers(table, n_clusters=3).customers.segment
    assert segment_customers(extended, n_clusters=3).customers.segment.equals(expected)


def test_mistyped_amount_moves_few_customers_and_is_reported():
    table = make_three_clusters()
    expected = segment_customers(table, n_clusters=3).customers.segment
    table.loc[0, "amount"] = 999_999
    result = segment_customers(table, n_clusters=3)
    assert (result.customers.segment != expected).sum() <= 3
    assert "typing error" in result.format_summary()


def test_binary_column_gives_distinct_names_and_no_action_on_it():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"Gender": rng.integers(2, size=200), "Age": rng.integers(18, 70, 200)})
    segments = segment_customers(table.assign(amount=rng.lognormal(5, 0.5, 200))).segments
    assert segments.name.is_unique
    assert not segments.action.str.contains("Gender|Age").any()


def test_table_without_amounts_is_described_by_its_categories():
    table = make_three_clusters().drop(columns="amount")
    table["plan"] = np.tile(["basic", "gold", "basic"], 200)
    segments = segment_customers(table, n_clusters=3).segments
    assert segments.traits.str.contains("plan = gold").sum() == 1


def test_noise_gives_no_segments_and_no_model(tmp_path):
    noise = np.random.default_rng(0).normal(100, 15, (500, 4))
    result = segment_customers(pd.DataFrame(noise, columns=[*"abc", "amount"]))
    assert "no segments" in result.headline
    assert result.customers.empty
    assert not (result.save(tmp_path) / "model.json").exists()


def test_no_saved_center_is_the_mean_of_fewer_than_three_customers():
    result = segment_customers(make_three_clusters(20), n_clusters=8)
    assert result.customers.query("not outlier").segment.value_counts().min() >= 3
    assert "instead of 8" in result.format_summary()


def test_counts_and_medians_in_the_report_match_the_csv_files(tmp_path):
    table = make_three_clusters()
    segment_customers(table, n_clusters=3).save(tmp_path)
    customers = pd.read_csv(tmp_path / "customers.csv").join(table)
    check_cards(tmp_path, customers, "amount")


def test_column_that_duplicates_the_amount_describes_no_segment():
    table = make_three_clusters()
    table.insert(0, "Tax 5%", table.amount / 20)
    segments = segment_customers(table, n_clusters=3).segments
    assert not (segments.name + segments.traits).str.contains("Tax").any()
    assert segments.traits.str.contains("amount").any()
