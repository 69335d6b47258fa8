"""Apply a parent set choice, and list the choices of the resulting node (thesis, sections 3.2 and 3.3).

A node inherits its parent's choices, and adds those that contain the newest variable. No rule below accepts a choice
that it rejected higher up the path, so no choice is generated twice.

Ordered depths: every DAG can be built in (depth, label) order, so no other order is needed.

Preferred order: if w is an ancestor of v and parents(w) ⊆ parents(v), the same graph has an orientation in which v
takes the position of w. The smaller label goes first; Theorem 1 shows that one orientation remains.

Superset pruning: if a complete superset gains as much as a parent set, substituting it keeps all later parent sets
complete, does not lower the value and adds edges. So the optimum with the most edges is never pruned, whether or not
the symmetry rules allow the superset.

Bayesian-network bound: a choice that is applied later could be applied now, for the same graph. So a choice whose
bound is at most the cutoff now is pruned in the whole subtree.
"""

import numpy as np

from cmsl.methods.bayes.bound import maximise_over_subsets
from cmsl.runtime.jit import inline, simd, subroutine
from cmsl.runtime.jit.bits import bit_count, find_lowest_bit
from cmsl_backends.bnb.path import SearchPath
from cmsl_backends.bnb.problem import Problem


@inline
def apply_choice(path: SearchPath, level: int, choice: np.void) -> None:
    """Create the node at `level` by applying `choice` to the node at `level - 1`."""
    newest, parents = choice["vertex"], choice["parents"]
    path.assigned[level] = path.assigned[level - 1] | 1 << newest
    path.value[level] = path.value[level - 1] + choice["gain"]
    path.parents[newest] = parents
    ancestors = 1 << newest
    while parents:
        ancestors |= path.ancestors[find_lowest_bit(parents)]
        parents &= parents - 1
    path.ancestors[newest] = ancestors


@inline
def find_conflicts(problem: Problem, path: SearchPath, newest: int) -> int:
    """Return the mask of the variables against which a child of `newest` could violate the preferred order."""
    conflicts, remaining = 0, path.ancestors[newest] if problem.options.preferred_order else 0
    while remaining:
        if not path.parents[find_lowest_bit(remaining)] & ~path.parents[newest]:
            conflicts |= remaining & -remaining
        remaining &= remaining - 1
    return conflicts


@inline
def violates_order(path: SearchPath, conflicts: int, parents: int) -> bool:
    """Return whether `parents` contains all parents of a variable in `conflicts`, which have larger labels."""
    while conflicts and path.parents[find_lowest_bit(conflicts)] & ~parents:
        conflicts &= conflicts - 1
    return conflicts != 0


@subroutine
def list_choices(
    problem: Problem, path: SearchPath, level: int, applied: np.void, conflicts: int, cutoff: float
) -> None:
    """Fill `path.choices`, grouped by variable, and `path.coparents` for the node that `applied` created."""
    options, choices, assigned, newest = problem.options, path.choices, path.assigned[level], applied["vertex"]
    inherited, inherited_end = path.choice_starts[level - 1], path.choice_starts[level]
    end = inherited_end
    for v in range(problem.n):
        if assigned >> v & 1:
            while inherited < inherited_end and choices[inherited]["vertex"] == v:
                inherited += 1
            continue
        start, base_bound = end, path.value[level] + problem.completion_bounds[assigned | 1 << v]
        min_depth = applied["depth"] + (problem.label[v] < problem.label[newest])
        while inherited < inherited_end and choices[inherited]["vertex"] == v:
            choice = choices[inherited]
            inherited += 1
            bound = base_bound + choice["gain"]
            if bound > cutoff and (choice["depth"] >= min_depth or not options.ordered_depths):
                _write_choice(choices[end], v, choice["parents"], choice["depth"], choice["gain"], bound)
                end += 1

        pair = 1 << newest | 1 << v
        if problem.values[pair] == -np.inf:
            continue
        eligible = subset = _filter_feasible_members(problem, path.parents[newest], pair)
        for omitted in range(1 << bit_count(eligible)):
            parents = subset | 1 << newest
            gain = problem.values[np.uint64(parents | 1 << v)] - problem.values[np.uint64(parents)]
            path.superset_gains[omitted] = gain = simd.maximum(-np.inf, gain)  # NaN if both sets are infeasible
            if base_bound + gain > cutoff and not violates_order(path, conflicts & problem.larger_labels[v], parents):
                _write_choice(choices[end], v, parents, applied["depth"] + 1, gain, base_bound + gain)
                end += 1
            subset = (subset - 1) & eligible
        if options.superset_pruning and end > start:
            end = _prune_by_supersets(path, start, end, newest, eligible)
    path.choice_starts[level + 1] = end
    _update_coparents(path, level)


