"""Validation of estimator parameters and function arguments against their annotations."""

from collections.abc import Callable, Mapping
from functools import cache, wraps
from inspect import signature
from types import NoneType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import numpy as np
from pydantic import ConfigDict, Field, InstanceOf, TypeAdapter, ValidationError

NonNegativeInteger = Annotated[int, Field(ge=0)]
PositiveInteger = Annotated[int, Field(ge=1)]
IntegerAboveOne = Annotated[int, Field(ge=2)]
NonNegativeNumber = Annotated[float, Field(ge=0)]
PositiveNumber = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(gt=0, le=1)]
UnitInterval = Annotated[float, Field(ge=0, le=1)]
MajorityFraction = Annotated[float, Field(gt=0.5, le=1)]
RandomSeed = int | np.random.RandomState | None

_SCALAR_TYPES = (Annotated, Literal, Callable, NoneType, int, float, str, np.random.RandomState)
_CONFIG = ConfigDict(strict=True, allow_inf_nan=False, arbitrary_types_allowed=True)


def validate_parameters(owner: Callable[..., object], values: Mapping[str, object]) -> None:
    """Check `values` against the annotated parameters of `owner`, a function or a class.

    No value is converted. A numpy scalar is valid wherever the equal Python scalar is.

    Raises
    ------
    ValueError
        For the first invalid parameter, with its name, its value and the violated constraint.
    """
    for name, validator in _build_validators(owner).items():
        if name not in values:
            continue
        value = values[name]
        try:
            validator.validate_python(value.item() if isinstance(value, np.generic) else value)
        except ValidationError as error:
            messages = dict.fromkeys(detail["msg"] for detail in error.errors())
            allowed = [message.removeprefix("Input should be ") for message in messages]
            if validator.core_schema["type"] == "nullable":
                allowed.append("None")
            raise ValueError(
                f"The {name!r} parameter of {owner.__qualname__} must be {' or '.join(allowed)}. "
                f"Got {value!r} instead."
            ) from None


def validate_arguments[**P, Result](function: Callable[P, Result]) -> Callable[P, Result]:
    """Decorate `function` so that an argument that violates its annotation raises a ValueError."""

    @wraps(function)
    def call_validated(*args: P.args, **kwargs: P.kwargs) -> Result:
        """Check the arguments against the wrapped function's annotations, then call it."""
        validate_parameters(function, signature(function).bind(*args, **kwargs).arguments)
        return function(*args, **kwargs)

    return call_validated


@cache
def _build_validators(owner: Callable[..., object]) -> dict[str, TypeAdapter[object]]:
    """Build a pydantic validator for each annotated parameter of the function or class `owner`."""
    return {
        name: TypeAdapter(_relax_annotation(parameter.annotation), config=_CONFIG)
        for name, parameter in signature(owner).parameters.items()
    }


def _relax_annotation(annotation: Any) -> Any:
    """Return a more permissive form of a parameter's type annotation, for runtime validation.

    Scalar types are kept, `bool` also allows integers, and a mapping's items are not checked. Other
    types, such as sequences and tables, become `Any`: the code that reads them gives a better
    error.
    """
    annotation = getattr(annotation, "__value__", annotation)  # unwraps `type X = ...`
    origin = get_origin(annotation) or annotation
    if origin is Union:
        return Union[*map(_relax_annotation, get_args(annotation))]
    if origin in _SCALAR_TYPES:
        return annotation
    return {bool: bool | int, Mapping: InstanceOf[Mapping]}.get(origin, Any)
