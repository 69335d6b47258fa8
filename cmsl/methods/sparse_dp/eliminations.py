"""The elimination step: a depth-first search over the parent sets of each pivot of each state.

`program` proves the rules on results. The search skips a range of parent sets if a bound on their gains is too low.
One bound is the best undominated parent set within the range's largest set, its *witness*. It ignores which parents
are required. The other bound, from the pair losses, does not.
"""

import numpy as np

from cmsl.methods.sparse_dp.mask_index import BLOCK_SIZE, find_first_disjoint
from cmsl.methods.sparse_dp.states import CONNECTED, StateLevel
from cmsl.methods.sparse_dp.tables import Tables, get_clique_bound
from cmsl.runtime.jit import inline, kernel
from cmsl.runtime.jit.atomic import is_set
from cmsl.runtime.jit.bits import bit_count, find_lowest_bit

_MAX_DEPTH = 32
_MIN_UNDECIDED_FOR_WITNESS = 7  # with fewer, visiting the nodes is faster than searching the index
_NODE = np.dtype([("min_gain", np.float64), ("parents", np.int64), ("undecided", np.int64), ("witness", np.int64)])
"""The parent sets between `parents` and `parents + undecided` that gain at least `min_gain`. No undominated parent
set before the position `witness` lies within that union."""


@kernel
def eliminate_pivots(
    tables: Tables,
    cutoff: float,
    level: StateLevel,
    group_starts: np.ndarray,
    output: np.ndarray,
    max_work: int,
    stop_flag: np.ndarray,
) -> tuple[int, int]:
    """Eliminate each pivot of the groups of `level` at `group_starts`. Return the number of results and the work.

    Results that do not fit in `output` are only counted. It returns early once the work exceeds `max_work`.
    """
    states, root = level.states, len(tables.values) >> 1
    stack, count, work = np.empty(_MAX_DEPTH, _NODE), 0, 0
    for group in range(len(group_starts) - 1):
        start, stop = group_starts[group], group_starts[group + 1]
        remaining = (len(tables.values) - 1) ^ states[start].eliminated
        for v in range(len(tables.parent_starts) - 2):
            child, witness = 1 << v, tables.parent_starts[v]
            if not remaining & child:
                continue
            min_total = cutoff - tables.subgraph_bounds[remaining ^ child]
            for position in range(start, stop):
                if work > max_work or is_set(stop_flag):
                    return count, work
                state = states[position]
                if not state.pivots & child:
                    continue
                witness = _advance_witness(tables, witness, remaining, min_total - state.gain)
                if tables.parent_gains[witness] < min_total - state.gain:
                    break  # later states have lower gains
                node = stack[0]
                node.min_gain, node.parents, node.witness = min_total - state.gain, state.separator & ~child, witness
                node.undecided = remaining & ~(state.separator | state.excluded | child)
                first = count
                count, node_count = _list_parent_sets(
                    tables, cutoff - state.gain, remaining, child, stack, output, count
                )
                work += node_count
                for result in output[first:count]:
                    result.gain, result.eliminated = result.gain + state.gain, state.eliminated | child
                    result.excluded, result.pivots = 0, CONNECTED | (result.separator & ~root or root)
                    result.source, result.partner = level.first_number + position, -1
    return count, work


@inline
def _advance_witness(tables: Tables, witness: int, allowed: int, min_gain: float) -> int:
    """Return the position of the best parent set within `allowed`. If its gain is below `min_gain`, any such one."""
    if not tables.parent_masks[np.uint64(witness)] & ~allowed:
        return witness
    forbidden = (len(tables.values) - 1) & ~allowed
    return find_first_disjoint(tables.parent_index, forbidden, witness // BLOCK_SIZE, tables.parent_gains, min_gain)


@inline
def _list_parent_sets(
    tables: Tables, cutoff: float, remaining: int, child: int, stack: np.ndarray, output: np.ndarray, count: int
) -> tuple[int, int]:
    """Append to `output[:count]` the gain and separator of each useful parent set of the node `stack[0]`.

    `cutoff` is for the graph on the `remaining` variables. Return the new count, and the number of nodes visited.
    """
    values, required, depth, node_count = tables.values, stack[0].parents, 1, 0
    min_clique_bound = cutoff + tables.completion[remaining]
    min_result_bound = cutoff + tables.completion[remaining ^ child]
    while depth:
        depth -= 1
        node = stack[depth]
        min_gain, parents, undecided = node.min_gain, node.parents, node.undecided
        witness = node.witness
        if bit_count(undecided) >= _MIN_UNDECIDED_FOR_WITNESS:
            witness = _advance_witness(tables, witness, parents | undecided, min_gain)
        is_new = node_count == 0
        node_count += 1
        while tables.parent_gains[np.uint64(witness)] >= min_gain:
            if is_new:
                node_count += 1
                if get_clique_bound(tables, parents | child) < min_clique_bound:
                    break
                gain = values[np.uint64(parents | child)] - values[np.uint64(parents)]
                if gain >= min_gain:
                    min_gain = np.nextafter(gain, np.inf)  # a superset must gain more
                    if gain + get_clique_bound(tables, parents) >= min_result_bound and _beats_subsets(
                        values, child, parents, parents ^ required
                    ):
                        if count < len(output):
                            output[count].gain, output[count].separator = gain, parents
                        count += 1
            if not undecided or _bound_extensions(tables, child, parents, undecided) < min_gain:
                break
            # Without a member of the witness, the bound falls.
            choices = tables.parent_masks[np.uint64(witness)] & undecided or undecided
            choice = choices & -choices
            undecided ^= choice
            if undecided:
                node = stack[depth]
                node.min_gain, node.parents, node.undecided, node.witness = min_gain, parents, undecided, witness
                depth += 1
            parents, is_new = parents | choice, True
    return count, node_count


@inline
def _bound_extensions(tables: Tables, child: int, parents: int, undecided: int) -> float:
    """Bound the gain of `child` from `parents` plus one or more of `undecided`.

    Adding the others of `undecided` to such a set, one at a time, lowers its gain by at most their pair losses.
    """
    losses, largest_set = tables.pair_losses[np.uint64(find_lowest_bit(child))], np.uint64(parents | undecided)
    top, total_loss, min_loss = tables.values[largest_set | np.uint64(child)], 0.0, np.inf
    while undecided:
        loss = losses[np.uint64(find_lowest_bit(undecided))]
        total_loss, min_loss = total_loss + loss, min(min_loss, loss)
        undecided &= undecided - 1
    return top - tables.values[largest_set] + (total_loss - min_loss) if top > -np.inf else np.inf


@inline
def _beats_subsets(values: np.ndarray, child: int, parents: int, optional: int) -> bool:
    """Return whether removing any one of the `optional` members of `parents` lowers the gain of `child`."""
    gain = values[np.uint64(parents | child)] - values[np.uint64(parents)]
    while optional:
        subset = parents ^ (optional & -optional)
        if values[np.uint64(subset | child)] - values[np.uint64(subset)] >= gain:
            return False
        optional &= optional - 1
    return True
