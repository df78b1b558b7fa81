import json
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import seglib
from seglib import CVBiclustering, OutlierKMeans, RoughSetTree, RuleSetClassifier
from seglib.data import simulate
from seglib.data.reading import blocks
from seglib.errors import InputError
from seglib.methods.scaling import Scaling
from seglib.model import Model
from seglib.options import ScoreOptions
from seglib.report.csv import to_csv
from seglib.run.score import score_file
from seglib.scoring import scorer
from tests.data.support import read_data


def fit_model(notebook, rows, directory, csv_text=None, **options):
    """Save the rows and a model of them, and return the estimator's own predictions by id."""
    (directory / "rows.csv").write_text(csv_text or rows.to_csv(index=False), "utf-8")
    dataset = read_data(notebook, directory / "rows.csv", **options)
    X = dataset.features
    scaling = None
    if notebook == "railway":
        scaling = Scaling.standard(X)
        estimator = OutlierKMeans().fit(scaling.transform(X))
    elif notebook == "telecom_segments":
        scaling = Scaling.by_mean(X)
        estimator = CVBiclustering(3, random_state=0).fit(scaling.transform(X))
    else:
        estimator = RuleSetClassifier(4) if notebook == "telecom_churn" else RoughSetTree()
        estimator.fit(X, dataset.target)

    names = list("abcdefgh")[: getattr(estimator, "n_segments", 0)]
    segments = pd.DataFrame({"name": names, "action": ""})
    Model.from_dataset(dataset, estimator, segments, scaling).save(directory / "model.json")
    predictions = estimator.labels_ + 1 if scaling else estimator.predict(X)
    return pd.Series(predictions, dataset.ids[X.index]).astype(str).sort_index()


def run_scoring(directory, name="rows.csv", **options):
    paths = directory / "model.json", directory / name, directory / "predictions.csv"
    return score_file(*paths, ScoreOptions(**options))


def read_predictions(directory, name="rows.csv", **options):
    run_scoring(directory, name, **options)
    return pd.read_csv(directory / "predictions.csv", dtype=str, index_col=0).sort_index()


def use_small_chunks(monkeypatch, block_bytes=30_000, partition_bytes=20_000):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(scorer, "BYTES_PER_PARTITION", partition_bytes)


def make_monthly_usage():
    use = simulate.usage_matrix(0, 0.1)[0].iloc[:, :12]
    return pd.concat([use.assign(month=f"2024-0{month}") for month in (1, 2)]).sample(
        frac=1, random_state=0
    )


ROW_FACTORIES = {
    "railway": lambda: simulate.waybills(0, 0.03)[0],
    "telecom_segments": make_monthly_usage,
    "telecom_churn": lambda: simulate.monthly_fees(0, 0.005)[0].sample(frac=1, random_state=0),
    "ecommerce": lambda: simulate.shop_customers(0, 0.3)[0],
}


@pytest.mark.parametrize("notebook", ROW_FACTORIES)
def test_score_file_matches_estimator_across_chunks(tmp_path, monkeypatch, notebook):
    expected = fit_model(notebook, ROW_FACTORIES[notebook](), tmp_path)
    use_small_chunks(monkeypatch)
    assert read_predictions(tmp_path).iloc[:, 0].dropna().to_dict() == expected.to_dict()


def test_score_file_gives_training_subset_the_same_segments(tmp_path):
    rows = ROW_FACTORIES["railway"]()
    expected = fit_model("railway", rows, tmp_path)
    few = rows.groupby("customer").date.max().nsmallest(5).index
    rows[rows.customer.isin(few)].to_csv(tmp_path / "few.csv", index=False)
    assert (
        read_predictions(tmp_path, "few.csv", whole_histories=True).segment.to_dict()
        == expected[few].to_dict()
    )


def test_score_file_requires_whole_histories_for_short_period(tmp_path):
    rows = ROW_FACTORIES["railway"]()
    expected = fit_model("railway", rows, tmp_path)
    newest = rows.groupby("customer").date.min().nlargest(5).index
    rows[rows.customer.isin(newest)].to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(ValueError, match="whole_histories"):
        read_predictions(tmp_path, "new.csv")
    assert (
        read_predictions(tmp_path, "new.csv", whole_histories=True).segment.to_dict()
        == expected[newest].to_dict()
    )


