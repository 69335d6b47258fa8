"""One pass of the sparse dynamic program, and why it finds an optimal graph whose value reaches the cutoff L.

A *state* (U, S, g) attaches the variables U to a complete set S outside U, with the total gain g. States are built in
order of |U| from (∅, ∅, 0). The root, which is the last variable, is never in U, so the optimum has U = V − root.

    eliminate   (U, S, g) and a pivot v     to  (U + v, P, g + gain(v, P))    for each P ⊇ S − v outside U + v
    join        two states with a common pivot, of which neither U meets the other's U or S    to their sums

Every state is such an attachment, so every result is a chordal graph. Conversely, take an optimal graph with the
fewest edges, and a perfect ordering from the root. Make each vertex v a child of the last of its parents P_v, or of
the root if it has none. In that tree, call *needed* the states whose U is a union of subtrees under one vertex v,
and whose S is the union of their tops' parents. Then S lies in the clique K = P_v + v. No rule loses a needed state:

1. *Pivots.* A child of v has v among its parents, unless v is the root and those are at most the root. So v is in the
   mask I, which is P − root (or else the root) after an elimination, and the intersection after a join.
2. *Order of joins.* A union of subtrees is a smaller union plus the one subtree that has its highest variable. So
   one side of a join is *connected*, which means the result of an elimination, and has the larger mask U.
3. *Bounds.* The rest of the graph is chordal on W = V − U, so g + R(W) ≥ L (see `simplicial_bound`). Any complete set
   C of the rest can come first in it. With B from `bayes.bound`, B(C) is at least the rest's later gains plus B(W).
   So g + s(C) + B(C) − B(W) ≥ L, for C = S and for every C within K.
4. *Dominance.* Any state (U, S', g') with S' ⊆ K could replace the subtrees, so g' ≤ g by optimality. A state is
   therefore dropped if another has S' ⊆ S and g' > g. States with equal U, S and g are merged, with the union of I.
5. *Exclusions.* By 4, K does not contain x if a state with S' ⊆ S + x has g' > g. Nor does it if C = S + x fails 3.
   The mask X collects such x, and a join keeps those of both sides. No later S or P of that clique may meet X.
6. *Parents.* A proper subset of P_v that contains S − v could replace P_v, with fewer edges. So it has a lower gain.

Rounding: a graph's value is taken as the exact sum of its float64 gains, so 6 compares gains exactly. The sums in 3
to 5 have an error, and there a comparison counts only beyond a margin that covers it.
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from cmsl.methods.sparse_dp.eliminations import eliminate_pivots
from cmsl.methods.sparse_dp.joins import Partners, join_states
from cmsl.methods.sparse_dp.states import STATE, StateLevel, concatenate_states, select_states, split_groups
from cmsl.methods.sparse_dp.tables import Tables
from cmsl.runtime.budget import Budget
from cmsl.runtime.cost_model import COSTS
from cmsl.runtime.progress import ProgressTracker
from cmsl.structures.graphs import Edge, unpack_mask

_INITIAL_CAPACITY = 1 << 20  # untouched pages take no memory
_BYTES_PER_CANDIDATE = 128  # beside the candidate itself: the sort keys, the selected state and its indices
_MAX_STATE_COUNT = 2**31 - 1
_PURPOSE = "the next level of the sparse dynamic program"


class SparseDynamicProgram:
    """One pass over the levels, which finds an optimal graph if its value is at least `cutoff`."""

    def __init__(self, tables: Tables, cutoff: float, budget: Budget) -> None:
        self._tables, self._budget, self._n = tables, budget, len(tables.parent_starts) - 1
        # A sum near the cutoff has up to 2n gains, and their magnitudes add up to at most twice B(∅).
        self._margin = 8 * self._n * sys.float_info.epsilon * float(tables.completion[0])
        self._cutoff = cutoff - self._margin
        self._levels: list[StateLevel] = []
        self._partners: list[Partners] = []
        self.state_count = 0
        self.deterministic_time = 0.0
        self._add_level(np.array([(0.0, 0, 0, 0, 2**self._n - 1, -1, -1)], STATE))

    def run(self, progress: ProgressTracker, time_limit: float) -> bool:
        """Compute all levels, and return whether that took less than about `time_limit` deterministic seconds."""
        for size in range(1, self._n):
            progress.report("sparse dynamic program", size / self._n)
            max_work = min((time_limit - self.deterministic_time) / COSTS.sparse_operation_time, 2**62)
            if (candidates := self._generate_candidates(size, int(max_work))) is None:
                return False
            self._budget.require(_BYTES_PER_CANDIDATE * len(candidates), _PURPOSE)
            states, work = select_states(self._tables, self._cutoff, candidates, self._margin, self._budget)
            self.deterministic_time += COSTS.sparse_operation_time * work
            self.deterministic_time += COSTS.sparse_candidate_time * len(candidates)
            del candidates
            self._add_level(states)
        return True

    @property
    def optimum(self) -> float:
        """After a complete `run`: the highest value of a graph that was found, or -inf."""
        return float(self._levels[-1].states["gain"].max(initial=-np.inf))

    def trace_edges(self) -> list[Edge]:
        """Return the edges of the graph whose value is `optimum`."""
        first_numbers = np.array([level.first_number for level in self._levels])

        def get_state(number: int) -> np.void:
            level = self._levels[first_numbers.searchsorted(number, "right") - 1]
            return level.states[number - level.first_number]

        edges, pending = [], [int(first_numbers[-1])]
        for state in map(get_state, pending):
            pending += [int(number) for number in (state["source"], state["partner"]) if number > 0]
            if state["partner"] < 0 <= state["source"]:
                (v,) = unpack_mask(int(state["eliminated"] ^ get_state(state["source"])["eliminated"]))
                edges += [(parent, v) for parent in unpack_mask(int(state["separator"]))]
        return edges

    def _add_level(self, states: np.ndarray) -> None:
        if self.state_count + len(states) > _MAX_STATE_COUNT:
            self._budget.require(np.inf, _PURPOSE)
        self._levels.append(StateLevel.from_states(states, self._n, self.state_count))
        self._partners.append(Partners.from_level(self._levels[-1], self._n))
        self.state_count += len(states)

    def _generate_candidates(self, size: int, max_work: int) -> np.ndarray | None:
        """Return the results of all steps to states of `size` variables, or None if they take more than `max_work`.

        The tasks are fixed, so neither their order in the result nor their total work depends on the threads.
        """
        arguments, previous, budget = (self._tables, self._cutoff), self._levels[-1], self._budget
        tasks = [partial(eliminate_pivots, *arguments, previous, part) for part in split_groups(previous.group_starts)]
        for level, partners in zip(self._levels[1:], self._partners[size - 1 : 0 : -1], strict=True):
            if len(partners.states):
                parts = split_groups(level.group_starts)
                tasks += [partial(join_states, *arguments, level, part, partners) for part in parts]
        counts: list[int] = []
        works: list[int] = []

        def run_task(task: Callable[..., tuple[int, int]]) -> np.ndarray:
            output, work_limit = np.empty(_INITIAL_CAPACITY, STATE), max_work - sum(works)
            count, work = task(output, work_limit, budget.stop_flag)
            counts.append(count)
            works.append(work)
            if sum(works) > max_work:
                return output[:0].copy()
            budget.require((sum(counts) + count) * STATE.itemsize, _PURPOSE)  # to concatenate the results
            if count <= len(output):
                return concatenate_states([output[:count]])
            output = np.empty(count, STATE)
            task(output, work_limit, budget.stop_flag)
            return output

        results = budget.map_parallel(run_task, tasks)
        self.deterministic_time += COSTS.sparse_operation_time * sum(works)
        return concatenate_states(results) if sum(works) <= max_work else None
