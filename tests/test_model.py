"""model.json. Released versions wrote and scored the stored files: never regenerate them."""

import json
from functools import reduce
from operator import getitem
from pathlib import Path

import pandas as pd
import pytest

from seglib.errors import InputError
from seglib.model import Model
from seglib.options import ScoreOptions
from seglib.run.score import score_file

DIRECTORY = Path(__file__).parent / "saved_models"

each_saved_model = pytest.mark.parametrize(
    "path", sorted(DIRECTORY.glob("*/*.json")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)


def read_strings(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def flatten_json(value, key_path=()):
    if not (isinstance(value, dict | list) and value):
        return {key_path: value}
    leaves = {}
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        leaves |= flatten_json(child, (*key_path, key))
    return leaves


def read_model_json(path, migrated):
    return json.loads(Model.load(path).to_json() if migrated else path.read_bytes())


@each_saved_model
@pytest.mark.parametrize("migrated", [False, True])
def test_saved_model_gives_stored_predictions(path, migrated, tmp_path):
    model_path = path
    if migrated:
        model_path = tmp_path / "model.json"
        Model.load(path).save(model_path)
    score_file(model_path, path.with_suffix(".input.csv"), tmp_path / "out.csv", ScoreOptions())
    expected = read_strings(path.with_suffix(".placed.csv"))
    pd.testing.assert_frame_equal(read_strings(tmp_path / "out.csv"), expected)


@each_saved_model
def test_migration_preserves_every_value(path):
    original = flatten_json(read_model_json(path, migrated=False))
    migrated = flatten_json(read_model_json(path, migrated=True))
    changed = {key for key, value in original.items() if migrated.get(key) != value}
    assert changed == {("format_version",)}


@each_saved_model
@pytest.mark.parametrize("migrated", [False, True])
def test_from_json_names_a_missing_key(path, migrated):
    complete = read_model_json(path, migrated)
    key_paths = [(key,) for key in complete]
    for section in ("input", "recipe", "estimator"):
        key_paths += [(section, key) for key in complete[section]]
    for *parents, key in key_paths:
        stored = json.loads(json.dumps(complete))
        del reduce(getitem, parents, stored)[key]
        with pytest.raises(InputError, match=key):
            Model.from_json(json.dumps(stored))


def test_format_2_forecast_rejects_a_longer_period():
    model = Model.load(DIRECTORY / "v2/railway.json")
    rows = pd.read_csv(DIRECTORY / "v2/railway.input.csv", parse_dates=["date"]).dropna()
    earlier = rows.assign(date=rows.date - pd.Timedelta(days=365))
    with pytest.raises(InputError, match=r"(?s)cover 1,0\d\d days.*`allow_drift`"):
        model.predict(pd.concat([earlier, rows], ignore_index=True))


def test_model_without_profile_has_no_drift_check():
    rows = pd.read_csv(DIRECTORY / "v2/ecommerce.input.csv")
    rows["unit margin"] *= 100
    assert len(Model.load(DIRECTORY / "v2/ecommerce.json").predict(rows)) == len(rows)


@pytest.mark.parametrize("migrated", [False, True])
@pytest.mark.parametrize(
    ("name", "edit", "field"),
    [
        ("railway", lambda saved: saved.update(scaling=None), "scaling"),
        ("telecom_segments", lambda saved: saved.update(scaling=None), "scaling"),
        ("railway", lambda saved: saved["scaling"]["columns"].popitem(), "scaling.columns"),
        (
            "railway",
            lambda saved: saved["scaling"]["columns"]["monthly charge"].update(unit=0),
            "scaling",
        ),
        (
            "railway",
            lambda saved: saved["scaling"]["columns"]["monthly charge"].update(centre="x"),
            "centre",
        ),
        ("railway", lambda saved: saved["segments"].pop(), "segments"),
        (
            "railway",
            lambda saved: saved["estimator"]["state"]["segments"][0]["centre"].pop(),
            "centre",
        ),
        ("airline", lambda saved: saved["estimator"]["state"]["cuts"].reverse(), "cuts"),
        ("airline", lambda saved: saved["estimator"]["state"].pop("scales"), "scales"),
        ("airline", lambda saved: saved["input"]["kinds"].update(BP_SUM="colour"), "kinds.BP_SUM"),
        ("airline", lambda saved: saved["estimator"].update(name="KMeansLevels"), "estimator.name"),
        ("airline", lambda saved: saved["estimator"].update(name="read_table"), "estimator.name"),
        ("airline", lambda saved: saved.update(format_version=99), "upgrade seglib"),
        ("ecommerce", lambda saved: saved["estimator"]["state"]["rules"].pop(), "rule"),
        (
            "ecommerce",
            lambda saved: saved["estimator"]["state"]["rules"][0].update(prediction="x"),
            "prediction",
        ),
        (
            "telecom_churn",
            lambda saved: saved["recipe"].update(months="all"),
            "in `recipe`, `months`",
        ),
    ],
)
def test_from_json_names_an_invalid_field(name, edit, field, migrated):
    stored = read_model_json(DIRECTORY / f"v1/{name}.json", migrated)
    edit(stored)
    with pytest.raises(InputError, match=field):
        Model.from_json(json.dumps(stored))


@pytest.mark.parametrize("text", ["", "[]", "{", b"\xff\xfe\x00", "null"])
def test_from_json_rejects_other_content(text):
    with pytest.raises(InputError, match="cannot be used"):
        Model.from_json(text)
