"""The conditional-Gaussian implementation of `ModelFamily`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cmsl.errors import InputError
from cmsl.model.answers import Answer
from cmsl.model.conditional_gaussian import files, queries
from cmsl.model.conditional_gaussian.inference import (
    MissingValuePosterior,
    compute_log_marginals,
    map_blocks,
)
from cmsl.model.conditional_gaussian.parameters import Parameters
from cmsl.model.family import ModelFamily
from cmsl.model.strengths import Strength
from cmsl.model.uncertainty import TrainingCounts
from cmsl.structures.solution import Names, Solution

if TYPE_CHECKING:
    from cmsl.instance import Instance
    from cmsl.scores.base import SetScore


class ConditionalGaussian(ModelFamily):
    """All of its answers are exact. The modules that fit it are imported on first use, since they import Numba."""

    kinds = ("discrete", "gaussian", "mixed")

    def __init__(self, parameters: Parameters) -> None:
        self.parameters, self.graph, self.variables = parameters, parameters.graph, parameters.variables
        self.kind = "discrete" if parameters.arities.all() else "mixed" if parameters.arities.any() else "gaussian"
        self.constants = parameters.find_constants()  # rejects a singular clique now, not at the first query

    @classmethod
    def fit(cls, instance: Instance, graph: Solution, smoothing: float | None) -> tuple[Self, tuple[Strength, ...]]:
        """Impute any missing values under `graph`, regardless of the solve that found it, and fit the result."""
        from cmsl.model.conditional_gaussian.completion import impute_under_graph
        from cmsl.model.conditional_gaussian.disclosure import pool_small_cells
        from cmsl.model.conditional_gaussian.estimation import build_mixed_score, estimate_parameters

        observed = instance.incomplete_dataset
        dataset = impute_under_graph(observed, graph.edges) if observed else instance.score.data
        assert dataset is not None
        score = build_mixed_score(instance.score, pool_small_cells(dataset, observed or dataset, graph))
        return cls(estimate_parameters(score, graph, smoothing)), cls.compute_strengths(score, graph)

    @classmethod
    def compute_strengths(cls, score: SetScore, graph: Solution) -> tuple[Strength, ...]:
        from cmsl.model.conditional_gaussian.strengths import compute_strengths

        return compute_strengths(score, graph)

    @classmethod
    def from_record(cls, record: dict[str, Any], graph: Solution) -> Self:
        return cls(files.read_parameters(record, graph))

    def to_record(self) -> dict[str, Any]:
        return files.serialise_parameters(self.parameters)

    def evaluate_query(self, targets: Names, evidence: dict[str, float]) -> Answer:
        return queries.evaluate_query(self.parameters, targets, evidence)

    def compute_log_likelihoods(self, values: np.ndarray) -> np.ndarray:
        return compute_log_marginals(self.parameters, values)

    def predict_probabilities(self, values: np.ndarray, target: int) -> np.ndarray:
        return np.vstack(self._map_posteriors(values, lambda posterior: posterior.compute_probabilities(target)))

    def predict_statistics(self, values: np.ndarray, target: int) -> dict[str, np.ndarray]:
        mean, sd = np.vstack(self._map_posteriors(values, lambda posterior: posterior.compute_mean_and_sd(target))).T
        return {"mean": mean, "sd": sd}

    def impute_values(self, values: np.ndarray) -> np.ndarray:
        predictions = np.hstack(self._map_posteriors(values, MissingValuePosterior.predict_values))
        return np.where(np.isnan(values), predictions, values)

    def draw_imputation(self, values: np.ndarray, counts: TrainingCounts, rng: np.random.Generator) -> np.ndarray:
        model = ConditionalGaussian(self.parameters.draw_parameters(counts, rng))
        blocks = model._map_posteriors(values, lambda posterior: posterior.draw_rows(1, rng), threads=1)
        return np.where(np.isnan(values), np.hstack(blocks), values)

    def _map_posteriors[T](
        self, values: np.ndarray, function: Callable[[MissingValuePosterior], T], threads: int | None = None
    ) -> list[T]:
        """Apply `function` to the posterior of each block of rows. Raise `InputError` if a row is impossible."""
        values = values.copy()
        values[list(self.constants)] = np.nan  # a constant is no evidence, even if it has a new value

        def check_and_apply(posterior: MissingValuePosterior, first_row: int) -> T:
            for row in np.flatnonzero(~np.isfinite(posterior.log_evidence))[:1]:
                raise InputError(f"row {first_row + row + 1:,} is impossible: it {queries.format_impossibility()}")
            return function(posterior)

        return map_blocks(self.parameters, values, check_and_apply, threads)

    def build_sampler(self, evidence: np.ndarray) -> Callable[[int, np.random.Generator], np.ndarray]:
        posterior = MissingValuePosterior(self.parameters, evidence[:, None])
        queries.check_evidence(posterior.log_evidence[0])
        return posterior.draw_rows

    def compute_precision(self) -> np.ndarray:
        axis_of = np.cumsum(self.parameters.arities == 0) - 1
        matrix = np.zeros((axis_of[-1] + 1,) * 2)
        for group in self.parameters.groups:
            for index, (parents, slopes, sd, _, _) in enumerate(group.regressions):
                axes, residual = [axis_of[group.members[u]] for u in (*parents, index)], np.append(-slopes, 1)
                matrix[np.ix_(axes, axes)] += np.outer(residual / sd, residual / sd) if sd else np.inf
        return matrix
