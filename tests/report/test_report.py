"""A notebook's report: what it displays, what it saves, and the pages that are built from both."""

import codecs
import html
import re

import nbformat
import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

from seglib import fit_decision_tree
from seglib.errors import InputError
from seglib.methods.readings import Reading
from seglib.parameters import EcommerceParameters
from seglib.report import canvas
from seglib.report.blocks import Paragraph, Table, format_fields
from seglib.report.claims import CONSISTENCY_CHECK, require_near
from seglib.report.notebook import Report, read_notebook_dataset
from seglib.report.output import read_manifest
from seglib.report.pages import protect_math, render_formats, render_notebook_pages
from tests.support import make_chinese_customers, read_files

TABLE = pd.DataFrame({"a": [1]})
READINGS = [
    Reading("as worded", "to the letter", {"alpha": 1.05, "n_levels": 1}),
    Reading("repaired", "with a repair", {"alpha": 1.05, "n_levels": 2}, "two levels"),
]
MARKUP_STRINGS = [
    "<b>$x$",
    "a|b *c* _d_ [e](f) \\ &amp; ~~h~~",
    "snake_case",
    "# 1. - x",
    "1. x",
    "- x",
    "{{ x }}",
]


@pytest.fixture(scope="module")
def dataset():
    return read_notebook_dataset(EcommerceParameters(scale=0.05))


@pytest.fixture(scope="module")
def result(dataset):
    return fit_decision_tree(dataset)


@pytest.fixture
def outputs(monkeypatch):
    """The outputs that the report displays, in notebook format."""
    outputs = []

    def record_output(data, metadata, raw):
        outputs.append(nbformat.v4.new_output("display_data", data=data, metadata=metadata))

    monkeypatch.setattr("seglib.report.notebook.display", record_output)
    return outputs


@pytest.fixture
def create_report(dataset, outputs, tmp_path):
    def create_report(**overrides):
        return Report(EcommerceParameters(**{"output_dir": tmp_path} | overrides), dataset)

    return create_report


def add_claim(report, claim_id, value, **options):
    report.judge_claim(
        claim_id,
        "It is one",
        section="3.1",
        paper="1",
        statistic="count",
        value=value,
        criterion=require_near(1),
        ours=str(value),
        **options,
    )


def test_as_published_requires_no_override_no_redefined_step_and_no_deviation(create_report):
    report = create_report()
    report.select_reading(READINGS, alpha=1.05, n_levels=None)
    report.show_steps(require_near)
    assert report.published == "As published"

    assert report.select_reading(READINGS, alpha=1.2).alpha == 1.2
    report.show_steps(add_claim)
    assert report.published == "With alpha = 1.2 and add_claim redefined"

    repaired = create_report(reading="repaired")
    repaired.select_reading(READINGS)
    assert repaired.published == "With our change to the method (two levels)"
    with pytest.raises(InputError, match=r"must be one of \['as worded', 'repaired'\]"):
        create_report(reading="other").select_reading(READINGS)


def test_step_is_shown_without_its_docstring_examples(create_report, outputs):
    create_report().show_steps(require_near)
    markdown = outputs[-1].data["text/plain"]
    assert "def require_near(" in markdown
    assert "return Criterion" in markdown
    assert ">>>" not in markdown


def test_claims_are_sorted_replaced_by_id_and_untestable_without_a_value(create_report, tmp_path):
    report = create_report()
    add_claim(report, "X10", 5)
    add_claim(report, "X10", 1)
    add_claim(report, "X2", 1, needs={"three tiers": False})
    add_claim(report, "X1", np.nan)
    report.save()
    verdicts = pd.read_csv(tmp_path / "claims.csv", index_col="id").verdict
    assert list(verdicts.items()) == [("X1", "untestable"), ("X2", "untestable"), ("X10", "holds")]


def test_consistency_checks_are_tallied_separately(create_report, outputs):
    report = create_report()
    add_claim(report, "X1", 1)
    add_claim(report, "X2", 1, basis=CONSISTENCY_CHECK)
    report.save()
    assert "**holds: 1 · holds (check): 1**" in outputs[-2].data["text/plain"]


