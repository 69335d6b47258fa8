"""The planner is pure, so these tests run no solver."""

import math
from dataclasses import replace
from functools import partial

import pytest

from cmsl.methods.dp.table import estimate_table_memory
from cmsl.methods.planning.planner import HEURISTIC_TIMEOUT, PROOF_TIMEOUT, choose_stage, plan_reserved_search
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
)
from cmsl.runtime.cost_model import COSTS, CostModel
from cmsl.structures.sets import count_sets

SUCCEEDED, FAILED, STALLED, OUT_OF_MEMORY = Outcome
PROOF_FAILS = {ClusterScreening: FAILED, CliqueSizeProof: FAILED}


def build_profile(n, max_size=None, **fields):
    max_size = max_size or n
    return ProblemProfile(
        n=n,
        max_size=max_size,
        estimate_scoring_time=lambda size: 1e-7 * count_sets(n, min(size, 64)),
        count_candidates=partial(count_sets, n),
        dp_bytes=estimate_table_memory(n, max_size) if n <= 30 else math.inf,
        **{"available_bytes": 20e9} | fields,
    )


def list_stages(
    profile,
    outcomes,
    costs=COSTS,
):
    """Follow the planner to its end. Stages succeed unless listed in `outcomes`; the LP stalls by default."""
    outcomes = {LatticeRounds: STALLED} | outcomes
    remaining_time = profile.time_limit or PROOF_TIMEOUT
    while stage := choose_stage(profile, costs, remaining_time):
        remaining_time = stage.timeout if isinstance(stage, Fallback) else remaining_time
        outcome = outcomes.get(type(stage), SUCCEEDED)
        profile = replace(profile, history=(*profile.history, FinishedStage(stage, outcome)))
        if outcome is SUCCEEDED and isinstance(stage, ClusterScreening | BNScreening):
            profile = replace(profile, screened_set_counts=[1, profile.n, 4 * profile.n], has_upper_bound=True)
        if outcome is SUCCEEDED and isinstance(stage, RelaxedBound):
            profile = replace(profile, has_upper_bound=True)
        assert len(profile.history) < 100
    return [stage for stage, _ in profile.history]


@pytest.mark.parametrize(
    ("profile", "outcomes", "expected"),
    [
        (build_profile(500, 2), {}, [Forest]),
        (build_profile(15), {}, [DynamicProgramming]),
        (build_profile(17), {}, [InitialSearch, BNScreening, LatticeRounds, DynamicProgramming]),
        (build_profile(20), {LatticeRounds: FAILED}, [InitialSearch, BNScreening, LatticeRounds, SparseDP]),
        (build_profile(20), {BNScreening: OUT_OF_MEMORY}, [InitialSearch, BNScreening, DynamicProgramming]),
        (build_profile(10, needs_certificate=True), {}, [InitialSearch, BNScreening, LatticeRounds, Branching]),
        (build_profile(17, incumbent_clique_size=6), {}, [InitialSearch, SparseDP]),
        (build_profile(18, required_edge_count=9), {}, [InitialSearch, SparseDP]),
        (build_profile(28, incumbent_clique_size=10), {}, [InitialSearch, SparseDP]),
        (
            build_profile(28, incumbent_clique_size=6),
            {ClusterScreening: FAILED},
            [InitialSearch, ClusterScreening, SparseDP],
        ),
        (
            build_profile(19, incumbent_clique_size=10),
            {SparseDP: FAILED},
            [InitialSearch, SparseDP, BNScreening, DynamicProgramming],
        ),
        (
            build_profile(28, incumbent_clique_size=10, has_upper_bound=True),
            {SparseDP: FAILED, CliqueSizeProof: FAILED},
            [InitialSearch, SparseDP, Fallback, HeuristicSearch, CliqueSizeProof, FinalSearch],
        ),
        (
            build_profile(20, incumbent_clique_size=10, needs_certificate=True),
            {},
            [InitialSearch, BNScreening, LatticeRounds, Branching],
        ),
        (
            build_profile(26),
            {LatticeRounds: FAILED},
            [InitialSearch, ClusterScreening, LatticeRounds, SparseDP],
        ),
        (build_profile(60, 4), {}, [InitialSearch, LatticeRounds, Branching]),
        (build_profile(28), {}, [InitialSearch, ClusterScreening, LatticeRounds, Branching]),
        (
            build_profile(28),
            {ClusterScreening: FAILED},
            [InitialSearch, ClusterScreening, BNScreening, LatticeRounds, Branching],
        ),
        (
            build_profile(28, needs_certificate=True, allows_cluster_bound=False),
            {},
            [InitialSearch, BNScreening, LatticeRounds, Branching],
        ),
        (
            build_profile(40),
            PROOF_FAILS,
            [InitialSearch, ClusterScreening, Fallback, RelaxedBound, HeuristicSearch, CliqueSizeProof, FinalSearch],
        ),
        (
            build_profile(100),
            PROOF_FAILS,
            [InitialSearch, ClusterScreening, Fallback, HeuristicSearch, RelaxedBound, CliqueSizeProof, FinalSearch],
        ),
        (build_profile(15, time_limit=0.5), {}, [DynamicProgramming]),
        (build_profile(25, incumbent_clique_size=10, time_limit=60), {}, [InitialSearch, SparseDP]),
        (build_profile(25, incumbent_clique_size=10, time_limit=12), {}, [InitialSearch, ReservedSearch, SparseDP]),
        (
            build_profile(20, incumbent_clique_size=10, time_limit=1),
            {SparseDP: FAILED},
            [InitialSearch, ReservedSearch, SparseDP, BNScreening, DynamicProgramming],
        ),
        (
            replace(build_profile(12, time_limit=10), estimate_scoring_time=lambda size: 20),
            {},
            [ReservedSearch, DynamicProgramming],
        ),
        (build_profile(3000), {}, [InitialSearch, Fallback, HeuristicSearch, FinalSearch]),
        (
            build_profile(60, 4),
            {LatticeRounds: OUT_OF_MEMORY, RelaxedBound: FAILED},
            [
                *(InitialSearch, LatticeRounds, Fallback, HeuristicSearch, RelaxedBound),
                *(CliqueSizeProof, LatticeRounds, FinalSearch),
            ],
        ),
    ],
)
def test_stage_sequence(profile, outcomes, expected):
    assert list(map(type, list_stages(profile, outcomes))) == expected


