"""The model of rank-bic, against distributions whose answers are known."""

import json
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest

import cmsl
from cmsl.model.fitting import fit_graph
from cmsl.model.rank.batches import invert_matrices
from tests.support import list_pairs

COVARIANCE = 0.7 ** np.abs(np.subtract.outer(range(4), range(4)))
CHAIN = ["ab", "bc", "cd"]


def generate_survey(row_count, seed=0):
    rng = np.random.default_rng(seed)
    conditions = rng.poisson(1.5, row_count).clip(max=8)
    is_insured = rng.random(row_count) < 0.9 - 0.08 * conditions
    visits = rng.negative_binomial(1.5, 1.5 / (1.5 + 3 + 1.4 * conditions))
    cost = ((visits > 0) * rng.lognormal(4 + 0.6 * np.log1p(visits), 0.5)).round(2)
    return pd.DataFrame(
        {
            "conditions": conditions,
            "visits": visits,
            "cost": cost,
            "insured": np.where(is_insured, "yes", "no"),
            "region": rng.choice(["north", "east", "west"], row_count),
            "age": rng.normal(55 + 3 * conditions, 8).round(),
        }
    )


@cache
def fit_survey():
    return cmsl.solve(generate_survey(3000)).fit()


@cache
def fit_normal_chain():
    rows = np.random.default_rng(0).multivariate_normal(np.zeros(4), COVARIANCE, 20_000)
    return fit_graph(cmsl.load(pd.DataFrame(rows, columns=list("abcd"))), CHAIN)


@pytest.mark.parametrize("size", [0, 1, 4, 12])
def test_invert_matrices_matches_lapack(size):
    roots = np.random.default_rng(0).normal(size=(3, size, size + 2))
    matrices = roots @ roots.transpose(0, 2, 1)
    assert pytest.approx(np.linalg.inv(matrices)) == invert_matrices(matrices.T.copy()).T


@pytest.mark.parametrize("given", [{}, {"c": 1.0}, {"a": -1.0, "d": 0.5}, {"a": 0.5, "c": 1.5, "d": 0.0}])
def test_normal_data_give_normal_answers(given):
    model, known = fit_normal_chain(), ["abcd".index(name) for name in given]
    unknown = [v for v in range(4) if v not in known]
    slopes = np.linalg.solve(COVARIANCE[np.ix_(known, known)], COVARIANCE[np.ix_(known, unknown)]).T
    mean = slopes @ list(given.values())
    covariance = COVARIANCE[np.ix_(unknown, unknown)] - slopes @ COVARIANCE[np.ix_(known, unknown)]
    answer = model.query(targets := ["abcd"[v] for v in unknown], given)
    assert answer.mean == pytest.approx(mean, abs=0.04)
    assert answer.covariance == pytest.approx(covariance, abs=0.04)
    assert answer.quantiles[0.95] == pytest.approx(mean + 1.645 * np.sqrt(covariance.diagonal()), abs=0.07)
    samples = pd.DataFrame(model.sample(20_000, 0, given))[targets]
    assert samples.mean().to_numpy() == pytest.approx(mean, abs=0.04)
    assert samples.cov().to_numpy() == pytest.approx(covariance, abs=0.04)
    assert model.precision == pytest.approx(np.linalg.inv(COVARIANCE), abs=0.08)


def test_rows_with_different_missing_values_match_single_rows():
    model, rows = fit_survey(), generate_survey(25, seed=1)
    rows = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.4)
    means, logs = model.predict(rows, "cost")["cost"], model.log_likelihood(rows)
    for index, row in rows.iterrows():
        assert means[index] == pytest.approx(model.query("cost", row).mean[0])
        assert logs[index] == pytest.approx(model.log_likelihood(rows.loc[[index]])[0])


def test_likelihood_sums_to_one_and_matches_samples():
    rows = generate_survey(1500)[["conditions", "visits", "insured"]]
    model = fit_graph(cmsl.load(rows), list_pairs(rows))
    cells = pd.DataFrame(product(model.levels["conditions"], range(-50, 150), ["no", "yes"]), columns=rows.columns)
    probabilities = pd.Series(np.exp(model.log_likelihood(cells)), pd.MultiIndex.from_frame(cells))
    assert probabilities.sum() == pytest.approx(1, abs=0.005)
    frequencies = pd.DataFrame(model.sample(100_000, 0)).value_counts(normalize=True)
    assert (probabilities.sub(frequencies, fill_value=0).abs() < 0.002).all()


def test_samples_and_imputed_values_keep_range_and_type():
    model, rows = fit_survey(), generate_survey(3000)
    masked = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.3)
    samples, draws = pd.DataFrame(model.sample(3000, 0)), pd.DataFrame(model.impute(masked, draws=1, seed=0))[3000:]
    for table in (samples, draws, pd.DataFrame(model.impute(masked))):
        for name, decimals in {"visits": 0, "cost": 2, "age": 0}.items():
            assert table[name].between(rows[name].min(), rows[name].max()).all()
            assert (table[name] == table[name].round(decimals)).all()
        assert (table.cost == 0).mean() > 0.8 * (rows.cost == 0).mean()
    assert samples.visits.dtype == np.int64 and ((samples.cost == 0) == (samples.visits == 0)).mean() > 0.99


