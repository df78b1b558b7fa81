"""Parsing, filtering and validating the rows of a training table."""

import logging
from collections import Counter
from dataclasses import replace
from typing import Any

import pandas as pd

from seglib.data import labels
from seglib.data.features import FeatureBuilder, number_rows
from seglib.data.heuristics import count_sentinels, find_unique_key
from seglib.data.ids import check_rounded_ids, find_duplicate_rows
from seglib.data.monitored import find_monitored_columns
from seglib.data.notes import redact_notes
from seglib.data.reading.hashing import count_distinct
from seglib.data.reading.table import TableLike, TableReader, open_table
from seglib.data.roles import ColumnRoles
from seglib.data.row_filter import parse_row_filter
from seglib.data.specs import DatasetSpec
from seglib.data.transactions import TransactionFeatures
from seglib.data.validation import RowValidator
from seglib.errors import InputError
from seglib.options import AnalysisOptions, ReadOptions

_COLUMN_TYPE_BY_DTYPE_KIND = frozendict(b="flag", i="number", f="number", M="date")

logger = logging.getLogger(__name__)


class ParsedTable:
    """The valid rows of a table, with its schema and provenance.

    Attributes
    ----------
    value_columns : list of str
        The columns that `value_column` or `amount_column` names.
    listed_features : list of str
        The features that `columns` names.
    rows, row_ids : DataFrame, Series
        The parsed input rows, indexed by row number, and the customer of each.
    id_column, target_columns, column_types, feature_builder, read_options
        The schema, which a model stores in order to read new tables.
    keep, exclude, monitored_columns : list of str
        The settings of the `RowValidator`, which a model also stores.
    header, raw_values : dict
        By column: its unparsed name, and the parsed value of each string that is no plain number.
    name, basis, path, sha256
        The provenance. `path` is None for an in-memory table.
    warnings : list of str
        The exclusions and corrections that were applied to the input. They contain no id.
    """

    def __init__(self, data: TableLike, spec: DatasetSpec, options: AnalysisOptions) -> None:
        """Parse `data` into `rows`, select the features, and record the column types and source."""
        self.basis = "your data"
        self.warnings: list[str] = []
        self._spec = spec
        self._counts = Counter[str]()

        table = open_table(data, options.model_dump(include=set(ReadOptions.model_fields)))
        logger.info("Reading %s", table.name)
        roles = ColumnRoles(table, self._spec, options)
        self.target_columns = roles.target_columns
        self.value_columns = roles.value_columns
        self._role_columns = roles.columns
        builder = self._read_valid_rows(table, roles, options)
        self._carried_columns = [name for name in roles.carried_columns if name != self.id_column]

        inputs = list(roles.columns.values()) if builder.aggregates_rows else []
        features, self._unused_columns = roles.select_features(
            self.rows, self.row_ids, [self.id_column, *inputs]
        )
        if not self._spec.max_classes:  # A customer's value, where known, determines the tier
            features += self.target_columns
        # Scoring must parse a filtered column as training did, in order to match the same rows.
        filtered = [name for name, _ in parse_row_filter(self.keep, table.column_names)]
        self.column_types: dict[str, Any] = {
            name: roles.column_types.get(name)
            or _COLUMN_TYPE_BY_DTYPE_KIND.get(self.rows[name].dtype.kind, "text")
            for name in inputs + features + filtered
            if name != self.id_column
        }
        self.listed_features = roles.listed_columns
        if isinstance(builder, TransactionFeatures):
            self.listed_features = features = options.columns or []
            self._check_amounts(builder)
        if options.columns or not isinstance(builder, TransactionFeatures):
            for name in ("horizon", "as_of", "thresholds"):
                if getattr(options, name, None):
                    raise InputError(
                        f"`{name}` applies only to a forecast, which needs transactions with a "
                        "`date_column`, and neither `columns` nor a churn column."
                    )
        self.feature_builder = replace(builder, columns=features)
        self._normalize_categories(table)

        self.name = table.name
        self.path = table.path
        self.sha256 = table.compute_sha256()
        self.read_options = table.resolved_options
        self.header = dict(zip(table.column_names, table.header, strict=True))
        self.warnings += table.warnings.values()
        if not options.skip_validation:
            self._warn_of_sentinels()
        self._notes = {"Source": table.name, **redact_notes(table.notes)}

    def _check_amounts(self, builder: TransactionFeatures) -> None:
        """Reject add-on revenue that is text, and warn if spend is not the plain amount."""
        if builder.add_on and self.column_types[builder.add_on] == "text":
            raise InputError(
                f"`add_on_column` {builder.add_on!r} must contain amounts or booleans."
            )
        if not builder.has_amounts:
            self.warnings.append(
                "No column contains an amount, so spend is the number of purchases. "
                "If there is an amount, set `amount_column`."
            )
        elif builder.refund:
            self.warnings.append(
                f"{builder.refund} is subtracted from each amount. If the amounts are already net "
                "of refunds, `exclude` that column."
            )

    def _warn_of_sentinels(self) -> None:
        """Add a warning for each numeric column in which a code such as 9999 may mean "unknown"."""
        numeric = [name for name, kind in self.column_types.items() if kind == "number"]
        for name in numeric:
            for sentinel, count in count_sentinels(self.rows[name]).items():
                self.warnings.append(
                    f"{name} is {sentinel} in {count:,} rows, far from its other values. If that "
                    "means unknown, list it in `missing`."
                )

    def _read_valid_rows(
        self, table: TableReader, roles: ColumnRoles, options: AnalysisOptions
    ) -> FeatureBuilder:
        """Read, filter and validate the table, to set `rows`, `row_ids` and `id_column`.

        Return the feature builder, fitted to the date range of those rows.
        """
        self.keep = options.keep or []
        self.exclude = options.exclude or []
        self.monitored_columns: list[str] | None = None if options.skip_validation else []
        if isinstance(roles.builder, TransactionFeatures) and not options.skip_validation:
            others = roles.sample.drop(
                columns=[roles.id_column, *roles.column_types], errors="ignore"
            )
            self.monitored_columns = find_monitored_columns(others)
        validator = RowValidator(
            roles.builder, table.column_names, roles.id_column, self.keep, self.monitored_columns
        )

        all_rows = roles.read_rows(validator.required_columns)
        self._counts["Rows read"] = len(all_rows)
        validator.check_filter(all_rows)
        as_of = getattr(options, "as_of", None)
        if as_of and isinstance(roles.builder, TransactionFeatures):
            days = all_rows[roles.builder.date].dt.floor("D")
            is_later = days > as_of
            if is_later.all():
                raise InputError(f"`as_of` is {as_of}, which is before the first transaction.")
            if not (days >= as_of).any():
                self.warnings.append(f"The transactions end before `as_of`, which is {as_of}.")
            self._counts[f"Rows after {as_of}, not used"] = is_later.sum()
            all_rows = all_rows[~is_later]
        rows = validator.filter_rows(all_rows)
        builder = validator.fit_builder(has_end_date=bool(as_of))

        self.id_column = roles.id_column or find_unique_key(
            rows.drop(columns=[*roles.column_types, *roles.listed_columns])
        )
        if self.id_column and builder.aggregates_rows:
            rows = validator.clean_rows(rows)
        elif self.id_column:
            rows = self._drop_duplicates(rows, self.id_column, roles)
        self._counts.update(validator.counts)
        self.warnings += validator.warnings
        self.rows = rows
        # Without an id, the customers are numbered before filtering.
        self.row_ids = rows[self.id_column] if self.id_column else number_rows(all_rows)[rows.index]
        return builder

    def _drop_duplicates(
        self, rows: pd.DataFrame, id_column: str, roles: ColumnRoles
    ) -> pd.DataFrame:
        """Drop repeated rows of a customer. Raise an InputError if rows with one id differ."""
        if count_distinct(rows[id_column]) == rows[id_column].count():
            return rows
        check_rounded_ids(rows[id_column])
        try:
            duplicates = find_duplicate_rows(rows, id_column)
        except InputError as error:
            if not self._spec.period_option:
                raise
            raise roles.create_role_error(self._spec.period_option, f"{error} ") from None
        self._counts["Rows excluded: duplicate"] = len(duplicates)
        return rows.drop(index=duplicates)

    def _normalize_categories(self, table: TableReader) -> None:
        """Merge variants of a category, such as "yes" and "YES", in `self.rows`.

        For a classification task, also set `raw_values`: each raw string's parsed value, by column.
        """
        self.raw_values = {}
        for name in [*self.column_types, *self.target_columns]:
            variants = {}
            if self.column_types.get(name) != "id":
                variants = labels.map_category_variants(self.rows[name])
            if variants:
                self.rows[name] = self.rows[name].replace(variants)
            if self._spec.max_classes and name in self.column_types:
                self.raw_values[name] = {
                    raw: variants.get(value, value)
                    for raw, value in table.get_raw_values(name).items()
                }
