import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest

from cmsl import InputError, Unsupported
from cmsl.model.export.edge_styles import style_by_loss
from cmsl.model.export.graph_plot import PlotOptions, render_plot
from cmsl.model.losses import EdgeLoss
from cmsl.structures.graphs import triangulate
from cmsl.structures.solution import Solution
from tests.model.cases import SPECIAL_CHARACTER_NAMES, build_path_graph, extract_svg_text, fit_discrete_model
from tests.support import make_names


def find_svg_paths(svg, svg_class):
    groups = ElementTree.fromstring(svg).iterfind(f".//{{*}}g[@class='{svg_class}']")
    return {group.findtext("{*}title"): group.find("{*}path") for group in groups}


def test_names_are_escaped():
    svg = render_plot(build_path_graph((*SPECIAL_CHARACTER_NAMES, "<script>", "bell\x07")), "svg")
    assert {*SPECIAL_CHARACTER_NAMES, "<script>", "bell\\x07", "Graph", "Junction tree"} <= set(extract_svg_text(svg))
    assert b"<script" not in svg


def test_long_name_is_wrapped_without_truncation():
    name = "household_income_before_tax_in_the_previous_year"
    lines = extract_svg_text(render_plot(Solution.from_edges([name], []), "svg"))
    assert name in "".join(lines)
    assert max(map(len, lines)) <= 25


def test_nodes_do_not_overlap():
    rng = np.random.default_rng(0)
    variables = [f"question {v} " + "about things " * (v % 4) for v in range(60)]
    edges = [(variables[rng.integers(v)], variables[v]) for v in range(1, 55)]
    boxes = []
    for path in find_svg_paths(render_plot(Solution.from_edges(variables, edges), "svg"), "node").values():
        if path is not None:
            points = read_path_points(path)
            boxes.append((points.min(axis=0), points.max(axis=0)))
    assert len(boxes) > 120
    assert not any((a[0] < b[1]).all() and (b[0] < a[1]).all() for a, b in combinations(boxes, 2))


def read_path_points(path):
    return np.array([point.split(",") for point in path.get("d")[1:].replace("C", " ").split()], float)


@pytest.mark.parametrize("seed", range(3))
def test_no_edge_of_dense_graph_passes_under_another_node(seed):
    rng, names = np.random.default_rng(seed), make_names(30)
    edges = triangulate(30, [pair for pair in combinations(range(30), 2) if rng.random() < 0.15])
    graph = Solution.from_edges(names, [(names[u], names[v]) for u, v in edges])
    svg = render_plot(graph, "svg", options=PlotOptions(only="graph"))
    boxes = {name: read_path_points(path) for name, path in find_svg_paths(svg, "node").items()}
    times, routes = np.linspace(0, 1, 200)[:, None], find_svg_paths(svg, "edge")
    bernstein = [1, 3, 3, 1] * times ** np.arange(4) * (1 - times) ** np.arange(3, -1, -1)
    assert len(routes) == len(edges) > 90
    for title, path in routes.items():
        controls = read_path_points(path)
        points = np.vstack([bernstein @ controls[start : start + 4] for start in range(0, len(controls) - 1, 3)])
        crossed = {name for name, box in boxes.items() if ((box.min(0) < points) & (points < box.max(0))).all(1).any()}
        assert crossed == set(title.split("--"))


def test_losses_set_edge_width_and_unproven_edges_are_dashed():
    graph = build_path_graph(make_names(4))
    losses = map(EdgeLoss, graph.edges, ["optimal", "optimal", "feasible"], [0.1, 80.0, 9.0], strict=False)
    lines = find_svg_paths(render_plot(graph, "svg", style_by_loss(losses)), "edge")
    weak, strong, unproven = (lines[f"v{v}--v{v + 1}"] for v in range(3))
    assert float(weak.get("stroke-width")) < float(unproven.get("stroke-width")) < float(strong.get("stroke-width"))
    assert [bool(line.get("stroke-dasharray")) for line in (weak, strong, unproven)] == [False, False, True]


@pytest.mark.parametrize(("suffix", "magic_bytes"), [("svg", b"<?xml"), ("PNG", b"\x89PNG"), ("pdf", b"%PDF")])
def test_suffix_selects_format(tmp_path, suffix, magic_bytes):
    fit_discrete_model(0)[1].plot(tmp_path / f"net.{suffix}")
    assert (tmp_path / f"net.{suffix}").read_bytes().startswith(magic_bytes)


def test_large_plot_is_scaled_to_png_limit(capfd):
    width, height = struct.unpack(
        ">II", render_plot(build_path_graph([name * 20 for name in make_names(130)]), "png")[16:24]
    )
    assert 1000 < max(width, height) < 2**15
    assert not capfd.readouterr().err


def test_concurrent_plots_are_identical():
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(lambda _: render_plot(build_path_graph(make_names(8)), "svg"), range(6)))) == 1


def test_notebook_shows_plot_or_install_hint(monkeypatch, tmp_path):
    model = fit_discrete_model(0)[1]
    assert "x0" in extract_svg_text(model._repr_mimebundle_()["image/svg+xml"].encode())
    with pytest.raises(InputError, match=r"\.svg, \.png or \.pdf"):
        model.plot(tmp_path / "net.jpg")
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert 'pip install ".[plot]"' in model._repr_mimebundle_()["text/plain"]
    with pytest.raises(Unsupported, match="pygraphviz, which is not installed"):
        model.plot(tmp_path / "net.svg")
