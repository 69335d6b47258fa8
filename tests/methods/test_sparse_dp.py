import math

import numpy as np
import pytest

import cmsl
from cmsl.methods import dp, sparse_dp
from cmsl.methods.bayes.bound import BayesBound, UndominatedParentSets
from cmsl.methods.bayes.screening import BNTables
from cmsl.methods.local import LocalSearch
from cmsl.methods.sparse_dp import program as program_module
from cmsl.methods.sparse_dp.mask_index import build_index, list_disjoint
from cmsl.methods.sparse_dp.pair_losses import compute_pair_losses
from cmsl.methods.sparse_dp.program import SparseDynamicProgram
from cmsl.methods.sparse_dp.tables import Tables
from cmsl.runtime import machine
from cmsl.runtime.jit import kernel
from cmsl.scores.gaussian import GaussianBIC
from cmsl.structures.dataset import Dataset
from tests.support import SCORE_KINDS, create_random_instance, create_search, make_names

KINDS = (*SCORE_KINDS, "gaussian")


def create_instance(seed, n, kind, max_size=None, **constraints):
    """Like `create_random_instance`. The kind "gaussian" has latent factors, and so a dense optimum."""
    if kind != "gaussian":
        return create_random_instance(seed, n, kind, max_size, **constraints)
    rng = np.random.default_rng(seed)
    columns = rng.normal(0, 0.7, (n, 4)) @ rng.normal(size=(4, 600)) + rng.normal(size=(n, 600))
    score = GaussianBIC(Dataset.from_values(make_names(n), columns, np.ones(600, np.int64)))
    return cmsl.Instance(make_names(n), score, max_size, **constraints)


def compute_optimum(instance):
    search = create_search(instance)
    dp.solve(search)
    return search.best.value


def run_pass(search, cutoff):
    values = search.dense_values()
    bound = BayesBound.build(UndominatedParentSets.from_values(values, search.budget), search.budget, search.progress)
    tables = Tables.build(BNTables(np.arange(search.n), values, bound), search)
    program = SparseDynamicProgram(tables, cutoff, search.budget)
    assert program.run(search.progress, math.inf)
    return program


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(22))
def test_pass_finds_optimum_exactly_if_it_reaches_cutoff(seed, kind):
    constraints = [{}, {"forbidden": [("x0", "x1")]}, {"edge_penalty": 0.5}, {}][seed % 4]
    instance = create_instance(seed, 2 + seed % 11, kind, [None, None, 4][seed % 3], **constraints)
    optimum, search = compute_optimum(instance), create_search(instance)
    for cutoff in optimum - 1e-9, optimum - 0.5, optimum - (1000 if instance.n < 9 else 1):
        program = run_pass(search, cutoff)
        assert program.optimum == pytest.approx(optimum, abs=1e-9)
        assert search.objective.value_of(program.trace_edges()) == pytest.approx(optimum, abs=1e-9)
    assert run_pass(search, optimum + 1e-6).optimum == -math.inf


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_solve_proves_optimum_from_poor_incumbent(monkeypatch, seed, kind):
    instance = create_instance(seed, 12, kind)
    search = create_search(instance)
    for method in "__init__", "climb_from_edges", "run_until_stalled":
        monkeypatch.setattr(LocalSearch, method, lambda *_: None)
    monkeypatch.setattr(LocalSearch, "deterministic_time", 0.0)
    assert sparse_dp.solve(search, LocalSearch(search))
    assert search.is_proven and search.best.value == pytest.approx(compute_optimum(instance))


@pytest.mark.parametrize("time_limit", [0, 1e-4, 1e-3])
def test_time_limit_leaves_valid_bound(time_limit):
    instance = create_instance(0, 14, "random")
    search = create_search(instance)
    assert not sparse_dp.solve(search, LocalSearch(search), time_limit)
    assert search.best.value <= compute_optimum(instance) + 1e-9 <= search.upper_bound < math.inf


def test_window_keeps_optimum_and_screens_nothing():
    instance = create_instance(1, 10, "gaussian")
    search = create_search(instance, window=20.0)
    assert sparse_dp.solve(search, LocalSearch(search))
    assert search.screened_family is None and search.upper_bound == pytest.approx(compute_optimum(instance))


def test_pass_is_independent_of_thread_count_and_buffer_size(monkeypatch):
    instance, results = create_instance(0, 12, "tied"), []
    cutoff = compute_optimum(instance)
    for threads, capacity in (1, 1 << 20), (2, 100), (5, 1 << 20):
        monkeypatch.setattr(program_module, "_INITIAL_CAPACITY", capacity)
        program = run_pass(create_search(instance, threads), cutoff)
        results.append((program.trace_edges(), program.state_count, program.deterministic_time))
    assert results[0] == results[1] == results[2]


def test_backend_states_memory_that_it_lacks(monkeypatch):
    monkeypatch.setattr(machine, "get_free_memory", lambda: 300_000_000)
    with pytest.raises(cmsl.Unsupported, match="sparse dynamic program on 24 variables needs"):
        cmsl.solve(create_instance(0, 24, "gaussian"), backend="sparse_dp")


def test_auto_proves_dense_optimum_by_sparse_dp():
    result = cmsl.solve(create_instance(0, 18, "gaussian"))
    assert result.status == "optimal" and "states" in result.counters and "sets_after_screening" not in result.counters


@pytest.mark.parametrize(("n", "max_size"), [(2, None), (6, 3), (13, None)])
def test_pair_losses_match_definition(n, max_size):
    search = create_search(create_instance(n, n, "random", max_size))
    values, expected, masks = search.dense_values(), np.zeros((n, n)), np.arange(2**n)
    for v, x in np.argwhere(~np.eye(n, dtype=bool)):
        both = 1 << v | 1 << x
        base = masks[(masks & both == 0) & (values[masks | both] > -np.inf)]
        losses = values[base | 1 << v] - values[base] - values[base | both] + values[base | 1 << x]
        expected[v, x] = losses.max(initial=0)
    assert compute_pair_losses(values, search.budget) == pytest.approx(expected)


@kernel
def find_disjoint_positions(index, query, start, stop):
    positions = np.empty(stop, np.int32)
    return positions[: list_disjoint(index, query, start, stop, positions)]


def test_index_lists_disjoint_masks_of_any_range():
    rng = np.random.default_rng(0)
    masks = rng.integers(2**62, size=1536)
    index = build_index(masks, 62)
    for start, stop in [(0, 1536), (512, 512), (63, 513), *np.sort(rng.integers(1537, size=(30, 2))).tolist()]:
        query = sum(1 << bit for bit in rng.choice(62, rng.integers(4), replace=False).tolist())
        expected = start + np.flatnonzero(masks[start:stop] & query == 0)
        assert find_disjoint_positions(index, query, start, stop).tolist() == expected.tolist()
