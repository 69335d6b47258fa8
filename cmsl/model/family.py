"""The interface between a `Model` and its distribution. `cmsl.model.registry` lists the implementations."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from cmsl.model.answers import Answer
from cmsl.model.strengths import Strength
from cmsl.model.uncertainty import TrainingCounts
from cmsl.structures.dataset import Variable
from cmsl.structures.solution import Names, Solution

if TYPE_CHECKING:  # these import Numba, which a saved model must not need
    from cmsl.instance import Instance
    from cmsl.scores.base import SetScore


class ModelFamily(ABC):
    """A subclass is a family of distributions on chordal graphs, and its instances are fitted distributions.

    In every method, `values[v, row]` is a level's index, a number for a continuous variable, or NaN if missing.
    """

    kinds: ClassVar[Names]
    """The values of `kind` in this family. They identify its model files."""
    kind: str
    graph: Solution
    variables: tuple[Variable, ...]
    constants: dict[int, float]
    """The value of each continuous variable that has only one."""
    integer_variables: frozenset[int] = frozenset()
    """The continuous variables that it draws as whole numbers."""

    @classmethod
    @abstractmethod
    def fit(cls, instance: Instance, graph: Solution, smoothing: float | None) -> tuple[Self, tuple[Strength, ...]]:
        """Return the distribution on `graph` for the data of `instance`, which may be incomplete, and its strengths."""

    @classmethod
    @abstractmethod
    def compute_strengths(cls, score: SetScore, graph: Solution) -> tuple[Strength, ...]:
        """Return the strength of each edge of `graph` in the data of `score`, without fitting a distribution."""

    @classmethod
    @abstractmethod
    def from_record(cls, record: dict[str, Any], graph: Solution) -> Self:
        """Parse a model file. Raise `KeyError` or `ValueError` if `record` is invalid."""

    @abstractmethod
    def to_record(self) -> dict[str, Any]:
        """Return the fields of a model file that are specific to this family."""

    @abstractmethod
    def evaluate_query(self, targets: Names, evidence: dict[str, float]) -> Answer:
        """Return the joint distribution of `targets` given `evidence`, whose values are encoded like `values`."""

    @abstractmethod
    def compute_log_likelihoods(self, values: np.ndarray) -> np.ndarray:
        """Return each row's log probability or log density, marginalised over its missing values."""

    def compute_penalised_log_likelihoods(
        self, values: np.ndarray, is_unknown: np.ndarray, penalty: float
    ) -> np.ndarray:
        """Return `compute_log_likelihoods`, minus `penalty` for each unknown level and each new value of a constant.

        A value in `is_unknown` counts as its variable's rarest level.
        """
        values, new_counts = values.copy(), is_unknown.sum(axis=0)
        for v, constant in self.constants.items():
            is_new = np.abs(values[v] - constant) > 0
            values[v, is_new] = constant
            new_counts += is_new
        for v in np.flatnonzero(is_unknown.any(axis=1)).tolist():
            arity = len(self.variables[v].levels or ())
            candidates = values[:, is_unknown[v]].repeat(arity, axis=1)
            candidates[v] = np.arange(candidates.shape[1]) % arity
            values[v, is_unknown[v]] = self.compute_log_likelihoods(candidates).reshape(-1, arity).argmin(axis=1)
        return self.compute_log_likelihoods(values) - penalty * new_counts

    @abstractmethod
    def predict_probabilities(self, values: np.ndarray, target: int) -> np.ndarray:
        """Return the probabilities of the categorical variable `target`, indexed by `[row, level]`."""

    @abstractmethod
    def predict_statistics(self, values: np.ndarray, target: int) -> dict[str, np.ndarray]:
        """Return the "mean" of the continuous variable `target` in each row, and other statistics such as "sd"."""

    @abstractmethod
    def impute_values(self, values: np.ndarray) -> np.ndarray:
        """Return a copy of `values` with a point prediction in place of each NaN."""

    @abstractmethod
    def draw_imputation(self, values: np.ndarray, counts: TrainingCounts, rng: np.random.Generator) -> np.ndarray:
        """Draw parameters from their posterior, and return a copy of `values` with each NaN drawn under them."""

    @abstractmethod
    def build_sampler(self, evidence: np.ndarray) -> Callable[[int, np.random.Generator], np.ndarray]:
        """Return a function that draws a given number of rows as `values`, conditional on the one row `evidence`."""

    @abstractmethod
    def compute_precision(self) -> np.ndarray:
        """Return the inverse covariance of the continuous variables, given the others."""
