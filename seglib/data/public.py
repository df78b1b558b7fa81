"""The public data sets: downloaded from a pinned URL and checked, or read from `SEGLIB_DATA`."""

import contextlib
import hashlib
import os
import tempfile
import tomllib
import warnings
import zipfile
from pathlib import Path

import pandas as pd
from platformdirs import user_cache_path
lazy import pooch
lazy import rdata

from seglib.errors import InputError

_CATALOG = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
FILES = _CATALOG["files"]
DATASETS = _CATALOG["datasets"]

_N_CATEGORIES = 30  # Rarer product categories are almost all zeros in the sample


def fetch_file(name: str) -> Path:
    """Return the local path of the public data file `name`, after verifying its SHA-256.

    It is in the directory that the environment variable SEGLIB_DATA names or, if that is unset, in
    the user's cache, to which it is downloaded on first use. A failure raises an InputError.
    """
    url = FILES[name]["address"]
    sha256 = FILES[name]["sha256"]
    data_directory = os.environ.get("SEGLIB_DATA")
    if data_directory:
        path = Path(data_directory, name)
        if not path.is_file():
            raise InputError(
                f"SEGLIB_DATA has no {name}. Save {url} as {path}, or unset SEGLIB_DATA."
            )
        if hashlib.sha256(path.read_bytes()).hexdigest() != sha256:
            raise InputError(
                f"{path} is not the pinned file: its SHA-256 should be {sha256}. Get it from {url}."
            )
        return path

    # In a notebook, importing pooch warns that its progress bar lacks ipywidgets.
    with warnings.catch_warnings(action="ignore"):
        pooch.get_logger().setLevel("WARNING")
    directory = user_cache_path("seglib")
    cache = pooch.create(
        directory, "", registry={name: sha256}, urls={name: url}, retry_if_failed=1
    )
    try:
        return Path(cache.fetch(name))
    except (OSError, ValueError) as error:
        raise InputError(
            f"Could not download {name} in two attempts. Save {url} as {directory / name}, "
            f"or set SEGLIB_DATA to a directory that contains it. The cause: {error}"
        ) from error


def load_airline_members() -> pd.DataFrame:
    """Load 62,988 frequent flyers, adding total fare, discount-weighted km and bonus points."""
    with zipfile.ZipFile(fetch_file("sa-customer-segmentation.zip")) as archive:
        parts = [
            pd.read_csv(archive.open(name), dtype={"MEMBER_NO": "str"}, encoding_errors="replace")
            for name in ("flight_train.csv", "flight_test.csv")
        ]
    members = pd.concat(parts, ignore_index=True)
    members = members.drop(columns=["GENDER", "WORK_CITY", "WORK_PROVINCE", "WORK_COUNTRY"])
    members = members[["MEMBER_NO", *members.select_dtypes("number")]]
    members = members.fillna({"SUM_YR_1": 0, "SUM_YR_2": 0})
    return members.assign(
        WEIGHTED_SEG_KM=members.SEG_KM_SUM * members.avg_discount,
        BONUS_POINTS=members.Points_Sum - members.BP_SUM,
        FARE=members.SUM_YR_1 + members.SUM_YR_2,
    )


def load_online_retail() -> pd.DataFrame:
    """Load the Online Retail invoice lines, without cancellations.

    Each row has `customer`, `waybill` (the invoice number), `date`, `charge`, `volume` (the
    quantity) and `add_on` (the charge, if it is for postage).
    """
    lines = _read_r_table("onlineretail.rda")
    lines = lines[(lines.Quantity > 0) & (lines.UnitPrice >= 0)]
    charges = lines.Quantity * lines.UnitPrice
    return pd.DataFrame(
        {
            "customer": lines.CustomerID.astype("Int64").astype("str"),
            "waybill": lines.InvoiceNo,
            "date": pd.to_datetime(lines.InvoiceDate, unit="s").dt.as_unit("us"),
            "charge": charges,
            "volume": lines.Quantity,
            "add_on": charges.where(lines.StockCode == "POST", 0.0),
        }
    )


def load_complete_journey() -> pd.DataFrame:
    """Load 75,000 grocery receipt lines of 2,377 households in 2017, in the stores' time zone."""
    lines = _read_r_table("transactions_sample.rda")
    times = pd.to_datetime(lines.transaction_timestamp, unit="s", utc=True)
    return pd.DataFrame(
        {
            "customer": lines.household_id,
            "basket": lines.basket_id,
            "date": times.dt.tz_convert("America/New_York").dt.tz_localize(None),
            "charge": lines.sales_value,
            "product": lines.product_id,
        }
    )


