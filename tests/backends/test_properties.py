"""Properties of the optimum that hold for every exact backend."""

from dataclasses import replace
from functools import cache
from itertools import combinations

import networkx as nx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import cmsl
from cmsl.solving.presolve import PRESOLVE_LEVELS
from cmsl.solving.registry import list_backend_names, load_backend
from cmsl.structures.graphs import triangulate
from cmsl.verifier import get_tolerance
from tests.fake_programs import PROGRAMS
from tests.support import SCORE_KINDS, create_random_instance, list_pairs

# Each solve by an external program starts a process, so those backends have a shorter test of their own.
EXACT = [name for name in list_backend_names() if name not in PROGRAMS and load_backend(name).exact]
exact_backends, levels = st.sampled_from(EXACT), st.sampled_from(PRESOLVE_LEVELS)


@st.composite
def instances(draw):
    """Draw an instance with any score, clique limit and edge penalty, and satisfiable constraints."""
    n = draw(st.sampled_from([5, 4, 5, 3, 2, 1]))
    instance = create_random_instance(draw(st.integers(0, 2**32)), n, draw(st.sampled_from(SCORE_KINDS)))

    def draw_subset(pairs):
        return draw(st.lists(st.sampled_from(pairs), max_size=4, unique=True)) if pairs else []

    required = draw_subset(list_pairs(range(n)))
    witness = nx.Graph(triangulate(n, required))
    forbidden = draw_subset([pair for pair in list_pairs(range(n)) if not witness.has_edge(*pair)])
    min_clique_size = max(map(len, nx.find_cliques(witness)), default=1)
    return replace(
        instance,
        max_clique_size=draw(st.none() | st.integers(min_clique_size, n)),
        required=[(f"x{u}", f"x{v}") for u, v in required],
        forbidden=[(f"x{u}", f"x{v}") for u, v in forbidden],
        edge_penalty=draw(st.sampled_from([0.0, 0.0, 0.5, 6.0, -1.0])),
    )


def compute_optimum(instance, backend, presolve="none"):
    result = cmsl.solve(instance, backend=backend, presolve=presolve, threads=1)
    assert result.status == "optimal", (backend, presolve)
    return result.score


def approximate_score(score):
    return pytest.approx(score, abs=get_tolerance(score), rel=0)


def score_set(instance, members):
    """Return the score of `members` minus the edge penalty, or -inf if the set is infeasible."""
    pairs = set(combinations(sorted(members), 2))
    if len(members) > instance.clique_limit or pairs & set(instance.get_edge_indices(instance.forbidden)):
        return -float("inf")
    return instance.score.score_set(tuple(sorted(members))) - instance.edge_penalty * len(pairs)


def compute_forest_score(instance):
    singles = [score_set(instance, {v}) for v in range(instance.n)]
    gains = [(u, v, score_set(instance, {u, v}) - singles[u] - singles[v]) for u, v in list_pairs(range(instance.n))]
    graph = nx.Graph((u, v, {"weight": gain}) for u, v, gain in gains if gain > 0)
    return sum(singles) + nx.maximum_spanning_tree(graph).size("weight")


def compute_bn_score(instance):
    def find_best_gain(v, others):
        choices = [set(parents) for size in range(len(others) + 1) for parents in combinations(others, size)]
        allowed = [parents for parents in choices if score_set(instance, parents | {v}) > -float("inf")]
        return max(score_set(instance, parents | {v}) - score_set(instance, parents) for parents in allowed)

    @cache
    def score_subnetwork(variables):
        return max(
            (score_subnetwork(variables - {v}) + find_best_gain(v, variables - {v}) for v in variables), default=0.0
        )

    return score_subnetwork(frozenset(range(instance.n)))


@given(instances(), levels)
def test_all_exact_backends_agree(instance, presolve):
    expected = compute_optimum(instance, "brute")
    assert {name: compute_optimum(instance, name, presolve) for name in EXACT} == dict.fromkeys(
        EXACT, approximate_score(expected)
    )


@pytest.mark.parametrize("backend", PROGRAMS)
@settings(max_examples=12)
@given(instances())
def test_external_programs_agree_with_brute(backend, instance):
    assert compute_optimum(instance, backend) == approximate_score(compute_optimum(instance, "brute"))


@given(instances(), exact_backends, levels, st.data())
def test_optimum_is_invariant_under_permutation(instance, backend, presolve, data):
    reordered = instance.select(data.draw(st.permutations(range(instance.n))))
    assert compute_optimum(reordered, backend, presolve) == approximate_score(
        compute_optimum(instance, backend, presolve)
    )


@given(instances(), exact_backends, levels, st.lists(st.text(), min_size=5, max_size=5, unique=True))
def test_result_is_invariant_under_renaming(instance, backend, presolve, new_names):
    name_map = dict(zip(instance.names, new_names, strict=False))

    def rename_edges(edges):
        return tuple((name_map[first], name_map[second]) for first, second in edges)

    renamed = replace(
        instance,
        names=name_map.values(),
        required=rename_edges(instance.required),
        forbidden=rename_edges(instance.forbidden),
    )
    before, after = (
        cmsl.solve(variant, backend=backend, presolve=presolve, threads=1) for variant in (instance, renamed)
    )
    assert (after.status, after.score, after.edges) == ("optimal", before.score, rename_edges(before.edges))


@given(instances(), exact_backends, levels)
def test_optimum_is_monotone_in_clique_limit(instance, backend, presolve):
    sizes = range(instance.clique_limit, instance.n + 1)
    scores = [compute_optimum(replace(instance, max_clique_size=size), backend, presolve) for size in sizes]
    scores.append(compute_optimum(replace(instance, max_clique_size=None), backend, presolve))
    assert all(lower <= higher + get_tolerance(higher) for lower, higher in combinations(scores, 2))
    assert scores[-1] == approximate_score(scores[-2])


@given(instances(), exact_backends, levels)
def test_optimum_is_between_best_forest_and_best_bayesian_network(instance, backend, presolve):
    constrained = compute_optimum(instance, backend, presolve)
    relaxed = compute_optimum(replace(instance, required=()), backend, presolve)
    assert (
        compute_forest_score(instance) - get_tolerance(relaxed)
        <= relaxed
        <= compute_bn_score(instance) + get_tolerance(relaxed)
    )
    assert constrained <= relaxed + get_tolerance(relaxed)


@given(instances(), exact_backends, levels)
def test_branching_on_edge_preserves_optimum(instance, backend, presolve):
    relaxed = replace(instance, required=())
    free_pairs = [pair for pair in list_pairs(relaxed.names) if pair not in relaxed.forbidden]
    assume(free_pairs and relaxed.clique_limit > 1)
    branches = (
        replace(relaxed, required=free_pairs[:1]),
        replace(relaxed, forbidden=[*relaxed.forbidden, free_pairs[0]]),
    )
    assert max(compute_optimum(branch, backend, presolve) for branch in branches) == approximate_score(
        compute_optimum(relaxed, backend, presolve)
    )
