"""Churn prediction with a small, interpretable model."""

import math
from typing import Any

import pandas as pd

from seglib.analyses import classification
from seglib.analyses.calls import add_call_list
from seglib.analyses.interface import define_analysis
from seglib.analyses.result import AnalysisResult
from seglib.analyses.transaction_churn import predict_lapses, read_churn_dataset
from seglib.call_list import VALUE_AT_RISK
from seglib.methods.rules.held_out import HeldOut
from seglib.methods.rules.model_size import select_model_size
from seglib.methods.rules.points import PointsClassifier
from seglib.methods.rules.rule_set import RuleSetClassifier
from seglib.methods.rules.trust import Trial
from seglib.options import ChurnOptions, PredictChurnOptions
from seglib.report.blocks import Table

_MODEL_SIZES = 4, 8, 12, 16, 24
_CHALLENGER_RULES_SIZE = 8  # Larger rule sets are slow to fit, and rank worse than a points table
# The last scorecard to try has more and weaker terms. Its values were tuned on IBM Telco.
_WEAK_TERMS = frozendict(term_penalty=0.25, alpha=5)
# A calibration error causes a warning if it is both significant and this large a fraction.
_MAX_Z_SCORE = 2.5
_MAX_BIAS = 0.1


@define_analysis("telecom_churn", PredictChurnOptions, read_churn_dataset)
def predict_churn(result: AnalysisResult, options: PredictChurnOptions) -> None:
    """List the active customers to call, with their probability of churn and the reasons.

    The table has a churn column, and one row per customer or, with monthly fees, per customer and
    month. Cross-validation chooses between a points table and a rule set, chooses its size, and
    compares it with logistic regression and gradient boosting. Leaking columns are excluded.
    There is no model or call list unless the held-out AUC is significantly above 0.5.

    Given transactions without a churn column, it forecasts who will not buy within `horizon` days,
    and lists the customers at risk by their value at risk.

    Examples
    --------
    >>> import seglib
    >>> from seglib.data.simulate import monthly_fees
    >>> fees, _ = monthly_fees(seed=0, scale=0.005)  # or pandas.read_csv("customers.csv")
    >>> result = seglib.predict_churn(fees, target="churn")
    >>> list(result.customers)[:5]
    ['customer', 'prediction', 'probability', 'rank', 'reasons']
    >>> len(seglib.predict_churn(fees, target="churn", budget=20).call_list)
    20
    >>> figure = result.plot()
    """
    if result.dataset.transactions is not None:
        predict_lapses(result, options)
        return

    churn_label = result.dataset.resolve_label(options.churn_label, "churn_label")
    trial = classification.create_trial(result.dataset, churn_label, options)
    result.warnings += trial.get_warnings()

    held_out, estimator = select_churn_model(trial, options)
    result.estimator = trial.fit(estimator)
    held_out = held_out.adjust_to_model(result.estimator)

    if held_out.beats_chance and result.estimator.n_conditions_:
        classification.export_classifier(result, options)
        _summarize_churn(result, held_out, options.budget)
        classification.add_validation(result, held_out, "churners")
    elif options.miss_cost and options.model == "rules":
        result.set_summary(
            f"No rule reduces the cost at a miss_cost of {options.miss_cost:g}",
            "None is significantly better than treating all customers alike, so there is no model.",
            "Set `model` to points, which ranks customers at any cost.",
        )
    else:
        result.set_summary(
            "No small model predicts churn",
            f"None ranked customers significantly better than at random, in {trial}.",
            "So there is no model and no call list.",
        )

    scores = {f"ours: {held_out.chosen} (chosen)": held_out}
    for name, part in held_out.parts.items():
        if name != held_out.chosen:
            scores[f"ours: {name}"] = part
    max_conditions = result.estimator.max_conditions
    classification.compare_with_baselines(result, scores, max_conditions, options.miss_cost)
    result.metrics["top_decile_gain"] = held_out.gains()[10]


def select_churn_model(trial: Trial, options: ChurnOptions) -> tuple[HeldOut, Any]:
    """Choose a churn model's type (rule set or points table) and size on the folds `trial`.

    `options.model` and `options.max_conditions`, if set, fix the type and the size limit. Returns
    the out-of-fold predictions, and the chosen estimator, not fitted.
    """
    parameters: dict[str, Any] = {"miss_cost": options.miss_cost, "positive": trial.positive}
    estimators = {
        "rules": RuleSetClassifier(**parameters, random_state=trial.seed),
        "points": PointsClassifier(**parameters),
    }
    settings = _list_settings(options)
    held_out = trial.select_best(
        {name: select_model_size(trial, estimators[name], settings[name]) for name in settings}
    )
    chosen_setting = settings[held_out.chosen][held_out.parts[held_out.chosen].chosen]
    return held_out, estimators[held_out.chosen].set_params(**chosen_setting)


