from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import cmsl
from cmsl.methods import candidate_generation, dp
from cmsl.methods.candidate_generation import generate_candidates
from cmsl.methods.clusters import screening
from cmsl.methods.clusters.bound import ClusterBound
from cmsl.methods.clusters.multipliers import _update_multipliers
from cmsl.methods.clusters.screening import ClusterScreen
from cmsl.methods.local import LocalSearch
from cmsl.runtime.budget import Budget
from cmsl.scores.registry import build_score
from cmsl.scores.supersets.tables import scan_table
from cmsl.search.objective import Objective
from cmsl.structures import sets
from cmsl.structures.dataset import Dataset
from tests.support import (
    SCORE_KINDS,
    add_parity,
    compute_best_values_by_set,
    create_random_dataset,
    create_random_instance,
    create_search,
    list_pairs,
    make_names,
)

CONSTRAINTS = [
    {},
    {"edge_penalty": 3.0},
    {"edge_penalty": -2.0},
    {"max_clique_size": 4},
    {"required": [("x0", "x7"), ("x2", "x3")], "forbidden": [("x0", "x1")]},
]


@pytest.fixture
def disable_tables(monkeypatch):
    """Force the superset bounds, which small instances would otherwise replace by a full score table."""
    monkeypatch.setattr(ClusterScreen, "_estimate_table_time", lambda self, size: np.inf)


@pytest.mark.parametrize("seed", range(24))
def test_cluster_bound_is_valid_for_any_multipliers(seed):
    rng = np.random.default_rng(seed)
    search = create_search(create_random_instance(seed, 5, SCORE_KINDS[seed % 3], [None, 3][seed % 2]))
    clusters = rng.random((6, 5)) < 0.6
    initial_bound = ClusterBound(
        clusters[clusters.any(axis=1)], rng.exponential(3, clusters.any(axis=1).sum()), np.zeros(5)
    )
    result = scan_table(search.compute_table(), search.objective.max_size, initial_bound.threshold, search.budget)
    family, bound = search.family(), initial_bound.raise_gains(result.excess.max(axis=1))
    upper_bounds = family.values + bound.bound_completions(family.members)
    assert (
        np.isfinite(upper_bounds).all()
        and (upper_bounds >= compute_best_values_by_set(search)[family.masks] - 1e-9).all()
    )


@pytest.mark.parametrize("seed", range(12))
def test_candidate_generation_lists_sets_whose_subsets_all_survive(seed):
    search = create_search(create_random_instance(seed, 8, "random", [None, 4][seed % 2]), window=25.0)
    full_family, size = search.family(), search.objective.max_size
    generate = partial(generate_candidates, search, search.objective.values, lambda batch: np.zeros(len(batch)), size)
    generated = generate()
    expected = full_family.restrict(full_family.compute_interior(full_family.values >= search.screening_floor))
    assert np.array_equal(generated.members, expected.members) and np.array_equal(generated.values, expected.values)
    assert generate(len(generated) - 1) is None


@pytest.mark.parametrize("constraints", CONSTRAINTS, ids=str)
@pytest.mark.parametrize("name", ["bic", "bdeu", "bge"])
def test_cluster_screen_keeps_optimum_given_poor_incumbent(disable_tables, name, constraints):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        dataset = add_parity(rng, create_random_dataset(rng, 9, 300, 2 + seed), rng.permutation(9)[:4])
        if name == "bge":
            dataset = Dataset.from_values(
                dataset.names, dataset.columns + rng.normal(0, 0.3, (9, 300)), dataset.weights
            )
        objective = Objective(cmsl.Instance(make_names(9), build_score(dataset, name), **constraints), Budget(1), 40.0)
        search, oracle = cmsl.Search(objective), cmsl.Search(objective)
        dp.solve(oracle)
        local = LocalSearch(search)
        for work_limit in (1e-4, 10):
            screen = ClusterScreen(search, local, objective.max_size, work_limit)
            assert oracle.best.value <= screen.compute_relaxed_bound(work_limit).value < np.inf
        bound, family = screen.screen(np.inf)
        assert oracle.best.value <= bound.value < np.inf
        assert len(family) < len(search.family())
        search.screen(family)
        dp.solve(search)
        assert search.best.value == pytest.approx(oracle.best.value)


