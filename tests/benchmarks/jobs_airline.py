"""χ² selection, discretization and frequent biclusters, on the resampled airline members."""

import math
from functools import partial

import numpy as np
import pandas as pd

from tests.benchmarks.job import Job, format_shape

VALUE_COLUMNS = ["FLIGHT_COUNT", "BP_SUM", "SEG_KM_SUM", "Points_Sum", "FARE"]
LEVEL_COLUMNS = [*VALUE_COLUMNS, "LAST_TO_END", "AVG_INTERVAL", "avg_discount"]
N_PAPER_ATTRIBUTES = 56
N_BINS = 10  # the default of ChiSquareSelector
N_LEVELS = 3  # the default of KMeansLevels

BICLUSTER_SUPPORT = 0.01
MILLION_ITEMSETS_SUPPORT = 0.075  # gives about 1.5 million itemsets
CORRELATED_SUPPORT = 0.02


def make_members(scale):
    """Return twenty numeric columns. Above scale 1, rows are resampled with 1% of noise."""
    from seglib.data.public import load_airline_members

    table = load_airline_members().drop(columns="MEMBER_NO").astype(float)
    table = table.fillna(table.median()).assign(
        FARE_PER_FLIGHT=table.FARE / table.FLIGHT_COUNT,
        KM_PER_FLIGHT=table.SEG_KM_SUM / table.FLIGHT_COUNT,
        POINTS_PER_KM=table.BP_SUM / table.SEG_KM_SUM,
    )
    if scale != 1:
        table = table.sample(frac=scale, replace=scale > 1, random_state=0, ignore_index=True)
    if scale > 1:
        table *= np.random.default_rng(0).lognormal(0, 0.01, table.shape)
    return table


def make_member_levels(scale, columns=None):
    from seglib import KMeansLevels

    table = make_members(scale)
    return KMeansLevels(n_jobs=-1).fit_transform(table[columns or list(table)])


def make_wide_table(scale):
    """Return 56 attributes and the fare. Noisy duplicates replace those that are not public."""
    table = make_members(scale).drop(columns=["SUM_YR_1", "SUM_YR_2"])
    fare = table.pop("FARE")
    rng = np.random.default_rng(0)
    duplicates = [
        (table * rng.lognormal(0, noise, table.shape)).add_suffix(f"_{noise}")
        for noise in (0.1, 0.3, 0.6)
    ]
    return pd.concat([table, *duplicates], axis=1).iloc[:, :N_PAPER_ATTRIBUTES], fare


def make_correlated_levels(scale):
    """Return the terciles of eleven Gaussian columns that have one common factor."""
    rng = np.random.default_rng(0)
    n_rows = round(90_000 * scale)
    values = rng.normal(size=(n_rows, 1)) + 0.6 * rng.normal(size=(n_rows, 11))
    return pd.DataFrame(np.digitize(values, np.quantile(values, [1 / 3, 2 / 3])) + 1)


def select_with_seglib(data):
    from seglib import ChiSquareSelector

    selector = ChiSquareSelector("published").fit(*data)
    return selector.scores_, selector.selected_


def select_with_scipy(data):
    """Run an independent implementation of the published steps, which tests the same pairs."""
    import kmeans1d
    from scipy.stats import chi2_contingency
    from scipy.stats.contingency import crosstab

    def bin_column(column):
        return np.digitize(column, np.linspace(column.min(), column.max(), N_BINS + 1)[1:-1])

    def compute_chi2(first, second):
        return chi2_contingency(crosstab(first, second).count, correction=False).statistic

    X, y = data
    bins = {name: bin_column(column) for name, column in X.items()}
    target_bins = bin_column(y)
    scores = pd.Series({name: compute_chi2(bins[name], target_bins) for name in bins})
    ranked = scores.sort_values(ascending=False, kind="stable")
    grades = np.array(kmeans1d.cluster(ranked.tolist(), 3).clusters)
    weak, relevant, strong = (ranked[grades == grade] for grade in range(3))

    selected_strong = []
    for name in strong.index:
        if all(compute_chi2(bins[name], bins[other]) < strong.min() for other in selected_strong):
            selected_strong.append(name)
    selected_relevant = []
    for name in relevant.index:
        if all(compute_chi2(bins[name], bins[other]) <= weak.max() for other in selected_strong):
            selected_relevant.append(name)
    return scores.to_numpy(), selected_strong + selected_relevant


def check_same_selection(data, actual, expected):
    actual_scores, actual_selection = actual
    expected_scores, expected_selection = expected
    np.testing.assert_allclose(actual_scores, expected_scores)
    assert actual_selection == expected_selection
    return "same scores and selection"


