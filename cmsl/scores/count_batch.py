"""Count and score arbitrary sets, in memory proportional to the row count, whatever the cell count."""

import numpy as np

from cmsl.runtime.budget import Budget
from cmsl.runtime.jit import kernel, simd, subroutine
from cmsl.runtime.jit.atomic import is_set
from cmsl.runtime.jit.callback import Callback, bind_arguments
from cmsl.scores.cell_terms import LANES, CellTerms, score_cells
from cmsl.scores.count_bits import MAX_CELLS, LevelMasks, score_small_sets
from cmsl.scores.rows import DistinctRows
from cmsl.scores.score_requests import REQUEST_COUNT, WORK, ScoreRequestBuffer
from cmsl.structures.sets import PAD

_ROW_VISITS_PER_THREAD = 4_000_000  # the minimum work that justifies starting a thread
_MAX_KEY_SPAN = 1 << 62
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


def score_batch(
    rows: DistinctRows, levels: LevelMasks, cell_terms: CellTerms, batch: np.ndarray, budget: Budget
) -> np.ndarray:
    """Return the score of each set in `batch`: by bit masks if it has few cells, and otherwise row by row."""
    scores = np.empty(len(batch))
    thread_count = max(1, min(budget.threads, len(batch) * len(rows.weights) // _ROW_VISITS_PER_THREAD))
    # Plain tuples, because Numba is slow to unbox a named tuple.
    term_fields, width = tuple(cell_terms), batch.shape[1]

    def run_thread(thread: int) -> None:
        arguments = term_fields, batch, scores, (thread, thread_count, budget.stop_flag)
        if score_small_sets(tuple(levels), levels.create_prefix_cache(width), *arguments):
            _score_large_sets(tuple(rows), *arguments)

    budget.run_parallel(run_thread, thread_count)
    return scores


def build_score_callback(
    rows: DistinctRows, levels: LevelMasks, cell_terms: CellTerms, requests: ScoreRequestBuffer
) -> Callback:
    """Return a compiled callback that scores the sets in `requests`."""
    prefix_cache, worker = levels.create_prefix_cache(requests.sets.shape[1]), (0, 1, np.zeros(1, np.int64))
    arguments = tuple(requests), tuple(rows), tuple(levels), prefix_cache, tuple(cell_terms), worker
    return Callback.from_kernel(_bind_callback, arguments)


@kernel
def _bind_callback(arguments: tuple, buffer: np.ndarray) -> int:
    return bind_arguments(_evaluate_requests, arguments, buffer)


@subroutine
def _evaluate_requests(arguments: tuple) -> None:
    (request_sets, results, counters), rows, levels, prefix_cache, term_fields, worker = arguments
    batch, words, (_, weights, arities) = request_sets[: counters[REQUEST_COUNT]], levels[0].shape[1], rows
    if score_small_sets(levels, prefix_cache, term_fields, batch, results, worker):
        _score_large_sets(rows, term_fields, batch, results, worker)
    counters[WORK] += 500
    for members in batch:
        cells = 1.0
        for v in members:
            if v != PAD:
                cells *= arities[v]
        counters[WORK] += int(cells * (20 + 0.2 * words)) if cells <= MAX_CELLS else 2000 + 4 * len(weights)


@kernel
def _score_large_sets(rows: tuple, term_fields: tuple, batch: np.ndarray, scores: np.ndarray, worker: tuple) -> None:
    """Score every `stride`-th set from `start` on whose entry in `scores` is NaN."""
    (codes, weights, arities), cell_terms, (start, stride, stop_flag) = rows, CellTerms(*term_fields), worker
    slot_count = count_hash_slots(len(weights))
    keys, hash_table = np.empty(len(weights), np.int64), np.empty(slot_count, np.int64)
    counts = np.zeros(slot_count, np.uint32)
    for index in range(start, len(batch), stride):
        if is_set(stop_flag):
            return
        if not np.isnan(scores[index]):
            continue
        span, cell_count = compute_cell_keys(codes, arities, batch[index], keys, hash_table)
        for row in range(len(keys)):
            counts[np.uint32(keys[row])] += weights[row]
        score = score_cells(cell_terms, cell_count, counts, keys, span, simd.splat(0.0, LANES))
        scores[index] = score if cell_count > 1 else 0.0


@subroutine
def count_hash_slots(row_count: int) -> int:
    """Return the length of the `hash_table` that `compute_cell_keys` needs for `row_count` rows."""
    slot_count = 4096
    while slot_count < 2 * row_count:
        slot_count *= 2
    return slot_count


@subroutine
def compute_cell_keys(
    codes: np.ndarray, arities: np.ndarray, members: np.ndarray, keys: np.ndarray, hash_table: np.ndarray
) -> tuple[int, float]:
    """Fill `keys` with each row's cell. Return the keys' span, at most `len(hash_table)`, and the cell count."""
    for row in range(len(keys)):
        keys[row] = 0
    span, cell_count = 1, 1.0
    for v in members:
        if v == PAD:
            break
        arity = arities[v]
        if span >= _MAX_KEY_SPAN // arity:
            span = _hash_keys(keys, hash_table)
        for row in range(len(keys)):
            keys[row] = keys[row] * arity + codes[v, row]
        span, cell_count = span * arity, cell_count * arity
    return (_hash_keys(keys, hash_table) if span > len(hash_table) else span), cell_count


@subroutine
def _hash_keys(keys: np.ndarray, hash_table: np.ndarray) -> int:
    """Replace each key by its slot in an open-addressed table, and return the number of slots."""
    slot_mask = len(hash_table) - 1
    for slot in range(len(hash_table)):
        hash_table[slot] = -1
    for row in range(len(keys)):
        slot = (keys[row] * _HASH_MULTIPLIER >> 32) & slot_mask
        while hash_table[slot] != keys[row] and hash_table[slot] != -1:
            slot = (slot + 1) & slot_mask
        hash_table[slot] = keys[row]
        keys[row] = slot
    return len(hash_table)
