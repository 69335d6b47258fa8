"""Scores, instances and objectives are immutable, and a `Search` changes only through its methods."""

import ast
import pickle
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import cmsl
from cmsl import errors
from cmsl.analysis.cached_score import CachedScore
from cmsl.scores.base import SetScore
from cmsl.scores.stored import StoredScore
from cmsl.solving.presolve import PRESOLVE_LEVELS, run_presolve
from cmsl.structures import sets
from tests.support import create_random_dataset, create_random_instance, create_search, list_pairs, make_names

ROOT = Path(__file__).parent.parent
ROWS = np.random.default_rng(0).normal(size=(200, 6)).cumsum(axis=1)


def score_with_large_penalty(members):
    return -1e13 if len(members) > 3 else float(len(members) == 2)


SOURCES = {
    "bic": lambda: cmsl.load(create_random_dataset(np.random.default_rng(3), 12, 100, 4), score="bic"),
    "bge": lambda: cmsl.load(ROWS),
    "function": lambda: cmsl.load(list(make_names(6)), score=score_with_large_penalty),
    "stored": lambda: create_random_instance(0, 6),
}


@pytest.mark.parametrize("level", PRESOLVE_LEVELS)
def test_presolve_does_not_mutate_objective(level):
    search = create_search(SOURCES["bic"]())
    all_sets = sets.unrank_range(12, 12, 0, 2**12)
    before = search.objective.value_of(list_pairs(range(12))), search.objective.values(all_sets)
    run_presolve(level, search)
    assert search.objective.value_of(list_pairs(range(12))) == pytest.approx(before[0])
    assert search.objective.values(all_sets) == pytest.approx(before[1])
    assert search.objective.compute_table() == pytest.approx(before[1])


@pytest.mark.parametrize("source", SOURCES)
def test_solve_does_not_mutate_instance(source):
    instance = SOURCES[source]()
    before = pickle.dumps(instance)
    first, _, third = (cmsl.solve(instance, max_clique_size=size) for size in (2, 4, 2))
    assert (first.status, first.upper_bound) == ("optimal", third.upper_bound)
    assert pickle.dumps(instance) == before


def test_search_state_and_shared_arrays_are_read_only():
    search = create_search(create_random_instance(0, 5, "data"))
    objective = search.objective
    for array in (objective.compute_table(), search.dense_values(), objective.score.data.columns[0]):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    for name in ("best", "upper_bound", "screened_family", "proven_clique_size", "options", "budget", "objective"):
        with pytest.raises(AttributeError):
            setattr(search, name, None)


def test_edge_weights_agree_in_solver_and_verifier():
    instance = create_random_instance(1, 5, "data")
    absent = next(edge for edge in list_pairs(instance.names) if edge not in cmsl.solve(instance).edges)
    result = cmsl.solve(replace(instance, edge_weights={absent[::-1]: 1000.0}))
    assert result.status == "optimal"
    assert result.score == pytest.approx(cmsl.solve(instance, require=[absent]).score + 1000)


@pytest.mark.parametrize("name", ["bge", "gaussian-bic"])
def test_gaussian_selection_keeps_scores_and_fits(name):
    instance = cmsl.load(ROWS, score=name)
    selection = instance.select([4, 0, 2])
    assert selection.score.score_set((0, 1)) == pytest.approx(instance.score.score_set((0, 4)))
    assert cmsl.solve(selection).fit().query("4").mean == pytest.approx([ROWS[:, 4].mean()])


def test_cached_score_forwards_all_members():
    wrapper = CachedScore(SOURCES["bic"]().score)
    members = {name for name in (*vars(SetScore), *SetScore.__annotations__) if not name.startswith("_")}
    assert members <= {*vars(CachedScore), *vars(wrapper)}


def test_overflowing_scores_are_rejected():
    huge = [0, -5e307, -5e307, 1e308, -5e307, -1e308, -1e308, -1.5e308]
    attempts = [
        lambda: StoredScore(3, 3, huge),
        lambda: cmsl.solve(["a", "b", "c"], score=lambda members: huge[2 ** len(members) - 1]),
        lambda: replace(create_random_instance(0, 3), edge_penalty=-1e308),
        lambda: replace(create_random_instance(0, 3), edge_weights={("x0", "x1"): 1e308}),
    ]
    for attempt in attempts:
        with pytest.raises(cmsl.InputError, match="within ±1e"):
            attempt()


@pytest.mark.parametrize("backend", ["lp", "cpsat", "maxsat", "dp", "bnb"])
def test_backend_solves_largest_allowed_scores(backend):
    scores = np.array([0, -5, -5, 10, -5, -10, -10, -15]) * 6e301
    result = cmsl.solve(cmsl.Instance(("a", "b", "c"), StoredScore(3, 3, scores)), backend=backend, presolve="none")
    assert result.score == pytest.approx(3e302) and ("a", "b") in result.edges


def test_format_option_uses_caller_syntax(monkeypatch):
    options = [("max_clique_size", 3), ("header", False), ("exclude", ["a b", "c,d"]), ("drop_rows", -1)]
    assert [errors.format_option(*pair) for pair in options][:2] == ["max_clique_size=3", "header=False"]
    monkeypatch.setattr(errors, "_flags", True)
    flags = ["--max-clique-size 3", "--no-header", "--exclude 'a b,\"c,d\"'", "--drop-rows=-1"]
    assert [errors.format_option(*pair) for pair in options] == flags


def test_public_class_names_are_unique():
    paths_by_name = defaultdict(list)
    for path in (*ROOT.glob("cmsl/**/*.py"), *ROOT.glob("backends/**/*.py")):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                paths_by_name[node.name].append(path.name)
    assert {name: paths for name, paths in paths_by_name.items() if len(paths) > 1} == {}


@pytest.mark.parametrize("effort", [-1.0, float("nan")])
def test_invalid_effort_is_rejected(effort):
    with pytest.raises(cmsl.InputError, match="effort"):
        cmsl.solve(SOURCES["stored"](), backend="local", backend_options={"effort": effort})


def test_directory_is_rejected_as_certificate_before_solving(tmp_path):
    with pytest.raises(IsADirectoryError):
        cmsl.solve(SOURCES["stored"](), backend=cmsl.Backend(pytest.fail, "must not run"), certificate=tmp_path)


@pytest.mark.parametrize(("keyword", "value"), [("top", 2.5), ("seed", 1.5), ("threads", "2"), ("time_limit", "5")])
def test_setting_of_wrong_type_is_rejected(keyword, value):
    with pytest.raises(cmsl.InputError, match=f"{keyword} must be"):
        cmsl.solve(SOURCES["stored"](), **{keyword: value})
