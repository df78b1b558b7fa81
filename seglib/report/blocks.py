"""The building blocks of a report. Each holds plain data and produces its own files.

`templates/blocks.html` and `templates/blocks.md` have a macro for each block's `macro` name.
"""

import codecs
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from seglib.report import canvas
from seglib.report.csv import to_csv
from seglib.report.markup import escape_latex, format_number, remove_rounding_error, render_template

MAX_DISPLAY_COLUMNS = 16
_PIXELS_PER_INCH = 100
_MAX_FIELD_LENGTH = 400  # characters that a page shows; the CSV file has them all
# Widths in a LaTeX table, in digits. Text wraps at the first width at which the table fits.
_LATEX_WRAP_WIDTHS = (26, 20, 14)
_MAX_LATEX_WIDTH = 125  # A wider table is illegible when it is scaled down to the line.
_EXTRA_CAPITAL_WIDTH = 0.55

type DrawFunction = Callable[..., Figure]  # An alias defers the import of matplotlib
type Files = dict[str, bytes]
type Block = Paragraph | Table | Plot | Listing


@dataclass
class Paragraph:
    """Plain text, in which a `name` in backticks is set as code."""

    name: str
    text: str
    macro: ClassVar = "paragraph"

    def render_files(self, with_pdf: bool) -> Files:
        """Return no files, since a paragraph appears only on the report's page."""
        return {}


@dataclass
class Listing:
    """Preformatted text, which is also written to the file `name`."""

    name: str
    text: str
    macro: ClassVar = "listing"

    def render_files(self, with_pdf: bool) -> Files:
        """Return `{name: text in UTF-8}`, for the output directory. `with_pdf` is unused."""
        content = f"{self.text}\n".encode()
        # SQL engines reject a byte-order mark.
        return {self.name: content if self.name.endswith(".sql") else _mark_as_utf8(content)}


@dataclass
class Table:
    """A table, of which a page shows the first `max_rows` rows."""

    name: str
    frame: pd.DataFrame
    caption: str
    max_rows: int = 20
    macro: ClassVar = "table"

    @cached_property
    def flat(self) -> pd.DataFrame:
        """The table with string column names, and with a named index moved into columns."""
        return flatten_index(self.frame)

    @property
    def head(self) -> pd.DataFrame:
        """The part that a report displays: the first `max_rows` rows and 16 columns."""
        return self.flat.iloc[: self.max_rows, :MAX_DISPLAY_COLUMNS]

    def render_files(self, with_pdf: bool) -> Files:
        """Return the table as CSV and LaTeX files, by relative path. `with_pdf` is unused."""
        return {
            f"tables/{self.name}.csv": _mark_as_utf8(to_csv(self.flat)),
            f"tables/{self.name}.tex": self.to_latex().encode(),
        }

    def to_latex(self) -> str:
        """Return the whole table as booktabs `tabular`s, none of which is wider than the line.

        Columns that do not fit continue in another `tabular`, which repeats the first column.
        """
        fields = format_fields(self.flat)
        for wrap_width in _LATEX_WRAP_WIDTHS:
            widths = [_estimate_latex_width(column, wrap_width) for _, column in fields.items()]
            if sum(widths) <= _MAX_LATEX_WIDTH:
                break

        parts = [[0]] if widths else []
        for index in range(1, len(widths)):
            if sum(widths[other] for other in parts[-1]) + widths[index] > _MAX_LATEX_WIDTH:
                parts.append([0])
            parts[-1].append(index)
        return render_template(
            "table.tex",
            caption=self.caption,
            rows=[list(fields), *fields.to_numpy()],
            dtypes=list(self.flat.dtypes),
            widths=widths,
            parts=parts,
            escape=escape_latex,
        )


