"""Chordal graphs as weighted clauses: a graph is chordal exactly if it has a perfect elimination order."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from cmsl.runtime.budget import Budget
from cmsl.structures.graphs import Edge, build_neighbour_sets
from cmsl_backends._choice_costs import ChoiceCosts, WeightedCut

_BYTES_PER_CLAUSE = 250  # here and in the SAT solver
_MAX_ORDER_LITERALS = 6


class Formula:
    """`hard` clauses, and the weight that each `soft` literal costs if it is false.

    Variable i + 1 is true if choice i is taken, and `edges` maps each candidate edge to its variable.

    `cores` has, for each of `cuts`, literals of which one is true, and the cost of each further true one.
    """

    def __init__(self, choices: ChoiceCosts, budget: Budget, cuts: Sequence[WeightedCut] = ()) -> None:
        self.hard: list[list[int]] = []
        self.soft: dict[int, int] = {}
        self.variable_count = len(choices)
        self._choices, self._budget = choices, budget
        n = choices.family.n
        self._neighbours = build_neighbour_sets(n, choices.list_edges())
        degrees = np.array([len(neighbours) for neighbours in self._neighbours])
        clause_count = (degrees[choices.vertex] + choices.family.max_size).sum() + (degrees**2).sum()
        budget.require(_BYTES_PER_CLAUSE * int(clause_count), "the MaxSAT formula")
        pairs = [(u, v) for u in range(n) for v in sorted(self._neighbours[u])]
        self.edges = {(u, v): self._create_variable() for u, v in pairs if u < v}
        self._arcs = {pair: self._create_variable() for pair in pairs}
        self._precedences: dict[Edge, int] = defaultdict(self._create_variable)
        self.cores = [(self._encode_cut(mask), multiplier) for mask, multiplier in cuts]
        self.constant_cost, costs = choices.subtract_multipliers(cuts)
        for v in range(n):
            indices = np.flatnonzero(choices.vertex == v)
            self._encode_choices(v, indices)
            self._encode_edges(v)
            self._encode_costs(indices, costs)
        self._encode_acyclicity()
        self.hard += [[-first - 1, -second - 1] for first, second in choices.find_reversible_pairs(budget)]

    def decode_graph(self, model: list[int]) -> list[Edge]:
        """Return the edges that are present in `model`."""
        return [edge for edge, variable in self.edges.items() if model[variable - 1] > 0]

    def compute_cost(self, model: list[int]) -> int:
        """Return the total cost of the choices that `model` takes."""
        return int(self._choices.cost[np.array(model[: len(self._choices)]) > 0].sum())

    def _encode_cut(self, mask: np.ndarray) -> list[int]:
        """Return, for each vertex with a choice in `mask`, a literal that is true if it takes such a choice."""
        literals = []
        for v in np.unique(self._choices.vertex[mask]).tolist():
            indices = (np.flatnonzero(mask & (self._choices.vertex == v)) + 1).tolist()
            literals.append(self._create_variable())
            self.hard += [[-literals[-1], *indices], *([-choice, literals[-1]] for choice in indices)]
        self.hard.append(literals)
        return literals

    def _create_variable(self) -> int:
        self.variable_count += 1
        return self.variable_count

    def _get_precedence(self, u: int, v: int) -> int:
        return self._precedences[u, v] if u < v else -self._precedences[v, u]

    def _encode_choices(self, v: int, indices: np.ndarray) -> None:
        """Require `v` to take one of the choices `indices`, which fixes every arc into `v` and excludes the others."""
        self.hard.append((indices + 1).tolist())
        parents = self._choices.family.members[self._choices.lower[indices]]
        for u in sorted(self._neighbours[v]):
            self._budget.check()
            arc, has_parent = self._arcs[u, v], (parents == u).any(axis=1)
            self.hard += np.column_stack([-(indices + 1), np.where(has_parent, arc, -arc)]).tolist()
            self.hard.append([-arc, *(indices[has_parent] + 1).tolist()])

    def _encode_edges(self, v: int) -> None:
        """Require that edges are arcs that follow the order, and that any two parents of `v` are adjacent."""
        neighbours = sorted(self._neighbours[v])
        for u in neighbours:
            arc, edge = self._arcs[u, v], self.edges[min(u, v), max(u, v)]
            self.hard += [[-arc, self._get_precedence(u, v)], [-arc, edge]]
            if u < v:
                self.hard.append([-edge, arc, self._arcs[v, u]])
        for u, w in combinations(neighbours, 2):
            if (u, w) in self.edges:  # otherwise no parent set has both
                self.hard.append([-self._arcs[u, v], -self._arcs[w, v], self.edges[u, w]])

    def _encode_acyclicity(self) -> None:
        """Forbid a cycle on each triangle of a minimum-degree triangulation of the candidate edges.

        An orientation of a chordal graph has a cycle only if it has one of length three.
        """
        remaining = dict(enumerate(map(set, self._neighbours)))
        while remaining:
            self._budget.check()
            v = min(remaining, key=lambda u: len(remaining[u]))
            neighbours = remaining.pop(v)
            for u in neighbours:
                remaining[u] = (remaining[u] | neighbours) - {u, v}
            for u, w in combinations(sorted(neighbours), 2):
                cycle = [self._get_precedence(v, u), self._get_precedence(u, w), self._get_precedence(w, v)]
                self.hard += [cycle, [-literal for literal in cycle]]

    def _encode_costs(self, indices: np.ndarray, costs: np.ndarray) -> None:
        """Encode the leading bit of each cost by order literals "v costs at least 2^k", and the rest on the choice.

        The order literals give short cores with few distinct weights. One for every choice would give many tiny
        weights, and none at all would give cores of hundreds of choices.
        """
        min_level = int(costs.max(initial=0)) >> _MAX_ORDER_LITERALS
        literal = level = 0
        for cost, choice in sorted(zip(costs[indices].tolist(), indices.tolist(), strict=True)):
            leading_bit = 1 << cost.bit_length() >> 1
            if leading_bit > max(level, min_level):
                previous_literal, literal = literal, self._create_variable()
                self.soft[-literal], level = leading_bit - level, leading_bit
                if previous_literal:
                    self.hard.append([-literal, previous_literal])
            if literal:
                self.hard.append([-choice - 1, literal])
            if cost > level:
                self.soft[-choice - 1] = cost - level
