"""The nodes of a fitted decision tree, their conversion to rules and tables, and pruning."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from seglib.methods.rules.conditions import Antecedent, add_condition
from seglib.methods.rules.rule_list import Rule

# Costs in bits are compared to this many decimals, so that rounding error breaks no tie.
COST_DECIMALS = 7


class Node:
    """A node of a decision tree. The constructor appends it to the children of `parent`.

    Attributes
    ----------
    counts : list of int
        The number of training rows of each class.
    conditions : tuple of Condition
        The conditions on the branch from the parent.
    path : list of Node
        The nodes from the root, exclusive, to this one. Its length is the node's depth.
    class_ranking : list of int
        The classes by decreasing count, with ties in the parent's order.
    prediction : int
        The index of the predicted class.
    probabilities : ndarray of shape (n_classes,)
    loss : float
        The total log loss, in bits, if the node is a leaf.
    gains, significances : ndarray of shape (n_columns,)
        In an internal node, each column's information gain in bits per row, and its significance
        if that was computed. Both are NaN for a column that cannot split the node.
    split_penalty : float
        The decrease in `loss` that the node's split must achieve to survive pruning.
    """

    gains: np.ndarray
    significances: np.ndarray | None = None
    split_penalty = 0.0

    def __init__(
        self, counts: np.ndarray, parent: Node | None = None, conditions: Antecedent = ()
    ) -> None:
        """Create a node from its class `counts`, and append it to the children of `parent`.

        `conditions` are those on the branch from `parent`.
        """
        self.counts = counts.tolist()
        self.n_rows = sum(self.counts)
        self.probabilities = counts / self.n_rows
        self.loss = math.fsum(n * math.log2(self.n_rows / n) for n in self.counts if n)

        tie_order = parent.class_ranking if parent else range(len(counts))
        self.class_ranking: list[int] = sorted(tie_order, key=lambda label: -counts[label])
        self.prediction = self.class_ranking[0]

        self.parent = parent
        self.conditions = conditions
        self.path: list[Node] = [*parent.path, self] if parent else []
        self.children: list[Node] = []
        if parent:
            parent.children.append(self)

    @property
    def column(self) -> str | None:
        """The name of the split column, or None in a leaf."""
        return self.children[0].conditions[0].column if self.children else None

    def get_nodes(self) -> list[Node]:
        """Return the nodes of this subtree in depth-first preorder."""
        nodes = []
        stack = [self]
        while stack:
            node = stack.pop()
            nodes.append(node)
            stack += reversed(node.children)
        return nodes

    def get_leaves(self) -> list[Node]:
        """Return the leaves of this subtree in depth-first order, which is the rule order."""
        return [node for node in self.get_nodes() if not node.children]

    def get_internal_nodes(self) -> list[Node]:
        """Return the nodes of this subtree that have children, in depth-first preorder."""
        return [node for node in self.get_nodes() if node.children]

    def list_raising_columns(self, class_index: int) -> list[str]:
        """List the columns whose splits on the path raise a class's frequency, largest rise first.

        These are the positive feature contributions of Saabas's decomposition.
        """
        contributions = defaultdict[str, float](float)
        node = self
        while node.parent:
            parent = node.parent
            rise = (
                node.counts[class_index] / node.n_rows - parent.counts[class_index] / parent.n_rows
            )
            contributions[node.conditions[0].column] += rise
            node = parent
        ranked = sorted(contributions, key=contributions.__getitem__, reverse=True)
        return [name for name in ranked if contributions[name] > 0]

    def tabulate_nodes(
        self, classes: np.ndarray, units: Mapping[str, str] | None = None
    ) -> pd.DataFrame:
        """Tabulate each node's parent, branch condition, split column, counts and prediction.

        Nodes are in preorder. This node is number 0, with parent -1. `rule` numbers the leaves from
        1.
        """
        nodes = self.get_nodes()
        node_numbers: dict[Node | None, int] = {node: number for number, node in enumerate(nodes)}
        rule_numbers = {leaf: number for number, leaf in enumerate(self.get_leaves(), 1)}
        table = pd.DataFrame(
            {
                "node": node_numbers[node],
                "parent": node_numbers.get(node.parent, -1),
                "branch": " and ".join(condition.to_text(units) for condition in node.conditions),
                "depth": len(node.path),
                "column": node.column,
                "counts": node.counts,
                "customers": node.n_rows,
                "prediction": classes[node.prediction],
                "rule": rule_numbers.get(node),
            }
            for node in nodes
        )
        return table.astype({"rule": "Int64"})

    def tabulate_splits(self, column_names: Sequence[str]) -> pd.DataFrame:
        """Tabulate each candidate column's information gain and significance at each internal node.

        Significance is the fraction of rows that can no longer be classified without the column.
        """
        rows = []
        for number, node in enumerate(self.get_nodes()):
            if not node.children:
                continue
            for index, name in enumerate(column_names):
                significance = np.nan if node.significances is None else node.significances[index]
                rows.append((number, name, significance, node.gains[index], name == node.column))

        table = pd.DataFrame(rows, columns=["node", "column", "significance", "gain", "chosen"])
        return table.dropna(subset="gain")

    def to_rule(self) -> Rule:
        """Return the path from the root as an if-then rule, with each column's conditions merged.

        An internal node gives a fallback rule with zero counts, for rows that match no child.
        """
        merged: Antecedent = ()
        for node in self.path:
            for condition in node.conditions:
                merged = add_condition(merged, condition)

        # Within a column, the lower bound comes first.
        columns = [condition.column for condition in merged]
        antecedent = sorted(
            merged,
            key=lambda condition: (columns.index(condition.column), condition.operator != ">"),
        )
        is_fallback = bool(self.children)
        counts = [0] * len(self.counts) if is_fallback else self.counts
        return Rule(
            tuple(antecedent),
            self.prediction,
            tuple(counts),
            tuple(self.probabilities.tolist()),
            is_fallback,
        )


class _Subtree(NamedTuple):
    cost: float
    leaves: list[Node]


def prune_tree(root: Node, max_leaves: int | None = None) -> None:
    """Prune in place to the subtree of at most `max_leaves` leaves with the minimum cost.

    The cost is the log loss of the leaves plus the penalties of the splits. Dynamic programming
    keeps each node's best subtree or, with `max_leaves`, its best subtree of each size.
    """
    best_subtrees: dict[Node, list[_Subtree]] = {}
    for node in reversed(root.get_nodes()):
        subtrees = [_Subtree(node.split_penalty, [])] if node.children else []
        for child_subtrees in map(best_subtrees.pop, node.children):
            combined = [
                _Subtree(left.cost + right.cost, left.leaves + right.leaves)
                for left in subtrees
                for right in child_subtrees
            ]
            combined.sort(key=lambda subtree: -subtree.cost)  # The last of each size is kept.
            by_size = {len(subtree.leaves): subtree for subtree in combined}
            subtrees = [by_size[size] for size in by_size if size <= (max_leaves or math.inf)]

        subtrees.append(_Subtree(node.loss, [node]))
        subtrees.sort(key=lambda subtree: (round(subtree.cost, COST_DECIMALS), len(subtree.leaves)))
        best_subtrees[node] = subtrees if max_leaves else subtrees[:1]

    for leaf in best_subtrees[root][0].leaves:
        leaf.children = []
