"""The lattice LP of a family, as an object that can be iterated, copied, and transferred to a changed family."""

import math
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from cmsl.methods.lattice.dual import Dual, build_root_mask, estimate_screening_memory
from cmsl.methods.lattice.iteration import LANES
from cmsl.methods.lattice.working import WorkingLP
from cmsl.runtime.budget import Budget
from cmsl.runtime.cost_model import COSTS
from cmsl.search.warm_start import PINNED, WarmStart, count_roots
from cmsl.structures.family import Family

# A round adds few sets to the working family, because most sets that raise an early bound never matter.
_ADDED_PER_VARIABLE = 1.5
_ADDED_FRACTION = 0.12  # of the working family
_SIZE_DISCOUNT = 0.4  # of a set's priority, for each member: its many subsets are added too
_MIN_USAGE = 0.1  # the mean over the roots, below which a working set is idle
_MAX_IDLE_ROUNDS = 3
_SAMPLE_SIZE = 2000
_PRICED_FRACTION = 0.02
_STORED_SET_COST = 5  # extra, relative to a set of the largest size, whose dual values are streamed
_SCREENING_SET_COST = 21  # vector operations for each set and group of roots
_SCREENING_ROUNDS = 3
_SCREENING_ITERATIONS = 300


def estimate_lp_memory(n: int, set_count: int, smaller_count: int, max_size: int) -> int:
    """Return the bytes for `set_count` sets and their family, of which `smaller_count` are below `max_size`."""
    return set_count * (50 + 12 * max_size) + smaller_count * 8 * count_roots(n)


