"""The K best graphs. The worst of any K graphs gives a cutoff; screening keeps all graphs above it for enumeration."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from cmsl.errors import InsufficientMemoryError, check_integer, format_option
from cmsl.instance import Instance
from cmsl.runtime.interrupts import run_to_completion
from cmsl.runtime.jit.clock import read_work_clock
from cmsl.scores.incomplete import create_missing_value_error
from cmsl.search.context import SolveContext
from cmsl.search.state import Search
from cmsl.search.warm_start import WarmStart
from cmsl.solving.mixed_reduction import remove_auxiliary_edges
from cmsl.solving.pipeline import Pipeline, remove_constant_variables
from cmsl.solving.result import Result
from cmsl.solving.result_data import RankedGraph
from cmsl.solving.runner import solve_instance, supervise_pipeline
from cmsl.solving.settings import Settings
from cmsl.structures.graphs import Edge
from cmsl.structures.solution import Solution
from cmsl.verifier import create_caching_verifier, get_tolerance

MAX_GRAPHS = 10_000
_SOLVE_TIME_FRACTION = 0.7  # of a time limit, for the best graph
_DEFAULT_TIMEOUT = 600
_OUTPUT_TIME_FRACTION = 0.1  # writing a graph takes less than this fraction of the time to find and verify it
_WINDOW_FRACTIONS = (0.3, 0.6, 1.0)


def solve_top(instance: Instance, settings: Settings, count: int, context: SolveContext) -> Result:
    """Solve `instance`, and list its `count` best graphs in `top`. The time limit covers both."""
    check_integer(format_option("top"), count, 1, MAX_GRAPHS)
    if instance.incomplete_dataset:
        raise create_missing_value_error(f"so {format_option('top')} has no fixed scores to rank graphs by")
    solve_time_limit = settings.time_limit and _SOLVE_TIME_FRACTION * settings.time_limit
    best = solve_instance(instance, replace(settings, time_limit=solve_time_limit), context)
    enumerator, stopped = _GraphEnumerator(instance, best, count), best.stopped
    if stopped != "interrupted":
        try:
            stopped = enumerator.find_graphs(settings, context) or stopped
        except KeyboardInterrupt:
            stopped = "interrupted"
    return run_to_completion(partial(enumerator.build_result, stopped, context))


class _GraphEnumerator:
    """The graphs that have been verified so far. `build_result` may read them while the search still runs."""

    def __init__(self, instance: Instance, best: Result, count: int) -> None:
        self._instance, self._verify = instance, create_caching_verifier(instance)
        self._best, self._count = best, count
        self._verified: dict[frozenset[Edge], RankedGraph] = {}
        self._is_proven = False

    def find_graphs(self, settings: Settings, context: SolveContext) -> str | None:
        """Find and verify the graphs. Return "time limit" or "interrupted" if that was stopped, or else None."""
        reduced = remove_constant_variables(self._instance)
        if reduced.clique_limit == 1:
            self._is_proven = True
            return None
        time_limit = settings.time_limit
        if time_limit is not None and time_limit < math.inf:
            time_limit -= _OUTPUT_TIME_FRACTION * max(0.0, context.start_time + time_limit - read_work_clock())
        budget = replace(settings, time_limit=time_limit).create_budget(context.start_time)
        budget.deadline.set_default_timeout((1 - _OUTPUT_TIME_FRACTION) * _DEFAULT_TIMEOUT)
        if not budget.remaining:
            return "time limit"
        pipeline = Pipeline(reduced, budget, settings.seed, context=replace(context, hint=self._best.edges))
        return supervise_pipeline(pipeline, partial(self._search_graphs, pipeline))

    def _search_graphs(self, pipeline: Pipeline, search: Search) -> None:
        from cmsl.methods.neighbours import add_neighbouring_graphs

        reduced, search = pipeline.instance, pipeline.enforce_required_edges(search)
        to_named_edge = cache(lambda edge: (reduced.names[edge[0]], reduced.names[edge[1]]))

        def evaluate_graph(graph: frozenset[Edge]) -> float:
            if graph not in self._verified:
                search.budget.check()
                edges = tuple(map(to_named_edge, sorted(remove_auxiliary_edges(reduced, graph))))
                self._verified[graph] = RankedGraph(self._verify(edges), edges)
            return self._verified[graph].score - search.objective.offset

        search.progress.report("listing the best graphs")
        graph_values = {frozenset(search.best.edges): search.best.value}
        add_neighbouring_graphs(search, graph_values, self._count, evaluate_graph)
        with suppress(InsufficientMemoryError):
            self._is_proven = self._best.status == "optimal" and _enumerate_graphs(
                search, graph_values, self._count, evaluate_graph
            )

    def build_result(self, stopped: str | None, context: SolveContext) -> Result:
        # `_is_proven` is read first: once it is set, no graph is added.
        best, proven, verified = self._best, self._is_proven, self._verified.copy()
        first = RankedGraph(best.score, best.edges)
        others = [graph for graph in verified.values() if graph.edges != best.edges]
        top = sorted([first, *others], key=lambda graph: (-graph.score, graph.edges))
        if top[0].score <= best.score + get_tolerance(best.score):  # a tie keeps the graph of the solve first
            top.sort(key=lambda graph: graph is not first)
        return replace(
            best,
            score=top[0].score,
            solution=Solution.from_edges(self._instance.names, top[0].edges),
            stopped=None if proven else stopped,
            seconds=best.seconds | {"total": context.elapsed_time},
            top=tuple(top[: self._count]),
            top_proven=proven,
        )


def _enumerate_graphs(
    search: Search,
    graph_values: dict[frozenset[Edge], float],
    count: int,
    evaluate_graph: Callable[[frozenset[Edge]], float],
) -> bool:
    """Call `evaluate_graph` on each of the `count` best graphs. Return False if that would exceed the time limit."""
    from cmsl.methods.lattice.enumeration import list_best_graphs
    from cmsl.methods.lattice.program import LatticeLP
    from cmsl.methods.lattice.solver import LatticeLPSolver
    from cmsl.methods.neighbours import add_neighbouring_graphs
    from cmsl.methods.planning.executor import StageExecutor
    from cmsl.methods.planning.planner import get_proof_time_limit

    def add_graphs(lp: LatticeLP, cutoff: float) -> int:
        new_graphs = list_best_graphs(lp, search, cutoff, count)
        for graph in sorted(new_graphs, key=new_graphs.__getitem__, reverse=True):
            graph_values[graph] = evaluate_graph(graph)
        return len(new_graphs)

    if len(graph_values) < count:  # then there are few graphs in all
        start = WarmStart.from_graph(search.family(), search.best.edges, 1.0)
        add_graphs(LatticeLP(search.family(), start, search.budget), -math.inf)
        return True
    best_value = search.best.value
    search = search.copy_with_window(best_value - min(graph_values.values()) + search.slack)
    executor = StageExecutor(search)
    if not executor.screen_for_lp(get_proof_time_limit(executor.build_profile(), executor.costs)):
        return False
    solver = LatticeLPSolver.from_family(search, search.family(), executor.local)
    solver.run()
    margin, lp = search.threshold - search.screening_floor, solver.lp
    # A narrow window is far faster, and the neighbours of its graphs raise the cutoff of the next.
    for fraction in _WINDOW_FRACTIONS:
        worst_value = min(graph_values.values())
        lp = lp.run_screening(worst_value - margin)
        cutoff = best_value - fraction * (best_value - worst_value) - margin
        if add_graphs(lp.run_screening(cutoff), cutoff) == count or fraction == 1:
            break
        add_neighbouring_graphs(search, graph_values, count, evaluate_graph)
    return True
