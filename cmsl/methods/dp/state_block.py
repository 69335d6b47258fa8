"""A block: the 27 states that differ only in the three lowest variables, processed as SIMD vectors.

States are ordered by the size of their part of C, so a clique limit truncates a block to 8, 20 or 26 entries.
The first 8 states fill one 512-bit register.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cmsl.runtime.jit import inline, simd
from cmsl.runtime.jit.bits import isolate_highest_bit

LOW_BITS = 3
LOW_MASK = (1 << LOW_BITS) - 1
STATES = sorted(
    ((c, u) for c in range(1 << LOW_BITS) for u in range(1 << LOW_BITS) if not c & u),
    key=lambda state: (state[0].bit_count(), state),
)
POSITION = {state: position for position, state in enumerate(STATES)}
BLOCK_WIDTHS = [sum(c.bit_count() <= size for c, _ in STATES) for size in range(LOW_BITS + 1)]
"""The entry count of a block whose C can take 0, 1, 2 or 3 more members."""
FULL_WIDTH = len(STATES)
LANES = 32
PAIR_LANES = 4**LOW_BITS
NARROW_WIDTH = 8
NARROW_PAIR_LANES = 32

# Each split of a state's U between two blocks: the positions of the state and of its two parts.
_PAIRS = [
    (position, POSITION[c, part], POSITION[c, u ^ part])
    for position, (c, u) in enumerate(STATES)
    for part in range(u + 1)
    if part & u == part
]
_NARROW_PAIRS = (_PAIRS[: 3**LOW_BITS] * 2)[:NARROW_PAIR_LANES]  # repeats fill the last vector

_gather_left, _gather_right = (simd.build_shuffle([pair[side] for pair in _PAIRS]) for side in (1, 2))
_gather_narrow_left, _gather_narrow_right = (
    simd.build_shuffle([pair[side] for pair in _NARROW_PAIRS]) for side in (1, 2)
)
expand_values = simd.build_shuffle([c for c, _ in STATES] + [None] * (LANES - len(STATES)))
"""Map the values of a block's 8 possible sets C to the value of each of its states."""


def _generate_moves() -> Iterator[tuple[int, int, int]]:
    """Yield (state, left, right) in dependency order: `scratch[left] + scratch[right]` is a candidate."""
    for c, u in sorted(STATES, key=lambda state: state[::-1]):
        state = POSITION[c, u]
        for bit in range(LOW_BITS):
            if c >> bit & 1:
                yield state, POSITION[c ^ 1 << bit, u], _ZERO
            if u >> bit & 1:
                yield state, POSITION[c | 1 << bit, u ^ 1 << bit], _GAINS + 8 * bit + c
        for part in range(u):
            if part & u == part:
                yield state, POSITION[c, part], BASE + POSITION[c, u ^ part]


# The layout of a thread's scratch array. It starts with the block that is being computed.
_SPLITS = LANES
BASE = _SPLITS + PAIR_LANES
_GAINS = BASE + LANES
_ZERO = _GAINS + 8 * LOW_BITS
SCRATCH_SIZE = _ZERO + 1

_FOLDS = [(state, _SPLITS + pair, _ZERO) for pair, (state, _, _) in enumerate(_PAIRS)]
_fold, _fold_narrow = (
    simd.build_relaxation(_FOLDS, zero_index=_ZERO),
    simd.build_relaxation(_FOLDS[: 3**LOW_BITS], zero_index=_ZERO),
)
_relax = simd.build_relaxation(list(_generate_moves()), zero_index=_ZERO)
_with_bit_0, _with_bit_1, _with_bit_2 = (
    simd.build_shuffle([c | 1 << bit for c in range(8)]) for bit in range(LOW_BITS)
)


@inline
def relax_splits(
    entries: np.ndarray, row: int, width: int, block: int, left_mask: int, left_threshold: int, scratch: np.ndarray
) -> None:
    """Improve the block in `scratch`, at index `block` of its row, by each split into two other blocks.

    The highest member stays on the right. The left parts are the subsets of `left_mask` above `left_threshold`.
    """
    movable = block & left_mask & ~isolate_highest_bit(block)
    part = movable
    if part <= left_threshold:
        return
    if width == NARROW_WIDTH:
        narrow = simd.splat(-np.inf, NARROW_PAIR_LANES)
        while part > left_threshold:
            left = simd.load(entries, row + part * NARROW_WIDTH, NARROW_WIDTH)
            right = simd.load(entries, row + (block ^ part) * NARROW_WIDTH, NARROW_WIDTH)
            narrow = simd.maximum(narrow, _gather_narrow_left(left) + _gather_narrow_right(right))
            part = (part - 1) & movable
        simd.store(scratch, _SPLITS, narrow)
        _fold_narrow(scratch)
        return
    best = simd.splat(-np.inf, PAIR_LANES)
    while part > left_threshold:
        left = simd.load(entries, row + part * width, LANES)
        right = simd.load(entries, row + (block ^ part) * width, LANES)
        best = simd.maximum(best, _gather_left(left) + _gather_right(right))
        part = (part - 1) & movable
    simd.store(scratch, _SPLITS, best)
    _fold(scratch)


@inline
def finish_block(scratch: np.ndarray, values: Any) -> None:
    """Apply the low variables' moves to the block in `scratch`, which has its row's first block at `BASE`."""
    simd.store(scratch, _GAINS, _with_bit_0(values) - values)
    simd.store(scratch, _GAINS + 8, _with_bit_1(values) - values)
    simd.store(scratch, _GAINS + 16, _with_bit_2(values) - values)
    _relax(scratch)