def test_nothing_is_written_before_save(create_report, result, tmp_path):
    report = create_report()
    report.show_result(result)
    report.save()
    saved = read_files(tmp_path)

    report = create_report(seed=1)
    report.show_table("sizes", TABLE, "Sizes")
    assert read_files(tmp_path) == saved
    with pytest.raises(InputError, match="Run all cells"):
        report.save()
    assert read_files(tmp_path) == saved


def test_result_of_an_earlier_data_cell_is_rejected(outputs, result):
    parameters = EcommerceParameters(scale=0.05, seed=1)
    with pytest.raises(InputError, match="before the data cell last ran"):
        Report(parameters, read_notebook_dataset(parameters)).show_result(result)


def test_save_removes_stale_results_and_displays_the_directory(
    create_report, result, outputs, tmp_path
):
    report = create_report()
    report.show_table("stale", TABLE, "Stale")
    report.show_result(result)
    report.save()

    report = create_report()
    add_claim(report, "X1", 1)
    report.save()
    assert not {"tables/stale.csv", "model.json", "customers.csv"} & read_files(tmp_path).keys()
    assert str(tmp_path) in outputs[-1].data["text/html"]


def test_default_output_directory_is_unique_to_the_parameters(create_report, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in (0, 1, 0):
        report = create_report(seed=seed, output_dir="outputs/scratch/ecommerce")
        add_claim(report, "X1", 1)
        report.save()
    directories = (tmp_path / "outputs/scratch").iterdir()
    assert sorted(read_manifest(directory)["seed"] for directory in directories) == [0, 1]


def test_notebook_pages_open_with_the_verdicts_and_hide_the_code(create_report, outputs, tmp_path):
    report = create_report()
    report.show_exhibits(
        [
            ("Table 2", "Sizes", "sizes", "regenerated"),
            ("Figure 1", "A plot", "plot", "redrawn"),
            ("Figure 2", "Unknown", None, "lost"),
        ]
    )
    report.show_table("sizes", pd.DataFrame({"α_1, %": [12.345]}), "Sizes")
    report.show_figure("plot", Figure((1, 1)))
    add_claim(report, "X1", 1)
    report.show_conclusion("It generalises.")
    report.save()
    exhibit_files = pd.read_csv(tmp_path / "exhibits.csv").file.fillna("")
    assert exhibit_files.tolist() == ["tables/sizes.csv", "figures/plot.png", ""]
    latex = (tmp_path / "tables/sizes.tex").read_text()
    assert "$\\alpha$\\_1, \\% \\\\\n\\midrule\n12.3 \\\\\n\\bottomrule" in latex

    formula = "```math\nH = \\sum_j d_j\n```"
    title = (
        "# Title\n\nThis copy shows simulated data. See\nelsewhere.\n\n[The manual](../docs/a.md)"
    )
    cells = [
        nbformat.v4.new_markdown_cell(title),
        nbformat.v4.new_markdown_cell("## Step\n\n$$H = \\sum_j d_j$$"),
        nbformat.v4.new_code_cell("secret = 1", outputs=outputs),
    ]
    notebook = nbformat.v4.new_notebook(cells=cells)
    pages = render_notebook_pages(notebook, read_files(tmp_path), read_manifest(tmp_path))
    page = pages["report.html"].decode().partition("<body")[2]
    readme = pages["README.md"].decode()
    for text in (page, readme):
        positions = [text.index(part) for part in ("Title", "It generalises.", "#X1", "The manual")]
        assert positions == sorted(positions)
        assert "In the paper: Table 2, regenerated" in text
        assert not any(part in text for part in ("secret", "elsewhere", str(tmp_path)))
    assert "<msub" in page
    assert "../docs" not in page
    for part in (formula, "(../../../docs/a.md)", "![plot](figures/plot.png)", "| 12.3 |"):
        assert part in readme


def test_analysis_pages_have_the_summary_then_the_evidence_and_no_customer_id(tmp_path):
    customers = make_chinese_customers(200).drop(columns="是否流失")
    customers["客户编号"] = [f"user{index}@example.com" for index in range(200)]
    customers.to_csv(tmp_path / "north.csv", index=False)
    result = fit_decision_tree(tmp_path / "north.csv", target="客户价值")
    files = read_files(result.save(tmp_path / "out"))

    for name in ("report.html", "README.md"):
        text = files[name].decode().rpartition("<body")[2]
        positions = [
            text.index(part) for part in ("north", result.headline, "Evidence", "Input data")
        ]
        assert positions == sorted(positions)
    assert {name for name in files if b"@example.com" in files[name]} == {"customers.csv"}
    assert not any(str(tmp_path).encode() in content for content in files.values())


@pytest.mark.parametrize("text", MARKUP_STRINGS)
def test_user_text_is_literal_in_html_and_markdown(text):
    segments = pd.DataFrame(
        {"name": text, "customers": 1, "customers, %": 100, "traits": text}, [1]
    )
    cases = [
        ("block", {"block": Paragraph("", text)}, text),
        ("frame", {"frame": pd.DataFrame({text: [text]})}, f"{text} {text}"),
        ("cards", {"segments": segments}, text),
    ]
    parser = MarkdownIt().enable(["table", "strikethrough"])
    for macro, arguments, expected in cases:
        page, markdown = render_formats("output", macro=macro, arguments=arguments)
        for rendered in (page, parser.render(markdown)):
            words = html.unescape(re.sub(r"(?s)<style.*?</style>|<.*?>", " ", rendered)).split()
            assert expected in " ".join(words)


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("$a_1$ and $\\{b\\}$", "$`a_1`$ and $`\\{b\\}`$"),
        ("So\n$$\nx \\; y\n$$", "So\n\n```math\nx \\; y\n```\n"),
        ("- So\n  $$x$$", "- So\n\n  ```math\n  x\n  ```\n"),
        ("$`a`$, `$b$`, \\$c\\$, $5 or $6", None),
        ("```math\n\\text{$x$}\n```", None),
    ],
)
def test_protect_math_converts_only_unprotected_formulas(markdown, expected):
    assert protect_math(markdown) == (expected or markdown)


