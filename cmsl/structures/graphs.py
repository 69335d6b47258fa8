"""Chordal graphs on the vertices 0 to n - 1, for the solvers. The verifier uses none of this."""

from collections.abc import Callable, Collection, Iterable, Iterator
from heapq import heappop, heappush
from itertools import combinations

import numpy as np

from cmsl.errors import VerificationError

Edge = tuple[int, int]
ParentChoice = tuple[int, frozenset[int]]
"""A vertex and its parents: the neighbours that precede it in a perfect ordering."""
GainFunction = Callable[[int, np.ndarray], np.ndarray]
"""Maps a vertex and an array of other vertices to the gains of the edges between them."""


def get_clique_edges(cliques: Iterable[Collection[int]]) -> list[Edge]:
    """Return the sorted edges of the graph in which each of `cliques` is complete."""
    return sorted({(int(u), int(v)) for clique in cliques for u, v in combinations(sorted(clique), 2)})


def unpack_mask(mask: int) -> list[int]:
    """Return the indices of the set bits of `mask`."""
    members, remaining_bits = [], int(mask)
    while remaining_bits:
        members.append((remaining_bits & -remaining_bits).bit_length() - 1)
        remaining_bits &= remaining_bits - 1
    return members


def build_neighbour_sets(n: int, edges: Iterable[Edge]) -> list[set[int]]:
    neighbours: list[set[int]] = [set() for _ in range(n)]
    for u, v in edges:
        neighbours[u].add(v)
        neighbours[v].add(u)
    return neighbours


def find_perfect_ordering(n: int, edges: Iterable[Edge]) -> list[ParentChoice]:
    """Return each vertex with its parents, which are complete, in maximum cardinality search order from vertex 0.

    Tarjan and Yannakakis (1984) show that this search finds such an ordering if and only if the graph is chordal.
    """
    neighbours = build_neighbour_sets(n, edges)
    visited_neighbours: list[list[int]] = [[] for _ in range(n)]
    heap = [(0, v) for v in range(n)]
    ordering: dict[int, frozenset[int]] = {}
    while heap:
        v = heappop(heap)[1]
        if v in ordering:
            continue
        ordering[v] = parents = frozenset(visited_neighbours[v])
        if parents and len(parents - ordering[visited_neighbours[v][-1]]) > 1:
            raise VerificationError("a solver produced a graph that is not chordal")
        for u in neighbours[v] - parents:
            visited_neighbours[u].append(v)
            heappush(heap, (-len(visited_neighbours[u]), u))
    return list(ordering.items())


def get_max_clique_size(n: int, edges: Iterable[Edge]) -> int:
    return 1 + max(len(parents) for _, parents in find_perfect_ordering(n, edges))


def triangulate(n: int, edges: Iterable[Edge]) -> list[Edge]:
    """Return a chordal supergraph of `edges`, by the minimum fill-in elimination heuristic."""
    neighbours = dict(enumerate(build_neighbour_sets(n, edges)))
    cliques = []

    def count_fill_edges(v: int) -> int:
        return sum(len(neighbours[v] - neighbours[u]) - 1 for u in neighbours[v])

    fill_counts = {v: count_fill_edges(v) for v in neighbours}
    while fill_counts:
        v = min(fill_counts, key=fill_counts.__getitem__)
        adjacent = neighbours.pop(v)
        del fill_counts[v]
        cliques.append({v, *adjacent})
        for u in adjacent:
            neighbours[u] = (neighbours[u] | adjacent) - {u, v}
        fill_counts.update((u, count_fill_edges(u)) for u in adjacent.union(*(neighbours[u] for u in adjacent)))
    return get_clique_edges(cliques)


def find_best_forest(
    vertices: np.ndarray, gains: GainFunction, links: tuple[np.ndarray, np.ndarray] | None = None
) -> Iterator[Edge]:
    """Yield the maximum spanning forest of the edges with a positive gain, by Prim's algorithm (Chow and Liu, 1968).

    `gains` evaluates each pair once. `links` optionally holds, for each of `vertices`, the other end and the gain of
    its best edge to an existing tree. It is overwritten.
    """
    vertices, (link, link_gain) = vertices.copy(), links or (np.zeros_like(vertices), np.zeros(len(vertices)))
    while len(vertices):
        nearest = int(np.argmax(link_gain))
        v = int(vertices[nearest])
        if link_gain[nearest] > 0:
            yield int(link[nearest]), v
        for part in (vertices, link, link_gain):
            part[nearest:-1] = part[nearest + 1 :]
        vertices, link, link_gain = vertices[:-1], link[:-1], link_gain[:-1]
        if len(vertices):
            new_gains = gains(v, vertices)
            link[new_gains > link_gain], link_gain = v, np.maximum(link_gain, new_gains)
