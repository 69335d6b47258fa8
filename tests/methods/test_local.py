from contextlib import suppress
from itertools import compress

import networkx as nx
import numpy as np
import pytest

import cmsl
from cmsl.errors import SearchInterrupted
from cmsl.methods import recombination
from cmsl.methods.bayes.moralisation import moralise_network
from cmsl.methods.local import LocalSearch, worker_pool
from cmsl.methods.local.crossover import list_edges
from cmsl.methods.local.regions import Region
from cmsl.methods.local.walker import Walk
from cmsl.runtime.jit import kernel
from cmsl.runtime.jit.callback import run_callback
from cmsl.scores.registry import build_score
from cmsl.scores.score_requests import REQUEST_COUNT, ScoreRequestBuffer
from cmsl.search import pairs
from cmsl.search.evaluator import SetEvaluator
from cmsl.solving.mixed_reduction import add_auxiliary_vertex
from cmsl.structures import sets
from cmsl.structures.graphs import get_clique_edges
from cmsl_backends.brute import enumerate_chordal_graphs
from tests.mixed_tables import generate_mixed_dataset
from tests.support import SCORE_KINDS, create_random_instance, create_search, list_pairs, make_names


@pytest.mark.parametrize(
    ("n", "kind", "max_size"), [(2, "random", None), (9, "random", None), (9, "tied", 3), (70, "data", 4)]
)
def test_walks_and_crossover_preserve_chordality_and_value(monkeypatch, n, kind, max_size):
    monkeypatch.setattr(worker_pool, "_MAX_LOCAL_SLOTS", 1)  # so that both caches are cleared often
    monkeypatch.setattr(worker_pool, "_MAX_SHARED_SLOTS", 1 << 14)
    name_pairs = list_pairs(make_names(n))
    forbidden = list(compress(name_pairs, np.random.default_rng(n).random(len(name_pairs)) < 0.2))
    search = create_search(create_random_instance(n, n, kind, max_size, forbidden=forbidden))
    pool = worker_pool.WorkerPool(search, np.random.default_rng(0))
    graph = pool.best_graph
    for seed in range(40):
        result = pool.run_round(
            [Walk(graph.adjacency, seed, neighbourhood=np.arange(n), work=500_000, temperatures=(9.0, 9.0))]
        )
        offspring = pool.apply_crossover(graph, [list_edges(graph.adjacency ^ result.last_graphs[0].adjacency)])
        assert offspring.value >= graph.value
        for graph in (offspring, *result.best_graphs, *result.last_graphs):
            assert nx.is_chordal(nx.Graph(graph.edges.tolist()))
            assert graph.value == pytest.approx(search.objective.value_of(graph.edges.tolist()), abs=1e-7)


@kernel
def invoke_callback(address, argument):
    run_callback(address, argument)


@pytest.mark.parametrize(
    ("kinds", "score"),
    [("d" * 12, "bdeu"), ("d" * 12, "bic"), ("c" * 12, "bge"), ("cdc" * 4, "cg-bge"), ("dcd" * 4, "cg-bic")],
)
def test_compiled_evaluator_matches_objective(kinds, score):
    set_score = build_score(generate_mixed_dataset(1, kinds, 900), score=score)
    search = create_search(add_auxiliary_vertex(cmsl.Instance(make_names(12), set_score, 7, edge_penalty=0.5)))
    objective, rng = search.objective, np.random.default_rng(0)
    requests = ScoreRequestBuffer.build(50, objective.max_size)
    evaluator = SetEvaluator(objective, requests, np.zeros(1))
    objective.values, values = None, objective.values  # nothing may fall back to Python
    order = rng.permutation(search.n)
    for _ in range(6):
        requests.sets[:], requests.counters[REQUEST_COUNT] = sets.PAD, 50
        for row in requests.sets:
            first, second = rng.integers(search.n, size=2)
            order[[first, second]] = order[[second, first]]
            size = rng.integers(objective.max_size + 1)
            row[:size] = order[:size]
        invoke_callback(*evaluator.callback.target)
        assert requests.results == pytest.approx(values(-np.sort(-requests.sets, axis=1)), abs=1e-7)


