"""Core-guided MaxSAT: OLL (Morgado, Dodaro and Marques-Silva, 2014) on python-sat's Glucose.

A core is a set of soft literals that cannot all be true. Every model incurs its minimum weight, so that weight moves to
the lower bound, and new soft literals charge it again for each further member that is false. Invariant: a model's cost
is at least the lower bound plus the weights of the soft literals that it falsifies.

python-sat's RC2 is the same algorithm, but accepts no incumbent, reports no model before the last, and treats an
interrupted SAT call as a refutation while it exhausts a core.
"""

from collections.abc import Callable

from pysat.card import ITotalizer
from pysat.solvers import Solver

from cmsl.errors import SearchInterrupted
from cmsl.runtime.budget import Budget
from cmsl_backends.maxsat.formula import Formula

_SHRINK_CONFLICT_LIMIT = 1000
_UNLIMITED = -1


class CoreSearch:
    """The search for models of `formula` that cost at most `cutoff`, until `lower_bound` exceeds it."""

    def __init__(self, formula: Formula, cutoff: int, budget: Budget) -> None:
        self.lower_bound, self.cutoff, self.core_count = formula.constant_cost, cutoff, 0
        self._formula, self._budget = formula, budget
        self._weights = dict(formula.soft)
        self._variable_count = formula.variable_count
        self._limits: dict[int, tuple[ITotalizer, int]] = {}  # literal: at most this many members of a core are false
        self._pending_cores = [(core, weight) for core, weight in formula.cores if len(core) > 1 and weight]
        self._pending_limits: list[tuple[ITotalizer, int, int]] = []
        self._oracle = Solver(name="glucose4")

    def run(self, on_model: Callable[[list[int]], int], on_bound: Callable[[int], None]) -> None:
        """Search, stratified by decreasing weight. `on_model` returns a new cutoff; `on_bound` gets each bound."""
        with self._oracle, self._budget.on_stop(self._oracle.interrupt):
            for clause in self._formula.hard:
                self._budget.check()
                self._oracle.add_clause(clause)
            self._add_pending_literals()
            stratum = max(self._weights.values(), default=1)
            while self.lower_bound <= self.cutoff:
                on_bound(self.lower_bound)
                self._harden_literals()
                if self._call_oracle(self._sort_by_weight([s for s, w in self._weights.items() if w >= stratum])):
                    model = self._oracle.get_model()
                    self.cutoff = min(self.cutoff, self._formula.compute_cost(model) - 1, on_model(model))
                    if not self._add_pending_literals():
                        next_weight = max((w for w in self._weights.values() if w < stratum), default=1)
                        stratum = min(next_weight, stratum // 2)
                elif core := self._oracle.get_core():
                    self._relax_core(self._shrink_core(core))
                else:
                    break
        on_bound(self.cutoff + 1)

    def _sort_by_weight(self, literals: list[int]) -> list[int]:
        return sorted(literals, key=self._weights.__getitem__, reverse=True)

    def _call_oracle(self, assumptions: list[int], conflict_limit: int = _UNLIMITED) -> bool | None:
        """Return whether `assumptions` are satisfiable, or None if `conflict_limit` is reached."""
        self._budget.check()
        self._oracle.conf_budget(conflict_limit)
        is_satisfiable = self._oracle.solve_limited(assumptions, expect_interrupt=True)
        if is_satisfiable is None and conflict_limit == _UNLIMITED:
            raise SearchInterrupted
        return is_satisfiable

    def _harden_literals(self) -> None:
        """Make each soft literal hard whose weight alone would raise the lower bound above the cutoff."""
        for literal in [s for s, w in self._weights.items() if self.lower_bound + w > self.cutoff]:
            self._oracle.add_clause([literal])
            del self._weights[literal]

    def _shrink_core(self, core: list[int]) -> list[int]:
        """Remove members of `core`, by increasing weight, if the remainder is refuted within the conflict limit."""
        untried, required = self._sort_by_weight(core), list[int]()
        while untried:
            literal = untried.pop()
            if (required or untried) and self._call_oracle(required + untried, _SHRINK_CONFLICT_LIMIT) is False:
                subcore = set(self._oracle.get_core() or ())
                untried = [other for other in untried if other in subcore]
            else:
                required.append(literal)
        return required

    def _relax_core(self, core: list[int]) -> None:
        if not core:  # the hard clauses have no model left
            self.lower_bound = self.cutoff + 1
            return
        weight = min(self._weights[literal] for literal in core)
        self.lower_bound += weight
        self.core_count += 1
        for literal in core:
            self._weights[literal] -= weight
            if not self._weights[literal]:
                del self._weights[literal]
            if literal in self._limits:
                totalizer, limit = self._limits[literal]
                if limit + 1 < len(totalizer.lits):
                    self._pending_limits.append((totalizer, limit + 1, weight))
        negated = [-literal for literal in core]
        self._oracle.add_clause(negated)
        if len(core) > 1:
            self._pending_cores.append((negated, weight))

    def _add_pending_literals(self) -> bool:
        """Add the soft literals deferred until no core remains (Berg and Järvisalo, 2017); return False if none."""
        limits, self._pending_limits = self._pending_limits, []
        while self._pending_cores:
            negated, weight = self._pending_cores.pop()
            totalizer = ITotalizer(negated, ubound=1, top_id=self._variable_count)
            self._oracle.append_formula(totalizer.cnf.clauses)
            self._variable_count = totalizer.top_id
            limits.append((totalizer, 1, weight))
        for totalizer, limit, weight in limits:
            clause_count = len(totalizer.cnf.clauses)
            totalizer.increase(limit, self._variable_count)
            self._oracle.append_formula(totalizer.cnf.clauses[clause_count:])
            self._variable_count = max(self._variable_count, totalizer.top_id)
            literal = -totalizer.rhs[limit]
            self._weights[literal] = self._weights.get(literal, 0) + weight
            self._limits[literal] = totalizer, limit
        return bool(limits)
