"""An instance as one set function that combines the score and all constraints.

A graph's value is the sum of value(P + v) − value(P) along a perfect ordering, and its score is its
value plus `offset`. Singletons have the value 0, which keeps the numbers small. An edge's weight
is added to every set that contains both of its ends, and so counts once in any graph that has the edge:
the instance's own weight, -inf for a forbidden edge, and a reward for a required one. The offset
subtracts the rewards, so a graph that has all required edges keeps its true score. An upper bound on
values is therefore valid for any reward, which only has to be large enough for the optimum to have those edges.
"""

import sys
import threading
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from cmsl.errors import InputError
from cmsl.instance import Instance
from cmsl.runtime.budget import Budget
from cmsl.runtime.deadline import Deadline
from cmsl.runtime.jit import kernel
from cmsl.runtime.jit.atomic import is_set
from cmsl.runtime.progress import ProgressTracker
from cmsl.scores.base import Scores, get_max_score_magnitude
from cmsl.search.pairs import PairValues
from cmsl.structures import sets
from cmsl.structures.graphs import Edge, find_perfect_ordering

_FINAL_SCORING_TIMEOUT = 0.4  # seconds to score a graph after the deadline
_PAIR_CACHE_MEMORY_FACTOR = 3  # pair values are cached if this multiple of their size fits in memory


class RoundingTracker:
    """Tracks the largest term of any score so far. Bounds are widened by its rounding error."""

    def __init__(self) -> None:
        self.largest_term = 0.0
        self._lock = threading.Lock()

    def record_scores(self, scores: Scores) -> np.ndarray:
        """Account for the terms of `scores`, and return their values."""
        with self._lock:
            self.largest_term = max(self.largest_term, scores.largest_term)
        return scores.values


