"""The steps of Wu and Zhang's rough-set decision tree, in the paper's order.

`table` is an integer array of shape (n_rows, n_attributes). `decision` holds each row's class,
encoded from 0. A step that depends on another takes it as an argument.
"""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from seglib.methods.columns import Categories, encode_column
from seglib.methods.quantile_bins import compute_quantile_edges
from seglib.methods.readings import Reading
from seglib.methods.rough_sets.nodes import Node
from seglib.methods.rough_sets.row_hashes import count_conflicts, hash_rows
from seglib.methods.rules.conditions import Antecedent, Condition, ConditionEvaluator
from seglib.methods.rules.rule_list import Rule, find_first_match

# Maps the row indices of a node to a score for each attribute.
type AttributeScorer = Callable[[np.ndarray], np.ndarray]
# Maps a column name to the conditions on its raw values that define each of its levels.
type Levels = Mapping[str, list[Antecedent]]

# The paper's table has eight attributes of two levels, and is reduced before the tree is grown.
_STATED_SETTINGS = frozendict(n_attributes=8, n_bins=2, reduce_first=True)
READINGS = (
    Reading(
        "as worded",
        "duplicate rows are merged, as in table 3, "
        "and gain decides only where all significances are equal",
        _STATED_SETTINGS | {"merge": True, "any_tie": False},
    ),
    Reading(
        "counts kept",
        "duplicate rows are kept, and gain decides among the attributes that tie for first",
        _STATED_SETTINGS | {"merge": False, "any_tie": True},
        deviation="duplicate rows are kept, and gain breaks partial ties",
    ),
)


def build_levels(column: pd.Series, n_levels: int = 2) -> list[Antecedent]:
    """Return the conditions that define each of at most `n_levels` levels of a column.

    Numbers go in quantile bins. The most frequent categories get one level each, from the top, and
    all others share level 0. Missing values belong to level 0.
    """
    name = str(column.name)
    values = encode_column(column)
    if isinstance(values, Categories):
        counts = np.bincount(values.codes[values.codes >= 0])
        top_codes = np.argsort(-counts, kind="stable")[: n_levels - 1]
        categories = tuple(values.values[code] for code in top_codes[::-1])
        others = Condition(name, "not in", categories, column.hasnans)
        return [(others,), *((Condition(name, "in", (category,)),) for category in categories)]

    levels: list[Antecedent] = [()]
    for index, edge in enumerate(compute_quantile_edges(values, n_levels)):
        levels[-1] += (Condition(name, "<=", edge, column.hasnans and index == 0),)
        levels.append((Condition(name, ">", edge),))
    return levels


def encode_table(X: pd.DataFrame, levels: Levels) -> pd.DataFrame:
    """Return each row's level in each column of `levels`. A value that matches none gets 0."""
    evaluator = ConditionEvaluator(X)
    codes = {}
    for name, antecedents in levels.items():
        masks = [evaluator.compute_mask(*antecedent) for antecedent in antecedents]
        codes[name] = np.argmax(masks, axis=0)
    return pd.DataFrame(codes)


def select_attributes(table: pd.DataFrame, gains: np.ndarray, n_attributes: int) -> pd.DataFrame:
    """Keep the `n_attributes` columns with the greatest `gains`, in decreasing order of gain."""
    gain_by_name = pd.Series(gains, table.columns).round(12).sort_index()  # Names break ties.
    return table[gain_by_name.sort_values(ascending=False, kind="stable").index[:n_attributes]]


def group_indiscernible_rows(table: np.ndarray) -> np.ndarray:
    """Return each row's equivalence class, numbered from 0 in order of first appearance."""
    return pd.factorize(hash_rows(table))[0]


