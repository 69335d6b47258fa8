"""The contract of every registered backend. Built-in backends and plug-ins are discovered automatically."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import count, cycle

import numpy as np
import pytest

import cmsl
from cmsl.errors import SearchInterrupted
from cmsl.runtime.deadline import Deadline
from cmsl.scores.stored import StoredScore
from cmsl.search.state import Search
from cmsl.solving.presolve import PRESOLVE_LEVELS, run_presolve
from cmsl.solving.registry import list_backend_names, load_backend
from cmsl.verifier import get_tolerance
from tests.support import SCORE_KINDS, create_random_instance, create_search, list_pairs

CYCLE = (("x0", "x1"), ("x1", "x2"), ("x2", "x3"), ("x0", "x3"))
NO_OP = cmsl.Backend(lambda search: None, "keeps the best forest", exact=False)


@pytest.fixture(params=list_backend_names())
def backend(request):
    return request.param


def rescale_instance(instance, factor, shift=0.0):
    """Return `instance` with each score multiplied by `factor`, plus `shift` for each variable of the set."""
    scores = instance.score.scores * factor + shift * np.bitwise_count(np.arange(2**instance.n))
    return replace(instance, score=StoredScore(instance.n, instance.n, scores))


INSTANCES = {
    **{kind: create_random_instance(1, 5, kind) for kind in SCORE_KINDS},
    "one variable": create_random_instance(2, 1),
    "two variables": create_random_instance(3, 2, "data"),
    "all zero": rescale_instance(create_random_instance(4, 4), 0.0),
    "scores of 1e6": rescale_instance(create_random_instance(5, 5), 1e5),
    "differences of 1e-5": rescale_instance(create_random_instance(6, 5, "tied"), 1e-5),
    "small differences on large terms": rescale_instance(create_random_instance(7, 5, "tied"), 1e-2, shift=-1e5),
    **{f"cliques of {size}": create_random_instance(8, 5, "random", size) for size in (1, 2, 3)},
    "required cycle": create_random_instance(9, 5, required=CYCLE),
    "required cycle, one chord left": create_random_instance(
        10, 5, "data", 3, required=CYCLE, forbidden=[("x0", "x2")]
    ),
    "forbidden cycle": create_random_instance(11, 5, forbidden=CYCLE),
    "edge penalty": create_random_instance(12, 5, edge_penalty=4.0),
    "edge reward": create_random_instance(13, 5, "data", edge_penalty=-3.0),
}


@cache
def compute_optimum(instance):
    return cmsl.solve(instance, backend="brute" if instance.n <= 5 else "dp", presolve="none").score


def check_claims(instance, result, optimum):
    assert cmsl.verify(instance, result.edges) == result.score <= optimum + get_tolerance(optimum)
    assert result.upper_bound is None or result.upper_bound >= optimum - get_tolerance(optimum) / 100
    assert result.status == "feasible" or result.score >= optimum - get_tolerance(optimum)


@cache
def compute_baseline_score(instance):
    """Return the score that a heuristic must reach: that of its initial graph plus the best single edge."""
    initial = cmsl.solve(instance, backend=NO_OP)
    scores = [initial.score]
    for edge in set(list_pairs(instance.names)) - set(initial.edges):
        with suppress(cmsl.VerificationError):
            scores.append(cmsl.verify(instance, [*initial.edges, edge]))
    return max(scores)


def check_result(instance, result, descriptor):
    check_claims(instance, result, compute_optimum(instance))
    assert "proven_by_presolve" not in result.counters or instance.clique_limit == 1, "the backend never ran"
    assert result.status == "optimal" or not descriptor.exact
    assert result.score >= compute_baseline_score(instance) - get_tolerance(result.score)


@cache
def find_unproven_instance(presolve, required):
    """Return an instance with the `required` edges that `presolve` does not prove."""
    instances = (create_random_instance(seed, 5, required=required) for seed in range(100))
    return next(
        instance
        for instance in instances
        if "proven_by_presolve" not in cmsl.solve(instance, backend=NO_OP, presolve=presolve, threads=1).counters
    )


def solve_and_check(backend, instance, **settings):
    result = cmsl.solve(instance, backend=backend, **{"presolve": "none", "threads": 1, **settings})
    check_result(instance, result, load_backend(backend))
    return result


def check_solver_threads_ended():
    for thread in threading.enumerate():
        if thread.name == "cmsl-solve":
            thread.join(120)
            assert not thread.is_alive()


def test_backend_has_description_and_is_available(backend):
    descriptor = load_backend(backend)
    assert descriptor.summary and descriptor.limits and descriptor.presolve in PRESOLVE_LEVELS
    assert descriptor.missing() is None


@pytest.mark.parametrize("name", INSTANCES)
def test_backend_solves_without_presolve(backend, name):
    solve_and_check(backend, INSTANCES[name])


@pytest.mark.parametrize(
    ("name", "presolve"),
    list(zip([*SCORE_KINDS, "cliques of 3", "required cycle", "forbidden cycle"], cycle(PRESOLVE_LEVELS[1:]))),
)
def test_backend_solves_screened_family(backend, presolve, name):
    """The presolve would prove most of these, so pass on only its family, and not its graph or bound."""
    instance, descriptor, removed_counts = INSTANCES[name], load_backend(backend), []

    def solve_screened(search):
        full_family, presolved = search.family(), Search(search.objective)
        run_presolve(presolve, presolved)
        family = presolved.family()
        if len(family) == len(full_family):  # it ended before it screened: keep its graph, and every pair
            keep_mask = full_family.is_complete_in(presolved.best.edges) | (full_family.sizes <= 2)
            family = full_family.restrict(keep_mask)
        removed_counts.append(len(full_family) - len(family))
        search.screen(family)
        descriptor.solve(search)

    result = cmsl.solve(instance, backend=replace(descriptor, solve=solve_screened), presolve="none", threads=1)
    check_result(instance, result, descriptor)
    assert removed_counts[-1] > 0


@pytest.mark.parametrize("presolve", PRESOLVE_LEVELS[1:])
@pytest.mark.parametrize("required", [(), CYCLE], ids=["unconstrained", "required cycle"])
def test_backend_solves_after_presolve(backend, presolve, required):
    solve_and_check(backend, find_unproven_instance(presolve, required), presolve=presolve)


@pytest.mark.parametrize("is_exact", [True, False])
def test_no_op_backend_fails_contract(is_exact):
    instance, backend = INSTANCES["data"], replace(NO_OP, exact=is_exact)
    with pytest.raises(AssertionError):
        check_result(instance, cmsl.solve(instance, backend=backend), backend)


def test_backend_is_sound_with_each_option_toggled(backend):
    instance = INSTANCES["random"]
    solve_and_check(backend, instance, backend_options=load_backend(backend).options)
    for option, default in load_backend(backend).options.items():
        if isinstance(default, bool):
            result = cmsl.solve(instance, backend=backend, presolve="none", backend_options={option: not default})
            check_claims(instance, result, compute_optimum(instance))


@pytest.mark.parametrize("threads", [1, 2])
def test_same_seed_gives_same_graph(backend, threads):
    first, second = (solve_and_check(backend, INSTANCES["tied"], seed=7, threads=threads) for _ in range(2))
    assert first.edges == second.edges


def test_concurrent_solves_are_independent(backend):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda kind: solve_and_check(backend, INSTANCES[kind]), SCORE_KINDS))


def test_backend_does_not_mutate_score_table(backend):
    search = create_search(INSTANCES["random"], **load_backend(backend).options)
    before = search.objective.compute_table().copy()
    load_backend(backend).solve(search)
    assert np.array_equal(search.objective.compute_table(), before)


def raise_keyboard_interrupt(_):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    "stop", [*({"time_limit": limit} for limit in (0, 0.02, 0.2)), {"progress": raise_keyboard_interrupt}]
)
def test_time_limit_or_interrupt_leaves_graph_and_valid_bound(backend, stop):
    instance = create_random_instance(14, min(13, load_backend(backend).max_variables or 13))
    result = cmsl.solve(instance, backend=backend, presolve="none", **stop)
    check_claims(instance, result, compute_optimum(instance))
    reason = "time limit" if "time_limit" in stop else "interrupted"
    assert result.status == "optimal" or result.stopped == reason or not load_backend(backend).exact
    check_solver_threads_ended()


@pytest.mark.parametrize("poll_count", [1, 3, 10])
def test_stop_inside_backend_leaves_valid_bound(backend, monkeypatch, poll_count):
    """A fast backend finishes within any time limit, so stop at poll number `poll_count` of the budget."""
    instance, descriptor = INSTANCES["random"], load_backend(backend)
    expected_score, search = compute_optimum(instance), create_search(instance, **descriptor.options)
    polls = count(1)

    def poll_stop_flag(deadline):
        if next(polls) >= poll_count:
            deadline.stop()
        return bool(deadline.stop_flag[0])

    monkeypatch.setattr(Deadline, "is_expired", property(poll_stop_flag))
    with suppress(SearchInterrupted):
        descriptor.solve(search)
    assert next(polls) > 1, "the backend never polled its budget"
    assert search.upper_bound + search.objective.offset >= expected_score - 1e-9 or not descriptor.exact


def test_backend_solves_or_rejects_over_64_variables(backend):
    instance = create_random_instance(15, 66, "random", 2)
    forest = cmsl.solve(instance, backend=NO_OP)
    try:
        result = cmsl.solve(instance, backend=backend, presolve="none", time_limit=0.3)
    except cmsl.Unsupported as error:
        assert "\n" not in str(error)
    else:
        check_claims(instance, result, forest.score)
    check_solver_threads_ended()
