import math
from dataclasses import replace

import numpy as np
import pytest

import cmsl
from cmsl import Instance
from cmsl.errors import InputError, VerificationError
from cmsl.runtime.cost_model import COSTS
from cmsl.scores import gaussian_bound
from cmsl.scores.base import BoundRequest
from cmsl.scores.categorical import BDeu
from cmsl.scores.registry import SCORES, build_score
from cmsl.search.backend import Backend
from cmsl.structures.dataset import Dataset
from cmsl_backends.brute import enumerate_chordal_graphs
from tests.mixed_tables import generate_mixed_dataset, mask_values
from tests.support import list_pairs, make_names

BUILT_IN_SCORES = ["bdeu", "bic", "aic", "loglik", "bge", "gaussian-bic", "cg-bge", "cg-bic", "rank-bic"]
NO_SEARCH = Backend(lambda search: None, "a test", exact=False)


def create_dataset(rng, name):
    """Return a dataset for the score `name`. It may have independent, constant or duplicate columns, and weights."""
    letters = {"categorical": ["d"], "continuous": ["c"], "mixed": ["c", "d"]}[SCORES[name].column_types]
    row_count = int(rng.choice([4, 12, 60, 1000]))
    dataset = generate_mixed_dataset(int(rng.integers(1000)), rng.choice(letters, rng.integers(2, 6)), row_count)
    variables, columns = list(dataset.variables), list(dataset.columns)
    match rng.integers(5):
        case 0:
            columns = [rng.permutation(column) for column in columns]
        case 1:
            columns[0] = np.zeros(row_count)
        case 2:
            variables[1] = replace(variables[0], name=variables[1].name)
            columns[1] = columns[0] + variables[0].is_continuous * rng.choice([0, 1e-4]) * rng.normal(size=row_count)
    weights = np.append([2, 2], rng.integers(3, size=row_count - 2) * 2)
    return Dataset(tuple(variables), tuple(columns), weights, draw_count=int(rng.integers(1, 3)))


@pytest.mark.parametrize("name", BUILT_IN_SCORES)
def test_bound_is_at_least_the_optimum(name, monkeypatch):
    monkeypatch.setattr(gaussian_bound, "_PENALTY_SCALES", [4, 1, 1 / 4, 1 / 16])
    rng, bounded_count = np.random.default_rng(0), 0
    for _ in range(40):
        dataset = create_dataset(rng, name)
        edges = list_pairs(dataset.names)
        constraints = [{}, {"required": edges[:1], "forbidden": edges[1:2]}, {"edge_weights": {edges[-1]: 20.0}}]
        try:
            instance = Instance(
                dataset.names,
                score := build_score(dataset, name),
                max_clique_size=rng.choice([None, 3]),
                edge_penalty=float(rng.choice([0, 0, -5, 5])),
                **constraints[rng.integers(3)],
            )
            optimum = cmsl.solve(instance, backend="brute").score
        except InputError:  # the likelihood is unbounded
            continue
        assert optimum <= cmsl.solve(instance, backend=NO_SEARCH).upper_bound < math.inf
        bounded_count += 1
        if not (instance.edge_weights or instance.edge_penalty):
            for max_time in (0.0, 5 * COSTS.cholesky_time * score.n**3):
                assert optimum <= score.compute_upper_bound(BoundRequest(len(edges), 0.0, max_time)) + 1e-6
    assert bounded_count >= 15


@pytest.mark.parametrize("name", ["gaussian-bic", "cg-bic"])
def test_singular_covariance_has_bound(name):
    dataset = generate_mixed_dataset(0, "c" * 9 + "d" * (name == "cg-bic"), 8)
    instance = Instance(dataset.names, build_score(dataset, name), max_clique_size=3)
    assert cmsl.solve(instance, backend="dp").score <= cmsl.solve(instance, backend=NO_SEARCH).upper_bound < math.inf


def test_cholesky_bound_is_likelihood_of_complete_graph():
    score = build_score(generate_mixed_dataset(0, "c" * 8, 100), "gaussian-bic")
    bound = score.compute_upper_bound(BoundRequest(28, 0.0, COSTS.cholesky_time * 8**3))
    assert bound == pytest.approx(score.score_set(tuple(range(8))) + 28 * math.log(100) / 2)


@pytest.mark.parametrize("seed", range(12))
def test_log_determinant_bound_holds_for_every_graph_and_offset(seed):
    rng, n = np.random.default_rng(seed), 4
    starts = np.append(0, np.cumsum(rng.integers(1, 2 + seed % 2, n)))
    owners = np.repeat(np.arange(n), np.diff(starts))
    covariance = np.corrcoef(rng.normal(size=(len(owners), 10 * len(owners)))) * rng.choice([0.5, 1, 2])
    noise, weights = rng.normal(0, 0.02, covariance.shape), rng.uniform(1, 2, (n, n))
    offset = np.where(owners != owners[:, None], noise + noise.T - rng.random() * covariance, 0)
    penalties, masks = weights + weights.T, np.arange(2**n)[:, None]
    values = [np.linalg.slogdet(covariance[np.ix_(rows, rows)])[1] for rows in masks >> owners & 1 == 1]
    graphs, log_determinants = zip(*enumerate_chordal_graphs(n, values), strict=True)
    totals = np.array(
        [np.triu((np.array(graph)[:, None] >> np.arange(n) & 1) * penalties, 1).sum() for graph in graphs]
    )
    limits = np.full((n, n), rng.choice([0.02, 0.2]))
    bounds = gaussian_bound._bound_log_determinants(covariance + offset, offset, starts, limits, penalties, totals)
    assert (bounds <= log_determinants).all()
    assert np.isfinite(bounds).any()


@pytest.mark.parametrize("name", ["gaussian-bic", "bge", "rank-bic"])
def test_edge_charges_halve_the_gap_of_the_complete_graph(name):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(10, 2000))
    values[1:] += 0.3 * values[:-1]
    score = build_score(Dataset.from_values(make_names(10), values, np.ones(2000, np.int64)), name)
    optimum = cmsl.solve(Instance(make_names(10), score), backend="dp").score
    without_search, with_search = (score.compute_upper_bound(BoundRequest(45, 0.0, time)) for time in (1e-4, 1.0))
    assert 0 < with_search - optimum < (without_search - optimum) / 2


def test_imputed_dataset_has_bound_only_in_its_completion():
    dataset = generate_mixed_dataset(0, "dddd", 100)
    instance = Instance(dataset.names, build_score(mask_values(dataset, np.eye(4, 100, dtype=bool))))
    result = cmsl.solve(instance, backend=NO_SEARCH)
    assert result.upper_bound is None
    assert result.score < result.completion.upper_bound < 0


def test_bound_of_score_never_proves_optimality():
    dataset = generate_mixed_dataset(0, "dd", 100)
    result = cmsl.solve(Instance(dataset.names, build_score(dataset, "loglik")), backend=NO_SEARCH)
    assert result.status == "feasible" and result.gap < 1e-4


def test_bound_of_score_below_verified_score_raises(monkeypatch):
    monkeypatch.setattr(BDeu, "compute_upper_bound", lambda *_: -math.inf)
    dataset = generate_mixed_dataset(0, "ddd", 100)
    with pytest.raises(VerificationError, match="below the verified score"):
        cmsl.solve(Instance(dataset.names, BDeu(dataset)), backend=NO_SEARCH)
