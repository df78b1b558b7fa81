"""rules.sql: a query over typed columns that equals the model's predictions or raises an error."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from seglib.data.dataset import Dataset
from seglib.data.features import MAX_FEE_RATIO, MonthlyFees
from seglib.data.reading.parsing import PLACEHOLDER_YEAR
from seglib.data.row_filter import parse_row_filter
from seglib.methods.columns import Value
from seglib.methods.rules.condition_model import ConditionModel
from seglib.methods.rules.dialects import BOOLEAN_STRINGS, Dialect, get_syntax
from seglib.methods.rules.rule_model import RuleModel

# A category with fewer rows, or a smaller fraction of them, may identify a customer.
MIN_LISTED_CATEGORY_SIZE = 5
MIN_LISTED_CATEGORY_FRACTION = 0.01
_CODE_PATTERN = r"[\d.:-]{0,8}"  # A database may retype such codes, as 08:00 to 08:00:00
MAX_ALIAS_LENGTH = 40  # PostgreSQL truncates identifiers at 63 bytes
# Databases infer a boolean type from these words.
_BOOLEAN_WORDS = frozendict({True: "true|t|yes|y", False: "false|f|no|n"})
# Dates and ISO months cast to text, and months such as 202403.
_YEAR_MONTH_PATTERNS = "____-__", "____-__-%", "20__0_", "20__1_"

# The steps of `MonthlyFees.build_features`.
_RANK_MONTHS = """SELECT inputs.*,
DENSE_RANK() OVER (ORDER BY month_key DESC) AS age,
ROW_NUMBER() OVER (
  PARTITION BY id ORDER BY CASE WHEN fee IS NULL THEN 1 ELSE 0 END, month_key DESC
) AS fee_age
FROM inputs WHERE id IS NOT NULL AND month_key IS NOT NULL"""
_AGGREGATE_MONTHS = """SELECT id,
SUM(CASE WHEN fee <= 0 THEN 1 ELSE 0 END) AS idle_months,
MAX(CASE WHEN fee_age = 3 AND fee > 0 THEN fee ELSE 0 END) AS fee1,
MAX(CASE WHEN fee_age = 2 AND fee > 0 THEN fee ELSE 0 END) AS fee2,
MAX(CASE WHEN fee_age = 1 AND fee > 0 THEN fee ELSE 0 END) AS fee3,
{means}
FROM months WHERE age <= {n_months} GROUP BY id
HAVING COUNT(fee) >= 3 AND ({duplicate_error}) IS NULL"""
_FEE_RATIO = "CASE WHEN {0} = {1} THEN 1 WHEN {0} >= {2} * {1} THEN {2} ELSE {0} / {1} END"
_ROUNDED = "FLOOR({} * 1e6 + 0.5) / 1e6"


def build_query(
    estimator: ConditionModel,
    dataset: Dataset,
    table: str | None = None,
    dialect: Dialect | None = None,
) -> str:
    """Build the SQL query that returns each customer's id, `prediction` and `probability`.

    The query raises an error on text in a numeric column, and on a category or month that it
    cannot match to those in `dataset`.

    Parameters
    ----------
    estimator : PointsClassifier, RuleSetClassifier or RoughSetTree
        Fitted on `dataset.features`.
    dataset : Dataset
        Provides the raw column names and categories. If it has no id column, the query returns a
        row number and every column.
    table : str, optional
        The table or view with the input rows; by default `customers`.
    dialect : str, optional
        As for `to_sql`.
    """
    inputs = _InputColumns(dataset, estimator, dialect)
    syntax = inputs.syntax
    builder = dataset.feature_builder
    aliases = {
        name: re.sub(r"\W+", "_", f"x{number} {name}", flags=re.ASCII)[:MAX_ALIAS_LENGTH]
        for number, name in enumerate(estimator.columns_used, 1)
    }
    (group_name, group), *outputs = estimator.build_sql_expressions(
        syntax, aliases.__getitem__, "seglib_score"
    ).items()

    row_filters = inputs.build_row_filters()
    if isinstance(builder, MonthlyFees):
        columns, feature_ctes = _build_monthly_features(inputs, builder, aliases, dataset.ids)
    else:
        columns = {alias: inputs.read_feature(name) for name, alias in aliases.items()}
        feature_ctes = {}
        if dataset.rows[builder.columns].isna().all(axis=1).any():  # Such rows are not scored
            values = [f"{inputs.read_feature(name)} IS NOT NULL" for name in builder.columns]
            row_filters.append(f"({' OR '.join(values)})")

    if dataset.id_column:
        identifier = f"DISTINCT {inputs.get_reference(dataset.id_column)} AS id"
        output_id = f"id AS {syntax.quote_identifier(dataset.id_column)}"
    else:
        row = syntax.quote_identifier("row")
        identifier = f"ROW_NUMBER() OVER (ORDER BY (SELECT 1)) AS {row}, t.*"
        output_id = "scored.*"

    table_name = ".".join(
        # An unquoted name follows the engine's case folding.
        part if part.isidentifier() else syntax.quote_identifier(part.strip('"`[]'))
        for part in (table or "customers").split(".")
    )
    no_error = syntax.text_cast.format("NULL")
    columns["input_error"] = syntax.format_case(inputs.checks.items(), no_error)
    if row_filters:
        columns["is_selected"] = syntax.format_case([(" AND ".join(row_filters), 1)], "0")
    selected = "is_selected = 1" if row_filters else "1 = 1"

    # The check covers the whole table, because an optimizer may apply row filters in any order.
    error = f"SELECT {syntax.raise_error.format('MAX(input_error)')} FROM typed WHERE {selected}"
    ctes = {
        "typed": _format_select(identifier, columns, f"{table_name} AS t"),
        "inputs": f"SELECT * FROM typed WHERE {selected}\nAND ({error}) IS NULL",
        **feature_ctes,
    }
    source = f"{list(ctes)[-1]} AS f"
    ctes["scored"] = _format_select("f.*", {"seglib_score": group}, source)
    body = ",\n".join(f"{name} AS {syntax.cte_hint}(\n{sql}\n)" for name, sql in ctes.items())

    comments = [
        f"For {dialect or 'PostgreSQL, SQLite or DuckDB'}. Set sql_dialect for another engine.",
        "Numeric columns must have a numeric type, with NULL for a missing value.",
        f"seglib_score is the {group_name} column of customers.csv.",
    ]
    if isinstance(estimator, RuleModel) and len(estimator.rules_) < len(estimator.rule_list_.rules):
        comments.append(
            f"The rules after number {len(estimator.rules_)} are fallbacks, "
            "for rows that match no learned rule."
        )
    header = "".join(f"-- {comment}\n" for comment in comments)
    return f"{header}WITH {body}\n{_format_select(output_id, dict(outputs), 'scored')};\n"


def _format_select(first: str, columns: Mapping[str, str], source: str) -> str:
    """Return `SELECT first, expression AS alias, ... FROM source`. `columns` is keyed by alias."""
    aliased = [f"{expression} AS {alias}" for alias, expression in columns.items()]
    return f"SELECT {',\n'.join([first, *aliased])}\nFROM {source}"


def _add_boolean_strings(values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` plus keys for the text that SQL casts a boolean to, such as "true".

    A new key gets the value of the key that is a synonym of it, such as "Yes" or "n".
    """
    aliases: dict[str, Any] = {}
    for truth, words in _BOOLEAN_WORDS.items():
        for raw, value in values.items():
            if re.fullmatch(words, raw, re.IGNORECASE):
                aliases |= dict.fromkeys(BOOLEAN_STRINGS[truth], value)
    return aliases | values


