"""Make the cluster bound valid for every parent set choice at minimum cost, and screen by it."""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import combinations, count
from typing import NamedTuple

import numpy as np

from cmsl.methods.candidate_generation import generate_candidates
from cmsl.methods.clusters.bound import ClusterBound
from cmsl.methods.clusters.multipliers import MultiplierOptimizer
from cmsl.methods.local import LocalSearch
from cmsl.runtime.cost_model import COSTS
from cmsl.scores.supersets.distributed import DistributedScan
from cmsl.scores.supersets.tables import scan_table
from cmsl.scores.supersets.thresholds import NO_FILTER, GainThreshold, ScanRequest, ScanResult, build_constant_threshold
from cmsl.search.state import Search
from cmsl.structures import sets
from cmsl.structures.family import Family

_CHEAP_TABLE_TIME = 0.05  # a table of small sets may take this long,
_PRICING_TIME_FRACTION = 0.1  # or this fraction of the scan's time
# Relaxations, as fractions of a variable's maximum gain. Under BDeu a small one prunes the parent sets that nearly
# separate all rows. A large one keeps too many sets for a proof, but still gives a bound.
_SMALL_RELAXATIONS = 0.04, 0.02, 0.01, 0.005
_LARGE_RELAXATIONS = 0.1, 0.25, 0.5, 0.75, 0.9, 1.0
_FILTER_DEPTH_RATIO = 0.7  # of the scan that yields a set filter, to the full scan
_MAX_FILTERED_TIME_RATIO = 0.7  # that scan and the filtered one must take less than this fraction of the time
_MAX_PRICING_ROUNDS = 4
_MAX_GAP_INCREASE = 0.02  # optimize again while a table's choices add more than this fraction of the gap
_FAST_SCAN_TIME = 0.25
_MAX_TIME_RATIO = 0.85  # a relaxation must reduce the scan's time to this fraction
_BASE_SET_COUNT = 20_000
_SETS_PER_SCAN_SECOND = 20_000
_SETS_PER_RESCAN_SECOND = 150_000  # the LP on this many sets takes as long as a second of a completed scan
_MAX_SCANS, _MAX_FAST_SCANS = 3, 6
_MAX_OVERRUN = 4  # a scan is aborted at this multiple of its work limit


type _Fraction = float | np.ndarray  # of the maximum gain, for all variables or for each


class ScreeningResult(NamedTuple):
    """The bound and the candidate family for the graphs within a clique size, each None if not computed."""

    bound: ClusterBound | None = None
    family: Family | None = None


class _TableBound(NamedTuple):
    """A bound that is valid for the choices within `table`, which has the values of all sets up to `size`."""

    bound: ClusterBound
    table: np.ndarray
    size: int


class _ScanPlan(NamedTuple):
    """A relaxation fraction, the scan's estimated time with it, and for a slow scan the family that it should keep."""

    fraction: float
    estimated_time: float
    family: Family | None = None

    @property
    def max_sets(self) -> float:
        """The set count above which the LP costs more than another scan."""
        return _BASE_SET_COUNT + _SETS_PER_SCAN_SECOND * self.estimated_time


