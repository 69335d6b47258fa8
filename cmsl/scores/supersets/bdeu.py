"""The superset bound of BDeu. The child v has r levels, and its parents P have q cells.

The gain is the log probability of predicting v sample by sample, within each cell of P. The first sample in a cell
of P + v is predicted with a probability of at most 1/r, and no cell empties when parents are added. So no
superset of P gains more than −(occupied cells of P + v) · ln r (Suzuki, 2017).

At P itself, a first sample that follows others in its cell of P has a probability below ess / (q r). That alone
keeps nearly every choice below the threshold, so few need counts. The others need only the set of levels that
occur in each cell, which is one bit for each level.
"""

import math

import numpy as np

from cmsl.runtime.cost_model import COSTS
from cmsl.runtime.jit import simd, subroutine
from cmsl.scores.rows import DistinctRows
from cmsl.scores.supersets.state import LANES, ROW, ROW_TIME, VECTOR_TIME, ScanData, ScanState, assign_keys, pack_lanes
from cmsl.scores.supersets.thresholds import ScanRequest, ScanResult, evaluate_threshold, is_excluded, record_choice

_LANE_BITS = 16
_PARTIAL_SUMS = 4
_CELL_TIME = COSTS.scan_cell_time
_CHILD_TIME = COSTS.scan_child_time


def build_level_bits(rows: DistinctRows, order: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the lane fields of `ScanData`, with a bit for each level that is set in the rows with that level."""
    lane_counts = -(-rows.arities // _LANE_BITS)
    first_lanes, width = pack_lanes(lane_counts, order)
    lanes = np.zeros((len(rows.weights), width), np.uint16 if len(rows.weights) < 2**16 else np.uint32)
    lanes[:, 0] = 1
    lanes[np.arange(len(lanes)), first_lanes[:, None] + rows.codes // _LANE_BITS] = 1 << rows.codes % _LANE_BITS
    return lanes, first_lanes, lane_counts


@subroutine
def close_children(
    data: ScanData, state: ScanState, request: ScanRequest, result: ScanResult, size: int, rank: int, lane_end: int
) -> float:
    """Bound the open children under the current set plus the parent at `rank`, close some, and return the time."""
    is_open, tables, sums = state.open_children[size, rank], state.tables, state.sums
    depth, cell_count, work_time = assign_keys(data, state, size, 2 * len(state.keys))
    rows, count, keys = state.items[depth, ROW], state.item_count[depth], state.keys
    for lane in range(0, lane_end, LANES):
        for item in range(count):
            simd.or_into(tables, keys[item] * LANES, data.lanes, rows[item] * data.lanes.shape[1] + lane, LANES)
        # Interleave several partial sums, to break the dependency chain between the additions.
        for index in range(lane, lane + _PARTIAL_SUMS * LANES):
            sums[index] = 0
        if cell_count < count:
            for cell in range(cell_count):
                simd.drain_bit_counts(sums, lane + (cell & _PARTIAL_SUMS - 1) * LANES, tables, cell * LANES, LANES)
        else:
            for item in range(count):
                simd.drain_bit_counts(
                    sums, lane + (item & _PARTIAL_SUMS - 1) * LANES, tables, keys[item] * LANES, LANES
                )
        for part in range(1, _PARTIAL_SUMS):
            simd.add_into(sums, lane, sums, lane + part * LANES, LANES)
        work_time += (ROW_TIME + VECTOR_TIME) * (count + 1.5 * min(cell_count, count))

    cell_prior = data.ess / state.cell_count[size] / data.arities[state.members[size]]
    log_prior = min(0.0, math.log(cell_prior))
    if request.set_filter.min_score > -np.inf and cell_prior <= 1:
        # With the prior α <= 1, a cell of c samples adds ln(α (α + 1) … (α + c − 1)) <= ln α + ln c! to the score.
        # For a given number of occupied cells, the sum of ln c! is largest if all but one have a single sample.
        occupied = state.singleton_count[depth] + sums[0]
        max_score = data.base_score + occupied * log_prior + math.lgamma(data.sample_count - occupied + 2.0)
        if is_excluded(request.set_filter, max_score, state.members, size + 1):
            return work_time  # `max_penalty` stays -inf, which closes every child
    for v in range(len(data.arities)):
        if not is_open[v]:
            continue
        occupied, log_levels = 0, data.log_arities[v]
        for lane in range(data.first_lanes[v], data.first_lanes[v] + data.lane_counts[v]):
            occupied += sums[lane]
        singleton_gain = -state.singleton_count[depth] * log_levels
        max_gain = singleton_gain - occupied * log_levels
        cutoff = evaluate_threshold(request.threshold, v, state.members, size + 1)
        is_open[v] = max_gain > cutoff + request.relaxation[v]
        work_time += _CHILD_TIME
        if is_open[v]:
            state.max_penalty[size, rank] = np.inf
            if size >= request.known_parent_count and max_gain + (occupied - sums[0]) * log_prior > cutoff:
                gain = singleton_gain + _compute_gain(data, state, depth, v, cell_prior)
                record_choice(result, v, gain - cutoff, state.members, size + 1)
                work_time += 4 * ROW_TIME * count + _CELL_TIME * occupied
    return work_time


@subroutine
def _compute_gain(data: ScanData, state: ScanState, depth: int, v: int, cell_prior: float) -> float:
    """Return the gain of `v` in the cells `state.keys`, each of which has the prior `cell_prior`."""
    gain, rows = 0.0, state.items[depth, ROW]
    for levels, sign in ((data.arities[v], 1.0), (1, -1.0)):
        counts, prior = state.cell_ids, cell_prior / levels
        empty_term = math.lgamma(prior)
        for item in range(state.item_count[depth]):
            cell = state.keys[item] * levels + (data.codes[v, rows[item]] if sign > 0 else 0)
            counts[cell] += data.weights[rows[item]]
        for item in range(state.item_count[depth]):
            cell = state.keys[item] * levels + (data.codes[v, rows[item]] if sign > 0 else 0)
            if counts[cell]:
                gain += sign * (math.lgamma(counts[cell] + prior) - empty_term)
                counts[cell] = 0
    return gain
