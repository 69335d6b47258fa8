"""The scores of continuous data: the Gaussian BIC, and the BGe marginal likelihood."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from cmsl.errors import InputError, format_option
from cmsl.runtime.budget import Budget
from cmsl.runtime.cost_model import COSTS
from cmsl.runtime.jit.callback import Callback
from cmsl.scores import determinants, updates
from cmsl.scores.base import BoundRequest, DataScore, Scores
from cmsl.scores.determinants import BlockMatrix, ScoreTerms, compute_log_determinants
from cmsl.scores.gaussian_bound import GaussianTerms, compute_gaussian_bound
from cmsl.scores.moments import Moments
from cmsl.scores.score_requests import ScoreRequestBuffer
from cmsl.scores.supersets.thresholds import ParentSetScan
from cmsl.structures import sets
from cmsl.structures.dataset import Dataset

MAX_VARIANCE_INFLATION = 1e12  # a column that the others determine to six digits is collinear with them
_MAX_FULL_FACTOR_COLUMNS = 100
_MAX_LISTED_COLUMNS = 12
_ALPHA_RANGE = (1e-6, 1e6)


def format_columns(data: Dataset, variables: Sequence[int]) -> str:
    """Return the names of the first few `variables`, for an error message."""
    names = ", ".join(repr(data.names[v]) for v in variables[:_MAX_LISTED_COLUMNS])
    return names + ", ..." * (len(variables) > _MAX_LISTED_COLUMNS)


class GaussianScore(DataScore):
    """A score of the form a(k) − b(k) ln det(C + ridge I) − N Σ ln σ, for a set with correlations C.

    k counts the set's non-constant columns; constant ones add nothing. `score_set` computes the determinant from
    a QR factorisation of the rows, and `score_batch` from the correlations, so that each checks the other.
    """

    column_types = "continuous"
    model_family = "conditional-gaussian"
    estimated_time_per_set = COSTS.gaussian_set_time
    ridge = 0.0

    def __init__(self, data: Dataset) -> None:
        super().__init__(data)
        self.sample_count = data.sample_count
        self.moments = Moments(data)
        self.is_varying = np.append(self.moments.deviation > 0, False)  # the last entry is for padding
        self.log_deviations = np.log(np.where(self.is_varying, np.append(self.moments.deviation, 1), 1))

    @abstractmethod
    def compute_coefficients(self, size: int) -> tuple[float, float]:
        """Return a(k) and b(k) for k = `size`."""

    @abstractmethod
    def format_hint(self) -> str:
        """Return an alternative to excluding a collinear column, for an error message."""

    @cached_property
    def correlations(self) -> tuple[np.ndarray, np.ndarray]:
        return self.moments.compute_correlations()

    @cached_property
    def _matrix(self) -> BlockMatrix:
        return BlockMatrix(*self.correlations, self.ridge, np.arange(self.n + 1))

    @cached_property
    def _coefficient_cache(self) -> dict[int, np.ndarray]:
        return {}

    def get_coefficient_table(self, max_size: int) -> np.ndarray:
        """Return a row (a(k), b(k)) for each k up to `max_size`."""
        if max_size not in self._coefficient_cache:
            self._coefficient_cache[max_size] = np.array([self.compute_coefficients(k) for k in range(max_size + 1)])
        return self._coefficient_cache[max_size]

    def _get_terms(self, max_size: int) -> ScoreTerms:
        constants, weights = self.get_coefficient_table(max_size).T.copy()
        return ScoreTerms(constants, weights, -self.sample_count * self.log_deviations[:-1])

    @cached_property
    def _full_factor(self) -> np.ndarray:
        return self.moments.compute_factor(list(range(self.n)))

    def compute_factor(self, varying: list[int]) -> np.ndarray:
        """Return a matrix R with Rᵀ R = C + ridge I for the columns `varying`, computed from the rows."""
        is_narrow = self.n <= _MAX_FULL_FACTOR_COLUMNS
        columns = self._full_factor[:, varying] if is_narrow else self.moments.compute_factor(varying)
        return np.vstack([columns, math.sqrt(self.ridge) * np.eye(len(varying))])

    def score_set(self, members: tuple[int, ...]) -> float:
        varying = [v for v in members if self.is_varying[v]]
        if not varying:
            return 0.0
        _, singular_values, directions = np.linalg.svd(self.compute_factor(varying), full_matrices=False)
        if not singular_values[-1] ** 2 * MAX_VARIANCE_INFLATION > 0.5:
            raise self._create_collinearity_error(np.array(varying)[np.abs(directions[-1]) > 1e-4].tolist())
        constant, weight = self.compute_coefficients(len(varying))
        log_determinant = 2 * np.log(singular_values).sum()
        return float(constant - weight * log_determinant - self.sample_count * self.log_deviations[varying].sum())

    def score_batch(self, batch: np.ndarray, budget: Budget) -> Scores:
        if not self.is_varying[:-1].all():
            batch = -np.sort(-np.where(self.is_varying[batch], batch, sets.PAD), axis=1)
        log_dets, inflation, _ = compute_log_determinants(self._matrix, batch, budget)
        # The trace of the inverse is the sum of the variance inflation factors. It is at least 1 over the
        # smallest eigenvalue, so every set that `score_set` rejects is rejected here too.
        for members in sets.unpack(batch[~(inflation < MAX_VARIANCE_INFLATION)][:1]):
            self.score_set(members)
            raise self._create_collinearity_error(list(members))
        sizes = sets.get_sizes(batch)
        constant, weight = self.get_coefficient_table(batch.shape[1]).T
        shifts = -self.sample_count * np.einsum("ij->i", self.log_deviations[batch])
        terms = constant[sizes], -weight[sizes] * log_dets, shifts
        # The terms can cancel, and rounding the rows changes a log determinant by about ε √inflation.
        sensitivity = 2 * weight[sizes] * np.sqrt(inflation)
        return Scores(terms[0] + terms[1] + terms[2], float((sum(map(np.abs, terms)) + sensitivity).max(initial=0)))

    def estimate_table_time(self, max_size: int) -> float:
        return determinants.estimate_table_time(np.ones(self.n), max_size)

    def compute_score_table(self, max_size: int, budget: Budget) -> Scores:
        if not determinants.is_subset_table(self.n, max_size) or self.find_constant_variables():
            return super().compute_score_table(max_size, budget)
        log_det, inflation, _ = compute_log_determinants(self._matrix, sets.pack([range(self.n)]), budget)[:, 0]
        if not inflation < MAX_VARIANCE_INFLATION:
            return super().compute_score_table(max_size, budget)  # which names a smallest collinear set
        # No subset has a larger inflation. A pivot is at most 1 + ridge, and only falls as variables are added.
        terms, max_log_det = self._get_terms(self.n), abs(log_det) + 2 * self.n * math.log1p(self.ridge)
        largest_term = np.abs(terms.constants).max() + np.abs(terms.shifts).sum()
        largest_term += terms.weights.max() * (max_log_det + 2 * math.sqrt(inflation))
        return Scores(determinants.compute_subset_scores(self._matrix, terms, budget), float(largest_term))

    def get_covariance(self, members: list[int]) -> np.ndarray:
        """Return C + ridge I for `members`, which must not be constant."""
        column = np.array(members, int)[:, None]
        larger, smaller = np.maximum(column, column.T), np.minimum(column, column.T)
        return self.correlations[0][larger * (larger + 1) // 2 + smaller] + self.ridge * np.eye(len(members))

    def build_score_callback(self, requests: ScoreRequestBuffer) -> Callback | None:
        if not self.is_varying[:-1].all():
            return None
        return updates.build_score_callback(requests, self._matrix, self._get_terms(requests.sets.shape[1]))

    def build_parent_set_scan(self, budget: Budget) -> ParentSetScan | None:
        from cmsl.scores.supersets.regressions import RegressionScan  # its kernels are slow to import

        if self.find_constant_variables() or not RegressionScan.fits_in_memory(self._matrix.starts, budget):
            return None
        matrix = self.get_covariance(list(range(self.n)))
        if not RegressionScan.is_well_conditioned(matrix):
            return None
        return RegressionScan(matrix, self._get_terms(self.n), self._matrix.starts, np.zeros(matrix.shape))

    def compute_upper_bound(
        self, request: BoundRequest, get_covariance: Callable[[list[int]], np.ndarray] | None = None
    ) -> float:
        """`get_covariance` replaces the method of that name."""
        varying = np.flatnonzero(self.is_varying).tolist()
        # b(k) is linear. a(k + 1) − a(k) is concave, so no parent adds more to it than the first does.
        (_, empty_weight), (constant, weight), (pair_constant, _) = map(self.compute_coefficients, range(3))
        terms = GaussianTerms(
            lambda: (get_covariance or self.get_covariance)(varying),
            starts=np.arange(len(varying) + 1),
            min_eigenvalue=max(self.ridge, 0.25 / MAX_VARIANCE_INFLATION),  # `score_set` rejects a lower one
            weight=weight,
            penalties=2 * constant - pair_constant,
            weight_slope=weight - empty_weight,
        )
        unit_terms = -self.sample_count * float(self.log_deviations.sum())
        return len(varying) * constant + unit_terms + compute_gaussian_bound(terms, request)

    def _create_collinearity_error(self, variables: list[int]) -> InputError:
        return InputError(
            f"the columns {format_columns(self.data, variables)} are collinear, so {self.name} has no best graph; "
            f"give {format_option('exclude')} for one of them, or {self.format_hint()}"
        )

    def find_constant_variables(self) -> set[int]:
        return set(np.flatnonzero(~self.is_varying[:-1]).tolist())


class BGe(GaussianScore):
    """The log marginal likelihood under a normal-Wishart prior (Kuipers, Moffa and Heckerman 2014).

    The precision W is Wishart with `alpha_w` degrees of freedom and the inverse of `prior_scale` as its
    scale matrix. Given W, the mean is normal around `prior_mean` with precision `alpha_mu` W. The prior
    follows each column's mean and variance, so a change of units does not change the best graph.
    """

    name = "bge"
    hyperparameters = ("alpha_mu", "alpha_w")
    has_prior = True

    def __init__(self, data: Dataset, alpha_mu: float = 1.0, alpha_w: float | None = None) -> None:
        super().__init__(data)
        self.alpha_mu, self.alpha_w = alpha_mu, self.n + 2.0 if alpha_w is None else alpha_w
        low, high = _ALPHA_RANGE
        if not low <= alpha_mu <= high:
            raise InputError(f"{format_option('alpha_mu')} must be between {low:g} and {high:g}, not {alpha_mu:g}")
        if not self.n + 1 < self.alpha_w <= high:
            raise InputError(
                f"{format_option('alpha_w')} must be above {self.n + 1} and at most {high:g}, not {self.alpha_w:g}"
            )
        self._t = alpha_mu * (self.alpha_w - self.n - 1) / (alpha_mu + 1)
        self.ridge = self._t / self.sample_count

    def format_hint(self) -> str:
        return f"raise {format_option('alpha_mu')} or {format_option('alpha_w')}"

    def select(self, variables: list[int]) -> BGe:
        # The marginal prior loses one degree of freedom for each omitted variable.
        return BGe(self.data.select(variables), self.alpha_mu, self.alpha_w - (self.n - len(variables)))

    @property
    def prior_mean(self) -> np.ndarray:
        return self.moments.mean

    @property
    def prior_scale(self) -> np.ndarray:
        """The diagonal matrix T. A set's posterior has T + S, where S is the scatter about the mean."""
        return np.diag(self._t * self.moments.deviation**2)

    def compute_coefficients(self, size: int) -> tuple[float, float]:
        count, excess_freedom = self.sample_count, self.alpha_w - self.n
        halves = [(excess_freedom + j) / 2 for j in range(1, size + 1)]
        gammas = math.fsum(math.lgamma(count / 2 + half) - math.lgamma(half) for half in halves)
        variable_term = math.log(self.alpha_mu / (count + self.alpha_mu)) - count * math.log(math.pi * count)
        variable_term += (excess_freedom + size) * math.log(self.ridge)
        return gammas + size / 2 * variable_term, (count + excess_freedom + size) / 2


