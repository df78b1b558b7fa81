import inspect

import numpy as np
import pandas as pd
import pytest

from seglib import OCATClassifier
from seglib.methods.clauses import published
from tests.support import read_files, run_cells

STEPS = [
    published.find_fragments,
    published.make_binary_codes,
    published.split_examples,
    published.learn_ocat_rule,
    published.find_exact_clause,
    published.find_ra1_clause,
    published.select_best_rule,
    published.list_maxterms,
]


def run_notebook(directory, table, **options):
    directory.mkdir(exist_ok=True)
    path = directory / "customers.csv"
    table.to_csv(path, index=False)
    return run_cells("telecom_churn", directory / "out", data=path, n_splits=3, **options)


def make_table(X, has_churned):
    return pd.DataFrame(X).add_prefix("x").assign(churn=has_churned.astype(int))


def make_clusters():
    """Each feature has four tight clusters, and two combinations of them churn."""
    rng = np.random.default_rng(1)
    clusters = rng.integers(4, size=(600, 5))
    a, b, c = clusters.T[:3]
    has_churned = ((a == 3) & (b < 2)) | ((b == 2) & (c == 1))
    return make_table(100 * clusters + rng.random(clusters.shape) / 10, has_churned)


def make_wide_noise():
    rng = np.random.default_rng(1)
    return make_table(rng.integers(2, size=(300, 30)), rng.random(300) < 0.4)


def make_narrow_noise():
    """The exact search prunes little on 13 random bits."""
    rng = np.random.default_rng(1)
    return make_table(rng.integers(2, size=(400, 13)), rng.random(400) < 0.35)


def make_one_clause():
    """The exact search finds the only clause with no backtracking."""
    bits = np.random.default_rng(1).integers(2, size=(400, 8))
    return make_table(bits, bits[:, 0] & bits[:, 1])


def make_one_noise_column():
    rng = np.random.default_rng(1)
    return make_table(rng.random((400, 1)), rng.random(400) < 0.2)


@pytest.mark.parametrize(
    ("make_customers", "alpha", "holding", "failing"),
    [
        (make_clusters, None, "C1 C2 C3 C5 C6 C7", ""),
        (make_one_clause, None, "", "C4"),
        (make_wide_noise, None, "", "C3 C6 C7"),
        (make_narrow_noise, 0.4, "C4", ""),
        (make_one_noise_column, None, "", "C1 C2 C5"),
    ],
)
def test_each_claim_holds_on_one_table_and_fails_on_another(
    make_customers, alpha, holding, failing, tmp_path
):
    run_notebook(tmp_path, make_customers(), alpha=alpha)
    verdicts = pd.read_csv(tmp_path / "out/claims.csv", index_col="id").verdict
    expected = dict.fromkeys(holding.split(), "holds") | dict.fromkeys(failing.split(), "fails")
    assert verdicts[list(expected)].to_dict() == expected


def test_pasted_steps_give_the_same_tables_and_an_edit_changes_them(tmp_path):
    pasted = {step.__name__: inspect.getsource(step) for step in STEPS}
    edited = {"find_fragments": "def find_fragments(values, **_): return 1 * (values > 150)"}
    tables = {}
    for name, replacements in {"original": {}, "pasted": pasted, "edited": edited}.items():
        run_notebook(tmp_path / name, make_clusters(), replace=replacements, skip_tag=None)
        tables[name] = read_files(tmp_path / name / "out", "tables/*.csv")

    assert tables["pasted"] == tables["original"]
    for path in ("tables/runs.csv", "tables/clauses.csv", "tables/side_by_side.csv"):
        assert tables["edited"][path] != tables["original"][path]


@pytest.mark.parametrize("reading", [None, "majority"])
def test_as_published_equals_the_notebook(reading, tmp_path):
    table = make_clusters()
    table.loc[:29, "churn"] ^= 1
    namespace = run_notebook(tmp_path, table, reading=reading)
    dataset = namespace["dataset"]
    training_ids = namespace["X"].index[namespace["train"]]
    pipeline = OCATClassifier.as_published(reading=reading)
    pipeline.fit(dataset.features.loc[training_ids], dataset.target.loc[training_ids])

    assert pipeline[-1].clauses_ == namespace["rules"][0] != []
    assert pipeline.predict_proba(dataset.features).shape == (600, 2)


def test_bootstrap_copies_stay_on_one_side_and_the_null_control_removes_the_gain(tmp_path):
    namespace = run_notebook(tmp_path, make_clusters(), seed=1, null_control=True)
    for train, test in namespace["splits"]:
        assert len(set(train)) < len(train)
        assert set(train).isdisjoint(test)
    assert pd.read_csv(tmp_path / "out/claims.csv", index_col="id").verdict["C7"] == "fails"
