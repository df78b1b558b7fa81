"""Summary tables that several notebooks share. They disclose no single customer.

In `labels`, -1 marks noise or an excluded customer.
"""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score, silhouette_score

from seglib.methods.validity import compute_bicluster_jaccard

# The silhouette takes quadratic time in the number of rows.
MAX_SILHOUETTE_ROWS = 1_500


def compute_silhouette(X: pd.DataFrame, labels: np.ndarray) -> float:
    """Return the mean silhouette of up to 1,500 evenly spaced rows not labeled -1, or NaN.

    Examples
    --------
    >>> compute_silhouette(pd.DataFrame({"x": [0, 0, 9, 9]}), np.array([0, 0, 1, 1]))
    1.0
    """
    clustered = np.flatnonzero(labels >= 0)
    sample = clustered[:: math.ceil(len(clustered) / MAX_SILHOUETTE_ROWS) or 1]
    if not 2 <= len(set(labels[sample])) < len(sample):
        return np.nan
    return round(silhouette_score(X.iloc[sample], labels[sample]), 6)


def summarize_clustering(labels: np.ndarray) -> dict[str, str | int]:
    """Return a description, the cluster count, the largest cluster's size and the noise count.

    Examples
    --------
    >>> summarize_clustering(np.array([0, 0, -1]))["found"]
    'one cluster and noise'
    """
    sizes = np.bincount(labels[labels >= 0]).tolist()
    n_noise = len(labels) - sum(sizes)
    description = {0: "no cluster", 1: "one cluster"}.get(len(sizes), f"{len(sizes):,} clusters")
    if n_noise:
        description += " and noise"
    return {
        "found": description,
        "clusters": len(sizes),
        "largest": max(sizes, default=0),
        "noise": n_noise,
    }


def build_itemset_tree(itemsets: pd.DataFrame, levels: pd.DataFrame) -> pd.DataFrame:
    """Return the prefix tree of `itemsets`, as a table of nodes for `diagrams.draw_tree`.

    `levels` is the discretized data. An itemset is a row of such bin numbers, with NaN for the
    attributes that it omits. Its node lists the rows of `levels` that support it.

    Examples
    --------
    >>> build_itemset_tree(pd.DataFrame({"A": [1]}), pd.DataFrame({"A": [1, 2, 1]})).branch.tolist()
    ['all: 0 1 2', 'A1: 0 2']
    """
    paths = [(), *sorted(tuple(row.dropna().items()) for _, row in itemsets.iterrows())]
    nodes = []
    for path in paths:
        itemset = pd.Series(dict(path))
        members = levels.index[(levels[itemset.index] == itemset).all(axis=1)]
        name = "".join(f"{attribute}{level:g}" for attribute, level in path) or "all"
        nodes.append(
            {
                "parent": paths.index(path[:-1]) if path and path[:-1] in paths else -1,
                "depth": len(path),
                "branch": f"{name}: {' '.join(map(str, members))}",
                "customers": len(members),
                "prediction": "",
            }
        )
    return pd.DataFrame(nodes)


def profile_clusters(X: pd.DataFrame, labels: np.ndarray) -> pd.DataFrame:
    """Return each cluster's size and column means. Rows are "noise" (label -1), "1", "2", ...

    Examples
    --------
    >>> profile_clusters(pd.DataFrame({"x": [1, 3, 9]}), np.array([0, 0, -1])).x.to_dict()
    {'noise': 9.0, '1': 2.0}
    """
    grouped = X.astype(float).groupby(labels)
    table = grouped.mean().rename(columns={"customers": "customers (mean)"})
    table.insert(0, "customers", grouped.size())
    table.index = ["noise" if label < 0 else str(label + 1) for label in table.index]
    return table.rename_axis("cluster")


def compute_sorted_curves(
    values: Mapping[str, np.ndarray], *, by: str, y: str, n_points: int = 200
) -> pd.DataFrame:
    """Return `n_points` evenly spaced quantiles of each array, in decreasing order.

    The table is in long format: the column `by` has the array's name, and `y` the quantile.

    Examples
    --------
    >>> values = {"raw": np.array([0, 4])}
    >>> compute_sorted_curves(values, by="coding", y="distance", n_points=2).distance.tolist()
    [3.0, 1.0]
    """
    fractions = (np.arange(n_points) + 0.5) / n_points
    quantiles = {name: np.quantile(array, 1 - fractions) for name, array in values.items()}
    curves = pd.DataFrame(quantiles, 100 * fractions).unstack()
    return curves.rename_axis([by, "customers, % (largest first)"]).reset_index(name=y)


