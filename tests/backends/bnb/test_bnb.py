from contextlib import suppress
from itertools import combinations, product

import numpy as np
import pytest

import cmsl
from cmsl import Instance, Search
from cmsl.errors import InputError, InsufficientMemoryError, SearchInterrupted
from cmsl.methods import dp
from cmsl.scores.stored import StoredScore
from cmsl.solving.presolve import run_presolve
from cmsl_backends import brute
from cmsl_backends.bnb import BACKEND, decomposition, deepening, parallel_search, solve
from cmsl_backends.bnb.problem import BnbOptions, build_problem
from tests.support import SCORE_KINDS, create_random_instance, create_search, list_pairs, make_names

BOOLEAN_OPTIONS = [name for name, default in BACKEND.options.items() if isinstance(default, bool)]
ENUMERATION = dict.fromkeys(["superset_pruning", "last_vertex", "bayes_bound", "tight_bound", "memory"], False)


def run_search(instance, backend=solve, threads=1, **options):
    search = create_search(instance, threads, **options)
    backend(search)
    return search


def assert_proves(search, optimum):
    assert search.best.value == pytest.approx(optimum, abs=1e-6)
    assert search.upper_bound >= optimum - 1e-9
    assert search.is_proven


def sample_options(rng):
    options = {name: bool(rng.integers(2)) for name in BOOLEAN_OPTIONS}
    return options | {"tight_depth": int(rng.choice([0, 1, 2, 10]))}


@pytest.fixture
def short_slices(monkeypatch):
    """Make the workers synchronize after few nodes, so that small searches are also split and stopped."""
    run_slice = parallel_search.Worker.run_slice

    def run_paused(worker, cutoff, pause_flag, stop_flag):
        run_slice(worker, cutoff, np.ones(1, np.int64), stop_flag)

    monkeypatch.setattr(parallel_search.Worker, "run_slice", run_paused)


@pytest.mark.parametrize(("n", "count"), list(enumerate([1, 2, 8, 61, 822, 18154], 1)))
@pytest.mark.parametrize(("threads", "relabel"), [(1, False), (3, True)])
def test_enumeration_visits_each_chordal_graph_once(n, count, threads, relabel):
    search = run_search(create_random_instance(n, n), threads=threads, relabel=relabel, **ENUMERATION)
    assert search.counters["graphs"] == count


def test_enumeration_with_cliques_of_two_visits_each_forest_once():
    search = run_search(create_random_instance(0, 6, max_clique_size=2), **ENUMERATION)
    assert search.counters["graphs"] == 2932


@pytest.mark.parametrize("rule", ["ordered_depths", "preferred_order"])
def test_enumeration_repeats_graphs_without_symmetry_rule(rule):
    assert run_search(create_random_instance(0, 5), **ENUMERATION, **{rule: False}).counters["graphs"] > 822


@pytest.mark.parametrize("rule", ENUMERATION)
def test_each_pruning_rule_prunes_alone(rule):
    search = run_search(create_random_instance(0, 6, "data"), **ENUMERATION | {rule: True})
    assert search.counters["graphs"] < 18154


@pytest.mark.parametrize("kind", SCORE_KINDS)
def test_every_option_combination_agrees_with_brute(kind):
    instance = create_random_instance(1, 5, kind)
    optimum = run_search(instance, brute.solve).best.value
    names = [name for name in BOOLEAN_OPTIONS if name != "decomposition"]  # which a search this short never reaches
    for settings in product([False, True], repeat=len(names)):
        assert_proves(run_search(instance, **dict(zip(names, settings, strict=True))), optimum)


@pytest.mark.parametrize("kind", SCORE_KINDS)
def test_random_options_agree_with_dp(kind):
    rng = np.random.default_rng(2)
    for seed in range(150):
        instance = create_random_instance(seed, int(rng.integers(2, 7)), kind, rng.choice([None, None, 2, 3, 4]))
        search = run_search(instance, threads=1 + seed % 3, **sample_options(rng))
        assert_proves(search, run_search(instance, dp.solve).best.value)


