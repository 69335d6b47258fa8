"""All clutter inequalities at once, as flows, for families on which cutting planes are too slow.

Give each set a potential for each target variable, 0 at the empty set and non-decreasing under inclusion. A graph has a
path from the empty set to the target that applies its choices and removes members, and only the choices increase the
potential. So their increases sum to at least the target's potential. Define a choice's reduced cost as its cost minus
its increases. A graph then costs at least the targets' potentials plus its reduced costs, for any potentials.

Good potentials are the dual of the flow problem in `_cuts`, which is solved by reflected Halpern PDHG (Lu and Yang,
2024). No code is shared with the lattice LP, whose roots split the scores and not the costs.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cmsl.runtime.jit import kernel, simd
from cmsl.runtime.jit.atomic import is_set
from cmsl.search.state import Search
from cmsl_backends._choice_costs import ChoiceCosts

LANES = 8
_BATCH_SIZE = 50  # iterations between restart tests
_EPOCH_FRACTION = 0.2  # restart when the epoch is this fraction of all iterations
_RESTART_DECAY = 0.2  # or when the residual has fallen by this factor
_STEP_SCALE = 0.25
_INITIAL_WEIGHT = 40  # the primal weight, as a multiple of the cutoff per vertex
_MAX_WEIGHT_RATIO = 1.5
_MAX_WEIGHT_CHANGE = 4
_STALL_LIMIT = 3000  # iterations
_PROGRESS_RATIO = 0.9  # the gap must shrink by this factor to count as progress
_SHRINK_THRESHOLD = 0.9  # rebuild the network when a smaller fraction of the choices remains


class _Point(NamedTuple):
    """A PDHG iterate. `flows[arc, target]` is at most `capacities[arc]`, and negative where it removes a member."""

    capacities: np.ndarray
    flows: np.ndarray
    potentials: np.ndarray
    multipliers: np.ndarray


class _Network(NamedTuple):
    """One arc for each choice of the family. A pruned choice has an infinite cost."""

    vertex: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    costs: np.ndarray
    targets: np.ndarray
    set_rates: np.ndarray
    vertex_rates: np.ndarray


def screen_by_flows(search: Search, choices: ChoiceCosts, target_count: int) -> ChoiceCosts:
    """Tighten the bound of `search` and prune `choices`, until `target_count` remain or the gap stalls."""
    budget, network, stop_flag = search.budget, _build_network(choices), search.budget.stop_flag
    arc_count, set_count, lane_count = len(network.costs), len(choices.family), len(network.targets)
    budget.require(24 * lane_count * (arc_count + 2 * set_count), "the flows of the clutter inequalities")
    flow_shape, potential_shape = (arc_count, lane_count), (set_count, lane_count)
    point = _Point(np.zeros(arc_count), np.zeros(flow_shape), np.zeros(potential_shape), np.zeros(search.n))
    weight = _INITIAL_WEIGHT * choices.get_cutoff(search) / search.n
    max_weight, min_gap = _MAX_WEIGHT_RATIO * weight, math.inf
    iteration = last_progress = 0
    while len(choices) > target_count and not search.is_proven and iteration < 2 * last_progress + _STALL_LIMIT:
        search.progress.report(f"flows on {len(choices):,} parent sets")
        anchor = _Point(*(array.copy() for array in point))
        initial_residual, residual = _run_iterations(network, point, anchor, weight, 0, _BATCH_SIZE, 1.0, stop_flag)
        previous, epoch_length, iteration = initial_residual, _BATCH_SIZE, iteration + _BATCH_SIZE
        while _RESTART_DECAY * initial_residual < residual <= previous and epoch_length < _EPOCH_FRACTION * iteration:
            budget.check()
            previous = residual
            _, residual = _run_iterations(network, point, anchor, weight, epoch_length, _BATCH_SIZE, 1.0, stop_flag)
            epoch_length, iteration = epoch_length + _BATCH_SIZE, iteration + _BATCH_SIZE
        budget.check()
        _run_iterations(network, point, point, weight, 0, 1, 0.0, stop_flag)
        primal_distance = max(float(np.linalg.norm(point.flows - anchor.flows)), 1e-9)
        dual_distance = float(np.linalg.norm(point.potentials - anchor.potentials))
        ratio = dual_distance / primal_distance / math.sqrt(2 * network.set_rates.mean()) / weight
        weight = min(max_weight, weight * float(np.clip(ratio, 1 / _MAX_WEIGHT_CHANGE, _MAX_WEIGHT_CHANGE)) ** 0.5)
        min_costs = _compute_min_costs(choices, network, point.potentials)
        choices.report_bound(search, int(min_costs.min()))
        if 0 < (gap := choices.get_cutoff(search) - int(min_costs.min())) < _PROGRESS_RATIO * min_gap:
            min_gap, last_progress = gap, iteration
        search.counters["flow_iterations"] = iteration
        if (keep_mask := min_costs <= choices.get_cutoff(search)).mean() < _SHRINK_THRESHOLD and keep_mask.any():
            choices, point = _shrink_problem(choices.select(keep_mask), network, point)
            network = _build_network(choices)
    return choices


def _build_network(choices: ChoiceCosts) -> _Network:
    family, n = choices.family, choices.family.n
    vertex, lower, upper = (array.astype(np.int64) for array in family.list_parent_choices())
    costs = np.full(len(vertex), np.inf)
    # Arcs are sorted by ascending upper set, and then by descending vertex.
    costs[np.searchsorted(upper * n - vertex, choices.upper * n - choices.vertex)] = choices.cost
    targets = family.indices_by_size[1][np.resize(choices.order[1:], -(-(n - 1) // LANES) * LANES)].astype(np.int64)
    set_rates = 1 / np.bincount(np.concatenate([lower, upper]))
    set_rates[0] = 0
    choice_counts = np.bincount(choices.vertex, minlength=n).clip(1)
    return _Network(vertex, lower, upper, costs, targets, set_rates, 1 / (_STEP_SCALE * choice_counts))


def _shrink_problem(choices: ChoiceCosts, network: _Network, point: _Point) -> tuple[ChoiceCosts, _Point]:
    """Restrict `choices` and `point` to the upper sets of `choices` and their subsets."""
    set_mask = choices.family.compute_closure(np.bincount(choices.upper, minlength=len(choices.family)) > 0)
    new_index, arc_mask, family = np.cumsum(set_mask) - 1, set_mask[network.upper], choices.family.restrict(set_mask)
    choices = replace(choices, family=family, lower=new_index[choices.lower], upper=new_index[choices.upper])
    return choices, _Point(
        point.capacities[arc_mask], point.flows[arc_mask], point.potentials[set_mask], point.multipliers
    )


def _compute_min_costs(choices: ChoiceCosts, network: _Network, potentials: np.ndarray) -> np.ndarray:
    """Make `potentials` valid, and return for each choice a lower bound on the cost of a graph that takes it."""
    family = choices.family
    target_potentials = potentials[network.targets, np.arange(len(network.targets))].clip(0)
    potentials = np.nan_to_num(potentials).clip(0, target_potentials)
    potentials[0] = 0
    for size, level in enumerate(family.indices_by_size[2:], 2):
        potentials[level] = np.maximum(potentials[level], potentials[family.subset_indices[level, :size]].max(axis=1))
    totals = potentials.sum(axis=1)
    reduced_costs = choices.cost - (totals[choices.upper] - totals[choices.lower])
    # The graph also has a path to the choice's parent set, which takes choices of other vertices.
    _, excess_costs = choices.normalize_costs(reduced_costs)
    distances = np.append(0.0, np.full(len(family) - 1, np.inf))
    _find_shortest_paths(choices.lower, choices.upper, excess_costs, network.lower, network.upper, distances)
    rounding_count = 2 * (2 * len(target_potentials) + 3)
    return choices.compute_min_costs(reduced_costs, target_potentials, rounding_count, distances[choices.lower])


@kernel
def _find_shortest_paths(
    lower: np.ndarray,
    upper: np.ndarray,
    costs: np.ndarray,
    subsets: np.ndarray,
    supersets: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Run Bellman-Ford on arcs `lower` → `upper` at `costs`, and arcs `supersets` → `subsets` at no cost."""
    changed = True
    while changed:
        changed = False
        for choice in range(len(costs)):
            distances[upper[choice]] = min(distances[upper[choice]], distances[lower[choice]] + costs[choice])
        for arc in range(len(supersets) - 1, -1, -1):
            changed |= distances[supersets[arc]] < distances[subsets[arc]]
            distances[subsets[arc]] = min(distances[subsets[arc]], distances[supersets[arc]])


