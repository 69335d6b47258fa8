"""Run a solve under a time limit and Ctrl-C, verify its graph, and derive the status.

The work runs on a second thread. The caller's thread only waits, so it can always return on time,
even while a library ignores the request to stop.
"""

import math
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress

from cmsl.errors import CmslError, SearchInterrupted, VerificationError
from cmsl.instance import Instance
from cmsl.runtime.jit.clock import is_compiling, read_work_clock
from cmsl.runtime.progress import Progress
from cmsl.search.context import SolveContext
from cmsl.search.state import Search
from cmsl.solving.mixed_reduction import remove_auxiliary_edges
from cmsl.solving.pipeline import Pipeline, remove_constant_variables
from cmsl.solving.precompile import compile_in_background
from cmsl.solving.result import Result
from cmsl.solving.score_bound import tighten_upper_bound
from cmsl.solving.settings import Settings
from cmsl.solving.structural_em import solve_incomplete
from cmsl.structures.solution import Solution
from cmsl.verifier import get_tolerance, verify

_POLL_INTERVAL = 0.1
_GRACE_PERIOD = 0.5
_PARTIAL_FOREST_TIMEOUT = 2.0


def solve_instance(instance: Instance, settings: Settings, context: SolveContext | None = None) -> Result:
    """Solve `instance`, and return the verified result. The time limit counts from `context.start_time`."""
    context = context or SolveContext()
    with compile_in_background(instance.score, settings.threads):
        if instance.incomplete_dataset is None:
            return _solve_complete(instance, settings, context)
        settings.resolve_backend_for(remove_constant_variables(instance))  # raises before any round of EM
        return solve_incomplete(instance, settings, context, _solve_complete)


def _solve_complete(instance: Instance, settings: Settings, context: SolveContext) -> Result:
    reduced = remove_constant_variables(instance)
    reduced.score.check_clique_limit(reduced.clique_limit)
    backend = settings.resolve_backend_for(reduced)
    presolve = settings.presolve or backend.presolve
    options = {**backend.options, **settings.backend_options}
    pipeline = Pipeline(reduced, settings.create_budget(context.start_time), settings.seed, options, context)
    start_time = read_work_clock()
    stopped = supervise_pipeline(pipeline, lambda search: pipeline.run_solvers(search, presolve, backend))
    return _build_result(instance, pipeline, settings.backend_name, presolve, start_time, stopped)


def _build_result(
    instance: Instance, pipeline: Pipeline, backend_name: str, presolve: str, start_time: float, stopped: str | None
) -> Result:
    """Verify the best graph and the bound of `pipeline`, and derive the status from them."""
    elapsed_time, context = read_work_clock() - start_time, pipeline.context
    search = pipeline.search  # this and its improvements are read once, since the worker thread may still run
    incumbents = search.improvements if search else ()
    graph = remove_auxiliary_edges(pipeline.instance, incumbents[-1].edges) if incumbents else pipeline.feasible_edges
    if graph is None:
        if stopped == "interrupted":
            raise KeyboardInterrupt
        raise CmslError("stopped before any graph was found that meets the constraints")
    edges = [(pipeline.instance.names[u], pipeline.instance.names[v]) for u, v in graph]
    score = verify(instance, edges)
    upper_bound, proven_clique_size, improvements = None, None, [[elapsed_time, score]]
    if search:
        value, offset = incumbents[-1].value, search.objective.offset
        upper_bound = _verify_bound(search, value, score)
        proven_clique_size = pipeline.proven_clique_size if value >= search.best.value else None
        improvements = [[max(0.0, item.found_at - start_time), item.value + offset] for item in incumbents]
        if context.proof:
            context.proof.rounding_error = search.rounding_error
    is_optimal = upper_bound is not None and upper_bound - score <= get_tolerance(score)
    if not is_optimal and context.needs_bound and not context.proof:  # the checker cannot confirm this bound
        upper_bound = tighten_upper_bound(upper_bound, pipeline.instance, score, pipeline.budget.deadline.time_limit)
    scoring_time = min(pipeline.progress.scoring_time, elapsed_time)
    phase_times = {"read": context.read_time, "score": scoring_time, "search": elapsed_time - scoring_time}
    return Result(
        status="optimal" if is_optimal else "feasible",
        score=score,
        upper_bound=upper_bound,
        solution=Solution.from_edges(instance.names, edges),
        backend=backend_name,
        presolve=presolve,
        score_name=instance.score.name,
        max_clique_size=instance.binding_clique_limit,
        proven_clique_size=None if is_optimal else proven_clique_size,
        # An interruption is reported even with a proof, so that a caller with more solves stops.
        stopped=None if is_optimal and stopped != "interrupted" else stopped,
        seconds=phase_times | {"total": context.elapsed_time},
        improvements=improvements,
        counters=dict(search.counters) if search else {},
        notes=list(search.notes) if search else [],
        options=dict(instance.options),
        read=instance.description,
        continuous=instance.continuous,
        instance=instance,
    )


