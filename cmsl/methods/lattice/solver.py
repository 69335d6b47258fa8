"""The loop around the lattice LP: iterate, round the solution to graphs, screen, and detect a stall."""

import math
import sys
from collections.abc import Callable

import numpy as np

from cmsl.methods.lattice.program import LatticeLP
from cmsl.methods.local import LocalSearch
from cmsl.search.proof import Proof
from cmsl.search.state import Search
from cmsl.search.warm_start import WarmStart, WarmStartCache
from cmsl.structures.family import Family

# A round is the iterations between two passes over the full family.
_FIRST_ROUND_LENGTH = 96
_MIN_ROUND_LENGTH = 32
_ROUND_GROWTH = 1.25
_CONVERGED_GAP_FRACTION = 0.1  # the working family's part of the gap, below which rounds get shorter
_SLOW_PASS_FRACTION = 0.3  # of a round's work; a slower pass is mostly replaced by partial pricing
_PRICING_STEPS = 6
_SCREENING_GAP_RATIO = 3  # of the gap to a typical set's reduced cost
_SCREENING_GAP_REDUCTION = 1.3  # since the previous screening
_SCREENING_WORK_FRACTION = 0.15
_MAX_SURVIVING_FRACTION = 0.75  # above it, quick screening does not repay the copy
_STALL_ITERATIONS = 1500
_STALL_GAP_RATIO = 0.9
# The LP has converged if its bound and its primal value agree to a fraction of the gap, in consecutive rounds.
_ROOT_TOLERANCE = 0.001  # a poor incumbent can inflate the gap, and rounding needs an accurate solution
_CHILD_TOLERANCE = 0.03
_CONVERGED_ROUNDS = 2
_GROWING_STALL_FACTOR = 8  # while the working family still lacks sets
_LOCAL_SEARCH_FRACTION = 0.05
_MIN_LOCAL_SEARCH_TIME = 0.005
_ROUNDING_THRESHOLD = 0.3
_MAX_UNSCREENED_SETS = 300_000


