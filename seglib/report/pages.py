"""Rendering of report.html, a self-contained page, and of README.md, for a git host."""

import base64
import re
from collections.abc import Mapping, Sequence
from typing import Any
from unicodedata import east_asian_width

import pandas as pd
lazy from latex2mathml.converter import convert as convert_to_mathml
lazy from markdown_it import MarkdownIt
lazy from mdit_py_plugins.anchors import anchors_plugin
lazy from mdit_py_plugins.dollarmath import dollarmath_plugin
lazy from nbformat import NotebookNode
lazy from pygments import formatters, highlight, lexers

from seglib.report.blocks import format_fields
from seglib.report.markup import render_template

# The metrics of a table in page.css, in pixels.
_CHARACTER_WIDTH = 8.2
_CELL_PADDING = 16
# A field of prose wraps to this many lines, but needs no more than this many characters a line.
_MAX_LINES_PER_FIELD = 5
_MAX_WRAP_WIDTH = 24
# This paragraph is true of the committed notebook, and not of a run on other data.
_COMMITTED_COPY_NOTE = re.compile(r"(?ms)^This copy shows simulated data\..*?(\n\n|\Z)")
_CODE_OR_MATH = re.compile(
    r"""
      ^[ ]*(?P<fence>```+|~~~+) .*? ^[ ]*(?P=fence)  # a fenced block
    | \$`[^`]+`\$ | (?P<ticks>`+) .+? (?P=ticks)     # a protected formula, or a code span
    | \\[$`]                                         # an escaped delimiter
    | (?P<indent>^[ ]*)? \$\$ (?P<block>.+?) \$\$[ ]*
    | \$ (?P<inline>(?!\s) (?:\\.|(?!\n\n)[^$\\])+ (?<!\s)) \$ (?!\d)
    """,
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)


def render_formats(template_stem: str, /, **context: object) -> tuple[str, str]:
    """Return the HTML and Markdown of the templates `<template_stem>.html` and `.md`."""
    context |= {
        "format_fields": format_fields,
        "estimate_table_width": estimate_table_width,
        "to_base64": to_base64,
        "highlight_python": highlight_python,
    }
    html = render_template(f"{template_stem}.html", **context)
    markdown = render_template(f"{template_stem}.md", **context)
    return html, re.sub(r"\n{3,}", "\n\n", markdown).strip()


def render_pages(template_stem: str, /, **context: object) -> dict[str, bytes]:
    """Render `<template_stem>.html` and `.md`, as `{"report.html": ..., "README.md": ...}`."""
    html, markdown = render_formats(template_stem, **context)
    return {"report.html": html.encode(), "README.md": f"{markdown}\n".encode()}


def render_notebook_pages(
    notebook: NotebookNode, files: Mapping[str, bytes], manifest: Mapping[str, Any]
) -> dict[str, bytes]:
    """Return report.html and README.md for an executed notebook: its prose and outputs, no code.

    The verdicts on the paper's claims come first. `files` are the run's outputs, by path.
    """
    parser = _create_markdown_parser()
    parts = []
    for cell in notebook.cells:
        is_parameter_note = "parameters-note" in cell.metadata.get("tags", [])
        if cell.cell_type == "markdown" and not is_parameter_note:
            markdown = protect_math(_COMMITTED_COPY_NOTE.sub("", cell.source))
            parts.append({"markdown": markdown, "html": parser.render(markdown)})
        parts += cell.get("outputs", [])

    prose = "\n\n".join(part["markdown"] for part in parts if "markdown" in part)
    tokens = parser.parse(prose)
    headings = [
        {"tag": token.tag, "id": token.attrs.get("id"), "text": tokens[index + 1].content}
        for index, token in enumerate(tokens)
        if token.type == "heading_open"
    ]
    return render_pages("notebook", parts=parts, headings=headings, files=files, manifest=manifest)


