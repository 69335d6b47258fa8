"""The linear relaxation, solved by GLOP with cutting planes and column generation before a solver starts.

Neither CP-SAT nor a SAT solver accepts cuts from Python while it runs, so they are separated here. GLOP's objective is
never trusted: any non-negative multipliers of the cuts give a lower bound, recomputed with a rounding margin.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from ortools.math_opt.python import mathopt
from ortools.util.python.solve_interrupter import SolveInterrupter

from cmsl.runtime.budget import Budget
from cmsl.search.state import Search
from cmsl_backends._choice_costs import ChoiceCosts, WeightedCut
from cmsl_backends._cuts import find_entering_choices, find_violated_collections

MAX_LP_CHOICES = 1500
_SMOOTHING_FACTOR = 0.1  # separating a moving average of the solutions stops them from oscillating
_COLUMNS_PER_VERTEX = 30
_PRICING_TOLERANCE = 1e-10
_ROUNDS_PER_RESTART = 15  # a restart removes the inactive cuts and the unused columns
_MAX_ROUNDS = 1000
_GLOP_PARAMETERS = mathopt.SolveParameters(presolve=mathopt.Emphasis.OFF, lp_algorithm=mathopt.LPAlgorithm.DUAL_SIMPLEX)
# MathOpt builds a Python object for each value that it returns, which takes longer than the solve.
_RESULT_FILTERS = mathopt.ModelSolveParameters(
    variable_values_filter=mathopt.VariableFilter(skip_zero_values=True),
    reduced_costs_filter=mathopt.VariableFilter(filtered_items=()),
)


@dataclass(frozen=True, eq=False)
class CutBound:
    """Every graph satisfies the `cuts`, and a graph that takes choice i costs at least `min_costs[i]`."""

    min_costs: np.ndarray
    cuts: list[np.ndarray] = field(default_factory=list)
    multipliers: list[float] = field(default_factory=list)

    @property
    def lower_bound(self) -> int:
        return int(self.min_costs.min())


def solve_relaxation(search: Search) -> tuple[ChoiceCosts, CutBound]:
    """Return the remaining choices of `search` and their bound. The option `cuts=false` disables flows and cuts."""
    choices = ChoiceCosts.build(search)
    choices.report_bound(search, 0)
    if search.is_proven or not search.options.get("cuts", True):
        return choices, CutBound(choices.cost)
    if len(choices) > MAX_LP_CHOICES:
        from cmsl_backends._flows import screen_by_flows  # its kernels take time to import

        choices = screen_by_flows(search, choices, MAX_LP_CHOICES)
    return choices, CutBound(choices.cost) if search.is_proven else find_cuts(search, choices)


def select_surviving_choices(search: Search) -> tuple[ChoiceCosts, list[WeightedCut]]:
    """Return the choices that a graph above the incumbent can take after `solve_relaxation`, and the cuts on them."""
    choices, relaxation = solve_relaxation(search)
    choices = choices.select(relaxation.min_costs <= choices.get_cutoff(search))
    masks = (find_entering_choices(choices, cut) for cut in relaxation.cuts)
    return choices, list(zip(masks, map(int, relaxation.multipliers), strict=True))


def find_cuts(search: Search, choices: ChoiceCosts) -> CutBound:
    """Add violated cuts and improving `choices` to the LP until there are none, and report each bound to `search`."""
    budget, best_bound = search.budget, CutBound(choices.cost)
    search.progress.report("cutting planes")
    lp = _RestrictedLP(choices, _select_cheapest(choices, choices.cost), [])
    average = np.zeros(len(choices))
    for round_count in range(1, _MAX_ROUNDS + 1):
        budget.require(len(choices.family) * 16 * search.n + 100 * len(choices), "finding cutting planes")
        if not lp.solve(budget):
            lp = _RestrictedLP(choices, lp.has_column, lp.cuts)  # retry without the warm start
            if not lp.solve(budget):
                break
        lp_values, multipliers, vertex_multipliers = lp.get_solution()
        active_cuts = [cut for cut, multiplier in zip(lp.cuts, multipliers, strict=True) if multiplier > 0]
        # A graph satisfies every cut, so it costs at least the sum of the multipliers plus its reduced costs.
        multipliers, reduced_costs = multipliers[multipliers > 0], choices.cost.astype(float)
        for cut, multiplier in zip(active_cuts, multipliers, strict=True):
            budget.check()
            reduced_costs -= multiplier * find_entering_choices(choices, cut)
        min_costs = choices.compute_min_costs(reduced_costs, [math.fsum(multipliers)], len(active_cuts) + 3)
        if min_costs.min() >= best_bound.lower_bound:
            best_bound = CutBound(min_costs, active_cuts, multipliers.tolist())
            choices.report_bound(search, best_bound.lower_bound)
        search.counters["lp_rounds"] = round_count
        if search.is_proven:
            break
        new_columns = _select_cheapest(choices, reduced_costs) & ~lp.has_column
        new_columns &= reduced_costs < vertex_multipliers[choices.vertex] - _PRICING_TOLERANCE * lp.scale
        average = lp_values if round_count == 1 else average + _SMOOTHING_FACTOR * (lp_values - average)
        cuts = lp.filter_new_cuts(find_violated_collections(choices, average, budget))
        if not any(lp_values[find_entering_choices(choices, cut)].sum() < 1 - 1e-6 for cut in cuts):
            average = lp_values
            cuts = lp.filter_new_cuts(find_violated_collections(choices, lp_values, budget))
        if not cuts and not new_columns.any():
            break
        if round_count % _ROUNDS_PER_RESTART == 0:
            lp = _RestrictedLP(choices, (average > 1e-6) | _select_cheapest(choices, reduced_costs), active_cuts)
        lp.add_columns(new_columns)
        lp.add_cuts(cuts)
    search.counters["cuts"] = len(best_bound.cuts)
    return best_bound


def _select_cheapest(choices: ChoiceCosts, costs: np.ndarray) -> np.ndarray:
    """Return the mask of the `_COLUMNS_PER_VERTEX` choices of each vertex with the lowest `costs`."""
    mask = np.zeros(len(choices), bool)
    for v in range(choices.family.n):
        indices = np.flatnonzero(choices.vertex == v)
        mask[indices[np.argsort(costs[indices], kind="stable")[:_COLUMNS_PER_VERTEX]]] = True
    return mask


class _RestrictedLP:
    """The relaxation restricted to a subset of the choices and cuts, with costs divided by `scale`."""

    def __init__(self, choices: ChoiceCosts, columns: np.ndarray, cuts: list[np.ndarray]) -> None:
        self._model = mathopt.Model()
        self.scale = float(choices.cost.max()) + 1
        self.has_column = np.zeros(len(choices), bool)
        self.cuts: list[np.ndarray] = []
        self._choices = choices
        self._columns: dict[int, mathopt.Variable] = {}
        self._rows: dict[bytes, mathopt.LinearConstraint] = {}
        self._vertex_rows = [self._model.add_linear_constraint(lb=1, ub=1) for _ in range(choices.family.n)]
        # An artificial column that covers every row, and costs more than any graph, keeps the program feasible.
        self._artificial = self._model.add_variable(lb=0)
        self._model.objective.set_linear_coefficient(self._artificial, choices.family.n)
        for row in self._vertex_rows:
            row.set_coefficient(self._artificial, 1)
        self.add_columns(columns | (choices.lower == 0))
        self.add_cuts(cuts)
        self._solver = mathopt.IncrementalSolver(self._model, mathopt.SolverType.GLOP)

    def solve(self, budget: Budget) -> bool:
        """Run GLOP, and return whether it reached an optimum."""
        interrupter, is_optimal = SolveInterrupter(), False
        # MathOpt raises for GLOP's status ABNORMAL. OR-Tools 9.15 and 10.0.0rc1 raise AttributeError.
        with budget.on_stop(interrupter.interrupt), suppress(mathopt.InternalMathOptError, AttributeError):
            self._result = self._solver.solve(
                params=_GLOP_PARAMETERS, model_params=_RESULT_FILTERS, interrupter=interrupter
            )
            is_optimal = self._result.termination.reason == mathopt.TerminationReason.OPTIMAL
        budget.check()
        return is_optimal

    def filter_new_cuts(self, cuts: list[np.ndarray]) -> list[np.ndarray]:
        return [cut for cut in cuts if np.packbits(cut).tobytes() not in self._rows]

    def add_columns(self, mask: np.ndarray) -> None:
        indices = np.flatnonzero(mask & ~self.has_column)
        self.has_column[indices] = True
        for choice in indices.tolist():
            column = self._columns[choice] = self._model.add_variable(lb=0)
            self._vertex_rows[self._choices.vertex[choice]].set_coefficient(column, 1)
            self._model.objective.set_linear_coefficient(column, self._choices.cost[choice] / self.scale)
        self._fill_rows(indices, list(self._rows.values()), self.cuts)

    def add_cuts(self, cuts: list[np.ndarray]) -> None:
        distinct = {np.packbits(cut).tobytes(): cut for cut in self.filter_new_cuts(cuts)}
        rows = {key: self._model.add_linear_constraint(lb=1) for key in distinct}
        for row in rows.values():
            row.set_coefficient(self._artificial, 1)
        self._rows |= rows
        self.cuts += distinct.values()
        self._fill_rows(np.flatnonzero(self.has_column), list(rows.values()), list(distinct.values()))

    def _fill_rows(self, columns: np.ndarray, rows: list[mathopt.LinearConstraint], cuts: list[np.ndarray]) -> None:
        selected = self._choices.select(columns)
        for row, cut in zip(rows, cuts, strict=True):
            for choice in columns[find_entering_choices(selected, cut)].tolist():
                row.set_coefficient(self._columns[choice], 1)

    def get_solution(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the LP value of each choice, and the multipliers of the cuts and of the vertices, in cost units."""
        lp_values = np.zeros(len(self._choices))
        values = {column.id: value for column, value in self._result.variable_values().items()}
        lp_values[list(self._columns)] = [values.get(column.id, 0) for column in self._columns.values()]
        cut_duals, vertex_duals = map(self._result.dual_values, (list(self._rows.values()), self._vertex_rows))
        return lp_values, self.scale * np.array(cut_duals), self.scale * np.array(vertex_duals)