class ClusterScreen:
    """Screens the graphs with cliques of up to `max_size`, in a deterministic time of about `work_limit`.

    It calls `before_step` with the estimated time of each table, scan, annealing round and batch of sets.
    """

    def __init__(
        self,
        search: Search,
        local: LocalSearch,
        max_size: int,
        work_limit: float,
        before_step: Callable[[float], None] = lambda _: None,
    ) -> None:
        self._search, self._objective, self._local = search, search.objective, local
        self._max_size, self._work_limit, self._before_step = max_size, work_limit, before_step
        self._scan = search.objective.score.build_parent_set_scan(search.budget)
        if self._scan and (pool := search.context.scan_pool):
            self._scan = DistributedScan(self._scan, pool, search.progress, search.add_note)
        self._set_filter = NO_FILTER

    def estimate_time(self) -> float:
        """Return a fast, optimistic estimate of the time of `screen`. Counting stops at `work_limit`."""
        threshold = build_constant_threshold(self._objective.pairs.compute_vertex_strengths(np.max) / 2)
        scan_time = self._estimate_scan_time(threshold, _SMALL_RELAXATIONS[0])
        return min(self._estimate_table_time(self._max_size), scan_time)

    def screen(self, max_sets: float) -> ScreeningResult:
        """Return a bound and the family that it keeps, unless that exceeds `work_limit` or `max_sets`."""
        if min(self._estimate_table_time(self._max_size), self._first_scan_time) > self._work_limit:
            return ScreeningResult()
        if self._table_bound.size == self._max_size:
            return ScreeningResult(self._table_bound.bound, self._generate_family(self._table_bound.bound, max_sets))
        screening = ScreeningResult()
        self._prepare_set_filter(self._table_bound.bound)
        for scan_count in count(1):
            bound = self._table_bound.bound
            plan = self._plan_scan(bound, max_sets)
            if plan is None:
                break
            self._before_step(plan.estimated_time)
            if (result := self._scan_all_choices(bound, plan.fraction)) is None:
                break
            certified = self._relax_bound(bound, plan.fraction, result.excess.max(axis=1))
            expected = self._relax_bound(bound, plan.fraction)
            if (certified.best_gains <= expected.best_gains).all():
                return ScreeningResult(certified, plan.family or self._generate_family(certified, max_sets))
            # The scan found large parent sets, such as a parity's. They may improve the graph and the multipliers.
            self._start_local_search(result)
            gap = certified.value - self._search.best.value
            can_retry = scan_count < self._get_max_scan_count(plan)
            can_retry &= certified.value - expected.value > _MAX_GAP_INCREASE * gap
            retry_sets = _BASE_SET_COUNT + _SETS_PER_RESCAN_SECOND * result.deterministic_time.sum()
            family = self._generate_family(certified, min(max_sets, retry_sets) if can_retry else max_sets)
            if family is not None or screening.bound is None or certified.value < screening.bound.value:
                screening = ScreeningResult(certified, family)
            if family is not None or not can_retry:
                break
            self._optimizer.add_scan_result(result)
            self._table_bound = self._optimize_on_table(self._table_bound.table, self._table_bound.size)
        return screening

    def _get_max_scan_count(self, plan: _ScanPlan) -> int:
        """Return how many scans like `plan` may run, each after optimizing the multipliers again."""
        if plan.estimated_time <= _FAST_SCAN_TIME:
            return int(min(_MAX_FAST_SCANS, self._work_limit / COSTS.min_pricing_time))
        return _MAX_SCANS if _MAX_SCANS * plan.estimated_time <= self._work_limit else 1

    def _prepare_set_filter(self, bound: ClusterBound) -> None:
        """If it saves time, let later scans skip the parent sets that a shallow scan's relaxed bound screens out.

        Every parent set of a chordal graph is complete in it. So the graphs that reach the search's threshold use no
        skipped choice, and later bounds stay valid for them. A certificate's checker needs a bound on all choices.
        """
        search, scan, threshold = self._search, self._scan, bound.threshold
        if not (scan and scan.uses_set_filter) or search.context.proof or (self._objective.edge_weights > 0).any():
            return
        if (unfiltered_time := self._estimate_scan_time(threshold, 0.0)) <= _FAST_SCAN_TIME:
            return
        # A child is closed at about this many occupied cells. Only those that stay open longest are relaxed.
        depths = (self._compute_relaxation(threshold, 1.0) / (-scan.max_gains).clip(0.5)).clip(1)
        fractions = (1 - _FILTER_DEPTH_RATIO * depths.max() / depths).clip(0)
        cutoff, singleton_scores = search.screening_floor, self._objective.singleton_scores[:-1]
        shallow_time = self._estimate_scan_time(threshold, fractions)
        self._set_filter = self._relax_bound(bound, fractions).build_set_filter(cutoff, singleton_scores)
        total_time = shallow_time + self._estimate_scan_time(threshold, 0.0)
        self._set_filter = NO_FILTER  # that filter was only a prediction
        if total_time < min(_MAX_FILTERED_TIME_RATIO * unfiltered_time, self._work_limit):
            self._before_step(shallow_time)
            if result := self._scan_all_choices(bound, fractions):
                relaxed_bound = self._relax_bound(bound, fractions, result.excess.max(axis=1))
                self._set_filter = relaxed_bound.build_set_filter(cutoff, singleton_scores)

    def _plan_scan(self, bound: ClusterBound, max_sets: float) -> _ScanPlan | None:
        """Choose the largest relaxation that keeps few sets. Before a slow scan, check that the family fits."""
        plans = [_ScanPlan(0.0, self._estimate_scan_time(bound.threshold, 0.0))]
        if plans[0].estimated_time <= min(_FAST_SCAN_TIME, self._work_limit):
            return plans[0]
        for fraction in _SMALL_RELAXATIONS:
            scan_time = self._estimate_scan_time(bound.threshold, fraction)
            base_time = plans[-1].estimated_time
            if scan_time > self._work_limit or self._work_limit >= base_time < scan_time / _MAX_TIME_RATIO:
                break
            plans.insert(-1, _ScanPlan(fraction, scan_time))
        plans = [plan for plan in plans if plan.estimated_time <= self._work_limit]
        for plan in plans:
            set_limit = max_sets if plan is plans[-1] else min(max_sets, plan.max_sets)
            if (family := self._generate_family(self._relax_bound(bound, plan.fraction), set_limit)) is not None:
                return plan._replace(family=family)
        return None

    def compute_relaxed_bound(self, work_limit: float) -> ClusterBound | None:
        """Return the lowest bound within a new `work_limit`, regardless of how many sets it keeps."""
        self._work_limit = work_limit
        if self._scan is None and self._estimate_table_time(self._max_size) > self._work_limit:
            return None
        bound = self._table_bound.bound
        if self._table_bound.size == self._max_size:
            return bound
        for fraction in (0.0, *_LARGE_RELAXATIONS):
            is_affordable = self._estimate_scan_time(bound.threshold, fraction) <= self._work_limit
            if is_affordable and (result := self._scan_all_choices(bound, fraction)):
                return self._relax_bound(bound, fraction, result.excess.max(axis=1))
        return None

    @cached_property
    def _optimizer(self) -> MultiplierOptimizer:
        optimizer = MultiplierOptimizer(self._search, self._max_size, self._before_step)
        optimizer.optimize_multipliers(extend=True)
        return optimizer

    @cached_property
    def _first_scan_time(self) -> float:
        return self._estimate_scan_time(self._optimizer.bound.threshold, _SMALL_RELAXATIONS[0])

    @cached_property
    def _table_bound(self) -> _TableBound:
        """The bound from the largest cheap table, or from the full table if that is faster than a scan."""
        max_size, full_table_time = self._max_size, self._estimate_table_time(self._max_size)
        scan_time = min(self._first_scan_time, self._work_limit)
        cheap_time = max(_CHEAP_TABLE_TIME, _PRICING_TIME_FRACTION * min(scan_time, full_table_time))
        sizes = [min(3, max_size) if self._estimate_table_time(3) <= cheap_time else 2]
        while sizes[-1] + 1 < max_size and self._estimate_table_time(sizes[-1] + 1) <= cheap_time:
            sizes.append(sizes[-1] + 1)
        if full_table_time <= max(scan_time, cheap_time) and sizes[-1] < max_size:
            sizes.append(max_size)
        for size in sizes:
            self._before_step(self._estimate_table_time(size))
            table_bound = self._optimize_on_table(self._search.compute_table(size), size)
        return table_bound

    def _optimize_on_table(self, table: np.ndarray, size: int) -> _TableBound:
        search, optimizer = self._search, self._optimizer
        for remaining_rounds in range(_MAX_PRICING_ROUNDS, -1, -1):
            result = scan_table(table, size, optimizer.bound.threshold, search.budget)
            bound = optimizer.bound.raise_gains(result.excess.max(axis=1).clip(0))
            increase, gap = bound.value - optimizer.bound.value, bound.value - search.best.value
            if not remaining_rounds or increase <= _MAX_GAP_INCREASE * gap:
                break
            if remaining_rounds == _MAX_PRICING_ROUNDS:
                self._start_local_search(result)
            optimizer.add_scan_result(result)
        return _TableBound(bound, table, size)

    def _start_local_search(self, result: ScanResult) -> None:
        """Start the local search from the clique of the largest excess, and from all with a positive excess."""
        excess, slots = result.excess.max(axis=1), result.excess.argmax(axis=1)
        children = [v for v in np.argsort(-excess, kind="stable").tolist() if excess[v] > 0]
        cliques = [sorted({v, *result.members[v, slots[v]].tolist()} - {sets.PAD}) for v in children]
        edge_lists = [[edge for clique in part for edge in combinations(clique, 2)] for part in (cliques[:1], cliques)]
        self._local.climb_from_edges(*([*edges, *self._search.best.edges] for edges in edge_lists))

    def _estimate_table_time(self, size: int) -> float:
        set_count = sets.count_sets(self._search.n, min(size, 64))
        if not self._search.budget.fits(8 * set_count):
            return math.inf
        return self._objective.estimate_table_time(size) + COSTS.table_scan_member_time * size * set_count

    def _convert_threshold(self, threshold: GainThreshold) -> GainThreshold:
        """Return a threshold on raw gains, which each choice exceeds by at least its excess over `threshold`.

        An edge's weight lowers its penalty. A penalty must not be negative, so the remainder lowers `base` instead.
        """
        weights = self._objective.edge_weights
        penalties = threshold.edge_penalties - weights[:-1, :-1] if weights.size else threshold.edge_penalties
        base = threshold.base + penalties.clip(max=0).sum(axis=1) + self._objective.singleton_scores[:-1]
        return GainThreshold(base, penalties.clip(0), threshold.clusters, threshold.multipliers)

    def _compute_relaxation(self, threshold: GainThreshold, fraction: _Fraction) -> np.ndarray:
        assert self._scan is not None
        return fraction * (self._scan.max_gains - self._convert_threshold(threshold).base).clip(0) + self._scan.error

    def _relax_bound(self, bound: ClusterBound, fraction: _Fraction, excess: np.ndarray | float = 0.0) -> ClusterBound:
        assert self._scan is not None
        relaxation = self._compute_relaxation(bound.threshold, fraction)
        return bound.raise_gains(np.maximum(excess, relaxation) + self._scan.error)

    def _run_scan(self, threshold: GainThreshold, fraction: _Fraction, known_count: int, is_sample: bool) -> ScanResult:
        assert self._scan is not None
        work_limit = float(self._work_limit if is_sample else _MAX_OVERRUN * self._work_limit)
        raw_threshold, relaxation = self._convert_threshold(threshold), self._compute_relaxation(threshold, fraction)
        request = ScanRequest(
            raw_threshold, relaxation, self._max_size - 1, known_count, work_limit, is_sample, self._set_filter
        )
        with self._search.progress.time_scoring():
            return self._scan.scan_choices(request, self._search.budget)

    def _estimate_scan_time(self, threshold: GainThreshold, fraction: _Fraction) -> float:
        if self._scan is None:
            return math.inf
        return float(self._run_scan(threshold, fraction, self._max_size, is_sample=True).deterministic_time.sum())

    def _scan_all_choices(self, bound: ClusterBound, fraction: _Fraction) -> ScanResult | None:
        """Return a result whose excess or relaxation covers every choice, or None if the scan is aborted."""
        self._search.progress.report("bounding all parent sets")
        result = self._run_scan(bound.threshold, fraction, self._table_bound.size - 1, is_sample=False)
        # A scan skips the choices that gain no more than a subset, and that subset may be empty.
        parentless_excess = self._objective.singleton_scores[:-1] - self._convert_threshold(bound.threshold).base
        result.excess[:, 0] = np.maximum(result.excess[:, 0], parentless_excess)
        return result if result.deterministic_time.sum() <= _MAX_OVERRUN * self._work_limit else None

    def _generate_family(self, bound: ClusterBound, max_sets: float) -> Family | None:
        _, table, size = self._table_bound

        def get_values(batch: np.ndarray) -> np.ndarray:
            self._before_step(COSTS.surviving_set_time * len(batch))
            if batch.shape[1] > size:
                return self._objective.values(batch)
            return table[sets.rank_sets(batch, self._search.n, size)]

        return generate_candidates(self._search, get_values, bound.bound_completions, self._max_size, max_sets)
