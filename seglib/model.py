"""A fitted model with its input schema, feature builder and scaling, stored as plain JSON."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, Self

import pandas as pd
from pydantic import AfterValidator

import seglib
from seglib.data.features import FeatureBuilder, MonthlyFees, MonthlyMeans
from seglib.data.transactions import TransactionFeatures
from seglib.drift import Histogram, Profile, count_predictions
from seglib.errors import InputError
from seglib.methods.estimator import Schema, parse_json_value
from seglib.methods.forecast.transactions import Transactions
from seglib.methods.scaling import Scaling
from seglib.methods.threads import map_row_blocks
from seglib.options import ReadOptions, RowCondition, ScoreOptions
lazy from seglib.data.dataset import Dataset
lazy from seglib.data.reading.table import TableLike
lazy from seglib.methods.forecast import format2
lazy from seglib.methods.forecast.forecaster import SpendForecaster
lazy from seglib.scoring.scorer import predict_table

FORMAT_VERSION = 3

# An untested category is stored only if this many, or this fraction, of the customers share it.
_MIN_CATEGORY_COUNT = 20
_MIN_CATEGORY_FRACTION = 0.1

_BUILDERS = frozendict(
    (builder.stored_name, builder)
    for builder in (FeatureBuilder, TransactionFeatures, MonthlyMeans, MonthlyFees)
)


class Predictor(Protocol):
    """An estimator that a `Model` can store. A segmentation also has `n_segments`."""

    @property
    def columns_used(self) -> list[str]:
        """The names of the feature columns that a prediction requires."""

    def place(self, X: pd.DataFrame) -> pd.DataFrame:
        """Predict each row of `X`, as a DataFrame with a `segment` or `prediction` column."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fitted state as JSON values."""

    @classmethod
    def from_dict(cls, state: Mapping[str, Any]) -> Self:
        """Restore a fitted estimator from the output of `to_dict`."""


def predict_in_blocks(
    estimator: Predictor, scaling: Scaling | None, features: pd.DataFrame
) -> pd.DataFrame:
    """Return the predictions for `features` after `scaling`, in blocks of rows to bound memory."""

    def predict_block(block: pd.DataFrame) -> pd.DataFrame:
        """Scale one block of rows, if there is a scaling, and return its predictions."""
        return pd.DataFrame(estimator.place(scaling.transform(block) if scaling else block))

    return pd.concat(map_row_blocks(predict_block, features)).set_axis(features.index)


def _validate_read_options(options: dict[str, Any]) -> dict[str, Any]:
    """Validate file-parsing options, such as `encoding`, and return those that are not None."""
    return ReadOptions.from_mapping(options).model_dump(exclude_none=True)


class InputSchema(Schema):
    """How the training table was read."""

    id_column: str | None
    kinds: dict[str, Literal["number", "flag", "text", "id", "date", "month"]]
    categories: dict[str, list[str]]
    reading: Annotated[dict[str, Any], AfterValidator(_validate_read_options)]
    keep: list[RowCondition]
    exclude: list[str]
    monitored_columns: list[str] | None
    value_column: str | None


class _StoredEstimator(Schema):
    name: str
    scaled: bool
    state: dict[str, Any]


class _StoredSegment(Schema):
    name: str
    action: str


