import copy
import io
import json
import random
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import cmsl
from cmsl import checker
from cmsl.checker.problem import CATEGORICAL_SCORES, CheckerProblem
from cmsl.checker.subproblem import extend_sets
from cmsl.methods.lattice import solver
from cmsl.methods.planning import planner
from cmsl.scores.registry import SCORES, build_score
from cmsl.structures.dataset import Dataset, Variable
from cmsl.verifier import get_tolerance
from tests.analysis.enumerated import INSTANCES, add_sampling_weights, build_ranked_instance, score_all_graphs
from tests.mixed_tables import generate_mixed_dataset, mask_values
from tests.support import add_parity, create_random_dataset, create_random_instance, invoke_cli, make_names


def read_certificate(path):
    with np.load(path) as archive:
        return json.loads(archive["proof.json"]), {name: archive[name] for name in archive if name != "proof.json"}


def write_certificate(path, proof, arrays):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("proof.json", json.dumps(proof))
        for name, array in arrays.items():
            np.save(content := io.BytesIO(), array)
            archive.writestr(f"{name}.npy", content.getvalue())
    return path


def walk_steps(steps):
    for step in steps:
        yield step
        yield from walk_steps([*step.get("without", ()), *step.get("with", ())])


def is_accepted(instance, path, claim):
    try:
        checker.check_certificate(instance, path, claim, get_tolerance(claim))
    except cmsl.VerificationError:
        return False
    return True


@pytest.mark.parametrize("name", INSTANCES)
def test_checker_accepts_optimum_and_rejects_lower_claim(name, tmp_path):
    result = cmsl.solve(instance := INSTANCES[name], certificate=tmp_path / "proof")
    assert (result.status, result.score) == ("optimal", pytest.approx(max(score_all_graphs(instance).values())))
    result.check_certificate(tmp_path / "proof")
    assert not is_accepted(instance, tmp_path / "proof", result.score - 1e-4)


@pytest.mark.parametrize(
    ("kinds", "score"),
    [
        *(("ddddd", name) for name in CATEGORICAL_SCORES),
        ("ccccc", "bge"),
        ("ccccc", "gaussian-bic"),
        ("dcdcc", "cg-bge"),
        ("dcdcc", "cg-bic"),
        ("dcdcc", "rank-bic"),
    ],
)
@pytest.mark.parametrize("has_sampling_weights", [False, True])
def test_checker_scores_match_definitions(kinds, score, has_sampling_weights):
    dataset = replace(generate_mixed_dataset(2, kinds, 60), weights=np.arange(60) % 3)
    check_scores(build_score(add_sampling_weights(dataset) if has_sampling_weights else dataset, score))


@pytest.mark.parametrize("row_count", [2, 5, 30, 400])
@pytest.mark.parametrize("pattern", ["complete", "uniform", "disjoint", "survey"])
def test_checker_ranks_match_definition(pattern, row_count):
    """The columns are tied and quadratic, pooled levels, mostly zero, constant, and a copy."""
    rng = np.random.default_rng(row_count)
    signal = rng.normal(size=row_count)
    codes = np.digitize(signal + rng.normal(size=row_count), np.linspace(-2, 2, 11))
    columns = signal.round(1), codes, (signal**2 + rng.normal(size=row_count) - 2).clip(0), 0 * signal, signal
    variables = [Variable("x0", block="quadratic"), Variable("x1", make_names(12)), *map(Variable, make_names(5)[2:])]
    dataset, mask = Dataset(tuple(variables), columns, np.ones(row_count, int)), rng.random((5, row_count)) < 0.4
    if pattern == "disjoint":
        mask[0] = ~mask[1]
    dataset = dataset if pattern == "complete" else mask_values(dataset, mask)
    check_scores(build_score(add_sampling_weights(dataset) if pattern == "survey" else dataset, "rank-bic"))


def test_certificate_with_missing_values_proves_only_the_optimum(tmp_path):
    result = cmsl.solve(instance := build_ranked_instance(0.3, 200), certificate=tmp_path / "proof")
    assert (result.status, result.score) == ("optimal", pytest.approx(max(score_all_graphs(instance).values())))
    assert "by EM" in result.check_certificate(tmp_path / "proof").problem["estimated"]
    assert not is_accepted(instance, tmp_path / "proof", result.score - 1e-4)
    with pytest.raises(cmsl.InputError, match=r"no bound to certify.*rank-bic"):
        cmsl.solve(instance, score="cg-bge", certificate=tmp_path / "proof")


