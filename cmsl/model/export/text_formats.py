"""Write a graph in the text formats of other tools."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from xml.etree import ElementTree

from cmsl.errors import InputError, format_option
from cmsl.model.export.quoting import escape_xml, format_graphviz_label, quote_csv_value, quote_dot_string, quote_r_name
from cmsl.model.strengths import Strength
from cmsl.structures.solution import Solution

Strengths = Mapping[tuple[str, str], Strength]
_FORMATS = {".dot": "dot", ".gv": "dot", ".graphml": "graphml", ".csv": "adjacency", ".r": "formula", ".uai": "uai"}
_FORMAT_NAMES = ", ".join(dict.fromkeys(_FORMATS.values()))


def infer_format(path: Path) -> str:
    """Return the format for the suffix of `path`."""
    if path.suffix.lower() not in _FORMATS:
        raise InputError(
            f"cannot infer the format from the suffix of {path}; give {format_option('format')}: {_FORMAT_NAMES}"
        )
    return _FORMATS[path.suffix.lower()]


def format_graph(graph: Solution, format: str, strengths: Iterable[Strength] = ()) -> str:
    """Return `graph` as text in `format`. DOT and GraphML include `strengths` as edge attributes."""
    if format not in _FORMATTERS:
        raise InputError(f"there is no format {format!r}; choose from {_FORMAT_NAMES}")
    return _FORMATTERS[format](graph, {entry.edge: entry for entry in strengths})


def _format_dot(graph: Solution, strengths: Strengths) -> str:
    node_ids = {name: quote_dot_string(escape_xml(name).replace("\\", "\\\\")) for name in graph.variables}
    lines = [f"  {node} [label={quote_dot_string(format_graphviz_label(name))}];" for name, node in node_ids.items()]
    attributes = {edge: f' [{entry.measure}="{entry.value!r}"]' for edge, entry in strengths.items()}
    lines += [f"  {node_ids[edge[0]]} -- {node_ids[edge[1]]}{attributes.get(edge, '')};" for edge in graph.edges]
    return "\n".join(["graph {", *lines, "}\n"])


def _format_graphml(graph: Solution, strengths: Strengths) -> str:
    root = ElementTree.Element("graphml", xmlns="http://graphml.graphdrawing.org/xmlns")
    for measure in sorted({entry.measure for entry in strengths.values()}):
        ElementTree.SubElement(root, "key", {"id": measure, "for": "edge", "attr.name": measure, "attr.type": "double"})
    body = ElementTree.SubElement(root, "graph", edgedefault="undirected")
    for name in graph.variables:
        ElementTree.SubElement(body, "node", id=escape_xml(name))
    for first, second in graph.edges:
        edge = ElementTree.SubElement(body, "edge", source=escape_xml(first), target=escape_xml(second))
        if entry := strengths.get((first, second)):
            ElementTree.SubElement(edge, "data", key=entry.measure).text = repr(entry.value)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True).decode() + "\n"


def _format_adjacency(graph: Solution, _strengths: Strengths) -> str:
    """Return Benchpress's layout: a header, no index column, and a symmetric matrix of 0 and 1."""
    indices = {name: v for v, name in enumerate(graph.variables)}
    matrix = [["0"] * len(indices) for _ in indices]
    for first, second in graph.edges:
        matrix[indices[first]][indices[second]] = matrix[indices[second]][indices[first]] = "1"
    return "".join(",".join(row) + "\n" for row in [list(map(quote_csv_value, graph.variables)), *matrix])


def _format_formula(graph: Solution, _strengths: Strengths) -> str:
    """Return the cliques as generators. With `*`, `MASS::loglm`, `glm` and gRim all read the same model."""
    return "~ " + " + ".join("*".join(map(quote_r_name, clique)) for clique in graph.cliques) + "\n"


_FORMATTERS = {
    "dot": _format_dot,
    "graphml": _format_graphml,
    "adjacency": _format_adjacency,
    "formula": _format_formula,
}
