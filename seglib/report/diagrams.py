"""Diagrams that explain a method: flowcharts, contours, segment maps, biclusters and trees.

`ax`, `kwargs` and `figure.data` are as in `seglib.report.plots`.
"""

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib import cbook
lazy from matplotlib.colors import to_rgb
lazy from matplotlib.figure import Figure
lazy from matplotlib.patches import Patch, Rectangle

from seglib.report.canvas import (
    GRAY,
    TEXT_COLOR,
    OptionalAxes,
    add_legend,
    attach_data,
    create_panel_grid,
    create_panels,
    format_ticks,
    get_colors,
    shorten_label,
    use_style,
)

# The largest tree that is legible on a page.
MAX_LEAVES = 16
TREE_LABEL_WIDTH = 64  # characters per line
# The geometry of a tree, in inches.
TREE_INDENT = 0.25
TREE_LINE_HEIGHT = 0.15
TREE_TEXT_WIDTH = 5.5
# A band is the mean of at least this many rows, so that it discloses no single customer.
MIN_BAND_ROWS = 5
# The finest resolution that is legible in a panel.
MAX_BANDS = 60
N_MAP_CELLS = 24  # per axis


@use_style()
def draw_flowchart(
    title: str,
    steps: Sequence[str],
    loops: Mapping[tuple[int, int], str] = {},
    *,
    ax: OptionalAxes = None,
    **kwargs: Any,
) -> Figure:
    """Draw `steps` as boxes from left to right.

    `loops` maps (source, target) step numbers, from 1, to the label of an arrow that leads back.
    `kwargs` go to `Axes.bar`, which draws the boxes.

    Examples
    --------
    >>> draw_flowchart("A method", ["Bin", "Search"], {(2, 1): "until it fits"}).data.what.tolist()
    ['Bin', 'Search']
    """
    figure, (panel,) = create_panels(title, ax, (1.6 * len(steps), 2.1 if loops else 1.4))
    numbers = range(1, len(steps) + 1)
    (color,) = get_colors(1)
    options: dict[str, Any] = {"color": _lighten_color(color), "edgecolor": color}
    panel.bar(numbers, 1, **options | cbook.normalize_kwargs(kwargs, Patch))

    # Box i spans x from i - 0.4 to i + 0.4, and y from 0 to 1.
    arrow = {"arrowstyle": "-|>", "color": TEXT_COLOR, "shrinkA": 0, "shrinkB": 0}
    for number, step in enumerate(steps, 1):
        panel.text(number, 0.5, textwrap.fill(step, 16), ha="center", va="center")
        if number > 1:
            panel.annotate("", (number - 0.4, 0.5), (number - 0.6, 0.5), arrowprops=arrow)
    for (source, target), condition in loops.items():
        start = source + 0.2
        end = target - 0.2
        panel.plot([start, start, end], [0, -0.2, -0.2], color=TEXT_COLOR, linewidth=1)
        panel.annotate("", (end, 0), (end, -0.2), arrowprops=arrow)
        label = textwrap.fill(condition, 24)
        panel.text((start + end) / 2, -0.26, label, ha="center", va="top", fontsize="small")

    panel.axis((0.5, len(steps) + 0.5, -0.6 if loops else -0.05, 1.05))
    panel.set_axis_off()
    return attach_data(figure, pd.DataFrame({"step": numbers, "what": steps}))


@use_style()
def draw_distance_contours(title: str, *, ax: OptionalAxes = None, **kwargs: Any) -> Figure:
    """Draw circles of equal Euclidean distance from the origin. `kwargs` go to `Axes.contour`.

    Examples
    --------
    >>> draw_distance_contours("Circles").data.query("x == 3 and y == 0").distance.item()
    3.0
    """
    figure, (panel,) = create_panels(title, ax, (4.8, 4))
    x, y = np.mgrid[-15:16, -15:16][::-1] / 5
    distance = np.hypot(x, y)

    kwargs.setdefault("levels", [1, 1.5, 2, 2.5])
    if "cmap" not in kwargs:
        kwargs.setdefault("colors", get_colors(1))
    panel.contour(x, y, distance, **kwargs).clabel(fontsize="small")
    panel.plot(0, 0, "+", color=TEXT_COLOR, markersize=10)
    panel.set(
        xlabel="indicator 1, from the center", ylabel="indicator 2, from the center", aspect="equal"
    )
    return attach_data(figure, pd.DataFrame({"x": x.flat, "y": y.flat, "distance": distance.flat}))


