"""The most that one more parent can lower a gain. For a penalised likelihood it is about the penalty of an edge."""

from functools import partial

import numpy as np

from cmsl.runtime.budget import Budget
from cmsl.runtime.jit import inline, kernel, simd
from cmsl.runtime.jit.atomic import is_set

_LANES = 8
_CHUNK_SIZE = 1 << 11
_SETS_PER_TASK = 1 << 20


def compute_pair_losses(values: np.ndarray, budget: Budget) -> np.ndarray:
    """Return a matrix whose entry (v, x) is at least 0, and gain(v, P) − gain(v, P + x) if P + v + x is feasible."""
    scan = partial(_scan_sets, values, len(values).bit_length() - 1, budget.stop_flag)
    losses = np.max(budget.map_parallel(scan, range(0, len(values), _SETS_PER_TASK)), axis=0)
    return losses + losses.T


@kernel
def _scan_sets(values: np.ndarray, n: int, stop_flag: np.ndarray, first: int) -> np.ndarray:
    """Return the losses below the diagonal, over the sets P of one task."""
    losses, size = np.zeros((n, n)), min(_CHUNK_SIZE, len(values))
    for start in range(first, min(first + _SETS_PER_TASK, len(values)), size):
        for v in range(n):
            for x in range(v):
                if not (start & (1 << v | 1 << x) or is_set(stop_flag)):
                    losses[v, x] = max(losses[v, x], _scan_chunk(values, start, size, 1 << v, 1 << x))
    return losses


@inline
def _scan_chunk(values: np.ndarray, start: int, size: int, high_bit: int, low_bit: int) -> float:
    """Return the largest loss of the pair over the `size` sets from `start` that contain neither variable."""
    both_bits, mask, loss = high_bit | low_bit, start, 0.0
    if low_bit < _LANES:
        while mask < start + size:
            top = values[np.uint64(mask | both_bits)]
            gain = values[np.uint64(mask | high_bit)] - values[np.uint64(mask)]
            if top > -np.inf:
                loss = simd.maximum(loss, gain - (top - values[np.uint64(mask | low_bit)]))
            mask = (mask | both_bits) + 1 & ~both_bits
        return loss
    losses, infeasible = simd.splat(0.0, _LANES), simd.splat(-np.inf, _LANES)
    while mask < start + size:
        tops = simd.load(values, mask | both_bits, _LANES)
        gains = simd.load(values, mask | high_bit, _LANES) - simd.load(values, mask, _LANES)
        differences = gains - (tops - simd.load(values, mask | low_bit, _LANES))
        losses = simd.maximum(losses, simd.where_greater(tops, infeasible, differences, infeasible))
        mask = (mask | both_bits) + _LANES & ~both_bits
    for lane in range(_LANES):
        loss = max(loss, simd.extract_lane(losses, lane))
    return loss
