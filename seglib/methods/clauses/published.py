"""The steps of Liang, Wang, Wang and Liu (2015), doi 10.3969/j.issn.1673-4785.201404050.

A clause is a tuple of literals, which are signed bit numbers from 1: (2, -3) is A2 ∨ ¬A3. A rule
is a list of clauses, read as their conjunction. E⁺ and E⁻ are the positive and negative examples.
"""

import math
from collections.abc import Callable

import numpy as np

from seglib.methods.clauses.clause_search import Clause, Examples, SearchStats, run_branch_and_bound
from seglib.methods.dbscan import dbscan
from seglib.methods.distinct import find_distinct_rows
from seglib.methods.readings import Reading

type ClauseFinder = Callable[[Examples, Examples], Clause | None]

MAX_TABLE_BITS = 20  # Limits a truth table to about a million rows.
N_RESTARTS = 2  # The text keeps the best rule of "several" runs.

# The paper's Eps, MinPts and α are lost. On the prepaid customers, Eps 0.001 gives its 13 bits.
_SETTINGS = frozendict(
    shared_codes="accept", fragments="dbscan", eps=0.001, min_points=10, alpha=0.1
)
_MAJORITY_DEVIATION = "a clause may reject non-churners whose code mostly belongs to churners"
READINGS = (
    Reading("as worded", "every non-churner is accepted, and Eps is 0.001", _SETTINGS),
    Reading("coarse", "every non-churner is accepted, and Eps is 0.01", _SETTINGS | {"eps": 0.01}),
    Reading(
        "majority",
        "a shared code goes to its majority class, and Eps is 0.01",
        _SETTINGS | {"shared_codes": "majority", "eps": 0.01},
        _MAJORITY_DEVIATION,
    ),
    Reading(
        "fine",
        "a shared code goes to its majority class, and Eps is 0.002",
        _SETTINGS | {"shared_codes": "majority", "eps": 0.002},
        _MAJORITY_DEVIATION,
    ),
)


def find_fragments(values: np.ndarray, eps: float, min_points: int) -> np.ndarray:
    """Min-max scale a feature and cluster it by DBSCAN. Returns fragment labels, -1 for noise.

    Examples
    --------
    >>> find_fragments(np.array([0, 1, 50, 99, 100]), eps=0.02, min_points=2).tolist()
    [0, 0, -1, 1, 1]
    """
    scaled = (values - values.min()) / (np.ptp(values) or 1)
    return dbscan(scaled, eps, min_points)


def make_binary_codes(n_fragments: int) -> np.ndarray:
    """Write each fragment's index as a row of ⌈log₂ n_fragments⌉ bits, most significant first.

    Examples
    --------
    >>> make_binary_codes(3).tolist()
    [[False, False], [False, True], [True, False]]
    """
    bit_values = 2 ** np.arange(math.ceil(math.log2(n_fragments)))[::-1]
    return np.arange(n_fragments)[:, None] & bit_values > 0


def split_examples(
    bits: np.ndarray, is_positive: np.ndarray, shared_codes: str
) -> tuple[Examples, Examples]:
    """Split the distinct rows of `bits` into E⁺ and E⁻.

    `shared_codes` assigns a code that occurs in both classes: to E⁺ ("accept"), to E⁻ ("reject"),
    or to its "majority" class.

    Examples
    --------
    >>> bits = np.array([[0], [1], [1], [1]])
    >>> is_positive = np.array([True, True, False, False])
    >>> [len(examples) for examples in split_examples(bits, is_positive, "majority")]
    [1, 2]
    """
    codes, inverse, counts = find_distinct_rows(bits > 0)
    n_positive = np.bincount(inverse[is_positive], minlength=len(codes))
    n_negative = counts - n_positive
    accepted = {
        "accept": n_positive > 0,
        "reject": n_negative == 0,
        "majority": n_positive >= n_negative,
    }[shared_codes]
    return (
        Examples.from_codes(codes[accepted], n_positive[accepted]),
        Examples.from_codes(codes[~accepted], n_negative[~accepted]),
    )


