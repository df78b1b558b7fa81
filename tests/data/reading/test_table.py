import bz2
import csv
import datetime
import gzip
import inspect
import io

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xlwt

from seglib import read_table
from seglib.data.reading import blocks, table
from seglib.options import ReadOptions

CLEAN = pd.DataFrame(
    {
        "id": ["007", "NA", "123456789012345678", None, "9"],
        "town": ["Köln", "São Paulo, SP", "Besançon", "Málaga", "Zürich"],
        "joined": pd.to_datetime(
            ["2024-01-31", "2024-02-01", "2023-12-13", "2024-03-05", "2024-07-04"]
        ).as_unit("us"),
        "amount": [1234.5, -20.25, 0.0, np.nan, 1_000_000.75],
        "visits": [1200, 3, 0, 45, 7],
        "member": [True, False, True, True, False],
    }
)


def format_csv(frame=CLEAN, separator=",", number=str, date="%Y-%m-%d", end="\n", **options):
    def format_field(value):
        if pd.isna(value):
            return ""
        if isinstance(value, pd.Timestamp):
            return date(value) if callable(date) else value.strftime(date)
        return value if isinstance(value, str | bool) else number(value)

    file = io.StringIO()
    rows = [
        list(frame),
        *([format_field(value) for value in row] for row in frame.astype(object).to_numpy()),
    ]
    csv.writer(file, delimiter=separator, lineterminator=end, **options).writerows(rows)
    return file.getvalue()


