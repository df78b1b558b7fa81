"""The column roles of each analysis, and its simulated and public data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from seglib.data import simulate
from seglib.data.features import FeatureBuilder, MonthlyFees, MonthlyMeans
from seglib.data.names import ALIASES
from seglib.data.transactions import TransactionFeatures


class Role(NamedTuple):
    """An option that names a column. If it is not set, a column named as an alias is used."""

    description: str
    column_type: str | None
    aliases: Sequence[str] = ()
    depends_on: str | None = None  # The role without which this one does not apply
    is_required: bool = False  # Wherever it applies
    alternative: str | None = None  # A role that can replace this one

    @property
    def is_period(self) -> bool:
        """Whether the column is a date or month, so that a customer can have several rows."""
        return self.column_type in ("date", "month")


@dataclass(frozen=True)
class DatasetSpec:
    """What an analysis needs from a table."""

    simulator: Callable[[int, float], simulate.Simulation]
    public_data: str  # A name in `seglib.datasets`
    roles: Mapping[str, Role]  # By option name; a role follows those that it depends on
    aggregator: type[FeatureBuilder] = FeatureBuilder  # For a table with a date or month
    numeric_only: bool = False
    max_classes: int | None = None  # None if the target is an amount
    target_summands: tuple[str, ...] = ()  # Columns whose sum is the default target

    @property
    def period_option(self) -> str:
        """The name of the date or month option, or "" if there is none."""
        return next((option for option, role in self.roles.items() if role.is_period), "")

    def create_builder(self, role_columns: Mapping[str, str]) -> FeatureBuilder:
        """Return an unfitted feature builder, which aggregates rows if there is a date or month.

        `role_columns` maps options such as "date_column" to column names. The caller sets the
        builder's feature `columns` later.
        """
        builder = self.aggregator if self.period_option in role_columns else FeatureBuilder
        arguments: dict[str, Any] = {
            field.name: role_columns.get(f"{field.name}_column")
            for field in fields(builder)
            if f"{field.name}_column" in self.roles
        }
        return builder([], **arguments)


_MONTHLY_ROLES = {
    "month_column": Role("the month", "month", ALIASES["month"]),
    "year_column": Role("the year", "number", ALIASES["year"], "month_column"),
}
_CHURN_ROLES = {
    "target": Role("the churn label", None, ALIASES["churn"], is_required=True),
    **_MONTHLY_ROLES,
    "value_column": Role("the customer value", "number"),
    "fee_column": Role(
        "the monthly fee",
        "number",
        ALIASES["fee"] + ALIASES["amount"],
        "month_column",
        is_required=True,
    ),
    "local_fee_column": Role("the local-call fee", "number", ALIASES["local_fee"], "month_column"),
}
_TRANSACTION_ROLES = {
    "date_column": Role("the transaction date", "date", ALIASES["date"]),
    "quantity_column": Role("the quantity", "number", ALIASES["quantity"], "date_column"),
    "price_column": Role("the unit price", "number", ALIASES["price"], "quantity_column"),
    "amount_column": Role(
        "the amount charged", "number", ALIASES["amount"], alternative="price_column"
    ),
    "refund_column": Role("the refunded amount", "number", ALIASES["refund"], "date_column"),
    "shipment_column": Role("the order number", "id", ALIASES["shipment"], "date_column"),
    "add_on_column": Role("the add-on revenue", None, ALIASES["add_on"], "date_column"),
    "influence_column": Role("the influence", "number", ALIASES["influence"], "date_column"),
}
_CUSTOMER_VALUE = Role(
    "the customer value, such as the total fare",
    "number",
    ALIASES["fare"] + ALIASES["amount"],
    is_required=True,
)

SPECS = frozendict(
    airline=DatasetSpec(
        simulate.airline_members,
        "airline_members",
        {"target": _CUSTOMER_VALUE},
        target_summands=("SUM_YR_1", "SUM_YR_2"),
    ),
    railway=DatasetSpec(
        simulate.waybills,
        "online_retail",
        _TRANSACTION_ROLES,
        TransactionFeatures,
        numeric_only=True,
    ),
    telecom_segments=DatasetSpec(
        simulate.usage_matrix,
        "prepaid_usage",
        _MONTHLY_ROLES | {"value_column": Role("the customer value", "number")},
        MonthlyMeans,
        numeric_only=True,
    ),
    telecom_churn=DatasetSpec(
        simulate.monthly_fees,
        "prepaid_churn",
        _CHURN_ROLES,
        MonthlyFees,
        max_classes=2,
    ),
    ecommerce=DatasetSpec(
        simulate.shop_customers,
        "online_shoppers",
        {"target": Role("the class to predict", None, ALIASES["class"], is_required=True)},
        max_classes=50,
    ),
)
