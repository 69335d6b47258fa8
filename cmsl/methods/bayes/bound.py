"""Optimal Bayesian networks as a bound (Rantanen 2017, section 3.4.1; Silander and Myllymäki 2006).

A chordal graph is a Bayesian network without immoralities, so the best way to add the remaining
variables with immoralities allowed bounds the best way without them.

The usual tables of best parent sets take n·2^(n−1) entries. Here each variable keeps only the parent
sets that score above all of their subsets, and the tables are rebuilt from those one cache-sized chunk at a
time. What stays in memory is one float64 for each set, and the values are not needed beside it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cmsl.runtime.budget import Budget
from cmsl.runtime.jit import kernel, simd, subroutine
from cmsl.runtime.jit.atomic import fetch_and_increment, is_set
from cmsl.runtime.jit.bits import find_lowest_bit
from cmsl.runtime.progress import ProgressTracker
from cmsl.structures.graphs import ParentChoice, unpack_mask

MAX_VARIABLES = 31
_CHUNK_BITS = 12
LANES = 8
_MAX_SERIAL_VARIABLES = 14
_clear_bit_0, _clear_bit_1, _clear_bit_2 = (simd.build_shuffle([i & ~bit for i in range(LANES)]) for bit in (1, 2, 4))


class UndominatedParentSets(NamedTuple):
    """Variable v has the ascending parent sets `masks[starts[v] : starts[v + 1]]`, with their `gains`."""

    starts: np.ndarray
    masks: np.ndarray
    gains: np.ndarray

    @classmethod
    def from_values(cls, values: np.ndarray, budget: Budget) -> UndominatedParentSets:
        """Find the undominated parent sets, given `values` indexed by bit mask with -inf for infeasible sets."""
        n = len(values).bit_length() - 1
        find = partial(_find_parent_sets, values, min(n, _CHUNK_BITS), budget.stop_flag)
        masks, gains = zip(*budget.map_parallel(find, range(n), 1 if n <= _MAX_SERIAL_VARIABLES else n), strict=True)
        return cls(np.cumsum([0, *map(len, masks)]), np.concatenate(masks), np.concatenate(gains))

    def fill_table(
        self, fill_chunks: Callable[..., None], is_descending: bool, budget: Budget, progress: ProgressTracker
    ) -> np.ndarray:
        """Return a table of all 2^n sets, whose entries the kernel `fill_chunks` computes from each other.

        A chunk holds the sets with the same high variables. It reads only chunks with more of them if `is_descending`,
        and otherwise only chunks with fewer. So those with equally many run in parallel.
        """
        n = len(self.starts) - 1
        budget.require(8 * 2**n, f"the Bayesian-network bound on {n} variables")
        table, chunk_bits = np.empty(2**n), min(n, _CHUNK_BITS)
        chunk_starts = np.arange((2**n >> chunk_bits) + 1) << chunk_bits
        run_starts = np.array(
            [start + np.searchsorted(self.masks[start:stop], chunk_starts) for start, stop in pairwise(self.starts)]
        )
        sizes, finished_count = np.bitwise_count(chunk_starts[:-1]), 0
        for size in sorted(range(n - chunk_bits + 1), reverse=is_descending):
            progress.report("Bayesian-network bound", finished_count / len(sizes))
            level, task_counter = np.flatnonzero(sizes == size), np.zeros(1, np.int64)
            arguments = table, run_starts, self.masks, self.gains, level, chunk_bits, task_counter, budget.stop_flag
            budget.run_parallel(partial(fill_chunks, *arguments), len(level))
            finished_count += len(level)
        return table


@dataclass(frozen=True, eq=False)
class BayesBound:
    """`completion[A]` is the best value of adding all other variables after the set A."""

    completion: np.ndarray
    parents: UndominatedParentSets

    @classmethod
    def build(cls, parents: UndominatedParentSets, budget: Budget, progress: ProgressTracker) -> BayesBound:
        """Compute the completion of all 2^n sets from `parents`, by dynamic programming."""
        return cls(parents.fill_table(_complete_chunks, True, budget, progress), parents)

    def _find_best_parents(self, v: int, allowed_mask: int) -> tuple[float, int]:
        """Return the maximum gain of `v` from parents within `allowed_mask`, and the mask of those parents."""
        entries = slice(self.parents.starts[v], self.parents.starts[v + 1])
        gains = np.where(self.parents.masks[entries] & ~allowed_mask, -np.inf, self.parents.gains[entries])
        return float(gains.max()), int(self.parents.masks[entries][gains.argmax()])

    def build_network(self) -> list[ParentChoice]:
        """Return an optimal Bayesian network, in topological order."""
        n, added_mask, network = len(self.parents.starts) - 1, 0, []
        for _ in range(n):
            choices = {v: self._find_best_parents(v, added_mask) for v in range(n) if not added_mask >> v & 1}
            _, v = max((gain + self.completion[added_mask | 1 << v], v) for v, (gain, _) in choices.items())
            network.append((v, frozenset(unpack_mask(choices[v][1]))))
            added_mask |= 1 << v
        return network


@subroutine
def maximise_over_subsets(best: np.ndarray) -> None:
    """Replace each entry of a table indexed by mask with the maximum over its subsets."""
    bit = 1
    if len(best) >= LANES:
        for start in range(0, len(best), LANES):
            lanes = simd.load(best, start, LANES)
            lanes = simd.maximum(lanes, _clear_bit_0(lanes))
            lanes = simd.maximum(lanes, _clear_bit_1(lanes))
            simd.store(best, start, simd.maximum(lanes, _clear_bit_2(lanes)))
        bit = LANES
    while LANES <= bit <= len(best) // 4:  # two variables in each pass
        for block in range(0, len(best), 4 * bit):
            for start in range(block, block + bit, LANES):
                neither = simd.load(best, start, LANES)
                first = simd.maximum(simd.load(best, start + bit, LANES), neither)
                second = simd.maximum(simd.load(best, start + 2 * bit, LANES), neither)
                both = simd.maximum(simd.load(best, start + 3 * bit, LANES), simd.maximum(first, second))
                simd.store(best, start + bit, first)
                simd.store(best, start + 2 * bit, second)
                simd.store(best, start + 3 * bit, both)
        bit *= 4
    while bit < len(best):
        for block in range(0, len(best), 2 * bit):
            lower, upper = best[block:], best[block + bit :]
            for offset in range(bit):
                upper[offset] = simd.maximum(upper[offset], lower[offset])
        bit *= 2


@subroutine
def maximise_in_chunk(
    run_starts: np.ndarray, masks: np.ndarray, gains: np.ndarray, chunk: int, best: np.ndarray
) -> None:
    """Fill `best`, for each set of `chunk`, with the maximum of `gains` over the `masks` that it contains.

    The masks that lie in chunk c are those from `run_starts[c]` to `run_starts[c + 1]`.
    """
    offset_mask, subset = np.uint64(len(best) - 1), chunk
    for index in range(len(best)):
        best[index] = -np.inf
    while True:
        for entry in range(np.uint64(run_starts[subset]), np.uint64(run_starts[subset + 1])):
            offset = np.uint64(masks[entry]) & offset_mask
            best[offset] = simd.maximum(best[offset], gains[entry])
        if not subset:
            break
        subset = (subset - 1) & chunk
    maximise_over_subsets(best)


@kernel
def _find_parent_sets(values: np.ndarray, chunk_bits: int, stop_flag: np.ndarray, v: int) -> tuple[np.ndarray, ...]:
    """Return the parent sets from which `v` gains more than from any of their subsets, and those gains."""
    size, child_bit = 1 << chunk_bits, 1 << v
    previous_best, best = np.empty(size), np.empty(size)
    masks, gains, count = np.empty(size, np.int64), np.empty(size), 0
    run_starts = np.zeros((len(values) >> chunk_bits) + 1, np.int64)
    for chunk in range(len(values) >> chunk_bits):
        start = chunk << chunk_bits
        run_starts[chunk] = run_starts[chunk + 1] = count
        # If the chunk's smallest set with v is infeasible, so are all of its supersets.
        if start & child_bit or is_set(stop_flag) or values[start | child_bit & -size] == -np.inf:
            continue
        maximise_in_chunk(run_starts, masks, gains, chunk, previous_best)
        improved = False
        for offset in range(size):
            parents = np.uint64(start + offset)
            gain = values[parents | np.uint64(child_bit)] - values[parents]  # 0 if v is a parent, NaN if infeasible
            best[offset] = simd.maximum(previous_best[offset], gain)
            improved |= gain > previous_best[offset]
        if not improved:
            continue
        maximise_over_subsets(best)
        if count + size > len(masks):
            masks, gains = np.concatenate((masks, masks)), np.concatenate((gains, gains))
        for offset in range(size):
            if best[offset] > previous_best[offset]:
                remaining_bits = offset
                while remaining_bits and best[offset ^ (remaining_bits & -remaining_bits)] < best[offset]:
                    remaining_bits &= remaining_bits - 1
                if not remaining_bits:
                    masks[count], gains[count] = start + offset, best[offset]
                    count += 1
    return masks[:count], gains[:count]


@kernel
def _complete_chunks(
    completion: np.ndarray,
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
    best = np.empty((chunk_bits + 1, size + LANES))  # the padding keeps rows out of each other's cache sets
    while not is_set(stop_flag):
        task_index = fetch_and_increment(task_counter)
        if task_index >= len(chunks):
            return
        start = chunks[task_index] << chunk_bits
        chunk = completion[start : start + size]
        for offset in range(size):
            chunk[offset] = 0.0  # no variable needs a parent, so no completion is negative
        for v in range(len(run_starts)):
            if start >> v & 1:
                continue
            child_best = best[min(v, chunk_bits), :size]
            maximise_in_chunk(run_starts[v], masks, gains, chunks[task_index], child_best)
            if v >= chunk_bits:
                successors = completion[start | 1 << v :]
                for offset in range(size):
                    chunk[offset] = simd.maximum(chunk[offset], child_best[offset] + successors[offset])
        _add_low_variables(chunk, best)


@subroutine
def _add_low_variables(chunk: np.ndarray, best: np.ndarray) -> None:
    """Maximize over each variable that varies within `chunk` as the next one, from the largest sets down."""
    group_size = min(LANES, len(chunk))
    for start in range(len(chunk) - group_size, -1, -group_size):
        absent_bits = (len(chunk) - group_size) & ~start
        while absent_bits:
            v = find_lowest_bit(absent_bits)
            absent_bits &= absent_bits - 1
            candidates = simd.load(best, v * best.shape[1] + start, LANES) + simd.load(chunk, start | 1 << v, LANES)
            simd.store(chunk, start, simd.maximum(simd.load(chunk, start, LANES), candidates))
        for offset in range(group_size - 2, -1, -1):
            for v in range(3):
                if offset | 1 << v < group_size and not offset >> v & 1:
                    mask = np.uint64(start + offset)
                    chunk[mask] = simd.maximum(chunk[mask], best[v, mask] + chunk[mask | np.uint64(1 << v)])
