"""The parent set choices that have been scored for the optimization of the multipliers."""

from collections.abc import Iterable

import numpy as np

from cmsl.search.objective import Objective
from cmsl.structures import sets
from cmsl.structures.graphs import ParentChoice


class ParentChoicePool:
    """Choice i gives `children[i]` the `parents[i]`, with the gain `gains[i]`. The first n have no parents."""

    def __init__(self, objective: Objective, max_size: int) -> None:
        self._objective, self._max_size, n = objective, max_size, objective.n
        self.children, self.parents, self.gains = np.arange(n, dtype=np.int32), sets.pack([()] * n), np.zeros(n)
        self._extended: set[ParentChoice] = set()

    def get_choices(self, rows: np.ndarray) -> list[ParentChoice]:
        """Return the choices at `rows`."""
        parents = map(frozenset, sets.unpack(self.parents[rows]))
        return list(zip(self.children[rows].tolist(), parents, strict=True))

    def get_parent_masks(self, rows: np.ndarray) -> np.ndarray:
        """Return a boolean matrix (row, variable) of the parents of the choices at `rows`."""
        masks = np.zeros((len(rows), self._objective.n + 1), bool)  # the last column absorbs the padding
        masks[np.arange(len(rows))[:, None], self.parents[rows]] = True
        return masks[:, :-1].copy()

    def add_choices(self, children: np.ndarray, parents: np.ndarray) -> None:
        """Score the choices (`children[i]`, `parents[i]`), and append those with a positive gain."""
        if not len(children):
            return
        values = self._objective.values(sets.add_members(parents, children))
        children, parents, values = (part[values > -np.inf] for part in (children, parents, values))
        gains = values - self._objective.values(parents)
        has_gain = gains > 0  # the empty parent set dominates the others: it gains 0, and every multiplier
        self.children = np.append(self.children, children[has_gain])
        self.parents = sets.concatenate([self.parents, parents[has_gain]])
        self.gains = np.append(self.gains, gains[has_gain])

    def add_neighbours(self, choices: Iterable[ParentChoice]) -> None:
        """Add the choices that differ from one of `choices` by adding, removing or swapping a parent."""
        n, subsets = self._objective.n, {(v, parents - {u}) for v, parents in choices for u in (v, *parents)}
        pending = sorted((v, sorted(subset)) for v, subset in subsets - self._extended if len(subset) < self._max_size)
        self._extended |= subsets
        children = np.array([v for v, _ in pending], np.int32)
        parents = sets.pack([parents for _, parents in pending])
        is_addable = (np.arange(n) != children[:, None]) & (parents[:, :, None] != np.arange(n)).all(axis=1)
        row, added = np.nonzero(is_addable & (sets.get_sizes(parents) + 1 < self._max_size)[:, None])
        self.add_choices(children, parents)
        self.add_choices(children[row], sets.add_members(parents[row], added))
