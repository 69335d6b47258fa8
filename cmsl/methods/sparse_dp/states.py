"""The states of one level, and the dominance rule that selects them. `program` proves it."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cmsl.methods.sparse_dp.mask_index import (
    BLOCK_SIZE,
    BLOCK_WORDS,
    allocate_index,
    append_mask,
    append_positions,
    bitwise_or,
    build_index,
    match_block,
)
from cmsl.methods.sparse_dp.tables import Tables, get_clique_bound
from cmsl.runtime.budget import Budget
from cmsl.runtime.jit import inline, kernel, simd
from cmsl.runtime.jit.atomic import is_set
from cmsl.runtime.jit.bits import find_lowest_bit

STATE = np.dtype(
    [("gain", np.float64)]
    + [(name, np.int32) for name in ("eliminated", "separator", "excluded", "pivots", "source", "partner")],
    align=True,
)
"""g, and the masks U, S, X and I. `source` and `partner` number the states that it came from, across all levels.
`partner` is -1 after an elimination."""
CONNECTED = -(2**31)
"""The sign bit of `pivots`, which is set if an elimination gives the state."""
_MAX_TASK_COUNT = 64
_MIN_TASK_SIZE = 500


class StateLevel(NamedTuple):
    """The states with equally many eliminated variables, sorted by U and then by descending gain.

    A *group* has one U, and starts at an entry of `group_starts`. `mask_index` holds S + (X << n) for each state.
    """

    states: np.ndarray
    group_starts: np.ndarray
    mask_index: np.ndarray
    first_number: int

    @classmethod
    def from_states(cls, states: np.ndarray, n: int, first_number: int) -> StateLevel:
        masks = states["excluded"].astype(np.int64) << n | states["separator"]
        return cls(states, _find_group_starts(states["eliminated"]), build_index(masks, 2 * n), first_number)


def _find_group_starts(keys: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(keys, prepend=-1, append=-1))


def split_groups(group_starts: np.ndarray) -> list[np.ndarray]:
    """Divide the groups into tasks of similar size, and return the slice of `group_starts` for each."""
    if not len(group_starts):
        return []
    targets = np.linspace(0, group_starts[-1], 2 + min(_MAX_TASK_COUNT, group_starts[-1] // _MIN_TASK_SIZE))
    return [group_starts[start : stop + 1] for start, stop in pairwise(np.unique(group_starts.searchsorted(targets)))]


def concatenate_states(parts: list[np.ndarray]) -> np.ndarray:
    """Like `np.concatenate`, which copies structured arrays one field at a time."""
    return np.concatenate([np.empty(0, np.int64), *(part.view(np.int64) for part in parts)]).view(STATE)


def select_states(
    tables: Tables, cutoff: float, candidates: np.ndarray, margin: float, budget: Budget
) -> tuple[np.ndarray, int]:
    """Return the undominated `candidates` in the order of a `StateLevel`, with their exclusions, and the work done.

    A gain is higher than another only if the difference exceeds `margin`.
    """
    by_gain = np.argsort(-candidates["gain"])
    keys = candidates["eliminated"][by_gain].astype(np.int64) << 32 | np.arange(len(candidates))
    keys.sort()
    order = by_gain[keys & 0xFFFFFFFF]

    def run_task(group_starts: np.ndarray) -> tuple[np.ndarray, int]:
        output = np.empty(group_starts[-1] - group_starts[0], STATE)
        index = allocate_index(len(output), len(tables.parent_starts) - 1)
        count, work = _select_states(
            tables, cutoff, candidates, order, group_starts, margin, index, output, budget.stop_flag
        )
        return output[:count], work

    results = budget.map_parallel(run_task, split_groups(_find_group_starts(keys >> 32)))
    return concatenate_states([states for states, _ in results]), sum(work for _, work in results)


@kernel
def _select_states(
    tables: Tables,
    cutoff: float,
    candidates: np.ndarray,
    order: np.ndarray,
    group_starts: np.ndarray,
    margin: float,
    index: np.ndarray,
    output: np.ndarray,
    stop_flag: np.ndarray,
) -> tuple[int, int]:
    positions, count, work = np.empty(BLOCK_SIZE, np.int64), 0, 0
    for group in range(len(group_starts) - 1):
        first = first_tie = count
        remaining = (len(tables.values) - 1) ^ candidates[order[group_starts[group]]].eliminated
        for rank in range(group_starts[group], group_starts[group + 1]):
            if is_set(stop_flag):
                return count, work
            candidate = candidates[order[rank]]
            while first_tie < count and output[first_tie].gain > candidate.gain + margin:
                first_tie += 1
            tie = first_tie
            while tie < count and output[tie].separator != candidate.separator:
                tie += 1
            work += 1 + (tie - first_tie) // 32
            if tie < count:
                output[tie].pivots |= candidate.pivots
                continue
            outside = remaining & ~candidate.separator
            excluded, block_count = _find_exclusions(
                index, output[first:first_tie], outside, candidate.excluded, positions
            )
            work += block_count
            if excluded >= 0:
                min_clique_bound = cutoff - candidate.gain + tables.completion[remaining]
                unknown = outside & ~excluded
                while unknown:
                    bit = unknown & -unknown
                    unknown ^= bit
                    excluded |= bit * (get_clique_bound(tables, candidate.separator | bit) < min_clique_bound)
                output[count] = candidate
                output[count].excluded = excluded
                append_mask(index, count - first, candidate.separator)
                count += 1
    return count, work


@inline
def _find_exclusions(
    index: np.ndarray, better: np.ndarray, outside: int, excluded: int, positions: np.ndarray
) -> tuple[int, int]:
    """Add to `excluded` each variable that is the only member of `outside` in the separator of a `better` state.

    Return -1 instead if such a separator has no member of `outside`. Also return the number of blocks that were read.
    """
    block_count = (len(better) + BLOCK_SIZE - 1) // BLOCK_SIZE
    for block in range(block_count - 1, -1, -1):
        has_none = has_at_most_one = match_block(index, block, excluded)
        unknown = outside & ~excluded
        while unknown:
            lacks = simd.load(index, (block * index.shape[1] + find_lowest_bit(unknown)) * BLOCK_WORDS, BLOCK_WORDS)
            has_none, has_at_most_one = has_none & lacks, bitwise_or(has_at_most_one & lacks, has_none)
            unknown &= unknown - 1
        for match in range(append_positions(has_at_most_one, block, 0, len(better), positions, 0)):
            extra = better[positions[match]].separator & outside
            if not extra:
                return -1, block_count - block
            excluded |= extra
    return excluded, block_count
