"""Compare each field of a result with the data. Every field has a check, or a reason why it has none."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cmsl.data.column import format_names
from cmsl.errors import VerificationError
from cmsl.instance import Instance
from cmsl.structures.solution import Solution
from cmsl.verifier import create_caching_verifier, get_tolerance

_STRENGTH_TOLERANCE = 1e-4  # absolute; covers the inverse of a covariance with a condition number of 1e12


@dataclass(frozen=True)
class Claims:
    """A record that matches `RESULT_SCHEMA`, with the verified `score` of its edges on `instance`."""

    record: dict[str, Any]
    instance: Instance
    score: float

    @cached_property
    def graph(self) -> Solution:
        return Solution.from_edges(self.instance.names, self.record["edges"])


def to_sets(groups: Iterable[Sequence[str]]) -> set[frozenset[str]]:
    """Return the edges or cliques in `groups` in a form that ignores order."""
    return set(map(frozenset, groups))


def _require_equal(claims: Claims, name: str, expected: object) -> None:
    if claims.record[name] != expected:
        recorded = json.dumps(claims.record[name])
        raise VerificationError(f"{name!r} is recorded as {recorded}, but the problem has {json.dumps(expected)}")


def _require_same_names(claims: Claims, name: str, expected: Iterable[str]) -> None:
    recorded, actual = Counter(claims.record[name]), Counter(expected)
    if difference := (recorded - actual) + (actual - recorded):
        raise VerificationError(f"{name!r} and the data differ in {format_names(difference)}")


def _require_bound(claims: Claims, bound: float | None) -> None:
    if bound is not None and claims.score > bound + get_tolerance(claims.score):
        raise VerificationError(f"the graph scores {claims.score:.6f}, above the recorded upper bound {bound:.6f}")


def _is_tight(claims: Claims, bound: float | None) -> bool:
    return bound is not None and bound - claims.score <= 2 * get_tolerance(claims.score)


def _check_upper_bound(claims: Claims) -> None:
    bound = claims.record["upper_bound"]
    if bound is not None and claims.instance.observed_dataset:
        raise VerificationError(f"'upper_bound' must be null for a table with missing values, got {bound}")
    _require_bound(claims, bound)


def _check_score(claims: Claims) -> None:
    recorded = claims.record["score"]
    if not abs(claims.score - recorded) <= get_tolerance(claims.score):
        raise VerificationError(f"the graph scores {claims.score:.6f} on this data, not the recorded {recorded:.6f}")


def _check_status(claims: Claims) -> None:
    if claims.record["status"] != "feasible" and not _is_tight(claims, claims.record.get("upper_bound")):
        raise VerificationError("the result is marked optimal, but records no bound that meets its score")


def _check_gap(claims: Claims) -> None:
    gap, bound = claims.record["gap"], claims.record.get("upper_bound")
    expected = None if bound is None else bound - claims.score
    if gap is None or expected is None:
        is_equal = gap is expected
    else:
        is_equal = abs(gap - expected) <= get_tolerance(claims.score) + get_tolerance(expected)
    if not is_equal:
        raise VerificationError(f"'gap' is recorded as {gap}, but 'upper_bound' minus the score is {expected}")


def _check_cliques(claims: Claims) -> None:
    if sorted(map(sorted, claims.record["cliques"])) != sorted(map(sorted, claims.graph.cliques)):
        raise VerificationError("'cliques' are not the maximal cliques of 'edges'")


def _get_tree(claims: Claims) -> tuple[list[set[str]], dict[int, int]]:
    """Return the recorded cliques, and the index of each child clique's parent."""
    cliques = list(map(set, claims.record.get("cliques", claims.graph.cliques)))
    tree = claims.record.get("junction_tree", claims.graph.junction_tree)
    parents = {child: parent for parent, child in tree if parent < child < len(cliques)}
    if len(parents) != len(tree):
        raise VerificationError("'junction_tree' must give each clique at most one earlier parent")
    if to_sets(map(tuple, cliques)) != to_sets(claims.graph.cliques):
        raise VerificationError("'cliques' do not match 'edges'")
    return cliques, parents


def _check_junction_tree(claims: Claims) -> None:
    # The cliques that contain a variable are connected exactly if just one has no parent that contains it.
    cliques, parents = _get_tree(claims)
    root_counts = Counter(
        name
        for index, clique in enumerate(cliques)
        for name in (clique - cliques[parents[index]] if index in parents else clique)
    )
    if set(root_counts.values()) != {1}:
        raise VerificationError("'junction_tree' lacks the running intersection property")


def _check_separators(claims: Claims) -> None:
    cliques, parents = _get_tree(claims)
    expected = [
        sorted(clique & cliques[parents[index]]) if index in parents else [] for index, clique in enumerate(cliques)
    ]
    if list(map(sorted, claims.record["separators"])) != expected:
        raise VerificationError("'separators' are not the intersections of each clique with its parent")


