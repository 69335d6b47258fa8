"""The tables that the kernels of the dynamic program read."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cmsl.methods.bayes.screening import BNTables
from cmsl.methods.bayes.simplicial_bound import compute_subgraph_bounds
from cmsl.methods.sparse_dp.mask_index import BLOCK_SIZE, build_index
from cmsl.methods.sparse_dp.pair_losses import compute_pair_losses
from cmsl.runtime.jit import inline, simd
from cmsl.search.state import Search

_ROUNDING_FACTOR = 16


class Tables(NamedTuple):
    """`values`, `completion` and `subgraph_bounds` hold s, B and R for all 2^n sets, by bit mask.

    The undominated parent sets of v start at position `parent_starts[v]` of the other `parent_` fields, by
    descending gain. They are followed by a whole block of empty sets with the gain -inf. `pair_losses` is from
    `compute_pair_losses`, plus a margin for rounding.
    """

    values: np.ndarray
    completion: np.ndarray
    subgraph_bounds: np.ndarray
    parent_starts: np.ndarray
    parent_masks: np.ndarray
    parent_gains: np.ndarray
    parent_index: np.ndarray
    pair_losses: np.ndarray

    @classmethod
    def build(cls, bn_tables: BNTables, search: Search) -> Tables:
        assert bn_tables.values is not None
        values, bound, parents = bn_tables.values.view(), bn_tables.bound, bn_tables.bound.parents
        values.flags.writeable = False  # Numba would compile the kernels again for a writable array
        starts = np.append(0, np.cumsum((np.diff(parents.starts) // BLOCK_SIZE + 2) * BLOCK_SIZE))
        masks, gains = np.zeros(starts[-1], np.int64), np.full(starts[-1], -np.inf)
        for target, (start, stop) in zip(starts, pairwise(parents.starts), strict=False):
            order = start + np.argsort(-parents.gains[start:stop])
            masks[target:][: len(order)], gains[target:][: len(order)] = parents.masks[order], parents.gains[order]
        subgraph_bounds = compute_subgraph_bounds(parents, search.budget, search.progress)
        index = build_index(masks, search.n)
        pair_losses = compute_pair_losses(values, search.budget) + _ROUNDING_FACTOR * search.rounding_error
        return cls(values, bound.completion, subgraph_bounds, starts, masks, gains, index, pair_losses)


@inline
def get_clique_bound(tables: Tables, clique: int) -> float:
    """Return s(C) + B(C), which bounds every graph in which `clique` is complete."""
    return tables.values[np.uint64(clique)] + tables.completion[np.uint64(clique)]


@inline
def prefetch_clique_bound(tables: Tables, clique: int) -> None:
    simd.prefetch(tables.values, clique)
    simd.prefetch(tables.completion, clique)
