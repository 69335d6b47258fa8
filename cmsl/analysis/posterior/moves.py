"""The proposal moves that the chains learn during warm-up, as the edge codes that `metropolis` defines."""

from collections import Counter

import numpy as np

from cmsl.analysis.posterior.metropolis import END
from cmsl.methods.local.crossover import list_edges

_MAX_MOVES_PER_VARIABLE = 100
_SINGLE_EDGE_FRACTION = 0.4


class MoveSet:
    """Single edges that were observed to change, and edge sets that lead from one mode to another."""

    def __init__(self, n: int) -> None:
        self._n, self._single_edges = n, np.zeros(0, np.int64)
        self._move_counts: Counter[tuple[int, ...]] = Counter()
        self._mode_jumps: set[tuple[int, ...]] = set()

    def add_moves(self, trace: np.ndarray) -> None:
        """Count the moves in a `trace` from `explore_modes`."""
        codes, start = trace.tolist(), 0
        for end in np.flatnonzero(trace == END).tolist():
            self._move_counts[_normalize_signs(codes[start:end])] += 1
            start = end + 1
        if len(self._move_counts) > 10 * _MAX_MOVES_PER_VARIABLE * self._n:
            self._move_counts = Counter(dict(self._move_counts.most_common(5 * _MAX_MOVES_PER_VARIABLE * self._n)))

    def add_varying_edges(self, trace: np.ndarray) -> None:
        """Add the edges that occur in some but not all graphs of `trace`."""
        codes, counts = np.unique(trace, return_counts=True)
        self._single_edges = np.union1d(self._single_edges, codes[counts < counts[:1]])

    def add_difference(self, first: np.ndarray, second: np.ndarray) -> None:
        """Add the symmetric difference of the graphs `first` and `second`, and each of its connected components."""
        components: dict[int, list[int]] = {}
        difference = []
        for u, w in list_edges(first ^ second).tolist():
            difference.append((self._n * u + w + 1) * (1 if first[u, w >> 6] >> (w & 63) & 1 else -1))
            u_component, w_component = components.get(u, []), components.get(w, [])
            merged = [*u_component, *(w_component if w_component is not u_component else ()), difference[-1]]
            components.update((v, merged) for code in merged for v in divmod(abs(code) - 1, self._n))
        moves = filter(None, (difference, *components.values()))
        self._mode_jumps.update(_normalize_signs(sorted(move, key=abs)) for move in moves)

    def pack_moves(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the offset of each move, and the concatenated codes."""
        frequent_moves = [move for move, _ in self._move_counts.most_common(_MAX_MOVES_PER_VARIABLE * self._n)]
        moves = sorted({*frequent_moves, *self._mode_jumps})
        single_edges = sorted({*self._single_edges.tolist(), *(move[0] for move in moves if len(move) == 1)})
        moves = [move for move in moves if len(move) > 1]
        target_count = _SINGLE_EDGE_FRACTION / (1 - _SINGLE_EDGE_FRACTION) * len(moves)
        moves += [(code,) for code in single_edges] * max(1, round(target_count / max(1, len(single_edges))))
        return np.cumsum([0, *map(len, moves)]), np.array([code for move in moves for code in move], np.int64)


def _normalize_signs(codes: list[int]) -> tuple[int, ...]:
    return tuple(codes if codes[0] > 0 else (-code for code in codes))
