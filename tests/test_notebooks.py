"""The five notebooks, on public data and on a workbook with awkward ids and column names."""

import re
import tempfile

import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import seglib
from seglib.report.output import find_unmodified_results
from tests.support import (
    NOTEBOOKS,
    REPOSITORY,
    check_seglib,
    make_chinese_customers,
    read_code_cells,
    read_files,
    run_cell,
    run_cells,
)


def read_strings(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.fixture(scope="module")
def workbook_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workbook")
    with pd.ExcelWriter(directory / "客户.xlsx") as writer:
        make_chinese_customers().to_excel(writer, index=False, startrow=2)
        writer.sheets["Sheet1"]["A1"] = "客户明细表"
        writer.sheets["Sheet1"]["A8"].data_type = "s"  # the customer id =1+1 is not a formula

    arguments = ["--data", "客户.xlsx", "--replicate"]
    others = [name for name in NOTEBOOKS if name != "telecom_churn"]
    check_seglib("run", *others, *arguments, cwd=directory)
    # Unless it is listed, the one column that determines churn is excluded as a leak.
    check_seglib("run", "telecom_churn", *arguments, "-p", "columns", "<b>$x$, 地区", cwd=directory)
    return directory / "outputs/runs/客户"


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_notebook_runs_on_a_small_workbook_with_chinese_headers(workbook_run, name):
    directory = workbook_run / name
    customers = read_strings(directory / "customers.csv")
    expected_ids = make_chinese_customers()["客户编号"].str.replace("=", "'=")
    assert customers["客户编号"].tolist() == expected_ids.tolist()
    assert customers.columns[1] in ("segment", "prediction")
    assert customers.iloc[:, 1].nunique() > 1

    public_claims = read_strings(REPOSITORY / "outputs/public" / name / "claims.csv")
    assert read_strings(directory / "claims.csv").id.tolist() == public_claims.id.tolist()
    files = {path for path in directory.rglob("*") if path.is_file()}
    assert set(find_unmodified_results(directory)) == files
    assert tempfile.gettempdir() not in (directory / "notebook.ipynb").read_text()
    for figure in directory.glob("figures/*.png"):
        assert figure.with_suffix(".pdf").exists()
        assert (directory / f"tables/{figure.stem}_figure.csv").exists()


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_pages_escape_column_names_and_hide_the_code(workbook_run, name):
    page = (workbook_run / name / "report.html").read_text()
    assert "&lt;b&gt;$x$" in page
    assert not any(text in page for text in ("<b>$x$", "<script", 'src="http', "import pandas"))
    readme = (workbook_run / name / "README.md").read_text()
    assert "<b>$x$" not in re.sub(r"(?ms)^```.*?^```|^    [^\n]*", "", readme)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_model_gives_the_same_customers_for_another_file_format(workbook_run, tmp_path, name):
    table = make_chinese_customers().iloc[:, ::-1].rename(columns=str.upper)
    table.to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",", encoding="gbk")
    check_seglib(
        "score", workbook_run / name / "model.json", "new.csv", "--out", "out.csv", cwd=tmp_path
    )
    actual = read_strings(tmp_path / "out.csv").drop(columns="note")
    expected = read_strings(workbook_run / name / "customers.csv")
    expected = expected.drop(columns="observed", errors="ignore")  # a label, not a prediction
    pd.testing.assert_frame_equal(actual, expected)


def test_tiers_of_the_textbook_airline_file_increase_in_fare(reference_directory):
    path = reference_directory / "airline_44_columns_top_flyers.csv"
    fare = pd.read_csv(path)[["SUM_YR_1", "SUM_YR_2"]].sum(axis=1)
    means = fare.groupby(seglib.assign_tiers(path).customers.segment).mean()
    assert len(means) == 3
    assert means.is_monotonic_increasing


def test_churn_accuracy_on_the_iranian_file(reference_directory):
    path = reference_directory / "iranian_churn.csv"
    predictions = seglib.predict_churn(path).customers.prediction
    assert (predictions == pd.read_csv(path).Churn).mean() > 0.88


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_public_run_gives_the_committed_tables(public_run, name):
    committed = REPOSITORY / "outputs/public" / name
    for pattern in ("tables/*", "claims.csv", "exhibits.csv", "README.md", "rules.*"):
        assert read_files(public_run / name, pattern) == read_files(committed, pattern)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_analysis_depends_on_neither_the_paper_cells_nor_the_thread_count(
    public_run, tmp_path, monkeypatch, name
):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    with threadpool_limits(1):
        run_cells(name, tmp_path, skip_tag="paper", data="public")
    for file_name in ("customers.csv", "model.json"):
        assert read_files(tmp_path, file_name) == read_files(public_run / name, file_name) != {}


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_committed_outputs_contain_no_printed_text(name):
    """Printed text and warnings contain paths and versions, which differ between machines."""
    output_types = {output.output_type for cell in read_code_cells(name) for output in cell.outputs}
    assert output_types == {"display_data"}


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_rerunning_any_cell_gives_the_same_output(name, tmp_path, monkeypatch):
    outputs = []
    namespace = {}
    monkeypatch.setattr("seglib.report.notebook.display", lambda data, **_: outputs.append(data))
    monkeypatch.setenv("SEGLIB_SKIP_FIGURES", "1")

    def capture_outputs(cell):
        outputs.clear()
        run_cell(cell.source, namespace)
        return list(outputs)

    imports, parameters, data_cell, *cells = read_code_cells(name)
    capture_outputs(imports)
    capture_outputs(parameters)
    namespace.update(scale=0.05, output_dir=str(tmp_path))
    capture_outputs(data_cell)
    expected = [capture_outputs(cell) for cell in cells]
    saved = read_files(tmp_path, "**/*.csv")

    for cell, expected_outputs in zip(cells[::-1], expected[::-1], strict=True):
        assert capture_outputs(cell) == expected_outputs, cell.source
    capture_outputs(cells[-1])
    assert read_files(tmp_path, "**/*.csv") == saved
