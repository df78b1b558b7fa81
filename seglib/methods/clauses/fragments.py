"""Discretize each column into fragments (bins), and encode each fragment's index in binary."""

import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from seglib.methods.clauses.published import find_fragments, make_binary_codes
from seglib.methods.columns import as_categories, as_finite_floats, is_categorical
from seglib.methods.constraints import IntegerAboveOne, PositiveInteger, PositiveNumber
from seglib.methods.estimator import Encoder
from seglib.methods.inputs import validate_fit_input, validate_predict_input
from seglib.methods.quantile_bins import compute_quantile_edges, find_round_number

_TABLE_COLUMNS = ["column", "fragment", "values", "low", "high", "code", "rows", "noise"]
# Matches the edge that two adjacent intervals share, such as ", 2) or [2" in "[1, 2) or [2, 3)".
_SHARED_EDGE = re.compile(r", (\S+)\) or \[\1(?=, )")
_EDGE_TOLERANCE_DIVISOR = 100  # Rounding moves an edge by at most 1% of the gap between clusters.


class Fragments(NamedTuple):
    """One column's fragments: half-open intervals or categories, then "(other)", then "(blank)"."""

    edges: list[float]  # Empty for a categorical column.
    names: list[str]
    has_missing: bool
    other_index: int | None = None  # The fragment of infrequent and unknown categories.
    mode_index: int = 0  # The most frequent fragment, for values that have no other.

    def assign_indices(self, column: pd.Series) -> np.ndarray:
        """Return the index of each value's bin, which is a left-closed interval or a category.

        An unknown category gets the "(other)" bin, and a missing value the bin for missing values.
        If that bin does not exist, they get the most frequent bin.
        """
        if self.edges:
            indices = np.searchsorted(self.edges, as_finite_floats(column), "right") - 1
        else:
            codes, categories = as_categories(column, str)
            names = self.names[:-1] if self.has_missing else self.names
            index_by_name = {name: index for index, name in enumerate(names)}
            default = self.mode_index if self.other_index is None else self.other_index
            lookup = [index_by_name.get(str(category), default) for category in categories]
            indices = np.array([*lookup, 0])[codes]  # The code of a missing value is -1.

        missing_index = len(self.names) - 1 if self.has_missing else self.mode_index
        return np.where(column.isna(), missing_index, indices)


