"""The `RoughSetTree` estimator."""

from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import count
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from seglib.methods.columns import as_categories, encode_column
from seglib.methods.constraints import (
    IntegerAboveOne,
    MajorityFraction,
    PositiveInteger,
    PositiveNumber,
)
from seglib.methods.quantile_bins import assign_bins, compute_quantile_edges, is_level_coded
from seglib.methods.readings import select_reading
from seglib.methods.rough_sets import published, reduct
from seglib.methods.rough_sets.binary_tree import grow_binary_tree
from seglib.methods.rough_sets.nodes import Node, prune_tree
from seglib.methods.rough_sets.reducts import compute_row_significance
from seglib.methods.rules.binning import bin_columns
from seglib.methods.rules.condition_model import MAX_REASONS
from seglib.methods.rules.conditions import Antecedent, Condition
from seglib.methods.rules.probabilities import calibrate_probabilities, find_decision_threshold
from seglib.methods.rules.rule_model import RuleModel

DEFAULT_PRUNED_BINS = 64
DEFAULT_PRUNED_PRECISION = 0.8
DEFAULT_MULTIWAY_BINS = 3


@dataclass(repr=False, eq=False)
class RoughSetTree(RuleModel):
    """A multiclass decision tree for numeric and categorical columns with missing values.

    Parameters
    ----------
    method : {"pruned", "significance", "id3"}
        "significance" splits as Wu and Zhang do. It has a branch for each value of the most
        significant column, until a node is pure or no column splits it. "id3" (Quinlan 1986) is
        the same on information gain alone. Both predict a leaf's majority class and, without
        `reading`, discretize numbers as `QuantileBins` does.

        "pruned" is robust to noise. It makes binary splits on information gain less the split's
        description length. Where no gain is significant it uses variable-precision significance,
        which detects interactions. It is pruned by log loss, and its probabilities are calibrated.
    reading : {"as worded", "counts kept"}, optional
        Preprocess as the ecommerce notebook does under this interpretation of the paper: two levels
        per column, the eight columns of greatest information gain and, for "significance", a
        reduct. "as worded" then merges duplicate rows, so that counts and probabilities refer to
        distinct rows. Not allowed with "pruned".
    max_leaves : int, optional
        Prune to the subtree of minimum log loss that has at most this many leaves.
    precision : float, optional
        The minimum fraction of one class in a group of the positive region. The default is 0.8
        for "pruned", and otherwise 1.
    n_bins : int, optional
        The number of bins for a numeric column. The default is 64 for "pruned", which chooses its
        thresholds among their edges, 2 with `reading`, and otherwise 3.
    miss_cost : float, optional
        The cost of a false negative relative to a false positive; 1 maximizes accuracy. By default
        the decision threshold maximizes F1.
    positive : label, optional
        The positive class of the pruned tree; by default 1 or True if the labels are 0/1, ±1 or
        boolean, and otherwise the rarer of two classes. With more classes there is no default, and
        each leaf predicts its majority class.
    units : dict, optional
        The unit to print for each column that has one.

    Attributes
    ----------
    rules_ : DataFrame
        A row per leaf.
    tree_ : Node
        The root. It is not part of `to_dict`.
    n_conditions_ : int
        The total number of conditions in the rules.
    classes_ : ndarray

    Notes
    -----
    A leaf whose probability is below 0.5 can predict the positive class, so `predict` is not always
    the argmax of `predict_proba`. A row whose missing value or category matches no branch of a node
    gets that node's prediction. JSON and SQL have these as fallback rules, numbered after the
    leaves. `node_table` and `split_table` need `tree_`. The `reasons` of `place` are the conditions
    on up to three columns whose splits raise the probability most.

    The pruned tree does not depend on the order of rows and columns, nor on class names: ties go to
    the column whose name sorts first. The multiway trees give ties to the earlier column.

    The pruned tree grows to about 100 leaves on a million noisy rows. Its two pruning constants
    were tuned on seven customer tables and several UCI tables, three of which are in the benchmark.

    Examples
    --------
    >>> X = pd.DataFrame({"margin": [5, 5, 40, 40] * 50, "cost": [2, 9] * 100})
    >>> print(RoughSetTree().fit(X, X.eval("margin > 20 and cost < 5").rename("valuable")))
    valuable
        cost ≤ 6
            margin ≤ 20 → False (rule 1: 50 customers, 1% chance of True)
            margin > 20 → True (rule 2: 50 customers, 96% chance of True)
        cost > 6 → False (rule 3: 100 customers, 1% chance of True)
    """

    method: Literal["pruned", "significance", "id3"] = "pruned"
    _: KW_ONLY
    reading: Literal["as worded", "counts kept"] | None = None
    max_leaves: PositiveInteger | None = None
    precision: MajorityFraction | None = None
    n_bins: IntegerAboveOne | None = None
    miss_cost: PositiveNumber | None = None
    positive: Hashable = None
    units: Mapping[str, str] | None = None

    _binary: ClassVar = False

    class State(RuleModel.State):
        outline: str = ""

    @classmethod
    def as_published(  # type: ignore[override]
        cls, reading: str | None = None, **parameters: Any
    ) -> Self:
        """Create Wu and Zhang's rough-set tree, with the ecommerce notebook's preprocessing.

        Unlike the notebook, it neither excludes leaking columns nor samples a large table. With
        `method="id3"` it is the notebook's baseline, which keeps duplicate rows and all attributes.

        Parameters
        ----------
        reading : {"as worded", "counts kept"}, optional
            The interpretation of the paper. The default is "as worded".
        **parameters
            Passed to the constructor.

        Examples
        --------
        >>> X = pd.DataFrame({"margin": [5, 5, 40, 40], "cost": [2, 9, 2, 9]})
        >>> RoughSetTree.as_published().fit(X, ["low", "low", "high", "low"]).columns_used
        ['cost', 'margin']
        """
        name = select_reading(published.READINGS, reading).name
        defaults: dict[str, Any] = {"method": "significance", "reading": name}
        return cls(**defaults | parameters)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the tree to `X` of shape (n_rows, n_columns) and the class labels `y`.

        An integer `sample_weight` counts as that many rows of evidence. Other weights are relative,
        and resample the rows.
        """
        frame, labels = self._prepare_fit(X, y, sample_weight)
        if self.method == "pruned":
            if self.reading:
                raise ValueError(
                    f"reading={self.reading!r} requires method='significance' or 'id3', "
                    "got method='pruned'."
                )
            columns = bin_columns(frame, labels, self.n_bins or DEFAULT_PRUNED_BINS)
            precision = self.precision or DEFAULT_PRUNED_PRECISION
            self._column_names = sorted(frame)
            self.tree_ = grow_binary_tree(columns, labels, precision)
            prune_tree(self.tree_, self.max_leaves)
            self._calibrate_nodes()
        else:
            self.tree_ = self._grow_multiway_tree(frame, labels)
            if self.max_leaves:
                prune_tree(self.tree_, self.max_leaves)

        self._set_rules(published.extract_rules(self.tree_))
        self._outline = self._format_outline()
        return self

    def rule_table(self, X: ArrayLike | None = None, y: ArrayLike | None = None) -> pd.DataFrame:
        """Tabulate each leaf's customer count, precision and lift, in training and on `X`, `y`.

        `X` and `y` are optional held-out data. A fallback rule, for the rows that match no branch
        of a node, is listed only if a held-out row reaches it.
        """
        table = super().rule_table(X, y)
        return table[table.filter(like="customers").any(axis=1)]

    def get_n_leaves(self) -> int:
        """Get the number of leaves, as scikit-learn's trees do."""
        return len(self.rules_)

    def node_table(self) -> pd.DataFrame:
        """Tabulate each node's parent, branch condition, split column, counts and prediction.

        Nodes are in preorder. The root is node 0, with parent -1. `rule` numbers the leaves from 1.
        """
        return self.tree_.tabulate_nodes(self.classes_, self.units)

    def split_table(self) -> pd.DataFrame:
        """Tabulate each candidate column's information gain and significance at each internal node.

        Significance is the fraction of rows that can no longer be classified without the column. It
        is missing at the nodes where it was not computed.
        """
        return self.tree_.tabulate_splits(self._column_names)

    def to_text(self) -> str:
        """Return the tree as indented text, or its rule list if a saved model lacks that text."""
        check_is_fitted(self)
        return self._outline or super().to_text()

    def _grow_multiway_tree(self, frame: pd.DataFrame, labels: np.ndarray) -> Node:
        """Discretize `frame`, grow a tree with one branch per value, and return its root.

        Splits maximize rough-set significance or, for "id3", information gain. The conditions refer
        to the original values of `frame`.
        """
        any_tie = True
        if self.reading:
            reading = select_reading(published.READINGS, self.reading, n_bins=self.n_bins)
            any_tie = reading.any_tie
            levels = {name: published.build_levels(frame[name], reading.n_bins) for name in frame}
            table = published.encode_table(frame, levels)
            gains = published.compute_information_gain(table.to_numpy(), labels)
            table = published.select_attributes(table, gains, reading.n_attributes)
            if self.method == "significance":
                table = table[reduct(table, labels) or table.columns]
                if reading.merge:
                    table, labels = published.merge_duplicate_rows(table, labels)
        else:
            codes = {}
            levels = {}
            for name, column in frame.items():
                codes[name], levels[name] = _encode_levels(
                    column, self.n_bins or DEFAULT_MULTIWAY_BINS
                )
                levels[name].append((Condition(name, "in", (), True),))  # Missing values.
            table = pd.DataFrame(codes, dtype=np.int32)
        self._column_names = list(table)
        values = table.to_numpy()

        if self.method == "id3":
            row_significance = np.zeros_like(values)
        else:
            row_significance = compute_row_significance(values, labels, self.precision or 1)
        root = published.grow_tree(
            table,
            labels,
            lambda rows: row_significance[rows].mean(axis=0),
            lambda rows: published.compute_information_gain(values[rows], labels[rows]),
            partial(published.choose_attribute, any_tie=any_tie),
        )
        return published.decode_conditions(root, levels)

    def _calibrate_nodes(self) -> None:
        """Smooth the leaves' class probabilities toward the prior, and set each node's prediction.

        A node predicts the positive class above the threshold that maximizes F1 or, given the false
        negative cost `miss_cost`, minimizes the cost. With neither `positive` nor `miss_cost` set,
        two classes of equal size have a threshold of 0.5. Without a positive class, predictions are
        unchanged.
        """
        leaves = self.tree_.get_leaves()
        counts = np.array([leaf.counts for leaf in leaves])
        depths = np.array([len(leaf.path) for leaf in leaves])
        probabilities = calibrate_probabilities(counts, depths)
        for leaf, leaf_probabilities in zip(leaves, probabilities, strict=True):
            leaf.probabilities = leaf_probabilities

        positive = self._positive_index
        if positive is None:
            return

        # Of two equally frequent classes neither is rarer, so neither is favored by default.
        is_symmetric = self.positive is None and len(set(self.tree_.counts)) == 1
        miss_cost = self.miss_cost or (1 if is_symmetric else None)
        threshold = find_decision_threshold(
            probabilities[:, positive], counts[:, positive], counts.sum(axis=1), miss_cost
        )
        for node in self.tree_.get_nodes():
            negative = next(label for label in node.class_ranking if label != positive)
            node.prediction = positive if node.probabilities[positive] > threshold else negative

    def _explain_rules(self) -> list[str]:
        """Return each rule's conditions as text, to be shown as the reason for a prediction.

        For a leaf, only the three columns that most raise the positive class's frequency along its
        path are included.
        """
        reasons = super()._explain_rules()
        for index, leaf in enumerate(self.tree_.get_leaves()):
            conditions = self.rule_list_.rules[index].conditions
            reasons[index] = "; ".join(
                self._format_antecedent(tuple(each for each in conditions if each.column == name))
                for name in leaf.list_raising_columns(self._positive_index or 0)[:MAX_REASONS]
            )
        return reasons

    def _format_outline(self) -> str:
        """Format the tree as indented text: a line per node, with the prediction at each leaf."""
        lines = []
        rule_numbers = count(1)
        for node in self.tree_.get_nodes():
            line = "    " * len(node.path) + (
                self._format_antecedent(node.conditions) or self.target_
            )
            if not node.children:
                label = node.prediction if self._positive_index is None else self._positive_index
                line += (
                    f" → {self.classes_[node.prediction]} "
                    f"(rule {next(rule_numbers)}: {node.n_rows:,} customers, "
                    f"{node.probabilities[label]:.0%} chance of {self.classes_[label]})"
                )
            lines.append(line)
        return "\n".join(lines)

    def _dump_state(self) -> dict[str, object]:
        """Return the fields to save as JSON, with the tree's indented text under "outline"."""
        return super()._dump_state() | {"outline": self._outline}

    def _load_state(self, state: State) -> None:
        """Restore the rules and the tree's text from a saved `state`. `tree_` is not restored."""
        super()._load_state(state)
        self._outline = state.outline


def _encode_levels(column: pd.Series, n_bins: int) -> tuple[np.ndarray, list[Antecedent]]:
    """Discretize `column`. Returns each row's bin index, and the conditions that define each bin.

    A continuous column gets up to `n_bins` quantile bins, and any other a bin per value. Missing
    values get the index after the last bin.
    """
    name = str(column.name)
    values = encode_column(column)
    if isinstance(values, np.ndarray) and not is_level_coded(values):
        edges = compute_quantile_edges(values, n_bins) or [0]
        antecedents: list[Antecedent] = [()]
        for edge in edges:
            antecedents[-1] += (Condition(name, "<=", edge),)
            antecedents.append((Condition(name, ">", edge),))
        return assign_bins(values, edges), antecedents

    codes, categories = as_categories(column)
    antecedents = [(Condition(name, "in", (category,)),) for category in categories]
    return codes % (len(categories) + 1), antecedents