class _StoredModel(Schema):
    format_version: int
    input: InputSchema
    recipe: dict[str, Any]
    scaling: Scaling | None
    estimator: _StoredEstimator
    segments: list[_StoredSegment]
    profile: Profile | None


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """A fitted analysis that scores new customers. It is the content of model.json.

    Examples
    --------
    >>> model = seglib.Model.load("results/model.json")  # doctest: +SKIP
    >>> model.predict("new_orders.csv")  # doctest: +SKIP
    """

    estimator: Predictor
    feature_builder: FeatureBuilder
    input: InputSchema
    scaling: Scaling | None
    segments: pd.DataFrame
    profile: Profile | None

    def __post_init__(self) -> None:
        """Raise ValueError if the segments, columns or histograms contradict the other fields."""
        n_segments = getattr(self.estimator, "n_segments", 0)
        if len(self.segments) != n_segments:
            raise ValueError(
                f"`segments` has {len(self.segments)} entries, but the estimator has {n_segments}."
            )
        _check_contains("scaling.columns", self.used_features, self.estimator.columns_used)
        for name, histogram in self.profile.features.items() if self.profile else ():
            n_bins = len(self.input.categories.get(name, ())) + 2
            if histogram.edges is not None:
                n_bins = len(histogram.edges) + 3
            if len(histogram.counts) != n_bins:
                raise ValueError(f"`profile.features.{name}.counts` must have {n_bins} entries.")
        if not self.feature_builder.aggregates_rows:
            _check_contains("recipe.columns", self.feature_builder.columns, self.used_features)
            _check_contains("input.kinds", list(self.input.kinds), self.feature_builder.columns)

    @classmethod
    def from_dataset(
        cls,
        dataset: Dataset,
        estimator: Predictor,
        segments: pd.DataFrame | None = None,
        scaling: Scaling | None = None,
        predictions: pd.DataFrame | None = None,
    ) -> Self:
        """Create a model from an estimator that was fitted on `dataset.features` after `scaling`.

        `segments` has a `name` and an `action` for each segment. The model holds the estimator as
        restored from `to_dict`, so it predicts the same before and after it is saved.
        `predictions` is the output of `predict_in_blocks` for `dataset.all_features`, if known.
        """
        state = estimator.to_dict()
        estimator = estimator.from_dict(state)
        features = dataset.all_features
        strings = features.filter(estimator.columns_used).select_dtypes("str")
        categories = {name: _select_categories(strings[name], state) for name in strings}
        schema = InputSchema(
            id_column=dataset.id_column,
            kinds=dataset.column_types,
            categories=categories,
            reading=dataset.read_options,
            keep=dataset.keep,
            exclude=dataset.exclude,
            monitored_columns=dataset.monitored_columns,
            value_column=dataset.value_name,
        )
        builder = dataset.feature_builder
        model = cls(estimator, builder, schema, scaling, pd.DataFrame(segments), profile=None)

        used = model.used_features + model.optional_features
        histograms = {
            name: Histogram.from_column(features[name], categories.get(name))
            for name in builder.select_drift_features(features, used)
        }
        if predictions is None:
            predictions = predict_in_blocks(estimator, scaling, features)
        profile = Profile(features=histograms, predictions=count_predictions(predictions))
        return replace(model, profile=profile)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a model.json of the current or an earlier format."""
        path = Path(path).expanduser()
        if not path.is_file():
            raise InputError(f"There is no file {path}.")
        return cls.from_json(path.read_bytes())

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model as JSON."""
        Path(path).expanduser().write_bytes(self.to_json().encode())

    @property
    def used_features(self) -> list[str]:
        """The names of the features that must be present at prediction time."""
        return list(self.scaling.columns if self.scaling else self.estimator.columns_used)

    @property
    def optional_features(self) -> list[str]:
        """The names of features that may be absent at prediction time, and are used if present."""
        return getattr(self.estimator, "columns_optional", [])

    def predict(self, data: TableLike, **options: Any) -> pd.DataFrame:
        """Score the customers of a table, as `seglib score` does.

        Parameters
        ----------
        data : path, or pandas, polars or Arrow table
            Rows with the columns of the training table.
        **options
            The fields of `seglib.options.ScoreOptions`, such as `id_column` or `allow_drift`.

        Returns
        -------
        DataFrame
            The columns of customers.csv, and a `note` on each customer who has no prediction.
            `attrs["summary"]` gives the size of each segment or class, beside that in training.

        Raises
        ------
        ValueError
            If a feature's distribution differs grossly from that in training, as it does after a
            change of units. A moderate shift gives a warning.
        """
        return predict_table(self, data, ScoreOptions.from_mapping(options))

    def build_call_list(self, data: TableLike, **options: Any) -> pd.DataFrame:
        """Return the active customers in `data` to contact, as `seglib score --call-list` does.

        They are the predicted churners or, with the option `budget`, that many top customers. The
        order is by descending value at risk (probability of churn × `value_column`) or, without a
        value, by probability. Customers who have churned already are left out. The other `options`
        are those of `predict`.
        """
        return predict_table(self, data, ScoreOptions.from_mapping(options), as_call_list=True)

    def predict_features(
        self, ids: pd.Series, features: pd.DataFrame, transactions: Transactions | None = None
    ) -> pd.DataFrame:
        """Return each customer's id and predicted segment or class, from already built `features`.

        A spend forecast needs the `transactions` from which `features` were built.
        """
        if transactions and isinstance(self.estimator, SpendForecaster):
            predictions = self.estimator.place(transactions).reindex(features.index)
        else:
            predictions = predict_in_blocks(self.estimator, self.scaling, features)
        return self.label_predictions(ids, predictions)

    def label_predictions(self, ids: pd.Series, predictions: pd.DataFrame) -> pd.DataFrame:
        """Return `predictions` with `ids` as the first column, and with any segments' names."""
        predictions = predictions.set_axis(ids.index)
        if "segment" in predictions:
            names = pd.Categorical(["none", *self.segments.get("name", [])])
            numbers = predictions["segment"].to_numpy(int, na_value=0)
            predictions.insert(1, "segment name", names.take(numbers))
        return pd.concat([ids, predictions], axis=1)

    def to_json(self) -> str:
        """Serialize the input schema, preprocessing and fitted estimator as JSON (model.json)."""
        stored = {
            "format_version": FORMAT_VERSION,
            "input": self.input.model_dump(),
            "recipe": {"name": self.feature_builder.stored_name, **asdict(self.feature_builder)},
            "scaling": self.scaling and asdict(self.scaling),
            "estimator": {
                "name": type(self.estimator).__name__,
                "scaled": bool(self.scaling),
                "state": self.estimator.to_dict(),
            },
            "segments": self.segments.filter(["name", "action"]).fillna("").to_dict("records"),
            "profile": self.profile and self.profile.model_dump(),
        }
        return json.dumps(stored, indent=2, ensure_ascii=False, allow_nan=False) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Parse the text of a model.json. An InputError names any field that is invalid."""
        try:
            stored = parse_json_value(_StoredModel, _migrate_format(json.loads(text)))
            if stored.estimator.scaled != bool(stored.scaling):
                raise ValueError(
                    f"`estimator.scaled` is {stored.estimator.scaled}, which contradicts `scaling`."
                )
            return cls(
                _parse_estimator(stored.estimator),
                _parse_feature_builder(**stored.recipe),
                stored.input,
                stored.scaling,
                pd.DataFrame(map(dict, stored.segments)),
                stored.profile,
            )
        except ValueError as error:
            raise InputError(f"This model.json cannot be used: {error}") from None


def _select_categories(column: pd.Series, state: Mapping[str, Any]) -> list[str]:
    """Return the categories of `column` that model.json may store without identifying anyone.

    These have at least 20 rows or 10% of all, or occur in the estimator's serialized `state`
    already.
    """
    state_json = json.dumps(state)
    min_count = min(_MIN_CATEGORY_COUNT, _MIN_CATEGORY_FRACTION * len(column))
    counts = column.value_counts().items()
    return sorted(name for name, n in counts if n >= min_count or json.dumps(name) in state_json)


def _migrate_format(stored: Any) -> object:
    """Upgrade a parsed model.json in place to the current format, and return it.

    Raises ValueError for an unknown `format_version`. The caller validates the fields.
    """
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"`format_version` is {version}, but must be 1 to {FORMAT_VERSION}. For a newer "
            "format, upgrade seglib."
        )
    if version == FORMAT_VERSION:
        return stored

    stored["profile"] = None
    schema = _get_section(stored, "input")
    schema |= {"keep": [], "exclude": [], "monitored_columns": None, "value_column": None}
    recipe = _get_section(stored, "recipe")
    has_transactions = recipe.get("name") == TransactionFeatures.stored_name
    if has_transactions:
        recipe["refund"] = None
    if version == 1:
        schema["reading"] = {}
        estimator = _get_section(stored, "estimator")
        estimator["scaled"] = estimator.get("name") in ("OutlierKMeans", "CVBiclustering")
        if has_transactions:
            recipe["half_life"] = 0.0
    return stored


def _get_section(stored: dict[str, Any], key: str) -> dict[str, Any]:
    """Return `stored[key]`, or raise ValueError if that is not a JSON object."""
    if not isinstance(stored.get(key), dict):
        raise ValueError(f"`{key}` must be an object.")
    return stored[key]


def _parse_feature_builder(name: object = None, **values: object) -> FeatureBuilder:
    """Restore the feature builder of type `name` from its field `values` in model.json."""
    builder = _BUILDERS.get(str(name))
    if not builder:
        raise ValueError(f"`recipe.name` is {name!r}, but must be one of {list(_BUILDERS)}.")
    # The dataclass's defaults would hide a missing key.
    _check_contains("recipe", list(values), [field.name for field in fields(builder)])
    with _prefix_errors("recipe"):
        return parse_json_value(builder, values)


def _parse_estimator(stored: _StoredEstimator) -> Predictor:
    """Restore a fitted estimator from its class name and state in model.json."""
    forecasters = {"SpendForecaster": SpendForecaster, "SpendSegments": format2.SpendSegments}
    estimator_class: Any = forecasters.get(stored.name) or getattr(seglib, stored.name, None)
    if not hasattr(estimator_class, "place"):
        raise ValueError(f"`estimator.name` is {stored.name!r}, which is not a seglib predictor.")
    with _prefix_errors("estimator.state"):
        return estimator_class.from_dict(stored.state)


@contextmanager
def _prefix_errors(key: str) -> Iterator[None]:
    """Re-raise a ValueError with "in `key`, " before its message, to name the JSON field."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"in `{key}`, {error}") from None


def _check_contains(key: str, actual: list[str], required: list[str]) -> None:
    """Raise ValueError, naming the model.json field `key`, if `actual` lacks a `required` name."""
    missing = [name for name in required if name not in actual]
    if missing:
        raise ValueError(f"`{key}` lacks {missing}.")
