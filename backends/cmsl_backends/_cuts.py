"""Clutter inequalities (Studený and Cussens, 2017), separated as minimum cuts.

Take any upward-closed collection of sets that contains a singleton. Along a perfect ordering, consider the first choice
whose upper set is in the collection. Its lower set is empty or lies within the upper set of an earlier choice, so it is
outside. Hence every chordal graph takes a choice that enters the collection. GOBNILP's cluster inequalities are the
case "every set that intersects the cluster".

Give each choice an upward arc whose capacity is its LP value, and each set unbounded arcs to its subsets. The
inequalities then state that one unit can flow from the empty set to each singleton.
"""

import numpy as np
from ortools.graph.python.max_flow import SimpleMaxFlow

from cmsl.runtime.budget import Budget
from cmsl.structures.sets import PAD
from cmsl_backends._choice_costs import ChoiceCosts

_UNIT_FLOW = 10**7
_MIN_VIOLATION = 1e-4


def find_entering_choices(choices: ChoiceCosts, collection: np.ndarray) -> np.ndarray:
    """Return the mask of the `choices` that enter `collection`, which is a mask over the family's sets."""
    return collection[choices.upper] & ~collection[choices.lower]


def find_violated_collections(choices: ChoiceCosts, lp_values: np.ndarray, budget: Budget) -> list[np.ndarray]:
    """Return the smallest and largest violated collection for each singleton whose flow under `lp_values` is < 1."""
    family = choices.family
    support = np.flatnonzero(lp_values * _UNIT_FLOW >= 1)
    # Flow can only reach the subsets of upper sets in the support, which are few even in a large family.
    tails, heads = [choices.lower[support]], [choices.upper[support]]
    level = np.unique(np.concatenate([*tails, *heads]))
    visited = np.zeros(len(family), bool)
    while len(level):
        visited[level] = True
        rows, columns = np.nonzero(family.members[level] != PAD)
        tails.append(level[rows])
        heads.append(family.subset_indices[level[rows], columns])
        level = np.unique(heads[-1][~visited[heads[-1]]])
    nodes = np.flatnonzero(visited)
    tail, head = (np.searchsorted(nodes, np.concatenate(ends)) for ends in (tails, heads))
    capacity = np.full(len(tail), 2 * _UNIT_FLOW)
    capacity[: len(support)] = lp_values[support] * _UNIT_FLOW
    network = SimpleMaxFlow()
    network.add_arcs_with_capacity(tail, head, capacity)

    collections = []
    for singleton in np.flatnonzero(family.sizes[nodes] == 1).tolist():
        budget.check()
        network.solve(0, singleton)
        if network.optimal_flow() < (1 - _MIN_VIOLATION) * _UNIT_FLOW:
            smallest, largest = np.zeros(len(family), bool), np.ones(len(family), bool)
            smallest[nodes[network.get_sink_side_min_cut()]] = True
            largest[nodes[network.get_source_side_min_cut()]] = False
            collections += [smallest, largest]
    if not collections:
        return []
    closures = np.column_stack(list({collection.tobytes(): collection for collection in collections}.values()))
    for size, level in enumerate(family.indices_by_size[2:], 2):
        closures[level] |= closures[family.subset_indices[level, :size]].any(axis=1)
    return list(np.ascontiguousarray(closures.T))
