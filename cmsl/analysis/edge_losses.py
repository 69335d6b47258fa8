"""Compute each edge's loss by solving again with that edge forbidden or, if it is absent, required.

There are too many absent edges to test individually, so they are tested jointly. Let t be the loss below which an
edge is listed, and reward every untested absent edge by t. If no graph then exceeds the optimum S, any graph G with
such an edge has score(G) + t <= S: none of them has a loss below t. Otherwise the best graph contains some of them,
which are tested individually, and the joint test is repeated. Where a loss is the decrease in score times an evidence
fraction f, the edge's reward is t / f.
"""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from itertools import combinations
from typing import Unpack

from cmsl.analysis.bootstrap import run_bootstrap, validate_bootstrap
from cmsl.analysis.cached_score import CachedScore
from cmsl.analysis.evidence import PairEvidence
from cmsl.comparison.isolation.pool import open_pool
from cmsl.data.keywords import Source
from cmsl.data.load import load
from cmsl.errors import CmslError, InputError, SearchInterrupted, VerificationError, format_option
from cmsl.instance import Instance
from cmsl.model.losses import Bootstrap, EdgeLoss, EdgeSensitivity
from cmsl.runtime import machine
from cmsl.runtime.budget import Budget
from cmsl.runtime.deadline import Deadline
from cmsl.runtime.jit.clock import read_work_clock
from cmsl.runtime.progress import Progress
from cmsl.scores.incomplete import create_missing_value_error
from cmsl.search.context import SolveContext
from cmsl.search.state import log, suppress_info_logs
from cmsl.search.warm_start import WarmStartCache
from cmsl.solving.api import SolveKeywords, split_keywords
from cmsl.solving.constraints import find_feasible_graph
from cmsl.solving.pipeline import remove_constant_variables
from cmsl.solving.result import Result
from cmsl.solving.runner import solve_instance
from cmsl.solving.settings import Settings
from cmsl.structures.dataset import NamedEdge
from cmsl.structures.solution import Solution
from cmsl.verifier import get_tolerance

_UNPROVEN_TIME_LIMIT = 60  # for all re-solves, where each would otherwise search as long as the first solve
_EVEN_SPLIT_FACTOR = 3  # a re-solve may take this multiple of the remaining time per remaining solve
_FIRST_SOLVE_FACTOR = 10  # or this multiple of the first solve's time


def edges(
    source: Source,
    *,
    absent: int = 5,
    bootstrap: int = 0,
    scheduler: str | None = None,
    **keywords: Unpack[SolveKeywords],
) -> Result:
    """Solve as `cmsl.solve` does, and compute the loss of every edge and of the `absent` nearest absent edges.

    The losses are in the result's `firmness`, and its `plot` shows them as line widths. `bootstrap` is the number of
    resampled datasets to solve as well, on all cores or on the Dask cluster at `scheduler`.

    >>> weakest = edges("example:zoo", columns=["hair", "milk", "feathers"]).firmness.present[0]
    >>> weakest.edge, weakest.status
    (('hair', 'feathers'), 'optimal')
    """
    settings, load_options = split_keywords(keywords)
    context = SolveContext(keywords.get("progress"))
    return measure_edges(load(source, **load_options), settings, absent, context, bootstrap, scheduler)


