"""Perturbations: compound moves of forced single-edge toggles, which take a graph out of a local optimum.

Besides adding or removing edge (u, w), a move can detach u and reattach it to w or to one of w's cliques. It can copy
all of w's neighbours to u, or replace w by u. It can copy or move one *branch*: a connected component of those
neighbours. Or it extends a complete set at u by the best vertex, which finds dependencies that are only conditional.
"""

import numpy as np

from cmsl.methods.local.climbing import lock_pair, sample_partner
from cmsl.methods.local.edges import can_toggle, record_work, try_toggle, visit_neighbours
from cmsl.methods.local.state import (
    COMMON,
    HALTED,
    PREDECESSOR,
    QUEUE,
    SELECTED,
    UNVISITED,
    WalkerState,
    evaluate_requests,
    fill_words,
    find_next_bit,
    flip_bit,
    has_bit,
    hash_common_set,
    lookup_value,
    trim_cache,
)
from cmsl.runtime.jit import subroutine
from cmsl.runtime.jit.bits import bit_count
from cmsl.structures.sets import PAD

_MAX_REPAIRS = 12  # in one forced addition
_MAX_ATTEMPTS = 100  # to find a removable edge
_CANDIDATE_COUNT = 32  # of vertices that may extend a clique
_ADD, _REMOVE, _REATTACH, _JOIN_CLIQUE, _COPY, _REPLACE, _MOVE_BRANCH, _COPY_BRANCH, _EXTEND = range(9)
# Each move's multiplicity is roughly proportional to its success rate.
_MOVES = (_ADD, _REATTACH, _JOIN_CLIQUE, _REPLACE, *(_COPY, _MOVE_BRANCH, _COPY_BRANCH, _EXTEND) * 2, *(_REMOVE,) * 6)


@subroutine
def _sample_member(words: np.ndarray) -> int:
    """Return a uniformly random member of `words`, or -1 if it is empty."""
    size = 0
    for word in words:
        size += bit_count(word)
    v = find_next_bit(words, 0)
    for _ in range(np.random.randint(max(size, 1))):
        v = find_next_bit(words, v + 1)
    return v


@subroutine
def _sample_endpoint(state: WalkerState, u: int, words: np.ndarray) -> int:
    """Return a random member of `words` whose edge to `u` is not required, or -1."""
    endpoints = state.bitsets[UNVISITED]
    for word in range(len(endpoints)):
        endpoints[word] = words[word] & ~state.required[u, word]
    return _sample_member(endpoints)


@subroutine
def _force_removal(state: WalkerState, u: int, w: int) -> None:
    """Remove edge (u, w), after removing the other edges of `u` that prevent it."""
    while has_bit(state.graph[u], w) and not (has_bit(state.required[u], w) or state.counters[HALTED]):
        endpoint, attempts = w, 0
        while not can_toggle(state, u, endpoint):
            endpoint, attempts = _sample_endpoint(state, u, state.bitsets[COMMON]), attempts + 1
            if endpoint < 0 or attempts > _MAX_ATTEMPTS:  # all removable edges of u may be required
                return
        if not try_toggle(state, u, endpoint):  # a set became infeasible after this clique's value was cached
            return


@subroutine
def _force_addition(state: WalkerState, u: int, w: int, chord_probability: float) -> None:
    """Add edge (u, w). A chordless cycle gets a chord or is cut, and a clique at the size limit loses a member."""
    endpoint = w
    for _ in range(_MAX_REPAIRS):
        if has_bit(state.graph[u], w):
            return
        if can_toggle(state, u, endpoint):
            if not try_toggle(state, u, endpoint):
                evicted = _sample_member(state.bitsets[COMMON])
                if evicted < 0:
                    return
                _force_removal(state, u if np.random.random() < 0.5 else endpoint, evicted)
            endpoint = w
            continue
        predecessor = state.vertices[PREDECESSOR]
        cut = v = endpoint
        cuttable_count = int(not has_bit(state.required[v], predecessor[v]))
        while predecessor[v] != u:
            endpoint, v = v, predecessor[v]
            if not has_bit(state.required[v], predecessor[v]):
                cuttable_count += 1
                cut = v if np.random.randint(cuttable_count) == 0 else cut
        if np.random.random() >= chord_probability:  # otherwise the chord goes to `endpoint`, at distance two
            _force_removal(state, cut, predecessor[cut])
            endpoint = w


