"""Choose the next stage of a solve. Every function here is pure, so a run can be repeated.

A solve first tries a proof. A dense incumbent calls for the sparse dynamic program. Otherwise it is screening, the
lattice LP, and a dynamic program or branching where the LP does not finish. If no proof is expected,
it falls back to a heuristic search with partial proofs. Part of the time is reserved for a heuristic search, which
runs only when the next step of a proof might use that time.
"""

import math
from collections.abc import Sequence

from cmsl.methods.planning.profile import ProblemProfile
from cmsl.methods.planning.stages import (
    BNScreening,
    Branching,
    CliqueSizeProof,
    ClusterScreening,
    DynamicProgramming,
    Fallback,
    FinalSearch,
    FinishedStage,
    Forest,
    HeuristicSearch,
    InitialSearch,
    LatticeRounds,
    Outcome,
    RelaxedBound,
    ReservedSearch,
    SparseDP,
    Stage,
)
from cmsl.runtime.cost_model import CostModel

# Wall-clock seconds.
MAX_PROOF_TIME = 240  # without a time limit, a proof is tried if its estimate is below this
PROOF_TIMEOUT = 600
HEURISTIC_TIMEOUT = 55
_MAX_DP_TIME = 150  # a dynamic program that should take no longer always runs to its end

_ESTIMATE_ERROR = 4  # a stage is tried if its estimate is within this factor of the remaining time
_DIRECT_DP_TIME = 0.15  # such a dynamic program ends before the kernels of other methods have loaded
QUICK_STALL_TIME = 4e-5  # for each pair of variables; rounding the LP finds what this search misses
THOROUGH_STALL_TIME = 8e-4
_SETS_PER_PAIR_TO_SCORE_FIRST = 1000

MAX_CHEAP_BN_VARIABLES = 22
_BN_SETS_PER_LP_SET = 256  # the Bayesian-network bound visits this many sets while the LP visits one
_MIN_CLUSTER_CLIQUE_SIZE = 5  # with smaller cliques, clusters screen too few sets to justify the pricing time
_CLUSTER_TIME_FRACTION = 0.6  # of the time that the alternative would take
_SPARSE_DP_CLIQUE_SIZE = 6  # from here, the sparse dynamic program is faster than the LP
_DENSE_CLIQUE_SIZE = 8  # from here, screening leaves most sets, and a short local search ends far from the optimum
_MAX_AUXILIARY_BASE_TIME = 60  # the tasks around a screening take fractions of its time limit, capped at this

_LP_TIME_FRACTION = 0.5  # of a dynamic program's time, after which that takes over

_RESERVED_SEARCH_FRACTION = 0.3  # of the time limit

# Fractions of the fallback's time. The heuristic search gets less if a later stage can use the remainder.
_SEARCH_FRACTION_BEFORE_PROOF = 0.03
_SEARCH_FRACTION_BEFORE_LP = 0.3
_SEARCH_FRACTION_BEFORE_CLIQUE_PROOFS = 0.85
_CHEAP_STAGE_FRACTION = 0.03
_RELAXED_BOUND_FRACTION = 0.015
_MAX_CLIQUE_SIZE_RATIO = 3  # beating much smaller cliques is weak evidence for the incumbent


def choose_stage(profile: ProblemProfile, costs: CostModel, remaining_time: float) -> Stage | None:
    """Return the stage that follows `profile.history`, or None if nothing is left to try.

    `remaining_time` is the wall-clock seconds until the deadline.
    """
    stage = _choose_next_stage(profile, costs, remaining_time)
    step_time = _estimate_first_step_time(profile, costs, stage)
    if step_time <= _DIRECT_DP_TIME:
        return stage
    return plan_reserved_search(profile.history, profile.time_limit, costs, remaining_time, step_time) or stage


