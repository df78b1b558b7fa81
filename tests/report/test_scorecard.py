"""From a sweep's evidence to the notebook's claims and the scorecard."""

import itertools
import xml.etree.ElementTree as ET
from pathlib import Path

import pandas as pd
import pytest

from seglib.methods.readings import Reading
from seglib.parameters import EcommerceParameters
from seglib.report.claims import CONSISTENCY_CHECK, require_at_least
from seglib.report.evidence import read_evidence, update_evidence
from seglib.report.notebook import Report, read_notebook_dataset
from seglib.report.output import read_manifest, read_rows
from seglib.report.scorecard import write_scorecard
from tests.support import NOTEBOOKS, REPOSITORY, read_files

ROOT = Path("outputs/public")
READINGS = [
    Reading("literal", "To the letter", {"alpha": 1}),
    Reading("repaired", "With a repair", {"alpha": 2}, "a larger alpha"),
]


@pytest.fixture(scope="module")
def dataset():
    return read_notebook_dataset(EcommerceParameters(scale=0.05))


@pytest.fixture
def run_notebook(dataset, tmp_path, monkeypatch):
    """Return a function that runs three claims, and returns the text that they display."""
    monkeypatch.chdir(tmp_path)
    texts = []
    monkeypatch.setattr(
        "seglib.report.notebook.display", lambda data, **_: texts.append(data["text/plain"])
    )

    def run_notebook(offset=0, step=require_at_least, **overrides):
        texts.clear()
        parameters = EcommerceParameters(data="public", output_dir=ROOT / "paper", **overrides)
        monkeypatch.setattr(dataset, "name", parameters.stand_in or "<shop>")
        monkeypatch.setattr(dataset, "basis", "stand-in data")
        report = Report(parameters, dataset)
        reading = report.select_reading(READINGS)
        report.show_steps(step)

        value = 2 + parameters.seed + offset
        has_gain = not parameters.null_control and (reading.deviation or not parameters.stand_in)
        for claim_id, claim_value, basis in [
            ("X1", value if has_gain else 0, None),
            ("X2", value, None),
            ("X3", value, CONSISTENCY_CHECK),
        ]:
            report.judge_claim(
                claim_id,
                "It gains",
                section="3.1",
                paper="at least 1",
                statistic="gain",
                value=claim_value,
                criterion=require_at_least(1),
                ours="some gain",
                basis=basis,
            )
        report.save()
        return "\n".join(texts)

    rows = []
    with monkeypatch.context() as sweep:
        sweep.setenv("SEGLIB_SWEEP_POINT", "1")
        axes = {
            "reading": ["literal", "repaired"],
            "stand_in": [None, "iranian_churn"],
            "null_control": [False, True],
            "seed": [0, 1, 2],
        }
        for values in itertools.product(*axes.values()):
            run_notebook(**dict(zip(axes, values, strict=True)))
            rows += read_manifest(ROOT / "paper")["evidence"]
    update_evidence(ROOT, "ecommerce", rows)
    return run_notebook


def read_claims(root=ROOT / "paper"):
    return pd.read_csv(root / "claims.csv", index_col="id")


def test_run_that_reproduces_seed_zero_agrees_with_the_scorecard(run_notebook):
    text = run_notebook()
    claims = read_claims()
    assert claims.verdict.tolist() == ["holds", "uninformative", "holds"]
    assert claims.loc["X1", "estimate":].tolist() == [3, 2, 4, 0, 0, 0, 1, 2]

    page = write_scorecard(ROOT).read_text("utf-8")
    for expected in (
        "holds: 1 · uninformative: 1 · holds (check): 1",
        r"gain: 3 \[2, 4\]",
        "olds in 1 of 2 specifications; with our repairs, holds in 2 of 2",
    ):
        assert expected in text
        assert expected in page
    assert "iranian_churn: **fails**" in page
    assert "one run" not in text + page

    labels = set(ET.parse(ROOT / "claims.svg").getroot().itertext())
    assert {"<shop> · literal", "iranian_churn · repaired (our repair)", "X2"} <= labels
    assert "X3" not in labels
    assert "X1 (§3.1) & at least 1" in (ROOT / "robustness/tables/paper.tex").read_text()
    assert (ROOT / "robustness/figures/paper.png").exists()

    assert "holds (our repair): 1" in run_notebook(reading="repaired")


def test_any_other_run_is_reported_as_one_run(run_notebook):
    for options in (
        {"seed": 1},
        {"offset": 0.01},
        {"null_control": True},
        {"columns": ["age"]},
        {"step": read_claims},
    ):
        assert "These verdicts are from one run" in run_notebook(**options)
        assert read_claims().judged_on.eq("one run").all()
        assert read_claims().verdict["X2"] == "holds"
    assert "These verdicts are from one run" in write_scorecard(ROOT).read_text("utf-8")


def test_update_evidence_keeps_the_rows_of_other_notebooks(run_notebook):
    row = read_rows(ROOT / "specifications.csv")[0] | read_rows(ROOT / "evidence.csv")[0]
    for claim_id in ("Y1", "Y2"):
        update_evidence(ROOT, "other", [row | {"notebook": "other", "claim": claim_id}])
    assert {row["claim"] for row in read_rows(ROOT / "evidence.csv")} == {"X1", "X2", "X3", "Y2"}
    assert list(read_evidence("other")) == ["Y2"]


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_public_run_reproduces_seed_zero_of_the_committed_evidence(public_run, name):
    assert read_claims(public_run / name).judged_on.eq("all seeds").all()
    pattern = f"robustness/tables/{name}*"
    assert read_files(public_run, pattern) == read_files(REPOSITORY / ROOT, pattern)