def learn_ocat_rule(
    positives: Examples, negatives: Examples, find_clause: ClauseFinder, max_failures: int = 20
) -> list[Clause]:
    """Add one clause at a time (OCAT), each accepting all of E⁺, until all of E⁻ is rejected.

    The rule is left incomplete if `find_clause` returns None or, which is not in the paper, after
    `max_failures` consecutive clauses that reject nothing.

    Examples
    --------
    >>> bits = np.array([[0, 0], [0, 1], [1, 1]])
    >>> examples = split_examples(bits, np.array([False, True, False]), "accept")
    >>> learn_ocat_rule(*examples, lambda *sets: find_exact_clause(*sets, SearchStats()))
    [(-1,), (2,)]
    """
    rule = []
    n_failures = 0
    while negatives and n_failures < max_failures:
        clause = find_clause(positives, negatives)
        if clause is None:
            break

        rejected = negatives.select_rejected(*clause)
        if rejected:
            rule.append(tuple(sorted(clause, key=abs)))
            negatives -= rejected
            n_failures = 0
        else:
            n_failures += 1
    return rule


def find_exact_clause(
    positives: Examples, negatives: Examples, stats: SearchStats, max_states: int = 1_000_000
) -> Clause:
    """Find the clause that accepts all of E⁺ and rejects the most of E⁻, with no redundant literal.

    Examples
    --------
    >>> examples = split_examples(np.array([[0, 0], [0, 1]]), np.array([True, False]), "accept")
    >>> find_exact_clause(*examples, SearchStats())
    (-2,)
    """
    clause = run_branch_and_bound(positives, negatives, stats, max_states)
    for literal in clause:
        shorter = tuple(other for other in clause if other != literal)
        if not positives.select_rejected(*shorter):
            clause = shorter
    return clause


def find_ra1_clause(
    positives: Examples,
    negatives: Examples,
    stats: SearchStats,
    alpha: float,
    rng: np.random.Generator,
) -> Clause | None:
    """Build a clause by the randomized heuristic RA1, or return None if no candidate is left.

    It draws literals from the top fraction `alpha` by POS ÷ NEG until all of E⁺ is accepted. POS
    and NEG count the uncovered positives and the negatives that a literal accepts.

    Examples
    --------
    >>> examples = split_examples(np.array([[0, 0], [1, 1]]), np.array([True, False]), "accept")
    >>> rng = np.random.default_rng(0)
    >>> [find_ra1_clause(*examples, SearchStats(), alpha, rng) for alpha in (0.25, 0.2)]
    [(-1,), None]
    """
    clause = []
    literals = list(positives.false_sets)
    unused = np.arange(len(literals))  # The paper's set A, as indices into `literals`.
    neg = np.maximum(negatives.count_accepted(), 1)  # If NEG is 0, the score is POS.
    while positives:
        scores = positives.count_accepted() / neg
        ranking = unused[(-scores[unused]).argsort(kind="stable")]
        stats.record_step(len(ranking), len(ranking))

        candidates = ranking[: int(alpha * len(ranking))]  # The paper's list L.
        if not len(candidates):
            return None
        index = candidates[int(rng.random() * len(candidates))]
        clause.append(literals[index])
        positives = positives.select_rejected(literals[index])
        unused = unused[unused != index]
    return tuple(clause)


def select_best_rule(rules: list[list[Clause]], negatives: Examples) -> list[Clause]:
    """Of the rules that reject the most of E⁻, return that with the fewest clauses, then literals.

    Examples
    --------
    >>> _, negatives = split_examples(np.array([[0, 0]]), np.array([False]), "accept")
    >>> select_best_rule([[], [(1,), (2,)], [(1, 2)]], negatives)
    [(1, 2)]
    """

    def compute_cost(rule: list[Clause]) -> tuple[int, int, int]:
        accepted = negatives
        for clause in rule:
            accepted -= accepted.select_rejected(*clause)
        return len(accepted), len(rule), sum(map(len, rule))

    return min(rules, key=compute_cost)


def list_maxterms(rule: list[Clause], n_bits: int) -> np.ndarray:
    """List the maxterms of the rule's principal CNF, which are the codes that it rejects.

    Each code is an integer whose most significant bit is A1.

    Examples
    --------
    >>> list_maxterms([(1, -2)], 3).tolist()
    [2, 3]
    """
    if n_bits > MAX_TABLE_BITS:
        raise ValueError(
            f"n_bits={n_bits} is too large for a truth table; the limit is {MAX_TABLE_BITS}."
        )

    rejected = np.zeros((2,) * n_bits, bool)
    for clause in rule:
        false_values = {abs(literal): int(literal < 0) for literal in clause}
        subcube = tuple(false_values.get(bit, slice(None)) for bit in range(1, n_bits + 1))
        rejected[subcube] = True
    return np.flatnonzero(rejected)