def measure_edges(
    instance: Instance,
    settings: Settings,
    absent_count: int,
    context: SolveContext,
    replicate_count: int = 0,
    scheduler: str | None = None,
) -> Result:
    """Return the best graph of `instance` with its `firmness`. `settings.time_limit` covers all solves together."""
    if absent_count < 0:
        raise InputError(f"{format_option('absent')} must be >= 0, got {absent_count}")
    if instance.incomplete_dataset:
        raise create_missing_value_error("and imputing them would overstate the evidence for edges")
    validate_bootstrap(instance, replicate_count, scheduler)
    loss_settings = settings
    if replicate_count and settings.time_limit:
        loss_settings = replace(settings, time_limit=settings.time_limit / 2)
    reduced = remove_constant_variables(instance)
    reduced = replace(reduced, score=CachedScore(reduced.score))
    context = replace(context, warm_start_cache=WarmStartCache())
    # The pool opens first, so that an unreachable scheduler is reported before any work.
    with (
        open_pool(scheduler, settings.threads or machine.get_core_count()) if replicate_count else nullcontext() as pool
    ):
        best = solve_instance(reduced, loss_settings, context)
        evidence = PairEvidence.from_instance(instance)
        sensitivity = _LossSolver(reduced, best, loss_settings, absent_count, context, evidence).compute_losses()
        if pool and sensitivity.stopped == "interrupted":
            sensitivity = replace(sensitivity, bootstrap=Bootstrap(0, 0, {}, replicate_count))
        elif pool:
            deadline = _compute_deadline(best, settings, context)
            if best.status != "optimal" and settings.backend == "auto":  # which would spend the time limit on bounds
                settings = replace(settings, backend="local", presolve=None)
            bootstrap, stopped = run_bootstrap(instance, settings, replicate_count, pool, deadline, context.on_progress)
            sensitivity = replace(sensitivity, bootstrap=bootstrap, stopped=stopped or sensitivity.stopped)
    return replace(
        best,
        solution=Solution.from_edges(instance.names, best.edges),
        max_clique_size=instance.binding_clique_limit,
        seconds=best.seconds | {"total": context.elapsed_time},
        instance=instance,
        continuous=instance.continuous,
        firmness=sensitivity,
    )


def _compute_deadline(best: Result, settings: Settings, context: SolveContext) -> float:
    if settings.time_limit is not None:
        return context.start_time + settings.time_limit
    return math.inf if best.status == "optimal" else read_work_clock() + _UNPROVEN_TIME_LIMIT