def _list_settings(options: ChurnOptions) -> dict[str, list[dict[str, Any]]]:
    """Return the hyperparameters to cross-validate, simplest first, for each type of model."""
    sizes = [options.max_conditions] if options.max_conditions else _MODEL_SIZES
    by_size: list[dict[str, Any]] = [{"max_conditions": size} for size in sizes]
    settings = {"rules": by_size, "points": by_size}
    if not options.max_conditions:
        settings["points"] = [*by_size, {**by_size[-1], **_WEAK_TERMS}]
        if not options.model:
            settings["rules"] = [{"max_conditions": _CHALLENGER_RULES_SIZE}]
    return {options.model: settings[options.model]} if options.model else settings


def _summarize_churn(result: AnalysisResult, held_out: HeldOut, budget: int | None) -> None:
    """Add to `result` the customers to contact, the summary text, and the model as a table.

    `held_out` has the out-of-fold predictions. `budget` is the number of customers to list.
    """
    values = result.dataset.compute_customer_values()
    if values is not None:
        result.customers["value"] = values.to_numpy()
        invalid_count = (~(values >= 0)).sum()
        if invalid_count:
            result.warnings.append(
                f"{values.name} is missing or negative for {invalid_count:,} customers, "
                "whose value at risk is therefore 0."
            )
    add_call_list(result, budget, held_out.trial.positive)
    _check_calibration(result, held_out, values)
    result.explanation.append(classification.format_performance(held_out, "churners"))
    if values is None:
        result.explanation.append("To see what the churners are worth, set `value_column`.")

    rules = result.estimator.rules_.rename(columns={"conditions": "if"})
    if "points" in rules:
        caption = f"The model: a total of {result.estimator.flag_from_} points or more is flagged"
        table = rules[["if", "points"]]
    else:
        caption = "The model: the first rule that a customer matches gives the probability"
        churn_rate = (100 * rules.precision).round().rename("churned, %")
        table = pd.concat([rules[["rule", "if"]], churn_rate], axis=1)
    result.blocks.append(Table("model", table, caption, max_rows=len(table)))


def _check_calibration(result: AnalysisResult, held_out: HeldOut, values: pd.Series | None) -> None:
    """Report expected and observed churners in `result`, and warn if they differ significantly.

    The counts come from the out-of-fold predictions `held_out`, for the customers whose churn
    probability and expected loss (probability × customer `values`) are high enough to be contacted.
    A warning needs a difference above both 2.5 standard errors and 10% of the expected count.
    """
    calls = result.call_list
    if calls is None or calls.empty:
        return

    trial = held_out.trial
    probabilities = held_out.probabilities[:, trial.scored_classes[0]]
    is_listed = probabilities >= calls["probability"].min()
    is_churner = trial.y == trial.positive
    if values is not None:
        values = values[trial.y.index].fillna(0).clip(lower=0)
        # A value that is reset on churn would select the customers who stayed.
        has_value = values > 0
        if has_value[is_churner].mean() > has_value[~is_churner].mean() / 2:
            is_listed &= probabilities * values.to_numpy() >= calls[VALUE_AT_RISK].min()

    listed = probabilities[is_listed]
    expected = listed.sum()
    observed = is_churner[is_listed].sum()
    result.metrics |= {"held_out_expected_churners": expected, "held_out_churners": observed}
    result.explanation.append(
        "Churners reached is the sum of the probabilities, if the next period is like the last."
    )
    if is_listed.any():
        result.explanation.append(
            f"Among similar customers held out from fitting, the model expected {expected:,.0f} "
            f"churners, and {observed:,} churned."
        )
    standard_error = math.sqrt(listed @ (1 - listed))
    if abs(observed - expected) > max(_MAX_Z_SCORE * standard_error, _MAX_BIAS * expected):
        result.warnings.append(
            f"The expected churners are probably too {'high' if expected > observed else 'low'}: "
            f"held-out customers churned at {observed / expected:.0%} of the expected rate."
        )
