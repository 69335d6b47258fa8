"""Behaviour specific to the backends that run an external program. The contract suite covers their results."""

from contextlib import nullcontext

import numpy as np
import pytest

import cmsl
from cmsl.errors import SearchInterrupted
from cmsl.runtime.deadline import Deadline
from cmsl.scores.stored import StoredScore
from cmsl.solving.registry import load_backend
from cmsl_backends import _programs
from tests.fake_programs import PROGRAMS, install_programs
from tests.support import create_random_instance, create_search


@pytest.fixture(autouse=True)
def empty_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.fixture(params=PROGRAMS)
def backend(request):
    return request.param


def test_backend_is_unavailable_without_program(backend):
    with pytest.raises(cmsl.Unsupported, match=f"no program named {backend} on PATH"):
        cmsl.solve(create_random_instance(0, 4), backend=backend)


def test_output_rounding_does_not_lower_bound(tmp_path, backend):
    install_programs(tmp_path)
    gain = 4.9e-7  # would print as 0.000000, and exceeds search.slack
    search = create_search(cmsl.Instance(("a", "b"), StoredScore(2, 2, [0, 0, 0, gain])))
    load_backend(backend).solve(search)
    assert search.upper_bound >= gain and search.is_proven


@pytest.mark.parametrize("seed", range(3))
def test_forbidden_edges_are_excluded_despite_edge_reward(tmp_path, backend, seed):
    install_programs(tmp_path)
    instance = create_random_instance(seed, 5, forbidden=[("x0", "x1"), ("x1", "x3"), ("x2", "x4")], edge_penalty=-50)
    result = cmsl.solve(instance, backend=backend)
    assert result.status == "optimal"
    assert result.score == pytest.approx(cmsl.solve(instance, backend="brute").score)


@pytest.mark.parametrize(
    ("program", "expected_message"),
    [("print('Error: unreadable')", "no solution: 'Error: unreadable'"), ("raise SystemExit(3)", "status 3")],
)
def test_program_failure_raises_error(tmp_path, backend, program, expected_message):
    install_programs(tmp_path, program)
    with pytest.raises(cmsl.CmslError, match=expected_message):
        cmsl.solve(create_random_instance(0, 4), backend=backend)


def test_junctor_rejects_oversized_tables_before_starting(tmp_path):
    install_programs(tmp_path, "raise SystemExit(3)")
    with pytest.raises(cmsl.Unsupported, match=r"memory|index"):
        cmsl.solve(create_random_instance(0, 28, "data"), backend="junctor")


def build_gobnilp_source(status, bound):
    """Return the source of a program that prints `status`, `bound` and two empty parent sets."""
    return f"print('SCIP Status : ended [{status}]\\nDual Bound : {bound:+.14e}\\n0<- -1.0\\n1<- -1.0')"


@pytest.mark.parametrize("status", ["optimal solution found", "user interrupt"])
@pytest.mark.parametrize("bound", [-1.0, 1e20])
def test_gobnilp_status_is_derived_from_gap(tmp_path, status, bound):
    install_programs(tmp_path, build_gobnilp_source(status, bound))
    result = cmsl.solve(create_random_instance(0, 2), backend="gobnilp")
    assert result.status == "feasible" and (result.upper_bound is None) == (bound == 1e20)


def test_gobnilp_interrupted_without_solution_gives_no_bound(tmp_path):
    install_programs(tmp_path, "print('SCIP Status : ended [user interrupt]\\nNo solutions possible.')")
    assert cmsl.solve(create_random_instance(0, 3), backend="gobnilp").upper_bound is None


def test_gobnilp_infeasible_status_raises_error(tmp_path):
    install_programs(tmp_path, build_gobnilp_source("infeasible", -1e9))
    with pytest.raises(cmsl.CmslError, match="no solution"):
        cmsl.solve(create_random_instance(0, 2), backend="gobnilp")


def test_gobnilp_rejects_scores_beyond_its_precision(tmp_path):
    install_programs(tmp_path)
    score = StoredScore(3, 3, np.array([0, 0, 0, 1, 0, 1, 1, -1e15]))
    with pytest.raises(cmsl.Unsupported, match="too many digits"):
        cmsl.solve(cmsl.Instance(("a", "b", "c"), score), backend="gobnilp")


@pytest.mark.parametrize("handler", ["SIG_IGN", f"lambda *_: sys.exit({build_gobnilp_source('user interrupt', -1.0)})"])
def test_interrupted_program_reports_bound_or_is_killed(tmp_path, monkeypatch, handler):
    ready = tmp_path / "ready"
    program = f"import sys; from signal import *; signal(SIGINT, {handler}); open({str(ready)!r}, 'w'); pause()"
    install_programs(tmp_path, program)
    search = create_search(create_random_instance(0, 2))
    monkeypatch.setattr(Deadline, "is_expired", property(lambda _: ready.exists()))
    monkeypatch.setattr(_programs, "_SHUTDOWN_TIMEOUT", 0 if handler == "SIG_IGN" else 60)
    with pytest.raises(SearchInterrupted) if handler == "SIG_IGN" else nullcontext():
        load_backend("gobnilp").solve(search)
    assert (search.upper_bound < np.inf) == (handler != "SIG_IGN")
