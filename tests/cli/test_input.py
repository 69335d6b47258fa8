import json

import pytest

from cmsl import load
from tests.cli.support import redirect_stdin
from tests.data.support import format_lines, write_file
from tests.support import invoke_cli


def test_verify_uses_recorded_load_options(tmp_path):
    text, result = 'x;"y, z";w;note\nYes;1;3;a\nyes;2;4;b\nno;-9;5;c\n', tmp_path / "result.json"
    edges = write_file(tmp_path, 'x,"y, z"\n', "edges.txt")
    options = "--weights w --exclude note --similar-labels merge --missing -9 --score aic --backend brute --json"
    with redirect_stdin(path := write_file(tmp_path, text)):
        solved = invoke_cli("solve", "-", *options.split(), "--require-file", edges, "-o", result)
    assert json.loads(solved.stdout)["edges"] == [["x", "y, z"]]
    edges.unlink()
    assert "matches the recorded score" in invoke_cli("verify", path, result).stdout


def test_score_writes_loadable_file(tmp_path):
    path, output = write_file(tmp_path, format_lines()), tmp_path / "out.jkl"
    assert invoke_cli("score", path, "-o", output, "--ess", 3, "--max-clique-size", 2).returncode == 0
    assert load(output).clique_limit == 2
    assert load(output).score.score_set((0, 2)) == pytest.approx(load(path, ess=3).score.score_set((0, 2)), abs=1e-12)


@pytest.mark.parametrize("command, option", [("solve", "-o"), ("solve", "--certificate"), ("posterior", "--graphs")])
def test_output_does_not_replace_edge_file(command, option, tmp_path):
    edges = tmp_path / "edges.txt"
    edges.write_text("hair,milk\n")
    process = invoke_cli(command, "example:zoo", "--require-file", edges, option, edges)
    assert "is the input" in process.stderr and edges.read_text() == "hair,milk\n"


def test_score_does_not_replace_input(tmp_path):
    path = write_file(tmp_path, format_lines())
    process = invoke_cli("score", path, "-o", path)
    assert (process.returncode, process.stderr.count("\n"), path.read_text()) == (1, 1, format_lines())
