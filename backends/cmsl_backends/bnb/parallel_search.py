"""Distribute one search tree over the threads, with a result that does not depend on their timing.

Workers run one slice each and then synchronize. Better graphs are published, and an idle worker steals the shallowest
untried choices of a busy one. So each busy worker owns one interval of the tree's depth-first order, and `busy_workers`
is sorted in that order. A worker that precedes the one that found the incumbent also accepts a tie. The result is
therefore the first optimum in depth-first order, as with one thread.
"""

import numpy as np

from cmsl.search.state import Search
from cmsl.structures.graphs import get_clique_edges, unpack_mask
from cmsl_backends.bnb.descent import COUNTER_NAMES, NODES, run_search_slice
from cmsl_backends.bnb.dominance_table import create_dominance_table, get_table_bytes
from cmsl_backends.bnb.path import create_path, get_choice_bounds, get_path_bytes, initialize_root, transfer_choices
from cmsl_backends.bnb.problem import Problem
from cmsl_backends.bnb.tight_bound import create_scratch

_INITIAL_SLOT_COUNT = 2**15
_GROWTH_FACTOR = 4
_MAX_TABLE_BYTES = 140_000_000  # for all workers together


class Worker:
    """The search state of one thread."""

    def __init__(self, problem: Problem, margin: float) -> None:
        self.problem, self.path, self.scratch = problem, create_path(problem), create_scratch(problem.n)
        self.table = create_dominance_table(problem.n, _INITIAL_SLOT_COUNT, margin)
        self.counters = np.zeros(len(COUNTER_NAMES), np.int64)
        self.level = 0
        self.accepts_ties = False

    def run_slice(self, cutoff: float, pause_flag: np.ndarray, stop_flag: np.ndarray) -> None:
        """Search until the slice ends or another worker sets `pause_flag`, and then set it for the others."""
        state = self.problem, self.path, self.scratch, self.table, self.counters
        self.level = run_search_slice(*state, self.level, cutoff, pause_flag, stop_flag)
        pause_flag[0] = 1


class ParallelSearch:
    """The search for the best graph with a value above `target_value`, which is at least the incumbent's value."""

    def __init__(self, search: Search, problem: Problem, target_value: float, thread_count: int | None = None) -> None:
        self.search, self.budget, self.problem = search, search.budget, problem
        self.target_value, self.thread_count = target_value, thread_count or search.budget.threads
        self.counters = np.zeros(len(COUNTER_NAMES), np.int64)
        self.idle_workers: list[Worker] = []
        self.budget.require(get_path_bytes(problem), "the search tree of backend bnb")
        self.busy_workers = [self._create_worker()]
        initialize_root(problem, self.busy_workers[0].path)

    @property
    def margin(self) -> float:
        """The difference up to which two values count as tied."""
        return self.search.slack / 4

    def run(self, node_limit: float = np.inf) -> None:
        """Search to the end, or for about `node_limit` nodes. Report the graphs and the bound even if interrupted."""
        while self.busy_workers and self.counters[NODES] < node_limit:
            try:
                self._run_slices()
            finally:
                self._report_counters()
                self._synchronize_workers()
            self._balance_load()
            self._grow_tables()

    def _report_counters(self) -> None:
        totals = np.sum([worker.counters for worker in self.busy_workers + self.idle_workers], axis=0)
        for name, increment in zip(COUNTER_NAMES, (totals - self.counters).tolist(), strict=True):
            self.search.count(name, increment)
        self.counters = totals

    def _create_worker(self) -> Worker:
        return Worker(self.problem, 2 * self.margin + 4 * self.search.rounding_error)

    def _get_cutoff(self, worker: Worker) -> float:
        return self.target_value - self.margin if worker.accepts_ties else self.target_value + self.margin

    def _run_slices(self) -> None:
        workers, stop_flag = self.busy_workers, self.budget.stop_flag
        cutoffs = [self._get_cutoff(worker) for worker in workers]
        pause_flag = np.array([len(workers) < self.thread_count], np.int64)  # end early if a thread is idle
        self.budget.run_parallel(lambda i: workers[i].run_slice(cutoffs[i], pause_flag, stop_flag), len(workers))

    def _synchronize_workers(self) -> None:
        """Publish the graphs found and the bound on the untried choices, and mark finished workers as idle."""
        n = self.problem.n
        for index, worker in enumerate(self.busy_workers):
            if worker.level == n:
                worker.level -= 1
                if worker.path.value[n] > self._get_cutoff(worker):
                    self.target_value = max(self.target_value, float(worker.path.value[n]))
                    cliques = (unpack_mask(parents | 1 << v) for v, parents in enumerate(worker.path.parents.tolist()))
                    self.search.offer(get_clique_edges(cliques), wins_ties=True)
                    for other_index, other_worker in enumerate(self.busy_workers):
                        other_worker.accepts_ties = other_index < index
        self.idle_workers += [worker for worker in self.busy_workers if worker.level < 0]
        self.busy_workers = [worker for worker in self.busy_workers if worker.level >= 0]
        untried = [get_choice_bounds(worker.path, worker.level).max() for worker in self.busy_workers]
        self.search.bound(max([self.target_value + self.margin, *untried]))

    def _balance_load(self) -> None:
        while len(self.busy_workers) < self.thread_count:
            split_levels = [(self._find_split_level(worker), index) for index, worker in enumerate(self.busy_workers)]
            level, index = min(split_levels, default=(self.problem.n, 0))
            if level == self.problem.n or not (self.idle_workers or self.budget.fits(get_path_bytes(self.problem))):
                return
            donor = self.busy_workers[index]
            receiver = self.idle_workers.pop() if self.idle_workers else self._create_worker()
            transfer_choices(donor.path, receiver.path, level)
            receiver.level, receiver.accepts_ties = level, donor.accepts_ties
            self.busy_workers.insert(index + 1, receiver)

    def _find_split_level(self, worker: Worker) -> int:
        """Return the shallowest level less than `worker.level` that has an untried choice, or n if there is none."""
        untried = np.flatnonzero(get_choice_bounds(worker.path, worker.level - 1) > self._get_cutoff(worker))
        if not len(untried):
            return self.problem.n
        return int(np.searchsorted(worker.path.choice_starts[: worker.level], untried[0], side="right")) - 1

    def _grow_tables(self) -> None:
        """Enlarge the dominance tables that are full. They start small, so that a short search allocates little."""
        for worker in self.busy_workers if self.problem.options.memory else []:
            slot_count = len(worker.table.graphs)
            table_bytes = get_table_bytes(self.problem.n, _GROWTH_FACTOR * slot_count)
            is_within_limit = table_bytes * self.thread_count <= _MAX_TABLE_BYTES
            if worker.counters[NODES] > slot_count and is_within_limit and self.budget.fits(table_bytes):
                worker.table = create_dominance_table(self.problem.n, _GROWTH_FACTOR * slot_count, worker.table.margin)
