"""The kernel of the lattice LP: matrix-free reflected Halpern PDHG (Lu and Yang, arXiv 2407.16144).

Roots form groups of eight, one SIMD vector wide, and arrays are indexed [group, arc or set, root]. Groups are
coupled only by the constraint that a set's dual values sum to its value. So each thread owns its groups, and the
threads meet at one barrier in each iteration.

The iteration runs on the differences from its anchor, in float32. They shrink as it converges, so no precision is
lost relative to the float64 anchor. Dual values are in units of the primal weight.

Almost all of x is zero. Each vertex's *active* arcs, which have been non-zero since the anchor, are stored first.
The others are scanned every `_SCAN_PERIOD` iterations, and become active when they would become non-zero.
"""

from typing import Any, NamedTuple

import numpy as np

from cmsl.runtime.jit import inline, kernel, simd, subroutine
from cmsl.runtime.jit.atomic import fetch_and_increment, is_set, read_counter
from cmsl.runtime.jit.callback import run_callback
from cmsl.search.warm_start import LANES

UPPER, LOWER, ARC = range(3)
_SCAN_PERIOD = 16
_MAX_SPINS = 20_000
_PAIR = 2 * LANES


class Iterates(NamedTuple):
    x: np.ndarray
    """(group, position, 2, root): the primal move from the anchor, and the move that reaches zero."""
    y: np.ndarray
    """(group, set, root): the dual move from the anchor."""
    ascents: np.ndarray
    """(group, position, root): what the anchor's dual values add to x in an iteration; -inf if infeasible."""
    flows: np.ndarray
    """(group, set, root): the anchor's net flow into a set, minus its mean over the roots."""
    arcs: np.ndarray
    """(group, position, UPPER | LOWER | ARC). A vertex's first position is its arc from the empty set."""
    starts: np.ndarray
    active_ends: np.ndarray
    """(group, vertex)."""
    shifts: np.ndarray
    """(group, vertex, root): what the latest simplex projection subtracted from each arc."""
    step_sizes: np.ndarray
    """For each set, 1 / its number of incident arcs. The empty set has 0, so its dual values stay 0."""
    sums: np.ndarray
    """(parity of the iteration, group, set): the group's part of the sum of the flows."""
    residuals: np.ndarray
    """(first | last iteration, group): the squared norm of its move."""


