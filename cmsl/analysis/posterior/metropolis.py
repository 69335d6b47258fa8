"""The Metropolis kernel, and the basin hopping that discovers its multi-edge moves.

A move flips a fixed set of edges, so it is its own inverse. It is drawn independently of the graph, so the proposal
is symmetric. The *code* of the edge (u, w) is n·u + w + 1. A move adds the edges with positive codes and removes
those with negative codes, or the reverse.
"""

import math

import numpy as np

from cmsl.methods.local.climbing import climb_to_optimum, sample_partner, unlock_pair
from cmsl.methods.local.crossover import compute_graph_value, try_flip_edges
from cmsl.methods.local.edges import apply_toggle, can_toggle, compute_toggle_gain, label_components, undo_toggles
from cmsl.methods.local.perturbation import perturb_graph
from cmsl.methods.local.state import (
    ACTIVE,
    CURRENT,
    DIRTY,
    HALTED,
    LOG_LENGTH,
    WalkerState,
    fill_words,
    find_next_bit,
    has_bit,
    set_bit,
)
from cmsl.runtime.jit import inline, kernel, subroutine
from cmsl.runtime.jit.atomic import is_set
from cmsl.scores.score_requests import WORK

END = 0
"""Terminates each graph or move in a list of codes."""
_UNIFORM_PROBABILITY = 0.08  # of proposing a uniformly random pair
_UNLISTED_PROBABILITY = 0.16  # of proposing that, or a vertex and one of its `partners`, instead of a listed move
_MAX_FLIPS = 40


@kernel
def run_chain(
    fields: tuple, task: tuple, partners: np.ndarray, trace: np.ndarray, stop_flag: np.ndarray
) -> tuple[int, int]:
    """Append the graph to `trace` about every `thinning` steps, and return the trace's length and the step count."""
    state, (seed, work_limit, thinning, move_offsets, codes) = WalkerState(*fields), task
    np.random.seed(seed)
    n, end_work, length, step_count = len(state.graph), state.counters[WORK] + work_limit, 0, 0
    edges = np.empty((max(1, len(codes)), 2), np.int64)
    state.values[CURRENT] = compute_graph_value(state)
    label_components(state)
    while state.counters[WORK] < end_work and length + state.requested_sets.shape[1] * n < len(trace):
        if is_set(stop_flag) or state.counters[HALTED]:
            break
        # Among tied graphs every flip is accepted, so a fixed even interval would fix the parity of the edge count.
        interval = thinning + int(np.random.random() < 0.5)
        for _ in range(interval):
            type_draw, index_draw = np.random.random(), np.random.random()
            if type_draw < _UNLISTED_PROBABILITY or len(move_offsets) == 1:
                u = int(index_draw * n)
                if type_draw < _UNIFORM_PROBABILITY:
                    w = (u + 1 + int(np.random.random() * (n - 1))) % n
                else:
                    w = sample_partner(partners, u)
                _try_flip(state, u, w)
            else:
                move = int(index_draw * (len(move_offsets) - 1))
                _try_move(state, codes[move_offsets[move] : move_offsets[move + 1]], edges)
        step_count, state.counters[WORK] = step_count + interval, state.counters[WORK] + 40 * interval
        for u in range(n):
            w = find_next_bit(state.graph[u], u + 1)
            while w >= 0:
                trace[length], length, w = n * u + w + 1, length + 1, find_next_bit(state.graph[u], w + 1)
        trace[length], length = END, length + 1
    return length, step_count


@inline
def _try_flip(state: WalkerState, u: int, w: int) -> None:
    if not has_bit(state.required[u], w) and can_toggle(state, u, w):
        gain = compute_toggle_gain(state, u, w)
        if gain >= 0 or np.random.random() < math.exp(gain):
            apply_toggle(state, u, w)
            state.values[CURRENT] += gain


@inline
def _try_move(state: WalkerState, codes: np.ndarray, edges: np.ndarray) -> None:
    """Propose the move `codes`, if the graph has exactly its added edges or exactly its removed edges."""
    n, first_is_forward = np.uint32(len(state.graph)), False
    for index in range(len(codes)):
        pair = np.uint32(abs(codes[index]) - 1)
        edges[index, 0], edges[index, 1] = u, w = int(np.int64(pair // n)), int(np.int64(pair % n))
        is_forward = has_bit(state.graph[u], w) == (codes[index] < 0)
        first_is_forward = is_forward if index == 0 else first_is_forward
        if is_forward != first_is_forward or has_bit(state.required[u], w):
            return
    if len(codes) == 1:
        _try_flip(state, edges[0, 0], edges[0, 1])
    elif try_flip_edges(state, edges[: len(codes)], math.log(1 - np.random.random())):
        label_components(state)


@kernel
def explore_modes(fields: tuple, task: tuple, partners: np.ndarray, trace: np.ndarray, stop_flag: np.ndarray) -> int:
    """Run basin hopping, write the moves within `max_value_change` to `trace`, and return the trace's length."""
    state, (seed, work_limit, temperature, max_value_change) = WalkerState(*fields), task
    np.random.seed(seed)
    values, counters, end_work, length = state.values, state.counters, state.counters[WORK] + work_limit, 0
    values[CURRENT] = compute_graph_value(state)
    label_components(state)
    fill_words(state.bitsets[ACTIVE], -1)
    for v in range(len(state.graph)):
        set_bit(state.bitsets[DIRTY], v)
    climb_to_optimum(state, partners, stop_flag)
    while counters[WORK] < end_work and length + 2 * _MAX_FLIPS + 2 < len(trace):
        if counters[HALTED] or is_set(stop_flag):
            break
        counters[LOG_LENGTH], previous_value = 0, values[CURRENT]
        perturb_graph(state, partners, np.random.randint(len(state.graph)))
        for _ in range(2):  # with the perturbed edges locked, and then unlocked
            climb_to_optimum(state, partners, stop_flag)
            unlock_pair(state)
            if abs(values[CURRENT] - previous_value) < max_value_change:
                length = _record_changes(state, trace, length)
        counters[WORK] += 300
        if previous_value - values[CURRENT] > temperature * -math.log(1 - np.random.random()):
            undo_toggles(state, previous_value)
    return length


@subroutine
def _record_changes(state: WalkerState, trace: np.ndarray, start: int) -> int:
    """Write the edges that the undo log flips an odd number of times to `trace`, sorted, and return the new length."""
    n, end = len(state.graph), start
    if state.counters[LOG_LENGTH] > len(state.log):
        return start
    for change in state.log[: state.counters[LOG_LENGTH]]:
        code, index = n * min(change // n, change % n) + max(change // n, change % n) + 1, start
        while index < end and trace[index] < code:
            index += 1
        if index < end and trace[index] == code:
            for shifted in range(index + 1, end):
                trace[shifted - 1] = trace[shifted]
            end -= 1
        elif end - start == _MAX_FLIPS:
            return start
        else:
            for shifted in range(end, index, -1):
                trace[shifted] = trace[shifted - 1]
            trace[index], end = code, end + 1
    for index in range(start, end):
        if not has_bit(state.graph[(trace[index] - 1) // n], (trace[index] - 1) % n):
            trace[index] = -trace[index]
    trace[end] = END
    return end + (end > start)
