import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency, spearmanr
from scipy.stats.contingency import crosstab
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from seglib import ChiSquareSelector, KMeansLevels
from seglib.data.public import load_airline_members
from seglib.methods.tiers.binned_column import BinnedColumn
from seglib.methods.tiers.published import compute_chi_square


def make_customers(n_rows=3000, seed=0):
    """Return features and a fare that share one latent factor. `shoe` is independent noise."""
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=n_rows)
    X = pd.DataFrame(
        {
            "miles": np.exp(latent + 0.4 * rng.normal(size=n_rows)),
            "trips": rng.poisson(5 * np.exp(0.7 * latent)),
            "days": np.exp(-latent + rng.normal(size=n_rows)),
            "shoe": rng.normal(size=n_rows),
        }
    )
    return X, pd.Series(100 * np.exp(latent + 0.2 * rng.normal(size=n_rows)), name="fare")


def get_reasons(selector):
    return selector.report_.set_index("attribute").reason


@parametrize_with_checks([ChiSquareSelector(), ChiSquareSelector("published")])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("seed", range(10))
def test_statistics_match_scipy(seed):
    rng = np.random.default_rng(seed)
    first = 2 * rng.integers(0, 2 + 3 * seed, 400)
    second = (first + rng.integers(0, 9, 400)) % 23
    expected = chi2_contingency(crosstab(first, second).count, correction=False).statistic
    assert compute_chi_square(first, second) == pytest.approx(expected)

    X = pd.DataFrame({"first": first % 3}).astype(str)
    selector = ChiSquareSelector().fit(X, pd.Series(second % 4).astype(str))
    expected = chi2_contingency(crosstab(first % 3, second % 4).count).pvalue
    assert selector.pvalues_[0] == pytest.approx(expected)

    incomplete = np.where(rng.random(400) < seed / 20, np.nan, first)
    left, right = (BinnedColumn(pd.Series(values), 5, False) for values in (incomplete, second))
    strength, _ = left.measure_association(right)
    expected = spearmanr(incomplete, second, nan_policy="omit").statistic
    assert strength == pytest.approx(abs(expected), abs=0.01)


def test_published_scores_match_scipy_on_equal_width_bins():
    X, y = make_customers()
    tables = [pd.crosstab(pd.cut(X[name], 7, right=False), pd.cut(y, 7, right=False)) for name in X]
    expected = [chi2_contingency(table, correction=False).statistic for table in tables]
    np.testing.assert_allclose(ChiSquareSelector("published", n_bins=7).fit(X, y).scores_, expected)


@pytest.fixture(scope="module")
def members(public_directory):
    table = load_airline_members()
    return table.drop(columns="FARE"), table.FARE


@pytest.mark.parametrize("n_bins", [10, 20, 50, 100])
def test_published_method_selects_one_airline_attribute(members, n_bins):
    selector = ChiSquareSelector("published", n_bins=n_bins).fit(*members)
    assert selector.selected_ in (["WEIGHTED_SEG_KM"], ["BP_SUM"])
    assert get_reasons(selector).LAST_TO_END.startswith("weak")


def test_robust_method_selects_non_redundant_airline_attributes(members):
    X, y = members
    selected = ChiSquareSelector().fit_transform(X.assign(AVG_FLIGHTS=X.FLIGHT_COUNT / 8), y)
    assert 3 <= selected.shape[1] <= 8
    assert np.triu(selected.corr("spearman").abs(), 1).max() <= 0.95
    assert not {"SUM_YR_1", "SUM_YR_2", "MEMBER_NO", "AVG_FLIGHTS"} & set(selected)
    assert {"FLIGHT_COUNT", "LAST_TO_END"} <= set(selected)


def test_fit_accepts_real_file_with_text_dates_and_missing_values(reference_directory):
    X = pd.read_csv(reference_directory / "airline_44_columns_top_flyers.csv")
    selector = ChiSquareSelector().fit(X, X.SUM_YR_1 + X.SUM_YR_2)
    assert 3 <= len(selector.selected_) <= 8
    assert np.triu(X[selector.selected_].corr("spearman", numeric_only=True).abs(), 1).max() <= 0.95
    components = selector.report_.query("reason == 'a component of the target'").attribute
    assert set(components) == {"SUM_YR_1", "SUM_YR_2"}
    assert ((selector.report_.reason == "") == selector.report_.kept).all()


