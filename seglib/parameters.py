"""The parameters of the five notebooks: the options of each analysis, and those of its paper.

A notebook's parameters cell is plain Python. These models validate it, both in the kernel and in
`seglib run`. This module imports no numerical library.
"""

import ast
import itertools
import os
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field

from seglib.options import (
    AnalysisOptions,
    BinEdgesByColumn,
    ChurnOptions,
    Count,
    Fraction,
    Options,
    PositiveNumber,
    SegmentCount,
    SegmentOptions,
    Strings,
    TierOptions,
    TreeOptions,
    UsageOptions,
)

# The first line of the cell that papermill injects.
INJECTED_CELL_HEADER = "# Parameters\n"


def _convert_path(value: object) -> object:
    """Convert a path object to a string, and return any other value unchanged."""
    return os.fspath(value) if isinstance(value, os.PathLike) else value


PathString = Annotated[str, BeforeValidator(_convert_path)]
RepeatCount = Annotated[int, Field(ge=2, le=100)]


class RunParameters(Options):
    """The parameters that every notebook has."""

    notebook: ClassVar[str]
    options_class: ClassVar[type[AnalysisOptions]] = AnalysisOptions

    data: PathString = "simulated"
    """The data set: simulated, public, or the path of your own table."""
    output_dir: PathString = "outputs/scratch"
    """The directory for the results. `seglib run` sets it."""
    scale: Annotated[float, Field(gt=0.001, le=30)] = 1
    """The size of the simulated data, as a multiple of the paper's."""
    seed: Annotated[int, Field(ge=0, le=2**31)] = 0
    """The seed of the simulator and of every random step."""

    @classmethod
    def from_namespace(cls, namespace: Mapping[str, Any]) -> Self:
        """Validate the parameters among a notebook's `globals()`, which are not modified.

        Other variables are ignored, unless papermill injected a name that no earlier cell
        assigns. That is a mistyped parameter, of which papermill itself only warns.
        """
        names = [*cls.model_fields, *_find_undeclared_overrides(namespace.get("In", []))]
        return cls.from_mapping({name: namespace[name] for name in names if name in namespace})

    @property
    def analysis_options(self) -> dict[str, Any]:
        """The keyword arguments for the notebook's analysis function, such as `predict_churn`."""
        return self.model_dump(include=set(self.options_class.model_fields))


class PaperParameters(RunParameters):
    """The parameters that the five papers' notebooks share."""

    reading: str | None = None
    """The interpretation of the paper to run, where its text is ambiguous."""
    null_control: bool = False
    """Run the paper's method on permuted data. That destroys the structure that it claims."""


class RailwayParameters(SegmentOptions, PaperParameters):
    """The parameters of the railway notebook."""

    notebook = "railway"
    options_class = SegmentOptions

    output_dir: PathString = "outputs/scratch/railway"
    """The directory for the results. `seglib run` sets it."""
    stand_in: Literal["cdnow"] | None = None
    """With public data, the data set to use instead of Online Retail."""
    alpha: Annotated[float, Field(ge=1)] = 1.05
    """The paper's outlier threshold, as a multiple of the mean distance sum."""
    coding: Literal["shipments", "normalized", "levels", "standardised"] | None = None
    """How the paper's method encodes its indicators. By default, the reading's."""
    n_levels: SegmentCount | None = None
    """The number of levels per indicator in the concept hierarchy. By default, the reading's."""
    cuts: BinEdgesByColumn | None = None
    """Bin edges between those levels, by indicator."""


class AirlineParameters(TierOptions, PaperParameters):
    """The parameters of the airline notebook."""

    notebook = "airline"
    options_class = TierOptions

    output_dir: PathString = "outputs/scratch/airline"
    """The directory for the results. `seglib run` sets it."""
    paper_columns: Strings | None = None
    """The attributes for the paper's steps 2 to 4. By default, those that it discusses."""
    n_bins: Annotated[int, Field(ge=2, le=1_000)] = 10
    """The number of equal-width bins for the paper's χ² test. The paper gives none."""
    min_points: Count | None = None
    """DBSCAN's MinPts. The paper gives none, and by default the reading sets it."""
    eps: PositiveNumber | None = None
    """DBSCAN's Eps on levels. By default, the knee of the k-distance curve."""


