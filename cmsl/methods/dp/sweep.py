"""The kernel that fills tiles of the table. A tile is all blocks with the same top digits.

A tile is filled in two passes. The first applies the moves that read only other tiles. Its order is free, so it
goes row by row, which streams through memory and reuses each split's operands from cache. The second applies the
remaining moves in dependency order, when the tile is in cache.
"""

from typing import Any, NamedTuple

import numpy as np

from cmsl.methods.dp.state_block import (
    BASE,
    FULL_WIDTH,
    LANES,
    LOW_BITS,
    NARROW_WIDTH,
    SCRATCH_SIZE,
    STATES,
    expand_values,
    finish_block,
    relax_splits,
)
from cmsl.runtime.jit import inline, kernel, simd
from cmsl.runtime.jit.atomic import fetch_and_increment, is_set
from cmsl.runtime.jit.bits import bit_count

_BASE_CASE = np.array([-np.inf if u else 0.0 for _, u in STATES] + [-np.inf] * (LANES - FULL_WIDTH))


class Sweep(NamedTuple):
    """The arguments of a sweep. Masks cover the high variables only; `inner` has those that vary within a tile."""

    entries: np.ndarray
    rows: np.ndarray
    widths: np.ndarray
    values: np.ndarray
    inner: int
    complete_mask: int
    attached_mask: int
    with_root: bool


@kernel
def fill_tiles(sweep: Sweep, tiles: np.ndarray, task_counter: np.ndarray, stop_flag: np.ndarray) -> None:
    """Fill `tiles`. Lanes of infeasible sets are arbitrary, which is harmless: every read adds the set's -inf."""
    scratch = np.zeros(SCRATCH_SIZE)
    while not is_set(stop_flag):
        task_index = fetch_and_increment(task_counter)
        if task_index >= len(tiles):
            return
        _relax_outer_moves(sweep, tiles[task_index, 0], tiles[task_index, 1], scratch, stop_flag)
        _relax_inner_moves(sweep, tiles[task_index, 0], tiles[task_index, 1], scratch, stop_flag)


@inline
def _relax_outer_moves(
    sweep: Sweep, top_complete: int, top_attached: int, scratch: np.ndarray, stop_flag: np.ndarray
) -> None:
    for inner_complete in range(sweep.inner + 1):
        complete = top_complete | inner_complete
        if inner_complete & ~sweep.complete_mask or not _is_feasible(sweep, complete):
            continue
        row, width, free = sweep.rows[complete], sweep.widths[complete], sweep.inner & ~inner_complete
        inner_blocks, attachable = _pack_bits(free, complete), free & sweep.attached_mask
        inner_attached = 0
        while not is_set(stop_flag):
            attached = top_attached | inner_attached
            block = _pack_bits(attached, complete)
            if sweep.with_root:  # dropping the root leads to the entry that is about to be overwritten
                best = simd.load(sweep.entries, row + block * width, LANES)
            else:
                best = simd.splat(-np.inf, LANES) if attached else simd.load(_BASE_CASE, 0, LANES)
            simd.store(scratch, 0, _relax_drops_and_adds(sweep, complete, block, top_complete, top_attached, best))
            relax_splits(sweep.entries, row, width, block, -1, inner_blocks, scratch)
            _store_block(sweep.entries, row + block * width, width, scratch)
            inner_attached = (inner_attached - attachable) & attachable
            if not inner_attached:
                break


@inline
def _relax_inner_moves(sweep: Sweep, complete: int, attached: int, scratch: np.ndarray, stop_flag: np.ndarray) -> None:
    entries, inner, bit = sweep.entries, sweep.inner, 0
    while bit <= inner and not is_set(stop_flag):
        row, width, block = sweep.rows[complete], sweep.widths[complete], _pack_bits(attached, complete)
        best = simd.load(entries, row + block * width, LANES)
        simd.store(scratch, 0, _relax_drops_and_adds(sweep, complete, block, complete & inner, attached & inner, best))
        relax_splits(entries, row, width, block, inner >> bit_count(complete & inner), 0, scratch)
        # A row's first block is its own base, and converges for one more low variable in each round.
        for _ in range(1 if attached else LOW_BITS):
            simd.store(scratch, BASE, simd.load(entries, row, LANES) if attached else simd.load(scratch, 0, LANES))
            finish_block(scratch, simd.load(sweep.values, complete << LOW_BITS, 8))
        _store_block(entries, row + block * width, width, scratch)

        # Count upward in the inner digits. All supersets of an infeasible C are infeasible, and are skipped.
        bit = 1
        while bit <= inner:
            if bit & sweep.complete_mask & ~(complete | attached) and _is_feasible(sweep, complete | bit):
                complete |= bit
                break
            complete &= ~bit
            if bit & sweep.attached_mask & ~attached:
                attached |= bit
                break
            attached &= ~bit
            bit <<= 1


@inline
def _is_feasible(sweep: Sweep, complete: int) -> bool:
    return sweep.values[complete << LOW_BITS] > -np.inf


@inline
def _pack_bits(attached: int, complete: int) -> int:
    """Return `attached` with the bit positions of `complete` removed."""
    while complete:
        low_mask = (complete & -complete) - 1
        attached = attached & low_mask | attached >> 1 & ~low_mask
        complete = (complete & (complete - 1)) >> 1
    return attached


@inline
def _relax_drops_and_adds(sweep: Sweep, complete: int, block: int, droppable: int, addable: int, best: Any) -> Any:
    """Improve `best` by dropping a variable of `droppable` from C, or by adding one of `addable` to it."""
    base_values = simd.load(sweep.values, complete << LOW_BITS, 8)
    while addable:
        bit = addable & -addable
        addable ^= bit
        larger = complete | bit
        if _is_feasible(sweep, larger):
            low_mask = (1 << bit_count(~complete & (bit - 1))) - 1
            source = sweep.rows[larger] + (block & low_mask | block >> 1 & ~low_mask) * sweep.widths[larger]
            gains = expand_values(simd.load(sweep.values, larger << LOW_BITS, 8) - base_values)
            best = simd.maximum(best, simd.load(sweep.entries, source, LANES) + gains)
    while droppable:
        bit = droppable & -droppable
        droppable ^= bit
        smaller, low_mask = complete ^ bit, (1 << bit_count(~complete & (bit - 1))) - 1
        source = sweep.rows[smaller] + (block & low_mask | (block & ~low_mask) << 1) * sweep.widths[smaller]
        best = simd.maximum(best, simd.load(sweep.entries, source, LANES))
    return best


@inline
def _store_block(entries: np.ndarray, start: int, width: int, scratch: np.ndarray) -> None:
    if width == FULL_WIDTH:
        simd.store(entries, start, simd.load(scratch, 0, FULL_WIDTH))
    else:  # full vectors, of which the last may overlap the one before
        for position in range(0, width, NARROW_WIDTH):
            offset = min(position, width - NARROW_WIDTH)
            simd.store(entries, start + offset, simd.load(scratch, offset, NARROW_WIDTH))
