"""An iterate of the lattice LP, in a form that can move to another candidate family or another solve."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cmsl.structures.family import Family
from cmsl.structures.graphs import Edge

LANES = 8
"""The number of roots in a group, which is one SIMD vector."""
PINNED = -1
"""The idle rounds of a set that never leaves the working family."""


def count_roots(n: int) -> int:
    """Return `n` rounded up to full groups. The extra roots repeat the first variables, which is harmless."""
    return -(-n // LANES) * LANES


class PrimalSolution(NamedTuple):
    """The arcs in use that have parents, by group. Entry i adds member `columns[i]` of working set `uppers[i]`."""

    uppers: np.ndarray
    columns: np.ndarray
    groups: np.ndarray
    vectors: np.ndarray
    """The weight of the arc for each root of the entry's group."""

    def restrict(self, keep_mask: np.ndarray) -> PrimalSolution:
        """Return the entries of the sets in `keep_mask`, with those sets renumbered."""
        entries = np.flatnonzero(keep_mask[self.uppers])
        uppers, *other_fields = (part.take(entries, axis=0) for part in self)
        return PrimalSolution((np.cumsum(keep_mask) - 1)[uppers], *other_fields)


@dataclass(frozen=True, eq=False)
class WarmStart:
    """`working` masks the sets of the family that the iteration runs on, and is downward closed."""

    working: np.ndarray
    roots: np.ndarray
    primal: PrimalSolution
    dual_values: np.ndarray
    """A row for each working set, and a column for each root."""
    primal_weight: float
    """How far the dual values move for each unit that the primal solution moves."""
    idle_rounds: np.ndarray
    """For each set of the family, the rounds since it was last used."""

    @classmethod
    def from_graph(cls, family: Family, edges: Sequence[Edge], scale: float) -> WarmStart:
        """Start on the sets of `family` that are complete in `edges`. `scale` is about a good graph's value."""
        roots = np.arange(count_roots(family.n)) % family.n
        working = family.is_complete_in(edges)
        indices = np.zeros(0, int)
        primal = PrimalSolution(indices, indices, indices, np.zeros((0, LANES)))
        dual_values = np.outer(family.values[working], np.full(len(roots), 1 / len(roots)))
        return cls(working, roots, primal, dual_values, scale / family.n / 2, np.zeros(len(family), np.int8))

    def restrict(self, keep_mask: np.ndarray) -> WarmStart:
        """Return the start for the sets of the family that are in `keep_mask`."""
        working_mask = keep_mask[self.working]
        return replace(
            self,
            working=self.working[keep_mask],
            primal=self.primal.restrict(working_mask),
            dual_values=self.dual_values[working_mask],
            idle_rounds=self.idle_rounds[keep_mask],
        )

    def merge_restricted(self, restricted: WarmStart, keep_mask: np.ndarray) -> WarmStart:
        """Return `restricted`, a start for the sets in `keep_mask`, for the whole family of this start."""
        working, idle_rounds = np.zeros_like(keep_mask), self.idle_rounds.copy()
        working[keep_mask], idle_rounds[keep_mask] = restricted.working, restricted.idle_rounds
        return replace(restricted, working=working, idle_rounds=idle_rounds)


class WarmStartCache:
    """The latest iterate of one solve, from which related solves on the same variables start."""

    def __init__(self) -> None:
        self._entry: tuple[WarmStart, np.ndarray] | None = None

    def store(self, start: WarmStart, family: Family) -> None:
        self._entry = start, family.members[start.working]

    def get_start(self, family: Family) -> WarmStart | None:
        """Return the stored iterate transferred to `family`, or None if there is none for its variables."""
        if self._entry is None or self._entry[0].roots.max() + 1 != family.n:
            return None
        start, working_sets = self._entry
        indices = family.find_indices(working_sets)
        keep_mask = indices >= 0
        working = np.zeros(len(family), bool)
        working[indices[keep_mask]] = True
        return replace(
            start,
            working=working,
            primal=start.primal.restrict(keep_mask),
            dual_values=start.dual_values[keep_mask],
            idle_rounds=np.where(working, PINNED, 0).astype(np.int8),
        )
