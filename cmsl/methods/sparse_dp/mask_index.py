"""A bit-sliced index of int64 masks, which tests 512 of them at once for being disjoint from a query.

Bit j of `index[block, bit, word]` is set if the mask at position `BLOCK_SIZE * block + 64 * word + j` lacks `bit`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from cmsl.runtime.jit import inline, kernel, primitive, simd, subroutine
from cmsl.runtime.jit.bits import find_lowest_bit

BLOCK_WORDS = 8
BLOCK_SIZE = 64 * BLOCK_WORDS


def allocate_index(mask_count: int, bit_count: int) -> np.ndarray:
    """Return an uninitialised index for `mask_count` masks whose set bits are all below `bit_count`."""
    return simd.aligned_empty(mask_count // BLOCK_SIZE + 1, bit_count, BLOCK_WORDS, dtype=np.int64)


def build_index(masks: np.ndarray, bit_count: int) -> np.ndarray:
    index = allocate_index(len(masks), bit_count)
    _fill_index(index, masks)
    return index


@kernel
def _fill_index(index: np.ndarray, masks: np.ndarray) -> None:
    for position in range(len(masks)):
        append_mask(index, position, masks[position])


@inline
def append_mask(index: np.ndarray, position: int, mask: int) -> None:
    """Store `mask` at `position`. The later positions of its block hold the empty mask."""
    block, word = np.uint64(position // BLOCK_SIZE), np.uint64(position // 64 % BLOCK_WORDS)
    if not position % BLOCK_SIZE:
        for bit in range(index.shape[1]):
            simd.store(index[block], bit * BLOCK_WORDS, simd.splat(np.int64(-1), BLOCK_WORDS))
    while mask:
        index[block, np.uint64(find_lowest_bit(mask)), word] ^= 1 << position % 64
        mask &= mask - 1


@inline
def match_block(index: np.ndarray, block: int, query: int) -> Any:
    """Return `BLOCK_WORDS` words with a set bit for each mask of `block` that is disjoint from `query`."""
    matches, start = simd.splat(np.int64(-1), BLOCK_WORDS), block * index.shape[1]
    while query:
        matches = matches & simd.load(index, (start + find_lowest_bit(query)) * BLOCK_WORDS, BLOCK_WORDS)
        query &= query - 1
    return matches


@primitive
def find_nonzero_lanes(_: Any, vector: Any) -> Any:
    """Return the bit mask of the lanes of the int64 `vector` that are not 0."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = builder.icmp_unsigned("!=", arguments[0], arguments[0].type(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.lanes)), ir.IntType(64))

    return types.int64(vector), codegen


@primitive
def bitwise_or(_: Any, left: Any, right: Any) -> Any:
    """Return `left | right` for two int64 vectors."""
    return left(left, left), lambda context, builder, signature, arguments: builder.or_(*arguments)


@inline
def append_positions(matches: Any, block: int, start: int, stop: int, positions: np.ndarray, count: int) -> int:
    """Append to `positions[:count]` the `matches` of `block` from `start` to `stop`, and return the new count."""
    words = find_nonzero_lanes(matches) & -1 << max(0, (start >> 6) - block * BLOCK_WORDS)
    while words:
        word = find_lowest_bit(words)
        words &= words - 1
        first = block * BLOCK_SIZE + 64 * word
        bits = simd.extract_lane(matches, word) & -1 << max(0, start - first)
        while bits:
            position = first + find_lowest_bit(bits)
            if position >= stop:
                return count
            positions[np.uint64(count)] = position
            count += 1
            bits &= bits - 1
    return count


@subroutine
def list_disjoint(index: np.ndarray, query: int, start: int, stop: int, positions: np.ndarray) -> int:
    """Write to `positions` those from `start` to `stop` whose mask is disjoint from `query`, and return their count."""
    count = 0
    for block in range(start // BLOCK_SIZE, (stop + BLOCK_SIZE - 1) // BLOCK_SIZE):
        count = append_positions(match_block(index, block, query), block, start, stop, positions, count)
    return count


@inline
def find_first_disjoint(index: np.ndarray, query: int, block: int, keys: np.ndarray, min_key: float) -> int:
    """Return the first position from `block` on whose mask is disjoint from `query`.

    `keys` has a value for each position. They must descend to one below `min_key` at the start of some block, where
    the search ends and that position is returned.
    """
    while keys[np.uint64(block * BLOCK_SIZE)] >= min_key:
        matches = match_block(index, block, query)
        words = find_nonzero_lanes(matches)
        if words:
            word = find_lowest_bit(words)
            return block * BLOCK_SIZE + 64 * word + find_lowest_bit(simd.extract_lane(matches, word))
        block += 1
    return block * BLOCK_SIZE
