"""The instance as the checker uses it: its constraints by index, its scores, and their rounding to units."""

import math
from typing import Any

import numpy as np

from cmsl.checker.counts import EPSILON, bound_count_error, score_count_sets
from cmsl.checker.gaussian import score_gaussian_sets
from cmsl.checker.ranks import RankStatistics
from cmsl.errors import VerificationError
from cmsl.instance import Instance

CATEGORICAL_SCORES = ("bdeu", "bic", "aic", "loglik")
GAUSSIAN_SCORES = ("bge", "gaussian-bic", "cg-bge", "cg-bic")
RANK_SCORE = "rank-bic"


class CheckerProblem:
    """The instance, with variables indexed in the order of `names`. Mixed data get a last, auxiliary vertex.

    A graph is strongly decomposable if and only if it stays chordal when that vertex is joined to exactly its
    categorical variables (Leimer, 1989). The vertex changes no score, and does not count towards the clique limit.
    """

    def __init__(self, instance: Instance, names: list[str], claim: float, tolerance: float) -> None:
        self.score, self.dataset, self.clique_limit = instance.score, instance.score.data, instance.clique_limit
        self.columns, self.real_count = np.array([instance.names.index(name) for name in names]), len(names)
        if len(set(names)) < len(names) or instance.incomplete_dataset:
            raise ValueError("it repeats a variable, or its data have missing or completed values")
        if self.dataset and self.dataset.weights.sum() % self.dataset.draw_count:
            raise VerificationError("the weights of the rows do not sum to a multiple of draw_count")
        self.draw_count = self.dataset.draw_count if self.dataset else 1
        self.ranks = RankStatistics(self.dataset) if self.score.name == RANK_SCORE else None
        if self.ranks and not np.allclose(self.ranks.penalties, getattr(self.score, "penalties", self.ranks.penalties)):
            raise VerificationError("the score depends on columns that the instance lacks; load only those it has")
        # Without a constant column's edges a graph stays feasible, and scores no less unless edges are rewarded.
        has_reward = max([0.0, *instance.edge_weights.values()]) > instance.edge_penalty
        for v in set(range(instance.n)).difference(self.columns.tolist()):
            if has_reward or self.is_varying(v) or any(instance.names[v] in edge for edge in instance.required):
                raise VerificationError(f"the certificate omits the variable {instance.names[v]!r}")
        is_typed = self.score.name in GAUSSIAN_SCORES and self.clique_limit > 1
        discrete = [v for v, column in enumerate(self.columns) if is_typed and self.count_levels(column)]
        self.n = n = self.real_count + (2 <= len(discrete) < self.real_count)
        self.unit, self.max_magnitude = tolerance / (16 * n * n), 2**62 // (16 * (n + 8))
        indices = {name: v for v, name in enumerate(names)}
        weights, self.forbidden = np.zeros((n, n)), np.zeros((n, n), bool)
        weights[: self.real_count, : self.real_count] = -instance.edge_penalty
        for (first, second), weight in instance.edge_weights.items():
            if first in indices and second in indices:
                weights[[indices[first], indices[second]], [indices[second], indices[first]]] += weight
        for first, second in instance.forbidden:
            if first in indices and second in indices:
                self.forbidden[[indices[first], indices[second]], [indices[second], indices[first]]] = True
        self.required = {frozenset((indices[first], indices[second])) for first, second in instance.required}
        if n > self.real_count:
            self.required |= {frozenset((v, self.real_count)) for v in discrete}
            self.forbidden[-1] = self.forbidden[:, -1] = ~np.isin(np.arange(n), discrete)
        self.weights, self.score_error, self.arithmetic_error = self.to_units(weights), 0.0, 0.0
        if self.score.name in CATEGORICAL_SCORES:
            self._prepare_counts()
        self.singles = np.append(self.score_sets(np.arange(self.real_count)[:, None])[0], 0.0)
        # A graph has under 2n sets and n² / 2 edges, and rounding moves each by at most half a unit.
        self.claim = math.floor((claim - math.fsum(self.singles)) / self.unit) - n - n * n // 4 - 1
        self.constant_error = 2 * EPSILON * (abs(claim) + np.abs(self.singles).sum() + np.abs(weights).sum())

    @property
    def margin(self) -> float:
        """A bound on the float64 error of a graph's score, given the sets that were scored so far.

        A graph has fewer than 2n cliques and separators. Errors in `singles` cancel against the claim.
        """
        return float(2 * self.n * (self.score_error + self.arithmetic_error) + self.constant_error)

    def record_arithmetic_error(self, scores: np.ndarray, sets: np.ndarray) -> None:
        """Include in `margin` the error of subtracting the `singles` of `sets` from `scores`, and scaling."""
        magnitudes = 4 * np.abs(scores) + (sets.shape[1] + 1) * np.abs(self.singles)[sets].sum(axis=1)
        self.arithmetic_error = max(self.arithmetic_error, EPSILON * magnitudes.max(initial=0))

    def count_levels(self, column: int) -> int:
        return len(self.dataset.variables[column].levels or ()) if self.dataset else 0

    def is_varying(self, column: int) -> bool:
        if self.ranks:
            return bool(self.ranks.sizes[column])
        if self.dataset is None or self.score.name not in (*CATEGORICAL_SCORES, *GAUSSIAN_SCORES):
            return True
        return self.count_levels(column) > 1 or np.ptp(self.dataset.columns[column][self.dataset.weights > 0]) > 0

    def to_units(self, numbers: Any) -> np.ndarray:
        """Round `numbers` to integer multiples of `unit`. `max_magnitude` keeps every later sum within int64."""
        rounded = np.rint(np.asarray(numbers, float) / self.unit)
        if not (np.abs(rounded) <= self.max_magnitude).all():
            raise VerificationError("a score or a number in the certificate is too large to add exactly")
        return rounded.astype(np.int64)

    def _prepare_counts(self) -> None:
        assert self.dataset is not None
        rows, row_ids = np.unique(np.array(self.dataset.columns)[self.columns], axis=1, return_inverse=True)
        self.rows, self.counts = np.ascontiguousarray(rows), np.bincount(row_ids, self.dataset.weights).astype(int)
        self.arities = np.array([self.count_levels(column) for column in self.columns])
        self.ess, sample_count = float(getattr(self.score, "ess", 0)), self.dataset.sample_count
        self.penalty = {"bic": math.log(sample_count) / 2, "aic": 1.0}.get(self.score.name, 0.0)
        log_cell_count = np.log(np.sort(self.arities)[-self.clique_limit :]).sum()
        self.score_error = bound_count_error(sample_count, self.ess, len(self.counts), log_cell_count)
        self.saturated_fit = self.score_sets(np.arange(self.real_count)[None])[1, 0]

    def score_sets(self, sets: np.ndarray) -> np.ndarray:
        """Return a row of scores for `sets` of one size. Categorical scores add log-likelihoods and occupied cells."""
        if self.score.name in CATEGORICAL_SCORES:
            table = self.rows, self.counts, self.draw_count, self.arities
            return score_count_sets(*table, self.ess, self.penalty, sets.astype(np.int64))
        if self.ranks:
            scores, error = self.ranks.score_sets(self.columns[sets])
        elif self.score.name in GAUSSIAN_SCORES:
            continuous = [v for v in self.columns.tolist() if not self.count_levels(v) and self.is_varying(v)]
            scores, error = score_gaussian_sets(self.score, continuous, self._list_members(sets))
        else:  # user-supplied scores
            scores, error = np.array([self.score.score_set(members) for members in self._list_members(sets)]), 0.0
        self.score_error = max(self.score_error, error)
        return scores[None]

    def _list_members(self, sets: np.ndarray) -> list[tuple[int, ...]]:
        return [tuple(sorted(self.columns[row[row < self.real_count]].tolist())) for row in sets]
