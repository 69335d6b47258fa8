"""The candidate family: the sets that may be complete in the graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cmsl.runtime.jit import inline, kernel
from cmsl.structures import sets
from cmsl.structures.graphs import Edge
from cmsl.structures.sets import PAD


@dataclass(frozen=True, eq=False)
class Family:
    """A downward-closed batch of sets in colex order, from the empty set, with their finite values.

    It always contains every singleton. A graph is in the family if all of its cliques are.
    """

    n: int
    members: np.ndarray
    values: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def sizes(self) -> np.ndarray:
        return sets.get_sizes(self.members)

    @cached_property
    def max_size(self) -> int:
        return int(self.sizes.max())

    @cached_property
    def indices_by_size(self) -> list[np.ndarray]:
        """The indices of the sets of each size."""
        return [np.flatnonzero(self.sizes == size).astype(np.int32) for size in range(self.max_size + 1)]

    @cached_property
    def masks(self) -> np.ndarray:
        """Each set as an int64 bit mask, in ascending order. Only for up to 63 variables."""
        return sets.to_masks(self.members)

    @cached_property
    def subset_indices(self) -> np.ndarray:
        """Entry [i, j] is the index of set i minus its member `members[i, j]`, or `PAD` if it has no such member."""
        indices = np.full_like(self.members, PAD)
        _link_subsets(self.members, indices)
        return indices

    def list_parent_choices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return arrays (vertex, lower, upper), where set `upper` is the parent set `lower` plus `vertex`."""
        upper, column = np.nonzero(self.members != PAD)
        return self.members[upper, column], self.subset_indices[upper, column], upper

    def contains_edge(self, edge: Edge) -> np.ndarray:
        """Return the mask of the sets that contain both ends of `edge`."""
        return (self.members == edge[0]).any(axis=1) & (self.members == edge[1]).any(axis=1)

    def is_complete_in(self, edges: Sequence[Edge]) -> np.ndarray:
        """Return the mask of the sets that are complete in the graph with `edges`."""
        adjacent = np.zeros((self.n, self.n), bool)
        adjacent[[max(edge) for edge in edges], [min(edge) for edge in edges]] = True
        mask, pairs = self.sizes != 2, self.members[self.sizes == 2]
        mask[~mask] = adjacent[pairs[:, 0], pairs[:, 1:2].ravel()]
        return self.compute_interior(mask)

    def find_indices(self, batch: np.ndarray) -> np.ndarray:
        """Return the index in the family of each set of `batch`, or -1 if it is absent."""
        return _find_indices(self.members, np.pad(batch, ((0, 0), (0, 1)), constant_values=PAD))

    def compute_interior(self, mask: np.ndarray) -> np.ndarray:
        """Return the mask of the singletons, and of the sets whose subsets, themselves included, are all in `mask`."""
        return _propagate_mask(self.subset_indices, mask | (self.sizes <= 1), False)

    def compute_closure(self, mask: np.ndarray) -> np.ndarray:
        """Return the mask of the singletons, the sets in `mask`, and all their subsets."""
        return _propagate_mask(self.subset_indices, mask | (self.sizes <= 1), True)

    def restrict(self, keep_mask: np.ndarray) -> Family:
        """Return the family of the sets in `keep_mask`, which must be downward closed and contain the singletons."""
        rows = np.flatnonzero(keep_mask)
        return Family(self.n, self.members[rows, : self.sizes[rows].max()].copy(), self.values[rows])

    @classmethod
    def from_table(cls, n: int, max_size: int, table: np.ndarray) -> Family:
        """Return the family of the sets with a finite value in the colex `table`."""
        members, is_feasible = sets.unrank_range(n, max_size, 0, len(table)), np.isfinite(table)
        return cls(n, members if is_feasible.all() else members[is_feasible], table[is_feasible])


@inline
def find_subset(members: np.ndarray, end: int, superset: np.ndarray, omitted: int) -> int:
    """Return the row of `members[:end]` that equals `superset` without its column `omitted`, or -1."""
    low, high, last = 0, end, len(superset) - 2
    while low < high:
        middle, column = (low + high) >> 1, 0
        while column < last and members[middle, column] == superset[column + (column >= omitted)]:
            column += 1
        actual, expected = members[middle, column], superset[column + (column >= omitted)]
        if actual < expected:
            low = middle + 1
        elif actual > expected or (last + 1 < members.shape[1] and members[middle, last + 1] != PAD):
            high = middle
        else:
            return middle
    return -1


@kernel
def _find_indices(members: np.ndarray, padded: np.ndarray) -> np.ndarray:
    indices = np.zeros(len(padded), np.int64)
    for row in range(len(padded)):
        size = 0
        while padded[row, size] != PAD:
            size += 1
        if size:
            fits = size <= members.shape[1]
            indices[row] = find_subset(members, len(members), padded[row, : size + 1], size) if fits else -1
    return indices


@kernel
def _link_subsets(members: np.ndarray, subset_indices: np.ndarray) -> None:
    """Colex order is the preorder of the tree in which a set's parent lacks its last member.

    So a set's subset is a child of its parent's subset, and follows the subset of its previous sibling.
    """
    width, previous_size = members.shape[1], 0
    subtree_ends, last_rows = np.full(len(members), len(members), np.int32), np.zeros(width + 1, np.int64)
    for row in range(1, len(members)):
        size = min(width, previous_size + 1)
        while members[row, size - 1] == PAD:
            size -= 1
        for closed_size in range(size, previous_size + 1):
            subtree_ends[last_rows[closed_size]] = row
        parent, sibling, last_member = last_rows[size - 1], last_rows[size], members[row, size - 1]
        for omitted in range(size - 1):
            index = subset_indices[sibling, omitted] if sibling > parent else subset_indices[parent, omitted] + 1
            while members[index, size - 2] < last_member and subtree_ends[index] < row:
                index = subtree_ends[index]
            subset_indices[row, omitted] = index
        subset_indices[row, size - 1], last_rows[size], previous_size = parent, row, size


@kernel
def _propagate_mask(subset_indices: np.ndarray, mask: np.ndarray, downward: bool) -> np.ndarray:
    for index in range(len(mask)):
        row = len(mask) - 1 - index if downward else index
        for column in range(subset_indices.shape[1]):
            if subset_indices[row, column] == PAD or not mask[row]:
                break
            if downward:
                mask[subset_indices[row, column]] = True
            else:
                mask[row] = mask[subset_indices[row, column]]
    return mask