@pytest.mark.parametrize("seed", range(12))
def test_filtered_scan_bounds_graphs_that_reach_threshold(disable_tables, monkeypatch, seed):
    monkeypatch.setattr(screening, "_FAST_SCAN_TIME", 0.0)
    monkeypatch.setattr(screening, "_MAX_FILTERED_TIME_RATIO", np.inf)
    rng = np.random.default_rng(seed)
    dataset = add_parity(rng, create_random_dataset(rng, 9, [40, 300][seed % 2], 2 + seed % 3), rng.permutation(9)[:4])
    instance = cmsl.Instance(make_names(9), build_score(dataset), edge_penalty=seed // 6)
    search, oracle = create_search(instance), create_search(instance)
    dp.solve(oracle)
    screen = ClusterScreen(search, LocalSearch(search), 9, 10)
    bound, family = screen.screen(np.inf)
    assert screen._set_filter.min_score > -np.inf and oracle.best.value <= bound.value
    search.screen(family)
    dp.solve(search)
    assert search.best.value == pytest.approx(oracle.best.value)


@pytest.mark.parametrize("size", [4, 5, 6, 7])
def test_solve_finds_parity_among_33_variables(size):
    rng = np.random.default_rng(size)
    noise = Dataset.from_codes(make_names(33), ["abcdefg"] * 33, rng.integers(7, size=(33, 700)), np.ones(700, int))
    dataset = add_parity(rng, noise, parity_members := np.sort(rng.permutation(33)[:size]))
    result = cmsl.solve(dataset, score="bic")
    assert result.status == "optimal" and tuple(f"x{v}" for v in parity_members) in result.cliques


@pytest.mark.parametrize("backend", ["auto", "lp"])
def test_solve_proves_70_variables_without_clique_limit(backend):
    instance = cmsl.load(create_random_dataset(np.random.default_rng(0), 70, 150, 6), score="bic")
    result = cmsl.solve(instance, backend=backend)
    assert result.status == "optimal" and result.max_clique_size is None
    assert result.score == pytest.approx(cmsl.solve(replace(instance, max_clique_size=3)).score)


@pytest.mark.parametrize("name", ["bge", "gaussian-bic"])
def test_solve_proves_32_gaussian_variables(name):
    values = np.random.default_rng(0).normal(size=(32, 400))
    for v in range(1, 32):
        values[v] += 0.7 * values[(v - 1) // 2]
    result = cmsl.solve(Dataset.from_values(make_names(32), values, np.ones(400, int)), score=name)
    assert result.status == "optimal"
    assert {(f"x{(v - 1) // 2}", f"x{v}") for v in range(1, 32)} <= set(result.edges) <= set(list_pairs(make_names(32)))


def test_multiplier_rises_from_negligible_mass():
    # Two variables are each other's parent, and the choices that would break that cycle cost 100 temperatures.
    starts, parents = np.array([0, 2, 4]), sets.pack([(), (1,), (), (0,)])
    costs, multipliers = np.array([100.0, 0, 100, 0]), np.zeros(1)
    _update_multipliers(starts, parents, costs, np.ones((1, 2), bool), multipliers, 1.0)
    assert multipliers[0] > 30


@pytest.mark.parametrize("threads", [1, 3])
def test_candidates_do_not_depend_on_blocks_or_threads(monkeypatch, threads):
    monkeypatch.setattr(candidate_generation, "_BLOCK_SETS", 20)
    monkeypatch.setattr(candidate_generation, "_MIN_SETS_PER_THREAD", 2)
    search = create_search(create_random_instance(0, 9), threads)
    family, values = search.family(), search.objective.values
    expected = family.compute_interior(family.values + 2 >= search.screening_floor)
    candidates = generate_candidates(search, values, lambda batch: np.full(len(batch), 2.0), 9)
    assert 10 < len(candidates) < len(family) and candidates.masks.tolist() == family.masks[expected].tolist()
