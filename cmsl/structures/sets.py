"""Collections of variable sets as arrays.

A batch of sets is an int32 array with one row for each set: its members in descending order, padded
with -1. Sorting such rows gives colex order, which is the order of the sets' bit masks and of score
files. A set comes after all of its subsets in it. Nothing here depends on a word size.
"""

import math
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np

from cmsl.runtime.jit import inline, kernel

PAD = -1
_BITS = np.append(1 << np.arange(63), 0)  # `PAD` indexes the last entry


def count_sets(n: int, max_size: int) -> int:
    """Return the number of sets of at most `max_size` of `n` variables, including the empty set."""
    return 1 << n if max_size >= n else sum(math.comb(n, size) for size in range(max_size + 1))


def pack(sets: Sequence[Collection[int]]) -> np.ndarray:
    """Return `sets` as a batch."""
    width = max([1, *map(len, sets)])
    rows = [sorted(members, reverse=True) + [PAD] * (width - len(members)) for members in sets]
    return np.array(rows, np.int32).reshape(len(sets), width)


def unpack(batch: np.ndarray) -> list[tuple[int, ...]]:
    """Return each set of `batch` as an ascending tuple."""
    return [tuple(v for v in reversed(row) if v != PAD) for row in batch.tolist()]


def argsort_colex(batch: np.ndarray) -> np.ndarray:
    """Return the indices that sort `batch` into colex order. As byte strings, its sorted runs are only merged."""
    keys = np.ascontiguousarray(batch - PAD, ">u4")
    return np.argsort(keys.view(f"S{4 * batch.shape[1]}").ravel(), kind="stable")


def get_sizes(batch: np.ndarray) -> np.ndarray:
    return np.einsum("ij->i", batch != PAD, dtype=np.int32)


def to_masks(batch: np.ndarray) -> np.ndarray:
    """Return each set of `batch` as an int64 bit mask. Only for up to 63 variables."""
    return np.einsum("ij->i", _BITS[batch])


def add_members(batch: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Return `batch` with `members[i]` added to set i, which must not contain it."""
    return -np.sort(-np.column_stack([batch, members]).astype(np.int32), axis=1)


def concatenate(batches: Sequence[np.ndarray]) -> np.ndarray:
    """Return one batch with the sets of all `batches`."""
    width = max(batch.shape[1] for batch in batches)
    return np.vstack([np.pad(batch, ((0, 0), (0, width - batch.shape[1])), constant_values=PAD) for batch in batches])


@lru_cache(maxsize=64)
def get_count_table(n: int, max_size: int) -> np.ndarray:
    """Return the table whose entry [v, j] is `count_sets(v, j)`, with a last row of zeros for `PAD`."""
    table = np.ones((n + 2, max_size + 1), np.int64)
    for v in range(n):
        table[v + 1, 1:] = table[v, 1:] + table[v, :-1]
    table[PAD] = 0
    return table


def rank_sets(batch: np.ndarray, n: int, max_size: int) -> np.ndarray:
    """Return the index of each set of `batch` in the colex order of the sets of at most `max_size` of `n` variables."""
    members = batch[:, :max_size]
    return get_count_table(n, max_size)[members, max_size - np.arange(members.shape[1])].sum(axis=1)


def unrank_range(n: int, max_size: int, start: int, stop: int) -> np.ndarray:
    """Return the batch of the sets whose colex ranks are `range(start, stop)`."""
    batch = np.full((stop - start, max(1, max_size)), PAD, np.int32)
    table, remaining_rank = get_count_table(n, max_size), start
    for column in range(max_size):
        if remaining_rank and stop > start:
            batch[0, column] = np.searchsorted(table[:n, max_size - column], remaining_rank, side="right") - 1
            remaining_rank -= table[batch[0, column], max_size - column]
    _fill_successors(batch)
    return batch


@inline
def advance_set(members: np.ndarray, size: int) -> int:
    """Turn the set `members[:size]` into its colex successor, and return the new size.

    Only the new last member differs from before. `len(members)` is the size limit.
    """
    if size < len(members) and (size == 0 or members[size - 1] > 0):
        members[size] = 0
        return size + 1
    while size > 1 and members[size - 1] + 1 == members[size - 2]:
        size -= 1
        members[size] = PAD
    members[size - 1] += 1
    return size


@kernel
def _fill_successors(batch: np.ndarray) -> None:
    for row in range(1, len(batch)):
        size = 0
        while size < batch.shape[1] and batch[row - 1, size] != PAD:
            batch[row, size] = batch[row - 1, size]
            size += 1
        advance_set(batch[row], size)