class LatticeLPSolver:
    """`bound` covers the graphs of the initial family that reach the threshold of `search`.

    The LP's value of each such graph may exceed its value in `search` by `reward`.
    """

    def __init__(self, search: Search, lp: LatticeLP, local: LocalSearch, proof: Proof | None = None) -> None:
        self.search, self.lp, self.local, self.proof = search, lp, local, proof
        self.bound, self.reward = math.inf, 0.0
        self._is_root = False
        self._warm_start_cache: WarmStartCache | None = None
        self._scale = _estimate_scale(search, lp.family)
        self._round_length = float(_FIRST_ROUND_LENGTH)
        self._gap_at_screening = self._gap_at_progress = math.inf
        self._iterations = self._iterations_at_progress = self._converged_rounds = 0
        self._tolerance, self._last_incumbent = _ROOT_TOLERANCE, search.best
        self._needs_more_sets, self._round_time, self._step_count = True, 0.0, 1

    @classmethod
    def from_family(
        cls, search: Search, family: Family, local: LocalSearch, start: WarmStart | None = None
    ) -> LatticeLPSolver:
        """Create a solver for `family`, whose bound is not reported to `search`."""
        start = start or WarmStart.from_graph(family, search.best.edges, _estimate_scale(search, family))
        return cls(search, LatticeLP(family, start, search.budget), local)

    @classmethod
    def from_search(cls, search: Search, local: LocalSearch) -> LatticeLPSolver:
        """Create the root solver, which reports its bound and its screened family to `search`."""
        family, cache = search.family(), search.context.warm_start_cache
        start = cache.get_start(family) if cache else None
        solver = cls.from_family(search, family, local, start)
        solver._is_root, solver.proof = True, search.context.proof
        solver._warm_start_cache = None if start else cache
        return solver

    def create_child(self, lp: LatticeLP, proof: Proof | None, reward: float = 0.0) -> LatticeLPSolver:
        """Create a solver for a subset of these graphs, each of which gains `reward` more in `lp`."""
        child = LatticeLPSolver(self.search, lp, self.local, proof)
        child.reward, child._tolerance = self.reward + reward, _CHILD_TOLERANCE
        child.bound = math.inf if proof else self.bound  # the checker needs a witness from each child
        return child

    @property
    def is_closed(self) -> bool:
        return self.search.closes_gap(self.bound)

    @property
    def is_stalled(self) -> bool:
        """Whether the gap has stopped shrinking, as it does when the LP's optimum is fractional."""
        stall_limit = _STALL_ITERATIONS * (_GROWING_STALL_FACTOR if self._needs_more_sets else 1)
        # A better incumbent justifies one more round, since it screens more sets.
        has_converged = self._converged_rounds >= _CONVERGED_ROUNDS and self._last_incumbent is self.search.best
        return has_converged or self._iterations > 2 * self._iterations_at_progress + stall_limit

    def run(
        self,
        should_stop: Callable[[LatticeLP], bool] = lambda _: False,
        before_step: Callable[[float], None] = lambda _: None,
    ) -> None:
        """Run rounds until the gap closes, the LP stalls, or `should_stop(lp)` holds after a round.

        Each round is preceded by a call of `before_step` with the deterministic time of the previous round.
        """
        while not (self.is_closed or self.is_stalled or (self._is_root and self.search.is_proven)):
            before_step(self._round_time)
            self._run_round()
            if self._is_root:
                self.search.bound(self.bound)
                self.search.screen(self.lp.family)
            if should_stop(self.lp):
                return

    def _run_round(self) -> None:
        search, lp = self.search, self.lp
        start_iterations, start_work, start_time = lp.iterations, lp.work, lp.deterministic_time
        search.progress.report(f"lattice LP on {len(lp.family):,} sets")
        lp.run_iterations(int(self._round_length), search.slack / search.n / 10, self._step_count)
        self._iterations += lp.iterations - start_iterations
        search.count("lp_iterations", lp.iterations - start_iterations)
        # Adding the rewards has rounded the values of a graph's 2n sets.
        offset = self.reward - 4 * search.n * sys.float_info.epsilon * (self.reward and self._scale)
        if self.proof and lp.bound - offset < self.bound:
            self.proof.log_bound(lp.bound - offset, "lattice", **lp.build_witness())
        self.bound = min(self.bound, lp.bound - offset)
        self._round_time = lp.deterministic_time - start_time
        if not self.is_closed:
            roots = None, lp.iterations % search.n
            self.local.climb_from_edges(*(_round_edges(lp.compute_edge_marginals(root)) for root in roots))
            self.local.run_descent(_LOCAL_SEARCH_FRACTION * self._round_time - _MIN_LOCAL_SEARCH_TIME)
        gap = lp.bound - offset - search.best.value
        if gap < _STALL_GAP_RATIO * self._gap_at_progress:
            self._gap_at_progress, self._iterations_at_progress = gap, self._iterations
        # A poor incumbent would make the working family's iteration look far from converged.
        working_gap = min(lp.working_bound - offset - search.best.value, abs(lp.working_bound - lp.primal_value))
        duality_gap = working_gap + lp.bound - lp.working_bound
        self._converged_rounds = self._converged_rounds + 1 if duality_gap < self._tolerance * gap else 0
        self._last_incumbent = search.best
        self._adjust_round_length(duality_gap, working_gap, lp.work - start_work)
        if self._warm_start_cache:
            self._warm_start_cache.store(lp.start, lp.family)
            if len(lp.family) < _MAX_UNSCREENED_SETS:  # later solves need the sets that screening would remove
                return
        if not self.is_closed:
            self._screen_family(gap, search.screening_floor + offset)
            if self.lp is not lp:
                self._warm_start_cache = None

    def _adjust_round_length(self, gap: float, working_gap: float, round_work: int) -> None:
        self._needs_more_sets = working_gap < gap / 2
        is_pass_slow = self.lp.pass_work > _SLOW_PASS_FRACTION * round_work
        self._step_count = _PRICING_STEPS if self._needs_more_sets and is_pass_slow else 1
        if not self._needs_more_sets:
            self._round_length = min(self._round_length * _ROUND_GROWTH, _STALL_ITERATIONS + self._iterations / 8)
        elif working_gap < _CONVERGED_GAP_FRACTION * gap and self.lp.pass_work < round_work / 2:
            self._round_length = max(self._round_length / _ROUND_GROWTH, _MIN_ROUND_LENGTH)

    def _screen_family(self, gap: float, cutoff: float) -> None:
        """Screen thoroughly if `gap` is small and has shrunk since the last screening, or has stalled."""
        lp, typical_loss = self.lp, self.lp.typical_loss
        is_due = gap < min(self._gap_at_screening / _SCREENING_GAP_REDUCTION, _SCREENING_GAP_RATIO * typical_loss)
        if not (is_due or self.is_stalled or gap < typical_loss):
            return
        keep_mask = None if self.proof else lp.find_quick_survivors(cutoff)  # the checker has no quick screening
        kept_fraction = 1.0 if keep_mask is None else np.count_nonzero(keep_mask) / len(keep_mask)
        is_cheap = is_due and kept_fraction * lp.screening_work < _SCREENING_WORK_FRACTION * lp.work
        if is_cheap or (self.is_stalled and lp.screening_work < math.inf):
            self._gap_at_screening, self.lp = gap, lp.screen(cutoff, keep_mask)
            if self.proof:
                self.proof.log_screening(gap + self.search.best.value, "lattice", **lp.build_witness())
        elif keep_mask is not None and gap < typical_loss and kept_fraction < _MAX_SURVIVING_FRACTION:
            self.lp = lp.restrict(keep_mask)


def _estimate_scale(search: Search, family: Family) -> float:
    return max(search.slack, float(family.values.max()), search.best.value)


def _round_edges(marginals: np.ndarray) -> np.ndarray:
    """Return the edges whose `marginals` exceed the rounding threshold, from the highest down."""
    edges = np.argwhere(marginals > _ROUNDING_THRESHOLD)
    return edges[np.argsort(-marginals[edges[:, 0], edges[:, 1]], kind="stable")]
