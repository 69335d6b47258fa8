"""The state that the presolve and a backend share: the problem, the best graph, and the bound."""

import logging
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from cmsl.errors import SearchInterrupted
from cmsl.runtime.budget import Budget
from cmsl.runtime.jit.clock import read_work_clock
from cmsl.runtime.machine import format_bytes
from cmsl.runtime.progress import ProgressTracker
from cmsl.scores.supersets.tables import scan_table
from cmsl.scores.supersets.thresholds import build_constant_threshold
from cmsl.search.context import SolveContext
from cmsl.search.objective import Objective
from cmsl.structures.family import Family
from cmsl.structures.graphs import Edge, GainFunction, find_best_forest, get_clique_edges
from cmsl.verifier import get_tolerance

log = logging.getLogger("cmsl")
_MIN_REPORTED_BYTES = 1e9


@contextmanager
def suppress_info_logs() -> Iterator[None]:
    """Drop log records of level INFO and below during the block, for solves that are internal to a command."""

    def is_above_info(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO

    log.addFilter(is_above_info)
    try:
        yield
    finally:
        log.removeFilter(is_above_info)


class Incumbent(NamedTuple):
    """A chordal graph, its value, and when it was found on the work clock."""

    edges: tuple[Edge, ...]
    value: float
    found_at: float


class Search:
    """A backend reads the problem from this object, and reports graphs to `offer` and upper bounds to `bound`.

    It never reports a score or a status: the runner derives both from the verified graph. The state changes only
    through these methods, and monotonically. Screening keeps all graphs within `window` of the best value.
    """

    def __init__(
        self,
        objective: Objective,
        seed: int = 0,
        options: Mapping[str, Any] | None = None,
        window: float = 0.0,
        context: SolveContext | None = None,
    ) -> None:
        self._objective, self._window = objective, window
        self.context = context or SolveContext()
        self._seed, self._options = seed, dict(options or {})
        self._best = Incumbent((), 0.0, read_work_clock())
        self._improvements = [] if objective.required else [self._best]
        self._upper_bound = math.inf
        self._screened_family: Family | None = None
        self._pruned_values: np.ndarray | None = None
        self._proven_clique_size: int | None = None
        self._notes: list[str] = []
        self._has_forest, self._accepts_bounds = False, True
        self._lock = threading.Lock()
        self.counters: dict[str, float] = {}
        """Work counts for the result. No bound depends on them, so any code may write here."""

    @property
    def objective(self) -> Objective:
        return self._objective

    @property
    def budget(self) -> Budget:
        return self._objective.budget

    @property
    def progress(self) -> ProgressTracker:
        return self._objective.progress

    @property
    def n(self) -> int:
        return self._objective.n

    @property
    def seed(self) -> int:
        return self._seed

    @property
    def options(self) -> Mapping[str, Any]:
        return MappingProxyType(self._options)

    @property
    def best(self) -> Incumbent:
        return self._best

    @property
    def improvements(self) -> tuple[Incumbent, ...]:
        """The successive best graphs among those that have all required edges."""
        return tuple(self._improvements)

    @property
    def upper_bound(self) -> float:
        return self._upper_bound

    @property
    def screened_family(self) -> Family | None:
        """If set, every graph that reaches the `threshold` lies in this family."""
        return self._screened_family

    @property
    def proven_clique_size(self) -> int | None:
        """Without a full proof: no graph with cliques up to this size beats `best`."""
        return self._proven_clique_size

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(self._notes)

    @property
    def rounding_error(self) -> float:
        """A bound on the float64 error in a graph's value, in addition to an error relative to its score."""
        return self._objective.rounding_error

    @property
    def slack(self) -> float:
        """The pruning tolerance: a solver may prune at `best.value + slack`, and report that as its bound."""
        return get_tolerance(self._best.value + self._objective.offset) / 4

    @property
    def threshold(self) -> float:
        """The value below which graphs may be discarded. All screening must compare with this."""
        return self._best.value - self._window

    @property
    def screening_floor(self) -> float:
        """The `threshold` minus a rounding margin. A set whose computed bound is below it may be removed."""
        return self.threshold - self.slack - 16 * self.rounding_error

    @property
    def is_proven(self) -> bool:
        """Whether the bound proves `best` optimal. False with a `window`, whose graphs remain to be found."""
        return not self._window and self.closes_gap(self._upper_bound)

    def copy_with_window(self, window: float) -> Search:
        """Return a new search with the given `window`, whose `best` always has all required edges.

        A graph that lacks one may have a far higher value, and would raise the `threshold` above the feasible graphs.
        """
        search = Search(self._objective, self._seed, self._options, window)
        search._improvements, search._notes = list(self._improvements), self._notes
        search._best = search._improvements[-1]
        return search

    def closes_gap(self, bound: float) -> bool:
        """Return whether the upper bound `bound` excludes any graph that is better than `best`."""
        return bound <= self._best.value + 2 * self.slack

    def offer(self, edges: Iterable[Edge], wins_ties: bool = False) -> bool:
        """Make the chordal graph with `edges` the incumbent if it is better, and return whether it was.

        A tie keeps the earlier graph unless `wins_ties` is set, by which racing threads impose a deterministic order.
        """
        graph = tuple(get_clique_edges(edges))
        value = self._objective.value_of(graph)
        candidate = Incumbent(graph, value, read_work_clock())
        adjusted_value = value + self.slack if wins_ties else value - self.slack / 100  # ignore a gain from rounding
        is_feasible = set(graph).issuperset(self._objective.required)
        with self._lock:
            best_feasible_value = self._improvements[-1].value if self._improvements else -math.inf
            if adjusted_value > best_feasible_value and is_feasible:
                self._improvements.append(candidate)
            if adjusted_value > self._best.value and (is_feasible or not self._window):
                self._best = candidate
            return self._best is candidate

    def offer_forest(self, find_forest: Callable[[GainFunction], Iterator[Edge]]) -> None:
        """Offer the forest that `find_forest` generates. If that is interrupted, offer one of the pairs so far."""
        pairs, forest = self._objective.pairs, list[Edge]()
        try:
            forest.extend(find_forest(pairs))
        except SearchInterrupted:
            self.offer(find_forest(pairs.get_cached_gains) if pairs.has_cache else forest)
            raise
        self.offer(forest)
        self._has_forest = True

    def prove_best_forest(self) -> None:
        """Record that the best forest is optimal. Valid only if all feasible graphs are forests."""
        if not self._has_forest:
            self.offer_forest(partial(find_best_forest, np.arange(self.n)))
        self._tighten_upper_bound(self._best.value)

    def bound(self, value: float) -> None:
        """Record that no graph has a value above `value`."""
        if self._accepts_bounds:
            self._tighten_upper_bound(value)

    def _tighten_upper_bound(self, value: float) -> None:
        with self._lock:
            self._upper_bound = min(self._upper_bound, float(value))

    def ignore_bounds(self) -> None:
        """Ignore all later bounds from the backend. Graphs are still accepted, since they are verified."""
        self._accepts_bounds = False

    def record_proven_clique_size(self, size: int) -> None:
        """Record that no graph with cliques up to `size` beats `best`."""
        if self._accepts_bounds:
            self._proven_clique_size = max(size, self._proven_clique_size or 0)

    def screen(self, family: Family) -> None:
        """Record that every graph that reaches the `threshold` lies in `family`."""
        self._screened_family, self._pruned_values = family, None
        self.counters["sets_after_screening"] = len(family)

    def count(self, name: str, amount: float = 1) -> None:
        self.counters[name] = self.counters.get(name, 0) + amount

    def add_note(self, text: str) -> None:
        """Log `text`, and add it to the notes of the result."""
        self._notes.append(text)
        log.info(text)

    def report_allocation(self, size: float, purpose: str) -> None:
        """Add a note if the allocation of `size` bytes for `purpose` is large."""
        if size >= _MIN_REPORTED_BYTES:
            self.add_note(f"{purpose} needs {format_bytes(size)} of memory.")

    def compute_table(self, max_size: int | None = None) -> np.ndarray:
        """Return the objective's table up to `max_size`. Under a clique limit, a full table also sets a first bound."""
        objective = self._objective
        table = objective.compute_table(max_size)
        if self._upper_bound == math.inf and max_size in (None, objective.max_size) and objective.max_size < self.n:
            # Each variable gains at most what its best parent set gives, and any one of them can come first.
            scan_result = scan_table(table, objective.max_size, build_constant_threshold(np.zeros(self.n)), self.budget)
            gains = scan_result.excess.max(axis=1).clip(0)
            bound = math.fsum(np.sort(gains)[:-1]) * (1 + 1e-12)
            if proof := self.context.proof:
                proof.log_single_root_bound(bound, self.n, int(gains.argmax()))
            self._tighten_upper_bound(bound)
        return table

    def family(self) -> Family:
        """Return the screened family, or else the family of all feasible sets."""
        if self._screened_family is not None:
            return self._screened_family
        objective = self._objective
        self.budget.require(objective.set_count * (24 + 16 * objective.max_size), "listing every candidate clique")
        return Family.from_table(self.n, objective.max_size, self.compute_table())

    def dense_values(self, prune_below_cutoff: bool = False) -> np.ndarray:
        """Return the values of `family()` in a read-only array indexed by bit mask, with -inf for every other set.

        With `prune_below_cutoff`, sets that cannot reach the `threshold` may be left unscored, as -inf.
        """
        if self._screened_family is None and self._objective.max_size == self.n:
            if not prune_below_cutoff:
                return self._objective.compute_table()
            if self._pruned_values is None:
                self._pruned_values = self._objective.compute_pruned_table(self.screening_floor)
            return self._pruned_values
        self.budget.require(8 * 2**self.n, f"a table of all sets of {self.n} variables")
        family, values = self.family(), np.full(2**self.n, -np.inf)
        values[family.masks] = family.values
        values.flags.writeable = False
        return values

    @property
    def cached_dense_values(self) -> np.ndarray | None:
        """The values by bit mask, possibly pruned as in `dense_values`, if they have been computed."""
        full_table = self._objective.cached_table if self._objective.max_size == self.n else None
        return self._pruned_values if full_table is None else full_table
