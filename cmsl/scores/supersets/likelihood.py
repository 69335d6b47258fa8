"""The superset bounds of a penalised likelihood. The child v has r levels, and its parents P have q cells.

No parents explain v better than all other variables do, and the penalty grows with q. So no superset of
P gains more than LL(v | all others) − q (r − 1) · penalty (de Campos and Ji, 2011).

A parent w with s levels adds N·I(v; w | the other parents) to the likelihood. That is at most
N·H(w | any of the other parents) − N·H(w | all other variables), and it costs q (1 − 1/s) (r − 1) · penalty.
Once the cost reaches that bound, every superset of P gains no more than it does without w, where the threshold is
no higher (after de Campos, Scanagatta, Corani and Zaffalon, 2018).
"""

import numpy as np

from cmsl.runtime.cost_model import COSTS
from cmsl.runtime.jit import inline, simd, subroutine
from cmsl.scores.rows import DistinctRows
from cmsl.scores.supersets.state import LANES, ROW, ROW_TIME, VECTOR_TIME, ScanData, ScanState, assign_keys, pack_lanes
from cmsl.scores.supersets.thresholds import ScanRequest, ScanResult, evaluate_threshold, record_choice

MAX_TOTAL_WEIGHT = 1 << 22  # the term table has an entry for every count
_UNIT = 2.0**-30  # terms are fixed-point integers, because integer additions have a low latency
_ENTROPY_MARGIN = 0.01  # far above the rounding error of an entropy
_TERM_TIME = COSTS.scan_term_time
_CHILD_TIME = COSTS.scan_child_time


def build_term_table(max_count: int, draws: int) -> np.ndarray:
    """Return c ln c / `draws` in units of `_UNIT`, for each count c up to `max_count`."""
    counts = np.arange(max_count + 1.0)
    return np.rint(counts * np.log(counts.clip(1)) / draws / _UNIT).astype(np.int64)


def sum_count_terms(cells: np.ndarray, weights: np.ndarray) -> float:
    """Return Σ c ln c over the cell counts, for rows with the given `cells` and `weights`."""
    counts = np.bincount(cells, weights)
    return float(np.sum(counts * np.log(counts.clip(1))))


def compute_max_fits(rows: DistinctRows) -> np.ndarray:
    """Return LL(v | all other variables) for each variable v."""

    def join_cells(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.unique(first << 32 | second, return_inverse=True)[1]

    single_cell = np.zeros(len(rows.weights), np.int64)
    suffix_cells = [single_cell]
    for column in rows.codes[:0:-1]:
        suffix_cells.append(join_cells(suffix_cells[-1], column))
    saturated_fit, prefix_cells, fits = sum_count_terms(np.arange(len(single_cell)), rows.weights), single_cell, []
    for column in rows.codes:
        fits.append(saturated_fit - sum_count_terms(join_cells(prefix_cells, suffix_cells.pop()), rows.weights))
        prefix_cells = join_cells(prefix_cells, column)
    return np.array(fits)


def build_level_weights(rows: DistinctRows, order: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the lane fields of `ScanData`, with a lane for each level that has the weights of its rows."""
    first_lanes, width = pack_lanes(rows.arities, order)
    lanes = np.zeros((len(rows.weights), width), np.uint16 if rows.weights.sum() < 2**16 else np.uint32)
    lanes[:, 0] = lanes[np.arange(len(lanes)), first_lanes[:, None] + rows.codes] = rows.weights
    return lanes, first_lanes, rows.arities


@inline
def can_exceed_threshold(
    data: ScanData, state: ScanState, request: ScanRequest, size: int, v: int, cell_count: float, max_penalty: float
) -> bool:
    """Return whether both rules leave `v` open at the supersets of `size` members with at least `cell_count` cells."""
    penalty = data.penalty * cell_count * (data.arities[v] - 1)
    max_gain = data.max_fits[v] - penalty - request.relaxation[v]
    is_viable = penalty < max_penalty and max_gain > request.threshold.base[v]
    return is_viable and max_gain > evaluate_threshold(request.threshold, v, state.members, size)


@subroutine
def score_children(
    data: ScanData,
    state: ScanState,
    request: ScanRequest,
    result: ScanResult,
    size: int,
    rank: int,
    max_penalty: float,
    lane_end: int,
) -> float:
    """Score the open children under the current set plus the parent at `rank`, close some, and return the time."""
    u, is_open, tables = state.members[size], state.open_children[size, rank], state.tables
    depth, key_count, work_time = assign_keys(data, state, size, state.item_count[size] // 2)
    rows, count, width = state.items[depth, ROW], state.item_count[depth], -(-lane_end // LANES) * LANES
    for lane in range(0, width, LANES):
        for item in range(count):
            index, start = state.keys[item] * width + lane, rows[item] * data.lanes.shape[1] + lane
            simd.add_into(tables, index, data.lanes, start, LANES)
    work_time += count * (ROW_TIME + VECTOR_TIME) * width / LANES

    parent_fit = _sum_terms(data, tables, key_count, width, 0, 1)
    cell_count = state.cell_count[size] * data.arities[u]
    state.fits[size, rank] = parent_fit + state.singleton_terms[depth]
    previous_fit = state.fits[size - 1, state.ranks[size - 1]] if size else data.terms[-1]
    max_information = (previous_fit - state.fits[size, rank]) * _UNIT + data.max_fits[u] + _ENTROPY_MARGIN
    max_penalty = min(max_penalty, max_information / (1 - 1 / data.arities[u]) if data.arities[u] > 1 else 0.0)
    for v in range(len(data.arities)):
        if is_open[v]:
            levels = data.arities[v]
            fit = _sum_terms(data, tables, key_count, width, data.first_lanes[v], levels)
            gain = (fit - parent_fit) * _UNIT - data.penalty * cell_count * (levels - 1)
            if gain > request.threshold.base[v]:
                excess = gain - evaluate_threshold(request.threshold, v, state.members, size + 1)
                record_choice(result, v, excess, state.members, size + 1)
            # Any larger set has at least twice the cells, or adds a constant column, which changes nothing.
            is_open[v] = can_exceed_threshold(data, state, request, size + 1, v, 2 * cell_count, max_penalty)
            if is_open[v]:
                state.max_penalty[size, rank] = max_penalty
            work_time += _CHILD_TIME + _TERM_TIME * key_count * levels
    for index in range(key_count * width):
        tables[index] = 0
    return work_time


@inline
def _sum_terms(data: ScanData, tables: np.ndarray, key_count: int, width: int, first_lane: int, lane_count: int) -> int:
    total = 0
    for lane in range(first_lane, first_lane + lane_count):
        for cell in range(key_count):
            total += data.terms[tables[np.uint64(cell * width + lane)]]
    return total
