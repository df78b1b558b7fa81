"""Every estimator reads tables, targets and parameters by the same rules."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer

from seglib import (
    ChiSquareSelector,
    CVBiclustering,
    DensityTiers,
    FragmentEncoder,
    FrequentBiclustering,
    KMeansLevels,
    OCATClassifier,
    OutlierKMeans,
    PointsClassifier,
    RoughSetTree,
    RuleSetClassifier,
    UsageSegments,
)
from seglib.methods.quantile_bins import QuantileBins

GROUP = np.arange(150) % 3
VALUES = np.round(np.random.default_rng(0).gamma(3, size=(150, 4)) + np.outer(GROUP, [4, 6, 2, 0]))
TABLE = pd.DataFrame(VALUES, columns=list("abcd"))
TARGET = GROUP == 2

NUMERIC = [KMeansLevels(), DensityTiers(), OutlierKMeans(3, n_init=2), CVBiclustering(1, n_init=8)]
NUMERIC += [UsageSegments(2)]
CLASSIFIERS = [RuleSetClassifier(3, n_rounds=5), RoughSetTree(), OCATClassifier(binarize=8)]
ESTIMATORS = [*NUMERIC, *CLASSIFIERS, ChiSquareSelector(), FragmentEncoder(), QuantileBins()]

EQUIVALENT_TABLES = {
    "years as names": TABLE.set_axis([2020, 2021, 2022, 2023], axis=1),
    "names that look like positions": TABLE.set_axis([3, 2, 1, 0], axis=1),
    "mixed names": TABLE.set_axis(["a", 1, 2, "d"], axis=1),
    "two-level names": TABLE.set_axis(
        pd.MultiIndex.from_product([["p", "q"], ["sum", "max"]]), axis=1
    ),
    "repeated index": TABLE.set_axis([7] * len(TABLE)),
    "nullable": TABLE.astype("Int64"),
    "sparse columns": TABLE.astype(pd.SparseDtype(float, 0)),
    "decimals": TABLE.map(Decimal),
}


def parametrize_estimators(estimators):
    return pytest.mark.parametrize(
        "estimator", estimators, ids=lambda estimator: type(estimator).__name__
    )


def predict_or_transform(model, X):
    return np.asarray(model.predict(X) if hasattr(model, "predict") else model.transform(X), float)


@parametrize_estimators(ESTIMATORS)
@pytest.mark.parametrize("variant", EQUIVALENT_TABLES)
def test_column_names_index_and_dtypes_do_not_change_output(estimator, variant):
    expected = predict_or_transform(clone(estimator).fit(VALUES, TARGET), VALUES)
    table = EQUIVALENT_TABLES[variant]
    model = pickle.loads(pickle.dumps(clone(estimator).fit(table, TARGET)))
    for new_rows in table, table.iloc[:, ::-1], VALUES:
        np.testing.assert_array_equal(predict_or_transform(model, new_rows), expected)


@parametrize_estimators([*ESTIMATORS, PointsClassifier()])
@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table], ids=["polars", "arrow"])
def test_polars_and_arrow_columns_are_matched_by_name(estimator, convert):
    pandas_model = clone(estimator).fit(TABLE, TARGET)
    expected = predict_or_transform(pandas_model, TABLE)
    model = clone(estimator).fit(convert(TABLE), TARGET)
    assert model.feature_names_in_.tolist() == list("abcd")

    reordered = TABLE.assign(unused="text").iloc[:, ::-1]
    np.testing.assert_array_equal(predict_or_transform(pandas_model, convert(reordered)), expected)
    np.testing.assert_array_equal(predict_or_transform(model, convert(reordered)), expected)
    np.testing.assert_array_equal(predict_or_transform(model, reordered), expected)
    with pytest.raises(ValueError, match="'z'"):
        predict_or_transform(
            clone(estimator).fit(convert(TABLE.rename(columns={"b": "z"})), TARGET), TABLE
        )


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table], ids=["polars", "arrow"])
def test_polars_and_arrow_population_is_matched_by_name(convert):
    levels = TABLE // 5
    expected = FrequentBiclustering(0.1).fit(levels[:90], population=levels)
    actual = FrequentBiclustering(0.1).fit(
        convert(levels[:90]), population=convert(levels.iloc[:, ::-1])
    )
    pd.testing.assert_frame_equal(actual.table_, expected.table_)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["basic", "gold"])])
def test_polars_categories_and_nulls_are_read_like_pandas(dtype):
    columns = {"plan": ["basic", None, "gold"] * 50, "active": [True, False, None, True, True] * 30}
    expected = RoughSetTree().fit(pd.DataFrame(columns), TARGET)
    table = pl.DataFrame(columns, schema_overrides={"plan": dtype})
    assert RoughSetTree().fit(table, pl.Series("class", TARGET)).to_dict() == expected.to_dict()


@parametrize_estimators(ESTIMATORS)
def test_empty_input_gives_empty_output_or_value_error(estimator):
    model = clone(estimator).fit(TABLE, TARGET)
    if isinstance(model, OutlierKMeans | CVBiclustering | UsageSegments | OCATClassifier):
        with pytest.raises(ValueError, match="at least one row"):
            model.predict(TABLE[:0])
    else:
        assert len(predict_or_transform(model, TABLE[:0])) == 0


@parametrize_estimators(
    [estimator for estimator in ESTIMATORS if "random_state" in estimator.get_params()]
)
def test_the_default_seed_is_fixed(estimator):
    assert type(estimator)().random_state == 0


def test_integer_column_key_is_matched_by_name_before_position():
    table = EQUIVALENT_TABLES["names that look like positions"]
    assert KMeansLevels(cuts={3: [5]}).fit(table).cuts_["3"].tolist() == [5]
    assert KMeansLevels(cuts={3: [5]}).fit(TABLE).cuts_["d"].tolist() == [5]


@parametrize_estimators([KMeansLevels(), QuantileBins(), FragmentEncoder(), ChiSquareSelector()])
@pytest.mark.parametrize("table", [TABLE, pd.DataFrame(VALUES)], ids=["named", "numbered"])
def test_a_column_transformer_gives_named_output(estimator, table):
    transformer = make_column_transformer((clone(estimator), [0, 1])).set_output(transform="pandas")
    transformed = transformer.fit_transform(table, TARGET)
    assert transformed.columns.tolist() == transformer.get_feature_names_out().tolist()
    np.testing.assert_array_equal(
        transformed, clone(estimator).fit_transform(VALUES[:, :2], TARGET)
    )


@parametrize_estimators(NUMERIC)
@pytest.mark.parametrize(
    "column", [pd.cut(TABLE.a, 3), datetime.date(2020, 1, 1), "text"], ids=["cut", "date", "text"]
)
def test_non_numeric_column_error_names_the_column(estimator, column):
    with pytest.raises((TypeError, ValueError), match="Column 'odd' must hold numbers"):
        clone(estimator).fit(TABLE.assign(odd=column))


def test_decimal_and_date_objects_are_not_read_as_strings():
    amounts = (TABLE.a + np.arange(150) / 256).mask(TABLE.index % 9 == 0)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(
        (150 * TABLE.b + TABLE.index).mask(TABLE.index % 7 == 0), "D"
    )
    native = pd.DataFrame({"amount": amounts, "day": days})
    objects = pd.DataFrame({"amount": amounts.map(Decimal), "day": days.dt.date}).astype(object)
    objects = objects.where(native.notna(), None)
    expected = ChiSquareSelector().fit(native, TARGET).report_
    actual = ChiSquareSelector().fit(objects, TARGET).report_
    pd.testing.assert_frame_equal(actual, expected)
    for estimator in RoughSetTree(), FragmentEncoder():
        with pytest.raises(ValueError, match="'day' must hold numbers, not dates"):
            estimator.fit(objects, TARGET)


def test_integer_categories_match_floats_with_missing_values():
    encoder = FragmentEncoder().fit(pd.DataFrame({"plan": pd.Categorical([1, 1, 1, 2, 2, 3])}))
    assert encoder.transform(pd.DataFrame({"plan": [1, 2, 3, np.nan]})).tolist() == [
        [0, 0],
        [0, 1],
        [1, 0],
        [0, 0],
    ]


@parametrize_estimators(CLASSIFIERS)
def test_invalid_target_error_names_the_target(estimator):
    for target, message in [
        (pd.Series([0, "yes"] * 75, name="churn"), "'churn' mixes types"),
        (pd.cut(TABLE.a, 2), "'a' holds .* whole number or a string"),
        (pd.DataFrame({"churn": ["no"] * 150}), "'churn' has one class only, 'no'"),
    ]:
        with pytest.raises(ValueError, match=message):
            clone(estimator).fit(TABLE, target)
