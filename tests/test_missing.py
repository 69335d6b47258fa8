"""Structural EM."""

import json
from dataclasses import replace

import numpy as np
import pytest

import cmsl
from cmsl import InputError, Result, VerificationError
from cmsl.data.score_files import save_scores
from cmsl.data.snapshot import read_snapshot, save_snapshot
from cmsl.model.conditional_gaussian import completion
from cmsl.model.conditional_gaussian.completion import Completer
from cmsl.solving.audit import audit_file
from cmsl.solving.encode import write_model
from cmsl.solving.mixed_reduction import add_auxiliary_vertex
from cmsl.structures.dataset import Dataset, Variable
from tests.mixed_tables import generate_mixed_dataset, mask_values


def generate_incomplete_dataset(kinds, rows=400, seed=0):
    return mask_values(
        generate_mixed_dataset(seed, kinds, rows), np.random.default_rng(seed).random((len(kinds), rows)) < 0.2
    )


@pytest.mark.parametrize("kinds", ["dddd", "cccc", "dcdc"])
def test_result_is_proven_only_for_its_completion_and_verifies(kinds, tmp_path):
    dataset, path = generate_incomplete_dataset(kinds), tmp_path / "result.json"
    result = cmsl.solve(dataset, score="cg-bge", seed=3, threads=1)
    assert (result.status, result.upper_bound, result.completion.proven) == ("feasible", None, True)
    assert result.edges
    repeated = cmsl.solve(result.instance, seed=3, threads=2)
    assert (repeated.status, repeated.score, repeated.completion) == ("feasible", result.score, result.completion)
    result.save(path)
    report = audit_file(dataset, path, {})
    assert report.score == result.score
    assert report.remark == "That matches the recorded score of the completed table."
    assert cmsl.verify(Result.load(path).instance_for(dataset), result.edges) == result.score
    path.write_text(json.dumps(json.loads(path.read_text()) | {"score": result.score + 1}))
    with pytest.raises(VerificationError, match="not the recorded"):
        audit_file(dataset, path, {})


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("rows", "weight"), [(600, 1), (27, 200)])
def test_jointly_missing_values_create_no_edge(seed, rows, weight):
    variables = tuple(Variable(name, ("a", "b", "c")) for name in "xyz")
    codes = np.array(np.unravel_index(np.arange(rows) % 27, (3, 3, 3)))
    dataset = Dataset(variables, tuple(np.tile(codes, 2)), np.full(2 * rows, weight))
    mask = np.outer([True, True, False], np.arange(2 * rows) >= rows)
    assert cmsl.solve(mask_values(dataset, mask), seed=seed).edges == ()


def test_fit_corrects_for_values_missing_at_random():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    y = 2 * x + rng.normal(size=2000)
    answer = cmsl.solve({"x": x, "y": np.where(x > 0.5, np.nan, y)}, score="bge").fit().query("y")
    assert (answer.mean, answer.sd) == (pytest.approx([y.mean()], abs=0.1), pytest.approx([y.std()], abs=0.1))


def test_em_respects_constraints_and_constant_columns():
    dataset = generate_incomplete_dataset("dcdcc")
    dataset = replace(dataset, columns=(*dataset.columns[:4], 0 * dataset.columns[4] + 0.1))
    result = cmsl.solve(dataset, score="cg-bge", require=[("x1", "x3")], forbid=[("x0", "x1")], max_clique_size=2)
    assert ("x1", "x3") in result.edges
    assert set(result.fit().sample(3)["x4"]) == {0.1}


def test_stopped_em_returns_verifiable_graph(monkeypatch):
    dataset, step = generate_incomplete_dataset("dcdc"), Completer.run_em_iteration

    def interrupt(self, edges):
        if edges:
            raise KeyboardInterrupt
        step(self, edges)

    results = [cmsl.solve(dataset, score="cg-bge", time_limit=0)]
    monkeypatch.setattr(Completer, "run_em_iteration", interrupt)
    results.append(cmsl.solve(dataset, score="cg-bge"))
    assert [result.stopped for result in results] == ["time limit", "interrupted"]
    for result in results:
        assert cmsl.verify(result.instance_for(dataset), result.edges) == result.score


def test_operations_on_incomplete_data_raise_with_hint(tmp_path):
    instance = cmsl.load(generate_incomplete_dataset("ddd"), score="bdeu")
    for call in (
        lambda: cmsl.edges(instance),
        lambda: save_scores(instance, tmp_path / "all.score"),
        lambda: write_model(instance, tmp_path / "model.wcnf"),
    ):
        with pytest.raises(InputError, match="drop_missing=True or missing_as='level'"):
            call()
    with pytest.raises(InputError, match=r"result\.instance"):
        cmsl.verify(instance, [])


def test_snapshot_keeps_types_and_missing_values(tmp_path):
    instance = cmsl.load(generate_incomplete_dataset("dcdc"), ess=3, alpha_mu=2)
    copy = read_snapshot(save_snapshot(instance, tmp_path, "gaps", ""))
    assert cmsl.solve(copy).score == cmsl.solve(instance).score


def test_selection_of_completed_data_may_include_auxiliary_vertex():
    completed = cmsl.solve(generate_incomplete_dataset("dcdc"), score="cg-bge").instance
    assert cmsl.solve(add_auxiliary_vertex(completed).select([0, 1, 4]), backend="dp").status == "optimal"


def test_subsampled_em_matches_full_em(monkeypatch):
    dataset, edges = generate_incomplete_dataset("dcc", rows=4000), (("x0", "x1"), ("x1", "x2"))
    expected = completion.impute_under_graph(dataset, edges)
    monkeypatch.setattr(completion, "_MIN_SUBSAMPLE_ROWS", 300)
    actual = completion.impute_under_graph(dataset, edges)
    assert actual.sample_count == expected.sample_count
    assert np.cov(actual.columns) == pytest.approx(np.cov(expected.columns), rel=0.03)
