"""Run CP-SAT on the choices with the lowest cost bounds, and on larger subsets until no excluded choice can improve."""

import math
from contextlib import suppress

import numpy as np
from ortools.sat.python import cp_model

from cmsl.errors import SearchInterrupted, VerificationError
from cmsl.search.state import Search
from cmsl_backends._choice_costs import ChoiceCosts
from cmsl_backends._relaxation import CutBound
from cmsl_backends.cpsat.model import NetworkModel

_INITIAL_CHOICES_PER_VERTEX = 16
_GROWTH_FACTOR = 4
_REPORTING_ERROR = 1e-12  # relative; CP-SAT scales its integer bounds to floats before it reports them


def run_cpsat(search: Search, choices: ChoiceCosts, relaxation: CutBound) -> None:
    """Solve `search` on growing subsets of `choices`, in the order of `relaxation.min_costs`."""
    search.progress.report("CP-SAT")
    sorted_costs, choice_count = np.sort(relaxation.min_costs), _INITIAL_CHOICES_PER_VERTEX * search.n
    while not search.is_proven:
        cutoff = choices.get_cutoff(search)
        cost_limit = min(cutoff, int(sorted_costs[choice_count])) if choice_count < len(sorted_costs) else cutoff
        keep_mask = relaxation.min_costs <= cost_limit
        # A graph that takes any other choice costs more than cost_limit.
        excluded_bound = int(relaxation.min_costs[~keep_mask].min(initial=cutoff + 1))
        _solve_subproblem(search, choices.select(keep_mask), relaxation.cuts, excluded_bound)
        if excluded_bound > cutoff:
            return
        choice_count = _GROWTH_FACTOR * max(choice_count, int(keep_mask.sum()))


class _SolutionCallback(cp_model.CpSolverSolutionCallback):
    def __init__(self, search: Search, network: NetworkModel) -> None:
        super().__init__()
        self._search, self._network = search, network

    def on_solution_callback(self) -> None:
        with suppress(SearchInterrupted):  # the solver is being interrupted anyway
            self._search.offer(self._network.decode_graph(self))


def _solve_subproblem(search: Search, choices: ChoiceCosts, cuts: list[np.ndarray], excluded_bound: int) -> None:
    """Search the graphs within `choices`, given that every other graph costs at least `excluded_bound`."""
    network, cutoff = NetworkModel(choices, cuts, search.budget), choices.get_cutoff(search)
    network.model.proto.objective.domain.extend([0, min(cutoff, int(choices.cost.sum()))])
    search.counters["steps"] = len(choices)

    def report_bound(min_cost: int) -> None:
        choices.report_bound(search, min(min_cost, cutoff + 1, excluded_bound))

    solver = cp_model.CpSolver()
    solver.best_bound_callback = lambda bound: report_bound(math.floor(bound * (1 - _REPORTING_ERROR)) - 1)
    parameters = solver.parameters
    parameters.num_workers = 1  # racing workers would break ties differently from run to run
    parameters.random_seed = search.seed
    parameters.absolute_gap_limit = 0
    parameters.catch_sigint_signal = False
    parameters.linearization_level = 2
    parameters.add_lp_constraints_lazily = False
    with search.budget.on_stop(solver.stop_search):
        status = solver.solve(network.model, _SolutionCallback(search, network))
    search.budget.check()
    if status == cp_model.OPTIMAL:
        report_bound(int(choices.cost @ np.array(solver.response_proto.solution)[: len(choices)]))
    elif status == cp_model.INFEASIBLE:
        report_bound(cutoff + 1)
    else:
        raise VerificationError(f"CP-SAT ended as {solver.status_name(status)}: {solver.solution_info()}")
