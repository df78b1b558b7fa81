"""Biclusters of a discretized table: frequent (attribute, level) itemsets and their rows."""

import math
import warnings
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Integral
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BiclusterMixin

from seglib.methods.bitsets import pack_bits, unpack_bits
from seglib.methods.constraints import (
    PositiveInteger,
    PositiveNumber,
    UnitInterval,
    validate_arguments,
)
from seglib.methods.estimator import Estimator
from seglib.methods.inputs import get_feature_names, validate_fit_input, validate_predict_input
from seglib.methods.threads import split_row_blocks
from seglib.methods.tiers.itemsets import (
    ItemBitsets,
    intersect_bitsets,
    mine_itemsets,
    mine_with_mlxtend,
)

_MAX_ITEMS = 5_000  # The search's stack is quadratic in the number of frequent items.
_MAX_DIRECT_CODE = 100  # Non-negative integers below it are used as codes without factorizing.


@dataclass(repr=False, eq=False)
class FrequentBiclustering(BiclusterMixin, Estimator):
    """Find the groups of customers who have the same levels on a subset of the attributes.

    Every distinct number or string in a column is a level, and a missing value matches no level.
    A bicluster is a frequent itemset of (attribute, level) pairs, with the rows that contain it.
    Every engine numbers the biclusters identically, by decreasing size. Tables and row masks are
    computed on first access.

    Parameters
    ----------
    min_support : float or int
        The minimum fraction of the rows (a float up to 1.0), or the minimum number of rows.
    kind : {"closed", "all", "maximal"}
        A closed itemset has no superset with the same support, so there is one per group of
        customers. A maximal itemset has no frequent superset.
    engine : {"bitset", "apriori", "fpgrowth"}
        "bitset" counts weighted distinct rows, by Eclat (Zaki 2000) or, for closed and maximal
        itemsets, by LCM (Uno et al. 2004). The other two are the paper's algorithms, from mlxtend.
        They enumerate all itemsets, which are then filtered.
    max_itemsets : int
        `fit` raises ValueError if the search visits more itemsets than this.

    Attributes
    ----------
    n_biclusters_, min_count_ : int
        The number of biclusters, and `min_support` as a number of rows.
    best_support_ : float
        The support of the most frequent item, which is an upper bound for any bicluster. If there
        are no biclusters, a warning reports it.
    table_ : DataFrame
        One row per bicluster: its level on each attribute (missing if unconstrained), customers,
        support and lift. Lift is the support divided by the support in `population` or, without
        one, by the support expected if the attributes were independent.
    counts_ : ndarray
        The `customers` column, without building the table.
    rows_, columns_ : ndarray of bool
        Of shape (n_biclusters, n_samples) and (n_biclusters, n_features).
    packed_rows_ : ndarray
        `np.packbits(rows_, axis=1, bitorder="little")`, computed in an eighth of the memory.

    Notes
    -----
    At most 5,000 (attribute, level) pairs may be frequent. `as_published()` mines all itemsets by
    Apriori.

    Examples
    --------
    >>> model = FrequentBiclustering(0.5).fit(pd.DataFrame({"A": [1, 1, 1, 2], "B": [2, 2, 1, 1]}))
    >>> model.table_.customers.tolist(), model.get_indices(1)[0].tolist()
    ([3, 2, 2], [0, 1])
    """

    min_support: PositiveNumber = 0.05
    kind: Literal["closed", "all", "maximal"] = "closed"
    engine: Literal["bitset", "apriori", "fpgrowth"] = "bitset"
    _: KW_ONLY
    max_itemsets: PositiveInteger = 5_000_000

    _input_tags: ClassVar = ("allow_nan", "categorical", "string")
    _published_parameters: ClassVar = {"kind": "all", "engine": "apriori"}

    def fit(self, X: ArrayLike, y: object = None, *, population: ArrayLike | None = None) -> Self:
        """Mine the frequent itemsets of (column, value) pairs. Each with its rows is a bicluster.

        `X` must be discretized. By default only closed itemsets are kept, and a warning is emitted
        if there are none. If `X` is one segment, pass the rows of all customers as `population`,
        the baseline for lift.
        """
        frame = validate_fit_input(self, X)
        self._n_rows = len(frame)
        self.min_count_ = _resolve_min_count(self.min_support, len(frame))
        codes, self._levels = zip(*(_factorize_column(frame[name]) for name in frame), strict=True)
        self._codes = np.array(codes)

        level_counts = [
            np.bincount(codes[attribute])[: len(levels)]
            for attribute, levels in enumerate(self._levels)
        ]
        self.best_support_ = np.concatenate(level_counts).max(initial=0) / len(frame)
        n_frequent = [np.count_nonzero(counts >= self.min_count_) for counts in level_counts]
        if sum(n_frequent) > _MAX_ITEMS:
            raise ValueError(
                f"At most {_MAX_ITEMS:,} levels can be frequent, but column "
                f"{frame.columns[np.argmax(n_frequent)]!r} has {max(n_frequent):,} of "
                f"{sum(n_frequent):,}. Discretize it, or increase min_support."
            )

        # An item is a frequent level of one attribute. The search is fastest with the rarest first.
        items = sorted(
            (counts[code], attribute, code)
            for attribute, counts in enumerate(level_counts)
            for code in np.flatnonzero(counts >= self.min_count_)
        )
        item_counts, self._item_attributes, item_codes = np.array(items, int).reshape(-1, 3).T
        self._item_codes = item_codes.astype(self._codes.dtype)
        self._item_supports = item_counts / len(frame)
        self._items = ItemBitsets.from_codes(self._codes, self._item_attributes, self._item_codes)
        self._population = None if population is None else self._encode_population(population)

        arguments = (self._items, len(frame), self.min_count_, self.kind, int(self.max_itemsets))
        if self.engine == "bitset" or not items:
            self._itemsets, self._counts = mine_itemsets(*arguments)
        else:
            self._itemsets, self._counts = mine_with_mlxtend(
                self._row_bitsets_, self.engine, *arguments
            )
        self.n_biclusters_ = len(self._counts)
        if not items:
            warnings.warn(
                f"No level is shared by {self.min_count_:,} customers. "
                f"The highest support is {self.best_support_:.4g}.",
                stacklevel=2,
            )
        return self

    @cached_property
    def table_(self) -> pd.DataFrame:
        """One row per bicluster: its value in each column, customer count, support and lift."""
        return self._build_table(np.arange(self.n_biclusters_))

    @property
    def counts_(self) -> np.ndarray:
        """The number of customers in each bicluster, in decreasing order."""
        return np.sort(self._counts)[::-1]

    @cached_property
    def rows_(self) -> np.ndarray:
        """The row membership mask, of shape (n_biclusters, n_samples)."""
        return unpack_bits(self.packed_rows_, self._n_rows)

    @property
    def packed_rows_(self) -> np.ndarray:
        """The row membership mask of each bicluster, packed into bytes, lowest bit first."""
        covers = intersect_bitsets(self._row_bitsets_, self._unpack_itemsets(slice(None)))
        return covers.view(np.uint8)[:, : math.ceil(self._n_rows / 8)]

    @property
    def columns_(self) -> np.ndarray:
        """The column membership mask, of shape (n_biclusters, n_features)."""
        return self._decode_itemsets(slice(None)).T >= 0

    def get_indices(self, i: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the row indices and the column indices of bicluster `i`."""
        item_mask = self._unpack_itemsets(i)
        cover = np.bitwise_and.reduce(self._row_bitsets_[item_mask])
        rows = np.flatnonzero(unpack_bits(cover, self._n_rows))
        return rows, np.sort(self._item_attributes[item_mask])

    @validate_arguments
    def top(self, n: int = 10, max_overlap: UnitInterval = 0.5) -> pd.DataFrame:
        """Return a table of up to `n` biclusters with high support, high lift and little overlap.

        The selection is greedy, by decreasing support × log(lift). It skips a bicluster if the
        Jaccard index of its customers with those of a selected one exceeds `max_overlap`.
        """
        counts = self.counts_
        scores = np.round(counts * np.log(np.nan_to_num(self._lifts_, nan=self._n_rows)), 6)
        ranking = np.argsort(-scores, kind="stable")
        selected: dict[int, np.ndarray] = {}  # Maps a bicluster's index to its cover.

        def has_overlap(index: int, cover: np.ndarray) -> bool:
            """Return whether a bicluster's Jaccard index with a selected one exceeds `max_overlap`.

            `index` is the bicluster's number, and `cover` is the bitset of its rows.
            """
            for other, other_cover in selected.items():
                n_shared = self._items.count_rows(cover & other_cover)
                if n_shared > max_overlap * (counts[index] + counts[other] - n_shared):
                    return True
            return False

        for block in split_row_blocks(len(ranking), 4 * len(self._items.shifts)):
            if len(selected) >= n:
                break
            covers = intersect_bitsets(self._items.words, self._unpack_itemsets(ranking[block]))
            for index, cover in zip(ranking[block], covers, strict=True):
                if len(selected) < n and not has_overlap(index, cover):
                    selected[index] = cover
        return self._build_table(np.array(list(selected), np.int64))

    # The cached properties end in "_" so that the next `fit` deletes them.
    @cached_property
    def _order_(self) -> np.ndarray:
        """The permutation that sorts itemsets by decreasing count and length, then by items."""
        lengths = np.bitwise_count(self._itemsets).sum(axis=1, dtype=np.int32)
        return np.lexsort((*self._itemsets.T, -lengths, -self._counts))

    @cached_property
    def _row_bitsets_(self) -> np.ndarray:
        """For each item, a (column, value) pair, the bitset of the training rows that have it."""
        return pack_bits(self._codes[self._item_attributes] == self._item_codes[:, None])

    @cached_property
    def _lifts_(self) -> np.ndarray:
        """Each bicluster's lift: its support ÷ its support in the population, or NaN if that is 0.

        Without a population, the baseline is the support expected of independent columns.
        """
        if self._population:
            items, population_size = self._population
            expected = np.empty(self.n_biclusters_)
            for block in split_row_blocks(self.n_biclusters_, 4 * len(items.shifts)):
                covers = intersect_bitsets(items.words, self._unpack_itemsets(block))
                expected[block] = items.count_rows(covers) / population_size
        else:
            item_masks = self._unpack_itemsets(slice(None))
            supports = np.broadcast_to(self._item_supports, item_masks.shape)
            expected = supports.prod(axis=1, where=item_masks)
        return self.counts_ / self._n_rows / np.where(expected > 0, expected, np.nan)

    def _encode_population(self, population: ArrayLike) -> tuple[ItemBitsets, int]:
        """Return a bitset of the `population` rows with each fitted item, and the row count.

        An item is a frequent (column, value) pair. The population is the baseline for lift.
        """
        frame = validate_predict_input(self, population)
        if frame.empty:
            raise ValueError("population must have at least one row, but has none.")

        fitted_codes = []
        for name, fitted_levels in zip(frame, self._levels, strict=True):
            codes, levels = _factorize_column(frame[name])
            mapping = fitted_levels.astype(object).get_indexer(levels.astype(object))
            fitted_codes.append(np.append(mapping, -1)[codes])  # Missing values map to -1.
        items = ItemBitsets.from_codes(
            np.array(fitted_codes), self._item_attributes, self._item_codes
        )
        return items, len(frame)

    def _unpack_itemsets(self, indices: int | slice | np.ndarray) -> np.ndarray:
        """Return which items, (column, value) pairs, define each of the biclusters at `indices`.

        The boolean mask has shape (n_indices, n_items).
        """
        return unpack_bits(self._itemsets[self._order_[indices]], len(self._item_codes))

    def _decode_itemsets(self, indices: slice | np.ndarray) -> np.ndarray:
        """Return the category code that each bicluster at `indices` requires in each column.

        The result has shape (n_features, n_indices), with -1 where a column is unconstrained.
        """
        item_masks = self._unpack_itemsets(indices)
        codes = np.full((len(self._levels), len(item_masks)), -1, np.int32)
        for attribute, code, has_item in zip(
            self._item_attributes, self._item_codes, item_masks.T, strict=True
        ):
            codes[attribute, has_item] = code
        return codes

    def _build_table(self, indices: np.ndarray) -> pd.DataFrame:
        """Tabulate the biclusters at `indices`: column values, customer count, support and lift."""
        counts = self.counts_[indices].astype(np.int64)
        measures = {
            "customers": counts,
            "support": counts / self._n_rows,
            "lift": self._lifts_[indices],
        }
        columns = {}
        for name, levels, codes in zip(
            get_feature_names(self), self._levels, self._decode_itemsets(indices), strict=True
        ):
            header = f"{name} (level)" if name in measures else name
            columns[header] = levels.to_series().convert_dtypes().array.take(codes, allow_fill=True)
        return pd.DataFrame(columns | measures, pd.Index(indices, name="bicluster"), copy=False)


def _resolve_min_count(min_support: float, n_rows: int) -> int:
    """Convert `min_support` to a row count. A float up to 1.0 is a fraction, rounded up."""
    if min_support <= 1 and not isinstance(min_support, Integral):
        # Round first, because 0.28 * 25 is slightly above 7 in floating point.
        return max(1, math.ceil(round(min_support * n_rows, 7)))
    if min_support % 1:
        raise ValueError(
            f"min_support must be a fraction up to 1.0 or an integer count, got {min_support!r}."
        )
    return int(min_support)


def _factorize_column(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Return integer codes and the sorted values that they index. Missing is one past the last."""
    if column.dtype == np.int64:
        values = column.to_numpy().copy()  # Contiguous, for the passes below.
        if values.view(np.uint64).max() < _MAX_DIRECT_CODE:  # Negative values wrap around.
            return values.astype(np.uint8), pd.RangeIndex(values.max() + 1)
    try:
        codes, levels = pd.factorize(column, sort=True)
    except TypeError:  # Unhashable values, such as lists, are compared as strings.
        codes, levels = pd.factorize(column.map(str, na_action="ignore"), sort=True)
    return (codes % (len(levels) + 1)).astype(np.min_scalar_type(len(levels))), levels
