"""Checking that the inferred columns of a transaction's amount are unambiguous."""

import math
from dataclasses import replace

import pandas as pd

from seglib.data.heuristics import is_total
from seglib.data.names import ALIASES, has_keyword, match_columns
from seglib.data.transactions import TransactionFeatures
from seglib.errors import InputError
from seglib.options import AnalysisOptions

_TOLERANCE = 0.05  # Two totals that differ by less are equivalent
_MAX_TOTAL_RATIO = 3  # Beyond this, discounts and taxes do not explain a difference


def check_amount_columns(
    builder: TransactionFeatures, sample: pd.DataFrame, options: AnalysisOptions
) -> None:
    """Raise an InputError if the amounts that `builder` computes may not be the customers' spend.

    `sample` has rows of the table. A column that `options` names is trusted.
    """
    is_refund_inferred = builder.refund and not getattr(options, "refund_column", None)
    if is_refund_inferred and has_keyword(builder.amount or "", "net"):
        raise InputError(
            f"Column {builder.amount!r} may be net of {builder.refund!r}. If so, `exclude` "
            f"{builder.refund!r}. If not, set `refund_column` to it.",
            exclude=[builder.refund],
        )
    if getattr(options, "amount_column", None) or getattr(options, "price_column", None):
        return

    if builder.price and match_columns(ALIASES["weight"], [str(builder.quantity)]):
        raise InputError(
            f"Column {builder.price!r} may be a line's total, or a price per unit of "
            f"{builder.quantity!r}. Set `amount_column` or `price_column` to it.",
            amount_column=builder.price,
        )
    if builder.price or match_columns(ALIASES["freight"], [builder.amount or ""]):
        _check_other_totals(replace(builder, refund=None), sample)


def _check_other_totals(builder: TransactionFeatures, sample: pd.DataFrame) -> None:
    """Raise an InputError if another total exceeds the freight, or is near price × quantity."""
    numbers = sample.apply(pd.to_numeric, errors="coerce")
    total = builder.compute_amounts(numbers).sum()
    source = repr(builder.amount) if builder.amount else f"{builder.price!r} × {builder.quantity!r}"
    low, high = (1 / _MAX_TOTAL_RATIO, _MAX_TOTAL_RATIO) if builder.price else (1, math.inf)
    for name, column in sample.items():
        is_plausible = is_total(column) and low * total < column.sum() < high * total
        if is_plausible and not math.isclose(column.sum(), total, rel_tol=_TOLERANCE):
            remedy = "one of them"
            if builder.price:
                remedy = f"the former, or `price_column` to {builder.price!r}"
            raise InputError(
                f"The amount could be {name!r} or {source}. Set `amount_column` to {remedy}.",
                amount_column=name,
            )

    for price in match_columns(ALIASES["price"], list(sample)) if builder.amount else ():
        quantities = numbers[builder.quantity] if builder.quantity else 1
        if not math.isclose((numbers[price] * quantities).sum(), total, rel_tol=_TOLERANCE):
            option = "price_column" if builder.quantity else "amount_column"
            raise InputError(
                f"The amount could be {source}, or follow from {price!r}. Set `amount_column` to "
                f"the former, or `{option}` to the latter.",
                **{option: price},
            )
