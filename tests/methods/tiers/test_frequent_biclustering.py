import pickle
from collections import Counter
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import estimator_checks_generator

from seglib import FrequentBiclustering, KMeansLevels
from seglib.data.public import load_airline_members
from seglib.methods.tiers import itemsets

KINDS = ["all", "closed", "maximal"]


@pytest.fixture(params=["numpy", "compiled", "apriori", "fpgrowth"])
def engine(request, monkeypatch):
    monkeypatch.setattr(itemsets, "_MAX_NUMPY_WORDS", 0 if request.param == "compiled" else 2**25)
    # At this limit, the test tables cover both the serial and the partitioned search.
    monkeypatch.setattr(itemsets, "_MAX_SERIAL_WORDS", 12)
    if request.param == "numpy":  # The compiled search is always used once it is imported.
        monkeypatch.setattr(itemsets, "sys", SimpleNamespace(modules={}))
    return "bitset" if request.param in ("numpy", "compiled") else request.param


def make_levels(seed):
    rng = np.random.default_rng(seed)
    distinct_rows = rng.choice([1, 2, 3, np.nan], (25, 5), p=[0.55, 0.25, 0.1, 0.1])
    table = pd.DataFrame(distinct_rows[rng.geometric(0.12, 150) % 25], columns=list("ABCDE"))
    return table.assign(F=[table.A, 1, table.B.map({1: "low", 2: "high"})][seed % 3])


def extract_itemsets(table):
    levels = table.drop(columns=["customers", "support", "lift"])
    return [
        frozenset((k, v) for k, v in row.items() if pd.notna(v))
        for row in levels.to_dict("records")
    ]


def mine_by_brute_force(table, min_count, kind):
    counts = Counter()
    for row in table.to_dict("records"):
        items = [item for item in row.items() if pd.notna(item[1])]
        counts.update(
            frozenset(subset)
            for size in range(len(items))
            for subset in combinations(items, size + 1)
        )
    frequent = {itemset: count for itemset, count in counts.items() if count >= min_count}
    return {
        itemset: count
        for itemset, count in frequent.items()
        if kind == "all"
        or not any(
            itemset < other and (kind == "maximal" or n == count) for other, n in frequent.items()
        )
    }


def match_rows(table, itemset):
    return np.logical_and.reduce([table[name] == level for name, level in itemset])


