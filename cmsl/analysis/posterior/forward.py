"""The forward pass: one level of the sums F, H and T, whose recurrence is in `exact`.

All three are stored as multiples of 2^E(S, U), where E is the best graph's total of the sets' exponents. H and T are
at most F, and F lies between that power and the number of graphs times it, so no range of scores overflows.

Each sum over subsets is built one member at a time: partial sum j covers the subsets that differ in the first j
members only, and partial sum j + 1 adds partial sum j of the state without member j.
"""

import numpy as np

from cmsl.analysis.posterior.states import (
    LANES,
    SCALE,
    STRIDE,
    SUM_F,
    SUM_H,
    SUM_T,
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
from cmsl.runtime.jit.bits import find_lowest_bit


@kernel
def sum_level(
    layout: StateLayout,
    groups: np.ndarray,
    level: int,
    current: Level,
    previous: Level,
    task_counter: np.ndarray,
    stop_flag: np.ndarray,
) -> None:
    """Compute the states of `level`. A group is the mask S of each lane, or -1, and then the offset of its states."""
    ints, floats = np.zeros((4, len(layout.size_offsets)), np.int64), np.zeros((6, len(layout.size_offsets)))
    while True:
        group = fetch_and_increment(task_counter)
        if group >= len(groups):
            return
        (size, _, free_count), offset = get_row_shape(layout, groups[group, 0]), groups[group, LANES]
        subset_size = (level - size) // 2
        for subset in layout.subsets[layout.size_offsets[subset_size] :][: layout.binomials[free_count, subset_size]]:
            if is_set(stop_flag):
                return
            _sum_splits(layout.states, offset, subset)
        for lane in range(LANES):
            if groups[group, lane] >= 0:
                _finish_row(layout, groups[group, lane], subset_size, offset + lane, current, previous, ints, floats)


@inline
def _sum_splits(states: np.ndarray, offset: int, subset: int) -> None:
    """Store the terms of H and F that split U = `subset` in two, with their own scale."""
    upper_bits, scale = subset & (subset - 1), simd.splat(-np.inf if subset else 0.0, LANES)
    submask = upper_bits
    while submask:
        first, second = offset + (subset ^ submask) * STRIDE, offset + submask * STRIDE
        scale = simd.maximum(scale, simd.load(states, first, LANES) + simd.load(states, second, LANES))
        submask = (submask - 1) & upper_bits
    sum_h, sum_f, submask = simd.splat(0.0, LANES), simd.splat(0.0 if subset else 1.0, LANES), upper_bits
    while submask:
        first, second = offset + (subset ^ submask) * STRIDE, offset + submask * STRIDE
        factor = simd.power_of_two(simd.load(states, first, LANES) + simd.load(states, second, LANES) - scale)
        first_f, second_f = simd.load(states, first + SUM_F, LANES), simd.load(states, second + SUM_F, LANES)
        first_h, second_h = simd.load(states, first + SUM_H, LANES), simd.load(states, second + SUM_H, LANES)
        sum_h = sum_h + factor * (first_h * second_f + second_h * first_f)
        sum_f = sum_f + factor * (simd.load(states, first + SUM_T, LANES) * second_f)
        submask = (submask - 1) & upper_bits
    simd.store(states, offset + subset * STRIDE + SCALE, scale)
    simd.store(states, offset + subset * STRIDE + SUM_F, sum_f)
    simd.store(states, offset + subset * STRIDE + SUM_H, sum_h)


@inline
def _finish_row(
    layout: StateLayout,
    row: int,
    subset_size: int,
    offset: int,
    current: Level,
    previous: Level,
    ints: np.ndarray,
    floats: np.ndarray,
) -> None:
    """Add the terms from other rows: those that drop a member of S, and those that add a member of U to S."""
    drop_records, drop_masks, add_records = ints[0], ints[1], ints[2]
    shifts, ratios, drop_scales, drop_terms = floats[0], floats[1], floats[2], floats[3]
    add_scales, add_terms = floats[4], floats[5]
    states, previous_records, records, root = layout.states, previous.records, current.records, len(layout.ranks)
    size, _, _ = get_row_shape(layout, row)
    record, set_count = locate_record(layout, current, row, subset_size)
    member = position = add_set_count = 0
    for v in range(len(layout.size_offsets) - 1):
        other_row = row ^ 1 << v
        if other_row < row:
            drop_records[member], ints[3, member] = locate_record(layout, previous, other_row, subset_size)
            drop_masks[member], member = get_lower_mask(row, 1 << v), member + 1
        elif 1 << v != root and subset_size:
            add_records[position], add_set_count = locate_record(layout, previous, other_row, subset_size - 1)
            shifts[position] = layout.exponents[other_row] - layout.exponents[row]
            ratios[position], position = layout.mantissas[other_row] / layout.mantissas[row], position + 1
    for index in range(set_count):
        subset = get_item(layout.subsets, layout.size_offsets[subset_size] + index)
        state = np.uint64(offset + subset * STRIDE)
        scale = split_scale = states[state]
        for j in range(size):
            entry = drop_records[j] + get_item(layout.ranks, insert_bit(subset, drop_masks[j]))
            drop_scales[j] = load_entry(previous_records, entry)
            drop_terms[j] = load_entry(previous_records, entry + (subset_size + 2 + j) * ints[3, j])
            scale = simd.maximum(scale, drop_scales[j])
        pending_bits = subset
        for j in range(subset_size):
            bit, pending_bits = np.uint64(find_lowest_bit(pending_bits)), pending_bits & (pending_bits - 1)
            add_scales[j], add_terms[j] = -np.inf, 0.0
            if ratios[bit]:
                entry = add_records[bit] + get_item(layout.ranks, delete_bit(subset, (1 << np.int64(bit)) - 1))
                add_scales[j] = load_entry(previous_records, entry) + shifts[bit]
                add_terms[j] = load_entry(previous_records, entry + (1 + j) * add_set_count) * ratios[bit]
                scale = simd.maximum(scale, add_scales[j])
        factor, add_sum, drop_sum = simd.power_of_two(split_scale - scale), 0.0, 0.0
        for j in range(subset_size):
            add_terms[j], add_sum = add_sum, add_sum + add_terms[j] * simd.power_of_two(add_scales[j] - scale)
        for j in range(size):
            drop_terms[j], drop_sum = drop_sum, drop_sum + drop_terms[j] * simd.power_of_two(drop_scales[j] - scale)
        add_terms[subset_size], drop_terms[size] = add_sum, drop_sum
        sum_h = add_sum - factor * states[state + np.uint64(SUM_H)]
        sum_f = sum_h + drop_sum + factor * states[state + np.uint64(SUM_F)]
        states[state] = records[np.uint64(record + index)] = scale
        states[state + np.uint64(SUM_F)], states[state + np.uint64(SUM_H)] = sum_f, sum_h
        states[state + np.uint64(SUM_T)] = sum_h + drop_sum
        for j in range(subset_size + 1):
            records[np.uint64(record + (1 + j) * set_count + index)] = sum_f - add_terms[j]
        for j in range(size + 1):
            records[np.uint64(record + (subset_size + 2 + j) * set_count + index)] = sum_h + drop_terms[j]
