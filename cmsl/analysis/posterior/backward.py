"""The backward pass: one level of the derivatives of ln Z, by transposing each operation of `forward`.

A state accumulates from the states that read it. In its record, each partial sum is replaced with the derivative by
the term that was added to it. F is the exponential of T under subset convolution, so ∂F(U) / ∂T(R) is F(U − R), and
T itself is no longer needed.
"""

import numpy as np

from cmsl.analysis.posterior.states import (
    GRAD_F,
    GRAD_H,
    LANES,
    STRIDE,
    SUM_F,
    SUM_H,
    Level,
    StateLayout,
    delete_bit,
    get_item,
    get_lower_mask,
    get_row_shape,
    insert_bit,
    load_entry,
    locate_record,
)
from cmsl.runtime.jit import inline, kernel, simd
from cmsl.runtime.jit.atomic import fetch_and_increment, is_set
from cmsl.runtime.jit.bits import bit_count, find_lowest_bit


@kernel
def differentiate_level(
    layout: StateLayout,
    groups: np.ndarray,
    level: int,
    current: Level,
    following: Level,
    gradient: np.ndarray,
    task_counter: np.ndarray,
    stop_flag: np.ndarray,
) -> None:
    """Add the contribution of `level` to ∂ ln Z / ∂ s(S) to `gradient[S]`."""
    ints, floats = np.zeros((5, len(layout.size_offsets)), np.int64), np.zeros((4, len(layout.size_offsets)))
    grad_t = np.empty(LANES * layout.binomials[-1, len(layout.binomials) // 2])
    while True:
        group = fetch_and_increment(task_counter)
        if group >= len(groups):
            return
        (size, _, free_count), offset = get_row_shape(layout, groups[group, 0]), groups[group, LANES]
        subset_size = (level - size) // 2
        for index in range(layout.binomials[free_count, subset_size]):
            if is_set(stop_flag):
                return
            subset = layout.subsets[layout.size_offsets[subset_size] + index]
            complement = (1 << free_count) - 1 ^ subset if subset else 0
            simd.store(grad_t, index * LANES, _collect_splits(layout.states, offset, subset, complement))
        for lane in range(LANES):
            row = groups[group, lane]
            if row >= 0:
                gradient[row] += _finish_row(
                    layout, row, subset_size, offset + lane, grad_t[lane:], current, following, ints, floats
                )


@inline
def _collect_splits(states: np.ndarray, offset: int, subset: int, complement: int) -> simd.Vector:
    """Store the terms of the derivatives by F and H from splits of supersets of `subset`, and return those for T."""
    state, submask = offset + subset * STRIDE, complement
    scale = simd.load(states, state, LANES)
    grad_f = grad_h = grad_t = simd.splat(0.0, LANES)
    while submask:
        other, union = offset + submask * STRIDE, offset + (subset | submask) * STRIDE
        factor = simd.power_of_two(scale + simd.load(states, other, LANES) - simd.load(states, union, LANES))
        other_f = simd.load(states, other + SUM_F, LANES)
        union_grad_h = factor * simd.load(states, union + GRAD_H, LANES)
        grad_f = grad_f - union_grad_h * simd.load(states, other + SUM_H, LANES)
        grad_h = grad_h - union_grad_h * other_f
        grad_t = grad_t + factor * simd.load(states, union + GRAD_F, LANES) * other_f
        submask = (submask - 1) & complement
    simd.store(states, state + GRAD_F, grad_f)
    simd.store(states, state + GRAD_H, grad_h)
    return grad_t


@inline
def _finish_row(
    layout: StateLayout,
    row: int,
    subset_size: int,
    offset: int,
    grad_t: np.ndarray,
    current: Level,
    following: Level,
    ints: np.ndarray,
    floats: np.ndarray,
) -> float:
    """Accumulate from the rows that reach `row` by adding or dropping a member, and return its part of the gradient."""
    add_records, add_masks, drop_records, drop_counts = ints[0], ints[1], ints[2], ints[3]
    shifts, ratios, add_grads, drop_grads = floats[0], floats[1], floats[2], floats[3]
    states, next_records, records, root = layout.states, following.records, current.records, len(layout.ranks)
    size, has_root, free_count = get_row_shape(layout, row)
    record, set_count = locate_record(layout, current, row, subset_size)
    member = position = add_set_count = feasible_bits = 0
    for v in range(len(layout.size_offsets) - 1):
        other_row = row ^ 1 << v
        if other_row < row and 1 << v != root:
            add_records[member], add_set_count = locate_record(layout, following, other_row, subset_size + 1)
            add_masks[member] = get_lower_mask(row, 1 << v)
            shifts[member] = layout.exponents[row] - layout.exponents[other_row]
            ratios[member], member = layout.mantissas[row] / layout.mantissas[other_row], member + 1
        elif other_row > row:
            drop_records[position], drop_counts[position] = locate_record(layout, following, other_row, subset_size)
            ints[4, position] = bit_count(row & ((1 << v) - 1))
            feasible_bits, position = feasible_bits | (layout.row_indices[other_row] >= 0) << position, position + 1
    derivative = 0.0
    for index in range(set_count):
        subset = get_item(layout.subsets, layout.size_offsets[subset_size] + index)
        state = np.uint64(offset + subset * STRIDE)
        scale, sum_f, sum_h = states[state], states[state + np.uint64(SUM_F)], states[state + np.uint64(SUM_H)]
        for j in range(max(subset_size, size) + 1):
            add_grads[j] = drop_grads[j] = 0.0
        for i in range(member):
            entry = add_records[i] + get_item(layout.ranks, insert_bit(subset, add_masks[i]) | add_masks[i] + 1)
            j = bit_count(subset & add_masks[i])
            factor = simd.power_of_two(scale + shifts[i] - load_entry(next_records, entry))
            add_grads[np.uint64(j)] += load_entry(next_records, entry + (1 + j) * add_set_count) * ratios[i] * factor
        pending_bits = feasible_bits & ~subset
        while pending_bits:
            bit, pending_bits = np.uint64(find_lowest_bit(pending_bits)), pending_bits & (pending_bits - 1)
            entry = drop_records[bit] + get_item(layout.ranks, delete_bit(subset, (1 << np.int64(bit)) - 1))
            j, factor = ints[4, bit], simd.power_of_two(scale - load_entry(next_records, entry))
            term = load_entry(next_records, entry + (subset_size + 2 + j) * drop_counts[bit])
            drop_grads[np.uint64(j)] += term * factor
        add_sum = 0.0
        for j in range(subset_size, -1, -1):
            add_grads[j], add_sum = add_sum, add_sum + add_grads[j]
        grad_f = add_sum + states[state + np.uint64(GRAD_F)]
        if size == 1 and has_root and subset_size == free_count:  # this state is Z
            grad_f = 1 / sum_f
        drop_sum = grad_f + get_item(grad_t, index * LANES)  # T is the last partial sum
        for j in range(size, -1, -1):
            records[np.uint64(record + (subset_size + 2 + j) * set_count + index)] = drop_sum
            drop_sum += drop_grads[j]
        grad_h = drop_sum + states[state + np.uint64(GRAD_H)]
        states[state + np.uint64(GRAD_F)], states[state + np.uint64(GRAD_H)] = grad_f, grad_h
        records[np.uint64(record + index)] = scale
        for j in range(subset_size):
            records[np.uint64(record + (1 + j) * set_count + index)] = grad_h - add_grads[j]
        # w(S) multiplies this row's F where other rows read it, and divides what this row reads from others.
        derivative += sum_f * add_sum - sum_h * drop_sum
    return derivative
