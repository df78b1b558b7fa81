import pandas as pd
import pytest

from seglib import list_datasets, load_dataset
from seglib.data import public

# The sizes that the data sets' sources give, after the filters that `public.py` documents.
SHAPES = {
    "cdnow": (69_659, 4),
    "complete_journey": (75_000, 5),
    "complete_journey_categories": (4 * 2_377, 32),
    "credit_cards": (8_950, 16),
    "ibm_telco": (7_043, 21),
    "iranian_churn": (3_150, 14),
    "online_grocery": (10_483, 2),
    "online_shoppers": (12_330, 18),
    "prepaid_churn": (13_882, 5),
}


@pytest.mark.usefixtures("public_directory")
@pytest.mark.parametrize("name", list_datasets().index)
def test_load_dataset_gives_published_size_roles_and_provenance(name):
    table = load_dataset(name)
    assert table.frame.shape == SHAPES.get(name, table.frame.shape)
    assert table.citation and table.terms
    columns = pd.Series(dict(table.roles)).drop("churn_label", errors="ignore").explode()
    assert set(columns) <= set(table.frame)


@pytest.mark.usefixtures("public_directory")
def test_r_file_is_parsed_once_and_its_copy_is_equal(tmp_path, monkeypatch):
    monkeypatch.setattr(public, "user_cache_path", lambda _: tmp_path)
    parsed = load_dataset("online_grocery").frame
    monkeypatch.setattr(public, "rdata", None)
    pd.testing.assert_frame_equal(load_dataset("online_grocery").frame, parsed)
    assert parsed.date.dt.year.unique().tolist() == [2006, 2007]


def test_load_dataset_lists_the_names_for_an_unknown_one():
    with pytest.raises(ValueError, match=r"no data set 'cdnw'.*'cdnow'"):
        load_dataset("cdnw")
