"""The scores of categorical data: BDeu, and the log-likelihood with or without a penalty."""

import math
import sys
from abc import abstractmethod
from copy import copy
from functools import cached_property

import numpy as np

from cmsl.errors import InputError, format_option
from cmsl.runtime.budget import Budget
from cmsl.runtime.cost_model import COSTS
from cmsl.runtime.jit.callback import Callback
from cmsl.scores import count_all, count_batch
from cmsl.scores.base import BoundRequest, DataScore, Scores
from cmsl.scores.cell_terms import CellTerms
from cmsl.scores.count_bits import MAX_CELLS, LevelMasks
from cmsl.scores.rows import DistinctRows
from cmsl.scores.score_requests import ScoreRequestBuffer
from cmsl.scores.supersets.thresholds import ParentSetScan
from cmsl.structures.dataset import Dataset
from cmsl.structures.sets import count_sets

_ESS_RANGE = (1e-9, 1e6)  # above it, differences of log-gamma values lose the digits that a proof needs


class CountScore(DataScore):
    """A score that depends only on a set's contingency table."""

    column_types = "categorical"
    model_family = "conditional-gaussian"
    has_checkable_scan = True

    def __init__(self, data: Dataset, ess: float = 0.0, penalty: float = 0.0) -> None:
        super().__init__(data)
        self._ess, self.penalty = float(ess), float(penalty)
        # Every score is a difference of a few terms of this magnitude, however small the result is.
        self.magnitude = 4 * (data.sample_count + ess) * math.log(data.sample_count + ess)

    @abstractmethod
    def score_counts(self, counts: np.ndarray, cell_count: int) -> float:
        """Return the score of a contingency table with `cell_count` cells and the non-zero entries `counts`."""

    def score_set(self, members: tuple[int, ...]) -> float:
        cell_indices, cell_count = self.data.compute_cell_indices(members)
        if cell_count > sys.float_info.max:
            raise InputError(f"a clique of {len(members)} variables has over 1e308 cells, too many for {self.name}")
        counts = np.bincount(cell_indices, self.data.weights) / self.data.draw_count
        return self.score_counts(counts[counts > 0], cell_count) if members else 0.0

    @cached_property
    def _cell_terms(self) -> CellTerms:
        return CellTerms.build(self.data.sample_count, self._ess, self.penalty, self.data.draw_count)

    @cached_property
    def _rows(self) -> DistinctRows:
        return DistinctRows.build(self.data)

    @cached_property
    def _masks(self) -> LevelMasks:
        return LevelMasks.build(self._rows)

    def score_batch(self, batch: np.ndarray, budget: Budget) -> Scores:
        return Scores(count_batch.score_batch(self._rows, self._masks, self._cell_terms, batch, budget))

    def build_score_callback(self, requests: ScoreRequestBuffer) -> Callback:
        return count_batch.build_score_callback(self._rows, self._masks, self._cell_terms, requests)

    def _estimate_bitset_cells(self, max_size: int) -> float | None:
        """Return the typical cell count of a set of `max_size` variables, or None unless bitsets count it fastest."""
        cell_count = float(np.exp(np.log(self.data.arities).mean() * min(max_size, 64)))
        return cell_count if 3 * max_size <= self.n and 4 * cell_count <= MAX_CELLS else None

    def compute_score_table(
        self, max_size: int, budget: Budget, cutoff: count_all.PruningCutoff = count_all.NO_CUTOFF
    ) -> Scores:
        if self._estimate_bitset_cells(max_size) or not count_all.fits_in_memory(self._rows, max_size, budget):
            return super().compute_score_table(max_size, budget)
        return Scores(count_all.score_all_sets(self._rows, self._cell_terms, max_size, cutoff, budget))

    def compute_pruned_table(self, cutoff: float, budget: Budget) -> Scores:
        # A graph in which A is complete has a perfect ordering that starts with A. Each later vertex adds a log
        # probability minus any penalty, so the graph scores at most s(A). Those vertices fit no better than the
        # saturated model, so it also scores at most the saturated likelihood minus A's regret, LL(A) − s(A).
        max_regret = self._compute_saturated_likelihood() - cutoff
        return self.compute_score_table(self.n, budget, count_all.PruningCutoff(cutoff, max_regret))

    def _compute_saturated_likelihood(self) -> float:
        counts = self._rows.weights / self.data.draw_count
        return float(counts @ np.log(counts / self.data.sample_count))

    def compute_upper_bound(self, request: BoundRequest) -> float:
        # No graph fits better than the saturated model, and none has fewer parameters than the empty graph.
        # BDeu is an average of the likelihood, and so is below its maximum.
        return self._compute_saturated_likelihood() - self.penalty * (sum(self.data.arities) - self.n)

    def build_parent_set_scan(self, budget: Budget) -> ParentSetScan | None:
        from cmsl.scores.supersets.counts import CountScan  # its kernels are slow to import

        ess, draws = self._ess, self.data.draw_count
        if (ess and draws > 1) or not CountScan.fits_in_memory(self._rows, budget):  # BDeu's bound needs integer counts
            return None
        return CountScan(self._rows, ess, self.penalty, draws)

    def estimate_table_time(self, max_size: int) -> float:
        if cell_count := self._estimate_bitset_cells(max_size):
            cell_time = COSTS.bitset_cell_time + COSTS.bitset_bit_time * (64 * len(self._masks.shifts))
            return count_sets(self.n, max_size) * cell_count * cell_time
        return count_all.estimate_time(self._rows, max_size)

    def find_constant_variables(self) -> set[int]:
        return {v for v, arity in enumerate(self.data.arities) if arity == 1}

    def select(self, variables: list[int]) -> CountScore:
        selection = copy(self)
        selection.data = self.data.select(variables)
        selection._cell_terms = self._cell_terms  # they depend on no column, and take a millisecond to build
        selection.n = selection.max_size = len(variables)
        return selection


class BDeu(CountScore):
    """The log marginal likelihood under a Dirichlet prior that spreads `ess` evenly over the cells."""

    name = "bdeu"
    hyperparameters = ("ess",)
    has_prior = True

    def __init__(self, data: Dataset, ess: float = 1.0) -> None:
        if not _ESS_RANGE[0] <= ess <= _ESS_RANGE[1]:
            raise InputError(
                f"{format_option('ess')} must be between {_ESS_RANGE[0]:g} and {_ESS_RANGE[1]:g}, not {ess:g}"
            )
        super().__init__(data, ess=ess)
        self.ess = ess

    def score_counts(self, counts: np.ndarray, cell_count: int) -> float:
        prior = self.ess / cell_count
        cell_terms = math.fsum(math.lgamma(count + prior) - math.lgamma(prior) for count in counts.tolist())
        return cell_terms + math.lgamma(self.ess) - math.lgamma(self.ess + counts.sum())


class PenalisedLikelihood(CountScore):
    """The maximised log-likelihood, minus a penalty for each free parameter."""

    def __init__(self, data: Dataset) -> None:
        penalty = {"loglik": 0.0, "aic": 1.0, "bic": math.log(max(1, data.sample_count)) / 2}[self.name]
        super().__init__(data, penalty=penalty)

    def score_counts(self, counts: np.ndarray, cell_count: int) -> float:
        return float(np.sum(counts * np.log(counts / counts.sum()))) - self.penalty * (cell_count - 1)


class BIC(PenalisedLikelihood):
    name = "bic"


class AIC(PenalisedLikelihood):
    name = "aic"


class LogLikelihood(PenalisedLikelihood):
    name = "loglik"
