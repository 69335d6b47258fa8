"""The join step: all compatible pairs of a state and a connected state. `program` proves its rules."""

from typing import NamedTuple

import numpy as np

from cmsl.methods.sparse_dp.mask_index import BLOCK_SIZE, build_index, list_disjoint
from cmsl.methods.sparse_dp.states import StateLevel
from cmsl.methods.sparse_dp.tables import Tables, get_clique_bound, prefetch_clique_bound
from cmsl.runtime.jit import inline, kernel
from cmsl.runtime.jit.atomic import is_set


class Partners(NamedTuple):
    """The connected states of a level, in its order, and their `numbers`. `mask_index` holds U + S + (U + X << n)."""

    states: np.ndarray
    numbers: np.ndarray
    mask_index: np.ndarray

    @classmethod
    def from_level(cls, level: StateLevel, n: int) -> Partners:
        positions = np.flatnonzero(level.states["pivots"] < 0)
        states = level.states.take(positions)
        eliminated = states["eliminated"].astype(np.int64)
        masks = eliminated | states["separator"] | (eliminated | states["excluded"]) << n
        return cls(states, level.first_number + positions, build_index(masks, 2 * n))


@kernel
def join_states(
    tables: Tables,
    cutoff: float,
    level: StateLevel,
    group_starts: np.ndarray,
    partners: Partners,
    output: np.ndarray,
    max_work: int,
    stop_flag: np.ndarray,
) -> tuple[int, int]:
    """Join the groups of `level` at `group_starts` with `partners`, and return the number of results and the work.

    Results that do not fit in `output` are only counted. It returns early once the work exceeds `max_work`.
    """
    states, n, all_variables = level.states, len(tables.parent_starts) - 1, len(tables.values) - 1
    partner_positions = np.empty(len(partners.states), np.int32)
    positions = np.empty(group_starts[-1] - group_starts[0], np.int32)
    count = work = first_partner = 0
    for group in range(len(group_starts) - 1):
        start, stop = group_starts[group], group_starts[group + 1]
        eliminated, common_separator, all_pivots = states[start].eliminated, all_variables, 0
        for position in range(start, stop):
            common_separator &= states[position].separator
            all_pivots |= states[position].pivots & all_variables
        # Of two disjoint masks, the larger has the highest variable of their union.
        while first_partner < len(partners.states) and partners.states[first_partner].eliminated <= eliminated:
            first_partner += 1
        query = eliminated | common_separator << n
        partner_count = list_disjoint(
            partners.mask_index, query, first_partner, len(partners.states), partner_positions
        )
        work += 1 + (len(partners.states) - first_partner) // BLOCK_SIZE + partner_count // 4
        for partner_position in partner_positions[:partner_count]:
            if work > max_work or is_set(stop_flag):
                return count, work
            partner = partners.states[partner_position]
            remaining = all_variables ^ (eliminated | partner.eliminated)
            min_gain = cutoff - tables.subgraph_bounds[remaining] - partner.gain
            if states[start].gain < min_gain or not partner.pivots & all_pivots:
                continue
            min_clique_bound = cutoff + tables.completion[remaining] - partner.gain
            min_gain = max(min_gain, min_clique_bound - get_clique_bound(tables, partner.separator))
            if states[start].gain < min_gain:
                continue
            end = _skip_high_gains(states, start, stop, min_gain)
            conflicts = partner.eliminated | partner.excluded | np.int64(partner.separator) << n
            match_count = list_disjoint(level.mask_index, conflicts, start, end, positions)
            work += 1 + (end - start) // BLOCK_SIZE + match_count
            for position in positions[:match_count]:
                prefetch_clique_bound(tables, states[position].separator | partner.separator)
            for position in positions[:match_count]:
                state = states[position]
                gain, separator = state.gain + partner.gain, state.separator | partner.separator
                pivots = state.pivots & partner.pivots & all_variables
                if pivots and state.gain + get_clique_bound(tables, separator) >= min_clique_bound:
                    if count < len(output):
                        result = output[count]
                        result.gain, result.eliminated, result.separator = gain, all_variables ^ remaining, separator
                        result.excluded, result.pivots = (state.excluded | partner.excluded) & remaining, pivots
                        result.source = level.first_number + position
                        result.partner = partners.numbers[partner_position]
                    count += 1
    return count, work


@inline
def _skip_high_gains(states: np.ndarray, start: int, stop: int, min_gain: float) -> int:
    """Return the first position whose gain is below `min_gain`, or `stop`. The gain at `start` must not be."""
    count = stop - start
    while count > 1:
        half = count >> 1
        start += half * (states[np.uint64(start + half)].gain >= min_gain)
        count -= half
    return start + 1
