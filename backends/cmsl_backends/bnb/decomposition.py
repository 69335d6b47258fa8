"""AND/OR branch and bound, which solves the independent parts of a graph separately (option `decomposition`).

Once a set C is complete, the parts of the graph that it separates do not constrain each other. The search over whole
DAGs visits every combination of their near-optimal subgraphs. Here a *subproblem* is to attach the variables U to a
complete set C, with the best gain G(C, U), and its result serves every graph in which it occurs. Its *moves* are:

- in a *split* subproblem: attach the part of U that has its lowest variable, and the remainder independently;
- in a *part* subproblem: drop a member of C, or add a variable of U with the parents C.

That is the recurrence of backend dp. A subproblem is searched only for gains above a threshold, and a move is pruned
if the upper bounds of its subproblems do not exceed that. With F(X) the best Bayesian network on X alone, and B(X) the
best way to add all other variables after X, the initial upper bound on G(C, U) is the least of

    F(C + U) − F(C)    since the attachment extends the best network on C to one on C + U,
    B(C) − B(C + U)    since it is one way to start adding the other variables after C,
    B(V − U)           since it is one way to add U last.

Every thread searches the whole problem, with its own order of moves, and they share their results. The graph is traced
afterwards in a fixed order, so it does not depend on the threads.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cmsl.methods.bayes.bound import maximise_over_subsets
from cmsl.runtime.jit import inline, kernel
from cmsl.runtime.jit.atomic import is_set, read_counter
from cmsl.runtime.jit.bits import bit_count, find_lowest_bit
from cmsl.search.state import Search
from cmsl.structures.graphs import get_clique_edges, unpack_mask
from cmsl_backends.bnb.hashing import hash_mask
from cmsl_backends.bnb.problem import Problem
from cmsl_backends.bnb.result_table import ResultTable, copy_results, find_slot, store_result

MAX_VARIABLES = 22  # a split subproblem has 2^(|U| − 1) moves; above this, the search over DAGs does as well
_MASK = (1 << MAX_VARIABLES) - 1
_SPLIT, _PART = 0, 1
_NO_MOVE = -1
_INITIAL_SLOT_COUNT = 2**16
_CHUNK_BITS = 12
_RELATIVE_MARGIN = 1e-15  # exceeds the rounding error of a sum of three terms
_MIN_SLOTS_PER_THREAD = 1 << 16  # when the table grows

# `value` is the best gain so far if `is_exact`, and otherwise an upper bound on the gains of the moves so far.
# `pending` is the state of the enumeration of moves, whose order depends on `shuffle`.
_FRAME = np.dtype(
    [(name, np.int64) for name in ("key", "move", "pending", "shuffle", "is_exact")]
    + [("value", np.float64), ("threshold", np.float64)]
)


class _Tables(NamedTuple):
    """s, F and B by bit mask."""

    values: np.ndarray
    network_bounds: np.ndarray
    completion_bounds: np.ndarray


class DecompositionSearch:
    """The results of the subproblems, which all calls of `run` share."""

    def __init__(self, search: Search, problem: Problem) -> None:
        self.search, n = search, problem.n
        search.budget.require(8 * 2**n, "the decomposition of backend bnb")
        network_bounds = _compute_network_bounds(*problem.parent_sets, min(n, _CHUNK_BITS), search.budget.stop_flag)
        self.tables = _Tables(problem.values, network_bounds, problem.completion_bounds)
        self.root_key = _create_root_key(n, int(problem.label.argmin()))  # any variable can come first
        self.table = ResultTable.build(_INITIAL_SLOT_COUNT)

    def run(self, target_value: float) -> None:
        """Report the best graph if its value is above `target_value`, and report the bound that the search proves."""
        search, key = self.search, self.root_key
        frame = self._search_subproblem(key, target_value + search.slack / 4, is_tracing=False)
        if frame["is_exact"]:
            search.offer(get_clique_edges(self._trace_cliques(key, frame["value"])))
        search.bound(frame["value"])

    def _search_subproblem(self, key: int, threshold: float, is_tracing: bool) -> np.void:
        """Return the finished frame of `key`; with `is_tracing`, at its first move that gains over `threshold`."""
        budget, thread_count = self.search.budget, 1 if is_tracing else self.search.budget.threads
        # Each variable is added, dropped and split off at most once.
        stacks, depths = np.zeros((thread_count, 3 * self.search.n), _FRAME), [-1] * thread_count
        pause_flag = np.zeros(1, np.int64)

        def run_thread(thread: int) -> int:
            task, flags = (key, threshold, is_tracing, thread), (pause_flag, budget.stop_flag)
            depth = _search_subproblems(self.tables, self.table, task, stacks[thread], depths[thread], *flags)
            pause_flag[0] = 1
            return depth

        while True:
            while len(self.table.results) <= 2 * max(self.table.claimed_count[0], thread_count):
                self._grow_table()
            pause_flag[0] = 0
            try:
                depths = budget.run_parallel(run_thread, thread_count)
            finally:
                self.search.counters["subproblems"] = int(self.table.claimed_count[0])
            if -1 in depths:
                return stacks[depths.index(-1), 0]

    def _grow_table(self) -> None:
        budget, results = self.search.budget, self.table.results
        budget.require(2 * results.nbytes, "the decomposition of backend bnb")
        self.table = table = ResultTable.build(2 * len(results))
        budget.map_slices(lambda part: copy_results(results[part], table), len(results), _MIN_SLOTS_PER_THREAD)

    def _trace_cliques(self, key: int, gain: float) -> Iterator[list[int]]:
        """Yield the complete sets of a solution of `key` that reaches `gain`, up to a fraction of the slack."""
        tolerance = self.search.slack / (4 * self.search.n**2) + self.search.rounding_error
        move = self._search_subproblem(key, gain - tolerance, is_tracing=True)["move"]
        assert move != _NO_MOVE
        for child, clique, unassigned, child_gain in _list_children(self.tables, self.table.results, key, move):
            yield unpack_mask(clique)
            if unassigned:
                yield from self._trace_cliques(child, child_gain)


@kernel
def _compute_network_bounds(
    starts: np.ndarray, masks: np.ndarray, gains: np.ndarray, chunk_bits: int, stop_flag: np.ndarray
) -> np.ndarray:
    """Return F by bit mask, given the fields of `UndominatedParentSets`."""
    n, size = len(starts) - 1, 1 << chunk_bits
    bounds, best_gains = np.zeros(1 << n), np.empty((n, size))
    for start in range(0, 1 << n, size):
        if is_set(stop_flag):
            break
        for v in range(n):
            for offset in range(size):
                best_gains[v, offset] = 0.0
            for entry in range(starts[v], starts[v + 1]):
                if not masks[entry] & -size & ~start:
                    offset = masks[entry] & (size - 1)
                    best_gains[v, offset] = max(best_gains[v, offset], gains[entry])
            maximise_over_subsets(best_gains[v])
        for mask in range(start, start + size):
            remaining = mask
            while remaining:
                v = find_lowest_bit(remaining)
                remaining &= remaining - 1
                bounds[mask] = max(bounds[mask], bounds[mask ^ 1 << v] + best_gains[v, mask - start])
    return bounds


@inline
def _pack_key(kind: int, clique: int, unassigned: int) -> int:
    return (clique << MAX_VARIABLES | unassigned) << 1 | kind


@kernel
def _create_root_key(n: int, root: int) -> int:
    return _pack_key(_SPLIT, 1 << root, (1 << n) - 1 - (1 << root))


@inline
def _unpack_key(key: int) -> tuple[int, int, int]:
    return key & 1, key >> MAX_VARIABLES + 1, key >> 1 & _MASK


@inline
def _compute_initial_bound(tables: _Tables, key: int) -> float:
    _, clique, unassigned = _unpack_key(key)
    network, completion = tables.network_bounds, tables.completion_bounds
    return min(
        network[clique | unassigned] - network[clique],
        completion[clique] - completion[clique | unassigned],
        completion[(len(completion) - 1) ^ unassigned],
    )


@inline
def _look_up_result(tables: _Tables, results: np.ndarray, key: int) -> tuple[float, bool]:
    """Return the best known upper bound on the gain of a subproblem, and whether it is exact."""
    if not _unpack_key(key)[2]:
        return 0.0, True
    slot, is_found = find_slot(results, key)
    bound, gain = (results[slot]["bound"], results[slot]["gain"]) if is_found else (np.inf, -np.inf)
    if gain > -np.inf:
        return gain, True
    return bound if bound < np.inf else _compute_initial_bound(tables, key), False


@inline
def _apply_move(tables: _Tables, key: int, move: int) -> tuple[float, int, int]:
    """Return the gain of `move`, and its two subproblems, the smaller first. The key 0 is an empty subproblem.

    The move is a bit mask: the remainder of a split, or else the variable to drop or to add.
    """
    kind, clique, unassigned = _unpack_key(key)
    if kind == _SPLIT:
        part, remainder = _pack_key(_PART, clique, unassigned ^ move), _pack_key(_SPLIT, clique, move)
        return (0.0, remainder, part) if 2 * bit_count(move) < bit_count(unassigned) else (0.0, part, remainder)
    if move & clique:
        return 0.0, 0, _pack_key(_PART, clique ^ move, unassigned)
    return tables.values[clique | move] - tables.values[clique], 0, _pack_key(_SPLIT, clique | move, unassigned ^ move)


@inline
def _advance_move(tables: _Tables, frame: np.void) -> None:
    """Set the frame's next move whose initial bound exceeds its threshold, or `_NO_MOVE` after the last."""
    kind, clique, unassigned = _unpack_key(frame["key"])
    pending, shuffle, threshold, value = frame["pending"], frame["shuffle"], frame["threshold"], frame["value"]
    network, others = tables.network_bounds, unassigned & (unassigned - 1)
    clique_terms = 2 * network[clique]
    while True:
        if pending == _NO_MOVE:
            move = _NO_MOVE
            break
        if kind == _SPLIT:
            move, pending = pending ^ shuffle & others, (pending - 1) & others if pending else _NO_MOVE
            # The first of the three bounds prunes nearly all splits.
            bound = network[np.uint64(clique | move)] + network[np.uint64(clique | unassigned ^ move)] - clique_terms
            if bound <= threshold:
                value = max(value, bound)
                continue
        else:
            choices = pending & ~shuffle or pending
            move = choices & -choices
            pending = pending ^ move or _NO_MOVE
        gain, first, second = _apply_move(tables, frame["key"], move)
        bound = gain + _compute_initial_bound(tables, first) + _compute_initial_bound(tables, second)
        if bound > threshold:
            break
        value = max(value, bound)
    frame["move"], frame["pending"], frame["value"] = move, pending, value


