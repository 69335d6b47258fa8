"""The stages of a solve, in order: constraints, best forest, presolve, backend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from cmsl.instance import Instance
from cmsl.runtime.budget import Budget
from cmsl.runtime.progress import ProgressTracker
from cmsl.search.backend import Backend
from cmsl.search.context import SolveContext
from cmsl.search.objective import Objective
from cmsl.search.state import Search
from cmsl.solving.constraints import find_feasible_graph
from cmsl.solving.mixed_reduction import add_auxiliary_vertex, find_best_feasible_forest, get_auxiliary_edges
from cmsl.solving.presolve import run_presolve
from cmsl.structures.graphs import Edge

_REWARD_GROWTH = 16
_SAMPLED_PAIR_COUNT = 100_000


def remove_constant_variables(instance: Instance) -> Instance:
    """Return `instance` without the variables that change no score. Each would double the number of tied graphs."""
    constants = set() if instance.has_edge_rewards else instance.score.find_constant_variables()
    constants -= {v for edge in instance.get_edge_indices(instance.required) for v in edge}
    if not constants:
        return instance
    return instance.select([v for v in range(instance.n) if v not in constants] or [0])


@dataclass
class Pipeline:
    """Another thread may read `search` at any time, or `feasible_edges` while `search` is None.

    The search runs on `add_auxiliary_vertex(instance)`.
    """

    instance: Instance
    budget: Budget
    seed: int = 0
    options: Mapping[str, Any] | None = None
    context: SolveContext = field(default_factory=SolveContext)
    feasible_edges: Sequence[Edge] | None = field(default=None, init=False)
    search: Search | None = field(default=None, init=False)
    reward: float = field(default=0.0, init=False)
    progress: ProgressTracker = field(default_factory=ProgressTracker, init=False)

    def start_search(self) -> Search:
        """Return a search that has a feasible graph and the best forest. The time limit does not apply."""
        with self.budget.deadline.suspend_time_limit():
            self.feasible_edges = find_feasible_graph(self.instance, self.budget)
            search = self._create_search(edges := [*self.feasible_edges, *get_auxiliary_edges(self.instance)])
            if search.objective.required:
                self.reward = self._estimate_reward(search.objective, edges)
                search = self._create_search(edges)
            self._offer_forest(search)
            if self.context.hint:
                search.offer([*self.instance.get_edge_indices(self.context.hint), *get_auxiliary_edges(self.instance)])
        return search

    def _estimate_reward(self, objective: Objective, edges: Sequence[Edge]) -> float:
        """Estimate the cost of a required edge from the feasible `edges`. `run_solvers` increases a low estimate."""
        step = 1 + objective.n**2 // _SAMPLED_PAIR_COUNT
        first, second = np.mgrid[: objective.n : step, : objective.n].reshape(2, -1)
        is_distinct = (first > second) | (second % step > 0)  # a pair of two sampled vertices occurs twice
        gains = objective.pairs.score_pairs(first[is_distinct], second[is_distinct])
        max_gain = float(np.abs(gains[np.isfinite(gains)]).max(initial=0))
        # A higher reward slows the LP, and auxiliary edges have not been observed to need it.
        return 1 + (2 if self.instance.required else 1) * max_gain + 2 * max(0.0, -objective.value_of(edges))

    def run_solvers(self, search: Search, presolve: str, backend: Backend) -> Search:
        """Run `presolve` and `backend` on `search` until it has all required edges; return the last search."""
        while True:
            if search.objective.max_size == 1:
                search.bound(0.0)  # the graph with no edges is the only one
                if self.context.proof:
                    self.context.proof.log_bound(0.0, "graph")
            elif self.instance.clique_limit == 2 < search.objective.max_size and not self.context.proof:
                search.prove_best_forest()  # the auxiliary vertex hides from a backend that only forests are feasible
            else:
                run_presolve(presolve, search)
            if search.is_proven:
                search.count("proven_by_presolve")
            else:
                self.budget.check()
                self.progress.report("searching")
                if not backend.exact:
                    search.ignore_bounds()
                backend.solve(search)
            if set(search.best.edges).issuperset(search.objective.required):
                return search
            search = self._increase_reward(search)

    def enforce_required_edges(self, search: Search) -> Search:
        """Return `search`, or a new one with higher rewards, whose best graph has every required edge."""
        while not set(search.best.edges).issuperset(search.objective.required):
            search = self._increase_reward(search)
        return search

    def _increase_reward(self, search: Search) -> Search:
        """Return a new search with a higher reward, after the best graph of `search` lacked a required edge."""
        self.reward *= _REWARD_GROWTH
        search = self._create_search(search.improvements[-1].edges)
        self._offer_forest(search)
        return search

    @property
    def proven_clique_size(self) -> int | None:
        """That of the search, not counting the auxiliary vertex."""
        size = self.search.proven_clique_size if self.search else None
        if size and self.instance.needs_strong_decomposability:
            size -= len(self.instance.score.discrete) >= size
        return size

    def _offer_forest(self, search: Search) -> None:
        search.offer_forest(partial(find_best_feasible_forest, self.instance))

    def _create_search(self, feasible_edges: Sequence[Edge]) -> Search:
        objective = Objective(add_auxiliary_vertex(self.instance), self.budget, self.reward, self.progress)
        search = Search(objective, self.seed, self.options, context=self.context)
        search.offer(feasible_edges)
        if proof := self.context.proof:  # only the last search proves the bound
            proof.clear()
            for edge in objective.required:
                proof.log_reward(edge, self.reward)
        self.search = search
        return search
