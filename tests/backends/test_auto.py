from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

import cmsl
from cmsl.errors import SearchInterrupted
from cmsl.methods.lattice.solver import LatticeLPSolver
from cmsl.methods.planning import planner
from cmsl.runtime import machine
from cmsl.solving.registry import load_backend
from tests.support import create_random_instance, create_search


def test_auto_proves_sparse_data_too_large_for_dp():
    result = cmsl.solve(create_random_instance(4, 22, "data"))
    assert result.status == "optimal" and "table_bytes" not in result.counters


def test_auto_proves_over_64_variables_with_clique_limit():
    instance = create_random_instance(5, 70, "data", 3)
    result = cmsl.solve(instance)
    assert result.status == "optimal"
    assert result.score >= cmsl.solve(instance, backend="local", backend_options={"effort": 0.01}).score - 1e-6


def test_auto_falls_back_to_dp_if_screening_fails():
    instance = create_random_instance(0, 16, "random")
    result = cmsl.solve(instance)
    assert result.status == "optimal"
    assert result.score == pytest.approx(cmsl.solve(instance, backend="dp").score)
    assert "table_bytes" in result.counters


@pytest.fixture
def cheap_stages_only(monkeypatch):
    """Allow only cheap stages when there is no proof, so that the run ends without a time limit."""
    monkeypatch.setattr(planner, "_ESTIMATE_ERROR", 0.01)
    # Shorten the local search, but leave the bounding stages about the time that they have by default.
    monkeypatch.setattr(planner, "HEURISTIC_TIMEOUT", 8)
    monkeypatch.setattr(planner, "_CHEAP_STAGE_FRACTION", 0.2)
    monkeypatch.setattr(planner, "_RELAXED_BOUND_FRACTION", 0.1)


def test_auto_reports_intractable_proof_as_feasible(monkeypatch, cheap_stages_only):
    monkeypatch.setattr(planner, "MAX_PROOF_TIME", 1)
    instance = create_random_instance(6, 40, "data")
    result = cmsl.solve(instance)
    assert result.status == "feasible" and result.gap > 0
    assert "out of reach" in result.notes[0]
    restricted = cmsl.solve(replace(instance, max_clique_size=result.proven_clique_size))
    assert restricted.status == "optimal" and restricted.score <= result.score + 1e-6


def test_auto_returns_feasible_graph_if_memory_is_low(monkeypatch, cheap_stages_only):
    monkeypatch.setattr(machine, "get_free_memory", lambda: 110_000_000)
    monkeypatch.setattr(planner, "plan_cluster_screening", lambda *_: None)  # which needs little memory
    result = cmsl.solve(create_random_instance(4, 24, "data"))
    assert result.status == "feasible" and "out of reach" in result.notes[0]


@pytest.mark.parametrize("backend", ["auto", "dp", "bnb", "cpsat"])
def test_clique_limit_gives_bound_after_scoring(backend):
    instance = create_random_instance(3, 7, "data", 3)
    search = create_search(instance, **load_backend(backend).options)
    search.offer = lambda *_, **__: search.budget.deadline.stop()
    with suppress(SearchInterrupted):
        load_backend(backend).solve(search)
    assert cmsl.solve(instance).score - 1e-9 <= search.upper_bound + search.objective.offset < np.inf


def test_auto_proves_forest_on_300_variables():
    assert cmsl.solve(create_random_instance(0, 300, "data", 2), time_limit=5).status == "optimal"


def test_proof_by_bn_bound_lists_no_cliques():
    result = cmsl.solve(create_random_instance(0, 17, "data"), score="loglik")
    assert result.status == "optimal" and "sets_after_screening" not in result.counters


def test_stalled_lp_proves_no_clique_size(monkeypatch):
    monkeypatch.setattr(LatticeLPSolver, "is_stalled", True)
    assert cmsl.solve(create_random_instance(6, 40, "data"), time_limit=3).proven_clique_size == 2
