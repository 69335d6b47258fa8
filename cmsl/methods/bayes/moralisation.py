"""Chordal graphs near a Bayesian network (Rantanen 2017, section 3.4.3)."""

from cmsl.structures.graphs import Edge, ParentChoice, get_clique_edges, triangulate


def moralise_network(network: list[ParentChoice]) -> tuple[list[Edge], list[Edge]]:
    """Return two edge lists for the local search, which keeps as much of each as is chordal and feasible.

    The first is the skeleton of `network`, so its repair only removes edges. The second appends the edges of the
    triangulated moral graph.
    """
    skeleton = [(parent, v) for v, parents in network for parent in sorted(parents)]
    moral_edges = get_clique_edges(parents | {v} for v, parents in network)
    return skeleton, skeleton + triangulate(len(network), moral_edges)
