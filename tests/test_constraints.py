from contextlib import suppress
from itertools import compress, pairwise, product

import numpy as np
import pytest

import cmsl
from cmsl import Instance, VerificationError, verify
from cmsl.scores.stored import StoredScore
from tests.support import SCORE_KINDS, create_random_instance, list_pairs, make_names


def list_feasible_scores(instance):
    """Return the verified scores in descending order, independently of how the solvers handle constraints."""
    free_pairs = [pair for pair in list_pairs(instance.names) if pair not in instance.required + instance.forbidden]
    scores = []
    for mask in product((False, True), repeat=len(free_pairs)):
        with suppress(VerificationError):
            scores.append(verify(instance, [*instance.required, *compress(free_pairs, mask)]))
    return sorted(scores, reverse=True)


@pytest.mark.parametrize("seed", range(60))
def test_constrained_optimum_or_infeasibility_matches_enumeration(seed):
    rng, pairs = np.random.default_rng(seed), list_pairs(make_names(5))
    constraint_kinds = rng.choice(3, len(pairs), p=[0.4, 0.4, 0.2])
    instance = create_random_instance(
        seed,
        5,
        SCORE_KINDS[seed % 3],
        [None, 2, 3, None][seed % 4],
        required=list(compress(pairs, constraint_kinds == 1)),
        forbidden=list(compress(pairs, constraint_kinds == 2)),
        edge_penalty=rng.normal(),
    )
    expected = list_feasible_scores(instance)
    if not expected:
        with pytest.raises(cmsl.InputError, match="no chordal graph"):
            cmsl.solve(instance)
    else:
        result = cmsl.solve(instance)
        assert (result.status, result.score) == ("optimal", pytest.approx(expected[0]))


def test_infeasibility_error_lists_minimal_conflict():
    cycle = list(pairwise(["x0", "x1", "x2", "x3", "x0"]))
    instance = create_random_instance(
        0, 6, required=[*cycle, ("x4", "x5")], forbidden=[("x0", "x2"), ("x1", "x3"), ("x0", "x5")]
    )
    with pytest.raises(cmsl.InputError, match="'x0'-'x2', 'x1'-'x3'") as exception_info:
        cmsl.solve(instance)
    assert "x5" not in str(exception_info.value)


def test_insufficient_reward_is_increased():
    # The required edge has a gain of 0 alone, but it conflicts with having both high-scoring triangles as cliques.
    scores = np.zeros(16)
    scores[[0b1101, 0b1110]] = 1e6
    result = cmsl.solve(Instance(make_names(4), StoredScore(4, 4, scores), required=[("x0", "x1")]))
    assert (result.status, result.score) == ("optimal", 1e6)
    assert ("x0", "x1") in result.edges


def create_instance_with_costly_required_edge():
    """The feasible graphs have at most one of two high-scoring triangles, which no single edge change exchanges."""
    scores = np.random.default_rng(0).random(32) * np.sign(np.arange(32))
    scores[[0b01101, 0b01110]] += 1e3
    return Instance(make_names(5), StoredScore(5, 5, scores), required=[("x0", "x1")])


def test_screened_posterior_is_exact_despite_insufficient_reward(monkeypatch):
    monkeypatch.setattr("cmsl.analysis.posterior.api._MAX_UNSCREENED_TIME", 0)
    instance = create_instance_with_costly_required_edge()
    expected = np.logaddexp.reduce(list_feasible_scores(instance))
    assert cmsl.posterior(instance, method="exact").log_evidence == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("time_limit", [None, np.inf])
def test_top_graphs_are_complete_despite_insufficient_reward(time_limit):
    instance = create_instance_with_costly_required_edge()
    result = cmsl.solve(instance, top=8, time_limit=time_limit)
    assert result.top_proven
    assert [graph.score for graph in result.top] == pytest.approx(list_feasible_scores(instance)[:8])
