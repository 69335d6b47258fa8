"""The bound with relaxed immoralities (thesis, section 3.4.2), strengthened by the symmetry rules.

Each unassigned variable takes one of the node's choices or pending choices, subject to acyclicity. Only immoralities
that involve an unassigned variable are relaxed, so every true completion is a relaxed one. It suffices to decide
whether one exceeds the cutoff. So the orders of the unassigned variables are searched depth first, under the
Bayesian-network bound, and the first that exceeds the cutoff ends the search. The first descent follows the optimal
network, which is the thesis's test for a moral one.
"""

from typing import NamedTuple

import numpy as np

from cmsl.runtime.jit import inline, subroutine
from cmsl.runtime.jit.atomic import is_set
from cmsl.runtime.jit.bits import find_lowest_bit
from cmsl_backends.bnb.choices import can_remain_pending
from cmsl_backends.bnb.hashing import hash_mask
from cmsl_backends.bnb.path import SearchPath
from cmsl_backends.bnb.problem import Problem

_VARIABLE = np.dtype([("ready_gain", np.float64), ("max_gain", np.float64), ("pending_start", np.int64)])
_FRAME = np.dtype([("ordered", np.int64), ("value", np.float64), ("gain_bound", np.float64), ("branchings", np.int64)])
_MOVE = np.dtype([("gain", np.float64), ("bound", np.float64)])
_VISIT = np.dtype([("ordered", np.int64), ("node_id", np.int64), ("value", np.float64)])
_VISIT_SLOT_COUNT = 2**14


class BoundScratch(NamedTuple):
    """Scratch space for one worker."""

    variables: np.ndarray  # [v]: the best gain over the choices of v, without and with the pending ones
    frames: np.ndarray  # [depth]: the variables ordered so far, their value, and the sum of the others' maximum gains
    moves: np.ndarray  # [depth, v]: the gain and the bound if v comes next
    visits: np.ndarray  # a hash table of the best value with which each set was reached


def create_scratch(n: int) -> BoundScratch:
    """Return the scratch space for `n` variables."""
    frames, moves = np.zeros(n + 1, _FRAME), np.zeros((n + 1, n), _MOVE)
    return BoundScratch(np.zeros(n, _VARIABLE), frames, moves, np.zeros(_VISIT_SLOT_COUNT, _VISIT))


@subroutine
def can_exceed_cutoff(
    problem: Problem,
    path: SearchPath,
    scratch: BoundScratch,
    level: int,
    newest: int,
    conflicts: int,
    cutoff: float,
    node_id: int,
    stop_flag: np.ndarray,
) -> bool:
    """Return False only if no completion of the new node at `level` exceeds `cutoff`. `node_id` must be unique."""
    frames, moves, full_mask = scratch.frames, scratch.moves, (1 << problem.n) - 1
    gain_bound = _compute_max_gains(problem, path, scratch, level, newest, conflicts)
    if path.value[level] + gain_bound <= cutoff:
        return False
    depth, is_new = 0, True
    _write_frame(frames[0], path.assigned[level], path.value[level], gain_bound, 0)
    while depth >= 0:
        frame = frames[depth]
        if is_new:
            if frame["ordered"] == full_mask or frame["branchings"] >= problem.options.tight_depth:
                return True
            if is_set(stop_flag):
                return True
            frame["branchings"] += _list_moves(problem, path, scratch, level, depth, newest, conflicts, cutoff)
        is_new, best_bound, v = False, cutoff, -1
        for other in range(problem.n):
            if moves[depth, other]["bound"] > best_bound:
                best_bound, v = moves[depth, other]["bound"], other
        if v < 0:
            depth -= 1
            continue
        moves[depth, v]["bound"] = -np.inf
        ordered, value = frame["ordered"] | 1 << v, frame["value"] + moves[depth, v]["gain"]
        visit = scratch.visits[hash_mask(ordered, len(scratch.visits))]
        if visit["ordered"] != ordered or visit["node_id"] != node_id or visit["value"] < value:
            visit["ordered"], visit["node_id"], visit["value"] = ordered, node_id, value
            depth, is_new = depth + 1, True
            gain_bound = frame["gain_bound"] - scratch.variables[v]["max_gain"]
            _write_frame(frames[depth], ordered, value, gain_bound, frame["branchings"])
    return False


