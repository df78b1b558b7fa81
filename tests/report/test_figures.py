import subprocess
import sys
from functools import partial

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.artist import Artist
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from seglib.report import canvas, diagrams, plots

TABLE = pd.DataFrame({"name": ["飞行次数", r"<b>$\nonsense$"], "客户": [1, 2], "k": [3, 4]})
NUMBERS = TABLE.set_index("name")
NODE_COLUMNS = ["parent", "depth", "branch", "customers", "prediction"]
MASKS = np.array([[True, False]])
SINGLE_PANEL_PLOTS = [
    partial(plots.plot_bars, TABLE, label="name", values=["客户"], by="name"),
    partial(plots.plot_lines, TABLE, x="k", y=["客户"], by="name"),
    partial(plots.plot_histograms, TABLE[["客户"]], marks={"客户": [1]}),
    partial(plots.plot_heatmap, NUMBERS, unit="u"),
    partial(plots.plot_patterns, {"tier": NUMBERS.assign(customers=5)}),
    partial(diagrams.draw_flowchart, steps=["one", "two"], loops={(2, 1): "again"}),
    partial(diagrams.draw_distance_contours),
    partial(diagrams.draw_segment_maps, NUMBERS, {"Title": np.array([0, -1])}),
    partial(diagrams.draw_bicluster_blocks, NUMBERS, MASKS, MASKS),
    partial(diagrams.draw_tree, pd.DataFrame([(-1, 0, "", 9, "no")], columns=NODE_COLUMNS)),
]


def plot_sizes(title="Sizes"):
    return plots.plot_bars(TABLE, title, label="name", values=["客户"])


def test_chinese_and_dollar_signs_render_literally_and_reproducibly():
    if not canvas._load_cjk_fonts():
        pytest.skip("no Chinese font is installed")
    first, second = (canvas.render_figure(plot_sizes("标题")) for _ in range(2))
    assert first == second
    assert first[2] is False
    assert canvas.render_figure(plot_sizes("\U00013000"))[2] is True


def test_pdf_embeds_truetype_fonts():
    _, pdf, _ = canvas.render_figure(diagrams.draw_flowchart("Flow", ["one", "two"]))
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf


def test_plot_follows_user_rcparams():
    palette = mpl.cycler(color=["#110000", "#220000"])
    with mpl.rc_context({"axes.prop_cycle": palette, "font.size": 14, "font.family": "serif"}):
        figure = plot_sizes()
    (ax,) = figure.axes
    assert type(figure) is Figure
    assert [to_hex(bar.get_facecolor()) for bar in ax.patches] == ["#110000"] * 2
    assert ax.xaxis.label.get_fontsize() == 14
    assert ax.xaxis.label.get_fontfamily()[0] == "serif"


