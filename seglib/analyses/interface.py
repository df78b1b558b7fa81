"""The decorator that gives each analysis its public signature, from its options model."""

import functools
import inspect
import logging
import os
import textwrap
from collections.abc import Callable
from typing import Any, Protocol, cast, get_type_hints

import pandas as pd

from seglib.analyses.result import AnalysisResult
from seglib.data.carried import finalize_carried_columns
from seglib.data.dataset import Dataset, read_dataset
from seglib.data.specs import SPECS
from seglib.options import AnalysisOptions
from seglib.report.blocks import Table

logger = logging.getLogger(__name__)

_DATA_DESCRIPTION = """Parameters
----------
data : path, or a pandas, polars or Arrow table
    A CSV, TSV, Excel or Parquet file, or a table in memory.
"""
_RESULT_DESCRIPTION = """
Returns
-------
AnalysisResult
    `.customers` has a row per customer, `.plot()` draws a figure, and `.save(directory)` writes
    the report and the model.

Raises
------
ValueError
    If the input is ambiguous. The message lists every option that is needed, with likely values.

"""


class Analysis[**P](Protocol):
    """A function of a table and of the keyword arguments `P`."""

    def __call__(
        self, data: str | os.PathLike[str] | pd.DataFrame | Any, *args: P.args, **kwargs: P.kwargs
    ) -> AnalysisResult: ...


def define_analysis[**P, O: AnalysisOptions](
    name: str, options_type: Callable[P, O], read: Callable[..., Dataset] = read_dataset
) -> Callable[[Callable[[AnalysisResult, O], None]], Analysis[P]]:
    """Turn `analyze(result, options)`, which fills in `result`, into `function(data, **options)`.

    The function validates its keyword arguments with `options_type`, reads `data` by calling `read`
    with the column roles `SPECS[name]`, and returns `result`. Its signature and docstring list each
    option.
    """
    options_class = cast(type[O], options_type)

    def decorate(analyze: Callable[[AnalysisResult, O], None]) -> Analysis[P]:
        """Wrap `analyze` as a public function, with a generated signature and docstring."""

        @functools.wraps(analyze, assigned=("__module__", "__name__", "__qualname__"))
        def run_analysis(data: Any, **keywords: Any) -> AnalysisResult:
            """Validate the options, read `data`, call `analyze`, and return its result."""
            options = options_class.from_mapping(keywords)
            dataset = read(data, SPECS[name], options)
            result = AnalysisResult(name, dataset, options, warnings=list(dataset.warnings))
            summary = dataset.summarize()
            result.appendix.append(Table("input", summary, "Input data", max_rows=len(summary)))

            logger.info("Fitting on %s customers", f"{len(dataset.features):,}")
            analyze(result, options)
            result.customers = finalize_carried_columns(result.customers)
            if result.call_list is not None:
                result.call_list = finalize_carried_columns(result.call_list)
            return result

        signature, parameters_section = _describe_options(options_class)
        description, examples = str(inspect.getdoc(analyze)).split("Examples\n")
        run_analysis.__doc__ = (
            f"{description}{parameters_section}{_RESULT_DESCRIPTION}Examples\n{examples}"
        )
        vars(run_analysis)["__signature__"] = signature
        return cast(Analysis[P], run_analysis)

    return decorate


def _describe_options(options_class: type[AnalysisOptions]) -> tuple[inspect.Signature, str]:
    """Return an analysis's signature and its docstring's Parameters section."""
    types = get_type_hints(options_class)
    parameters = [inspect.Parameter("data", inspect.Parameter.POSITIONAL_OR_KEYWORD)]
    section = _DATA_DESCRIPTION
    for name in options_class.list_names():
        option = options_class.model_fields[name]
        parameter = inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=types[name]
        )
        parameters.append(parameter)
        section += f"{name} : {inspect.formatannotation(types[name])}\n"
        section += textwrap.indent(f"{option.description}\n", "    ")
    return inspect.Signature(parameters, return_annotation=AnalysisResult), section
