"""Generate the candidate family level by level, listing only the sets that a bound on their completions keeps.

Any complete set C of a chordal graph can come first in a perfect ordering, so every graph in which C is complete
has a value of at most value(C) + completion(C). If that is below the threshold, no graph that reaches the threshold
contains C, or any superset of C. So a set is scored only if all of its subsets were kept.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from cmsl.runtime.jit import kernel
from cmsl.search.state import Search
from cmsl.structures import sets
from cmsl.structures.family import Family, find_subset

type SetFunction = Callable[[np.ndarray], np.ndarray]
_BLOCK_SETS = 1 << 19
_MIN_SETS_PER_THREAD = 2000
_BYTES_PER_MEMBER = 32
_MIN_SETS_FOR_SAMPLING = 100_000  # a run on half of the variables detects a far larger family at little cost


def generate_candidates(
    search: Search, values: SetFunction, completions: SetFunction, max_size: int, max_sets: float = np.inf
) -> Family | None:
    """Return the surviving sets of up to `max_size` variables, or None if there are more than about `max_sets`."""
    variables = np.arange(search.n, dtype=np.int32)
    list_survivors = partial(_list_survivors, search, values, completions, max_size)
    if _MIN_SETS_FOR_SAMPLING < max_sets < np.inf and not list_survivors(2 * max_sets, variables[::2]):
        return None
    if not (batches := list_survivors(max_sets, variables)):
        return None
    members = sets.concatenate([batch for batch, _ in batches if len(batch)])
    order = sets.argsort_colex(members)
    return Family(search.n, members[order], np.concatenate([batch_values for _, batch_values in batches])[order])


def _list_survivors(
    search: Search, values: SetFunction, completions: SetFunction, max_size: int, max_sets: float, variables: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the surviving subsets of `variables` and their values, in batches.

    The list is empty if their count, extrapolated to all variables, exceeds `max_sets`.
    """
    n, cutoff, level = search.n, search.screening_floor, variables[:, None].copy()
    batches, set_count, member_count = [(sets.pack([()]), np.zeros(1)), (level, np.zeros(len(level)))], n + 1.0, 0

    def map_rows(function: SetFunction, array: np.ndarray) -> np.ndarray:
        parts = search.budget.map_slices(lambda part: function(array[part]), len(array), _MIN_SETS_PER_THREAD)
        return np.concatenate(parts)

    while len(level) and (size := level.shape[1] + 1) <= min(max_size, len(variables)):
        search.progress.report(f"screening sets of {size}")
        level_start, block_numbers = len(batches), np.cumsum(level[:, -1]) // _BLOCK_SETS
        for rows in np.split(np.arange(len(level)), 1 + np.flatnonzero(np.diff(block_numbers))):
            batch = map_rows(partial(_extend_sets, level), rows)
            batch_values = values(batch)
            survives = batch_values + map_rows(completions, batch) >= cutoff
            batches.append((batch[survives], batch_values[survives]))
            set_count += survives.sum() * (math.comb(n, size) / math.comb(len(variables), size))
            if set_count > max_sets:
                return []
            member_count += size * int(survives.sum())
            search.budget.require(_BYTES_PER_MEMBER * member_count, "listing the cliques that survive screening")
        level = np.concatenate([batch for batch, _ in batches[level_start:]])
    return batches


@kernel
def _extend_sets(level: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the sets that extend one of `level[rows]` by a smaller member, and have all their subsets in `level`."""
    size, capacity = level.shape[1], 0
    for row in rows:
        capacity += level[row, size - 1]
    batch, count = np.empty((capacity + 1, size + 1), np.int32), 0
    for row in rows:
        first_sibling = row  # the sets that differ only by a smaller last member directly precede this one
        while first_sibling and (size == 1 or level[first_sibling - 1, size - 2] == level[row, size - 2]):
            differs = False
            for column in range(size - 2):
                differs |= level[first_sibling - 1, column] != level[row, column]
            if differs:
                break
            first_sibling -= 1
        for sibling in range(first_sibling, row):
            for column in range(size):
                batch[count, column] = level[row, column]
            batch[count, size], omitted = level[sibling, size - 1], 0
            while omitted < size - 1 and find_subset(level, row, batch[count], omitted) >= 0:
                omitted += 1
            count += omitted >= size - 1
    return batch[:count]
