"""Dual values on the full family, the upper bound that they give, and safe screening by it.

Let y[A, r] be dual values with Σ_r y[A, r] = value(A) and y[∅, r] = 0. A graph's value is the sum over r of
its value under y[·, r], and each term can be evaluated along a perfect ordering that starts at root r.
Vertex v then gains at most best[v, r] = max_P y[P + v, r] − y[P, r], and the root gains y[{r}, r]. So Σ best
bounds every graph, for any dual values and any list of roots: the iteration affects only its tightness.

No arc starts at the largest sets, which are most of a family under a clique limit. So outside the working family
their dual values are *streamed*: computed, used to update `best`, and discarded.
"""

import sys
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cmsl.methods.lattice.iteration import LANES
from cmsl.runtime.budget import Budget
from cmsl.runtime.jit import inline, kernel, simd
from cmsl.runtime.jit.atomic import is_set
from cmsl.runtime.jit.simd import aligned_zeros
from cmsl.structures.family import Family
from cmsl.structures.sets import PAD

_VECTORS_PER_THREAD = 50_000
_STREAMED = -1


class _DualArrays(NamedTuple):
    members: np.ndarray
    without: np.ndarray
    slots: np.ndarray
    """Each set's row in `y`, or `_STREAMED`."""
    y: np.ndarray
    max_gains: np.ndarray
    """(vertex, root): `best` on the working family only, or inf where the vertex is the root."""
    reduced_costs: np.ndarray
    singleton_slots: np.ndarray


