"""Precomputed scores."""

import numpy as np
from numpy.typing import ArrayLike

from cmsl.errors import InputError
from cmsl.runtime.budget import Budget
from cmsl.scores.base import Scores, SetScore, get_max_score_magnitude
from cmsl.structures import sets


class StoredScore(SetScore):
    """One score for each set of at most `max_size` of n variables, in colex (bit-mask) order."""

    name = "stored"

    def __init__(self, n: int, max_size: int, scores: ArrayLike) -> None:
        self.n, self.max_size = n, min(max_size, n)
        self.scores = np.array(scores, np.float64)
        expected_count = sets.count_sets(n, self.max_size)
        if self.scores.shape != (expected_count,):
            raise InputError(f"{n} variables in sets of up to {max_size} need {expected_count:,} scores")
        self.scores.flags.writeable = False
        self.magnitude = float(max(self.scores.max(), -self.scores.min()))
        if not self.magnitude <= get_max_score_magnitude(self.n):
            index = int(np.argmin(np.abs(self.scores) <= get_max_score_magnitude(self.n)))
            raise InputError(
                f"score number {index + 1:,} is {self.scores[index]}, "
                f"not a finite number within ±{get_max_score_magnitude(self.n):g}"
            )
        if self.scores[0] != 0:
            raise InputError(f"the first score is the empty set's and must be 0, not {self.scores[0]:g}")

    def score_set(self, members: tuple[int, ...]) -> float:
        # For each member, count the sets that have the same larger members and lack that one. All precede this set.
        largest_first = enumerate(reversed(members))
        return float(self.scores[sum(sets.count_sets(v, self.max_size - i) for i, v in largest_first)])

    def score_batch(self, batch: np.ndarray, budget: Budget) -> Scores:
        return Scores(self.scores[sets.rank_sets(batch, self.n, self.max_size)])

    def compute_score_table(self, max_size: int, budget: Budget) -> Scores:
        return (
            Scores(self.scores.copy()) if max_size == self.max_size else super().compute_score_table(max_size, budget)
        )
