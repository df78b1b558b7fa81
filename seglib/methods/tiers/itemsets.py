"""Frequent itemset mining on weighted bitsets: Eclat for all, LCM for closed and maximal ones."""

import sys
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from seglib.methods.bitsets import pack_bits, unpack_bits
from seglib.methods.distinct import find_distinct_rows
from seglib.methods.threads import map_in_threads, split_row_blocks
from seglib.methods.tiers.published import mine_biclusters
lazy from seglib.methods.tiers.itemsets_kernel import search_depth_first

_MAX_NUMPY_WORDS = 2**22  # Per search level. Beyond it, loading numba takes less time than NumPy.
_MAX_SERIAL_WORDS = 2**12  # Larger inputs are searched in parallel partitions.
_N_PARTITIONS = 8
_ALL_BITS = ~np.uint64(0)

type Itemsets = tuple[np.ndarray, np.ndarray]  # Each itemset's bitset of items, and support count.
type SearchResult = tuple[np.ndarray, np.ndarray, int]  # The same, and the number visited.


class ItemBitsets(NamedTuple):
    """A vertical database: for each item, a bitset of the distinct rows that contain it.

    `words` has shape (n_items, n_words). A bit in word w represents `2 ** shifts[w]` rows, so a
    distinct row has one bit for each 1 in the binary representation of its multiplicity.
    """

    words: np.ndarray
    shifts: np.ndarray

    @classmethod
    def from_codes(cls, codes: np.ndarray, attributes: np.ndarray, levels: np.ndarray) -> Self:
        """Build, for each item i, a bitset of the rows where `codes[attributes[i]] == levels[i]`.

        `codes` has shape (n_attributes, n_rows).
        """
        rows, _, multiplicities = find_distinct_rows(codes.T)
        bit_planes = []
        for shift in range(int(multiplicities.max()).bit_length()):
            plane_codes = rows.compress(multiplicities >> shift & 1, axis=0).T.copy()
            bit_planes.append(pack_bits(plane_codes[attributes] == levels[:, None]))
        widths = [plane.shape[1] for plane in bit_planes]
        return cls(np.hstack(bit_planes), np.arange(len(widths)).repeat(widths))

    def count_rows(self, bitsets: np.ndarray) -> np.ndarray:
        """Count the original rows in each bitset, by a weighted popcount over the last axis."""
        return np.einsum("...w,w->...", np.bitwise_count(bitsets), 1 << self.shifts)


def intersect_bitsets(item_bitsets: np.ndarray, item_masks: np.ndarray) -> np.ndarray:
    """For each row of `item_masks`, of shape (n_itemsets, n_items), AND its items' bitsets."""
    n_itemsets, n_items = item_masks.shape
    n_words = item_bitsets.shape[1]
    result = np.empty((n_itemsets, n_words), np.uint64)
    if n_items <= 5 or n_itemsets <= 16:  # Too small to gain from deduplication.
        result[:] = _ALL_BITS
        for bitset, has_item in zip(item_bitsets, item_masks.T, strict=True):
            result[has_item] &= bitset
        return result

    # Many itemsets agree on one half of the items, so intersect each distinct half only once.
    middle = n_items // 2
    left = find_distinct_rows(item_masks[:, :middle])
    right = find_distinct_rows(item_masks[:, middle:])
    left_bitsets = intersect_bitsets(item_bitsets[:middle], left.rows)
    right_bitsets = intersect_bitsets(item_bitsets[middle:], right.rows)
    for block in split_row_blocks(n_itemsets, 16 * n_words):
        np.bitwise_and(
            left_bitsets[left.inverse[block]], right_bitsets[right.inverse[block]], result[block]
        )
    return result


def mine_itemsets(
    items: ItemBitsets, n_rows: int, min_count: int, kind: str, max_itemsets: int
) -> Itemsets:
    """Find the non-empty frequent itemsets of `kind` "all", "closed" or "maximal", in any order.

    Return each itemset as a bitset of items, and its support count, at least `min_count`. Raise
    ValueError if the search visits over `max_itemsets`; for "maximal" it visits all closed ones.

    Every item must be frequent, and the search is fastest with the rarest items first.
    """
    result = _search_breadth_first(items, n_rows, min_count, kind, max_itemsets)
    if result is None:
        n_partitions = _N_PARTITIONS if items.words.size > _MAX_SERIAL_WORDS else 1
        search_partition = partial(
            search_depth_first,
            *items,
            n_rows,
            min_count,
            kind != "all",
            kind == "maximal",
            max_itemsets,
            n_partitions,
        )
        partitions = map_in_threads(search_partition, range(n_partitions))
    else:
        partitions = [result]

    itemsets, counts, n_visited = zip(*partitions, strict=True)
    if sum(n_visited) > max_itemsets:
        raise ValueError(
            f"The search exceeds the limit of {max_itemsets:,} itemsets (max_itemsets). Increase "
            'min_support, drop attributes, or use kind="closed" with engine="bitset".'
        )
    return np.concatenate(itemsets), np.concatenate(counts)