def load_complete_journey_categories() -> pd.DataFrame:
    """Load grocery spend in the 30 most frequent categories, one row per household and quarter."""
    lines = load_complete_journey()
    products = _read_r_table("products.rda").set_index("product_id")
    categories = lines["product"].map(products.product_category)
    quarters = lines.date.dt.to_period("Q").dt.start_time.rename("quarter")
    spend = lines.pivot_table("charge", ["customer", quarters], categories, "sum", dropna=False)
    frequent = categories.value_counts().index[:_N_CATEGORIES]
    return spend[frequent].fillna(0).reset_index()


def load_online_grocery() -> pd.DataFrame:
    """Load 10,483 purchases by 1,525 customers over two years. They have no amounts."""
    purchases = _read_r_table("groceryElog.rda")
    dates = pd.to_datetime(purchases.date, unit="D")
    return pd.DataFrame({"customer": purchases.cust, "date": dates})


def _read_r_table(name: str) -> pd.DataFrame:
    """Fetch the .rda file `name` and return its table: factors as strings, dates as numbers.

    Parsing takes many seconds, so the table is cached as Parquet if that is possible.
    """
    rda_path = fetch_file(name)
    parquet_path = user_cache_path("seglib") / f"{FILES[name]['sha256']}.parquet"
    if parquet_path.exists():
        return pd.read_parquet(parquet_path)

    with warnings.catch_warnings(action="ignore"):  # rdata warns that it does not know POSIXct
        (table,) = rdata.read_rda(rda_path).values()
    table = table.rename(columns=str).reset_index(drop=True)
    dtypes = dict.fromkeys(table, "str") | dict.fromkeys(table.select_dtypes("number"), float)
    table = table.astype(dtypes)

    with contextlib.suppress(OSError):
        parquet_path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parquet_path.parent) as staging_directory:
            staging_path = Path(staging_directory, parquet_path.name)
            table.to_parquet(staging_path)
            staging_path.replace(parquet_path)
    return table


def _load_prepaid_months() -> pd.DataFrame:
    """Load the prepaid telecom data, with all columns and one row per customer and month."""
    months = pd.read_csv(fetch_file("customer_usage.csv"), dtype={"user_account_id": "str"})
    months["month"] = pd.to_datetime(months[["year", "month"]].assign(day=1))
    return months.drop(columns="year").rename(columns={"user_account_id": "customer"})


def load_prepaid_usage() -> pd.DataFrame:
    """Load one row per prepaid customer and month, with the 44 columns that measure usage."""
    months = _load_prepaid_months()
    # Apart from the spending, the `user_` columns are account states and booleans.
    return months.drop(columns=months.filter(regex="^user_(?!spendings)|inactive_days").columns)


def load_prepaid_churn() -> pd.DataFrame:
    """Load one row per prepaid customer and month: the fee, the local-call fee and the churn."""
    months = _load_prepaid_months()
    labels = pd.read_csv(fetch_file("customer_churn.csv"), dtype={"user_account_id": "str"})
    local = months.calls_outgoing_to_onnet_spendings + months.calls_outgoing_to_offnet_spendings
    churn = months.customer.map(labels.set_index("user_account_id").churn)
    return months[["customer", "month"]].assign(
        fee=months.user_spendings, local_fee=local, churn=churn
    )


def load_online_shoppers() -> pd.DataFrame:
    """Load 12,330 sessions of an online shop, with its four columns of codes as categories."""
    dtypes = dict.fromkeys(["OperatingSystems", "Browser", "Region", "TrafficType"], "str")
    return pd.read_csv(fetch_file("online_shoppers_intention.csv"), dtype=dtypes)


def load_cdnow() -> pd.DataFrame:
    """Load the 69,659 CDNOW purchases: customer, date, `volume` (number of CDs) and `charge`."""
    dtypes = {"customer": "str", "date": "str", "volume": int, "charge": float}
    path = fetch_file("CDNOW_master.txt")
    lines = pd.read_csv(path, sep=r"\s+", header=0, names=list(dtypes), dtype=dtypes)
    return lines.assign(date=pd.to_datetime(lines.date, format="%Y%m%d"))


def load_credit_cards() -> pd.DataFrame:
    """Load six months' usage by 8,950 card holders, without the columns that are not usage."""
    holders = pd.read_csv(fetch_file("CC GENERAL.csv"))
    return holders.drop(columns=["TENURE", "CREDIT_LIMIT", "TESTING"])


def load_iranian_churn() -> pd.DataFrame:
    """Load 3,150 telecom customers, without the authors' misclassification costs."""
    customers = pd.read_csv(fetch_file("Customer Churn.csv")).drop(columns=["FN", "FP"])
    return customers.rename(columns=lambda name: " ".join(name.split()))


def load_ibm_telco() -> pd.DataFrame:
    """Load 7,043 telecom customers. `TotalCharges` is missing for the 11 newest."""
    return pd.read_csv(fetch_file("Telco-Customer-Churn.csv"), na_values=" ")
