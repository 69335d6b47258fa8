"""Format a result as text."""

from cmsl.runtime.text import escape_controls, render_lines
from cmsl.solving.result_data import ResultData
from cmsl.structures.solution import Solution

_MAX_TREE_DEPTH = 20  # a deeper branch continues without indentation


def format_overview(result: ResultData) -> str:
    times = ", ".join(f"{phase} {time:.2f} s" for phase, time in result.seconds.items())
    max_size = max(map(len, result.cliques))
    shape = f"{len(result.edges)} edges, {len(result.cliques)} cliques, the largest of size {max_size}"
    rows = {
        "Read": result.read,
        "Status": format_status(result),
        "Score": f"{result.score:.6f} ({result.score_name})",
        "Bound": "none" if result.upper_bound is None else f"{result.upper_bound:.6f} (gap {result.gap:.6f})",
        "Graph": shape if result.edges else _describe_empty_graph(result),
        "Backend": f"{result.backend} ({times}); this graph found after {result.improvements[-1][0]:.2f} s",
    }
    return "\n".join(escape_controls(f"{label + ':':9}{text}") for label, text in rows.items() if text)


def format_summary(result: ResultData) -> str:
    lines = [format_overview(result)]
    if result.firmness:
        if result.status != "optimal":
            lines += ["", "Losses are measured from a graph that is not proven best; a negative one beats it."]
        return "\n".join([*lines, "", repr(result.firmness)]).rstrip()
    if result.edges:
        lines += ["", "Junction tree (each clique lists in [ ] what it shares with its parent):"]
        lines += _format_junction_tree(result.solution)
    return "\n".join([*lines, *_format_top_graphs(result)] if result.top else lines)


def _format_top_graphs(result: ResultData) -> list[str]:
    rows, best_edges = [("rank", "score", "loss", "against the best")], set(result.edges)
    for rank, (score, edges) in enumerate(result.top, 1):
        changed = best_edges.symmetric_difference(edges)
        changes = [f"+ {u} -- {v}" for u, v in filter(changed.__contains__, edges)]
        changes += [f"- {u} -- {v}" for u, v in filter(changed.__contains__, result.edges)]
        rows.append((str(rank), f"{score:.6f}", f"{max(0.0, result.score - score):.3f}", ", ".join(changes)))
    # `format_table` takes seconds for 10,000 rows, and the three aligned columns are plain ASCII.
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    lines = [
        "  ".join(["", *map(str.rjust, row[:3], widths, strict=True), escape_controls(row[3])]).rstrip() for row in rows
    ]
    proof = "proven" if result.top_proven else "not proven; better ones may be missing"
    return ["", f"The best graphs ({proof}):", *lines]


def _describe_empty_graph(result: ResultData) -> str:
    """Claim independence only if optimality is proven among all graphs."""
    is_restricted = result.max_clique_size is not None or bool(result.instance and result.instance.forbidden)
    if result.completion and result.completion.proven:
        return "no edges"
    if result.status != "optimal":
        return "no edges were found, which does not show that there are none"
    return "no edges" if is_restricted else "no edges: the best model has every variable independent of the others"


def format_status(result: ResultData) -> str:
    limit_clause = f" among graphs with cliques of at most {result.max_clique_size}" * bool(result.max_clique_size)
    if result.status == "optimal":
        return f"optimal{limit_clause}"
    imputation_clause = " for the table as EM completed its missing cells" * bool(result.completion)
    if result.completion and result.completion.proven:
        return f"feasible; proven best{limit_clause}{imputation_clause}"
    text = f"feasible, not proven optimal{imputation_clause}" + (f" ({result.stopped})" if result.stopped else "")
    if result.proven_clique_size:
        text += f"; no graph with cliques of at most {result.proven_clique_size} is better"
    return text


def _format_junction_tree(solution: Solution) -> list[str]:
    from rich.text import Text
    from rich.tree import Tree

    class PlainTree(Tree):
        TREE_GUIDES = [("   ", "|  ", "|- ", "`- ")] * 3  # any terminal and encoding can show these

    forest = PlainTree("", hide_root=True)
    nodes: list[tuple[Tree, int]] = []
    for clique, separator, parent in zip(solution.cliques, solution.separators, solution.parents, strict=True):
        residual = ", ".join(name for name in clique if name not in separator)
        parent_node, depth = (forest, 0) if parent is None else nodes[parent]
        if depth == _MAX_TREE_DEPTH:
            parent_node, depth, residual = forest, 0, f"{residual} (continued from above)"
        label = f"[{', '.join(separator)}] {residual}" if separator else residual
        nodes.append((parent_node.add(Text(escape_controls(label))), depth + 1))
    return render_lines(forest, indent=2)