@pytest.mark.filterwarnings("ignore:No level is shared")
def test_estimator_checks():
    for estimator, check in estimator_checks_generator(FrequentBiclustering()):
        check(estimator)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_itemsets_match_brute_force(engine, kind, seed):
    table = make_levels(seed)
    min_count = [1, 8, 30][seed // 2]
    result = FrequentBiclustering(min_count, kind, engine).fit(table).table_
    expected = mine_by_brute_force(table, min_count, kind)
    assert len(result) == len(expected)
    assert dict(zip(extract_itemsets(result), result.customers, strict=True)) == expected


@pytest.mark.parametrize("seed", range(3))
def test_rows_columns_and_lift_match_a_direct_count(seed):
    population = make_levels(seed)
    segment = population[population.C == 1]
    model = FrequentBiclustering(0.1, "all").fit(segment, population=population.iloc[:, ::-1])
    without_population = FrequentBiclustering(0.1, "all").fit(segment)
    for i, itemset in enumerate(extract_itemsets(model.table_)):
        rows, columns = model.get_indices(i)
        row_mask = match_rows(segment, itemset)
        assert np.array_equal(rows, np.flatnonzero(row_mask))
        assert np.array_equal(model.rows_[i], row_mask)
        assert (
            set(segment.columns[columns])
            == set(segment.columns[model.columns_[i]])
            == set(dict(itemset))
        )
        assert model.table_.lift[i] == pytest.approx(
            row_mask.mean() / match_rows(population, itemset).mean()
        )
        independent = np.prod([match_rows(segment, [item]).mean() for item in itemset])
        assert without_population.table_.lift[i] == pytest.approx(row_mask.mean() / independent)
    assert np.array_equal(model.packed_rows_, np.packbits(model.rows_, axis=1, bitorder="little"))
    assert np.array_equal(model.counts_, model.rows_.sum(axis=1))
    assert pickle.loads(pickle.dumps(model)).table_.equals(model.table_)


@pytest.mark.parametrize("kind", KINDS)
def test_every_engine_and_row_order_gives_the_same_table(engine, kind):
    table = make_levels(2)
    shuffled = table.sample(frac=1, random_state=0)
    expected = FrequentBiclustering(0.05, kind, "fpgrowth").fit(table).table_
    pd.testing.assert_frame_equal(
        FrequentBiclustering(0.05, kind, engine).fit(shuffled).table_, expected
    )


def test_engines_agree_on_airline_members(public_directory):
    levels = KMeansLevels().fit_transform(
        load_airline_members()[["FLIGHT_COUNT", "BP_SUM", "LAST_TO_END", "AGE", "FARE"]]
    )
    bitset, *others = (
        FrequentBiclustering(0.01, "all", engine).fit(levels)
        for engine in ("bitset", "apriori", "fpgrowth")
    )
    assert all(bitset.table_.equals(other.table_) for other in others)


@pytest.mark.parametrize(
    ("name", "count", "expected"),
    [
        ("chess", 2877, 622),
        ("chess", 2557, 8227),
        ("mushroom", 3250, 565),
        ("mushroom", 1625, 53583),
    ],
)
def test_itemset_counts_match_fimi_benchmarks(reference_directory, engine, name, count, expected):
    if engine != "bitset" and expected > 10_000:
        pytest.skip("mlxtend takes seconds here, and the three other counts cover it")
    lines = (reference_directory / "itemsets" / f"{name}.dat").read_text().splitlines()
    table = np.array([line.split() for line in lines], dtype=int)
    assert FrequentBiclustering(count, "all", engine).fit(table).n_biclusters_ == expected


def test_more_items_than_one_word_holds(engine):
    table = pd.DataFrame(np.random.default_rng(0).integers(0, 40, (300, 3))).add_prefix("c")
    result = FrequentBiclustering(2, "closed", engine).fit(table).table_
    assert dict(
        zip(extract_itemsets(result), result.customers, strict=True)
    ) == mine_by_brute_force(table, 2, "closed")


def test_itemset_exactly_at_min_support_is_frequent(engine):
    table = pd.DataFrame({"A": [1] * 7 + [None] * 18, "B": [1] * 7 + [None] * 18})
    assert frozenset({("A", 1), ("B", 1)}) in extract_itemsets(
        FrequentBiclustering(0.28, "all", engine).fit(table).table_
    )


def test_unreachable_min_support_warns_and_gives_empty_result(engine):
    with pytest.warns(UserWarning, match="highest support is 0.75"):
        model = FrequentBiclustering(0.9, engine=engine).fit(pd.DataFrame({"A": [1, 1, 1, 2]}))
    assert model.table_.empty and model.top().empty
    assert list(model.table_) == ["A", "customers", "support", "lift"]
    assert model.rows_.shape == (0, 4)
    assert model.best_support_ == 0.75


@pytest.mark.parametrize(
    ("support", "count"), [(10, 10), (10.0, 10), (1, 1), (1.0, 150), (0.101, 16)]
)
def test_min_support_accepts_fraction_or_count(support, count):
    assert FrequentBiclustering(support).fit(make_levels(1)).min_count_ == count


def test_every_engine_enforces_max_itemsets(engine):
    with pytest.raises(ValueError, match="limit of 50,000 itemsets"):
        FrequentBiclustering(0.1, "all", engine, max_itemsets=50_000).fit(np.zeros((90, 30)))


def test_closed_itemsets_avoid_explosion_on_identical_columns():
    table = np.repeat(np.arange(90)[:, None] % 3, 30, axis=1)
    with pytest.raises(ValueError, match=r"limit of 5,000,000 itemsets.*closed"):
        FrequentBiclustering(0.1, "all").fit(table)
    columns = FrequentBiclustering(0.1, "closed").fit(table).columns_
    assert columns.sum(axis=1).tolist() == [30, 30, 30]


@pytest.mark.parametrize("kind", ["all", "closed"])
def test_max_itemsets_is_exact(kind):
    table = make_levels(0)
    n = len(mine_by_brute_force(table, 5, kind))
    assert FrequentBiclustering(5, kind, max_itemsets=n).fit(table).n_biclusters_ == n
    with pytest.raises(ValueError, match="limit"):
        FrequentBiclustering(5, kind, max_itemsets=n - 1).fit(table)


@pytest.mark.parametrize("seed", range(3))
def test_top_matches_greedy_selection(seed):
    model = FrequentBiclustering(0.05, "all").fit(make_levels(seed))
    rows = model.rows_
    table = model.table_
    scores = (table.customers * np.log(table.lift)).round(6)
    expected = []
    for i in scores.sort_values(ascending=False, kind="stable").index:
        if all((rows[i] & rows[j]).sum() <= 0.5 * (rows[i] | rows[j]).sum() for j in expected):
            expected.append(i)
    pd.testing.assert_frame_equal(model.top(6), table.loc[expected[:6]])


def test_attribute_named_like_a_measure_is_renamed():
    table = FrequentBiclustering().fit(pd.DataFrame({"support": ["phone", "phone", "mail"]})).table_
    assert table["support (level)"].tolist() == ["phone", "mail"]


@pytest.mark.parametrize(
    "options",
    [
        {"min_support": 0},
        {"min_support": 2.5},
        {"min_support": "5%"},
        {"kind": "open"},
        {"engine": "eclat"},
    ],
)
def test_error_message_names_invalid_parameter(options):
    [(name, value)] = options.items()
    with pytest.raises(ValueError, match=f"{name}.*{value}"):
        FrequentBiclustering(**options).fit([[1]])


def test_error_message_names_continuous_column():
    with pytest.raises(ValueError, match="'spend' has 6,000"):
        FrequentBiclustering(1).fit(pd.DataFrame({"spend": np.arange(6000) / 7}))