@pytest.mark.parametrize(("n", "expected"), [(20, None), (24, PROOF_TIMEOUT)])
def test_default_timeout_applies_unless_dp_guarantees_proof(n, expected):
    assert choose_stage(build_profile(n), COSTS, math.inf).default_timeout == expected


@pytest.mark.parametrize(
    ("stages", "time_limit", "remaining_time", "step_time", "expected"),
    [
        ([], 100, 90, 10, None),
        ([], 100, 90, 20, ReservedSearch(30)),
        ([], 100, 31, 1, ReservedSearch(30)),
        ([HeuristicSearch(3)], 100, 31, 2, ReservedSearch(27)),
        ([HeuristicSearch(85)], 100, 15, 10, None),
        ([ReservedSearch(30)], 100, 31, 1, None),
        ([], None, math.inf, 1000, None),
        ([], None, 100, 50, ReservedSearch(0.3 * HEURISTIC_TIMEOUT)),
    ],
)
def test_reserved_search_precedes_step_that_might_use_its_time(stages, time_limit, remaining_time, step_time, expected):
    history = list(map(FinishedStage, stages))
    assert plan_reserved_search(history, time_limit, COSTS, remaining_time, step_time) == expected


def test_clique_size_proofs_increase_within_time_limit():
    stages = list_stages(build_profile(40), {ClusterScreening: FAILED, CliqueSizeProof: SUCCEEDED})
    sizes = [stage.max_size for stage in stages if isinstance(stage, CliqueSizeProof)]
    assert sizes == list(range(4, 40)[: len(sizes)]) and len(sizes) > 2


def test_lp_continues_while_family_halves():
    history = [FinishedStage(InitialSearch(0.0)), FinishedStage(LatticeRounds(1.0))]
    profile = build_profile(20, screened_set_counts=[1, 20, 80], history=history)
    assert isinstance(choose_stage(profile, COSTS, math.inf), LatticeRounds)


@pytest.mark.parametrize(("threads", "expected"), [(1, Fallback), (2, LatticeRounds), (16, LatticeRounds)])
def test_thread_count_decides_whether_proof_fits_time_limit(threads, expected):
    stages = list_stages(build_profile(60, 4, time_limit=4), {}, CostModel(threads))
    assert isinstance(next(stage for stage in stages[1:] if not isinstance(stage, ReservedSearch)), expected)


@pytest.mark.parametrize("n", [10, 16, 20, 25])
def test_thread_count_does_not_change_stages_far_from_limits(n):
    sequences = [list(map(type, list_stages(build_profile(n), {}, CostModel(threads)))) for threads in (1, 2, 16)]
    assert sequences[0] == sequences[1] == sequences[2]


@pytest.mark.parametrize("outcome", Outcome)
@pytest.mark.parametrize(
    "profile",
    [
        build_profile(12),
        build_profile(22),
        build_profile(26, incumbent_clique_size=9),
        build_profile(60, 4),
        build_profile(200, 5),
    ],
)
def test_plan_terminates_for_any_outcome(profile, outcome):
    stage_types = DynamicProgramming, SparseDP, InitialSearch, ClusterScreening, BNScreening, Branching, CliqueSizeProof
    outcomes = dict.fromkeys(stage_types, outcome) | {LatticeRounds: STALLED if outcome is SUCCEEDED else outcome}
    assert isinstance(list_stages(profile, outcomes)[-1], DynamicProgramming | SparseDP | Branching | FinalSearch)