@kernel
def _run_iterations(
    network: _Network,
    point: _Point,
    anchor: _Point,
    weight: float,
    start: int,
    count: int,
    reflection: float,
    stop_flag: np.ndarray,
) -> tuple[float, float]:
    """Run `count` iterations on `point`, numbered from `start`, and return the first and the last residual."""
    (capacities, flows, potentials, multipliers), lane_count = point, len(network.targets)
    inflow, vertex_totals, trial_flows = np.zeros(potentials.shape), np.zeros(len(multipliers)), np.zeros(lane_count)
    zero, one, flow_rate = simd.splat(0.0, LANES), simd.splat(1.0, LANES), simd.splat(0.5 / weight, LANES)
    first_residual = residual = 0.0
    for iteration in range(start, start + count):
        if is_set(stop_flag):
            break
        halpern_weight = reflection / (iteration + 2)
        point_factor = simd.splat(1 - halpern_weight, LANES)
        anchor_factor = simd.splat(halpern_weight, LANES)
        reflection_factor = simd.splat(reflection, LANES)
        squared_change = zero
        for arc in range(len(capacities)):
            lower, upper, v = network.lower[arc] * lane_count, network.upper[arc] * lane_count, network.vertex[arc]
            excess = zero
            for lane in range(0, lane_count, LANES):
                increase = simd.load(potentials, upper + lane, LANES) - simd.load(potentials, lower + lane, LANES)
                flow = simd.load(flows, arc * lane_count + lane, LANES) + flow_rate * increase
                simd.store(trial_flows, lane, flow)
                excess = excess + simd.maximum(zero, flow)
            # Project onto flows <= capacity, by Newton's method from below.
            trial, capacity = capacities[arc] - _STEP_SCALE / weight * (network.costs[arc] - multipliers[v]), 0.0
            descent = trial + 2 * _STEP_SCALE * simd.reduce_add(excess)
            while descent > 1e-12:
                limit, active = simd.splat(capacity, LANES), zero
                for lane in range(0, lane_count, LANES):
                    active = active + simd.where_greater(simd.load(trial_flows, lane, LANES), limit, one, zero)
                capacity += descent / (1 + 2 * _STEP_SCALE * simd.reduce_add(active))
                limit, excess = simd.splat(capacity, LANES), zero
                for lane in range(0, lane_count, LANES):
                    excess = excess + simd.maximum(zero, simd.load(trial_flows, lane, LANES) - limit)
                descent = (trial - capacity + 2 * _STEP_SCALE * simd.reduce_add(excess)) / (1 + abs(trial) + capacity)
                descent *= (1 + abs(trial) + capacity) * (descent > 1e-12)
            vertex_totals[v] += 2 * capacity - capacities[arc]
            reflected = capacity + reflection * (capacity - capacities[arc])
            capacities[arc] = (1 - halpern_weight) * reflected + halpern_weight * anchor.capacities[arc]
            for lane in range(0, lane_count, LANES):
                flow = simd.minimum(simd.load(trial_flows, lane, LANES), simd.splat(capacity, LANES))
                offset = arc * lane_count + lane
                change = flow - simd.load(flows, offset, LANES)
                squared_change = squared_change + change * change
                simd.store(inflow, upper + lane, simd.load(inflow, upper + lane, LANES) + flow + change)
                simd.store(inflow, lower + lane, simd.load(inflow, lower + lane, LANES) - flow - change)
                anchor_term = anchor_factor * simd.load(anchor.flows, offset, LANES)
                simd.store(flows, offset, point_factor * (flow + reflection_factor * change) + anchor_term)
        for lane in range(lane_count):
            inflow[network.targets[lane], lane] -= 1
        residual = 2 * weight * simd.reduce_add(squared_change)
        for row in range(len(potentials)):
            potential_rate, squared_change = simd.splat((1 + reflection) * weight * network.set_rates[row], LANES), zero
            for offset in range(row * lane_count, (row + 1) * lane_count, LANES):
                surplus = simd.load(inflow, offset, LANES)
                potential = simd.load(potentials, offset, LANES) - potential_rate * surplus
                squared_change = squared_change + surplus * surplus
                anchor_potential = simd.load(anchor.potentials, offset, LANES)
                simd.store(potentials, offset, point_factor * potential + anchor_factor * anchor_potential)
                simd.store(inflow, offset, zero)
            residual += weight * network.set_rates[row] * simd.reduce_add(squared_change)
        for v in range(len(multipliers)):
            multiplier = multipliers[v] + (1 + reflection) * weight * network.vertex_rates[v] * (1 - vertex_totals[v])
            multipliers[v] = (1 - halpern_weight) * multiplier + halpern_weight * anchor.multipliers[v]
            vertex_totals[v] = 0.0
        first_residual = first_residual or math.sqrt(residual)
    return first_residual, math.sqrt(residual)
