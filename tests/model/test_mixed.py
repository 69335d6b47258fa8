"""Mixed models against their joint distribution, enumerated cell by cell."""

from itertools import product

import numpy as np
import pandas
import pytest
from scipy.stats import multivariate_normal

import cmsl
from cmsl import InputError, Model, Unsupported
from cmsl.model.conditional_gaussian.inference import MissingValuePosterior
from cmsl.model.fitting import fit_graph
from tests.mixed_tables import generate_mixed_dataset
from tests.model.cases import extract_svg_text

KINDS = "cdccdcdc"


def fit_mixed_model(seed, score="cg-bge"):
    instance = cmsl.load(generate_mixed_dataset(seed, KINDS, 120), score=score, edge_penalty=-3.0, max_clique_size=4)
    return instance.score.data, cmsl.solve(instance).fit()


def enumerate_components(dataset, model):
    """Yield each cell's codes, probability, mean and covariance, derived from the quadratic log density."""
    k = len(dataset.continuous)
    points = np.vstack([np.zeros(k), np.eye(k), (np.eye(k)[:, None] + np.eye(k)).reshape(-1, k)])
    for codes in product(*(range(dataset.arities[v]) for v in dataset.categorical)):
        encoded = np.zeros((len(KINDS), len(points)))
        encoded[dataset.categorical], encoded[dataset.continuous] = np.array(codes)[:, None], points.T
        (origin,), singles, pairs = np.split(model.distribution.compute_log_likelihoods(encoded), [1, 1 + k])
        precision = singles + singles[:, None] - origin - pairs.reshape(k, k)
        covariance = np.linalg.inv(precision)
        mean = covariance @ (singles - origin + np.diag(precision) / 2)
        yield codes, np.exp(origin - multivariate_normal(mean, covariance).logpdf(points[0])), mean, covariance


def condition_components(dataset, model, row):
    """Yield each component's weight, and the mean and covariance of the whole row, given an incomplete row."""
    values, is_observed = row[dataset.continuous], ~np.isnan(row[dataset.continuous])
    for codes, weight, mean, covariance in enumerate_components(dataset, model):
        if (np.isnan(row[dataset.categorical]) | (row[dataset.categorical] == codes)).all():
            if is_observed.any():
                block = covariance[np.ix_(is_observed, is_observed)]
                weight *= multivariate_normal(mean[is_observed], block).pdf(values[is_observed])
                slopes = np.linalg.solve(block, covariance[is_observed]).T
                mean = mean + slopes @ (values - mean)[is_observed]
                covariance = covariance - slopes @ covariance[is_observed]
            row_mean, row_covariance = np.zeros(len(row)), np.zeros((len(row), len(row)))
            row_mean[dataset.categorical], row_mean[dataset.continuous] = codes, mean
            row_covariance[np.ix_(dataset.continuous, dataset.continuous)] = covariance
            yield weight, row_mean, row_covariance


def compute_moments(parts):
    weights, means, covariances = map(np.array, zip(*parts, strict=True))
    mean = np.average(means, 0, weights)
    return weights.sum(), mean, np.average(covariances, 0, weights) + np.cov(means.T, aweights=weights, bias=True)


def generate_incomplete_rows(dataset, seed, count):
    encoded = np.array(dataset.columns, float)[:, :count]
    return np.where(np.random.default_rng(seed).random(encoded.shape) < 0.55, np.nan, encoded)


def build_frame(dataset, encoded):
    def decode_column(variable, column):
        return column if variable.is_continuous else pandas.Series(column).map(dict(enumerate(variable.levels)))

    return pandas.DataFrame(
        dict(zip(dataset.names, map(decode_column, dataset.variables, encoded, strict=True), strict=True))
    )


