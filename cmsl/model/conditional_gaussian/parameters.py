"""A conditional-Gaussian distribution on a strongly decomposable graph, of which either part may be empty.

The categorical variables have a junction tree of their own. A clique of it has the marginal
(counts + smoothing / cell count) / (samples + smoothing). With BDeu's equivalent sample size as the smoothing,
that is the posterior mean under the score's hyper Dirichlet prior (Dawid and Lauritzen, 1993). Given them,
the continuous variables form independent groups (see `cmsl.model.conditional_gaussian.regressions`).
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cmsl.errors import InputError, format_option
from cmsl.model.conditional_gaussian.regressions import Group, Regression
from cmsl.model.uncertainty import TrainingCounts, draw_covariance_root
from cmsl.runtime.memory import CELL_BYTES, require_memory
from cmsl.structures.dataset import Variable
from cmsl.structures.graphs import build_neighbour_sets, find_perfect_ordering
from cmsl.structures.solution import Solution

_MAX_LISTED_VARIABLES = 6


class CliqueStatistics(NamedTuple):
    """The occupied `cells` of a clique's categorical variables, as row-major indices, and their counts.

    `shifts[cell]` is the mean of its continuous variables in that cell, minus their overall mean.
    """

    cells: np.ndarray
    counts: np.ndarray
    shifts: np.ndarray
    covariance: np.ndarray


class Factor(NamedTuple):
    """P(`residual` | `separator`), with an axis for each variable in `members`. Factor `parent` has the separator."""

    separator: list[int]
    residual: list[int]
    table: np.ndarray
    parent: int | None

    @property
    def members(self) -> list[int]:
        return self.separator + self.residual


@dataclass(frozen=True, eq=False)
class Parameters:
    """`cliques` is parallel to `graph.cliques`, and `mean` is 0 for a categorical variable."""

    graph: Solution
    variables: tuple[Variable, ...]
    smoothing: float
    mean: np.ndarray
    cliques: list[CliqueStatistics]

    @cached_property
    def arities(self) -> np.ndarray:
        """The number of levels of each variable; 0 for a continuous one."""
        return np.array([len(variable.levels or ()) for variable in self.variables])

    @cached_property
    def _index_of(self) -> dict[str, int]:
        return {name: v for v, name in enumerate(self.graph.variables)}

    def get_indices(self, names: Iterable[str]) -> list[int]:
        """Return the index of each variable in `names`."""
        return [self._index_of[name] for name in names]

    @cached_property
    def _cliques_by_variable(self) -> list[list[tuple[list[int], CliqueStatistics]]]:
        cliques: list[list[tuple[list[int], CliqueStatistics]]] = [[] for _ in self.variables]
        for clique, statistics in zip(map(self.get_indices, self.graph.cliques), self.cliques, strict=True):
            for v in clique:
                cliques[v].append((clique, statistics))
        return cliques

    def _find_clique(self, members: list[int]) -> tuple[list[int], list[int], CliqueStatistics]:
        """Return the categorical variables, continuous variables and statistics of a clique that contains `members`."""
        candidates = min((self._cliques_by_variable[v] for v in members), key=len)
        clique, statistics = next(entry for entry in candidates if set(members).issubset(entry[0]))
        return [v for v in clique if self.arities[v]], [v for v in clique if not self.arities[v]], statistics

    @cached_property
    def factors(self) -> list[Factor]:
        """The factors of the categorical variables, parents first."""
        tree = self.graph
        if not self.arities.all():
            names = dict.fromkeys(variable.name for variable in self.variables if variable.levels)
            edges = [edge for edge in tree.edges if edge[0] in names and edge[1] in names]
            tree = Solution.from_edges(list(names), edges)
        factors = []
        for clique, separator_names, parent in zip(tree.cliques, tree.separators, tree.parents, strict=True):
            members, separator = self.get_indices(clique), self.get_indices(separator_names)
            residual, statistics = [v for v in members if v not in separator], self._find_clique(members)[2]
            table = np.full(self.arities[members], self.smoothing / self.arities[members].prod())
            table.ravel()[statistics.cells] += statistics.counts
            table = table.transpose([members.index(v) for v in separator + residual]).copy()
            residual_axes = tuple(range(len(separator), len(members)))
            table += table.sum(axis=residual_axes, keepdims=True) == 0  # uniform given a separator of probability 0
            factors.append(Factor(separator, residual, table / table.sum(axis=residual_axes, keepdims=True), parent))
        return factors

    @cached_property
    def groups(self) -> list[Group]:
        """The connected components of the continuous variables."""
        edges = ((self._index_of[u], self._index_of[v]) for u, v in self.graph.edges)
        neighbours = build_neighbour_sets(len(self.variables), edges)
        groups, visited = [], set(np.flatnonzero(self.arities).tolist())
        for start in range(len(neighbours)):
            if start in visited:
                continue
            members = [start]
            visited.add(start)
            for v in members:  # breadth-first search: the loop extends the list
                members += neighbours[v] - visited
                visited |= neighbours[v]
            boundary = sorted({u for v in members for u in neighbours[v] if self.arities[u]})
            if any(len(set(boundary) - neighbours[v]) > 1 for v in boundary):
                raise InputError("the graph is not strongly decomposable")
            groups.append(self._build_group(sorted(members), boundary, neighbours))
        return groups

    def find_constants(self) -> dict[int, float]:
        """Return the value of each continuous variable with variance 0."""
        pairs = (pair for group in self.groups for pair in zip(group.members, group.regressions, strict=True))
        return {v: self.mean[v] for v, regression in pairs if not regression.sd}

    def _build_group(self, members: list[int], boundary: list[int], neighbours: list[set[int]]) -> Group:
        # The boundary is complete and has the lowest indices, so it comes first in the ordering.
        closure = boundary + members
        local_index = {v: index for index, v in enumerate(closure)}
        edges = [(local_index[v], local_index[u]) for v in closure for u in neighbours[v] if u in local_index]
        order = [closure[index] for index, _ in find_perfect_ordering(len(closure), edges)][len(boundary) :]
        regressions: list[Regression] = []
        varying: dict[int, int] = {}
        for index, v in enumerate(order):
            parents = sorted(neighbours[v] & varying.keys(), key=varying.__getitem__)
            family = [v, *parents, *neighbours[v].intersection(boundary)]
            discrete_parents, continuous, statistics = self._find_clique(family)
            axes = [continuous.index(u) for u in (*parents, v)]
            covariance = statistics.covariance[np.ix_(axes, axes)]
            if covariance[-1, -1] == 0:
                regressions.append(Regression([], np.zeros(0), 0.0, [], np.zeros(())))
                continue
            try:
                factor = np.linalg.cholesky(covariance)
            except np.linalg.LinAlgError:
                names = [self.graph.variables[u] for u in continuous]
                raise InputError(f"the covariance matrix of {names} is not positive definite") from None
            slopes = np.linalg.solve(factor[:-1, :-1].T, factor[-1, :-1])
            intercepts = np.zeros(self.arities[discrete_parents])
            intercepts.reshape(-1)[statistics.cells] = statistics.shifts[:, axes] @ np.append(-slopes, 1)
            sd, boundary_indices = float(factor[-1, -1]), [local_index[u] for u in discrete_parents]
            regressions.append(Regression([varying[u] for u in parents], slopes, sd, boundary_indices, intercepts))
            varying[v] = index
        return Group(order, boundary, self.mean[order], regressions)

    def draw_parameters(self, counts: TrainingCounts, rng: np.random.Generator) -> Parameters:
        """Return a draw from the approximate posterior. Each factor uses one clique, so those are drawn separately."""
        cliques = []
        for names, (cells, sizes, shifts, covariance) in zip(self.graph.cliques, self.cliques, strict=True):
            members = np.array(self.get_indices(names))
            fraction = counts.compute_pair_counts(members).min() / counts.sample_count
            sizes = sizes * (fraction * counts.sample_count / sizes.sum())
            is_varying, root = covariance.diagonal() > 0, np.zeros(covariance.shape)
            index, varying = np.ix_(is_varying, is_varying), members[self.arities[members] == 0][is_varying]
            root[index] = draw_covariance_root(covariance[index], counts.compute_pair_counts(varying), rng)
            shifts = shifts + rng.standard_normal(shifts.shape) @ root.T / np.sqrt(sizes.clip(1))[:, None]
            cliques.append(CliqueStatistics(cells, rng.gamma(sizes).clip(1e-9) / fraction, shifts, root @ root.T))
        return replace(self, cliques=cliques)

    def compute_log_density(self, values: np.ndarray) -> np.ndarray:
        """Return the log density of each complete row of `values`."""
        logs = np.zeros(values.shape[1])
        with np.errstate(divide="ignore"):
            for factor in self.factors:
                logs += np.log(factor.table[tuple(values[factor.members].astype(np.intp))])
        for group in self.groups:
            logs += group.compute_log_density(values[group.members], values[group.boundary].astype(np.intp))
        return logs


def compute_table_shapes(graph: Solution, variables: Sequence[Variable]) -> list[tuple[int, ...]]:
    """Return the shape of each clique's table. Raise an error unless all the tables fit in memory."""
    arity = {variable.name: len(variable.levels) for variable in variables if variable.levels}
    shapes = [tuple(arity[name] for name in clique if name in arity) for clique in graph.cliques]
    largest, clique = max(zip(map(math.prod, shapes), graph.cliques, strict=True))
    listed_names = ", ".join(map(repr, clique[:_MAX_LISTED_VARIABLES])) + ", …" * (len(clique) > _MAX_LISTED_VARIABLES)
    cell_count = f"{largest:,}" if largest < 10**18 else f"over 10^{int(math.log10(largest))}"
    require_memory(
        CELL_BYTES * sum(map(math.prod, shapes)),
        f"the clique table of {listed_names} is too large: it has {cell_count} cells, and the model",
        f"solve with a lower {format_option('max_clique_size')}",
    )
    return shapes
