"""The rank implementation of `ModelFamily`."""

from collections.abc import Callable
from itertools import product
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cmsl.errors import InputError, format_option
from cmsl.model.answers import Answer, Distribution, Joint, NumericAnswer, decode_evidence
from cmsl.model.family import ModelFamily
from cmsl.model.rank import files, inference
from cmsl.model.rank.encoding import QUANTILES, NumericEncoding
from cmsl.model.rank.parameters import RankParameters
from cmsl.model.strengths import Strength
from cmsl.model.uncertainty import TrainingCounts
from cmsl.model.variables import read_variables, serialise_levels
from cmsl.runtime.memory import CELL_BYTES, require_memory
from cmsl.structures.dataset import Variable
from cmsl.structures.solution import Names, Solution

if TYPE_CHECKING:
    from cmsl.instance import Instance
    from cmsl.scores.base import SetScore

_STATISTIC_NAMES = ("mean", "sd", *(f"q{100 * quantile:g}" for quantile in QUANTILES))
_CORRELATION_DRAWS = 20_000


class RankModel(ModelFamily):
    """See `cmsl.model.rank.parameters`. The modules that fit it are imported on first use, since they import Numba."""

    kinds = ("rank",)
    kind = "rank"

    def __init__(self, variables: tuple[Variable, ...], parameters: RankParameters) -> None:
        self.variables, self.parameters, self.graph = variables, parameters, parameters.layout.graph
        self._margins = {v: e.margin for v, e in enumerate(parameters.encodings) if isinstance(e, NumericEncoding)}
        self.integer_variables = frozenset(v for v, margin in self._margins.items() if margin.has_integers)
        self.constants = {
            v: margin.means[0] for v, margin in self._margins.items() if margin.is_atom.tolist() == [True]
        }

    @classmethod
    def fit(cls, instance: Instance, graph: Solution, smoothing: float | None) -> tuple[Self, tuple[Strength, ...]]:
        from cmsl.model.rank.estimation import estimate_parameters

        score: Any = instance.score
        parameters = estimate_parameters(score, graph, 1.0 if smoothing is None else smoothing)
        return cls(score.data.variables, parameters), cls.compute_strengths(score, graph)

    @classmethod
    def compute_strengths(cls, score: SetScore, graph: Solution) -> tuple[Strength, ...]:
        from cmsl.model.rank.strengths import compute_strengths
        from cmsl.scores.rank import RankBIC

        return compute_strengths(score, graph) if isinstance(score, RankBIC) else ()

    @classmethod
    def from_record(cls, record: dict[str, Any], graph: Solution) -> Self:
        variables = read_variables(record, graph.variables)
        return cls(variables, files.read_parameters(record, graph, variables))

    def to_record(self) -> dict[str, Any]:
        return serialise_levels(self.variables) | files.serialise_parameters(self.parameters)

    def evaluate_query(self, targets: Names, evidence: dict[str, float]) -> Answer:
        """Apply the chain rule to the categorical targets, in the model's order. Predict the others in each cell."""
        index_of, given = self.parameters.layout.index_of, decode_evidence(self.variables, evidence)
        levels = {name: labels for name in targets if (labels := self.variables[index_of[name]].levels)}
        continuous, shape = tuple(name for name in targets if name not in levels), tuple(map(len, levels.values()))
        values = np.array([[evidence.get(name, np.nan)] for name in self.graph.variables])
        log_evidence = self._compute_log_evidence(values)
        require_memory(
            CELL_BYTES * len(values) * np.prod(shape, dtype=float), "this query", "ask about fewer variables"
        )
        chain, probabilities = [v for v in self.parameters.order if self.graph.variables[v] in levels], np.ones(1)
        for v in chain:
            table = self.predict_probabilities(values, v)
            probabilities, values = np.ravel(probabilities[:, None] * table), values.repeat(table.shape[1], axis=1)
            values[v] = np.tile(np.arange(table.shape[1]), len(table))
        cells = np.lexsort([np.zeros(len(probabilities)), *(values[index_of[name]] for name in reversed(levels))])
        probabilities, values = probabilities[cells], values[:, cells]
        distribution = Distribution(
            tuple(levels), given, tuple(levels.values()), probabilities.reshape(shape), log_evidence
        )
        if not continuous:
            return distribution
        indices, answers = [index_of[name] for name in continuous], {}
        statistics = np.array([list(self.predict_statistics(values, v).values()) for v in indices]).T
        for key, probability, row, (mean, sd, *quantiles) in zip(
            product(*levels.values()), probabilities, values.T, statistics, strict=True
        ):
            if probability:
                answers[key] = NumericAnswer(
                    continuous,
                    given | dict(zip(levels, key, strict=True)),
                    mean,
                    self._estimate_correlations(row, indices) * np.outer(sd, sd),
                    log_evidence + float(np.log(probability)),
                    quantiles=dict(zip(QUANTILES, quantiles, strict=True)),
                )
        return Joint(targets, given, distribution, answers, log_evidence) if levels else answers[()]

    def _compute_log_evidence(self, values: np.ndarray) -> float:
        if not np.isfinite(log_evidence := float(self.compute_log_likelihoods(values)[0])):
            raise InputError(
                "the evidence is impossible: it has an extreme value, "
                f"or a level that is not in the data, which {format_option('smoothing')} allows"
            )
        return log_evidence

    def _estimate_correlations(self, evidence: np.ndarray, indices: list[int]) -> np.ndarray:
        if len(indices) == 1:
            return np.ones((1, 1))
        draws = self.build_sampler(evidence)(_CORRELATION_DRAWS, np.random.default_rng(0))[indices]
        with np.errstate(invalid="ignore"):  # for a constant
            return np.where(np.eye(len(indices)), 1, np.nan_to_num(np.corrcoef(draws)))

    def compute_log_likelihoods(self, values: np.ndarray) -> np.ndarray:
        return inference.compute_log_likelihoods(self.parameters, values)

    def _map_probabilities(
        self, values: np.ndarray, target: int, width: int, function: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return the `width` rows that `function` computes from the probabilities `[cell, row]` of `target`."""
        results = np.empty((width, values.shape[1]))

        def store_results(_: int, rows: np.ndarray, probabilities: np.ndarray) -> None:
            results[:, rows] = function(probabilities)

        inference.predict_cells(self.parameters, values, store_results, target)
        return results

    def predict_probabilities(self, values: np.ndarray, target: int) -> np.ndarray:
        return self._map_probabilities(values, target, len(self.variables[target].levels or ()), np.asarray).T

    def predict_statistics(self, values: np.ndarray, target: int) -> dict[str, np.ndarray]:
        encoding = self.parameters.encodings[target]
        assert isinstance(encoding, NumericEncoding)
        statistics = self._map_probabilities(values, target, len(_STATISTIC_NAMES), encoding.compute_statistics)
        return dict(zip(_STATISTIC_NAMES, statistics, strict=True))

    def impute_values(self, values: np.ndarray) -> np.ndarray:
        imputed = values.copy()

        def store_predictions(v: int, rows: np.ndarray, probabilities: np.ndarray) -> None:
            imputed[v, rows] = self.parameters.encodings[v].predict_values(probabilities)

        inference.predict_cells(self.parameters, values, store_predictions)
        return imputed

    def draw_imputation(self, values: np.ndarray, counts: TrainingCounts, rng: np.random.Generator) -> np.ndarray:
        return inference.draw_missing_values(self.parameters.draw_parameters(counts, rng), values, rng)

    def build_sampler(self, evidence: np.ndarray) -> Callable[[int, np.random.Generator], np.ndarray]:
        self._compute_log_evidence(evidence[:, None])
        return lambda count, rng: inference.draw_missing_values(
            self.parameters, evidence[:, None].repeat(count, 1), rng
        )

    def compute_precision(self) -> np.ndarray:
        """Return that of the normal scores, each scaled to its variable's standard deviation."""
        layout, sds = self.parameters.layout, {v: margin.sd for v, margin in self._margins.items()}
        is_varying = layout.sizes[list(sds)] > 0
        dimensions = [layout.slices[v].start for v in sds if layout.sizes[v]]
        matrix, scales = np.diag(np.where(is_varying, 0, np.inf)), np.array(list(sds.values()))[is_varying]
        matrix[np.ix_(is_varying, is_varying)] = self.parameters.precision[np.ix_(dimensions, dimensions)] / np.outer(
            scales, scales
        )
        return matrix
