"""The public data sets, which are downloaded on first use and verified by their checksums."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from seglib.data import public
from seglib.errors import InputError


class CustomerTable(NamedTuple):
    """A table with the roles of its columns and, if it is public, its provenance.

    Attributes
    ----------
    frame : DataFrame
    roles : dict
        Keyword arguments of the analysis functions, such as `{"date_column": "date"}`.
    title, citation, terms : str
        The name to display, the source to credit, and what is known of the license.
    task : str
        The benchmark task that uses the table by default, or "".
    basis : str
        Whether the table is a replicated paper's own data.
    """

    frame: pd.DataFrame
    roles: Mapping[str, Any] = frozendict()
    title: str = ""
    citation: str = ""
    terms: str = ""
    task: str = ""
    basis: str = "stand-in data"


def list_datasets() -> pd.DataFrame:
    """Return each public data set's title, benchmark task, citation and license terms, by name.

    Examples
    --------
    >>> list_datasets().query("task == 'usage'").index.tolist()
    ['prepaid_usage', 'complete_journey_categories']
    """
    catalog = pd.DataFrame.from_dict(public.DATASETS, orient="index")
    return catalog[["title", "task", "citation", "terms"]].rename_axis("name")


def load_dataset(name: str) -> CustomerTable:
    """Load the public data set `name`, with its column roles and citation.

    It is read from the directory in the environment variable SEGLIB_DATA if that is set, and
    otherwise downloaded once and cached. `list_datasets` has the names.

    Examples
    --------
    >>> cdnow = load_dataset("cdnow")  # doctest: +SKIP
    >>> seglib.segment_customers(cdnow.frame, **cdnow.roles)  # doctest: +SKIP
    """
    if name not in public.DATASETS:
        raise InputError(f"There is no data set {name!r}. Choose from {list(public.DATASETS)}.")
    frame = getattr(public, f"load_{name}")().reset_index(drop=True)
    entry = public.DATASETS[name]
    return CustomerTable(frame, **entry | {"roles": frozendict(entry["roles"])})
