"""Enumerate the best graphs of a small family, by branch and bound on the LP's dual values.

Vertices are ordered as maximum cardinality search would visit them, and a vertex's edges to the unordered ones are
decided when it is ordered. So every graph is visited once, and the ordered set X is a prefix of a perfect ordering.

From a root in X, an ordering can traverse X and then give each other vertex all of its neighbours in X as parents.
From a root outside X, it enters X through a complete set C, whose members choose their parents outside, and then
traverses the remainder of X. In both cases X contributes its own value, and each remaining vertex at most the gain
of the best arc that the decisions allow. The sum over the roots bounds every graph below a node, for any dual values.
"""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cmsl.methods.lattice.dual import build_root_mask
from cmsl.methods.lattice.iteration import LANES
from cmsl.methods.lattice.program import LatticeLP
from cmsl.runtime.budget import Budget
from cmsl.runtime.jit import inline, kernel, simd, subroutine
from cmsl.search.state import Search
from cmsl.structures.family import Family
from cmsl.structures.graphs import Edge

_UNDECIDED, _PRESENT, _ABSENT = range(3)
_ALLOWED, _CONSISTENT = _PARENTS, _IS_BOUNDARY = range(2)
_READS_PER_CALL = 2_000_000  # of dual values, between two checks of the deadline
_ITERATIONS = 300


class _Tree(NamedTuple):
    """A row of `trail` is (u, w, whether the other branch is pending). It decides an edge, or orders u if w = u."""

    members: np.ndarray
    sizes: np.ndarray
    without: np.ndarray
    values: np.ndarray
    y: np.ndarray
    roots: np.ndarray
    root_mask: np.ndarray
    required: np.ndarray
    edges: np.ndarray
    ranks: np.ndarray
    """Each vertex's index in the ordering, or n if it is unordered."""
    trail: np.ndarray
    depth: np.ndarray


class _Workspace(NamedTuple):
    maxima: np.ndarray
    """Each vertex's best gain under each root: of the `_ALLOWED` arcs, and of those `_CONSISTENT` with its edges."""
    counts: np.ndarray
    """Each vertex's number of earlier neighbours, and whether it is outside X or may have a neighbour there."""
    feasible: np.ndarray
    separators: np.ndarray
    """The feasible subsets of X whose members may all have a neighbour outside X."""
    entry_gains: np.ndarray


def enumerate_graphs(
    family: Family, dual_values: np.ndarray, roots: np.ndarray, required: list[Edge], cutoff: np.ndarray, budget: Budget
) -> Iterator[tuple[float, list[Edge]]]:
    """Yield each graph with the `required` edges and a value of at least `cutoff[0]`, which the caller may raise."""
    n, pairs = family.n, family.members[family.sizes == 2]
    edges, required_mask = np.full((n, n), _ABSENT, np.int8), np.zeros((n, n), bool)
    for u, w in pairs[:, :2].tolist():
        edges[u, w] = edges[w, u] = _UNDECIDED
    for u, w in required:
        required_mask[u, w] = required_mask[w, u] = True
    trail, depth = np.zeros((n + len(pairs), 3), np.int64), np.zeros(1, np.int64)
    root_mask = build_root_mask(n, roots)
    sets = family.members, family.sizes, family.subset_indices, family.values
    tree = _Tree(*sets, dual_values, roots, root_mask, required_mask, edges, np.full(n, n), trail, depth)
    max_nodes = 1 + _READS_PER_CALL // dual_values.size  # a node reads all dual values and polls no stop flag
    while depth[0] >= 0:
        budget.check()
        if (value := _find_next_graph(tree, cutoff[0], max_nodes)) > -np.inf:
            yield value, [(u, w) for u, w in np.argwhere(np.triu(edges == _PRESENT)).tolist()]
            _backtrack_tree(tree)


def list_best_graphs(lp: LatticeLP, search: Search, cutoff: float, count: int) -> dict[frozenset[Edge], float]:
    """Return up to `count` of the best graphs with a value of at least `cutoff`, mapped to their values."""
    lp.run_iterations(_ITERATIONS)
    search.progress.report("listing the best graphs")
    current_cutoff, heap = np.full(1, cutoff), list[tuple[float, list[Edge]]]()
    dual_values, required = lp.get_dual_values(), search.objective.required
    for graph in enumerate_graphs(lp.family, dual_values, lp.start.roots, required, current_cutoff, search.budget):
        (heapq.heappush if len(heap) < count else heapq.heappushpop)(heap, graph)
        if len(heap) == count:  # graphs that tie with the worst are no longer needed
            current_cutoff[0] = max(current_cutoff[0], heap[0][0] + search.slack)
    return {frozenset(edges): value for value, edges in heap}


@kernel
def _find_next_graph(tree: _Tree, cutoff: float, max_nodes: int) -> float:
    """Advance `tree` to the next graph and return its value, or -inf after `max_nodes` nodes without one."""
    n, edges = len(tree.ranks), tree.edges
    set_count, lanes = len(tree.members), len(tree.roots)
    flags, rows = np.empty(set_count, np.bool_), np.empty(set_count, np.int64)
    workspace = _Workspace(np.empty((2, n, lanes)), np.empty((2, n), np.int64), flags, rows, np.empty(lanes))
    for _ in range(max_nodes):
        if tree.depth[0] < 0:
            break
        (value, separator_count), parents = _scan_arcs(tree, workspace), workspace.counts[_PARENTS]
        bound = value + _bound_remaining_gain(tree, workspace, separator_count)
        if not bound >= cutoff or bound == -np.inf:
            _backtrack_tree(tree)
            continue
        last_vertex, next_vertex, ordered_count = tree.trail[tree.depth[0] - 1, 0], -1, 0
        for v in range(n):
            ordered_count += tree.ranks[v] < n
            if tree.ranks[v] == n and (next_vertex < 0 or parents[v] > parents[next_vertex]):
                next_vertex = v
        if next_vertex < 0:
            return value
        u, w = next_vertex, next_vertex
        for v in range(n if ordered_count else 0):
            if edges[last_vertex, v] == _UNDECIDED:
                u, w = last_vertex, v
        if u == w:
            tree.ranks[u] = ordered_count
        else:
            edges[u, w] = edges[w, u] = _PRESENT
        row = tree.trail[tree.depth[0]]
        row[0], row[1], row[2], tree.depth[0] = u, w, u != w and not tree.required[u, w], tree.depth[0] + 1
    return -np.inf


