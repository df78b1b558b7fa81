"""Simulated annealing with local search for a short set of rules."""

import math
from collections.abc import Iterator
from functools import cache, lru_cache, reduce
from operator import and_, or_
from typing import Any

import numpy as np

from seglib.methods.bitsets import pack_bits
from seglib.methods.rules.candidates import (
    Candidates,
    Conjunction,
    count_conditions,
    make_conjunction,
    remove_at,
)
from seglib.methods.rules.probabilities import compute_information_gain

type Rules = tuple[Conjunction, ...]  # A disjunction: a row is positive if any rule covers it

# The search constants were tuned (see `RuleSetClassifier`). The penalty and the temperature
# are in units of √loss, the scale of the sampling noise of an error count.
CONDITION_PENALTY = 0.15
INITIAL_TEMPERATURE = 0.3
MIN_GAIN_FRACTION = 0.6  # Information gain that a rule needs, relative to its description length
MAX_RULE_LENGTH = 8
DROP_PROBABILITY = 0.5
COVERAGE_EXPONENT_RANGE = 0.2, 1
MAX_CACHED_COUNTS = 2**21  # Bounds the cache of per-condition counts at 32 MB
WORD_BITS = 64


class RuleSearch:
    """Scores and improves rules on at most `n_rows` of each class, weighted to the class sizes.

    The loss is `miss_cost` × false negatives + false positives, or 1 − F1 without `miss_cost`.
    A set of rows is an integer bitset: the positives, then from the next word the negatives.
    """

    def __init__(
        self, candidates: Candidates, max_conditions: int, miss_cost: float | None, n_rows: int
    ) -> None:
        """Evaluate every candidate condition, as a bitset, on up to `n_rows` rows of each class.

        `max_conditions` limits all rules together. `miss_cost` is the cost of a false negative
        relative to a false positive; None maximizes F1.
        """
        self._candidates = candidates
        self._max_conditions = max_conditions
        self._miss_cost = miss_cost

        self._class_weights = []
        words_by_class = []
        for rows in candidates.rows_by_class:
            sample = rows[:n_rows]
            self._class_weights.append(len(rows) / len(sample))
            lookups = candidates.get_lookups(sample)
            words_by_class.append([pack_bits(mask.take(codes)) for mask, codes in lookups])
        self._words = np.hstack(words_by_class)

        n_positive, n_negative = (min(len(rows), n_rows) for rows in candidates.rows_by_class)
        self._negative_offset = math.ceil(n_positive / WORD_BITS)
        self._positive_rows = (1 << n_positive) - 1
        negative_rows = ((1 << n_negative) - 1) << WORD_BITS * self._negative_offset
        self._all_rows = self._positive_rows | negative_rows

        self._get_rows = cache(self._compute_rows)
        self._get_cost = cache(self._compute_cost)
        self._get_best_condition = cache(self._find_best_condition)
        cache_size = MAX_CACHED_COUNTS // len(self._words)
        self._get_condition_counts = lru_cache(cache_size)(self._count_by_condition)

    def run_annealing(self, n_rounds: int, random: np.random.RandomState) -> Rules:
        """Return the rule set of lowest penalized loss in `n_rounds` of simulated annealing.

        Each round drops random rules, grows new ones, and runs a local search.
        """
        best: Rules = ()
        current = best
        for round_index in range(n_rounds):
            proposal = current
            while proposal and random.random_sample() < DROP_PROBABILITY:
                proposal = remove_at(proposal, random.randint(len(proposal)))
            for _ in range(len(current) - len(proposal) + 1):
                proposal = self._grow_rule(proposal, random)
            proposal = self.optimize_rules(proposal)

            cost = self._get_cost(current)
            temperature = INITIAL_TEMPERATURE * math.sqrt(cost + 1) * (1 - round_index / n_rounds)
            if self._get_cost(proposal) - cost <= temperature * random.standard_exponential():
                current = proposal
            best = min(best, current, key=self._get_cost)
        return best

    def optimize_rules(self, rules: Rules) -> Rules:
        """Drop, swap and add single conditions until the penalized loss is at a local minimum."""
        pruned = self._prune_rules(rules)
        rules = reduce(self._refit_rule, range(len(pruned)), pruned)
        return rules if rules == pruned else self.optimize_rules(rules)

    def drop_insignificant(self, rules: Rules) -> Rules:
        """Shorten `rules` until the information gain of each justifies its description length.

        Returns no rules if the remaining set is not significant as a whole.
        """
        candidates = self._candidates
        while rules:
            gains_per_condition = [
                self._compute_gain((rule,), self._find_uncovered(remove_at(rules, index)))
                / len(rule)
                for index, rule in enumerate(rules)
            ]
            min_gain, weakest = min(zip(gains_per_condition, rules, strict=True))
            parameter_bits = math.log2(self._all_rows.bit_count()) / 2 / len(weakest)
            if min_gain > MIN_GAIN_FRACTION * candidates.condition_bits + parameter_bits:
                gain = self._compute_gain(rules, self._all_rows)
                return rules if candidates.is_significant(gain, count_conditions(rules)) else ()

            alternatives = (other for other in _enumerate_deletions(rules) if weakest not in other)
            rules = self._prune_rules(min(alternatives, key=self._get_cost))
        return rules

    def _compute_gain(self, rules: Rules, rows: int) -> float:
        """Compute the information gain, in bits, of splitting the bitset `rows` by `rules`."""
        covered = self._count_classes(rows & self._find_covered(rules))
        total = self._count_classes(rows)
        return float(compute_information_gain(np.array(covered), np.array(total)))

    def _grow_rule(self, rules: Rules, random: np.random.RandomState) -> Rules:
        """Add a rule, grown greedily on the uncovered rows and cut back to its best prefix."""
        uncovered = self._find_uncovered(rules)
        # A random trade-off between coverage and precision diversifies the proposals.
        coverage_exponent = random.uniform(*COVERAGE_EXPONENT_RANGE)
        rule: Conjunction = ()
        proposals = []
        for _ in range(min(self._max_conditions, MAX_RULE_LENGTH)):
            rows = uncovered & self._get_rows(rule)
            positives, negatives = self._get_condition_counts(rows)
            n_positive, n_negative = self._count_classes(rows)
            precision = positives / (positives + negatives + 1)
            base_rate = n_positive / (n_positive + n_negative + 1)
            gain = positives**coverage_exponent * (precision - base_rate)
            if not rule:
                gain *= random.random_sample(len(gain)) ** 2
            if gain.max() <= 0:
                break

            rule = tuple(sorted((*rule, int(gain.round(9).argmax()))))
            proposals.append((*rules, rule))
        return min(proposals, key=self._get_cost, default=rules)

    def _refit_rule(self, rules: Rules, index: int) -> Rules:
        """Swap or add one condition in the rule at `index`, if that lowers the penalized loss."""
        rule = rules[index]
        covered = self._find_covered(remove_at(rules, index))
        n_conditions = count_conditions(rules)
        prefixes = [remove_at(rule, position) for position in range(len(rule))]
        if n_conditions < self._max_conditions:
            prefixes.append(rule)

        best = rule
        min_cost = self._get_cost(rules) - 1e-9
        for prefix in prefixes:
            condition, loss = self._get_best_condition(covered, self._get_rows(prefix))
            cost = _add_penalty(loss, n_conditions + (prefix == rule))
            if cost < min_cost:
                min_cost = cost
                best = make_conjunction(*prefix, condition)
        return (*rules[:index], best, *rules[index + 1 :])

    def _find_best_condition(self, covered: int, rows: int) -> tuple[int, float]:
        """Find the best condition to add to a rule. Returns its index and the rule set's loss.

        `rows` is the bitset of the rows that the rule matches so far, and `covered` that of the
        rows that the other rules match.
        """
        positives, negatives = self._get_condition_counts(rows & ~covered)
        covered_positives, covered_negatives = self._count_classes(covered)
        losses = self._compute_loss(positives + covered_positives, negatives + covered_negatives)
        return int(losses.argmin()), float(losses.min())

    def _prune_rules(self, rules: Rules) -> Rules:
        """Greedily delete rules or conditions, and return the remaining rules.

        It continues while the penalized loss does not rise, or `max_conditions` is exceeded.
        """
        while rules:
            cost = self._get_cost(rules)
            n_conditions = count_conditions(rules)
            excess = max(n_conditions - self._max_conditions, 1)
            deletions = []
            for shorter in _enumerate_deletions(rules):
                n_deleted = min(n_conditions - count_conditions(shorter), excess)
                deletions.append(((self._get_cost(shorter) - cost) / n_deleted, shorter))

            cost_increase, shorter = min(deletions)
            if cost_increase > 0 and n_conditions <= self._max_conditions:
                break
            rules = shorter
        return rules

    def _count_by_condition(self, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Count the weighted positives and negatives in bitset `rows` that meet each condition."""
        words = np.frombuffer(rows.to_bytes(self._words[0].nbytes, "little"), np.uint64)
        popcounts = np.bitwise_count(self._words & words)
        counts = np.add.reduceat(popcounts, [0, self._negative_offset], axis=1, dtype=np.uint32)
        return counts[:, 0] * self._class_weights[0], counts[:, 1] * self._class_weights[1]

    def _count_classes(self, rows: int) -> tuple[float, float]:
        """Count the positives and negatives in bitset `rows`, scaled up to the full class sizes."""
        positives = (rows & self._positive_rows).bit_count()
        negatives = rows.bit_count() - positives
        return positives * self._class_weights[0], negatives * self._class_weights[1]

    def _compute_rows(self, rule: Conjunction) -> int:
        """Compute the bitset of the rows that satisfy `rule`."""
        if len(rule) == 1:
            return int.from_bytes(self._words[rule[0]].tobytes(), "little")
        return reduce(and_, (self._get_rows((index,)) for index in rule), self._all_rows)

    def _find_covered(self, rules: Rules) -> int:
        """Return the bitset of the rows that satisfy at least one of `rules`."""
        return reduce(or_, map(self._get_rows, rules), 0)

    def _find_uncovered(self, rules: Rules) -> int:
        """Return the bitset of the rows that satisfy none of `rules`."""
        return self._all_rows & ~self._find_covered(rules)

    def _compute_loss(self, true_positives: Any, false_positives: Any) -> Any:
        """Compute 1 − F1 or, with `miss_cost`, the misclassification cost, of scalars or arrays.

        Both are scaled to be comparable to an error count.
        """
        n_positive = len(self._candidates.rows_by_class[0])
        false_negatives = n_positive - true_positives
        if self._miss_cost is None:
            errors = false_negatives + false_positives
            return 2 * n_positive * errors / (n_positive + true_positives + false_positives)
        return (self._miss_cost * false_negatives + false_positives) / math.sqrt(self._miss_cost)

    def _compute_cost(self, rules: Rules) -> float:
        """Compute the objective to minimize: classification loss plus a penalty per condition."""
        loss = self._compute_loss(*self._count_classes(self._find_covered(rules)))
        return _add_penalty(loss, count_conditions(rules))


def _add_penalty(loss: float, n_conditions: int) -> float:
    """Return `loss` plus a complexity penalty proportional to `n_conditions` × √(loss + 1)."""
    return loss + CONDITION_PENALTY * n_conditions * math.sqrt(loss + 1)


def _enumerate_deletions(rules: Rules) -> Iterator[Rules]:
    """Yield `rules` without each rule, and without each condition, in turn."""
    for index, rule in enumerate(rules):
        others = remove_at(rules, index)
        yield others
        if len(rule) > 1:
            for position in range(len(rule)):
                yield *others, remove_at(rule, position)