def format_european(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


EXPORTS = {
    "clean": format_csv(),
    "windows line ends": format_csv(end="\r\n"),
    "old mac line ends": format_csv(end="\r"),
    "tabs": format_csv(separator="\t"),
    "bars": format_csv(separator="|"),
    "all quoted": format_csv(quoting=csv.QUOTE_ALL),
    "semicolons and decimal commas": format_csv(
        separator=";", number=lambda value: str(value).replace(".", ",")
    ),
    "thousands points": format_csv(separator=";", number=format_european),
    "thousands commas": format_csv(number="{:,}".format),
    "thousands spaces": format_csv(
        separator=";", number=lambda value: format_european(value).replace(".", "\u00a0")
    ),
    "dollars": format_csv(number=lambda value: f"{'-' * (value < 0)}${abs(value):,}"),
    "euros": format_csv(separator=";", number=lambda value: f"{format_european(value)} €"),
    "yuan": format_csv(number="{}元".format),
    "accountants' negatives": format_csv(
        number=lambda value: f"({-value})" if value < 0 else str(value)
    ),
    "exponents": format_csv(number="{:.10e}".format),
    "title": "Customers, first quarter\n\n" + format_csv(),
    "export details": "Report,Customers\nExported,2024-08-01\n,,,,,\n" + format_csv(),
    "separator hint": "sep=;\n" + format_csv(separator=";"),
    "group names": "Who,,Account,,Use,Use\n" + format_csv(),
    "empty rows": format_csv().replace("\n", "\n\n,,,,,\n  \n"),
    "empty last column": format_csv().replace("\n", ",\n"),
    "totals and a source": format_csv() + "Total,,,1001215,1255,\nSource: sales ledger\n",
    "a subtotal, a total and a mean": format_csv()
    + "Subtotal,,,,1255,\nGrand total,,,,1255,\nAverage,,,,251,\n",
    "a row of units": format_csv().replace("\n", "\n,,,-,-,\n", 1),
    "header repeated": format_csv(CLEAN[:2]) + format_csv(CLEAN[2:]),
    "spaces around names": format_csv(CLEAN.rename(columns=" {} ".format)),
    "flags in capitals": format_csv().replace("True", "TRUE").replace("False", "false"),
    "missing value written as N/A": format_csv().replace("-05,,", "-05,N/A,"),
    **{
        f"dates as {template}": format_csv(date=template)
        for template in [
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y",
            "%Y/%m/%d",
            "%d %b %Y",
            "%B %d, %Y",
            "%Y年%m月%d日",
        ]
    },
    **{
        f"times as {template}": format_csv(date=template)
        for template in [
            "%m/%d/%Y %I:%M:%S %p",
            "%Y-%m-%d %H:%M:%S+00",
            "%Y-%m-%dT%H:%M:%S.000Z",
            "%Y-%m-%d %H:%M:%S +0800",
            "%Y/%m/%d 上午 %I:%M:%S",
            "%d/%m/%Y  %H:%M",
            "%A, %B %d, %Y",
        ]
    },
    "a space after each comma": format_csv(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "a row of totals without a name": format_csv() + ",,,1001215,1255,\n",
}


@pytest.mark.parametrize("export", EXPORTS)
def test_read_table_gives_same_frame_for_each_export_format(read_text, export):
    pd.testing.assert_frame_equal(read_text(EXPORTS[export]), CLEAN)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-8-sig"])
def test_read_table_detects_western_and_unicode_encodings(read_text, encoding):
    pd.testing.assert_frame_equal(read_text(format_csv(), encoding), CLEAN)


def to_sheet_rows(frame):
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    return [
        list(frame),
        *([v.to_pydatetime() if isinstance(v, pd.Timestamp) else v for v in row] for row in rows),
    ]


def test_read_xlsx_skips_title_and_notes_sheet(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("Data")
    for row in [["Customers"], [], *to_sheet_rows(CLEAN)]:
        sheet.append([None, *row])
    workbook.save(tmp_path / "TABLE.XLSX")
    pd.testing.assert_frame_equal(read_table(tmp_path / "TABLE.XLSX"), CLEAN)


def test_read_xls(tmp_path):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("Data")
    date_style = xlwt.easyxf(num_format_str="yyyy-mm-dd")
    for i, row in enumerate(to_sheet_rows(CLEAN)):
        for j, value in enumerate(row):
            is_date = isinstance(value, datetime.datetime)
            sheet.write(i, j, value, date_style if is_date else xlwt.Style.default_style)
    workbook.save(tmp_path / "table.xls")
    pd.testing.assert_frame_equal(read_table(tmp_path / "table.xls"), CLEAN)


def test_read_parquet(tmp_path):
    CLEAN.astype({"town": "category", "visits": "int16"}).to_parquet(tmp_path / "table.parquet")
    pd.testing.assert_frame_equal(read_table(tmp_path / "table.parquet"), CLEAN)


def test_codes_remain_strings_under_any_column_name(read_text):
    frame = read_text(
        "a,b,c,d\n007,NA,123456789012345678,1\n012,EU,,NA\n130,NA,123456789012345679,3\n"
    )
    assert frame.a.tolist() == ["007", "012", "130"]
    assert frame.b.tolist() == ["NA", "EU", "NA"]
    assert frame.c.dropna().tolist() == ["123456789012345678", "123456789012345679"]
    assert frame.d.isna().tolist() == [False, True, False]


def test_percentages_are_numbers_and_labels_are_strings(read_text):
    frame = read_text("rate,term,network\n12.5%,1 year,3G\n7%,2 years,4G\n")
    assert frame.to_dict("list") == {
        "rate": [0.125, 0.07],
        "term": ["1 year", "2 years"],
        "network": ["3G", "4G"],
    }


def test_read_single_column(read_text):
    assert read_text("amount\n1.5\n2\n").to_dict("list") == {"amount": [1.5, 2]}
    assert read_text("full name\nJo Ann\n").to_dict("list") == {"full name": ["Jo Ann"]}


@pytest.mark.parametrize(
    ("text", "pattern", "option", "expected"),
    [
        (
            "n,x\n1,01/02/2024\n2,03/04/2024\n",
            "'x', row 2.*`day_first`",
            {"day_first": False},
            pd.Timestamp(2024, 1, 2),
        ),
        ("n;x\n1;1.234\n2;12\n", "'x', row 2.*`decimal`", {"decimal": ","}, 1234),
        (
            "n,x\n1,5\n2,6\n3,about 7\n",
            "'x', row 4 contains 'about 7'.*`missing`",
            {"missing": ["about 7"]},
            5,
        ),
        ("n,x\n1,0\n2,1\n3,3+\n", "'x', row 4.*`text_columns`", {"text_columns": ["X"]}, "0"),
        ("n,x\n1,$5\n2,€6\n", "'x' mixes the units", {"text_columns": ["x"]}, "$5"),
        ("x,x\n1,2\nn,x\n1,2\n", "'x' twice.*columns 1 and 2.*`header_row`", {"header_row": 3}, 2),
    ],
)
def test_ambiguous_file_error_names_resolving_option(read_text, text, pattern, option, expected):
    with pytest.raises(ValueError, match=pattern):
        read_text(text)
    assert read_text(text, **option).x.iloc[0] == expected


def test_unambiguous_column_resolves_format_of_others(read_text):
    frame = read_text("a;b;c;d\n1.234;2,5;01/02/2024;25/12/2024\n")
    assert (frame.a[0], frame.c[0]) == (1234, pd.Timestamp(2024, 2, 1))


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("1,2\n3,4\n", "not column names"),
        ("a,b\n1,2\n1,2\n3,4,5\n1,2\n", "row 4 has 3 values"),
        ('a,b\n1,"2\n3,4\n', "unbalanced quote"),
        ("a,b\n1,2\n2,inf\n3,4\n", "row 3 contains 'inf'"),
        ("a;b\n1;2,5\n2;3.5\n3;4,5\n", "row 3 contains '3.5'"),
    ],
)
def test_malformed_file_error_names_cause(read_text, text, pattern):
    with pytest.raises(ValueError, match=pattern):
        read_text(text)


@pytest.mark.parametrize("name", ["broken.xlsx", "broken.parquet", "broken.csv"])
def test_random_bytes_are_rejected(tmp_path, name):
    (tmp_path / name).write_bytes(np.random.default_rng(0).bytes(2_000))
    with pytest.raises(ValueError, match=name):
        read_table(tmp_path / name)


def test_row_and_column_limits(read_text, monkeypatch):
    with pytest.raises(ValueError, match="the limit is 2,000"):
        read_text(",".join(f"c{i}" for i in range(2_001)) + "\n" + "1," * 2_000 + "1\n")
    monkeypatch.setattr(table, "MAX_ROWS", 3)
    with pytest.raises(ValueError, match="limits are 3 rows"):
        read_text(format_csv())


def test_last_block_resolves_format_of_first(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2_000)
    (tmp_path / "long.csv").write_text("x;day\n" + "1.234;01/02/2024\n" * 500 + "7,5;01/31/2024\n")
    chunks = list(
        table.open_table(tmp_path / "long.csv", {}).iter_chunks({"x": None, "day": None}, {})
    )
    assert len(chunks) > 3
    assert chunks[0].iloc[0].tolist() == [1234, pd.Timestamp(2024, 1, 2)]


def test_ambiguous_auxiliary_field_resolves_no_format(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2_000)
    (tmp_path / "long.csv").write_text("used;spare\n;1,250\n" + "1;1\n" * 900 + "7,125;2,5\n")
    file = table.open_table(tmp_path / "long.csv", {}, {"decimal": "."})
    assert (
        pd.concat(file.iter_chunks({"used": "number"}, {"spare": "number"})).used.iloc[-1] == 7.125
    )


@pytest.mark.parametrize("seed", range(5))
def test_random_numbers_round_trip_in_each_format(read_text, seed):
    rng = np.random.default_rng(seed)
    values = pd.DataFrame(
        (rng.normal(size=(40, 3)) * [1, 1e3, 1e7]).round(seed + 1), columns=list("abc")
    )
    format_with_point = f"{{:,.{seed + 1}f}}".format

    def format_with_comma(value):
        return format_with_point(value).translate(str.maketrans(",.", ".,"))

    for text in (
        format_csv(values),
        format_csv(values, number=format_with_point),
        format_csv(values, ";", format_with_comma),
    ):
        pd.testing.assert_frame_equal(read_text(text), values, check_exact=True)


def test_chinese_meridiem(read_text):
    assert read_text("n,at\n1,2024/1/31 下午 3:04:05\n")["at"][0] == pd.Timestamp(
        "2024-01-31 15:04:05"
    )


def test_whitespace_delimited_columns(read_text):
    frame = read_text(' id   town  amount\n 001 "New York"   5.50\n\n 002 York\t 16.5 \n')
    assert frame.to_dict("list") == {
        "id": ["001", "002"],
        "town": ["New York", "York"],
        "amount": [5.5, 16.5],
    }
    with pytest.raises(ValueError, match="row 3 has 2 values"):
        read_text("id n amount\n1 2 3\n2   4\n3 4 5\n4 5 6\n")


def test_description_row_error_suggests_missing(read_text):
    text = 'town,age\nWhere they live,"Age, in years"\nYork,30\nLeeds,40\nHull,50\n'
    with pytest.raises(ValueError, match=r"Row 2 .*describe the columns") as error:
        read_text(text)
    assert read_text(text, **error.value.suggested_options).to_dict("list") == {
        "town": ["York", "Leeds", "Hull"],
        "age": [30, 40, 50],
    }


def test_customer_named_total_is_kept_with_warning(read_text):
    with pytest.warns(UserWarning, match="Row 4 is labeled Total"):
        assert read_text("name,a,b\nShell,1,2\nBP,3,4\nTotal,5,1\n").name.tolist() == [
            "Shell",
            "BP",
            "Total",
        ]


@pytest.mark.parametrize("size", [7, 100, 5_000])
def test_quoted_fields_round_trip_at_any_block_size(read_text, monkeypatch, size):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", size)
    rng = np.random.default_rng(size)
    texts = ["".join(["x", *rng.choice(list('ab ,"\n'), rng.integers(6)), "x"]) for _ in range(300)]
    frame = pd.DataFrame({"n": np.arange(300), "remark": texts})
    pd.testing.assert_frame_equal(read_text(format_csv(frame)), frame)


def test_unbalanced_quotes_do_not_merge_rows(read_text):
    with pytest.raises(ValueError, match="unbalanced quote in row 2"):
        read_text('a,b,c\n1,"x,2\n2,y,3\n3,"z,4\n4,w,5\n')


def test_result_is_writable(read_text):
    frame = read_text(format_csv())
    frame.loc[0, "visits"] = 1
    assert frame.visits[0] == 1


def test_labels_are_not_dates_and_daily_series_may_be_year_first(read_text):
    assert read_text("a,b\nMarketing 2024,1-5\nDecor 2023,6-10\n").dtypes.tolist() == ["str", "str"]
    days = pd.date_range("2024-01-01", periods=90, unit="us")
    assert (
        read_text(format_csv(pd.DataFrame({"n": 1, "day": days}), date="%y/%m/%d")).day.tolist()
        == days.tolist()
    )


@pytest.mark.parametrize("label", ["All", "Total (30)", "Insgesamt", "汇总"])
def test_totals_row_is_excluded_under_any_label(read_text, label):
    text = "who,amount\n" + "".join(f"c{i},{i}.5\n" for i in range(30))
    assert len(read_text(f"{text}{label},450\n")) == 30
    assert len(read_text(f"{text}{label},451\n")) == 31


@pytest.mark.parametrize("template", ["{} Total", "Subtotal", "Total for {}", "{} 汇总"])
@pytest.mark.parametrize("label_column", ["who", "region"])
@pytest.mark.parametrize("final_label", [None, "Grand Total"])
def test_subtotal_rows_are_excluded(read_text, template, label_column, final_label):
    frame = pd.DataFrame({"who": [f"c{index}" for index in range(60)]})
    frame["region"] = np.repeat(["North", "South", "East"], 20)
    frame["amount"] = np.random.default_rng(0).gamma(2, 50, 60).round(2)
    parts = []
    for region, group in frame.groupby("region", sort=False):
        subtotal = {label_column: template.format(region), "amount": group.amount.sum()}
        parts += [group, pd.DataFrame([subtotal])]
    if final_label:
        parts.append(pd.DataFrame([{"who": final_label, "amount": frame.amount.sum()}]))
    pd.testing.assert_frame_equal(read_text(format_csv(pd.concat(parts))), frame)


def test_products_named_total_are_kept(read_text):
    rng = np.random.default_rng(0)
    products = rng.choice(["Care Total", "Soap", "Brush"], 200)
    frame = pd.DataFrame({"product": products, "quantity": rng.integers(1, 4, 200)})
    assert len(read_text(format_csv(frame))) == 200


def test_last_row_equal_to_sum_of_few_rows_is_kept(read_text):
    assert (
        len(
            read_text(
                "who,claims\n" + "".join(f"c{i},{int(i < 3)}\n" for i in range(30)) + "last,3\n"
            )
        )
        == 31
    )


@pytest.mark.parametrize(
    "amounts",
    [
        ["950", "120.00 CR"],
        ["950", "1.2 k"],
        ["3 k", "1.2 k"],
        ["5.00 DR", "120.00 CR"],
        ["$5", "$1.2 M"],
        ["950", "12 kg"],
        ["950", "12%"],
        ["950", "120.00CR"],
    ],
)
def test_number_suffix_is_never_dropped(read_text, amounts):
    text = pd.DataFrame({"n": 1, "amount": amounts}).to_csv(index=False)
    with pytest.raises(ValueError, match=r"'amount'.*`text_columns`"):
        read_text(text)
    assert read_text(text, text_columns=["amount"]).amount.tolist() == amounts


def test_common_unit_is_removed(read_text):
    frame = read_text("weight,fee\n5 kg,$5\n7 kg,0\n")
    assert frame.to_dict("list") == {"weight": [5, 7], "fee": [5, 0]}


@pytest.mark.parametrize("template", ["%y/%m/%d", "%d/%m/%y", "%m/%d/%y"])
@pytest.mark.parametrize(
    "dates",
    [
        pd.date_range("2023-10-01", periods=6, freq="MS"),
        pd.date_range("2023-01-01", periods=24, freq="MS"),
        pd.date_range("2024-01-01", periods=6, freq="MS"),
        pd.date_range("2024-01-31", periods=6, freq="ME"),
        pd.date_range("2023-10-15", periods=6, freq=pd.DateOffset(months=1)),
        pd.date_range("2024-01-01", periods=366),
    ],
)
def test_two_digit_year_is_located_in_date_series(read_text, dates, template):
    text = format_csv(pd.DataFrame({"n": 1, "month": dates}), date=template)
    options = {} if template.startswith("%y") else {"day_first": template.startswith("%d")}
    assert read_text(text, **options).month.tolist() == dates.tolist()


@pytest.mark.parametrize(("template", "day_first"), [("%y/%m/%d", False), ("%d/%m/%y", True)])
@pytest.mark.parametrize(
    "dates",
    [
        ["2024-01-15", "2024-02-15", "2024-03-15"],
        ["2024-01-15", "2024-04-15", "2024-07-15"],
    ],
)
def test_series_with_day_or_year_first_requires_day_first(read_text, dates, template, day_first):
    dates = pd.to_datetime(dates)
    text = format_csv(pd.DataFrame({"n": 1, "month": dates}), date=template)
    with pytest.raises(ValueError, match="`day_first`"):
        read_text(text)
    assert read_text(text, day_first=day_first).month.tolist() == dates.tolist()


def test_timestamps_in_month_role_are_not_parsed_as_strings(monkeypatch):
    monkeypatch.delattr("seglib.data.reading.column.parse_dates")
    months = pd.to_datetime(["2024-01-01", "2024-02-01"])
    reader = table.open_table(pd.DataFrame({"month": months}), {})
    assert reader.read({"month": "month"}).month.tolist() == months.tolist()


@pytest.mark.parametrize("suffix", ["", ".25", "000", "123456", "123456789"])
def test_unix_times_are_dates_in_date_role(suffix):
    seconds = [1704067624, 946684800]
    reader = table.open_table(pd.DataFrame({"time": [f"{n}{suffix}" for n in seconds]}), {})
    expected = pd.to_datetime(seconds, unit="s")
    assert reader.read({"time": "date"}).time.tolist() == expected.tolist()


def test_compact_and_serial_dates_in_date_role():
    reader = table.open_table(pd.DataFrame({"day": [20240131, 45322.5]}), {})
    expected = [pd.Timestamp("2024-01-31"), pd.Timestamp("2024-01-31 12:00")]
    assert reader.read({"day": "date"}).day.tolist() == expected


def test_day_first_applies_to_unchecked_dates():
    reader = table.open_table(pd.DataFrame({"day": ["01/02/2024"]}), {"day_first": False})
    assert reader.read({"day": None}, check_inferred_dates=False).day[1].month == 1


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2)])
def test_read_compressed_file(tmp_path, suffix, module):
    path = tmp_path / f"table.csv.{suffix}"
    content = module.compress(format_csv().encode("cp1252"))
    path.write_bytes(content)
    pd.testing.assert_frame_equal(read_table(path), CLEAN)

    path.write_bytes(content[:-20])
    with pytest.raises(ValueError, match="cannot be read as a table"):
        read_table(path)


