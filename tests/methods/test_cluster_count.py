import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import silhouette_score

from seglib import OutlierKMeans
from seglib.methods.cluster_count import compare_cluster_counts


def test_true_count_is_suggested_despite_outliers_in_any_row_order():
    X, true_labels = make_blobs(2400, n_features=5, centers=4, random_state=1)
    random = np.random.default_rng(0)
    contaminated = np.r_[X, random.normal(0, 200, (40, 5))]
    table = compare_cluster_counts(contaminated, range(2, 7))
    best = table[table.suggested].squeeze()
    assert best.n_clusters == 4
    assert best.outlier_share == 40 / 2440
    assert best.silhouette == pytest.approx(silhouette_score(X, true_labels), abs=0.01)
    assert best.sse == pytest.approx(
        sum(X[true_labels == c].var(axis=0).sum() * 600 for c in range(4))
    )
    pd.testing.assert_frame_equal(
        compare_cluster_counts(random.permutation(contaminated), range(2, 7)), table
    )


def test_seven_clusters_are_suggested_for_hepta(reference_directory):
    X = pd.read_csv(reference_directory / "clusters" / "Hepta.csv").drop(columns="class")
    assert compare_cluster_counts(X, range(2, 10)).query("suggested").n_clusters.item() == 7


@pytest.mark.parametrize("screen", ["isolation", "distance_sum", None])
def test_counts_above_the_distinct_rows_are_skipped(screen):
    table = compare_cluster_counts(
        np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], 5, 0), range(1, 9), OutlierKMeans(screen=screen)
    )
    assert table.n_clusters.tolist() == [1, 2, 3, 4]
    assert np.isnan(table.silhouette[0])
    assert table.suggested.tolist() == [False, False, False, True]


def test_no_feasible_count_raises():
    with pytest.raises(ValueError, match="1 distinct rows"):
        compare_cluster_counts(np.ones((9, 2)))
