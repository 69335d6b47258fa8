"""Count and score sets with few cells, 64 rows to a word.

Each level of each variable is a bit mask over the rows. A cell's mask is the AND of its levels' masks,
and its count is a population count. A row appears once for each binary digit of its weight, in a word whose
counts are shifted accordingly. Neighbours in colex order share all but their last member, so the masks of
that prefix's cells are kept from one set to the next.
"""

from typing import NamedTuple

import numpy as np

from cmsl.runtime.jit import inline, kernel, simd
from cmsl.runtime.jit.atomic import is_set
from cmsl.scores.cell_terms import LANES, CellTerms, score_cells
from cmsl.scores.rows import DistinctRows
from cmsl.structures.sets import PAD

MAX_CELLS = 512  # above about this many cells, visiting every row is faster
_MAX_LEVELS = 64


class LevelMasks(NamedTuple):
    """`masks[starts[v] + level]`, in which a bit of a word represents `1 << shifts[word]` samples.

    Variables with more than `_MAX_LEVELS` levels have no masks.
    """

    masks: np.ndarray
    starts: np.ndarray
    shifts: np.ndarray

    @classmethod
    def build(cls, rows: DistinctRows) -> LevelMasks:
        """Pack `rows` into one mask for each level."""
        starts = np.cumsum([0, *np.where(rows.arities <= _MAX_LEVELS, rows.arities, 0)])
        digit_count = int(rows.weights.max()).bit_length()
        rows_by_digit = [np.flatnonzero(rows.weights >> shift & 1) for shift in range(digit_count)]
        word_counts = [-(-len(row_indices) // 64) for row_indices in rows_by_digit]
        shifts = simd.aligned_zeros(-(-sum(word_counts) // LANES) * LANES, dtype=np.int64)
        shifts[: sum(word_counts)] = np.repeat(np.arange(len(word_counts)), word_counts)
        bit_rows = np.full(64 * len(shifts), PAD)
        for row_indices, first_word in zip(rows_by_digit, np.cumsum([0, *word_counts]), strict=False):
            bit_rows[64 * first_word :][: len(row_indices)] = row_indices
        masks, is_row = simd.aligned_zeros(int(starts[-1]), len(shifts), dtype=np.int64), bit_rows != PAD
        for v, column in enumerate(rows.codes):
            levels = np.arange(starts[v + 1] - starts[v], dtype=column.dtype)[:, None]
            masks.view(np.uint8)[starts[v] : starts[v + 1]] = np.packbits((column[bit_rows] == levels) & is_row, axis=1)
        return cls(masks, starts, shifts)

    def create_prefix_cache(self, width: int) -> tuple[np.ndarray, ...]:
        """Return one thread's buffers: a prefix's cell masks, their counts, their end for each length, its members."""
        capacity = min(MAX_CELLS, 2 * int(np.diff(self.starts).max(initial=1)) ** min(width, 10)) + width
        cells = simd.aligned_empty(capacity, len(self.shifts), dtype=np.int64)
        return cells, np.zeros(capacity, np.int64), np.zeros(width + 1, np.int64), np.full(width, PAD)


@kernel
def score_small_sets(
    levels: tuple, prefix_cache: tuple, term_fields: tuple, batch: np.ndarray, scores: np.ndarray, worker: tuple
) -> int:
    """Score every `stride`-th set from `start` on, or set NaN if it has too many cells. Return the NaN count."""
    (masks, starts, shifts), (cells, totals, cell_ends, prefix) = levels, prefix_cache
    cell_terms, width, words = CellTerms(*term_fields), batch.shape[1], len(shifts)
    counts, skipped_count = np.zeros(MAX_CELLS, np.uint32), 0
    start, stride, stop_flag = worker
    for index in range(start, len(batch), stride):
        if is_set(stop_flag):
            break
        size, cell_count = 0, 1
        while size < width and batch[index, size] != PAD and 0 < cell_count <= MAX_CELLS:
            arity = starts[batch[index, size] + 1] - starts[batch[index, size]]
            size, cell_count = size + 1, cell_count * arity * (arity > 1)
        if size < 2 or not 0 < cell_count <= MAX_CELLS:
            scores[index] = np.nan if size else 0.0
            skipped_count += size > 0
            continue
        for length in range(size - 1):
            if prefix[length] != batch[index, length]:
                prefix[length], prefix[length + 1] = batch[index, length], PAD
                _split_cells(levels, prefix_cache, length)
        v, end = batch[index, size - 1], 0
        for cell in range(cell_ends[size - 2], cell_ends[size - 1]):
            remainder = totals[cell]
            for level in range(starts[v], starts[v + 1] - 1):
                sums = simd.splat(np.int64(0), LANES)
                for word in range(0, words, LANES):
                    bits = simd.load(cells, cell * words + word, LANES) & simd.load(masks, level * words + word, LANES)
                    sums = sums + (simd.bitwise_count(bits) << simd.load(shifts, word, LANES))
                counts[end], end, remainder = simd.reduce_add(sums), end + 1, remainder - simd.reduce_add(sums)
            counts[end], end = remainder, end + 1
        scores[index] = score_cells(cell_terms, float(cell_count), counts, counts, end, simd.splat(0.0, LANES))
    return skipped_count


@inline
def _split_cells(levels: tuple, prefix_cache: tuple, length: int) -> None:
    """Append the occupied cells of the prefix of `length` + 1 variables."""
    (masks, starts, shifts), (cells, totals, cell_ends, prefix) = levels, prefix_cache
    end, words = cell_ends[length], len(shifts)
    for parent in range(cell_ends[length - 1] if length else -1, cell_ends[length]):
        for level in range(starts[prefix[length]], starts[prefix[length] + 1]):
            parent_mask, sums = cells[parent] if length else masks[level], simd.splat(np.int64(0), LANES)
            for word in range(0, words, LANES):
                bits = simd.load(parent_mask, word, LANES) & simd.load(masks, level * words + word, LANES)
                simd.store(cells, end * words + word, bits)
                sums = sums + (simd.bitwise_count(bits) << simd.load(shifts, word, LANES))
            totals[end] = simd.reduce_add(sums)
            end += totals[end] > 0
    cell_ends[length + 1] = end