@kernel
def _backtrack_tree(tree: _Tree) -> None:
    """Move to the deepest pending branch, or set the depth to -1 if there is none."""
    for depth in range(tree.depth[0], 0, -1):
        u, w, has_alternative = tree.trail[depth - 1, 0], tree.trail[depth - 1, 1], tree.trail[depth - 1, 2]
        if u == w:
            tree.ranks[u] = len(tree.ranks)
        else:
            tree.edges[u, w] = tree.edges[w, u] = _ABSENT if has_alternative else _UNDECIDED
        if has_alternative:
            tree.depth[0], tree.trail[depth - 1, 2] = depth, 0
            return
    tree.depth[0] = -1


@subroutine
def _bound_remaining_gain(tree: _Tree, workspace: _Workspace, separator_count: int) -> float:
    """Return an upper bound on the gain of the unordered vertices."""
    allowed, consistent, entry_gains = workspace.maxima[_ALLOWED], workspace.maxima[_CONSISTENT], workspace.entry_gains
    ranks, n, lanes, total = tree.ranks, len(tree.ranks), len(tree.roots), 0.0
    for lane in range(0, lanes, LANES):
        entry_gain = simd.splat(0.0, LANES)
        for row in workspace.separators[:separator_count]:
            gain = simd.splat(0.0, LANES) - simd.load(tree.y, row * lanes + lane, LANES)
            for v in tree.members[row, : tree.sizes[row]]:
                gain = gain + simd.load(allowed, np.int64(v) * lanes + lane, LANES)
            entry_gain = simd.maximum(entry_gain, gain)
        simd.store(entry_gains, lane, entry_gain)
    for lane in range(lanes):
        best = consistent if ranks[tree.roots[lane]] < n else allowed
        total += 0.0 if ranks[tree.roots[lane]] < n else entry_gains[lane]
        for v in range(n):
            total += best[v, lane] if ranks[v] == n else 0.0
    return total


@inline
def _compute_arc_gain(tree: _Tree, row: int, column: int, lane: int) -> simd.Vector:
    """Return the gain of the arc that adds member `column` of set `row`; -inf if it gives a root parents."""
    v, lower, lanes = np.int64(tree.members[row, column]), np.int64(tree.without[row, column]), len(tree.roots)
    gain = simd.load(tree.y, row * lanes + lane, LANES) - simd.load(tree.y, lower * lanes + lane, LANES)
    return gain + simd.load(tree.root_mask, v * lanes + lane, LANES) if lower else gain


@subroutine
def _scan_arcs(tree: _Tree, workspace: _Workspace) -> tuple[float, int]:
    """Fill `workspace`. Return the value of the subgraph on X, or -inf if infeasible, and the separator count."""
    (parents, is_boundary), feasible = (workspace.counts[_PARENTS], workspace.counts[_IS_BOUNDARY]), workspace.feasible
    members, ranks, edges, n, lanes = tree.members, tree.ranks, tree.edges, len(tree.ranks), len(tree.roots)
    allowed, consistent = workspace.maxima[_ALLOWED], workspace.maxima[_CONSISTENT]
    for v in range(n):
        earlier = later = 0
        for u in range(n):
            earlier += (edges[v, u] == _PRESENT) & (ranks[u] < ranks[v])
            later |= (edges[v, u] != _ABSENT) & (ranks[u] == n)
        parents[v], is_boundary[v] = earlier, later | (ranks[v] == n)
        for lane in range(lanes):
            allowed[v, lane] = consistent[v, lane] = -np.inf
    total, scored_count, count, feasible[0] = 0.0, 0, 0, True
    for row in range(1, len(members)):
        size, first = tree.sizes[row], np.uint32(members[row, 0])
        feasible[row] = is_separator = size == 1 or (
            feasible[np.uint32(tree.without[row, 0])]
            & feasible[np.uint32(tree.without[row, 1])]
            & (edges[first, np.uint32(members[row, 1])] != _ABSENT)
        )
        for column in range(size if feasible[row] else 0):
            v, earlier = members[row, column], 0
            for u in members[row, :size]:
                earlier += (edges[v, u] == _PRESENT) & (ranks[u] < ranks[v])
            is_separator &= (ranks[v] < n) & (is_boundary[v] != 0)
            if ranks[v] < n and earlier == parents[v] == size - 1:
                total = total + tree.values[row] - tree.values[tree.without[row, column]]
                scored_count += 1
            for lane in range(0, lanes if is_boundary[v] else 0, LANES):
                offset, gain = np.int64(v) * lanes + lane, _compute_arc_gain(tree, row, column, lane)
                simd.store(allowed, offset, simd.maximum(simd.load(allowed, offset, LANES), gain))
                if earlier == parents[v]:
                    simd.store(consistent, offset, simd.maximum(simd.load(consistent, offset, LANES), gain))
        workspace.separators[count], count = row, count + is_separator
    for v in range(n):
        scored_count += ranks[v] == n
    return total if scored_count == n else -np.inf, count
