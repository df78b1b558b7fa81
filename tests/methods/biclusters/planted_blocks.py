"""Synthetic matrices with known biclusters, for tests and benchmarks."""

import numpy as np
import pandas as pd

BACKGROUNDS = {
    "exponential": lambda rng, shape: rng.exponential(size=shape),
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "uniform": lambda rng, shape: rng.uniform(0, 4, shape),
    "half zeros": lambda rng, shape: rng.lognormal(size=shape) * (rng.random(shape) < 0.5),
    "correlated": lambda rng, shape: np.exp(
        rng.normal(0, 0.7, (shape[0], 1)) + rng.normal(0, 0.7, shape)
    ),
}


def make_planted_blocks(seed, shape=(1000, 40), n_blocks=4, background="lognormal"):
    """Generate a matrix and the (rows, columns) masks of its ground-truth biclusters.

    Each bicluster is at 3–8 times the background mean. They may share columns, but no rows.
    """
    rng = np.random.default_rng(seed)
    X = BACKGROUNDS[background](rng, shape)
    background_mean = X.mean()
    rows = np.zeros((n_blocks, shape[0]), bool)
    columns = np.zeros((n_blocks, shape[1]), bool)
    heights = (rng.uniform(0.15, 1, n_blocks) * shape[0] / n_blocks).astype(int)
    ends = np.cumsum([0, *heights])
    order = rng.permutation(shape[0])
    for i in range(n_blocks):
        rows[i, order[ends[i] : ends[i + 1]]] = True
        columns[i, rng.permutation(shape[1])[: rng.integers(5, 17)]] = True
        noise = rng.normal(1, rng.uniform(0.03, 0.2), (rows[i].sum(), columns[i].sum()))
        X[np.ix_(rows[i], columns[i])] = np.abs(noise) * background_mean * rng.uniform(3, 8)
    return X, (rows, columns)


def make_three_usage_profiles(seed=0, n=900):
    """Generate heavy users of voice, data or calls abroad (two columns each), and their labels."""
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % 3
    is_heavy = labels[:, None] == np.arange(6) // 2
    usage = rng.lognormal(3, 0.6, (n, 6)) * np.where(is_heavy, 9, 1)
    names = [f"{service}_{part}" for service in ("voice", "data", "abroad") for part in "ab"]
    return pd.DataFrame(usage.round(1), columns=names), labels