@pytest.mark.parametrize("kind", SCORE_KINDS)
def test_defaults_agree_with_dp_on_larger_instances(kind):
    for seed in range(40):
        instance = create_random_instance(seed, 8 + seed % 2 + (kind == "data"), kind, [None, 3, 4][seed % 3])
        assert_proves(run_search(instance, threads=2), run_search(instance, dp.solve).best.value)


@pytest.mark.parametrize("presolve", ["none", "bounds", "lp"])
@pytest.mark.parametrize("kind", SCORE_KINDS)
def test_required_and_forbidden_edges_agree_with_dp(kind, presolve):
    rng, search_count = np.random.default_rng(3), 0
    for seed in range(12):
        edges = [tuple(edge) for edge in rng.permutation(list_pairs(make_names(6))).tolist()]
        constraints = {"required": edges[:2], "forbidden": edges[2:6], "edge_penalty": seed % 2 / 2}
        instance = create_random_instance(seed, 6, kind, [None, 3, 2][seed % 3], **constraints)
        result = cmsl.solve(instance, backend="bnb", presolve=presolve, backend_options=sample_options(rng))
        assert result.status == "optimal"
        assert result.score == pytest.approx(cmsl.solve(instance, backend="dp").score, abs=1e-6)
        search_count += "proven_by_presolve" not in result.counters
    assert search_count >= 2


@pytest.mark.parametrize("presolve", ["none", "bounds"])
def test_theorem_2_keeps_parent_sets_with_better_subsets(presolve):
    first, second, third = -152.04124751, -151.88351388, -149.27435178
    scores = [0, first, second, first - 151.94427349, third, first - 151.94427349, second - 152.10200712]
    scores.append(first - 151.94427349 - 4.90692972)
    search = create_search(Instance(make_names(3), StoredScore(3, 3, np.array(scores))))
    presolved = Search(search.objective)  # which proves this instance, so only its family is passed on
    run_presolve(presolve, presolved)
    search.screen(presolved.family())
    solve(search)
    assert_proves(search, -308.89245072 - search.objective.offset)


@pytest.fixture(params=[0, 300, deepening._INITIAL_NODE_LIMIT])
def early_deepening(request, monkeypatch):
    monkeypatch.setattr(deepening, "_INITIAL_NODE_LIMIT", request.param)


@pytest.mark.usefixtures("early_deepening")
@pytest.mark.parametrize("kind", SCORE_KINDS)
def test_deepening_agrees_with_dp(kind):
    for seed in range(15):
        instance = create_random_instance(seed, 8, kind)
        search = run_search(instance, threads=2, decomposition=False)
        assert_proves(search, run_search(instance, dp.solve).best.value)


@pytest.fixture
def early_decomposition(monkeypatch):
    """Skip the search over DAGs, and make the table of results grow and the table of networks have several chunks."""
    for module, name, value in [
        (deepening, "_INITIAL_NODE_LIMIT", 0),
        (deepening, "_NODES_PER_SET", 0),
        (decomposition, "_INITIAL_SLOT_COUNT", 4),
        (decomposition, "_CHUNK_BITS", 4),
    ]:
        monkeypatch.setattr(module, name, value)


