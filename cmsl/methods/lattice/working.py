"""The lattice LP on a working family: the restarts and the primal weight of its iteration."""

import math
import time
from collections.abc import Callable

import numpy as np

from cmsl.methods.lattice.anchor import Anchor, centre_sets, initialize_ascents, move_anchor
from cmsl.methods.lattice.iteration import ARC, LANES, UPPER, Iterates, run_pdhg
from cmsl.runtime.budget import Budget
from cmsl.runtime.jit.callback import Callback
from cmsl.runtime.jit.simd import aligned_zeros
from cmsl.search.warm_start import PrimalSolution, WarmStart
from cmsl.structures.family import Family

_CHECK_PERIOD = 32
_SUFFICIENT_DECAY = 0.2
_NECESSARY_DECAY = 0.8
_VECTORS_PER_THREAD = 6000
_ANCHOR_VECTORS_PER_THREAD = 100_000
_YIELD_CORE = Callback.from_function(lambda: time.sleep(0))


class WorkingLP:
    """`family` has the working sets of `start`. `weight` is the primal weight."""

    def __init__(self, family: Family, root_mask: np.ndarray, start: WarmStart, budget: Budget) -> None:
        self.weight, self._budget, primal = start.primal_weight, budget, start.primal
        self.iterations = self.work = 0
        vertex, lower, upper = family.list_parent_choices()
        group_count, set_count, order = root_mask.shape[1] // LANES, len(family), np.argsort(vertex, kind="stable")
        starts = np.cumsum([0, *np.bincount(vertex)])
        self._first_arcs = np.cumsum(family.sizes) - family.sizes
        arcs = np.stack([upper[order], lower[order], order], axis=1).astype(np.uint32)
        step_sizes = 1 / np.bincount(np.concatenate([upper, lower])).astype(np.float32)
        step_sizes[0] = 0
        self._state = Iterates(
            x=aligned_zeros(group_count, len(order), 2, LANES, dtype=np.float32),
            y=aligned_zeros(group_count, set_count, LANES, dtype=np.float32),
            ascents=aligned_zeros(group_count, len(order), LANES, dtype=np.float32),
            flows=aligned_zeros(group_count, set_count, LANES, dtype=np.float32),
            arcs=np.tile(arcs, (group_count, 1, 1)),
            starts=starts,
            active_ends=np.tile(starts[1:], (group_count, 1)),
            shifts=np.zeros((group_count, family.n, LANES), np.float32),
            step_sizes=step_sizes,
            sums=np.zeros((2, group_count, set_count), np.float32),
            residuals=np.zeros((2, group_count)),
        )
        x, (y, flows) = aligned_zeros(group_count, len(order), LANES), aligned_zeros(2, group_count, set_count, LANES)
        self._anchor = Anchor(x, y, flows, root_mask, family.values)
        positions = np.empty_like(order)
        positions[order] = np.arange(len(order))
        positions = positions[self._first_arcs[primal.uppers] + primal.columns]
        boundaries = np.searchsorted(primal.groups, np.arange(group_count + 1))

        def load_group(group: int) -> None:
            entries = slice(*boundaries[group : group + 2])
            x[group, positions[entries]] = primal.vectors[entries]
            y[group] = start.dual_values[:, group * LANES : (group + 1) * LANES]

        self._map_groups(load_group)

    @property
    def primal(self) -> PrimalSolution:
        state = self._state

        def list_entries(group: int) -> PrimalSolution:
            counts = state.active_ends[group] - state.starts[:-1] - 1
            positions = np.arange(counts.sum()) + np.repeat(state.starts[:-1] + 1 - np.cumsum(counts) + counts, counts)
            arcs = state.arcs[group].take(positions, axis=0).astype(int)
            columns, groups = arcs[:, ARC] - self._first_arcs[arcs[:, UPPER]], np.full(len(arcs), group)
            return PrimalSolution(arcs[:, UPPER], columns, groups, self._anchor.x[group].take(positions, axis=0))

        return PrimalSolution(*map(np.concatenate, zip(*self._map_groups(list_entries), strict=True)))

    @property
    def dual_values(self) -> np.ndarray:
        """A row for each set, and a column for each root."""
        y = self._anchor.y
        output = np.empty((y.shape[1], len(y), LANES))
        self._map_groups(lambda group: np.copyto(output[:, group], y[group]))
        return output.reshape(len(output), -1)

    def run(self, iterations: int) -> None:
        """Run about `iterations`, and restart when the residual has decayed enough, or has decayed and risen again."""
        self._move_anchor()
        remaining_checks = -(-iterations // _CHECK_PERIOD)
        while remaining_checks:
            self._map_groups(lambda group: initialize_ascents(self._anchor, self._state, group, self.weight))
            initial, residual = self._run_kernel(0, _CHECK_PERIOD)
            epoch_length, previous, remaining_checks = _CHECK_PERIOD, initial, remaining_checks - 1
            while remaining_checks and not (
                residual <= _SUFFICIENT_DECAY * initial or previous < residual <= _NECESSARY_DECAY * initial
            ):
                previous, (_, residual) = residual, self._run_kernel(epoch_length, _CHECK_PERIOD)
                epoch_length, remaining_checks = epoch_length + _CHECK_PERIOD, remaining_checks - 1
            self._run_kernel(epoch_length, 1, reflection=0.0)
            x_distance, y_distance = self._move_anchor()
            if x_distance > 1e-9 and y_distance > 1e-9:
                self.weight *= math.sqrt(y_distance / x_distance)

    def _run_kernel(self, first: int, count: int, reflection: float = 1.0) -> np.ndarray:
        """Run `count` iterations, and return the residuals of the first and the last."""
        state, budget, barrier = self._state, self._budget, np.zeros(1, np.int64)
        group_count, set_count, _ = state.y.shape
        work = count * int((state.active_ends - state.starts[:-1]).sum() + group_count * set_count)
        threads = max(1, min(budget.threads, group_count, work // _VECTORS_PER_THREAD // _CHECK_PERIOD))
        common_args = threads, barrier, _YIELD_CORE.target[0], budget.stop_flag
        budget.run_parallel(lambda thread: run_pdhg(state, first, count, reflection, thread, *common_args), threads)
        self.iterations, self.work = self.iterations + count, self.work + work
        return np.sqrt(state.residuals.sum(axis=1).clip(0))

    def _move_anchor(self) -> np.ndarray:
        """Move the anchor to the iterate, and return the primal and dual distances moved."""
        anchor, state = self._anchor, self._state
        squared_norms = self._map_groups(lambda group: move_anchor(anchor, state, group, self.weight))
        boundaries = np.linspace(0, len(anchor.values), len(anchor.y) + 1).astype(int).tolist()
        self._map_groups(lambda part: centre_sets(anchor, state, boundaries[part], boundaries[part + 1]))
        return np.sqrt(np.sum(squared_norms, axis=0))

    def _map_groups[T](self, task: Callable[[int], T]) -> list[T]:
        group_count, arc_count, _ = self._anchor.x.shape
        return self._budget.map_parallel(
            task, range(group_count), group_count * arc_count // _ANCHOR_VECTORS_PER_THREAD
        )