def test_visits_rise_with_conditions_and_intervals_cover():
    model, rows = fit_survey(), generate_survey(3000, seed=1)
    means = [model.query("visits", {"conditions": count}).mean[0] for count in (0, 2, 4)]
    assert means == pytest.approx([3, 5.8, 8.6], rel=0.15)
    predicted = pd.DataFrame(model.predict(rows := rows[rows.cost > 0], "cost"), rows.index)
    is_covered = rows.cost.between(predicted["q5(cost)"], predicted["q95(cost)"])
    assert is_covered.groupby(pd.qcut(predicted.cost, 4)).mean().between(0.85, 0.95).all()


def test_rare_outcomes_predict_each_other_with_their_frequency():
    rng = np.random.default_rng(0)
    first = rng.random(20_000) < 0.01
    second = rng.random(20_000) < np.where(first, 0.5, 0.005)
    model = cmsl.solve({"x": rng.normal(size=20_000), "first": first, "second": second}).fit()
    assert model.query("second", {"first": True})["True"] == pytest.approx(second[first].mean(), abs=0.1)


def test_joint_query_is_consistent_with_its_parts():
    model, given = fit_survey(), {"age": 70}
    joint = model.query(["insured", "visits", "conditions"], given)
    assert joint.categorical.probabilities.sum(axis=0) == pytest.approx(model.query("conditions", given).probabilities)
    assert joint.continuous["no", "3"].mean == pytest.approx(
        model.query("visits", given | {"insured": "no", "conditions": 3}).mean
    )
    assert "0.975" in json.loads(json.dumps(joint.to_dict()))["continuous"][0]["quantiles"]


def test_wild_value_is_least_likely_even_in_training_data():
    rows = generate_survey(500)
    rows.loc[7, "age"] = 550
    model = cmsl.solve(rows).fit()
    assert model.log_likelihood(rows).argmin() == 7 and model.sample(5000, 0)["age"].max() < 100


def test_strengths_have_signs_unless_nominal_or_curved():
    rng = np.random.default_rng(0)
    x, *noise = rng.normal(size=(4, 1000))
    rows = {"x": x, "falling": np.exp(noise[0] - x), "curved": x**2 + noise[1]}
    rows["label"] = np.array(list("bca"))[np.digitize(x + noise[2], [-1, 1])]
    strengths = {entry.edge[1]: entry for entry in cmsl.solve(rows).strengths if entry.edge[0] == "x"}
    assert strengths["falling"].measure == "partial_correlation" and strengths["falling"].value < -0.5
    assert strengths["curved"].measure == strengths["label"].measure == "conditional_mutual_information"


def test_margin_is_corrected_when_missingness_depends_on_another_column():
    x, noise = np.random.default_rng(0).normal(size=(2, 4000))
    model = cmsl.solve({"y": np.where(np.random.default_rng(1).normal(size=4000) < x, np.nan, x + noise), "x": x}).fit()
    assert model.query("y").mean == pytest.approx([0], abs=0.1)  # the observed values average −0.56


def test_sampling_weights_shape_the_margins():
    x = np.random.default_rng(0).normal(size=3000)
    model = cmsl.solve({"x": x, "is_high": x > 1, "w": np.exp(x / 2)}, sampling_weights="w").fit()
    assert model.query("x").mean == pytest.approx([0.5], abs=0.08)


def test_saved_model_gives_same_answers(tmp_path):
    (model := fit_survey()).save(tmp_path / "model.json")
    copy, rows = cmsl.Model.load(tmp_path / "model.json"), generate_survey(20)
    assert copy.log_likelihood(rows) == pytest.approx(model.log_likelihood(rows))
    assert pd.DataFrame(copy.sample(50, 0)).equals(pd.DataFrame(model.sample(50, 0)))
    with pytest.raises(cmsl.Unsupported, match="bdeu"):
        copy.to_pgmpy()


def test_constant_and_unobserved_levels_and_empty_inputs():
    labels = pd.Categorical(list("xy") * 10, list("xyz"))
    rows = pd.DataFrame({"same": 1.5, "x": np.arange(20) / 7, "label": labels, "one": "u"})
    model = fit_graph(cmsl.load(rows, score="rank-bic", continuous=["same", "x"]), list_pairs(rows))
    assert model.sample(3, 0)["same"].tolist() == [1.5] * 3 and len(model.sample(0)["x"]) == 0
    assert 0 < model.query("label", {"same": 2.0})["z"] < 0.05 and np.isinf(model.precision[0, 0])
    assert len(model.predict(rows[:0], "x")["x"]) == len(model.impute(rows[:0], draws=2)[".id"]) == 0
    assert pd.DataFrame(model.impute(rows.mask(np.eye(20, 4, dtype=bool)), draws=1))[20:].notna().all(axis=None)


@pytest.mark.parametrize("score", ["rank-bic", "cg-bge", "cg-bic"])
def test_model_file_does_not_depend_on_lone_case(tmp_path, score):
    """The lone director's salary and bonus change, within their ranks, and every stored number stays the same."""
    rng = np.random.default_rng(0)
    job = np.array(["director"] + ["clerk", "manager"] * 50)
    salary, bonus = rng.normal(size=(2, 101)) + 3 * (job == "manager")
    records = []
    for salary[0], bonus[0] in ((20.5, -20.5), (31.25, -11.25)):
        instance = cmsl.load(rows := {"job": job, "salary": salary, "bonus": bonus}, score=score)
        fit_graph(instance, list_pairs(rows)).save(tmp_path / "model.json")
        records.append([])
        json.loads((tmp_path / "model.json").read_text(), parse_float=lambda text: records[-1].append(float(text)))
    assert records[0] == pytest.approx(records[1], abs=1e-9)
    assert not set(records[1]) & {*salary, *bonus}
