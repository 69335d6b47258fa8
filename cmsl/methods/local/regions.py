"""Large neighbourhood search: replace a region of a chordal graph by its optimal replacement.

Let R be a prefix of a perfect ordering. The graph's value is that of its subgraph on R plus the gains of the other
vertices' parent set choices, which are unchanged by any chordal graph on R that keeps those parent sets complete.
The dynamic program finds the best such graph. Vertices that are adjacent to all of R can stay so: they form a
*core* that is added to every set, which lets a region lie within cliques of any size.
"""

from collections.abc import Callable
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from cmsl.methods.dp import DynamicProgram, build_padded_order
from cmsl.search.objective import Objective
from cmsl.structures import sets
from cmsl.structures.graphs import Edge, find_perfect_ordering, unpack_mask


class Region(NamedTuple):
    """A subproblem on the `free` vertices. `edges` and `required` are pairs of indices into `free`."""

    free: tuple[int, ...]
    core: tuple[int, ...]
    edges: frozenset[Edge]
    required: frozenset[Edge]

    @classmethod
    def sample_around(cls, graph: np.ndarray, centre: int, size: int, rng: np.random.Generator) -> Region:
        """Return a random region of `graph` around `centre`, with up to `size` vertices besides its core."""

        @cache
        def get_neighbours(v: int) -> int:
            return int.from_bytes(graph[v].tobytes(), "little")

        inside = core = 1 << centre
        parents = dict.fromkeys(unpack_mask(get_neighbours(centre)), inside)
        while parents:
            v = _choose_next_vertex(parents, rng)
            smaller_core = core & get_neighbours(v) | (parents[v] == inside) << v
            if inside.bit_count() + 1 - smaller_core.bit_count() > size:
                break
            del parents[v]
            inside, core = inside | 1 << v, smaller_core
            for u in unpack_mask(get_neighbours(v) & ~inside):
                parents[u] = parents.get(u, 0) | 1 << v
        core_vertices = unpack_mask(core)
        rng.shuffle(core_vertices)
        freed_count = size - (inside & ~core).bit_count()
        free = sorted([*unpack_mask(inside & ~core), *core_vertices[:freed_count]])

        def select_pairs(predicate: Callable[[int, int], object]) -> frozenset[Edge]:
            return frozenset((i, j) for (i, u), (j, w) in combinations(enumerate(free), 2) if predicate(u, w))

        required_neighbours = dict.fromkeys(free, 0)
        for parent_set in set(parents.values()):
            for u in free:
                required_neighbours[u] |= parent_set if parent_set >> u & 1 else 0
        return cls(
            tuple(free),
            tuple(sorted(core_vertices[freed_count:])),
            select_pairs(lambda u, w: get_neighbours(u) >> w & 1),
            select_pairs(lambda u, w: required_neighbours[u] >> w & 1),
        )

    def estimate_work(self, objective: Objective) -> int:
        """Estimate the deterministic nanoseconds of `find_best_changes`."""
        row_count = len(objective.score.data.weights) if objective.score.data else 0
        return 4_000_000 + 300 * row_count + (600 << len(self.free)) + 4 ** len(self.free) // 10

    def find_best_changes(self, objective: Objective, min_gain: float) -> np.ndarray:
        """Return the edges of the full graph to flip for the optimal region, if that gains more than `min_gain`."""
        size, max_size = len(self.free), objective.max_size - len(self.core)
        subproblem = objective.select_isolated([*self.free, *self.core])
        masks = np.arange(1 << size)
        if self.core:
            batch = sets.unrank_range(size, min(size, max_size), 0, sets.count_sets(size, max_size))
            core = np.arange(subproblem.n - 1, size - 1, -1, dtype=np.int32)
            feasible_values = subproblem.values(np.hstack([np.tile(core, (len(batch), 1)), batch]))
        else:
            feasible_values = subproblem.compute_table()
        values = np.full(len(masks), -np.inf)
        values[np.bitwise_count(masks) <= max_size] = feasible_values - feasible_values[0]
        for v in range(size):  # every graph has each singleton's value once, and the DP assumes that it is 0
            values -= values[1 << v] * (masks >> v & 1)
        # No graph gains as much as this reward, so the optimum has every required edge.
        reward = 4 * size * np.abs(values[values > -np.inf]).max() + 1
        for u, w in self.required:
            values += reward * (masks >> u & masks >> w & 1)
        choices = [(1 << v, sum(1 << u for u in parents)) for v, parents in find_perfect_ordering(size, self.edges)]
        old_value = sum(values[parents | bit] - values[parents] for bit, parents in choices)
        degrees = np.bincount(np.array(list(self.edges), int).ravel(), minlength=size)
        program = DynamicProgram(values, build_padded_order(degrees), subproblem.budget, subproblem.progress)
        best_edges = program.trace_edges() if program.optimum > old_value + min_gain + 1e-12 * reward else self.edges
        return np.array(self.free)[np.array(sorted(self.edges ^ set(best_edges)), int).reshape(-1, 2)]


def _choose_next_vertex(parents: dict[int, int], rng: np.random.Generator) -> int:
    """Return a random vertex whose set in `parents` is maximal by inclusion, which yields a perfect ordering."""
    candidates = list(parents)
    rng.shuffle(candidates)
    best = candidates[0]
    for v in candidates:
        if parents[v] & parents[best] == parents[best] != parents[v]:
            best = v
    return best
