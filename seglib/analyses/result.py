"""The result of an analysis: its customers, model, metrics, tables and figures."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from seglib.data.dataset import Dataset
from seglib.methods.scaling import Scaling
from seglib.model import Model, predict_in_blocks
from seglib.options import AnalysisOptions
from seglib.report.blocks import Block, Listing, Paragraph, Plot, Table
from seglib.report.csv import to_csv, to_csv_chunks
from seglib.report.output import write_results
from seglib.report.pages import render_formats, render_pages


@dataclass(repr=False, eq=False)
class AnalysisResult:
    """The result of an analysis. In Jupyter it displays its summary, and `save` writes its files.

    Attributes
    ----------
    customers : DataFrame
        The rows and columns of customers.csv: the id, then `segment` or `prediction`. It is empty
        if the analysis found no significant structure.
    call_list : DataFrame or None
        From `predict_churn`, the rows of call_list.csv: the active customers to contact, in order.
    model : Model or None
        The fitted model. `model.predict(new_data)` scores other customers.
    estimator : estimator
        The underlying scikit-learn estimator, with its fitted attributes.
    segments : DataFrame or None
        The name, size, value and recommended action of each segment.
    headline, explanation, warnings
        The summary in words: one sentence, further sentences, and caveats.
    metrics : dict of float
        Headline numbers, such as the cross-validated AUC.
    tables : dict of DataFrame
    figures : dict of matplotlib Figure
        Drawn on first use. `plot` draws one of them on your own axes.
    dataset : Dataset
        The input as it was read: the features, the target and each column's role.

    Examples
    --------
    >>> import seglib
    >>> from seglib.data.simulate import shop_customers
    >>> customers, _ = shop_customers(seed=0, scale=0.2)
    >>> result = seglib.fit_decision_tree(customers, target="value")
    >>> list(result.customers)
    ['customer', 'prediction', 'probability', 'rank', 'reasons', 'rule', 'observed']
    """

    analysis: str
    dataset: Dataset
    options: AnalysisOptions
    customers: pd.DataFrame = field(default_factory=pd.DataFrame)
    model: Model | None = None
    estimator: Any = None
    segments: pd.DataFrame | None = None
    headline: str = ""
    explanation: list[str] = field(default_factory=list)
    key_table: pd.DataFrame | None = None  # shown under the explanation
    warnings: list[str] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    blocks: list[Block] = field(default_factory=list)  # shown in the report
    appendix: list[Block] = field(default_factory=list)  # only written to files
    call_list: pd.DataFrame | None = None

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table of the result by name, including those that the report does not show."""
        blocks = self.blocks + self.appendix
        return {block.name: block.frame for block in blocks if isinstance(block, Table)}

    @property
    def figures(self) -> dict[str, Figure]:
        """Every matplotlib figure of the result by name. Each is drawn on first access."""
        return {name: plot.figure for name, plot in self._plots.items()}

    @property
    def labels(self) -> pd.Series:
        """Each customer's segment from 0, or -1 for none, indexed like `dataset.all_features`."""
        index = self.dataset.ids.index
        if "segment" not in self.customers:
            return pd.Series(-1, index)
        return self.customers["segment"].set_axis(index) - 1

    @property
    def _plots(self) -> dict[str, Plot]:
        """The report's figures by name, as `Plot` objects that draw on demand."""
        return {block.name: block for block in self.blocks if isinstance(block, Plot)}

    def plot(self, name: str | None = None, ax: Axes | None = None, **kwargs: Any) -> Figure:
        """Draw one of `figures`, by default the first.

        Parameters
        ----------
        name : str, optional
            A key of `figures`.
        ax : Axes, optional
            The axes to draw on; a sequence of them for a figure with several panels.
        **kwargs
            Passed to matplotlib, such as `color` or `alpha`.
        """
        plots = self._plots
        if not plots:
            raise ValueError(f"This result has no figures. {self.headline}.")
        name = name or next(iter(plots))
        if name not in plots:
            raise ValueError(f"name={name!r} must be one of {list(plots)}.")
        return plots[name].draw(ax=ax, **kwargs)

    def save(self, directory: str | os.PathLike[str]) -> Path:
        """Write report.html, customers.csv, model.json and the other files, and return the path.

        Earlier results in `directory` are replaced only once the new ones are complete. Your own
        files there are kept.
        """
        path = Path(directory).expanduser()
        manifest = self.create_manifest({"data": self.dataset.name, **self.options.model_dump()})
        write_results(path, self.render_files({}, self.metrics), manifest, self.dataset.path)
        return path

    def format_summary(self) -> str:
        """Return the headline, the explanation and the warnings as plain text."""
        warnings = [f"Warning: {warning}" for warning in self.warnings]
        return "\n".join([self.headline, *self.explanation, *warnings])

    __repr__ = format_summary

    def _repr_html_(self) -> str:
        return render_formats("output", macro="summary", arguments={"result": self})[0]

    def set_summary(self, headline: str, *sentences: str) -> None:
        """Set the one-line `headline`, and `explanation` to the non-empty `sentences`."""
        self.headline = headline
        self.explanation = [sentence for sentence in sentences if sentence]

    def set_model(
        self, scaling: Scaling | None = None, predictions: pd.DataFrame | None = None
    ) -> None:
        """Set `model` from the fitted `estimator`, and `customers` to each customer's prediction.

        `scaling` is the feature scaling with which the estimator was fitted.

        `predictions` is the output of `predict_in_blocks`, if it has been computed already.
        """
        dataset = self.dataset
        if predictions is None:
            restored = self.estimator.from_dict(self.estimator.to_dict())
            predictions = predict_in_blocks(restored, scaling, dataset.all_features)
        self.model = Model.from_dataset(
            dataset, self.estimator, self.segments, scaling, predictions
        )
        customers = self.model.label_predictions(dataset.ids, predictions).reset_index(drop=True)
        self.customers = customers.assign(**dataset.collect_carried_columns())

    def add_text(self, name: str, text: str) -> None:
        """Append a paragraph of plain text, identified by `name`, to the report."""
        self.blocks.append(Paragraph(name, text))

    def add_plot(self, name: str, draw: Callable[..., Figure], *args: Any, **kwargs: Any) -> None:
        """Add the figure `draw(*args, **kwargs)` to the report as `name`, to be drawn later."""
        self.blocks.append(Plot(name, partial(draw, *args, **kwargs)))

    def add_table(
        self, name: str, table: pd.DataFrame, caption: str, in_report: bool = False
    ) -> None:
        """Add a table to save as `tables/<name>.csv` and `.tex`, and to show if `in_report`."""
        blocks = self.blocks if in_report else self.appendix
        blocks.append(Table(name, table, caption))

    def add_file(self, name: str, text: str, in_report: bool = False) -> None:
        """Add `text` to save as the file `name`, and to show in the report if `in_report`."""
        blocks = self.blocks if in_report else self.appendix
        blocks.append(Listing(name, text))

    def create_manifest(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Return the run's data set, input checksum, parameters and summary, for manifest.json."""
        parameters = {name: value for name, value in parameters.items() if name != "output_dir"}
        return {
            "notebook": self.analysis,
            "basis": self.dataset.basis,
            "data_set": self.dataset.name,
            "answer": [self.headline, *self.explanation, *self.warnings],
            "parameters": parameters,
            "seed": self.options.seed,
            "input_sha256": self.dataset.sha256,
        }

    def render_files(
        self, extra_files: Mapping[str, bytes], metrics: Mapping[str, float]
    ) -> dict[str, Any]:
        """Return the content of every output file by relative path, without writing any.

        These are the report, tables, figures, model, predictions, `metrics` and `extra_files`.
        """
        files: dict[str, Any] = dict(extra_files)
        # Arrow formats the customers without the GIL, while matplotlib holds it.
        with ThreadPoolExecutor() as pool:
            customers_csv = pool.submit(to_csv_chunks, self.customers, bom=True)
            for block in self.blocks + self.appendix:
                if not (isinstance(block, Plot) and block.png_path in files):
                    files |= block.render_files(with_pdf=False)

        metrics_table = pd.DataFrame(metrics.items(), columns=["metric", "value"])
        files["tables/metrics.csv"] = to_csv(metrics_table.astype({"value": float}))
        if self.model:
            files["model.json"] = self.model.to_json().encode()
            files["customers.csv"] = customers_csv.result()
        if self.call_list is not None:
            files["call_list.csv"] = to_csv_chunks(self.call_list, bom=True)
        return files | render_pages("analysis", result=self, files=files)
