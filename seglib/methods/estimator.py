"""Base classes of the estimators: tags, published parameters, and JSON serialization."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import ClassifierTags, InputTags, Tags, TransformerTags

from seglib.methods.inputs import (
    get_feature_names,
    get_input_names,
    set_feature_names,
    validate_estimator_parameters,
)

_MAX_REPORTED_ERRORS = 3  # keeps the message for a badly damaged file readable


class Schema(BaseModel):
    """Part of a saved model. Rejects unknown keys, wrong types, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)


def parse_json_value[Parsed](schema: type[Parsed], saved: object) -> Parsed:
    """Parse the decoded JSON value `saved` as `schema`, a `Schema` subclass or a dataclass.

    Raises
    ------
    ValueError
        With the paths of the first invalid fields.
    """
    document = json.dumps(saved, allow_nan=False)
    try:
        return TypeAdapter(schema).validate_json(document, strict=True, extra="forbid")
    except ValidationError as error:
        messages = []
        for detail in error.errors()[:_MAX_REPORTED_ERRORS]:
            path = ".".join(map(str, detail["loc"]))
            message = detail["msg"].removeprefix("Value error, ")
            messages.append(f"`{path}`: {message}" if path else message)
        raise ValueError("; ".join(messages)) from None


class Estimator(BaseEstimator):
    """Base class of all estimators.

    A subclass is a dataclass whose fields are its parameters. `fit` validates them against their
    annotations, through `validate_fit_input`. The defaults select the improved method.

    Notes
    -----
    - Columns of new rows are matched by name if both they and the training data are pandas, polars
      or Arrow tables, and otherwise by position. `y` is always matched by position.
    - A column name that is not a string is converted to one. As in scikit-learn,
      `feature_names_in_` and `get_feature_names_out` ignore such names.
    - An integer in `exclude`, `cuts` or `lower_is_better` is a column name if there is such a
      column, and otherwise a position.
    - A class label is an integer, a boolean or a string. `Decimal` values are numbers. Only
      `ChiSquareSelector` and `FrequentBiclustering` accept dates.
    - `random_state` is 0 by default, so a second fit gives the same result.
    - An invalid parameter raises a ValueError in `fit`, and no parameter is converted.
    """

    # The parameter values that select the paper's method.
    _published_parameters: ClassVar[dict[str, object]] = {}
    # The fields of scikit-learn's `InputTags` that are true for this estimator.
    _input_tags: ClassVar[tuple[str, ...]] = ()

    def __sklearn_tags__(self) -> Tags:
        input_tags = InputTags(**dict.fromkeys(self._input_tags, True))
        return replace(super().__sklearn_tags__(), input_tags=input_tags)

    @classmethod
    def as_published(cls, *arguments: object, **parameters: object) -> Self:
        """Create the estimator configured as in the paper that it replicates, not as improved here.

        Parameters
        ----------
        *arguments, **parameters
            Passed to the constructor. They override the published values.

        Examples
        --------
        >>> from seglib import KMeansLevels
        >>> KMeansLevels.as_published(3).method
        'lloyd'
        """
        if not cls._published_parameters:
            raise TypeError(f"{cls.__name__} is no paper's method.")
        return cls(*arguments, **cls._published_parameters | parameters)


class Encoder(TransformerMixin, Estimator):
    """Transformer whose output is bin numbers or booleans, whatever the input's dtype."""

    def __sklearn_tags__(self) -> Tags:
        transformer_tags = TransformerTags(preserves_dtype=[])
        return replace(super().__sklearn_tags__(), transformer_tags=transformer_tags)


class Classifier(ClassifierMixin, Estimator):
    """Binary classifier. A multiclass subclass sets `_binary` to False."""

    _binary: ClassVar[bool] = True

    def __sklearn_tags__(self) -> Tags:
        classifier_tags = ClassifierTags(multi_class=not self._binary)
        return replace(super().__sklearn_tags__(), classifier_tags=classifier_tags)


class EstimatorState(Schema):
    """The keys of every `to_dict()`. A subclass adds the fitted values."""

    parameters: dict[str, Any] = {}
    columns: list[str] | list[int] | None


class SerializableEstimator(Estimator):
    """Estimator with `to_dict` and `from_dict`.

    A subclass declares its schema as `State`. It lists the fields that are plain fitted attributes
    in `_state_attributes`, and extends `_dump_state` and `_load_state` for the other fields.
    """

    State: ClassVar[type[EstimatorState]]

    # The fields of `State` that are stored in an attribute named `<field>_`.
    _state_attributes: ClassVar[tuple[str, ...]] = ()

    @property
    def columns_used(self) -> list[str]:
        """The columns that are required for prediction."""
        return get_feature_names(self)

    def _dump_state(self) -> dict[str, object]:
        """Return the fitted attributes to serialize, by name without the trailing underscore."""
        return {name: getattr(self, f"{name}_") for name in self._state_attributes}

    def _load_state(self, state: Any) -> None:
        """Restore the fitted attributes from the deserialized and validated `state`."""
        for name in self._state_attributes:
            setattr(self, f"{name}_", getattr(state, name))

    def to_dict(self) -> dict[str, Any]:
        """Return the parameters, the input columns and the fitted model as JSON values.

        The result omits `n_jobs`, and has no training row. `from_dict` restores the estimator.
        """
        columns: object = get_input_names(self) or list(range(self.n_features_in_))
        parameters = self.get_params()
        parameters.pop("n_jobs", None)
        state = {"parameters": parameters, "columns": columns, **self._dump_state()}
        return json.loads(json.dumps(state, default=_to_json_value))

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """Restore an estimator from the output of `to_dict`.

        It can predict, but has no attributes that describe training rows, such as `labels_`.
        """
        state = parse_json_value(cls.State, saved)
        estimator = cls().set_params(**state.parameters)
        validate_estimator_parameters(estimator)
        if state.columns:
            names = [name for name in state.columns if isinstance(name, str)]
            set_feature_names(estimator, names, len(state.columns))
        estimator._load_state(state)
        return estimator


def _to_json_value(value: object) -> object:
    """Convert a pydantic model to a dict, an array to a list, and a RandomState to None."""
    if isinstance(value, Schema):
        return value.model_dump()
    return None if isinstance(value, np.random.RandomState) else np.asarray(value).tolist()
