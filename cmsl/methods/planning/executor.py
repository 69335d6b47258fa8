"""Run the stages that the planner chooses."""

import math
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

from cmsl.errors import InsufficientMemoryError, format_option
from cmsl.methods import dp, sparse_dp
from cmsl.methods.bayes.screening import screen_by_bn_bound
from cmsl.methods.lattice.branching import branch_and_bound
from cmsl.methods.lattice.solver import LatticeLPSolver
from cmsl.methods.local import LocalSearch
from cmsl.methods.planning import planner, stages
from cmsl.methods.planning.profile import ProblemProfile
from cmsl.methods.planning.stages import FinishedStage, Outcome, Stage
from cmsl.methods.recombination import note_if_improving, run_local_search, run_until_deadline
from cmsl.runtime.cost_model import CostModel
from cmsl.search.state import Search
from cmsl.structures.family import Family

if TYPE_CHECKING:
    from cmsl.methods.clusters.bound import ClusterBound
    from cmsl.methods.clusters.screening import ClusterScreen

_MAX_STALL_PERIODS = 3  # in an initial search
_MAX_PAIR_COUNT = 10_000  # the initial search does not get longer with more pairs than this
_SCREENING_SEARCH_FRACTION = 0.05  # of the screening's time: a better incumbent screens more
_LP_GAP_FRACTION = 0.25  # an LP that leaves less of the gap gets more time
_BRANCHING_SEARCH_FRACTION = 0.25  # of the LP's time


