"""Scoring a table of any length with a saved model, in bounded memory."""

import logging
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import repeat

import numpy as np
import pandas as pd

from seglib.call_list import (
    find_input_columns,
    get_churn_label,
    normalize_observed_labels,
    rank_candidates_on_disk,
    select_candidates,
)
from seglib.data.carried import collect_carried_columns, finalize_carried_columns
from seglib.data.features import FeatureBuilder, FeatureTable, MonthlyMeans, number_rows
from seglib.data.ids import check_rounded_ids, find_duplicate_rows, normalize_ids
from seglib.data.labels import map_category_variants
from seglib.data.monitored import is_monitored_name
from seglib.data.names import ALIASES, CUSTOMER_ID_ALIASES, match_columns
from seglib.data.notes import format_corrections, format_counts, redact_notes
from seglib.data.reading.hashing import hash_rows
from seglib.data.reading.header import find_column
from seglib.data.reading.table import TableLike, TableReader, open_table
from seglib.data.transactions import TransactionFeatures
from seglib.data.validation import RowValidator
from seglib.drift import count_predictions
from seglib.errors import InputError
from seglib.model import Model
from seglib.options import ReadOptions, ScoreOptions
from seglib.scoring.monitor import DriftMonitor
from seglib.scoring.partitions import DiskPartitions

BYTES_PER_PARTITION = 1 << 24

# The features, and the carried columns with those that a call list needs.
type _Customers = tuple[FeatureTable, pd.DataFrame]

logger = logging.getLogger(__name__)


def predict_table(
    model: Model, data: TableLike, options: ScoreOptions, as_call_list: bool = False
) -> pd.DataFrame:
    """Return `model`'s prediction for each customer in `data`, and emit any warnings.

    With `as_call_list`, returns only the active customers to contact, in order. The summary text is
    in `attrs["summary"]`.
    """
    scorer = Scorer(model, data, options, as_call_list)
    with tempfile.TemporaryDirectory() as directory:

        def concatenate_chunks(chunks: Iterable[pd.DataFrame]) -> pd.DataFrame:
            """Concatenate the predictions, or the ranked customers to contact if `as_call_list`."""
            return pd.concat(scorer.rank_calls(chunks, directory) if as_call_list else chunks)

        predictions = scorer.score_table(concatenate_chunks, directory).reset_index(drop=True)
    predictions = finalize_carried_columns(predictions)
    predictions.attrs["summary"] = "\n".join(scorer.format_summary())
    logger.info(predictions.attrs["summary"])
    for message in scorer.warnings:
        warnings.warn(message, stacklevel=3)
    return predictions


