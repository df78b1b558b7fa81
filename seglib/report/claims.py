"""A paper's claims, and the criteria by which their statistics are judged."""

import math
from typing import Literal, NamedTuple

HOLDS = "holds"
PARTLY = "partly"
FAILS = "fails"
UNTESTABLE = "untestable"
UNINFORMATIVE = "uninformative"
CONSISTENCY_CHECK = "consistency check"

# The relative errors within which a number holds, and partly holds.
TOLERANCE = 0.10
PARTIAL_TOLERANCE = 0.25
ROUNDING_ERROR = 1e-9

type Interval = tuple[float, float]


class Criterion(NamedTuple):
    """The values of a statistic that support a claim. Both intervals include their ends.

    Attributes
    ----------
    holds, partly
        The values for which the claim holds, and those for which it holds at least partly.
    target
        The paper's value, or the baseline that it claims to beat.
    better
        Which values support the claim more strongly, in a comparison with the null control.
    """

    holds: Interval
    partly: Interval
    target: float
    better: Literal["higher", "lower", "nearer"]

    def judge_value(self, value: float) -> str:
        """Return the verdict on a paper's claim, given the `value` of the statistic that tests it.

        It is "holds" within the interval `self.holds`, "partly" within the wider `self.partly`,
        "fails" outside both, and "untestable" for NaN.
        """
        if math.isnan(value):
            return UNTESTABLE
        for verdict, (low, high) in ((HOLDS, self.holds), (PARTLY, self.partly)):
            if low - ROUNDING_ERROR <= value <= high + ROUNDING_ERROR:
                return verdict
        return FAILS

    def compute_support(self, value: float) -> float:
        """Map the statistic that tests a paper's claim to a score for which higher is better.

        By `self.better`, the score is `value`, `-value`, or minus the distance from `self.target`.
        """
        return {"higher": value, "lower": -value, "nearer": -abs(value - self.target)}[self.better]


def format_verdict(verdict: str, basis: str, deviation: str) -> str:
    """Return the `verdict` on a replicated paper's claim, such as "holds", with any caveat.

    "(check)" is appended if `basis`, the kind of evidence, is "consistency check". Otherwise "(our
    repair)" is appended if there is a `deviation`, a change that we made to the paper's method.
    """
    if basis == CONSISTENCY_CHECK:
        return f"{verdict} (check)"
    return f"{verdict} (our repair)" if deviation else verdict


def require_near(
    target: float, tolerance: float = TOLERANCE, partial_tolerance: float = PARTIAL_TOLERANCE
) -> Criterion:
    """Return the pass criterion that a statistic is within a relative `tolerance` of `target`.

    It tests a published number. Beyond that but within `partial_tolerance`, the verdict is "partly"
    instead of "fails".

    Examples
    --------
    >>> [require_near(100).judge_value(value) for value in (108, 80, 130)]
    ['holds', 'partly', 'fails']
    """
    margin = abs(target) * tolerance
    partial_margin = abs(target) * partial_tolerance
    holds = target - margin, target + margin
    return Criterion(holds, (target - partial_margin, target + partial_margin), target, "nearer")


def require_at_least(target: float, partly_from: float | None = None) -> Criterion:
    """Return the pass criterion `statistic >= target`, for testing a published claim.

    A statistic from `partly_from` up to `target` gets the verdict "partly" instead of "fails".
    """
    partial_limit = target if partly_from is None else partly_from
    return Criterion((target, math.inf), (partial_limit, math.inf), target, "higher")


def require_at_most(target: float, partly_up_to: float | None = None) -> Criterion:
    """Return the pass criterion `statistic <= target`, for testing a published claim.

    A statistic from `target` up to `partly_up_to` gets the verdict "partly" instead of "fails".
    """
    partial_limit = target if partly_up_to is None else partly_up_to
    return Criterion((-math.inf, target), (-math.inf, partial_limit), target, "lower")


def require_above(baseline: float) -> Criterion:
    """Return the pass criterion `statistic > baseline`, for a published claim. A tie fails."""
    return require_at_least(baseline + 2 * ROUNDING_ERROR)._replace(target=baseline)


def require_below(baseline: float) -> Criterion:
    """Return the pass criterion `statistic < baseline`, for a published claim. A tie fails."""
    return require_at_most(baseline - 2 * ROUNDING_ERROR)._replace(target=baseline)
