"""The evidence of the public sweeps, and the protocol that turns it into verdicts.

A specification is one reading of a paper on one data set. `evidence.csv` has each claim's
statistic by specification, seed and null control. `specifications.csv` has what it is judged by.
"""

import csv
import io
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field
lazy import numpy as np

from seglib.report.claims import (
    CONSISTENCY_CHECK,
    HOLDS,
    PARTLY,
    ROUNDING_ERROR,
    UNINFORMATIVE,
    Criterion,
)
from seglib.report.markup import format_number
from seglib.report.output import lock_directory, read_rows, replace_file
from seglib.run.notebooks import get_bundled_directory

EVIDENCE_NAME = "evidence.csv"
ESTIMATE_COLUMNS = ("estimate", "low", "high", "null_estimate", "null_low", "null_high")
SUMMARY_COLUMNS = (*ESTIMATE_COLUMNS, "holds_count", "specification_count")
_SPECIFICATIONS_NAME = "specifications.csv"
_KEY_COLUMNS = ("claim", "data set", "reading")
_EVIDENCE_COLUMNS = (*_KEY_COLUMNS, "seed", "null_control", "figure", "verdict")
_INTERVAL_PERCENTILES = (2.5, 97.5)
_REPRODUCTION_TOLERANCE = 1e-6  # Relative. Another CPU may change a statistic's last digits.


class Estimate(NamedTuple):
    """The median of a statistic over the seeds, and its 95% percentile interval."""

    median: float
    low: float
    high: float

    def __str__(self) -> str:
        if math.isnan(self.median):
            return "undefined"
        return "{} [{}, {}]".format(*map(format_number, self))


def compute_estimate(values: Iterable[float]) -> Estimate:
    """Return the median and 95% percentile interval of `values`, ignoring NaN.

    If most values are NaN, all three numbers are NaN.

    The interval's ends are observed values, so with fewer than 40 it is their range.

    Examples
    --------
    >>> print(compute_estimate([1, 2, 6, math.nan]))
    2 [1, 6]
    """
    values = list(values)
    defined = [value for value in values if not math.isnan(value)]
    if not defined or len(defined) < len(values) / 2:
        return Estimate(math.nan, math.nan, math.nan)
    low, high = np.percentile(defined, _INTERVAL_PERCENTILES, method="inverted_cdf")
    return Estimate(float(np.median(defined)), float(low), float(high))


