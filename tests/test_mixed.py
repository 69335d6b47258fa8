"""The best strongly decomposable graph, against enumeration by the verifier."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import combinations, compress, product

import pytest
from pysat.examples.rc2 import RC2
from pysat.formula import WCNF

import cmsl
from cmsl import InputError, Instance, VerificationError
from cmsl.analysis.cached_score import CachedScore
from cmsl.data.score_files import save_scores
from cmsl.scores.registry import build_score
from cmsl.solving.encode import write_model
from cmsl.solving.presolve import PRESOLVE_LEVELS
from tests.mixed_tables import generate_mixed_dataset

CONSTRAINTS = {
    "free": {},
    "forest": {"max_clique_size": 2},
    "triangles": {"max_clique_size": 3, "edge_penalty": -1.5},
    "path": {"required": (("x0", "x1"), ("x0", "x2")), "forbidden": (("x3", "x4"),)},
}


def build_instance(seed, kinds="cddcd", rows=150, score="cg-bge", **constraints):
    dataset = generate_mixed_dataset(seed, kinds, rows)
    return Instance(dataset.names, build_score(dataset, score), **constraints)


def enumerate_scores(instance):
    instance = replace(instance, score=CachedScore(instance.score))
    pairs, scores = list(combinations(instance.names, 2)), {}
    for mask in product([0, 1], repeat=len(pairs)):
        with suppress(VerificationError):
            edges = tuple(compress(pairs, mask))
            scores[edges] = cmsl.verify(instance, edges)
    return scores


@cache
def solve_by_enumeration(seed, name):
    instance = build_instance(seed, score=["cg-bge", "cg-bic"][seed % 2], **CONSTRAINTS[name])
    return instance, max(enumerate_scores(instance).values())


@pytest.mark.parametrize("name", CONSTRAINTS)
@pytest.mark.parametrize("backend", ["auto", "bnb", "brute", "cpsat", "dp", "local", "lp", "maxsat"])
def test_backend_finds_best_strongly_decomposable_graph(backend, name):
    for seed, presolve in enumerate(PRESOLVE_LEVELS):
        instance, best = solve_by_enumeration(seed, name)
        result = cmsl.solve(instance, backend=backend, presolve=presolve)
        assert result.score == pytest.approx(best, abs=1e-6)
        assert result.status == "optimal" or backend == "local"
        assert (result.variables, result.max_clique_size) == (instance.names, instance.max_clique_size)


def test_strong_decomposability_lowers_optimum():
    instance, best = solve_by_enumeration(0, "free")
    unrestricted = CachedScore(instance.score)
    unrestricted.discrete = frozenset()
    assert cmsl.solve(replace(instance, score=unrestricted)).score > best + 1


def test_verifier_names_forbidden_path():
    edges = [("x1", "x0"), ("x0", "x3"), ("x3", "x2")]
    with pytest.raises(VerificationError, match="the path 'x1' - 'x0' - 'x3' - 'x2' joins"):
        cmsl.verify(build_instance(0), edges)


def test_constraints_conflict_with_strong_decomposability():
    constraints = {"required": (("x0", "x1"), ("x0", "x2"), ("x3", "x4")), "forbidden": (("x1", "x2"),)}
    with pytest.raises(InputError, match=r"no strongly decomposable graph has .*'x0'-'x2' and none of"):
        cmsl.solve(build_instance(0, **constraints))


def test_edge_losses_match_enumeration():
    instance = build_instance(3, "cddc")
    scores, result = enumerate_scores(instance), cmsl.edges(instance, absent=6)
    for entry in (*result.firmness.present, *result.firmness.absent):
        other = max(s for edges, s in scores.items() if (entry.edge in edges) != (entry.edge in result.edges))
        assert entry.loss == pytest.approx(result.score - other, abs=1e-6)


def test_zero_time_limit_returns_best_feasible_forest():
    instance = build_instance(4, "cd" * 20)
    forest = cmsl.solve(instance, max_clique_size=2)
    assert forest.status == "optimal"
    assert cmsl.solve(instance, time_limit=0).score == pytest.approx(forest.score)


@pytest.mark.parametrize(("kinds", "proven"), [("cddcd", 2), ("cddcc", 3)])
def test_proven_clique_size_excludes_auxiliary_vertex(kinds, proven):
    backend = cmsl.Backend(lambda search: search.record_proven_clique_size(3), summary="")
    assert cmsl.solve(build_instance(0, kinds), backend=backend).proven_clique_size == proven


def test_auxiliary_vertex_counts_towards_backend_limit():
    with pytest.raises(cmsl.Unsupported, match="up to 6 mixed variables, not 7"):
        cmsl.solve(build_instance(0, "cddcdcc"), backend="brute")


def test_encoding_keeps_restriction_and_score_file_is_rejected(tmp_path):
    (instance, best), path = solve_by_enumeration(0, "free"), tmp_path / "model.wcnf"
    write_model(instance, path, presolve="none")
    key, assignment = json.loads(path.read_text().splitlines()[0][2:]), RC2(WCNF(str(path))).compute()
    edges = [edge for number, *edge in key["edges"] if number in assignment]
    assert cmsl.verify(instance, edges) == pytest.approx(best)
    with pytest.raises(InputError, match="strongly decomposable"):
        save_scores(instance, tmp_path / "all.score")
