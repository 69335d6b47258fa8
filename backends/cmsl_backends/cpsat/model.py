"""GOBNILP's model of a chordal graph: a Bayesian network that is acyclic and has no immoralities."""

from collections import defaultdict

import numpy as np
from ortools.sat.python import cp_model

from cmsl.runtime.budget import Budget
from cmsl.structures import sets
from cmsl.structures.graphs import Edge, get_clique_edges
from cmsl_backends._choice_costs import ChoiceCosts
from cmsl_backends._cuts import find_entering_choices

_BYTES_PER_TERM = 400  # with the copies that the solver makes


class NetworkModel:
    """Variable i of `model` is true if choice i is taken, and `edges` maps each candidate edge to its variable."""

    def __init__(self, choices: ChoiceCosts, cuts: list[np.ndarray], budget: Budget) -> None:
        n = choices.family.n
        term_count = len(choices) * (choices.family.max_size + 10) + sum(
            find_entering_choices(choices, cut).sum() for cut in cuts
        )
        budget.require(_BYTES_PER_TERM * int(term_count), "the CP-SAT model")
        self.model = model = cp_model.CpModel()
        literals, by_vertex, by_arc = [], defaultdict(list), defaultdict(list)
        for v, parents in choices.list_choices():
            budget.check()
            literals.append(model.new_bool_var(""))
            by_vertex[v].append(literals[-1])
            for u in parents:
                by_arc[u, v].append(literals[-1])
        self.edges = {edge: model.new_bool_var("") for edge in get_clique_edges(by_arc)}
        self._arcs = {arc: model.new_bool_var("") for arc in by_arc}

        for v in range(n):
            model.add_exactly_one(by_vertex[v])
        for arc, present in self._arcs.items():
            model.add_exactly_one([~present, *by_arc[arc]])
        for (u, v), present in self.edges.items():
            model.add_exactly_one([~present, *(self._arcs[a] for a in ((u, v), (v, u)) if a in self._arcs)])
        self._forbid_cycles(n)
        self._forbid_immoralities(choices, budget)
        for cut in cuts:
            budget.check()
            model.add_bool_or(
                [literals[choice] for choice in np.flatnonzero(find_entering_choices(choices, cut)).tolist()]
            )
        model.minimize(cp_model.LinearExpr.weighted_sum(literals, choices.cost.tolist()))

    def _forbid_cycles(self, n: int) -> None:
        positions = [self.model.new_int_var(0, n - 1, "") for _ in range(n)]
        for (u, v), present in self._arcs.items():
            self.model.add(positions[u] < positions[v]).only_enforce_if(present)

    def _forbid_immoralities(self, choices: ChoiceCosts, budget: Budget) -> None:
        """Require an edge between any two parents of a vertex. Only pairs within some parent set need a clause."""
        for v in range(choices.family.n):
            budget.check()
            parent_sets = sets.unpack(choices.family.members[choices.lower[choices.vertex == v]])
            for u, w in get_clique_edges(parent_sets):
                edge_literals = [self.edges[u, w]] if (u, w) in self.edges else []
                self.model.add_bool_or([~self._arcs[u, v], ~self._arcs[w, v], *edge_literals])

    def decode_graph(self, solution: cp_model.CpSolverSolutionCallback) -> list[Edge]:
        """Return the edges that are present in `solution`."""
        return [edge for edge, present in self.edges.items() if solution.boolean_value(present)]
