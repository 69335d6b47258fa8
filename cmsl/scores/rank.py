"""`rank-bic`: a Gaussian score on blocks of normal scores and indicators, for columns of any type.

    s(A) = −(N/2) ln det R_A − Σ over the pairs {a, b} in A of penalty(a, b)

R is the covariance of the blocks (see `blocks`). It is positive definite for any dataset, so every chordal graph is
allowed. docs/scores.md gives the reason for each term of the penalty.
"""

import math
from collections.abc import Sequence
from copy import copy
from functools import cached_property

import numpy as np

from cmsl.runtime.budget import Budget
from cmsl.runtime.jit.callback import Callback
from cmsl.scores import determinants, updates
from cmsl.scores.base import BoundRequest, DataScore, Scores
from cmsl.scores.block_statistics import compute_statistics
from cmsl.scores.determinants import BlockMatrix, ScoreTerms, compute_log_determinants
from cmsl.scores.gaussian_bound import GaussianTerms, compute_gaussian_bound
from cmsl.scores.score_requests import ScoreRequestBuffer
from cmsl.scores.supersets.thresholds import ParentSetScan
from cmsl.structures import sets
from cmsl.structures.dataset import Dataset

_TYPICAL_SET_SIZE = 4
_PAIRS_PER_CHUNK = 1 << 16
_MIN_PAIR_COUNT = 1.001  # a pair that is never observed together has the count 1, up to rounding


