"""Plot a graph, its legend and its junction tree with the Graphviz that pygraphviz bundles.

The panels need different layout programs. Each is laid out separately, and a final pass renders all of them.
"""

import math
import os
import re
import threading
from collections import Counter
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cmsl.errors import InputError, Unsupported, format_option
from cmsl.model.answers import format_choices
from cmsl.model.export.edge_styles import EdgeStyle, EdgeStyles
from cmsl.model.export.quoting import format_graphviz_label
from cmsl.model.export.routing import route_edges
from cmsl.runtime.extras import import_extra
from cmsl.structures.solution import Names, Solution

FORMATS = ("svg", "png", "pdf")
MAX_VARIABLES = 1000  # Graphviz cannot be interrupted, and its time grows fast

_FONT = "Helvetica"
_BOX_STYLE = {"shape": "box", "style": "rounded,filled", "margin": "0.08,0.04", "height": 0.3, "width": 0.3}
_VARIABLE_STYLE = _BOX_STYLE | {"fontname": _FONT, "fontsize": 12, "fillcolor": "#e3eefa", "color": "#35618f"}
_CONTINUOUS_STYLE = {"shape": "ellipse", "fillcolor": "#e4f4e2", "color": "#3d7a45"}
_SEPARATOR_STYLE = {"fontsize": 10, "fillcolor": "white", "color": "#b5b5b5", "height": 0.2}
_GROUP_COLOURS = "#a6cee3 #fdbf6f #b2df8a #fb9a99 #cab2d6 #ffff99 #8dd3c7 #fccde5 #d9b38c #d9d9d9".split()  # noqa: SIM905
_MIN_WIDTH = 0.5  # inches
_MAX_WIDTH = 200
_MAX_LINE_LENGTH = 24
_MAX_LABEL_LINES = 6
_WORD = re.compile(rf"[^ _-]{{0,{_MAX_LINE_LENGTH}}}[ _-]|[^ _-]{{1,{_MAX_LINE_LENGTH}}}")
_PANEL_SPACING = 24  # points, as are the next two
_LEGEND_ENTRY_WIDTH = 58
_MAX_HORIZONTAL_TREE_SIZE = 1200
_SCREEN_DPI = 144
_PRINT_DPI = 300
_MAX_PNG_PIXELS = 40e6
_MAX_PNG_SIDE = 32_000  # Cairo's limit is 32,767 pixels
_GRAPHVIZ_LOCK = threading.Lock()  # the library keeps global state


class PlotOptions(NamedTuple):
    """The keyword arguments of `PlotMixin.plot`."""

    only: str | None = None
    width: float | None = None
    groups: Mapping[str, str] = {}
    around: str | None = None
    title: str = ""

    def validate(self, graph: Solution) -> None:
        """Raise `InputError` unless these options are valid for `graph`."""
        if self.only not in (None, "graph", "tree"):
            raise InputError(f"{format_option('only')} must be graph or tree, got {self.only!r}")
        if self.width is not None and not _MIN_WIDTH <= self.width <= _MAX_WIDTH:
            raise InputError(f"{format_option('width')} must be {_MIN_WIDTH} to {_MAX_WIDTH} inches, got {self.width}")
        if (group_count := len(set(self.groups.values()))) > len(_GROUP_COLOURS):
            raise InputError(f"up to {len(_GROUP_COLOURS)} groups have distinguishable colours, got {group_count}")
        for name in (*self.groups, *([] if self.around is None else [self.around])):
            if name not in graph.variables:
                raise InputError(f"the graph has no variable {name!r}; {format_choices(name, graph.variables)}")


_DEFAULT_OPTIONS = PlotOptions()
_NO_STYLES = EdgeStyles({})


def infer_plot_format(path: Path, library: str = "pygraphviz") -> str:
    """Return the format for the suffix of `path`. Raise a `CmslError` if it is unknown or `library` is missing."""
    format = path.suffix.lower().removeprefix(".")
    if format not in FORMATS:
        raise InputError(f"cannot infer the plot format of {path}; its suffix must be .svg, .png or .pdf")
    import_extra(library, "plot")
    return format


