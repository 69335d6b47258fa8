"""Best-first search for good graphs, by single-edge toggles from known ones."""

import heapq
import itertools
import math
from collections.abc import Callable

import numpy as np

from cmsl.methods.local.edges import can_toggle, compute_toggle_gain, label_components
from cmsl.methods.local.state import WalkerState
from cmsl.methods.local.worker_pool import WorkerPool
from cmsl.runtime.jit import kernel
from cmsl.search.state import Search
from cmsl.structures.graphs import Edge


def add_neighbouring_graphs(
    search: Search, graph_values: dict[frozenset[Edge], float], count: int, evaluate: Callable[[frozenset[Edge]], float]
) -> None:
    """Extend `graph_values` until its `count` best graphs have no better neighbour with the required edges.

    `evaluate` is called on each visited graph. On return, `graph_values` maps the `count` best to its results.
    """
    pool, required = WorkerPool(search, np.random.default_rng(search.seed)), set(search.objective.required)
    walker, serial_numbers = pool.create_walker(pool.best_graph.adjacency, 1 << 16), itertools.count()
    queue = [(-value, next(serial_numbers), graph) for graph, value in graph_values.items()]
    best_values, seen = heapq.nlargest(count, graph_values.values()), set(graph_values)
    heapq.heapify(queue)
    heapq.heapify(best_values)
    graph_values.clear()

    def get_cutoff() -> float:
        """Return the value that a new graph must exceed. The margin keeps rounding errors from breaking ties."""
        return best_values[0] + search.slack / 100 if len(best_values) == count else -math.inf

    while queue and -queue[0][0] >= best_values[0]:
        search.budget.check()
        graph = heapq.heappop(queue)[2]
        graph_values[graph] = evaluate(graph)
        walker.state.graph[:] = pool.build_graph(list(graph), 0.0).adjacency
        values = graph_values[graph] + _compute_all_toggle_gains(tuple(walker.state))
        walker.raise_callback_error()
        larger, smaller = np.nonzero(values > get_cutoff())
        for index in np.argsort(-values[larger, smaller], kind="stable"):
            edge = int(smaller[index]), int(larger[index])
            if (value := float(values[edge[::-1]])) <= get_cutoff():
                break
            if edge not in required and (neighbour := graph ^ {edge}) not in seen:
                seen.add(neighbour)
                heapq.heappush(queue, (-value, next(serial_numbers), neighbour))
                (heapq.heappush if len(best_values) < count else heapq.heappushpop)(best_values, value)
    for graph in sorted(graph_values, key=graph_values.__getitem__, reverse=True)[count:]:
        del graph_values[graph]


@kernel
def _compute_all_toggle_gains(state_fields: tuple) -> np.ndarray:
    state = WalkerState(*state_fields)
    label_components(state)
    gains = np.full((len(state.graph), len(state.graph)), -np.inf)
    for u in range(len(gains)):
        for w in range(u):
            if can_toggle(state, u, w):
                gains[u, w] = compute_toggle_gain(state, u, w)
    return gains
