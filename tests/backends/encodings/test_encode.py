"""Read exported models with the libraries' parsers, and solve them without cmsl."""

import json
import re
from itertools import cycle, product
from pathlib import Path

import clingo
import pytest
import z3
from google.protobuf import text_format
from ortools.sat import cp_model_pb2
from ortools.sat.python import cp_model
from pysat.examples.rc2 import RC2, RC2Stratified
from pysat.formula import WCNF

import cmsl
from cmsl.solving.encode import SUFFIXES, write_model
from cmsl.solving.presolve import PRESOLVE_LEVELS
from cmsl.verifier import verify
from tests.support import SCORE_KINDS, create_random_instance, invoke_cli

CSV_TEXT = 'a,"b\nh 0",still,d\n' + "0,0,1,0\n1,1,1,0\n0,0,1,1\n1,1,1,1\n" * 10


def solve_wcnf(path):
    formula = WCNF(from_file=str(path))
    with (RC2Stratified if formula.soft else RC2)(formula, minz=True) as solver:
        return json.loads(formula.comments[0][2:]), {v for v in solver.compute() if v > 0}, solver.cost


def solve_proto(path):
    if path.suffix == ".pb":
        text = text_format.MessageToString(cp_model_pb2.CpModelProto.FromString(path.read_bytes()))
    else:
        text = path.read_text()
    model, solver = cp_model.CpModel(), cp_model.CpSolver()
    model.proto.parse_text_format(text)
    solver.parameters.num_workers = 1
    solver.parameters.catch_sigint_signal = False
    assert solver.solve(model) == cp_model.OPTIMAL
    true_variables = {index for index, value in enumerate(solver.response_proto.solution) if value}
    return json.loads(model.name), true_variables, solver.objective_value


def read_key(path):
    return json.loads(path.read_text().partition("\n")[0][2:])


def solve_answer_set_program(path):
    control = clingo.Control(["--warn=none"])
    control.load(str(path))
    control.ground()
    with control.solve(yield_=True) as models:
        *_, (atoms, costs) = ((model.symbols(shown=True), model.cost) for model in models)
    return read_key(path), {atom.arguments[0].number for atom in atoms}, sum(costs)


def solve_smt_script(path):
    context = z3.Context()
    output = z3.Z3_eval_smtlib2_string(context.ref(), path.read_text())
    costs = re.findall(r"\(objectives\s+\( (\d+)\)", output)
    return read_key(path), set(map(int, re.findall(r"e(\d+) \(\) Bool\s+true", output))), sum(map(int, costs))


SOLVERS = {".wcnf": solve_wcnf, ".lp": solve_answer_set_program, ".smt2": solve_smt_script}


def assert_model_has_optimum(path, instance):
    key, true_variables, cost = SOLVERS.get(path.suffix, solve_proto)(path)
    score = verify(instance, [pair for variable, *pair in key["edges"] if variable in true_variables])
    assert (key["version"], key["variables"]) == (1, list(instance.names))
    assert score == pytest.approx(cmsl.solve(instance, backend="dp").score, rel=0, abs=max(1e-6, key["error"]))
    assert abs(key["offset"] - key["unit"] * cost - score) <= key["error"] < (1e-4 if path.suffix == ".lp" else 1e-6)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("kind", "presolve"), [*product(SCORE_KINDS, ["none"]), *zip(cycle(SCORE_KINDS), PRESOLVE_LEVELS[1:])]
)
def test_exported_model_has_same_optimum(tmp_path, suffix, presolve, kind):
    constraints = {"required": (("x0", "x3"), ("x3", "x4")), "forbidden": (("x1", "x2"),)}
    for instance in create_random_instance(0, 5, kind), create_random_instance(1, 5, kind, 3, **constraints):
        write_model(instance, tmp_path / f"model{suffix}", presolve)
        assert_model_has_optimum(tmp_path / f"model{suffix}", instance)


@pytest.mark.parametrize("arguments", [["model.wcnf"], ["model.pb", "--no-cuts"]])
def test_encode_command_keeps_special_names_and_constant_columns(tmp_path, arguments):
    (tmp_path / "table.csv").write_text(CSV_TEXT)
    name, *options = arguments
    completed = invoke_cli("encode", tmp_path / "table.csv", "--presolve", "none", "-o", tmp_path / name, *options)
    assert completed.returncode == 0, completed.stderr
    assert_model_has_optimum(tmp_path / name, cmsl.load(tmp_path / "table.csv"))


@pytest.mark.parametrize(
    ("arguments", "expected_message"), [(["model.mps"], ".wcnf"), (["model.pb", "--presolve", "all"], "presolve")]
)
def test_encode_command_validates_options_before_reading(tmp_path, arguments, expected_message):
    completed = invoke_cli("encode", tmp_path / "absent.csv", "-o", tmp_path / arguments[0], *arguments[1:])
    assert (completed.returncode, len(completed.stderr.splitlines())) == (1, 1)
    assert expected_message in completed.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_full_disk_raises_os_error(tmp_path, suffix):
    path = tmp_path / f"model{suffix}"
    path.symlink_to(Path("/dev/full"))
    with pytest.raises(OSError):
        write_model(create_random_instance(0, 3), path, "none")
