"""Files that release 0.2 wrote keep their meaning. Never regenerate tests/version2/ with a later release.

answers.json holds the query answers and log-likelihoods that release 0.2 computed from those files.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import cmsl
from tests.support import invoke_cli

FIXTURE_DIRECTORY = Path(__file__).parent / "version2"
ANSWERS = json.loads((FIXTURE_DIRECTORY / "answers.json").read_text())
RESULT_TABLES = {name: name for name in ANSWERS} | {"top": "categorical", "edges": "categorical"}
CERTIFIED_RESULTS = ("categorical", "continuous", "mixed", "weighted")


def get_table_path(name):
    return FIXTURE_DIRECTORY / f"{name}.csv"


def run_verify(*arguments):
    return json.loads(invoke_cli("verify", "--json", *arguments).stdout)


def assert_contains(actual, expected):
    """Every key of `expected` is in `actual` with the same value, recursively and up to rounding."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == (pytest.approx(expected, abs=1e-9) if isinstance(expected, float) else expected)


def assert_round_trip(loaded, path):
    expected = json.loads(path.read_text())
    del expected["format_version"]
    assert_contains(json.loads(loaded.to_json()), expected)


@pytest.mark.parametrize("name", RESULT_TABLES)
def test_result_loads_every_field_and_verifies(tmp_path, name):
    path, table = FIXTURE_DIRECTORY / f"{name}.result.json", get_table_path(RESULT_TABLES[name])
    result = cmsl.Result.load(path)
    assert_round_trip(result, path)
    result.save(tmp_path / "copy.json")
    for result_path in (path, tmp_path / "copy.json"):
        report = run_verify(table, result_path)
        assert report["score"] == pytest.approx(result.score, abs=1e-8)
        assert report["remark"].startswith("That matches the recorded score")
    instance = result.instance_for(table)
    assert (instance.score.name, instance.continuous) == (result.score_name, result.continuous)
    assert cmsl.verify(instance, result.edges) == pytest.approx(result.score, abs=1e-8)


@pytest.mark.parametrize("name", CERTIFIED_RESULTS)
def test_certificate_proves_its_result(name):
    path, certificate = FIXTURE_DIRECTORY / f"{name}.result.json", FIXTURE_DIRECTORY / f"{name}.proof"
    cmsl.Result.load(path).check_certificate(certificate, get_table_path(name))
    report = run_verify(get_table_path(name), path, "--certificate", certificate)
    assert "no graph is better" in report["remark"]


@pytest.mark.parametrize("name", ANSWERS)
def test_model_gives_the_recorded_answers(tmp_path, name):
    expected, path = ANSWERS[name], FIXTURE_DIRECTORY / f"{name}.model.json"
    cmsl.Model.load(path).save(tmp_path / "copy.json")
    for model in map(cmsl.Model.load, (path, tmp_path / "copy.json")):
        assert model.kind == expected["kind"]
        assert_contains(model.query(expected["target"], expected["given"]).to_dict(), expected["answer"])
        assert np.sum(model.log_likelihood(get_table_path(name))) == pytest.approx(expected["log_likelihood"])
        strengths = json.loads(json.dumps([strength.to_record() for strength in model.strengths]))
        assert strengths == json.loads(path.read_text())["strengths"]


@pytest.mark.parametrize("name", ANSWERS)
def test_result_fits_the_recorded_model(monkeypatch, name):
    monkeypatch.setattr("cmsl.model.conditional_gaussian.disclosure.MIN_CELL_SIZE", 0)  # release 0.2 pooled no cells
    table = get_table_path(name)
    model = cmsl.Result.load(FIXTURE_DIRECTORY / f"{name}.result.json").fit(table)
    assert np.sum(model.log_likelihood(table)) == pytest.approx(ANSWERS[name]["refitted_log_likelihood"])


@pytest.mark.parametrize(("name", "table"), [("exact", "categorical"), ("sampled", "mixed")])
def test_posterior_loads_every_field_and_verifies(name, table):
    path = FIXTURE_DIRECTORY / f"{name}.posterior.json"
    posterior = cmsl.Posterior.load(path)
    assert_round_trip(posterior, path)
    assert run_verify(get_table_path(table), path)["score"] == pytest.approx(posterior.score, abs=1e-8)
