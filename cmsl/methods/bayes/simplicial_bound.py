"""An upper bound on the best chordal graph on each set of variables, tighter than the best Bayesian network.

A simplicial vertex v of a chordal graph on W can come last in a perfect ordering, so the graph's value is at most

    R(W − v) + the best gain of v from parents in W − v.

The Bayesian-network recurrence takes the largest of these terms over v. But every chordal graph on two or more
vertices has two simplicial vertices (Dirac 1961), and is bounded by the terms of both. So R(W) is the *second* largest.
"""

import numpy as np

from cmsl.methods.bayes.bound import LANES, UndominatedParentSets, maximise_in_chunk
from cmsl.runtime.budget import Budget
from cmsl.runtime.jit import inline, kernel, simd, subroutine
from cmsl.runtime.jit.atomic import fetch_and_increment, is_set
from cmsl.runtime.jit.bits import find_lowest_bit
from cmsl.runtime.progress import ProgressTracker


def compute_subgraph_bounds(parents: UndominatedParentSets, budget: Budget, progress: ProgressTracker) -> np.ndarray:
    """Return R(W) for all 2^n sets W, by bit mask."""
    return parents.fill_table(_bound_chunks, False, budget, progress)


@kernel
def _bound_chunks(
    bounds: np.ndarray,
    run_starts: np.ndarray,
    masks: np.ndarray,
    gains: np.ndarray,
    chunks: np.ndarray,
    chunk_bits: int,
    task_counter: np.ndarray,
    stop_flag: np.ndarray,
    _thread: int,
) -> None:
    size = 1 << chunk_bits
    best, largest = np.empty((chunk_bits + 1, size + LANES)), np.empty(size)
    while not is_set(stop_flag):
        task_index = fetch_and_increment(task_counter)
        if task_index >= len(chunks):
            return
        start = chunks[task_index] << chunk_bits
        second = bounds[start : start + size]
        for offset in range(size):
            largest[offset] = second[offset] = 0.0  # no term is negative, and sets of one variable have the value 0
        for v in range(len(run_starts)):
            if v < chunk_bits:
                maximise_in_chunk(run_starts[v], masks, gains, chunks[task_index], best[v, :size])
            elif start >> v & 1:
                child_best, predecessors = best[chunk_bits, :size], bounds[start ^ 1 << v :]
                maximise_in_chunk(run_starts[v], masks, gains, (start ^ 1 << v) >> chunk_bits, child_best)
                for offset in range(size):
                    term = child_best[offset] + predecessors[offset]
                    largest[offset], second[offset] = _update_top_two(largest[offset], second[offset], term)
        _remove_low_variables(largest, second, best)


@subroutine
def _remove_low_variables(largest: np.ndarray, second: np.ndarray, best: np.ndarray) -> None:
    """Add the terms of the variables that vary within the chunk, from the smallest sets up."""
    for start in range(0, len(second), LANES):
        members = start
        while members:
            v = find_lowest_bit(members)
            members &= members - 1
            terms = simd.load(best, v * best.shape[1] + start, LANES) + simd.load(second, start ^ 1 << v, LANES)
            top_two = _update_top_two(simd.load(largest, start, LANES), simd.load(second, start, LANES), terms)
            simd.store(largest, start, top_two[0])
            simd.store(second, start, top_two[1])
        for offset in range(1, LANES):
            for v in range(3):
                if offset >> v & 1 and offset < len(second):
                    mask = np.uint64(start + offset)
                    term = best[v, mask] + second[mask ^ np.uint64(1 << v)]
                    largest[mask], second[mask] = _update_top_two(largest[mask], second[mask], term)


@inline
def _update_top_two[T](largest: T, second: T, term: T) -> tuple[T, T]:
    return simd.maximum(largest, term), simd.maximum(second, simd.minimum(largest, term))
