import csv
import json
import os
import pty
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from cmsl import InputError, Result
from cmsl.cli.model_options import run_all_actions
from cmsl.model.base import Model
from tests.model.cases import SPECIAL_CHARACTER_NAMES, extract_svg_text, fit_discrete_model, fit_gaussian_model
from tests.support import invoke_cli

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def get_output(*arguments):
    process = invoke_cli(*arguments)
    assert process.returncode == 0, process.stderr
    return process.stdout


def get_error(*arguments):
    process = invoke_cli(*arguments)
    assert process.returncode == 1
    return process.stderr


@pytest.fixture
def table():
    fit_discrete_model(0, n=4, rows=200)[1].save("truth.json")
    get_output("sample", "truth.json", "-n", 300, "-o", "rows.csv")
    return "rows.csv"


def assert_lines_printed(lines, printed):
    """Assert that `printed` has each of `lines`. Decimals may differ by 3%, since imputation is random."""
    decimal = re.compile(r"(\d+\.\d+) *")
    actual = [(parts[::2], list(map(float, parts[1::2]))) for parts in map(decimal.split, printed.splitlines())]
    for parts in map(decimal.split, lines):
        assert (parts[::2], pytest.approx(list(map(float, parts[1::2])), rel=0.03)) in actual


def test_tutorial_output_matches_docs(capsys):
    blocks = re.findall(r"```(console|python)\n(.*?)```", TUTORIAL.read_text(), re.DOTALL)
    assert {kind for kind, _ in blocks} == {"console", "python"}
    for kind, block in blocks:
        if kind == "python":
            exec(block, {})
            assert_lines_printed(re.findall(r"print\(.*  # (.*)", block), capsys.readouterr().out)
        for line, expected in re.findall(r"^\$ cmsl (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
            assert_lines_printed(set(expected.splitlines()) - {"..."}, get_output(*shlex.split(line)))
    assert "party" in extract_svg_text(Path("voting.svg").read_bytes())


def test_special_characters_survive_sample_loglik_and_query():
    model = fit_discrete_model(0, names=SPECIAL_CHARACTER_NAMES)[1]
    model.save("model")
    get_output("sample", "model", "-n", 50, "--seed", 3, "-o", "rows.csv")
    text = Path("rows.csv").read_text("utf-8")
    assert get_output("sample", "model", "-n", 50, "--seed", 3) == text
    assert not any(value.startswith("=") for row in csv.reader(text.splitlines()) for value in row)
    scored = json.loads(get_output("loglik", "model", "rows.csv", "--json"))
    assert scored["rows"] == pytest.approx(model.log_likelihood(model.sample(50, seed=3)))
    assert scored["log_likelihood"] == pytest.approx(50 * scored["mean"]) == sum(scored["rows"])
    given = {"=SUM(A1)": "=low", "a=b, c;d": "a b"}
    distribution = get_output(
        "query", "model", *SPECIAL_CHARACTER_NAMES[:2], *(f"--given={k}={v}" for k, v in given.items()), "--json"
    )
    assert json.loads(distribution) == model.query(SPECIAL_CHARACTER_NAMES[:2], given).to_dict()


def test_continuous_sample_fit_and_query():
    truth = fit_gaussian_model(0, n=3)[2]
    truth.save("truth")
    get_output("sample", "truth", "-n", 5000, "-o", "rows.csv")
    get_output("fit", "rows.csv", "-o", "model", "--header")
    distribution = json.loads(get_output("query", "model", "0", "--given", "1=0", "--json"))
    assert distribution["sd"] == pytest.approx(truth.query("0", {"1": 0}).sd, rel=0.05)
    assert "covariance" in get_output("query", "model", "0", "2")


def test_fit_uses_saved_graph_and_options(table):
    get_output("solve", table, "--ess", 7, "--max-clique-size", 2, "-o", "result.json")
    get_output("fit", table, "--graph", "result.json", "-o", "model")
    model = Model.load("model")
    assert (model.edges, model.parameters.smoothing) == (Result.load("result.json").edges, 7)
    assert "holds only the graph" in get_error("export", "result.json", "--format", "uai")
    assert get_output("export", "model", "--format", "uai").startswith("MARKOV\n4\n")


def test_fit_plots_its_model(table):
    get_output("fit", table, "-o", "model.json", "--plot", "first.svg")
    get_output("plot", "model.json")
    assert Path("first.svg").read_bytes() == Path("model.svg").read_bytes()


def test_plot_draws_saved_edge_losses(table):
    record = json.loads(get_output("edges", table, "--absent", 1, "--json", "-o", "net.json", "--plot", "first.svg"))
    assert len(record["firmness"]["present"]) == len(record["edges"]) > 0
    get_output("plot", "net.json")
    assert Path("net.svg").read_text() == Path("first.svg").read_text()
    assert "score lost without the edge" in Path("net.svg").read_text()
    assert "name it with -o" in get_error("plot", "net.json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("solve rows.csv --plot net.gif", "its suffix must be"),
        ("solve rows.csv --plot a.svg -o a.svg", "both name"),
        ("fit rows.csv -o rows.csv", "is the input"),
        ("fit rows.csv -o model --smoothing -1", "from 0 up"),
        ("export truth.json", "give --format"),
        ("query truth.json x0 --given x1", "NAME=VALUE"),
        ("query truth.json x0 --given x1=a --given x1=b", "two different values"),
        ("query rows.csv x0", "not valid JSON"),
        ("sample truth.json -n -1 -o more.csv", "0 or more"),
        ("edges rows.csv --absent -1", "must be >= 0"),
    ],
)
def test_invalid_request_writes_no_file(table, arguments, message):
    assert message in get_error(*arguments.split())
    assert sorted(os.listdir()) == ["rows.csv", "truth.json"]


def test_result_is_saved_if_plot_fails(table, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("no space left")

    monkeypatch.setattr(Result, "plot", raise_disk_full)
    process = invoke_cli("solve", table, "--plot", "net.svg", "-o", "result.json", "--json")
    assert (process.returncode, process.stderr.splitlines()[-1]) == (1, "error: no space left")
    assert json.loads(process.stdout)["score"] == Result.load("result.json").score


def test_run_all_actions_continues_and_prefers_other_errors_to_broken_pipe():
    def raise_error(error):
        raise error

    calls = []
    with pytest.raises(InputError):
        run_all_actions(
            lambda: raise_error(BrokenPipeError()), lambda: raise_error(InputError()), lambda: calls.append(True)
        )
    assert calls


def test_control_characters_are_escaped_on_terminal():
    fit_discrete_model(0, names=("\x1b[2Ja", "b"))[1].save("model")
    assert "\\x1b[2Ja" in get_output("query", "model", "\x1b[2Ja")
    master, terminal = pty.openpty()
    subprocess.run([sys.executable, "-m", "cmsl.cli", "sample", "model"], stdout=terminal, check=True)
    assert b"\\x1b[2Ja" in os.read(master, 4096)
    os.close(master)
    os.close(terminal)


@pytest.mark.parametrize("score", ["bge", "rank-bic"])
def test_model_query_does_not_import_numba(score):
    fit_gaussian_model(0, score=score)[2].save("model.json")
    script = "import sys, cmsl; m = cmsl.Model.load('model.json'); m.query('0'); m.sample(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "cmsl.model.rank.inference" in loaded and "numba" not in loaded
