from functools import partial

import numpy as np
import pandas as pd
import pytest

from seglib import CVBiclustering
from seglib.methods.biclusters.published import (
    Biclusters,
    apply_actions,
    compute_cv,
    draw_seeds,
    refine_seeds,
    scale_columns,
    summarize_columns,
)


def apply_actions_sequentially(X, rows, columns, actions, allow_removal, power):
    """Run lines 4–10 of the paper's algorithm in place, recomputing every CV from the cells."""

    def compute_block_cv(k):
        block = X[rows[k]][:, columns[k]]
        return (
            block.std() ** power / block.mean() if min(block.shape) >= 2 and block.any() else np.inf
        )

    for action in actions:
        masks, index = (rows, action) if action < len(X) else (columns, action - len(X))
        gains = []
        for k in range(len(rows)):
            before = compute_block_cv(k)
            masks[k, index] ^= True
            gains.append(before - compute_block_cv(k) if allow_removal or masks[k, index] else 0)
            masks[k, index] ^= True
        if max(gains) > 1e-12:
            masks[np.argmax(gains), index] ^= True


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("allow_removal", [True, False])
@pytest.mark.parametrize(("measure", "power"), [("std", 1), ("variance", 2)])
def test_apply_actions_matches_sequential_reference(seed, allow_removal, measure, power):
    rng = np.random.default_rng(seed)
    X = rng.lognormal(size=(40, 12)) * (rng.random((40, 12)) < 0.8)
    rows = rng.permuted([np.arange(40) < 15] * 3, axis=1)
    columns = rng.permuted([np.arange(12) < 5] * 3, axis=1)
    biclusters = Biclusters(rows.copy(), columns.copy())
    for _ in range(2):
        actions = rng.permutation(52)
        biclusters = apply_actions(
            X, biclusters, actions, partial(compute_cv, numerator=measure), allow_removal, (2, 2)
        )
        apply_actions_sequentially(X, rows, columns, actions, allow_removal, power)
        assert np.array_equal(biclusters.rows, rows) and np.array_equal(biclusters.columns, columns)


def test_refine_seeds_preserves_shapes_and_finds_constant_rows():
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(200, 10))
    X[:100] = rng.normal(2, 0.01, (100, 10))
    seeds = draw_seeds(X, 4, 0.1, rng, (5, 3))
    refined = refine_seeds(X, seeds, compute_cv, n_passes=2)[-1].biclusters
    assert [block.shape for block in refined.get_submatrices(X)] == [
        block.shape for block in seeds.get_submatrices(X)
    ]
    assert (
        all(block.size >= 200 for block in seeds.get_submatrices(X))
        and not refined.rows[:, 100:].any()
    )


def test_scale_columns_matches_manual_calculation():
    usage = pd.DataFrame({"calls": [0, 1, 3, 0.0], "unused": 0.0})
    scale = partial(scale_columns, usage.to_numpy(), summarize_columns(usage))
    assert scale("mean").T.tolist() == [[0, 1, 3, 0], [0] * 4]
    assert scale("min-max")[:, 0] == pytest.approx([0, 1 / 3, 1, 0])
    assert scale("log min-max")[:, 0] == pytest.approx([0, 0.5, 1, 0])


@pytest.mark.parametrize("reading", ["as worded", "log min-max"])
def test_as_published_scales_new_rows_like_the_training_rows_after_loading(reading):
    X = np.random.default_rng(0).lognormal(size=(80, 8))
    X[0, :2] = np.nan, -1
    model = CVBiclustering.as_published(2, reading=reading).fit(X)
    loaded = CVBiclustering.from_dict(model.to_dict())
    assert model.predict(X[:30]).any()
    assert np.array_equal(loaded.predict(X[:30]), model.predict(X)[:30])
    assert model.history_["pass"][:3].tolist() == [0, 1, 2]