@dataclass
class Plot:
    """A figure that is drawn on first use, by `draw(ax=None, **matplotlib_keywords)`."""

    name: str
    draw: DrawFunction
    has_missing_glyphs: bool = False
    macro: ClassVar = "plot"

    @cached_property
    def figure(self) -> Figure:
        """The matplotlib figure, which is drawn on first access."""
        return self.draw()

    @property
    def title(self) -> str:
        """The figure's suptitle or, if it has none, the plot's name."""
        return self.figure.get_suptitle() or self.name

    @property
    def width(self) -> int:
        """The figure's display width in the HTML report, at 100 pixels per inch."""
        return round(_PIXELS_PER_INCH * self.figure.get_figwidth())

    @property
    def png_path(self) -> str:
        """The path of the PNG, relative to the output directory."""
        return f"figures/{self.name}.png"

    def render_files(self, with_pdf: bool) -> Files:
        """Return the PNG, the PDF if `with_pdf`, and any `figure.data` as CSV, by relative path.

        Sets `has_missing_glyphs`. The environment variable SEGLIB_SKIP_FIGURES omits the images.
        """
        files = {}
        if hasattr(self.figure, "data"):
            files[f"tables/{self.name}_figure.csv"] = to_csv(flatten_index(self.figure.data))
        if os.environ.get("SEGLIB_SKIP_FIGURES"):  # a sweep collects numbers only
            return files

        png, pdf, self.has_missing_glyphs = canvas.render_figure(self.figure, with_pdf)
        files[self.png_path] = png
        if with_pdf:
            files[f"figures/{self.name}.pdf"] = pdf
        return files


def flatten_index(table: pd.DataFrame) -> pd.DataFrame:
    """Move a named index into columns (or drop an unnamed one), and cast column names to str."""
    flat = table.reset_index(drop=not any(table.index.names), allow_duplicates=True)
    return flat.set_axis(map(str, flat.columns), axis=1)


def format_fields(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` as display strings. A float column shares its decimals, and NaN is ""."""
    columns = []
    for name, column in table.items():
        decimals = _choose_decimals(name, column) if column.dtype.kind == "f" else None
        values = column.astype(object).where(column.notna(), "")
        columns.append([_format_value(value, decimals) for value in values])
    return pd.DataFrame(columns, index=table.columns, dtype=object).T


def _estimate_latex_width(column: pd.Series, wrap_width: int) -> float:
    """Estimate a LaTeX column's width in digits, if its strings wrap at `wrap_width` characters.

    It is at least that of the longest word, including the header's.
    """
    field_width = min(wrap_width, max(map(len, column), default=0))
    words = " ".join([column.name, *column]).split()
    word_widths = [len(word) + _EXTRA_CAPITAL_WIDTH * sum(map(str.isupper, word)) for word in words]
    return max([field_width, *word_widths]) + 1


def _mark_as_utf8(content: bytes) -> bytes:
    """Add a byte-order mark to non-ASCII text, which Excel and browsers otherwise misread."""
    return content if content.isascii() else codecs.BOM_UTF8 + content


def _choose_decimals(name: str, column: pd.Series) -> int:
    """Return the decimals that give the largest value three digits, or fewer if those are exact.

    A column whose `name` ends in "%" gets at most one decimal.
    """
    magnitudes = column.dropna().abs()
    # A maximum of 1.0 counts as a fraction, so that proportions keep three decimals.
    integer_digits = sum(magnitudes.max() >= limit for limit in (1.001, 10, 100))
    max_decimals = 1 if name.endswith("%") else 3 - integer_digits
    for decimals in range(max_decimals):
        if np.allclose(magnitudes.round(decimals), magnitudes, rtol=0, atol=1e-12):
            return decimals
    return max_decimals


def _format_value(value: object, decimals: int | None) -> str:
    """Format one table value for display: yes or no, a rounded number, or truncated text.

    A float gets `decimals` decimals, or significant digits if that is None or too coarse for it.
    """
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if not isinstance(value, float | np.floating):
        text = str(value)
        return text if len(text) <= _MAX_FIELD_LENGTH else f"{text[: _MAX_FIELD_LENGTH - 1]}…"
    if decimals is None:
        return format_number(float(value))

    rounded = remove_rounding_error(float(value))
    min_precise_magnitude = 0.1**decimals if decimals else 10
    if 0 < abs(rounded) < min_precise_magnitude:
        return format_number(rounded, digits=2)
    return f"{rounded:,.{decimals}f}"
