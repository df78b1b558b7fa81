"""The options of the five analyses.

Each option is declared once, here. The functions' signatures and docstrings and the commands'
flags are generated from these models. This module imports no numerical library.
"""

import inspect
from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
)

from seglib.errors import InputError, suggest_name

_NULL_STRINGS = ("", "None", "none", "null", "~")


def parse_yaml(text: str) -> Any:
    """Parse YAML with every scalar as a string. YAML's own typing reads `no` as False."""
    try:
        return yaml.load(text, Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None


def _parse_list(value: object) -> object:
    """Convert "a, b", "[a, b]" or a single number to a list, and keep any other value."""
    if not isinstance(value, str):
        return [value] if isinstance(value, int | float) else value
    if value.startswith("["):
        return parse_yaml(value)
    return [item.strip() for item in value.split(",")]


def _parse_mapping(value: object) -> object:
    """Parse a string such as "{a: [1, 2]}" as YAML, and return any other value unchanged."""
    return parse_yaml(value) if isinstance(value, str) else value


def _parse_row_filter(value: object) -> object:
    """Convert a row filter to a list of conditions such as "status=Paid".

    Accepts a list, a comma-separated string, or a mapping such as {"status": ["Paid", "Sent"]}.
    """
    if not isinstance(value, Mapping):
        return _parse_list(value)
    return [
        f"{column}={item}"
        for column, items in value.items()
        for item in (items if isinstance(items, list | tuple) else [items])
    ]


def _check_condition(condition: str) -> str:
    """Return `condition`, or raise ValueError unless it is column=value or column!=value."""
    if "=" not in condition[1:]:
        raise ValueError("each condition must be column=value or column!=value")
    return condition


def _check_increasing(edges: list[float]) -> list[float]:
    """Return `edges`, or raise ValueError if they are empty or not strictly increasing."""
    if not edges or edges != sorted(set(edges)):
        raise ValueError("the values must be strictly increasing, as in [10, 30]")
    return edges


def _parse_date(value: object) -> str:
    """Accept a date, or its string in ISO format, and return that string."""
    try:
        return date.fromisoformat(str(value)[:10]).isoformat()
    except ValueError:
        raise ValueError("it must be a date such as 2024-12-31") from None


Strings = Annotated[list[str], BeforeValidator(_parse_list)]
RowCondition = Annotated[str, AfterValidator(_check_condition)]
RowFilter = Annotated[list[RowCondition], BeforeValidator(_parse_row_filter)]
BinEdges = Annotated[list[float], BeforeValidator(_parse_list), AfterValidator(_check_increasing)]
BinEdgesByColumn = Annotated[dict[str, BinEdges], BeforeValidator(_parse_mapping)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Budget = Annotated[int, Field(ge=1, le=100_000_000)]
SegmentCount = Annotated[int, Field(ge=2, le=20)]
RowLimit = Annotated[int, Field(ge=100, le=100_000_000)]
Fraction = Annotated[float, Field(gt=0, le=1)]
PositiveNumber = Annotated[float, Field(gt=0)]
IsoDate = Annotated[str, BeforeValidator(_parse_date)]
SqlDialect = Literal["postgres", "mysql", "sqlite", "duckdb", "tsql", "bigquery", "spark"]


class Options(BaseModel):
    """Validated options. Each accepts a Python value, or its string from a command or YAML."""

    model_config = ConfigDict(
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, or raise an InputError that names every invalid option."""
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            messages = [cls._format_error(details, values) for details in error.errors()]
            raise InputError("\n".join(dict.fromkeys(messages))) from None

    @classmethod
    def list_names(cls) -> list[str]:
        """Return the option names for display: the most specific first, `ReadOptions` last."""
        names_by_class = (inspect.get_annotations(base) for base in cls.__mro__)
        names = dict.fromkeys(name for names in names_by_class for name in names)
        return [name for name in names if name in cls.model_fields]

    @classmethod
    def _format_error(cls, details: Mapping[str, Any], values: Mapping[str, Any]) -> str:
        """Format one pydantic error as a sentence that names the option and its given value."""
        name = details["loc"][0]
        if details["type"] == "extra_forbidden":
            names = cls.model_fields
            hint = suggest_name(name, names) or f" The parameters are: {', '.join(names)}."
            return f"There is no parameter `{name}`.{hint}"
        cause = details["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        return f"`{name}` is {values[name]!r}, but {cause}."

    @field_validator("*", mode="before")
    @classmethod
    def _parse_null(cls, value: object) -> object:
        """Convert "", "None", "none", "null" and "~" to None, and keep any other value."""
        return None if isinstance(value, str) and value in _NULL_STRINGS else value


class ReadOptions(Options):
    """How to parse a file. These are needed only if the file is ambiguous."""

    sheet: str | None = None
    """The worksheet, if several contain data."""
    header_row: Count | None = None
    """The row that contains the column names, counted from 1."""
    column_names: Strings | None = None
    """The column names of a file that has no header."""
    encoding: str | None = None
    """The text encoding, such as gbk."""
    decimal: Literal[".", ","] | None = None
    """The decimal separator."""
    day_first: bool | None = None
    """Whether 01/02/2024 is the first of February."""
    missing: Strings | None = None
    """Strings to read as missing values."""
    text_columns: Strings | None = None
    """Numeric columns to read as categories."""


class ScoreOptions(ReadOptions):
    """The options of `Model.predict` and `seglib score`."""

    id_column: str | None = None
    """The column that identifies a customer, if it differs from the training table's."""
    carry_columns: Strings | None = None
    """Columns to copy into the predictions and the call list, such as the customer's name."""
    whole_histories: bool = False
    """Accept transactions over a short period, as they are these customers' complete histories."""
    exclude: Strings | None = None
    """Currency or status columns that are not to be validated."""
    keep: RowFilter | None = None
    """A row filter that replaces the model's, as in status=Completed. [] keeps all rows."""
    skip_validation: bool = False
    """Use transactions as written: do not check ids, dates, currencies or order statuses."""
    allow_drift: bool = False
    """Score even if a column's distribution differs grossly from that in training."""
    budget: Budget | None = None
    """The length of the call list. By default, it has every flagged active customer."""
    value_column: str | None = None
    """The customer value that ranks the call list, if it differs from the training table's."""


class AnalysisOptions(ReadOptions):
    """The options that all five analyses share."""

    id_column: str | None = None
    """The column that identifies a customer."""
    columns: Strings | None = None
    """The features. By default, every usable column."""
    exclude: Strings | None = None
    """Columns to exclude."""
    carry_columns: Strings | None = None
    """Columns to copy into customers.csv and the call list, such as the customer's name."""
    keep: RowFilter | None = None
    """The rows to use, as in status=Completed or status!=Cancelled. The model stores it."""
    skip_validation: bool = False
    """Use transactions as written: do not check ids, dates, currencies or order statuses."""
    seed: Annotated[int, Field(ge=0, le=2**31)] = 0
    """The seed of every random step."""


class TransactionOptions(AnalysisOptions):
    """The options for a forecast from transactions."""

    date_column: str | None = None
    """The date of each transaction. Without it, the table has one row per customer."""
    amount_column: str | None = None
    """The amount charged. It is optional in a table of customers."""
    quantity_column: str | None = None
    """The quantity or volume of each transaction."""
    price_column: str | None = None
    """The unit price, if there is a quantity but no amount."""
    refund_column: str | None = None
    """The refunded part of each amount, which is subtracted."""
    shipment_column: str | None = None
    """The order, invoice or waybill number."""
    horizon: Annotated[int, Field(ge=1, le=3650)] | None = None
    """The days to forecast. By default a third of the period, and at most 365."""
    as_of: IsoDate | None = None
    """The last date to use, such as 2024-12-31. Later transactions are ignored."""


class SegmentOptions(TransactionOptions):
    """The options of `segment_customers`."""

    add_on_column: str | None = None
    """The revenue from add-on services."""
    influence_column: str | None = None
    """A customer's influence. By default, the number of active months."""
    n_clusters: SegmentCount = 5
    """The number of segments."""
    thresholds: Annotated[BinEdges, Field(max_length=19)] | None = None
    """The expected spend at which each higher segment starts. It replaces `n_clusters`."""


class TierOptions(AnalysisOptions):
    """The options of `assign_tiers`."""

    target: Strings | None = None
    """The column of customer value, or several columns whose sum is the value."""
    n_tiers: SegmentCount = 3
    """The number of tiers."""
    n_levels: SegmentCount = 3
    """The number of levels per attribute, in the patterns that describe each tier."""
    cuts: BinEdgesByColumn | None = None
    """Bin edges between those levels, by column, as in {flights: [10, 30]}."""
    min_support: Fraction = 0.05
    """The minimum fraction of a tier that a pattern must cover."""
    lower_is_better: Strings | None = None
    """Columns such as recency. By default, those that decrease as the target increases."""


class MonthlyOptions(AnalysisOptions):
    """The options for a table with one row per customer and month."""

    month_column: str | None = None
    """The month, if the table has one row per customer and month."""
    year_column: str | None = None
    """The year, if the month column has none."""


class UsageOptions(MonthlyOptions):
    """The options of `find_usage_groups`."""

    value_column: Strings | None = None
    """The customer value, such as the monthly spend, or several columns whose sum it is."""
    n_clusters: SegmentCount = 6
    """The maximum number of segments, and of overlapping groups."""
    n_permutations: Count = 19
    """The permutations in the significance test. 19 is the minimum that can give p = 0.05."""


class ClassifierOptions(AnalysisOptions):
    """The options that the two classification analyses share."""

    target: str | None = None
    """The column of class labels."""
    miss_cost: PositiveNumber | None = None
    """The cost of a false negative, in false positives. By default the threshold maximises F1."""
    max_rows: RowLimit = 10_000
    """The sample size for cross-validation. The final model is fitted on all rows."""
    sql_table: str | None = None
    """The table that rules.sql reads. By default, customers."""
    sql_dialect: SqlDialect | None = None
    """The engine for rules.sql. The default query runs in PostgreSQL, SQLite and DuckDB."""


class ChurnOptions(ClassifierOptions, MonthlyOptions):
    """The options for a table with a churn column."""

    churn_label: str | None = None
    """The target's value for churners. Required unless its name or values imply it."""
    budget: Budget | None = None
    """The length of the call list. By default, it has every flagged active customer."""
    value_column: str | None = None
    """The customer value. With it, the call list is in order of probability × value."""
    fee_column: str | None = None
    """The monthly fee, if there is a month column."""
    local_fee_column: str | None = None
    """The local-call fee, if there is a month column. By default, the monthly fee."""
    model: Literal["rules", "points"] | None = None
    """The type of model. By default, the one with the higher cross-validated AUC."""
    max_conditions: Annotated[int, Field(ge=1, le=100)] | None = None
    """The maximum number of conditions in the model. By default, it is cross-validated."""


class PredictChurnOptions(ChurnOptions, TransactionOptions):
    """The options of `predict_churn`, which also accepts transactions without a churn column."""


class TreeOptions(ClassifierOptions):
    """The options of `fit_decision_tree`."""

    valuable_label: str | None = None
    """The class of valuable customers. Without it, no action is recommended."""
    max_leaves: Count | None = None
    """The maximum number of rules. By default, pruning determines it."""
    max_rows: RowLimit = 20_000
    """The sample size for cross-validation. The final model is fitted on all rows."""