@pytest.mark.parametrize("n_bins", [None, 4, 30])
def test_selection_is_robust_to_bin_count_and_outliers(n_bins):
    X, y = make_customers()
    X.loc[:2, "shoe"] = y[:3] = 1e9
    assert set(ChiSquareSelector(n_bins=n_bins).fit(X, y).selected_) == {"miles", "trips", "days"}


@pytest.mark.parametrize(
    "transform", [lambda x: x, lambda x: -x / 8, np.log, lambda x: x.mask(x.index % 9 == 0)]
)
def test_only_one_of_two_duplicate_columns_is_selected(transform):
    X, y = make_customers()
    selector = ChiSquareSelector(max_correlation=1).fit(X.assign(duplicate=transform(X.miles)), y)
    assert len({"miles", "duplicate"} & set(selector.selected_)) == 1


def test_fit_handles_categories_text_dates_and_missing_values():
    X, y = make_customers()
    cabin = pd.qcut(X.miles, 3, labels=["economy", "premium", "first"])
    table = pd.DataFrame(
        {
            "cabin": cabin,
            "code": cabin.astype(str).str[0],
            "name": [f"n{i}" for i in range(len(X))],
            "last": pd.Timestamp("2020-01-01") - pd.to_timedelta(X.days, "D"),
            "lounge": np.where(X.trips > 6, 1, np.nan),
            "empty": None,
        }
    )
    selector = ChiSquareSelector().fit(table, y.mask(y.index < 50))
    assert set(selector.selected_) == {"cabin", "last", "lounge"}
    assert get_reasons(selector).code.startswith("redundant with cabin")
    assert selector.transform(table).cabin.dtype == "category"


@pytest.mark.parametrize("n_rows", [20, 3000])
@pytest.mark.parametrize("missing_fraction", [0, 0.02])
@pytest.mark.parametrize("seed", range(3))
def test_components_and_duplicates_of_target_are_excluded(n_rows, missing_fraction, seed):
    X, y = make_customers(n_rows, seed)
    split = np.random.default_rng(seed).random(n_rows)
    X = X.assign(first=(y * split).round(2), second=(y * (1 - split)).round(2), logged=np.log(y))
    X.loc[: int(missing_fraction * n_rows) - 1, "first"] = np.nan
    selector = ChiSquareSelector(exclude=["shoe"]).fit(X.assign(first_scaled=X["first"] / 8), y)
    excluded = selector.report_.query("grade == 'not a candidate'").attribute
    assert set(excluded) == {"first", "second", "logged", "first_scaled", "shoe"}


def test_perfect_predictor_of_class_is_not_a_duplicate_of_target():
    X, _ = make_customers()
    is_high = X.miles > X.miles.median()
    y = is_high.map({True: "yes", False: "no"})
    selector = ChiSquareSelector().fit(X.assign(relabeled=is_high.astype(int)), y)
    assert selector.selected_[0] == "miles"
    assert get_reasons(selector).relabeled == "a duplicate of the target"


def test_equally_informative_attributes_are_all_selected():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 4))
    assert ChiSquareSelector().fit(X, X.sum(axis=1) + rng.normal(size=2000) / 3).get_support().all()


def test_grid_search_over_pipeline():
    pipeline = make_pipeline(ChiSquareSelector(), KMeansLevels(), LinearRegression())
    search = GridSearchCV(pipeline, {"chisquareselector__max_features": [1, 3]}, cv=2)
    assert search.fit(*make_customers()).best_score_ > 0.3


@pytest.mark.parametrize(
    ("options", "target", "message"),
    [
        ({}, [5, 5, 5], "'fare'.*one class only"),
        ({}, [None] * 3, "'fare' is missing"),
        ({}, [1, 2], "3 rows"),
        ({"exclude": ["mils"]}, [1, 2, 3], "'mils'"),
        ({"n_bins": 1}, [1, 2, 3], "n_bins.*1"),
        ({"max_correlation": 95}, [1, 2, 3], "95"),
    ],
)
def test_error_message_names_invalid_input(options, target, message):
    X = pd.DataFrame({"miles": [1, 3, 2]})
    with pytest.raises(ValueError, match=message):
        ChiSquareSelector(**options).fit(X, pd.Series(target, name="fare"))
