import numpy as np
import pytest

from seglib.methods.validity import compute_cluster_validity, validity

X = np.array([[0, 0], [2, 4], [8, 10], [10, 10]])  # the overall center is (5, 6)


def test_partition_matches_worked_example():
    # Centers (1, 2) and (9, 10): each V is (16 + 16) / 2, and the Ds are 1 + 4 and 1.
    assert validity(X, ["a", "a", "b", "b"]) == pytest.approx(
        {
            "V": 32,
            "D": 6,
            "PA": 32 / 12,
            "PA_mean_ratio": (16 / 5 + 16) / 2,
            "D_per_column": 3,
            "PA_per_column": 32 / 6,
            "PA_mean_ratio_per_column": 16 / 5 + 16,
        }
    )


def test_bicluster_indices_use_only_member_columns():
    table = compute_cluster_validity(X, [[1, 1, 0, 0], [0, 1, 1, 1]], [[1, 0], [0, 1]])
    assert table.to_numpy().tolist() == [[2, 1, 16, 1, 1], [3, 1, 4, 16, 16]]


def test_noise_and_singleton_clusters_are_excluded_from_mean_ratio():
    assert validity(X, [0, 0, 1, -1])["PA_mean_ratio"] == pytest.approx(16 / 5)
    assert np.isnan(validity(X, [0, 1, 2, 3])["PA"])


def test_mismatched_or_empty_clusters_raise():
    with pytest.raises(ValueError, match="do not fit"):
        validity(X, [0, 1])
    with pytest.raises(ValueError, match="0 rows"):
        validity(X, [[0, 0, 0, 0]], [[1, 1]])