def render_plot(
    graph: Solution,
    format: str,
    edge_styles: EdgeStyles = _NO_STYLES,
    continuous: Names = (),
    options: PlotOptions = _DEFAULT_OPTIONS,
) -> bytes:
    """Return the plot of `graph` in `format`. It shows the edges in `edge_styles`, or else those of `graph`."""
    options.validate(graph)
    edges = dict(edge_styles.by_edge) or dict.fromkeys(graph.edges, EdgeStyle())
    if options.around is not None:
        neighbourhood = {options.around, *(name for edge in edges if options.around in edge for name in edge)}
        edges = {edge: style for edge, style in edges.items() if neighbourhood.issuperset(edge)}
        variables = [name for name in graph.variables if name in neighbourhood]
        graph = Solution.from_edges(variables, filter(neighbourhood.issuperset, graph.edges))
    if len(graph.variables) > MAX_VARIABLES:
        raise Unsupported(
            f"a plot supports at most {MAX_VARIABLES:,} variables, got {len(graph.variables):,}; "
            f"give {format_option('around')}, or export GraphML for a graph viewer"
        )
    graphviz = import_extra("pygraphviz", "plot")
    colours = dict(zip(dict.fromkeys(options.groups.values()), _GROUP_COLOURS, strict=False))
    node_styles = {name: dict(_CONTINUOUS_STYLE) if name in continuous else {} for name in graph.variables}
    for name in node_styles.keys() & options.groups.keys():
        node_styles[name] |= {"fillcolor": colours[options.groups[name]], "color": "#555555"}
    with _GRAPHVIZ_LOCK:
        _load_fonts(graphviz)
        panels: list[tuple[str, Any]] = [(format_graphviz_label(options.title), None)] * bool(options.title)
        if options.only != "tree":
            caption = "Graph" * (options.only is None) if edges else "Graph (no edges)"
            panels.append((caption, _lay_out_network(graphviz.AGraph(), edges, node_styles)))
            is_mixed = 0 < len(continuous) < len(node_styles)
            boxes = {"categorical": {}, "continuous": _CONTINUOUS_STYLE} if is_mixed else {}
            boxes |= {label: {"fillcolor": colour, "color": "#555555"} for label, colour in colours.items()}
            if edge_styles.legend or boxes:
                panels.append(("", _lay_out_legend(graphviz.AGraph(), edge_styles, boxes)))
        if options.only != "graph":
            tree = _lay_out_tree(graphviz.AGraph(), graph, horizontal=True)
            if _measure_size(tree) > _MAX_HORIZONTAL_TREE_SIZE:  # a deep tree is more compact vertically
                tree = min(tree, _lay_out_tree(graphviz.AGraph(), graph, horizontal=False), key=_measure_size)
            panels.append(("Junction tree" * (options.only is None), tree))
        page = graphviz.AGraph(pad=0.15, bgcolor="white", outputorder="edgesfirst")
        width, height = _stack_panels(page, panels)
        if options.width:  # the exclamation mark also allows scaling up
            page.graph_attr["size"] = f"{options.width},{_MAX_PNG_SIDE}!"
            width, height = 72 * options.width, 72 * options.width * height / width
        if format == "png":
            max_scale = min(math.sqrt(_MAX_PNG_PIXELS / (width * height)), _MAX_PNG_SIDE / max(width, height))
            page.graph_attr["dpi"] = min(_PRINT_DPI if options.width else _SCREEN_DPI, int(72 * max_scale))
        page.has_layout = True
        return page.draw(format=format)


@cache
def _load_fonts(graphviz: Any) -> None:
    """Initialise the bundled Fontconfig with stderr redirected: it warns about every setting newer than itself."""
    saved_stderr = os.dup(2)
    try:
        with open(os.devnull, "wb") as null_device:
            os.dup2(null_device.fileno(), 2)
        graphviz.AGraph({"text": []}).layout("dot")
    finally:
        os.dup2(saved_stderr, 2)
        os.close(saved_stderr)


def _wrap_words(words: list[str]) -> list[str]:
    lines = words[:1]
    for word in words[1:]:
        if len(lines[-1] + word.rstrip()) <= _MAX_LINE_LENGTH:
            lines[-1] += word
        else:
            lines.append(word)
    return lines


