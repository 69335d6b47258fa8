from copy import copy

import numpy as np
import pytest

import cmsl
from cmsl.methods import dp
from cmsl.methods.lattice import solver, working
from cmsl.methods.lattice.dual import Dual, build_root_mask
from cmsl.methods.lattice.program import LatticeLP
from cmsl.methods.lattice.solver import LatticeLPSolver
from cmsl.methods.local import LocalSearch
from cmsl.scores.stored import StoredScore
from cmsl.search.warm_start import WarmStart
from cmsl.solving.presolve import run_presolve
from cmsl.structures.family import Family
from tests.support import (
    SCORE_KINDS,
    compute_best_values_by_set,
    create_random_instance,
    create_search,
    list_masks,
    make_names,
)


@pytest.mark.parametrize("seed", range(30))
def test_bound_and_losses_are_valid_for_any_dual_values_and_roots(seed):
    rng = np.random.default_rng(seed)
    search = create_search(create_random_instance(seed, 5, SCORE_KINDS[seed % 3], [None, 3][seed % 2]))
    best, family = compute_best_values_by_set(search), search.family()
    working_mask = family.compute_closure(rng.random(len(family)) < 0.2)
    dual_values = rng.normal(0, 0.1, (working_mask.sum(), 8)) * (family.sizes[working_mask, None] > 0)
    dual = Dual(family, build_root_mask(5, rng.integers(5, size=8)), working_mask, dual_values, search.budget)
    assert dual.get_dual_values(np.arange(len(family))).sum(axis=1) == pytest.approx(family.values)
    for losses in (dual.compute_losses(np.inf), dual.get_quick_losses()):
        assert np.isfinite(dual.bound) and (dual.bound - losses >= best[family.masks] - 1e-9).all()
    for cutoff in np.unique(best[family.masks]):  # each is the value of a graph, which screening must keep
        keep_mask = dual.get_quick_losses() <= dual.bound - cutoff + 1e-9
        upper_bounds = dual.bound - dual.compute_losses(np.inf, keep_mask)
        assert (upper_bounds >= best[family.masks] - 1e-9)[best[family.masks] >= cutoff].all()


@pytest.mark.parametrize("window", [0.0, 8.0])
@pytest.mark.parametrize("seed", range(18))
def test_each_round_keeps_valid_bound_and_graphs_above_threshold(seed, window):
    search = create_search(create_random_instance(seed, 5, SCORE_KINDS[seed % 3], [None, 3][seed % 2]), window=window)
    best = compute_best_values_by_set(search)
    lp_solver = LatticeLPSolver.from_family(search, search.family(), LocalSearch(search))
    assert not (lp_solver.is_closed or lp_solver.is_stalled)
    while not (lp_solver.is_closed or lp_solver.is_stalled):
        lp_solver.run(lambda _: True)
        assert best[0] - 1e-9 <= lp_solver.bound < np.inf
        assert set(np.flatnonzero(best >= best[0] - window - 1e-9)) <= set(lp_solver.lp.family.masks)


def test_nan_dual_values_do_not_lower_bound():
    search = create_search(create_random_instance(0, 5))
    family = search.family()
    dual_values = np.where(family.sizes[:, None] > 1, np.nan, np.zeros(8))
    dual = Dual(family, build_root_mask(5, np.arange(8) % 5), family.sizes >= 0, dual_values, search.budget)
    assert dual.bound >= compute_best_values_by_set(search)[0]


def test_lp_runs_without_search_and_copies_are_independent():
    search = create_search(create_random_instance(3, 5, "data"))
    family = search.family()
    lp = LatticeLP(family, WarmStart.from_graph(family, [], 10.0), search.budget)
    lp.run_iterations(32)
    lp_copy, first_bound = copy(lp), lp.bound
    bounds = [(lp.run_iterations(64), lp.bound)[1] for _ in range(12)]
    assert lp_copy.bound == first_bound > bounds[-1] == pytest.approx(compute_best_values_by_set(search)[0])
    assert [(lp_copy.run_iterations(64), lp_copy.bound)[1] for _ in range(12)] == bounds


def test_lp_presolve_leaves_few_sets():
    search = create_search(cmsl.load(cmsl.example("zoo")))
    run_presolve("lp", search)
    assert len(search.screened_family) < 150


def test_lp_result_is_independent_of_thread_count(monkeypatch):
    monkeypatch.setattr(working, "_VECTORS_PER_THREAD", 1)
    instance = create_random_instance(1, 30, "data", 3)
    results = [cmsl.solve(instance, backend="lp", presolve="none", threads=threads) for threads in (1, 3)]
    assert results[0].status == "optimal"
    assert len({(result.upper_bound, result.edges, result.counters["lp_iterations"]) for result in results}) == 1


def solve_and_count_nodes(instance):
    result = cmsl.solve(instance, backend="lp", presolve="none")
    assert (result.status, result.score) == ("optimal", pytest.approx(cmsl.solve(instance, backend="dp").score))
    return result.counters.get("lp_nodes", 0)


def test_branching_closes_integrality_gap():
    triples = np.array([mask.bit_count() == 3 for mask in list_masks(11, 3)])
    tables = (triples * np.random.default_rng(seed).integers(0, 9, len(triples)) for seed in (9, 21, 22))
    assert (
        sum(solve_and_count_nodes(cmsl.Instance(make_names(11), StoredScore(11, 3, scores))) for scores in tables) >= 3
    )


def test_branching_is_exact_without_lp_convergence_or_local_search(monkeypatch):
    monkeypatch.setattr(LatticeLPSolver, "is_stalled", property(lambda self: self._iterations > 0))
    monkeypatch.setattr(solver, "_FIRST_ROUND_LENGTH", 1)
    monkeypatch.setattr(LocalSearch, "_submit_best", lambda self: None)
    assert sum(solve_and_count_nodes(create_random_instance(seed, 5, SCORE_KINDS[seed % 3])) for seed in range(9)) > 50


@pytest.mark.parametrize("seed", range(6))
def test_bound_after_partial_pricing_covers_skipped_sets(seed):
    search = create_search(create_random_instance(seed, 8, SCORE_KINDS[seed % 3], 3 + seed % 2))
    family = search.family()
    lp = LatticeLP(family, WarmStart.from_graph(family, [], 1.0), search.budget)
    dp.solve(search)
    for _ in range(4):
        lp.run_iterations(96, step_count=3)
        assert search.best.value - 1e-9 <= lp.bound < np.inf
        assert lp.get_dual_values().sum(axis=1) == pytest.approx(family.values)
        assert lp.find_quick_survivors(search.best.value - 1e-9)[family.is_complete_in(search.best.edges)].all()


@pytest.mark.parametrize("seed", range(10))
def test_subset_indices_match_search_by_mask(seed):
    rng = np.random.default_rng(seed)
    full_family = Family.from_table(9, 9, np.zeros(2**9))
    family = full_family.restrict(full_family.compute_closure(rng.random(2**9) < 0.004 * seed))
    vertices, lower, upper = family.list_parent_choices()
    assert np.array_equal(family.masks[lower], family.masks[upper] - (1 << vertices))
