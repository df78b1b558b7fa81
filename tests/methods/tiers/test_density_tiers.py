import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from seglib import ChiSquareSelector, DensityTiers
from seglib.data.public import load_airline_members


def make_tiers(proportions=(0.8, 0.17, 0.03), n=4000, seed=0, noise=0.25):
    """Return a log-normal mixture with one component per tier, and the true tiers."""
    rng = np.random.default_rng(seed)
    tier = rng.choice(len(proportions), n, p=proportions)
    amounts = 4.0 ** tier[:, None] * rng.lognormal(0, noise, (n, 3)) * [3, 500, 2000]
    table = pd.DataFrame(amounts, columns=["trips", "spend", "miles"]).round()
    return table.assign(days=300 / 3.0**tier * rng.lognormal(0, noise, n)), tier


def round_trip_json(model):
    return DensityTiers.from_dict(json.loads(json.dumps(model.to_dict(), allow_nan=False)))


@parametrize_with_checks([DensityTiers()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "proportions", [(0.8, 0.17, 0.03), (0.84, 0.15, 0.01), (0.3, 0.4, 0.3), (0.4, 0.3, 0.2, 0.1)]
)
@pytest.mark.parametrize("seed", range(3))
def test_synthetic_tiers_are_recovered_in_order(proportions, seed):
    table, tier = make_tiers(proportions, seed=seed)
    model = DensityTiers(len(proportions)).fit(table)
    assert (model.labels_ == tier).mean() > 0.99
    assert "valleys" in model.how_
    assert "better in days." in model.how_


@pytest.mark.parametrize("proportions", [(0.6, 0.4), (0.4, 0.3, 0.2, 0.1)])
def test_k_means_is_used_if_peak_count_differs_from_n_tiers(proportions):
    model = DensityTiers().fit(make_tiers(proportions)[0])
    assert set(model.labels_) == {0, 1, 2}
    assert f"{len(proportions)} density peaks" in model.how_
    assert "K-means" in model.how_


@pytest.mark.parametrize("seed", range(25))
def test_tier_count_is_limited_only_by_distinct_levels(seed):
    rng = np.random.default_rng(seed)
    distinct_rows = rng.choice(
        [0, 1, 2, 1e12, np.nan],
        (rng.integers(1, 7), rng.integers(1, 4)),
        p=[0.4, 0.3, 0.1, 0.1, 0.1],
    )
    table = pd.DataFrame(
        np.repeat(distinct_rows, rng.choice([1, 1, 3, 900], len(distinct_rows)), axis=0)
    ).add_prefix("c")
    n_tiers = int(rng.integers(1, 6))
    model = DensityTiers(n_tiers).fit(table)
    expected_n_tiers = min(n_tiers, len(set(model.overall_level(table))))
    assert set(model.labels_) == set(range(expected_n_tiers))
    assert ("only" in model.how_) == (expected_n_tiers < n_tiers)
    assert np.array_equal(round_trip_json(model).predict(table), model.labels_)
    assert np.array_equal(DensityTiers(n_tiers).fit_predict(table[::-1])[::-1], model.labels_)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("with_target", [False, True])
def test_labels_are_invariant_to_order_and_duplicate_columns(seed, with_target):
    table, _ = make_tiers(noise=1, seed=seed)
    table.loc[::11, "miles"] = np.nan

    def fit_labels(X):
        labels = DensityTiers().fit_predict(X, table.spend[X.index] if with_target else None)
        return pd.Series(labels, X.index).sort_index()

    expected = fit_labels(table)
    assert fit_labels(table.sample(frac=1, random_state=seed)).equals(expected)
    assert fit_labels(
        table.assign(eighth=table.trips / 8, duplicate=table.miles, minus=-table.days, one=1)
    ).equals(expected)
    assert fit_labels(table.assign(eighth=table.trips / 8, minus=-table.days).iloc[:, ::-1]).equals(
        expected
    )


def test_tier_is_monotonic_in_each_column():
    table, _ = make_tiers(noise=1)
    table["age"] = np.random.default_rng(1).normal(40, 10, len(table))
    model = DensityTiers().fit(table)
    for name in table:
        changes = model.predict(table.assign(**{name: table[name] * 2})) - model.labels_
        assert set(changes * (-1 if name == "days" else 1)) - {2} == {0, 1}


def make_customers(seed, n=600):
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=n)
    table = {
        "age": np.round(60 + 5 * latent + rng.normal(0, 12, n)),
        "visits": rng.poisson(7 * np.exp(0.15 * latent)),
    }
    return pd.DataFrame(
        table | {"shoe": rng.normal(41, 3, n), "spend": np.round(170 * np.exp(1.1 * latent))}
    )


@pytest.mark.parametrize("seed", range(5))
def test_value_alone_determines_tier(seed):
    table = make_customers(seed)
    model = DensityTiers(value="spend").fit(table)
    assert np.array_equal(model.labels_, np.searchsorted(model.value_cuts_, table.spend))
    assert set(model.labels_) == {0, 1, 2}
    assert model.weights_["shoe"] == 0


def test_one_extreme_value_changes_few_other_labels():
    changes = []
    for seed in range(20):
        table = make_customers(seed)
        mistyped = table.assign(spend=table.spend.mask(table.index == 0, 999_999))
        before, after = (DensityTiers(value="spend").fit_predict(X) for X in (table, mistyped))
        changes.append((before != after)[1:].mean())
    assert np.mean(changes) < 0.01
    assert max(changes) < 0.03


def test_weak_predictors_do_not_demote_top_spenders():
    table = make_customers(0)
    X = table.drop(columns="spend").assign(
        miles=table.spend * np.random.default_rng(1).lognormal(0, 0.1, 600)
    )
    assert (DensityTiers().fit_predict(X, table.spend)[table.spend.nlargest(15).index] == 2).all()


