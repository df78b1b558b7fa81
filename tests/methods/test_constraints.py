from typing import Literal

import numpy as np
import pandas as pd
import pytest

from seglib import ChiSquareSelector, KMeansLevels, OutlierKMeans
from seglib.methods.constraints import PositiveInteger, validate_arguments

X = np.arange(40.0).reshape(20, 2)

type Direction = Literal["up", "down"]


class UserSubclass(OutlierKMeans):
    def __init__(self, n_clusters: Literal[2] = 2, screen="isolation"):
        super().__init__(n_clusters, screen=screen)


def test_subclass_inherits_constraints_and_its_annotations_are_not_enforced():
    assert UserSubclass(3).fit(X).n_segments == 3
    with pytest.raises(ValueError, match="'screen' parameter"):
        UserSubclass(screen="isolaton").fit(X)


def test_numpy_scalars_are_accepted_and_not_converted():
    model = OutlierKMeans(np.int64(2), alpha=np.float32(2), n_jobs=np.int32(1)).fit(X)
    assert model.n_segments == 2
    assert type(model.n_clusters) is np.int64


@pytest.mark.parametrize("find_parts", [0, np.False_])
def test_boolean_parameter_accepts_integers_and_numpy_booleans(find_parts):
    assert ChiSquareSelector(find_parts=find_parts).fit(X, X[:, 0]).selected_


def test_sequence_parameter_accepts_an_index():
    selector = ChiSquareSelector(exclude=pd.Index(["x1"])).fit(X, X[:, 0])
    assert "x1" not in selector.selected_


@pytest.mark.parametrize(
    ("estimator_class", "name", "value", "allowed"),
    [
        (OutlierKMeans, "n_clusters", 0, "greater than or equal to 1"),
        (OutlierKMeans, "n_clusters", 2.0, "a valid integer"),
        (OutlierKMeans, "n_clusters", "2", "a valid integer"),
        (OutlierKMeans, "alpha", np.inf, "a finite number"),
        (OutlierKMeans, "alpha", np.nan, "a finite number"),
        (OutlierKMeans, "screen", "paper", "'isolation' or 'distance_sum' or None"),
        (OutlierKMeans, "n_jobs", "all", "a valid integer or None"),
        (KMeansLevels, "cuts", [1, 2], "an instance of Mapping or None"),
    ],
)
def test_error_gives_parameter_value_and_constraint(estimator_class, name, value, allowed):
    with pytest.raises(ValueError) as error:
        estimator_class(**{name: value}).fit(X)
    assert str(error.value) == (
        f"The {name!r} parameter of {estimator_class.__name__} must be {allowed}. "
        f"Got {value!r} instead."
    )


def test_validate_arguments_checks_positional_and_keyword_arguments():
    @validate_arguments
    def move_cursor(n_steps: PositiveInteger, *, direction: Direction = "up"):
        return n_steps, direction

    assert move_cursor(2) == (2, "up")
    with pytest.raises(ValueError, match="'n_steps' parameter"):
        move_cursor(0)
    with pytest.raises(ValueError, match=r"'direction' parameter .* 'up' or 'down'"):
        move_cursor(1, direction="left")
