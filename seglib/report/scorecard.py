"""The scorecard of several notebooks: every claim's verdict, and how robust it is."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from seglib.report.claims import CONSISTENCY_CHECK, format_verdict
from seglib.report.evidence import EVIDENCE_NAME, ClaimEvidence, read_evidence
from seglib.report.markup import render_template
from seglib.report.output import (
    lock_directory,
    read_manifest,
    read_rows,
    replace_file,
    write_results,
)
lazy from seglib.report.robustness import render_robustness_files

# For one paper: the number of runs that gave each verdict, by row label and claim id.
type VerdictGrid = dict[str, dict[str, Counter[str]]]

_MARKER = "<!-- Written by seglib; the next run replaces it. -->"


def write_scorecard(root: Path) -> Path:
    """Write a page and figures on which published claims replicated, for the runs in `root`.

    Returns the page's path: README.md, or scorecard.md if the user has a README.md there.
    """
    with lock_directory(root):
        directories = [path.parent for path in sorted(root.glob("[!.]*/claims.csv"))]
        papers = [_read_paper(path) for path in directories if read_manifest(path)]

        files: dict[str, bytes] = {}
        for paper in papers:
            if paper["evidence"]:
                files |= render_robustness_files(paper["name"], paper["evidence"])
        if files:
            write_results(root / "robustness", files, {"notebook": "scorecard"})

        page = render_template(
            "scorecard.md",
            marker=_MARKER,
            papers=papers,
            has_evidence_file=(root / EVIDENCE_NAME).exists(),
        )
        path = root / "README.md"
        while path.exists() and not path.read_bytes().startswith(_MARKER.encode()):
            path = path.with_name("scorecard.md" if path.name == "README.md" else f"_{path.name}")
        grids = {paper["name"]: _build_verdict_grid(paper) for paper in papers}
        replace_file(root / "claims.svg", render_verdict_grids(grids))
        replace_file(path, page.encode())
    return path


def render_verdict_grids(grids: dict[str, VerdictGrid]) -> bytes:
    """Return an SVG grid of replication verdicts, with rows per paper and a column per claim.

    `grids[paper][row label][claim id]` counts the runs that gave each verdict, such as "holds".
    """
    return render_template("verdicts.svg", papers=grids, Counter=Counter).encode()


def _read_paper(directory: Path) -> dict[str, Any]:
    """Read the saved results of one paper's replication from its output `directory`.

    The keys are `name`, `manifest`, `claims` (a row with our verdict on each claim of the paper)
    and `evidence` (the stored multi-seed results by claim id, where the verdict used them).
    """
    manifest = read_manifest(directory)
    claims = read_rows(directory / "claims.csv")
    specifications = read_evidence(manifest["notebook"])

    evidence = {}
    for claim in claims:
        claim["label"] = format_verdict(
            claim["verdict"], claim["basis"], claim.get("deviation", "")
        )
        for each in specifications[claim["id"]] if claim.get("specification_count") else []:
            if (each.data_set, each.reading) == (manifest["data_set"], manifest["reading"]):
                evidence[claim["id"]] = ClaimEvidence(each, specifications[claim["id"]])
    return {"name": directory.name, "manifest": manifest, "claims": claims, "evidence": evidence}


def _build_verdict_grid(paper: dict[str, Any]) -> VerdictGrid:
    """Return `{row label: {claim id: verdict counts}}` for the claims of one replicated paper.

    A row is one data set and method variant, and a verdict is "holds", "fails" or the like. Claims
    judged on a single run share one extra row. Consistency checks are omitted.
    """
    grid: VerdictGrid = defaultdict(dict)
    for claim in paper["claims"]:
        claim_id = claim["id"]
        if claim["basis"] == CONSISTENCY_CHECK:
            continue
        if claim_id in paper["evidence"]:
            for each in paper["evidence"][claim_id].specifications:
                grid[each.label][claim_id] = Counter([each.verdict])
        else:
            label = "{data_set} · {reading} (one run)".format_map(paper["manifest"])
            grid[label][claim_id] = Counter([claim["verdict"]])
    return grid
