"""The gain of each single edge."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from cmsl.runtime.budget import Budget

_MAX_SINGLE_BLOCK_VARIABLES = 300
_MIN_BLOCK_COUNT = 32
_PAIRS_PER_BLOCK = 1 << 16


class PairValues:
    """A `GainFunction` that calls `evaluate`, from up to `thread_count` threads.

    If `use_cache` is set or `n` is small, the first request scores all pairs. Otherwise each request scores its own.
    """

    def __init__(
        self,
        n: int,
        evaluate: Callable[[np.ndarray, Budget], np.ndarray],
        budget: Budget,
        thread_count: int,
        use_cache: bool,
    ) -> None:
        self._n, self._evaluate, self._budget, self._thread_count = n, evaluate, budget, thread_count
        self.has_cache, self._is_complete = use_cache or n <= _MAX_SINGLE_BLOCK_VARIABLES, False
        self._cache = np.zeros((n, n) if self.has_cache else 0)

    def __call__(self, v: int, others: np.ndarray) -> np.ndarray:
        if not self.has_cache:
            return self.score_pairs(v, others)
        if not self._is_complete:
            self._fill_cache()
        return self.get_cached_gains(v, others)

    def get_cached_gains(self, v: int, others: np.ndarray) -> np.ndarray:
        """A `GainFunction` for after an interrupted request. A pair that was not scored has the gain 0."""
        return self._cache[v].take(others)

    def get_row(self, v: int) -> np.ndarray:
        """Return the gains of all edges at `v`, with -inf for `v` itself."""
        return np.insert(self(v, np.delete(np.arange(self._n), v)), v, -np.inf)

    def compute_vertex_strengths(self, reduce: Callable[[np.ndarray], float]) -> np.ndarray:
        """Return, for each vertex, `reduce` of its edges' gains, with negative gains replaced by 0."""
        return np.array([reduce(self.get_row(v).clip(0)) for v in range(self._n)])

    def score_pairs(self, first: np.ndarray | int, second: np.ndarray, budget: Budget | None = None) -> np.ndarray:
        """Return the gains of the edges between `first` and `second`, without the cache."""
        batch = np.empty((len(second), 2), np.int32)
        batch[:, 0], batch[:, 1] = np.maximum(first, second), np.minimum(first, second)
        return self._evaluate(batch, budget or self._budget)

    def _fill_cache(self) -> None:
        """Score the lower triangle in blocks of rows, so that an interruption leaves all pairs of the first rows."""
        n, budget = self._n, self._budget
        is_single_block = n <= _MAX_SINGLE_BLOCK_VARIABLES
        block_count = 1 if is_single_block else max(_MIN_BLOCK_COUNT, n**2 // 2 // _PAIRS_PER_BLOCK)
        starts = np.unique((n * np.sqrt(np.linspace(0, 1, block_count + 1))).astype(int))
        block_budget = budget if is_single_block or self._thread_count == 1 else Budget(1, budget.deadline)

        def fill_block(rows: tuple[int, int]) -> None:
            start, stop = rows
            block, mask = np.zeros((stop - start, stop)), np.tri(stop - start, stop, start - 1, bool)
            first, second = (np.broadcast_to(index, mask.shape)[mask] for index in np.ogrid[start:stop, :stop])
            block[mask] = self.score_pairs(first, second, block_budget)
            block[:, start:] += block[:, start:].T
            self._cache[start:stop, :stop], self._cache[:stop, start:stop] = block, block.T

        budget.map_parallel(fill_block, list(pairwise(starts)), self._thread_count)
        self._is_complete = True
