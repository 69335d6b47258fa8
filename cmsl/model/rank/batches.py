"""Linear algebra for many rows, each on its own subset of the variables. Rows or patterns are always the last axis."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cmsl.model.rank.parameters import RankParameters
from cmsl.model.threads import map_parallel

_MAX_BATCH_ELEMENTS = 1 << 21
_MAX_BATCH_CELLS = 1 << 20
_MAX_SWEEP_SIZE = 10


def invert_matrices(matrices: np.ndarray) -> np.ndarray:
    """Invert positive definite or triangular `matrices[:, :, pattern]`. For small ones, LAPACK's overhead dominates."""
    if len(matrices) > _MAX_SWEEP_SIZE:
        return np.linalg.inv(matrices.transpose(2, 0, 1)).transpose(1, 2, 0)
    inverses = matrices.copy()
    for pivot, row in enumerate(inverses):  # Gauss-Jordan elimination in place
        column, row = inverses[:, pivot].copy(), row / row[pivot]
        row[pivot], inverses[:, pivot] = 1 / column[pivot], 0
        inverses -= column[:, None] * row
        inverses[pivot] = row
    return inverses


class Patterns(NamedTuple):
    """Consecutive runs of rows that have the same subset of variables, with `counts` rows each."""

    counts: np.ndarray

    def repeat_for_rows(self, array: np.ndarray) -> np.ndarray:
        """Repeat `array[..., pattern]` for each row. A single pattern is left to broadcasting."""
        return array if len(self.counts) == 1 else array.repeat(self.counts, axis=-1)

    def multiply_matrices(self, matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Return each row's product of `matrices[:, :, pattern]` and `vectors[:, row]`."""
        if len(self.counts) == 1:
            return np.dot(matrices[:, :, 0], vectors)
        return np.einsum("ijr,jr->ir", self.repeat_for_rows(matrices), vectors)


class Selection(NamedTuple):
    """The `rows` of a batch whose subsets contain variable `v`, and where its block is in the batch's arrays."""

    v: int
    rows: np.ndarray | slice
    patterns: Patterns
    pattern_indices: np.ndarray
    positions: np.ndarray
    """Indexed by `[dimension of v, pattern]`."""

    @property
    def vector_index(self) -> tuple[Any, Any]:
        if isinstance(self.rows, slice):
            return self.positions[:, 0], self.rows
        return self.patterns.repeat_for_rows(self.positions), self.rows

    def get_diagonal_blocks(self, matrices: np.ndarray) -> np.ndarray:
        return matrices[self.positions[:, None], self.positions, self.pattern_indices]


class Batch:
    """The `rows` of a table, whose subsets have the `dimensions[:, pattern]`, in the model's order and padded."""

    def __init__(self, parameters: RankParameters, rows: np.ndarray, mask: np.ndarray, is_first: np.ndarray) -> None:
        self._parameters, self.rows, starts = parameters, rows, np.union1d(0, np.flatnonzero(is_first))
        self.patterns, self._mask = Patterns(np.diff(starts, append=len(rows))), mask[:, rows[starts]]
        ordered = parameters.layout.get_dimensions(parameters.order)
        is_selected = self._mask[parameters.layout.owners[ordered]]
        sizes = is_selected.sum(axis=0)
        self.is_valid = np.arange(sizes.max())[:, None] < sizes
        self.dimensions = np.zeros(self.is_valid.shape, np.intp)
        self.dimensions.T[self.is_valid.T] = ordered[np.nonzero(is_selected.T)[1]]

    def take_submatrices(self, matrix: np.ndarray) -> np.ndarray:
        """Return the part of `matrix` for each pattern, padded with the identity."""
        submatrices = matrix.take(self.dimensions[:, None] * len(matrix) + self.dimensions)
        return np.where(self.is_valid[:, None] & self.is_valid, submatrices, np.eye(len(submatrices))[:, :, None])

    def take_subvectors(self, vectors: np.ndarray) -> np.ndarray:
        """Return the part of `vectors[:, row]` for each row, padded with zeros."""
        if len(self.patterns.counts) == 1:
            return vectors[self.dimensions[:, 0]]
        dimensions, is_valid = map(self.patterns.repeat_for_rows, (self.dimensions, self.is_valid))
        return np.take_along_axis(vectors, dimensions, axis=0) * is_valid

    def put_subvectors(self, vectors: np.ndarray, subvectors: np.ndarray) -> None:
        """Write `subvectors` to the entries of `vectors` that `take_subvectors` reads."""
        dimensions, is_valid = (array.repeat(self.patterns.counts, 1) for array in (self.dimensions, self.is_valid))
        vectors[dimensions[is_valid], np.nonzero(is_valid)[1]] = subvectors[is_valid]

    def iterate_variables(self) -> Iterator[Selection]:
        """Yield the selection of each variable that is in some subset, in the model's order."""
        offsets, counts = np.zeros(self._mask.shape[1], np.intp), self.patterns.counts
        for v in self._parameters.order:
            if len(indices := np.flatnonzero(self._mask[v])):
                rows = slice(None) if len(counts) == 1 else np.flatnonzero(self._mask[v].repeat(counts))
                positions = offsets[indices] + np.arange(size := self._parameters.layout.sizes[v])[:, None]
                yield Selection(v, rows, Patterns(counts[indices]), indices, positions)
                offsets[indices] += size


def process_batches(parameters: RankParameters, mask: np.ndarray, function: Callable[[Batch, int], None]) -> None:
    """Call `function` with each batch of rows and its index, on all cores. `mask[:, row]` is a row's subset."""
    layout, keys = parameters.layout, np.packbits(mask, axis=0)
    sizes = np.einsum("v,vr->r", layout.sizes.astype(np.int32), mask)
    rows = np.lexsort((*keys, sizes.astype(np.uint16)))
    rows = rows[keys.any(axis=0)[rows]]
    keys, is_first = keys.take(rows, axis=1), np.ones(len(rows), bool)
    is_first[1:] = (keys[:, 1:] != keys[:, :-1]).any(axis=0)
    # A frequent pattern has batches of its own, in which one matrix serves all rows.
    starts, largest = np.flatnonzero(is_first), max(parameters.encodings, key=lambda encoding: encoding.basis.size)
    counts = np.diff(starts, append=len(rows))
    costs = 1 + sizes[rows[starts]].astype(np.int64) ** 2 + len(layout.owners) + largest.basis.size
    is_frequent = counts * costs > _MAX_BATCH_ELEMENTS // 4
    width = max(len(layout.owners), *(len(encoding.probabilities) for encoding in parameters.encodings))
    totals = np.cumsum(np.where(is_frequent, 0, costs).repeat(counts)) // _MAX_BATCH_ELEMENTS
    bounds = {0, len(rows), *(np.flatnonzero(np.diff(totals)) + 1).tolist()}
    for start, count in zip(starts[is_frequent].tolist(), counts[is_frequent].tolist(), strict=True):
        batch_count = math.ceil(count * width / _MAX_BATCH_CELLS)  # of equal size, so that no thread is idle
        bounds |= {start + count * index // batch_count for index in range(batch_count + 1)}
    parts = [slice(*pair) for pair in pairwise(sorted(bounds))]

    def process_batch(index: int) -> None:
        function(Batch(parameters, rows[parts[index]], mask, is_first[parts[index]]), index)

    map_parallel(process_batch, range(len(parts)))