@kernel
def run_pdhg(
    state: Iterates,
    first: int,
    count: int,
    reflection: float,
    thread: int,
    threads: int,
    barrier: np.ndarray,
    yield_address: int,
    stop_flag: np.ndarray,
) -> None:
    """Run `count` iterations, after `first` since the anchor. With `reflection` 0 they are plain PDHG steps."""
    group_count, set_count = state.y.shape[0], state.y.shape[1]
    # Each set's dual values and flows occupy one cache line.
    buffer = np.empty((set_count + 1) * _PAIR, np.float32)
    lines = buffer[-np.int64(buffer.ctypes.data) // 4 % _PAIR :]
    targets, offsets = np.empty(state.x.shape[1] * LANES, np.float32), np.zeros(set_count, np.float32)
    for iteration in range(count):
        halpern_weight, sums = 1 - reflection / (first + iteration + 2), state.sums[iteration & 1]
        scan_inactive = iteration % _SCAN_PERIOD == 0
        for group in range(thread, group_count, threads):
            _fill_cache_lines(state.y[group], state.flows[group], offsets, lines)
            residual = _update_primal(state, group, lines, targets, halpern_weight, reflection, scan_inactive)
            residual += _update_dual(state.y[group], lines, state.step_sizes, sums[group], halpern_weight, reflection)
            state.residuals[min(iteration, 1), group] = residual
        fetch_and_increment(barrier)
        spins = 0
        while read_counter(barrier) < (iteration + 1) * threads and not is_set(stop_flag):
            spins += 1
            if spins > _MAX_SPINS:  # another thread is descheduled, so yield the core
                run_callback(yield_address, 0)
        if is_set(stop_flag):
            return
        scale = halpern_weight * (1 + reflection)
        correction = _compute_offsets(sums, state.step_sizes, scale, offsets, iteration in (0, count - 1))
        if thread == 0:
            state.residuals[min(iteration, 1), 0] -= correction
    for group in range(thread, group_count, threads):
        for row in range(set_count):
            for lane in range(LANES):
                state.y[group, row, lane] += offsets[row]


@inline
def _splat32(value: float) -> Any:
    return simd.splat(np.float32(value), LANES)


@inline
def swap_arcs(arcs: np.ndarray, first: int, second: int) -> None:
    for field in range(3):
        arcs[first, field], arcs[second, field] = arcs[second, field], arcs[first, field]


@subroutine
def _fill_cache_lines(y: np.ndarray, flows: np.ndarray, offsets: np.ndarray, lines: np.ndarray) -> None:
    for row in range(len(offsets)):
        simd.store(lines, row * _PAIR, simd.load(y, row * LANES, LANES) + _splat32(offsets[row]))
        simd.store(lines, row * _PAIR + LANES, simd.load(flows, row * LANES, LANES))


@inline
def _compute_ascent(lines: np.ndarray, ascents: np.ndarray, arcs: np.ndarray, position: int) -> Any:
    upper = simd.load(lines, arcs[position, UPPER] * _PAIR, LANES)
    lower = simd.load(lines, arcs[position, LOWER] * _PAIR, LANES)
    return simd.load(ascents, position * LANES, LANES) + (upper - lower) * _splat32(0.5)


@inline
def _find_simplex_shift(x: np.ndarray, targets: np.ndarray, start: int, end: int, shift: Any) -> Any:
    """Raise `shift`, which must be a lower bound, until the shifted and clipped moves sum to zero."""
    while True:
        mass = support = _splat32(0)
        for position in range(start, end):
            target = simd.load(targets, (position - start) * LANES, LANES)
            min_move = simd.load(x, position * _PAIR + LANES, LANES)
            mass = mass + simd.where_greater(target - min_move, shift, target, min_move)
            support = support + simd.where_greater(target - min_move, shift, _splat32(1), _splat32(0))
        next_shift = mass / support
        if not simd.any_greater(next_shift, shift):
            return shift
        shift = simd.maximum(shift, next_shift)


@subroutine
def _update_primal(
    state: Iterates,
    group: int,
    lines: np.ndarray,
    targets: np.ndarray,
    halpern_weight: float,
    reflection: float,
    scan_inactive: bool,
) -> float:
    """Ascend, project each vertex's arcs onto the simplex, and add the reflected result to the flows."""
    x, ascents, arcs, shifts = state.x[group], state.ascents[group], state.arcs[group], state.shifts[group]
    zero = squared_norm = _splat32(0)
    for v in range(len(shifts)):
        start, end, shift = state.starts[v], state.active_ends[group, v], simd.load(shifts, v * LANES, LANES)
        mass, support, max_target = zero, zero, _splat32(-np.inf)
        for position in range(start, end):
            target = simd.load(x, position * _PAIR, LANES) + _compute_ascent(lines, ascents, arcs, position)
            min_move = simd.load(x, position * _PAIR + LANES, LANES)
            # Any subset of the arcs gives a lower bound on the shift, and the previous shift selects a good subset.
            mass = mass + simd.where_greater(target - min_move, shift, target, min_move)
            support = support + simd.where_greater(target - min_move, shift, _splat32(1), zero)
            max_target = simd.maximum(max_target, target - min_move)
            simd.store(targets, (position - start) * LANES, target)
        shift = _find_simplex_shift(x, targets, start, end, simd.maximum(max_target - _splat32(1.01), mass / support))
        if scan_inactive:
            for position in range(end, state.starts[v + 1]):
                target = _compute_ascent(lines, ascents, arcs, position)
                if simd.any_greater(target, shift):
                    entering = simd.load(ascents, position * LANES, LANES)
                    simd.store(ascents, position * LANES, simd.load(ascents, end * LANES, LANES))
                    simd.store(ascents, end * LANES, entering)
                    swap_arcs(arcs, end, position)
                    simd.store(targets, (end - start) * LANES, target)
                    end += 1
            if end > state.active_ends[group, v]:
                state.active_ends[group, v], shift = end, _find_simplex_shift(x, targets, start, end, shift)
        simd.store(shifts, v * LANES, shift)
        for position in range(start, end):
            index = position * _PAIR
            upper, lower = arcs[position, UPPER] * _PAIR + LANES, arcs[position, LOWER] * _PAIR + LANES
            target = simd.load(targets, (position - start) * LANES, LANES)
            projected = simd.maximum(simd.load(x, index + LANES, LANES), target - shift)
            change = projected - simd.load(x, index, LANES)
            reflected, squared_norm = projected + change, squared_norm + change * change
            simd.store(x, index, _splat32(halpern_weight) * (projected + _splat32(reflection) * change))
            simd.store(lines, upper, simd.load(lines, upper, LANES) + reflected)
            simd.store(lines, lower, simd.load(lines, lower, LANES) - reflected)
    return 2 * simd.reduce_add(simd.to_float64(squared_norm))


@subroutine
def _update_dual(
    y: np.ndarray, lines: np.ndarray, step_sizes: np.ndarray, sums: np.ndarray, halpern_weight: float, reflection: float
) -> float:
    """Decrease each root's dual values by its flows, reflect, and contract toward the anchor."""
    squared_norm = _splat32(0)
    for row in range(len(step_sizes)):
        flow = simd.load(lines, row * _PAIR + LANES, LANES)
        decrease = _splat32(step_sizes[row]) * flow
        duals = simd.load(lines, row * _PAIR, LANES) - _splat32(1 + reflection) * decrease
        simd.store(y, row * LANES, _splat32(halpern_weight) * duals)
        sums[row], squared_norm = simd.reduce_add(flow), squared_norm + decrease * flow
    return simd.reduce_add(simd.to_float64(squared_norm))


@subroutine
def _compute_offsets(
    sums: np.ndarray, step_sizes: np.ndarray, scale: float, offsets: np.ndarray, needs_residual: bool
) -> float:
    """Set the `offsets` that project each set's dual values onto their sum. Return the squared norm removed."""
    root_count, correction = len(sums) * LANES, 0.0
    for row in range(len(offsets)):
        offsets[row] = 0
    for group in range(len(sums)):
        for row in range(len(offsets)):
            offsets[row] += sums[group, row]
    for row in range(len(offsets) if needs_residual else 0):
        correction += offsets[row] * offsets[row] * step_sizes[row]
    for row in range(len(offsets)):
        offsets[row] *= step_sizes[row] * np.float32(scale / root_count)
    return correction / root_count
