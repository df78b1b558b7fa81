"""The shared figure style, panel layout, and reproducible rendering to PNG and PDF.

A plotting function is decorated with `use_style()`, and gets its Axes from `create_panels`.
"""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy import matplotlib as mpl
lazy from matplotlib import font_manager, ticker
lazy from matplotlib.axes import Axes
lazy from matplotlib.backends.backend_agg import FigureCanvasAgg
lazy from matplotlib.figure import Figure

from seglib.report.markup import format_number

type OptionalAxes = Axes | Sequence[Axes] | np.ndarray | None

GRAY = "#949494"
TEXT_COLOR = "#1b2430"
_STYLE_PATH = Path(__file__).with_name("figures.mplstyle")
_CJK_FONT_PATTERN = (
    r"(?i)wqy|cjk|sourcehan|notosanssc|msyh|simhei|pingfang|hiragino sans gb|arial unicode"
)
# A character is about 0.69 em wide at the title's size, and an inch has 72 points.
_TITLE_CHARACTERS_PER_INCH_AT_1PT = 105


@contextmanager
def use_style() -> Iterator[None]:
    """Temporarily apply seglib's matplotlib style to each rcParam that is at its default."""
    params = mpl.rc_params_from_file(_STYLE_PATH, use_default_template=False)
    style = {key: params[key] for key in params if mpl.rcParams[key] == mpl.rcParamsDefault[key]}
    style["font.family"] = list(dict.fromkeys(mpl.rcParams["font.family"] + _load_cjk_fonts()))
    with mpl.rc_context(style):
        yield


def get_colors(n_colors: int) -> list[str]:
    """Return the first `n_colors` of matplotlib's color cycle, repeating it if necessary."""
    palette = mpl.rcParams["axes.prop_cycle"].by_key().get("color", [GRAY])
    return list(islice(cycle(palette), n_colors))


def create_panels(
    title: str,
    ax: OptionalAxes,
    size: tuple[float, float],
    n_panels: int = 1,
    n_rows: int = 1,
    **subplot_options: Any,
) -> tuple[Figure, list[Axes]]:
    """Return a figure and `n_panels` Axes: the caller's `ax`, or new ones of `size` in inches.

    With `ax`, `title` goes on a single Axes, or on the figure of several if it has no title yet.
    """
    if ax is not None:
        return _prepare_user_axes(title, list(np.ravel(np.array(ax))), n_panels)

    figure = Figure(size, layout="constrained")
    FigureCanvasAgg(figure)
    vars(figure)["_repr_png_"] = partial(_save_figure, figure, "png")  # Display without pyplot.
    line_width = size[0] * _TITLE_CHARACTERS_PER_INCH_AT_1PT / mpl.rcParams["font.size"]
    figure.suptitle(textwrap.fill(title, int(line_width)), x=0.01, ha="left")

    figure.subplots(n_rows, math.ceil(n_panels / n_rows), **subplot_options)
    for unused in figure.axes[n_panels:]:
        unused.remove()
    return figure, figure.axes


def create_panel_grid(
    title: str, ax: OptionalAxes, n_panels: int, row_height: float, **subplot_options: Any
) -> tuple[Figure, list[Axes]]:
    """Return a figure and `n_panels` Axes: `ax`, or a new grid with at most three in a row.

    `row_height` is in inches.
    """
    n_rows = math.ceil(n_panels / 3)
    size = 4.2 + 1.8 * math.ceil(n_panels / n_rows), 1 + row_height * n_rows
    return create_panels(title, ax, size, n_panels, n_rows, **subplot_options)


def _prepare_user_axes(title: str, axes: list[Any], n_panels: int) -> tuple[Figure, list[Axes]]:
    """Check that there are `n_panels` `axes`, set `title`, and return (root figure, `axes`)."""
    if len(axes) != n_panels:
        raise ValueError(f"ax must contain {n_panels} Axes, one per panel, got {len(axes)}.")

    # These labels were created outside `use_style`, but will show column names.
    for ax in axes:
        labels = [ax.title, ax.xaxis.label, ax.yaxis.label]
        for label in labels + ax.get_xticklabels() + ax.get_yticklabels():
            label.set(parse_math=False, family=mpl.rcParams["font.family"])

    if n_panels == 1:
        ax.set_title(title)
    elif not ax.figure.get_suptitle():
        ax.figure.suptitle(title)
    return ax.get_figure(root=True), axes


