"""The summary of a sweep: its verdicts and metrics, and the settings on which verdicts depend."""

from collections import Counter
from typing import Any

import pandas as pd

from seglib.report.csv import to_csv
from seglib.report.markup import VERDICT_COLORS, render_template
from seglib.report.scorecard import render_verdict_grids


def render_sweep_summary(
    notebook: str, settings: list[dict[str, str]], results: list[dict[str, Any]]
) -> dict[str, bytes]:
    """Return the CSV, SVG and Markdown files that summarize a parameter sweep, by name.

    For each run, `settings` has its parameter values and `results` its verdicts and metrics.
    """
    grid = pd.DataFrame(settings)
    verdicts = pd.DataFrame([result["verdicts"] for result in results])
    metrics = pd.DataFrame([result["metrics"] for result in results]).apply(pd.to_numeric)
    dependence = compute_dependence(grid, verdicts)

    verdict_grid = {}
    for label, rows in verdicts.groupby(list(map(_format_setting, settings))):
        verdict_grid[label] = {claim_id: Counter(rows[claim_id].dropna()) for claim_id in rows}

    page = render_template(
        "sweep.md", notebook=notebook, grid=grid, dependence=dependence, metrics=metrics
    )
    return {
        "sweep.csv": to_csv(pd.concat([grid, verdicts, metrics], axis=1)),
        "dependence.csv": to_csv(dependence),
        "sweep.svg": render_verdict_grids({notebook: verdict_grid}),
        "README.md": page.encode(),
    }


def compute_dependence(grid: pd.DataFrame, verdicts: pd.DataFrame) -> pd.DataFrame:
    """Return, per published claim, a tally of its verdicts and the parameters that affect them.

    A parameter is listed if two runs that differ only in it disagree, as in "holds" and "fails".
    Both tables have a row per run. `grid` has a column per parameter, and `verdicts` per claim.
    """
    varies_along = {}
    for axis in grid:
        other_axes = [grid[other] for other in grid if other != axis]
        groups = verdicts.groupby(other_axes or [0] * len(grid))
        varies_along[axis] = (groups.nunique() > 1).any()

    rows = []
    for claim_id in verdicts:
        counts = Counter(verdicts[claim_id])
        tally = [f"{counts[verdict]} {verdict}" for verdict in VERDICT_COLORS if counts[verdict]]
        axes = [axis for axis in grid if varies_along[axis][claim_id]]
        rows.append([claim_id, ", ".join(tally), ", ".join(axes)])
    return pd.DataFrame(rows, columns=["id", "verdicts", "depends on"], dtype="str")


def _format_setting(setting: dict[str, str]) -> str:
    """Return "name=value, ..." for a run's parameters, omitting the seed so seeds share a label."""
    pairs = [f"{axis}={value}" for axis, value in setting.items() if axis != "seed"]
    return ", ".join(pairs) or "all seeds"
