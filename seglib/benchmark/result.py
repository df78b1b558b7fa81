"""The scores of a benchmark, with confidence intervals, a plot and a LaTeX table."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from seglib.benchmark.jobs import ScoreRow
from seglib.report.blocks import Table
lazy from seglib.report import canvas

_ROW_KEYS = ["dataset", "method"]
_LOWER_IS_BETTER = "Brier score", "conditions", "segments"
_GROUPS = "(published)", "(ours)", "(baseline)"  # The suffixes of the built-in methods' names
_DECIMALS = 9  # Rounding keeps the last bits of a score from deciding a tie


class BenchmarkResult:
    """The result of `run_benchmark`. Where a method takes `metric`, the default is R² or AUC.

    Attributes
    ----------
    scores : DataFrame
        The columns `dataset`, `method`, `split`, `metric` and `value`.
    errors : Series
        The first exception of each method that failed, by data set and method. A method that
        failed on any split of a data set has no scores for that data set.
    """

    def __init__(self, rows: list[ScoreRow], n_repeats: int = 1) -> None:
        """Collect `rows`, each with `dataset`, `method`, and either `error` or `split` and metrics.

        `n_repeats` is the number of repeats of cross-validation, which the intervals depend on.
        """
        wide = pd.DataFrame([{"split": None, "error": None} | row for row in rows])
        wide = wide.set_index(_ROW_KEYS)
        self._index = wide.index.unique()
        self._n_repeats = n_repeats
        self.errors = wide.pop("error").dropna().groupby(_ROW_KEYS, sort=False).first()

        wide = wide[~wide.index.isin(self.errors.index)].astype({"split": int}).reset_index()
        tidy = wide.melt([*_ROW_KEYS, "split"], var_name="metric")
        self.scores = tidy.dropna().round(_DECIMALS).reset_index(drop=True)

    def summary(self, metric: str | None = None) -> pd.DataFrame:
        """Return each method's mean with its 95% interval, by data set and method.

        Returns
        -------
        DataFrame
            `mean`, `low` and `high`; the `baseline` with the best mean; the paired `difference`
            from it, with `difference low` and `difference high`; and any `error`. A baseline is a
            method whose name ends with "(baseline)".

        Notes
        -----
        Splits share customers, so their scores are correlated. The intervals are corrected
        resampled t intervals (Nadeau and Bengio 2003), which assume a correlation of 1 / k between
        k folds or cut-offs. They are approximate, and not adjusted for multiple comparisons.
        """
        metric = self._resolve_metric(metric)
        tables = {}
        for dataset, scores in self.scores[self.scores.metric == metric].groupby("dataset"):
            by_split = scores.pivot(index="split", columns="method", values="value")
            table = self._compute_intervals(by_split).set_axis(["mean", "low", "high"], axis=1)
            means = table["mean"].filter(regex=r"\(baseline\)$")
            if len(means):
                best = means.idxmin() if metric in _LOWER_IS_BETTER else means.idxmax()
                table["baseline"] = best
                table[["difference", "difference low", "difference high"]] = (
                    self._compute_intervals(by_split.sub(by_split[best], axis=0))
                )
            tables[dataset] = table
        return pd.concat(tables, names=_ROW_KEYS).reindex(self._index).assign(error=self.errors)

    def tabulate(self, metric: str | None = None, paired: bool = False) -> pd.DataFrame:
        """Return "mean ± half-width of the 95% interval", by method and data set.

        With `paired`, the values are differences from each data set's best baseline. `metric`
        defaults to R² or AUC. The fields are strings, and "failed" marks an error.
        """
        estimates = self._get_estimates(metric, paired)
        fields = estimates.apply("{0.estimate:z.3f} ± {0.margin:.3f}".format, axis=1)
        fields = fields.where(estimates.estimate.notna(), "")
        fields[self.errors.index] = "failed"
        table = fields.unstack("dataset")
        return table.loc[self._index.unique("method"), self._index.unique("dataset")].fillna("")

    def to_latex(self, metric: str | None = None, paired: bool = False) -> str:
        """Return each method's mean and 95% interval by data set, as a LaTeX table.

        With `paired`, the values are differences from each data set's best baseline.
        """
        caption = self._format_caption(metric, paired)
        return Table("benchmark", self.tabulate(metric, paired), caption).to_latex()

    def plot(
        self, metric: str | None = None, paired: bool = False, ax: Axes | None = None, **kwargs: Any
    ) -> Figure:
        """Plot each method's mean and 95% interval, in a panel for each data set.

        With `paired`, the values are differences from each data set's best baseline.

        `ax` is a sequence of Axes if there are several data sets. `kwargs` go to `Axes.errorbar`.
        """
        estimates = self._get_estimates(metric, paired)
        label = self._resolve_metric(metric) + (" difference" if paired else "")
        methods = self._index.unique("method")
        datasets = self._index.unique("dataset")
        size = 4.5 + 1.8 * len(datasets), 1.6 + 0.3 * len(methods)
        with canvas.use_style():
            title = self._format_caption(metric, paired)
            figure, axes = canvas.create_panels(title, ax, size, len(datasets), sharey=True)
            user_color, *group_colors = canvas.get_colors(1 + len(_GROUPS))
            colors = dict(zip(_GROUPS, group_colors, strict=True))
            for panel, dataset in zip(axes, datasets, strict=True):
                for method, (estimate, margin) in estimates.loc[dataset].iterrows():
                    color = colors.get(method.rpartition(" ")[2], user_color)
                    style: dict[str, Any] = {"marker": "o", "color": color, **kwargs}
                    panel.errorbar(estimate, methods.get_loc(method), xerr=margin, **style)
                if paired:
                    panel.axvline(0, color=canvas.GRAY)
                panel.set(title=dataset, xlabel=label, yinverted=True)
                panel.set_yticks(range(len(methods)), methods)
                panel.locator_params("x", nbins=3)
        return figure

    def __repr__(self) -> str:
        lines = []
        if len(self.scores):
            lines += [self._format_caption(None, paired=False), self.tabulate().to_string()]
        for (dataset, method), error in self.errors.items():
            lines.append(f"{method} failed on {dataset}: {error}")
        return "\n".join(lines)

    def _resolve_metric(self, metric: str | None) -> str:
        """Return `metric`, by default R² or AUC. Raise ValueError if it has no scores."""
        metrics = self.scores.metric.unique().tolist()
        if not metrics:
            raise ValueError(f"Every method failed. The first error: {self.errors.iloc[0]}")
        if metric and metric not in metrics:
            raise ValueError(f"metric={metric!r} must be one of {metrics}.")
        return metric or metrics[0]

    def _format_caption(self, metric: str | None, paired: bool) -> str:
        """Return the caption for a table or plot of means or, if `paired`, of differences."""
        statistic = "difference from the best baseline" if paired else "mean"
        return f"{self._resolve_metric(metric)}: {statistic}, with its 95% interval"

    def _get_estimates(self, metric: str | None, paired: bool) -> pd.DataFrame:
        """Return the `estimate` and `margin` (95% half-width) by data set and method.

        The estimate is the mean or, if `paired`, the difference from the best baseline.
        """
        columns = ["difference", "difference high"] if paired else ["mean", "high"]
        estimate, high = (self.summary(metric)[name] for name in columns)
        return pd.DataFrame({"estimate": estimate, "margin": high - estimate})

    def _compute_intervals(self, by_split: pd.DataFrame) -> pd.DataFrame:
        """Return the mean and 95% bounds of each method's scores, a column of `by_split`.

        The interval is Nadeau and Bengio's corrected resampled t interval for overlapping folds.
        """
        n_splits = len(by_split)
        n_folds = n_splits / self._n_repeats
        standard_error = by_split.std() * np.sqrt(1 / n_splits + 1 / (n_folds - 1))
        margin = stats.t.ppf(0.975, n_splits - 1) * standard_error
        mean = by_split.mean()
        return pd.concat([mean, mean - margin, mean + margin], axis=1)
