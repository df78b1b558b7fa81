import numpy as np
import pandas as pd
import pytest

from seglib.methods.resampling import sample_by_row_hash
from seglib.methods.structure import structure


@pytest.mark.parametrize("draw", ["standard_normal", "random"])
@pytest.mark.parametrize("shape", [(40, 2), (300, 1), (300, 4), (2000, 12)])
def test_noise_has_no_groups(draw, shape):
    assert structure(getattr(np.random.default_rng(0), draw)(shape)) == "none"


def test_correlated_data_is_one_cloud_and_bimodal_data_is_groups():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(500, 3))
    assert structure(noise + 2 * rng.normal(size=(500, 1))) == "one cloud"
    assert structure(noise + np.outer(np.arange(500) % 2, [8, 0, 0])) == "groups"
    assert structure(np.r_[noise, [[1e6, 1e6, 0]]]) == "none"


def test_hash_sample_ignores_row_order_and_keeps_duplicate_proportions():
    table = pd.DataFrame({"a": np.repeat([1, 2, 3], [700, 200, 100])})
    samples = [
        rows.a.iloc[sample_by_row_hash(rows, 100)].tolist()
        for rows in (table, table.sample(frac=1, random_state=0))
    ]
    assert samples[0] == samples[1]
    np.testing.assert_allclose(np.bincount(samples[0])[1:], [70, 20, 10], atol=1)