class Specification(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """One claim under one reading on one data set: a row of `specifications.csv`.

    `settings` has the run's non-default parameters. `values` and `null_values` are the statistic
    by seed, on the real and on the permuted data. See `Report.judge_claim` for the other fields.
    """

    notebook: str
    claim: str
    data_set: str = Field(validation_alias="data set", serialization_alias="data set")
    reading: str
    deviation: str = ""
    settings: str = ""
    section: str = ""
    paper: str = ""
    statistic: str = ""
    basis: str = ""
    no_null: str = ""
    holds_min: float
    holds_max: float
    partly_min: float
    partly_max: float
    target: float
    better: Literal["higher", "lower", "nearer"]
    values: dict[int, float] = Field(default={}, exclude=True)
    null_values: dict[int, float] = Field(default={}, exclude=True)

    @property
    def criterion(self) -> Criterion:
        """The pass thresholds for the statistic that tests a replicated paper's claim.

        They are one interval in which the claim holds, and a wider one for a partial success.
        """
        holds = self.holds_min, self.holds_max
        return Criterion(holds, (self.partly_min, self.partly_max), self.target, self.better)

    @property
    def label(self) -> str:
        """The figure label of this test of a paper's claim: "<data set> · <method variant>".

        "(our repair)" is appended if the variant departs from the paper's text.
        """
        return f"{self.data_set} · {self.reading}{' (our repair)' if self.deviation else ''}"

    @property
    def citation(self) -> str:
        """The section of the replicated paper that makes the claim, as in "§3.2" or "Step 1"."""
        return f"§{self.section}" if self.section[:1].isdigit() else self.section

    @property
    def needs_null(self) -> bool:
        """Whether this test of a paper's claim needs a null control, a rerun on permuted data.

        It does unless `no_null` gives a reason, or the test is only a consistency check.
        """
        return not self.no_null and self.basis != CONSISTENCY_CHECK

    @property
    def estimate(self) -> Estimate:
        """The median and 95% interval, over random seeds, of the number that tests a claim."""
        return compute_estimate(self.values.values())

    @property
    def null_estimate(self) -> Estimate:
        """The median and 95% interval over seeds of a claim's test statistic on permuted data.

        All three are NaN if the claim needs no such null control.
        """
        return compute_estimate(self.null_values.values() if self.needs_null else [])

    @property
    def verdict(self) -> str:
        """Whether a published claim replicates, judged by one statistic over several random seeds.

        `criterion` has a pass range for that statistic, and a wider range for near misses. The
        result is the first that applies: "untestable" if the median is NaN; "fails" if it is
        outside both ranges; "uninformative" if a required control on permuted data does as well;
        "holds" if the whole 95% interval is in the pass range; otherwise "partly".
        """
        criterion = self.criterion
        median, low, high = self.estimate
        verdict = criterion.judge_value(median)
        if verdict not in (HOLDS, PARTLY):
            return verdict

        if self.needs_null and self._is_matched_by_null():
            return UNINFORMATIVE
        is_robust = criterion.judge_value(low) == criterion.judge_value(high) == HOLDS
        return HOLDS if is_robust else PARTLY

    def _is_matched_by_null(self) -> bool:
        """Return whether a paper's claim is supported as well by permuted data as by real data.

        The median test statistic over seeds on the real data is compared with the more favorable
        end of its 95% interval on permuted data. A NaN interval gives False.
        """
        compute_support = self.criterion.compute_support
        null_support = compute_estimate(map(compute_support, self.null_values.values()))
        return compute_support(self.estimate.median) <= null_support.high + ROUNDING_ERROR

    def is_reproduced_by(self, run: Specification) -> bool:
        """Return whether a notebook `run` matches this stored test of a paper's claim.

        The data set, method settings, pass thresholds and statistic for seed 0 must all agree.
        """

        def list_names(each: Specification) -> list[str]:
            """List a claim test's data set, method variant, settings and statistic name."""
            return [each.data_set, each.reading, each.settings, each.statistic]

        def list_numbers(each: Specification) -> list[float]:
            """List a claim test's statistic for seed 0 and its pass thresholds, to compare."""
            return [each.values[0], *each.criterion.holds, *each.criterion.partly]

        if list_names(self) != list_names(run) or 0 not in self.values:
            return False
        return np.allclose(
            list_numbers(self), list_numbers(run), _REPRODUCTION_TOLERANCE, equal_nan=True
        )


class ClaimEvidence(NamedTuple):
    """All the `specifications` of a claim, and the one that a run `selected`."""

    selected: Specification
    specifications: Sequence[Specification]

    @property
    def other_data_sets(self) -> list[Specification]:
        """This published claim's tests on other data sets, with the `selected` method variant."""
        others = [each for each in self.specifications if each is not self.selected]
        return [each for each in others if each.reading == self.selected.reading]

    def count_verdicts(self, repairs: bool = False) -> Counter[str]:
        """Count the verdicts ("holds", "fails", ...) on a paper's claim, over all its tests.

        A test runs one variant of the paper's method on one data set. Counts the variants that
        follow the paper's text or, with `repairs`, those in which we changed the method.
        """
        return Counter(
            each.verdict for each in self.specifications if bool(each.deviation) == repairs
        )

    def describe_robustness(self) -> str:
        """Say how often a paper's claim held, as in "holds in 3 of 8 specifications".

        A specification runs one variant of the paper's method on one data set. The phrase also
        counts partial successes and, separately, the variants that depart from the paper's text.
        """
        counts = self.count_verdicts()
        text = f"holds in {counts[HOLDS]} of {counts.total()} specifications"
        if counts[PARTLY]:
            text += f", partly in {counts[PARTLY]}"
        repairs = self.count_verdicts(repairs=True)
        if repairs:
            text += f"; with our repairs, holds in {repairs[HOLDS]} of {repairs.total()}"
        return text

    def to_columns(self) -> dict[str, float]:
        """Return the summary statistics of a paper's claim, by their column names in claims.csv.

        These are the test statistic's median and 95% interval on real and on permuted data, the
        number of tests (method variant × data set) in which the claim holds, and their total.
        """
        counts = self.count_verdicts()
        estimates = [*self.selected.estimate, *self.selected.null_estimate]
        return dict(zip(SUMMARY_COLUMNS, [*estimates, counts[HOLDS], counts.total()], strict=True))


def read_evidence(notebook: str) -> dict[str, list[Specification]]:
    """Read the stored multi-seed tests of the claims of the paper that `notebook` replicates.

    The result maps each claim's id to its tests, one per data set and variant of the method. Each
    has the test statistic by seed. The CSV files in ./outputs/public are read if they cover
    `notebook`, and otherwise those that ship with seglib.
    """
    root = Path("outputs/public")
    if not _read_specifications(root, notebook):
        root = get_bundled_directory("outputs") / "public"
    specifications = _read_specifications(root, notebook)

    for row in read_rows(root / EVIDENCE_NAME):
        specification = specifications.get(_get_key(row))
        if specification:
            is_null = row["null_control"] == "True"
            values = specification.null_values if is_null else specification.values
            values[int(row["seed"])] = float(row["figure"])

    by_claim = defaultdict(list)
    for specification in specifications.values():
        by_claim[specification.claim].append(specification)
    return by_claim


def update_evidence(root: Path, notebook: str, rows: Sequence[dict[str, Any]]) -> None:
    """Replace the stored tests of the claims of the paper that `notebook` replicates.

    Each of `rows` is one run's result for one claim. In `root`, evidence.csv gets the statistic by
    seed, and specifications.csv the settings and pass thresholds by claim, data set and method
    variant. The rows of other notebooks are kept.
    """
    first_rows: dict[tuple[str, ...], dict[str, Any]] = {}
    criteria = defaultdict(set)
    for row in sorted(rows, key=lambda row: (row["null_control"], row["seed"])):
        first_rows.setdefault(_get_key(row), row)
        criteria[_get_key(row)].add(Specification.model_validate(row).criterion)
    for key, distinct in criteria.items():
        if len(distinct) > 1:
            logging.getLogger(__name__).warning("The criterion of %s varies: using seed 0's.", key)

    fields = Specification.model_fields.items()
    columns = [field.serialization_alias or name for name, field in fields if not field.exclude]

    with lock_directory(root):
        others = read_rows(root / _SPECIFICATIONS_NAME)
        others = [row for row in others if row["notebook"] != notebook]
        other_keys = set(map(_get_key, others))
        kept = [row for row in read_rows(root / EVIDENCE_NAME) if _get_key(row) in other_keys]
        _write_rows(root / EVIDENCE_NAME, _EVIDENCE_COLUMNS, [*kept, *rows])
        _write_rows(root / _SPECIFICATIONS_NAME, columns, [*others, *first_rows.values()])


def _read_specifications(root: Path, notebook: str) -> dict[tuple[str, ...], Specification]:
    """Read the settings and pass thresholds for `notebook`'s claims from specifications.csv.

    The keys are (id of the paper's claim, data set, name of the method variant).
    """
    rows = [row for row in read_rows(root / _SPECIFICATIONS_NAME) if row["notebook"] == notebook]
    return {_get_key(row): Specification.model_validate(row) for row in rows}


def _get_key(row: dict[str, Any]) -> tuple[str, ...]:
    """Return the (paper's claim id, data set, method variant) that a result row belongs to."""
    return tuple(row[column] for column in _KEY_COLUMNS)


def _write_rows(path: Path, columns: Sequence[str], rows: list[dict[str, Any]]) -> None:
    """Sort `rows` in place by claim id, and write `columns` as CSV with floats unrounded."""
    rows.sort(key=lambda row: (row["claim"][0], len(row["claim"]), row["claim"]))  # R2 < R10
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    replace_file(path, text.getvalue().encode())