def plan_reserved_search(
    history: Sequence[FinishedStage],
    time_limit: float | None,
    costs: CostModel,
    remaining_time: float,
    step_time: float,
) -> ReservedSearch | None:
    """Plan the reserved search if a step of a proof, estimated at `step_time`, might leave too little time for it.

    So a proof that ends early does not pay for the search, and one that does not end does not cost the graph.
    """
    timeout = _RESERVED_SEARCH_FRACTION * (time_limit or HEURISTIC_TIMEOUT)
    timeout -= sum(stage.time_limit for stage, _ in history if isinstance(stage, HeuristicSearch)) / costs.speedup
    is_due = remaining_time < timeout + _ESTIMATE_ERROR * step_time / costs.speedup
    return ReservedSearch(timeout) if is_due and timeout > 0 and not _has_stage(history, ReservedSearch) else None


def _estimate_first_step_time(profile: ProblemProfile, costs: CostModel, stage: Stage | None) -> float:
    """Estimate how long `stage` runs before it can pause for the reserved search."""
    is_screened = profile.screened_set_counts is not None
    match stage:
        case DynamicProgramming():
            return profile.estimate_dp_time(costs) + (
                0 if is_screened else profile.estimate_scoring_time(profile.max_size)
            )
        case SparseDP():
            return profile.estimate_sparse_dp_time(costs) - costs.sparse_search_time
        case BNScreening():
            return profile.estimate_bn_time(costs)
        case LatticeRounds() if not is_screened:
            return _estimate_first_round_time(profile, costs, profile.max_size)
        case CliqueSizeProof(max_size, None):
            return _estimate_first_round_time(profile, costs, max_size)
    return 0.0


def _estimate_first_round_time(profile: ProblemProfile, costs: CostModel, max_size: int) -> float:
    return max(
        profile.estimate_scoring_time(max_size), profile.estimate_lp_time(costs, max_size) / costs.lp_round_count
    )


def _choose_next_stage(profile: ProblemProfile, costs: CostModel, remaining_time: float) -> Stage | None:
    history = [finished for finished in profile.history if not isinstance(finished.stage, ReservedSearch)]
    if not history:
        return _choose_first_stage(profile, costs)
    last_stage, outcome = history[-1]
    is_exact = isinstance(last_stage, Forest | DynamicProgramming | Branching)
    is_exact |= isinstance(last_stage, SparseDP) and outcome is Outcome.SUCCEEDED
    if isinstance(last_stage, FinalSearch) or (is_exact and outcome is not Outcome.OUT_OF_MEMORY):
        return None
    if _has_stage(history, Fallback):
        return _choose_fallback_stage(profile, costs, remaining_time * costs.speedup, history)
    if outcome is not Outcome.OUT_OF_MEMORY:
        time_limit = math.inf if _is_dp_guaranteed(profile, costs) else get_proof_time_limit(profile, costs)
        if stage := _choose_proof_stage(profile, costs, time_limit, history):
            return stage
    elif _is_dp_affordable(profile, costs) and not _has_stage(history, DynamicProgramming):
        return DynamicProgramming()
    return Fallback(profile.time_limit or HEURISTIC_TIMEOUT)


def get_proof_time_limit(profile: ProblemProfile, costs: CostModel) -> float:
    """Return the deterministic time that a stage may plan to take."""
    return (profile.time_limit or MAX_PROOF_TIME) * costs.speedup


def plan_initial_search(
    profile: ProblemProfile, costs: CostModel, stall_time: float, default_timeout: float | None = None
) -> InitialSearch:
    scores_all_sets = (
        profile.max_size < profile.n  # without a limit, a good incumbent avoids scoring many sets
        and profile.screened_set_counts is None
        and profile.set_count <= _SETS_PER_PAIR_TO_SCORE_FIRST * profile.n**2
        and 8 * profile.set_count < profile.available_bytes
        and _ESTIMATE_ERROR * profile.estimate_scoring_time(profile.max_size) < get_proof_time_limit(profile, costs)
    )
    return InitialSearch(stall_time, scores_all_sets, default_timeout)


