"""Structural EM (Friedman, 1997): impute the missing values under the current graph, search, and repeat.

Imputed values have the dependences of the graph that they are drawn from, and weaken all others. So an edge enters
an imputation only once observed values support it: the first graph is that of the complete rows, or else empty.
Each round is a short search, limited by deterministic time. Only the last dataset is solved by the selected backend.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from cmsl.errors import InputError
from cmsl.instance import Instance
from cmsl.model.conditional_gaussian.completion import Completer, Edges
from cmsl.runtime.jit.clock import read_work_clock
from cmsl.search.backend import Backend
from cmsl.search.context import SolveContext
from cmsl.search.state import Search
from cmsl.solving.completion import Completion
from cmsl.solving.result import Result
from cmsl.solving.settings import Settings
from cmsl.structures.dataset import Dataset

_MAX_ROUNDS = 3
_EM_ITERATIONS_PER_GRAPH = 3
_MIN_COMPLETE_SAMPLES = 20
_EM_TIME_FRACTION = 0.5  # of a time limit, for the rounds
_MAX_DP_VARIABLES = 12  # about a millisecond, with a tenth of the local search's compile time
_ROUND_TIME_PER_PAIR = 2e-5
_MAX_ROUND_TIME = 0.05


def create_quick_backend(time_per_pair: float, max_time: float) -> Backend:
    """Return a local search of deterministic time `time_per_pair` for each pair, and at most `max_time`.

    On few variables it runs the dynamic program, which takes no longer.
    """

    def run_search(search: Search) -> None:
        from cmsl.methods import dp  # kernels take time to import

        if search.n <= _MAX_DP_VARIABLES and search.objective.estimate_table_time(search.objective.max_size) < max_time:
            return dp.solve(search)
        from cmsl.methods.local import LocalSearch

        local = LocalSearch(search)
        return local.run_descent(min(local.compute_stall_limit(time_per_pair), max_time))

    return Backend(run_search, summary="a short local search", exact=False)


def solve_incomplete(
    instance: Instance,
    settings: Settings,
    context: SolveContext,
    solve: Callable[[Instance, Settings, SolveContext], Result],
) -> Result:
    """Solve `instance`, which has missing values, by calling `solve` on imputed instances."""
    observed, start_time = instance.incomplete_dataset, read_work_clock()
    assert observed is not None
    time_limit = settings.time_limit and settings.time_limit * _EM_TIME_FRACTION
    backend = create_quick_backend(_ROUND_TIME_PER_PAIR, _MAX_ROUND_TIME)
    round_settings = Settings(backend, time_limit=time_limit, threads=settings.threads, seed=settings.seed)
    end_time = math.inf if time_limit is None else context.start_time + time_limit
    completer = Completer(observed, settings.seed, settings.threads)
    edges: Edges = ()

    def solve_dataset(dataset: Dataset, settings: Settings) -> Result:
        round_context = replace(context, hint=edges, needs_bound=settings is not round_settings)
        return solve(instance.with_dataset(dataset), settings, round_context)

    def update_graph(dataset: Dataset) -> bool:
        """Search `dataset` from the current graph, and return whether the graph changed."""
        nonlocal edges
        result = solve_dataset(dataset, round_settings)
        previous_edges, edges = edges, result.edges
        if result.stopped == "interrupted":
            raise KeyboardInterrupt
        return edges != previous_edges

    def run_em_iterations() -> None:
        for _ in range(_EM_ITERATIONS_PER_GRAPH):
            if read_work_clock() < end_time:
                completer.run_em_iteration(edges)

    try:
        if (complete_rows := observed.take(~observed.incomplete_mask)).sample_count >= _MIN_COMPLETE_SAMPLES:
            with suppress(InputError):  # on few rows the likelihood may be unbounded
                update_graph(complete_rows)
        if edges:
            run_em_iterations()
        for _ in range(_MAX_ROUNDS):
            changed = read_work_clock() < end_time and update_graph(completer.dataset)
            run_em_iterations()
            if not changed:
                break
        result = solve_dataset(completer.dataset, settings)
    except KeyboardInterrupt:
        result = replace(solve_dataset(completer.dataset, replace(round_settings, time_limit=0)), stopped="interrupted")
    times = result.seconds
    imputation_time = max(0.0, read_work_clock() - start_time - times["score"] - times["search"])
    return replace(
        result,
        status="feasible",
        upper_bound=None,
        backend=settings.backend_name,
        seconds={"read": times["read"], "complete": imputation_time} | times | {"total": context.elapsed_time},
        completion=Completion(int(settings.seed), completer.graphs, result.upper_bound, result.status == "optimal"),
    )
