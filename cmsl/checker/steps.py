"""The proof steps. Each bounds the graphs of a subproblem, or shrinks it."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numba import njit

from cmsl.checker.problem import CATEGORICAL_SCORES, CheckerProblem
from cmsl.checker.subproblem import (
    INFEASIBLE,
    Completions,
    SetFamily,
    Subproblem,
    compute_values,
    extend_sets,
    find_rows,
    generate_family,
    pad_rows,
)
from cmsl.errors import VerificationError


def read_array(arrays: Any, name: object, dimension_count: int) -> np.ndarray:
    """Return the archive member `name`, which must be a real array with `dimension_count` dimensions."""
    array = arrays[name] if isinstance(name, str) and name in arrays else None
    if not (isinstance(array, np.ndarray) and array.dtype.kind in "biuf" and array.ndim == dimension_count):
        raise ValueError(f"{name!r} is not a real array with {dimension_count} dimensions")
    return np.ascontiguousarray(array)


def check_steps(
    problem: CheckerProblem, node: Subproblem, steps: list[dict[str, Any]], arrays: Any, prefix: str
) -> None:
    """Raise a `VerificationError` unless `steps` prove that the subproblem `node` has no counterexample."""
    min_excess = math.inf
    for step_number, step in enumerate(steps, 1):
        kind, step_location, bound = step["kind"], f"{prefix}{step_number}", math.inf
        edge = frozenset(range(problem.n)[end] for end in step.get("edge", ()))
        if node.sets is None and kind in ("lattice", "branch", "graph"):
            node = replace(node, sets=generate_family(problem, node))
        if node.sets is not None and not all(node.sets.contains_edge(pair).any() for pair in node.required):
            return
        if kind == "reward" and edge in node.required:
            # Every graph of the subproblem has the edge, so all gain the same amount.
            amount, weights = int(problem.to_units(step["amount"])), node.weights.copy()
            weights[tuple(edge), tuple(edge)[::-1]] += amount
            sets = node.sets and node.sets._replace(values=node.sets.values + amount * node.sets.contains_edge(edge))
            node = replace(node, weights=weights, claim=node.claim + amount, sets=sets)
            problem.to_units(problem.unit * np.append(weights, sets.values if sets else 0))
        elif kind == "branch" and node.sets is not None and len(edge) == 2:
            without_edge = replace(node, sets=node.sets.restrict_to(~node.sets.contains_edge(edge)))
            check_steps(problem, without_edge, step["without"], arrays, f"{step_location}, without the edge, step ")
            with_edge = replace(node, required=node.required | {edge})
            check_steps(problem, with_edge, step["with"], arrays, f"{step_location}, with the edge, step ")
            return
        elif kind == "graph" and node.sets is not None:
            bound = check_graph_step(problem, node.sets, node.required)
        elif kind == "lattice":
            bound, node = check_lattice_step(problem, node, step, arrays)
        elif kind in ("bayes", "clusters"):
            check_step = check_bn_step if kind == "bayes" else partial(check_cluster_step, step=step, arrays=arrays)
            bound, completions = check_step(problem, node)
            if step["screen"] and bound > node.claim:
                node = replace(node, sets=generate_family(problem, node, completions))
        else:
            raise VerificationError(f"{step_location} of the certificate is not a valid {kind!r} step")
        if bound <= node.claim:
            return
        min_excess = min(min_excess, (bound - node.claim) * problem.unit)
    if node.sets is None or all(node.sets.contains_edge(pair).any() for pair in node.required):
        last = f"{prefix}{len(steps)} ({steps[-1]['kind'] if steps else 'there is none'})"
        raise VerificationError(f"the certificate fails at {last}: its bound is {min_excess:.6g} above the claim")


def check_graph_step(problem: CheckerProblem, sets: SetFamily, required: set[frozenset[int]]) -> float:
    """Return the value of the graph of `required` edges, by removing simplicial vertices; inf if others remain."""
    values = {frozenset(row) - {-1}: int(value) for row, value in zip(sets.members.tolist(), sets.values, strict=True)}
    if {members for members in values if len(members) == 2} != required:
        return math.inf
    remaining, total = set(range(problem.n)), 0
    while remaining:
        choices = ((v, frozenset(u for u in remaining if frozenset((u, v)) in required)) for v in remaining)
        v, parents = next(((v, parents) for v, parents in choices if parents | {v} in values), (-1, frozenset[int]()))
        if v < 0:
            return -math.inf
        remaining, total = remaining - {v}, total + values[parents | {v}] - values[parents]
    return total


def check_bn_step(problem: CheckerProblem, node: Subproblem) -> tuple[int, Completions]:
    """Return the bound and completions: each variable in turn gains at most what its best earlier parents give."""
    n, level = problem.n, np.zeros((1, 0), np.int16)
    table = np.full(2**n, INFEASIBLE)
    table[0] = 0
    while len(level := extend_sets(level, n)):
        values = compute_values(problem, node, level) * (level.shape[1] > 1)
        table[(1 << level.astype(int)).sum(axis=1)], level = values, level[values > INFEASIBLE]
    gains = np.empty((n, 2 ** (n - 1)), np.int64)  # by the parents' mask, without the variable's bit
    for v, best in enumerate(gains):
        without_v, with_v = table.reshape(-1, 2, 2**v).swapaxes(0, 1)
        best[:] = np.where((without_v > INFEASIBLE) & (with_v > INFEASIBLE), with_v - without_v, INFEASIBLE).ravel()
        for bit in range(n - 1):
            halves = best.reshape(-1, 2, 2**bit)
            np.maximum(halves[:, 0], halves[:, 1], out=halves[:, 1])
    completion = _compute_completions(gains, table)
    return int(completion[0]), lambda sets: completion[(1 << sets.astype(int)).sum(axis=1)]


@njit
def _compute_completions(gains: np.ndarray, completion: np.ndarray) -> np.ndarray:
    for mask in range(len(completion) - 1, -1, -1):
        completion[mask] = 0
        for v in range(len(gains)):
            if not mask >> v & 1:
                others = mask & (1 << v) - 1 | mask >> v + 1 << v
                completion[mask] = max(completion[mask], gains[v, others] + completion[mask | 1 << v])
    return completion


def check_cluster_step(
    problem: CheckerProblem, node: Subproblem, step: dict[str, Any], arrays: Any
) -> tuple[int, Completions]:
    """Return the bound and completions. Each cluster's first member has no parent in it, so gains its multiplier."""
    membership = read_array(arrays, step["clusters"], 2).astype(bool)
    multipliers, best = (problem.to_units(read_array(arrays, step[key], 1)) for key in ("prices", "best"))
    has_shape = membership.shape == (*multipliers.shape, *best.shape) == (len(multipliers), problem.n)
    is_valid = has_shape and membership.any(axis=1).all() and (multipliers >= 0).all()
    if not (is_valid and problem.score.name in CATEGORICAL_SCORES):
        raise ValueError("its 'clusters' or 'prices' are not valid")
    problem.to_units(problem.unit * multipliers.sum(dtype=float))
    for v in range(problem.n):
        best[v] = _maximize_gain(problem, node, v, best[v], membership[membership[:, v]], multipliers[membership[:, v]])
    bound = sum(best.tolist()) - int(multipliers.sum())
    # After a set, the other variables are charged only for the clusters that are disjoint from it.
    return bound, lambda sets: bound - best[sets].sum(axis=1) + _sum_multipliers(membership, multipliers, sets)