class TelecomSegmentsParameters(UsageOptions, PaperParameters):
    """The parameters of the telecom_segments notebook."""

    notebook = "telecom_segments"
    options_class = UsageOptions

    output_dir: PathString = "outputs/scratch/telecom_segments"
    """The directory for the results. `seglib run` sets it."""
    stand_in: Literal["credit_cards"] | None = None
    """With public data, the data set to use instead of the prepaid customers."""
    capacity: Annotated[float, Field(gt=0, le=0.5)] = 0.05
    """A bicluster's fraction of the matrix. It sets both of the paper's thresholds."""
    matrix_scaling: Literal["mean", "min-max", "log min-max"] | None = None
    """How the paper's method scales each column. By default, as the reading does."""
    dispersion: Literal["std", "variance"] | None = None
    """The numerator of the paper's coefficient of variation. By default, the reading's."""
    n_runs: RepeatCount = 3
    """The number of runs of LCVS and of K-means in the table of validity indices."""


class TelecomChurnParameters(ChurnOptions, PaperParameters):
    """The parameters of the telecom_churn notebook."""

    notebook = "telecom_churn"
    options_class = ChurnOptions

    output_dir: PathString = "outputs/scratch/telecom_churn"
    """The directory for the results. `seglib run` sets it."""
    stand_in: Literal["iranian_churn"] | None = None
    """With public data, the data set to use instead of the prepaid customers."""
    fragments: Literal["dbscan", "quantile"] | None = None
    """How the paper's method bins a feature. By default, as the reading does."""
    eps: Fraction | None = None
    """DBSCAN's Eps on the 0 to 1 scale. By default, the reading's."""
    min_points: Count | None = None
    """DBSCAN's MinPts. By default, the reading's."""
    alpha: Fraction | None = None
    """The top fraction of the literals from which RA1 draws. By default, the reading's."""
    n_splits: RepeatCount = 10
    """The number of random splits into 75% training and 25% test rows."""


class EcommerceParameters(TreeOptions, PaperParameters):
    """The parameters of the ecommerce notebook."""

    notebook = "ecommerce"
    options_class = TreeOptions

    output_dir: PathString = "outputs/scratch/ecommerce"
    """The directory for the results. `seglib run` sets it."""
    stand_in: Literal["iranian_churn"] | None = None
    """With public data, the data set to use instead of the online shoppers."""
    n_attributes: Count | None = None
    """The number of attributes for the paper's method. The paper has 8."""
    n_bins: SegmentCount | None = None
    """The number of levels per attribute. The paper has 2."""
    reduce_first: bool | None = None
    """Whether attributes are reduced before the tree is grown, as in the paper."""
    n_folds: RepeatCount = 5
    """The number of cross-validation folds in the comparison with ID3."""


class BenchmarkParameters(RunParameters):
    """The parameters of the benchmark notebook."""

    notebook = "benchmark"

    data: Literal["simulated", "public"] = "simulated"
    """The data sets. For your own, call `seglib.run_benchmark`."""
    n_clusters: SegmentCount = 5
    """The number of segments, for every method that takes one."""
    n_repeats: Count = 2
    """The number of repeats of cross-validation in the churn task."""
    n_jobs: Annotated[int, Field(ge=-1)] = 1
    """The number of worker processes. -1 uses every core."""


def parse_assignments(source: str) -> dict[str, ast.expr]:
    """Return the syntax tree of each top-level `name = value` in the Python `source`, by name."""
    assignments = {}
    for statement in ast.parse(source).body:
        match statement:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
            ):
                assignments[name] = value
    return assignments


def _find_undeclared_overrides(history: list[str]) -> list[str]:
    """Return the parameters passed to a notebook that it does not define, which are likely typos.

    These are assigned in the cell that papermill injected, but not in the preceding cell of
    defaults. `history` is the source of each cell that IPython has executed.
    """
    for previous, cell in itertools.pairwise(history):
        if cell.startswith(INJECTED_CELL_HEADER) and "output_dir" in previous:
            declared = parse_assignments(previous)
            injected = parse_assignments(cell)
            # A user's parameters cell may start with the same comment, and be run twice.
            if not injected.keys() > declared.keys():
                return [name for name in injected if name not in declared]
    return []