class Dual:
    """An immutable dual solution, with `dual_values` on the `working` sets.

    The other sets get dual values that raise `best` only where that is unavoidable.
    """

    def __init__(
        self,
        family: Family,
        root_mask: np.ndarray,
        working: np.ndarray,
        dual_values: np.ndarray,
        budget: Budget,
    ) -> None:
        self._family, self._root_mask, self._budget = family, root_mask, budget
        stored = np.flatnonzero(working | (family.sizes < max(2, family.max_size)))
        slots = np.full(len(family), _STREAMED, np.int32)
        slots[stored] = np.arange(len(stored))
        y = aligned_zeros(len(stored) + budget.threads, root_mask.shape[1])  # plus a streaming buffer for each thread
        self._working = rows = np.flatnonzero(working)
        self._min_part_length = 1 + _VECTORS_PER_THREAD * LANES // root_mask.shape[1]

        def store_dual_values(part: slice) -> None:
            finite = np.where(np.isfinite(dual_values[part]), dual_values[part], 0.0)  # a maximum would ignore a NaN
            finite += ((family.values[rows[part]] - finite.sum(axis=1)) / finite.shape[1])[:, None]
            y[slots[rows[part]]] = finite

        budget.map_slices(store_dual_values, len(rows), self._min_part_length)
        self.reduced_costs = np.full(len(family), -np.inf)
        """Each set's value minus the largest sum of its dual values that does not raise `best`."""
        singletons, no_limits = slots[family.indices_by_size[1]], np.empty((0, 0))
        self._arrays = _DualArrays(
            family.members, family.subset_indices, slots, y, no_limits, self.reduced_costs, singletons
        )
        self._best = y[singletons]
        self._raise_best(rows[family.sizes[rows] > 1].astype(np.int32))
        self.working_bound = self.bound
        self._working_best = self._best
        self._arrays = self._arrays._replace(max_gains=self._best - root_mask)
        for level in family.indices_by_size[2:]:
            self._raise_best(level[~working[level]])

    @property
    def bound(self) -> float:
        """Σ best, plus the maximum rounding error in the sums of a good graph's dual values."""
        return float(self._best.sum() + 4 * self._family.n * sys.float_info.epsilon * np.abs(self._best).sum())

    def build_witness(self) -> dict[str, Any]:
        """Return the data from which a checker recomputes these dual values. Sets are ascending, then padded."""
        members, sentinel = self._family.members[self._working], self._family.n
        ascending = np.sort(np.where(members == PAD, sentinel, members), axis=1)
        return {
            "sets": np.where(ascending == sentinel, PAD, ascending).astype(np.int16),
            "best": self._working_best,
            "shares": self.get_dual_values(self._working),
            "even_from": max(2, self._family.max_size),
        }

    def get_dual_values(self, rows: np.ndarray) -> np.ndarray:
        output = np.empty((len(rows), self._best.shape[1]))
        self._budget.map_slices(
            lambda part: _gather_duals(self._arrays, rows[part], 0, output[part]), len(rows), self._min_part_length
        )
        return output

    def _raise_best(self, rows: np.ndarray) -> None:
        budget, values = self._budget, self._family.values
        buffer_rows = iter(range(len(self._arrays.y))[-budget.threads :])

        def raise_part(part: slice) -> np.ndarray:
            best = self._best.copy()
            _assign_duals(self._arrays, values, rows[part], next(buffer_rows), self._root_mask, best, budget.stop_flag)
            return best

        self._best = np.max(budget.map_slices(raise_part, len(rows), self._min_part_length), axis=0)

    def get_quick_losses(self) -> np.ndarray:
        """Return precomputed lower bounds on `compute_losses`, which are 0 except for the streamed sets.

        A graph that contains one of the largest sets uses an arc into that set under each root, and the total cost of
        those arcs is at least the amount by which the set's maximum dual values were lowered.
        """
        return np.where(self._arrays.slots == _STREAMED, -self.reduced_costs, 0.0)

    def compute_losses(self, cap: float, keep_mask: np.ndarray | None = None) -> np.ndarray:
        """Return, for each set, how far below `bound` every graph that contains it must be, truncated at `cap`.

        Under root r, an arc of v costs best[v, r] minus its gain. A graph in which C is complete has a path from {r}
        to C that uses some of the graph's own arcs, drops vertices between them, and never adds r. So the graph's
        loss is at least the sum over the roots of the shortest such path. The path stays within the graph's
        complete sets, so with `keep_mask`, the losses hold for the graphs of that subfamily, and others are `cap`.
        """
        family = self._family if keep_mask is None else self._family.restrict(keep_mask)
        rows = np.arange(len(family)) if keep_mask is None else np.flatnonzero(keep_mask)
        budget, total, group_count = self._budget, np.zeros(len(family)), self._best.shape[1] // LANES
        subset_indices = family.subset_indices
        threads = max(1, min(budget.threads, len(family) * group_count // _VECTORS_PER_THREAD))
        scratch = aligned_zeros(threads, 2, len(family), LANES)

        def sum_distances(first: int, thread: int) -> np.ndarray:
            group, (y, distances) = first + thread, scratch[thread]
            _gather_duals(self._arrays, rows, group * LANES, y)
            best = (self._best - self._root_mask)[:, group * LANES : (group + 1) * LANES].copy()
            distances[:] = cap
            distances[family.indices_by_size[1]] = np.where(np.isinf(best), 0, cap)
            _find_shortest_paths(family.members, subset_indices, y, best, distances, budget.stop_flag)
            return np.einsum("ij->i", distances)

        for first in range(0, group_count, threads):  # the order of summation is independent of the thread count
            for part in budget.run_parallel(partial(sum_distances, first), min(threads, group_count - first)):
                total += part
        losses = np.full(len(self._family), cap)
        losses[rows] = total
        return losses


def build_root_mask(n: int, roots: np.ndarray) -> np.ndarray:
    """Return an additive (vertex, root) mask: -inf where the vertex is the root, which has no parents, else 0."""
    return np.where(np.arange(n)[:, None] == roots, -np.inf, 0.0)


def estimate_screening_memory(set_count: int, threads: int) -> int:
    """Return the bytes that `Dual.compute_losses` needs."""
    return set_count * (16 + threads * (16 * LANES + 12))


@inline
def _compute_max_duals(arrays: _DualArrays, row: int, size: int, lane: int) -> Any:
    """Return the largest dual values of set `row`, from `lane` on, with which no arc into it exceeds `max_gains`."""
    root_count, max_duals = arrays.y.shape[1], simd.splat(np.inf, LANES)
    for column in range(size):
        subset_duals = simd.load(arrays.y, arrays.slots[arrays.without[row, column]] * root_count + lane, LANES)
        max_gain = simd.load(arrays.max_gains, arrays.members[row, column] * root_count + lane, LANES)
        max_duals = simd.minimum(max_duals, subset_duals + max_gain)
    return max_duals


@inline
def _compute_surplus(arrays: _DualArrays, row: int, size: int, offset: int, lane: int) -> Any:
    """Return how far a set's dual values exceed those it would have if one member were independent of the others."""
    y, root_count = arrays.y, arrays.y.shape[1]
    additive = simd.splat(-np.inf, LANES)
    for column in range(size):
        singleton = simd.load(y, arrays.singleton_slots[arrays.members[row, column]] * root_count + lane, LANES)
        subset = simd.load(y, arrays.slots[arrays.without[row, column]] * root_count + lane, LANES)
        additive = simd.maximum(additive, subset + singleton)
    return simd.maximum(simd.splat(0.0, LANES), simd.load(y, offset + lane, LANES) - additive)


@inline
def _lower_duals(arrays: _DualArrays, row: int, size: int, offset: int) -> None:
    """Lower the maximum dual values until they sum to the set's value: toward the additive ones, then uniformly.

    Additive dual values add no constraint on a superset, so far fewer sets raise the bound than after a uniform cut.
    """
    root_count, surplus = arrays.y.shape[1], simd.splat(0.0, LANES)
    for lane in range(0, root_count, LANES):
        surplus = surplus + _compute_surplus(arrays, row, size, offset, lane)
    total, reduction = simd.reduce_add(surplus), -arrays.reduced_costs[row]
    fraction = reduction / total if total > reduction else 1.0
    uniform = simd.splat((reduction - fraction * total) / root_count, LANES)
    for lane in range(0, root_count, LANES):
        cut = _compute_surplus(arrays, row, size, offset, lane) * simd.splat(fraction, LANES) + uniform
        simd.store(arrays.y, offset + lane, simd.load(arrays.y, offset + lane, LANES) - cut)


@kernel
def _assign_duals(
    arrays: _DualArrays,
    values: np.ndarray,
    rows: np.ndarray,
    buffer_row: int,
    root_mask: np.ndarray,
    best: np.ndarray,
    stop_flag: np.ndarray,
) -> None:
    """Raise `best` to cover the arcs into `rows`. Unless `max_gains` is empty, choose their dual values first."""
    y, root_count = arrays.y, arrays.y.shape[1]
    for row in rows:
        if is_set(stop_flag):
            return
        size, is_streamed = _count_members(arrays.members, row), arrays.slots[row] == _STREAMED
        offset = root_count * (buffer_row if is_streamed else arrays.slots[row])
        if len(arrays.max_gains):
            capacity = simd.splat(0.0, LANES)
            for lane in range(0, root_count, LANES):
                max_duals = _compute_max_duals(arrays, row, size, lane)
                simd.store(y, offset + lane, max_duals)
                capacity = capacity + max_duals
            arrays.reduced_costs[row] = values[row] - simd.reduce_add(capacity)
            if arrays.reduced_costs[row] <= 0:
                if not is_streamed:
                    _lower_duals(arrays, row, size, offset)
                continue
            uniform = simd.splat(arrays.reduced_costs[row] / root_count, LANES)
            for index in range(offset, offset + root_count, LANES):
                simd.store(y, index, simd.load(y, index, LANES) + uniform)
        for column in range(size):
            subset_offset = arrays.slots[arrays.without[row, column]] * root_count
            index = arrays.members[row, column] * root_count
            for lane in range(0, root_count, LANES):
                gain = simd.load(y, offset + lane, LANES) - simd.load(y, subset_offset + lane, LANES)
                gain = gain + simd.load(root_mask, index + lane, LANES)
                simd.store(best, index + lane, simd.maximum(simd.load(best, index + lane, LANES), gain))


@kernel
def _gather_duals(arrays: _DualArrays, rows: np.ndarray, first_lane: int, output: np.ndarray) -> np.ndarray:
    """Fill `output` with the dual values of `rows` from `first_lane` on. Streamed ones are recomputed bit for bit."""
    root_count, width = arrays.y.shape[1], output.shape[1]
    for index, row in enumerate(rows):
        for lane in range(first_lane, first_lane + width, LANES):
            if arrays.slots[row] == _STREAMED:
                duals = _compute_max_duals(arrays, row, _count_members(arrays.members, row), lane)
                duals = duals + simd.splat(arrays.reduced_costs[row] / root_count, LANES)
            else:
                duals = simd.load(arrays.y, arrays.slots[row] * root_count + lane, LANES)
            simd.store(output, index * width + lane - first_lane, duals)
    return output


@inline
def _count_members(members: np.ndarray, row: int) -> int:
    size = members.shape[1]
    while size and members[row, size - 1] == PAD:
        size -= 1
    return size


@kernel
def _find_shortest_paths(
    members: np.ndarray,
    without: np.ndarray,
    y: np.ndarray,
    best: np.ndarray,
    distances: np.ndarray,
    stop_flag: np.ndarray,
) -> None:
    """Run Bellman-Ford in alternating sweeps. `distances` is valid only after a sweep that changes nothing."""
    zero = simd.splat(0.0, LANES)
    changed_in = np.zeros(len(members), np.int32)  # the sweep that last reduced each set's distance
    sweep, changed = 0, True
    while changed and not is_set(stop_flag):
        for row in range(len(members) - 1, 0, -1):
            if changed_in[row] == sweep:
                distance = simd.load(distances, row * LANES, LANES)
                for column in range(_count_members(members, row)):
                    lower = without[row, column]
                    old_distance = simd.load(distances, lower * LANES, LANES)
                    if simd.any_greater(old_distance, distance):
                        simd.store(distances, lower * LANES, simd.minimum(old_distance, distance))
                        changed_in[lower] = sweep
        sweep, changed = sweep + 1, False
        for row in range(1, len(members)):
            for column in range(_count_members(members, row)):
                lower = without[row, column]
                if changed_in[lower] >= sweep - 1:
                    gain = simd.load(y, row * LANES, LANES) - simd.load(y, lower * LANES, LANES)
                    cost = simd.maximum(zero, simd.load(best, members[row, column] * LANES, LANES) - gain)
                    old_distance = simd.load(distances, row * LANES, LANES)
                    new_distance = simd.load(distances, lower * LANES, LANES) + cost
                    if simd.any_greater(old_distance, new_distance):
                        simd.store(distances, row * LANES, simd.minimum(old_distance, new_distance))
                        changed_in[row], changed = sweep, True
