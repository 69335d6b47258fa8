"""Branch on edges where the lattice LP leaves a gap, which makes it exact.

Graphs without the edge use only the sets that lack one of its endpoints. Graphs with it gain a reward that is added
to every set containing both endpoints, so a bound on the rewarded values, minus the reward, is valid for them for
any reward. Both children start from their parent's iterate. Each branching decides one more edge, and a node with
no undecided edge contains one graph.
"""

import heapq
import math
from collections.abc import Callable
from contextlib import suppress
from itertools import count

import numpy as np

from cmsl.errors import VerificationError
from cmsl.methods.lattice.solver import LatticeLPSolver
from cmsl.structures.graphs import Edge

type _Edges = tuple[Edge, ...]

_REWARD_PER_GAP = 8
_SATISFIED_MARGINAL = 0.9  # a required edge with a lower marginal is rewarded again


def branch_and_bound(root: LatticeLPSolver, before_step: Callable[[float], None] = lambda _: None) -> None:
    """Close the gap of a stalled LP of the full problem, taking the node with the highest bound first."""
    search, serial_numbers, closed_bound = root.search, count(), root.search.best.value
    nodes: list[tuple[float, int, LatticeLPSolver, _Edges]] = [(-root.bound, next(serial_numbers), root, ())]
    while nodes:
        search.bound(max(closed_bound, search.best.value, -nodes[0][0]))
        _, _, node, required = heapq.heappop(nodes)
        node.run(before_step=before_step)
        search.count("lp_nodes")
        if node.is_closed:
            closed_bound = max(closed_bound, node.bound)
            continue
        for child, edges in _create_children(node, required):
            heapq.heappush(nodes, (-child.bound, next(serial_numbers), child, edges))
    search.bound(max(closed_bound, search.best.value))


def _create_children(node: LatticeLPSolver, required: _Edges) -> list[tuple[LatticeLPSolver, _Edges]]:
    search, family, marginals = node.search, node.lp.family, node.lp.compute_edge_marginals()
    candidates = {(u, v) for u, v in family.members[family.sizes == 2, :2].tolist()} if family.max_size > 1 else set()
    if not candidates.issuperset(required):  # screening has shown that no graph of interest has them all
        return []
    if not (undecided := sorted(candidates.difference(required))):
        if node.proof:
            node.proof.log_bound(-math.inf, "graph")
        with suppress(VerificationError):  # the only remaining graph may not be chordal
            search.offer(required)
        return []
    edge = max(undecided, key=lambda edge: marginals[edge] * (1 - marginals[edge]))
    reward = _REWARD_PER_GAP * (node.bound - search.best.value)
    rewarded = [edge, *(rewarded_edge for rewarded_edge in required if marginals[rewarded_edge] < _SATISFIED_MARGINAL)]
    rewards = reward * np.sum([family.contains_edge(rewarded_edge) for rewarded_edge in rewarded], axis=0)
    absent_proof, present_proof = node.proof.log_branch(edge) if node.proof else (None, None)
    if present_proof:
        for rewarded_edge in rewarded:
            present_proof.log_reward(rewarded_edge, reward)
    absent = node.create_child(node.lp.restrict(~family.contains_edge(edge)), absent_proof)
    present = node.create_child(node.lp.with_values(family.values + rewards), present_proof, reward * len(rewarded))
    return [(absent, required), (present, (*required, edge))]