def _search_breadth_first(
    items: ItemBitsets, n_rows: int, min_count: int, kind: str, max_itemsets: int
) -> SearchResult | None:
    """Mine frequent itemsets breadth first with NumPy; None if the numba search would be faster.

    Return the itemsets as bitsets of items, their support counts, and the number visited.
    """
    is_kernel_loaded = "seglib.methods.tiers.itemsets_kernel" in sys.modules
    max_words = 0 if is_kernel_loaded else _MAX_NUMPY_WORDS
    n_items, n_words = items.words.shape
    item_indices = np.arange(n_items)

    # These arrays have one row per node of the current level. The root is the empty itemset.
    item_masks = np.zeros((1, n_items), bool)
    candidates = ~item_masks
    last_item = np.array([[-1]])
    covers = np.full((1, n_words), _ALL_BITS)
    counts = np.array([n_rows])

    result_itemsets = []
    result_counts = []
    n_visited = 0
    while len(counts) and n_visited <= max_itemsets:
        node, item = np.nonzero(candidates)
        if len(node) * (n_words + n_items) > max_words:
            return None
        joint_counts = np.zeros(item_masks.shape, np.int64)
        joint_counts[node, item] = items.count_rows(covers[node] & items.words[item])

        # LCM's prefix-preserving test: skip a node if its closure adds an item before `last_item`.
        in_closure = joint_counts == counts[:, None]
        if kind == "all":  # Eclat computes no closure.
            in_closure[:] = False
        is_canonical = ~(in_closure & (item_indices < last_item)).any(axis=1)
        item_masks |= in_closure
        is_extension = (joint_counts >= min_count) & ~in_closure & is_canonical[:, None]

        is_result = is_canonical & item_masks.any(axis=1)
        n_visited += int(is_result.sum())
        if kind == "maximal":
            is_result &= ~is_extension.any(axis=1)
        result_itemsets.append(pack_bits(item_masks[is_result]))
        result_counts.append(counts[is_result])

        node, item = np.nonzero(is_extension & (item_indices > last_item))
        covers = covers[node] & items.words[item]
        counts = joint_counts[node, item]
        last_item = item[:, None]
        item_masks = item_masks[node] | (item_indices == last_item)
        is_eligible = item_indices > last_item if kind == "all" else item_indices != last_item
        candidates = is_extension[node] & is_eligible
    return np.concatenate(result_itemsets), np.concatenate(result_counts), n_visited


def mine_with_mlxtend(
    row_bitsets: np.ndarray,
    algorithm: str,
    items: ItemBitsets,
    n_rows: int,
    min_count: int,
    kind: str,
    max_itemsets: int,
) -> Itemsets:
    """Mine the frequent itemsets of `kind` with mlxtend's "apriori" or "fpgrowth" `algorithm`.

    Return each itemset as a bitset of items, and its support count.

    `row_bitsets` holds each item's unweighted bitset over the original rows.
    """
    # mlxtend enumerates all itemsets without a limit, so enforce `max_itemsets` first.
    mine_itemsets(items, n_rows, min_count, "all", max_itemsets)
    indicators = pd.DataFrame(np.where(unpack_bits(row_bitsets, n_rows).T, 1, np.nan))
    biclusters = mine_biclusters(indicators, min_count, algorithm)
    item_masks = biclusters.notna().to_numpy()
    counts = biclusters.index.to_numpy()

    covers = intersect_bitsets(items.words, item_masks)
    joint_counts = [items.count_rows(covers & bitset) for bitset in items.words]
    max_superset_counts = np.where(item_masks.T, 0, joint_counts).max(axis=0)
    is_result = max_superset_counts < {"all": np.inf, "closed": counts, "maximal": min_count}[kind]
    return pack_bits(item_masks[is_result]), counts[is_result]
