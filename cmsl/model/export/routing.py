"""Bend edges around the nodes that they would pass under. All lengths are in points.

A route is the straight edge plus a sideways sum of three sine waves. The least bent one that meets no other node is
taken. Graphviz's own routing takes minutes on hundreds of nodes, and still cuts through some.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

_CLEARANCE = 4
_MIN_CELL_SIZE = 1.5
_MAX_CELL_COUNT = 2e7
_WAVE_NUMBERS = np.pi * np.arange(1, 4)
_AMPLITUDES = np.array(list(product(range(-88, 89, 8), range(-40, 41, 8), range(-24, 25, 8))), float)
_AMPLITUDES = _AMPLITUDES[np.argsort(_AMPLITUDES**2 @ _WAVE_NUMBERS**3, kind="stable")]
_BATCHES = np.split(_AMPLITUDES, [1, 16, 128, 512])
_SAMPLE_SPACING = 3
_SEGMENT_COUNT = 8


def route_edges(centres: np.ndarray, sizes: np.ndarray, edges: Sequence[tuple[int, int]]) -> Iterator[np.ndarray]:
    """Yield the control points of a cubic Bézier spline for each of `edges`, between the `centres` of its nodes.

    `sizes` has each node's width and height. If no route is clear, the one that meets the fewest nodes is taken.
    """
    low, high = centres - sizes / 2 - _CLEARANCE, centres + sizes / 2 + _CLEARANCE
    origin, extent = low.min(axis=0) - _CLEARANCE, high.max(axis=0) - low.min(axis=0) + 2 * _CLEARANCE
    cell_size = max(_MIN_CELL_SIZE, math.sqrt(extent.prod() / _MAX_CELL_COUNT))
    owners = np.full((extent // cell_size + 2).astype(int), -1, np.int16)  # its border is free
    for node, ((left, bottom), (right, top)) in enumerate(
        ((np.stack([low, high], 1) - origin) // cell_size).astype(int)
    ):
        owners[left : right + 1, bottom : top + 1] = node

    for u, v in edges:
        chord = centres[v] - centres[u]
        normal = np.array([-chord[1], chord[0]]) / (length := math.hypot(*chord))
        times = np.linspace(0, 1, int(math.hypot(length, 200) / _SAMPLE_SPACING))
        line, waves = centres[u] + np.outer(times, chord) - origin, np.sin(np.outer(_WAVE_NUMBERS, times))
        best_count, best_amplitudes = math.inf, _AMPLITUDES[0]
        for batch in _BATCHES:
            offsets = batch @ waves
            x, y = (
                ((line[:, k] + offsets * normal[k]) / cell_size).astype(int).clip(0, owners.shape[k] - 1)
                for k in (0, 1)
            )
            nodes = owners[x, y]
            counts = np.count_nonzero((nodes >= 0) & (nodes != u) & (nodes != v), axis=1)
            if counts.min() < best_count:
                best_count, best_amplitudes = counts.min(), batch[counts.argmin()]
            if not best_count:
                break
        yield _to_bezier(centres[u], chord, np.outer(best_amplitudes, normal))


def _to_bezier(start: np.ndarray, chord: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
    """Return the control points that match the route's position and tangent at the ends of each segment."""
    count = _SEGMENT_COUNT if amplitudes.any() else 1
    phases = np.outer(times := np.linspace(0, 1, count + 1), _WAVE_NUMBERS)
    points = start + np.outer(times, chord) + np.sin(phases) @ amplitudes
    handles = (chord + np.cos(phases) * _WAVE_NUMBERS @ amplitudes) / (3 * count)
    return np.stack([points - handles, points, points + handles], axis=1).reshape(-1, 2)[1:-1]
