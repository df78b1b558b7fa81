import datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from seglib import read_table
from seglib.data.reading.table import open_table

FRAME = pd.DataFrame(
    {
        "code": ["007", "012", None],
        "plan": ["basic", "gold", "basic"],
        "amount": [1.234, 2.5, None],
        "visits": [1, 2, 3],
        "member": [True, False, True],
        "joined": pd.to_datetime(["2024-01-31", "2024-02-01", None]).as_unit("us"),
    }
)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_read_table_accepts_in_memory_tables(convert):
    data = convert(FRAME.astype({"plan": "category", "visits": "int8"}))
    pd.testing.assert_frame_equal(read_table(data), FRAME)


def test_string_columns_are_typed_as_in_a_file():
    frame = pd.DataFrame({"amount": ["$1,200.50", " "], "joined": ["31/01/2024", "01/02/2024"]})
    result = read_table(frame)
    assert result.amount.dropna().tolist() == [1200.5]
    assert result.joined.tolist() == FRAME.joined[:2].tolist()


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (FRAME.set_index("code")[["visits"]], ["code", "visits"]),
        (FRAME.set_index("code", drop=False)[["code"]], ["code"]),
        (FRAME.set_index(["code", "plan"])[["visits"]], ["code", "plan", "visits"]),
        (FRAME[["visits"]].rename_axis("customer"), ["customer", "visits"]),
        (FRAME[["visits"]][1:], ["index", "visits"]),
        (FRAME[["visits"]].set_axis([0, 1, 2]), ["visits"]),
        (pd.DataFrame([[1, 2]]), ["0", "1"]),
        (FRAME.groupby("plan").agg({"visits": ["sum"]}), ["plan", "visits sum"]),
    ],
)
def test_index_and_column_labels_become_column_names(frame, expected):
    assert open_table(frame, {}).column_names == expected


def test_mixed_object_columns_and_time_zones():
    frame = pd.DataFrame(
        {
            "code": [1, "A2", None],
            "amount": [1.234, "2,5", 3],
            "day": [datetime.date(2024, 1, 31), "2024-02-01", None],
            "time": FRAME.joined.dt.tz_localize("Asia/Tokyo"),
        }
    )
    result = read_table(frame, text_columns=["code"])
    assert result.code.dropna().tolist() == ["1", "A2"]
    assert result.amount.tolist() == [1.234, 2.5, 3]
    assert result.day.equals(FRAME.joined)
    assert result.time.equals(FRAME.joined)


def test_input_frame_is_not_modified():
    frame = FRAME.copy()
    result = read_table(frame)
    result.loc[0] = result.loc[1]
    pd.testing.assert_frame_equal(frame, FRAME)


def test_frame_checksum_depends_on_values_only():
    frames = [FRAME, pl.from_pandas(FRAME), FRAME.assign(visits=0)]
    original, converted, changed = (open_table(frame, {}).compute_sha256() for frame in frames)
    assert original == converted != changed


def test_unsupported_input_type_is_named():
    with pytest.raises(ValueError, match="LazyFrame"):
        read_table(pl.LazyFrame({"a": [1]}))


def test_polars_list_column_becomes_strings():
    frame = pl.DataFrame({"tags": [["a"], ["b", "c"]]})
    assert read_table(frame).tags.tolist() == ["['a']", "['b', 'c']"]