@inline
def _start_frame(tables: _Tables, frame: np.void, key: int, threshold: float, thread: int) -> None:
    kind, clique, unassigned = _unpack_key(key)
    frame["key"], frame["threshold"], frame["value"], frame["is_exact"] = key, threshold, -np.inf, False
    frame["pending"] = unassigned & (unassigned - 1) if kind == _SPLIT else clique | unassigned
    # Two consecutive threads start from opposite ends of one order.
    frame["shuffle"] = hash_mask(key * (thread >> 1), _MASK + 1) ^ -(thread & 1)
    _advance_move(tables, frame)


@kernel
def _search_subproblems(
    tables: _Tables,
    table: ResultTable,
    task: tuple,
    stack: np.ndarray,
    depth: int,
    pause_flag: np.ndarray,
    stop_flag: np.ndarray,
) -> int:
    """Continue from the frame at `depth`, or start at -1, until `table` is half full. Return the depth, -1 at the end.

    A finished frame stores its best gain if that exceeds its threshold, and otherwise a bound that does not.
    """
    root_key, root_threshold, is_tracing, thread = task
    if depth < 0:
        depth = 0
        _start_frame(tables, stack[0], root_key, root_threshold, thread)
    while depth >= 0 and 2 * read_counter(table.claimed_count) < len(table.results):
        if is_set(pause_flag) or is_set(stop_flag):
            break
        frame = stack[depth]
        if frame["move"] == _NO_MOVE:
            store_result(table, frame["key"], frame["value"], frame["value"] if frame["is_exact"] else -np.inf)
            depth -= 1
            continue
        gain, first, second = _apply_move(tables, frame["key"], frame["move"])
        first_value, is_first_exact = _look_up_result(tables, table.results, first)
        second_value, is_second_exact = _look_up_result(tables, table.results, second)
        total, threshold = gain + first_value + second_value, frame["threshold"]
        if total > threshold and not (is_first_exact and is_second_exact):
            key, other_value = (second, first_value) if is_first_exact else (first, second_value)
            # Without the margin, rounding could leave `total` above `threshold` after the subproblem has failed.
            margin = _RELATIVE_MARGIN * (abs(threshold) + abs(gain) + abs(other_value))
            depth += 1
            _start_frame(tables, stack[depth], key, threshold - gain - other_value - margin, thread)
            continue
        if total > threshold:
            if is_tracing and depth == 0:
                return -1
            frame["threshold"], frame["is_exact"] = total, True
        frame["value"] = max(frame["value"], total)
        _advance_move(tables, frame)
    return depth


@kernel
def _list_children(tables: _Tables, results: np.ndarray, key: int, move: int) -> list[tuple[int, int, int, float]]:
    """Return the key, C, U and the gain of both subproblems of `move`, whose results must be exact."""
    return [
        (child, _unpack_key(child)[1], _unpack_key(child)[2], _look_up_result(tables, results, child)[0])
        for child in _apply_move(tables, key, move)[1:]
    ]
