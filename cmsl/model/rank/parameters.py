"""The parameters of a rank model, and the distribution of one variable's cells that they imply.

The blocks have a normal distribution on the graph. Given some evidence, it gives a variable's block a mean m and a
precision P, against 0 and P₀ without evidence. A cell with the probability p and the centred block t then has

    ln P(cell | evidence) = ln p + t′P m − t′(P − P₀)t / 2 + constant,

by Bayes' rule. That is exact for a Gaussian copula. Two `Correction`s, fitted by maximum likelihood, adapt it to other
data: one given the variable's parents in `order`, and one given all its neighbours.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cmsl.model.rank.encoding import Encoding
from cmsl.model.uncertainty import TrainingCounts, draw_covariance_root
from cmsl.structures.graphs import build_neighbour_sets, find_perfect_ordering
from cmsl.structures.solution import Names, Solution


class BlockLayout:
    """The block of variable v has the `sizes[v]` dimensions `slices[v]`, and `owners` has each dimension's variable."""

    def __init__(self, graph: Solution, sizes: Sequence[int] | np.ndarray) -> None:
        self.graph, self.sizes, ends = graph, np.asarray(sizes), np.cumsum(sizes).tolist()
        self.slices = [slice(*pair) for pair in pairwise([0, *ends])]
        self.owners = np.repeat(np.arange(len(sizes)), sizes)
        self.index_of = {name: v for v, name in enumerate(graph.variables)}
        self.edges = [(self.index_of[first], self.index_of[second]) for first, second in graph.edges]
        self.neighbours = list(map(sorted, build_neighbour_sets(len(sizes), self.edges)))

    def find_order(self) -> list[int]:
        """Return a perfect ordering of the variables."""
        return [v for v, _ in find_perfect_ordering(len(self.sizes), self.edges)]

    def get_dimensions(self, variables: Sequence[int]) -> np.ndarray:
        return np.array([i for v in variables for i in range(self.slices[v].start, self.slices[v].stop)], np.intp)

    def get_submatrix_index(self, names: Names) -> tuple[np.ndarray, ...]:
        dimensions = self.get_dimensions([self.index_of[name] for name in names])
        return np.ix_(dimensions, dimensions)

    def compute_precision(self, covariance: np.ndarray) -> np.ndarray:
        """Return the precision that is 0 off the graph, and whose inverse equals `covariance` on every clique."""
        precision = np.zeros(covariance.shape)
        for subsets, sign in ((self.graph.cliques, 1), (self.graph.separators, -1)):
            for index in map(self.get_submatrix_index, subsets):
                precision[index] += sign * np.linalg.inv(covariance[index])
        return precision


class Correction(NamedTuple):
    """It multiplies the Gaussian terms by 1 + `gain`, and adds `offsets[cell]` + t′ `slopes` x, for the inputs x."""

    gain: float
    offsets: np.ndarray
    slopes: np.ndarray


class Conditioning(NamedTuple):
    """The dimensions of the variables that a variable is conditioned on, and the `information` tr(P P₀⁻¹) − d."""

    inputs: np.ndarray
    precision: np.ndarray
    coefficients: np.ndarray
    information: float


@dataclass(frozen=True, eq=False)
class RankParameters:
    """`corrections[v]` has the correction given the parents and that given the neighbours, or None for either."""

    layout: BlockLayout
    order: list[int]
    encodings: list[Encoding]
    mean: np.ndarray
    covariance: np.ndarray
    """Only its entries within cliques are used, unless `is_saturated`."""
    corrections: list[list[Correction | None]]
    has_all_pairs: bool
    """Whether `covariance` also has the sample covariances of the pairs that are not edges."""
    is_saturated: bool = False

    @cached_property
    def precision(self) -> np.ndarray:
        return np.linalg.inv(self.covariance) if self.is_saturated else self.layout.compute_precision(self.covariance)

    @cached_property
    def implied_covariance(self) -> np.ndarray:
        return np.linalg.inv(self.precision)

    @cached_property
    def bases(self) -> list[np.ndarray]:
        """The centred blocks of each variable's cells."""
        return [
            encoding.basis - self.mean[part] for encoding, part in zip(self.encodings, self.layout.slices, strict=True)
        ]

    @cached_property
    def conditionings(self) -> list[tuple[Conditioning, Conditioning]]:
        """Each variable's regression on its parents, and that on its neighbours."""
        conditionings, positions = [], np.argsort(self.order)
        for v, (v_slice, neighbours) in enumerate(zip(self.layout.slices, self.layout.neighbours, strict=True)):
            parents, size = [u for u in neighbours if positions[u] < positions[v]], v_slice.stop - v_slice.start
            family, inputs = self.layout.get_dimensions([v, *parents]), self.layout.get_dimensions(neighbours)
            rows = np.linalg.inv(self.covariance[np.ix_(family, family)])[:size]
            first, second = (
                Conditioning(
                    dimensions, precision, -cross, float(np.sum(precision * self.covariance[v_slice, v_slice])) - size
                )
                for dimensions, precision, cross in (
                    (family[size:], rows[:, :size], rows[:, size:]),
                    (inputs, self.precision[v_slice, v_slice], self.precision[v_slice, inputs]),
                )
            )
            conditionings.append((first, second))
        return conditionings

    def compute_curvatures(self, v: int, precisions: np.ndarray) -> np.ndarray:
        """Return −t′(P − P₀)t / 2, indexed by `[cell, pattern]`, for `precisions[:, :, pattern]`."""
        basis, v_slice = self.bases[v], self.layout.slices[v]
        excess = precisions - np.linalg.inv(self.covariance[v_slice, v_slice])[:, :, None]
        return np.einsum("cij,ci->cj", np.tensordot(basis, excess, 1), basis / -2)

    def draw_parameters(self, counts: TrainingCounts, rng: np.random.Generator) -> RankParameters:
        """Return a draw from the approximate posterior.

        It has every edge if `has_all_pairs`. Imputing under the graph would bias towards 0 each weak dependence that
        the graph omits, and hide the uncertainty about it.
        """
        pair_counts = counts.compute_pair_counts(self.layout.owners).clip(len(self.mean) * self.has_all_pairs)
        covariance = self.covariance if self.has_all_pairs else self.implied_covariance
        root = draw_covariance_root(covariance, pair_counts, rng, preserves_mean=not self.has_all_pairs)
        mean = self.mean + root @ (rng.standard_normal(len(root)) / np.sqrt(pair_counts.diagonal()))
        encodings = []
        for encoding, fraction in zip(self.encodings, counts.observed_fractions, strict=True):
            weights = rng.gamma(encoding.probabilities * max(1, counts.sample_count * fraction))
            encodings.append(replace(encoding, probabilities=weights / weights.sum()))
        return replace(self, encodings=encodings, mean=mean, covariance=root @ root.T, is_saturated=self.has_all_pairs)
