import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import DBSCAN
from sklearn.preprocessing import minmax_scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from seglib import FragmentEncoder


def decode_fragment_numbers(encoder, X):
    return encoder.transform(X) @ encoder.bits_["place"].to_numpy() + 1


@pytest.mark.parametrize("seed", range(8))
def test_dbscan_fragments_match_scikit_learn_with_noise_in_nearest_cluster(seed):
    rng = np.random.default_rng(seed)
    x = np.sort(np.r_[rng.normal(rng.integers(7, size=400) * 100, 2), rng.uniform(-50, 700, 15)])
    labels = DBSCAN(eps=0.01, min_samples=10).fit_predict(minmax_scale(x)[:, None])
    nearest = np.abs(x[:, None] - x[labels >= 0]).argmin(axis=1)
    encoder = FragmentEncoder("dbscan", eps=0.01, min_samples=10).fit(x[:, None])
    assert np.array_equal(
        decode_fragment_numbers(encoder, x[:, None]), labels[labels >= 0][nearest] + 1
    )
    assert encoder.table_["code"].tolist() == ["000", "001", "010", "011", "100", "101", "110"]
    assert encoder.table_["noise"].sum() == (labels < 0).sum()


@pytest.mark.parametrize("n_fragments", [2, 5, 8, 40, 300])
@pytest.mark.parametrize("method", ["quantile", "dbscan"])
def test_every_value_is_in_exactly_one_printed_interval(method, n_fragments):
    x = np.random.default_rng(n_fragments).normal(size=(600, 1))
    encoder = FragmentEncoder(method, n_fragments=n_fragments, eps=0.004, min_samples=4).fit(x)
    low, high = np.array(
        [text[1:-1].replace("∞", "inf").split(", ") for text in encoder.table_["values"]], float
    ).T
    assert ((low <= x) & (x < high)).sum(axis=0).tolist() == encoder.table_["rows"].tolist()
    probes = np.r_[low[1:], np.nextafter(low[1:], -np.inf), -1e9, 1e9][:, None]
    inside = (low <= probes) & (probes < high)
    assert (inside.sum(axis=1) == 1).all()
    assert np.array_equal(inside.argmax(axis=1) + 1, decode_fragment_numbers(encoder, probes))


def test_quantile_fragments_are_balanced_and_isolate_a_frequent_value():
    assert FragmentEncoder().fit(np.arange(800.0)[:, None]).table_["rows"].between(90, 110).all()
    assert FragmentEncoder().fit(np.r_[np.zeros(900), 1:71][:, None]).table_["rows"][0] == 900
    encoder = FragmentEncoder(n_fragments=3).fit(np.r_[np.zeros(8), 1, 2][:, None])
    assert encoder.table_["rows"].tolist() == [8, 1, 1]


def test_encoder_handles_missing_values_and_categories():
    frame = pd.DataFrame(
        {
            "plan": ["基本", "基本", "基本", "b", "b", "c", "d", None],
            "fee": pd.array([1, 2, 3, 4, 5, 6, None, None], "Int64"),
            "same": 7,
            "empty": np.nan,
            "roams": [True, False] * 4,
        }
    )
    encoder = FragmentEncoder(n_fragments=4).set_output(transform="pandas").fit(frame)
    table = encoder.table_.set_index("column")
    assert table.loc["plan", "values"].tolist() == ["基本", "b", "(other)", "(blank)"]
    assert table.loc["fee", "rows"].tolist() == [2, 2, 2, 2]
    assert encoder.bits_["column"].tolist() == ["plan", "plan", "fee", "fee", "roams"]
    new = pd.DataFrame(
        {"roams": [True], "plan": "new", "fee": np.nan, "same": np.nan, "empty": 3.0, "id": "007"}
    )
    assert encoder.transform(new).iloc[0].to_dict() == {"A1": 1, "A2": 0, "A3": 1, "A4": 1, "A5": 1}


def test_unknown_values_map_to_most_frequent_fragment():
    encoder = FragmentEncoder().fit(
        pd.DataFrame({"x": [1, 2, 2], "c": pd.Categorical(["a", "b", "b"])})
    )
    assert encoder.transform(pd.DataFrame({"x": [np.nan], "c": ["z"]})).tolist() == [[1, 0]]


def test_numeric_object_column_is_treated_as_numeric():
    table = FragmentEncoder().fit(np.array([["a", 1], ["b", None], ["a", 3.0]], object)).table_
    assert table["values"].tolist() == ["a", "b", "(-∞, 2)", "[2, ∞)", "(blank)"]


def test_all_single_fragment_columns_give_one_constant_bit():
    encoder = FragmentEncoder("dbscan")
    assert encoder.fit_transform([[1, 5], [2, 5], [3, 5]]).tolist() == [[0]] * 3
    assert encoder.table_["noise"].tolist() == [3, 3]


def test_invalid_input_error_names_the_column_or_parameter():
    with pytest.raises(ValueError, match="'ratio' holds infinity"):
        FragmentEncoder().fit(pd.DataFrame({"ratio": [1, np.inf]}))
    with pytest.raises(ValueError, match="'fee' must hold numbers"):
        FragmentEncoder().fit(pd.DataFrame({"fee": [1, 2]})).transform(pd.DataFrame({"fee": ["a"]}))
    for parameters in [{"eps": 0}, {"n_fragments": 1}, {"method": "kmeans"}]:
        with pytest.raises(ValueError, match=next(iter(parameters))):
            FragmentEncoder(**parameters).fit([[1], [2]])


@parametrize_with_checks([FragmentEncoder(), FragmentEncoder("dbscan")])
def test_estimator_checks(estimator, check):
    check(estimator)