def _sum_multipliers(membership: np.ndarray, multipliers: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """Return, for each of `sets`, the sum of `multipliers` over the clusters that it intersects."""
    totals = np.zeros(len(sets), int)
    for cluster, multiplier in zip(membership, multipliers, strict=True):
        totals += multiplier * cluster[sets].any(axis=1)
    return totals


def _maximize_gain(
    problem: CheckerProblem, node: Subproblem, v: int, best: int, membership: np.ndarray, multipliers: np.ndarray
) -> int:
    """Raise `best` to at least the gain of `v` from every parent set, plus the multipliers of disjoint clusters."""
    others, arity = np.delete(np.arange(problem.n), v), problem.arities[v]
    others = others[~node.forbidden[v, others]]
    max_fit = problem.saturated_fit - problem.score_sets(np.delete(np.arange(problem.n), v)[None])[1, 0]
    level, best = np.zeros((1, 0), np.int16), max(best, multipliers.sum())  # the empty set gains every multiplier
    while level.shape[1] + 1 < problem.clique_limit and len(level := extend_sets(level, len(others))):
        # The bonus only decreases as parents are added, so a bound on the gain that decreases covers all supersets.
        parents = others[level]
        bonus = multipliers.sum() - _sum_multipliers(membership, multipliers, parents)
        cutoff = (best - 3 - bonus - node.weights[v].clip(0).sum()) * problem.unit + problem.singles[v] - 1e-6
        # No parents fit better than all do, and the penalty grows with their cells (de Campos and Ji, 2011).
        cell_counts = problem.arities[parents].prod(axis=1, dtype=float)
        is_viable = max_fit - problem.penalty * cell_counts * (arity - 1) > cutoff
        level, parents, bonus, cutoff = level[is_viable], parents[is_viable], bonus[is_viable], cutoff[is_viable]
        family = np.column_stack([np.full(len(parents), v), parents])
        (family_scores, _, occupied), parent_scores = problem.score_sets(family), problem.score_sets(parents)[0]
        problem.record_arithmetic_error(np.maximum(np.abs(family_scores), np.abs(parent_scores)), family)
        # Rounding the two sets separately adds at most one unit. A loss may be clipped, since v can gain 0.
        min_gain = -problem.max_magnitude * problem.unit / 2
        gains = problem.to_units((family_scores - parent_scores - problem.singles[v]).clip(min_gain)) + 2
        best = int((gains + node.weights[v, parents].sum(axis=1) + bonus).max(initial=best))
        # Under BDeu each cell with a whole sample costs at least ln(arity), and cells only split (Suzuki, 2017).
        level = level[-occupied * math.log(arity) > cutoff] if problem.ess and problem.draw_count == 1 else level
    return best


def check_lattice_step(
    problem: CheckerProblem, node: Subproblem, step: dict[str, Any], arrays: Any
) -> tuple[int, Subproblem]:
    """Return the bound and the screened subproblem. Each set's value is split into a dual value for each root.

    Under a root's dual values a graph is summed along an ordering from that root, where each variable gains at most
    its `best`. A complete set is reached by a walk from the root that takes some of the graph's arcs and drops
    members in between, so the graph is below the bound by at least that walk's reduced costs.
    """
    sets, roots = node.sets, read_array(arrays, step["roots"], 1).astype(np.int64)
    listed_sets = read_array(arrays, step["sets"], 2).astype(np.int64)
    given_duals, best = (problem.to_units(read_array(arrays, step[key], 2)) for key in ("shares", "best"))
    assert sets is not None
    is_valid = given_duals.shape == (len(listed_sets), len(roots)) and best.shape == (problem.n, len(roots))
    if not (is_valid and 0 < len(roots) <= problem.n + 8 and 0 <= roots.min() <= roots.max() < problem.n):
        raise ValueError("its 'roots', 'shares' or 'best' have the wrong shape")
    width = max(listed_sets.shape[1], sets.members.shape[1])
    members, listed_sets = pad_rows(sets.members, width, -1), pad_rows(listed_sets, width, -1)
    slots = find_rows(listed_sets, members) if len(listed_sets) else np.full(len(members), -1)
    even_from = min(max(int(step["even_from"]), 0), problem.n + 1)
    duals = _assign_duals(*sets, slots, given_duals, roots, best, even_from, problem.max_magnitude)
    bound = sum(best.ravel().tolist())
    if not step["screen"] or bound <= node.claim:
        return bound, node
    gap = bound - node.claim
    distances = _compute_distances(sets.members, sets.subsets, duals, roots, best, min(gap, problem.max_magnitude))
    return bound, replace(node, sets=sets.restrict_to(distances.sum(axis=1) < min(gap, 2**62)))


@njit
def _assign_duals(
    members: np.ndarray,
    subsets: np.ndarray,
    values: np.ndarray,
    slots: np.ndarray,
    given_duals: np.ndarray,
    roots: np.ndarray,
    best: np.ndarray,
    even_from: int,
    max_magnitude: int,
) -> np.ndarray:
    """Return dual values that sum to each set's value, and raise `best` to cover every arc.

    A set A that the step does not list gets its dual values y after its subsets, from the step's own `best`:
    1. `max_duals[r]` is the least y[A − v, r] + best[v, r] over its members v, without the root unless it is alone.
    2. `headroom[r]` is how far that exceeds the largest y[A − v, r] + y[{v}, r], or 0.
    3. If A has fewer than `even_from` members, the surplus of Σ `max_duals` over its value is subtracted in proportion
       to `headroom`, and by no more than that.
    For every set, the remaining difference from its value is then spread evenly over the roots.
    """
    duals, limits, root_count = np.zeros((len(members), len(roots)), np.int64), best.copy(), len(roots)
    max_duals, headroom = np.zeros(root_count, np.int64), np.zeros(root_count, np.int64)
    for row in range(1, len(members)):
        size, row_duals = np.count_nonzero(members[row] >= 0), duals[row]
        # Any choice is valid. This one starts from the largest dual values that raise no limit.
        for r in range(root_count):
            max_duals[r], additive = 4 * max_magnitude, -4 * max_magnitude
            for column in range(size):
                v, subset_dual = members[row, column], duals[subsets[row, column], r]
                additive = max(additive, subset_dual + duals[1 + v, r])
                if size == 1 or v != roots[r]:
                    max_duals[r] = min(max_duals[r], subset_dual + limits[v, r])
            headroom[r] = max(0, max_duals[r] - additive)
        surplus = max_duals.sum() - values[row]
        fraction = min(1.0, surplus / max(1, headroom.sum())) if surplus > 0 and size < even_from else 0.0
        for r in range(root_count):
            row_duals[r] = given_duals[slots[row], r] if slots[row] >= 0 else max_duals[r] - int(fraction * headroom[r])
        # Soundness rests on the code below: the sum is made exact, and every arc is covered.
        quotient, remainder = divmod(values[row] - row_duals.sum(), root_count)
        for r in range(root_count):
            row_duals[r] += quotient + (r < remainder)
            if abs(row_duals[r]) > 2 * max_magnitude:
                raise OverflowError("a dual value in 'shares' is too large")
            for column in range(size):
                v = members[row, column]
                if size == 1 or v != roots[r]:
                    best[v, r] = max(best[v, r], row_duals[r] - duals[subsets[row, column], r])
    return duals


@njit
def _compute_distances(
    members: np.ndarray, subsets: np.ndarray, duals: np.ndarray, roots: np.ndarray, best: np.ndarray, cap: int
) -> np.ndarray:
    """Return the cheapest walk, or `cap`, for each set and root, by Bellman-Ford. A walk never adds its root."""
    distances, due_sweeps = np.full(duals.shape, cap), np.ones(len(members), np.int64)
    for r in range(len(roots)):
        distances[1 + roots[r], r] = 0
    sweep = 1
    while due_sweeps.max() >= sweep:  # the last sweep that must relax a set's outgoing arcs again
        for signed_row in range(1 - len(members), len(members)):
            row = abs(signed_row)
            for column in range(members.shape[1]):
                v, subset = members[row, column], subsets[row, column]
                source, target = (row, subset) if signed_row < 0 else (subset, row)
                if v >= 0 and due_sweeps[source] >= sweep:
                    for r in range(len(roots)):
                        cost = cap if v == roots[r] else best[v, r] - (duals[row, r] - duals[subset, r])
                        distance = distances[source, r] + (0 if signed_row < 0 else cost)
                        if distance < distances[target, r]:
                            distances[target, r], due_sweeps[target] = distance, sweep + 1
        sweep += 1
    return distances