@inline
def _write_frame(frame: np.void, ordered: int, value: float, gain_bound: float, branchings: int) -> None:
    frame["ordered"], frame["value"] = ordered, value
    frame["gain_bound"], frame["branchings"] = gain_bound, branchings


@inline
def _compute_max_gains(
    problem: Problem, path: SearchPath, scratch: BoundScratch, level: int, newest: int, conflicts: int
) -> float:
    """Fill `scratch.variables`, and return the sum of the maximum gains."""
    assigned, total = path.assigned[level], 0.0
    for v in range(problem.n):
        scratch.variables[v]["ready_gain"] = -np.inf
    for index in range(path.choice_starts[level], path.choice_starts[level + 1]):
        variable = scratch.variables[path.choices[index]["vertex"]]
        variable["ready_gain"] = max(variable["ready_gain"], path.choices[index]["gain"])
    for v in range(problem.n):
        if assigned >> v & 1:
            continue
        variable = scratch.variables[v]
        variable["pending_start"] = path.pending_starts[level - 1, v]
        variable["max_gain"], variable["pending_start"] = _find_best_gain(
            problem, path, variable, level, v, newest, conflicts, -1, -np.inf
        )
        total += variable["max_gain"]
    return total


@inline
def _find_best_gain(
    problem: Problem,
    path: SearchPath,
    variable: np.void,
    level: int,
    v: int,
    newest: int,
    conflicts: int,
    allowed: int,
    min_gain: float,
) -> tuple[float, int]:
    """Return the best gain of `v` from parents within `allowed`, if above `min_gain`, and where the scan stopped.

    This bound prunes most nodes, so it reads the parent node's pending choices and filters them lazily.
    """
    index, end = variable["pending_start"], path.pending_starts[level - 1, v + 1]
    min_gain = max(min_gain, variable["ready_gain"])
    while index < end:
        candidate = np.uint32(path.pending[np.uint64(index)])
        if problem.candidate_gains[candidate] <= min_gain:
            break
        parents = problem.candidate_parents[candidate]
        if not parents & ~allowed and can_remain_pending(
            path, path.assigned[level], newest, conflicts & problem.larger_labels[v], parents
        ):
            return problem.candidate_gains[candidate], index
        index += 1
    return variable["ready_gain"], index


@inline
def _list_moves(
    problem: Problem,
    path: SearchPath,
    scratch: BoundScratch,
    level: int,
    depth: int,
    newest: int,
    conflicts: int,
    cutoff: float,
) -> bool:
    """Fill the moves of the frame at `depth`, and return whether there may be more than one."""
    frame, moves = scratch.frames[depth], scratch.moves
    for v in range(problem.n):
        moves[depth, v]["bound"] = -np.inf
    remaining = ((1 << problem.n) - 1) & ~frame["ordered"]
    while remaining:
        v = find_lowest_bit(remaining)
        remaining &= remaining - 1
        variable = scratch.variables[v]
        network_bound = problem.completion_bounds[frame["ordered"] | 1 << v]
        future_gain = min(network_bound, frame["gain_bound"] - variable["max_gain"])
        min_gain = cutoff - frame["value"] - future_gain
        gain = variable["ready_gain"]
        if depth:
            gain, _ = _find_best_gain(problem, path, variable, level, v, newest, conflicts, frame["ordered"], min_gain)
        moves[depth, v]["gain"], moves[depth, v]["bound"] = gain, frame["value"] + gain + future_gain
        if gain == variable["max_gain"]:
            # v gains nothing by coming later, and the others lose nothing when it comes now.
            for other in range(v):
                moves[depth, other]["bound"] = -np.inf
            return False
    return True