def test_score_file_notes_unknown_category(tmp_path):
    rows = ROW_FACTORIES["ecommerce"]()
    fit_model("ecommerce", rows, tmp_path)
    rows[:2].assign(interest=["keen", "low"]).to_csv(tmp_path / "new.csv", index=False)
    predictions = read_predictions(tmp_path, "new.csv")
    assert predictions.prediction.notna().all()
    assert predictions.note.fillna("").tolist() == [
        "a value of interest that the model has not seen",
        "",
    ]


def test_score_file_keeps_unscorable_customer_with_reason(tmp_path):
    rows = ROW_FACTORIES["telecom_churn"]()
    fit_model("telecom_churn", rows, tmp_path)
    rows[1:].drop(columns="churn").to_csv(tmp_path / "new.csv", index=False)
    predictions = read_predictions(tmp_path, "new.csv")
    assert predictions.note.dropna().to_dict() == {
        rows.customer.iloc[0]: "fewer than three months of fees"
    }
    assert predictions.prediction.isna().sum() == 1


def test_score_file_ignores_category_case_and_absent_unused_columns(tmp_path):
    rows = ROW_FACTORIES["ecommerce"]()
    expected = fit_model("ecommerce", rows, tmp_path)
    rows.assign(interest=rows.interest.str.upper()).drop(columns=["value", "age"]).to_csv(
        tmp_path / "new.csv", index=False
    )
    assert read_predictions(tmp_path, "new.csv").prediction.to_dict() == expected.to_dict()


def test_score_file_uses_auxiliary_columns_for_decimal_and_empty_rows(tmp_path, monkeypatch):
    fee = np.resize([1_500, 2_500, np.nan], 900)
    rows = pd.DataFrame(
        {
            "customer": [f"c{i}" for i in range(900)],
            "fee": fee,
            "age": np.resize([20.5, 30.5], 900),
            "value": fee > 2e3,
        }
    )
    rows.loc[0, ["fee", "age"]] = np.nan
    expected = fit_model("ecommerce", rows, tmp_path)
    assert Model.load(tmp_path / "model.json").used_features == ["fee"]
    saved = (
        rows.assign(fee=rows.fee / 1e3)
        .to_csv(sep=";", index=False, float_format="%.3f")
        .replace("0.500", "0,5")
    )
    (tmp_path / "new.csv").write_text(saved)
    use_small_chunks(monkeypatch, 15_000)
    predictions = read_predictions(tmp_path, "new.csv")
    assert predictions.prediction.dropna().to_dict() == expected.to_dict()
    assert predictions.note.dropna().to_dict() == {"c0": "no value in any column"}


def test_score_file_uses_bounded_memory(tmp_path, monkeypatch):
    rows = ROW_FACTORIES["ecommerce"]()
    fit_model("ecommerce", rows, tmp_path)
    use_small_chunks(monkeypatch, 200_000, 200_000)
    arrow_sizes = []  # tracemalloc does not see Arrow's memory
    predict_with_notes = scorer._predict_with_notes

    def record_arrow_size(*arguments):
        arrow_sizes.append(pa.total_allocated_bytes())
        return predict_with_notes(*arguments)

    monkeypatch.setattr(scorer, "_predict_with_notes", record_arrow_size)
    peaks = []
    for n_copies in (6, 48):
        repeated = pd.concat([rows] * n_copies)
        repeated.assign(customer=range(len(repeated))).to_csv(tmp_path / "long.csv", index=False)
        del repeated
        arrow_sizes[:] = [pa.total_allocated_bytes()]
        tracemalloc.start()
        lines = run_scoring(tmp_path, "long.csv")
        peaks.append(tracemalloc.get_traced_memory()[1] + max(arrow_sizes) - arrow_sizes[0])
        tracemalloc.stop()
        assert lines[0] == f"Scored {n_copies * len(rows):,} customers."
    assert peaks[1] < 2 * peaks[0]  # For eight times the rows; threads make a peak vary by a third


def test_score_file_drops_duplicate_rows_like_training(tmp_path, monkeypatch):
    rows = ROW_FACTORIES["ecommerce"]()
    expected = fit_model("ecommerce", pd.concat([rows, rows[:700]]), tmp_path)
    use_small_chunks(monkeypatch)
    lines = run_scoring(tmp_path)
    assert lines[0] == "Scored 1,200 customers."
    assert "Rows excluded: duplicate (700)." in lines
    predictions = pd.read_csv(tmp_path / "predictions.csv")
    assert predictions.customer.tolist() == rows.customer.tolist()
    assert predictions.prediction.tolist() == expected.tolist()


