import numpy as np
import pandas as pd

from seglib.report.naming import describe_segments, describe_usage


def test_names_follow_medians_and_categories_and_actions_follow_value():
    table = pd.DataFrame(
        {"fee (€)": [5, 6, 999_999, 20, 21, 22, 40, 41, 42], "plan": list("aaabbbbba")}
    )
    labels = np.repeat([0, 1, 2], 3)
    segments = describe_segments(table, labels, table["fee (€)"])
    assert segments.name[1] == "low fee (6), plan = a"
    assert segments.name[3] == "high fee (41)"
    assert segments.traits[3] == "fee (€): 41 (overall 22)"
    assert segments["total value"].tolist() == [1_000_010, 63, 123]
    assert [action.split()[0] for action in segments.action] == ["Serve", "Standard", "Develop"]
    assert (describe_segments(table, labels).action == "").all()


def test_segments_without_traits_have_distinct_names():
    table = pd.DataFrame({"a": [1, 2, 3] * 3, "b": np.nan})
    segments = describe_segments(table, np.repeat([0, 1, -1], 3))
    assert segments.name.is_unique
    assert segments.customers.tolist() == [3, 3]


def test_usage_segments_are_named_by_level_and_service():
    usage = pd.DataFrame({"voice": [90, 10, 1, 0], "data": [5, 10, 0, 0]})
    segments = describe_usage(usage, pd.Series({"voice": 20, "data": 10}), range(4), usage.voice)
    assert segments.name.tolist() == [
        "heavy on voice",
        "moderate, mostly data and voice",
        "light, mostly voice",
        "little or no usage",
    ]
