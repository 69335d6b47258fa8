import csv
import io
import re

import networkx
import numpy as np
import pygraphviz
import pytest

import cmsl
from cmsl import InputError
from cmsl.model.export.quoting import quote_csv_value, quote_r_name
from cmsl.model.export.text_formats import format_graph
from cmsl.structures.solution import Solution
from tests.model.cases import SPECIAL_CHARACTER_NAMES, build_path_graph, extract_svg_text, fit_discrete_model


def normalize_edges(edges):
    return set(map(frozenset, edges))


def test_graphml_and_networkx_preserve_names_and_isolated_variables(tmp_path):
    model = fit_discrete_model(5, names=(*SPECIAL_CHARACTER_NAMES, "two\nlines"))[1]
    model.export(tmp_path / "net.graphml")
    for graph in (networkx.read_graphml(tmp_path / "net.graphml"), model.to_networkx()):
        assert tuple(graph) == model.variables
        assert normalize_edges(graph.edges) == normalize_edges(model.edges)
    assert list(networkx.parse_graphml(format_graph(Solution.from_edges(["a\x1b"], []), "graphml"))) == ["a\\x1b"]


def test_dot_labels_render_names_literally():
    graph = pygraphviz.AGraph(string=format_graph(build_path_graph(SPECIAL_CHARACTER_NAMES), "dot"))
    assert sorted(extract_svg_text(graph.draw(format="svg", prog="dot"))) == sorted(SPECIAL_CHARACTER_NAMES)
    edges = ([name.replace("\\\\", "\\") for name in edge] for edge in graph.edges())
    assert normalize_edges(edges) == normalize_edges(build_path_graph(SPECIAL_CHARACTER_NAMES).edges)


def test_adjacency_has_header_and_symmetric_matrix():
    assert format_graph(Solution.from_edges("abc", ["ac"]), "adjacency") == "a,b,c\n0,0,1\n0,0,0\n1,0,0\n"
    header, *rows = csv.reader(io.StringIO(format_graph(build_path_graph(SPECIAL_CHARACTER_NAMES), "adjacency")))
    assert header == [name.replace("=SUM", "'=SUM") for name in SPECIAL_CHARACTER_NAMES]
    assert (np.array(rows, int) == np.eye(10, k=1) + np.eye(10, k=-1)).all()


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "-", "a;=1", "a\t=1"])
def test_csv_value_is_no_formula_with_any_delimiter(text):
    for delimiter in ",;\t":
        (value,) = next(csv.reader([quote_csv_value(text)], delimiter=delimiter))
        assert value.removeprefix("'") == text
        assert value.lstrip()[0] not in "=+-@"


def test_csv_value_preserves_signed_numbers():
    assert list(map(quote_csv_value, ["-1", "+2.5", "-1e-3"])) == ["-1", "+2.5", "-1e-3"]


def test_formula_lists_cliques():
    graph = Solution.from_edges(["a", "b", "c d", "e"], [("a", "b"), ("b", "c d")])
    assert format_graph(graph, "formula") == "~ a*b + b*`c d` + e\n"


def test_quoted_name_is_one_r_symbol():
    assert list(map(quote_r_name, ["if", "1", "a`b\\", "a\n"])) == ["`if`", "`1`", "`a\\`b\\\\`", "`a\\x0a`"]
    outside_symbols = re.sub(r"`(\\.|[^`\\])+`", "", format_graph(build_path_graph(SPECIAL_CHARACTER_NAMES), "formula"))
    assert set(outside_symbols) == set("~ *+\n")


def test_unknown_format_writes_no_file(tmp_path):
    model = fit_discrete_model(0)[1]
    with pytest.raises(InputError, match="give format"):
        model.export(tmp_path / "net.xyz")
    with pytest.raises(InputError, match="no format 'xyz'"):
        model.export(tmp_path / "net.dot", "xyz")
    assert not list(tmp_path.iterdir())


def test_networkx_writes_edge_without_loss(tmp_path):
    result = cmsl.edges("example:zoo", columns=["hair", "milk", "eggs"], require=[("hair", "eggs")])
    networkx.write_graphml(result.to_networkx(), tmp_path / "net.graphml")
    attributes = networkx.read_graphml(tmp_path / "net.graphml").edges["hair", "eggs"]
    assert attributes.keys() == {"status", "conditional_mutual_information"} and attributes["status"] == "impossible"
