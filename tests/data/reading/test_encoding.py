import numpy as np
import pandas as pd
import pytest

from seglib.data.reading.table import open_table


@pytest.mark.parametrize(
    ("encoding", "name", "values"),
    [
        ("gbk", "客户名称", ["北京分公司", "上海铁路货运", "广州贸易"]),
        ("big5", "客戶名稱", ["臺北分公司", "高雄鐵路貨運", "新竹貿易"]),
        ("cp950", "客戶名稱", ["臺北分公司", "高雄鐵路貨運 €", "新竹貿易"]),
        ("cp949", "지역", ["서울", "부산", "대구"]),
        ("shift_jis", "都市", ["東京", "大阪", "さいたま"]),
        ("cp1250", "miasto", ["Łódź", "Kraków", "Gdańsk", "Poznań", "Wrocław"]),
        ("cp1251", "Город", ["Москва", "Казань", "Самара"]),
        ("cp1254", "şehir", ["İstanbul", "Eskişehir", "Muğla", "Diyarbakır"]),
        ("utf-8", "town", ["Köln", "北京"]),
        ("utf-8-sig", "town", ["Köln", "北京"]),
    ],
)
def test_encoding_is_detected_and_noted_unless_utf8(tmp_path, encoding, name, values):
    pd.DataFrame({name: values, "n": 1}).to_csv(tmp_path / "t.csv", index=False, encoding=encoding)
    reader = open_table(tmp_path / "t.csv", {})
    assert reader.read({name: None})[name].tolist() == values
    assert ("Encoding" in reader.notes) != encoding.startswith("utf-8")


@pytest.mark.parametrize("template", ["£{}", "€{}", "{} €", "¥{}"])
def test_currency_sign_alone_means_windows_1252(read_text, template):
    text = "n,amount\n" + "".join(f"1,{template.format(n)}\n" for n in range(30))
    assert read_text(text, "cp1252").amount.tolist() == list(range(30))


@pytest.mark.parametrize("encoding", ["cp1251", "utf-8"])
def test_default_encoding_applies_unless_file_is_unicode(tmp_path, encoding):
    (tmp_path / "t.csv").write_text("n,grade\n1,Я\n", encoding)
    reader = open_table(tmp_path / "t.csv", {}, {"encoding": "cp1251"})
    assert reader.read({"grade": None}).grade.tolist() == ["Я"]


@pytest.mark.parametrize(
    ("encoding", "pattern"), [("utf-8", "not utf-8 text"), ("latin-0", "unknown encoding")]
)
def test_wrong_encoding_option_is_reported(read_text, encoding, pattern):
    with pytest.raises(ValueError, match=pattern):
        read_text("name,n\n" + "Smith,1\n" * 200 + "Müller,2\n", "cp1252", encoding=encoding)


@pytest.mark.parametrize(
    ("encoding", "characters"),
    [("gbk", "是否"), ("big5", "是否"), ("cp1252", "€£"), ("utf-16-be", "ab")],
)
def test_encoding_is_detected_from_few_fields_among_numbers(read_text, encoding, characters):
    expected = pd.DataFrame({"amount": np.arange(300) / 8, "answer": list(characters) * 150})
    pd.testing.assert_frame_equal(read_text(expected.to_csv(index=False), encoding), expected)


def test_encoding_option_overrides_detection(read_text):
    assert read_text("город,n\nМосква,1\n", "cp1251", encoding="cp1251").город[0] == "Москва"


def test_encoding_is_detected_from_last_row(read_text):
    assert read_text("name,n\n" + "plain,1\n" * 60_000 + "Müller,2\n").name.iloc[-1] == "Müller"


@pytest.mark.parametrize("template", ["{}元", "￥{}"])
def test_gbk_currency_is_parsed_or_requires_encoding(read_text, template):
    text = "n,amount\n" + "".join(f"{i},{template.format(550 + i)}\n" for i in range(30))
    with pytest.raises(ValueError, match="set `encoding`"):
        read_text(text, "gbk", encoding="cp1252")
    assert read_text(text, "gbk", encoding="gbk").amount.tolist() == list(range(550, 580))
    try:
        assert read_text(text, "gbk").amount.tolist() == list(range(550, 580))
    except ValueError as error:
        assert "set `encoding`" in str(error)


def test_nul_byte_error_suggests_encoding(read_text):
    with pytest.raises(ValueError, match="NUL") as error:
        read_text("a,b\n1,2\0\n3,4\n")
    assert read_text("a,b\n1,2\0\n3,4\n", **error.value.suggested_options).b.tolist() == [2, 4]
