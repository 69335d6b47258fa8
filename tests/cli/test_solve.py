import json
import os
import pty
import signal
import subprocess
import sys
from importlib.metadata import version

import pytest

import cmsl
from tests.cli.support import COMMAND, redirect_stdin
from tests.support import invoke_cli, run_cli

ZOO = ("example:zoo", "--columns", "hair,eggs,milk,legs,fins,type")


@pytest.fixture(scope="module")
def result_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("result") / "result.json"
    process = invoke_cli("solve", *ZOO, "--ess", 4, "--json", "-o", path)
    assert json.loads(process.stdout) == json.loads(path.read_text())
    return path


def test_solve_proves_voting_optimum():
    process = invoke_cli("solve", cmsl.example("voting"))
    assert process.returncode == 0
    assert (
        "Status:  optimal" in process.stdout and "-4642.765930" in process.stdout and "Junction tree" in process.stdout
    )


def test_json_has_documented_fields(result_path):
    record = json.loads(result_path.read_text())
    assert record.keys() >= {"status", "score", "upper_bound", "variables", "edges", "cliques", "backend"}
    assert record["seconds"].keys() == {"read", "score", "search", "total"}


@pytest.mark.parametrize(
    ("edit", "status", "message"),
    [
        ({}, 0, "matches the recorded score"),
        ({"edges": [["hair", "milk"]]}, 0, "edges were edited"),
        ({"edges": [["hair", "eggs"], ["eggs", "milk"], ["milk", "legs"], ["legs", "hair"]]}, 1, "has no chord"),
        ({"score": -1.0}, 1, "not the recorded"),
        ({"upper_bound": None}, 1, "marked optimal"),
        ({"upper_bound": -1e9}, 1, "above the recorded upper bound"),
        ({"options": 3}, 1, "wrong kind"),
    ],
)
def test_verify_checks_edited_result(result_path, tmp_path, edit, status, message):
    path = tmp_path / "edited.json"
    path.write_text(json.dumps(json.loads(result_path.read_text()) | edit))
    process = invoke_cli("verify", "example:zoo", path)
    assert process.returncode == status and message in process.stdout + process.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere.csv"], "nowhere.csv"),
        (["example:zoo", "--backend", "brute"], "up to 7 variables"),
        (["example:zoo", "--backend", "nonesuch"], "choose from"),
        (["example:zoo", "--backend", "local", "--backend-option", 'effort="x"'], "a value like 1.0"),
        (["example:zoo", "--time-limit", "nan"], "--time-limit"),
        (["example:zoo", "-o", "no/such/result.json"], "no such directory"),
        ([cmsl.example("zoo"), "-o", cmsl.example("zoo")], "is the input"),
    ],
)
def test_input_error_is_one_line(arguments, message):
    process = invoke_cli("solve", *arguments)
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (1, "", 1) and message in process.stderr


def test_version_and_grouped_help():
    assert invoke_cli("--version").stdout == f"cmsl {version('cmsl')}\n"
    help_text = invoke_cli("--help").stdout
    assert (
        help_text.index("Learn a graph:")
        < help_text.index("  edges")
        < help_text.index("Use it:")
        < help_text.index("  query")
    )


def test_help_imports_neither_numpy_nor_numba():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    assert "solve" in process.stdout and "numpy" not in process.stderr and "numba" not in process.stderr


def test_backends_lists_availability_and_limits():
    listing = json.loads(invoke_cli("backends", "--json").stdout)
    assert listing.keys() >= {"auto", "bnb", "brute", "cpsat", "dp", "junctor", "local", "lp", "maxsat"}
    assert listing["brute"]["available"] and listing["brute"]["limits"] == "7 variables"


def test_control_characters_in_names_are_escaped(tmp_path):
    (path := tmp_path / "table.csv").write_text("a\x1b[2J,[red]b\n" + "x,x\ny,y\n" * 20)
    with redirect_stdin(path):
        process = invoke_cli("solve", "-")
    assert r"a\x1b[2J, [red]b" in process.stdout and "\x1b" not in process.stdout


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_result_is_printed_if_disk_is_full():
    process = invoke_cli("solve", *ZOO, "--json", "-o", "/dev/full")
    assert (process.returncode, json.loads(process.stdout)["status"]) == (1, "optimal")
    assert "No space left" in process.stderr and "Traceback" not in process.stderr


def test_result_is_saved_if_pipe_is_closed(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    process = subprocess.run(
        [*COMMAND, "solve", *ZOO, "-o", tmp_path / "r.json"], stdout=writer, stderr=subprocess.PIPE, text=True
    )
    os.close(writer)
    assert "Error" not in process.stderr and cmsl.Result.load(tmp_path / "r.json").status == "optimal"


def test_result_is_saved_if_stdout_and_stderr_are_closed(tmp_path):
    process = run_cli("solve", *ZOO, "-o", tmp_path / "r.json", preexec_fn=lambda: os.closerange(1, 3))
    assert process.returncode == 0 and cmsl.Result.load(tmp_path / "r.json").status == "optimal"


def test_progress_is_shown_and_sigint_returns_best_graph():
    master, terminal = pty.openpty()
    arguments = ["solve", "example:voting", "--backend", "local", "--backend-option", "effort=1e9", "--json"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        screen_output = b""
        while b"score -4642.766" not in screen_output:
            screen_output += os.read(master, 4096)
        process.send_signal(signal.SIGINT)
        record = json.loads(process.communicate(timeout=60)[0])
    os.close(master)
    assert (process.returncode, record["status"], record["stopped"]) == (0, "feasible", "interrupted")