def format_mean_and_std(runs: pd.DataFrame, by: str | list[str]) -> pd.DataFrame:
    """Format each column as "mean ± standard deviation" over the runs in each group of `by`.

    Examples
    --------
    >>> runs = pd.DataFrame({"method": "a", "rules": [2, 4, 6]})
    >>> format_mean_and_std(runs, "method").rules.item()
    '4.0 ± 2.0'
    """

    def format_group(values: pd.Series) -> str:
        """Return "mean ± standard deviation", with fewer decimals for larger means."""
        if values.isna().all():
            return ""
        mean = round(values.mean(), 9)
        std = round(np.nan_to_num(values.std()), 9)
        magnitude = np.digitize(abs(mean), [0.01, 2, 100])
        decimals = (5, 3, 1, 0)[magnitude] if mean else 3
        return f"{mean:,.{decimals}f} ± {std:,.{decimals}f}"

    return runs.groupby(by, sort=False, dropna=False).agg(format_group)


def summarize_segmentation(
    labels: np.ndarray, value: pd.Series, truth: pd.DataFrame
) -> dict[str, float]:
    """Return a segmentation's quality metrics by name. All but the first are percentages.

    They are the number of segments, the smallest and largest size, the customers and the `value`
    left unassigned (label -1), and the variance of `value` explained. If `truth` has columns, the
    adjusted Rand index (up to 1) against the true labels in its first is added.

    Examples
    --------
    >>> labels = np.array([0, 0, 1])
    >>> summarize_segmentation(labels, pd.Series([1, 1, 8]), pd.DataFrame())["segments"]
    2
    """
    is_excluded = labels < 0
    sizes = np.unique_counts(labels[~is_excluded]).counts * 100 / len(labels)
    residual = value - value.groupby(labels).transform("mean")
    summary = {
        "segments": len(sizes),
        "smallest, %": sizes.min(initial=100),
        "largest, %": sizes.max(initial=0),
        "customers left out, %": 100 * is_excluded.mean(),
        "value left out, %": 100 * value[is_excluded].sum() / (value.sum() or np.nan),
        "variance of value explained, %": round(100 - 100 * residual.var() / value.var(), 6),
    }
    if truth.shape[1]:
        rand_index = adjusted_rand_score(truth.iloc[:, 0], labels)
        summary["agreement with the planted truth (ARI)"] = rand_index
    return summary


def compute_bicluster_ratios(
    use: pd.DataFrame, rows: np.ndarray, columns: np.ndarray
) -> pd.DataFrame:
    """Return each bicluster's size, and the ratios of its attribute means to the overall means.

    `use` is customers × attributes, and `rows` and `columns` hold a mask for each bicluster. Its
    row has the lowest, mean and highest ratio, and the three attributes with the highest ratios.

    Examples
    --------
    >>> use = pd.DataFrame({"calls": [3, 1]})
    >>> ratios = compute_bicluster_ratios(use, np.array([[True, False]]), np.array([[True]]))
    >>> ratios["mean ratio"].tolist()
    [1.5]
    """
    overall_means = use.mean()
    records = []
    for row_mask, column_mask in zip(rows, columns, strict=True):
        ratios = use.loc[row_mask, column_mask].mean() / overall_means[column_mask]
        ratios = ratios.round(9).sort_values(ascending=False, kind="stable")
        core = ", ".join(ratios.index[:3])
        records.append(
            (row_mask.sum(), len(ratios), ratios.min(), ratios.mean(), ratios.max(), core)
        )

    return pd.DataFrame(
        records,
        pd.RangeIndex(1, len(rows) + 1, name="bicluster"),
        [
            "customers",
            "attributes",
            "lowest ratio",
            "mean ratio",
            "highest ratio",
            "core attributes",
        ],
    )


def summarize_biclusters(
    X: pd.DataFrame, rows: np.ndarray, columns: np.ndarray, truth: pd.DataFrame
) -> dict[str, float]:
    """Return summary statistics of the biclusters of `X`, whose masks are `rows` and `columns`.

    They are their number, their mean coefficient of variation, their mean capacity (fraction of the
    cells of `X`), the largest Jaccard index between the cells of any two, and the percentage of
    rows that are in at least one. If `truth` has a boolean column for each true group, the mean
    over the groups of the best Jaccard index with a bicluster's rows is added.

    Examples
    --------
    >>> X = pd.DataFrame({"calls": [3, 1]})
    >>> rows = np.array([[True, True]])
    >>> float(summarize_biclusters(X, rows, np.array([[True]]), pd.DataFrame())["mean CV"])
    0.5
    """
    blocks = [X.to_numpy()[np.ix_(*masks)] for masks in zip(rows, columns, strict=True)]
    overlaps = compute_bicluster_jaccard((rows, columns), (rows, columns))[0]
    summary = {
        "biclusters": len(blocks),
        "mean CV": np.mean([block.std() / block.mean() for block in blocks]),
        "mean capacity": np.mean([block.size / X.size for block in blocks]),
        "largest overlap": np.triu(overlaps, 1).max(),
        "customers covered, %": 100 * rows.any(axis=0).mean(),
    }
    if truth.shape[1]:
        true_rows = truth.to_numpy(bool).T[:, None]
        jaccard = (true_rows & rows).sum(axis=2) / (true_rows | rows).sum(axis=2)
        summary["match with the planted groups (Jaccard)"] = jaccard.max(axis=1).mean()
    return summary