def test_first_render_logs_nothing_and_changes_no_rcparam_or_logger():
    script = """
import logging, matplotlib as mpl
from seglib.report import canvas, diagrams
before = mpl.rcParams.copy()
canvas.render_figure(diagrams.draw_flowchart("标题", ["一", "二"]))
assert dict.__eq__(mpl.rcParams, before)
for name in "matplotlib.font_manager", "fontTools", "fontTools.subset":
    logger = logging.getLogger(name)
    assert logger.level == logging.NOTSET and not logger.filters and not logger.disabled
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("plot", SINGLE_PANEL_PLOTS, ids=lambda plot: plot.func.__name__)
def test_plot_draws_only_on_ax_and_forwards_keywords(plot):
    figure = Figure()
    ax, other_ax = figure.subplots(1, 2)

    assert plot(title="Title", ax=ax, zorder=77) is figure
    assert ax.get_title()
    assert 77 in map(Artist.get_zorder, ax.get_children())
    assert not (other_ax.has_data() or figure.texts or figure.legends)
    pd.testing.assert_frame_equal(figure.data, plot(title="Title").data)
    _, _, has_missing_glyphs = canvas.render_figure(figure, with_pdf=False)
    assert not (has_missing_glyphs and canvas._load_cjk_fonts())


def test_ax_needs_one_axes_per_panel():
    axes = Figure().subplots(1, 2)
    plots.plot_lines(TABLE.assign(x=[0, 1]), "Title", x="x", y=["客户", "k"], ax=axes)
    assert [ax.get_ylabel() for ax in axes] == ["客户", "k"]
    with pytest.raises(ValueError, match="ax must contain 2 Axes, one per panel, got 1"):
        plots.plot_histograms(NUMBERS, "Title", marks={}, ax=axes[0])


def test_keywords_override_defaults():
    figure = plots.plot_lines(TABLE, "Title", x="k", y=["客户"], c="red", marker="x", ms=9)
    (line,) = figure.axes[0].lines
    assert (line.get_color(), line.get_marker(), line.get_markersize()) == ("red", "x", 9)

    figure = plots.plot_heatmap(NUMBERS, "Title", unit="u", cmap="Greens", vmin=-5, vmax=9, ec="k")
    (mesh,) = figure.axes[0].collections
    assert (mesh.cmap.name, mesh.get_clim()) == ("Greens", (-5, 9))


@pytest.mark.parametrize(("center", "below", "above"), [(0, -1, 1), (1, 0.5, 2)])
def test_diverging_scale_is_symmetric(center, below, above):
    figure = plots.plot_heatmap(pd.DataFrame({"x": [below, 5]}), "Map", unit="u", center=center)
    norm = figure.axes[0].collections[0].norm
    assert norm(center) == pytest.approx(0.5)
    assert norm(below) + norm(above) == pytest.approx(1)


def test_zero_ratio_gets_lowest_color():
    figure = plots.plot_heatmap(pd.DataFrame({"x": [0, 5]}), "Map", unit="u", center=1)
    (mesh,) = figure.axes[0].collections
    assert tuple(mesh.to_rgba(mesh.get_array())[0, 0]) == mesh.cmap(0)


def test_band_spans_minimum_to_maximum_of_repeated_runs():
    runs = pd.DataFrame({"k": [1, 1, 1, 2], "F1": [0, 0, 0.9, 0.5]})
    (band,) = plots.plot_lines(runs, "F1", x="k", y=["F1"]).axes[0].collections
    y = band.get_paths()[0].vertices[:, 1]
    assert (y.min(), y.max()) == (0, 0.9)


@pytest.mark.parametrize("values", [[], [np.nan, np.nan], [3, 3]])
def test_empty_missing_and_constant_tables_render(values):
    table = pd.DataFrame({"x": values}, dtype=float)
    for figure in [
        plots.plot_heatmap(table, "Map", unit="u", center=0),
        plots.plot_histograms(table, "Counts", marks={}),
        plots.plot_bars(table.assign(name="a"), "Bars", label="name", values=["x"]),
    ]:
        assert figure._repr_png_().startswith(b"\x89PNG")


def test_draw_tree_shows_a_leaf_of_each_class_and_whole_labels():
    branch = "a long condition " * 12
    records = [(-1, 0, "", 10**6, "no")]

    def add_children(parent, depth, n_customers):
        for _ in range(2):
            records.append((parent, depth, branch, n_customers, "no"))
            if depth < 7:
                add_children(len(records) - 1, depth + 1, n_customers // 2)

    add_children(0, 1, 10**6 // 2)
    records[-1] = (*records[-1][:3], 1, "a rare class with a long name")
    figure = diagrams.draw_tree(pd.DataFrame(records, columns=NODE_COLUMNS), "Tree")
    labels = [" ".join(text.get_text().split()) for text in figure.axes[0].texts]
    assert all(label.startswith(branch) for label in labels[1:])
    assert labels[-1].endswith("(n = 1) → a rare class with a long name")
    assert any(label.endswith("leaves; overall → no") for label in labels)


def test_draw_tree_expands_largest_nodes_of_large_tree():
    records = []

    def add_subtree(parent, depth, n_customers):
        node = len(records)
        records.append((parent, depth, f"b{node}", n_customers, "yes"))
        if depth < 6:
            for fraction in 0.9, 0.1:
                add_subtree(node, depth + 1, int(fraction * n_customers))

    add_subtree(-1, 0, 10**7)
    nodes = pd.DataFrame(records, columns=NODE_COLUMNS)
    visible = diagrams.draw_tree(nodes, "Tree").data
    leaves = visible[~visible.index.isin(visible.parent)]
    assert len(leaves) == diagrams.MAX_LEAVES
    assert leaves.customers.sum() == 10**7
    assert leaves.depth[leaves.customers.idxmax()] == visible.depth.max()
    assert len(diagrams.draw_tree(nodes.head(1), "One rule").axes[0].texts) == 1
