"""The presolve levels: fixed sequences of stages that give a backend an incumbent, a bound and a screened family."""

import math

from cmsl.methods.planning import planner
from cmsl.methods.planning.executor import StageExecutor
from cmsl.methods.planning.stages import BNScreening, Outcome
from cmsl.search.state import Search

_MAX_SURVIVING_FRACTION = 0.8  # a screening that leaves more sets is not repeated
_TARGET_FAMILY_RATIO = 1.5  # of the family to the sets that are complete in the incumbent


def presolve_bounds(search: Search) -> None:
    """Screen by the Bayesian-network bound, through clusters or on all 2^n sets, whichever should be quicker."""
    executor = StageExecutor(search)
    executor.run_initial_search(planner.THOROUGH_STALL_TIME)
    bn_time = executor.build_profile().estimate_bn_time(executor.costs)
    if _try_cluster_screening(executor, bn_time):
        return
    if bn_time == math.inf:
        search.add_note(f"The Bayesian-network bound is out of reach at {search.n} variables, so nothing is screened.")
        return
    # Fewer sets make the bound tighter, so a screening that removed many is worth repeating while it is cheap.
    set_count = search.objective.set_count
    executor.run_stage(BNScreening())
    while (
        not search.is_proven
        and search.n <= planner.MAX_CHEAP_BN_VARIABLES
        and len(search.family()) < _MAX_SURVIVING_FRACTION * set_count
    ):
        set_count = len(search.family())
        executor.run_stage(BNScreening())


def presolve_clusters(search: Search) -> None:
    """Screen by the cluster bound, even where a table of all sets would be quicker."""
    executor = StageExecutor(search)
    executor.run_initial_search(planner.THOROUGH_STALL_TIME)
    if not _try_cluster_screening(executor, math.inf):
        search.add_note("The cluster screen is out of reach or leaves too many sets, so nothing is screened.")


def presolve_lp(search: Search) -> None:
    """Run the lattice LP until it stalls, or the family holds little but the incumbent's complete sets."""
    executor = StageExecutor(search)
    executor.run_initial_search()
    executor.screen_for_lp(math.inf)
    if not search.is_proven:
        executor.lp_solver.run(
            lambda lp: len(lp.family) <= _TARGET_FAMILY_RATIO * lp.family.is_complete_in(search.best.edges).sum()
        )


def _try_cluster_screening(executor: StageExecutor, alternative_time: float) -> bool:
    profile, costs = executor.build_profile(), executor.costs
    time_limit = planner.get_proof_time_limit(profile, costs)
    stage = planner.plan_cluster_screening(profile, costs, profile.max_size, time_limit, alternative_time)
    return stage is not None and executor.run_stage(stage) is Outcome.SUCCEEDED
