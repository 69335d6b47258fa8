"""Hill climbing by single-edge toggles, which examines only those that keep the graph chordal.

The vertices at distance two from u form connected components. A component's neighbours among those of u separate
it from u, so u can be joined to exactly those members of the component that are adjacent to all of them.
"""

import numpy as np

from cmsl.methods.local.edges import compute_edge_gain, is_common_complete, record_work, try_toggle, visit_neighbours
from cmsl.methods.local.state import (
    ACTIVE,
    COMMON,
    COMPONENT,
    COMPONENT_COUNT,
    DIRTY,
    HALTED,
    LOCKED_PAIR,
    MIN_GAIN,
    QUEUE,
    RECHECK,
    UNVISITED,
    WalkerState,
    evaluate_requests,
    fill_words,
    find_next_bit,
    flip_bit,
    has_bit,
    hash_common_set,
    set_bit,
    trim_cache,
)
from cmsl.runtime.jit import inline, subroutine
from cmsl.runtime.jit.atomic import is_set
from cmsl.scores.score_requests import REQUEST_COUNT
from cmsl.search.objective import Objective

PARTNER = np.dtype([("vertex", np.int64), ("gain", np.float64)])
"""`partners[u]` lists other vertices by the gain of their edge to u in the empty graph, in descending order."""
_MAX_PARTNERS = 128


def rank_partners(objective: Objective) -> np.ndarray:
    partners = np.zeros((objective.n, min(objective.n - 1, _MAX_PARTNERS)), PARTNER)
    for v, row in enumerate(partners):
        objective.budget.check()
        costs = -objective.pairs.get_row(v)
        costs[v] = np.nan  # NaN sorts last, even after the forbidden pairs
        nearest = np.flatnonzero(costs <= np.partition(costs, len(row) - 1)[len(row) - 1])
        row["vertex"] = nearest[np.argsort(costs[nearest], kind="stable")[: len(row)]]
        row["gain"] = -costs[row["vertex"]]
    return partners


@inline
def sample_partner(partners: np.ndarray, u: int) -> int:
    """Return a partner of `u`. The i-th best has a probability roughly proportional to 1 / i."""
    partner_count = partners.shape[1]
    return partners[u, min(int((partner_count + 1) ** np.random.random()), partner_count) - 1].vertex


@inline
def lock_pair(state: WalkerState, u: int, w: int) -> None:
    """Forbid the hill climb to toggle edge (u, w) until `unlock_pair` is called."""
    state.counters[LOCKED_PAIR] = max(u, w) << 32 | min(u, w)


@inline
def unlock_pair(state: WalkerState) -> None:
    if state.counters[LOCKED_PAIR]:
        set_bit(state.bitsets[DIRTY], state.counters[LOCKED_PAIR] >> 32)
    state.counters[LOCKED_PAIR] = 0


@inline
def _is_unlocked(state: WalkerState, u: int, w: int) -> bool:
    return state.counters[LOCKED_PAIR] != max(u, w) << 32 | min(u, w)


@inline
def _find_best_toggle(state: WalkerState, partners: np.ndarray, u: int, is_full_scan: bool) -> int:
    """Return the other endpoint of the best improving toggle at `u`, or -1. Cache misses are requested and skipped.

    Unless `is_full_scan`, only the removals of edges to `RECHECK` vertices are examined.
    """
    graph, queue = state.graph, state.vertices[QUEUE]
    frontier, common = state.bitsets[UNVISITED], state.bitsets[COMMON]
    best_gain, partner, w = state.values[MIN_GAIN], -1, find_next_bit(graph[u], 0)
    fill_words(frontier, 0)
    while w >= 0:
        for word in range(len(frontier) if is_full_scan else 0):
            frontier[word] |= graph[w, word] & ~graph[u, word]
        if (is_full_scan or has_bit(state.bitsets[RECHECK], w)) and is_common_complete(state, u, w):
            gain = -compute_edge_gain(state, hash_common_set(state)[0], u, w)
            if gain > best_gain and _is_unlocked(state, u, w):
                best_gain, partner = gain, w
        w = find_next_bit(graph[u], w + 1)
    frontier[u >> 6] &= ~(1 << (u & 63))
    first = find_next_bit(frontier, 0)
    while first >= 0:
        flip_bit(frontier, first)
        fill_words(common, 0)
        queue[0], head, tail = first, 0, 1
        while head < tail:
            for word in range(len(common)):
                common[word] |= graph[queue[head], word] & graph[u, word]
            head, tail = head + 1, visit_neighbours(state, queue, head, tail)
        key, size = hash_common_set(state)
        record_work(state, 2 + tail)
        for w in queue[: tail if size + 2 <= state.requested_sets.shape[1] else 0]:
            missing = 0
            for word in range(len(common)):
                missing |= common[word] & ~graph[w, word]
            gain = -np.inf if missing else compute_edge_gain(state, key, u, w)
            if gain > best_gain and _is_unlocked(state, u, w):
                best_gain, partner = gain, w
        first = find_next_bit(frontier, first)
    labels = state.vertices[COMPONENT]
    for candidate in partners[u, : partners.shape[1] if is_full_scan and state.counters[COMPONENT_COUNT] > 1 else 0]:
        if not candidate.gain > best_gain:
            break
        w = candidate.vertex
        if labels[w] != labels[u] and has_bit(state.bitsets[ACTIVE], w) and _is_unlocked(state, u, w):
            return w
    return partner


@subroutine
def climb_to_optimum(state: WalkerState, partners: np.ndarray, stop_flag: np.ndarray) -> None:
    """Apply improving toggles at the `DIRTY` vertices, in random order, until none remains."""
    dirty, recheck = state.bitsets[DIRTY], state.bitsets[RECHECK]
    while not (state.counters[HALTED] or is_set(stop_flag)):
        u = find_next_bit(dirty, int(np.random.random() * len(state.graph)))
        u = u if u >= 0 else find_next_bit(dirty, 0)
        is_full_scan = u >= 0
        u = u if is_full_scan else find_next_bit(recheck, 0)
        if u < 0:
            return
        dirty[u >> 6] &= ~(1 << (u & 63))
        recheck[u >> 6] &= ~(1 << (u & 63))
        trim_cache(state)
        record_work(state, 8)
        while True:
            partner = _find_best_toggle(state, partners, u, is_full_scan)
            if not state.counters[REQUEST_COUNT]:
                break
            evaluate_requests(state)
        if partner >= 0:
            try_toggle(state, u, partner)
