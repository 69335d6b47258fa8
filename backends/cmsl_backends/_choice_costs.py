"""The integer objective that all encodings minimise, and the conversion of a cost to a sound bound.

Each vertex takes one parent set choice, whose cost is the vertex's best gain minus the gain of the choice. Values are
rounded per set, not per choice, so that all orientations of one graph have exactly the same cost and no solver has to
distinguish them. A graph's value has fewer than 2n terms, each rounded by at most half a unit, so it lies within n
units of `base` minus its cost.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from cmsl.runtime.budget import Budget
from cmsl.search.state import Search
from cmsl.structures import sets
from cmsl.structures.family import Family
from cmsl.structures.graphs import Edge, get_clique_edges
from cmsl.verifier import get_tolerance

_MAX_TOTAL_COST = 2**60  # CP-SAT rejects a total of 2^62, and WCNF one of 2^63
_BYTES_PER_CHOICE = 250

type WeightedCut = tuple[np.ndarray, int]
"""A mask of choices of which every graph takes at least one, and its multiplier."""


@dataclass(frozen=True, eq=False)
class ChoiceCosts:
    """Choice i adds `vertex[i]` to the family's set `lower[i]`, which gives `upper[i]`, and costs `cost[i]` units.

    Every graph at least as good as the incumbent can be built from these choices with `order[0]` as a source.
    """

    family: Family
    vertex: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    cost: np.ndarray
    order: np.ndarray  # the vertices, by decreasing maximum gain
    base: int
    unit: Fraction

    def __len__(self) -> int:
        return len(self.cost)

    @classmethod
    def build(cls, search: Search) -> ChoiceCosts:
        """Return the choices in the candidate family of `search` that a graph at its threshold can take."""
        family = search.family()
        search.budget.require(_BYTES_PER_CHOICE * int(family.sizes.sum()), "listing every parent set")
        vertex, lower, upper = family.list_parent_choices()
        max_gains = np.zeros(search.n)
        np.maximum.at(max_gains, vertex, family.values[upper] - family.values[lower])
        order = np.argsort(-max_gains, kind="stable")
        # Any vertex can come first in a perfect ordering. Choosing this one lowers `base` the most.
        keep_mask = (vertex != order[0]) | (lower == 0)
        vertex, lower, upper = vertex[keep_mask], lower[keep_mask], upper[keep_mask]
        unit = _choose_unit(search, min(search.upper_bound, max_gains[order[1:]].sum()))
        while True:
            rounded = np.empty(len(family), object)  # Python integers stay exact for a value of -1e20 in units of 1e-9
            for index, value in enumerate(family.values.tolist()):
                search.budget.check()
                rounded[index] = round(Fraction(value) / unit)
            gain, best_gain = rounded[upper] - rounded[lower], np.zeros(search.n, object)
            np.maximum.at(best_gain, vertex, gain)
            choices = cls(family, vertex, lower, upper, best_gain[vertex] - gain, order, best_gain.sum(), unit)
            # No cost is negative, so a choice that alone costs more than the threshold allows can be pruned.
            choices = choices.select(choices.cost <= choices.get_max_cost(search.threshold))
            overflow = choices.cost.sum() // _MAX_TOTAL_COST
            if not overflow:
                return replace(choices, cost=choices.cost.astype(np.int64))
            unit *= 2 ** overflow.bit_length()

    def select(self, selection: np.ndarray) -> ChoiceCosts:
        """Return the choices that `selection`, a mask or an index array, selects."""
        vertex, lower, upper, cost = (array[selection] for array in (self.vertex, self.lower, self.upper, self.cost))
        return replace(self, vertex=vertex, lower=lower, upper=upper, cost=cost)

    def list_choices(self) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Yield the vertex and the parents of each choice."""
        return zip(self.vertex.tolist(), sets.unpack(self.family.members[self.lower]), strict=True)

    def list_edges(self) -> list[Edge]:
        """Return the pairs in the family, which include every pair within a choice."""
        return get_clique_edges(sets.unpack(self.family.members[self.family.sizes == 2]))

    def find_reversible_pairs(self, budget: Budget) -> Iterator[tuple[int, int]]:
        """Yield the pairs of choices that form a covered arc u → v (parents(v) = parents(u) + u) against `order`.

        Reversing it gives the same graph with one arc fewer against the order (Chickering, 1995), so every graph keeps
        an orientation without such a pair. The source comes first in that order, and remains a source.
        """
        ranks, by_upper_set = np.argsort(self.order)[self.vertex].tolist(), defaultdict(list)
        for choice, upper in enumerate(self.upper.tolist()):
            by_upper_set[upper].append(choice)
        for choice, lower in enumerate(self.lower.tolist()):
            budget.check()
            yield from ((choice, previous) for previous in by_upper_set[lower] if ranks[previous] > ranks[choice])

    def subtract_multipliers(self, cuts: Sequence[WeightedCut]) -> tuple[int, np.ndarray]:
        """Return a constant and non-negative reduced costs.

        A graph costs their sum, plus each cut's multiplier for every choice but the first that it takes from that cut.
        """
        costs = self.cost - sum((multiplier * mask for mask, multiplier in cuts), np.zeros(len(self), np.int64))
        # Without cuts the costs stay unshifted, since an exported model has no constant term.
        vertex_minima, costs = self.normalize_costs(costs, costs.max(initial=0) if cuts else 0)
        return int(vertex_minima.sum()) + sum(multiplier for _, multiplier in cuts), costs

    def normalize_costs(self, costs: np.ndarray, initial: float = np.inf) -> tuple[np.ndarray, np.ndarray]:
        """Return each vertex's minimum over `initial` and its `costs`, and `costs` minus those minima."""
        vertex_minima = np.full(self.family.n, initial)
        np.minimum.at(vertex_minima, self.vertex, costs)
        return vertex_minima, costs - vertex_minima[self.vertex]

    def compute_min_costs(
        self, reduced_costs: np.ndarray, duals: Collection[float], rounding_count: int, path_costs: np.ndarray | int = 0
    ) -> np.ndarray:
        """Return, for each choice, an integer lower bound on the cost of a graph that takes it.

        A graph must cost at least the sum of `duals` (non-negative) and of its `reduced_costs`, and its other choices
        must exceed their vertices' minima by `path_costs`. Each term has at most `rounding_count` rounding errors.
        """
        vertex_minima, excess_costs = self.normalize_costs(reduced_costs)
        error = (self.family.n + 2) * rounding_count * sys.float_info.epsilon * (sum(duals) + float(self.cost.max()))
        bounds = math.fsum([*duals, *vertex_minima]) - error + path_costs + excess_costs
        return np.floor(np.nan_to_num(bounds).clip(0, 2.0**62)).astype(np.int64)

    def get_max_cost(self, value: float) -> int:
        """Return an upper bound on the cost of any graph whose value is at least `value`."""
        return self.base + self.family.n - math.ceil(Fraction(value) / self.unit)

    def get_cutoff(self, search: Search) -> int:
        """Return the maximum cost of a graph that improves on the incumbent of `search`."""
        return min(self.get_max_cost(search.best.value + search.slack), _MAX_TOTAL_COST)

    def report_bound(self, search: Search, min_cost: int) -> None:
        """Report to `search` that every graph better than the incumbent costs at least `min_cost`."""
        value = math.nextafter(float((self.base + self.family.n - min_cost) * self.unit), math.inf)
        search.bound(max(value, search.best.value))


def _choose_unit(search: Search, upper_bound: float) -> Fraction:
    """Return a power of two whose rounding error is at most 1/8 of the tolerance, for any possible optimum."""
    offset = search.objective.offset
    nearest_zero = min(max(0.0, search.best.value + offset), upper_bound + offset)
    return Fraction(2) ** math.floor(math.log2(get_tolerance(nearest_zero) / (16 * search.n)))