class _LossSolver:
    """Runs the re-solves that follow the first solve, `best`."""

    def __init__(
        self,
        instance: Instance,
        best: Result,
        settings: Settings,
        absent_count: int,
        context: SolveContext,
        evidence: PairEvidence | None,
    ) -> None:
        self.instance, self.best, self.settings, self.context = instance, best, settings, context
        self.first_solve_time = read_work_clock() - context.start_time
        self.deadline = _compute_deadline(best, settings, context)
        self.stopped, self.solve_count = best.stopped, 0
        self.present = {edge: EdgeLoss(edge, "unsolved") for edge in best.edges}
        self.absent: list[EdgeLoss] = []
        self.evidence = evidence
        excluded = {*best.edges, *instance.forbidden, *(evidence.unobserved_pairs if evidence else ())}
        self.untested = {edge: math.inf for edge in combinations(instance.names, 2) if edge not in excluded}
        """For each absent edge that was not yet required, the minimum loss of the graphs seen that contain it."""
        self.absent_count = absent_count if instance.clique_limit > 1 else 0

    def compute_losses(self) -> EdgeSensitivity:
        """Return the losses of the present and the nearest absent edges, as far as they are known at a stop."""
        instance, absent_proven = self.instance, False
        try:
            for edge in self.best.edges:
                if edge in instance.required:
                    self.present[edge] = EdgeLoss(edge, "impossible")
                    continue
                self.present[edge] = self._compute_loss(edge, replace(instance, forbidden=(*instance.forbidden, edge)))
            absent_proven = not self.absent_count or self._find_nearest_absent()
        except KeyboardInterrupt:
            self.stopped = "interrupted"
        present, absent = _sort_by_loss(self.present.values()), _sort_by_loss(self.absent)[: self.absent_count]
        return EdgeSensitivity(present, absent, absent_proven, self.stopped, self.solve_count)

    def _find_nearest_absent(self) -> bool:
        """Test absent edges until no untested one can have a smaller loss, and return whether that is proven."""
        margin = 2 * get_tolerance(self.best.score)
        while self.untested:
            if self._should_stop():
                return False
            candidate, threshold = min(self.untested, key=self.untested.__getitem__), self._get_loss_threshold()
            if threshold == math.inf or self.untested[candidate] < threshold:
                self._test_absent_edge(candidate)
                continue
            weights = self.instance.edge_weights
            rewarded = {
                edge: weights.get(edge, 0.0) + max(0.0, threshold) / self._get_fraction(edge) for edge in self.untested
            }
            if (result := self._solve_instance(replace(self.instance, edge_weights={**weights, **rewarded}))) is None:
                return False
            if _get_upper_bound(result) <= self.best.score + margin:
                break
            if not (candidates := [edge for edge in result.edges if edge in self.untested]):
                return False
            for edge in candidates:
                self._test_absent_edge(edge)
        cutoff = self._get_loss_threshold() - margin
        return all(
            entry.proven or (rank >= self.absent_count and entry.at_least is not None and entry.at_least >= cutoff)
            for rank, entry in enumerate(_sort_by_loss(self.absent))
        )

    def _get_fraction(self, edge: NamedEdge) -> float:
        return self.evidence.get_fraction(edge) if self.evidence else 1.0

    def _get_loss_threshold(self) -> float:
        losses = sorted(entry.loss for entry in self.absent if entry.loss is not None)
        return losses[self.absent_count - 1] if len(losses) >= self.absent_count else math.inf

    def _test_absent_edge(self, edge: NamedEdge) -> None:
        del self.untested[edge]
        self.absent.append(self._compute_loss(edge, replace(self.instance, required=(*self.instance.required, edge))))

    def _compute_loss(self, edge: NamedEdge, constrained: Instance) -> EdgeLoss:
        if (result := self._solve_instance(constrained)) is None:
            return EdgeLoss(edge, "impossible" if self._is_proven_infeasible(constrained) else "unsolved")
        if result.score > _get_upper_bound(self.best) + get_tolerance(result.score):
            raise VerificationError(f"a graph scores {result.score!r}, above the bound {self.best.upper_bound!r}")
        min_loss = 0.0 if self.best.status == "optimal" else -math.inf
        loss = max(min_loss, self.best.score - result.score)
        lower_bound = loss if result.status == "optimal" else max(min_loss, self.best.score - _get_upper_bound(result))
        for other_edge in self.untested.keys() & result.edges:
            self.untested[other_edge] = min(self.untested[other_edge], self._get_fraction(other_edge) * loss)
        fraction = self._get_fraction(edge)
        if self.evidence and edge in self.present and loss > 0:
            fraction = min(fraction, self.evidence.compute_max_log_odds(edge) / loss)
        at_least = fraction * lower_bound if lower_bound > -math.inf else None
        return EdgeLoss(edge, result.status, fraction * loss, at_least, fraction)

    def _is_proven_infeasible(self, instance: Instance) -> bool:
        if self._should_stop():
            return False
        try:
            find_feasible_graph(instance, Budget(self.settings.threads, Deadline(self._compute_time_limit())))
        except (CmslError, SearchInterrupted) as error:
            return isinstance(error, InputError)
        return False

    def _count_remaining_solves(self) -> int:
        return max(len(self.present) + self.absent_count - self.solve_count, 1)

    def _compute_time_limit(self) -> float | None:
        remaining_time = max(0.0, self.deadline - read_work_clock())
        time_limit = _EVEN_SPLIT_FACTOR * remaining_time / self._count_remaining_solves()
        if self.best.status == "optimal":  # a few proven losses are more informative than an estimate of each
            time_limit = max(time_limit, _FIRST_SOLVE_FACTOR * self.first_solve_time)
        return min(remaining_time, time_limit) if remaining_time < math.inf else None

    def _should_stop(self) -> bool:
        if read_work_clock() >= self.deadline:
            self.stopped = self.stopped or "time limit"
            return True
        return self.stopped == "interrupted"

    def _solve_instance(self, instance: Instance) -> Result | None:
        """Return the result for `instance`, or None after a stop or if the solve finds no graph."""
        if self._should_stop():
            return None
        if self.context.on_progress:
            fraction = self.solve_count / (self.solve_count + self._count_remaining_solves())
            self.context.on_progress(Progress(f"re-solve {self.solve_count + 1}", fraction, None, None))
        settings = replace(self.settings, time_limit=self._compute_time_limit())
        context = SolveContext(warm_start_cache=self.context.warm_start_cache, needs_bound=False)  # it is too loose
        self.solve_count += 1
        try:
            with suppress_info_logs():
                result = solve_instance(instance, settings, context)
        except VerificationError:
            raise
        except CmslError as error:  # the re-solves of other edges may still succeed
            log.info(f"Re-solve {self.solve_count}: {error}")
            return None
        self.stopped = result.stopped or self.stopped
        return result


def _get_upper_bound(result: Result) -> float:
    return math.inf if result.upper_bound is None else result.upper_bound


def _sort_by_loss(entries: Iterable[EdgeLoss]) -> tuple[EdgeLoss, ...]:
    return tuple(sorted(entries, key=lambda entry: math.inf if entry.loss is None else entry.loss))
