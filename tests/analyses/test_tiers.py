import numpy as np
import pandas as pd
import pytest

from seglib import assign_tiers
from seglib.report.markup import format_number
from tests.analyses.cards import check_cards


@pytest.fixture
def customers():
    rng = np.random.default_rng(0)
    log_value = rng.normal(size=600)
    return pd.DataFrame(
        {
            "id": [f"c{index}" for index in range(600)],
            "age": np.round(60 + 5 * log_value + rng.normal(0, 12, 600)),
            "visits": rng.poisson(7 * np.exp(0.15 * log_value)),
            "spend": np.round(170 * np.exp(1.1 * log_value)),
        }
    )


def test_top_spenders_are_in_the_top_tier(customers):
    tiers = assign_tiers(customers).customers
    assert (tiers.segment[customers.spend.nlargest(30).index] == 3).all()
    names = tiers.groupby("segment")["segment name"].first()
    assert names.str.split(":").str[0].tolist() == ["low", "middle", "high"]


def test_mistyped_amount_moves_few_customers_and_is_reported(customers):
    expected = assign_tiers(customers).customers.segment
    customers.loc[customers.spend.idxmin(), "spend"] = 999_999
    result = assign_tiers(customers)
    assert (result.customers.segment != expected).sum() <= 4
    assert "Check the largest spend" in result.format_summary()


def test_prediction_uses_the_value_if_present_and_else_the_other_columns(customers):
    spend = customers.pop("spend")
    with_value = customers.assign(first=spend // 3, second=spend // 2)
    with_value.loc[:9, ["first", "second"]] = np.nan
    result = assign_tiers(with_value, target=["first", "second"])
    tiers = result.customers
    assert result.model.predict(with_value).segment.tolist() == tiers.segment.tolist()
    assert result.model.predict(customers).segment.tolist() == tiers["looks like"].tolist()
    assert result.segments.customers.to_dict() == tiers.segment.value_counts().to_dict()


def test_binary_target_is_rejected(customers):
    with pytest.raises(ValueError, match="left is binary"):
        assign_tiers(customers.assign(left=[0, 0, 1] * 200), target="left")


def test_few_paying_customers_form_a_tier(customers):
    spend = np.r_[np.zeros(582), np.random.default_rng(0).lognormal(3, 1.5, 18).round(2)]
    tiers = assign_tiers(customers.assign(spend=spend)).customers.segment
    assert (tiers[spend == 0] == 1).all()
    assert tiers[spend.argmax()] == 3


def test_noise_gives_no_tiers_and_no_model():
    noise = np.random.default_rng(0).normal(50, 10, (500, 4))
    result = assign_tiers(pd.DataFrame(noise, columns=["a", "b", "c", "spend"]))
    assert "no tiers" in result.headline
    assert result.model is None
    assert "segments" not in result.tables


def test_skewed_value_gives_tiers_without_numeric_features(customers):
    result = assign_tiers(customers[["id", "spend"]].assign(region=["north", "south"] * 300))
    assert result.customers.segment.nunique() == 3
    assert "too few to rely on" in result.format_summary()


def test_counts_and_medians_in_the_report_match_the_csv_files(customers, tmp_path, monkeypatch):
    monkeypatch.setattr("seglib.analyses.tiers._MAX_TRAINING_ROWS", 400)
    customers.loc[:9, "spend"] = np.nan
    result = assign_tiers(customers)
    result.save(tmp_path)
    saved = pd.read_csv(tmp_path / "customers.csv").merge(customers)
    check_cards(tmp_path, saved, "spend")
    assert f"{(saved.segment == 3).sum()} customers" in result.headline

    medians = saved.groupby("segment")[["age", "visits", "spend"]].median()
    report = (tmp_path / "README.md").read_text()
    for name, column in medians.items():
        assert f"| {name} | {' | '.join(map(format_number, column))} |" in report


def test_equal_shares_of_value_are_not_presented_as_a_finding(customers):
    result = assign_tiers(customers)
    assert "%" not in result.headline
    assert "not a finding" in result.format_summary()


def test_candidate_count_matches_the_customers_table(customers):
    result = assign_tiers(customers.assign(visits=customers.visits + customers.spend // 20))
    candidates = result.customers.query("`looks like` == 3 and segment < 3")
    assert f"Start with the {len(candidates)} customers" in result.format_summary()