@use_style()
def draw_segment_maps(
    points: pd.DataFrame,
    labelings: Mapping[str, np.ndarray],
    title: str,
    *,
    ax: OptionalAxes = None,
    **kwargs: Any,
) -> Figure:
    """Draw a binned log-log scatter plot of two columns, in a panel for each labeling.

    `labelings` maps a method's name to each row's segment, or -1 if excluded. Each cell of the grid
    has one marker, sized by its customer count and colored by its most frequent segment. `kwargs`
    go to `Axes.scatter`.

    Examples
    --------
    >>> points = pd.DataFrame({"orders": [1, 1, 9], "spend": [5, 5, 80]})
    >>> draw_segment_maps(points, {"k-means": np.array([0, 0, 1])}, "Map").data.customers.tolist()
    [2, 1]
    """
    # Missing and non-positive values are drawn at the column's smallest positive value.
    logs = np.log10(points.astype(float).where(points > 0)).set_axis(["x", "y"], axis=1)
    logs = logs.fillna(logs.min()).fillna(0)
    origin = logs.min()
    cell_size = ((logs.max() - origin) / N_MAP_CELLS).replace(0, 1)
    cells = 10 ** (origin + cell_size * ((logs - origin) / cell_size).round(9).round())

    figure, axes = create_panel_grid(title, ax, len(labelings), 3, sharex=True, sharey=True)
    n_segments = max(map(np.max, labelings.values())) + 1
    palette = np.array([GRAY, *get_colors(n_segments)], object)
    xlabel, ylabel = (f"{shorten_label(name)} (log scale)" for name in points)
    tables = {}
    for panel, (method, labels) in zip(axes, labelings.items(), strict=True):
        labeled = cells.assign(segment=labels + 1)
        counts = labeled.groupby(["x", "y", "segment"]).size().unstack(fill_value=0)
        radii = np.sqrt(counts.sum(axis=1))
        defaults = {
            "s": np.interp(radii, (1, radii.max()), (10, 60)),
            "color": None if "c" in kwargs else list(palette[counts.idxmax(axis=1)]),
            "edgecolors": "none",
        }
        panel.scatter("x", "y", data=counts.index.to_frame(), **defaults | kwargs)
        panel.set(title=method, xlabel=xlabel, ylabel=ylabel)
        format_ticks(panel, log="xy")
        # Only totals are published, because a cell with one customer would disclose their values.
        tables[method] = pd.DataFrame({"customers": counts.sum(), "cells": counts.gt(0).sum()})

    names = ["excluded"] + [f"segment {index + 1}" for index in range(n_segments)]
    add_legend(panel, [Patch(color=color) for color in palette], names, inside=ax is not None)
    return attach_data(figure, pd.concat(tables, names=["method"]))


