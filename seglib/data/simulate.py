"""Seeded simulators at each paper's size, with heavy tails, missing values and a ground truth.

They test the code, and are no evidence about a paper. The distributions' parameters were chosen
to resemble the public data. Each simulator returns input rows, and the ground truth by customer.
"""

import numpy as np
import pandas as pd

type Simulation = tuple[pd.DataFrame, pd.DataFrame]

_SERVICES = (
    "local calls",
    "mobile calls",
    "calls abroad",
    "roaming",
    "texts",
    "data",
    "top-ups",
    "extras",
)
# Each bicluster's number of columns, fraction of the customers and mean usage.
_BICLUSTERS = (
    (16, 0.2, 4),
    (13, 0.3, 2.5),
    (12, 0.32, 2),
    (11, 0.35, 3),
    (10, 0.36, 2.5),
    (10, 0.4, 3),
)


def _scale_size(paper_size: int, scale: float, min_size: int = 200) -> int:
    """Return the sample size to simulate: `paper_size` × `scale`, and at least `min_size`."""
    return max(min_size, round(paper_size * scale))


def _make_ids(prefix: str, count: int) -> pd.Series:
    """Return `count` consecutive ids, such as "C0000001" for the `prefix` "C"."""
    return prefix + pd.Series(np.arange(1, count + 1)).astype("str").str.zfill(7)


def airline_members(seed: int, scale: float = 1) -> Simulation:
    """Simulate frequent flyers in three overlapping value tiers.

    Return one row per member, and the true tiers. `scale` multiplies the number of members.
    """
    rng = np.random.default_rng(seed)
    n = _scale_size(62_988, scale)
    tier = rng.choice(3, n, p=[0.8, 0.17, 0.03])
    flight_rate = rng.lognormal(np.log([3.5, 24, 65])[tier], np.take([0.7, 0.25, 0.22], tier))
    flights = 2 + rng.poisson(flight_rate)
    kilometers = np.round(flights * rng.lognormal(7.2, 0.12 + 0.5 / np.sqrt(flights)))
    discount = rng.beta(9, 6, n) * 1.15 + 0.05 * tier
    weighted_kilometers = kilometers * discount

    fare = np.round(weighted_kilometers * rng.lognormal(-0.1, 0.18, n))
    fare[rng.random(n) <= 0.01] = 0
    first_year_fare = np.round(fare * rng.beta(1.2, 1.2, n))
    base_points = np.round(weighted_kilometers * rng.lognormal(-0.2, 0.25, n))
    base_points[rng.random(n) <= 0.01] = 0
    bonus = np.round(rng.lognormal(7 + tier, 1.3))
    bonus[rng.random(n) >= 0.2 + 0.3 * tier] = 0

    n_days = 730
    interval = n_days * rng.beta(3, 2, n) / flights
    members = pd.DataFrame(
        {
            "MEMBER_NO": _make_ids("M", n),
            "FFP_TIER": 4 + rng.binomial(2, np.take([0.005, 0.15, 0.6], tier)),
            "AGE": np.where(rng.random(n) < 0.007, np.nan, np.round(18 + rng.gamma(6, 4, n))),
            "FLIGHT_COUNT": flights,
            "BP_SUM": base_points,
            "SUM_YR_1": first_year_fare,
            "SUM_YR_2": fare - first_year_fare,
            "SEG_KM_SUM": kilometers,
            "LAST_TO_END": np.ceil(n_days * rng.beta(0.9, flights / 2.2)).clip(1),
            "AVG_INTERVAL": interval.round(2),
            "MAX_INTERVAL": np.ceil(
                interval * (1 + np.log(flights - 1) * rng.lognormal(0, 0.3, n))
            ).clip(max=n_days),
            "EXCHANGE_COUNT": rng.poisson(base_points / 35_000),
            "avg_discount": discount.round(4),
            "Points_Sum": base_points + bonus,
            "Point_NotFlight": rng.negative_binomial(0.25, 0.09, n),
            "WEIGHTED_SEG_KM": weighted_kilometers.round(2),
            "BONUS_POINTS": bonus,
            "FARE": fare,
        }
    )
    return members, pd.DataFrame({"tier": tier}, members.MEMBER_NO)


def waybills(seed: int, scale: float = 1) -> Simulation:
    """Simulate freight shipments of five customer segments, with outliers, refunds and missing ids.

    Return one row per shipment, and the true segments. `scale` multiplies the size.
    """
    rng = np.random.default_rng(seed)
    n_lines = _scale_size(129_196, scale, 3_000)
    n = _scale_size(4_300, scale, 100)
    # The segments are occasional, new, regular, add-on buyers and key accounts.
    segment = rng.choice(5, n, p=[0.36, 0.27, 0.2, 0.11, 0.06])
    is_outlier = rng.random(n) < 0.005
    tenure = np.take([600, 90, 640, 420, 690], segment) * rng.lognormal(0, 0.12, n)
    tenure = tenure.clip(1, 729).astype(int)
    activity = np.take([1, 1.2, 9, 6, 32], segment) * rng.lognormal(0, 0.3, n)
    activity[is_outlier] *= 6

    # The first n lines are each customer's first shipment.
    shipper = np.r_[:n, rng.choice(n, n_lines - n, p=activity / activity.sum())]
    days_ago = np.where(np.arange(n_lines) < n, 1, rng.random(n_lines)) * tenure[shipper]
    median_volume = np.take([40, 60, 70, 60, 130], segment) * rng.lognormal(0, 0.25, n)
    median_volume[is_outlier] *= 8
    volume = np.ceil(median_volume[shipper] * rng.lognormal(0, 0.7, n_lines))
    charge = volume * rng.lognormal(0.8, 0.3, n_lines)
    charge[rng.random(n_lines) < 0.01] *= -1

    buys_add_ons = (segment == 3) ^ (rng.random(n) < 0.01)
    has_id = rng.random(n_lines) > 0.01
    has_add_on = buys_add_ons[shipper] & (rng.random(n_lines) < 0.5)
    customers = _make_ids("S", n)
    lines = pd.DataFrame(
        {
            "customer": customers.take(shipper).where(has_id).array,
            "waybill": _make_ids("W", n_lines),
            "date": np.datetime64("2013-06-01", "us") - days_ago.astype("timedelta64[D]"),
            "charge": charge.round(2),
            "volume": volume * np.sign(charge),
            "add_on": np.where(has_add_on, 0.1 * charge, 0).round(2),
        }
    )
    lines = lines.sort_values("date", kind="stable", ignore_index=True)
    return lines, pd.DataFrame({"segment": segment}, customers)


