"""Single-edge toggles that keep a graph chordal.

Let S be the common neighbours of u and w. The edge can be removed exactly when S is complete, and added
exactly when S separates u from w (Giudici and Green, 1999). The edge's gain is
value(S + u + w) − value(S + u) − value(S + w) + value(S).
"""

import numpy as np

from cmsl.methods.local.state import (
    COMMON,
    COMPONENT,
    COMPONENT_COUNT,
    CURRENT,
    DIRTY,
    LAST_LABEL,
    LOG_LENGTH,
    MIN_GAIN,
    PREDECESSOR,
    QUEUE,
    RECHECK,
    SECOND_QUEUE,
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
from cmsl.runtime.jit import inline, subroutine
from cmsl.runtime.jit.bits import find_lowest_bit
from cmsl.scores.score_requests import REQUEST_COUNT, WORK
from cmsl.structures.sets import PAD

_RELATIVE_ERROR = 1e-14


@inline
def record_work(state: WalkerState, row_count: int) -> None:
    """Add the cost of reading `row_count` adjacency rows to the work counter."""
    state.counters[WORK] += row_count * (10 + state.graph.shape[1])


@inline
def compute_edge_gain(state: WalkerState, key: int, u: int, w: int) -> float:
    """Return the gain of edge (u, w), or NaN on a cache miss. `COMMON` must be S, and `key` its hash."""
    neither, only_w = lookup_value(state, key, PAD, PAD), lookup_value(state, key, w, PAD)
    both, only_u = lookup_value(state, key, u, w), lookup_value(state, key, u, PAD)
    state.counters[WORK] += 50
    gain = (both - only_u) + (neither - only_w)
    # Rounding errors must not make the hill climb cycle.
    return 0.0 if abs(gain) < _RELATIVE_ERROR * (abs(only_u) + abs(only_w) + abs(neither)) else gain


@inline
def is_common_complete(state: WalkerState, u: int, w: int) -> bool:
    """Store the common neighbours of `u` and `w` in `COMMON`, and return whether they are complete."""
    graph, common = state.graph, state.bitsets[COMMON]
    for word in range(len(common)):
        common[word] = graph[u, word] & graph[w, word]
    v, row_count = find_next_bit(common, 0), 2
    while v >= 0:
        missing = 0
        for word in range(len(common)):
            missing |= common[word] & ~graph[v, word] ^ (word == v >> 6) << (v & 63)
        if missing:
            break
        v, row_count = find_next_bit(common, v + 1), row_count + 1
    record_work(state, row_count)
    return v < 0


@inline
def visit_neighbours(state: WalkerState, queue: np.ndarray, head: int, tail: int) -> int:
    """Enqueue the `UNVISITED` neighbours of `queue[head]`, mark them visited, and return the new tail."""
    v = queue[head]
    for word in range(state.graph.shape[1]):
        bits = state.graph[v, word] & state.bitsets[UNVISITED, word]
        state.bitsets[UNVISITED, word] ^= bits
        while bits:
            queue[tail] = 64 * word + find_lowest_bit(bits)
            state.vertices[PREDECESSOR, queue[tail]], tail, bits = v, tail + 1, bits & (bits - 1)
    record_work(state, 1)
    return tail


@subroutine
def can_toggle(state: WalkerState, u: int, w: int) -> bool:
    """Return whether toggling edge (u, w) keeps the graph chordal.

    If an addition does not, `PREDECESSOR` contains a path from `w` to `u` that avoids S.
    """
    graph, queue = state.graph, state.vertices[QUEUE]
    common, unvisited = state.bitsets[COMMON], state.bitsets[UNVISITED]
    is_complete = is_common_complete(state, u, w)
    if has_bit(graph[u], w) or state.vertices[COMPONENT, u] != state.vertices[COMPONENT, w]:
        return is_complete
    # A chordless path that avoids S closes a cycle with each member of S, so all of S is adjacent to it.
    fill_words(unvisited, -1)
    v = find_next_bit(common, 0)
    while v >= 0:
        for word in range(len(common)):
            unvisited[word] &= graph[v, word]
        v = find_next_bit(common, v + 1)
    flip_bit(unvisited, u)
    queue[0], head, tail = u, 0, 1
    while head < tail and has_bit(unvisited, w):
        head, tail = head + 1, visit_neighbours(state, queue, head, tail)
    return has_bit(unvisited, w)


@subroutine
def compute_toggle_gain(state: WalkerState, u: int, w: int) -> float:
    """Return the gain of a toggle that `can_toggle` allows, and store S in `COMMON`."""
    for word in range(state.graph.shape[1]):
        state.bitsets[COMMON, word] = state.graph[u, word] & state.graph[w, word]
    key, size = hash_common_set(state)
    if size + 2 > state.requested_sets.shape[1]:
        return -np.inf
    trim_cache(state)
    gain = compute_edge_gain(state, key, u, w)
    if state.counters[REQUEST_COUNT]:
        evaluate_requests(state)
        gain = compute_edge_gain(state, key, u, w)
    return -gain if has_bit(state.graph[u], w) else gain


@subroutine
def try_toggle(state: WalkerState, u: int, w: int) -> bool:
    """Apply and log a toggle that `can_toggle` allows, at any loss, unless the result is infeasible."""
    if has_bit(state.graph[u], w) and has_bit(state.required[u], w):
        return False
    gain = compute_toggle_gain(state, u, w)
    # An addition with a huge loss would destroy the precision of the running value.
    is_imprecise = gain * _RELATIVE_ERROR < -state.values[MIN_GAIN] and not has_bit(state.graph[u], w)
    if is_imprecise or not np.isfinite(gain):
        return False
    for word in range(0 if has_bit(state.graph[u], w) else state.bitsets.shape[1]):
        state.bitsets[RECHECK, word] |= state.bitsets[COMMON, word]  # their edges may now be removable
    set_bit(state.bitsets[DIRTY], u)
    set_bit(state.bitsets[DIRTY], w)
    apply_toggle(state, u, w)
    state.values[CURRENT] += gain
    state.log[state.counters[LOG_LENGTH] % len(state.log)] = len(state.graph) * u + w
    state.counters[LOG_LENGTH] += 1
    return True


@subroutine
def undo_toggles(state: WalkerState, value: float) -> None:
    """Revert the logged toggles and restore the graph's `value`, unless the log has overflowed."""
    if state.counters[LOG_LENGTH] <= len(state.log):
        for index in range(state.counters[LOG_LENGTH] - 1, -1, -1):
            apply_toggle(state, state.log[index] // len(state.graph), state.log[index] % len(state.graph))
        state.values[CURRENT] = value
    state.counters[LOG_LENGTH] = 0


@subroutine
def apply_toggle(state: WalkerState, u: int, w: int) -> None:
    """Toggle edge (u, w), which must keep the graph chordal, and update the component labels."""
    graph, common_bits, is_addition = state.graph, 0, not has_bit(state.graph[u], w)
    for word in range(graph.shape[1]):
        common_bits |= graph[u, word] & graph[w, word]
    if is_addition and not common_bits:
        _relabel_smaller_side(state, u, w, True)
    flip_bit(graph[u], w)
    flip_bit(graph[w], u)
    if not is_addition and not common_bits:
        _relabel_smaller_side(state, u, w, False)
    record_work(state, 4)


@subroutine
def _relabel_smaller_side(state: WalkerState, u: int, w: int, is_merge: bool) -> None:
    labels, u_queue, w_queue = state.vertices[COMPONENT], state.vertices[QUEUE], state.vertices[SECOND_QUEUE]
    fill_words(state.bitsets[UNVISITED], -1)
    flip_bit(state.bitsets[UNVISITED], u)
    flip_bit(state.bitsets[UNVISITED], w)
    u_queue[0], w_queue[0], head, u_tail, w_tail = u, w, 0, 1, 1
    while head < min(u_tail, w_tail):
        u_tail, w_tail = visit_neighbours(state, u_queue, head, u_tail), visit_neighbours(state, w_queue, head, w_tail)
        head += 1
    smaller, label = (u_queue, labels[w]) if head == u_tail else (w_queue, labels[u])
    state.counters[COMPONENT_COUNT] += -1 if is_merge else 1
    state.counters[LAST_LABEL] += 1
    for v in smaller[:head]:
        labels[v] = label if is_merge else state.counters[LAST_LABEL]


@subroutine
def label_components(state: WalkerState) -> None:
    """Recompute the component labels. Call it after any change that bypasses `apply_toggle`."""
    queue = state.vertices[QUEUE]
    fill_words(state.bitsets[UNVISITED], -1)
    state.counters[COMPONENT_COUNT], state.counters[LAST_LABEL] = 0, len(state.graph)
    for v in range(len(state.graph)):
        if has_bit(state.bitsets[UNVISITED], v):
            flip_bit(state.bitsets[UNVISITED], v)
            queue[0], head, tail = v, 0, 1
            while head < tail:
                state.vertices[COMPONENT, queue[head]] = v
                head, tail = head + 1, visit_neighbours(state, queue, head, tail)
            state.counters[COMPONENT_COUNT] += 1