def supervise_pipeline(pipeline: Pipeline, solve_search: Callable[[Search], object]) -> str | None:
    """Start the search of `pipeline`, and call `solve_search` on it, on a worker thread.

    Return "time limit" or "interrupted" if that was stopped, or else None.
    """
    budget, has_forest, future = pipeline.budget, threading.Event(), Future[None]()

    def run_worker() -> None:
        try:
            with suppress(SearchInterrupted):
                try:
                    search = pipeline.start_search()
                finally:
                    has_forest.set()
                solve_search(search)
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)

    stopped = None
    try:
        threading.Thread(target=run_worker, name="cmsl-solve").start()
        while budget.remaining and not wait([future], min(_POLL_INTERVAL, budget.remaining)).done:
            if pipeline.context.on_progress:
                pipeline.context.on_progress(_get_progress(pipeline))
        stopped = None if budget.remaining else "time limit"
        # Wait for the best forest, and longer if reading alone has overrun the time limit.
        overrun = max(0.0, pipeline.context.read_time - (budget.deadline.time_limit or 0.0))
        end_time = read_work_clock() + overrun + 2 * _GRACE_PERIOD
        while read_work_clock() < end_time and not has_forest.wait(_POLL_INTERVAL):
            pass
    except KeyboardInterrupt:
        stopped = "interrupted"
        with suppress(KeyboardInterrupt):
            has_forest.wait(_GRACE_PERIOD)
    finally:
        budget.deadline.stop()
        try:
            # A backend may report its bound, or the pairs that were scored may give a forest.
            wait([future], _GRACE_PERIOD if has_forest.is_set() else _PARTIAL_FOREST_TIMEOUT)
        except KeyboardInterrupt:
            stopped = "interrupted"
    if future.done():
        future.result()
    return stopped


def _get_progress(pipeline: Pipeline) -> Progress:
    search, progress = pipeline.search, pipeline.progress
    phase = "compiling" if is_compiling() else progress.phase
    if search is None:
        return Progress(phase, None, None, None)
    offset = search.objective.offset
    bound = search.upper_bound + offset if search.upper_bound < math.inf else None
    return Progress(phase, progress.fraction, search.improvements[-1].value + offset, bound)


def _verify_bound(search: Search, value: float, score: float) -> float | None:
    """Return the bound of `search` as a score, after checking its graph's `value` against the verified `score`."""
    offset, max_error = search.objective.offset, get_tolerance(score) + 4 * search.rounding_error
    if not abs(value + offset - score) <= max_error:
        raise VerificationError(f"the solver scored its graph {value + offset!r}, the verifier {score!r}")
    bound = search.upper_bound + offset + search.rounding_error
    if not bound >= score - max_error:
        raise VerificationError(f"the solver's upper bound {bound!r} is below the verified score {score!r}")
    return max(bound, score) if bound < math.inf else None