@pytest.mark.parametrize("score", SCORES)
def test_certificate_under_sampling_weights_proves_only_the_optimum(monkeypatch, tmp_path, score):
    monkeypatch.setattr(planner, "_estimate_table_proof_time", lambda *_: 1e9 if score in ("bic", "aic") else 0)
    kinds = {"categorical": "dddddd", "continuous": "cccccc", "mixed": "dcdccc"}[SCORES[score].column_types]
    instance = cmsl.load(add_sampling_weights(generate_mixed_dataset(0, kinds, 300)), score=score)
    result = cmsl.solve(instance, certificate=tmp_path / "proof")
    assert (result.status, result.score) == ("optimal", pytest.approx(cmsl.solve(instance, backend="dp").score))
    result.check_certificate(tmp_path / "proof")
    assert not is_accepted(instance, tmp_path / "proof", result.score - 1e-4)


def test_checker_rejects_ranks_selected_from_a_wider_table(tmp_path):
    result = cmsl.solve(INSTANCES["ranked"].select([0, 1, 2]), certificate=tmp_path / "proof")
    with pytest.raises(cmsl.VerificationError, match="columns that the instance lacks"):
        result.check_certificate(tmp_path / "proof")


def check_scores(set_score):
    problem = CheckerProblem(cmsl.Instance(make_names(5), set_score), list(make_names(5)), 0.0, 1e-6)
    level = np.zeros((1, 0), np.int16)
    while len(level := extend_sets(level, 5)):
        assert problem.score_sets(level)[0] == pytest.approx(
            [set_score.score_set(tuple(row)) for row in level.tolist()], abs=1e-8
        )


def build_instance_for_step(monkeypatch, step_kind, seed):
    """Return an instance whose certificate has a step of `step_kind`."""
    rng = np.random.default_rng(seed)
    if step_kind == "clusters":
        monkeypatch.setattr(planner, "_estimate_table_proof_time", lambda *_: 1e9)
        dataset = add_parity(rng, create_random_dataset(rng, 7, 150), [0, 2, 4, 5])
        return cmsl.load(dataset, score=("bic", "bdeu")[seed % 2], require=[("x1", "x3")], edge_penalty=seed - 0.5)
    if step_kind == "branch":
        monkeypatch.setattr(solver.LatticeLPSolver, "is_stalled", property(lambda self: self._iterations > 0))
        monkeypatch.setattr(solver, "_FIRST_ROUND_LENGTH", 1)
    return create_random_instance(seed, 6, "random", None if step_kind == "bayes" else 3)


def mutate_certificate(rng, proof, arrays):
    proof, arrays = copy.deepcopy(proof), {name: array.copy() for name, array in arrays.items()}
    steps = list(walk_steps(proof["steps"]))
    for step in (steps[index] for index in rng.integers(len(steps), size=rng.integers(1, 4))):
        field = rng.choice([key for key in step if key != "kind"])
        if isinstance(step[field], str) and (array := arrays[step[field]]).size:
            mask = rng.random(array.shape) < rng.choice([0.05, 0.5, 1])
            noise = rng.choice([0, -1, 1, 10]) * rng.random(array.shape) * (1 + np.abs(array).max())
            array[mask] = (array * rng.choice([0, 0.9, 1]) - noise).astype(array.dtype)[mask]
        elif field == "edge":
            step[field] = rng.integers(6, size=2).tolist()
        elif field in ("with", "without"):
            step[field] = (
                step["with" if field == "without" else "without"] if rng.random() < 0.5 else [{"kind": "graph"}]
            )
        elif not isinstance(step[field], str):
            step[field] = not step[field] if field == "screen" else step[field] * int(rng.choice([-50, -1, 0, 50]))
    return proof, arrays


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("step_kind", ["bayes", "clusters", "lattice", "branch"])
def test_mutated_certificate_proves_no_false_claim(monkeypatch, tmp_path, step_kind, seed):
    instance, rng = build_instance_for_step(monkeypatch, step_kind, seed), np.random.default_rng(seed)
    cmsl.solve(instance, certificate=tmp_path / "proof").check_certificate(tmp_path / "proof")
    optimum = cmsl.solve(instance, backend="brute" if instance.n < 7 else "dp").score
    proof, arrays = read_certificate(tmp_path / "proof")
    assert step_kind in {step["kind"] for step in walk_steps(proof["steps"])}
    for _ in range(60):
        path = write_certificate(tmp_path / "mutant", *mutate_certificate(rng, proof, arrays))
        assert not is_accepted(instance, path, optimum - rng.choice([1e-4, 0.3, 5]))


