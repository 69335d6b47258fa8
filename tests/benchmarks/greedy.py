"""The default solve beside greedy forward selection, on tables too wide for a proof."""

import json

import networkx as nx
import numpy as np

import cmsl
from cmsl.runtime.budget import Budget
from cmsl.search.objective import Objective
from cmsl.structures import sets
from tests.benchmarks.measure import CMSL, format_time, print_heading, print_row, run_process


def run_forward_selection(instance):
    """Add the edge that gains most and keeps the graph chordal, until none gains."""
    objective, graph = Objective(instance, Budget()), nx.empty_graph(instance.n)
    gains = np.array([objective.pairs.get_row(v) for v in range(objective.n)])

    def update_gains(u):
        others = sorted(nx.non_neighbors(graph, u))
        separators = [nx.common_neighbors(graph, u, w) for w in others]
        groups = [
            separator | extra
            for separator, w in zip(separators, others, strict=True)
            for extra in ({u, w}, {u}, {w}, set())
        ]
        gains[u] = gains[:, u] = -np.inf
        gains[u, others] = gains[others, u] = objective.values(sets.pack(groups)).reshape(-1, 4) @ [1, -1, -1, 1]

    while gains.max() > 0:
        u, w = map(int, np.unravel_index(gains.argmax(), gains.shape))
        if nx.has_path(nx.restricted_view(graph, nx.common_neighbors(graph, u, w), []), u, w):
            gains[u, w] = gains[w, u] = -np.inf  # only a new common neighbour can change that
        else:
            graph.add_edge(u, w)
            update_gains(u)
            update_gains(w)
    return [(instance.names[u], instance.names[w]) for u, w in graph.edges]


def benchmark_greedy(tables):
    print_heading(
        "Beside greedy forward selection",
        "Table",
        "Variables",
        "Greedy",
        "`cmsl solve`",
        "Gain",
        "Proven to cliques of",
        "Time",
    )
    for path in tables:
        instance, solve = cmsl.load(path), run_process(*CMSL, "solve", path, "--json")
        baseline, result = cmsl.verify(instance, run_forward_selection(instance)), json.loads(solve.output)
        scores = (f"{score:,.1f}" for score in (baseline, result["score"], result["score"] - baseline))
        print_row(
            path.stem, instance.n, *scores, result["proven_clique_size"] or "any size", format_time(solve.elapsed_time)
        )
