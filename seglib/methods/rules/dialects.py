"""The SQL syntax that differs between database engines."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from seglib.methods.columns import Value

Dialect = Literal["postgres", "sqlite", "duckdb", "mysql", "tsql", "bigquery", "spark"]

# What the engines return for a boolean that is cast to text.
BOOLEAN_STRINGS = frozendict({True: ("true", "1", "1.0"), False: ("false", "0", "0.0")})

# An invalid JSON path is the only error with a custom message that a SQLite query can raise.
_JSON_PATH_ERROR = "CAST('0' AS JSON) ->> ('$ ' || {0})"
_BACKSLASH_ESCAPES = frozendict({"\\": "\\\\", "'": "\\'", "\n": "\\n", "\r": "\\r"})


class SqlSyntax(NamedTuple):
    """An engine's syntax. The defaults run in PostgreSQL, SQLite and DuckDB, and in no other.

    Attributes
    ----------
    text_cast, exact_text : str
        Templates that convert an expression to text, and make its comparisons case-sensitive.
    is_text : str
        A template that is true, or a type error, if a supposedly numeric column holds text.
    raise_error : str
        A template that is NULL if its argument, a message, is NULL, and otherwise an error.
    cte_hint : str
        Keeps the engine from evaluating a column's expression again for every condition on it.
    """

    quotes: str = '""'
    string_prefix: str = ""
    escapes: Mapping[str, str] = frozendict({"'": "''"})
    booleans: tuple[str, str] = ("FALSE", "TRUE")
    double_type: str = "DOUBLE PRECISION"
    text_cast: str = "CAST({} AS TEXT)"
    exact_text: str = "{}"
    is_text: str = "{0} + 0 <> +{0}"  # In SQLite, unary plus prevents the conversion of text
    raise_error: str = f"CAST(COALESCE({_JSON_PATH_ERROR}, {{0}}) AS INT)"
    cte_hint: str = ""

    def quote_identifier(self, name: str) -> str:
        closing = self.quotes[1]
        return self.quotes[0] + name.replace(closing, closing + closing) + closing

    def format_literal(self, value: Value | None) -> str:
        """Format `value` as an SQL literal: None as NULL, and a float as a double."""
        if value is None:
            return "NULL"
        if isinstance(value, str):
            escaped = "".join(self.escapes.get(character, character) for character in value)
            return f"{self.string_prefix}'{escaped}'"
        if isinstance(value, bool):
            return self.booleans[value]
        # An exponent makes it a double. DuckDB would round a decimal to the column's precision.
        return f"{value}e0" if isinstance(value, float) and "e" not in str(value) else str(value)

    def format_in(self, expression: str, values: Iterable[Value], operator: str = "IN") -> str:
        """Format the case-sensitive SQL test `expression IN (values)`, or with another `operator`.

        Booleans are compared as text, so that True matches 'true', '1' and '1.0'.
        """
        values = list(values)
        if isinstance(values[0], bool):
            expression = self.text_cast.format(expression)
            values = [string for value in values for string in BOOLEAN_STRINGS[bool(value)]]
        if isinstance(values[0], str):
            expression = self.exact_text.format(expression)
        return f"{expression} {operator} ({', '.join(map(self.format_literal, values))})"

    def format_case(
        self, branches: Iterable[tuple[str, Value | None]], default: str = "NULL"
    ) -> str:
        """Format an SQL CASE from `(SQL condition, constant)` pairs, with `default` as the ELSE."""
        lines = [f"  WHEN {test} THEN {self.format_literal(value)}" for test, value in branches]
        return "\n".join(["CASE", *lines, f"  ELSE {default}", "END"]) if lines else default


_PORTABLE = SqlSyntax(cte_hint="MATERIALIZED ")
_SYNTAX_BY_DIALECT = frozendict(
    postgres=_PORTABLE,
    duckdb=_PORTABLE,
    sqlite=_PORTABLE._replace(quotes="``", raise_error=_JSON_PATH_ERROR),
    mysql=SqlSyntax(
        quotes="``",
        escapes={"\\": "\\\\", "'": "''"},
        double_type="DOUBLE",
        text_cast="CAST({} AS CHAR)",
        exact_text="CAST(CONVERT({} USING utf8mb4) AS BINARY)",
        is_text="COLLATION({}) <> 'binary'",
        raise_error="9223372036854775807 + LENGTH({})",  # Integer overflow
    ),
    tsql=SqlSyntax(
        quotes="[]",
        string_prefix="N",
        booleans=("0", "1"),
        text_cast="CAST({} AS NVARCHAR(MAX))",
        exact_text="CAST({} AS NVARCHAR(MAX)) COLLATE Latin1_General_BIN2",
        is_text="SQL_VARIANT_PROPERTY({}, 'Collation') IS NOT NULL",
        raise_error="CAST({} AS INT)",
    ),
    bigquery=SqlSyntax(
        quotes="``",
        escapes=_BACKSLASH_ESCAPES,
        double_type="FLOAT64",
        text_cast="CAST({} AS STRING)",
        raise_error="IF({0} IS NULL, NULL, ERROR({0}))",
    ),
    spark=SqlSyntax(
        quotes="``",
        escapes=_BACKSLASH_ESCAPES,
        double_type="DOUBLE",
        text_cast="CAST({} AS STRING)",
        is_text="TYPEOF({}) = 'string'",
        raise_error="ASSERT_TRUE({0} IS NULL, {0})",
    ),
)


def get_syntax(dialect: Dialect | None) -> SqlSyntax:
    """Get the SQL syntax of `dialect`; for None, one that runs in PostgreSQL, SQLite and DuckDB."""
    if dialect is not None and dialect not in _SYNTAX_BY_DIALECT:
        raise ValueError(f"dialect={dialect!r} must be None or one of {list(_SYNTAX_BY_DIALECT)}.")
    return _SYNTAX_BY_DIALECT[dialect] if dialect else _PORTABLE
