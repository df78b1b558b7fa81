"""Escaping of user text for Markdown and LaTeX, number formatting, and the Jinja2 environment."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

import jinja2

VERDICT_COLORS = frozendict(
    holds="#0173b2",
    partly="#ecc233",
    fails="#c24e00",
    uninformative="#cc78bc",
    untestable="#c8c8c8",
)

_MARKDOWN_SYNTAX = re.compile(
    r"""
      [\\`*\[\]<>|$&~]
    | (?<![^\W_])_ | _(?![^\W_])  # an underscore inside a word is literal already
    | ^\# | ^[+-](?=[ -])         # a heading, a list item or a rule
    """,
    re.VERBOSE,
)
# Each character is followed by its form in LaTeX's math mode.
_MATH_SYMBOLS = r"""
    α\alpha β\beta γ\gamma δ\delta ε\varepsilon θ\theta λ\lambda μ\mu σ\sigma χ\chi ≤\le ≥\ge ≠\ne
    ≈\approx →\to ⇒\Rightarrow ∧\wedge ∨\vee ∈\in ∞\infty \\backslash ~\sim ^\hat{} ⁺^+ ⁻^- −- <<
    >> || [[ ]] ** ρ\rho τ\tau Δ\Delta Σ\Sigma √\surd ∩\cap ∪\cup ∅\emptyset ⌈\lceil ⌉\rceil ‖\| ′'
    ①(1) ②(2) ③(3) ④(4) ⁰^0 ⁴^4 ⁶^6 ₀_0 ₁_1 ₂_2 ₃_3 ᵢ_i ⱼ_j ±\pm
"""
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {symbol[0]: f"${symbol[1:]}$" for symbol in _MATH_SYMBOLS.split()}
)


def escape_markdown(text: object) -> str:
    r"""Return `text` on one line, with all Markdown syntax escaped.

    Examples
    --------
    >>> print(escape_markdown("# of *calls*"))
    \# of \*calls\*
    """
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(str(text).split()))
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)  # a numbered list item


def escape_latex(text: str) -> str:
    r"""Return `text` on one line, escaped for the body of a LaTeX document.

    Examples
    --------
    >>> print(escape_latex("α ≤ 5%"))
    $\alpha$ $\le$ 5\%
    """
    return " ".join(text.split()).translate(_LATEX_ESCAPES)


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a GitHub-flavored Markdown table, with every field escaped.

    Examples
    --------
    >>> format_markdown_table(["id"], [["R1"]]).splitlines()
    ['| id |', '| --- |', '| R1 |']
    """
    lines = [[escape_markdown(field) for field in row] for row in (header, *rows)]
    lines.insert(1, ["---"] * len(header))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def format_number(value: float, digits: int = 3) -> str:
    """Format `value` to `digits` significant digits, but keep every digit of its integer part.

    Examples
    --------
    >>> format_number(1 / 3), format_number(12345.6)
    ('0.333', '12,346')
    """
    value = remove_rounding_error(value)
    if abs(value) >= 10 ** (digits - 1):
        return f"{value:,.0f}"
    return f"{value:,.{digits}g}"


def remove_rounding_error(value: float) -> float:
    """Round to 12 digits, so that a tie such as 0.125 is formatted alike on every CPU."""
    return round(float(f"{value:.12g}"), 12) + 0.0  # adding zero turns -0.0 into 0.0


def render_template(template_name: str, /, **context: object) -> str:
    """Render a file of `templates/`. HTML and SVG are escaped automatically, Markdown by `|md`."""
    return _create_environment().get_template(template_name).render(context)


@cache
def _create_environment() -> jinja2.Environment:
    """Create the Jinja2 environment for `templates/`, with the filters `md` and `number`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("seglib.report"),
        bytecode_cache=jinja2.FileSystemBytecodeCache(),
        autoescape=jinja2.select_autoescape(["html", "svg"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(md=escape_markdown, number=format_number)
    environment.globals.update(VERDICT_COLORS=VERDICT_COLORS, markdown_table=format_markdown_table)
    return environment