@subroutine
def _select_branch(state: WalkerState, u: int, w: int) -> None:
    """Store in `SELECTED` a random connected component of the neighbours of `w` that are not adjacent to `u`."""
    selected, unvisited, queue = state.bitsets[SELECTED], state.bitsets[UNVISITED], state.vertices[QUEUE]
    for word in range(len(selected)):
        unvisited[word] = state.graph[w, word] & ~state.graph[u, word] & ~((word == u >> 6) << (u & 63))
        selected[word] = unvisited[word]
    queue[0], head, tail = _sample_member(unvisited), 0, 1
    if queue[0] >= 0:
        flip_bit(unvisited, queue[0])
        while head < tail:
            head, tail = head + 1, visit_neighbours(state, queue, head, tail)
    for word in range(len(selected)):
        selected[word] ^= unvisited[word]


@subroutine
def _disconnect_vertex(state: WalkerState, u: int, selected: np.ndarray) -> None:
    """Remove the edges from `u` to `selected`, and as few others as possible."""
    for is_forced in range(2):
        changed = True
        while changed:
            changed, v = False, find_next_bit(selected, 0)
            while v >= 0:
                if has_bit(state.graph[u], v):
                    if is_forced:
                        _force_removal(state, u, v)
                    elif can_toggle(state, u, v):
                        changed |= try_toggle(state, u, v)
                v = find_next_bit(selected, v + 1)


@subroutine
def _connect_vertex(state: WalkerState, u: int, selected: np.ndarray, clique_only: bool) -> None:
    """Add edges from `u` to `selected`, or to a clique within it, in descending order of common neighbours."""
    graph = state.graph
    while find_next_bit(selected, 0) >= 0:
        nearest, max_overlap, v = -1, -1.0, find_next_bit(selected, 0)
        while v >= 0:
            overlap = np.random.random()
            for word in range(len(selected)):
                overlap += bit_count(graph[u, word] & graph[v, word])
            if overlap > max_overlap:
                nearest, max_overlap = v, overlap
            v = find_next_bit(selected, v + 1)
        flip_bit(selected, nearest)
        if nearest != u:
            _force_addition(state, u, nearest, 1.0)
            for word in range(len(selected) if clique_only else 0):
                selected[word] &= graph[nearest, word]


@subroutine
def _add_vertex_to_clique(state: WalkerState, u: int) -> None:
    graph, parents, selected = state.graph, state.bitsets[COMMON], state.bitsets[SELECTED]
    fill_words(parents, 0)
    fill_words(selected, -1)
    v, capacity = u, state.requested_sets.shape[1] - 1
    while v >= 0 and capacity:
        flip_bit(parents, v)
        for word in range(len(selected)):
            selected[word] &= graph[v, word]
        v, capacity = _sample_member(selected), capacity - 1
    key, first = hash_common_set(state)[0], np.random.randint(len(graph))
    trim_cache(state)
    for _ in range(2):  # the first pass requests the values
        evaluate_requests(state)
        best_vertex, best_value = -1, -np.inf
        for offset in range(min(_CANDIDATE_COUNT, len(graph))):
            v, missing = (first + offset) % len(graph), 0
            for word in range(len(selected)):
                missing |= parents[word] & ~graph[v, word]
            value = lookup_value(state, key, v, PAD) if missing and not has_bit(parents, v) else -np.inf
            if value > best_value:
                best_vertex, best_value = v, value
    record_work(state, 2 * _CANDIDATE_COUNT)
    for word in range(len(selected)):
        selected[word] = parents[word] & ~graph[best_vertex, word] if best_vertex >= 0 else 0
    _connect_vertex(state, best_vertex, selected, False)


@subroutine
def perturb_graph(state: WalkerState, partners: np.ndarray, u: int) -> None:
    """Apply one random compound move at vertex `u`."""
    graph, selected = state.graph, state.bitsets[SELECTED]
    move, w = _MOVES[np.random.randint(len(_MOVES))], _sample_endpoint(state, u, graph[u])
    if move == _EXTEND:
        _add_vertex_to_clique(state, u)
        return
    if w < 0 or move in (_ADD, _REATTACH, _JOIN_CLIQUE) or (move != _REMOVE and np.random.random() < 0.25):
        w = sample_partner(partners, u)
    if move in (_MOVE_BRANCH, _COPY_BRANCH):
        if np.random.random() < 0.5:
            u, w = w, u
        _select_branch(state, u, w)
        if move == _MOVE_BRANCH:
            _disconnect_vertex(state, w, selected)
        _connect_vertex(state, u, selected, False)
        return
    if move in (_REATTACH, _JOIN_CLIQUE):
        _disconnect_vertex(state, u, graph[u])
    if move == _REMOVE:
        _force_removal(state, u, w)
    else:
        _force_addition(state, u, w, np.random.random())
    if move in (_JOIN_CLIQUE, _COPY, _REPLACE):
        for word in range(len(selected)):
            selected[word] = graph[w, word] & ~graph[u, word]
        _connect_vertex(state, u, selected, move == _JOIN_CLIQUE)
    if move == _REPLACE:
        _disconnect_vertex(state, w, graph[w])
    else:
        lock_pair(state, u, w)