def _list_variants(raw_strings: Iterable[str]) -> list[str]:
    """List the strings that SQL's `LOWER(TRIM(x))` may return for any of `raw_strings`.

    They cover each letter case, and digits stored as a number: "007" gives "7", "7.0" and "7.00".
    """
    variants = set()
    for raw in map(str.strip, raw_strings):
        variants.add(raw.lower())
        for variant in raw, raw.upper(), raw.title():
            variants.add(variant.encode().lower().decode())  # SQLite lowers only ASCII
        if re.fullmatch(r"\d+(\.0+)?", raw):
            integer = int(raw.partition(".")[0])
            variants |= {f"{integer}{suffix}" for suffix in ("", ".0", ".00")}
    return sorted(variants)


class _InputColumns:
    """Builds the expressions that read the input table, and collects their validity checks.

    `checks` maps each SQL condition that marks an invalid row to its error message.
    """

    def __init__(
        self, dataset: Dataset, estimator: ConditionModel, dialect: Dialect | None
    ) -> None:
        self.syntax = get_syntax(dialect)
        self.checks: dict[str, str] = {}
        self._dataset = dataset
        self._estimator = estimator
        self._missing_markers = dataset.read_options.get("missing") or []

    def get_reference(self, name: str) -> str:
        """Return `t."column"` for `name`. SQLite reads an unknown unqualified name as a string."""
        return f"t.{self.syntax.quote_identifier(self._dataset.header.get(name, name))}"

    def build_row_filters(self) -> list[str]:
        """Return case-insensitive SQL conditions for the user's row filter, the option `keep`."""
        filters = []
        conditions = parse_row_filter(self._dataset.keep, list(self._dataset.header))
        for (name, is_equality), values in conditions.items():
            numbers = pd.to_numeric(pd.Series(values), errors="coerce")
            if self._dataset.column_types.get(name) == "number" and not numbers.hasnans:
                is_listed = self.syntax.format_in(self.read_number(name), numbers.tolist(), "IN")
                filters.append(f"CASE WHEN {is_listed} THEN 1 ELSE 0 END = {int(is_equality)}")
                continue
            text = f"LOWER(TRIM(COALESCE({self._cast_to_text(name)}, '')))"
            variants = _list_variants(_add_boolean_strings(dict.fromkeys(values)))
            filters.append(self.syntax.format_in(text, variants, "IN" if is_equality else "NOT IN"))
        return filters

    def read_feature(self, name: str) -> str:
        """Return the SQL expression that reads column `name`, as a number or as a category."""
        is_numeric = self._dataset.column_types[name] == "number"
        return self.read_number(name) if is_numeric else self.read_category(name)

    def read_number(self, name: str) -> str:
        """Return SQL that casts column `name` to a double, with NULL for NaN or a missing marker.

        Adds to `checks` a condition that rejects text in the column.
        """
        column = self.get_reference(name)
        self.checks[self.syntax.is_text.format(column)] = f"Column {name} must be numeric"

        number = f"CAST({column} AS {self.syntax.double_type})"
        is_present = f"ABS({number}) < 1e308"
        markers = pd.to_numeric(pd.Series(self._missing_markers), errors="coerce").dropna()
        if len(markers):
            is_present += f" AND {self.syntax.format_in(number, markers.tolist(), 'NOT IN')}"
        return f"CASE WHEN {is_present} THEN {number} END"

    def read_category(self, name: str) -> str:
        """Return SQL that maps the raw strings of column `name` to the model's categories.

        Adds to `checks` a condition that rejects values which the training data did not have. If
        listing rare categories could identify a customer, it rejects only new spellings of those
        that the model tests.
        """
        sizes = self._dataset.rows[name].value_counts()
        categories = {str(category): category for category in sizes.index.tolist()}
        categories = _add_boolean_strings(categories | self._get_raw_values(name))

        conditions = self._estimator.get_conditions(name)
        tested = {None, *(category for each in conditions for category in each.operands)}
        relevant = {raw: category for raw, category in categories.items() if category in tested}

        text = self._cast_to_text(name)
        min_size = max(MIN_LISTED_CATEGORY_SIZE, MIN_LISTED_CATEGORY_FRACTION * sizes.sum())
        has_rare_names = any(
            sizes.get(category, min_size) < min_size and not re.fullmatch(_CODE_PATTERN, raw)
            for raw, category in categories.items()
        )
        if has_rare_names:  # Omit them, and reject only the new variants of a relevant value
            variants = _list_variants(relevant)
            listed = sorted(raw for raw in categories if raw.strip().lower() in variants)
            is_variant = self.syntax.format_in(f"LOWER(TRIM({text}))", variants)
            is_unknown = f"{is_variant} AND {self.syntax.format_in(text, listed, 'NOT IN')}"
        else:
            is_unknown = self.syntax.format_in(text, sorted(categories), "NOT IN")
        self.checks[is_unknown] = f"Column {name} has a value that the training data did not have"

        # A condition on a boolean column expects the text that a cast produces.
        if self._dataset.column_types[name] == "flag":
            relevant = {
                raw: None if truth is None else BOOLEAN_STRINGS[truth][0]
                for raw, truth in categories.items()
            }
        return self.syntax.format_case(self._group_by_value(text, relevant), text)

    def read_month(self, builder: MonthlyFees) -> str:
        """Return SQL that converts the month column to a number in chronological order.

        Adds to `checks` a condition that rejects a month which cannot be ordered.
        """
        text = self._cast_to_text(builder.month)
        dates = self._get_raw_values(builder.month)
        has_year = (self._dataset.rows[builder.month].dt.year != PLACEHOLDER_YEAR).all()
        if has_year:
            keys = {raw: date and 100 * date.year + date.month for raw, date in dates.items()}
            is_year_first = " OR ".join(f"{text} LIKE '{each}'" for each in _YEAR_MONTH_PATTERNS)
            digits = f"SUBSTRING(REPLACE({text}, '-', ''), 1, 6)"
            default = (
                f"CASE WHEN {is_year_first} THEN CAST({digits} AS {self.syntax.double_type}) END"
            )
        else:
            # Without a year column, the order starts at the first training month. The month
            # before that could be the earliest or the latest, so it is rejected.
            start = 0 if builder.year else builder.months[0] % 12
            n_months = 12 if builder.year else max(11, (builder.months[-1] - start) % 12 + 1)
            keys = {str((start + offset) % 12 + 1): offset for offset in range(n_months)}
            keys |= {raw: date and (date.month - 1 - start) % 12 for raw, date in dates.items()}
            default = "NULL"

        is_unknown = self.syntax.format_in(text, sorted(keys), "NOT IN")
        if has_year:
            is_unknown += f" AND NOT ({is_year_first})"
        self.checks[is_unknown] = f"Column {builder.month} has a new month, so it must be a date"

        month = self.syntax.format_case(self._group_by_value(text, keys), default)
        if builder.year and not has_year:
            return f"100 * {self.read_number(builder.year)} + {month}"
        return month

    def _cast_to_text(self, name: str) -> str:
        """Return the SQL expression that casts column `name` to text."""
        return self.syntax.text_cast.format(self.get_reference(name))

    def _get_raw_values(self, name: str) -> dict[str, Any]:
        """Map each raw string of column `name` to its parsed value, or to None if missing."""
        return dict.fromkeys(["", *self._missing_markers]) | self._dataset.raw_values.get(name, {})

    def _group_by_value(
        self, text: str, values: Mapping[str, Value | None]
    ) -> list[tuple[str, Value | None]]:
        """Return a CASE branch (`text IN (raw strings)`, value) for each distinct parsed value.

        `text` is a SQL expression, and `values` maps each raw string to its parsed value.
        """
        raw_strings = defaultdict(list)
        for raw in sorted(values):
            raw_strings[values[raw]].append(raw)
        return [(self.syntax.format_in(text, raw), value) for value, raw in raw_strings.items()]