class Objective:
    """Variables are numbered 0 to n - 1, and cliques contain at most `max_size` of them.

    No call changes the values that a later one returns. The arrays that it caches are read-only.
    """

    def __init__(
        self,
        instance: Instance,
        budget: Budget,
        reward: float = 0.0,
        progress: ProgressTracker | None = None,
        rounding: RoundingTracker | None = None,
    ) -> None:
        self.n, self.max_size = instance.n, instance.clique_limit
        self.score, self.budget, self.progress = instance.score, budget, progress or ProgressTracker()
        self._instance, self.reward, self._rounding = instance, reward, rounding or RoundingTracker()
        self.required = instance.get_edge_indices(instance.required)
        self.edge_weights = _build_edge_weights(instance, reward)
        """Empty if all are 0. Otherwise it has a last row and column of zeros, which `PAD` indexes."""
        self.singleton_scores = np.append(self._score_batch(sets.pack([[v] for v in range(self.n)]), budget), 0.0)
        rewards = reward * len(self.required)
        self.offset = float(self.singleton_scores.sum()) - rewards
        self.magnitude = rewards + sum(map(abs, instance.edge_weights.values()))
        """The contribution of the edge weights to the terms that cancel in a graph's value."""
        if not max(self.score.magnitude, self._rounding.largest_term, self.magnitude) <= 100 * get_max_score_magnitude(
            self.n
        ):
            raise InputError("the scores or the edge weights are too large to add up")
        self._table: np.ndarray | None = None

    @property
    def rounding_error(self) -> float:
        """A bound on the float64 error in a graph's value, in addition to an error relative to its score."""
        largest_term = max(self.score.magnitude, self._rounding.largest_term) + self.magnitude
        return self.n * sys.float_info.epsilon / 2 * largest_term

    @property
    def set_count(self) -> int:
        """The number of sets within the clique limit, or some number above 2^63."""
        return sets.count_sets(self.n, min(self.max_size, 64))

    @property
    def cached_table(self) -> np.ndarray | None:
        """The result of `compute_table()`, if it has been computed."""
        return self._table

    @cached_property
    def pairs(self) -> PairValues:
        use_cache = self.max_size > 2 and self.budget.fits(_PAIR_CACHE_MEMORY_FACTOR * 8 * self.n**2)
        evaluate = self.values if self.max_size > 1 else lambda pairs, _: np.full(len(pairs), -np.inf)
        thread_count = self.budget.threads if self.score.data else 1  # a user's function need not be thread-safe
        return PairValues(self.n, evaluate, self.budget, thread_count, use_cache)

    def select(self, variables: Iterable[int]) -> Objective:
        """Return this objective on `variables`, renumbered in that order. Its rounding errors count for this one."""
        return Objective(self._instance.select(variables), self.budget, self.reward, self.progress, self._rounding)

    def select_isolated(self, variables: Iterable[int]) -> Objective:
        """Like `select`, for a heuristic on one thread: it reports neither progress nor rounding errors here."""
        return Objective(self._instance.select(variables), Budget(1, self.budget.deadline), self.reward)

    def _score_batch(self, batch: np.ndarray, budget: Budget) -> np.ndarray:
        with self.progress.time_scoring():
            return self._rounding.record_scores(self.score.score_batch(batch, budget))

    def values(self, batch: np.ndarray, budget: Budget | None = None) -> np.ndarray:
        """Return the value of each set of `batch` (see `cmsl.structures.sets`). None may exceed `max_size`."""
        if self._table is not None:
            return self._table[sets.rank_sets(batch, self.n, self.max_size)]
        values = self._score_batch(batch, budget or self.budget) - np.einsum("ij->i", self.singleton_scores[batch])
        if self.edge_weights.size:
            for column in range(1, batch.shape[1]):
                values += self.edge_weights[batch[:, :column], batch[:, column, None]].sum(axis=1)
        return values

    def value_of(self, edges: Iterable[Edge]) -> float:
        """Return the value of the chordal graph with `edges`, or -inf if it is infeasible."""
        ordering = find_perfect_ordering(self.n, edges)
        if any(len(parents) >= self.max_size for _, parents in ordering):
            return -np.inf
        subsets = [parents | {v} for v, parents in ordering] + [parents for _, parents in ordering]
        budget = Budget(1, Deadline(_FINAL_SCORING_TIMEOUT)) if self.budget.deadline.is_expired else None
        values = self.values(sets.pack(subsets), budget)
        return float(np.sum(values[: self.n] - values[self.n :])) if np.isfinite(values).all() else -np.inf

    def estimate_table_time(self, max_size: int) -> float:
        """Estimate the deterministic time of `compute_table(max_size)`."""
        if self._table is not None:
            return 0.0
        is_countable = sets.count_sets(self.n, min(max_size, 64)) < 2**63
        return self.score.estimate_table_time(max_size) if is_countable else np.inf

    def compute_table(self, max_size: int | None = None) -> np.ndarray:
        """Return the values of all sets up to `max_size` in colex order, which is mask order if there is no limit."""
        if max_size not in (None, self.max_size):
            return self._compute_values(max_size, -np.inf)
        if self._table is None:
            self._table = self._compute_values(self.max_size, -np.inf)
        return self._table

    def compute_pruned_table(self, cutoff: float) -> np.ndarray:
        """Return the values of all 2^n sets, where a set that no graph of value >= `cutoff` contains may be -inf.

        The result differs from the objective, so it is not cached.
        """
        if self._table is not None or self._instance.has_edge_rewards:
            return self.compute_table()
        # With no edge of positive weight, a graph's score is at least its value plus the offset.
        return self._compute_values(self.n, cutoff + self.offset - 1)

    def _compute_values(self, max_size: int, min_score: float) -> np.ndarray:
        budget, count = self.budget, sets.count_sets(self.n, max_size)
        budget.require(8 * count, f"scoring every set of up to {max_size} of {self.n} variables")
        self.progress.report(f"scoring {count:,} sets")
        with self.progress.time_scoring():
            if min_score > -np.inf:
                scores = self.score.compute_pruned_table(min_score, budget)
            else:
                scores = self.score.compute_score_table(max_size, budget)
            table = self._rounding.record_scores(scores)
            members = np.full(max_size, sets.PAD, np.int32)
            _convert_to_values(table, members, self.singleton_scores, self.edge_weights, budget.stop_flag)
        budget.check()
        table.flags.writeable = False
        return table


def _build_edge_weights(instance: Instance, reward: float) -> np.ndarray:
    n = instance.n
    if not (instance.edge_penalty or instance.edge_weights or instance.forbidden or reward):
        return np.zeros((0, 0))
    Budget.require(8 * n**2, f"weighting all pairs of {n:,} variables")
    weights = np.zeros((n + 1, n + 1))
    weights[:n, :n] = -instance.edge_penalty
    np.fill_diagonal(weights, 0)
    for edges, increments in (
        (instance.edge_weights, list(instance.edge_weights.values())),
        (instance.required, reward),
        (instance.forbidden, -np.inf),
    ):
        first, second = np.array(instance.get_edge_indices(edges), int).reshape(-1, 2).T
        weights[first, second] += increments
        weights[second, first] += increments
    return weights


@kernel
def _convert_to_values(
    table: np.ndarray,
    members: np.ndarray,
    singleton_scores: np.ndarray,
    edge_weights: np.ndarray,
    stop_flag: np.ndarray,
) -> None:
    shifts = np.zeros(len(members) + 1)  # for each prefix of the current set
    size = 0
    for rank in range(1, len(table)):
        if is_set(stop_flag):
            return
        size = sets.advance_set(members, size)
        last_member = members[size - 1]
        shift = shifts[size - 1] - singleton_scores[last_member]
        if len(edge_weights):
            for column in range(size - 1):
                shift += edge_weights[last_member, members[column]]
        shifts[size] = shift
        table[rank] = table[rank] + shift if size > 1 else 0.0
