"""The object through which a notebook displays its results and, at the end, saves them."""

import hashlib
import inspect
import json
import math
import os
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import pandas as pd
from IPython.display import display
from matplotlib.figure import Figure

from seglib.analyses.result import AnalysisResult
from seglib.data.dataset import Dataset, read_builtin_dataset, read_dataset
from seglib.data.specs import SPECS, DatasetSpec
from seglib.errors import InputError
from seglib.methods.readings import Reading, select_reading
from seglib.options import AnalysisOptions
from seglib.parameters import RunParameters
from seglib.report.blocks import Block, Files, Paragraph, Plot, Table
from seglib.report.claims import Criterion, format_verdict
from seglib.report.csv import to_csv
from seglib.report.evidence import SUMMARY_COLUMNS, ClaimEvidence, Specification, read_evidence
from seglib.report.output import resolve_scratch_directory, write_results
from seglib.report.pages import render_formats, to_base64

_CHECKSUM_LENGTH = 12  # hexadecimal digits
# The parameters that differ among the points of one data set in a public sweep.
_SWEEP_AXES = {"reading", "seed", "null_control", "output_dir"}


class Exhibit(NamedTuple):
    """A figure or table of the paper, and the `name` of ours that replicates it."""

    label: str
    shows: str
    name: str | None
    status: str


class Claim(NamedTuple):
    """A claim of a paper, and what this run measured. See `Report.judge_claim` for the fields.

    If the run reproduces the sweep's `evidence`, `verdict` is the sweep's, and otherwise its own.
    """

    id: str
    claim: str
    section: str
    paper: str
    ours: str
    statistic: str
    value: float
    verdict: str
    basis: str
    reading: str
    deviation: str
    no_null: str
    specification: Specification
    evidence: ClaimEvidence | None

    @property
    def label(self) -> str:
        """The verdict on a paper's claim, such as "holds", with any caveat for display.

        "(check)" marks a mere consistency check, and "(our repair)" a method that we changed.
        """
        return format_verdict(self.verdict, self.basis, self.deviation)

    def to_row(self) -> dict[str, object]:
        """Return a replicated paper's claim, our test statistic and verdict, as a claims.csv row.

        The columns of intervals and counts are None unless the verdict is based on several seeds.
        """
        row = self._asdict()
        del row["specification"], row["evidence"]
        if self.evidence:
            return row | {"judged_on": "all seeds"} | self.evidence.to_columns()
        return row | {"judged_on": "one run"} | dict.fromkeys(SUMMARY_COLUMNS)


def read_notebook_dataset(parameters: RunParameters, spec: DatasetSpec | None = None) -> Dataset:
    """Read the customer data that `parameters.data` names: "simulated", "public" or a path.

    `spec` lists the columns that the analysis needs, and defaults to that of `parameters.notebook`.
    An InputError about a file includes a `seglib run` command with any suggested options.
    """
    spec = spec or SPECS[parameters.notebook]
    data: Any = parameters.data
    options = cast(AnalysisOptions, parameters)  # A paper's parameters inherit from both classes.
    if data in ("simulated", "public"):
        stand_in = getattr(parameters, "stand_in", None)
        return read_builtin_dataset(data, spec, options, scale=parameters.scale, stand_in=stand_in)
    try:
        return read_dataset(data, spec, options)
    except InputError as error:
        command = ["seglib", "run", parameters.notebook, "--data", data]
        if error.suggested_options:
            overrides = parameters.model_dump(exclude={"data", "output_dir"}, exclude_defaults=True)
            error.suggested_options = overrides | error.suggested_options
        raise InputError(error.format_for_command(command)) from None


