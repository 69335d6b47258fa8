import _thread
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import cmsl
from cmsl import Backend, VerificationError
from cmsl.runtime import deadline
from cmsl.scores.base import Scores
from cmsl.scores.categorical import BDeu
from cmsl.solving import runner
from cmsl.solving.summary import format_summary
from cmsl.structures.dataset import Dataset
from tests.support import create_random_dataset, create_random_instance, list_pairs, make_names

INSTANCE = create_random_instance(1, 6, "data")


def get_forest_score(instance):
    return cmsl.solve(replace(instance, max_clique_size=2)).score


def run_backend(solve, instance=INSTANCE, **settings):
    return cmsl.solve(instance, backend=Backend(solve, "a test"), **settings)


@pytest.mark.parametrize(("gap", "status"), [(0, "optimal"), (5e-7, "optimal"), (1e-5, "feasible")])
def test_status_is_derived_from_gap(gap, status):
    assert run_backend(lambda search: search.bound(search.best.value + gap)).status == status


def test_backend_without_bound_returns_feasible_forest():
    result = run_backend(lambda search: None)
    assert (result.status, result.score) == ("feasible", get_forest_score(INSTANCE))
    assert cmsl.solve(INSTANCE).score < result.upper_bound < 0  # from the score itself


def test_bound_below_score_raises():
    with pytest.raises(VerificationError, match="below the verified score"):
        run_backend(lambda search: search.bound(search.best.value - 1))


def test_non_chordal_offer_raises():
    with pytest.raises(VerificationError, match="not chordal"):
        run_backend(lambda search: search.offer([(0, 1), (1, 2), (2, 3), (3, 0)]))


def test_offer_above_clique_limit_is_ignored():
    result = run_backend(lambda search: search.offer(list_pairs(range(6))), replace(INSTANCE, max_clique_size=2))
    assert max(map(len, result.cliques)) <= 2


def test_kernel_and_verifier_mismatch_raises():
    class BiasedScore(BDeu):
        def score_batch(self, batch, budget):
            return Scores(super().score_batch(batch, budget).values * 1.001)

    with pytest.raises(VerificationError, match="the verifier"):
        run_backend(lambda search: None, replace(INSTANCE, score=BiasedScore(INSTANCE.score.data)))


def test_time_limit_applies_to_unresponsive_backend(monkeypatch):
    release = threading.Event()

    def expire_and_block(search):
        monkeypatch.setattr(deadline, "read_work_clock", lambda: float("inf"))
        assert release.wait(60)

    result = run_backend(expire_and_block, time_limit=60)
    release.set()
    monkeypatch.undo()
    assert (result.status, result.stopped, result.score) == ("feasible", "time limit", get_forest_score(INSTANCE))


def test_interrupt_returns_incumbent():
    best = cmsl.solve(INSTANCE)

    def solve(search):
        search.offer(INSTANCE.get_edge_indices(best.edges))
        _thread.interrupt_main()
        while True:
            search.budget.check()

    result = run_backend(solve, time_limit=60)
    assert (result.status, result.stopped, result.edges) == ("feasible", "interrupted", best.edges)


def test_zero_time_limit_returns_best_forest(monkeypatch):
    monkeypatch.setattr(runner, "_GRACE_PERIOD", 60)
    assert cmsl.solve(INSTANCE, time_limit=0).score == pytest.approx(get_forest_score(INSTANCE))


@pytest.mark.parametrize("required", [(), (("x0", "x1"),)])
def test_stop_before_scoring_returns_unproven_graph(required):
    release = threading.Event()

    class BlockingScore(BDeu):
        def score_batch(self, batch, budget):
            release.wait(60)
            return super().score_batch(batch, budget)

    result = cmsl.solve(replace(INSTANCE, score=BlockingScore(INSTANCE.score.data), required=required), time_limit=0)
    release.set()
    assert (result.status, result.stopped, result.edges) == ("feasible", "time limit", required)
    assert "independent" not in format_summary(result)


def test_constant_columns_are_isolated_and_do_not_count_against_limits():
    dataset = create_random_dataset(np.random.default_rng(0), 5, 100)
    codes = np.vstack([np.zeros((4, 100), np.uint16), dataset.columns])
    padded = Dataset.from_codes(tuple("abcd") + dataset.names, (("k",),) * 4 + dataset.levels, codes, dataset.weights)
    result, expected = cmsl.solve(padded, backend="brute"), cmsl.solve(dataset)
    assert (result.edges, result.score) == (expected.edges, pytest.approx(expected.score))
    assert ("a",) in result.cliques


def test_score_function_exception_propagates():
    def score(members):
        if len(members) == 3:
            raise KeyError("mine")
        return float(len(members) ** 2)

    with pytest.raises(KeyError, match="mine"):
        cmsl.solve(list(make_names(6)), score=score, backend="local")


def solve_with_backend(backend):
    result = cmsl.solve(create_random_instance(2, 13, "data"), backend=backend, threads=2)
    return result.status, result.edges


BACKENDS = ["dp", "lp", "bnb", "auto"]


def test_concurrent_solves_are_independent():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(solve_with_backend, BACKENDS * 2)) == list(map(solve_with_backend, BACKENDS)) * 2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_solve_works_after_fork():
    expected = list(map(solve_with_backend, BACKENDS))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map_async(solve_with_backend, BACKENDS).get(120) == expected
