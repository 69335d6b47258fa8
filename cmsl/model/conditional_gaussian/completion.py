"""Imputation of missing values by stochastic EM, with draws in place of expectations."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from cmsl.errors import format_missing_value_hint
from cmsl.model.conditional_gaussian.estimation import estimate_parameters
from cmsl.model.conditional_gaussian.inference import MissingValuePosterior, map_blocks
from cmsl.runtime.memory import require_memory
from cmsl.scores.incomplete import impute_at_random
from cmsl.scores.mixed import MixedBGe
from cmsl.structures.dataset import Dataset
from cmsl.structures.solution import Solution

Edges = tuple[tuple[str, str], ...]

_ITERATIONS = 20
_ITERATIONS_AFTER_SUBSAMPLE = 3
_SUBSAMPLING_FACTOR = 10
_MIN_SUBSAMPLE_ROWS = 3000
_DRAW_COUNT = 2  # more draws spread small weights over empty cells, which BDeu penalises
_BYTES_PER_VALUE = 64


class Completer:
    """`dataset` has the complete rows, and two draws for each incomplete sample, which split its weight.

    The first imputation treats the columns as independent. A row with no observed value is no evidence, and is dropped.
    """

    def __init__(self, observed: Dataset, seed: int, threads: int | None = None) -> None:
        n, self._threads = len(observed.variables), threads
        self._rng = np.random.default_rng(seed)
        is_observed = np.array([~observed.get_missing_mask(v) for v in range(n)])
        self._complete = observed.take(~observed.incomplete_mask)
        is_partial = is_observed.any(axis=0) & ~is_observed.all(axis=0)
        count = int(observed.weights[is_partial].sum())
        require_memory(
            _BYTES_PER_VALUE * n * count * _DRAW_COUNT, f"completing {count:,} samples", format_missing_value_hint()
        )
        # Samples that shared their draws would count as evidence for the drawn values.
        rows = np.repeat(np.flatnonzero(is_partial), observed.weights[is_partial])
        self._values = np.where(is_observed[:, rows], [column[rows] for column in observed.columns], np.nan)
        imputed = impute_at_random(observed, self._rng)
        self.dataset = self._append_draws(np.repeat([column[rows] for column in imputed.columns], _DRAW_COUNT, axis=1))
        self.dataset = self._redraw_values(())
        self.graphs: tuple[Edges, ...] = ()

    def run_em_iteration(self, edges: Edges) -> None:
        """Fit the graph `edges` to `dataset`, redraw the missing values, and append `edges` to `graphs`."""
        self.dataset, self.graphs = self._redraw_values(edges), (*self.graphs, edges)

    def _redraw_values(self, edges: Edges) -> Dataset:
        """Impute again, using cg-bge under every score, which has full support and is never singular."""
        if not self._values.size:
            return self._append_draws(self._values)
        parameters = estimate_parameters(MixedBGe(self.dataset), Solution.from_edges(self.dataset.names, edges))
        seed = int(self._rng.integers(2**63))

        def draw_block(block: MissingValuePosterior, first_row: int) -> np.ndarray:
            return block.draw_rows(_DRAW_COUNT, np.random.default_rng([seed, first_row]), balanced=True)

        return self._append_draws(np.hstack(map_blocks(parameters, self._values, draw_block, self._threads)))

    def _append_draws(self, drawn: np.ndarray) -> Dataset:
        cells = tuple(map(np.append, self._complete.columns, drawn, strict=True))
        weights = np.append(self._complete.weights * _DRAW_COUNT, np.ones(drawn.shape[1], np.int64))
        return replace(self._complete, columns=cells, weights=weights, draw_count=_DRAW_COUNT)


def replay_em_iterations(observed: Dataset, seed: int, graphs: Iterable[Edges]) -> Dataset:
    """Return `observed` imputed by one EM iteration under each of `graphs`."""
    completer = Completer(observed, seed)
    for edges in graphs:
        completer.run_em_iteration(edges)
    return completer.dataset


def impute_under_graph(observed: Dataset, edges: Edges) -> Dataset:
    """Return `observed` imputed under the graph `edges`. A large dataset starts from the fit to a subsample."""
    completer, iterations = Completer(observed, 0), _ITERATIONS
    if len(observed.weights) >= _SUBSAMPLING_FACTOR * _MIN_SUBSAMPLE_ROWS:
        subsample = observed.take(np.random.default_rng(0).random(len(observed.weights)) * _SUBSAMPLING_FACTOR < 1)
        if not any(subsample.get_missing_mask(v).mean() > 0.5 for v in range(len(subsample.variables))):
            completer.dataset, iterations = impute_under_graph(subsample, edges), _ITERATIONS_AFTER_SUBSAMPLE
    for _ in range(iterations):
        completer.run_em_iteration(edges)
    return completer.dataset
