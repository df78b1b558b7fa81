"""What the churn and decision-tree analyses share: validation, baselines and model export."""

from collections.abc import Mapping

import pandas as pd

from seglib.analyses.result import AnalysisResult
from seglib.data.dataset import Dataset
from seglib.methods.rules.baselines import baselines
from seglib.methods.rules.held_out import HeldOut
from seglib.methods.rules.trust import Trial, comparison
from seglib.options import ClassifierOptions
from seglib.report import plots
from seglib.report.sql import build_query

_SUSPICIOUS_F1 = 0.98  # a higher score usually comes from target leakage
_WEAK_AUC = 0.6


def create_trial(dataset: Dataset, positive: object, options: ClassifierOptions) -> Trial:
    """Return the cross-validation folds of `dataset`, without the columns that leak the target.

    `positive` is the label of the positive class, or None if there is none. A table with more than
    `options.max_rows` rows is sampled.
    """
    return Trial(
        dataset.features,
        dataset.target,
        positive,
        listed=dataset.listed_features,
        max_rows=options.max_rows,
        seed=options.seed,
    )


def export_classifier(
    result: AnalysisResult, options: ClassifierOptions, show_rules: bool = False
) -> None:
    """Store the fitted `result.estimator` as `result.model`, rules.txt and rules.sql.

    Sets `result.customers` to each customer's predicted and observed class. With `show_rules`, the
    report also shows rules.txt.
    """
    classifier = result.estimator
    result.set_model()
    observed = result.dataset.values
    if result.dataset.target.dtype.kind == "i":  # Missing labels turn integers into floats
        observed = observed.convert_dtypes()
    result.customers["observed"] = observed.array

    query = build_query(classifier, result.dataset, options.sql_table, options.sql_dialect)
    result.add_file("rules.txt", classifier.to_text(), in_report=show_rules)
    result.add_file("rules.sql", query)


def format_performance(held_out: HeldOut, members: str) -> str:
    """Return sentences on the precision, recall and top-decile gain of out-of-fold predictions.

    `members` is a plural noun for the positive class, such as "churners".
    """
    scores = held_out.scores
    top_decile = f"The top decile by rank contains {held_out.gains()[10]:.0f}% of {members}."
    if held_out.flagged_fraction in (0, 1):
        who = "everyone" if held_out.flagged_fraction else "nobody"
        return f"At this `miss_cost`, flagging {who} is cheapest, so use the rank. {top_decile}"

    base_rate = (held_out.trial.y == held_out.trial.positive).mean()
    return (
        f"In cross-validation, {_format_percent(scores.precision)} of flagged customers were "
        f"{members} (precision), against {_format_percent(base_rate)} of all customers. "
        f"The model flagged {_format_percent(scores.recall)} of {members} (recall). "
        f"{top_decile}"
    )


def add_validation(result: AnalysisResult, held_out: HeldOut, members: str) -> None:
    """Add warnings to `result` if the cross-validated F1 is above 0.98, or the AUC below 0.6.

    With a positive class, also adds a cumulative gains plot and a calibration table. `members` is a
    plural noun for that class, such as "churners".
    """
    if held_out.scores.F1 > _SUSPICIOUS_F1:
        result.warnings.append(
            "So few errors often mean that a column was recorded after the outcome. "
            "Check the columns in the model."
        )
    if held_out.scores.AUC < _WEAK_AUC:
        result.warnings.append("The ranking is only slightly better than a random one.")
    if held_out.trial.positive is None:
        return

    gains = held_out.gains()
    random_gains = gains.index.to_series(name=gains.name)
    curves = pd.concat({"by rank": gains, "at random": random_gains}, names=["order"])
    result.add_plot(
        "gains",
        plots.plot_lines,
        curves.reset_index(),
        f"Cumulative gains: the percentage of {members} reached",
        x=gains.index.name,
        y=[gains.name],
        by="order",
    )
    caption = "Calibration on held-out customers: predicted against observed rates"
    result.add_table("calibration", held_out.calibration(), caption, in_report=True)


def compare_with_baselines(
    result: AnalysisResult,
    candidates: Mapping[str, HeldOut],
    max_conditions: int,
    miss_cost: float | None,
) -> None:
    """Cross-validate baseline classifiers, and add a table of all scores to `result`.

    `candidates` has our models' out-of-fold predictions by name, and the first one's scores become
    `result.metrics`. `max_conditions` limits the size of the baseline tree. `miss_cost` is the cost
    of a false negative, in false positives.
    """
    held_out = next(iter(candidates.values()))
    table = comparison({**candidates, **baselines(held_out.trial, max_conditions, miss_cost)})
    caption = (
        f"Each method in {held_out.trial}. AUC is 0.5 for a random ranking and 1 for a perfect one"
    )
    result.add_table("comparison", table, caption, in_report=True)
    result.metrics |= {name.lower(): score for name, score in held_out.scores.items()}
    result.metrics["boosting_auc"] = table.AUC["gradient boosting"]


def _format_percent(fraction: float) -> str:
    """Format as a whole percentage or, below 1%, with one significant digit."""
    return f"{fraction:.0%}" if fraction >= 0.01 else f"{100 * fraction:.1g}%"