@use_style()
def draw_bicluster_blocks(
    use: pd.DataFrame,
    rows: np.ndarray,
    columns: np.ndarray,
    title: str,
    *,
    ax: OptionalAxes = None,
    **kwargs: Any,
) -> Figure:
    """Draw a heatmap of `use` (customers × attributes) per bicluster, with its members first.

    `rows` and `columns` hold a mask for each bicluster. The color is the relative deviation from
    the bicluster's mean, averaged in at most 60 bands of rows. `kwargs` go to `Axes.pcolormesh`.

    Examples
    --------
    >>> use = pd.DataFrame({"calls": [2.0] * 5 + [4.0] * 5})
    >>> rows = np.array([use.calls == 2])
    >>> figure = draw_bicluster_blocks(use, rows, np.array([[True]]), "Blocks")
    >>> figure.data["gap on its attributes, %"].tolist()
    [0.0, 100.0]
    """
    figure, axes = create_panel_grid(title, ax, len(rows), 2.2, sharex=True, sharey=True)
    values = use.to_numpy(float)
    n_bands = max(2, min(MAX_BANDS, len(use) // MIN_BAND_ROWS))
    edges = np.linspace(0, len(use), n_bands + 1).astype(int)
    defaults: dict[str, Any] = {"cmap": "Blues_r", "rasterized": True}
    if "norm" not in kwargs:
        defaults |= {"vmin": 0, "vmax": 100}

    tables = {}
    biclusters = zip(axes, rows, columns, strict=True)
    for number, (panel, row_mask, column_mask) in enumerate(biclusters, 1):
        n_rows = row_mask.sum()
        n_columns = column_mask.sum()
        row_order = np.argsort(~row_mask, kind="stable")
        column_order = np.argsort(~column_mask, kind="stable")
        reordered = values[row_order][:, column_order]
        mean = reordered[:n_rows, :n_columns].mean() or 1
        deviations = 100 * np.abs(reordered / mean - 1).clip(max=1)
        bands = np.add.reduceat(deviations, edges[:-1]) / np.diff(edges)[:, None]

        mesh = panel.pcolormesh(range(use.shape[1] + 1), edges, bands, **defaults | kwargs)
        panel.add_patch(
            Rectangle((0, 0), n_columns, n_rows, fill=False, color=get_colors(2)[1], linewidth=2)
        )
        panel.set(
            title=f"{number}: {n_rows:,} customers × {n_columns} attributes",
            xlabel="attributes, members first",
            ylabel="customers, members first",
            yinverted=True,
        )
        panel.locator_params(nbins=4, integer=True)
        tables[number] = pd.DataFrame(
            {
                "first row": edges[:-1] + 1,
                "gap on its attributes, %": bands[:, :n_columns].mean(axis=1),
            }
        )

    label = "deviation from the bicluster's mean, %"
    panel.figure.colorbar(mesh, ax=axes, label=label, extend="max", aspect=30)
    return attach_data(figure, pd.concat(tables, names=["bicluster"]).droplevel(1))


@use_style()
def draw_tree(nodes: pd.DataFrame, title: str, *, ax: OptionalAxes = None, **kwargs: Any) -> Figure:
    """Draw a tree as an indented outline, with each leaf in the color of its class.

    If it exceeds a page, some subtrees are collapsed to a dashed box, which gives their leaf count
    and the prediction at their root. Labels are wrapped, and never truncated.

    `nodes` is in preorder, with the columns `parent`, `depth`, `branch`, `customers` and
    `prediction`. `kwargs` are `Text` properties of the nodes.

    Examples
    --------
    >>> nodes = pd.DataFrame(
    ...     [(-1, 0, "", 9, "no"), (0, 1, "age < 30", 4, "yes"), (0, 1, "age ≥ 30", 5, "no")],
    ...     columns=["parent", "depth", "branch", "customers", "prediction"],
    ... )
    >>> len(draw_tree(nodes, "Tree").axes[0].texts)
    3
    """
    is_leaf = ~nodes.index.isin(nodes.parent)
    leaf_counts = Counter(
        ancestor for leaf in nodes.index[is_leaf] for ancestor in _list_ancestors(nodes, leaf)
    )
    visible = nodes[nodes.index.isin(_select_visible_nodes(nodes, nodes[is_leaf]))]
    expanded = set(visible.parent)
    collapsed = leaf_counts.keys() - expanded

    labels = []
    for node, row in visible.iterrows():
        label = f"{row.branch or 'all'} (n\xa0=\xa0{row.customers:,})"
        if node in collapsed:
            label += f", {leaf_counts[node]:,}\xa0leaves; overall"
        if row.prediction != "" and node not in expanded:
            label += f" →\xa0{row.prediction}"
        labels.append(textwrap.fill(label, TREE_LABEL_WIDTH))

    # Each box is followed by one empty line.
    line_counts = pd.Series([label.count("\n") + 2 for label in labels], visible.index)
    y = (line_counts.cumsum() - line_counts / 2) * TREE_LINE_HEIGHT
    x = visible.depth * TREE_INDENT
    width = x.max() + TREE_TEXT_WIDTH
    height = line_counts.sum() * TREE_LINE_HEIGHT
    figure, (panel,) = create_panels(title, ax, (width, height + 0.6))  # 0.6 is for the title.

    classes = sorted(nodes.prediction.unique(), key=str)
    colors = dict(zip(classes, get_colors(len(classes)), strict=True))
    for (node, row), label in zip(visible.iterrows(), labels, strict=True):
        if row.parent in y:
            stem = x[node] - TREE_INDENT / 2
            elbow = [stem, stem, x[node]], [y[row.parent], y[node], y[node]]
            panel.plot(*elbow, color=GRAY, linewidth=1)
        color = "white" if node in expanded else colors[row.prediction]
        box = {
            "boxstyle": "round",
            "facecolor": _lighten_color(color),
            "edgecolor": GRAY,
            "linestyle": "--" if node in collapsed else "-",
        }
        panel.text(x[node], y[node], label, va="center", size="small", bbox=box).set(**kwargs)

    panel.axis((-TREE_INDENT / 2, width, height, 0))
    panel.set_axis_off()
    return attach_data(figure, visible.rename_axis("node"))


def _select_visible_nodes(nodes: pd.DataFrame, leaves: pd.DataFrame) -> set[int]:
    """Return the ids of the tree `nodes` to draw: at most 16 leaves, or the root's children.

    The path to each class's largest leaf is expanded first, then other nodes by customer count.
    """
    candidates = []
    for leaf in leaves.groupby("prediction").customers.idxmax():
        candidates += _list_ancestors(nodes, leaf)
    candidates += list(nodes.sort_values("customers", ascending=False, kind="stable").index)

    children = nodes.groupby("parent").groups
    frontier = {nodes.index[0]}
    visible = set(frontier)
    for node in candidates:
        if node in frontier and node in children:
            expanded = frontier - {node} | set(children[node])
            if node == nodes.index[0] or len(expanded) <= MAX_LEAVES:
                frontier = expanded
                visible |= expanded
    return visible


def _list_ancestors(nodes: pd.DataFrame, node: int) -> list[int]:
    """Return the nodes above `node`, from the root down."""
    parent = nodes.at[node, "parent"]
    return [] if parent < 0 else [*_list_ancestors(nodes, parent), parent]


def _lighten_color(color: str) -> np.ndarray:
    """Blend `color` with 80% white."""
    return 0.8 + 0.2 * np.array(to_rgb(color))
