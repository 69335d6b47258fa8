"""One walker's graph, its scratch space, and its caches of set values. Vertex sets are bitsets of 64-bit words.

The caches use Zobrist hashing: a set's key is the XOR of its members' random codes. A collision could only mislead
the heuristic, because every graph is rescored before it is accepted. Cache misses are evaluated in batches.
"""

from typing import NamedTuple

import numpy as np

from cmsl.runtime.jit import inline, kernel, subroutine
from cmsl.runtime.jit.bits import find_lowest_bit
from cmsl.runtime.jit.callback import run_callback
from cmsl.scores.score_requests import REQUEST_COUNT, WORK
from cmsl.structures.sets import PAD

MAX_CLIQUE_SIZE = 64
CACHE_ENTRY = np.dtype([("key", np.int64), ("value", np.float64)])
# Rows of `bitsets`. The hill climb examines all edges at `DIRTY` vertices, and removals between `RECHECK` vertices.
# From `BUCKETS` on there is one row for each clique size.
COMMON, UNVISITED, DIRTY, RECHECK, ACTIVE, SELECTED, SUBGRAPH, BUCKETS = range(8)
# Indices into `counters`, after those of the request buffer.
HALTED, CACHE_SIZE, CALLBACK_ADDRESS, CALLBACK_ARGUMENT = range(2, 6)
COMPONENT_COUNT, LAST_LABEL, LOG_LENGTH, LOCKED_PAIR = range(6, COUNTER_COUNT := 10)
# Indices into `values`.
CURRENT, BEST, MIN_GAIN = range(VALUE_COUNT := 3)
# Rows of `vertices`, whose last column is for `PAD`.
HASH_CODE, COMPONENT, QUEUE, SECOND_QUEUE, PREDECESSOR, SLOT = range(VERTEX_ROW_COUNT := 6)


class WalkerState(NamedTuple):
    graph: np.ndarray
    """The adjacency bitsets."""
    required: np.ndarray
    """The adjacency bitsets of the required edges. No move removes one, since it would have to be undone."""
    values: np.ndarray
    bitsets: np.ndarray
    counters: np.ndarray
    vertices: np.ndarray
    log: np.ndarray
    """The undo log, with n·u + w for each toggled edge."""
    shared_cache: np.ndarray
    """Read by all walkers, and written by none."""
    local_cache: np.ndarray
    requested_sets: np.ndarray
    requested_values: np.ndarray


@inline
def has_bit(words: np.ndarray, v: int) -> bool:
    return words[v >> 6] >> (v & 63) & 1 != 0


@inline
def flip_bit(words: np.ndarray, v: int) -> None:
    words[v >> 6] ^= 1 << (v & 63)


@inline
def set_bit(words: np.ndarray, v: int) -> None:
    words[v >> 6] |= 1 << (v & 63)


@inline
def fill_words(words: np.ndarray, bits: int) -> None:
    for word in range(len(words)):
        words[word] = bits


@inline
def find_next_bit(words: np.ndarray, start: int) -> int:
    """Return the smallest member of `words` that is at least `start`, or -1."""
    word = start >> 6
    bits = words[word] & (-1 << (start & 63)) if word < len(words) else 0
    while not bits:
        word += 1
        if word >= len(words):
            return -1
        bits = words[word]
    return 64 * word + find_lowest_bit(bits)


@inline
def hash_common_set(state: WalkerState) -> tuple[int, int]:
    """Return the cache key and the size of the `COMMON` set."""
    key = size = 0
    for word in range(state.bitsets.shape[1]):
        bits = state.bitsets[COMMON, word]
        while bits:
            key ^= state.vertices[HASH_CODE, 64 * word + find_lowest_bit(bits)]
            size, bits = size + 1, bits & (bits - 1)
    return key, size


@inline
def _find_slot(cache: np.ndarray, key: int) -> np.uint64:
    mask = np.uint64(len(cache) - 1)
    slot = np.uint64(key) & mask
    while cache[slot].key != key and cache[slot].key != 0:
        slot = (slot + np.uint64(1)) & mask
    return slot


@inline
def lookup_value(state: WalkerState, key: int, u: int, w: int) -> float:
    """Return the value of the `COMMON` set, whose hash is `key`, plus `u` and `w` unless they are `PAD`.

    A cache miss is requested, and returns NaN until `evaluate_requests` is called.
    """
    key ^= state.vertices[HASH_CODE, u] ^ state.vertices[HASH_CODE, w]
    entry = state.shared_cache[_find_slot(state.shared_cache, key)]
    if entry.key == key:  # the empty set has key 0 and value 0, so any empty slot matches it
        return entry.value
    slot = _find_slot(state.local_cache, key)
    if state.local_cache[slot].key != key:
        _request_value(state, np.int64(slot), key, u, w)
    return state.local_cache[slot].value


@subroutine
def _request_value(state: WalkerState, slot: np.int64, key: int, u: int, w: int) -> None:
    if state.counters[REQUEST_COUNT] == len(state.requested_values):
        evaluate_requests(state)
    state.local_cache[slot].key, state.local_cache[slot].value = key, np.nan
    state.vertices[SLOT, state.counters[REQUEST_COUNT]], row = slot, state.requested_sets[state.counters[REQUEST_COUNT]]
    state.counters[REQUEST_COUNT] += 1
    size, v = 0, find_next_bit(state.bitsets[COMMON], 0)
    while v >= 0:
        row[size], size, v = v, size + 1, find_next_bit(state.bitsets[COMMON], v + 1)
    for v in (u, w):
        if v != PAD:
            row[size], size = v, size + 1
    for column in range(size, len(row)):
        row[column] = PAD


@subroutine
def evaluate_requests(state: WalkerState) -> None:
    run_callback(state.counters[CALLBACK_ADDRESS], state.counters[CALLBACK_ARGUMENT])
    for index in range(state.counters[REQUEST_COUNT]):
        state.local_cache[state.vertices[SLOT, index]].value = state.requested_values[index]
    state.counters[CACHE_SIZE] += state.counters[REQUEST_COUNT]
    state.counters[WORK] += 150 * state.counters[REQUEST_COUNT]
    state.counters[REQUEST_COUNT] = 0


@inline
def trim_cache(state: WalkerState) -> None:
    """Clear the local cache if it is half full, so that all requests of the next move fit."""
    if 2 * state.counters[CACHE_SIZE] > len(state.local_cache):
        state.counters[CACHE_SIZE] = 0
        for slot in range(len(state.local_cache)):
            state.local_cache[slot].key = 0


@kernel
def insert_entries(cache: np.ndarray, entries: np.ndarray) -> int:
    """Insert `entries` into `cache`, which must have the capacity, and return the number of new keys."""
    added = 0
    for entry in entries:
        slot = _find_slot(cache, entry.key)
        if cache[slot].key != entry.key:
            cache[slot].key, cache[slot].value, added = entry.key, entry.value, added + 1
    return added
