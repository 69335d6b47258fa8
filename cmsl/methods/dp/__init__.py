"""The O(4^n) clique-tree dynamic program of Kangas, Koivisto and Niinimäki (2014), in one table.

G(C, U) is the best value for attaching the variables U to a complete set C. G(C, ∅) = 0, and otherwise
it is the best of three moves:

    drop    G(C − c, U)                              for c in C
    add     s(C + v) − s(C) + G(C + v, U − v)        for v in U
    split   G(C, R) + G(C, U − R)                    for R a proper subset of U

Any variable can come first, so the optimum is G({root}, V − root), and the root is never in U. A state
with the root in C reads only one state without it: the same state minus the root. So one sweep fills the table
without the root, and a second overwrites it in place: 3^(n−1) entries. The traceback recomputes the few overwritten
entries that it needs.
"""

import math

import numpy as np

from cmsl.methods.dp.state_block import BLOCK_WIDTHS, LOW_BITS
from cmsl.methods.dp.table import DPTable, estimate_table_memory
from cmsl.methods.dp.traceback import trace_cliques
from cmsl.runtime.budget import Budget
from cmsl.runtime.progress import ProgressTracker
from cmsl.search.state import Search
from cmsl.structures.graphs import Edge, get_clique_edges, unpack_mask

MAX_VARIABLES = 30


def solve(search: Search) -> None:
    """Report the optimum of the candidate family of `search`, and a graph that reaches it."""
    required_bytes = estimate_memory(search)
    search.budget.require(required_bytes, f"backend dp on {search.n} variables")
    search.report_allocation(required_bytes, "The dynamic program")
    program = DynamicProgram(search.dense_values(), _order_variables(search), search.budget, search.progress)
    search.bound(program.optimum)
    search.counters["table_bytes"] = program.table.entries.nbytes
    search.offer(program.trace_edges())


def estimate_memory(search: Search) -> float:
    """Return the bytes that `solve` needs. A clique limit and screening both shrink the table."""
    n, family = max(search.n, LOW_BITS + 1), search.screened_family
    if n > MAX_VARIABLES:
        return math.inf
    if family is None:
        return estimate_table_memory(n, search.objective.max_size) + 24 * 2**n
    # A block also has entries for the infeasible sets that are no larger than its feasible ones.
    order = _order_variables(search)
    low_mask, root = sum(1 << v for v in order[:LOW_BITS]), 1 << order[-1]
    masks = family.masks[family.masks & root == 0]
    high_parts, row_indices = np.unique(masks & ~low_mask, return_inverse=True)
    widths = np.zeros(len(high_parts))
    np.maximum.at(widths, row_indices, np.take(BLOCK_WIDTHS, np.bitwise_count(masks & low_mask)))
    return int(8 * (widths * 2.0 ** (n - 1 - LOW_BITS - np.bitwise_count(high_parts))).sum()) + 24 * 2**n


def _order_variables(search: Search) -> list[int]:
    return build_padded_order(search.objective.pairs.compute_vertex_strengths(np.sum))


class DynamicProgram:
    """Computes `optimum` on construction. `values` is indexed by bit mask; `order` is from `build_padded_order`."""

    def __init__(self, values: np.ndarray, order: list[int], budget: Budget, progress: ProgressTracker) -> None:
        self._order, self.table = order, DPTable(_permute_values(values, order), budget, progress)
        self.table.run_sweep(phase="dynamic program, first sweep")
        self.table.run_sweep(with_root=True, phase="dynamic program, second sweep")
        self.optimum = self.table.get_entry(self.table.root, self.table.root - 1)

    def trace_edges(self) -> list[Edge]:
        """Return the edges of an optimal graph. This overwrites the table, so call it only once."""
        return get_clique_edges([self._order[v] for v in unpack_mask(mask)] for mask in trace_cliques(self.table))


def build_padded_order(strengths: np.ndarray) -> list[int]:
    """Order the variables by ascending `strengths`. The last is the root, which keeps the recomputation small.

    Indices from n up are padding, for instances smaller than one block plus a root.
    """
    return [*range(len(strengths), LOW_BITS + 1), *np.argsort(strengths, kind="stable").tolist()]


def _permute_values(values: np.ndarray, order: list[int]) -> np.ndarray:
    """Return `values` with variable `order[v]` as bit v. Padding variables are feasible only as singletons."""
    n = len(order)
    padded = np.full(2**n, -np.inf)
    padded[: len(values)] = values
    padded[1 << np.arange(n)] = 0
    return padded.reshape([2] * n).transpose([n - 1 - v for v in reversed(order)]).ravel()
