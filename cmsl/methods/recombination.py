"""The full heuristic: local search, and the lattice LP on the cliques in and near its best graphs.

The LP finds the best graph that those sets can form, however many edges that changes at once.
Its bound is valid only for those sets, and is never reported.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import combinations

import numpy as np

from cmsl.errors import InsufficientMemoryError, format_option
from cmsl.methods.clusters.pool import ParentChoicePool
from cmsl.methods.lattice.solver import LatticeLPSolver
from cmsl.methods.local import LocalSearch
from cmsl.runtime.cost_model import COSTS
from cmsl.search.state import Search
from cmsl.structures import sets
from cmsl.structures.family import Family
from cmsl.structures.graphs import ParentChoice, find_perfect_ordering

_STALL_TIME = 4e-3  # for each pair of variables
_MAX_STALL_LIMIT = 15
_LP_TIME_FRACTION = 0.25  # of the local search's time so far
_MAX_GRAPH_COUNT = 12
_MAX_CHOICES_PER_VARIABLE = 40


def run_local_search(local: LocalSearch, time_limit: float, effort: float = 1.0) -> bool:
    """Search for up to `time_limit` deterministic seconds, and return whether the search stalled or was proven."""
    lp_fraction = _LP_TIME_FRACTION

    def recombine(remaining_time: float) -> None:
        nonlocal lp_fraction
        incumbent = local.search.best
        with suppress(InsufficientMemoryError):
            _recombine_optima(local, min(lp_fraction * local.deterministic_time, remaining_time))
        lp_fraction = lp_fraction / 2 if local.search.best is incumbent else _LP_TIME_FRACTION

    return local.run_until_stalled(
        time_limit, effort * min(local.compute_stall_limit(_STALL_TIME), _MAX_STALL_LIMIT), recombine
    )


def run_until_deadline(local: LocalSearch, time_limit: float, effort: float = 1.0) -> None:
    """Repeat `run_local_search` until it stalls, so that a fast machine uses all of its wall-clock time."""
    while not run_local_search(local, time_limit, effort):
        local.search.budget.check()
        time_limit = local.search.budget.remaining


@contextmanager
def note_if_improving(local: LocalSearch) -> Iterator[None]:
    """Add a note to the search if the block ends, or is interrupted, while `local` is still improving."""
    try:
        yield
    finally:
        if local.is_improving and not local.search.is_proven:
            local.search.add_note(
                f"The search was still improving, so a longer {format_option('time_limit')} may help."
            )


def _recombine_optima(local: LocalSearch, time_limit: float) -> None:
    search = local.search
    if (family := build_merged_family(local, time_limit / COSTS.recombination_dual_value_time / search.n)) is None:
        return
    solver = LatticeLPSolver.from_family(search, family, local)
    solver.run(lambda lp: lp.deterministic_time >= 2 * time_limit)
    local.add_external_time(solver.lp.deterministic_time)


def build_merged_family(local: LocalSearch, max_set_count: float) -> Family | None:
    """Return about `max_set_count` complete sets, of the best graphs and then of the best choices near them.

    Return None if those of the incumbent alone exceed that count.
    """
    search, selected_sets = local.search, {(), *((v,) for v in range(local.search.n))}

    def add_choices(choices: list[ParentChoice]) -> bool:
        for v, parents in choices:
            if len(selected_sets) + 2 ** len(parents) > max_set_count:
                return False
            if (members := tuple(sorted({v, *parents}))) not in selected_sets:
                selected_sets.update(*(combinations(members, size + 1) for size in range(len(members))))
        return True

    best_choices = find_perfect_ordering(search.n, search.best.edges)
    if not add_choices(best_choices):
        return None
    ranked = sorted({round(graph.value, 6): graph for graph in local.local_optima}.items())[::-1]
    if all(
        add_choices(find_perfect_ordering(search.n, graph.edges.tolist())) for _, graph in ranked[:_MAX_GRAPH_COUNT]
    ):
        add_choices(_rank_nearby_choices(search, best_choices))
    members = sets.pack(list(selected_sets))
    members = members[sets.argsort_colex(members)]
    return Family(search.n, members, search.objective.values(members))


def _rank_nearby_choices(search: Search, choices: list[ParentChoice]) -> list[ParentChoice]:
    """Return parent set choices near `choices`: each variable's best, then each one's second best, and so on."""
    pool = ParentChoicePool(search.objective, search.objective.max_size)
    pool.add_neighbours(choices)
    order = np.lexsort((-pool.gains, pool.children))
    ranks = np.arange(len(order)) - np.searchsorted(pool.children[order], pool.children[order])
    return pool.get_choices(order[np.argsort(ranks, kind="stable")][: _MAX_CHOICES_PER_VARIABLE * search.n])
