"""Input columns, such as a customer's name, that are copied beside the predictions.

Until a table is complete, they have the prefix `CARRIED_PREFIX`, so that an input column named
`status` or `value` is not mistaken for a prediction.
"""

import numpy as np
import pandas as pd

from seglib.data.features import FeatureBuilder

CARRIED_PREFIX = "input: "


def collect_carried_columns(
    builder: FeatureBuilder, rows: pd.DataFrame, customer_indices: np.ndarray, names: list[str]
) -> pd.DataFrame:
    """Return each customer's last non-missing value in the input columns `names`.

    These columns, such as a customer's name, are copied to the output. The result is indexed by
    customer index, and its column names start with `CARRIED_PREFIX`.
    """
    if not names:
        return pd.DataFrame()
    latest = builder.select_latest(rows[names].set_axis(customer_indices), rows)
    return latest.groupby(level=0).last().add_prefix(CARRIED_PREFIX)


def finalize_carried_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Move the columns copied from the input to just after the id column, and rename them.

    Each loses its `CARRIED_PREFIX`, unless `table` already has a column of that name.
    """
    carried = {
        column: column.removeprefix(CARRIED_PREFIX)
        for column in table.columns[1:]
        if column.startswith(CARRIED_PREFIX)
    }
    if not carried:
        return table
    order = list(dict.fromkeys([table.columns[0], *carried, *table]))
    new_names = {column: name for column, name in carried.items() if name not in table}
    return table[order].rename(columns=new_names)
