from itertools import permutations

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import cmsl
from tests.mixed_tables import generate_mixed_dataset
from tests.model.cases import extract_svg_text


def generate_frame(seed, kinds):
    dataset = generate_mixed_dataset(seed, kinds, 300)
    return pd.DataFrame({f"v{v}": values for v, values in enumerate(dataset.columns)})


def compute_entropy(frame, columns):
    frequencies = frame.value_counts(list(columns), normalize=True) if columns else np.ones(1)
    return -(frequencies * np.log(frequencies)).sum()


@pytest.mark.parametrize("seed", range(3))
def test_information_is_conditional_on_common_neighbours(seed):
    frame = generate_frame(seed, "dddddd")
    result = cmsl.solve(frame, score="aic")
    graph = result.to_networkx()
    assert len(result.strengths) == len(result.edges) > 0
    for strength in result.strengths:
        (a, b), given = strength.edge, list(nx.common_neighbors(graph, *strength.edge))
        expected = compute_entropy(frame, [a, *given]) + compute_entropy(frame, [b, *given])
        expected -= compute_entropy(frame, [a, b, *given]) + compute_entropy(frame, given)
        assert strength.value == pytest.approx(expected, abs=1e-9)
        assert graph.edges[a, b]["conditional_mutual_information"] == strength.value


def test_partial_correlations_match_inverse_covariance():
    frame = generate_frame(0, "cccc") * [1, -1, 1, 1]
    result = cmsl.solve(frame, score="gaussian-bic", require=list(nx.complete_graph(frame.columns).edges))
    precision = pd.DataFrame(np.linalg.inv(frame.cov()), frame.columns, frame.columns)
    assert len(result.strengths) == 6
    for strength in result.strengths:
        a, b = strength.edge
        expected = -precision[a][b] / np.sqrt(precision[a][a] * precision[b][b])
        assert (strength.measure, strength.value) == ("partial_correlation", pytest.approx(expected))


def test_strengths_are_saved_with_result(tmp_path):
    result = cmsl.solve(generate_frame(1, "dcdcc"))
    result.save(tmp_path / "result.json")
    assert cmsl.Result.load(tmp_path / "result.json").strengths == result.strengths != ()


def test_separates_matches_path_search():
    result = cmsl.solve(generate_frame(2, "dddddd"))
    graph = result.to_networkx()
    for a, b, given in permutations(graph, 3):
        assert result.separates(a, b, given) != nx.has_path(graph.subgraph(set(graph) - {given}), a, b)
    with pytest.raises(cmsl.InputError, match="overlap"):
        result.separates("v0", "v1", given="v0")


def test_plot_applies_neighbourhood_groups_and_width(tmp_path):
    result, path = cmsl.solve(generate_frame(2, "dddddd"), max_clique_size=2), tmp_path / "net.svg"
    graph = result.to_networkx()
    leaf = min(graph, key=graph.degree)
    result.plot(path, only="graph", width=3, groups={leaf: "mine"}, around=leaf)
    lines = set(extract_svg_text(path.read_bytes()))
    assert lines & set(graph) == {leaf, *graph[leaf]}
    assert "mine" in lines and "Junction tree" not in lines and 'width="216pt"' in path.read_text()