def add_legend(ax: Axes, handles: Sequence[Any], labels: list[str], inside: bool) -> None:
    """Add a legend inside `ax`, or else below all the panels of its figure."""
    if inside:
        ax.legend(handles, labels)
    else:
        entry_width = 0.6 + 0.07 * max(map(len, labels), default=0)  # In inches.
        n_columns = ax.figure.bbox.width / ax.figure.dpi // entry_width
        ax.figure.legend(handles, labels, loc="outside lower center", ncols=int(n_columns))


def format_ticks(ax: Axes, log: str = "", integer_x: bool = False) -> None:
    """Give `ax` a few major ticks in plain notation, and no minor ticks.

    `log` names the axes that get a log scale: "x", "y" or "xy". `integer_x` keeps x ticks at
    integers.
    """
    for name, axis in ("x", ax.xaxis), ("y", ax.yaxis):
        low, high = axis.get_data_interval()
        if name in log and high > 0:
            ax.set(**{f"{name}scale": "log"})
            multiples = (1, 2, 3, 5, 7) if high < 10 * low else (1, 2, 5)
            subs = multiples if high < 100 * low else (1,)
            axis.set_major_locator(ticker.LogLocator(subs=subs, numticks=8))
        else:
            has_wide_labels = name == "x" and high > 5_000 and len(ax.figure.axes) > 1
            locator = ticker.MaxNLocator(
                nbins=3 if has_wide_labels else 6,
                steps=[1, 2, 5, 10],
                integer=integer_x and name == "x",
            )
            axis.set_major_locator(locator)
        axis.set_major_formatter(create_formatter(5))
    ax.minorticks_off()


def create_formatter(digits: int) -> ticker.Formatter:
    """Return a tick formatter with thousands separators and `digits` significant digits."""
    return ticker.FuncFormatter(lambda value, _: format_number(value, digits))


def attach_data(figure: Figure, data: pd.DataFrame) -> Figure:
    """Store the plotted table as `figure.data`, and return `figure`.

    Reports export that table as CSV, so it must not have a row per customer.
    """
    vars(figure)["data"] = data
    return figure


def shorten_label(label: object, width: int = 38) -> str:
    """Return `label` on one line of at most `width` characters, eliding its middle."""
    text = " ".join(str(label).split())
    return text if len(text) <= width else f"{text[: width // 2 - 1]}…{text[-(width // 2) :]}"


def wrap_label(label: object, width: int, n_lines: int) -> str:
    """Wrap `label` to about `n_lines` lines of `width` characters, at spaces and underscores."""
    text = shorten_label(label, width * n_lines - 4).replace("_", "_\t")  # A tab allows a break.
    return textwrap.fill(text, width, expand_tabs=False, replace_whitespace=False).replace("\t", "")


@use_style()
def render_figure(figure: Figure, with_pdf: bool = True) -> tuple[bytes, bytes, bool]:
    """Return the PNG, the PDF (empty unless `with_pdf`), and whether any glyph has no font."""
    engine = figure.get_layout_engine()
    with warnings.catch_warnings(record=True, action="always") as caught:
        # Computing the layout once saves `savefig` a trial rendering for each format.
        if engine:
            engine.execute(figure)
            figure.set_layout_engine(None)
        png = _save_figure(figure, "png")
        pdf = _save_untitled_pdf(figure) if with_pdf else b""
    figure.set_layout_engine(engine)
    return png, pdf, any("missing from" in str(warning.message) for warning in caught)


def _save_untitled_pdf(figure: Figure) -> bytes:
    """Return a PDF that is cropped below the title, as a LaTeX caption supplies that."""
    titles = [text for text in figure.texts if text.get_text() == figure.get_suptitle()]
    for title in titles:
        title.set_visible(False)
    pdf = _save_figure(figure, "pdf", bbox_inches="tight")
    for title in titles:
        title.set_visible(True)
    return pdf


@use_style()
def _save_figure(figure: Figure, file_format: str, **options: Any) -> bytes:
    """Return the file's bytes, without the metadata that varies between runs and versions."""
    omitted = ["Software"] if file_format == "png" else ["CreationDate", "Creator", "Producer"]
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, metadata=dict.fromkeys(omitted), **options)
    return buffer.getvalue()


@cache
def _load_cjk_fonts() -> list[str]:
    """Register an installed Chinese font with matplotlib, and return `[family name]` or `[]`."""
    # matplotlib's font cache omits the fonts that were installed after it was built.
    for path in sorted(font_manager.findSystemFonts()):
        if re.search(_CJK_FONT_PATTERN, path):
            font_manager.fontManager.addfont(path)
            return [font_manager.get_font(path).family_name]
    return []
