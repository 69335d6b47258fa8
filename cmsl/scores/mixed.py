"""The conditional-Gaussian scores of mixed data, in which each cell has a mean and all share a covariance.

A set's score is that of its categorical variables, plus a Gaussian score of its k continuous ones in which
the scatter about the cells' means replaces that about the overall mean, plus k times a penalty for the cells.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from cmsl.errors import InputError, format_option
from cmsl.runtime.budget import Budget
from cmsl.runtime.cost_model import COSTS
from cmsl.runtime.jit.callback import Callback
from cmsl.scores.base import BoundRequest, DataScore, Scores
from cmsl.scores.categorical import BIC, BDeu, CountScore
from cmsl.scores.gaussian import MAX_VARIANCE_INFLATION, BGe, GaussianBIC, GaussianScore, format_columns
from cmsl.scores.score_requests import ScoreRequestBuffer
from cmsl.scores.within_cells import MixedRows, MixedTerms, SplitSets, add_continuous_terms, build_score_callback
from cmsl.structures import sets
from cmsl.structures.dataset import Dataset

_COLUMNS_PER_FACTOR = 32
_SETS_PER_FACTOR = 4096
_FACTOR_CACHE_SIZE = 1024


class MixedScore(DataScore):
    """`count_score` scores the categorical columns, and `gaussian` the continuous ones.

    `score_set` factorises the rows minus their cells' means, and `score_batch` subtracts from the correlations.
    That squares the condition number, so `score_batch` also factorises the rows for ill-conditioned sets.
    """

    column_types = "mixed"
    model_family = "conditional-gaussian"
    alpha_mu = 0.0
    """The prior sample count, summed over all cells, that shrinks each cell's mean towards the overall mean."""
    cell_penalty = 0.0
    """For each continuous variable, the penalty for every mean except the first."""

    def __init__(self, data: Dataset, count_score: CountScore, gaussian: GaussianScore) -> None:
        super().__init__(data)
        self.count_score, self.gaussian = count_score, gaussian
        self.discrete, self.magnitude = frozenset(data.categorical), count_score.magnitude
        # Each variable's index in `count_score`, or in `gaussian` unless constant. The last is for padding.
        self._count_index, self._gaussian_index = np.full((2, self.n + 1), sets.PAD, np.int32)
        self._count_index[data.categorical] = range(count_score.n)
        self._gaussian_index[data.continuous] = np.where(gaussian.is_varying[:-1], range(gaussian.n), sets.PAD)

    @abstractmethod
    def format_hint(self) -> str:
        """Return an alternative to excluding a column that is collinear within cells, for an error message."""

    def get_varying_members(self, members: tuple[int, ...]) -> list[int]:
        """Return the continuous `members` that are not constant."""
        return [v for v in members if self._gaussian_index[v] != sets.PAD]

    def get_count_indices(self, members: tuple[int, ...]) -> tuple[int, ...]:
        """Return the indices in `count_score` of the categorical `members`."""
        return _map_indices(self._count_index, members)

    def compute_scatter(self, members: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return R, and the occupied cells' counts and means, for `members` with a varying continuous column.

        N Rᵀ R is the posterior scatter. The columns are standardised, and the means shrunk by the prior.
        """
        varying = _map_indices(self._gaussian_index, members)
        if self.discrete.isdisjoint(members):
            return (
                self.gaussian.compute_factor(list(varying)),
                np.array([self.data.sample_count]),
                np.zeros((1, len(varying))),
            )
        cell, cell_count = self.count_score.data.compute_cell_indices(self.get_count_indices(members))
        weights, prior = self.data.weights / self.data.draw_count, self.alpha_mu / cell_count
        values, counts = self.gaussian.moments.standardise_columns(list(varying)), np.bincount(cell, weights)
        means, divisor = np.zeros((len(varying), len(counts))), np.where(counts > 0, counts, 1)
        for _ in range(2):  # the second pass corrects the rounding error of the first
            means += [np.bincount(cell, weights * row) / divisor for row in values - means[:, cell]]
        within = (values - means[:, cell]) * np.sqrt(weights)
        means, counts = means[:, counts > 0], counts[counts > 0]
        between = means * np.sqrt(prior * counts / (prior + counts))
        ridge = math.sqrt(self.gaussian.ridge * self.data.sample_count) * np.eye(len(varying))
        factor = np.asarray(np.linalg.qr(np.hstack([within, between, ridge]).T, mode="r"))
        return factor / math.sqrt(self.data.sample_count), counts, (means * counts / (prior + counts)).T

    def score_set(self, members: tuple[int, ...]) -> float:
        categorical, varying = self.get_count_indices(members), _map_indices(self._gaussian_index, members)
        categorical_score = self.count_score.score_set(categorical)
        if not varying:
            return categorical_score
        factor, penalty = self._factorise_rows(members)
        _, singular_values, directions = np.linalg.svd(factor, full_matrices=False)
        if not singular_values[-1] ** 2 * MAX_VARIANCE_INFLATION > 0.5:
            raise self._create_unbounded_error(categorical, np.array(varying)[np.abs(directions[-1]) > 1e-4].tolist())
        terms = self._compute_continuous_terms(np.array(varying), singular_values, penalty)
        return math.fsum([categorical_score, *terms])

    def _factorise_rows(self, members: tuple[int, ...]) -> tuple[np.ndarray, float]:
        """Return the factor R of `compute_scatter`, and the penalty for each continuous member."""
        factor, counts, _ = self.compute_scatter(members)
        arities = (self.count_score.data.arities[v] for v in self.get_count_indices(members))
        cell_count = float(math.prod(arities))
        penalty = self.cell_penalty * (cell_count - 1)
        if self.alpha_mu:  # `gaussian` already includes the penalty of one cell
            penalties = np.log1p(counts * cell_count / self.alpha_mu)
            penalty += (penalties.sum() - math.log1p(self.gaussian.sample_count / self.alpha_mu)) / 2
        return factor, penalty

    def _compute_continuous_terms(
        self, varying: np.ndarray, singular_values: np.ndarray, penalty: float
    ) -> tuple[float, np.ndarray, np.ndarray, float]:
        """Return the score terms of the columns `varying`. The last axis of both arrays runs over one set."""
        size = varying.shape[-1]
        constant, weight = self.gaussian.compute_coefficients(size)
        fit = -2 * weight * np.log(singular_values).sum(axis=-1)
        unit_terms = -self.gaussian.sample_count * self.gaussian.log_deviations[varying].sum(axis=-1)
        return constant, fit, unit_terms, -size * penalty

    @cached_property
    def _get_cached_factor(self) -> Callable[[tuple[int, ...]], tuple[np.ndarray, float]]:
        return lru_cache(_FACTOR_CACHE_SIZE)(self._factorise_rows)

    def _score_from_rows(self, categorical: np.ndarray, varying: np.ndarray, budget: Budget) -> Scores:
        """Return the continuous terms of the sets in `varying`, which all have the members `categorical`.

        Any columns of R are a factor of their own scatter, so one pass over the rows serves many sets.
        """
        sizes, columns = sets.get_sizes(varying), np.unique(varying[varying != sets.PAD])
        if len(varying) > _SETS_PER_FACTOR or len(columns) > max(_COLUMNS_PER_FACTOR, 2 * sizes.max()):
            first, second = (self._score_from_rows(categorical, half, budget) for half in np.array_split(varying, 2))
            return Scores(np.append(first.values, second.values), max(first.largest_term, second.largest_term))
        if self.gaussian.n <= _COLUMNS_PER_FACTOR:  # then later batches find the factor in the cache
            columns = np.flatnonzero(self.gaussian.is_varying)
        members = [self.data.categorical[v] for v in categorical[categorical != sets.PAD]]
        members += [self.data.continuous[v] for v in columns]
        budget.check()
        factor, penalty = self._get_cached_factor(tuple(sorted(members)))
        scores, largest_term = np.empty(len(varying)), 0.0
        for size in np.unique(sizes).tolist():
            subsets = varying[sizes == size, :size]
            singular_values = np.linalg.svdvals(factor.T[np.searchsorted(columns, subsets)])
            constant, fit, unit_terms, penalties = self._compute_continuous_terms(subsets, singular_values, penalty)
            scores[sizes == size] = constant + fit + unit_terms + penalties
            # As in `GaussianScore.score_batch`, rounding the rows changes a log determinant by about ε √inflation.
            sensitivity = 2 * self.gaussian.compute_coefficients(size)[1] * np.linalg.norm(1 / singular_values, axis=1)
            largest_term = max(largest_term, (abs(constant) + np.abs(fit) + np.abs(unit_terms) + sensitivity).max())
        return Scores(scores, largest_term)

    @cached_property
    def _rows(self) -> MixedRows:
        return MixedRows.build(self.count_score.data, self.gaussian.moments, self.gaussian.correlations[0])

    def _build_terms(self, max_size: int) -> MixedTerms:
        gaussian, coefficients = self.gaussian, self.gaussian.get_coefficient_table(max_size)
        unit_terms = -gaussian.sample_count * gaussian.log_deviations
        return MixedTerms(
            coefficients, unit_terms, gaussian.ridge, self.alpha_mu / gaussian.sample_count, self.cell_penalty
        )

    def score_batch(self, batch: np.ndarray, budget: Budget) -> Scores:
        split = SplitSets.build(batch, self._count_index, self._gaussian_index)
        scores, terms = np.zeros(len(batch)), self._build_terms(split.continuous.shape[1])
        singular, largest_term = (
            add_continuous_terms(self._rows, terms, split, scores, budget) if self.gaussian.n else (None, 0.0)
        )
        if singular is not None:
            parts = (sets.unpack(part[singular, None])[0] for part in (split.categorical, split.continuous))
            raise self._create_unbounded_error(*parts)
        unscored = split.order[np.isnan(scores[split.order])]
        for rows in np.split(unscored, 1 + np.flatnonzero(np.diff(split.groups[unscored]))):
            if len(rows):
                refined = self._score_from_rows(split.categorical[rows[0]], split.continuous[rows], budget)
                scores[rows], largest_term = refined.values, max(largest_term, refined.largest_term)
        if split.categorical.shape[1]:
            scores += self.count_score.score_batch(split.categorical[split.group_heads], budget).values[split.groups]
        return Scores(scores, largest_term)

    def build_score_callback(self, requests: ScoreRequestBuffer) -> Callback | None:
        if not (self.count_score.n and self.gaussian.n):
            return None
        count_requests = ScoreRequestBuffer.build(*requests.sets.shape)._replace(counters=requests.counters)
        indices, terms = (self._count_index, self._gaussian_index), self._build_terms(requests.sets.shape[1])
        return build_score_callback(
            self._rows, terms, indices, requests, count_requests, self.count_score.build_score_callback(count_requests)
        )

    def estimate_table_time(self, max_size: int) -> float:
        group_count = sets.count_sets(self.count_score.n, min(max_size - 1, self.count_score.n))
        summation_time = COSTS.mixed_row_time * group_count * len(self.data.weights) * (self.gaussian.n + max_size)
        counting_time = (
            self.count_score.estimate_table_time(min(max_size, self.count_score.n)) if self.count_score.n else 0.0
        )
        return COSTS.mixed_set_time * sets.count_sets(self.n, max_size) + summation_time + counting_time

    def compute_upper_bound(self, request: BoundRequest) -> float:
        # A strongly decomposable graph has a perfect ordering that starts with the categorical variables. No set of
        # them leaves less scatter than all do, and no penalty for cells is negative.
        def compute_within_covariance(varying: list[int]) -> np.ndarray:
            cell, _ = self.data.compute_cell_indices(self.data.categorical)
            weights = self.data.weights / self.data.weights.sum()
            values, totals = self.gaussian.moments.standardise_columns(varying), np.bincount(cell, weights)
            for row in values:
                row -= (np.bincount(cell, weights * row) / np.where(totals > 0, totals, 1))[cell]
            values *= np.sqrt(weights)
            return values @ values.T + self.gaussian.ridge * np.eye(len(varying))

        continuous_bound = self.gaussian.compute_upper_bound(request, compute_within_covariance)
        return self.count_score.compute_upper_bound(request) + continuous_bound

    def _create_unbounded_error(self, categorical: tuple[int, ...], continuous: tuple[int, ...]) -> InputError:
        problem = "are collinear" if len(continuous) > 1 else "is constant"
        cells = f" within the cells of {format_columns(self.count_score.data, categorical)}" if categorical else ""
        return InputError(
            f"{format_columns(self.gaussian.data, continuous)} {problem}{cells}, so {self.name} has no best graph; "
            f"lower {format_option('max_clique_size')}, give {format_option('exclude')} for a column, "
            f"or {self.format_hint()}"
        )

    def find_constant_variables(self) -> set[int]:
        parts = (self.count_score, self.data.categorical), (self.gaussian, self.data.continuous)
        return {indices[v] for part, indices in parts for v in part.find_constant_variables()}


class MixedBGe(MixedScore):
    """The log marginal likelihood under the priors of BDeu and BGe, with `alpha_mu` spread over the cells."""

    name = "cg-bge"
    hyperparameters = ("ess", "alpha_mu", "alpha_w")
    has_prior = True

    def __init__(self, data: Dataset, ess: float = 1.0, alpha_mu: float = 1.0, alpha_w: float | None = None) -> None:
        gaussian = BGe(data.select(data.continuous), alpha_mu, alpha_w)
        super().__init__(data, BDeu(data.select(data.categorical), ess), gaussian)
        self.ess, self.alpha_mu, self.alpha_w = ess, alpha_mu, gaussian.alpha_w

    def format_hint(self) -> str:
        return self.gaussian.format_hint()

    def select(self, variables: list[int]) -> MixedBGe:
        data = self.data.select(variables)
        return MixedBGe(data, self.ess, self.alpha_mu, self.alpha_w - (self.gaussian.n - len(data.continuous)))


class MixedBIC(MixedScore):
    """The maximised log-likelihood, minus (ln N) / 2 for each free parameter."""

    name = "cg-bic"

    def __init__(self, data: Dataset) -> None:
        count_score = BIC(data.select(data.categorical))
        super().__init__(data, count_score, GaussianBIC(data.select(data.continuous)))
        self.cell_penalty = count_score.penalty

    def format_hint(self) -> str:
        return format_option("score", "cg-bge")

    def check_clique_limit(self, max_size: int) -> None:
        if max_size >= self.n - len(self.find_constant_variables()):
            self.score_set(tuple(range(self.n)))

    def select(self, variables: list[int]) -> MixedBIC:
        return MixedBIC(self.data.select(variables))


def _map_indices(index_map: np.ndarray, members: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(v for v in index_map[list(members)].tolist() if v != sets.PAD)