def mine_with_seglib(min_support, table):
    """Return the fitted model, which holds the itemsets unsorted, as the peers do."""
    from seglib import FrequentBiclustering

    return FrequentBiclustering(min_support, "all").fit(table)


def encode_item(column_index, level):
    return (N_LEVELS + 1) * column_index + level


def mine_with_pyfim(min_support, table):
    """Return (itemset, count) pairs."""
    import fim

    transactions = encode_item(np.arange(table.shape[1]), table.to_numpy())
    min_count = math.ceil(round(min_support * len(table), 7))
    return fim.fpgrowth(transactions.tolist(), supp=-min_count)  # A negative support is a count.


def count_itemsets_with_pyfim(table):
    return [count for _, count in mine_with_pyfim(CORRELATED_SUPPORT, table)]


def count_itemsets_with_rusket(table):
    import rusket

    one_hot = pd.get_dummies(table.astype("category"))
    itemsets = rusket.fpgrowth(one_hot, min_support=MILLION_ITEMSETS_SUPPORT, use_colnames=False)
    return itemsets.support.to_numpy() * len(table)


def check_same_counts(table, model, expected_counts):
    np.testing.assert_array_equal(model.counts_[::-1], np.sort(np.rint(expected_counts)))
    return f"the same counts for {model.n_biclusters_:,} itemsets"


def find_bicluster_rows_with_pyfim(table):
    """Return each frequent itemset's rows, as a packed bitset."""
    item_bitsets = {}
    for index, (_, column) in enumerate(table.items()):
        for level in range(1, N_LEVELS + 1):
            has_level = column.to_numpy() == level
            item_bitsets[encode_item(index, level)] = np.packbits(has_level, bitorder="little")

    covers = []
    for itemset, _ in mine_with_pyfim(BICLUSTER_SUPPORT, table):
        cover = item_bitsets[itemset[0]]
        for item in itemset[1:]:
            cover = cover & item_bitsets[item]
        covers.append(cover)
    return covers


def check_same_rows(table, actual, expected):
    assert sorted(row.tobytes() for row in actual) == sorted(row.tobytes() for row in expected)
    return f"the same {len(actual):,} sets of customers"


def discretize_with_seglib(table):
    from seglib import KMeansLevels

    return KMeansLevels(n_jobs=-1).fit_transform(table).to_numpy()


def discretize_with_kmeans1d(table):
    import kmeans1d

    labels = [kmeans1d.cluster(table[name].tolist(), N_LEVELS).clusters for name in table]
    return np.column_stack(labels) + 1


def discretize_with_ckmeans(table):
    import ckmeans

    labels = []
    for _, column in table.items():
        clusters = ckmeans.ckmeans(column.to_numpy(copy=True), N_LEVELS)
        labels.append(np.searchsorted([cluster.max() for cluster in clusters], column))
    return np.column_stack(labels) + 1


def check_same_levels(table, actual, expected):
    np.testing.assert_array_equal(actual, expected)
    return "same levels"


JOBS = [
    Job(
        "χ² selection",
        make_wide_table,
        lambda data: format_shape(data[0]),
        select_with_seglib,
        {"scipy": select_with_scipy},
        check_same_selection,
        target=10,
    ),
    Job(
        "Biclusters with their rows",
        partial(make_member_levels, columns=LEVEL_COLUMNS),
        format_shape,
        lambda table: mine_with_seglib(BICLUSTER_SUPPORT, table).packed_rows_,
        {"pyfim + numpy": find_bicluster_rows_with_pyfim},
        check_same_rows,
        target=2,
    ),
    Job(
        "About a million itemsets",
        make_member_levels,
        format_shape,
        partial(mine_with_seglib, MILLION_ITEMSETS_SUPPORT),
        {"rusket": count_itemsets_with_rusket},
        check_same_counts,
        target=2,
    ),
    Job(
        "All itemsets at 2%",
        make_correlated_levels,
        format_shape,
        partial(mine_with_seglib, CORRELATED_SUPPORT),
        {"pyfim": count_itemsets_with_pyfim},
        check_same_counts,
        target=2,
    ),
    Job(
        "1-D K-means",
        lambda scale: make_members(scale)[LEVEL_COLUMNS],
        format_shape,
        discretize_with_seglib,
        {"ckmeans": discretize_with_ckmeans, "kmeans1d": discretize_with_kmeans1d},
        check_same_levels,
        target=1,
    ),
]