def test_score_file_rejects_different_rows_with_one_id(tmp_path, monkeypatch):
    rows = ROW_FACTORIES["ecommerce"]()
    fit_model("ecommerce", rows, tmp_path)
    assert "age" not in Model.load(tmp_path / "model.json").used_features
    pd.concat([rows, rows[:1].assign(age=99)]).to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(InputError) as training_error:
        read_data("ecommerce", tmp_path / "new.csv", id_column="customer")
    use_small_chunks(monkeypatch)
    with pytest.raises(InputError, match="rows 2 and 1202") as scoring_error:
        run_scoring(tmp_path, "new.csv")
    assert str(scoring_error.value) == str(training_error.value)
    assert not (tmp_path / "predictions.csv").exists()


def test_score_file_ignores_invalid_value_in_unused_column(tmp_path):
    rows = ROW_FACTORIES["ecommerce"]()
    fit_model("ecommerce", rows, tmp_path)
    new = rows[:5].assign(age=["oops", 20, 30, 40, 50])
    new.loc[4, Model.load(tmp_path / "model.json").used_features] = None
    pd.concat([new, new[:1]]).to_csv(tmp_path / "new.csv", index=False)
    assert read_predictions(tmp_path, "new.csv").prediction.notna().tolist() == [True] * 5


def test_score_file_applies_stored_read_options(tmp_path):
    rows = ROW_FACTORIES["railway"]().query("charge > 0 and date.dt.day <= 12")
    rows = rows.assign(
        date=rows.date.dt.strftime("%m/%d/%Y"),
        charge=(rows.charge.clip(upper=9_000) * 100 + 1_000)
        .map("{:,.0f}".format)
        .str.replace(",", "."),
        volume=rows.volume.astype(int).mask(rows.volume % 3 == 0, -999),
    ).drop(columns="add_on")
    saved = "Made;up;title;as;wide\n" + rows.to_csv(sep=";", index=False)
    options = {"decimal": ",", "day_first": False, "missing": ["-999"], "header_row": 2}
    expected = fit_model("railway", rows, tmp_path, saved, **options)
    assert read_predictions(tmp_path).segment.dropna().to_dict() == expected.to_dict()
    # The stored options do not apply to a file that is unambiguous.
    parsed = read_data("railway", tmp_path / "rows.csv", **options).rows
    parsed.assign(date=parsed.date.dt.strftime("%d %b %Y"), charge=parsed.charge * 1.0).to_csv(
        tmp_path / "new.csv"
    )
    assert read_predictions(tmp_path, "new.csv").segment.dropna().to_dict() == expected.to_dict()


def test_score_file_preserves_ids(tmp_path):
    rows = ROW_FACTORIES["ecommerce"]()
    rows.loc[:3, "customer"] = ["+44 7700 900123", "a\rb", "-5 (0)", "=1+1"]
    fit_model("ecommerce", rows, tmp_path, rows.to_csv(index=False, quoting=1))
    assert set(read_predictions(tmp_path).index) == {*rows.customer} - {"=1+1"} | {"'=1+1"}


def test_score_file_leaves_files_unchanged_on_error(tmp_path):
    rows = ROW_FACTORIES["ecommerce"]()
    fit_model("ecommerce", rows, tmp_path)
    model, data, output = (
        tmp_path / name for name in ("model.json", "rows.csv", "predictions.csv")
    )
    output.write_text("earlier")
    with pytest.raises(ValueError, match="is an input"):
        score_file(model, data, data, ScoreOptions())
    rows.rename(columns={"unit margin": "unit margins"}).to_csv(data, index=False)
    with pytest.raises(ValueError, match="Did you mean 'unit margins'"):
        score_file(model, data, output, ScoreOptions())
    saved = json.loads(model.read_text())
    for text, pattern in [
        (json.dumps(saved | {"format_version": 99}), "format_version"),
        (
            json.dumps(saved | {"estimator": saved["estimator"] | {"name": "read_table"}}),
            "is 'read_table'",
        ),
        (json.dumps(saved)[:200], "cannot be used"),
    ]:
        model.write_text(text)
        with pytest.raises(ValueError, match=pattern):
            score_file(model, data, output, ScoreOptions())
    assert output.read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.filterwarnings("ignore:Rows excluded")
