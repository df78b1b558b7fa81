import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from seglib import PointsClassifier
from seglib.data import simulate
from seglib.errors import InputError
from seglib.model import Model
from seglib.options import ScoreOptions
from seglib.run.score import score_file
from tests.data.support import read_data


def make_subscribers(seed, n=1_500):
    """Churn depends on every feature. Most customers have no overage."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "customer": [f"C{number:05}" for number in range(n)],
            "tenure": rng.integers(1, 72, n),
            "charge": rng.lognormal(4, 0.5, n).round(2),
            "overage": np.where(rng.random(n) < 0.2, rng.gamma(2, 5, n), 0).round(2),
            "contract": rng.choice(["monthly", "annual", "biennial"], n),
        }
    )
    log_odds = table.eval("charge / 30 - tenure / 20 + overage / 3 - 3")
    log_odds += 2 * (table.contract == "monthly")
    return table.assign(churn=rng.random(n) < expit(log_odds))


def fit_churn_model(rows):
    dataset = read_data("telecom_churn", rows)
    estimator = PointsClassifier().fit(dataset.features, dataset.target)
    return Model.from_json(Model.from_dataset(dataset, estimator).to_json())


@pytest.fixture(scope="module")
def model():
    return fit_churn_model(make_subscribers(0))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_customers", [1, 5, 40, 300, 20_000])
def test_predict_accepts_fresh_samples(model, n_customers):
    for seed in range(1, 11):
        assert len(model.predict(make_subscribers(seed, n_customers))) == n_customers


@pytest.mark.parametrize(
    ("column", "transform"),
    [
        ("charge", lambda values: values * 100),
        ("charge", lambda values: values / 100),
        ("charge", lambda values: values * 0),
        ("overage", lambda values: values * 100),
        ("tenure", lambda values: values * 30),
        ("tenure", lambda values: values // 12),
        ("tenure", lambda values: values * np.nan),
        ("contract", lambda values: values.replace("monthly", "month-to-month")),
        ("contract", lambda values: values.where(values == "")),
    ],
)
def test_gross_drift_is_an_error_unless_allowed(model, tmp_path, column, transform):
    rows = make_subscribers(1, 500)
    rows[column] = transform(rows[column])
    paths = tmp_path / "model.json", tmp_path / "rows.csv", tmp_path / "predictions.csv"
    model.save(paths[0])
    rows.to_csv(paths[1], index=False)
    with pytest.raises(InputError, match=rf"(?s)'{column}' has shifted.*`allow_drift`"):
        score_file(*paths, ScoreOptions())
    assert set(tmp_path.iterdir()) == set(paths[:2])
    with pytest.warns(UserWarning, match=f"'{column}' has shifted"):
        assert len(model.predict(rows, allow_drift=True)) == len(rows)


def test_moderate_drift_is_a_warning(model):
    rows = make_subscribers(1)
    with pytest.warns(UserWarning, match="'charge' has shifted"):
        model.predict(rows.assign(charge=rows.charge * 1.3))
    with pytest.warns(UserWarning, match="100% of its values are 'annual'"):
        model.predict(rows.assign(contract="annual"))


def test_five_extreme_customers_are_scored_with_a_warning(model):
    rows = make_subscribers(1).nlargest(5, "charge").reset_index(drop=True)
    with pytest.warns(UserWarning, match="'charge' has shifted"):
        assert len(model.predict(rows)) == 5


def test_partial_month_is_an_error():
    model = fit_churn_model(simulate.monthly_fees(0, 0.005)[0])
    rows = simulate.monthly_fees(1, 0.005)[0]
    model.predict(rows)
    rows.loc[rows.month == rows.month.max(), ["fee", "local_fee"]] *= 0.3
    with pytest.raises(InputError, match=r"(?s)of column 'fee' has shifted.*last month"):
        model.predict(rows)


def test_summary_gives_counts_beside_training(model):
    n_training = model.predict(make_subscribers(0)).prediction.sum()
    predictions = model.predict(make_subscribers(1, 200))
    n_scored = predictions.prediction.sum()
    assert predictions.attrs["summary"].splitlines()[-1] == (
        f"  prediction True: {n_scored} ({n_scored / 200:.1%}); "
        f"in training, {n_training} ({n_training / 1_500:.1%})"
    )


def test_model_omits_rare_untested_categories():
    rows = make_subscribers(0)
    rows["referrer"] = [f"person{number % 150}@example.com" for number in rows.index]
    rows.loc[rows.index[rows.churn][:150], "referrer"] = "sales@example.com"
    model = fit_churn_model(rows)
    assert model.input.categories["referrer"] == ["sales@example.com"]
    assert "person" not in model.to_json()
    assert set(model.predict(rows).note.dropna()) == {"a rare or new value of referrer"}


def test_from_json_rejects_an_inconsistent_profile(model):
    stored = json.loads(model.to_json())
    stored["profile"]["features"]["charge"]["counts"].pop()
    with pytest.raises(InputError, match=r"profile\.features\.charge\.counts"):
        Model.from_json(json.dumps(stored))
