import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from seglib import find_usage_groups
from seglib.data.public import load_prepaid_usage
from tests.analyses.cards import check_cards
from tests.methods.biclusters.planted_blocks import make_three_usage_profiles


def test_groups_are_named_for_their_services_despite_a_mistyped_amount():
    usage, true_labels = make_three_usage_profiles()
    birth_years = np.random.default_rng(0).integers(1950, 2000, len(usage))
    usage = usage.assign(tenure=12, birth_year=birth_years)
    result = find_usage_groups(usage)
    assert adjusted_rand_score(true_labels, result.customers.segment) >= 0.9
    assert {name.split()[2][:-2] for name in result.segments.name} == {"voice", "data", "abroad"}

    usage.iloc[5, 0] = 999_999
    names = find_usage_groups(usage).customers["segment name"].astype(str)
    assert (names != result.customers["segment name"].astype(str)).sum() <= 5


def test_counts_and_medians_in_the_report_match_the_csv_files(tmp_path):
    usage = make_three_usage_profiles()[0].rename_axis("customer")
    usage.iloc[:60, :4] = 200
    months = pd.concat([usage.assign(month="2024-01"), usage[30:].assign(month="2024-02")])
    months["spend"] = 1.0 + months.index % 7
    find_usage_groups(months, value_column="spend").save(tmp_path)

    means = months.drop(columns="month").groupby("customer").mean()
    means.loc[usage.index[:30], "spend"] = 0  # They have no row in the last month
    customers = pd.read_csv(tmp_path / "customers.csv").join(means, on="customer")
    assert len(customers) == 900
    assert (customers.segment > 0).all()
    check_cards(tmp_path, customers, "spend")

    assert (customers.filter(like="in ").sum(axis=1) > 1).any()
    groups = pd.read_csv(tmp_path / "tables/groups.csv", index_col="column")
    assert list(groups.index) == list(customers.filter(like="in "))
    for column, group in groups.iterrows():
        assert group["customers"] == customers[column].sum()
        assert group["total value"] == pytest.approx(customers.spend[customers[column]].sum())


def test_value_is_the_sum_of_several_columns_which_remain_services():
    usage, _ = make_three_usage_profiles(n=120)
    result = find_usage_groups(usage, value_column=["voice_a", "data_a"])
    assert result.segments["total value"].sum() == pytest.approx(
        (usage.voice_a + usage.data_a).sum()
    )
    assert result.estimator.columns_used == list(usage)


def test_value_column_may_have_a_comma_in_its_name():
    usage, _ = make_three_usage_profiles(n=120)
    usage["spend, EUR"] = 1.5 + usage.index % 7
    segments = find_usage_groups(usage, value_column="spend, EUR").segments
    assert segments["total value"].sum() == pytest.approx(usage["spend, EUR"].sum())


@pytest.mark.parametrize("has_total", [False, True])
def test_default_value_is_a_total_spend_column_or_else_total_usage(has_total):
    usage = make_three_usage_profiles(n=120)[0].add_suffix("_spend")
    expected = usage.sum(axis=1)
    if has_total:
        expected = usage["user_spendings"] = 2 * expected
    segments = find_usage_groups(usage).segments
    assert segments["total value"].sum() == pytest.approx(expected.sum())
    assert segments.action.str.len().all()


def test_category_codes_and_binary_columns_are_not_usage():
    usage, labels = make_three_usage_profiles(n=120)
    result = find_usage_groups(
        usage.assign(Region=labels + 1, Channel=labels**2, member=labels % 2)
    )
    assert result.estimator.columns_used == list(usage)


def test_segments_predict_next_month_at_least_as_well_as_k_means(public_directory):
    metrics = find_usage_groups(load_prepaid_usage()).metrics
    assert metrics["segment_r2"] >= metrics["k_means_r2"] > 25


@pytest.mark.parametrize("is_listed", [False, True])
def test_value_column_is_a_service_only_if_listed(is_listed):
    usage, _ = make_three_usage_profiles(n=120)
    usage["spend"] = usage.iloc[:, 0] * 3 + 1
    columns = list(usage) if is_listed else None
    result = find_usage_groups(usage, value_column="spend", columns=columns)
    assert ("spend" in result.estimator.columns_used) == is_listed
    assert result.segments["value, %"].sum() > 50


def test_negative_columns_count_as_no_usage():
    usage, _ = make_three_usage_profiles(n=120)
    assert find_usage_groups(usage.assign(refunds=-usage.index % -7)).estimator.n_segments == 3
    with pytest.raises(ValueError, match="has usage above 0"):
        find_usage_groups(-usage)


def test_holdout_is_other_customers_if_nobody_has_two_months():
    usage = make_three_usage_profiles(n=120)[0].rename_axis("customer")
    usage["month"] = np.where(usage.index % 2, "2024-01", "2024-02")
    result = find_usage_groups(usage, id_column="customer", month_column="month")
    assert "held-out customers" in next(block.text for block in result.blocks if block.name == "r2")
    assert result.metrics["groups_r2"] > 50


def test_noise_gives_no_groups_and_no_model():
    noise = np.random.default_rng(0).normal(50, 20, (600, 6)).round(1)
    result = find_usage_groups(pd.DataFrame(noise))
    assert "no groups" in result.headline
    assert result.model is None


def test_scoring_fewer_months_than_in_training_names_that_cause():
    usage = make_three_usage_profiles()[0].rename_axis("customer")
    months = pd.concat([usage.assign(month=month) for month in ("2024-01", "2024-02")])
    model = find_usage_groups(months).model
    with pytest.warns(UserWarning, match="means over 2 months, but the table has 1"):
        model.predict(usage.assign(month="2024-03"))


def test_missing_values_in_the_inferred_value_column_are_reported():
    usage = make_three_usage_profiles()[0]
    usage["total spend"] = usage.sum(axis=1).mask(np.arange(len(usage)) < 40)
    assert find_usage_groups(usage).warnings[0].startswith("total spend is missing for 40 ")
