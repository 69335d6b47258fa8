"""Predictions against the joint distribution, enumerated cell by cell."""

import io

import numpy as np
import pandas
import pytest

import cmsl
from tests.model.test_mixed import (
    build_frame,
    compute_moments,
    condition_components,
    enumerate_components,
    fit_mixed_model,
    generate_incomplete_rows,
)
from tests.support import invoke_cli


def compute_expected(dataset, model, row, v):
    """Return the probabilities of the levels of variable `v`, or its mean and standard deviation."""
    parts = list(condition_components(dataset, model, row))
    total, mean, covariance = compute_moments(parts)
    if dataset.variables[v].is_continuous:
        return [mean[v], np.sqrt(covariance[v, v])]
    return np.bincount([int(row_mean[v]) for _, row_mean, _ in parts], [weight / total for weight, _, _ in parts])


@pytest.mark.parametrize("seed", range(3))
def test_predict_and_impute_match_joint(seed):
    dataset, model = fit_mixed_model(seed)
    values = generate_incomplete_rows(dataset, seed, 4)
    frame = build_frame(dataset, values)
    imputed = model.impute(frame)
    for v, variable in enumerate(dataset.variables):
        columns = list(model.predict(frame, variable.name).values())
        for index, row in enumerate(values.T):
            expected = compute_expected(dataset, model, np.where(np.arange(len(row)) == v, np.nan, row), v)
            assert [column[index] for column in columns[-len(expected) :]] == pytest.approx(expected, abs=1e-6)
            best = variable.levels[np.argmax(expected)] if variable.levels else pytest.approx(expected[0])
            assert columns[0][index] == best
            assert imputed[variable.name][index] == (best if np.isnan(row[v]) else frame.iloc[index, v])


def test_precision_inverts_cell_covariance():
    dataset, model = fit_mixed_model(0)
    assert np.linalg.inv(model.precision) == pytest.approx(next(enumerate_components(dataset, model))[3], abs=1e-6)


def test_conditional_samples_match_conditional_means():
    model = fit_mixed_model(1)[1]
    given = {"x1": "a", "x2": 12.0}
    samples = pandas.DataFrame(model.sample(40_000, 0, given))
    assert (samples.x1 == "a").all() and (samples.x2 == 12).all()
    assert samples.x0.mean() == pytest.approx(model.query("x0", given).mean, abs=0.08)
    assert (samples.x4 == "a").mean() == pytest.approx(model.query("x4", given)["a"], abs=0.01)


def test_commands_keep_other_columns_and_do_not_overwrite_input(tmp_path):
    model, rows = tmp_path / "model.json", tmp_path / "rows.csv"
    cmsl.solve({"a": list("xxxyyy") * 5, "b": list("uuuvvv") * 5}).fit().save(model)
    rows.write_text("id,a,b,note\n007,x,,=1+1\n008,NA,v,\n009,z,v,fine\n")
    imputed = invoke_cli("impute", model, rows, "--skip-unknown").stdout
    assert imputed == 'id,a,b,note\n007,x,u,\'=1+1\n008,y,v,""\n009,z,v,fine\n'
    predicted = pandas.read_csv(io.StringIO(invoke_cli("predict", model, rows, "--target", "a").stdout))
    assert predicted["P(a=y)"].round(1).tolist() == [0.5, 1, 1]
    assert "is the input" in invoke_cli("impute", model, rows, "-o", rows).stderr
    assert invoke_cli("sample", model, "-n", 2, "--given", "a=y").stdout == "a,b\ny,v\ny,v\n"


def test_impute_keeps_missing_label_in_other_column(tmp_path):
    (path := tmp_path / "rows.csv").write_text("id,coin\n9,9\n")
    imputed = cmsl.solve({"coin": list("hhht9")}, missing="9").fit().impute(path)
    assert (imputed["id"].tolist(), imputed["coin"].tolist()) == (["9"], ["h"])


def test_predict_names_impossible_row_and_ignores_constant():
    pairs = {"a": list("xy") * 20, "b": list("uv") * 20, "c": list("pq") * 20}
    model = cmsl.solve(pairs, score="bic").fit()
    with pytest.raises(cmsl.InputError, match="row 2 is impossible"):
        model.predict({"a": ["x", "x"], "b": ["u", "v"]}, "c")
    assert model.predict({"a": [], "b": []}, "c")["c"].tolist() == []
    noise = np.random.default_rng(0).normal(size=40)
    model = cmsl.solve({"same": np.ones(40), "y": noise}, score="bge").fit()
    assert model.predict({"same": [2.0]}, "y")["y"] == pytest.approx([noise.mean()])


def test_impute_keeps_row_names(tmp_path):
    (path := tmp_path / "from-r.csv").write_text('"","coin"\n"first",h\n"second",NA\n')
    imputed = cmsl.solve({"coin": list("hhht")}).fit().impute(path)
    assert {name: values.tolist() for name, values in imputed.items()} == {
        "rownames": ["first", "second"],
        "coin": ["h", "h"],
    }


def test_single_level_variable_is_sampled_and_imputed():
    model = cmsl.solve({"coin": list("hhht"), "same": ["s", "s", None, "s"], "x": [0.5, 1.5, 2.5, 0.1]}).fit()
    assert model.sample(3, seed=0)["same"].tolist() == ["s"] * 3
    assert model.impute({"coin": ["h"], "same": [None], "x": [None]})["same"].tolist() == ["s"]