class StageExecutor:
    """Runs stages on `search`, and holds their shared state: the local search and the root LP."""

    def __init__(self, search: Search) -> None:
        self.search = search
        self.costs = CostModel(search.budget.threads)
        self.history: list[FinishedStage] = []
        self._memory_shortage, self._reserves_search = "", False
        self._exit_stack = ExitStack()

    @cached_property
    def local(self) -> LocalSearch:
        return LocalSearch(self.search)

    @cached_property
    def lp_solver(self) -> LatticeLPSolver:
        return LatticeLPSolver.from_search(self.search, self.local)

    def build_profile(self) -> ProblemProfile:
        return ProblemProfile.from_search(self.search, self.history)

    def run_plan(self) -> None:
        """Run the planner's stages until the search is proven or the plan ends."""
        self._reserves_search = True
        with self._exit_stack:
            while not self.search.is_proven and (
                stage := planner.choose_stage(self.build_profile(), self.costs, self.search.budget.remaining)
            ):
                try:
                    self.run_stage(stage)
                except InsufficientMemoryError as error:
                    self._memory_shortage = error.shortage
                    self.history.append(FinishedStage(stage, Outcome.OUT_OF_MEMORY))
                    vars(self).pop("lp_solver", None)

    def run_initial_search(self, stall_time: float = planner.QUICK_STALL_TIME) -> None:
        self.run_stage(planner.plan_initial_search(self.build_profile(), self.costs, stall_time))

    def screen_for_lp(self, time_limit: float) -> bool:
        """Screen in the quickest way, and return whether the LP should then finish within `time_limit`."""
        while not self.search.is_proven:
            profile = self.build_profile()
            if not (stage := planner.choose_screening(profile, self.costs, time_limit, self.history)):
                return planner.can_run_lp(profile, self.costs, time_limit)
            self.run_stage(stage)
        return True

    def run_stage(self, stage: Stage) -> Outcome:
        search, outcome = self.search, Outcome.SUCCEEDED
        match stage:
            case stages.Forest():
                search.prove_best_forest()
            case stages.DynamicProgramming():
                vars(self).pop("lp_solver", None)  # the table needs its memory
                dp.solve(search)
            case stages.SparseDP(time_limit):
                if not sparse_dp.solve(search, self.local, time_limit, self._search_if_due):
                    outcome = Outcome.FAILED
            case stages.InitialSearch():
                self._run_initial_search(stage)
            case stages.ClusterScreening():
                outcome = self._report_cluster_bound(*self._screen_by_clusters(stage))
            case stages.BNScreening():
                screen_by_bn_bound(search, self.local)
            case stages.LatticeRounds(time_limit):
                outcome = self._run_lp_rounds(time_limit)
            case stages.Branching(default_timeout):
                self._run_branching(default_timeout)
            case stages.Fallback(timeout):
                self._start_fallback(timeout)
            case stages.RelaxedBound(time_limit):
                screen = self._create_cluster_screen(search.objective.max_size, time_limit)
                self._report_cluster_bound(screen.compute_relaxed_bound(time_limit), None)
            case stages.HeuristicSearch(time_limit):
                run_local_search(self.local, time_limit)
            case stages.ReservedSearch(timeout):
                with self.local.limit_wall_time(timeout):
                    run_until_deadline(self.local, timeout)
            case stages.CliqueSizeProof():
                outcome = self._prove_clique_size(stage)
            case stages.FinalSearch():
                run_until_deadline(self.local, search.budget.remaining)
        self.history.append(FinishedStage(stage, outcome))
        return outcome

    def _search_if_due(self, step_time: float) -> None:
        """Run the reserved search inside the current stage, if it must precede a step of `step_time`."""
        deadline = self.search.budget.deadline
        stage = planner.plan_reserved_search(
            self.history, deadline.time_limit, self.costs, deadline.remaining, step_time
        )
        if stage and self._reserves_search:
            self.run_stage(stage)

    def _run_initial_search(self, stage: stages.InitialSearch) -> None:
        if stage.default_timeout:
            self.search.budget.deadline.set_default_timeout(stage.default_timeout)
        if stage.scores_all_sets:
            self.search.compute_table()
        local = self.local
        time_limit = min(
            local.compute_stall_limit(_MAX_STALL_PERIODS * stage.stall_time), _MAX_PAIR_COUNT * stage.stall_time
        )
        local.run_until_stalled(time_limit, local.compute_stall_limit(stage.stall_time))

    def _create_cluster_screen(self, max_size: int, time_limit: float) -> ClusterScreen:
        from cmsl.methods.clusters.screening import ClusterScreen  # its kernels take time to import

        return ClusterScreen(self.search, self.local, max_size, time_limit, self._search_if_due)

    def _screen_by_clusters(self, stage: stages.ClusterScreening) -> tuple[ClusterBound | None, Family | None]:
        screen = self._create_cluster_screen(stage.max_size, stage.time_limit)
        if (estimated_time := screen.estimate_time()) > stage.time_limit:
            return None, None
        # Around a dense incumbent, listing the surviving sets can take the whole time limit.
        pricing_time = self.build_profile().estimate_pricing_time(self.costs)
        self._search_if_due(stage.time_limit if stage.min_search_time else pricing_time)
        search_time = _SCREENING_SEARCH_FRACTION * max(estimated_time, stage.min_search_time)
        run_local_search(self.local, search_time - self.local.deterministic_time)
        bound, family = screen.screen(stage.max_set_count)
        if bound is None and stage.relaxed_bound_time:
            bound = screen.compute_relaxed_bound(stage.relaxed_bound_time)
        return bound, family

    def _report_cluster_bound(self, bound: ClusterBound | None, family: Family | None) -> Outcome:
        if bound is not None:
            if proof := self.search.context.proof:
                log_step = proof.log_bound if family is None else proof.log_screening
                log_step(
                    bound.value, "clusters", clusters=bound.clusters, prices=bound.multipliers, best=bound.best_gains
                )
            self.search.bound(bound.value)
            if family is not None:
                self.search.screen(family)
        return Outcome.SUCCEEDED if family is not None or self.search.is_proven else Outcome.FAILED

    def _run_lp_rounds(self, time_limit: float) -> Outcome:
        solver = self.lp_solver
        target_set_count = len(solver.lp.family) / 2
        target_gap = _LP_GAP_FRACTION * (self.search.upper_bound - self.search.best.value)
        end_time = solver.lp.deterministic_time + time_limit
        solver.run(
            lambda lp: len(lp.family) < target_set_count or lp.deterministic_time > end_time, self._search_if_due
        )
        if solver.is_stalled or solver.is_closed:
            return Outcome.STALLED
        is_converging = solver.bound - self.search.best.value < target_gap < math.inf
        return Outcome.SUCCEEDED if is_converging or len(solver.lp.family) < target_set_count else Outcome.FAILED

    def _run_branching(self, default_timeout: float | None) -> None:
        if default_timeout:
            self.search.add_note("The LP leaves a gap, and closing it may be out of reach.")
            self.search.budget.deadline.set_default_timeout(default_timeout)
        lp_time = min(self.lp_solver.lp.deterministic_time, planner.HEURISTIC_TIMEOUT)
        run_local_search(self.local, _BRANCHING_SEARCH_FRACTION * lp_time)
        branch_and_bound(self.lp_solver, self._search_if_due)

    def _start_fallback(self, timeout: float) -> None:
        search = self.search
        reason = f"({self._memory_shortage})" if self._memory_shortage else "at this size"
        duration = f" for up to {timeout:g} s" if timeout < math.inf else ""
        search.add_note(
            f"A full proof is out of reach {reason}. Searching{duration}, and proving the result against small "
            f"cliques; a lower {format_option('max_clique_size')} or a longer {format_option('time_limit')} "
            "may allow a proof."
        )
        search.budget.deadline.set_default_timeout(timeout)
        if not search.objective.required:
            search.record_proven_clique_size(2)  # the search started from the best forest
        self._exit_stack.enter_context(note_if_improving(self.local))

    def _prove_clique_size(self, stage: stages.CliqueSizeProof) -> Outcome:
        search = self.search
        bound, family = self._screen_by_clusters(stage.screening) if stage.screening else (None, None)
        if not (bound and search.closes_gap(bound.value)):
            if family is None and not stage.may_list_all_sets:
                return Outcome.FAILED
            if family is None:
                self._search_if_due(search.objective.estimate_table_time(stage.max_size))
                family = Family.from_table(search.n, stage.max_size, search.compute_table(stage.max_size))
            solver = LatticeLPSolver.from_family(search, family, self.local)
            solver.run(before_step=self._search_if_due)
            if not solver.is_closed:
                return Outcome.STALLED
        search.record_proven_clique_size(stage.max_size)
        return Outcome.SUCCEEDED