def compute_approximations(
    groups: np.ndarray, is_member: np.ndarray, precision: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the lower and upper approximations of the rows where `is_member`."""
    min_fraction = precision - 1e-12  # Tolerates rounding error.
    member_fraction = (np.bincount(groups, is_member) / np.bincount(groups))[groups]
    return member_fraction >= min_fraction, member_fraction > 1 - min_fraction


def find_positive_region(
    groups: np.ndarray, decision: np.ndarray, precision: float = 1
) -> np.ndarray:
    """Return a mask of the rows in whose group one decision has a fraction ≥ `precision`."""
    min_fraction = precision - 1e-12  # Tolerates rounding error.
    subgroups = pd.factorize(groups * (decision.max() + 1) + decision)[0]
    decision_fraction = np.bincount(subgroups)[subgroups] / np.bincount(groups)[groups]
    return np.bincount(groups, decision_fraction >= min_fraction)[groups] > 0


def compute_significance(
    table: np.ndarray, decision: np.ndarray, compute_dependency: Callable[..., float]
) -> np.ndarray:
    """Return, for each attribute, the decrease in dependency when it alone is removed."""
    dependency_without = [
        compute_dependency(np.delete(table, attribute, axis=1), decision)
        for attribute in range(table.shape[1])
    ]
    return compute_dependency(table, decision) - np.array(dependency_without)


def reduce_attributes(table: np.ndarray, decision: np.ndarray, core: list[int]) -> list[int]:
    """Find a reduct of a consistent table by forward selection and backward elimination.

    Starting from `core`, add the attribute that leaves the fewest conflicting pairs of rows until
    no conflict remains. Then remove each added attribute that has become redundant.
    """
    selected = list(core)
    while count_conflicts(table[:, selected], decision):
        candidates = ([*selected, i] for i in range(table.shape[1]) if i not in selected)
        selected = min(candidates, key=lambda subset: count_conflicts(table[:, subset], decision))

    for attribute in selected[len(core) :]:
        remaining = [i for i in selected if i != attribute]
        if not count_conflicts(table[:, remaining], decision):
            selected = remaining
    return sorted(selected)


def merge_duplicate_rows(
    table: pd.DataFrame, decision: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray]:
    """Keep the first of the rows that are equal in every attribute and in `decision`."""
    is_first = ~pd.DataFrame(np.c_[table, decision]).duplicated().to_numpy()
    return table[is_first], decision[is_first]


def compute_information_gain(table: np.ndarray, decision: np.ndarray) -> np.ndarray:
    """Return each attribute's mutual information with `decision`, in bits per row."""
    n_rows, n_attributes = table.shape
    n_levels = int(table.max()) + 1
    n_classes = int(decision.max()) + 1

    # One bincount fills the contingency tables of all attributes.
    shape = n_attributes, n_levels, n_classes
    flat_indices = (np.arange(n_attributes) * n_levels + table) * n_classes + decision[:, None]
    observed = np.bincount(flat_indices.ravel(), minlength=np.prod(shape)).reshape(shape)

    expected = observed.sum(axis=1, keepdims=True) * observed.sum(axis=2, keepdims=True) / n_rows
    return rel_entr(observed, expected).sum(axis=(1, 2)) / n_rows / np.log(2)


def choose_attribute(significances: np.ndarray, gains: np.ndarray, any_tie: bool = True) -> int:
    """Return the index of the most significant attribute.

    Ties go to the greater gain, and then to the lower index. Without `any_tie`, gain is used only
    if all significances are equal, which is the only case that the paper describes.
    """
    is_best = significances == significances.max()
    tie_breaker = gains if any_tie or is_best.all() else 0
    return int(np.where(is_best, tie_breaker, -1).argmax())


def grow_tree(
    table: pd.DataFrame,
    decision: np.ndarray,
    score_significance: AttributeScorer,
    score_gain: AttributeScorer,
    choose_attribute: Callable[..., int],
) -> Node:
    """Grow a multiway tree until each leaf is pure or constant in every attribute.

    `score_significance` and `score_gain` map a node's row indices to a score for each attribute.
    """
    values = table.to_numpy()
    root = Node(np.bincount(decision))
    stack = [(root, np.arange(len(table)))]
    while stack:
        node, rows = stack.pop()
        if max(node.counts) == len(rows):
            continue
        can_split = (values[rows] != values[rows[0]]).any(axis=0)
        if not can_split.any():
            continue

        # Rounding keeps floating-point error from breaking ties.
        node.significances = np.where(can_split, score_significance(rows).round(12), np.nan)
        node.gains = np.where(can_split, score_gain(rows).round(12), np.nan)
        choice = choose_attribute(node.significances[can_split], node.gains[can_split])
        attribute = np.flatnonzero(can_split)[choice]

        levels = values[rows, attribute]
        for level in np.unique(levels).tolist():
            child_rows = rows[levels == level]
            counts = np.bincount(decision[child_rows], minlength=len(root.counts))
            condition = Condition(table.columns[attribute], "in", (level,))
            stack.append((Node(counts, node, (condition,)), child_rows))
    return root


def decode_conditions(root: Node, levels: Levels) -> Node:
    """Replace the level on each branch with its conditions on raw values, in place."""
    for node in root.get_nodes()[1:]:
        name, _, (level,), _ = node.conditions[0]
        node.conditions = levels[name][level]
    return root


def extract_rules(root: Node) -> list[Rule]:
    """Return a rule for each leaf, followed by fallback rules from the deepest to the root.

    A fallback gives an internal node's prediction to the rows that match none of its branches.
    """
    fallback_nodes = [
        node
        for node in root.get_internal_nodes()
        if not node.parent or node.prediction != node.parent.prediction
    ]
    return [node.to_rule() for node in root.get_leaves() + fallback_nodes[::-1]]


def match_rules(rules: list[Rule], table: pd.DataFrame) -> np.ndarray:
    """Return, for each row of `table`, the prediction of the first rule that it matches."""
    rule_indices = find_first_match([rule.conditions for rule in rules], table)
    return np.array([rule.prediction for rule in rules])[rule_indices]
