import networkx
import numpy as np
import pandas
import pytest
from scipy.stats import invwishart, multivariate_normal

from cmsl import InputError, Unsupported, load, verify
from cmsl.model.fitting import fit_graph
from tests.markers import requires_pgmpy
from tests.model.cases import fit_gaussian_model
from tests.support import list_pairs


def complete_covariance(scatter, model):
    """Apply Lauritzen's formula: the precision is the cliques' inverses minus the separators'."""
    precision = np.zeros_like(scatter)
    for groups, sign in ((model.cliques, 1), (model.solution.separators, -1)):
        for group in filter(None, groups):
            block = np.ix_(*[list(map(int, group))] * 2)
            precision[block] += sign * np.linalg.inv(scatter[block])
    return np.linalg.inv(precision)


def compute_log_density(values, mean, covariance):
    sd = np.sqrt(np.diag(covariance))
    return multivariate_normal(cov=covariance / np.outer(sd, sd)).logpdf((values - mean) / sd) - np.log(sd).sum()


@pytest.mark.parametrize("seed", range(10))
def test_likelihoods_and_queries_match_full_normal(seed):
    rows, instance, model = fit_gaussian_model(seed, score="gaussian-bic")
    mean, full = rows.mean(axis=0), complete_covariance(np.cov(rows.T, bias=True), model)
    assert model.log_likelihood(rows) == pytest.approx(compute_log_density(rows, mean, full))
    penalty = (12 + len(model.edges)) * np.log(40) / 2
    assert model.log_likelihood(rows).sum() - penalty == pytest.approx(verify(instance, model.edges))

    targets, observed, _ = np.split(np.random.default_rng(seed).permutation(6), [2, 5])
    slopes = np.linalg.solve(full[np.ix_(observed, observed)], full[np.ix_(observed, targets)]).T
    answer = model.query(targets, {v: rows[0, v] for v in observed})
    assert answer.mean == pytest.approx(mean[targets] + slopes @ (rows[0] - mean)[observed])
    expected = full[np.ix_(targets, targets)] - slopes @ full[np.ix_(observed, targets)]
    assert answer.covariance == pytest.approx(expected, rel=1e-6, abs=1e-9)

    marginal = compute_log_density(rows[:, observed], mean[observed], full[np.ix_(observed, observed)])
    assert answer.log_evidence == pytest.approx(marginal[0])
    assert model.log_likelihood(np.where(np.isin(range(6), observed), rows, np.nan)) == pytest.approx(marginal)


def test_bge_parameters_equal_posterior_mean():
    rows = np.random.default_rng(0).normal(size=(9, 3))
    instance = load(rows, score="bge", alpha_mu=2, alpha_w=7)
    answer = fit_graph(instance, list_pairs(instance.names)).query(instance.names)
    centred = rows - rows.mean(axis=0)
    posterior = instance.score.prior_scale + centred.T @ centred
    assert answer.mean == pytest.approx(instance.score.prior_mean)
    assert answer.covariance == pytest.approx(invwishart(7 + 9, posterior).mean())


def test_samples_match_model_moments():
    model = fit_gaussian_model(1)[2]
    answer, sample = model.query(model.variables), pandas.DataFrame(model.sample(50_000, seed=0))
    standard = ((sample - answer.mean) / answer.sd).to_numpy()
    assert standard.mean(axis=0) == pytest.approx(0, abs=0.03)
    assert np.cov(standard.T) == pytest.approx(answer.covariance / np.outer(answer.sd, answer.sd), abs=0.03)


@pytest.mark.parametrize("edges", [[("0", "2")], [("0", "1"), ("1", "2")]])
def test_constant_column_is_point_mass(edges):
    rows = np.random.default_rng(0).normal(size=(20, 3))
    rows[:, 1] = 0.1
    model = fit_graph(load(rows, score="bge"), edges)
    assert set(model.sample(5)["1"]) == {0.1}
    assert model.query("0", {"1": 0.1}).sd == pytest.approx(model.query("0").sd)
    assert model.query("1", {"0": 2}).sd == [0]
    assert np.isfinite(model.log_likelihood([[0, 0.1, 0], [0, 0.2, 0]])).tolist() == [True, False]
    with pytest.raises(InputError, match="impossible"):
        model.query("0", {"1": 0.2})


@requires_pgmpy
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_to_pgmpy_preserves_distribution():
    model = fit_gaussian_model(2)[2]
    network = model.to_pgmpy()
    assert network.check_model()
    mean, covariance = network.to_joint_gaussian()
    answer = model.query(networkx.topological_sort(network))
    assert mean == pytest.approx(answer.mean, abs=1e-7)
    assert covariance == pytest.approx(answer.covariance, abs=1e-7)


def test_discrete_operations_reject_gaussian_model():
    _, instance, model = fit_gaussian_model(0)
    for export in (model.to_pyagrum, lambda: model.to_text("uai")):
        with pytest.raises(Unsupported, match="discrete"):
            export()
    for value in ("high", "inf"):
        with pytest.raises(InputError, match="finite number"):
            model.query("0", {"1": value})
    with pytest.raises(InputError, match="categorical"):
        fit_graph(instance, [], smoothing=1)
