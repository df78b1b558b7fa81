"""A pruned decision tree for a target with any number of classes."""

import numpy as np
import pandas as pd

from seglib.analyses import classification
from seglib.analyses.interface import define_analysis
from seglib.analyses.result import AnalysisResult
from seglib.data.dataset import Dataset
from seglib.methods.rough_sets.rough_tree import RoughSetTree
from seglib.methods.rules.held_out import HeldOut
from seglib.options import TreeOptions
from seglib.report import diagrams
from seglib.report.blocks import flatten_index

_PROBABILITY = "probability, %"
_MAX_SUMMARY_RULES = 6
_MAX_DISPLAYED_RULES = 20
_MIN_BASELINE_SPLITS = 8
_MIN_ACCURACY_GAIN = 0.01  # over the majority class, for the predicted class to be useful


@define_analysis("ecommerce", TreeOptions)
def fit_decision_tree(result: AnalysisResult, options: TreeOptions) -> None:
    """Explain a column of classes with a small decision tree, as rules in words and as SQL.

    The table has one row per customer, with numeric or categorical features and up to 50 classes.
    The tree is fitted on every customer, and its scores come from cross-validation. Columns that
    leak the target are excluded. There is no model unless the held-out AUC is significantly above
    0.5.

    Examples
    --------
    >>> import seglib
    >>> from seglib.data.simulate import shop_customers
    >>> customers, _ = shop_customers(seed=0, scale=0.2)  # or pandas.read_csv("customers.csv")
    >>> result = seglib.fit_decision_tree(customers, target="value", valuable_label="high")
    >>> list(result.tables["rules"])
    ['conditions', 'prediction', 'customers', 'probability, %', 'action']
    >>> figure = result.plot()
    """
    target_name = result.dataset.target.name
    positive = choose_positive_class(result.dataset, options.valuable_label)
    trial = classification.create_trial(result.dataset, positive, options)
    result.warnings += trial.get_warnings()

    tree = RoughSetTree(
        max_leaves=options.max_leaves, miss_cost=options.miss_cost, positive=positive
    )
    held_out = trial.validate({"RoughSetTree": tree})
    tree = result.estimator = trial.fit(tree)
    held_out = held_out.adjust_to_model(tree)
    rule_count = len(tree.rules_)
    result.metrics["rules"] = rule_count

    if held_out.beats_chance and tree.n_conditions_:
        show_rules = positive is None and rule_count <= _MAX_DISPLAYED_RULES
        classification.export_classifier(result, options, show_rules)
        title = f"The decision tree for {target_name}"
        result.add_plot("tree", diagrams.draw_tree, tree.node_table(), title)
        _summarize_tree(result, options, held_out)
        classification.add_validation(result, held_out, f"those with {target_name} = {positive}")
    else:
        result.set_summary(
            f"No rule predicts {target_name}",
            f"None ranked customers significantly better than at random, in {trial}.",
            "So there is no model.",
        )
    split_count = max(rule_count - 1, _MIN_BASELINE_SPLITS)
    classification.compare_with_baselines(
        result, {"this tree": held_out}, split_count, options.miss_cost
    )


def choose_positive_class(dataset: Dataset, valuable_label: str | None) -> object:
    """Return the positive class: `valuable_label` or, if unset, one of two classes.

    That is the class which the target's name or labels imply, or else the rarer one. With more than
    two classes and no `valuable_label`, returns None.
    """
    class_sizes = _compute_class_fractions(dataset.target)
    if not valuable_label and len(class_sizes) > 2:
        return None
    label = dataset.resolve_label(valuable_label, "valuable_label", required=False)
    return class_sizes.index[0] if label is None else label


def _compute_class_fractions(target: pd.Series) -> pd.Series:
    """Return the fraction of each class, in ascending order, with ties sorted by label."""
    return target.value_counts(normalize=True).sort_index().sort_values(kind="stable")


