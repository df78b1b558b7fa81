import numpy as np
import pytest
from matplotlib.figure import Figure

from seglib.benchmark.result import BenchmarkResult

T_QUANTILES = {2: 4.3027, 5: 2.5706}  # From a table of Student's t, at 0.975
AUC = {
    "my_method": [0.72, 0.83, 0.94],
    "weak (baseline)": [0.6, 0.6, 0.6],
    "strong (baseline)": [0.7, 0.8, 0.9],
}


def make_rows(scores=AUC, dataset="shop"):
    return [
        {"dataset": dataset, "method": method, "split": split, "AUC": value, "Brier score": value}
        for method, values in scores.items()
        for split, value in enumerate(values)
    ]


def test_summary_gives_corrected_t_intervals_and_paired_differences():
    row = BenchmarkResult(make_rows()).summary().loc["shop", "my_method"]
    # Nadeau and Bengio: the variance is multiplied by 1 / n + test size / training size.
    factor = T_QUANTILES[2] * np.sqrt(1 / 3 + 1 / 2)
    assert row.baseline == "strong (baseline)"
    assert [row.low, row.high] == pytest.approx([0.83 - 0.11 * factor, 0.83 + 0.11 * factor], 1e-4)
    assert row["difference"] == pytest.approx(0.03)
    assert row["difference high"] == pytest.approx(0.03 + 0.01 * factor, 1e-4)


def test_repeats_add_degrees_of_freedom_but_keep_the_overlap_correction():
    values = [0.7, 0.8, 0.9] * 2
    row = BenchmarkResult(make_rows({"a": values}), n_repeats=2).summary().iloc[0]
    margin = T_QUANTILES[5] * np.std(values, ddof=1) * np.sqrt(1 / 6 + 1 / 2)
    assert row.high == pytest.approx(0.8 + margin, 1e-4)


def test_best_baseline_has_the_lowest_brier_score():
    assert set(BenchmarkResult(make_rows()).summary("Brier score").baseline) == {"weak (baseline)"}


def test_failure_on_one_split_removes_only_that_method_and_dataset():
    failure = {"dataset": "shop", "method": "my_method", "error": "ValueError: no"}
    result = BenchmarkResult([*make_rows(), *make_rows(dataset="bank"), failure])
    assert result.summary().error.dropna().to_dict() == {("shop", "my_method"): "ValueError: no"}
    assert result.tabulate().loc["my_method"].tolist() == ["failed", "0.830 ± 0.432"]
    assert "my_method failed on shop: ValueError: no" in repr(result)
    assert len(result.plot(paired=True).axes) == 2


def test_result_of_only_failures_shows_the_error():
    result = BenchmarkResult([{"dataset": "shop", "method": "a", "error": "ValueError: no"}])
    assert repr(result) == "a failed on shop: ValueError: no"
    with pytest.raises(ValueError, match="Every method failed"):
        result.summary()


def test_to_latex_escapes_names_and_gives_intervals():
    assert r"my\_method & 0.030 $\pm$ 0.039 \\" in BenchmarkResult(make_rows()).to_latex(
        paired=True
    )


def test_plot_draws_on_the_given_axes():
    ax = Figure().subplots()
    BenchmarkResult(make_rows()).plot(ax=ax, color="red")
    assert [line.get_xdata()[0] for line in ax.lines] == pytest.approx([0.83, 0.6, 0.8])
    assert {line.get_color() for line in ax.lines} == {"red"}


def test_unknown_metric_lists_the_metrics():
    with pytest.raises(ValueError, match=r"'auc' must be one of \['AUC', 'Brier score'\]"):
        BenchmarkResult(make_rows()).summary("auc")