@inline
def _prune_by_supersets(path: SearchPath, start: int, end: int, newest: int, eligible: int) -> int:
    """Remove the choices in `start:end`, all of one variable, that a new parent set dominates. Return the new end.

    A new set is `newest` plus a subset of `eligible`. `path.superset_gains` has its gain, by the omitted subset.
    """
    maximise_over_subsets(path.superset_gains[: 1 << bit_count(eligible)])
    new_end = start
    for index in range(start, end):
        choice, best_gain = path.choices[index], -np.inf
        if not choice["parents"] & ~(eligible | 1 << newest):
            omitted = remaining = _rank_subset(eligible, eligible & ~choice["parents"])
            if not choice["parents"] >> newest & 1:
                best_gain, remaining = path.superset_gains[omitted], 0
            while remaining:
                best_gain = max(best_gain, path.superset_gains[omitted ^ remaining & -remaining])
                remaining &= remaining - 1
        if choice["gain"] > best_gain:
            path.choices[new_end] = choice
            new_end += 1
    return new_end


@inline
def _write_choice(choice: np.void, v: int, parents: int, depth: int, gain: float, bound: float) -> None:
    choice["vertex"], choice["parents"], choice["depth"] = v, parents, depth
    choice["gain"], choice["bound"] = gain, bound


@inline
def _filter_feasible_members(problem: Problem, members: int, pair: int) -> int:
    """Return the subset of `members` whose union with `pair`, one member at a time, is feasible."""
    remaining = members
    while remaining:
        if problem.values[pair | remaining & -remaining] == -np.inf:
            members ^= remaining & -remaining
        remaining &= remaining - 1
    return members


@inline
def _rank_subset(superset: int, subset: int) -> int:
    """Return the index of `subset` among all subsets of `superset`, in ascending order."""
    index = 0
    while subset:
        index |= 1 << bit_count(superset & ((subset & -subset) - 1))
        subset &= subset - 1
    return index


@inline
def _update_coparents(path: SearchPath, level: int) -> None:
    for v in range(len(path.coparents)):
        path.coparents[v] = 0
    for index in range(path.choice_starts[level], path.choice_starts[level + 1]):
        parents = remaining = path.choices[index]["parents"]
        while remaining:
            path.coparents[find_lowest_bit(remaining)] |= parents
            remaining &= remaining - 1


@inline
def can_remain_pending(path: SearchPath, assigned: int, newest: int, conflicts: int, parents: int) -> bool:
    """Return whether a choice of `parents` that was pending before `newest` was assigned can still become applicable.

    Its first unassigned parent is adjacent to all of its assigned parents, and so must have them as parents. Repeating
    this argument ends at a choice of this node, so the assigned parents lie within such a choice.
    """
    fixed_parents = remaining = parents & assigned
    while remaining and not fixed_parents & ~path.coparents[find_lowest_bit(remaining)]:
        remaining &= remaining - 1
    if remaining or fixed_parents == parents:
        return False
    return not (parents >> newest & 1 and violates_order(path, conflicts, parents))


@subroutine
def list_pending_choices(
    problem: Problem, path: SearchPath, level: int, newest: int, conflicts: int, cutoff: float
) -> None:
    """Fill `path.pending` for the new node at `level`.

    The other variables gain no more than if v were assigned, so the bound on a choice holds for pending choices too.
    """
    assigned, end = path.assigned[level], path.pending_starts[level - 1, problem.n]
    for v in range(problem.n):
        path.pending_starts[level, v] = end
        if not assigned >> v & 1:
            vertex_conflicts = conflicts & problem.larger_labels[v]
            min_gain = cutoff - path.value[level] - problem.completion_bounds[assigned | 1 << v]
            for index in range(path.pending_starts[level - 1, v], path.pending_starts[level - 1, v + 1]):
                candidate = path.pending[index]
                if problem.candidate_gains[candidate] <= min_gain:
                    break
                path.pending[end] = candidate
                parents = problem.candidate_parents[candidate]
                end += can_remain_pending(path, assigned, newest, vertex_conflicts, parents)
    path.pending_starts[level, problem.n] = end