def test_pdf_has_no_title():
    pdfs = set()
    for title in ("One title", "Another title"):
        figure, _ = canvas.create_panels(title, None, (4, 2))
        pdfs.add(canvas.render_figure(figure)[1])
        assert figure.texts[0].get_visible()
    assert len(pdfs) == 1


def test_wide_latex_table_continues_with_its_first_column():
    frame = pd.DataFrame([range(30)], columns=[f"column{index}x" for index in range(30)])
    latex = Table("t", frame, "Caption").to_latex()
    assert latex.count("column0x") == latex.count(r"\begin{tabular}") == 3
    assert all(latex.count(name) == 1 for name in frame.columns[1:])


def test_format_fields_chooses_the_digits_by_column():
    frame = pd.DataFrame(
        {
            "wide": [12345.6, 1.5, 0.00004, np.nan],
            "integral": [1200.0, 0, 3, 4],
            "of all, %": [31.51, 0, 0.02, 100],
            "shared": [12.34, 0.5, 0.004, 1],
        }
    )
    assert format_fields(frame).to_dict("list") == {
        "wide": ["12,346", "1.5", "4e-05", ""],
        "integral": ["1,200", "0", "3", "4"],
        "of all, %": ["31.5", "0.0", "0.02", "100.0"],
        "shared": ["12.3", "0.5", "0.004", "1.0"],
    }


def test_latex_table_supports_duplicate_names_and_no_rows():
    frame = pd.DataFrame([[1, "x"]], columns=["a", "a"])
    assert "1 & x" in Table("t", frame, "Caption").to_latex()
    assert r"\bottomrule" in Table("t", frame[:0], "Caption").to_latex()


def test_files_that_users_open_have_a_byte_order_mark_and_sql_has_none(result, tmp_path):
    files = read_files(result.save(tmp_path))
    assert not files["rules.txt"].isascii()
    for name in ("customers.csv", "rules.txt", "tables/rules.csv"):
        assert files[name].startswith(codecs.BOM_UTF8)
    assert not files["rules.sql"].startswith(codecs.BOM_UTF8)