def plan_cluster_screening(
    profile: ProblemProfile, costs: CostModel, max_size: int, time_limit: float, alternative_time: float
) -> ClusterScreening | None:
    """Plan the cluster screening if it should fit `time_limit` and clearly beat `alternative_time`."""
    is_full_problem = max_size == profile.max_size
    max_pricing_time = min(_CLUSTER_TIME_FRACTION * alternative_time, _ESTIMATE_ERROR * time_limit)
    is_allowed = profile.allows_cluster_bound or not is_full_problem
    if not is_allowed or profile.estimate_pricing_time(costs) > max_pricing_time:
        return None
    time_limit = min(time_limit, _CLUSTER_TIME_FRACTION * alternative_time)
    lp_set_time = costs.lp_dual_value_time * profile.n
    max_set_count = min(time_limit / (lp_set_time + costs.surviving_set_time), alternative_time / lp_set_time / 2)
    base_time = min(time_limit, _MAX_AUXILIARY_BASE_TIME)
    is_dense = profile.incumbent_clique_size >= _DENSE_CLIQUE_SIZE
    needs_bound = is_full_problem and alternative_time == math.inf
    return ClusterScreening(
        max_size, time_limit, max_set_count, base_time * is_dense, _RELAXED_BOUND_FRACTION * base_time * needs_bound
    )


def choose_screening(
    profile: ProblemProfile, costs: CostModel, time_limit: float, attempt: Sequence[FinishedStage]
) -> ClusterScreening | BNScreening | None:
    """Return the quickest screening that is not among the stages of this `attempt`, or None if none saves time."""
    if profile.screened_set_counts is not None:
        return None
    alternative_time = _estimate_table_proof_time(profile, costs)
    if profile.max_size >= _MIN_CLUSTER_CLIQUE_SIZE and not _has_stage(attempt, ClusterScreening):
        cluster_time_limit = min(time_limit, get_proof_time_limit(profile, costs))
        if stage := plan_cluster_screening(profile, costs, profile.max_size, cluster_time_limit, alternative_time):
            return stage
    is_useful = alternative_time <= time_limit and _should_use_bn_bound(profile, costs)
    return BNScreening() if is_useful and not _has_stage(attempt, BNScreening) else None


def can_run_lp(profile: ProblemProfile, costs: CostModel, time_limit: float) -> bool:
    """Return whether the LP should finish within `time_limit` on the family that screening has left."""
    return profile.screened_set_counts is not None or _estimate_table_proof_time(profile, costs) <= time_limit


def _choose_first_stage(profile: ProblemProfile, costs: CostModel) -> Stage:
    if profile.max_size == 2 and not profile.needs_certificate:
        return Forest()
    if _estimate_dp_time(profile, costs) <= _DIRECT_DP_TIME and (
        profile.estimate_scoring_time(profile.max_size) <= MAX_PROOF_TIME * costs.speedup
    ):
        return DynamicProgramming()
    default_timeout = None if _is_dp_guaranteed(profile, costs) else PROOF_TIMEOUT
    return plan_initial_search(profile, costs, QUICK_STALL_TIME, default_timeout)


