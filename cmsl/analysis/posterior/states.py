"""The memory layout of the exact sum's states (S, U): a complete set S, and the variables U attached to it.

The last variable is the root, which is never in U. A *row* is the states of one S, indexed by packing U's bits into
the positions outside S. Rows of one *type* (the size of S, and whether S contains the root) have the same shape, so
eight of them form a *group*, with one row in each SIMD lane.

A state's *level* is |S| + 2 |U|. It reads lower levels of its own row, and the previous level of other rows. The
latter values are in a *record*, which is stored for one level only.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from cmsl.runtime.jit import inline, simd
from cmsl.runtime.jit.bits import bit_count

LANES = 8
STRIDE = 5 * LANES
# The offsets of the vectors of one state of a group. The backward pass overwrites T with the derivative by F.
SCALE, SUM_F, SUM_H, SUM_T, GRAD_H = range(0, STRIDE, LANES)
GRAD_F = SUM_T


class StateLayout(NamedTuple):
    states: np.ndarray
    row_indices: np.ndarray
    """For each mask S, its index among the rows of its type, or -1 if S is infeasible."""
    exponents: np.ndarray
    mantissas: np.ndarray
    """A set's weight is its mantissa times 2 to the power of its exponent."""
    subsets: np.ndarray
    """The masks U, sorted by size and then by value. Each size starts at `size_offsets[size]`."""
    size_offsets: np.ndarray
    ranks: np.ndarray
    """The index of each mask U among those of its size."""
    binomials: np.ndarray


class Level(NamedTuple):
    """The records of one level. Those of each row type start at `offsets[size, has_root]`."""

    records: np.ndarray
    offsets: np.ndarray


def estimate_memory(row_counts: np.ndarray) -> int:
    """Return the bytes that the exact sum needs for `row_counts[size, has_root]` rows of each type."""
    n, state_length = len(row_counts) - 1, 0
    for (size, has_root), count in np.ndenumerate(row_counts):
        state_length += -(-int(count) // LANES) * STRIDE << max(0, n - 1 - size + has_root)
    record_length = max(compute_record_offsets(row_counts, level)[1] for level in range(2 * n))
    return 8 * (state_length + 2 * record_length + 8 * 2**n)


def compute_record_offsets(row_counts: np.ndarray, level: int) -> tuple[list[list[int]], int]:
    """Return `Level.offsets` for `level`, and the total length of its records."""
    n, offsets, end = len(row_counts) - 1, [[0, 0] for _ in row_counts], 0
    for (size, has_root), count in np.ndenumerate(row_counts):
        offsets[size][has_root] = end
        if count and size <= level and (level - size) % 2 == 0:
            subset_size = (level - size) // 2
            end += int(count) * (subset_size + size + 3) * math.comb(n - 1 - size + has_root, subset_size)
    return offsets, end


@inline
def get_row_shape(layout: StateLayout, row: int) -> tuple[int, int, int]:
    """Return the size of the mask `row`, whether it contains the root, and the number of variables available to U."""
    size, has_root = bit_count(row), int(row >= len(layout.ranks))
    return size, has_root, len(layout.size_offsets) - 2 - size + has_root


@inline
def locate_record(layout: StateLayout, level: Level, row: int, subset_size: int) -> tuple[int, int]:
    """Return the offset of the record of `row` for the sets U of `subset_size`, and the number of those sets.

    A record has one entry per set in each of its blocks: the scales, `subset_size` + 1 partial sums over K, and
    |S| + 1 partial sums over subsets of S.
    """
    size, has_root, free_count = get_row_shape(layout, row)
    set_count = layout.binomials[free_count, subset_size]
    return level.offsets[size, has_root] + layout.row_indices[row] * (subset_size + size + 3) * set_count, set_count


@inline
def load_entry(records: np.ndarray, index: int) -> float:
    """Return `records[index]` and prefetch ahead: a row reads too many streams for the hardware prefetcher."""
    simd.prefetch(records, index + 3 * LANES)
    return get_item(records, index)


@inline
def insert_bit(packed: int, lower_mask: int) -> int:
    """Return `packed` with a zero bit inserted above `lower_mask`."""
    return packed & lower_mask | (packed & ~lower_mask) << 1


@inline
def delete_bit(packed: int, lower_mask: int | np.int64) -> int:
    """Return `packed` without the bit above `lower_mask`."""
    return int(packed & lower_mask | packed >> 1 & ~lower_mask)


@inline
def get_lower_mask(row: int, bit: int) -> int:
    """Return the mask of the packed positions of `row` that are below the variable with the mask `bit`."""
    return (1 << bit_count(~row & (bit - 1))) - 1


@inline
def get_item(array: np.ndarray, index: int) -> Any:
    """Return `array[index]` without Numba's check for a negative index."""
    return array[np.uint64(index)]
