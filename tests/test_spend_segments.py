import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from seglib import SpendSegments
from tests.methods.forecast.logs import simulate_pareto_nbd


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_predict_on_training_table_equals_labels(convert):
    orders = simulate_pareto_nbd()
    estimator = SpendSegments().fit(convert(orders))
    labels = estimator.predict(convert(orders))
    np.testing.assert_array_equal(labels, estimator.labels_)
    assert list(labels.index) == list(orders["customer"].unique())


def test_restored_estimator_uses_named_columns():
    orders = simulate_pareto_nbd().set_axis(["a", "b", "c"], axis=1)
    estimator = SpendSegments(3, id_column="a", date_column="b", amount_column="c").fit(orders)
    restored = SpendSegments.from_dict(estimator.to_dict())
    pd.testing.assert_frame_equal(restored.place(orders), estimator.place(orders))


def test_fit_rejects_table_without_dates():
    customers = simulate_pareto_nbd().groupby("customer", as_index=False)["amount"].sum()
    with pytest.raises(ValueError, match="date_column"):
        SpendSegments().fit(customers)
