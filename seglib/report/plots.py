"""Charts of summary tables, as matplotlib figures that follow the user's rcParams.

Each function draws on `ax` (one Axes, or a sequence with one per panel) or on a new figure, and
returns the Figure. `figure.data` is the plotted table. Column names become the axis labels, so
they should include the units.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib import cbook, ticker
lazy from matplotlib.axes import Axes
lazy from matplotlib.collections import QuadMesh
lazy from matplotlib.colors import CenteredNorm, LogNorm, Normalize
lazy from matplotlib.figure import Figure

from seglib.report.canvas import (
    TEXT_COLOR,
    OptionalAxes,
    add_legend,
    attach_data,
    create_formatter,
    create_panel_grid,
    create_panels,
    format_ticks,
    get_colors,
    shorten_label,
    use_style,
    wrap_label,
)
from seglib.report.markup import format_number

# The limits of what is legible on a page.
MAX_ROWS = 45
MAX_HISTOGRAMS = 12
MAX_MARKED_POINTS = 30
MAX_ANNOTATED_COLUMNS = 14
MAX_UNROTATED_COLUMNS = 7

MARKERS = "osD^vPX"
N_HISTOGRAM_BINS = 40
LUMA_WEIGHTS = 0.3, 0.6, 0.1, 0  # For RGBA; ITU-R BT.601, rounded.


@use_style()
def plot_bars(
    table: pd.DataFrame,
    title: str,
    *,
    label: str,
    values: list[str],
    by: str = "",
    ax: OptionalAxes = None,
    **kwargs: Any,
) -> Figure:
    """Plot a horizontal bar for each of the first 45 rows, in a panel per column in `values`.

    The column `label` names the bars, and the column `by` colors them. `kwargs` go to `Axes.barh`.

    Examples
    --------
    >>> sizes = pd.DataFrame({"tier": ["low", "high"], "customers": [90, 10]})
    >>> figure = plot_bars(sizes, "Sizes", label="tier", values=["customers"])
    >>> [text.get_text() for text in figure.axes[0].texts]
    ['90', '10']
    """
    rows = table.head(MAX_ROWS).reset_index(drop=True)
    size = 4.6 + 1.9 * len(values), 1.3 + 0.3 * len(rows)
    title = _add_truncation_note(title, len(table))
    figure, axes = create_panels(title, ax, size, len(values), sharey=True)

    groups = dict(iter(rows.groupby(by, sort=False, dropna=False))) if by else {"": rows}
    for panel, column in zip(axes, values, strict=True):
        handles = []
        for group in groups.values():
            bars = panel.barh(group.index, group[column].astype(float), **kwargs)
            panel.bar_label(bars, fmt=format_number, padding=3, fontsize="small")
            handles.append(bars)

        # Each bar is labeled with its value, so the x axis needs no ticks.
        xlabel = shorten_label(column, 50)
        panel.set(xlabel=xlabel, xticks=[], xmargin=0.2, ymargin=0.01, yinverted=True)
        panel.set_yticks(rows.index, [wrap_label(name, 48, 2) for name in rows[label]])
        panel.minorticks_off()
        panel.grid(False)

    if by:
        names = ["none" if pd.isna(name) else shorten_label(name) for name in groups]
        add_legend(panel, handles, names, inside=ax is not None)
    return attach_data(figure, _select_columns(table, label, *values, by))


@use_style()
def plot_lines(
    table: pd.DataFrame,
    title: str,
    *,
    x: str,
    y: Sequence[str],
    by: str | None = None,
    panels: str | None = None,
    log: str = "",
    mark_x: Mapping[str, float] = {},
    mark_y: Mapping[str, float] = {},
    ax: OptionalAxes = None,
    **kwargs: Any,
) -> Figure:
    """Plot a line for each group of `by`, in a panel for each column in `y` or group of `panels`.

    Rows with equal `x` are plotted as their mean, in a band from their minimum to their maximum.
    `log` names the logarithmic axes, as in "xy". `mark_x` and `mark_y` map labels to the positions
    of reference lines; the label "panel: text" applies to that panel only. `kwargs` go to
    `Axes.plot`.

    Examples
    --------
    >>> runs = pd.DataFrame({"k": [2, 2, 3, 3], "F1": [0.25, 0.75, 0.5, 1.0]})
    >>> plot_lines(runs, "F1 by k", x="k", y=["F1"]).axes[0].lines[0].get_ydata().tolist()
    [0.5, 0.75]
    """
    if _select_columns(table, panels, by, x).duplicated().any():
        title += " (mean and range)"
    panel_names = table[panels].unique() if panels else y
    size = min(10, 3.6 + 2.6 * len(panel_names)), 3.4
    figure, axes = create_panels(title, ax, size, len(panel_names))

    groups = table[by].unique() if by else [None]
    for panel, panel_name in zip(axes, panel_names, strict=True):
        rows = table[table[panels] == panel_name] if panels else table
        column = y[0] if panels else panel_name

        # A group without rows gets an empty line, so that colors agree between panels.
        handles = []
        for index, group in enumerate(groups):
            group_rows = rows[rows[by] == group] if by else rows
            stats = group_rows.groupby(x)[column].agg(["mean", "min", "max"]).astype(float)
            marker = MARKERS[index % len(MARKERS)] if len(stats) <= MAX_MARKED_POINTS else None
            options: dict[str, Any] = {"marker": marker, **kwargs}
            handles += panel.plot(stats["mean"], **options)
            panel.fill_between(
                stats.index,
                stats["min"],
                stats["max"],
                color=handles[-1].get_color(),
                alpha=0.18,
                linewidth=3 if len(stats) == 1 else 0,  # A single x has no area.
            )

        needs_note = "y" in log and "log scale" not in column
        panel.set(xlabel=x, ylabel=f"{column} (log scale)" if needs_note else column)
        if panels:
            panel.set_title(shorten_label(panel_name, 50))
        for marks, vertical in (mark_x, True), (mark_y, False):
            for name, position in marks.items():
                scope, _, text = name.rpartition(": ")
                if scope in ("", panel_name):
                    text = f"{text} {format_number(position)}"
                    _draw_reference_line(panel, text, position, vertical)
        format_ticks(panel, log, integer_x=rows[x].dropna().mod(1).eq(0).all())

    if by:
        names = [shorten_label(group, 44) for group in groups]
        add_legend(panel, handles, names, inside=ax is not None)
    return attach_data(figure, _select_columns(table, panels, by, x, *y))


@use_style()
def plot_histograms(
    columns: pd.DataFrame,
    title: str,
    *,
    marks: Mapping[str, Sequence[float]],
    ax: OptionalAxes = None,
    **kwargs: Any,
) -> Figure:
    """Plot a histogram of each of the first 12 columns, with lines at its thresholds in `marks`.

    The area above a single threshold is shaded and labeled with its fraction. The last bin includes
    the tail beyond the 99th percentile. `kwargs` go to `Axes.stairs`.

    Examples
    --------
    >>> figure = plot_histograms(pd.DataFrame({"sum": [1, 2, 3, 9]}), "Sums", marks={"sum": [5]})
    >>> figure.axes[0].texts[0].get_text()
    '25.0% above 5'
    """
    columns = columns.iloc[:, :MAX_HISTOGRAMS]
    figure, axes = create_panel_grid(title, ax, columns.shape[1], row_height=2.1)
    kwargs.setdefault("fill", True)
    tables = []
    for panel, (name, column) in zip(axes, columns.items(), strict=True):
        values = column.dropna().to_numpy(float).round(9)
        thresholds = marks.get(name, ())
        tail_start = np.quantile(values, 0.99) if len(values) else 0
        upper_limit = max([tail_start, *np.multiply(thresholds, 1.25)])  # Leaves room for a label.
        counts, edges = np.histogram(values.clip(max=upper_limit), N_HISTOGRAM_BINS)
        panel.stairs(counts, edges, **kwargs)
        tables.append(
            pd.DataFrame({"column": name, "from": edges[:-1], "to": edges[1:], "customers": counts})
        )

        for threshold in thresholds:
            text = ""
            if len(thresholds) == 1:
                text = f"{np.mean(values > threshold):.1%} above {format_number(threshold)}"
                right = max(threshold, edges[-1])
                panel.axvspan(threshold, right, facecolor=get_colors(2)[1], alpha=0.15)
            _draw_reference_line(panel, text, threshold, vertical=True)

        xlabel = shorten_label(name)
        if (values > upper_limit).any():
            xlabel += "\n(the last bin includes the tail)"
        panel.set(xlabel=xlabel, ylabel="customers", ymargin=0.15)
        format_ticks(panel)
    return attach_data(figure, pd.concat(tables, ignore_index=True))


@use_style()
def plot_heatmap(
    table: pd.DataFrame,
    title: str,
    *,
    unit: str,
    center: float | None = None,
    ax: OptionalAxes = None,
    **kwargs: Any,
) -> Figure:
    """Plot the first 45 rows and columns of a table as a heatmap, with a color bar labeled `unit`.

    Without `center`, the scale is sequential from 0, for integer levels. With it, the scale is
    diverging and symmetric about `center`, and logarithmic for ratios (`center=1`). `kwargs` go to
    `Axes.pcolormesh`.

    Examples
    --------
    >>> figure = plot_heatmap(pd.DataFrame({"visits": [-1, 3]}), "Centers", unit="z", center=0)
    >>> [float(limit) for limit in figure.axes[0].collections[0].get_clim()]
    [-3.0, 3.0]
    """
    cells = table.iloc[:MAX_ROWS, :MAX_ROWS].astype(float)
    n_rows, n_columns = cells.shape
    row_labels = [wrap_label(name, 44, 2) for name in cells.index]

    # The size in inches allows for the cells and their labels.
    width = 2 + 0.065 * min(44, max(map(len, row_labels), default=0))
    height = 1.5 + 0.32 * max(n_rows, 3)
    label_options: dict[str, Any] = {}
    if n_columns > MAX_UNROTATED_COLUMNS:
        column_labels = [shorten_label(name, 26) for name in cells]
        label_options = {"rotation": 35, "rotation_mode": "xtick"}
        width += n_columns / 2
        height += max(map(len, column_labels)) / 25
    else:
        column_labels = [wrap_label(name, 13, 3) for name in cells]
        width += n_columns
    title = _add_truncation_note(title, max(table.shape))
    figure, (panel,) = create_panels(title, ax, (min(10, max(6, width)), height))

    values = np.ma.masked_invalid(cells.to_numpy())
    options = cbook.normalize_kwargs(kwargs, QuadMesh)
    options.setdefault("cmap", "Blues" if center is None else "RdBu_r")
    options.setdefault("edgecolor", "white")
    ticks = None
    if kwargs.keys().isdisjoint({"norm", "vmin", "vmax"}):
        options["norm"], ticks = _choose_color_scale(values, center)
    mesh = panel.pcolormesh(values, **options)

    if n_columns <= MAX_ANNOTATED_COLUMNS:
        is_dark = mesh.to_rgba(values) @ LUMA_WEIGHTS < 0.5
        for (row, column), value in np.ma.ndenumerate(values):
            panel.text(
                column + 0.5,
                row + 0.5,
                format_number(round(value, 2)),
                color="white" if is_dark[row, column] else TEXT_COLOR,
                ha="center",
                va="center",
                size="small",
                in_layout=False,
            )

    panel.set_xticks(np.arange(n_columns) + 0.5, column_labels, **label_options)
    panel.set_yticks(np.arange(n_rows) + 0.5, row_labels)
    panel.set(xlabel=cells.columns.name, ylabel=cells.index.name, yinverted=True, frame_on=False)
    panel.grid(False)
    panel.figure.colorbar(
        mesh,
        label=unit,
        aspect=5 * height,
        ticks=ticks,
        format=create_formatter(2),
        extend="max" if (values > mesh.get_clim()[1]).any() else "neither",
    ).minorticks_off()
    return attach_data(figure, table.rename_axis(index=table.index.name or "row"))


def plot_patterns(
    by_group: Mapping[str, pd.DataFrame], title: str, *, ax: OptionalAxes = None, **kwargs: Any
) -> Figure:
    """Plot a heatmap with a row per bicluster, colored by each attribute's level (bin number).

    `by_group` maps the name of a customer group to its table from `FrequentBiclustering`.

    An attribute that a bicluster does not constrain is white. `kwargs` go to `Axes.pcolormesh`.
    """
    table = pd.concat(by_group)
    labels = [f"{group}: {size:,.0f} customers" for (group, _), size in table.customers.items()]
    levels = table.drop(columns=["customers", "support", "lift"], errors="ignore")
    levels = levels.select_dtypes("number").astype(float)
    levels.index = pd.Index(labels, name="bicluster")
    return plot_heatmap(levels, title, unit="level (white: any)", ax=ax, **kwargs)


def _choose_color_scale(values: np.ma.MaskedArray, center: float | None) -> tuple[Any, Any]:
    """Return a heatmap's color norm and color bar ticks, to cover `values`.

    The scale starts at 0 if `center` is None. Otherwise it is symmetric about `center`, and
    logarithmic for ratios (`center=1`).
    """
    low, high = (values.min(), values.max()) if values.count() else (1, 1)
    if center is None:
        return Normalize(0, max(high, 3)), ticker.MaxNLocator(5, integer=True)
    if center == 1 and low >= 0:
        # The bounds keep zeros and extreme ratios from compressing the rest of the scale.
        max_ratio = min(16, max(high, 1 / max(low, 0.25), 1.1))
        return LogNorm(1 / max_ratio, max_ratio, clip=True), [1 / max_ratio, 1, max_ratio]
    return CenteredNorm(center, max(high - center, center - low, 1e-6)), ticker.MaxNLocator(5)


def _select_columns(table: pd.DataFrame, *names: str | None) -> pd.DataFrame:
    """Select each named column once, skipping the names that are None or empty."""
    return table[list(dict.fromkeys(filter(None, names)))]


def _add_truncation_note(title: str, n_rows: int) -> str:
    """Append "(the first 45 of n)" to `title` if `n_rows` exceeds `MAX_ROWS`."""
    return title if n_rows <= MAX_ROWS else f"{title} (the first {MAX_ROWS} of {n_rows:,})"


def _draw_reference_line(ax: Axes, text: str, position: float, vertical: bool) -> None:
    """Draw a dotted line across `ax`, with `text` at its top or right end."""
    draw_line = ax.axvline if vertical else ax.axhline
    line = draw_line(position, color=TEXT_COLOR, linestyle=":", linewidth=1)
    offset = (3, -11) if vertical else (-3, 3)
    alignment = "left" if vertical else "right"
    ax.annotate(text, (1, 1), offset, line, "offset points", ha=alignment, fontsize="small")