@pytest.mark.usefixtures("early_decomposition")
@pytest.mark.parametrize("kind", SCORE_KINDS)
def test_decomposition_agrees_with_dp(kind):
    decomposed_count = 0
    for seed in range(120):
        n = 2 + seed % 9
        constraints = {"forbidden": list_pairs(make_names(n))[::3], "edge_penalty": -0.5} if seed % 5 == 0 else {}
        instance = create_random_instance(seed, n, kind, [None, None, 3, 4][seed % 4], **constraints)
        search = run_search(instance, threads=1 + seed % 11 // 3, deepening=seed % 7 < 3)
        assert_proves(search, run_search(instance, dp.solve).best.value)
        decomposed_count += "subproblems" in search.counters
    assert decomposed_count >= 80


@pytest.mark.parametrize("kind", SCORE_KINDS)
def test_decomposition_refutes_only_values_above_optimum(kind):
    for seed in range(20):
        instance = create_random_instance(seed, 8, kind)
        search, optimum = create_search(instance), run_search(instance, dp.solve).best.value
        decomposition_search = decomposition.DecompositionSearch(search, build_problem(search, BnbOptions()))
        for excess in (5, 1, 0.01):
            decomposition_search.run(optimum + excess)
            assert optimum - 1e-9 <= search.upper_bound <= optimum + excess + search.slack
        decomposition_search.run(optimum - 0.01)
        assert_proves(search, optimum)


@pytest.mark.usefixtures("early_decomposition")
@pytest.mark.parametrize("kind", ["tied", "random"])
def test_decomposition_finds_same_graph_on_any_thread_count(kind):
    for seed in range(5):
        instance = create_random_instance(seed, 12, kind)
        searches = [run_search(instance, threads=threads) for threads in (1, 2, 5)]
        assert searches[0].best.edges == searches[1].best.edges == searches[2].best.edges
        assert_proves(searches[2], run_search(instance, dp.solve).best.value)


@pytest.mark.usefixtures("early_decomposition")
def test_search_over_dags_continues_if_decomposition_lacks_memory(monkeypatch):
    def raise_memory_error(*_):
        raise InsufficientMemoryError("the table", "")

    monkeypatch.setattr(decomposition, "copy_results", raise_memory_error)
    instance = create_random_instance(0, 8)
    search = run_search(instance)
    assert_proves(search, run_search(instance, dp.solve).best.value)
    assert search.counters["subproblems"] > 0 < search.counters["nodes"]


@pytest.mark.usefixtures("short_slices", "early_deepening")
@pytest.mark.parametrize("decomposes", [False, True])
def test_tie_breaking_is_independent_of_thread_count(decomposes):
    for seed in range(25):
        instance = create_random_instance(seed, 9, "tied", [None, 3][seed % 2])
        searches = [run_search(instance, threads=threads, decomposition=decomposes) for threads in (1, 2, 5, 8)]
        for one, other in combinations(searches, 2):
            assert one.best.edges == other.best.edges == other.improvements[-1].edges


@pytest.mark.usefixtures("short_slices", "early_deepening")
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("kind", ["random", "tied"])
def test_stopped_search_has_valid_bound(monkeypatch, kind, threads):
    synchronize_workers, suboptimal_count = parallel_search.ParallelSearch._synchronize_workers, 0
    for seed in range(20):
        instance, countdown = create_random_instance(seed, 9, kind), iter(range(seed % 10, -1, -1))

        def synchronize_and_stop(self, countdown=countdown):
            synchronize_workers(self)
            if not next(countdown, 0):
                self.budget.deadline.stop()

        monkeypatch.setattr(parallel_search.ParallelSearch, "_synchronize_workers", synchronize_and_stop)
        search = create_search(instance, threads, decomposition=False)
        with suppress(SearchInterrupted):
            solve(search)
        optimum = run_search(instance, dp.solve).best.value
        assert search.best.value - 1e-9 <= optimum <= search.upper_bound < np.inf
        suboptimal_count += search.best.value < optimum - 1e-6
    assert suboptimal_count >= 1


def test_tight_bound_is_skipped_for_large_family():
    instance = create_random_instance(0, 12, "data")
    skipping, bounding = run_search(instance), run_search(instance, skip_rules=False)
    assert skipping.counters["closed_by_tight_bound"] == 0 < bounding.counters["closed_by_tight_bound"]
    assert_proves(skipping, bounding.best.value)


def test_improvements_are_reported_incrementally():
    improvements = run_search(create_random_instance(0, 9)).improvements
    assert len(improvements) > 2
    assert all(a.value < b.value and a.found_at <= b.found_at for a, b in combinations(improvements, 2))


@pytest.mark.parametrize("options", [{"memory": 1}, {"tight_depth": -1}, {"tight_depth": 0.5}, {"relabel": "no"}])
def test_invalid_option_raises_input_error(options):
    with pytest.raises(InputError, match=f"option {next(iter(options))} of backend bnb takes"):
        run_search(create_random_instance(0, 4), **options)
