"""The Halpern anchor: the float64 point that the iteration starts from and contracts toward. A restart moves it."""

from typing import NamedTuple

import numpy as np

from cmsl.methods.lattice.iteration import LANES, LOWER, UPPER, Iterates, swap_arcs
from cmsl.runtime.jit import kernel, simd


class Anchor(NamedTuple):
    x: np.ndarray
    """(group, position, root): each vertex's distribution over its arcs, in the order of `Iterates.arcs`."""
    y: np.ndarray
    """(group, set, root): the dual values, whose sum over the roots is the set's value."""
    flows: np.ndarray
    """(group, set, root): the weight of the arcs into a set, minus that of the arcs out of it."""
    root_mask: np.ndarray
    values: np.ndarray


@kernel
def move_anchor(anchor: Anchor, state: Iterates, group: int, weight: float) -> tuple[float, float]:
    """Add the primal and dual moves of `group` to `anchor`, deactivate unused arcs, and return the squared norms."""
    x, y, flows = anchor.x[group], anchor.y[group], anchor.flows[group]
    moves, arcs = state.x[group], state.arcs[group]
    zero = x_norm = y_norm = simd.splat(0.0, LANES)
    for row in range(1, len(y)):
        move = simd.to_float64(simd.load(state.y[group], row * LANES, LANES))
        y_norm = y_norm + move * move / simd.splat(np.float64(state.step_sizes[row]), LANES)
        simd.store(y, row * LANES, simd.load(y, row * LANES, LANES) + move * simd.splat(weight, LANES))
        simd.store(flows, row * LANES, zero)
    for v in range(len(anchor.root_mask)):
        start, end, remainder = state.starts[v], state.starts[v] + 1, simd.splat(1.0, LANES)
        for position in range(start, state.active_ends[group, v]):
            move = simd.to_float64(simd.load(moves, 2 * position * LANES, LANES))
            min_move = simd.to_float64(simd.load(moves, (2 * position + 1) * LANES, LANES))
            mass = simd.load(x, position * LANES, LANES) + move
            mass = simd.where_greater(zero, min_move, simd.where_greater(move, min_move, mass, zero), mass)
            x_norm = x_norm + move * move
            simd.store(x, position * LANES, zero)
            simd.store(moves, 2 * position * LANES, simd.splat(np.float32(0), 16))
            if position > start and simd.any_greater(mass, zero):
                swap_arcs(arcs, end, position)
                simd.store(x, end * LANES, mass)
                end, remainder = end + 1, remainder - mass
        simd.store(x, start * LANES, remainder)
        state.active_ends[group, v] = end
        for position in range(start, end):
            mass = simd.load(x, position * LANES, LANES)
            upper, lower = arcs[position, UPPER] * LANES, arcs[position, LOWER] * LANES
            simd.store(flows, upper, simd.load(flows, upper, LANES) + mass)
            simd.store(flows, lower, simd.load(flows, lower, LANES) - mass * simd.splat(lower > 0, LANES))
    return 2 * simd.reduce_add(x_norm), simd.reduce_add(y_norm)


@kernel
def centre_sets(anchor: Anchor, state: Iterates, first: int, end: int) -> None:
    """For the sets from `first` to `end`, restore the sum of the dual values, and subtract the mean flow."""
    group_count, set_count = anchor.y.shape[0], anchor.y.shape[1]
    for row in range(max(first, 1), end):
        duals = flows = simd.splat(0.0, LANES)
        for index in range(row * LANES, group_count * set_count * LANES, set_count * LANES):
            duals = duals + simd.load(anchor.y, index, LANES)
            flows = flows + simd.load(anchor.flows, index, LANES)
        correction = simd.splat((anchor.values[row] - simd.reduce_add(duals)) / (group_count * LANES), LANES)
        mean_flow = simd.splat(simd.reduce_add(flows) / (group_count * LANES), LANES)
        for index in range(row * LANES, group_count * set_count * LANES, set_count * LANES):
            simd.store(anchor.y, index, simd.load(anchor.y, index, LANES) + correction)
            simd.store(state.flows, index, simd.to_float32(simd.load(anchor.flows, index, LANES) - mean_flow))
            simd.store(state.y, index, simd.splat(np.float32(0), LANES))


@kernel
def initialize_ascents(anchor: Anchor, state: Iterates, group: int, weight: float) -> None:
    """Set the ascents of the arcs of `group`. Each vertex's best arc gets 0, where float32 is most precise."""
    max_arc_count = 0
    for v in range(len(anchor.root_mask)):  # np.diff would add seconds of compile time
        max_arc_count = max(max_arc_count, state.starts[v + 1] - state.starts[v])
    y, arcs, gains = anchor.y[group], state.arcs[group], np.empty(max_arc_count * LANES)
    zero = simd.splat(0.0, LANES)
    for v in range(len(anchor.root_mask)):
        start, end, best = state.starts[v], state.starts[v + 1], simd.splat(-np.inf, LANES)
        root_mask = simd.load(anchor.root_mask[v], group * LANES, LANES)
        for position in range(start, end):
            upper, lower = arcs[position, UPPER] * LANES, arcs[position, LOWER] * LANES
            gain = simd.load(y, upper, LANES) - simd.load(y, lower, LANES) + (root_mask if lower else zero)
            simd.store(gains, (position - start) * LANES, gain)
            best = simd.maximum(best, gain)
        for position in range(start, end):
            ascent = (simd.load(gains, (position - start) * LANES, LANES) - best) * simd.splat(0.5 / weight, LANES)
            simd.store(state.ascents[group], position * LANES, simd.to_float32(ascent))
        for position in range(start, state.active_ends[group, v]):
            min_move = zero - simd.load(anchor.x[group], position * LANES, LANES)
            simd.store(state.x[group], (2 * position + 1) * LANES, simd.to_float32(min_move))
        simd.store(state.shifts[group], v * LANES, simd.to_float32(zero))
