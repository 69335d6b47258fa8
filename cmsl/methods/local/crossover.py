"""Partition crossover: apply to a graph those connected components of its difference from another that improve it.

Only the complete sets that contain a changed edge differ between two graphs, and they lie among its endpoints and
their common neighbours. So the subgraph on those vertices determines a component's gain, and only an improving
component needs the chordality test of the full graph.
"""

import numpy as np

from cmsl.methods.local.edges import record_work
from cmsl.methods.local.state import (
    BUCKETS,
    COMMON,
    CURRENT,
    MIN_GAIN,
    PREDECESSOR,
    SECOND_QUEUE,
    SUBGRAPH,
    UNVISITED,
    WalkerState,
    evaluate_requests,
    fill_words,
    find_next_bit,
    flip_bit,
    has_bit,
    hash_common_set,
    lookup_value,
    set_bit,
    trim_cache,
)
from cmsl.runtime.jit import kernel, subroutine
from cmsl.runtime.jit.bits import find_lowest_bit
from cmsl.scores.score_requests import REQUEST_COUNT
from cmsl.structures.sets import PAD


@subroutine
def _sum_choice_gains(state: WalkerState) -> float:
    """Score `SUBGRAPH` by maximum cardinality search. Bucket i has the vertices with i visited neighbours."""
    graph, unvisited, parents = state.graph, state.bitsets[UNVISITED], state.bitsets[COMMON]
    buckets, bucket_of, last_parent = state.bitsets[BUCKETS:], state.vertices[SECOND_QUEUE], state.vertices[PREDECESSOR]
    for bucket in range(len(buckets)):
        fill_words(buckets[bucket], 0)
    for word in range(len(unvisited)):
        unvisited[word] = buckets[0, word] = state.bitsets[SUBGRAPH, word]
    total, top = 0.0, 0
    while top >= 0:
        v = find_next_bit(buckets[top], 0)
        if v < 0:
            top -= 1
            continue
        flip_bit(buckets[top], v)
        flip_bit(unvisited, v)
        missing, last = 0, last_parent[v] if top else v
        for word in range(len(unvisited)):
            parents[word] = graph[v, word] & state.bitsets[SUBGRAPH, word] & ~unvisited[word]
            missing |= parents[word] & ~graph[last, word] & ~((word == last >> 6) << (last & 63))
        if missing or top >= state.requested_sets.shape[1]:
            return -np.inf
        key = hash_common_set(state)[0]
        total -= lookup_value(state, key, PAD, PAD) - lookup_value(state, key, v, PAD)
        w = find_next_bit(graph[v], 0)
        while w >= 0:
            if has_bit(unvisited, w):
                bucket_of[w] = 0 if has_bit(buckets[0], w) else bucket_of[w]
                flip_bit(buckets[bucket_of[w]], w)
                bucket_of[w], last_parent[w] = bucket_of[w] + 1, v
                flip_bit(buckets[bucket_of[w]], w)
            w = find_next_bit(graph[v], w + 1)
        record_work(state, 8 + top)
        top += 1
    return total


@subroutine
def _compute_subgraph_value(state: WalkerState) -> float:
    """Return the value of the subgraph induced by `SUBGRAPH`, or -inf if it is not chordal or is infeasible."""
    trim_cache(state)
    value = _sum_choice_gains(state)
    if state.counters[REQUEST_COUNT]:
        evaluate_requests(state)
        value = _sum_choice_gains(state)
    return value if np.isfinite(value) else -np.inf


@subroutine
def compute_graph_value(state: WalkerState) -> float:
    fill_words(state.bitsets[SUBGRAPH], 0)
    for v in range(len(state.graph)):
        set_bit(state.bitsets[SUBGRAPH], v)
    return _compute_subgraph_value(state)


@kernel
def flip_edges(graph: np.ndarray, edges: np.ndarray) -> None:
    for index in range(len(edges)):
        flip_bit(graph[edges[index, 0]], edges[index, 1])
        flip_bit(graph[edges[index, 1]], edges[index, 0])


@subroutine
def try_flip_edges(state: WalkerState, edges: np.ndarray, min_gain: float) -> bool:
    """Flip `edges` if the graph stays feasible and gains more than `min_gain`, and return whether it did."""
    graph, subgraph = state.graph, state.bitsets[SUBGRAPH]
    fill_words(subgraph, 0)
    for _ in range(2):
        for index in range(len(edges)):
            u, w = edges[index, 0], edges[index, 1]
            set_bit(subgraph, u)
            set_bit(subgraph, w)
            for word in range(len(subgraph)):
                subgraph[word] |= graph[u, word] & graph[w, word]
        flip_edges(graph, edges)
    old_value = _compute_subgraph_value(state)
    flip_edges(graph, edges)
    value = compute_graph_value(state) if _compute_subgraph_value(state) > old_value + min_gain else -np.inf
    if value > -np.inf:
        state.values[CURRENT] = value
        return True
    flip_edges(graph, edges)
    return False


@subroutine
def _find_root(parents: np.ndarray, v: int) -> int:
    while parents[v] != v:
        parents[v] = parents[parents[v]]
        v = parents[v]
    return v


@kernel
def list_edges(graph: np.ndarray) -> np.ndarray:
    """Return the edges of the adjacency bitsets `graph`, one (u, w) in each row."""
    endpoints = [0][:0]  # Numba infers the element type from the item
    for u in range(len(graph)):
        for word in range(u >> 6, graph.shape[1]):
            bits = graph[u, word] & (-1 << (u & 63) if word == u >> 6 else -1)
            while bits:
                endpoints.extend((u, 64 * word + find_lowest_bit(bits)))
                bits &= bits - 1
    edges = np.empty((len(endpoints) // 2, 2), np.int64)
    for index in range(len(endpoints)):
        edges[index >> 1, index & 1] = endpoints[index]
    return edges


@kernel
def apply_components(state_fields: tuple, changes: np.ndarray) -> None:
    """Flip each connected component of `changes` that improves the graph, then the remainder if it does jointly."""
    state = WalkerState(*state_fields)
    parents = np.arange(len(state.graph))  # a union-find forest
    first_edge, next_edge = np.full(len(state.graph), -1), np.empty(len(changes), np.int64)
    for index in range(len(changes)):
        parents[_find_root(parents, changes[index, 0])] = _find_root(parents, changes[index, 1])
    for index in range(len(changes)):
        root = _find_root(parents, changes[index, 0])
        first_edge[root], next_edge[index] = index, first_edge[root]
    rejected, count, rejected_components = np.empty_like(changes), 0, 0
    for index in first_edge:
        start = count
        while index >= 0:
            rejected[count, 0], rejected[count, 1] = changes[index, 0], changes[index, 1]
            count, index = count + 1, next_edge[index]
        if count > start and try_flip_edges(state, rejected[start:count], state.values[MIN_GAIN]):
            count = start
        rejected_components += count > start
    if count and (rejected_components > 1 or count < len(changes)):
        try_flip_edges(state, rejected[:count], state.values[MIN_GAIN])
