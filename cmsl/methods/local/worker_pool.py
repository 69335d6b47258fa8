"""Parallel rounds of local search tasks, whose results do not depend on the thread count.

All tasks of a round read the same cache of set values. Their new entries are merged into it afterwards, in task order.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cmsl.methods.local.climbing import rank_partners
from cmsl.methods.local.crossover import apply_components, flip_edges, list_edges
from cmsl.methods.local.state import BEST, CACHE_ENTRY, CURRENT, insert_entries
from cmsl.methods.local.walker import Walk, Walker, run_walk
from cmsl.runtime.cost_model import COSTS
from cmsl.scores.score_requests import WORK
from cmsl.search.state import Search
from cmsl.structures.graphs import Edge

if TYPE_CHECKING:
    from cmsl.methods.local.regions import Region

_INITIAL_SHARED_SLOTS = 1 << 14
_MAX_SHARED_SLOTS = 1 << 22
_MIN_LOCAL_SLOTS = 1 << 11
_MAX_LOCAL_SLOTS = 1 << 17


class Graph(NamedTuple):
    """Adjacency bitsets, and their value as computed by a walker, which is not verified."""

    adjacency: np.ndarray
    value: float

    @property
    def edges(self) -> np.ndarray:
        return list_edges(self.adjacency)


class RoundResult(NamedTuple):
    """The best and the last graph of each walk, and the edges that each region would flip."""

    best_graphs: list[Graph]
    last_graphs: list[Graph]
    edge_changes: list[np.ndarray]


class WorkerPool:
    """Runs walks. `work` is in deterministic nanoseconds. `best_graph` covers all tasks, even interrupted ones."""

    def __init__(self, search: Search, rng: np.random.Generator) -> None:
        self._search, self.work = search, 0
        self.partners = rank_partners(search.objective)
        self.best_graph = self.build_graph((), 0.0)
        self.required = self.build_graph(search.objective.required, 0.0).adjacency
        self._hash_codes = rng.integers(1, 2**63, search.n)
        self._shared_cache, self._shared_count = np.zeros(_INITIAL_SHARED_SLOTS, CACHE_ENTRY), 0
        self._local_slots = _MAX_LOCAL_SLOTS if search.n > 100 else _MIN_LOCAL_SLOTS

    def build_graph(self, edges: Sequence[Edge], value: float) -> Graph:
        adjacency = np.zeros((self._search.n, -(-self._search.n // 64)), np.int64)
        flip_edges(adjacency, np.array(edges, np.int64).reshape(-1, 2))
        return Graph(adjacency, value)

    def run_round(self, walks: Sequence[Walk], regions: Sequence[Region] = ()) -> RoundResult:
        """Run `walks` and solve `regions` in parallel, then merge their cache entries and count their work."""
        search = self._search
        started: dict[int, Walker] = {}

        def run_task(index: int) -> np.ndarray:
            if index < len(regions):
                return regions[index].find_best_changes(search.objective, search.slack / 10)
            task = walks[index - len(regions)]
            started[index] = walker = self.create_walker(task.graph)
            run_walk(tuple(walker.state), self.partners, tuple(task), walker.best_adjacency, search.budget.stop_flag)
            return walker.new_cache_entries

        try:
            results = search.budget.map_parallel(run_task, range(len(regions) + len(walks)))
        finally:
            walkers = [started[index] for index in sorted(started)]
            best_graphs = [self._track_best(walker.best_adjacency, walker.state.values[BEST]) for walker in walkers]
        edge_changes, new_entries = results[: len(regions)], results[len(regions) :]
        for walker, entries in zip(walkers, new_entries, strict=True):
            self._merge_cache(walker, entries)
        self.work += sum(region.estimate_work(search.objective) for region in regions)
        self._local_slots = min(max(2 * max(map(len, new_entries)), _MIN_LOCAL_SLOTS), _MAX_LOCAL_SLOTS)
        last_graphs = [Graph(walker.state.graph, walker.state.values[CURRENT]) for walker in walkers]
        return RoundResult(best_graphs, last_graphs, edge_changes)

    def apply_crossover(self, graph: Graph, edge_changes: Sequence[np.ndarray]) -> Graph:
        """Return `graph` with the improving connected components of each edge list in `edge_changes` flipped."""
        if not any(map(len, edge_changes)):
            return graph
        walker = self.create_walker(graph.adjacency)
        walker.state.values[CURRENT] = graph.value
        for edges in edge_changes:
            apply_components(tuple(walker.state), edges)
        self._merge_cache(walker, walker.new_cache_entries)
        return self._track_best(walker.state.graph, walker.state.values[CURRENT])

    def _track_best(self, adjacency: np.ndarray, value: float) -> Graph:
        graph = Graph(adjacency, value)
        if value > self.best_graph.value + self._search.slack / 10:
            self.best_graph = graph
        return graph

    def create_walker(self, adjacency: np.ndarray, slot_count: int = 0) -> Walker:
        objective, min_gain = self._search.objective, self._search.slack / 10
        slot_count = slot_count or self._local_slots
        return Walker(objective, adjacency, self.required, self._hash_codes, self._shared_cache, min_gain, slot_count)

    def _merge_cache(self, walker: Walker, entries: np.ndarray) -> None:
        walker.raise_callback_error()
        self.work += COSTS.task_work + int(walker.state.counters[WORK])
        while 2 * (self._shared_count + len(entries)) > len(self._shared_cache):
            old_cache = self._shared_cache
            self._shared_cache = np.zeros(min(4 * len(old_cache), _MAX_SHARED_SLOTS), CACHE_ENTRY)
            is_growing = len(old_cache) < _MAX_SHARED_SLOTS
            self._shared_count = insert_entries(self._shared_cache, old_cache) if is_growing else 0
        self._shared_count += insert_entries(self._shared_cache, entries)
