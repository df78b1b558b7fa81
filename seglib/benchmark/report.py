"""The benchmark notebook's report, which has several data sets and no claims."""

from seglib.parameters import BenchmarkParameters
from seglib.report.notebook import Report
from seglib.report.output import resolve_scratch_directory, write_results


class BenchmarkReport(Report):
    """Displays tables, figures and text as `Report` does, and saves only those."""

    def __init__(self, parameters: BenchmarkParameters) -> None:
        """Create an empty report with no dataset, since the benchmark has several."""
        super().__init__(parameters, None)  # type: ignore[arg-type]

    def save(self) -> None:
        """Write the displayed tables and figures, and a manifest, to the parameter `output_dir`."""
        parameters = self.parameters.model_dump()
        directory = resolve_scratch_directory("benchmark", parameters)
        del parameters["output_dir"]
        manifest = {"notebook": "benchmark", "basis": parameters["data"], "parameters": parameters}
        write_results(directory, self._files, manifest | {"answer": [self._conclusion]})
        self._display("saved", section="saved", directory=directory.as_posix())