def _choose_proof_stage(
    profile: ProblemProfile, costs: CostModel, time_limit: float, attempt: Sequence[FinishedStage]
) -> Stage | None:
    sparse_dp, dp_time = _plan_sparse_dp(profile, costs, time_limit), _estimate_dp_time(profile, costs)
    sparse_dp_time = profile.estimate_sparse_dp_time(costs) if sparse_dp else math.inf
    fastest_dp = sparse_dp if sparse_dp_time < dp_time else DynamicProgramming()
    match attempt:
        case [*_, (LatticeRounds(), Outcome.FAILED)]:
            return fastest_dp
        case [*_, (LatticeRounds(), Outcome.STALLED)]:
            if _is_dp_affordable(profile, costs):
                return fastest_dp
            is_large = profile.estimate_dp_time(costs) > _MAX_DP_TIME * costs.speedup
            return Branching(HEURISTIC_TIMEOUT if is_large else None)
    if sparse_dp and profile.incumbent_clique_size >= _DENSE_CLIQUE_SIZE and _prefers_sparse_dp(profile, costs):
        return sparse_dp
    if _is_too_dense(profile, costs):
        return None
    screening = choose_screening(profile, costs, time_limit, attempt)
    if sparse_dp and not isinstance(screening, ClusterScreening) and _prefers_sparse_dp(profile, costs):
        return sparse_dp
    if screening:
        return screening
    if _has_stage(attempt, SparseDP) and _is_dp_affordable(profile, costs):
        return DynamicProgramming()
    if not can_run_lp(profile, costs, time_limit):
        return None
    # The time limit is renewed whenever the family or the gap shrinks fast, since the LP is then about to finish.
    return LatticeRounds(_LP_TIME_FRACTION * (min(dp_time, sparse_dp_time) + _DIRECT_DP_TIME))


def _plan_sparse_dp(profile: ProblemProfile, costs: CostModel, time_limit: float) -> SparseDP | None:
    """Plan the sparse dynamic program, unless it has run or its tables would exceed `time_limit`."""
    estimated_time = profile.estimate_sparse_dp_time(costs)
    is_allowed = not profile.needs_certificate and not _has_stage(profile.history, SparseDP)  # it leaves no witness
    if not is_allowed or estimated_time == math.inf or estimated_time - costs.sparse_search_time > time_limit:
        return None
    if _is_dp_affordable(profile, costs):
        return SparseDP(_LP_TIME_FRACTION * (_estimate_dp_time(profile, costs) + _DIRECT_DP_TIME))
    return SparseDP(get_proof_time_limit(profile, costs))


def _prefers_sparse_dp(profile: ProblemProfile, costs: CostModel) -> bool:
    """Return whether the LP would be slow, for large cliques or many rewards, and all 2^n sets are worth visiting."""
    is_lp_slow = profile.incumbent_clique_size >= _SPARSE_DP_CLIQUE_SIZE or profile.estimate_reward_slowdown(costs) > 1
    return is_lp_slow and profile.screened_set_counts is None and _should_use_bn_bound(profile, costs)


def _is_too_dense(profile: ProblemProfile, costs: CostModel) -> bool:
    """Return whether the sparse dynamic program has failed on cliques for which every other proof is slower."""
    is_dense = profile.incumbent_clique_size >= _DENSE_CLIQUE_SIZE and profile.screened_set_counts is None
    return is_dense and _has_stage(profile.history, SparseDP) and not _is_dp_affordable(profile, costs)


def _choose_fallback_stage(
    profile: ProblemProfile, costs: CostModel, remaining_time: float, history: Sequence[FinishedStage]
) -> Stage:
    """Bound loosely, search, prove the incumbent against ever larger cliques, try a full proof, and search again."""
    history = history[next(index for index, (stage, _) in enumerate(history) if isinstance(stage, Fallback)) :]
    last_stage, outcome = history[-1]
    total_time = profile.time_limit or HEURISTIC_TIMEOUT
    max_estimated_time = _ESTIMATE_ERROR * remaining_time
    may_prove = (
        not _is_too_dense(profile, costs) and _estimate_table_proof_time(profile, costs) / 2 < max_estimated_time
    )
    may_bound = _estimate_first_round_time(profile, costs, profile.max_size) < max_estimated_time
    may_bound &= not _is_too_dense(profile, costs)

    if isinstance(last_stage, Fallback | HeuristicSearch):
        max_time = _CHEAP_STAGE_FRACTION * total_time if isinstance(last_stage, Fallback) else remaining_time
        can_bound = profile.allows_cluster_bound and profile.estimate_pricing_time(costs) <= max_time
        if can_bound and not profile.has_upper_bound:
            return RelaxedBound(_RELAXED_BOUND_FRACTION * total_time)
    if not _has_stage(history, HeuristicSearch):
        fraction = _SEARCH_FRACTION_BEFORE_LP if may_bound else _SEARCH_FRACTION_BEFORE_CLIQUE_PROOFS
        fraction -= _RESERVED_SEARCH_FRACTION * _has_stage(profile.history, ReservedSearch)
        return HeuristicSearch(total_time * (_SEARCH_FRACTION_BEFORE_PROOF if may_prove else fraction))
    if outcome is Outcome.OUT_OF_MEMORY and not isinstance(last_stage, RelaxedBound):
        return FinalSearch()
    if not _has_stage(history, ClusterScreening, BNScreening, LatticeRounds, SparseDP):
        stage = None
        if not isinstance(last_stage, CliqueSizeProof):
            stage = _plan_clique_size_proof(profile, costs, None, max_estimated_time)
        elif outcome is Outcome.SUCCEEDED and not may_prove:
            stage = _plan_clique_size_proof(profile, costs, last_stage.max_size + 1, max_estimated_time)
        if stage or not (may_prove or may_bound):
            return stage or FinalSearch()
    return _choose_proof_stage(profile, costs, math.inf, history) or FinalSearch()


