"""Stochastic local search over chordal graphs: the source of incumbents.

It alternates two phases. In a *descent*, several walks each anneal a small neighbourhood of one graph, a few regions
are solved exactly, and the improving changes are merged. When that stalls, a *cycle* of population annealing runs
on a large neighbourhood. Each cycle is longer than the last, and its best graph starts the next descent.

All times are deterministic and the tasks of a round are fixed, so a seed gives the same graph on any thread count.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from cmsl.errors import SearchInterrupted
from cmsl.methods.local.crossover import list_edges
from cmsl.methods.local.walker import Walk
from cmsl.methods.local.worker_pool import Graph, WorkerPool
from cmsl.runtime.cost_model import COSTS
from cmsl.runtime.jit.clock import read_work_clock
from cmsl.search.state import Search
from cmsl.structures.graphs import Edge, unpack_mask

# Descent. Work is in deterministic nanoseconds.
_BASE_WALK_COUNT = 8  # in a round; also the population size
_MAX_WALK_COUNT = 32
_VERTICES_PER_WALK = 40
_MAX_ROUND_BYTES = 1 << 30  # each walk stores several bits for each pair of vertices
_MIN_NEIGHBOURHOOD = 4
_MAX_NEIGHBOURHOOD = 16
_WALK_TEMPERATURE_RANGE = (0.05, 0.5)
_INITIAL_WALK_WORK = 2e6
_WALK_GROWTH = 1.15
_MAX_WALK_WORK = 1e7
_INITIAL_REGION_SIZE = 12
_MAX_REGION_SIZE = 14
_WALKS_PER_REGION = 4
_REGION_START_TIME = 0.15  # regions must load more kernels, which a short search does not repay
_VERTICES_PER_FAILED_WALK = 1.5  # sets the number of failed walks at which a descent stalls
_DESCENT_FRACTION = 0.15  # of the next cycle's work

# Population annealing.
_COOLING_ROUNDS = 40
_CYCLE_TEMPERATURES = (0.3, 0.6, 0.6, 0.35, 0.9)  # no single temperature suits all data
_CYCLE_WORK = 2e5  # times the squared neighbourhood size
_MAX_FIRST_CYCLE_WORK = 2e9
_CYCLE_GROWTH = 4.0
_CYCLE_FRACTION = 0.85  # of the remaining time

_SUBMISSION_WORK = 100_000  # between submissions, for each edge and variable: ten times the cost of one


class LocalSearch:
    """Submits its improvements to `search`, and adopts the incumbents that other methods submit."""

    def __init__(self, search: Search) -> None:
        self.search, self._rng = search, np.random.default_rng(search.seed)
        self._pool = WorkerPool(search, self._rng)
        self.local_optima: list[Graph] = []
        self._min_remaining_time = -math.inf
        walk_count = max(_BASE_WALK_COUNT, search.n // _VERTICES_PER_WALK)
        self._walk_count = min(walk_count, _MAX_WALK_COUNT, max(2, _MAX_ROUND_BYTES // search.n**2))
        self._cycle_work, self._cycle_count = min(_CYCLE_WORK * search.n**2, _MAX_FIRST_CYCLE_WORK), 0
        self._submitted_value, self._work_at_submission, self._improvement_time = -math.inf, 0, 0.0
        empty = self._pool.best_graph
        self._restart_descent(empty)
        with self._synchronize_incumbent():
            climbing_walk = Walk(self._pool.best_graph.adjacency, self._draw_seed(), neighbourhood=np.arange(search.n))
            insertion_walk = Walk(empty.adjacency, self._draw_seed(), order=self._rng.permutation(search.n))
            self._pool.run_round([climbing_walk, insertion_walk])
            self._restart_descent(self._pool.best_graph)

    @property
    def deterministic_time(self) -> float:
        """The work so far, in seconds of the reference machine."""
        return self._pool.work / COSTS.work_per_second

    @property
    def is_improving(self) -> bool:
        """Whether the last third of the work has found a better graph."""
        return 3 * self._improvement_time >= 2 * self.deterministic_time

    @contextmanager
    def limit_wall_time(self, timeout: float) -> Iterator[None]:
        """Within the block, end every search once `timeout` wall-clock seconds have passed. It needs a deadline."""
        self._min_remaining_time = self.search.budget.remaining - timeout
        try:
            yield
        finally:
            self._min_remaining_time = -math.inf

    def compute_stall_limit(self, time_per_pair: float) -> float:
        """Return `time_per_pair` times the number of variable pairs, or less if there are few graphs."""
        return time_per_pair * min(self.search.n**2 / 2, 2 ** min(self.search.n, 20) / 64)

    def add_external_time(self, duration: float) -> None:
        """Count `duration` deterministic seconds that another method spent for this search."""
        self._pool.work += int(duration * COSTS.work_per_second)

    def climb_from_edges(self, *edge_lists: Sequence[Edge] | np.ndarray) -> None:
        """Build a chordal graph from each edge list, best edges first, climb, and cross it with the best graph."""
        empty, vertices = self._pool.build_graph((), 0.0).adjacency, np.arange(self.search.n)
        edge_arrays = (np.array(edges, np.int64).reshape(-1, 2) for edges in edge_lists)
        walks = [Walk(empty, self._draw_seed(), edges, neighbourhood=vertices) for edges in edge_arrays]
        with self._synchronize_incumbent():
            for graph in (graphs := self._pool.run_round(walks).best_graphs):
                self._cross_with_best(graph)
            if self._pool.best_graph.value <= self._submitted_value:
                self._restart_descent(max(graphs, key=lambda graph: graph.value))

    def run_descent(self, time_limit: float) -> None:
        """Improve the current graph for `time_limit` deterministic seconds, or until the descent stalls."""
        start_time, end_time = self.deterministic_time, self.deterministic_time + time_limit
        with self._synchronize_incumbent():
            while self.deterministic_time < end_time and not (self._is_descent_stalled or self._should_stop):
                self._run_descent_round()
            if self.deterministic_time > start_time:
                self.local_optima.append(self._current_graph)
                self._cross_with_best(self._current_graph)

    def run_until_stalled(
        self, time_limit: float, stall_limit: float, recombine: Callable[[float], None] | None = None
    ) -> bool:
        """Search for up to `time_limit`, and return whether the search stalled or was proven before then.

        It stalls when nothing has improved for `stall_limit`, nor for as long as it took to reach the last improvement.
        `recombine` is called between cycles with the remaining time. All times are deterministic.
        """
        end_time = self.deterministic_time + time_limit

        def get_remaining_time() -> float:
            stall_time = self._improvement_time + max(stall_limit, self._improvement_time)
            return 0.0 if self._should_stop else min(end_time, stall_time) - self.deterministic_time

        while (descent_time := get_remaining_time()) > 0:
            if self._cycle_work >= _CYCLE_WORK * self.search.n**2:  # a cycle on all vertices beats a long descent
                descent_time = min(descent_time, _DESCENT_FRACTION * self._cycle_work / COSTS.work_per_second)
            self.run_descent(descent_time)
            if recombine and self._cycle_count > 1 and get_remaining_time() > 0:
                recombine(get_remaining_time())
            if get_remaining_time() > 0:
                # One long cycle beats a short one plus a truncated one.
                cycle_time = min(end_time - self.deterministic_time, max(stall_limit, 2 * get_remaining_time()))
                max_work = _CYCLE_FRACTION * cycle_time * COSTS.work_per_second
                use_max_work = _CYCLE_GROWTH * self._cycle_work >= max_work
                with self._synchronize_incumbent():
                    self._anneal_population(max_work if use_max_work else self._cycle_work)
        return self.deterministic_time < end_time

    @property
    def _should_stop(self) -> bool:
        return self.search.is_proven or self.search.budget.remaining <= self._min_remaining_time

    @property
    def _is_descent_stalled(self) -> bool:
        walks_per_cycle = _BASE_WALK_COUNT + self.search.n / _VERTICES_PER_FAILED_WALK
        return self._failed_walk_count >= (1 + self._cycle_count) * walks_per_cycle

    def _restart_descent(self, graph: Graph) -> None:
        self._current_graph, self._failed_walk_count = graph, 0
        self._walk_work = min(_INITIAL_WALK_WORK, _INITIAL_WALK_WORK * (self.search.n / _MAX_NEIGHBOURHOOD) ** 2)

    def _plan_descent_walk(self, start: Graph) -> Walk:
        seed, size = self._draw_seed(), int(self._rng.integers(_MIN_NEIGHBOURHOOD, _MAX_NEIGHBOURHOOD, endpoint=True))
        vertices = self._sample_neighbourhood(start, size)
        temperature = math.exp(self._rng.uniform(*np.log(_WALK_TEMPERATURE_RANGE)))
        return Walk(
            start.adjacency, seed, neighbourhood=vertices, work=int(self._walk_work), temperatures=(temperature, 0.0)
        )

    def _run_descent_round(self) -> None:
        start, tolerance = self._current_graph, self.search.slack
        walks, regions = [self._plan_descent_walk(start) for _ in range(self._walk_count)], []
        if self.deterministic_time > _REGION_START_TIME:
            from cmsl.methods.local.regions import Region

            size = min(_INITIAL_REGION_SIZE + self._cycle_count, _MAX_REGION_SIZE)
            centres = self._rng.integers(self.search.n, size=self._walk_count // _WALKS_PER_REGION).tolist()
            regions = [Region.sample_around(start.adjacency, centre, size, self._rng) for centre in centres]
        self.search.progress.report("local search")
        result = self._pool.run_round(walks, regions)
        graphs = sorted(result.best_graphs, key=lambda graph: -graph.value)
        base = graphs.pop(0) if graphs[0].value >= start.value - tolerance / 10 else start
        changes = [*result.edge_changes, *(list_edges(graph.adjacency ^ start.adjacency) for graph in graphs)]
        self._current_graph = self._pool.apply_crossover(base, changes)
        self._walk_work = min(_MAX_WALK_WORK, _WALK_GROWTH * self._walk_work)
        has_improved = self._current_graph.value > start.value + tolerance
        self._failed_walk_count = 0 if has_improved else self._failed_walk_count + len(walks)
        self._submit_if_due()

    def _anneal_population(self, work: float) -> None:
        """Anneal copies of the best graph for `work` nanoseconds. After each round the best replaces the worst."""
        best = self._pool.best_graph
        vertices = self._sample_neighbourhood(best, max(_MAX_NEIGHBOURHOOD, int(math.sqrt(work / _CYCLE_WORK))))
        # Weight vertices by degree: dense parts have the largest gains, and the optima that are hardest to leave.
        optional_edges = (best.adjacency & ~self._pool.required)[vertices]
        degrees = np.bitwise_count(optional_edges.view(np.uint64)).sum(axis=1, dtype=int)
        vertices, population = np.repeat(vertices, 1 + degrees**2 // 4), [best] * _BASE_WALK_COUNT
        temperature_step = _CYCLE_TEMPERATURES[self._cycle_count % len(_CYCLE_TEMPERATURES)] / _COOLING_ROUNDS
        self._cycle_count, self._cycle_work = self._cycle_count + 1, max(self._cycle_work, _CYCLE_GROWTH * work)
        round_count = max(1, min(_COOLING_ROUNDS, int(work / _BASE_WALK_COUNT / _INITIAL_WALK_WORK)))
        walk_work = int(work / _BASE_WALK_COUNT / round_count) + 1
        remaining_steps, stride = float(_COOLING_ROUNDS), _COOLING_ROUNDS / round_count
        while remaining_steps > 1e-9 and not self.search.is_proven:
            self.search.progress.report("local search")
            start_time = read_work_clock()
            schedule = temperature_step * remaining_steps, temperature_step * max(0.0, remaining_steps - stride)
            template = Walk(best.adjacency, 0, neighbourhood=vertices, work=walk_work, temperatures=schedule)
            walks = [template._replace(graph=graph.adjacency, seed=self._draw_seed()) for graph in population]
            population = sorted(self._pool.run_round(walks).last_graphs, key=lambda graph: -graph.value)
            population[-1] = population[0]
            self._submit_if_due()
            # On a slow machine, cooling faster is better than reaching the deadline at a high temperature.
            round_time = max(read_work_clock() - start_time, 1e-9)  # the clock stops while another solve compiles
            remaining_time = self.search.budget.remaining - max(0.0, self._min_remaining_time)
            affordable_rounds = max(1.0, _CYCLE_FRACTION * remaining_time / round_time)
            remaining_steps -= stride
            stride = max(_COOLING_ROUNDS / round_count, remaining_steps / affordable_rounds)
        self.local_optima += population[1:-1]
        self._restart_descent(population[0])

    def _cross_with_best(self, graph: Graph) -> None:
        """Apply crossover between `graph` and the best graph in both directions, and descend from any improvement."""
        pool, best = self._pool, self._pool.best_graph
        differences = [list_edges(graph.adjacency ^ best.adjacency)]
        pool.apply_crossover(best, differences)
        pool.apply_crossover(graph, differences)
        if pool.best_graph is not best or graph is best is not self._current_graph:
            self._restart_descent(pool.best_graph)

    def _sample_neighbourhood(self, graph: Graph, size: int) -> np.ndarray:
        """Return up to `size` vertices that are linked by edges of `graph`, or by edges with a high gain."""
        if size >= len(graph.adjacency):
            return np.arange(len(graph.adjacency))
        vertices, partners = [int(self._rng.integers(len(graph.adjacency)))], self._pool.partners["vertex"][:, :8]
        for member_draw, neighbour_draw, edge_draw in self._rng.random((4 * size, 3)).tolist():
            u = vertices[int(member_draw * len(vertices))]
            row = graph.adjacency[u] & ~self._pool.required[u]
            candidates = unpack_mask(int.from_bytes(row.tobytes(), "little")) if edge_draw < 0.8 else []
            candidates = candidates or partners[u].tolist()
            if (w := candidates[int(neighbour_draw * len(candidates))]) not in vertices:
                vertices.append(w)
            if len(vertices) == size:
                break
        return np.array(vertices)

    def _draw_seed(self) -> int:
        return int(self._rng.integers(2**31))

    @contextmanager
    def _synchronize_incumbent(self) -> Iterator[None]:
        """Adopt the incumbent of the search on entry, and submit the best graph on exit, even if interrupted."""
        best = self.search.best
        if best.value > max(self._pool.best_graph.value, self._submitted_value) + self.search.slack / 10:
            self._pool.best_graph, self._submitted_value = self._pool.build_graph(best.edges, best.value), best.value
            self._restart_descent(self._pool.best_graph)
        try:
            yield
            self._submit_best()
        except SearchInterrupted:
            with suppress(SearchInterrupted):
                self._submit_best()
            raise

    def _submit_if_due(self) -> None:
        interval = _SUBMISSION_WORK * (self.search.n + len(self.search.best.edges))
        if self._pool.work - self._work_at_submission > interval:
            self._submit_best()

    def _submit_best(self) -> None:
        best, self._work_at_submission = self._pool.best_graph, self._pool.work
        if best.value > self._submitted_value:
            if self.search.offer(best.edges.tolist()):
                self._improvement_time = self.deterministic_time
            self._submitted_value = best.value
        self.search.counters["local_search_work"] = self._pool.work