class Scorer:
    """Reads a table as the model's training table was read, and predicts it chunk by chunk."""

    def __init__(
        self, model: Model, data: TableLike, options: ScoreOptions, for_call_list: bool
    ) -> None:
        """Open `data`, and match its columns to the model's. A required one must be present.

        `for_call_list` also reads the churn and value columns, to rank the customers to contact.
        """
        self.warnings: list[str] = []
        self._exclusion_counts = Counter[str]()
        self._prediction_counts = Counter[str]()
        self._model = model
        self._drift_monitor = DriftMonitor(model, options)
        self._options = options
        self._table = _open_like_training(model, data, options)
        self._n_partitions = self._table.size_bytes // BYTES_PER_PARTITION + 1

        # A column that the estimator does not use may be absent.
        names = self._table.column_names
        training_types = model.input.kinds
        required = model.used_features
        if model.feature_builder.aggregates_rows:
            required = list(filter(model.feature_builder.uses_column, training_types))
        self._training_names = {
            find_column(name, names, "model.json"): name
            for name in training_types
            if name in required or match_columns([name], names)
        }
        if not self._training_names:
            raise InputError(
                f"{self._table.name} has none of the model's columns: {', '.join(training_types)}."
            )

        used = {*required, *model.optional_features}
        self._column_types: dict[str, str] = {}
        self._auxiliary_types: dict[str, str] = {}
        for name, training_name in self._training_names.items():
            types = self._column_types if training_name in used else self._auxiliary_types
            types[name] = training_types[training_name]

        inferred_ids = match_columns(CUSTOMER_ID_ALIASES + ALIASES["generic_id"], names)
        self._id_column = options.id_column or model.input.id_column or next(iter(inferred_ids), "")
        if self._id_column:
            self._id_column = find_column(self._id_column, names, "id_column")
            self._column_types[self._id_column] = "id"
            self._auxiliary_types.pop(self._id_column, None)

        self._validator = _create_validator(model, names, self._id_column, options)
        carried = (
            find_column(name, names, "carry_columns") for name in options.carry_columns or ()
        )
        self._carried_columns = [name for name in dict.fromkeys(carried) if name != self._id_column]
        for name in [*self._validator.required_columns, *self._carried_columns]:
            self._column_types.setdefault(name, self._auxiliary_types.pop(name, "id"))

        self._churn_label = get_churn_label(model) if for_call_list else None
        self._call_summary: list[str] = []
        self._absent_count = 0
        self._call_list_columns: dict[str, str] = {}  # The sources of `observed` and `value`
        if for_call_list:
            for role, name, column_type in find_input_columns(model, names, options.value_column):
                self._call_list_columns[role] = name
                self._auxiliary_types.pop(name, None)
                self._column_types[name] = column_type
        elif options.budget or options.value_column:
            raise InputError(
                "`budget` and `value_column` apply only to a call list: use --call-list, or "
                "`Model.build_call_list`."
            )

    def rank_calls(self, chunks: Iterable[pd.DataFrame], directory: str) -> Iterator[pd.DataFrame]:
        """Yield the active customers to contact, by value at risk, from `chunks` of predictions.

        Sorts on disk in `directory`, and records a sentence for the summary.
        """
        budget = self._options.budget
        candidates = (select_candidates(chunk, self._churn_label, not budget) for chunk in chunks)
        self._call_summary = ["The call list is empty: no active customer is flagged."]
        for calls in rank_candidates_on_disk(candidates, budget, directory):
            yield calls
            if len(calls):
                last = calls.iloc[-1]
                self._call_summary = [
                    f"Call {last['position']:,} active customers, to reach about "
                    f"{last['cumulative expected churners']:,.0f} churners."
                ]

    def _build_features(
        self, builder: FeatureBuilder, rows: pd.DataFrame, ids: pd.Series
    ) -> _Customers:
        """Return the customers' features, and a table of extra columns by customer.

        The extras are the user's `carry_columns`, and any observed churn label and customer value.
        """
        table = builder.build_features(rows, ids)
        extras = collect_carried_columns(
            builder, rows, table.customer_indices, self._carried_columns
        )
        extras = extras.reindex(table.ids.index)
        if self._churn_label is not None:
            extras = extras.assign(**self._collect_call_columns(builder, rows, table))
        return table, extras

    def _collect_call_columns(
        self, builder: FeatureBuilder, rows: pd.DataFrame, table: FeatureTable
    ) -> pd.DataFrame:
        """Return each customer's `observed` churn label and `value`, as far as `rows` give them.

        Of monthly rows, the value is the mean over the model's months. An unlabeled customer who
        has no row in the last month has left, and is labeled as a churner.
        """
        sources = {role: rows[name] for role, name in self._call_list_columns.items()}
        indices = table.customer_indices
        columns = pd.DataFrame({"observed": None}, table.ids.index)
        if "observed" in sources:
            labels = normalize_observed_labels(self._model, sources["observed"])
            columns["observed"] = builder.select_latest(labels.set_axis(indices), rows)

        if isinstance(builder, MonthlyMeans):
            has_left = ~columns.index.isin(indices[builder.mask_last_month(rows)])
            has_left &= columns["observed"].isna() & table.exclusion_reasons.isna()
            columns["observed"] = (
                columns["observed"].astype(object).mask(has_left, self._churn_label)
            )
            self._absent_count += int(has_left.sum())
            indices = np.where(builder.index_months(rows) >= 0, indices, -1)

        if "value" in sources:
            columns["value"] = sources["value"].groupby(indices).mean()
        return columns

    def score_table[Result](
        self, consume: Callable[[Iterable[pd.DataFrame]], Result], directory: str
    ) -> Result:
        """Return `consume(chunks of predictions)`. Temporary files are created in `directory`.

        Duplicate rows are rare, so they are searched for only after an id was seen to repeat. The
        table is then scored again without them, with a second call of `consume`.
        """
        partitions = DiskPartitions(directory, self._n_partitions)
        if self._model.feature_builder.aggregates_rows:
            result = consume(self._predict_chunks(self._aggregate_chunks(partitions)))
        else:
            result = consume(self._predict_chunks(self._select_features(partitions)))
            if any(hashes.duplicated().any() for hashes in partitions):
                duplicates = self._find_duplicates(DiskPartitions(directory, self._n_partitions))
                tables = self._select_features(partitions, duplicates)
                result = consume(self._predict_chunks(tables))
                self._exclusion_counts["Rows excluded: duplicate"] = len(duplicates)

        counts = format_counts(self._validator.counts + self._exclusion_counts)
        self.warnings += format_corrections(redact_notes(self._table.notes) | counts)
        self.warnings += [*self._validator.warnings, *self._table.warnings.values()]
        if self._absent_count:
            self.warnings.append(
                f"The call list omits {self._absent_count:,} customers who have no row in the last "
                "month."
            )
        if not self._prediction_counts.total():
            causes = " ".join(self.warnings)
            raise InputError(f"No customer in {self._table.name} can be scored. {causes}")
        self.warnings += self._drift_monitor.check_features()
        return result

    def format_summary(self) -> list[str]:
        """Return text lines with the customer count per segment or class, now and in training."""
        scored = self._prediction_counts
        training = Counter(self._model.profile.predictions if self._model.profile else {})
        names = self._model.segments.get("name", [])
        suffixes = {f"segment {number}": f" ({name})" for number, name in enumerate(names, 1)}

        def format_count(counts: Counter[str], label: str) -> str:
            """Return the count of `label` and its percentage of the total, as in "120 (4.5%)"."""
            return f"{counts[label]:,} ({counts[label] / counts.total():.1%})"

        lines = [f"Scored {scored.total():,} customers."]
        for label in {**training, **scored}:
            line = f"  {label}{suffixes.get(label, '')}: {format_count(scored, label)}"
            if training:
                line += f"; in training, {format_count(training, label)}"
            lines.append(line)
        return lines + self._call_summary

    def _read_chunks(self) -> Iterator[tuple[pd.DataFrame, pd.Series]]:
        """Yield (filtered rows, ids) by chunk, with column names and categories as in training."""
        self._validator.counts.clear()
        start = 1
        for chunk in self._table.iter_chunks(self._column_types, self._auxiliary_types):
            ids = chunk[self._id_column] if self._id_column else number_rows(chunk, start)
            start += len(chunk)
            # The validator uses the table's column names, and its builder those of training.
            aliases = {new: chunk[old] for old, new in self._training_names.items() if old in chunk}
            rows = self._validator.filter_rows(chunk.assign(**aliases))
            for name, categories in self._model.input.categories.items():
                variants = name in rows and map_category_variants(rows[name], categories)
                if variants:
                    rows[name] = rows[name].replace(variants)
            yield rows, ids if len(rows) == len(ids) else ids[rows.index]

    def _select_features(
        self, id_hashes: DiskPartitions, excluded_rows: Sequence[int] = ()
    ) -> Iterator[_Customers]:
        """Yield (features, extra columns) by chunk, for a table with one row per customer.

        Skips `excluded_rows`, and adds each id's hash to `id_hashes`, to detect duplicates.
        """
        for rows, ids in self._read_chunks():
            if self._id_column:
                hashes = hash_rows(ids.dropna().to_frame())
                id_hashes.add_rows(pd.DataFrame(hashes), hashes)
            if len(excluded_rows):
                rows = rows[~rows.index.isin(excluded_rows)]
                ids = ids[rows.index]
            yield self._build_features(self._model.feature_builder, rows, ids)

    def _find_duplicates(self, partitions: DiskPartitions) -> list[int]:
        """Return the numbers of the rows whose unparsed values repeat an earlier row's."""
        as_strings = dict.fromkeys(self._column_types | self._auxiliary_types, "id")
        for chunk in self._table.iter_chunks(as_strings, {}):
            rows = self._validator.filter_rows(chunk)
            check_rounded_ids(rows[self._id_column])
            partitions.add_rows(rows, hash_rows(rows[[self._id_column]]))
        return [row for rows in partitions for row in find_duplicate_rows(rows, self._id_column)]

    def _aggregate_chunks(self, partitions: DiskPartitions) -> Iterator[_Customers]:
        """Yield (features, extra columns) by partition, for a table with several rows per customer.

        Rows are first written to `partitions` by customer id, so they may come in any order.
        """
        for rows, ids in self._read_chunks():
            codes, distinct_ids = pd.factorize(ids, use_na_sentinel=False)
            keys = normalize_ids(pd.Series(distinct_ids))
            partitions.add_rows(rows, hash_rows(keys.to_frame())[codes])

        builder = self._validator.fit_builder()
        if isinstance(self._model.feature_builder, TransactionFeatures):
            n_days = int(np.ptp(self._validator.periods).astype(int)) + 1
            n_training_days = self._model.feature_builder.n_days
            self.warnings += self._drift_monitor.check_period(n_days, n_training_days)
        elif isinstance(self._model.feature_builder, MonthlyMeans):
            n_months = len(self._validator.periods)
            n_training_months = len(self._model.feature_builder.months)
            self.warnings += self._drift_monitor.check_months(n_months, n_training_months)
        for partition in partitions:
            rows = self._validator.clean_rows(partition)
            yield self._build_features(builder, rows, rows[self._id_column])

    def _predict_chunks(self, tables: Iterator[_Customers]) -> Iterator[pd.DataFrame]:
        """Yield the predictions for each of `tables`, with its extra columns.

        Resets, then accumulates, the counts of predictions, exclusions and drift histogram bins.
        """
        self._exclusion_counts.clear()
        self._prediction_counts.clear()
        self._drift_monitor.reset_counts()
        for table, extras in _prefetch_items(tables):
            predictions = _predict_with_notes(self._model, table)
            self._exclusion_counts.update(table.count_exclusions())
            self._prediction_counts.update(count_predictions(predictions.iloc[:, 1:]))
            self._drift_monitor.add_features(table.features[table.exclusion_reasons.isna()])
            logger.info("Scored %s customers", f"{self._prediction_counts.total():,}")
            yield predictions.assign(**extras)


