"""Cross-validation of classifiers, with screening for target leakage."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from seglib.errors import InputError
from seglib.methods.resampling import draw_stratified_sample, shuffle_by_row_hash
from seglib.methods.rules.held_out import HeldOut
from seglib.methods.rules.leakage import compute_adjusted_r2, find_leaks, find_possible_leaks

MIN_MINORITY_SAMPLE = 500  # A sample grows to hold this many positive and non-majority rows
MAX_SAMPLE_GROWTH = 20
MIN_RELIABLE_CLASS_SIZE = 30
# Larger samples need fewer folds for the same precision.
N_FOLDS = 5
N_FOLDS_LARGE = 3
LARGE_SAMPLE_ROWS = 3_000
# A table with more than twice this many columns is reduced to this many, to bound the fit time.
N_SELECTED_COLUMNS = 60
SELECTION_BINS = 16
MAX_DUPLICATES = 25  # More equal rows are a common profile, such as all zeros
MAX_PRINTED_NAME_LENGTH = 50


class Trial:
    """Stratified folds that do not depend on row order, column order or class names.

    Parameters
    ----------
    X, y
        The features and the class of every customer.
    positive
        The positive class. With None, metrics are macro averages over the classes.
    listed
        Columns to keep even if they look like target leakage.
    max_rows
        A larger table is validated on a stratified sample of this size, or of up to 20 times this
        size if a class is rare.
    seed
        Seeds the sample and the folds.

    Attributes
    ----------
    leaks : dict
        The reason for each column that is excluded as target leakage.
    X, y, folds
        The sampled rows without those columns, and each row's fold index. Duplicates share a fold.
    n_folds : int
        Five, or three above 3,000 rows; fewer if a class has fewer rows.
    labels, classes
        Each row's class index, and the classes.
    scored_classes : list of int
        The index of the positive class, or of every class if there is none.
    fold_columns : list
        The columns that each fold trains on: above 120, the 60 with the highest univariate R² in
        its training rows.

    Notes
    -----
    The folds are random, not ordered in time. A sample grows until it has 500 rows of the positive
    class and 500 outside the majority class. Up to 25 equal rows count as duplicates if they are at
    least twice as frequent as independent columns would make them.

    `seglib.methods.rules.leakage.find_leaks` describes the tests for target leakage, and `HeldOut`
    the metrics and the significance test.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier as Tree
    >>> X = pd.DataFrame({"idle": np.arange(200) % 4, "calls": np.arange(200) % 5})
    >>> trial = Trial(X, ((X.idle > 1) & (X.calls < 2)).rename("left"), positive=True)
    >>> held_out = trial.validate({"stump": Tree(max_depth=1), "tree": Tree()})
    >>> held_out.chosen, held_out.beats_chance, float(held_out.scores["AUC"])
    ('tree', True, 1.0)
    """

    def __init__(
        self,
        X: pd.DataFrame,
        y: pd.Series,
        positive: object = None,
        *,
        listed: Collection[str] = (),
        max_rows: int = 10_000,
        seed: int = 0,
    ) -> None:
        """Sample the rows, exclude the columns that leak `y`, and assign cross-validation folds.

        `positive` is the positive class, and `listed` columns are exempt from the leakage test. The
        sample has up to `max_rows` rows, or up to 20 times as many if a class is rare.
        """
        class_sizes = y.value_counts()
        if class_sizes.get(positive) == 1:
            raise InputError(
                f"Only one customer has {y.name} = {positive}, so a model of that class cannot be "
                "validated. Choose a more frequent class, or add customers."
            )
        if (class_sizes >= 2).sum() < 2:
            raise InputError(f"Cross-validation needs two classes of 2 rows or more in {y.name!r}.")

        self.positive = positive
        self.seed = seed
        self._full_X = X
        self._full_y = y
        self._minority_size = min(len(y) - class_sizes.max(), class_sizes.get(positive, len(y)))
        required_size = MIN_MINORITY_SAMPLE * len(y) / self._minority_size
        sample_size = int(np.clip(required_size, max_rows, MAX_SAMPLE_GROWTH * max_rows))
        rows = draw_stratified_sample(y, shuffle_by_row_hash(X, y, seed), sample_size, seed)
        X = X.iloc[rows]
        self.y = y.iloc[rows]

        # Duplicates would make any continuous column seem to determine the target.
        groups = _group_duplicates(X)
        first_rows = np.unique(groups, return_index=True)[1]
        self.leaks = find_leaks(X.iloc[first_rows], self.y.iloc[first_rows], listed)
        if len(self.leaks) == X.shape[1]:
            raise InputError(
                f"Every column looks like target leakage: {self._format_leaks()}. "
                "List the columns that are known before the outcome in `columns`."
            )
        self.X = X[sorted(X.columns.difference(list(self.leaks)))]
        unlisted = self.X.iloc[first_rows].drop(columns=list(listed), errors="ignore")
        self._possible_leaks = find_possible_leaks(unlisted, self.y.iloc[first_rows])

        self.labels, self.classes = pd.factorize(self.y)
        self.scored_classes = list(range(len(self.classes)))
        if positive is not None:
            self.scored_classes = [self.classes.get_loc(positive)]

        self._assign_folds(groups, self.labels[first_rows])
        self.test_masks = [self.folds == fold for fold in range(self.n_folds)]
        self.fold_columns = [self._select_columns(~test) for test in self.test_masks]

    def _assign_folds(self, groups: np.ndarray, group_labels: np.ndarray) -> None:
        """Assign the rows to stratified cross-validation folds, keeping duplicates in one fold.

        `groups` numbers the rows so that duplicates share a number, and `group_labels` has each
        group's class index. Sets `n_folds`, `folds`, and `design_effect`, the factor by which
        duplicates inflate the variance of a test statistic.
        """
        # Each fold needs two classes, one of which is scored.
        counts = np.bincount(group_labels, minlength=len(self.classes))
        max_folds = min(np.sort(counts)[-2], counts[self.scored_classes].max())
        if max_folds < 2:
            raise InputError(
                f"Cross-validation needs two classes of 2 distinct rows or more in {self.y.name!r}."
            )

        default_folds = N_FOLDS if len(groups) <= LARGE_SAMPLE_ROWS else N_FOLDS_LARGE
        self.n_folds = int(min(max_folds, default_folds))
        positions = np.argsort(np.argsort(group_labels, kind="stable"))
        self.folds = positions[groups] % self.n_folds

        # Kish's design effect: duplicates multiply the variance of a test statistic.
        cell_sizes = np.bincount(groups * len(self.classes) + self.labels)
        self.design_effect = (cell_sizes**2).sum() / len(groups)

    def _select_columns(self, rows: np.ndarray | slice) -> pd.Index:
        """Select all columns or, in a wide table, those with the best univariate R² on `rows`."""
        if self.X.shape[1] <= 2 * N_SELECTED_COLUMNS:
            return self.X.columns
        scores = self.X[rows].apply(compute_adjusted_r2, args=(self.labels[rows], SELECTION_BINS))
        return scores.round(12).nlargest(N_SELECTED_COLUMNS).index.sort_values()

    def validate(self, candidates: Mapping[str, BaseEstimator]) -> HeldOut:
        """Cross-validate all `candidates`, and return the out-of-fold predictions of the best.

        Each fold takes the candidate with the best AUC on the other folds. The result's `chosen`
        names the best on all folds.
        """
        return self.select_best(
            {name: self.cross_validate(estimator) for name, estimator in candidates.items()}
        )

    def cross_validate(self, estimator: BaseEstimator) -> HeldOut:
        """Return the out-of-fold predictions of any scikit-learn classifier."""
        result = self.create_result()
        for fold, test in enumerate(self.test_masks):
            X = self.X[self.fold_columns[fold]]
            result.record_fold(fold, clone(estimator).fit(X[~test], self.y[~test]))
        return result

    def select_best(self, results: Mapping[str, HeldOut], metric: str = "AUC") -> HeldOut:
        """Combine out-of-fold `results`: each fold takes the best by `metric` on the other folds.

        This avoids selection bias in the scores. In the returned result, `chosen` names the best on
        all folds, and `parts` holds `results`.
        """
        scores = pd.DataFrame({name: each.by_fold[metric] for name, each in results.items()})
        scores = scores.round(9)
        by_fold = [results[scores.drop(fold).sum().idxmax()] for fold in range(self.n_folds)]
        combined = self.combine_folds(by_fold)
        return replace(combined, chosen=scores.sum().idxmax(), parts=dict(results))

    def combine_folds(self, results: Sequence[HeldOut]) -> HeldOut:
        """Merge out-of-fold predictions, taking those of fold i from `results[i]`."""
        combined = self.create_result()
        for fold, test in enumerate(self.test_masks):
            best = results[fold]
            combined.probabilities[test] = best.probabilities[test]
            combined.predicted[test] = best.predicted[test]
            combined.training_scores[fold] = best.training_scores[fold]
            combined.conditions[fold] = best.conditions[fold]
        return combined

    def create_result(self) -> HeldOut:
        """Create zeroed out-of-fold predictions, to be filled fold by fold."""
        return HeldOut(
            self,
            probabilities=np.zeros((len(self.y), len(self.classes))),
            predicted=np.zeros_like(self.labels),
            conditions=np.zeros(self.n_folds),
            training_scores=np.zeros((self.n_folds, 2)),
        )

    def fit(self, estimator: BaseEstimator) -> BaseEstimator:
        """Fit and return a clone of `estimator` on all rows, not only the validation sample.

        Columns that leak the target are excluded, and a wide table is reduced to its best columns.
        """
        columns = self._select_columns(slice(None))
        return clone(estimator).fit(self._full_X[columns], self._full_y)

    def get_warnings(self) -> list[str]:
        """Get the warnings about target leakage and about a class that is too small."""
        warnings = []
        if self.leaks:
            warnings.append(
                f"These columns were excluded as likely target leakage: {self._format_leaks()}. "
                "To use a column that is known before the outcome, list it in `columns` with the "
                "other features."
            )
        warnings += [
            f"One value of {name} marks much of one class of {self.y.name}, almost without error. "
            "If it is recorded after the outcome, `exclude` the column."
            for name in self._possible_leaks
        ]
        if self._minority_size < MIN_RELIABLE_CLASS_SIZE:
            warnings.append(
                f"Only {self._minority_size} customers are in the minority class of "
                f"{self.y.name}, so every metric is imprecise."
            )
        return warnings

    def _format_leaks(self) -> str:
        """Format the columns excluded as target leakage, as "name (reason); name (reason)"."""
        descriptions = []
        for name, reason in self.leaks.items():
            if len(name) >= MAX_PRINTED_NAME_LENGTH:
                name = f"{name[:30]}…{name[-10:]}"
            descriptions.append(f"{name} ({reason})")
        return "; ".join(descriptions)

    def __str__(self) -> str:
        """Describe the validation, as in "5-fold cross-validation on 2,000 customers"."""
        sample = "a random sample of " if len(self.y) < len(self._full_y) else ""
        return f"{self.n_folds}-fold cross-validation on {sample}{len(self.y):,} customers"


def _group_duplicates(X: pd.DataFrame) -> np.ndarray:
    """Number the rows so that duplicates share a number.

    Up to `MAX_DUPLICATES` equal rows are duplicates if they are at least twice as frequent as
    independent columns would make them. Other equal rows are separate customers.
    """
    profiles = pd.factorize(pd.util.hash_pandas_object(X, index=False))[0]
    sizes = np.bincount(profiles)[profiles]
    expected_sizes = np.full(len(X), float(len(X)))
    for _, column in X.items():
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        expected_sizes *= np.bincount(codes)[codes] / len(X)

    is_duplicate = (sizes >= 2 * expected_sizes) & (sizes <= MAX_DUPLICATES)
    return pd.factorize(np.where(is_duplicate, profiles, len(X) + np.arange(len(X))))[0]


def comparison(results: Mapping[str, HeldOut]) -> pd.DataFrame:
    """Tabulate each method's mean cross-validation metrics, from its out-of-fold predictions."""
    scores = pd.DataFrame({name: result.scores for name, result in results.items()})
    return scores.T.rename_axis("method")
