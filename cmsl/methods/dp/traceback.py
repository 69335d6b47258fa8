"""Reconstruct an optimal graph from the table."""

from collections.abc import Iterator

import numpy as np

from cmsl.methods.dp.table import DPTable
from cmsl.structures.graphs import unpack_mask

type DPState = tuple[int, int]
"""(C, U) as bit masks."""


def trace_cliques(table: DPTable) -> list[int]:
    """Return the complete sets along an optimal sequence of moves. `table` must have had both sweeps."""
    cliques: list[int] = []
    # States that contain the root are all traced before a sweep restores any that do not.
    for complete, attached in _follow_moves(table, (table.root, table.root - 1), cliques):
        table.run_sweep("dynamic program, tracing back", complete_mask=complete | attached, attached_mask=attached)
        _follow_moves(table, (complete, attached), cliques)
    return cliques


def _follow_moves(table: DPTable, start: DPState, cliques: list[int]) -> list[DPState]:
    """Follow best moves from `start`, and return the states that are reached by dropping the root."""
    stack, rootless = [start], []
    while stack:
        complete, attached = stack.pop()
        cliques.append(complete)
        if not attached:
            continue
        moves = _generate_moves(table, complete, attached)
        value, successors = max(moves, key=lambda move: move[0], default=(-np.inf, []))
        # These sums repeat the sweep's bit for bit, so a lower value means that the root was dropped.
        if complete & table.root and value < table.get_entry(complete, attached):
            rootless.append((complete ^ table.root, attached))
        else:
            stack += successors
    return rootless


def _generate_moves(table: DPTable, complete: int, attached: int) -> Iterator[tuple[float, list[DPState]]]:
    """Yield each move's value and successor states. Drops come first, so that ties give fewer edges."""
    for v in unpack_mask(complete % table.root):
        yield table.get_entry(complete ^ 1 << v, attached), [(complete ^ 1 << v, attached)]
    if attached.bit_count() > 1:
        parts, values = table.get_row(complete, attached)
        sums = (values + values[::-1])[1:-1]
        part = int(parts[1 + np.argmax(sums)])
        yield float(sums.max()), [(complete, part), (complete, attached ^ part)]
    for v in unpack_mask(attached):
        larger, remaining = complete | 1 << v, attached ^ 1 << v
        if np.isfinite(table.values[larger]):
            gain = table.values[larger] - table.values[complete]
            yield table.get_entry(larger, remaining) + gain, [(larger, remaining)]