@pytest.mark.parametrize("options", [{}, {"header_row": 1}])
@pytest.mark.parametrize("prefix", ["", "C"])
def test_file_without_header_requires_column_names(read_text, prefix, options):
    text = f"{prefix}21\t43\t2023-01-03\n{prefix}35\t26\t2023-01-05\n"
    with pytest.raises(ValueError, match=r"row 1 contains data.*`column_names`"):
        read_text(text, **options)
    with pytest.raises(ValueError, match=r"2 names.*3 columns"):
        read_text(text, column_names=["id", "amount"])
    assert read_text(text, column_names=["id", "amount", "day"]).amount.tolist() == [43, 26]


def test_header_row_accepts_numeric_names_and_column_names_replace_it(read_text):
    assert list(read_text("2023,2024\n1,2\n", header_row=1)) == ["2023", "2024"]
    frame = read_text("x,x\n1,2\n", header_row=1, column_names=["a", "b"])
    assert frame.to_dict("list") == {"a": [1], "b": [2]}


@pytest.mark.parametrize("header", ["", "b,a\n"])
def test_default_column_names_apply_only_without_header(tmp_path, header):
    (tmp_path / "new.csv").write_text(f"{header}x,x\ny,y\n")
    reader = table.open_table(tmp_path / "new.csv", {}, {"column_names": ["a", "b"]})
    assert reader.read({"a": None}).a.tolist() == ["x", "y"]


