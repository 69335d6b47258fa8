"""A chordal graph on named variables, with its junction tree."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cmsl.errors import InputError
from cmsl.structures.graphs import find_perfect_ordering, get_clique_edges

Names = tuple[str, ...]


@dataclass(frozen=True)
class Solution:
    """`cliques[i]` is a child of the earlier clique `parents[i]`, and `separators[i]` is their intersection.

    The first clique of each connected component has the parent None and an empty separator.
    """

    variables: Names
    edges: tuple[tuple[str, str], ...]
    cliques: tuple[Names, ...]
    separators: tuple[Names, ...]
    parents: tuple[int | None, ...]

    @classmethod
    def from_edges(cls, variables: Sequence[str], edges: Iterable[Sequence[str]]) -> Solution:
        """Build the junction tree of a chordal graph (Blair and Peyton, 1993)."""
        indices = {name: v for v, name in enumerate(variables)}
        pairs = get_clique_edges([indices[name] for name in edge] for edge in edges)
        cliques: list[frozenset[int]] = []
        separators: list[frozenset[int]] = []
        parents: list[int | None] = []
        clique_indices: dict[int, int] = {}
        for v, earlier_neighbours in find_perfect_ordering(len(variables), pairs):
            if cliques and earlier_neighbours == cliques[-1]:
                cliques[-1] |= {v}
            else:
                cliques.append(earlier_neighbours | {v})
                separators.append(earlier_neighbours)
                parents.append(max((clique_indices[u] for u in earlier_neighbours), default=None))
            clique_indices[v] = len(cliques) - 1

        def to_names(subsets: list[frozenset[int]]) -> tuple[Names, ...]:
            return tuple(tuple(variables[v] for v in sorted(group)) for group in subsets)

        named_edges = tuple((variables[u], variables[v]) for u, v in pairs)
        return cls(tuple(variables), named_edges, to_names(cliques), to_names(separators), tuple(parents))

    def separates(self, first: Iterable[str], second: Iterable[str], given: Iterable[str]) -> bool:
        """Return whether every path from `first` to `second` contains a variable of `given`."""
        sources, targets, separator = set(first), set(second), set(given)
        names = sources | targets | separator
        for name in sorted(names.difference(self.variables)):
            raise InputError(f"the graph has no variable {name!r}")
        if not (sources and targets) or len(sources) + len(targets) + len(separator) > len(names):
            raise InputError("first and second must be non-empty, and no two of first, second and given may overlap")
        neighbours: dict[str, set[str]] = {name: set() for name in self.variables}
        for u, v in self.edges:
            neighbours[u].add(v)
            neighbours[v].add(u)
        queue, visited = list(sources), sources | separator
        for name in queue:  # breadth-first: the list grows during the loop
            queue += neighbours[name] - visited
            visited |= neighbours[name]
        return visited.isdisjoint(targets)

    @property
    def junction_tree(self) -> list[tuple[int, int]]:
        """(parent, child) indices into `cliques`. They form a forest if the graph is disconnected."""
        return [(parent, child) for child, parent in enumerate(self.parents) if parent is not None]