def test_cluster_step_detects_understated_parity_gain(tmp_path):
    """The claim is the best graph with small cliques, and `best` is too low for the parity's parent set."""
    rng = np.random.default_rng(1)
    for score in ("bic", "bdeu"):
        instance = cmsl.load(add_parity(rng, create_random_dataset(rng, 8, 400, 2), range(6)), score=score)
        restricted = cmsl.solve(replace(instance, max_clique_size=4), certificate=tmp_path / "narrow")
        proof, arrays = read_certificate(tmp_path / "narrow")
        cluster_step = {"kind": "clusters", "screen": True, "clusters": "c", "prices": "p", "best": "b"}
        proof |= {"for": checker.describe_problem(instance), "steps": [cluster_step]}
        arrays = {"c": np.zeros((0, 8)), "p": np.zeros(0), "b": np.zeros(8)}
        assert not is_accepted(instance, write_certificate(tmp_path / "forged", proof, arrays), restricted.score + 50)


def test_certificate_proves_bound_of_interrupted_search(monkeypatch, tmp_path):
    run_round = solver.LatticeLPSolver._run_round
    monkeypatch.setattr(
        solver.LatticeLPSolver, "_run_round", lambda self: (run_round(self), self.search.budget.deadline.stop())
    )
    result = cmsl.solve(instance := create_random_instance(0, 14, "random", 3), certificate=tmp_path / "proof")
    result.check_certificate(tmp_path / "proof")
    assert result.status == "feasible" and not is_accepted(instance, tmp_path / "proof", result.upper_bound - 1)


def test_backend_bound_is_not_trusted_if_inexact_or_certified(tmp_path):
    overclaiming_backend = cmsl.Backend(lambda search: search.bound(search.best.value), summary="", exact=False)
    assert cmsl.solve(INSTANCES["random"], backend=overclaiming_backend).status == "feasible"
    certified = cmsl.solve(
        INSTANCES["random"], backend=replace(overclaiming_backend, exact=True), certificate=tmp_path / "proof"
    )
    assert certified.score == pytest.approx(max(score_all_graphs(INSTANCES["random"]).values()))


def test_verify_command_reports_cause_of_failure(tmp_path, monkeypatch):
    def run_verify(data="example:zoo", result="r.json", proof="proof", *options):
        return invoke_cli("verify", data, result, "--certificate", proof, *options)

    monkeypatch.chdir(tmp_path)
    columns = "hair,milk,eggs,fins,aquatic"
    invoke_cli("solve", "example:zoo", "--columns", columns, "--certificate", "proof", "-o", "r.json")
    assert run_verify().returncode == 0
    record = json.loads((tmp_path / "r.json").read_text())
    (tmp_path / "worse.json").write_text(json.dumps(record | {"edges": []}))
    (tmp_path / "other.csv").write_text("".join(cmsl.example("zoo").read_text().splitlines(True)[:-1]))
    (tmp_path / "truncated").write_bytes((tmp_path / "proof").read_bytes()[:-40])
    for expected_message, process in {
        "fails at step": run_verify(result="worse.json"),
        "differs in 'data'": run_verify(data="other.csv"),
        "differs in 'ess'": run_verify("example:zoo", "r.json", "proof", "--ess", 2),
        "is damaged": run_verify(proof="truncated"),
    }.items():
        assert process.returncode == 1 and expected_message in process.stderr


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("step_kind", ["clusters", "branch"])
def test_malformed_certificate_gives_a_one_line_error(monkeypatch, tmp_path, step_kind):
    instance, rng = build_instance_for_step(monkeypatch, step_kind, 0), random.Random(0)
    false_claim = cmsl.solve(instance, certificate=tmp_path / "proof").score - 1e-4
    original, arrays = read_certificate(tmp_path / "proof")
    arrays |= {"text": np.array(["a"]), "complex": np.ones((1, 1), complex), "nan": np.full((1, 1), np.nan)}
    arrays |= {"scalar": np.array(1), "cube": np.zeros((2, 2, 2)), "empty": np.zeros((0, 0))}
    values = ["proof.json", *list(arrays)[-7:], None, True, -1, 2**70, np.nan, "a\nb", [], [[]], [3], {}]

    def assert_rejected(path):
        with pytest.raises(cmsl.VerificationError, match=r"\A.+\Z"):
            checker.check_certificate(instance, path, false_claim, get_tolerance(false_claim))

    first_steps = {step["kind"]: step for step in reversed(list(walk_steps(original["steps"])))}
    for parent in (original, *first_steps.values()):
        for key, valid_value in parent.items():
            for parent[key] in ("proof.json", *rng.sample(values, 5)):
                assert_rejected(write_certificate(tmp_path / "mutant", original, arrays))
            parent[key] = valid_value
    content = (tmp_path / "proof").read_bytes()
    for _ in range(60):
        index = rng.randrange(len(content))
        suffix = rng.choice([b"", rng.randbytes(4) + content[index + 4 :]])
        (tmp_path / "mutant").write_bytes(content[:index] + suffix)
        assert_rejected(tmp_path / "mutant")
