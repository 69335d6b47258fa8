"""The table G(C, U), and the threaded sweep that fills it.

The variables are the three low ones (see `state_block`), the high ones, and the root, which is the highest. Each
feasible high part of C has a row, with one block for each high part of U, indexed by packing U's bits into the
positions that C leaves free.

Give each high variable a ternary digit: 0 outside, 1 in C, 2 in U. Every move decreases that ternary number, so
ascending order is valid. Every move also decreases the digit sum, so the tiles whose top digits have equal sums
form a wavefront, which the threads fill in parallel.
"""

import math
from functools import lru_cache

import numpy as np

from cmsl.methods.dp.state_block import BLOCK_WIDTHS, LANES, LOW_BITS, LOW_MASK, POSITION
from cmsl.methods.dp.sweep import Sweep, fill_tiles
from cmsl.runtime.budget import Budget
from cmsl.runtime.progress import ProgressTracker

_TILE_DIGITS = 7  # a tile is one thread's task: up to 3^7 blocks
_MAX_TOP_DIGITS = 9


def estimate_table_memory(n: int, max_size: int) -> int:
    """Return the bytes of the table on `n` variables when all sets up to `max_size` are feasible."""
    return 8 * sum(math.comb(n - 1, size) * 2 ** (n - 1 - size) for size in range(min(max_size, n - 1) + 1))


class DPTable:
    """The entries G(C, U). `values` is indexed by bit mask, with -inf for the infeasible sets."""

    def __init__(self, values: np.ndarray, budget: Budget, progress: ProgressTracker) -> None:
        self.values, self.budget, self._progress = values, budget, progress
        self.root = len(values) // 2
        self._high_bits = self.root.bit_length() - 1 - LOW_BITS
        feasible = np.isfinite(values[: self.root]).reshape(-1, 1 << LOW_BITS)
        width_needed = np.array([BLOCK_WIDTHS[c.bit_count()] for c in range(1 << LOW_BITS)], np.uint8)
        self.widths = (feasible * width_needed).max(axis=1).astype(np.int64)
        lengths = self.widths << (self._high_bits - np.bitwise_count(np.arange(len(feasible))))
        self.rows = np.cumsum(lengths) - lengths
        self.entries = np.zeros(int(lengths.sum()) + LANES)  # vector loads run past a block's end

    def run_sweep(self, phase: str, with_root: bool = False, complete_mask: int = -1, attached_mask: int = -1) -> None:
        """Fill the states whose C is within `complete_mask` and whose U is within `attached_mask`."""
        values = self.values[self.root :] if with_root else self.values[: self.root]
        complete_mask, attached_mask = (mask % self.root >> LOW_BITS for mask in (complete_mask, attached_mask))
        inner = max(min(self._high_bits, _TILE_DIGITS), self._high_bits - _MAX_TOP_DIGITS)
        masks = (1 << inner) - 1, complete_mask, attached_mask
        sweep = Sweep(self.entries, self.rows, self.widths, values, *masks, with_root)
        done_work, total_work = 0.0, 4.0 ** (self._high_bits - inner)
        for wavefront in _list_wavefronts(self._high_bits - inner):
            tiles = wavefront << inner
            in_range = (tiles[:, 0] & ~complete_mask | tiles[:, 1] & ~attached_mask) == 0
            tiles = tiles[in_range & np.isfinite(values[tiles[:, 0] << LOW_BITS])]
            self._progress.report(phase, done_work / total_work)
            self._fill_wavefront(sweep, tiles)
            done_work += (2.0 ** np.bitwise_count(wavefront[:, 1])).sum()

    def _fill_wavefront(self, sweep: Sweep, tiles: np.ndarray) -> None:
        task_counter = np.zeros(1, np.int64)
        self.budget.run_parallel(lambda _: fill_tiles(sweep, tiles, task_counter, self.budget.stop_flag), len(tiles))

    def get_entry(self, complete: int, attached: int) -> float:
        """Return G(`complete`, `attached`) from the latest sweep over that state. `complete` must be feasible."""
        high = complete % self.root >> LOW_BITS
        free = [v for v in range(self._high_bits) if not high >> v & 1]
        block = sum(1 << index for index, v in enumerate(free) if attached >> (v + LOW_BITS) & 1)
        position = POSITION[complete & LOW_MASK, attached & LOW_MASK]
        return float(self.entries[self.rows[high] + block * self.widths[high] + position])

    def get_row(self, complete: int, attached: int) -> tuple[np.ndarray, np.ndarray]:
        """Return all subsets R of `attached` in ascending order, and G(`complete`, R) for each."""
        high = complete % self.root >> LOW_BITS
        parts, blocks = np.zeros(1, np.int64), np.zeros(1, np.int64)
        for v in range(self._high_bits + LOW_BITS):
            if attached >> v & 1:
                stride = 1 << (~high & (1 << (v - LOW_BITS)) - 1).bit_count() if v >= LOW_BITS else 0
                parts, blocks = np.append(parts, parts | 1 << v), np.append(blocks, blocks + stride)
        positions = np.array([POSITION.get((complete & LOW_MASK, u), 0) for u in range(1 << LOW_BITS)])
        return parts, self.entries[self.rows[high] + blocks * self.widths[high] + positions[parts & LOW_MASK]]


@lru_cache
def _list_wavefronts(digits: int) -> list[np.ndarray]:
    """Return, for each digit sum, the states (C, U) on `digits` variables that have it."""
    states = np.zeros((1, 2), np.int64)
    for bit in (1 << digit for digit in range(digits)):
        states = np.concatenate([states, states | [bit, 0], states | [0, bit]])
    sums = np.bitwise_count(states) @ [1, 2]
    return [states[sums == total] for total in range(2 * digits + 1)]
