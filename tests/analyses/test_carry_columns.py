import numpy as np
import pandas as pd
import pytest

import seglib
from seglib.data import simulate
from tests.methods.biclusters.planted_blocks import make_three_usage_profiles
from tests.support import SKIP_FIGURES, check_seglib, read_files

CARRIED = ["name", "phone", "tariff"]


def add_contacts(table, id_column="customer"):
    numbers = pd.factorize(table[id_column])[0]
    return table.assign(
        name=[f"Person {number}" for number in numbers],
        phone=[f"0044{number:05}" for number in numbers],
        tariff=np.array(["Azurite", "Beryl"])[numbers % 2],
    )


def make_usage():
    return (
        make_three_usage_profiles(n=300)[0]
        .add_prefix("c", axis=0)
        .rename_axis("customer")
        .reset_index()
    )


def make_members():
    return simulate.airline_members(0, 0.01)[0].rename(columns={"MEMBER_NO": "customer"})


@pytest.mark.parametrize(
    ("function", "make_table", "options"),
    [
        ("segment_customers", lambda: simulate.waybills(0, 0.05)[0], {}),
        ("segment_customers", make_usage, {}),
        ("assign_tiers", make_members, {"target": "FARE"}),
        ("find_usage_groups", make_usage, {}),
        ("predict_churn", lambda: simulate.monthly_fees(0, 0.2)[0], {}),
        ("fit_decision_tree", lambda: simulate.shop_customers(0, 0.2)[0], {}),
    ],
)
def test_carried_columns_reach_only_the_customer_files(
    function, make_table, options, tmp_path, monkeypatch
):
    monkeypatch.setenv(*next(iter(SKIP_FIGURES.items())))
    analyze = getattr(seglib, function)
    table = add_contacts(make_table()).astype({"customer": "str"})
    result = analyze(table, carry_columns=CARRIED, **options)
    expected = analyze(table.drop(columns=CARRIED), **options)
    pd.testing.assert_frame_equal(result.customers.drop(columns=CARRIED), expected.customers)

    outputs = [result.customers, result.model.predict(table, carry_columns=CARRIED)]
    if result.call_list is not None:
        outputs += [result.call_list, result.model.build_call_list(table, carry_columns=CARRIED)]
    contacts = table.groupby("customer")[CARRIED].last()
    for output in outputs:
        assert list(output)[:4] == ["customer", *CARRIED]
        assert output[CARRIED].to_numpy().tolist() == contacts.loc[output.customer].values.tolist()

    for path, content in read_files(result.save(tmp_path)).items():
        has_contacts = b"Person " in content or b"Azurite" in content
        assert has_contacts == (path in ("customers.csv", "call_list.csv")), path


def test_commands_keep_raw_values_and_prefix_a_conflicting_name(tmp_path):
    table = add_contacts(make_usage()).assign(segment="old", joined="01/02/2024", score=0.25)
    table.to_csv(tmp_path / "in.csv", index=False)
    flags = "--carry-columns", "customer,phone,segment,joined,score"
    check_seglib("usage", "in.csv", "--out", "out", *flags, cwd=tmp_path, env=SKIP_FIGURES)
    check_seglib("score", "out/model.json", "in.csv", "--out", "new.csv", *flags, cwd=tmp_path)
    for path in "out/customers.csv", "new.csv":
        first = pd.read_csv(tmp_path / path, dtype=str).iloc[0, 1:5].to_dict()
        assert first == {
            "phone": "004400000",
            "input: segment": "old",
            "joined": "01/02/2024",
            "score": "0.25",
        }


def test_typed_columns_of_a_frame_are_carried():
    table = make_usage().assign(joined=pd.Timestamp("2024-02-01"), score=0.25)
    customers = seglib.find_usage_groups(table, carry_columns=["joined", "score"]).customers
    assert pd.Timestamp(customers.joined[0]) == table.joined[0]
    assert float(customers.score[0]) == 0.25