def _summarize_tree(result: AnalysisResult, options: TreeOptions, held_out: HeldOut) -> None:
    """Add to `result` a table of the tree's rules, one per leaf, and the summary text.

    `held_out` has the out-of-fold predictions, whose scores the summary quotes.
    """
    tree = result.estimator
    positive = held_out.trial.positive
    rules = tree.rules_.set_index("rule")[["conditions", "prediction"]]
    rules["customers"] = result.customers.rule.value_counts().reindex(rules.index, fill_value=0)
    leaf_probabilities = [leaf.probabilities for leaf in tree.tree_.get_leaves()]
    probabilities = pd.DataFrame(leaf_probabilities, rules.index, tree.classes_)
    shown_classes = rules.prediction if positive is None else dict.fromkeys(rules.index, positive)
    rules[_PROBABILITY] = [
        round(100 * probabilities.at[rule, label]) for rule, label in shown_classes.items()
    ]
    if options.valuable_label:
        rules["action"] = np.select(
            [rules.prediction != positive, rules[_PROBABILITY] >= 50],
            ["Standard service.", "Give personal service and tailored offers."],
            "Test an offer on a sample first.",
        )
    class_name = "the predicted class" if positive is None else positive
    result.add_table("rules", rules, f"The rules, with the probability of {class_name}")

    if positive is None:
        _summarize_classes(result, rules, probabilities, held_out.scores.accuracy)
    else:
        _summarize_flagged(result, rules, held_out)
    result.explanation.append(
        f"All {len(rules)} rules are in rules.txt, and customers.csv gives each customer's rule."
    )


def _summarize_flagged(result: AnalysisResult, rules: pd.DataFrame, held_out: HeldOut) -> None:
    """Set the summary of `result`, with the largest `rules` that predict the positive class.

    `held_out` has the out-of-fold predictions, whose scores the summary quotes.
    """
    positive = held_out.trial.positive
    outcome = f"{result.dataset.target.name} = {positive}"
    flagged = rules[rules.prediction == positive].drop(columns="prediction")
    expected_positives = result.customers.groupby("rule").probability.sum().reindex(flagged.index)
    largest = flagged.loc[expected_positives.nlargest(_MAX_SUMMARY_RULES).index]
    result.key_table = flatten_index(
        largest.sort_values(_PROBABILITY, ascending=False, kind="stable")
    )
    result.set_summary(
        f"{flagged.customers.sum():,} of {len(result.customers):,} customers are flagged "
        f"for {outcome}",
        f"About {expected_positives.sum():,.0f} of them are expected to have {outcome}.",
        "To act on them, sort customers.csv by `rank` and start at the top.",
        classification.format_performance(held_out, f"cases of {outcome}"),
    )
    remaining_count = flagged.customers.sum() - largest.customers.sum()
    if remaining_count:
        result.explanation.append(
            f"The largest flagged groups are below. Smaller ones have {remaining_count:,} more."
        )


def _summarize_classes(
    result: AnalysisResult, rules: pd.DataFrame, probabilities: pd.DataFrame, accuracy: float
) -> None:
    """Set the summary of a multiclass tree, with each class's most distinctive rule (leaf).

    That rule has the most members of the class beyond what its overall frequency predicts.
    `probabilities` has a row per rule and a column per class.
    """
    target = result.dataset.target
    fractions = _compute_class_fractions(target)
    excess_counts = (probabilities - fractions).mul(rules.customers, axis=0)
    result.key_table = pd.DataFrame(
        {
            "class": label,
            "customers predicted": rules.customers[rules.prediction == label].sum(),
            "most distinctive rule": f"Rule {rule}: {rules.conditions[rule]}",
            "probability there, %": round(100 * probabilities.at[rule, label]),
            "overall, %": round(100 * fractions[label]),
        }
        for label, rule in excess_counts.idxmax().items()
    )
    result.set_summary(
        f"{len(rules)} rules classify {len(result.customers):,} customers by {target.name}",
        f"Their accuracy on held-out customers is {accuracy:.0%}, against {fractions.max():.0%} "
        f"for always predicting {fractions.index[-1]}.",
        "To reach one class, sort customers.csv by its probability and start at the top.",
    )
    if accuracy < fractions.max() + _MIN_ACCURACY_GAIN:
        result.explanation.append("So use the probabilities, not the predicted class.")