class Report:
    """Displays a notebook's results, collects them in memory, and writes them once in `save`.

    All text is plain text. Rerunning a cell replaces the results of the same names.

    Parameters
    ----------
    parameters : RunParameters
        The notebook's validated parameters.
    dataset : Dataset
        The customers.

    Attributes
    ----------
    reading : Reading
        The interpretation of the paper that the figures and tables show.
    metrics : dict
        Headline numbers, for `tables/metrics.csv` and for sweeps.
    """

    def __init__(self, parameters: RunParameters, dataset: Dataset) -> None:
        self.parameters = parameters
        self.dataset = dataset
        self.reading = Reading("as worded", "as worded", {})
        self.metrics: dict[str, float] = {}
        self._result: AnalysisResult | None = None
        self._modifications: dict[str, str] = {}  # "" for a step or a setting that is unchanged
        self._claims: dict[str, Claim] = {}
        self._exhibits: list[Exhibit] = []
        self._conclusion = ""
        self._files: Files = {}
        self._is_sweep_point = bool(os.environ.get("SEGLIB_SWEEP_POINT"))

    @property
    def published(self) -> str:
        """The opening words of a sentence that reports a replication's result.

        They are "As published" if this run follows the replicated paper's method, and otherwise
        name the change, as in "With k = 3".
        """
        modifications = " and ".join(filter(None, self._modifications.values()))
        if modifications:
            return f"With {modifications}"
        if self.reading.deviation:
            return f"With our change to the method ({self.reading.deviation})"
        return "As published"

    def show_text(self, text: str) -> None:
        """Display `text` as a plain paragraph in the notebook's output."""
        self._show_block(Paragraph("", text))

    def show_table(
        self, name: str, table: pd.DataFrame | pd.Series, caption: str, max_rows: int = 20
    ) -> None:
        """Display the first `max_rows` rows, and keep the table for `save`, as CSV and LaTeX."""
        self._show_block(Table(name, pd.DataFrame(table), caption, max_rows))

    def show_figure(self, name: str, figure: Figure) -> None:
        """Display a figure, and keep it for `save`, with any `figure.data` as a CSV table."""
        self._show_block(Plot(name, lambda: figure))

    def show_result(self, result: AnalysisResult, *names: str) -> None:
        """Display the named tables and figures of `result` or, without `names`, its summary.

        A name that `result` lacks is skipped, since its tables depend on the type of input. Keeps
        `result` for `save`. Raises InputError if it was computed on another dataset.
        """
        if result.dataset is not self.dataset:
            raise InputError("The result is from before the data cell last ran. Run all cells.")
        self._result = result
        if not names:
            self._display("summary", result=result)
        for name in names:
            for block in result.blocks + result.appendix:
                if block.name == name:
                    self._show_block(block)

    def show_steps(self, *functions: Callable[..., object]) -> None:
        """Display the source code of `functions`, which implement the steps of the paper's method.

        A function defined outside seglib is recorded as a change to the method.
        """
        for function in functions:
            name = getattr(function, "__name__", "a step")
            is_redefined = not str(function.__module__).startswith("seglib.")
            self._modifications[f"{name}()"] = f"{name} redefined" if is_redefined else ""
            self._display("source", code=_get_short_source(function))

    def show_exhibits(self, exhibits: Iterable[tuple[str, str, str | None, str]]) -> None:
        """Display the index of the paper's figures and tables, and keep it for exhibits.csv.

        Each tuple has the label in the paper, what it shows, the name of our figure or table that
        replicates it (or None), and the status of the replication.
        """
        self._exhibits = [Exhibit(*fields) for fields in exhibits]
        columns = ["in the paper", "shows", "here", "status"]
        self._display("frame", frame=pd.DataFrame(self._exhibits, columns=columns))

    def show_conclusion(self, text: str) -> None:
        """Display `text`, the notebook's main finding, and keep it to open the saved report."""
        self._conclusion = text
        self.show_text(text)

    def select_reading(self, readings: Sequence[Reading], **overrides: Any) -> Reading:
        """Display a table of `readings`, the variants of the paper's method, and return one.

        The notebook parameter `reading` names it, and the default is the first. Each of `overrides`
        that is not None replaces one of its settings. The choice is also stored in `self.reading`.
        """
        name = getattr(self.parameters, "reading", None)
        unmodified = select_reading(readings, name)
        self.reading = select_reading(readings, name, **overrides)
        for key in overrides:
            value = self.reading.settings.get(key)
            is_changed = value != unmodified.settings.get(key)
            self._modifications[key] = f"{key} = {value}" if is_changed else ""

        rows = [(each.name, each.description, each.deviation) for each in readings]
        table = pd.DataFrame(rows, columns=["reading", "meaning", "deviation from the text"])
        self._display("frame", frame=table.assign(selected=table.reading == self.reading.name))
        return self.reading

    def judge_claim(
        self,
        claim_id: str,
        statement: str,
        *,
        section: str,
        paper: str,
        statistic: str,
        value: float,
        criterion: Criterion,
        ours: str,
        basis: str | None = None,
        no_null: str = "",
        needs: Mapping[str, object] = frozendict(),
    ) -> None:
        """Judge a paper's claim by one statistic, then display the verdict and record it.

        The verdict is "holds", "partly", "fails" or "untestable", by where `value` lies in
        `criterion`. If this run reproduces seed 0 of the stored multi-seed results on public data,
        their verdict is used instead, which allows for the spread over seeds and for a control on
        permuted data.

        Parameters
        ----------
        claim_id, statement, section
            The claim, and the section of the paper that makes it.
        paper, ours
            The paper's result and ours, in words.
        statistic, value
            The name of the deciding statistic, and its value in this run. NaN is untestable.
        criterion
            The values that support the claim.
        basis
            What the verdict rests on, if that is not the data: for example `CONSISTENCY_CHECK`.
        no_null
            Why the claim needs no null control, if it is about the algorithm and not the data.
        needs
            Preconditions, by description. The claim is untestable unless all are true.
        """
        unmet = [description for description, is_met in needs.items() if not is_met]
        value = math.nan if unmet else float(value)
        settings = self.parameters.model_dump(exclude=_SWEEP_AXES, exclude_defaults=True)
        specification = Specification(
            notebook=self.parameters.notebook,
            claim=claim_id,
            data_set=self.dataset.name,
            reading=self.reading.name,
            deviation=self.reading.deviation,
            settings=json.dumps(settings, sort_keys=True, default=str),
            section=section,
            paper=paper,
            statistic=statistic,
            basis=basis or self.dataset.basis,
            no_null=no_null,
            holds_min=criterion.holds[0],
            holds_max=criterion.holds[1],
            partly_min=criterion.partly[0],
            partly_max=criterion.partly[1],
            target=criterion.target,
            better=criterion.better,
            values={self.parameters.seed: value},
        )
        evidence = self._find_evidence(specification)
        self._claims[claim_id] = Claim(
            id=claim_id,
            claim=statement,
            section=section,
            paper=paper,
            ours=f"Needs {unmet[0]}" if unmet else ours,
            statistic=statistic,
            value=value,
            verdict=evidence.selected.verdict if evidence else criterion.judge_value(value),
            basis=specification.basis,
            reading=self.reading.description,
            deviation=self.reading.deviation,
            no_null=no_null,
            specification=specification,
            evidence=evidence,
        )
        self._display("claim", claim=self._claims[claim_id])

    def save(self) -> None:
        """Write the displayed tables and figures, the model and its predictions to `output_dir`.

        Also writes and displays the verdicts on the replicated paper's claims. Raises InputError if
        there is neither an analysis result nor a verdict yet.
        """
        if not (self._result or self._claims):
            raise InputError("Nothing has run since the data cell did. Run all cells.")
        result = self._result or AnalysisResult(
            self.parameters.notebook, self.dataset, cast(AnalysisOptions, self.parameters)
        )

        claim_ids = sorted(self._claims, key=lambda claim_id: (len(claim_id), claim_id))
        claims = [self._claims[claim_id] for claim_id in claim_ids]
        notebook_files = self._files | self._render_claim_tables(claims)
        files = result.render_files(notebook_files, self.metrics | result.metrics)

        parameters = self.parameters.model_dump()
        manifest = result.create_manifest(parameters)
        manifest |= {"reading": self.reading.name, "finding": self._conclusion}
        if self._is_sweep_point:
            manifest["evidence"] = list(map(self._create_evidence_row, claims))
        directory = resolve_scratch_directory(self.parameters.notebook, parameters)
        write_results(directory, files, manifest, self.dataset.path)

        guarded = {"customers.csv": b"".join(files["customers.csv"])} if result.model else {}
        context = {"dataset": self.dataset, "claims": claims, "conclusion": self._conclusion}
        self._display("verdicts", guarded, section="front", **context)
        self._display("saved", section="saved", directory=directory.as_posix())

    @property
    def _is_null_control(self) -> bool:
        """Whether this run is a negative control, which applies the method to permuted data."""
        return getattr(self.parameters, "null_control", False)

    def _find_evidence(self, run: Specification) -> ClaimEvidence | None:
        """Return the stored multi-seed results for the published claim that `run` tested, or None.

        They apply only to an unmodified run on public data with seed 0 that reproduces their
        statistic, and never within a parameter sweep.
        """
        is_modified = any(self._modifications.values()) or self._is_null_control
        is_seed_zero = self.parameters.data == "public" and self.parameters.seed == 0
        if self._is_sweep_point or is_modified or not is_seed_zero:
            return None
        specifications = read_evidence(run.notebook)[run.claim]
        matches = (each for each in specifications if each.is_reproduced_by(run))
        return next((ClaimEvidence(each, specifications) for each in matches), None)

    def _create_evidence_row(self, claim: Claim) -> dict[str, object]:
        """Return this run's settings, seed, statistic and verdict on a paper's `claim`.

        A parameter sweep collects these as the rows of evidence.csv.
        """
        return claim.specification.model_dump() | {
            "seed": self.parameters.seed,
            "null_control": self._is_null_control,
            "figure": claim.value,
            "verdict": claim.verdict,
        }

    def _render_claim_tables(self, claims: list[Claim]) -> Files:
        """Return the bytes of two CSV files on the replicated paper by name, omitting an empty one.

        claims.csv has our verdict on each claim, and exhibits.csv maps its figures and tables to
        ours.
        """
        exhibits = [each._replace(name=self._find_file(each.name)) for each in self._exhibits]
        tables = {
            "claims.csv": pd.DataFrame(map(Claim.to_row, claims)),
            "exhibits.csv": pd.DataFrame(exhibits, columns=["label", "shows", "file", "status"]),
        }
        return {path: to_csv(table) for path, table in tables.items() if len(table)}

    def _find_file(self, name: str | None) -> str | None:
        """Return the output path of the displayed figure or table called `name`, or else None."""
        paths = [f"figures/{name}.png", f"tables/{name}.csv", f"tables/{name}_figure.csv"]
        return next((path for path in paths if path in self._files), None)

    def _show_block(self, block: Block) -> None:
        """Display a paragraph, table, figure or listing, and keep its files for `save`.

        Does nothing within a parameter sweep.
        """
        if self._is_sweep_point:
            return
        # PDFs are for a replication's write-up, and take most of a second each.
        files = block.render_files(with_pdf=bool(self._exhibits))
        self._files |= files
        for exhibit in self._exhibits:
            if exhibit.name == block.name:
                self._display("exhibit", exhibit=exhibit)
        self._display("block", files, block=block)

    def _display(
        self,
        macro: str,
        files: Mapping[str, bytes] = frozendict(),
        section: str = "body",
        **arguments: object,
    ) -> None:
        """Display the Jinja2 `macro`, called with `arguments`, as HTML or PNG and as Markdown.

        The Markdown gets a checksum of each of `files`, figures excepted. `section` is the part of
        the report that receives the output. Does nothing in a sweep.
        """
        if self._is_sweep_point:  # A sweep collects only claims and metrics.
            return
        html, markdown = render_formats("output", macro=macro, arguments=arguments, files=files)
        # nbval compares `text/plain`, so a checksum there guards every row of the files.
        for path, content in files.items():
            if not path.startswith("figures/"):
                checksum = hashlib.sha256(content).hexdigest()[:_CHECKSUM_LENGTH]
                markdown += f"\n\n<!-- {path}: {checksum} -->"
        metadata: dict[str, object] = {"seglib": {"section": section, "files": list(files)}}

        block = arguments.get("block")
        if isinstance(block, Plot) and block.png_path in files:
            bundle = {"image/png": to_base64(files[block.png_path])}
            metadata["image/png"] = {"title": block.title, "width": block.width}
        else:
            bundle = {"text/html": html}
        display(bundle | {"text/plain": markdown}, metadata=metadata, raw=True)


def _get_short_source(function: Callable[..., object]) -> str:
    """Return the source of `function`, with its docstring cut to the first paragraph."""
    try:
        source = textwrap.dedent(inspect.getsource(function)).rstrip()
    except OSError, TypeError:
        return f"# The source of {getattr(function, '__name__', 'this step')} is not available."
    return re.sub(r'(?s)""".*?"""', _keep_first_paragraph, source, count=1)


def _keep_first_paragraph(docstring: re.Match[str]) -> str:
    """Return a regex-matched docstring literal, cut to its first paragraph and closed again."""
    first_paragraph, _, remainder = docstring[0].partition("\n\n")
    return f'{first_paragraph}"""' if remainder else first_paragraph
