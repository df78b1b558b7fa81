import numpy as np
import pandas as pd
import pytest

from seglib.report import summaries


def test_single_cluster_with_noise_is_described_and_has_no_silhouette():
    labels = np.array([0, 0, 0, -1])
    assert summaries.summarize_clustering(labels) == {
        "found": "one cluster and noise",
        "clusters": 1,
        "largest": 3,
        "noise": 1,
    }
    assert np.isnan(summaries.compute_silhouette(pd.DataFrame({"x": [0, 1, 2, 50]}), labels))


def test_summarize_segmentation_counts_excluded_customers():
    summary = summaries.summarize_segmentation(
        np.array([0, 0, 1, -1]), pd.Series([1, 1, 2, 6]), pd.DataFrame()
    )
    assert list(summary.values()) == pytest.approx([2, 25, 50, 25, 60, 100])
