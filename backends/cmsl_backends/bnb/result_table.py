"""The results of the subproblems of `decomposition`, in a hash table that threads share without a lock.

A slot is claimed atomically, and never changes its key. `bound` and `gain` are single words, and each is valid by
itself from the start. So a race can lose a result, which is then computed again, but cannot produce a false one.
"""

import math
from typing import NamedTuple

import numpy as np

from cmsl.runtime.jit import inline, kernel
from cmsl.runtime.jit.atomic import claim_word, fetch_and_increment
from cmsl_backends.bnb.hashing import hash_mask

RESULT = np.dtype([("key", np.int64), ("bound", np.float64), ("gain", np.float64)])
"""An empty slot has the key 0. `gain` is the best gain if it is known, and else -inf. `bound` is not below the best."""
_WORDS_PER_RESULT = RESULT.itemsize // 8
_FOLD_BITS = 22  # the high bits of a key must reach the bits of the hash that select a slot


class ResultTable(NamedTuple):
    """`words` is a view of `results`, and `claimed_count[0]` is the number of claimed slots."""

    results: np.ndarray
    words: np.ndarray
    claimed_count: np.ndarray

    @classmethod
    def build(cls, slot_count: int) -> ResultTable:
        words = np.tile(np.array([(0, math.inf, -math.inf)], RESULT).view(np.int64), slot_count)
        return cls(words.view(RESULT), words, np.zeros(1, np.int64))


@inline
def find_slot(results: np.ndarray, key: int) -> tuple[int, bool]:
    """Return the slot of `key` and True, or an empty slot and False."""
    slot = hash_mask(key ^ key >> _FOLD_BITS, len(results))
    while True:
        stored_key = results[slot]["key"]
        if stored_key in (0, key):
            return slot, stored_key == key
        slot = (slot + 1) & (len(results) - 1)


@inline
def store_result(table: ResultTable, key: int, bound: float, gain: float) -> None:
    """Merge a result into that of `key`. The table must have more empty slots than there are threads."""
    slot, is_found = find_slot(table.results, key)
    while not is_found:
        if not claim_word(table.words, slot * _WORDS_PER_RESULT, key):
            fetch_and_increment(table.claimed_count)
            break
        slot, is_found = find_slot(table.results, key)
    result = table.results[slot]
    result["bound"], result["gain"] = min(result["bound"], bound), max(result["gain"], gain)


@kernel
def copy_results(results: np.ndarray, table: ResultTable) -> None:
    for result in results:
        if result["key"]:
            store_result(table, result["key"], result["bound"], result["gain"])