def _check_strengths(claims: Claims) -> None:
    from cmsl.model.registry import compute_edge_strengths

    if not (recorded := claims.record["strengths"]):  # as in a version-1 result that was saved again
        return
    expected = {frozenset(entry.edge): entry for entry in compute_edge_strengths(claims.instance.score, claims.graph)}
    if Counter(frozenset(item["edge"]) for item in recorded) != Counter(expected.keys()):
        raise VerificationError("'strengths' must have one entry for each edge")
    for item in recorded:
        entry = expected[frozenset(item["edge"])]
        if item.keys() != {"edge", entry.measure} or not abs(item[entry.measure] - entry.value) <= _STRENGTH_TOLERANCE:
            raise VerificationError(f"'strengths' has {item}, but the data give {entry.measure} {entry.value:.6f}")


def _check_top(claims: Claims) -> None:
    if not (top := claims.record["top"]):
        return
    verify_graph, lowest_score = create_caching_verifier(claims.instance), claims.score
    graphs = [frozenset(to_sets(item["edges"])) for item in top]
    if graphs[0] != to_sets(claims.graph.edges):
        raise VerificationError("the first graph of 'top' differs from 'edges'")
    if len(set(graphs)) != len(graphs):
        raise VerificationError("'top' lists a graph twice")
    for rank, item in enumerate(top, 1):
        try:
            score = verify_graph(item["edges"])
        except VerificationError as error:
            raise VerificationError(f"graph {rank} of 'top' is not allowed: {error}") from error
        if not abs(score - item["score"]) <= get_tolerance(score):
            raise VerificationError(f"graph {rank} of 'top' scores {score:.6f}, not the recorded {item['score']:.6f}")
        if not score <= lowest_score + 2 * get_tolerance(score):
            raise VerificationError(f"graph {rank} of 'top' scores above an earlier one")
        lowest_score = min(lowest_score, score)


def _check_firmness(claims: Claims) -> None:
    if (firmness := claims.record["firmness"]) is None:
        return
    edges, names = to_sets(claims.graph.edges), set(claims.instance.names)
    present, absent = (to_sets(item["edge"] for item in firmness[key]) for key in ("present", "absent"))
    if present != edges or not all(len(edge & names) == 2 and edge not in edges for edge in absent):
        raise VerificationError("'firmness' must list the graph's edges as present, and only non-edges as absent")


def _check_completion(claims: Claims) -> None:
    if (completion := claims.record["completion"]) is None:
        return
    if not claims.instance.observed_dataset:
        raise VerificationError("'completion' is recorded, but the table has no missing values")
    _require_bound(claims, completion["upper_bound"])
    if completion["proven"] and not _is_tight(claims, completion["upper_bound"]):
        raise VerificationError("'completion' is marked proven, but records no bound that meets the score")


Check = Callable[[Claims], None]
PROBLEM_CHECKS: dict[str, Check] = {
    "variables": lambda claims: _require_same_names(claims, "variables", claims.instance.names),
    "continuous": lambda claims: _require_same_names(claims, "continuous", claims.instance.continuous),
    "score_name": lambda claims: _require_equal(claims, "score_name", claims.instance.score.name),
    "max_clique_size": lambda claims: _require_equal(claims, "max_clique_size", claims.instance.binding_clique_limit),
    "upper_bound": _check_upper_bound,
}
"""Claims that hold for every allowed graph, and so also for one that was edited."""
GRAPH_CHECKS: dict[str, Check] = {
    "score": _check_score,
    "status": _check_status,
    "gap": _check_gap,
    "cliques": _check_cliques,
    "junction_tree": _check_junction_tree,
    "separators": _check_separators,
    "strengths": _check_strengths,
    "top": _check_top,
    "firmness": _check_firmness,
    "completion": _check_completion,
}
"""Claims about the recorded graph."""
INPUT_FIELDS = ("format", "format_version", "options", "edges")
"""These select the problem and the graph to check. `load` and `verify` reject invalid ones."""
_RUN_LOG_FIELDS = ("backend", "presolve", "stopped", "seconds", "improvements", "counters", "notes")
UNCHECKED_REASONS = {
    "proven_clique_size": "that no graph with smaller cliques is better",
    "top_proven": "that no better graph is missing from top",
    "firmness": "the edge losses and bootstrap frequencies",
    "completion": "the bound and optimality on the completed table",
    "read": "it differs from the data described above",
    **dict.fromkeys(_RUN_LOG_FIELDS, "the log of the run"),
}
"""What neither the data nor a certificate can confirm. The report lists each field that is not empty."""
