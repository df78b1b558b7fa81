"""The compiled depth-first itemset search, for inputs that are too large for the NumPy search."""

from typing import Any

import numpy as np
from numba.extending import intrinsic

from seglib.methods.compiled import compile_kernel

_INITIAL_RESULT_WORDS = 2**23  # 64 MiB of address space. Pages are committed only when written.


def _emit_popcount(typing_context: Any, word: Any) -> Any:
    """Return the signature and the code generator for LLVM's population count instruction."""
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


_popcount: Any = intrinsic(_emit_popcount)


@compile_kernel()
def search_depth_first(
    words: np.ndarray,
    shifts: np.ndarray,
    n_rows: int,
    min_count: int,
    closed: bool,
    maximal: bool,
    max_itemsets: int,
    n_partitions: int,
    partition: int,
) -> tuple[np.ndarray, np.ndarray, int]:
    """Mine frequent itemsets depth first: all by Eclat or, if `closed`, the closed ones by LCM.

    `words[i]` is the bitset of the rows with item i. A bit in word w counts `2 ** shifts[w]` rows.
    `maximal` keeps only the itemsets that have no frequent superset.

    Returns the itemsets as bitsets of items, their support counts, and the number of itemsets
    visited. It stops when that exceeds `max_itemsets`. It searches only the root's branches whose
    index modulo `n_partitions` is `partition`.
    """
    n_items, n_words = words.shape
    itemset_width = (n_items + 63) // 64
    stack_size = n_items + 2

    # The stack has one row per depth. Row 1 is the empty itemset, and row 0 lists its candidates.
    itemsets = np.zeros((stack_size, itemset_width), np.uint64)
    # An itemset's cover (the rows that contain it) is sparse: non-zero words and their indices.
    cover_words = np.empty((stack_size, n_words), np.uint64)
    cover_indices = np.empty((stack_size, n_words), np.uint32)
    extensions = np.empty((stack_size, n_items), np.int32)
    extension_counts = np.empty((stack_size, n_items), np.int64)
    cover_length, n_extensions, cursor = np.zeros((3, stack_size), np.int64)
    cover_words[1] = ~np.uint64(0)
    cover_indices[1] = np.arange(n_words)
    cover_length[1] = n_words
    extensions[0] = np.arange(n_items)
    n_extensions[0] = n_items

    capacity = _INITIAL_RESULT_WORDS // itemset_width
    results = np.empty((capacity, itemset_width), np.uint64)
    result_counts = np.empty(capacity, np.int32)
    n_results = n_visited = 0
    depth = 1
    last_item = -1
    count = n_rows
    while True:
        # Count each candidate item within the cover, to find the closure and the extensions.
        parent = depth - 1
        n_frequent = 0
        is_canonical = True
        cursor[depth] = 0
        for candidate in range(0 if closed else cursor[parent], n_extensions[parent]):
            item = extensions[parent, candidate]
            if item == last_item:
                continue
            joint_count = 0
            for i in range(cover_length[depth]):
                word = cover_indices[depth, i]
                n_bits = np.int64(_popcount(cover_words[depth, i] & words[item, word]))
                joint_count += n_bits << (shifts[word] & 63)
            if min_count <= joint_count and (joint_count < count or not closed):
                extensions[depth, n_frequent] = item
                extension_counts[depth, n_frequent] = joint_count
                n_frequent += 1
                cursor[depth] += item < last_item
            elif joint_count == count and item < last_item:
                is_canonical = False  # Another branch reaches the same closed itemset.
                break
            elif joint_count == count:
                itemsets[depth, item >> 6] |= np.uint64(1) << np.uint64(item & 63)
        n_extensions[depth] = n_frequent if is_canonical else 0

        # Record the itemset. Only partition 0 records the closure of the root.
        is_visited = is_canonical and (depth > 1 or (partition == 0 and itemsets[depth].any()))
        n_visited += is_visited
        if is_visited and not (maximal and n_frequent):
            if n_results == len(results):
                results = np.concatenate((results, results))
                result_counts = np.concatenate((result_counts, result_counts))
            for word in range(itemset_width):
                results[n_results, word] = itemsets[depth, word]
            result_counts[n_results] = count
            n_results += 1

        # Backtrack to the deepest node that has an unvisited extension.
        while depth > 1 and cursor[depth] >= n_extensions[depth]:
            depth -= 1
        if depth == 1:
            cursor[1] += (partition - cursor[1]) % n_partitions
        if cursor[depth] >= n_extensions[depth] or n_visited > max_itemsets:
            return results[:n_results], result_counts[:n_results], n_visited

        # Descend. In Eclat the last extension has no candidates, so its cover is not needed.
        last_item = extensions[depth, cursor[depth]]
        count = extension_counts[depth, cursor[depth]]
        cursor[depth] += 1
        n_nonzero = 0
        if closed or cursor[depth] < n_extensions[depth]:
            for i in range(cover_length[depth]):
                intersection = cover_words[depth, i] & words[last_item, cover_indices[depth, i]]
                # An unsigned index avoids numba's check for negative indices.
                cover_words[depth + 1, np.uint64(n_nonzero)] = intersection
                cover_indices[depth + 1, np.uint64(n_nonzero)] = cover_indices[depth, i]
                n_nonzero += intersection != 0
        depth += 1
        cover_length[depth] = n_nonzero
        for word in range(itemset_width):
            itemsets[depth, word] = itemsets[depth - 1, word]
        itemsets[depth, last_item >> 6] |= np.uint64(1) << np.uint64(last_item & 63)