def _format_label(names: Names) -> str:
    """Return a label of `names`. Short names share a line, and long ones wrap at spaces, hyphens and underscores."""
    words = []
    for position, name in enumerate(names, 1):
        lines = _wrap_words(_WORD.findall(name)) or [""]
        if len(lines) > _MAX_LABEL_LINES:
            lines[_MAX_LABEL_LINES - 2 : -1] = ["…"]
        words += [*lines[:-1], lines[-1] + (", " if position < len(names) else "")]
    return format_graphviz_label(*(line.rstrip(" ") for line in _wrap_words(words)))


def _lay_out_network(panel: Any, edges: Mapping[tuple[str, str], EdgeStyle], styles: dict[str, dict[str, str]]) -> Any:
    panel.graph_attr.update(overlap="vpsc", sep="+12", pack=14, packmode="node")
    panel.node_attr.update(_VARIABLE_STYLE)
    node_ids = {name: f"v{v}" for v, name in enumerate(styles)}
    for name, style in styles.items():
        panel.add_node(node_ids[name], label=_format_label((name,)), **style)
    # In inches: a long name and a high degree both need more distance to the neighbours.
    degree = Counter(name for edge in edges for name in edge)
    radii = {name: 0.03 * min(len(name), _MAX_LINE_LENGTH) + 0.25 * math.sqrt(degree[name]) for name in degree}
    # The strongest edges, one or two per variable, determine the layout. The others matter less in denser graphs.
    strengths = sorted(edge_style.strength for edge_style in edges.values())
    typical_strength = strengths[-1 - min(len(edges) // 2, 3 * len(styles) // 2)] if edges else 0.0
    max_stretch = 0.7 + len(edges) / len(styles)
    for (first, second), edge_style in sorted(edges.items(), key=lambda item: item[1].strength):
        stretch = min(max(((typical_strength + 0.05) / (edge_style.strength + 0.05)) ** 2, 0.55), max_stretch, 5)
        length = stretch * (radii[first] + radii[second])
        panel.add_edge(node_ids[first], node_ids[second], len=length, **edge_style.attributes)
    panel.layout("neato")
    _route_panel_edges(panel)
    return panel


def _route_panel_edges(panel: Any) -> None:
    """Replace the straight edges of the laid-out `panel`, and extend its bounding box to cover them."""
    indices, edges = {node: index for index, node in enumerate(panel.nodes())}, panel.edges()
    centres = np.array([node.attr["pos"].split(",") for node in indices], float)
    sizes = 72 * np.array([(node.attr["width"], node.attr["height"]) for node in indices], float)
    routes = list(route_edges(centres, sizes, [(indices[first], indices[second]) for first, second in edges]))
    for edge, points in zip(edges, routes, strict=True):
        edge.attr["pos"] = " ".join(f"{x},{y}" for x, y in points)
    corners = np.vstack([np.array(panel.graph_attr["bb"].split(","), float).reshape(2, 2), *routes])
    panel.graph_attr["bb"] = ",".join(map(str, (*corners.min(axis=0), *corners.max(axis=0))))


def _lay_out_legend(panel: Any, edge_styles: EdgeStyles, boxes: Mapping[str, Mapping[str, str]]) -> Any:
    """Lay out in `panel` a row of labelled edge styles, and a row of `boxes`."""
    panel.node_attr.update(_VARIABLE_STYLE, fontsize=10)
    plain, span = {"shape": "plain", "style": ""}, _LEGEND_ENTRY_WIDTH * len(edge_styles.legend)
    if edge_styles.legend:
        panel.add_node("legend_title", label=edge_styles.legend_title, pos="0,0", **plain)
    for index, (label, edge_style) in enumerate(edge_styles.legend):
        centre = (index + 0.5) * _LEGEND_ENTRY_WIDTH - span / 2
        for end in (-1, 1):
            panel.add_node(f"key{index}{end}", label="", pos=f"{centre + 18 * end},-15", width=0, height=0, **plain)
        spline = " ".join(f"{centre + x},-15" for x in (-18, -6, 6, 18))
        panel.add_edge(f"key{index}-1", f"key{index}1", pos=spline, **edge_style.attributes)
        panel.add_node(f"key{index}", label=label, pos=f"{centre},-28", **plain)
    widths = [24 + 7 * min(len(label), _MAX_LINE_LENGTH) for label in boxes]
    left, box_y = -sum(widths) / 2, -54 * bool(edge_styles.legend)
    for index, ((label, style), width) in enumerate(zip(boxes.items(), widths, strict=True)):
        panel.add_node(f"box{index}", label=_format_label((label,)), pos=f"{left + width / 2},{box_y}", **style)
        left += width
    half_width = max(span, sum(widths), 5.2 * len(edge_styles.legend_title)) / 2
    panel.graph_attr["bb"] = f"{-half_width},{box_y - 12 if boxes else -34},{half_width},0"
    return panel


def _lay_out_tree(panel: Any, graph: Solution, horizontal: bool) -> Any:
    panel.graph_attr.update(rankdir="LR" if horizontal else "TB", nodesep=0.1, ranksep=0.3)
    panel.node_attr.update(_BOX_STYLE, fontname=_FONT, fontsize=12, fillcolor="#fdf1dc", color="#a8741a")
    panel.edge_attr.update(color="#a8741a", tailport="e" if horizontal else "s", headport="w" if horizontal else "n")
    for c, clique in enumerate(graph.cliques):
        panel.add_node(f"c{c}", label=_format_label(clique))
    separators: dict[tuple[int, Names], str] = {}
    for inner, outer in _orient_tree(graph):
        separator = graph.separators[max(inner, outer)]
        node_id = separators.setdefault((inner, separator), f"s{outer}")
        panel.add_node(node_id, label=_format_label(separator), **_SEPARATOR_STYLE)
        panel.add_edges_from([(f"c{inner}", node_id), (node_id, f"c{outer}")])
    panel.layout("dot")
    return panel


def _measure_size(panel: Any) -> float:
    return max(map(float, panel.graph_attr["bb"].split(",")))


def _orient_tree(graph: Solution) -> list[tuple[int, int]]:
    """Return the junction tree's edges, directed away from the centre of each component to minimise its depth."""
    neighbours: dict[int, set[int]] = {c: set() for c in range(len(graph.cliques))}
    for parent, child in graph.junction_tree:
        neighbours[parent].add(child)
        neighbours[child].add(parent)
    edges = []
    leaves = [c for c, adjacent in neighbours.items() if len(adjacent) == 1]
    for leaf in leaves:  # the list grows as leaves are removed
        for inner in neighbours[leaf]:
            edges.append((inner, leaf))
            neighbours[inner].remove(leaf)
            if len(neighbours[inner]) == 1:
                leaves.append(inner)
    return edges[::-1]


def _stack_panels(page: Any, panels: list[tuple[str, Any]]) -> tuple[float, float]:
    """Copy the laid-out `panels` onto `page`, each centred below its caption, and return the size in points."""
    width = height = 0.0
    for index, (caption, panel) in enumerate(panels):
        if caption:
            page.add_node(f"caption{index}", label=caption, pos=f"0,{-height}", shape="plain", fontname=f"{_FONT}-Bold")
            height += _PANEL_SPACING
        if panel is None:
            continue
        left, bottom, right, top = map(float, panel.graph_attr["bb"].split(","))
        shift = (-(left + right) / 2, -height - top)
        for node in panel.nodes():
            page.add_node(node, **_translate_position({**panel.node_attr, **node.attr}, shift))
        for edge in panel.edges():
            page.add_edge(*edge, **_translate_position({**panel.edge_attr, **edge.attr}, shift))
        width, height = max(width, right - left), height + top - bottom + 1.5 * _PANEL_SPACING
    return width, height


def _translate_position(attributes: dict[str, str], shift: tuple[float, float]) -> dict[str, str]:
    points = [point.split(",") for point in attributes["pos"].split()]
    return attributes | {"pos": " ".join(f"{float(x) + shift[0]:.1f},{float(y) + shift[1]:.1f}" for x, y in points)}
