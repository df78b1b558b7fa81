"""Sets of examples stored as bitsets, and the branch and bound search for the best clause.

A clause is a tuple of literals, which are signed bit numbers from 1: (2, -3) is A2 ∨ ¬A3.
"""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from seglib.methods.bitsets import pack_bits

type Clause = tuple[int, ...]


@dataclass
class SearchStats:
    """Machine-independent measures of time and memory. A state is a partial clause."""

    n_states: int = 0  # Evaluated in total.
    peak_states: int = 0  # Stored at one time.

    def record_step(self, n_evaluated: int, n_stored: int) -> None:
        """Update the search's cost counters: partial clauses evaluated, and the most in memory."""
        self.n_states += n_evaluated
        self.peak_states = max(self.peak_states, n_stored)


@dataclass(slots=True)
class Examples:
    """E⁺ or E⁻: a set of distinct codes, each weighted by its number of customers.

    `len` is the total weight. A bitset is an integer whose bit i stands for code i.
    """

    members: int  # The bitset of the codes in this set.
    false_sets: dict[int, int]  # For each literal, the bitset of the codes in which it is false.
    weight_planes: list[int]  # For each bit of the weights, the bitset of the codes that have it.
    count_by_literal: Callable[[int], np.ndarray]  # `count_accepted` of any bitset, memoized.

    @classmethod
    def from_codes(cls, codes: np.ndarray, weights: np.ndarray) -> Self:
        """Store distinct boolean rows, `codes`, as bitsets for the search of a Boolean rule.

        `weights` is the number of customers that each row represents.
        """
        n_codes, n_bits = codes.shape
        literals = [sign * bit for bit in range(1, n_bits + 1) for sign in (1, -1)]
        is_true = np.stack([codes.T, ~codes.T], axis=1).reshape(len(literals), n_codes)
        true_words = np.ascontiguousarray(pack_bits(is_true).T)
        n_planes = int(weights.max(initial=0)).bit_length()
        planes = pack_bits((weights >> np.arange(n_planes)[:, None]) & 1 > 0)

        # The largest sets cost most, and the search for each clause starts from the same ones.
        @lru_cache(maxsize=1024)
        def count_by_literal(members: int) -> np.ndarray:
            """For each binary feature and its negation, sum the weights of the matching rows.

            Only the distinct rows in the bitset `members` count. The order is A1, ¬A1, A2, ¬A2…
            """
            member_bytes = members.to_bytes(8 * len(true_words), "little")
            member_planes = planes & np.frombuffer(member_bytes, np.uint64)
            powers, words = member_planes.nonzero()
            accepted = true_words.take(words, axis=0) & member_planes[powers, words, None]
            return np.ldexp(1.0, powers) @ np.bitwise_count(accepted)

        false_sets = dict(zip(literals, _as_bitsets(pack_bits(~is_true)), strict=True))
        return cls((1 << n_codes) - 1, false_sets, _as_bitsets(planes), count_by_literal)

    def count_accepted(self) -> np.ndarray:
        """For each binary feature and its negation, count the rows in this set that satisfy it.

        The order is A1, ¬A1, A2, ¬A2… A distinct row counts with its weight.
        """
        return self.count_by_literal(self.members)

    def select_rejected(self, *clause: int) -> Examples:
        """Return the subset of rows that violate `clause`, an OR of binary features.

        Each argument is a feature number from 1, which is negative for a negation: -3 is ¬A3.
        """
        members = self.members
        for literal in clause:
            members &= self.false_sets[literal]
        return Examples(members, self.false_sets, self.weight_planes, self.count_by_literal)

    def __sub__(self, other: Examples) -> Examples:
        """Return the examples that are not in `other`."""
        members = self.members & ~other.members
        return Examples(members, self.false_sets, self.weight_planes, self.count_by_literal)

    def __len__(self) -> int:
        """Return the total weight (the number of customers), not the number of distinct rows."""
        total = 0
        for power, plane in enumerate(self.weight_planes):
            total += (self.members & plane).bit_count() << power
        return total

    def __bool__(self) -> bool:
        return self.members > 0


def _as_bitsets(words: np.ndarray) -> list[int]:
    """Convert each row of 64-bit words to one integer."""
    return [int.from_bytes(row.tobytes(), "little") for row in words]


def run_branch_and_bound(
    positives: Examples, negatives: Examples, stats: SearchStats, max_states: int
) -> Clause:
    """Find a clause (an OR of literals) true for all `positives` and the fewest `negatives`.

    The search is best first. It updates `stats`, and raises ValueError beyond `max_states` partial
    clauses.

    Each literal that accepts the first uncovered positive is a branch. Adding a literal never
    rejects more negatives, so a partial clause's count is an upper bound for its branches, and the
    first complete clause taken from the heap is optimal.
    """
    # An entry is (-bound, uncovered positive codes, clause, literals of earlier sibling branches).
    heap: list[tuple[int, int, Clause, Clause]] = [(0, 0, (), ())]
    best_count = 0  # The negatives rejected by the best complete clause so far.
    while stats.n_states <= max_states:
        _, _, clause, excluded = heapq.heappop(heap)
        uncovered = positives.select_rejected(*clause).members
        if not uncovered:
            return clause

        rejected = negatives.select_rejected(*clause)
        first_uncovered = uncovered & -uncovered  # The lowest set bit.
        branches = sorted(
            (-len(rejected.select_rejected(literal)), literal)
            for literal, false_set in positives.false_sets.items()
            if literal not in excluded and not first_uncovered & false_set
        )
        for negated_bound, literal in branches:
            if -negated_bound <= best_count:
                break
            n_uncovered = (uncovered & positives.false_sets[literal]).bit_count()
            heapq.heappush(heap, (negated_bound, n_uncovered, (*clause, literal), excluded))
            excluded += (literal,)
            if not n_uncovered:
                best_count = -negated_bound
        stats.record_step(len(branches), len(heap))

    raise ValueError(
        f"The exact search exceeded max_states={max_states:,}. "
        "Use method='ra1', or fewer rows or bits."
    )


def find_complete_ra1_clause(
    positives: Examples,
    negatives: Examples,
    stats: SearchStats,
    alpha: float,
    rng: np.random.Generator,
) -> Clause:
    """Build a clause (an OR of literals) that is true for all `positives` and not all `negatives`.

    A literal is a binary feature or its negation. Each is drawn at random from the top fraction
    `alpha`, ranked by uncovered positives ÷ negatives that satisfy it. Updates `stats`.

    Unlike the paper's greedy heuristic, RA1, this ranks only the literals that cover a new
    positive, rounds the number of candidates up, and redraws if the clause would reject nothing.
    """
    clause = []
    literals = list(positives.false_sets)
    neg = np.maximum(negatives.count_accepted(), 1)  # If NEG is 0, the score is POS.
    while positives:
        pos = positives.count_accepted()
        ranking = (-pos / neg).argsort(kind="stable")[: np.count_nonzero(pos)].tolist()
        stats.record_step(len(ranking), len(ranking))

        while True:
            rank = int(rng.random() * math.ceil(alpha * len(ranking)))
            literal = literals[ranking.pop(rank)]
            rejected = negatives.select_rejected(literal)
            if rejected:
                break

        clause.append(literal)
        positives = positives.select_rejected(literal)
        negatives = rejected
    return tuple(clause)
