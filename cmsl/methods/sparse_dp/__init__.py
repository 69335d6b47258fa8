"""The clique-tree dynamic program on only those states that survive two bounds. `program` has the proofs.

The number of states grows exponentially as the cutoff falls. So passes run with decreasing cutoffs, from the bound
towards the incumbent. A pass that finds no graph proves its cutoff as a bound, and predicts the time of the next one.
The first graph that a pass finds is optimal, so a poor incumbent costs at most one step too many.
"""

import math
from collections.abc import Callable

from cmsl.methods.bayes.bound import MAX_VARIABLES
from cmsl.methods.bayes.screening import compute_bn_tables
from cmsl.methods.local import LocalSearch
from cmsl.search.state import Search

_BYTES_PER_SET = 25  # three tables of float64, and the parent sets
_FIRST_STEP_FRACTION = 1 / 32  # of the gap
_STEP_GROWTH = 6  # of a pass's time
_LAST_STEP_GROWTH = 25
_NEGLIGIBLE_TIME = 0.02
_RELIABLE_FRACTION = 0.01  # of the time limit; a shorter pass overestimates the final one
_PREDICTION_ERROR = 5
_SEARCH_FRACTION = 0.1  # of the predicted time: a better incumbent leaves fewer states


def estimate_memory(n: int) -> float:
    """Return the bytes of the tables for `n` variables. Each state takes about 60 more."""
    return math.inf if n > MAX_VARIABLES else _BYTES_PER_SET * 2**n


def solve(
    search: Search,
    local: LocalSearch,
    time_limit: float = math.inf,
    before_step: Callable[[float], None] = lambda _: None,
) -> bool:
    """Report the optimum and a graph that reaches it, and return True; or stop with a bound, and return False.

    It stops when it has used, or predicts that it will far exceed, `time_limit` deterministic seconds.
    It calls `before_step` with the predicted time of each pass.
    """
    from cmsl.methods.sparse_dp.program import SparseDynamicProgram  # its kernels take time to import
    from cmsl.methods.sparse_dp.tables import Tables

    search.budget.require(estimate_memory(search.n), f"the sparse dynamic program on {search.n} variables")
    search.report_allocation(estimate_memory(search.n), "The sparse dynamic program")
    bn_tables = compute_bn_tables(search, local, keep_values=True)
    if search.closes_gap(search.upper_bound):
        return True
    tables = Tables.build(bn_tables, search)
    initial_bound = float(tables.subgraph_bounds[-1])
    search.bound(max(initial_bound, search.best.value))
    passes: list[tuple[float, float]] = []
    while not search.closes_gap(search.upper_bound):
        if passes and passes[-1][1] >= _NEGLIGIBLE_TIME:
            final_time = _predict_time(passes, initial_bound - search.best.value)
            search_time = _SEARCH_FRACTION * min(final_time, time_limit, _LAST_STEP_GROWTH * passes[-1][1])
            local.run_until_stalled(search_time - local.deterministic_time, math.inf)
            final_time = _predict_time(passes, initial_bound - search.best.value)
            if passes[-1][1] >= _RELIABLE_FRACTION * time_limit and final_time > _PREDICTION_ERROR * time_limit:
                return False
        if passes:
            gap = initial_bound - search.best.value
            before_step(_predict_time(passes, min(gap, _choose_distance(passes, gap))))
        target = search.best.value + search.slack
        cutoff = max(target, initial_bound - _choose_distance(passes, initial_bound - search.best.value))
        program = SparseDynamicProgram(tables, cutoff, search.budget)
        is_complete = program.run(search.progress, time_limit)
        search.counters["states"] = program.state_count
        if not is_complete:
            return False
        search.bound(max(cutoff, program.optimum))
        if program.optimum > -math.inf:
            search.offer(bn_tables.order[program.trace_edges()].tolist())
        if cutoff <= max(target, program.optimum):
            break
        passes.append((initial_bound - cutoff, program.deterministic_time))
        time_limit -= program.deterministic_time
    return True


def _get_growth_rate(passes: list[tuple[float, float]]) -> float:
    """Return the slope of log time over distance between the last two `passes`, each a (distance, time)."""
    (previous_distance, previous_time), (distance, time) = [(0.0, passes[0][1]), *passes][-2:]
    return max(math.log(time / previous_time), 0.1) / max(distance - previous_distance, 1e-300)


def _predict_time(passes: list[tuple[float, float]], distance: float) -> float:
    last_distance, last_time = passes[-1]
    return last_time * math.exp(min(_get_growth_rate(passes) * (distance - last_distance), 100))


def _choose_distance(passes: list[tuple[float, float]], gap: float) -> float:
    """Return how far the next cutoff is below the initial bound, which is `gap` above the incumbent."""
    if not passes:
        return _FIRST_STEP_FRACTION * gap
    distance, time = passes[-1]
    time = max(time, _NEGLIGIBLE_TIME)
    if gap <= 2 * distance and _predict_time(passes, gap) <= _LAST_STEP_GROWTH * time:
        return gap
    return min(2 * distance, distance + math.log(_STEP_GROWTH * time / passes[-1][1]) / _get_growth_rate(passes))
