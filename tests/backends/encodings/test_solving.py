"""Compare the encodings with the dynamic program, and check their bounds when they are interrupted."""

import threading
from itertools import cycle, product

import numpy as np
import pytest
from ortools.glop.parameters_pb2 import GlopParameters

import cmsl
from cmsl import Instance, Search
from cmsl.errors import InsufficientMemoryError, SearchInterrupted
from cmsl.runtime import memory
from cmsl.runtime.budget import Budget
from cmsl.scores.stored import StoredScore
from cmsl.search.objective import Objective
from cmsl.solving.presolve import PRESOLVE_LEVELS
from cmsl.solving.registry import load_backend
from cmsl.structures import sets
from cmsl.verifier import get_tolerance
from cmsl_backends import _relaxation
from tests.support import SCORE_KINDS, create_random_instance, make_names

BACKENDS = ("cpsat", "maxsat", "asp", "smt")
VARIANTS = {
    f"{backend}{suffix}": {"backend": backend, "backend_options": {"cuts": not suffix}}
    for backend in BACKENDS
    for suffix in ("", "-without-cuts")
}
every_variant = pytest.mark.parametrize("variant", VARIANTS)
# A presolve proves most of these instances before the backend starts, so each level runs on one kind only.
every_kind_and_presolve = pytest.mark.parametrize(
    ("kind", "presolve"), [*product(SCORE_KINDS, ["none"]), *zip(cycle(SCORE_KINDS), PRESOLVE_LEVELS[1:])]
)
every_backend = pytest.mark.parametrize("backend", BACKENDS)


def assert_proves_optimum(instance, variant, presolve="none"):
    optimum = cmsl.solve(instance, backend="dp", presolve="none").score
    result = cmsl.solve(instance, presolve=presolve, **VARIANTS[variant])
    assert result.status == "optimal"
    assert result.score == pytest.approx(optimum, rel=0, abs=get_tolerance(optimum))
    assert result.upper_bound >= optimum - 1e-14 * abs(optimum) - 1e-12


def build_stored_instance(n, values):
    values[0] = 0
    return Instance(make_names(n), StoredScore(n, n, values))


@every_variant
@every_kind_and_presolve
def test_encoding_agrees_with_dp(variant, kind, presolve):
    for seed, (n, limit) in enumerate([(1, None), (2, None), (4, None), (5, None), (6, 2), (6, 3), (5, 4)]):
        assert_proves_optimum(create_random_instance(seed, n, kind, limit), variant, presolve)


@every_variant
@every_kind_and_presolve
def test_encoding_satisfies_edge_constraints(variant, kind, presolve):
    required = (("x0", "x1"), ("x1", "x2"), ("x2", "x3"), ("x3", "x0"))
    for seed, limit in enumerate([None, 3]):
        constraints = {"required": required, "forbidden": (("x0", "x2"), ("x1", "x4")), "edge_penalty": seed / 2}
        assert_proves_optimum(create_random_instance(seed, 5, kind, limit, **constraints), variant, presolve)


@pytest.mark.parametrize(("variant", "n"), [("cpsat", 8), ("cpsat-without-cuts", 5)])
@pytest.mark.parametrize("kind", SCORE_KINDS)
def test_cpsat_adds_excluded_choices_until_proven(variant, n, kind, monkeypatch):
    monkeypatch.setattr("cmsl_backends.cpsat.branching._INITIAL_CHOICES_PER_VERTEX", 1)
    for seed in range(4):
        assert_proves_optimum(create_random_instance(seed, n, kind), variant)


@every_variant
@pytest.mark.parametrize(("seed", "scale"), list(enumerate([1e-9, 1e-5, 1e-2, 1e6, 1e9, 1e15])))
def test_encoding_proves_at_any_scale(variant, seed, scale):
    assert_proves_optimum(build_stored_instance(5, np.random.default_rng(seed).normal(0, scale, 32)), variant)


@every_variant
def test_encoding_resolves_1e_5_differences_in_1e6_scores(variant):
    """The singletons cancel the large terms, so that the optimum is near 0 and the tolerance is 1e-6."""
    sizes = np.bitwise_count(np.arange(32)).astype(int)
    for seed in range(5):
        rng = np.random.default_rng(seed)
        values = 1e6 * rng.integers(-1, 2, 32)
        shift = cmsl.solve(build_stored_instance(5, values), backend="dp").score / 5
        instance = build_stored_instance(5, values - shift * sizes + 1e-5 * rng.integers(-3, 4, 32))
        assert abs(cmsl.solve(instance, backend="dp").score) < 1e-3
        assert_proves_optimum(instance, variant)


