"""Compare each model's solutions, costs and cuts with the enumerated chordal graphs."""

import math
from itertools import combinations

import numpy as np
import pytest
from ortools.sat.python import cp_model
from pysat.solvers import Solver

from cmsl.structures.graphs import find_perfect_ordering
from cmsl.structures.sets import unpack
from cmsl_backends._choice_costs import ChoiceCosts
from cmsl_backends._cuts import find_entering_choices
from cmsl_backends._relaxation import find_cuts
from cmsl_backends.brute import enumerate_chordal_graphs
from cmsl_backends.cpsat.model import NetworkModel
from cmsl_backends.maxsat.formula import Formula
from tests.support import SCORE_KINDS, create_random_instance, create_search

CYCLE_CHORDS = (("x0", "x2"), ("x0", "x3"), ("x1", "x3"), ("x1", "x4"), ("x2", "x4"))
CASES = {
    "free": create_random_instance(0, 4),
    "limited": create_random_instance(1, 4, max_clique_size=3),
    "ring": create_random_instance(2, 5, forbidden=CYCLE_CHORDS),
    "house": create_random_instance(3, 5, forbidden=(("x0", "x2"), ("x1", "x3"), ("x3", "x4"))),
}
every_case = pytest.mark.parametrize("case", CASES)


def enumerate_feasible_graphs(search):
    return {
        tuple((u, v) for u, v in combinations(range(search.n), 2) if graph[u] >> v & 1): value
        for graph, value in enumerate_chordal_graphs(search.n, search.dense_values().tolist())
    }


def build_all_choices(instance):
    """Return a search whose threshold is below every graph, and its choices, of which none is pruned."""
    search = create_search(instance, window=1e4)
    return search, ChoiceCosts.build(search)


def assert_costs_match(search, choices, costs):
    values = enumerate_feasible_graphs(search)
    assert costs.keys() == values.keys()
    for graph, graph_costs in costs.items():
        (cost,) = graph_costs  # every orientation costs the same
        assert abs(float((choices.base - cost) * choices.unit) - values[graph]) <= search.n * choices.unit


@every_case
def test_maxsat_solutions_are_exactly_chordal_graphs(case):
    search, choices = build_all_choices(CASES[case])
    formula, costs = Formula(choices, search.budget), {}
    with Solver(bootstrap_with=formula.hard) as solver:
        while solver.solve():
            model = solver.get_model()
            taken = [literal for literal in model[: len(choices)] if literal > 0]
            cost = int(choices.cost[np.array(taken) - 1].sum())
            forced = set(solver.propagate(taken)[1]) | set(taken)
            assert cost <= sum(w for literal, w in formula.soft.items() if model[abs(literal) - 1] != literal)
            assert cost >= sum(w for literal, w in formula.soft.items() if -literal in forced)
            costs.setdefault(tuple(formula.decode_graph(model)), set()).add(cost)
            solver.add_clause([-literal for literal in taken])
    assert_costs_match(search, choices, costs)


@every_case
@pytest.mark.parametrize("with_cuts", [False, True])
def test_cpsat_solutions_are_exactly_chordal_graphs(case, with_cuts):
    search, choices = build_all_choices(CASES[case])
    network = NetworkModel(choices, find_cuts(search, choices).cuts if with_cuts else [], search.budget)
    network.model.clear_objective()
    literals = [network.model.get_bool_var_from_proto_index(index) for index in range(len(choices))]
    solver, costs = cp_model.CpSolver(), {}
    solver.parameters.catch_sigint_signal = solver.parameters.cp_model_presolve = False
    solver.parameters.num_workers = 1
    solver.parameters.linearization_level = solver.parameters.symmetry_level = 0
    # Blocking each orientation is faster than enumerating all solutions, which differ in the position variables too.
    while (status := solver.solve(network.model)) == cp_model.OPTIMAL:
        taken = np.flatnonzero(np.array(solver.response_proto.solution)[: len(choices)])
        costs.setdefault(tuple(network.decode_graph(solver)), set()).add(int(choices.cost[taken].sum()))
        network.model.add_bool_or([~literals[index] for index in taken])
    assert status == cp_model.INFEASIBLE
    assert_costs_match(search, choices, costs)


def find_choice_indices(choices, graph):
    """Return the indices of the `choices` of one perfect ordering of `graph` that starts at the source."""
    order, members = choices.order.tolist(), unpack(choices.family.members)
    indices = {(choices.vertex[i], frozenset(members[choices.lower[i]])): i for i in range(len(choices))}
    ordering = find_perfect_ordering(len(order), [(order.index(u), order.index(v)) for u, v in graph])
    return [indices[order[v], frozenset(order[u] for u in parents)] for v, parents in ordering]


@pytest.mark.parametrize("kind", SCORE_KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_cuts_and_min_costs_are_valid_for_every_graph(kind, seed):
    search, choices = build_all_choices(create_random_instance(seed, 5, kind))
    relaxation, min_cost = find_cuts(search, choices), math.inf
    rows = [find_entering_choices(choices, cut) for cut in relaxation.cuts]
    for graph in enumerate_feasible_graphs(search):
        taken = find_choice_indices(choices, graph)
        assert all(row[taken].any() for row in rows)
        assert choices.cost[taken].sum() >= relaxation.min_costs[taken].max()
        min_cost = min(min_cost, choices.cost[taken].sum())
    assert (min_cost - relaxation.lower_bound) * choices.unit < 1e-6  # no gap on these instances


@pytest.mark.parametrize("kind", SCORE_KINDS)
def test_incumbent_pruning_keeps_equal_or_better_graphs(kind):
    search = create_search(create_random_instance(4, 5, kind))
    values = enumerate_feasible_graphs(search)
    ranked = sorted(values, key=values.get, reverse=True)
    search.offer(ranked[5])
    choices = ChoiceCosts.build(search)
    assert len(choices) < len(build_all_choices(create_random_instance(4, 5, kind))[1])
    for graph in ranked[:6]:
        assert choices.cost[find_choice_indices(choices, graph)].sum() <= choices.get_max_cost(values[graph])
