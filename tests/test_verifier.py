import ast
import inspect
import re
from itertools import compress

import networkx as nx
import numpy as np
import pytest

from cmsl import InputError, Solution, VerificationError, load, verifier, verify
from tests.support import create_random_instance, list_pairs, make_names


def sample_edges(seed, n):
    rng = np.random.default_rng(seed)
    pairs = list_pairs(make_names(n))
    return list(compress(pairs, rng.random(len(pairs)) < rng.random()))


@pytest.mark.parametrize("seed", range(150))
def test_verifier_agrees_with_networkx_and_reports_chordless_cycle(seed):
    instance, edges = create_random_instance(seed, 7), sample_edges(seed, 7)
    graph = nx.Graph(edges)
    graph.add_nodes_from(instance.names)
    if not nx.is_chordal(graph):
        with pytest.raises(VerificationError, match="not chordal") as exception_info:
            verify(instance, edges)
        cycle = re.findall(r"x\d", str(exception_info.value))
        assert nx.is_path(graph, cycle) and cycle[0] == cycle[-1]
        assert graph.subgraph(cycle).number_of_edges() == len(set(cycle)) >= 4
        return
    solution = Solution.from_edges(instance.names, edges)
    assert sorted(map(sorted, solution.cliques)) == sorted(map(sorted, nx.find_cliques(graph)))
    for parent, child in solution.junction_tree:
        earlier = set().union(*solution.cliques[:child])
        assert (
            set(solution.separators[child]) == set(solution.cliques[child]) & earlier <= set(solution.cliques[parent])
        )

    def sum_scores(groups):
        return sum(instance.score.score_set(tuple(map(instance.names.index, group))) for group in groups)

    assert verify(instance, edges) == pytest.approx(sum_scores(solution.cliques) - sum_scores(solution.separators))


@pytest.mark.parametrize(
    ("constraints", "edges", "expected_message"),
    [
        ({"max_clique_size": 2}, list_pairs(make_names(3)), "exceeds the size limit of 2"),
        ({"required": [("x0", "x1")]}, [], "required edge"),
        ({"forbidden": [("x0", "x1")]}, [("x1", "x0")], "forbidden"),
        ({}, [("x0", "y")], "not a variable"),
        ({}, [("x0", "x0")], "two different"),
    ],
)
def test_verifier_rejects_constraint_violation(constraints, edges, expected_message):
    with pytest.raises(VerificationError, match=expected_message):
        verify(create_random_instance(0, 4, **constraints), edges)


@pytest.mark.parametrize("score", ["bdeu", "bic"])
def test_verifier_rejects_clique_whose_cell_count_overflows(score):
    columns = {name: [f"level {row % 100}" for row in range(600)] for name in make_names(160)}
    with pytest.raises(InputError, match="over 1e308 cells"):
        verify(load(columns, score=score), list_pairs(columns))


def test_verifier_imports_no_solver_code():
    tree = ast.parse(inspect.getsource(verifier))
    imported_modules = {
        node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and "cmsl" in node.module
    }
    assert imported_modules == {"cmsl.errors", "cmsl.instance"}