class GaussianBIC(GaussianScore):
    """The maximised log-likelihood, minus (ln N) / 2 for each mean, variance and covariance."""

    name = "gaussian-bic"
    validates_on_load = True

    def format_hint(self) -> str:
        return format_option("score", "bge")

    def select(self, variables: list[int]) -> GaussianBIC:
        return GaussianBIC(self.data.select(variables))

    def compute_coefficients(self, size: int) -> tuple[float, float]:
        parameter_count = size + size * (size + 1) / 2
        likelihood = -self.sample_count / 2 * size * (math.log(2 * math.pi) + 1)
        return likelihood - math.log(self.sample_count) / 2 * parameter_count, self.sample_count / 2

    def check_clique_limit(self, max_size: int) -> None:
        varying_count = self.n - len(self.find_constant_variables())
        row_count = min(int(np.count_nonzero(self.data.weights)), self.sample_count)
        if min(max_size, varying_count) >= row_count:
            raise InputError(
                f"{row_count:,} rows are too few for {self.name} to score a clique of {row_count:,} of the columns "
                f"{', '.join(map(repr, self.data.names[:3]))}, ...; "
                f"give {format_option('max_clique_size', row_count - 1)} or less, or {self.format_hint()}"
            )
        if max_size >= varying_count:
            self.score_set(tuple(range(self.n)))
