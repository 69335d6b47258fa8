"""Iterative deepening on an aspiration value, for searches that do not finish quickly.

Depth-first search from a weak incumbent can spend all of its time below one poor choice, and its bound stays near the
root's until the end. So it is paused for passes that prune at a decreasing aspiration value. A pass that finds a graph
continues to the optimum. A pass that finds none proves that its aspiration value is an upper bound.
"""

from cmsl.search.state import Search
from cmsl_backends.bnb.decomposition import DecompositionSearch
from cmsl_backends.bnb.parallel_search import ParallelSearch
from cmsl_backends.bnb.problem import Problem

_INITIAL_NODE_LIMIT = 20_000
_NODES_PER_SET = 1 / 8  # before the decomposition, whose subproblems take time in proportion to the number of sets
# Fractions of the gap between bound and incumbent. Work grows so steeply with the fraction that passes up to
# one half add little when the incumbent is already optimal.
_GAP_FRACTIONS = [1.25**exponent / 64 for exponent in range(16)]


def search_with_deepening(search: Search, problem: Problem) -> None:
    """Solve `problem`, running the aspiration passes after `_INITIAL_NODE_LIMIT` nodes of the main search."""
    root_bound, main_search = search.upper_bound, ParallelSearch(search, problem, search.best.value)
    main_search.run(_INITIAL_NODE_LIMIT)
    incumbent_value = search.best.value
    for fraction in _GAP_FRACTIONS:
        if not main_search.busy_workers or search.is_proven:
            break
        ParallelSearch(search, problem, root_bound - fraction * (root_bound - incumbent_value)).run()
        if search.best.value > incumbent_value:
            return
    main_search.run()


def search_with_decomposition(search: Search, problem: Problem) -> None:
    """Solve `problem` by the search over DAGs if that takes few nodes, and otherwise by decomposition.

    The two break ties differently, so the first runs on one thread, where its node count is deterministic.
    """
    root_bound, main_search = search.upper_bound, ParallelSearch(search, problem, search.best.value, thread_count=1)
    main_search.run(max(_INITIAL_NODE_LIMIT, _NODES_PER_SET * 2**problem.n))
    if search.is_proven:
        return
    decomposition, gap = DecompositionSearch(search, problem), root_bound - search.best.value
    for fraction in [*_GAP_FRACTIONS, 1] if problem.options.deepening else [1]:
        if not search.is_proven:
            decomposition.run(root_bound - fraction * gap)
