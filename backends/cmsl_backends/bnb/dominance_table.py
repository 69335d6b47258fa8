"""A hash table of visited partial graphs, which prunes the nodes that they dominate (option `memory`).

A completion of a node depends only on the edges within the parent sets of the node's choices. If another graph on the
same variables has those edges and a higher value, the completion extends that graph too, to a higher value. So the
node leads to no optimum, whether or not the symmetry rules allow the other graph or its search has finished. Equal
values prune nothing, so the table's content, which depends on thread timing, never decides between tied optima.
"""

from typing import NamedTuple

import numpy as np

from cmsl.runtime.jit import subroutine
from cmsl.runtime.jit.bits import find_lowest_bit
from cmsl_backends.bnb.hashing import hash_mask
from cmsl_backends.bnb.path import SearchPath

_GRAPH = np.dtype([("assigned", np.int64), ("value", np.float64)])
_BUCKET_SIZE = 16


class DominanceTable(NamedTuple):
    """The partial graphs that one worker has visited."""

    graphs: np.ndarray  # [slot], in buckets by the hash of the assigned variables
    neighbours: np.ndarray  # [slot, v]: the mask of v and its neighbours
    margin: float  # dominance requires a value that is higher by this much, which exceeds any rounding error


def create_dominance_table(n: int, slot_count: int, margin: float) -> DominanceTable:
    """Return an empty table of `slot_count` graphs on `n` variables."""
    return DominanceTable(np.zeros(slot_count, _GRAPH), np.empty((slot_count, n), np.int32), margin)


def get_table_bytes(n: int, slot_count: int) -> int:
    """Return the size of a table of `slot_count` graphs on `n` variables."""
    return slot_count * (_GRAPH.itemsize + 4 * n)


@subroutine
def is_dominated(table: DominanceTable, path: SearchPath, level: int, node_id: int) -> bool:
    """Return whether a graph in `table` dominates the new node at `level`. If none does, insert the node's graph."""
    assigned, value = path.assigned[level], path.value[level]
    bucket = hash_mask(assigned, len(table.graphs) // _BUCKET_SIZE) * _BUCKET_SIZE
    victim = bucket + node_id % _BUCKET_SIZE
    for slot in range(bucket, bucket + _BUCKET_SIZE):
        graph = table.graphs[slot]
        if not graph["assigned"]:
            victim = slot
            break
        if graph["assigned"] == assigned and graph["value"] > value + table.margin:
            remaining = assigned
            while (
                remaining
                and not path.coparents[find_lowest_bit(remaining)] & ~table.neighbours[slot, find_lowest_bit(remaining)]
            ):
                remaining &= remaining - 1
            if not remaining:
                return True
    table.graphs[victim]["assigned"], table.graphs[victim]["value"] = assigned, value
    for v in range(len(path.parents)):
        table.neighbours[victim, v] = path.parents[v] | 1 << v
    while assigned:
        v = find_lowest_bit(assigned)
        assigned &= assigned - 1
        remaining = path.parents[v]
        while remaining:
            table.neighbours[victim, find_lowest_bit(remaining)] |= 1 << v
            remaining &= remaining - 1
    return False
