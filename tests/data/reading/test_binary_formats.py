import datetime
import uuid
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seglib import read_table
from seglib.data.reading import blocks


def test_several_data_sheets_require_sheet_option(tmp_path):
    with pd.ExcelWriter(tmp_path / "two.xlsx") as writer:
        for name, n in (("2023", 1), ("2024", 2)):
            pd.DataFrame({"a": [n], "b": [n]}).to_excel(writer, sheet_name=name, index=False)
    with pytest.raises(ValueError, match=r"'2023', '2024'.*`sheet`"):
        read_table(tmp_path / "two.xlsx")
    assert read_table(tmp_path / "two.xlsx", sheet="2024").a.tolist() == [2]


def write_workbook(tmp_path, rows, update_workbook=lambda workbook: None):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    update_workbook(workbook)
    workbook.save(tmp_path / "book.xlsx")
    return tmp_path / "book.xlsx"


def test_decimal_option_does_not_affect_stored_numbers(tmp_path):
    path = write_workbook(tmp_path, [["a", "b"], [1.234, 1.234], [2.345, "2,5"], [3.456, "1.500"]])
    expected = {"a": [1.234, 2.345, 3.456], "b": [1.234, 2.5, 1500]}
    assert read_table(path, decimal=",", missing=["x"]).to_dict("list") == expected
    pd.DataFrame({"a": np.float32([1.234, 9]), "b": [1.234, -1]}).to_parquet(tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet", decimal=",", missing=["-1"]).sum().tolist() == [
        10.234,
        1.234,
    ]


def test_workbook_errors_merged_cells_and_hidden_sheets(tmp_path):
    def update_workbook(workbook):
        workbook.active.merge_cells("A2:A3")
        hidden = workbook.create_sheet("Lookup")
        hidden.sheet_state = "veryHidden"
        for _ in range(9):
            hidden.append(["x", "y"])

    path = write_workbook(
        tmp_path, [["id", "rate"], ["a", 0.5], [None, "#DIV/0!"], ["b", 2]], update_workbook
    )
    with pytest.warns(UserWarning, match="read as missing values: 1 in rate"):
        assert read_table(path).fillna(-1).to_dict("list") == {
            "id": ["a", "a", "b"],
            "rate": [0.5, -1, 2],
        }


def test_parquet_periods_uuids_and_zones(tmp_path):
    at = pd.to_datetime(["2024-01-31 23:00", "2024-02-01 01:00"]).as_unit("us")
    frame = pd.DataFrame(
        {
            "month": pd.period_range("2024-01", periods=2, freq="M"),
            "at": at.tz_localize("Asia/Tokyo"),
        }
    )
    keys = [uuid.UUID(int=1), uuid.UUID(int=2**127)]
    stored = pa.table(frame).append_column("who", pa.array([key.bytes for key in keys], pa.uuid()))
    pq.write_table(stored, tmp_path / "t.parquet")
    frame = read_table(tmp_path / "t.parquet")
    assert (frame.month.dt.month.tolist(), frame["at"].tolist()) == ([1, 2], at.tolist())
    assert frame.who.tolist() == list(map(str, keys))


def test_uncached_formulas_are_counted(tmp_path):
    path = write_workbook(tmp_path, [["a", "b"], [1, "=A2*2"], [2, "=A3*2"], [3, 6]])
    with pytest.warns(UserWarning, match="no cached value.*: 2 in book.xlsx"):
        assert read_table(path).b.isna().tolist() == [True, True, False]


@pytest.mark.parametrize("name", ["customer", None])
def test_parquet_range_index_becomes_column(tmp_path, monkeypatch, name):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1_000)
    frame = pd.DataFrame({"fee": 1.5}, pd.RangeIndex(1001, 1301, name=name))
    frame.to_parquet(tmp_path / "t.parquet")
    ids = read_table(tmp_path / "t.parquet")[name or "index"]
    assert ids.tolist() == frame.index.tolist()


def test_parquet_int96_binary_and_decimal_columns(tmp_path):
    ids = [10**20 + 1, 10**20 + 2]
    expiry = [datetime.datetime(9999, 12, 31), datetime.datetime(2024, 1, 31)]
    columns = {
        "id": pa.array(map(Decimal, ids), pa.decimal128(38, 2)),
        "fee": pa.array([Decimal("1.234"), Decimal("0")], pa.decimal128(38, 10)),
        "plan": [b"basic", "größer".encode()],
        "expiry": expiry,
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    assert read_table(tmp_path / "t.parquet", decimal=",").to_dict("list") == {
        "id": list(map(str, ids)),
        "fee": [1.234, 0],
        "plan": ["basic", "größer"],
        "expiry": expiry,
    }


def test_parquet_nested_and_opaque_columns_become_distinct_strings(tmp_path):
    columns = {"tags": [["a"], ["b", "c"]], "digest": [b"\xff\x00", b"\xff\x01"]}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet").nunique().tolist() == [2, 2]