def _open_like_training(model: Model, data: TableLike, options: ScoreOptions) -> TableReader:
    """Open `data` for scoring, with the training file's parsing options as the defaults.

    That includes its header row number, if that row has any of the model's columns.
    """
    defaults = model.input.reading
    read_options = options.model_dump(include=set(ReadOptions.model_fields), exclude_none=True)
    if "header_row" in defaults:
        with suppress(InputError):
            table = open_table(
                data, {"header_row": defaults["header_row"]} | read_options, defaults
            )
            if match_columns(model.input.kinds, table.column_names):
                return table
    return open_table(data, read_options, defaults)


def _create_validator(
    model: Model, column_names: list[str], id_column: str, options: ScoreOptions
) -> RowValidator:
    """Return a validator of the rows to score, with the row filter used in training by default.

    For transactions, it also rejects mixed currencies and cancelled orders, unless disabled.
    """
    schema = model.input
    monitored = None
    if schema.monitored_columns is not None and not options.skip_validation:
        excluded = match_columns(schema.exclude + (options.exclude or []), column_names)
        monitored = [
            name
            for name in column_names
            if name not in excluded
            and (name in schema.monitored_columns or is_monitored_name(name))
        ]
    keep = schema.keep if options.keep is None else options.keep
    try:
        return RowValidator(model.feature_builder, column_names, id_column, keep, monitored)
    except InputError as error:
        raise InputError(f"{error} To score all rows without a filter, set `keep` to [].") from None