def test_missing_value_falls_back_to_correlated_columns():
    table, tier = make_tiers()
    model = round_trip_json(DensityTiers(value=["spend", "miles"]).fit(table))
    assert (model.predict(table.drop(columns="miles")) == tier).mean() > 0.95
    assert np.array_equal(
        model.predict(table.assign(spend=np.nan, miles=np.nan)),
        model.place(table)["looks like"] - 1,
    )
    unrelated = make_customers(0)[["shoe", "spend"]]
    assert (
        DensityTiers(value="spend").fit(unrelated).predict(unrelated.assign(spend=np.nan)) == -1
    ).all()


@pytest.mark.parametrize(
    ("value", "columns"), [(None, ["segment"]), ("spend", ["segment", "looks like"])]
)
def test_place_returns_dataframe_with_input_index(value, columns):
    table = make_tiers(n=200)[0].rename(lambda index: f"customer {index // 2}")
    model = DensityTiers(value=value).fit(table)
    predictions = model.place(table)
    assert list(predictions) == columns
    assert predictions.index.equals(table.index)
    assert np.array_equal(predictions.segment, model.labels_ + 1)


@pytest.mark.parametrize("value", [None, "spend"])
@pytest.mark.parametrize("n_rows", [3, 20])
def test_saved_state_contains_no_training_values(value, n_rows):
    table = make_tiers(noise=1, n=n_rows)[0] + np.random.default_rng(0).random((n_rows, 4))
    saved = json.dumps(DensityTiers(5, value=value).fit(pd.concat([table] * 4)).to_dict())
    assert not any(str(number)[:7] in saved for number in table.to_numpy().flat)


def test_format_1_tie_breaks_are_applied():
    scale = {"low": 0.0, "high": 1.0, "centre": 0.5, "spread": 0.5, "weight": 1.0}
    saved = {
        "n_tiers": 2,
        "how": "",
        "n_peaks": 1,
        "columns": ["a", "b"],
        "scales": {"a": scale, "b": scale},
    }
    model = DensityTiers.from_dict(saved | {"cuts": [], "tie_breaks": [[0.0, 1.0, 0.0]]})
    new = pd.DataFrame({"a": [0, 1, 0, 1, None], "b": [1, 0, 0, 1, 0.5]})
    assert round_trip_json(model).predict(new).tolist() == [0, 1, 0, 1, 0]


def test_target_or_lower_is_better_sets_weight_signs():
    table, tier = make_tiers()
    X = table[["trips", "days"]].assign(gap=1 / table.miles)
    assert (DensityTiers().fit_predict(X, table.spend) == tier).mean() > 0.95
    assert (DensityTiers(lower_is_better=["days", "gap"]).fit_predict(X) == tier).mean() > 0.95


def test_tiers_are_robust_to_outliers_and_missing_values():
    table, tier = make_tiers()
    table = table.mask(np.random.default_rng(0).random(table.shape) < 0.05)
    table.loc[:9, "spend"] = 1e12
    table.loc[10] = np.nan
    assert adjusted_rand_score(tier, DensityTiers().fit_predict(table)) > 0.95


def test_saved_model_matches_columns_by_name():
    table, _ = make_tiers(noise=1)
    new, _ = make_tiers(noise=2, seed=1)
    model = DensityTiers().fit(table)
    assert np.array_equal(
        round_trip_json(model).predict(new.assign(name="x").iloc[:, ::-1]), model.predict(new)
    )
    with pytest.raises(ValueError, match="'days'"):
        round_trip_json(model).predict(new.drop(columns="days"))


@pytest.mark.parametrize("value", [None, "FARE"])
def test_airline_tiers_are_ordered_and_stable(public_directory, value):
    members = load_airline_members()
    X = (
        ChiSquareSelector()
        .fit_transform(members, members.FARE)
        .join(members[[value] if value else []])
    )
    model = DensityTiers(value=value)
    labels = model.fit_predict(X)
    assert len(set(labels)) == 3
    assert (np.diff(members.FARE.groupby(labels).mean()) > 0).all()
    assert np.bincount(labels).min() >= 0.005 * len(X)
    for seed in range(2):
        sample = X.sample(frac=0.8, random_state=seed)
        assert adjusted_rand_score(labels[sample.index], model.fit_predict(sample)) >= 0.9
    assert np.array_equal(model.fit_predict(X.assign(duplicate=X.FLIGHT_COUNT / 8)), labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"n_tiers": 2.5}, "2.5"), ({"lower_is_better": ["dais"]}, "'dais'"), ({}, "'city'")],
)
def test_error_message_names_invalid_input(options, message):
    table = pd.DataFrame({"days": [1, 2, 3]} | ({} if options else {"city": list("abc")}))
    with pytest.raises(ValueError, match=message):
        DensityTiers(**options).fit(table)


@pytest.mark.parametrize("centers", [[0, 100], [10, 40, 70, 100]])
def test_value_thresholds_use_valleys_if_peak_count_differs_from_n_tiers(centers):
    component = np.repeat(range(len(centers)), 400)
    value = np.array(centers)[component] + np.random.default_rng(0).normal(0, 3, len(component))
    tiers = DensityTiers(3, value=0).fit_predict(value[:, None])
    assert len(set(tiers)) == 3
    assert len(set(zip(component, tiers, strict=True))) == max(len(centers), 3)


@pytest.mark.parametrize(("means", "n_peaks"), [([2], 1), ([2, 15], 2)])
def test_consecutive_integers_are_not_separate_peaks(means, n_peaks):
    counts = np.random.default_rng(0).poisson(np.repeat(means, 1000))
    assert DensityTiers(value=0).fit(counts[:, None]).n_peaks_ == n_peaks
