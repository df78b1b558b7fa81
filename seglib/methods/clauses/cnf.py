"""Evaluate, format and compare rules in conjunctive normal form (CNF)."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from seglib.methods.bitsets import pack_bits, unpack_bits
from seglib.methods.clauses.clause_search import Clause
from seglib.methods.clauses.fragments import FragmentEncoder
from seglib.methods.clauses.published import MAX_TABLE_BITS, make_binary_codes

_WORD_SIZE = 64
_MIN_TABLE_BITS = 6  # 2⁶ codes fill one word, so no padding is counted.


def _find_rejected_rows(rule: Sequence[Clause], words: np.ndarray) -> np.ndarray:
    """Return the bit-packed mask of the rows for which `rule`, an AND of ORs, is false.

    `words` has shape (n_bits, n_words): each binary feature, packed 64 rows to a word.
    """
    rejected = np.zeros(words.shape[1], np.uint64)
    for clause in rule:
        false_masks = (
            ~words[literal - 1] if literal > 0 else words[-literal - 1] for literal in clause
        )
        rejected |= reduce(np.bitwise_and, false_masks, ~np.uint64(0))
    return rejected


def evaluate_rule(rule: Sequence[Clause], bits: np.ndarray) -> np.ndarray:
    """Return whether `rule`, an AND of ORs of binary features, is true for each row of `bits`."""
    return unpack_bits(~_find_rejected_rows(rule, pack_bits(bits.T)), len(bits))


def find_first_violation(rule: Sequence[Clause], bits: np.ndarray) -> np.ndarray:
    """Return the index of the first clause that each row of `bits` violates, or -1."""
    words = pack_bits(bits.T)
    first_violation = np.full(len(bits), -1)
    for index in reversed(range(len(rule))):
        rejected = unpack_bits(_find_rejected_rows([rule[index]], words), len(bits))
        first_violation[rejected] = index
    return first_violation


def _format_literals(literals: Sequence[int], names: Sequence[str], operator: str = " ∨ ") -> str:
    """Format signed 1-based indices into `names`, joined by `operator`: (2, -3) is "A2 ∨ ¬A3"."""
    return operator.join(
        names[literal - 1] if literal > 0 else f"¬{names[-literal - 1]}" for literal in literals
    )


def tabulate_clauses(
    rule: Sequence[Clause], names: Sequence[str], encoder: FragmentEncoder | None = None
) -> pd.DataFrame:
    """Tabulate `rule`, an AND of clauses (ORs of binary features), with one row per clause.

    The columns are the `clause` as text, an equivalent `implication`, and the count of `literals`.
    `names` are the binary features' names. With the `encoder` that produced those features,
    `rejects_when` gives the raw values that violate the clause.
    """
    records = []
    for clause in rule:
        disjunction = _format_literals(clause, names) or "false"
        antecedent = _format_literals([-literal for literal in clause[:-1]], names, " ∧ ") or "true"
        consequent = _format_literals(clause[-1:], names) or "false"
        rejected = encoder.describe_rejected_values(clause) if encoder else []
        condition = "; ".join(f"{column} in {values}" for column, _, values in rejected) or "always"
        records.append((disjunction, f"{antecedent} ⇒ {consequent}", len(clause), condition))

    table = pd.DataFrame(records, columns=["clause", "implication", "literals", "rejects_when"])
    return table if encoder else table.drop(columns="rejects_when")


class Similarity(NamedTuple):
    """The similarity of two rules' truth tables."""

    agreement: float  # The fraction of codes with the same prediction.
    chance: float  # The expected agreement of independent rules with the same rejection rates.
    jaccard: float  # The Jaccard index of the rejected codes.
    exact: bool  # False if the codes were sampled.


def compute_similarity(first: Sequence[Clause], second: Sequence[Clause]) -> Similarity:
    """Compare the truth tables of two Boolean rules, each an AND of ORs of binary features.

    Returns the fraction of inputs on which they agree, the agreement expected of independent rules,
    the Jaccard index of the inputs for which they are false, and whether these are exact. Above 20
    used features they are estimated from 2²⁰ random inputs with a fixed seed, with a standard error
    below 0.0005 in the agreement.
    """
    used_bits = sorted({abs(literal) for clause in (*first, *second) for literal in clause})
    renumbered = {
        sign * bit: sign * number for number, bit in enumerate(used_bits, 1) for sign in (1, -1)
    }
    words = _make_packed_codes(max(_MIN_TABLE_BITS, len(used_bits)))

    rejected = []
    for rule in (first, second):
        clauses = [tuple(renumbered[literal] for literal in clause) for clause in rule]
        rejected.append(_find_rejected_rows(clauses, words))

    rates = np.bitwise_count([*rejected, np.bitwise_and(*rejected)]).mean(axis=1) / _WORD_SIZE
    first_rate, second_rate, intersection = rates.tolist()
    union = first_rate + second_rate - intersection
    return Similarity(
        agreement=1 - union + intersection,
        chance=first_rate * second_rate + (1 - first_rate) * (1 - second_rate),
        jaccard=intersection / union if union else 1.0,
        exact=len(used_bits) <= MAX_TABLE_BITS,
    )


@lru_cache(maxsize=4)
def _make_packed_codes(n_bits: int) -> np.ndarray:
    """Return all patterns of `n_bits` bits or, above 20 bits, 2²⁰ random ones.

    The shape is (n_bits, n_words), with 64 patterns packed in each word.
    """
    if n_bits <= MAX_TABLE_BITS:
        return pack_bits(make_binary_codes(2**n_bits).T)

    shape = n_bits, 2**MAX_TABLE_BITS // _WORD_SIZE
    return np.random.default_rng(0).integers(2**_WORD_SIZE, size=shape, dtype=np.uint64)