def _plan_clique_size_proof(
    profile: ProblemProfile, costs: CostModel, size: int | None, max_estimated_time: float
) -> CliqueSizeProof | None:
    """Plan the proof for cliques of up to `size`, or by default of the largest size that is cheap."""
    cheap_time = _CHEAP_STAGE_FRACTION * min(profile.time_limit or math.inf, HEURISTIC_TIMEOUT)
    if size is None:
        size = 3
        while size + 1 < profile.max_size and profile.estimate_lp_time(costs, size + 1) <= cheap_time:
            size += 1
    if size >= profile.max_size:
        return None
    lp_time = profile.estimate_lp_time(costs, size)
    if _MAX_CLIQUE_SIZE_RATIO * size < profile.incumbent_clique_size and lp_time > cheap_time:
        return None
    screening = plan_cluster_screening(profile, costs, size, max_estimated_time, lp_time) if size > 3 else None
    may_list_all_sets = lp_time < max_estimated_time
    return CliqueSizeProof(size, screening, may_list_all_sets) if screening or may_list_all_sets else None


def _has_stage(history: Sequence[FinishedStage], *stage_types: type) -> bool:
    return any(isinstance(stage, stage_types) for stage, _ in history)


def _estimate_dp_time(profile: ProblemProfile, costs: CostModel) -> float:
    return math.inf if profile.needs_certificate else profile.estimate_dp_time(costs)  # it leaves no witness


def _is_dp_affordable(profile: ProblemProfile, costs: CostModel) -> bool:
    return _estimate_dp_time(profile, costs) <= _MAX_DP_TIME * costs.speedup


def _is_dp_guaranteed(profile: ProblemProfile, costs: CostModel) -> bool:
    scoring_time_limit = _MAX_DP_TIME * costs.speedup - _estimate_dp_time(profile, costs)
    return scoring_time_limit >= 0 and profile.estimate_scoring_time(profile.max_size) <= scoring_time_limit


def _should_use_bn_bound(profile: ProblemProfile, costs: CostModel) -> bool:
    """Return whether visiting all 2^n sets saves the LP more than it costs."""
    if profile.estimate_bn_time(costs) == math.inf:
        return False
    work = profile.estimate_reward_slowdown(costs) * 2**profile.n
    return profile.n <= MAX_CHEAP_BN_VARIABLES or work <= _BN_SETS_PER_LP_SET * profile.set_count


def _estimate_table_proof_time(profile: ProblemProfile, costs: CostModel) -> float:
    """Estimate a proof that scores all sets, and does without the cluster screening."""
    if _should_use_bn_bound(profile, costs):
        return profile.estimate_bn_time(costs)
    return profile.estimate_lp_time(costs, profile.max_size)
