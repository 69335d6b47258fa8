"""Markov chains over the chordal graphs, from overdispersed starting points.

Single-edge moves do not connect the modes of dense data. So the chains first warm up: they hop between local optima
and record the moves between good graphs, within a chain and across chains. The move set is then frozen, and only the
later graphs are counted.
"""

import math
import threading
from typing import NamedTuple

import numpy as np

from cmsl.analysis.posterior.diagnostics import ChainSummary, EdgeEstimates, estimate_edges
from cmsl.analysis.posterior.metropolis import explore_modes, run_chain
from cmsl.analysis.posterior.moves import MoveSet
from cmsl.methods.local.state import CURRENT
from cmsl.methods.local.walker import Walk
from cmsl.methods.local.worker_pool import Graph, WorkerPool
from cmsl.runtime.cost_model import COSTS
from cmsl.runtime.jit.clock import read_work_clock
from cmsl.search.state import Search

_CHAIN_COUNT = 8
_CACHE_CAPACITY = 1 << 18  # sets per chain
_TRACE_CAPACITY = 1 << 17  # codes per chain
_ROUND_WORK = 20_000_000  # per chain; work is deterministic time in nanoseconds
_WARM_UP_WORK = 2e6  # times n²
_MAX_WARM_UP_WORK = 6e9
_WARM_UP_TIME_FRACTION = 0.35
_START_TEMPERATURE = 0.5
_HOP_TEMPERATURE = 2.0
_MAX_HOP_VALUE_CHANGE = 9.0
_MAX_MODE_DISTANCE = 30.0  # in value; a chain that is further below the best one gets a move to it
_THINNING_PER_VARIABLE = 20
_TARGET_ERROR = 0.001
_ROUNDS_PER_CHECK = 16


class SamplingResult(NamedTuple):
    estimates: EdgeEstimates
    best_probability: float
    """The fraction of the sampled graphs that equal `search.best`."""
    graphs: list[np.ndarray]
    counters: dict[str, float]


