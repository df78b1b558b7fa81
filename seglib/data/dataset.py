"""Reading a table into a `Dataset`: one row of features per customer."""

import logging
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from seglib.data import labels
from seglib.data.carried import collect_carried_columns
from seglib.data.features import MonthlyMeans
from seglib.data.heuristics import NOT_NUMERIC
from seglib.data.names import match_columns
from seglib.data.notes import format_corrections, format_counts
from seglib.data.parsed_table import ParsedTable
from seglib.data.reading.header import find_column
from seglib.data.reading.parsing import PLACEHOLDER_YEAR
from seglib.data.reading.table import TableLike
from seglib.data.specs import DatasetSpec
from seglib.data.transactions import TransactionFeatures
from seglib.datasets import load_dataset
from seglib.errors import InputError
from seglib.options import AnalysisOptions, ChurnOptions

MIN_CUSTOMERS = 20
_MAX_ATTEMPTS = 20  # More than the number of options that can be ambiguous
_MAX_CHURN_STATES = 10  # Such as active, at risk and churned

logger = logging.getLogger(__name__)


class Dataset(ParsedTable):
    """The customers of a table. Create one with `read_dataset` or `read_builtin_dataset`.

    Attributes
    ----------
    features, target : DataFrame, Series
        The training customers. Without a target column, `target` is the customer value, if known.
    all_features, ids, values : DataFrame, Series, Series
        The features, id and target of every customer who can be scored.
    transactions : Transactions or None
        The valid transactions, unless `columns` selects among the features computed from them.
    """

    def __init__(self, data: TableLike, spec: DatasetSpec, options: AnalysisOptions) -> None:
        """Read and validate `data`, and compute the features and the target of each customer."""
        super().__init__(data, spec, options)
        pa.default_memory_pool().release_unused()  # The unparsed text is larger than the features
        self._ground_truth = pd.DataFrame()
        self._build_features()
        if self.target_columns:
            self._validate_target(options)

    def _build_features(self) -> None:
        """Aggregate `rows` into features, ids and a target per customer, and count exclusions.

        Unlabeled or incomplete customers are not trained on. Raise InputError if under 20 remain.
        """
        logger.info("Building features from %s rows", f"{len(self.rows):,}")
        table = self.feature_builder.build_features(self.rows, self.row_ids)
        self._customer_indices = table.customer_indices
        self.transactions = table.transactions
        target = self._aggregate_target().reindex(table.ids.index)

        is_scorable = table.exclusion_reasons.isna().to_numpy()
        is_complete = is_scorable & self.feature_builder.mask_complete_customers(table)
        is_training = is_complete & target.notna() if self.target_columns else is_complete

        counts = self._counts
        counts.update(table.count_exclusions())
        label = "Scored, but not used for training"
        counts[f"{label}: missing months"] = (is_scorable & ~is_complete).sum()
        counts[f"{label}: missing target"] = (is_complete & ~is_training).sum()
        self._notes |= format_counts(counts)
        self._notes["Customers analyzed"] = f"{is_training.sum():,}"
        self.warnings[:0] = format_corrections(self._notes)

        excluded_classes = target[~is_scorable].value_counts().sort_index()
        if self._spec.max_classes and len(excluded_classes):
            self._notes["Classes of the excluded customers"] = ", ".join(
                f"{count:,} × {label}" for label, count in excluded_classes.items()
            )
        if is_training.sum() < MIN_CUSTOMERS:
            details = "; ".join(f"{label}: {value}" for label, value in self._notes.items())
            raise InputError(f"At least {MIN_CUSTOMERS} usable customers are needed. {details}.")

        self.all_features = table.features[is_scorable]
        self.ids = table.ids[is_scorable]
        self.values = target[is_scorable]
        self.features = table.features.drop(columns=self.target_columns, errors="ignore")[
            is_training
        ]
        self.target = target[is_complete]

    def _validate_target(self, options: AnalysisOptions) -> None:
        """Drop missing values from `target`. Raise InputError if it has one or too many classes.

        A churn target with 3 to 10 classes is reduced to churners against the rest, with a warning.
        """
        name = self.target.name
        is_monthly = self.feature_builder.aggregates_rows
        if is_monthly and self.target.nunique() == 1 and self.rows[name].nunique() > 1:
            raise InputError(
                f"The target {name!r} varies by month, but the label is taken from each customer's "
                f"last month, where it is always {self.target.dropna().iloc[0]}. Provide one label "
                "per customer: whether they churned after their last month."
            )
        if not isinstance(options, ChurnOptions):
            self.target = labels.validate_target(self.target, self._spec.max_classes)
            return

        self.target = labels.validate_target(self.target, _MAX_CHURN_STATES)
        churn_label = self.resolve_label(options.churn_label, "churn_label")
        n_classes = self.target.nunique()
        if n_classes > 2:
            is_churner = self.target == churn_label
            self.target = self.target.astype("str").where(is_churner, f"not {churn_label}")
            self.values = self.target.reindex(self.values.index)
            self.warnings.append(
                f"The target {name!r} has {n_classes} classes, so {churn_label!r} is predicted "
                "against all the others."
            )

    def _aggregate_target(self) -> pd.Series:
        """Return each customer's target or, without a target column, their revenue or value.

        The result is indexed by customer index, and is empty if the table has neither.
        """
        rows = self.rows
        indices = self._customer_indices
        builder = self.feature_builder
        if isinstance(builder, TransactionFeatures):
            revenue = builder.compute_amounts(rows).groupby(indices).sum()
            return revenue.clip(lower=0).rename("revenue" if builder.has_amounts else "purchases")
        if "amount_column" in self._role_columns:
            revenue = rows[self._role_columns["amount_column"]]
            return revenue.fillna(0).set_axis(indices).rename("revenue")
        if self.value_columns and not self.target_columns:
            value = rows[self.value_columns].sum(axis=1, min_count=1)
            return value.groupby(indices).mean().rename(" + ".join(self.value_columns))
        if not self.target_columns:
            return pd.Series(dtype=float)

        target = rows[self.target_columns[0]]
        if len(self.target_columns) > 1:
            target = rows[self.target_columns].sum(axis=1, min_count=1)
        target = target.set_axis(indices).rename(" + ".join(self.target_columns))
        return builder.select_latest(target, rows)

    @property
    def value_name(self) -> str | None:
        """The name of the column of each customer's monetary value (`value_column`), or None."""
        return self._role_columns.get("value_column")

    def compute_customer_values(self) -> pd.Series | None:
        """Return the mean of `value_column`, such as revenue, per customer; None if it is unset."""
        if not self.value_name:
            return None
        return self.rows[self.value_name].groupby(self._customer_indices).mean()[self.ids.index]

    def mask_departed_customers(self) -> np.ndarray:
        """Return a mask of the `ids` that have no row in the last month of a monthly table."""
        builder = self.feature_builder
        if not isinstance(builder, MonthlyMeans):
            return np.zeros(len(self.ids), bool)
        return ~self.ids.index.isin(self._customer_indices[builder.mask_last_month(self.rows)])

    def collect_carried_columns(self) -> pd.DataFrame:
        """Return the input columns to copy beside the predictions (the option `carry_columns`).

        Each of `ids` has a row with its latest values. Column names are prefixed with "input: ".
        """
        carried = collect_carried_columns(
            self.feature_builder, self.rows, self._customer_indices, self._carried_columns
        )
        return carried.reindex(self.ids.index).reset_index(drop=True)

    @property
    def categorical_descriptors(self) -> pd.DataFrame:
        """The categorical columns that are not features, for the training customers."""
        names = [name for name, reason in self._unused_columns.items() if reason == NOT_NUMERIC]
        return self.rows[names].groupby(self._customer_indices).last().reindex(self.features.index)

    @property
    def ground_truth(self) -> pd.DataFrame:
        """The true labels of simulated training customers. For real data it has no columns."""
        ids = self.ids[self.features.index]
        return self._ground_truth.reindex(ids).set_axis(ids.index)

    @property
    def period(self) -> str:
        """The first and last month, as in "June 2013 to August 2013", or "" without dates."""
        builder = self.feature_builder
        if isinstance(builder, MonthlyMeans):
            months = builder.months[0], builder.months[-1]
            dates = [pd.Timestamp(month // 12, month % 12 + 1, 1) for month in months]
        elif isinstance(builder, TransactionFeatures):
            dates = self.rows[builder.date].agg(["min", "max"])
        else:
            return ""
        names = (f"{date.month_name()} {date.year}" for date in dates)
        return " to ".join(dict.fromkeys(names)).replace(f" {PLACEHOLDER_YEAR}", "")

    def find_features(self, *names: str) -> list[str | None]:
        """Return the feature column for each name, ignoring case and spacing; None if absent."""
        return [next(iter(match_columns([name], list(self.features))), None) for name in names]

    def resolve_features(self, names: Iterable[str] | None, option_name: str) -> list[str]:
        """Return the feature or target for each name. An InputError cites `option_name` if none."""
        columns = [*self.features, *filter(None, [self.target.name])]
        return [find_column(name, columns, option_name) for name in names or ()]

    def resolve_label(self, label: str | None, option_name: str, required: bool = True) -> object:
        """Return the target class that `label` names or, if it is None, the inferred one.

        `option_name`, such as "churn_label", says which class to infer from the names of the target
        and its classes. If none can be inferred, raise an InputError if `required`, else return
        None.
        """
        return labels.resolve_label(self.target, label, option_name, required)

    def split_last_month(
        self, customer_index: pd.Index
    ) -> tuple[pd.DataFrame, pd.DataFrame] | None:
        """Return the customers' mean features before the last month, and those in the last month.

        Both are indexed by id, and limited to the customers in `customer_index`. Return None if the
        data is not monthly, or if fewer than 20 of them have rows in both periods.
        """
        builder = self.feature_builder
        if not isinstance(builder, MonthlyMeans):
            return None
        rows = self.rows[np.isin(self._customer_indices, customer_index)]
        values = rows.set_index(self.id_column)[builder.columns].astype(float)
        is_last = builder.mask_last_month(rows)
        earlier_means = values[~is_last].groupby(level=0).mean()
        last_month = values[is_last]
        if earlier_means.index.isin(last_month.index).sum() < MIN_CUSTOMERS:
            return None
        return earlier_means, last_month.reindex(earlier_means.index)

    def summarize(self) -> pd.DataFrame:
        """Return a table of how the input was read: column roles, features and exclusions."""
        summary = dict(self._notes)
        summary["id_column"] = self.id_column or "none: customers are numbered in order"
        summary |= self._role_columns
        if "value_column" in summary:
            summary["value_column"] = " + ".join(self.value_columns)
        if self.target_columns:
            summary["target"] = str(self.target.name)
        summary[f"Features ({self.features.shape[1]})"] = ", ".join(self.features)
        missing_count = self.features.size - self.features.count().sum()
        if missing_count:
            summary["Missing feature values"] = f"{missing_count:,}"
        reasons = pd.Series(self._unused_columns)
        for reason, group in reasons.groupby(reasons, sort=False):
            summary[f"Not used: {reason}"] = ", ".join(group.index)
        return pd.DataFrame(summary.items(), columns=["what", "as read"])


def read_dataset(data: TableLike | Dataset, spec: DatasetSpec, options: AnalysisOptions) -> Dataset:
    """Read a file or an in-memory table into features per customer. A `Dataset` passes through.

    If the input is ambiguous, one InputError lists every option to set. Each suggested value is
    tried in order to find the next ambiguity, so the suggestions are known to work together.
    """
    if isinstance(data, Dataset):
        return data

    messages: list[str] = []
    suggestions: dict[str, Any] = {}
    for _ in range(_MAX_ATTEMPTS):
        try:
            dataset = Dataset(data, spec, options)
        except InputError as error:
            if not messages and not error.suggested_options:
                raise
            is_repeated = error.message in messages
            messages.append(error.message)
            if is_repeated or not error.suggested_options:
                suggestions.clear()
                break
            for name, value in error.suggested_options.items():
                if isinstance(value, list):
                    value = list(dict.fromkeys([*(getattr(options, name) or ()), *value]))
                suggestions[name] = value
            options = options.model_copy(update=suggestions)
        else:
            if not messages:
                return dataset
            break
    raise InputError(
        "\n- ".join(["The input is ambiguous:", *dict.fromkeys(messages)]), **suggestions
    )


def read_builtin_dataset(
    data: Literal["simulated", "public"],
    spec: DatasetSpec,
    options: AnalysisOptions,
    *,
    scale: float = 1,
    stand_in: str | None = None,
) -> Dataset:
    """Load the simulated or public example data of the analysis that `spec` describes.

    `scale` is the size of simulated data, relative to the paper's. `stand_in` names a data set in
    `seglib.datasets` to use instead of the default public one.

    Examples
    --------
    >>> from seglib.data.specs import SPECS
    >>> options = AnalysisOptions(exclude=["age"])
    >>> read_builtin_dataset("simulated", SPECS["ecommerce"], options, scale=0.1).features.shape
    (400, 7)
    """
    if data == "simulated":
        rows, ground_truth = spec.simulator(options.seed, scale)
        provenance = ["simulated", "Simulated, with a known ground truth", "simulated"]
    else:
        public = load_dataset(stand_in or spec.public_data)
        rows = public.frame
        provenance = [public.title, public.citation, public.basis]
        ground_truth = pd.DataFrame()

    # Strings of digits in built-in data are category codes.
    options = options.model_copy(update={"text_columns": list(rows.select_dtypes("str"))})
    dataset = Dataset(rows, spec, options)
    dataset.name, dataset._notes["Source"], dataset.basis = provenance
    dataset.read_options = {}
    dataset._ground_truth = ground_truth
    return dataset