@pytest.mark.parametrize("seed", range(3))
def test_likelihood_matches_cg_bic(monkeypatch, seed):
    monkeypatch.setattr("cmsl.model.conditional_gaussian.disclosure.MIN_CELL_SIZE", 0)
    dataset = generate_mixed_dataset(seed, "cdcd", 300)
    instance = cmsl.load(dataset, score="cg-bic")
    edges = [("x0", "x1"), ("x0", "x2"), ("x1", "x2"), ("x1", "x3"), ("x2", "x3")]
    q, both = dataset.arities[1], dataset.arities[1] * dataset.arities[3]
    parameters = (both - 1) + (both + 1) + (q + 2)
    fit = fit_graph(instance, edges).distribution.compute_log_likelihoods(np.array(dataset.columns, float)).sum()
    assert fit - parameters * np.log(300) / 2 == pytest.approx(cmsl.verify(instance, edges))


@pytest.mark.parametrize("seed", range(4))
def test_likelihoods_queries_and_draws_match_joint_with_missing_values(seed):
    dataset, model = fit_mixed_model(seed)
    assert sum(weight for _, weight, _, _ in enumerate_components(dataset, model)) == pytest.approx(1)
    encoded = generate_incomplete_rows(dataset, seed, 6)
    frame, posterior = build_frame(dataset, encoded), MissingValuePosterior(model.parameters, encoded)
    logs = model.log_likelihood(frame)
    draws = posterior.draw_rows(6000, np.random.default_rng(0), balanced=seed % 2 == 1).reshape(8, 6, -1)
    for index, row in enumerate(encoded.T):
        density, mean, covariance = compute_moments(condition_components(dataset, model, row))
        assert logs[index] == pytest.approx(np.log(density), abs=1e-7)
        sds = np.sqrt(np.diag(covariance).clip(0)) + 1e-4
        assert (np.abs(draws[:, index].mean(axis=1) - mean) < 0.07 * sds + 0.003).all()
        assert (np.abs(np.cov(draws[:, index]) - covariance) < 0.1 * np.outer(sds, sds) + 0.01).all()
        if missing := [v for v in dataset.continuous if np.isnan(row[v])]:
            answer = model.query([dataset.names[v] for v in missing], frame.iloc[index])
            assert answer.mean == pytest.approx(mean[missing])
            assert answer.covariance == pytest.approx(covariance[np.ix_(missing, missing)], abs=1e-7)
            assert answer.log_evidence == pytest.approx(logs[index])


def test_query_accepts_targets_of_both_types():
    model, given = fit_mixed_model(0)[1], {"x7": 12.5}
    joint = model.query(["x0", "x1"], given)
    assert joint.categorical.probabilities == pytest.approx(model.query("x1", given).probabilities)
    for (level,), normal in joint.continuous.items():
        assert normal.mean == pytest.approx(model.query("x0", given | {"x1": level}).mean)
    assert len(joint.to_dict()["continuous"]) == len(model.levels["x1"])


def test_loaded_model_draws_same_samples(tmp_path):
    model = fit_mixed_model(1)[1]
    model.save(tmp_path / "model")
    sample = pandas.DataFrame(Model.load(tmp_path / "model").sample(20, seed=0))
    assert "".join("c" if kind == float else "d" for kind in sample.dtypes) == KINDS  # noqa: E721
    assert sample.equals(pandas.DataFrame(model.sample(20, seed=0)))
    with pytest.raises(Unsupported, match="mixed"):
        model.to_pgmpy()


def test_fit_rejects_graph_that_is_not_strongly_decomposable():
    with pytest.raises(InputError, match="strongly decomposable"):
        fit_graph(cmsl.load(generate_mixed_dataset(0, "dcd", 50), score="cg-bge"), [("x0", "x1"), ("x1", "x2")])


def test_plot_marks_continuous_variables(tmp_path):
    cmsl.solve(generate_mixed_dataset(0, "dcc", 50)).save(tmp_path / "result.json")
    svg = cmsl.Result.load(tmp_path / "result.json")._repr_mimebundle_()["image/svg+xml"]
    assert svg.count("<ellipse") == 3  # and one in the legend
    assert any("continuous" in line for line in extract_svg_text(svg))
