"""Assigning columns to roles. A role is inferred only if exactly one column qualifies."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import pandas as pd

from seglib.data import heuristics
from seglib.data.amounts import check_amount_columns
from seglib.data.features import MonthlyFees
from seglib.data.names import ALIASES, CONTACT_ALIASES, CUSTOMER_ID_ALIASES, match_columns
from seglib.data.reading.hashing import count_distinct
from seglib.data.reading.header import (
    find_column,
    format_column_list,
    is_identifier_name,
)
from seglib.data.reading.table import TableReader
from seglib.data.specs import DatasetSpec, Role
from seglib.data.transactions import TransactionFeatures
from seglib.errors import InputError
from seglib.methods.columns import normalize_name
from seglib.options import AnalysisOptions

_MAX_CATEGORICAL_VALUES = 10  # An "email" column with so few values is a yes/no attribute
_MAX_MONTH_VALUES = 36
_MIN_INTEGER_AMOUNT_VALUES = 150  # Ages and counts have fewer distinct values
_MAX_SAMPLED_LINES_PER_ORDER = 20  # A column "transaction" with fewer values is a category
_MAX_CONTACTS_PER_ID = 2
_MAX_SUGGESTIONS = 5


class ColumnRoles:
    """The columns of `table` that fill the roles of `spec`.

    Attributes
    ----------
    candidates : list of str
        The columns that are not excluded.
    id_column : str or None
    target_columns, value_columns : list of str
        The summands of the target, and of `value_column` or `amount_column`.
    columns : dict of str to str
        The column of each other role that is filled, by option name.
    column_types : dict of str to str or None
        The type of each column that has a role. None is inferred from the values.
    builder : FeatureBuilder
        The builder for those columns, not yet fitted.
    listed_columns, carried_columns : list of str
        The input columns that the options `columns` and `carry_columns` name.
    """

    def __init__(self, table: TableReader, spec: DatasetSpec, options: AnalysisOptions) -> None:
        """Choose the column for each role (id, target, date, ...), from `options` or by name."""
        self._table = table
        self._spec = spec
        self._churn_label = getattr(options, "churn_label", None)
        excluded = self.find_columns(options.exclude, "exclude")
        self.candidates = [name for name in table.column_names if name not in excluded]
        self.carried_columns = self.find_columns(options.carry_columns, "carry_columns")
        requested = self.find_columns(options.id_column, "id_column")
        self.id_column = requested[0] if requested else self._infer_id_column()

        self.target_columns: list[str] = []
        self.value_columns: list[str] = []
        self.columns: dict[str, str] = {}
        self.column_types: dict[str, str | None] = {}
        for option, role in spec.roles.items():
            self._assign_role(option, role, options)
        self.builder = spec.create_builder(self.columns)
        if isinstance(self.builder, TransactionFeatures):
            check_amount_columns(self.builder, self.sample, options)
        if self.builder.aggregates_rows and not self.id_column:
            raise self._create_id_error(list(filter(is_identifier_name, self.candidates)))

        # For transactions, `columns` names computed features instead of input columns.
        has_transactions = isinstance(self.builder, TransactionFeatures)
        listed = self.find_columns(None if has_transactions else options.columns, "columns")
        self.listed_columns = [name for name in listed if name in self.candidates]
        for name in self.listed_columns:
            if name == self.id_column or name in self.target_columns:
                raise InputError(f"`columns` lists {name!r}, but an id or target is no feature.")
        self.candidates = [name for name in self.candidates if name not in self.carried_columns]
        has_fixed_features = has_transactions or isinstance(self.builder, MonthlyFees)
        self._infers_features = not self.listed_columns and not has_fixed_features

    def read_rows(self, extra_columns: Iterable[str]) -> pd.DataFrame:
        """Parse all rows of the id, target, date and other assigned columns, and of any features.

        `extra_columns` are read too, as strings unless they are among those.
        """
        types: dict[str, str | None] = dict.fromkeys([*extra_columns, *self.carried_columns], "id")
        for name in self.candidates:
            if self._infers_features or (not self.id_column and is_identifier_name(name)):
                types[name] = None
        is_numeric = self._spec.numeric_only or self.builder.aggregates_rows
        types |= dict.fromkeys(self.listed_columns, "number" if is_numeric else None)
        types |= self.column_types
        if self.id_column:
            types[self.id_column] = "id"
        types = {name: types[name] for name in self._table.column_names if name in types}
        return self._table.read(types, check_inferred_dates=False)

    def select_features(
        self, rows: pd.DataFrame, ids: pd.Series, assigned: Iterable[str | None]
    ) -> tuple[list[str], dict[str, str]]:
        """Return the feature columns, and a mapping from each unused column to the reason.

        `assigned` are the columns that already have a role, such as the id or the date. `ids` has
        each row's customer.
        """
        for name in self.listed_columns:
            if rows[name].dtype.kind == "M":
                raise InputError(
                    f"`columns` lists {name!r}, which contains dates. Convert it to a number, "
                    "such as the days since then."
                )

        features = list(self.listed_columns)
        reasons = {}
        assigned = {*assigned, *features, *self.target_columns}
        for name in self._table.column_names:
            if name in assigned:
                continue
            reason = self._explain_exclusion(name, rows)
            if not reason and heuristics.refers_to_ids(rows[name], ids):
                reason = "an id"
            if not reason:
                features.append(name)
            elif name not in self.column_types:
                reasons[name] = reason
        if self._infers_features and not features:
            raise InputError(f"No column is usable as a feature: {reasons}. Set `columns`.")
        return features, reasons

    def _explain_exclusion(self, name: str, rows: pd.DataFrame) -> str | None:
        """Return why the column `name` is not used as a feature, or None if it is used."""
        if name not in self.candidates:
            return "only copied to customers.csv" if name in self.carried_columns else "excluded"
        if not self._infers_features:
            return "not requested"
        is_outcome = not self._spec.max_classes and match_columns(ALIASES["churn"], [name])
        reason = heuristics.find_exclusion_reason(rows[name], self._spec.numeric_only)
        return reason or ("an outcome" if is_outcome else None)

    def find_columns(self, names: str | Iterable[str] | None, option: str) -> list[str]:
        """Return the table's columns that match `names`, ignoring case and spacing.

        An unknown name raises an InputError that cites `option`, the option that supplied `names`.
        """
        names = [names] if isinstance(names, str) else list(names or ())
        if len(names) > 1:  # A name that contains commas has been parsed as a list
            names = match_columns([",".join(names)], self._table.column_names) or names
        columns = (find_column(name, self._table.column_names, option) for name in names)
        return list(dict.fromkeys(columns))

    def create_role_error(self, option: str, cause: str = "") -> InputError:
        """Return an InputError that asks the user to set `option`, and suggests likely columns.

        `option` is a column option such as "date_column". `cause` starts the message.
        """
        role = self._spec.roles[option]
        keywords = [*role.aliases, *(ALIASES["money"] if role.column_type == "number" else ())]

        # Sort by the first keyword in the name, then by cardinality, then from right to left.
        sort_keys = {}
        for name in reversed(self.candidates):
            if name == self.id_column or heuristics.is_demographic(name):
                continue
            column = self.sample[name]
            matches = [index for index, word in enumerate(keywords) if word in normalize_name(name)]
            if self._is_suitable_for_role(column, role, bool(matches)):
                cardinality = -column.nunique() if role.column_type else column.nunique()
                sort_keys[name] = (min(matches, default=len(keywords)), cardinality)
        suggestions = sorted(sort_keys, key=sort_keys.__getitem__)
        return self._create_error(option, role.description, suggestions, cause)

    def _assign_role(self, option: str, role: Role, options: AnalysisOptions) -> None:
        """Record the column for `option`, such as "date_column": as set in `options`, or inferred.

        Raise an InputError if the column is ambiguous, or is required and not found.
        """
        columns = self.find_columns(getattr(options, option, None), option)
        if role.depends_on and role.depends_on not in self.columns:
            if columns:
                raise self.create_role_error(role.depends_on, f"`{option}` needs another option. ")
            return
        if not columns and not getattr(options, role.alternative or "", None):
            columns = self._infer_role(option, role)

        lacks_alternative = role.alternative and role.alternative not in self.columns
        self.column_types |= dict.fromkeys(columns, role.column_type)
        if option in ("value_column", "amount_column"):
            self.value_columns = columns
        if columns and option == "target":
            self.target_columns = columns
        elif columns:
            self.columns[option] = columns[0]
            if role.alternative in self.columns:
                replaced = self.columns.pop(role.alternative)
                if replaced != columns[0]:
                    del self.column_types[replaced]
        elif role.is_required:
            raise self.create_role_error(option)
        elif self._spec.period_option in self.columns and lacks_alternative:
            # Without an amount or a price, purchases are counted, unless a column could be one.
            error = self.create_role_error(option)
            if error.suggested_options:
                raise error

    def _infer_role(self, option: str, role: Role) -> list[str]:
        """Infer the column for `option`, such as "date_column", from the names in `role.aliases`.

        Return a list of that column, of none, or of a target's summands. Several matches raise an
        InputError. A date or month is ignored if each customer has only one row.
        """
        columns = match_columns(role.aliases, self.candidates)
        if option == "refund_column":
            columns = [name for name in columns if not heuristics.is_boolean(self.sample[name])]
        # A date in a table with one row per customer is an attribute, such as the sign-up date.
        if columns and role.is_period and not self._has_repeated_values(self.id_column):
            self._check_ids_are_filled()
            return []
        if len(columns) > 1:
            raise self._create_error(option, role.description, columns)
        summands = match_columns(self._spec.target_summands, self.candidates)
        if not columns and option == "target" and len(summands) == len(self._spec.target_summands):
            return summands
        if not columns and option == "shipment_column":
            return self._infer_order_id()
        return columns

    def _infer_order_id(self) -> list[str]:
        """Return a list of the column that numbers the orders, such as "receipt no", or of none.

        Of several, the one with the fewest distinct values is chosen, as others may number lines.
        """
        distinct_counts = {
            name: column.nunique()
            for name, column in self.sample.items()
            if name != self.id_column and heuristics.is_order_id(column)
        }
        min_count = len(self.sample) / _MAX_SAMPLED_LINES_PER_ORDER
        order_ids = [name for name, count in distinct_counts.items() if count >= min_count]
        return sorted(order_ids, key=distinct_counts.__getitem__)[:1]

    def _infer_id_column(self) -> str | None:
        """Infer the customer id column from names and values, or return None if there is none.

        Raise an InputError if customers seem to have several rows and no column is clearly their
        id.
        """
        customer_ids = match_columns(CUSTOMER_ID_ALIASES, self.candidates)
        if customer_ids:
            self._check_identifies_customers(customer_ids[0])
            return customer_ids[0]

        names = [name for name in self.candidates if name not in self.carried_columns]
        sample = self.sample
        contacts = [
            name
            for name in match_columns(CONTACT_ALIASES, names)
            if sample[name].nunique() > _MAX_CATEGORICAL_VALUES
        ]
        order_ids = [name for name in names if heuristics.is_order_id(sample[name])]
        period_role = self._spec.roles.get(self._spec.period_option)
        event_columns = order_ids + match_columns(period_role.aliases if period_role else (), names)
        if (
            len(contacts) == 1
            and normalize_name(contacts[0]) != "name"  # It may be a product's
            and (event_columns or self._has_repeated_values(contacts[0]))
        ):
            return contacts[0]

        dates = [name for name in names if heuristics.is_date(sample[name])]
        has_events = event_columns or dates
        keys = contacts or [
            name
            for name in names
            if name not in event_columns + dates
            and heuristics.could_identify_customers(sample[name])
            and (has_events or heuristics.is_email(sample[name]))
        ]
        repeating_keys = list(filter(self._has_repeated_values, keys))
        generic_ids = match_columns(ALIASES["generic_id"], names)
        if generic_ids and repeating_keys == generic_ids:
            return generic_ids[0]
        has_anonymous_events = event_columns and not contacts and not generic_ids
        if not (repeating_keys or order_ids or has_anonymous_events):
            return next(iter(generic_ids), None)

        evidence = repeating_keys + event_columns
        cause = (
            f"Column {evidence[0]!r} suggests that a customer has several rows. "
            f"If not, `exclude` {evidence}. "
        )
        if has_events and repeating_keys:
            raise self._create_id_error(repeating_keys, cause)
        if order_ids and contacts:
            raise self._create_id_error(contacts, cause)
        if order_ids:
            raise InputError(
                "The rows appear to be orders, and no column is named as a customer id. Set "
                "`id_column` to the column that identifies the customer or, to count each order "
                f"as a customer, to {order_ids[0]!r}.",
                id_column=order_ids[0],
            )
        raise InputError(
            f"{cause}If so, set `id_column` to the column that identifies the customer.",
            exclude=evidence,
        )

    def _check_identifies_customers(self, name: str) -> None:
        """Raise an InputError if an id such as "user id" has far fewer values than the contacts.

        It is then an employee's or a ledger account's id, and no customer's.
        """
        if not normalize_name(name).startswith(tuple(ALIASES["ambiguous_customer"])):
            return
        max_count = _MAX_CONTACTS_PER_ID * self.sample[name].nunique()
        contacts = [
            contact
            for contact in match_columns(CONTACT_ALIASES, self.candidates)
            if normalize_name(contact) != "name" and self.sample[contact].nunique() > max_count
        ]
        if contacts:
            cause = f"Each {name!r} has several values of {contacts[0]!r}. "
            raise self._create_id_error([*contacts, name], cause)

    def _check_ids_are_filled(self) -> None:
        """Raise an InputError if most rows lack an id, as in a report that groups by customer."""
        if not self.id_column:
            return
        missing_fraction = self.sample[self.id_column].isna().mean()
        if missing_fraction > 0.5:
            raise InputError(
                f"Column {self.id_column!r} is empty in {missing_fraction:.0%} of the rows, and no "
                "id repeats. If only a customer's first row has the id, fill it into the others."
            )

    def _is_suitable_for_role(self, column: pd.Series, role: Role, has_keyword: bool) -> bool:
        """Return whether the values of `column` are plausible for `role`, such as date or amount.

        `has_keyword` is whether the column's name suggests the role, which relaxes the check.
        """
        n_distinct = column.nunique()
        if role.is_period:
            return heuristics.is_date(column) or (has_keyword and n_distinct <= _MAX_MONTH_VALUES)
        is_numeric_role = role.column_type == "number"
        if heuristics.find_exclusion_reason(column, is_numeric_role):
            return False
        if not is_numeric_role:
            has_label = column.dtype == "str" and column.eq(self._churn_label).any()
            return has_label or 2 <= n_distinct <= (self._spec.max_classes or 2)
        is_fractional = column.dtype.kind == "f" and (column % 1 > 0).any()
        min_distinct = _MAX_CATEGORICAL_VALUES if is_fractional else _MIN_INTEGER_AMOUNT_VALUES
        return has_keyword or n_distinct > min_distinct

    def _create_id_error(self, suggestions: Sequence[str], cause: str = "") -> InputError:
        """Return an InputError that asks the user to set `id_column` to one of `suggestions`."""
        return self._create_error("id_column", "the customer id", suggestions, cause)

    def _create_error(
        self, option: str, description: str, suggestions: Sequence[str], cause: str = ""
    ) -> InputError:
        """Return an InputError that asks the user to set `option` to one of the `suggestions`.

        `description` says what the column must contain, and `cause` starts the message.
        """
        request = f"{cause}Set `{option}` to the column that contains {description}."
        if not suggestions:
            columns = format_column_list(self._table.column_names)
            return InputError(f"{request} No column is a likely candidate. {columns}")
        examples = []
        for name in suggestions[:_MAX_SUGGESTIONS]:
            value = next(iter(self.sample[name].dropna().astype(str)), "")
            examples.append(f"{name!r} ({value:.30})")
        message = f"{request} It could be {', '.join(examples)}."
        return InputError(message, **{option: suggestions[0]})

    def _has_repeated_values(self, name: str | None) -> bool:
        """Return whether over 10% of the values in column `name` are repeats; False for None."""
        if not name:
            return False
        ids = self._table.read({name: "id"})[name]
        return count_distinct(ids) < heuristics.MAX_DISTINCT_FRACTION * ids.count()

    @cached_property
    def sample(self) -> pd.DataFrame:
        """Up to 2,000 evenly spaced rows, parsed, of the columns that are not excluded."""
        return self._table.read_sample(self.candidates)