@pytest.mark.parametrize("row_index", [0, 150])
def test_long_field_is_read_and_csv_limit_is_restored(read_text, row_index):
    limit = csv.field_size_limit()
    frame = pd.DataFrame({"n": np.arange(200), "comment": "x"})
    frame.loc[row_index, "comment"] = "x\ny" * limit
    pd.testing.assert_frame_equal(read_text(frame.to_csv(index=False)), frame)
    assert csv.field_size_limit() == limit


def test_read_table_signature_lists_read_options():
    assert list(inspect.signature(read_table).parameters) == ["data", *ReadOptions.model_fields]


@pytest.mark.parametrize("name", ["long.csv", "long.csv.gz"])
def test_iter_chunks_uses_bounded_memory(tmp_path, monkeypatch, name):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 100_000)
    row_count = 200_000
    pd.DataFrame({"n": np.arange(row_count), "plan": "basic"}).to_csv(tmp_path / name, index=False)
    baseline = pa.total_allocated_bytes()

    max_bytes = 2_000_000  # The fields total 5 MB, and Arrow's decompression buffer is 1 MB
    sizes = []
    for chunk in table.open_table(tmp_path / name, {}).iter_chunks({"n": None, "plan": None}, {}):
        sizes.append(len(chunk))
        assert pa.total_allocated_bytes() - baseline < max_bytes
    assert sum(sizes) == row_count