@every_variant
@pytest.mark.parametrize("low_score", [-1e20, -1e300])
def test_extremely_low_scores_do_not_reduce_precision(variant, low_score):
    """BIC gives such scores to sets with many categories. Its terms do not cancel, so its `magnitude` is 0."""
    values, is_low = np.random.default_rng(0).normal(0, 1e-3, 32), np.arange(32) & 0b111 == 0b111
    optimum = cmsl.solve(build_stored_instance(5, np.where(is_low, -np.arange(32), values)), backend="dp").score
    instance = build_stored_instance(5, np.where(is_low, low_score * np.arange(32), values))
    instance.score.magnitude = 0.0
    result = cmsl.solve(instance, presolve="none", **VARIANTS[variant])
    assert result.status == "optimal"
    assert result.score == pytest.approx(optimum, abs=1e-6)


@every_backend
def test_encoding_proves_optimum_if_glop_fails(backend, monkeypatch):
    """GLOP rejects every coefficient above `max_valid_magnitude`, and MathOpt raises an exception."""
    monkeypatch.setattr(_relaxation._GLOP_PARAMETERS, "glop", GlopParameters(max_valid_magnitude=0.5))
    instance = create_random_instance(0, 5)
    result = cmsl.solve(instance, backend=backend, presolve="none")
    assert "lp_rounds" not in result.counters and result.counters["cuts"] == 0
    assert result.status == "optimal"
    assert result.score == pytest.approx(cmsl.solve(instance, backend="dp").score)


def test_encoding_solves_over_64_variables():
    n = 66
    triangles = [(v, v + 1, v + 2) for v in range(0, n - 2, 21)]
    expected_edges = {pair for a, b, c in triangles for pair in ((a, b), (a, c), (b, c))}
    members = sets.unpack(sets.unrank_range(n, 3, 0, sets.count_sets(n, 3)))
    values = np.array([sum(1 if (u, v) in expected_edges else -9 for u in a for v in a if u < v) for a in members])
    instance = Instance(make_names(n), StoredScore(n, 3, values.astype(float)))
    result = cmsl.solve(instance, backend="cpsat", presolve="none")
    assert (result.status, result.score) == ("optimal", len(expected_edges))


@every_backend
def test_tie_breaking_is_independent_of_thread_count(backend):
    instance = create_random_instance(3, 6, "tied")
    results = [cmsl.solve(instance, backend=backend, presolve="none", threads=t) for t in (1, 2, 4)]
    assert len({result.solution for result in results}) == 1


class CountingBudget(Budget):
    """A budget that expires after `remaining_checks` calls of `check`, to interrupt each stage deterministically."""

    def __init__(self, remaining_checks):
        super().__init__(1)
        self.remaining_checks = remaining_checks

    def check(self):
        self.remaining_checks -= 1
        if self.remaining_checks < 0:
            self.deadline.stop()
        super().check()


def prepare_search(instance, variant, budget):
    backend = load_backend(VARIANTS[variant]["backend"])
    options = {**backend.options, **VARIANTS[variant].get("backend_options", {})}
    remaining_checks, budget.remaining_checks = getattr(budget, "remaining_checks", 0), 10**9
    search = Search(Objective(instance, budget), options=options)
    search.objective.compute_table()
    budget.remaining_checks = remaining_checks
    return backend, search


@every_variant
def test_stopped_run_has_valid_bound(variant):
    instance = create_random_instance(2, 5)
    optimum = cmsl.solve(instance, backend="dp").score
    backend, search = prepare_search(instance, variant, CountingBudget(10**9))
    backend.solve(search)
    bounds = []
    for remaining_checks in np.linspace(0, 10**9 - search.budget.remaining_checks - 1, 20).astype(int):
        backend, search = prepare_search(instance, variant, CountingBudget(remaining_checks))
        with pytest.raises(SearchInterrupted):
            backend.solve(search)
        bounds.append(search.upper_bound + search.objective.offset)
    assert bounds == sorted(bounds, reverse=True)
    assert optimum - 1e-9 <= bounds[-1] < np.inf


@pytest.mark.parametrize("variant", [f"{backend}-without-cuts" for backend in BACKENDS])
def test_stop_interrupts_running_solver(variant):
    """The stop comes from another thread, while the solver runs."""
    instance = create_random_instance(0, 9)
    backend, search = prepare_search(instance, variant, Budget(1))
    on_stop = search.budget.on_stop
    search.budget.on_stop = lambda stop: threading.Timer(0.5, search.budget.deadline.stop).start() or on_stop(stop)
    with pytest.raises(SearchInterrupted):
        backend.solve(search)
    assert cmsl.solve(instance, backend="dp").score <= search.upper_bound + search.objective.offset < np.inf


@every_backend
def test_encoding_rejects_model_that_exceeds_memory(backend, monkeypatch):
    monkeypatch.setattr(memory, "fits_in_memory", lambda size: size < 1_000_000)
    with pytest.raises(InsufficientMemoryError, match="parent set"):
        cmsl.solve(create_random_instance(0, 11), backend=backend, presolve="none")
