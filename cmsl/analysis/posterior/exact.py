"""The sum over all chordal graphs, with each counted once, in O(4^n) time.

Let w = exp(value), and let the weight of a graph on S + U in which S is complete be relative to w(S).

    F(S, U)   all such graphs, with F(S, ∅) = 1
    H(S, U)   those in which U is connected, and every member of S has a neighbour in it
    T(S, U)   those in which U is connected: the sum of H(S′, U) over S′ ⊆ S

The common neighbours of S have one connected piece in each component of type H, and the complete
sets of a connected chordal graph have Euler characteristic 1. Counting those components in both ways gives

    Σ H(S, R) F(S, U − R) = Σ (−1)^(|K| + 1) w(S + K) / w(S) F(S + K, U − K)    over non-empty R, K ⊆ U

which yields H(S, U). Then F(S, U) is the sum of T(S, R) F(S, U − R) over the R that contain U's first member.
The total is Z = F({root}, V − root). A set's ∂ ln Z / ∂ value is its expected count as a clique minus that as
a separator, and the sum of those over the supersets of a pair is the probability of its edge.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from cmsl.analysis.posterior.states import LANES, SCALE, STRIDE, SUM_F, Level, StateLayout, compute_record_offsets
from cmsl.runtime.budget import Budget
from cmsl.runtime.cost_model import COSTS
from cmsl.runtime.jit.simd import aligned_zeros
from cmsl.runtime.progress import ProgressTracker
from cmsl.structures.graphs import Edge

MAX_VARIABLES = 30
_NEGLIGIBLE_BITS = 1000
_MAX_SAFE_VALUE = 1e9  # sums of such exponents and of their rewards stay below 2^53


def count_all_rows(n: int, max_size: int) -> np.ndarray:
    """Return `row_counts[size, has_root]` if every set of at most `max_size` of the `n` variables is feasible."""
    row_counts = np.zeros((n + 1, 2), int)
    for size in range(min(max_size + 1, n)):
        row_counts[size, 0] = math.comb(n - 1, size)
        row_counts[size + 1, 1] = row_counts[size, 0] * (size < max_size)
    return row_counts


def count_feasible_rows(values: np.ndarray) -> np.ndarray:
    """Return `row_counts[size, has_root]` for the sets with finite `values`."""
    return np.bincount(_get_row_types(np.isfinite(values)), minlength=2 * len(values).bit_length()).reshape(-1, 2)


def _get_row_types(is_feasible: np.ndarray) -> np.ndarray:
    masks = np.flatnonzero(is_feasible)
    return 2 * np.bitwise_count(masks) + (2 * masks >= len(is_feasible))


def estimate_time(row_counts: np.ndarray) -> float:
    """Return the approximate seconds of the exact sum on two cores, excluding scoring."""
    rows = [(count, len(row_counts) - 2 - size + has_root) for (size, has_root), count in np.ndenumerate(row_counts)]
    return sum(
        COSTS.posterior_split_time * -(-count // LANES) * LANES * 3.0**free_count
        + COSTS.posterior_state_time * count * 2.0**free_count
        for count, free_count in rows
    )


def prune_negligible_sets(values: np.ndarray, known_value: float) -> np.ndarray:
    """Return `values` with -inf for the sets whose graphs have negligible mass relative to one of `known_value`.

    Sums of exponents are exact only below 2^53, which the BIC penalty of a set with many cells exceeds.
    """
    if np.abs(values[np.isfinite(values)]).max() <= _MAX_SAFE_VALUE:
        return values
    # A graph in which S is complete has a perfect ordering that starts with S, and each other variable then
    # adds at most its largest gain. The extra 1 outweighs rounding, so supersets of a pruned set are pruned.
    n, bounds = len(values).bit_length() - 1, values.copy()
    for v in range(n):
        excluding, including = values.reshape(-1, 2, 1 << v).swapaxes(0, 1)
        is_feasible = np.isfinite(including)
        bounds.reshape(-1, 2, 1 << v)[:, 0] += 1 + (including[is_feasible] - excluding[is_feasible]).max(initial=0)
    cutoff = known_value - (math.comb(n, 2) + _NEGLIGIBLE_BITS) * math.log(2)
    return np.where(bounds >= cutoff, values, -np.inf)


def sum_graphs(
    values: np.ndarray, required: Sequence[Edge], budget: Budget, progress: ProgressTracker
) -> tuple[float, np.ndarray]:
    """Return ln Z and the edge probability matrix of the graphs with the `required` edges, for `values` by bit mask."""
    from cmsl.analysis.posterior.backward import differentiate_level
    from cmsl.analysis.posterior.forward import sum_level

    n, masks = len(values).bit_length() - 1, np.arange(len(values))
    is_feasible = np.isfinite(values)
    log2_weights = np.where(is_feasible, values, 0) / math.log(2)
    exponents = np.rint(log2_weights)
    mantissas = np.where(is_feasible, np.exp2(log2_weights - exponents), 0)
    # Exponents are integers, so a reward that makes the graphs without a required edge negligible loses no precision.
    reward = 4 * n * np.abs(exponents).max() + _NEGLIGIBLE_BITS
    for u, v in required:
        exponents += reward * (masks >> u & masks >> v & 1)
    layout, groups = _build_layout(is_feasible, exponents, mantissas)
    row_counts = count_feasible_rows(values)
    offsets, lengths = zip(*(compute_record_offsets(row_counts, level) for level in range(2 * n + 1)), strict=True)
    records = np.zeros((2, max(lengths)))
    levels = [Level(records[level % 2], np.array(offsets[level])) for level in range(2 * n + 1)]
    sizes, gradient = np.bitwise_count(groups[:, 0]).astype(int), np.zeros(len(values))
    free_counts = n - 1 - sizes + (groups[:, 0] >> (n - 1))

    def run_level(kernel: Callable[..., None], level: int, fraction: float, *extra_arguments: object) -> None:
        progress.report("summing over all graphs", fraction)
        level_groups = groups[(sizes <= level) & (level <= sizes + 2 * free_counts) & ((level - sizes) % 2 == 0)]
        task_counter = np.zeros(1, np.int64)
        arguments = layout, level_groups, level, levels[level], *extra_arguments, task_counter, budget.stop_flag
        budget.run_parallel(lambda _: kernel(*arguments), len(level_groups) // 4)

    for level in range(2 * n):
        run_level(sum_level, level, level / 4 / n, levels[level - 1])
    final_state = groups[groups[:, 0] == 1 << (n - 1)][0, LANES] + STRIDE * (2 ** (n - 1) - 1)
    scale, total = layout.states[final_state + SCALE] - reward * len(required), layout.states[final_state + SUM_F]
    for level in reversed(range(2 * n)):
        run_level(differentiate_level, level, 1 - level / 4 / n, levels[level + 1], gradient)
    for v in range(n):  # sums over supersets
        halves = gradient.reshape(-1, 2, 1 << v)
        halves[:, 0] += halves[:, 1]
    singletons = 1 << np.arange(n)
    return scale * math.log(2) + math.log(total), gradient[singletons[:, None] | singletons].clip(0, 1)


def _build_layout(
    is_feasible: np.ndarray, exponents: np.ndarray, mantissas: np.ndarray
) -> tuple[StateLayout, np.ndarray]:
    """Return the zeroed state table and its groups."""
    n, masks = len(is_feasible).bit_length() - 1, np.flatnonzero(is_feasible)
    row_types, row_indices = _get_row_types(is_feasible), np.full(len(is_feasible), -1)
    groups, end = [], 0
    for row_type in np.unique(row_types).tolist():
        rows, length = masks[row_types == row_type], STRIDE << (n - 1 - row_type // 2 + row_type % 2)
        row_indices[rows] = np.arange(len(rows))
        lanes = np.pad(rows, (0, -len(rows) % LANES), constant_values=-1).reshape(-1, LANES)
        groups.append(np.column_stack([lanes, end + length * np.arange(len(lanes))]))
        end += length * len(lanes)
    sizes = np.bitwise_count(np.arange(2 ** (n - 1)))
    subsets, offsets = np.argsort(sizes, kind="stable"), np.cumsum([0, *np.bincount(sizes)])
    ranks = np.empty(len(sizes), np.int32)
    ranks[subsets] = np.arange(len(sizes)) - offsets[sizes[subsets]]
    binomials = np.array([[math.comb(free_count, size) for size in range(n + 1)] for free_count in range(n)])
    layout = StateLayout(aligned_zeros(end), row_indices, exponents, mantissas, subsets, offsets, ranks, binomials)
    return layout, np.vstack(groups)