def _build_monthly_features(
    inputs: _InputColumns, builder: MonthlyFees, aliases: Mapping[str, str], ids: pd.Series
) -> tuple[dict[str, str], dict[str, str]]:
    """Return SQL that aggregates monthly fee rows into one row of features per customer.

    Returns the input expressions by alias, and the CTEs by name, of which `features` is the last.
    `aliases` maps feature names to SQL aliases. Unless the training `ids` are case-sensitive, the
    SQL rejects ids that differ only in case.
    """
    syntax = inputs.syntax
    columns = {
        "month_key": inputs.read_month(builder),
        "fee": inputs.read_number(builder.fee),
        "local_fee": inputs.read_number(builder.local_fee or builder.fee),
    }
    means = {"yearly_fee": "12 * AVG(CASE WHEN local_fee < 0 THEN 0 ELSE local_fee END)"}
    expressions = {
        "months without spend": "idle_months",
        "yearly fee": "yearly_fee",
        "yearly local fee": "yearly_fee",
        "fee 1 ÷ fee 2": _FEE_RATIO.format("fee1", "fee2", MAX_FEE_RATIO),
        "fee 2 ÷ fee 3": _FEE_RATIO.format("fee2", "fee3", MAX_FEE_RATIO),
        "fee 3 (latest)": "fee3",
    }
    for name, alias in aliases.items():
        if name in builder.columns:
            columns[alias] = inputs.read_number(name)
            means[alias] = f"AVG({alias})"
            expressions[name] = alias

    duplicate_check = "COUNT(*) > COUNT(DISTINCT month_key)", "A customer has two rows in one month"
    aggregation = _AGGREGATE_MONTHS.format(
        means=",\n".join(f"{_ROUNDED.format(mean)} AS {alias}" for alias, mean in means.items()),
        n_months=len(builder.months),
        duplicate_error=syntax.raise_error.format(syntax.format_case([duplicate_check])),
    )
    features = {alias: expressions[name] for name, alias in aliases.items()}

    # The reader merges ids that differ only in case, unless they are case-sensitive codes.
    lowercase_id = f"LOWER(TRIM({syntax.text_cast.format('id')}))"
    has_variants = f"COUNT(DISTINCT id) > COUNT(DISTINCT {lowercase_id})"
    error = syntax.raise_error.format(
        syntax.format_case([(has_variants, "Ids differ only in case")])
    )
    months = _RANK_MONTHS
    if ids.astype("str").str.lower().is_unique:
        months += f"\nAND (SELECT {error} FROM inputs) IS NULL"
    return columns, {
        "months": months,
        "by_customer": aggregation,
        "features": _format_select("id", features, "by_customer"),
    }
