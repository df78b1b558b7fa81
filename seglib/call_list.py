"""The call list: the active customers to contact, in descending order of expected loss."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
lazy import sqlite3

import pandas as pd

from seglib.data.carried import CARRIED_PREFIX
from seglib.data.labels import map_category_variants
from seglib.data.names import match_columns
from seglib.data.reading.header import find_column
from seglib.errors import InputError
lazy from seglib.methods.rules.points import PointsClassifier
lazy from seglib.methods.rules.rule_set import RuleSetClassifier
lazy from seglib.model import Model

VALUE_AT_RISK = "value at risk"
_DETAIL_COLUMNS = "probability", "value", VALUE_AT_RISK, "reasons", "status", "recency"
_RUNNING_TOTALS = frozendict(
    {"probability": "cumulative expected churners", VALUE_AT_RISK: "cumulative value at risk"}
)
_ROWS_PER_CHUNK = 2**16


def get_churn_label(model: Model) -> object:
    """Get the label of churners, or None if `model` was not fitted on a churn column."""
    estimator = model.estimator
    if isinstance(estimator, PointsClassifier | RuleSetClassifier):
        return estimator.positive_
    return None


def find_input_columns(
    model: Model, column_names: list[str], value_column: str | None
) -> Iterator[tuple[str, str, str]]:
    """Yield `(role, column name, type)` of the extra columns needed to rank customers to call.

    The roles are "observed" (the churn label, if the table has it) and "value" (the customer value,
    if one is configured). A model without a churn label yields nothing.
    """
    estimator: Any = model.estimator
    if get_churn_label(model) is None:
        if value_column:
            raise InputError("`value_column` needs a model that was fitted on a churn column.")
        return

    for name in match_columns([estimator.target_], column_names)[:1]:
        yield "observed", name, "text"
    value_column = value_column or model.input.value_column
    if value_column:
        yield "value", find_column(value_column, column_names, "value_column"), "number"


def normalize_observed_labels(model: Model, labels: pd.Series) -> pd.Series:
    """Convert the churn `labels` of a scored table from strings to the classes of `model`.

    Raise InputError for a label that is neither class, as it might mean a churner. A model of
    churners against several other classes does not know those, so it accepts any label.
    """
    estimator: Any = model.estimator
    classes = estimator.classes_.tolist()
    class_by_name = {str(label): label for label in classes}
    without_decimals = labels.str.replace(r"[.,]0+$", "", regex=True)
    labels = labels.where(labels.isin(class_by_name), without_decimals)
    labels = labels.replace(map_category_variants(labels, list(class_by_name)))
    labels = labels.astype(object).replace(class_by_name)
    unknown = labels[labels.notna() & ~labels.isin(classes)].tolist()
    if unknown and f"not {estimator.positive_}" not in classes:
        raise InputError(
            f"Column {labels.name!r} contains {unknown[0]!r}, but its classes in training were "
            f"{classes}. Recode it, so that churners can be omitted from the call list."
        )
    return labels


def select_candidates(
    customers: pd.DataFrame, churn_label: object, flagged_only: bool
) -> pd.DataFrame:
    """Return the active customers or, with `flagged_only`, the active predicted churners.

    `customers` has a model's predictions. A customer is active unless `observed` is `churn_label`
    or, in a forecast from transactions, unless `status` is lapsed. The result has the id, the
    probability of churn and, if known, the value at risk and the reasons. Customers without a
    prediction are omitted.
    """
    if churn_label is not None:
        is_flagged = customers["prediction"].isin([churn_label])
        is_active = ~customers.filter(["observed"]).isin([churn_label]).to_numpy(bool).any(axis=1)
        if "value" in customers:
            losses = customers["probability"] * customers["value"].fillna(0).clip(lower=0)
            customers = customers.assign(**{VALUE_AT_RISK: losses})
    elif "status" in customers:
        is_flagged = customers["status"].isin(["at risk"])
        is_active = ~customers["status"].isin(["lapsed"])
        customers = customers.assign(probability=1 - customers["chance of return"])
    else:
        raise InputError("A call list needs a model from `seglib churn` or `predict_churn`.")

    is_candidate = is_active & (is_flagged if flagged_only else customers["probability"].notna())
    id_column, *others = customers
    carried = [name for name in others if name.startswith(CARRIED_PREFIX)]
    return customers.filter([id_column, *carried, *_DETAIL_COLUMNS])[is_candidate]


def rank_candidates(candidates: pd.DataFrame, budget: int | None = None) -> pd.DataFrame:
    """Return the `budget` customers to call first, by value at risk and then churn probability.

    Ties are ordered by the first column, the id. Adds `position` from 1 and cumulative totals.
    Without `budget`, all candidates are returned.
    """
    return _add_running_totals(_select_top(candidates, budget), pd.DataFrame())


def rank_candidates_on_disk(
    chunks: Iterable[pd.DataFrame], budget: int | None, directory: str
) -> Iterator[pd.DataFrame]:
    """Yield the top `budget` customers in chunks, by value at risk and then churn probability.

    Adds `position` from 1 and cumulative totals. SQLite sorts the rows, in a file in `directory`.
    """
    with closing(sqlite3.connect(Path(directory, "calls.sqlite"))) as database:
        database.execute("DROP TABLE IF EXISTS calls")
        for chunk in chunks:
            top = _select_top(chunk, budget) if budget else chunk
            # SQLite's column names ignore case, so the columns are stored by number.
            numbers = {name: str(number) for number, name in enumerate(chunk, 1)}
            top.rename(columns=numbers).to_sql("calls", database, if_exists="append", index=False)

        order = "".join(f"{numbers[name]} DESC, " for name in _get_sort_keys(chunk))
        query = f"SELECT * FROM calls ORDER BY {order} 1 NULLS LAST, rowid LIMIT {budget or -1}"
        calls = pd.DataFrame()
        for rows in pd.read_sql(query, database, chunksize=_ROWS_PER_CHUNK):
            calls = _add_running_totals(rows.set_axis(chunk.columns, axis=1), calls)
            yield calls


def _get_sort_keys(candidates: pd.DataFrame) -> list[str]:
    """Return those of the columns "value at risk" and "probability" that `candidates` has."""
    return [name for name in (VALUE_AT_RISK, "probability") if name in candidates]


def _select_top(candidates: pd.DataFrame, budget: int | None) -> pd.DataFrame:
    """Return the top `budget` rows, or all, by value at risk, then probability, then id."""
    keys = _get_sort_keys(candidates)
    if budget:
        candidates = candidates.nlargest(budget, keys[0], keep="all")
    by_id = candidates.sort_values(candidates.columns[0], kind="stable")
    return by_id.sort_values(keys, ascending=False, kind="stable").iloc[:budget]


def _add_running_totals(calls: pd.DataFrame, previous: pd.DataFrame) -> pd.DataFrame:
    """Add `position`, and cumulative probability and value at risk, to ranked customers.

    They continue from the last row of `previous`, the preceding chunk, unless that is empty.
    """
    offsets = previous.iloc[-1] if len(previous) else {}
    calls = calls.reset_index(drop=True)
    calls.insert(1, "position", calls.index + offsets.get("position", 0) + 1)
    for name, total_name in _RUNNING_TOTALS.items():
        if name in calls:
            calls[total_name] = calls[name].cumsum() + offsets.get(total_name, 0)
    return calls
