import math

import pytest

from seglib.report.claims import (
    CONSISTENCY_CHECK,
    require_above,
    require_at_least,
    require_at_most,
    require_below,
    require_near,
)
from seglib.report.evidence import Specification

NAN = math.nan
AT_LEAST_2 = require_at_least(2, partly_from=1)


@pytest.mark.parametrize(
    ("criterion", "expected"),
    [
        (require_near(100), {110: "holds", 90: "holds", 111: "partly", 75: "partly", 126: "fails"}),
        (require_near(0), {0: "holds", 0.01: "fails"}),
        (require_at_least(2, partly_from=1), {math.inf: "holds", 1: "partly", 0.9: "fails"}),
        (require_at_most(4), {4: "holds", 4.1: "fails"}),
        (require_above(0.3), {0.301: "holds", 0.3: "fails", 0.1 + 0.2: "fails"}),
        (require_below(1), {0.999: "holds", 1: "fails"}),
    ],
)
def test_criterion_verdicts_at_the_boundaries(criterion, expected):
    assert {value: criterion.judge_value(value) for value in expected} == expected
    assert criterion.judge_value(math.nan) == "untestable"


def create_specification(criterion, values, null_values, **fields):
    return Specification(
        notebook="paper",
        claim="X1",
        data_set="shop",
        reading="literal",
        holds_min=criterion.holds[0],
        holds_max=criterion.holds[1],
        partly_min=criterion.partly[0],
        partly_max=criterion.partly[1],
        target=criterion.target,
        better=criterion.better,
        values=dict(enumerate(values)),
        null_values=dict(enumerate(null_values)),
        **fields,
    )


@pytest.mark.parametrize(
    ("criterion", "values", "null_values", "expected"),
    [
        (AT_LEAST_2, [2, 3, 4], [0, 1, 2.9], "holds"),
        (AT_LEAST_2, [2, math.inf, math.inf], [0, 1, 2], "holds"),
        (AT_LEAST_2, [0, 3, 4], [0, 0, 0], "partly"),
        (AT_LEAST_2, [0, 1, 4], [0, 0, 0], "partly"),
        (AT_LEAST_2, [0, 0.9, 4], [5, 5, 5], "fails"),
        (AT_LEAST_2, [2, 3, 4], [0, 0, 3], "uninformative"),
        (AT_LEAST_2, [1, 1, 1], [4, 5, 6], "uninformative"),
        (AT_LEAST_2, [2, 3, 4], [NAN, NAN, 9], "holds"),
        (AT_LEAST_2, [NAN, 3, 4], [0, 0, 0], "holds"),
        (AT_LEAST_2, [NAN, NAN, 4], [0, 0, 0], "untestable"),
        (require_below(177), [171, 172, 173], [172, 173, 174], "uninformative"),
        (require_below(177), [171, 172, 173], [173, 174, 175], "holds"),
        (require_near(100), [98, 101, 102], [50, 60, 150], "holds"),
        (require_near(100), [104, 105, 106], [97, 98, 99], "uninformative"),
    ],
)
def test_specification_verdict(criterion, values, null_values, expected):
    assert create_specification(criterion, values, null_values).verdict == expected


@pytest.mark.parametrize("fields", [{"no_null": "It is a speed."}, {"basis": CONSISTENCY_CHECK}])
def test_claim_without_a_null_control_is_never_uninformative(fields):
    assert create_specification(AT_LEAST_2, [3], [3], **fields).verdict == "holds"
