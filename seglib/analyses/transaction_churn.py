"""Churn without a churn column: not buying within the horizon of the spend forecast."""

from seglib.analyses.calls import add_call_list
from seglib.analyses.result import AnalysisResult
from seglib.analyses.spend import add_forecast
from seglib.data.dataset import Dataset, read_dataset
from seglib.data.names import ALIASES, match_columns
from seglib.data.reading.table import TableLike, open_table
from seglib.data.specs import SPECS, DatasetSpec
from seglib.errors import InputError
from seglib.options import PredictChurnOptions, ReadOptions
lazy from seglib.methods.forecast.forecaster import SpendForecaster


def read_churn_dataset(data: TableLike, spec: DatasetSpec, options: PredictChurnOptions) -> Dataset:
    """Read a table that has a churn column or, if it has none, a table of transactions."""
    try:
        return read_dataset(data, spec, options)
    except InputError as error:
        if options.target or options.churn_label or options.month_column:
            raise
        table = open_table(data, options.model_dump(include=set(ReadOptions.model_fields)))
        if match_columns(ALIASES["churn"], table.column_names):
            raise
        if options.date_column or match_columns(ALIASES["date"], table.column_names):
            dataset = read_dataset(data, SPECS["railway"], options)
            if dataset.transactions is not None:
                return dataset
        message = f"{error.message}\nFor transactions without a churn column, set `date_column`."
        raise InputError(message, **error.suggested_options) from None


def predict_lapses(result: AnalysisResult, options: PredictChurnOptions) -> None:
    """Forecast from transactions who will stop buying, and add the predictions to `result`.

    Churn is no purchase within the forecast horizon. Sets `result.call_list`, the customers to
    contact, in descending order of the spend that is at risk.
    """
    if options.value_column:
        raise InputError(
            f"`value_column` is {options.value_column!r}, but the value of transactions is "
            "forecast from their amounts. Set `amount_column` instead."
        )

    forecaster = SpendForecaster(horizon=options.horizon)
    add_forecast(result, forecaster)
    result.segments = None
    forecast_summary = result.explanation
    add_call_list(result, options.budget)
    result.explanation += [
        f"No churn column was found, so churn is no purchase in the next "
        f"{forecaster.model_.horizon} days. If the table has one, set `target`. Customers are "
        "flagged if their status is at risk, and are not listed once they have lapsed.",
        *forecast_summary,
    ]