def _sample_costs(reduced_costs: np.ndarray) -> np.ndarray:
    """Return the `reduced_costs` of some non-working sets."""
    sample = reduced_costs[:: 1 + len(reduced_costs) // _SAMPLE_SIZE]
    return sample[sample > -np.inf]


class LatticeLP:
    """No graph of `family` has a value above `bound`. The object is independent of any search or incumbent.

    `run_iterations` replaces arrays and never mutates them, so copies are cheap and independent. The methods that read
    the dual solution require a previous call of it.
    """

    def __init__(self, family: Family, start: WarmStart, budget: Budget) -> None:
        size = estimate_lp_memory(family.n, len(family), len(family) - len(family.indices_by_size[-1]), family.max_size)
        budget.require(size, f"the lattice LP on {len(family):,} sets")
        self.family, self.start, self.budget = family, start, budget
        self.bound = self.working_bound = math.inf
        """The latest bounds: on all graphs, and on those of the working family only."""
        self.primal_value = -math.inf
        """The value of the latest primal iterate, which need not be feasible."""
        self.iterations = self.work = 0
        """`work` counts vector operations: a deterministic measure of time."""
        self._dual: Dual | None = None

    @property
    def pass_work(self) -> int:
        """The `work` of one pass over the full family, whose vector operations are three times as fast."""
        stored_count = len(self.family) - len(self.family.indices_by_size[-1])
        return (len(self.family) + _STORED_SET_COST * stored_count) * len(self.start.roots) // LANES // 3

    @property
    def deterministic_time(self) -> float:
        """The `work`, in seconds of the reference machine."""
        return self.work * COSTS.lp_vector_time

    def restrict(self, keep_mask: np.ndarray) -> LatticeLP:
        """Return the warm-started LP on `keep_mask`, which must be closed under subsets and have all singletons."""
        restricted = copy(self)
        restricted.family, restricted.start = self.family.restrict(keep_mask), self.start.restrict(keep_mask)
        restricted._dual = None
        return restricted

    def screen(self, cutoff: float, keep_mask: np.ndarray | None = None) -> LatticeLP:
        """Return the LP on the sets that `find_survivors` keeps.

        Its working sets are pinned. Many have lost their supersets, and dropping their dual values undoes the bound.
        """
        lp = self.restrict(self.find_survivors(cutoff, keep_mask))
        lp.start = replace(lp.start, idle_rounds=np.where(lp.start.working, PINNED, lp.start.idle_rounds))
        return lp

    def with_values(self, values: np.ndarray) -> LatticeLP:
        """Return the warm-started LP on the same sets with other `values`."""
        other = copy(self)
        other.family, other.bound, other._dual = replace(self.family, values=values), math.inf, None
        return other

    def run_iterations(self, iterations: int, min_reduced_cost: float = 0.0, step_count: int = 1) -> None:
        """Iterate, bound the full family, and add working sets whose reduced cost exceeds `min_reduced_cost`.

        Sets are added `step_count` times. All but the last step price only the sets that were the most promising.
        """
        if step_count > 1 and self._dual and len(sample := _sample_costs(self._dual.reduced_costs)):
            costs, iterations, self._dual = self._dual.reduced_costs, iterations // step_count, None
            is_promising = (costs >= np.quantile(sample, 1 - _PRICED_FRACTION)) | (costs == -np.inf)
            part = self.restrict(keep_mask := self.family.compute_closure(is_promising | self.start.working))
            for _ in range(step_count - 1):
                part._run_step(iterations, min_reduced_cost)
            self.start = self.start.merge_restricted(part.start, keep_mask)
            self.iterations, self.work = part.iterations, part.work
            del part
        self._run_step(iterations, min_reduced_cost)

    def _run_step(self, iterations: int, min_reduced_cost: float) -> None:
        family, start = self.family, self.start
        root_mask = build_root_mask(family.n, start.roots)
        working_family = family.restrict(start.working)
        lp = WorkingLP(working_family, root_mask, start, self.budget)
        lp.run(iterations)
        self.iterations += lp.iterations
        self.work += lp.work // 3 + self.pass_work

        self._dual = None  # its memory is needed for the next one
        self._dual = dual = Dual(family, root_mask, start.working, lp.dual_values, self.budget)
        self.bound, self.working_bound = dual.bound, dual.working_bound

        primal = lp.primal
        arc_usage = np.einsum("ij->i", primal.vectors) / len(start.roots)
        usage = np.bincount(primal.uppers, arc_usage, len(working_family))
        lower_values = working_family.values[working_family.subset_indices[primal.uppers, primal.columns]]
        self.primal_value = float(np.sum(usage * working_family.values) - np.sum(arc_usage * lower_values))
        working, idle_rounds = self._select_sets(usage > _MIN_USAGE, dual.reduced_costs, min_reduced_cost)
        primal = primal.restrict(working[start.working])
        primal = primal._replace(uppers=np.flatnonzero(start.working[working])[primal.uppers])
        dual_values = dual.get_dual_values(np.flatnonzero(working))
        self.start = WarmStart(working, start.roots, primal, dual_values, lp.weight, idle_rounds)

    def _select_sets(self, used: np.ndarray, costs: np.ndarray, min_cost: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the mask of recently `used` sets and those with the highest reduced `costs`, and the idle rounds."""
        working, idle = self.start.working, self.start.idle_rounds.copy()
        rows = np.flatnonzero(working)
        idle[rows] = np.where(idle[rows] == PINNED, PINNED, np.minimum(idle[rows] + 1, _MAX_IDLE_ROUNDS) * ~used)
        next_working = working & (idle < _MAX_IDLE_ROUNDS)
        entering = np.flatnonzero(costs > min_cost)
        max_new_sets = int(max(_ADDED_PER_VARIABLE * self.family.n, _ADDED_FRACTION * len(rows)))
        if len(entering) > max_new_sets:
            priorities = costs[entering] * _SIZE_DISCOUNT ** self.family.sizes[entering]
            entering = entering[np.argpartition(-priorities, max_new_sets)[:max_new_sets]]
        next_working[entering] = True
        next_working = self.family.compute_closure(next_working)
        added = np.flatnonzero(next_working > working)
        idle[added[idle[added] > 0]] = PINNED  # it was dropped before, and would cycle
        return next_working, idle

    @property
    def typical_loss(self) -> float:
        """An estimate of how far below `bound` a graph with a typical non-working set must be."""
        assert self._dual is not None
        sample = _sample_costs(self._dual.reduced_costs)
        return -float(np.median(sample)) if len(sample) else math.inf

    @property
    def screening_work(self) -> float:
        """The estimated `work` of `find_survivors`, or inf if that does not fit in memory."""
        fits = self.budget.fits(estimate_screening_memory(len(self.family), self.budget.threads))
        return _SCREENING_SET_COST * len(self.family) * len(self.start.roots) / LANES if fits else math.inf

    def find_survivors(self, cutoff: float, keep_mask: np.ndarray | None = None) -> np.ndarray:
        """Return the mask of the sets that a graph with a value of at least `cutoff` may contain.

        `keep_mask`, from `find_quick_survivors`, saves time.
        """
        assert self._dual is not None
        max_loss = self.bound - cutoff
        is_kept = self._dual.compute_losses(2 * max_loss, keep_mask) <= max_loss
        return self.family.compute_interior(is_kept)

    def find_quick_survivors(self, cutoff: float) -> np.ndarray:
        """Like `find_survivors`, without a pass over the family. It removes only sets of the largest size."""
        assert self._dual is not None
        return self._dual.get_quick_losses() <= self.bound - cutoff

    def run_screening(self, cutoff: float) -> LatticeLP:
        """Return the LP on the sets that survive a few more rounds of iteration and screening at `cutoff`."""
        lp = copy(self)
        for _ in range(_SCREENING_ROUNDS):
            lp.run_iterations(_SCREENING_ITERATIONS)
            lp = lp.screen(cutoff)
        return lp

    def build_witness(self) -> dict[str, Any]:
        """Return the certificate data for `bound`."""
        assert self._dual is not None
        return self._dual.build_witness() | {"roots": self.start.roots}

    def get_dual_values(self) -> np.ndarray:
        """Return the dual values, with a row for each set of the family."""
        assert self._dual is not None
        return self._dual.get_dual_values(np.arange(len(self.family)))

    def compute_edge_marginals(self, root: int | None = None) -> np.ndarray:
        """Return each edge's weight under `root`, or its mean over all roots, as a lower triangular matrix."""
        n, (uppers, columns, groups, vectors) = self.family.n, self.start.primal
        if root is None:
            usage = np.einsum("ij->i", vectors) / len(self.start.roots)
        else:
            usage = vectors[:, root % LANES] * (groups == root // LANES)
        members = self.family.members[np.flatnonzero(self.start.working)]
        arc_usage = np.bincount(uppers * members.shape[1] + columns, usage, members.size).reshape(members.shape)
        row, column = np.nonzero(arc_usage)
        pairs = members[row, column, None] * (n + 1) + members[row] % (n + 1)  # the last column is for `PAD`
        weights = np.repeat(arc_usage[row, column], members.shape[1])
        directed = np.bincount(pairs.ravel(), weights, (n + 1) ** 2).reshape(n + 1, n + 1)
        return np.tril(directed + directed.T, -1)[:n, :n]
