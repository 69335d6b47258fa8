"""The rows along a path in the tree of parent sets, grouped into the parents' cells.

A singleton, the only row of its cell, is one under more parents too, so it is counted and dropped. The children's
levels occupy adjacent vector lanes, so that one pass over the rows counts all children.
"""

from typing import NamedTuple

import numpy as np

from cmsl.runtime.cost_model import COSTS
from cmsl.runtime.jit import subroutine

LANES = 16
ROW_TIME = COSTS.scan_row_time  # kernels can read only plain constants
VECTOR_TIME = COSTS.scan_vector_time
CELL, ROW = range(2)


class ScanData(NamedTuple):
    """The read-only input of all threads: the distinct rows, and the score."""

    codes: np.ndarray
    weights: np.ndarray
    arities: np.ndarray
    order: np.ndarray
    """The variables that may be parents, by descending entropy. A variable's index here is its rank."""
    lanes: np.ndarray
    """(row, lane). Variable v has `lane_counts[v]` lanes from `first_lanes[v]` on."""
    first_lanes: np.ndarray
    lane_counts: np.ndarray
    terms: np.ndarray
    """For the likelihood: c ln c for each count, as a fixed-point integer."""
    max_fits: np.ndarray
    """For the likelihood: LL(v | all other variables)."""
    log_arities: np.ndarray
    ess: float
    penalty: float
    sample_count: float
    base_score: float
    """For BDeu: the term that every set's score has, plus a margin for rounding."""


class ScanState(NamedTuple):
    """One thread's state. The first axis of all but the last four fields is the number of parents."""

    items: np.ndarray
    """The cell and the row of each row that shares its cell with another."""
    item_count: np.ndarray
    shared_cells: np.ndarray
    singleton_count: np.ndarray
    singleton_terms: np.ndarray
    cell_count: np.ndarray
    members: np.ndarray
    ranks: np.ndarray
    """The rank of the member that was added at this size."""
    open_children: np.ndarray
    """By the rank of one more parent, and by child: whether a superset of that set can exceed the threshold."""
    max_penalty: np.ndarray
    """By that rank: the penalty at which some parent costs more than it can gain, or -inf if no child is open."""
    fits: np.ndarray
    """By that rank: the sum of the terms of the parents' cells."""
    keys: np.ndarray
    cell_ids: np.ndarray
    tables: np.ndarray
    """(cell, lane), flat, and all 0 between uses."""
    sums: np.ndarray


def create_scan_state(data: ScanData, max_parents: int) -> ScanState:
    """Allocate the state for up to `max_parents` parents, with all rows in one cell."""
    (row_count, lane_count), n, depth_count = data.lanes.shape, len(data.arities), max_parents + 2
    span = 2 * row_count * int(data.arities.max())
    state = ScanState(
        items=np.empty((depth_count, 2, row_count), np.uint32),
        item_count=np.full(depth_count, row_count),
        shared_cells=np.ones(depth_count, np.int64),
        singleton_count=np.zeros(depth_count, np.int64),
        singleton_terms=np.zeros(depth_count, np.int64),
        cell_count=np.ones(depth_count),
        members=np.zeros(depth_count, np.int64),
        ranks=np.full(depth_count, -1),
        open_children=np.empty((depth_count, n, n), np.bool_),
        max_penalty=np.empty((depth_count, n)),
        fits=np.empty((depth_count, n), np.int64),
        keys=np.empty(row_count, np.uint32),
        cell_ids=np.zeros(span, np.int32),
        tables=np.zeros((2 * row_count + 1) * lane_count, data.lanes.dtype),
        sums=np.zeros(lane_count + 4 * LANES, data.lanes.dtype),
    )
    state.items[0, CELL], state.items[0, ROW] = 0, np.arange(row_count)
    return state


@subroutine
def _compute_keys(data: ScanData, state: ScanState, size: int) -> None:
    """Fill `state.keys` with each item's cell after the split by `state.members[size]`."""
    items, u = state.items[size], state.members[size]
    codes, arity = data.codes[u], np.uint32(data.arities[u])
    for item in range(state.item_count[size]):
        state.keys[item] = items[CELL, item] * arity + codes[items[ROW, item]]


@subroutine
def split_cells(data: ScanData, state: ScanState, size: int) -> float:
    """Split the cells of the first `size` members by the next, write the items at `size` + 1, and return the time."""
    items, keys, cell_ids, count = state.items, state.keys, state.cell_ids, state.item_count[size]
    _compute_keys(data, state, size)
    for item in range(count):
        cell_ids[keys[item]] -= 1
    kept_count = shared_count = singleton_terms = 0
    for item in range(count):
        cell_id, row = cell_ids[keys[item]], items[size, ROW, item]  # minus the item count, until an id is assigned
        shared_count += cell_id < -1
        cell_id = cell_ids[keys[item]] = shared_count if cell_id < -1 else cell_id
        items[size + 1, CELL, np.uint32(kept_count)], items[size + 1, ROW, np.uint32(kept_count)] = cell_id - 1, row
        kept_count += cell_id > 0
        if not data.ess:
            singleton_terms += data.terms[data.weights[row]] * (cell_id < 0)
    for item in range(count):
        cell_ids[keys[item]] = 0
    state.item_count[size + 1], state.shared_cells[size + 1] = kept_count, shared_count
    state.singleton_count[size + 1] = state.singleton_count[size] + count - kept_count
    state.singleton_terms[size + 1] = state.singleton_terms[size] + singleton_terms
    return 5 * ROW_TIME * count


@subroutine
def assign_keys(data: ScanData, state: ScanState, size: int, max_cells: int) -> tuple[int, int, float]:
    """Fill `state.keys` with each item's cell under the next member. Return the depth, cell count and time.

    The cells are renumbered only if there would be more than `max_cells`.
    """
    cell_count = state.shared_cells[size] * data.arities[state.members[size]]
    if cell_count <= max_cells:
        _compute_keys(data, state, size)
        return size, cell_count, ROW_TIME * state.item_count[size]
    work_time = split_cells(data, state, size)
    for item in range(state.item_count[size + 1]):
        state.keys[item] = state.items[size + 1, CELL, item]
    return size + 1, state.shared_cells[size + 1], work_time


def pack_lanes(lane_counts: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, int]:
    """Return each variable's first lane, and the padded lane count. Lane 0 is reserved for the cell itself."""
    first_lanes = np.empty(len(order), np.int64)
    first_lanes[order] = 1 + np.cumsum(lane_counts[order]) - lane_counts[order]
    return first_lanes, (int(lane_counts.sum()) // LANES + 1) * LANES
