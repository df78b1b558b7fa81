"""Stepwise logistic regression over conjunctions, which selects the terms of a scorecard."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, huber

from seglib.methods.distinct import find_distinct_rows
from seglib.methods.rules.candidates import (
    Candidates,
    Conjunction,
    count_conditions,
    make_conjunction,
    remove_at,
)

type Terms = Sequence[Conjunction]

# The search constants were tuned (see `RuleSetClassifier`).
MAX_ROWS_PER_CLASS = 2**13
MAX_TERM_LENGTH = 3
N_RESTART_PREFIXES = 24  # Conditions tried as the start of an interaction at a local optimum
N_REFITTED_MOVES = 3  # Moves with the best estimated gain that are checked by a full fit
MIN_DEVIANCE_GAIN = 0.5
PENALTY_PER_BIT = 0.65  # Deviance that a condition must save per bit of description length
MAX_CACHED_PREFIXES = 32  # Bounds the memory of the one-hot matrices

MAX_NEWTON_STEPS = 50
NEWTON_TOLERANCE = 0.01
INTERCEPT_PENALTY = 1e-9  # Only keeps the Hessian invertible


class LogisticFit(NamedTuple):
    """Coefficients (intercept first), their covariance, and the deviance plus weight penalty."""

    weights: np.ndarray
    covariance: np.ndarray
    deviance: float


def fit_logistic(
    design: np.ndarray, positives: np.ndarray, sizes: np.ndarray | int = 1, alpha: float = 1
) -> LogisticFit:
    """Fit a binomial logistic regression by Newton's method, with a Huber penalty of `alpha`.

    `design` has shape (1 + n_terms, n_groups), and its first row is all ones. A group has `sizes`
    rows, of which `positives` are positive. The intercept is not penalized. A ridge penalty would
    reward duplicating a strong term.
    """
    weights = np.zeros(len(design))
    for _ in range(MAX_NEWTON_STEPS):
        probabilities = expit(weights @ design)
        penalty = alpha / np.maximum(np.abs(weights), 1)
        penalty[0] = INTERCEPT_PENALTY
        variances = sizes * probabilities * (1 - probabilities)
        covariance = np.linalg.inv((design * variances) @ design.T + np.diag(penalty))
        step = covariance @ (design @ (positives - sizes * probabilities) - penalty * weights)
        weights += step
        if np.abs(step).max() < NEWTON_TOLERANCE:
            break

    log_odds = weights @ design
    log_loss = np.sum(sizes * np.logaddexp(0, log_odds) - positives * log_odds)
    deviance = 2 * (log_loss + alpha * huber(1, weights[1:]).sum())
    return LogisticFit(weights, covariance, deviance)


class PointsSearch:
    """Adds, extends, replaces and drops terms while the penalized deviance decreases.

    It uses at most `MAX_ROWS_PER_CLASS` rows of each class, which biases only the intercept.
    """

    def __init__(
        self, candidates: Candidates, max_conditions: int, term_penalty: float, alpha: float
    ) -> None:
        """Prepare a stepwise logistic regression whose terms are ANDs of candidate conditions.

        `max_conditions` limits all terms together. `term_penalty` is the penalty for a term's first
        condition relative to each further one, and `alpha` the Huber penalty on weights.
        """
        rows = np.concatenate([part[:MAX_ROWS_PER_CLASS] for part in candidates.rows_by_class])
        self._candidates = candidates
        self._max_conditions = max_conditions
        self._labels = candidates.labels[rows]
        self._lookups = candidates.get_lookups(rows)
        bic_penalty = math.log(len(rows))
        self._penalty = max(PENALTY_PER_BIT * candidates.condition_bits, bic_penalty)
        self._term_discount = (1 - term_penalty) * self._penalty
        self._alpha = alpha

        # A sum over a condition's rows is a signed sum of cumulative sums over the bins, so one
        # pass over the rows serves every condition. An empty bin precedes each column's bins.
        signs = [-np.diff(masks, prepend=0.0, append=0) for masks in candidates.bin_masks]
        self._boundaries = sparse.block_diag(list(map(sparse.coo_array, signs)), "csr")
        offsets = np.cumsum([1, *(block.shape[1] for block in signs[:-1])], dtype=np.int32)
        codes = [column.codes[rows] for column in candidates.columns.values()]
        self._bins = np.column_stack(codes) + offsets
        self._get_mask = cache(self._compute_mask)
        self._get_one_hot = lru_cache(MAX_CACHED_PREFIXES)(self._encode_one_hot)

    def select_terms(self, terms: Terms = ()) -> dict[Conjunction, float]:
        """Run stepwise logistic regression from `terms`, and return each final term's coefficient.

        A term is an AND of conditions, given by index. Every coefficient is positive. The result is
        empty if the model is not significant.
        """
        indices = np.linspace(0, len(self._lookups) - 1, N_RESTART_PREFIXES)
        restart_prefixes = [(int(index),) for index in indices]
        fit = self._fit_terms(terms)
        # Moves keep the weights positive, so the initial terms must have positive weights too.
        while (fit.weights[1:] <= 0).any():
            terms = remove_at(terms, int(fit.weights[1:].argmin()))
            fit = self._fit_terms(terms)

        while True:
            move = self._find_move(terms, fit, [], MIN_DEVIANCE_GAIN)
            # Two conditions may be informative only jointly.
            move = move or self._find_move(terms, fit, restart_prefixes, self._penalty)
            if not move:
                break
            terms, fit = move

        gain_bits = (self._fit_terms([]).deviance - fit.deviance) / math.log(4)
        if not self._candidates.is_significant(gain_bits, count_conditions(terms)):
            return {}
        return dict(zip(terms, fit.weights[1:].round(6), strict=True))

    def _find_move(
        self, terms: Terms, fit: LogisticFit, prefixes: Terms, margin: float
    ) -> tuple[Terms, LogisticFit] | None:
        """Find a stepwise regression move that lowers the penalized deviance by more than `margin`.

        A move drops, adds or replaces one of `terms` (ANDs of conditions), and must leave all
        weights positive. A new term extends one of `prefixes`, if any are given. Only the
        `N_REFITTED_MOVES` moves of highest estimated gain are fitted, and the first that qualifies
        is returned, as the new terms and their fit. Returns None if none does.
        """
        moves = sorted(self._enumerate_moves(terms, fit, prefixes), reverse=True)
        for _, new_terms in moves[:N_REFITTED_MOVES]:
            new_fit = self._fit_terms(new_terms)
            penalty = self._penalty * (count_conditions(new_terms) - count_conditions(terms))
            penalty -= self._term_discount * (len(new_terms) - len(terms))
            is_better = fit.deviance - new_fit.deviance > penalty + margin
            if is_better and (new_fit.weights[1:] > 0).all():
                return new_terms, new_fit
        return None

    def _compute_mask(self, term: Conjunction) -> np.ndarray:
        """Compute whether each sampled row satisfies all the conditions indexed by `term`."""
        mask = np.ones(len(self._labels), bool)
        for index in term:
            mask &= np.take(*self._lookups[index])
        return mask

    def _encode_one_hot(self, prefix: Conjunction) -> sparse.csc_array:
        """One-hot encode the sampled rows' bins, in shape (n_bins, n_rows).

        A row that fails a condition of `prefix` is all zeros.
        """
        mask = self._get_mask(prefix)
        bins = self._bins.compress(mask, axis=0)
        starts = np.append(False, mask).cumsum(dtype=np.int32) * bins.shape[1]
        shape = self._boundaries.shape[1], len(mask)
        return sparse.csc_array((np.ones(bins.size), bins.ravel(), starts), shape)

    def _build_design(self, terms: Terms) -> np.ndarray:
        """Build the boolean design matrix, of shape (1 + n_terms, n_rows), intercept first."""
        return np.array([self._get_mask(term) for term in [(), *terms]])

    def _fit_terms(self, terms: Terms) -> LogisticFit:
        """Fit a logistic regression with one 0/1 feature for each term (an AND of conditions)."""
        # Equal rows are grouped, which gives the same likelihood with far fewer rows.
        patterns, inverse, sizes = find_distinct_rows(self._build_design(terms).T)
        positives = np.bincount(inverse, self._labels)
        return fit_logistic(patterns.T.astype(float), positives, sizes, self._alpha)

    def _enumerate_moves(
        self, terms: Terms, fit: LogisticFit, prefixes: Terms
    ) -> Iterator[tuple[float, Terms]]:
        """Yield `(estimated gain, new terms)` for the candidate moves of a stepwise regression.

        A term is an AND of conditions. A move deletes a term, or extends a prefix by its best
        condition, as a new term or in place of one. The score test estimates the gain of adding a
        term, and the Wald test the loss of dropping one. If `prefixes` is empty, they are the empty
        prefix, the terms, and the terms less one condition.

        The gain is the decrease in penalized deviance, per added condition if any are added. An
        extension is yielded only if its gain is positive, the term has at most `MAX_TERM_LENGTH`
        conditions, and the model at most `max_conditions`.
        """
        weights, covariance, _ = fit
        for index, term in enumerate(terms, 1):
            wald_statistic = weights[index] ** 2 / covariance[index, index]
            penalty = self._penalty * len(term) - self._term_discount
            yield penalty - wald_statistic, remove_at(terms, index - 1)

        design = self._build_design(terms)
        probabilities = expit(weights @ design)
        weighted_design = design * (probabilities * (1 - probabilities))
        row_statistics = np.vstack([self._labels - probabilities, weighted_design]).T.copy()
        lengths = np.array([0, *map(len, terms)])  # Index 0 stands for replacing no term
        shortened = (remove_at(term, index) for term in terms for index in range(len(term) + 1))
        for prefix in prefixes or {(), *shortened}:
            n_added = len(prefix) + 1 - lengths
            is_too_long = n_added > self._max_conditions - lengths.sum()
            if len(prefix) >= MAX_TERM_LENGTH or is_too_long.all():
                continue

            bin_sums = self._get_one_hot(prefix) @ row_statistics
            sums = self._boundaries @ bin_sums.cumsum(axis=0)
            positive_conditions = np.flatnonzero(sums[:, 0] > 1e-6)
            sums = sums[positive_conditions].T.copy()
            score = sums[0]
            information = sums[1:]
            projection = covariance @ information
            variance = information[0] + 1 - (projection * information).sum(axis=0)

            # The arrays have a row per replaced term, and a column per added condition.
            new_weights = weights[:, None] - score / variance * projection
            drop_loss = new_weights**2 / (covariance.diagonal()[:, None] + projection**2 / variance)
            drop_loss[0] = -self._term_discount
            net_gain = score**2 / variance - drop_loss - self._penalty * n_added[:, None]
            gain = (net_gain / np.maximum(n_added, 1)[:, None]).round(6)
            gain[is_too_long] = 0

            if gain.max(initial=0) > 0:
                best, replaced = divmod(gain.T.argmax(), len(lengths))
                kept = remove_at(terms, replaced - 1) if replaced else terms
                new_term = make_conjunction(*prefix, int(positive_conditions[best]))
                yield gain.max(), tuple(dict.fromkeys([*kept, new_term]))