@pytest.mark.parametrize("notebook", ROW_FACTORIES)
def test_predict_matches_score_file(tmp_path, notebook):
    rows = ROW_FACTORIES[notebook]().reset_index(drop=True)
    fit_model(notebook, rows, tmp_path)
    lines = run_scoring(tmp_path)
    predictions = Model.load(tmp_path / "model.json").predict(rows)
    assert to_csv(predictions).decode() == (tmp_path / "predictions.csv").read_text("utf-8-sig")
    assert "\n".join(lines).startswith(predictions.attrs["summary"])


def test_score_file_validates_transactions_across_chunks(tmp_path, monkeypatch):
    rows = ROW_FACTORIES["railway"]().assign(status="Paid")
    invalid_rows = [
        rows[:900].assign(customer="Guest"),
        rows[:400].assign(status="Cancelled"),
        rows[:1].assign(date=rows.date.max() + pd.Timedelta(days=200)),
    ]
    expected = fit_model("railway", rows, tmp_path, keep="status=Paid")
    rows.loc[::3, "customer"] = rows.customer.str.lower()
    pd.concat([rows, *invalid_rows]).to_csv(tmp_path / "new.csv", index=False)
    use_small_chunks(monkeypatch)
    segments = read_predictions(tmp_path, "new.csv").segment
    assert segments.rename(str.upper).to_dict() == expected.to_dict()


def test_score_file_checks_a_new_currency_column(tmp_path):
    rows = ROW_FACTORIES["railway"]()
    fit_model("railway", rows, tmp_path)
    rows["currency"] = np.resize(["EUR", "EUR", "JPY"], len(rows))
    rows.to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(InputError, match="several currencies") as error_info:
        run_scoring(tmp_path, "new.csv")
    lines = run_scoring(tmp_path, "new.csv", **error_info.value.suggested_options)
    assert "Rows excluded: filtered on currency (1,292)." in lines
    run_scoring(tmp_path, "new.csv", exclude="currency")


@pytest.mark.parametrize("prices", [["0.00", "49.00"], ["$0", "$49"]])
@pytest.mark.parametrize("keep", ["price!=0", "price=49"])
def test_stored_filter_on_a_number_selects_the_rows_of_training(tmp_path, prices, keep):
    rows = ROW_FACTORIES["ecommerce"]()
    rows["price"] = np.resize(prices, len(rows))
    expected = fit_model("ecommerce", rows, tmp_path, keep=keep)
    assert len(expected) == len(rows) // 2
    assert read_predictions(tmp_path).prediction.to_dict() == expected.to_dict()


def test_transactions_need_no_filtered_column_once_the_filter_is_removed(tmp_path):
    rows = ROW_FACTORIES["railway"]()
    expected = fit_model("railway", rows.assign(shop="a"), tmp_path, keep="shop=a")
    rows.to_csv(tmp_path / "new.csv", index=False)
    assert read_predictions(tmp_path, "new.csv", keep=[]).segment.to_dict() == expected.to_dict()


def test_score_file_applies_stored_filter_unless_replaced(tmp_path):
    rows = ROW_FACTORIES["ecommerce"]().drop(columns="customer")
    expected = fit_model("ecommerce", rows, tmp_path, keep="region!=north")
    assert set(expected.index) == set(rows.index[rows.region != "north"] + 1)
    assert read_predictions(tmp_path).prediction.rename(int).to_dict() == expected.to_dict()

    rows.drop(columns="region").to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(InputError, match=r"set `keep` to \[\]"):
        run_scoring(tmp_path, "new.csv")
    assert len(read_predictions(tmp_path, "new.csv", keep=[])) == len(rows)


def test_forecast_warns_of_a_period_over_twice_that_in_training():
    rows, _ = simulate.waybills(seed=0, scale=0.03)
    first_months = rows[rows.date < rows.date.min() + (rows.date.max() - rows.date.min()) / 3]
    model = seglib.segment_customers(first_months).model
    with pytest.warns(UserWarning) as caught:
        model.predict(rows)
    assert any("fitted on them" in str(warning.message) for warning in caught)
