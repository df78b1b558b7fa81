"""A paper's specification curve and its table of verdicts, for the scorecard and a write-up."""

import math
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from seglib.report import canvas
from seglib.report.blocks import Files, Plot, Table
from seglib.report.claims import CONSISTENCY_CHECK, format_verdict
from seglib.report.evidence import ESTIMATE_COLUMNS, ClaimEvidence, Estimate, Specification
from seglib.report.markup import VERDICT_COLORS

_MARKERS = frozendict(holds="o", partly="s", fails="X", uninformative="D")
_HOLDS_SHADE = "#d3e6f3"
_PARTLY_SHADE = "#fcf4d6"
_COLUMN_COUNT = 3
_FIGURE_WIDTH = 10  # inches
_ROW_HEIGHT = 0.27  # inches per specification
_PANEL_MARGIN = 1  # inches for a panel's title, ticks and label
_LABEL_WIDTH = 34  # characters
_OFFSET = 0.17  # The real data is this far above the middle of its row, and the null below.
_MIN_LOG_RATIO = 50  # Values this many times the criterion's target get a log scale.


def render_robustness_files(name: str, evidence: Mapping[str, ClaimEvidence]) -> Files:
    """Return the files, by path, that show how well the claims of the paper `name` replicate.

    They are a table (CSV, LaTeX) and a specification curve (PNG, PDF). `evidence` has each claim's
    results over all data sets and variants of the paper's method.
    """
    table = Table(name, tabulate_evidence(evidence), f"Verdicts on the {name} paper")
    files = table.render_files(with_pdf=True)
    counted = {
        claim_id: each.specifications
        for claim_id, each in evidence.items()
        if each.selected.basis != CONSISTENCY_CHECK
    }
    if counted:
        plot = Plot(name, lambda: plot_specification_curve(name, counted))
        files |= plot.render_files(with_pdf=True)
    return files


def tabulate_evidence(evidence: Mapping[str, ClaimEvidence]) -> pd.DataFrame:
    """Return a table that compares each claim of a paper with our replication, a row per claim.

    It has the published result, our statistic on real and on permuted data with 95% intervals, the
    verdict on each data set, and the number of tests in which the claim holds.
    """
    rows = []
    for claim_id, each in evidence.items():
        selected = each.selected
        row = {
            "Claim": f"{claim_id} ({selected.citation})",
            "Paper": selected.paper,
            "Statistic": selected.statistic,
            "Ours [95%]": str(selected.estimate),
            "Null [95%]": str(selected.null_estimate) if selected.needs_null else "not needed",
            "Verdict": format_verdict(selected.verdict, selected.basis, selected.deviation),
        }
        row |= {other.data_set: other.verdict for other in each.other_data_sets}
        counts = each.count_verdicts()
        rows.append(row | {"Holds in": f"{counts['holds']} of {counts.total()}"})
    return pd.DataFrame(rows)


@canvas.use_style()
def plot_specification_curve(name: str, claims: Mapping[str, Sequence[Specification]]) -> Figure:
    """Plot a panel per claim of the paper `name`, with its statistic on real and permuted data.

    Each row is a specification: one interpretation of the paper on one data set. The values that
    support the claim are shaded.

    The technique is that of Simonsohn, Simmons and Nelson (2020), with one order for all panels.
    """
    all_specifications = [each for specifications in claims.values() for each in specifications]
    data_sets = [each.data_set for each in all_specifications]
    by_data_set = sorted(all_specifications, key=lambda each: data_sets.index(each.data_set))
    labels = list(dict.fromkeys(each.label for each in by_data_set))
    n_rows = math.ceil(len(claims) / _COLUMN_COUNT)
    height = 1 + n_rows * (_PANEL_MARGIN + _ROW_HEIGHT * len(labels))
    title = f"{name}: each claim's statistic by specification, with 95% intervals over the seeds"
    figure, axes = canvas.create_panels(
        title, None, (_FIGURE_WIDTH, height), len(claims), n_rows, sharey=True
    )
    for ax, specifications in zip(axes, claims.values(), strict=True):
        _draw_claim(ax, specifications, labels)

    handles = {
        verdict: Line2D([], [], color=VERDICT_COLORS[verdict], marker=marker)
        for verdict, marker in _MARKERS.items()
    } | {
        "null control": Line2D([], [], color=canvas.GRAY, marker="."),
        "criterion": Patch(color=_HOLDS_SHADE),
        "partial range": Patch(color=_PARTLY_SHADE),
    }
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=len(handles))

    rows = [
        [
            each.claim,
            each.data_set,
            each.reading,
            each.deviation,
            each.verdict,
            *each.estimate,
            *each.null_estimate,
        ]
        for each in all_specifications
    ]
    columns = ["claim", "data set", "reading", "deviation", "verdict", *ESTIMATE_COLUMNS]
    return canvas.attach_data(figure, pd.DataFrame(rows, columns=columns))


def _draw_claim(ax: Axes, specifications: Sequence[Specification], labels: list[str]) -> None:
    """Draw one claim's statistic on real and permuted data, and shade the values that support it.

    Each specification (a data set and an interpretation) is drawn at its index in `labels`.
    """
    for each in specifications:
        row = labels.index(each.label)
        _draw_estimate(ax, each.null_estimate, row + _OFFSET, canvas.GRAY, ".")
        marker = _MARKERS.get(each.verdict, "")
        _draw_estimate(ax, each.estimate, row - _OFFSET, VERDICT_COLORS[each.verdict], marker)
        if not math.isfinite(each.estimate.median):
            text = "untestable" if math.isnan(each.estimate.median) else f"∞: {each.verdict}"
            ax.text(0.03, row, text, transform=ax.get_yaxis_transform(), va="center", size="small")
        # Rounding removes the tolerance by which a strict criterion excludes a tie.
        limits = np.round([*each.criterion.holds, *each.criterion.partly], decimals=6)
        ax.update_datalim([(limit, row) for limit in limits])  # Infinite limits are ignored.

    first = specifications[0]
    canvas.format_ticks(ax)
    if 0 < _MIN_LOG_RATIO * first.target < ax.dataLim.xmax:
        ax.set_xscale("symlog", linthresh=first.target)  # Unlike "log", this scale includes 0.
        ax.locator_params("x", numticks=4)
        ax.xaxis.set_major_formatter(canvas.create_formatter(3))
    ax.margins(x=0.12)
    x_limits = ax.get_xlim()
    for each in specifications:
        row = labels.index(each.label)
        for interval, color in (
            (each.criterion.partly, _PARTLY_SHADE),
            (each.criterion.holds, _HOLDS_SHADE),
        ):
            # The edge keeps a criterion of a single value visible.
            span = np.clip(interval, *x_limits)
            ax.fill_between(span, row - 0.5, row + 0.5, color=color, linewidth=2, zorder=0)

    ax.set_title(first.claim, loc="left")
    ax.set_xlabel(textwrap.fill(first.statistic, _LABEL_WIDTH), size="small")
    ax.set_yticks(range(len(labels)), labels)
    ax.set(xlim=x_limits, ylim=(len(labels) - 0.5, -0.5))
    ax.grid(False)


def _draw_estimate(ax: Axes, estimate: Estimate, y: float, color: str, marker: str) -> None:
    """Draw the 95% interval as a horizontal line at height `y`, with a marker at the median."""
    points = [estimate.low, estimate.median, estimate.high]
    ax.plot(points, [y] * len(points), color=color, marker=marker, markevery=[1], markersize=5)
