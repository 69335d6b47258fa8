"""Verify and score a graph. This is plain Python, and shares no code with the solvers.

It tests chordality by removing simplicial vertices, where the solvers use maximum cardinality search,
and takes scores from their definitions (`SetScore.score_set`), which recount the rows except under `rank-bic`.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cache, partial
from itertools import combinations

from cmsl.errors import InputError, VerificationError, format_missing_value_hint, uses_flag_syntax
from cmsl.instance import Instance

Graph = dict[str, set[str]]


def get_tolerance(score: float) -> float:
    """Return the largest gap between an upper bound and `score` that counts as a proof of optimality."""
    return 1e-6 + 1e-9 * abs(score)


def verify(instance: Instance, edges: Iterable[Sequence[str]]) -> float:
    """Return the score of the graph with `edges`, or raise a `VerificationError` if `instance` does not allow it.

    >>> from cmsl.scores.stored import StoredScore
    >>> verify(Instance(("a", "b"), StoredScore(2, 2, [0, -1, -1, 1.5])), [("a", "b")])
    1.5
    """
    if instance.incomplete_dataset and not instance.observed_dataset:
        hint = format_missing_value_hint()
        if not uses_flag_syntax():
            hint += ", or verify on result.instance or result.instance_for(data)"
        raise InputError(f"the table has missing values, so a graph has a score only on a completion; {hint}")
    graph = _build_graph(instance, edges)
    for first, second in instance.required:
        if second not in graph[first]:
            raise VerificationError(f"the required edge between {first!r} and {second!r} is missing")
    for first, second in instance.forbidden:
        if second in graph[first]:
            raise VerificationError(f"the edge between {first!r} and {second!r} is forbidden")

    indices = {name: v for v, name in enumerate(instance.names)}
    multiplicity = Counter[tuple[int, ...]]()
    edge_count = 0
    weights = [weight for (first, second), weight in instance.edge_weights.items() if second in graph[first]]
    for name, neighbours in _eliminate_vertices({name: set(neighbours) for name, neighbours in graph.items()}):
        if len(neighbours) >= instance.clique_limit:
            clique = sorted({name, *neighbours}, key=indices.__getitem__)
            raise VerificationError(f"the clique {clique} exceeds the size limit of {instance.clique_limit}")
        edge_count += len(neighbours)
        for subset, sign in (({name, *neighbours}, 1), (neighbours, -1)):
            multiplicity[tuple(sorted(indices[member] for member in subset))] += sign
    if instance.needs_strong_decomposability:
        _check_strong_decomposability(graph, {instance.names[v] for v in instance.score.discrete})
    terms = [count * instance.score.score_set(members) for members, count in multiplicity.items() if count]
    return math.fsum([*terms, *weights, -instance.edge_penalty * edge_count])


def create_caching_verifier(instance: Instance) -> Callable[[Iterable[Sequence[str]]], float]:
    """Return `verify` for `instance`, with each set scored once. It suits graphs that share most cliques."""
    score = copy(instance.score)
    score.score_set = cache(instance.score.score_set)  # type: ignore[method-assign]
    return partial(verify, replace(instance, score=score))


def _build_graph(instance: Instance, edges: Iterable[Sequence[str]]) -> Graph:
    graph: Graph = {name: set() for name in instance.names}
    for edge in edges:
        if isinstance(edge, str) or len(edge) != 2 or edge[0] == edge[1]:
            raise VerificationError(f"the edge {edge!r} does not join two different variables")
        for name in edge:
            if name not in graph:
                raise VerificationError(f"the edge {list(edge)} names {name!r}, which is not a variable")
        graph[edge[0]].add(edge[1])
        graph[edge[1]].add(edge[0])
    return graph


def _eliminate_vertices(graph: Graph) -> list[tuple[str, set[str]]]:
    """Remove vertices whose neighbours are complete. That empties exactly the chordal graphs."""
    removed = []
    queue = deque(graph)
    while queue:
        name = queue.popleft()
        if name in graph and all(b in graph[a] for a, b in combinations(graph[name], 2)):
            neighbours = graph.pop(name)
            for neighbour in neighbours:
                graph[neighbour].remove(name)
            queue.extend(sorted(neighbours))
            removed.append((name, neighbours))
    if graph:
        cycle = " - ".join(map(repr, _find_chordless_cycle(graph)))
        raise VerificationError(f"the graph is not chordal: the cycle {cycle} has no chord")
    return removed


def _find_chordless_cycle(graph: Graph) -> list[str]:
    """Join two non-adjacent neighbours of some vertex by a shortest path that avoids its other neighbours."""
    for centre, neighbours in graph.items():
        for start, end in combinations(sorted(neighbours), 2):
            if end not in graph[start] and (path := _find_shortest_path(graph, start, end, neighbours | {centre})):
                return [centre, *path, centre]
    raise AssertionError("a graph with no simplicial vertex has a chordless cycle")


def _check_strong_decomposability(graph: Graph, categorical: set[str]) -> None:
    """Require the categorical neighbours of each connected set of continuous variables to be pairwise adjacent."""
    visited = set(categorical)
    for name in graph:
        component, boundary = [] if name in visited else [name], set()
        visited.add(name)
        for member in component:  # breadth-first: the list grows during the loop
            boundary |= graph[member] & categorical
            component += graph[member] - visited
            visited |= graph[member]
        for start, end in combinations(sorted(boundary), 2):
            if end not in graph[start]:
                path = " - ".join(map(repr, _find_shortest_path(graph, start, end, categorical)))
                raise VerificationError(
                    f"the graph is not strongly decomposable: the path {path} joins two categorical "
                    "variables through continuous ones, and they are not adjacent"
                )


def _find_shortest_path(graph: Graph, start: str, end: str, blocked: set[str]) -> list[str]:
    """Return a shortest path from `start` to `end` with no inner vertex in `blocked`, or [] if there is none."""
    paths, queue = {start: [start]}, deque([start])
    while queue:
        vertex = queue.popleft()
        if end in graph[vertex]:
            return [*paths[vertex], end]
        for neighbour in sorted(graph[vertex] - blocked - paths.keys()):
            paths[neighbour] = [*paths[vertex], neighbour]
            queue.append(neighbour)
    return []