class Sampler:
    """Runs one chain from `search.best` and the others from random graphs, and retains `sample_count` graphs."""

    def __init__(self, search: Search, sample_count: int) -> None:
        self._sample_count, self._lock = sample_count, threading.Lock()
        self._summaries: list[ChainSummary] = []
        self._sampling_start_time, self.timed_out = 0.0, False
        self._search, self._rng = search, np.random.default_rng(search.seed)
        self._pool, self._moves = WorkerPool(search, self._rng), MoveSet(search.n)
        self._pool.best_graph = self._pool.build_graph(search.best.edges, search.best.value)
        self._walkers = [
            self._pool.create_walker(self._pool.best_graph.adjacency, _CACHE_CAPACITY) for _ in range(_CHAIN_COUNT)
        ]
        length = _TRACE_CAPACITY + self._walkers[0].state.requested_sets.size
        self._traces = np.empty((_CHAIN_COUNT, length), np.int64)
        self._packed_moves, self._step_count = self._moves.pack_moves(), 0

    def sample_graphs(self) -> None:
        """Sample until there are `sample_count` graphs and every error is at most `_TARGET_ERROR`.

        Set `timed_out` and return earlier if only the output time remains.
        """
        search, budget = self._search, self._search.budget
        self._warm_up()
        best_codes = np.array([search.n * u + w + 1 for u, w in search.best.edges], np.int64)
        self._step_count, self._sampling_start_time = 0, read_work_clock()
        samples_per_chain = -(-self._sample_count // _CHAIN_COUNT)
        self._summaries = [ChainSummary(best_codes, samples_per_chain) for _ in range(_CHAIN_COUNT)]
        output_time_per_graph = COSTS.output_graph_time + COSTS.output_edge_time * len(best_codes)
        while True:
            for _ in range(_ROUNDS_PER_CHECK):
                traces = self._run_round(_ROUND_WORK)
                with self._lock:
                    for summary, trace in zip(self._summaries, traces, strict=True):
                        summary.add_trace(trace)
                search.progress.report("sampling graphs")  # only now would an interruption leave a result
                graph_count = min(self._sample_count, sum(len(summary.samples) for summary in self._summaries))
                if budget.remaining < output_time_per_graph * graph_count:
                    self.timed_out = True
                    return
            max_error = estimate_edges(self._summaries).errors.max(initial=0)
            if graph_count == self._sample_count and max_error <= _TARGET_ERROR:
                return

    def summarise_samples(self) -> SamplingResult | None:
        """Return the samples so far, or None if a chain has none. `sample_graphs` may still be running."""
        with self._lock:
            summaries = self._summaries
            if not (summaries and all(summary.graph_count for summary in summaries)):
                return None
            graphs = [graph for summary in summaries for graph in summary.samples]
            indices = np.linspace(0, len(graphs) - 1, min(self._sample_count, len(graphs))).astype(int)
            counters = {
                "steps": self._step_count,
                "sampling_seconds": read_work_clock() - self._sampling_start_time,
                "moves": len(self._packed_moves[0]) - 1,
            }
            best_probability = float(np.mean([summary.best_graph_count / summary.graph_count for summary in summaries]))
            return SamplingResult(estimate_edges(summaries), best_probability, [graphs[i] for i in indices], counters)

    def _warm_up(self) -> None:
        search, budget = self._search, self._search.budget
        search.progress.report("warming up the chains")
        round_count = math.ceil(min(_WARM_UP_WORK * search.n**2, _MAX_WARM_UP_WORK) / _ROUND_WORK)
        reserved_time = (1 - _WARM_UP_TIME_FRACTION) * budget.remaining
        self._disperse_chains(round_count * _ROUND_WORK // 10)
        for _ in range(round_count):
            if budget.remaining < reserved_time:
                break
            self._learn_moves()
            self._packed_moves = self._moves.pack_moves()
            for trace in self._run_round(_ROUND_WORK // 2):
                self._moves.add_varying_edges(trace)
        self._packed_moves = self._moves.pack_moves()
        for _ in range(1 + round_count // 10):  # burn-in after the last hop
            if budget.remaining > 0.9 * reserved_time:
                self._run_round(_ROUND_WORK)

    def _disperse_chains(self, work_limit: int) -> None:
        n, empty_rows, schedule = self._search.n, self._pool.build_graph((), 0.0).adjacency, (_START_TEMPERATURE, 0.0)
        work = int(min(work_limit, 0.1e9 * self._search.budget.remaining / _CHAIN_COUNT))
        walks = []
        for _ in range(_CHAIN_COUNT - 1):
            seed, order = self._draw_seed(), self._rng.permutation(n)
            walks.append(
                Walk(empty_rows, seed, order=order, neighbourhood=np.arange(n), work=work, temperatures=schedule)
            )
        for walker, graph in zip(self._walkers[1:], self._pool.run_round(walks).best_graphs, strict=True):
            if self._has_required_edges(graph.adjacency):
                walker.state.graph[:] = graph.adjacency

    def _learn_moves(self) -> None:
        search, seeds = self._search, [self._draw_seed() for _ in range(_CHAIN_COUNT)]

        def explore_chain(chain: int) -> tuple[np.ndarray, Graph]:
            state, trace = self._walkers[chain].state, self._traces[chain]
            previous_rows = state.graph.copy()
            task = seeds[chain], _ROUND_WORK // 2, _HOP_TEMPERATURE, _MAX_HOP_VALUE_CHANGE
            length = explore_modes(tuple(state), task, self._pool.partners, trace, search.budget.stop_flag)
            self._walkers[chain].raise_callback_error()
            if self._has_required_edges(state.graph):
                return trace[:length], Graph(state.graph.copy(), state.values[CURRENT])
            state.graph[:] = previous_rows
            return trace[:length], Graph(previous_rows, -math.inf)

        traces, graphs = zip(*search.budget.map_parallel(explore_chain, range(_CHAIN_COUNT)), strict=True)
        best_graph = max(graphs, key=lambda graph: graph.value)
        if best_graph.value > search.best.value + search.slack:
            search.offer(best_graph.edges.tolist())
        for trace, graph in zip(traces, graphs, strict=True):
            self._moves.add_moves(trace)
            self._moves.add_difference(graph.adjacency, graphs[self._rng.integers(_CHAIN_COUNT)].adjacency)
            if graph.value < best_graph.value - _MAX_MODE_DISTANCE:
                self._moves.add_difference(graph.adjacency, best_graph.adjacency)

    def _run_round(self, work_limit: int) -> list[np.ndarray]:
        search, seeds = self._search, [self._draw_seed() for _ in range(_CHAIN_COUNT)]

        def advance_chain(chain: int) -> tuple[int, int]:
            task = seeds[chain], work_limit, _THINNING_PER_VARIABLE * search.n, *self._packed_moves
            arguments = self._pool.partners, self._traces[chain], search.budget.stop_flag
            lengths = run_chain(tuple(self._walkers[chain].state), task, *arguments)
            self._walkers[chain].raise_callback_error()
            return lengths

        lengths, step_counts = zip(*search.budget.map_parallel(advance_chain, range(_CHAIN_COUNT)), strict=True)
        self._step_count += sum(step_counts)
        return [trace[:length] for trace, length in zip(self._traces, lengths, strict=True)]

    def _has_required_edges(self, rows: np.ndarray) -> bool:
        return not (self._pool.required & ~rows).any()

    def _draw_seed(self) -> int:
        return int(self._rng.integers(2**31))