def usage_matrix(seed: int, scale: float = 1) -> Simulation:
    """Simulate sparse usage of 74 services, with six overlapping biclusters of heavy users.

    Return one row per customer, and a boolean table of the true bicluster memberships. There are
    2,000 × `scale` customers, and at least 200.
    """
    rng = np.random.default_rng(seed)
    n = _scale_size(2_000, scale)
    n_columns = 74
    usage = rng.lognormal(rng.normal(-0.4, 0.5, (n, 1)), 1.1, (n, n_columns))
    usage[rng.random((n, n_columns)) <= rng.uniform(0.3, 0.7, n_columns)] = 0

    free_columns = rng.permutation(n_columns)
    memberships = {}
    for number, (width, fraction, mean_usage) in enumerate(_BICLUSTERS, 1):
        columns, free_columns = np.split(free_columns, [width])
        is_member = rng.random(n) < fraction
        noise = rng.lognormal(0, 0.2, (is_member.sum(), width))
        usage[np.flatnonzero(is_member)[:, None], columns] = mean_usage * noise
        memberships[f"bicluster {number}"] = is_member

    usage *= rng.lognormal(2.5, 1, n_columns)  # Each service has its own unit
    names = [f"{service} {number}" for number in range(1, 11) for service in _SERVICES]
    table = pd.DataFrame(usage.round(2), columns=names[:n_columns])
    table.insert(0, "customer", _make_ids("T", n))
    return table, pd.DataFrame(memberships, table.customer)


def monthly_fees(seed: int, scale: float = 1) -> Simulation:
    """Simulate three months of fees. 11.3% churn, mostly those whose spend stopped or collapsed.

    Return one row per customer and month, and who is truly at risk. `scale` multiplies the size.
    """
    rng = np.random.default_rng(seed)
    paper_size = 176_921
    paper_churners = 20_036
    n = _scale_size(paper_size, scale, 400)
    fees = rng.lognormal(rng.normal(3, 0.9, (n, 1)), 0.35, (n, 3))
    fees[rng.random((n, 3)) <= 0.03] = 0
    # Spend is steady, absent, stops after one month, or collapses in the last month.
    trends = np.array([[1, 1, 1], [0, 0, 0], [1, 0, 0], [1, 1, 0.05]])
    fees = (fees * rng.choice(trends, n, p=[0.9, 0.03, 0.03, 0.04])).round(2)

    is_at_risk = ((fees == 0).sum(axis=1) >= 2) | (fees[:, 1] > 5 * fees[:, 2])
    ranking = np.argsort(-(4.2 * is_at_risk + rng.logistic(size=n)), kind="stable")
    churn = np.zeros(n, int)
    churn[ranking[: round(n * paper_churners / paper_size)]] = 1

    customers = _make_ids("C", n)
    months = pd.DataFrame(
        {
            "customer": customers.repeat(3).array,
            "month": np.tile(np.array(["2008-12", "2009-01", "2009-02"], "datetime64[us]"), n),
            "fee": fees.ravel(),
            "local_fee": (fees * rng.beta(2, 2, (n, 1))).round(2).ravel(),
            "churn": churn.repeat(3),
        }
    )
    return months, pd.DataFrame({"at risk": is_at_risk}, customers)


def shop_customers(seed: int, scale: float = 1) -> Simulation:
    """Simulate online shoppers whose class, high or low value, follows rules on four columns.

    Return one row per customer, with 5% label noise and irrelevant columns, and the true classes.
    `scale` multiplies the number of customers.
    """
    rng = np.random.default_rng(seed)
    n = _scale_size(4_000, scale)
    purchases = 1 + rng.negative_binomial(1.5, 0.15, n)
    margin = rng.lognormal(3, 0.7, n).round(2)
    cost = rng.lognormal(2, 0.8, n).round(2)
    cost[rng.random(n) <= 0.15] = 0
    interest = rng.choice(["high", "low"], n)
    is_valuable = (margin > 20) & ((cost <= 5) | ((purchases > 7) & (interest == "high")))
    table = pd.DataFrame(
        {
            "customer": _make_ids("E", n),
            "unit margin": margin,
            "purchases": purchases,
            "service cost": cost,
            "visits": rng.poisson(3 * purchases * rng.lognormal(0, 0.6, n)),
            "interest": interest,
            "region": rng.choice(
                ["north", "south", "east", "west", "overseas"], n, p=[0.3, 0.3, 0.25, 0.13, 0.02]
            ),
            "age": np.where(rng.random(n) < 0.08, np.nan, np.round(18 + rng.gamma(4, 5, n))),
            "newsletter": rng.random(n) < 0.3,
            "value": np.where(is_valuable ^ (rng.random(n) < 0.05), "high", "low"),
        }
    )
    return table, pd.DataFrame({"value": np.where(is_valuable, "high", "low")}, table.customer)