def protect_math(markdown: str) -> str:
    r"""Convert JupyterLab's `$` and `$$` formulas to forms in which GitHub applies no Markdown.

    Examples
    --------
    >>> print(protect_math(r"The set $\{x\}$ costs $5 or $6."))
    The set $`\{x\}`$ costs $5 or $6.
    """

    def convert_match(match: re.Match[str]) -> str:
        """Rewrite an inline or display formula for GitHub, and return code or escapes unchanged."""
        if match["inline"]:
            return f"$`{' '.join(match['inline'].split())}`$"
        if match["block"]:
            lines = ["```math", *map(str.strip, match["block"].strip().splitlines()), "```"]
            return "".join(f"\n{match['indent'] or ''}{line}" for line in lines) + "\n"
        return match[0]

    return _CODE_OR_MATH.sub(convert_match, markdown)


def estimate_table_width(fields: pd.DataFrame) -> int:
    """Estimate the width in pixels below which a table of strings would be clipped."""
    width = 0.0
    for name, column in fields.items():
        texts = [name, *column]
        word_widths = [_count_display_columns(word) for word in " ".join(texts).split()]
        wrap_width = min(_MAX_WRAP_WIDTH, max(map(len, texts)) / _MAX_LINES_PER_FIELD)
        width += _CELL_PADDING + _CHARACTER_WIDTH * max([wrap_width, *word_widths])
    return round(width)


def to_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def highlight_python(code: str) -> str:
    """Return `code` as HTML with inline styles."""
    formatter = formatters.HtmlFormatter(noclasses=True, nowrap=True)
    return highlight(code, lexers.PythonLexer(), formatter)


def _count_display_columns(word: str) -> int:
    """Return the width of `word` in characters, counting wide East Asian ones twice."""
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in word)


def _create_markdown_parser() -> MarkdownIt:
    """Create a CommonMark parser with tables, heading anchors and MathML, and no raw HTML."""
    parser = MarkdownIt("commonmark", {"html": False}).enable("table")
    parser.use(anchors_plugin, min_level=2)
    parser.use(dollarmath_plugin, allow_labels=False, allow_space=False, renderer=_render_math)
    parser.add_render_rule("link_open", _render_link)
    parser.add_render_rule("fence", _render_fence)
    return parser


def _render_fence(renderer: Any, tokens: Sequence[Any], index: int, *arguments: object) -> str:
    """Return the HTML of a fenced code block, which is MathML if its language is `math`."""
    if tokens[index].info != "math":
        return renderer.fence(tokens, index, *arguments)
    mathml = _render_math(tokens[index].content, {"display_mode": True})
    return f'<div class="math">{mathml}</div>'


def _render_link(renderer: Any, tokens: Sequence[Any], index: int, *arguments: object) -> str:
    """Return a link's opening tag, with no target if it starts with "../" (the repository)."""
    if tokens[index].attrs["href"].startswith("../"):
        return "<a>"
    return renderer.renderToken(tokens, index, *arguments)


def _render_math(latex: str, options: Mapping[str, Any]) -> str:
    """Convert a LaTeX formula to MathML, as a block if `options["display_mode"]` is true."""
    latex = latex.strip("`")  # GitHub's inline form is $`…`$
    latex = re.sub(r"\\arg(?![a-z])", r"\\operatorname{arg}", latex)  # latex2mathml lacks \arg
    # Formulas that share a line are typeset separately, so that a narrow screen can wrap them.
    formulas = [latex] if r"\begin" in latex else re.split(r"\\qquad\b|(?<=,) \\quad\b", latex)
    display = "block" if options["display_mode"] else "inline"
    mathml = "".join(convert_to_mathml(formula, display=display) for formula in formulas)
    # As in TeX, a bar or a brace stretches only after \left or \right.
    delimiter = r"<mo(?![^>]*stretchy)(?=[^>]*>&#x0(007[BCD]|2016|2225);)"
    return re.sub(delimiter, '<mo stretchy="false"', mathml)