@pytest.mark.parametrize("seed", range(12))
def test_region_replacement_is_optimal_given_required_edges(seed):
    search, rng = create_search(create_random_instance(seed, 9, "random", 4 + seed % 3)), np.random.default_rng(seed)
    pool, value_of = worker_pool.WorkerPool(search, rng), search.objective.value_of
    random_walk = Walk(
        pool.best_graph.adjacency, seed, neighbourhood=np.arange(9), work=500_000, temperatures=(9.0, 9.0)
    )
    graph = pool.run_round([random_walk]).last_graphs[0]
    region, edges = Region.sample_around(graph.adjacency, seed % 9, 4, rng), set(get_clique_edges(graph.edges.tolist()))
    outside_edges = edges - set(list_pairs(region.free))
    replacements = [
        [pair for pair in list_pairs(range(len(region.free))) if rows[pair[0]] >> pair[1] & 1]
        for rows, _ in enumerate_chordal_graphs(len(region.free), [0.0] * 16)
    ]
    best = max(
        value_of(outside_edges | {(region.free[u], region.free[w]) for u, w in replacement})
        for replacement in replacements
        if region.required.issubset(replacement)
    )
    changes = set(get_clique_edges(region.find_best_changes(search.objective, 1e-9).tolist()))
    assert value_of(edges ^ changes) == pytest.approx(best)


def test_local_search_is_independent_of_thread_count():
    results = []
    for threads in (1, 3):
        local = LocalSearch(create_search(create_random_instance(3, 24, "random", 4), threads))
        recombination.run_local_search(local, 0.5)
        results.append((local.search.best.edges, local.deterministic_time))
    assert results[0] == results[1]


def test_merged_family_contains_incumbent_and_is_downward_closed():
    local = LocalSearch(search := create_search(create_random_instance(1, 14, "random", 4)))
    local.run_until_stalled(0.05, 0.05)
    family = recombination.build_merged_family(local, 1e4)
    assert family.subset_indices.min(initial=0, where=family.members != sets.PAD) >= 0
    assert (family.find_indices(sets.pack(search.best.edges)) > 0).all()
    assert recombination.build_merged_family(local, 20) is None


def test_interrupted_walk_submits_its_best_graph(monkeypatch):
    search, run_walk = create_search(create_random_instance(0, 30, "data")), worker_pool.run_walk
    monkeypatch.setattr(
        worker_pool, "run_walk", lambda *arguments: (run_walk(*arguments), search.budget.deadline.stop())
    )
    with suppress(SearchInterrupted):
        LocalSearch(search)
    assert search.budget.deadline.is_expired and search.best.value > 0


def test_note_logged_if_stopped_while_improving():
    instance = create_random_instance(0, 9, "random", 3)
    assert not cmsl.solve(instance, backend="local").notes
    with suppress(SearchInterrupted), recombination.note_if_improving(local := LocalSearch(create_search(instance))):
        raise SearchInterrupted
    assert "still improving" in local.search.notes[0]


def test_local_backend_finds_nine_of_ten_optima():
    instances = [create_random_instance(seed, 11, "data") for seed in range(10)]
    gaps = [cmsl.solve(data, backend="dp").score - cmsl.solve(data, backend="local").score for data in instances]
    assert sum(gap < 1e-6 for gap in gaps) >= 9


@pytest.mark.parametrize("kind", SCORE_KINDS)
@pytest.mark.parametrize("max_cached_variables", [0, 300])
def test_best_forest_is_optimal_for_clique_size_two(monkeypatch, kind, max_cached_variables):
    monkeypatch.setattr(pairs, "_MAX_SINGLE_BLOCK_VARIABLES", max_cached_variables)
    instance = create_random_instance(0, 6, kind, 2)
    assert cmsl.solve(instance).score == pytest.approx(cmsl.solve(instance, backend="brute").score)


def test_moralization_connects_parents_and_triangulates():
    parents = [(), (0,), (0,), (1,), (2,), (3, 4)]
    skeleton, triangulated = moralise_network([(v, frozenset(group)) for v, group in enumerate(parents)])
    assert len(skeleton) == 6 and (3, 4) in triangulated and nx.is_chordal(nx.Graph(triangulated))
