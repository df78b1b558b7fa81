import csv
import io

import numpy as np
import pandas as pd
import pytest

from seglib.report.csv import to_csv, to_csv_chunks


def round_trip(frame):
    return list(csv.reader(io.StringIO(to_csv(frame).decode(), newline="")))


def test_strings_round_trip():
    rng = np.random.default_rng(0)
    texts = ["".join(["x", *rng.choice(list('a中 ,"\r\n'), rng.integers(6))]) for _ in range(300)]
    assert round_trip(pd.DataFrame({"a,b": texts, "n": 1})) == [
        ["a,b", "n"],
        *([text, "1"] for text in texts),
    ]


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3*cmd", "@SUM(A1)", "\t=1"])
def test_formula_is_escaped_in_each_dtype(text):
    frame = pd.DataFrame(
        {text: [text], "b": pd.Categorical([text]), "c": pd.Series([text], dtype=object)}
    )
    assert round_trip(frame) == [[f"'{text}", "b", "c"], [f"'{text}"] * 3]


@pytest.mark.parametrize("text", ["+44 7700 900123", "+1 (555) 010-0000", "-12.5", "a=b"])
def test_signed_number_is_not_escaped(text):
    assert round_trip(pd.DataFrame({"id": [text]}))[1] == [text]


def test_floats_keep_six_digits_and_integer_part():
    values = np.random.default_rng(0).normal(size=500) * 10.0 ** np.resize(np.arange(-5, 14), 500)
    expected = [float(f"{value:.0f}" if abs(value) >= 1e5 else f"{value:.6g}") for value in values]
    assert [
        float(text) for (text,) in round_trip(pd.DataFrame({"x": values}))[1:]
    ] == pytest.approx(expected, 1e-14)


def test_missing_values_booleans_and_mixed_columns():
    frame = pd.DataFrame(
        {"a": [-0.0, None], "b": [True, False], "c": [1 / 3, "x"], "d": pd.array([None, 2])}
    )
    assert to_csv(frame) == b"a,b,c,d\n0,True,0.333333,\n,False,x,2\n"
    assert to_csv(frame[["a"]]) == b'a\n0\n""\n'


def test_bom_precedes_header_only():
    frame = pd.DataFrame({"town": ["Köln"]})
    assert to_csv_chunks(frame, bom=True) == ["town\n".encode("utf-8-sig"), "Köln\n".encode()]
