"""Enumerate every chordal graph. This is the oracle for the other backends, and the template for a new one.

A graph on the vertices 0 to v is chordal only if it is chordal on 0 to v - 1, so graphs are extended one vertex at a
time and non-chordal ones are never extended: 617,675 graphs for 7 vertices, of 2,097,152.
"""

from collections.abc import Iterator
from itertools import combinations

from cmsl.search.backend import Backend
from cmsl.search.state import Search

type NeighbourMasks = tuple[int, ...]  # the neighbours of each vertex, as a bit mask


def solve(search: Search) -> None:
    values = search.dense_values().tolist()  # by bit mask; -inf for an infeasible set
    best_value = -float("inf")
    for graph, value in enumerate_chordal_graphs(search.n, values):
        search.budget.check()  # ends the search at the time limit or on Ctrl-C
        if value > best_value:
            best_value = value
            search.offer((u, v) for u, v in combinations(range(search.n), 2) if graph[u] >> v & 1)
    search.bound(best_value)


def enumerate_chordal_graphs(n: int, values: list[float]) -> Iterator[tuple[NeighbourMasks, float]]:
    """Yield each chordal graph on `n` vertices that is feasible under `values`, with its value."""
    if n == 0:
        yield (), 0.0
        return
    for subgraph, _ in enumerate_chordal_graphs(n - 1, values):
        for neighbours in range(1 << (n - 1)):
            graph = (*(mask | (neighbours >> v & 1) << (n - 1) for v, mask in enumerate(subgraph)), neighbours)
            if (value := _evaluate_graph(graph, values)) is not None:
                yield graph, value


def _evaluate_graph(graph: NeighbourMasks, values: list[float]) -> float | None:
    """Return the value of `graph` by eliminating simplicial vertices, or None if it is not chordal or is infeasible."""
    remaining, total = (1 << len(graph)) - 1, 0.0
    while remaining:
        previous = remaining
        for v in range(len(graph)):
            neighbours = graph[v] & remaining
            if remaining >> v & 1 and _is_complete(graph, neighbours):
                if values[neighbours | 1 << v] == -float("inf"):
                    return None
                total += values[neighbours | 1 << v] - values[neighbours]
                remaining ^= 1 << v
        if remaining == previous:
            return None
    return total


def _is_complete(graph: NeighbourMasks, members: int) -> bool:
    while members:
        v = members.bit_length() - 1
        members ^= 1 << v
        if members & ~graph[v]:
            return False
    return True


BACKEND = Backend(solve, summary="enumerates every chordal graph", limits="7 variables", max_variables=7)
