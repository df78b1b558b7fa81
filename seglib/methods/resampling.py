"""Row sampling, train-test splits, and the metrics that are computed on them."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
lazy from sklearn.metrics import adjusted_rand_score
lazy from sklearn.model_selection import StratifiedShuffleSplit

from seglib.methods.threads import map_in_threads, map_row_blocks

Split = tuple[np.ndarray, np.ndarray]  # train indices, test indices

_MAX_RESAMPLED_ROWS = 2**22  # Bounds the memory that large integer weights need
_N_REFITS = 5
_SUBSAMPLE_FRACTION = 0.8
_TEST_FRACTION = 0.25  # the default of train_test_split
_MIN_CLASS_SIZE = 2  # the minimum that StratifiedShuffleSplit accepts


def compute_subsample_stability(fitted: BaseEstimator, X: pd.DataFrame, seed: int = 0) -> float:
    """Return the mean adjusted Rand index between `fitted.labels_` and refits on subsamples.

    Each of five refits is trained on 80% of the rows of `X`, and predicts all of them.
    """

    def score_refit(refit_seed: int) -> float:
        """Refit on a random subsample, and return the adjusted Rand index with the full fit."""
        refit = clone(fitted).fit(X.sample(frac=_SUBSAMPLE_FRACTION, random_state=refit_seed))
        return adjusted_rand_score(fitted.labels_, refit.predict(X))

    return float(np.mean(map_in_threads(score_refit, range(seed, seed + _N_REFITS))))


def sample_by_row_hash(X: pd.DataFrame, size: int) -> np.ndarray:
    """Return the positions of a systematic sample of at most `size` rows, in order of row hash.

    The sampled values and their order do not depend on the row order of `X`.
    """
    ranks = np.linspace(0, len(X) - 1, min(size, len(X))).astype(int)
    return np.argsort(_hash_rows(X))[ranks]


def _hash_rows(X: pd.DataFrame) -> np.ndarray:
    """Return a uint64 hash of each row's values, ignoring the index."""
    hashes = map_row_blocks(lambda block: pd.util.hash_pandas_object(block, index=False), X)
    return np.concatenate(hashes)


def shuffle_by_row_hash(X: pd.DataFrame, y: pd.Series, seed: int = 0) -> np.ndarray:
    """Return a random permutation of the row positions, seeded by `seed`.

    Rows are first sorted by a hash of their values, so the shuffled table does not depend on the
    order of rows or columns, nor on the class names in `y`.
    """
    row_hashes = _hash_rows(X[sorted(X.columns, key=str)])
    codes = pd.factorize(y)[0]
    class_hashes = np.zeros(codes.max() + 1, np.uint64)  # the sum of each class's row hashes
    np.add.at(class_hashes, codes, row_hashes)
    return np.random.default_rng(seed).permutation(np.argsort(row_hashes + class_hashes[codes]))


def resample_by_weight(X: pd.DataFrame, y: np.ndarray, sample_weight: ArrayLike) -> np.ndarray:
    """Return sorted row positions in which each row occurs in proportion to its weight.

    Integer weights are frequencies, so the rows are repeated exactly, up to a total of 2²². Other
    weights are relative: systematic resampling, stratified by the classes `y`, draws Kish's
    effective sample size. More rows would overstate the evidence, and models would overfit.
    """
    weights = np.asarray(sample_weight, float)
    if weights.shape != y.shape:
        raise ValueError(f"sample_weight has shape {weights.shape}, but it must have {y.shape}.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError("sample_weight must be finite and non-negative, and not all zero.")

    if (weights % 1 == 0).all():
        n_rows = min(weights.sum(), max(np.count_nonzero(weights), _MAX_RESAMPLED_ROWS))
    else:
        n_rows = round(weights.sum() ** 2 / (weights @ weights))
    # Sorting by class keeps each class's total weight exact to one row.
    order = shuffle_by_row_hash(X, y)
    order = order[np.lexsort((weights[order], y[order]))]
    ends = np.rint(weights[order].cumsum() * (n_rows / weights.sum())).astype(int)
    return np.sort(order.repeat(np.diff(ends, prepend=0)))


def make_stratified_splits(y: pd.Series, n_splits: int, seed: int) -> list[Split]:
    """Return `n_splits` random (train, test) index pairs that hold out a quarter of each class.

    A class with a single row is always in the training set. Raises ValueError unless two classes
    have at least two rows.
    """
    codes = pd.factorize(y, sort=True)[0]
    is_splittable = np.bincount(codes)[codes] >= _MIN_CLASS_SIZE
    splittable = np.flatnonzero(is_splittable)
    singletons = np.flatnonzero(~is_splittable)
    if len(np.unique(codes[splittable])) < 2:
        raise ValueError(f"To be tested, {y.name!r} needs two classes of 2 rows or more.")

    splitter = StratifiedShuffleSplit(n_splits, test_size=_TEST_FRACTION, random_state=seed)
    return [
        (np.append(splittable[train], singletons), splittable[test])
        for train, test in splitter.split(splittable, codes[splittable])
    ]


def draw_stratified_sample(y: pd.Series, rows: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Sample about `size` of the row positions `rows`, stratified by `y`, keeping their order.

    Each class keeps at least two rows, if it has that many.
    """
    if len(rows) <= size:
        return rows
    permutation = np.random.default_rng(seed).permutation(len(rows))
    codes = pd.factorize(y)[0][rows[permutation]]
    samples = []
    for code, class_size in enumerate(np.bincount(codes)):
        n_sampled = max(_MIN_CLASS_SIZE, round(class_size * size / len(rows)))
        samples.append(permutation[codes == code][:n_sampled])
    return rows[np.sort(np.concatenate(samples))]


def compute_classification_metrics(
    y_true: ArrayLike, y_pred: ArrayLike, positive: object = None
) -> dict[str, float]:
    """Return the accuracy, and the precision, recall and F1 of the class `positive`.

    Without `positive`, the last three are macro averages over the classes in `y_true`.
    """
    y_true = np.asarray(y_true)
    y_pred = np.asarray(y_pred)
    counts = []
    for label in pd.unique(y_true) if positive is None else [positive]:
        is_actual = y_true == label
        is_predicted = y_pred == label
        counts.append((is_actual.sum(), is_predicted.sum(), (is_actual & is_predicted).sum()))
    n_actual, n_predicted, true_positives = np.transpose(counts)
    return {
        "accuracy": float((y_true == y_pred).mean()),
        "precision": float((true_positives / n_predicted.clip(1)).mean()),
        "recall": float((true_positives / n_actual.clip(1)).mean()),
        "F1": float((2 * true_positives / (n_actual + n_predicted).clip(1)).mean()),
    }


def draw_bootstrap_rows(row_count: int, seed: int) -> np.ndarray:
    """Return the sorted row indices of a bootstrap sample. Seed 0 means no resampling."""
    if seed == 0:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(seed).integers(row_count, size=row_count))


def permute_columns(X: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Shuffle each column independently, which keeps its distribution and removes dependence."""
    rng = np.random.default_rng(seed)
    columns = {name: column.array.take(rng.permutation(len(X))) for name, column in X.items()}
    return pd.DataFrame(columns, X.index)
