"""A score wrapper for repeated solves of one instance."""

from functools import cache

import numpy as np

from cmsl.runtime.budget import Budget
from cmsl.runtime.jit.callback import Callback
from cmsl.scores.base import BoundRequest, Scores, SetScore
from cmsl.scores.score_requests import ScoreRequestBuffer
from cmsl.scores.supersets.thresholds import ParentSetScan
from cmsl.structures import sets


class CachedScore(SetScore):
    """Caches the largest score table that a solver requested. `score_set`, which the verifier calls, never reads it."""

    def __init__(self, score: SetScore) -> None:
        self.name, self.n, self.max_size, self.data = score.name, score.n, score.max_size, score.data
        self.magnitude, self.estimated_time_per_set = score.magnitude, score.estimated_time_per_set
        self.discrete, self.has_checkable_scan = score.discrete, score.has_checkable_scan
        self._copy_hyperparameters(score)
        self._score, self._score_set = score, cache(score.score_set)
        self._cache = (0, np.zeros(1), 0.0)
        """The table's maximum set size, the table, and its `largest_term`."""

    def score_set(self, members: tuple[int, ...]) -> float:
        return self._score_set(members)

    def score_batch(self, batch: np.ndarray, budget: Budget) -> Scores:
        cached_size, table, largest_term = self._cache
        if (batch[:, cached_size:] != sets.PAD).any():
            return self._score.score_batch(batch, budget)
        return Scores(table[sets.rank_sets(batch, self.n, cached_size)], largest_term)

    def count_candidates(self, max_size: int) -> int:
        return self._score.count_candidates(max_size)

    def estimate_table_time(self, max_size: int) -> float:
        return 0.0 if max_size <= self._cache[0] else self._score.estimate_table_time(max_size)

    def compute_score_table(self, max_size: int, budget: Budget) -> Scores:
        cached_size, table, largest_term = self._cache
        if max_size < cached_size:
            return super().compute_score_table(max_size, budget)
        if max_size > cached_size:
            table, largest_term = self._score.compute_score_table(max_size, budget)
            budget.check()  # a partial table must not be cached
            if not budget.fits(4 * table.nbytes):  # the solver needs the memory
                return Scores(table, largest_term)
            self._cache = (max_size, table, largest_term)
        return Scores(table.copy(), largest_term)

    def compute_pruned_table(self, cutoff: float, budget: Budget) -> Scores:
        """Return the complete table if it can be cached, since each solve has a different cutoff."""
        can_cache = self._cache[0] == self.n or budget.fits(40 * 2**self.n)
        return (
            self.compute_score_table(self.n, budget) if can_cache else self._score.compute_pruned_table(cutoff, budget)
        )

    def build_score_callback(self, requests: ScoreRequestBuffer) -> Callback | None:
        return self._score.build_score_callback(requests)

    def build_parent_set_scan(self, budget: Budget) -> ParentSetScan | None:
        return self._score.build_parent_set_scan(budget)

    def compute_upper_bound(self, request: BoundRequest) -> float:
        return self._score.compute_upper_bound(request)

    def check_clique_limit(self, max_size: int) -> None:
        self._score.check_clique_limit(max_size)

    def find_constant_variables(self) -> set[int]:
        return self._score.find_constant_variables()

    def select(self, variables: list[int]) -> SetScore:
        return self._score.select(variables)
