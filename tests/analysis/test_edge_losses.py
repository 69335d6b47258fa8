import threading
import time
from dataclasses import replace
from functools import cache
from itertools import combinations

import networkx
import numpy as np
import pytest

from cmsl import Backend, Result, VerificationError, verify
from cmsl.analysis import edge_losses
from cmsl.analysis.edge_losses import edges
from cmsl.analysis.evidence import PairEvidence
from cmsl.methods import dp
from cmsl.scores.categorical import BDeu
from cmsl.solving import runner
from tests.support import SCORE_KINDS, create_random_instance, list_pairs, make_names


@cache
def list_chordal_graphs(n):
    pairs = list_pairs(make_names(n))
    graphs = (graph for size in range(len(pairs) + 1) for graph in combinations(pairs, size))
    return [graph for graph in graphs if networkx.is_chordal(networkx.Graph(graph))]


def enumerate_losses(instance, best):
    """Return, for each pair, the loss of the best graph that differs from `best` in it, by enumeration."""
    losses = {}
    for graph in list_chordal_graphs(instance.n):
        try:
            loss = best.score - verify(instance, graph)
        except VerificationError:
            continue
        for edge in set(graph) ^ set(best.edges):
            losses[edge] = min(loss, losses.get(edge, loss))
    return losses


CONSTRAINTS = [
    {},
    {"max_clique_size": 2},
    {"edge_penalty": 0.5, "required": (("x0", "x1"),), "forbidden": (("x2", "x3"),)},
    {"max_clique_size": 2, "required": (("x0", "x1"), ("x1", "x2"))},
]


@pytest.mark.parametrize("constraints", CONSTRAINTS)
@pytest.mark.parametrize("kind", SCORE_KINDS)
@pytest.mark.parametrize("absent_count", [1, 3])
def test_losses_and_nearest_absent_edges_match_enumeration(absent_count, kind, constraints):
    instance = create_random_instance(absent_count, 5, kind, **constraints)
    result = edges(instance, absent=absent_count, backend="dp")
    losses, sensitivity = enumerate_losses(instance, result), result.firmness
    assert {entry.edge for entry in sensitivity.present} == set(result.edges)
    for entry in (*sensitivity.present, *sensitivity.absent):
        if entry.edge in losses:
            expected = entry.evidence_fraction * losses[entry.edge]
            assert (entry.status, entry.loss) == ("optimal", pytest.approx(expected, abs=1e-5))
        else:
            assert (entry.status, entry.loss) == ("impossible", None)
    if evidence := PairEvidence.from_instance(instance):
        losses = {edge: evidence.get_fraction(edge) * loss for edge, loss in losses.items()}
    nearest = sorted(loss for edge, loss in losses.items() if edge not in result.edges)[:absent_count]
    assert [entry.loss for entry in sensitivity.absent][: len(nearest)] == pytest.approx(nearest, abs=1e-5)
    assert sensitivity.absent_proven


@pytest.mark.parametrize("seed", range(4))
def test_joint_test_of_absent_edges_is_exact_with_fewer_solves(seed):
    instance = create_random_instance(seed, 8, "data", max_clique_size=3)
    joint, exhaustive = (edges(instance, absent=absent_count, backend="dp").firmness for absent_count in (2, 28))
    assert [entry.loss for entry in joint.absent] == pytest.approx([entry.loss for entry in exhaustive.absent[:2]])
    assert joint.solves < exhaustive.solves == 28


def test_score_table_is_computed_once(monkeypatch):
    calls, compute_table = [], BDeu.compute_score_table
    monkeypatch.setattr(
        BDeu, "compute_score_table", lambda *arguments: calls.append(arguments[1]) or compute_table(*arguments)
    )
    assert edges(create_random_instance(0, 6, "data"), backend="dp").firmness.solves > 5
    assert calls.count(6) == 1


def test_heuristic_backend_proves_no_loss():
    no_op_backend = Backend(lambda search: None, summary="keeps the forest", presolve="none")
    sensitivity = edges(create_random_instance(0, 5, "data"), backend=no_op_backend).firmness
    assert {(entry.status, entry.at_least) for entry in (*sensitivity.present, *sensitivity.absent)} == {
        ("feasible", None)
    }
    assert not sensitivity.absent_proven


@pytest.mark.parametrize("raises", [True, False])
def test_interrupt_keeps_finished_losses(monkeypatch, raises):
    run, calls = edge_losses.solve_instance, []

    def interrupt_third_solve(*arguments, **_):
        calls.append(run(*arguments))
        if len(calls) == 3 and raises:
            raise KeyboardInterrupt
        return replace(calls[-1], stopped="interrupted") if len(calls) == 3 else calls[-1]

    monkeypatch.setattr(edge_losses, "solve_instance", interrupt_third_solve)
    sensitivity = edges(create_random_instance(0, 6), backend="dp").firmness
    assert (sensitivity.stopped, len(calls), sensitivity.absent_proven) == ("interrupted", 3, False)
    assert [sensitivity.present[0].status, sensitivity.present[-1].status] == ["optimal", "unsolved"]


def test_interrupt_is_reported_after_optimal_solve():
    proven = threading.Event()

    def solve_and_block(search):
        dp.solve(search)
        proven.set()
        while not search.budget.deadline.is_expired:
            time.sleep(0.01)

    def interrupt_once(progress):
        if proven.is_set():
            proven.clear()
            raise KeyboardInterrupt

    backend = Backend(solve_and_block, summary="dp, which returns only when stopped")
    result = edges(create_random_instance(0, 4), backend=backend, progress=interrupt_once, time_limit=60)
    assert (result.status, result.firmness.stopped, result.firmness.solves) == ("optimal", "interrupted", 0)


def test_zero_time_limit_leaves_edges_unsolved(monkeypatch):
    monkeypatch.setattr(runner, "_GRACE_PERIOD", 60)  # for the best forest
    sensitivity = edges(create_random_instance(0, 6), time_limit=0).firmness
    assert ({entry.status for entry in sensitivity.present}, sensitivity.stopped) == ({"unsolved"}, "time limit")


def test_losses_round_trip_through_result_file(tmp_path):
    result = edges(create_random_instance(0, 4), backend="dp")
    result.save(tmp_path / "result.json")
    assert Result.load(tmp_path / "result.json") == result
    weakest = result.firmness.present[0]
    assert result.to_networkx().edges[weakest.edge] == {"loss": weakest.loss, "status": "optimal"}


@pytest.mark.parametrize("score", ["bge", "gaussian-bic"])
def test_losses_exclude_constant_continuous_column(score):
    rows = np.random.default_rng(0).normal(size=(60, 5)).cumsum(axis=1)
    rows[:, 2] = 1
    result = edges(dict(zip(make_names(5), rows.T, strict=True)), score=score, absent=2, backend="dp")
    losses = enumerate_losses(result.instance, result)
    entries = (*result.firmness.present, *result.firmness.absent)
    assert [entry.loss for entry in entries] == pytest.approx([losses[entry.edge] for entry in entries])
    assert "x2" in result.variables
    assert not any("x2" in entry.edge for entry in entries)
