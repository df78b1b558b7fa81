import inspect
import json

import numpy as np
import pandas as pd
import pytest

from seglib import RoughSetTree
from seglib.methods.rough_sets import published
from tests.support import read_code_cells, run_cells

PRINTED_STEPS = [
    name
    for cell in read_code_cells("ecommerce")
    if cell.source.startswith("report.show_steps")
    for name in vars(published)
    if name in cell.source
]


def run_notebook(directory, table=None, **parameters):
    """Run the notebook on `table`, or on a small simulated data set, and return its namespace."""
    if table is not None:
        table.to_csv(directory / "shop.csv", index=False)
        parameters["data"] = directory / "shop.csv"
    return run_cells("ecommerce", directory / "out", scale=0.1, n_folds=2, **parameters)


def read_output(namespace, path, **options):
    return pd.read_csv(f"{namespace['output_dir']}/{path}", **options)


def read_claims(namespace):
    return read_output(namespace, "claims.csv", index_col="id")


@pytest.fixture(scope="module")
def default_run(tmp_path_factory):
    return run_notebook(tmp_path_factory.mktemp("default"), skip_tag=None)


@pytest.fixture
def bits():
    return pd.DataFrame(np.random.default_rng(0).integers(0, 2, (600, 5)), columns=list("abcde"))


def test_worked_example_is_a_consistency_check_that_holds(default_run):
    example = read_claims(default_run).loc["E1":"E4"]
    assert example.verdict.tolist() == ["untestable", "holds", "holds", "holds"]
    assert set(example.basis) == {"consistency check"}
    assert default_run["example_core"] == default_run["example_reduct"] == [0, 1, 2, 4]
    assert len(read_output(default_run, "tables/example_reduced.csv")) == 8
    assert read_output(default_run, "exhibits.csv").dropna().label.nunique() >= 5


@pytest.mark.parametrize("reading", [reading.name for reading in published.READINGS])
def test_as_published_gives_the_rules_of_the_notebook(reading, tmp_path):
    namespace = run_notebook(tmp_path, reading=reading)
    dataset = namespace["dataset"]
    tree = RoughSetTree.as_published(reading).fit(dataset.features, dataset.target)
    assert list(tree.rule_list_.rules) == published.extract_rules(namespace["root"])

    id3 = RoughSetTree.as_published(reading, method="id3").fit(dataset.features, dataset.target)
    assert len(id3.rules_) == namespace["id3_rule_count"]


def test_pasted_steps_give_the_same_results(default_run, tmp_path):
    sources = {name: inspect.getsource(getattr(published, name)) for name in PRINTED_STEPS}
    pasted = run_notebook(tmp_path, replace=sources, skip_tag=None)
    assert pasted["grow_tree"] is not published.grow_tree
    for path in "claims.csv", "tables/paper_rules.csv", "tables/side_by_side.csv":
        assert read_output(pasted, path).equals(read_output(default_run, path))


def test_redefined_step_changes_the_claims_but_not_the_delivered_tree(default_run, tmp_path):
    step = "def choose_attribute(significances, gains, any_tie):\n    return int(gains.argmin())"
    edited = run_notebook(tmp_path, replace={"choose_attribute": step}, skip_tag=None)
    assert edited["rule_count"] != default_run["rule_count"]
    assert not edited["paper_rules"].equals(default_run["paper_rules"])
    assert read_claims(edited).verdict["E4"] != "holds"
    assert edited["result"].customers.equals(default_run["result"].customers)

    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert manifest["finding"].startswith("With choose_attribute redefined")


def test_null_replicate_keeps_copies_of_a_customer_in_one_fold(tmp_path):
    namespace = run_notebook(tmp_path, seed=1, null_control=True, skip_tag=None)
    rows = namespace["rows"]
    assert len(set(rows)) < len(rows)
    assert pd.Series(namespace["folds"]).groupby(rows).nunique().max() == 1
    assert (namespace["classes"][namespace["labels"]] != namespace["trial"].y).any()


def test_claims_hold_where_attributes_matter_only_together(bits, tmp_path):
    namespace = run_notebook(tmp_path, bits.assign(value=bits.a ^ bits.b ^ bits.c))
    assert read_claims(namespace).verdict["E5":"E7"].tolist() == ["holds"] * 3
    assert namespace["rule_count"] == 8
    # The reduction makes 7 passes over 32 distinct rows. Each of the tree's three levels has 8
    # rows, and its k = 3, 2, 1 candidates take k + 1 partitions, and k more for gain if k > 1.
    assert namespace["operation_count"] == 7 * 32 + 8 * (7 + 5 + 2)


def test_simplicity_and_bias_claims_fail_where_labels_are_noisy(bits, tmp_path):
    # Each of the 32 groups has both classes, so either tree needs a rule for each.
    value = bits.a ^ (np.random.default_rng(1).random(600) < 0.3)
    namespace = run_notebook(tmp_path, bits.assign(value=value.astype(int)))
    assert read_claims(namespace).verdict[["E5", "E6"]].tolist() == ["fails", "fails"]
    # ID3 is charged for the 64 distinct rows only, as the paper's method is.
    assert namespace["id3_operation_count"] == 64 * (5 + 4 + 3 + 2 + 1)


def test_efficiency_claim_fails_where_id3_stops_early(bits, tmp_path):
    table = bits.assign(value=bits.a & bits.b)
    namespace = run_notebook(tmp_path, table, reading="counts kept")
    assert read_claims(namespace).verdict["E7"] == "fails"