@dataclass(repr=False, eq=False)
class FragmentEncoder(Encoder):
    """Discretize each column into fragments, and encode it in ⌈log₂ fragments⌉ bits.

    The code is the fragment's index, most significant bit first. An interval includes its lower
    edge, and the outer two are unbounded. Missing values get their own fragment. A categorical
    column gets one fragment for each frequent category and one for the rest.

    Parameters
    ----------
    method
        "quantile" gives fragments of about equal counts. "dbscan" clusters the min-max scaled
        values and assigns noise to the nearest cluster. A callable replaces DBSCAN: it takes a
        column's sorted values and returns their cluster labels, with -1 for noise.
    n_fragments
        The maximum number of fragments per column, including that of missing values. With
        "dbscan" it limits only categorical columns.
    eps, min_samples
        The parameters of DBSCAN, on the 0–1 scale.
    code
        A callable that takes the number of fragments and returns a row of bits for each.

    Attributes
    ----------
    table_
        One row per fragment: `column`, `fragment` (from 1), `values` (text), `low`, `high`,
        `code`, `rows` (a count) and `noise` (the count of those rows that are DBSCAN noise).
    bits_
        One row per output bit: `bit` (A1, A2…), `column` and `place` (its place value: 4, 2, 1).
    fragments_
        The `Fragments` of each column, by name.

    Notes
    -----
    In `transform`, a missing value or a category that has no fragment maps to the most frequent
    fragment. Dates and infinite values raise a ValueError.

    Examples
    --------
    >>> FragmentEncoder(n_fragments=4).fit_transform([[1], [2], [3], [4]]).tolist()
    [[0, 0], [0, 1], [1, 0], [1, 1]]

    References
    ----------
    Liang, Wang, Wang and Liu (2015), doi 10.3969/j.issn.1673-4785.201404050. The text gives no Eps
    or MinPts. Here edges are rounded as far as no training row changes fragment, and a column of
    only noise is one fragment. A column with one fragment has no bits; if that applies to all
    columns, the first keeps one bit that is always 0.
    """

    method: Literal["quantile", "dbscan"] | Callable[[np.ndarray], np.ndarray] = "quantile"
    _: KW_ONLY
    n_fragments: IntegerAboveOne = 8
    eps: PositiveNumber = 0.01
    min_samples: PositiveInteger = 10
    code: Callable[[int], np.ndarray] = make_binary_codes

    _input_tags: ClassVar = ("allow_nan", "string")
    _published_parameters: ClassVar = {"method": "dbscan"}

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn each column's fragments (bins), and the binary code of each fragment."""
        frame = validate_fit_input(self, X)
        self.fragments_: dict[str, Fragments] = {}
        self._codes: dict[str, np.ndarray] = {}
        records = []
        bits = []
        for name, column in frame.items():
            fragments, noise = self._discretize_column(column)
            counts = np.bincount(fragments.assign_indices(column), minlength=len(fragments.names))
            codes = self.code(len(counts)).astype(np.uint8)
            self.fragments_[name] = fragments._replace(mode_index=int(counts.argmax()))
            self._codes[name] = codes
            bits += [(name, 2**power) for power in reversed(range(codes.shape[1]))]

            intervals = pairwise(fragments.edges)
            for i, label in enumerate(fragments.names):
                low, high = next(intervals, (np.nan, np.nan))
                code = "".join(map(str, codes[i]))
                n_noise = ((low <= noise) & (noise < high)).sum()
                records.append((name, i + 1, label, low, high, code, counts[i], n_noise))

        bits = bits or [(frame.columns[0], 1)]
        named_bits = [(f"A{number}", *bit) for number, bit in enumerate(bits, 1)]
        self.bits_ = pd.DataFrame(named_bits, columns=["bit", "column", "place"])
        self.table_ = pd.DataFrame(records, columns=_TABLE_COLUMNS)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Replace each value by its bin's binary code. Returns 0/1 of shape (n_rows, n_bits)."""
        frame = validate_predict_input(self, X)
        bits = np.hstack(
            [
                self._codes[name][fragments.assign_indices(frame[name])]
                for name, fragments in self.fragments_.items()
            ]
        )
        return bits if bits.shape[1] else np.zeros((len(bits), 1), np.uint8)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of the binary output columns: A1, A2, and so on."""
        check_is_fitted(self)
        _check_feature_names_in(self, input_features)
        return self.bits_["bit"].to_numpy(dtype=object)

    def describe_rejected_values(self, clause: tuple[int, ...]) -> list[tuple[str, str, str]]:
        """Describe the raw values that violate `clause`, an OR of signed 1-based bit numbers.

        Returns (column name, bin numbers, intervals or categories) as text, for each column that
        the clause uses.
        """
        bit_columns = self.bits_["column"].tolist()
        literals_by_column: dict[str, list[int]] = {}
        for literal in clause:
            literals_by_column.setdefault(bit_columns[abs(literal) - 1], []).append(literal)

        records = []
        for name, literals in literals_by_column.items():
            offsets = np.abs(literals) - 1 - bit_columns.index(name)
            is_false = self._codes[name][:, offsets] == np.less(literals, 0)
            rejected = np.flatnonzero(is_false.all(axis=1))
            values = " or ".join(self.fragments_[name].names[i] for i in rejected)
            records.append((name, ", ".join(map(str, rejected + 1)), _SHARED_EDGE.sub("", values)))
        return records

    def _discretize_column(self, column: pd.Series) -> tuple[Fragments, np.ndarray]:
        """Fit the bins of `column`, and return them with the values that clustering labeled noise.

        Numbers get quantile bins or, with another `method`, one bin per cluster. Categories get a
        bin each, and the rarest are pooled to fit `n_fragments`. Missing values get their own bin.
        """
        missing_names = ["(blank)"] if column.hasnans else []
        max_fragments = self.n_fragments - len(missing_names)
        noise = np.empty(0)

        if is_categorical(column) or not column.count():
            codes, categories = as_categories(column, str)
            by_frequency = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")
            names = [str(categories[i]) for i in by_frequency]
            other_index = None
            if len(names) > max_fragments:
                other_index = max_fragments - 1
                names[other_index:] = ["(other)"]
            return Fragments([], names + missing_names, column.hasnans, other_index), noise

        values = np.sort(as_finite_floats(column))[: column.count()]
        if self.method == "quantile":
            # Negation turns right-closed bins into left-closed ones.
            edges = [-edge for edge in reversed(compute_quantile_edges(-values, max_fragments))]
        else:
            labels = (
                self.method(values)
                if callable(self.method)
                else find_fragments(values, self.eps, self.min_samples)
            )
            edges = _compute_cluster_edges(values, labels)
            noise = values[labels < 0]

        edges = [-np.inf, *edges, np.inf]
        names = [
            f"[{low}, {high})".replace("[-inf", "(-∞").replace("inf", "∞")
            for low, high in pairwise(edges)
        ]
        return Fragments(edges, names + missing_names, column.hasnans), noise


def _compute_cluster_edges(values: np.ndarray, labels: np.ndarray) -> list[float]:
    """Compute a rounded midpoint between each two adjacent clusters of the sorted `values`.

    As bin edges, the midpoints assign each noise value (label -1) to the nearest cluster.
    """
    clustered = values[labels >= 0]
    edges = []
    for index in np.flatnonzero(np.diff(labels[labels >= 0])):
        low, high = clustered[index : index + 2]
        midpoint = max(low / 2 + high / 2, np.nextafter(low, high))
        tolerance = (high - low) / _EDGE_TOLERANCE_DIVISOR

        # Rounding must not move the edge across a value.
        next_index = np.searchsorted(values, midpoint)
        min_edge = max(values[next_index - 1], midpoint - tolerance)
        max_edge = min(values[next_index], midpoint + tolerance)
        edges.append(-find_round_number(-float(max_edge), -float(min_edge)))
    return edges
