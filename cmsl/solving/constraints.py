"""Find a graph that satisfies the edge constraints, or a minimal set of conflicting constraints."""

from dataclasses import replace

import numpy as np

from cmsl.errors import InputError, Unsupported
from cmsl.instance import Instance
from cmsl.runtime.budget import Budget
from cmsl.scores.base import Scores, SetScore
from cmsl.search.objective import Objective
from cmsl.search.state import Search
from cmsl.solving.mixed_reduction import add_auxiliary_vertex, remove_auxiliary_edges
from cmsl.structures.dataset import NamedEdge
from cmsl.structures.graphs import Edge, triangulate

_MAX_LISTED_EDGES = 12


class ZeroScore(SetScore):
    """Scores every set 0, so that a graph's value is the number of required edges that it has."""

    name = "zero"

    def __init__(self, score: SetScore) -> None:
        self.n, self.max_size, self.discrete = score.n, score.max_size, score.discrete

    def score_set(self, members: tuple[int, ...]) -> float:
        return 0.0

    def score_batch(self, batch: np.ndarray, budget: Budget) -> Scores:
        return Scores(np.zeros(len(batch)))


def find_feasible_graph(instance: Instance, budget: Budget) -> list[Edge]:
    """Return a chordal graph that satisfies all constraints. This is the NP-hard chordal sandwich problem."""
    if not instance.required:
        return []
    unscored = replace(instance, score=ZeroScore(instance.score), edge_penalty=0.0, edge_weights={})
    if (edges := _solve_sandwich(unscored, budget)) is not None:
        return instance.get_edge_indices(edges)
    # Reduce the constraints to a minimal conflict, by removing one at a time.
    for edge in (*unscored.required, *unscored.forbidden):
        required = tuple(other for other in unscored.required if other != edge)
        forbidden = tuple(other for other in unscored.forbidden if other != edge)
        relaxed = replace(unscored, required=required, forbidden=forbidden)
        if _solve_sandwich(relaxed, budget) is None:
            unscored = relaxed
    limit_clause = f" with cliques of at most {unscored.clique_limit}" if unscored.binding_clique_limit else ""
    forbidden_clause = (
        f" and none of the forbidden edges {_format_edges(unscored.forbidden)}" if unscored.forbidden else ""
    )
    kind = "strongly decomposable" if unscored.needs_strong_decomposability else "chordal"
    raise InputError(
        f"no {kind} graph{limit_clause} has the required edges {_format_edges(unscored.required)}{forbidden_clause}"
    )


def _format_edges(edges: tuple[NamedEdge, ...]) -> str:
    text = ", ".join(f"{first!r}-{second!r}" for first, second in edges[:_MAX_LISTED_EDGES])
    return text if len(edges) <= _MAX_LISTED_EDGES else f"{text} and {len(edges) - _MAX_LISTED_EDGES} more"


def _solve_sandwich(unscored: Instance, budget: Budget) -> tuple[NamedEdge, ...] | None:
    if not unscored.required:
        return ()
    # Induced subgraphs of a chordal graph are chordal, so chords never need any other variable.
    reduced = unscored.select(sorted({v for edge in unscored.get_edge_indices(unscored.required) for v in edge}))
    search = Search(Objective(add_auxiliary_vertex(reduced), budget, reward=1.0))
    required_count = len(search.objective.required)
    search.offer(triangulate(search.n, search.objective.required))
    if not search.improvements:
        search.bound(required_count)  # so that the search ends at the first graph that has them all
        from cmsl_backends import auto

        auto.solve(search)
    if search.improvements:
        return tuple(
            (reduced.names[u], reduced.names[v])
            for u, v in remove_auxiliary_edges(reduced, search.improvements[-1].edges)
        )
    if search.upper_bound < required_count - 0.5:
        return None
    raise Unsupported("no graph was found that has all required edges; require or forbid fewer")