class RankBIC(DataScore):
    """Variable v has the rows and columns `starts[v]` to `starts[v + 1]` of `covariance`, which is R."""

    name = "rank-bic"
    column_types = "mixed"
    model_family = "rank"
    accepts_missing_values = True

    def __init__(self, data: Dataset) -> None:
        super().__init__(data)
        self.starts, self.covariance, self.mean, self.pair_counts, excess_products = compute_statistics(data, Budget())
        sizes = np.diff(self.starts)
        varying_count = max(1, int(np.count_nonzero(sizes)))
        self.sample_count = float(data.sample_count)
        """N. With missing values it is the median count of observed pairs, so that score differences are log odds."""
        if data.incomplete_mask.any():
            counts = self.pair_counts[np.triu(np.outer(sizes > 0, sizes > 0), 1) & (self.pair_counts > _MIN_PAIR_COUNT)]
            self.sample_count = float(np.median(counts)) if len(counts) else 1.0
        log_count = math.log(self.sample_count)
        selection_penalty = math.log(varying_count * max(1, varying_count / self.sample_count)) / 2
        self.penalties = excess_products  # overwritten in chunks, since a wide dataset has no room for temporaries
        for rows in np.array_split(np.arange(self.n), -(-(self.n**2) // _PAIRS_PER_CHUNK)):
            degrees = np.outer(sizes[rows], sizes)
            penalties = np.minimum(degrees * (log_count / 2), degrees + 2 * log_count) + excess_products[rows].clip(0)
            penalties += selection_penalty
            self.penalties[rows] = np.where(degrees, penalties * (self.sample_count / self.pair_counts[rows]), 0.0)
        np.fill_diagonal(self.penalties, 0)
        # Variances above 1, which EM can estimate, give the only positive terms of a log determinant.
        self._max_cancellation = self.sample_count * float(np.log(self.covariance.diagonal().clip(1)).sum())
        self.estimated_time_per_set = self.estimate_table_time(_TYPICAL_SET_SIZE) / sets.count_sets(
            self.n, _TYPICAL_SET_SIZE
        )

    def get_dimensions(self, members: Sequence[int]) -> list[int]:
        """Return the rows of `covariance` that belong to `members`."""
        return [index for v in members for index in range(self.starts[v], self.starts[v + 1])]

    def score_set(self, members: tuple[int, ...]) -> float:
        dimensions = self.get_dimensions(members)
        log_determinant = np.linalg.slogdet(self.covariance[np.ix_(dimensions, dimensions)])[1]
        return float(-self.sample_count / 2 * log_determinant - self.penalties[np.ix_(members, members)].sum() / 2)

    @cached_property
    def _matrix(self) -> BlockMatrix:
        packed = self.covariance[np.tri(len(self.covariance), dtype=bool)]
        return BlockMatrix(packed, np.zeros(len(packed), np.float32), 0.0, self.starts, self.penalties)

    def _get_terms(self, max_size: int) -> ScoreTerms:
        return ScoreTerms(np.zeros(max_size + 1), np.full(max_size + 1, self.sample_count / 2), np.zeros(self.n))

    def score_batch(self, batch: np.ndarray, budget: Budget) -> Scores:
        log_dets, traces, penalties = compute_log_determinants(self._matrix, batch, budget)
        # The kernel's error is relative to the log determinant of the stored R. `score_set`, in float64, can differ by
        # 2 ε tr R⁻¹. That is large only for collinear blocks, each of which adds more to the score's tolerance than to
        # the difference, so it counts once, and not n times as `largest_term` does.
        weight = self.sample_count / 2
        largest_terms = weight * (np.abs(log_dets) + 4 * traces / self.n) + penalties
        return Scores(-weight * log_dets - penalties, self._max_cancellation + float(largest_terms.max(initial=0)))

    def estimate_table_time(self, max_size: int) -> float:
        return determinants.estimate_table_time(np.diff(self.starts), max_size)

    def compute_score_table(self, max_size: int, budget: Budget) -> Scores:
        if not determinants.is_subset_table(self.n, max_size):
            return super().compute_score_table(max_size, budget)
        largest_term = self.score_batch(sets.pack([range(self.n)]), budget).largest_term  # no subset has a larger one
        return Scores(determinants.compute_subset_scores(self._matrix, self._get_terms(self.n), budget), largest_term)

    def build_score_callback(self, requests: ScoreRequestBuffer) -> Callback:
        return updates.build_score_callback(requests, self._matrix, self._get_terms(requests.sets.shape[1]))

    def build_parent_set_scan(self, budget: Budget) -> ParentSetScan | None:
        from cmsl.scores.supersets.regressions import RegressionScan  # its kernels are slow to import

        if self.find_constant_variables() or not RegressionScan.fits_in_memory(self.starts, budget):
            return None
        if not RegressionScan.is_well_conditioned(self.covariance):
            return None
        return RegressionScan(self.covariance, self._get_terms(self.n), self.starts, self.penalties)

    def compute_upper_bound(self, request: BoundRequest) -> float:
        varying = np.flatnonzero(np.diff(self.starts))
        penalties = self.penalties if len(varying) == self.n else self.penalties[np.ix_(varying, varying)]
        ridge = 1 / (self.data.sample_count + 1)  # R is this multiple of I plus a scatter matrix
        terms = GaussianTerms(lambda: self.covariance, np.unique(self.starts), ridge, self.sample_count / 2, penalties)
        return compute_gaussian_bound(terms, request)

    def get_evidence_fraction(self, u: int, v: int) -> float:
        return min(1.0, float(self.pair_counts[u, v]) / self.sample_count)

    def find_unobserved_pairs(self) -> list[list[int]]:
        """Return the pairs of non-constant variables that never vary together in the observed rows."""
        return np.argwhere(np.triu((self.pair_counts <= _MIN_PAIR_COUNT) & (self.penalties > 0))).tolist()

    def find_constant_variables(self) -> set[int]:
        return set(np.flatnonzero(np.diff(self.starts) == 0).tolist())

    def select(self, variables: list[int]) -> RankBIC:
        """The covariance and the penalties depend on all columns, so they are sliced and not recomputed."""
        selection, dimensions, pairs = copy(self), self.get_dimensions(variables), np.ix_(variables, variables)
        selection.data, selection.n, selection.max_size = self.data.select(variables), len(variables), len(variables)
        selection.starts = np.append(0, np.cumsum(np.diff(self.starts)[variables]))
        selection.covariance, selection.mean = self.covariance[np.ix_(dimensions, dimensions)], self.mean[dimensions]
        selection.penalties, selection.pair_counts = self.penalties[pairs], self.pair_counts[pairs]
        return selection