def _prefetch_items[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yield `items`, computing the next one in a background thread. None ends the iteration."""
    with ThreadPoolExecutor(1) as pool:
        for item in pool.map(next, repeat(items), repeat(None), buffersize=1):
            if item is None:
                return
            yield item


def _predict_with_notes(model: Model, table: FeatureTable) -> pd.DataFrame:
    """Return each customer's id, prediction and `note` on an exclusion or unknown category.

    An excluded customer has only the id and the note.
    """
    is_scorable = table.exclusion_reasons.isna()
    # Without any customer, predicting a placeholder row still gives the columns.
    features = table.features[is_scorable] if is_scorable.any() else table.features.reindex([-1])
    ids = table.ids.reindex(features.index)
    predictions = model.predict_features(ids, features, table.transactions).iloc[:, 1:]
    if not is_scorable.all():
        predictions = predictions.convert_dtypes()  # Integers and booleans stay so beside NA

    notes = table.exclusion_reasons.rename("note")
    for name in model.used_features:
        if name in model.input.categories:
            column = table.features[name]
            is_unknown = column.notna() & ~column.isin(model.input.categories[name])
            note = f"a value of {name} that the model has not seen"
            histogram = model.profile.features.get(name) if model.profile else None
            if histogram and histogram.counts[1]:
                note = f"a rare or new value of {name}"  # Rare categories are not stored
            notes = notes.mask(is_unknown & notes.isna(), note)
    return pd.concat([table.ids, predictions.reindex(table.ids.index), notes], axis=1)
