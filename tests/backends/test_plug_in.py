"""Install and run the example package of docs/adding-a-backend.md."""

import json
import re
import tomllib
from pathlib import Path

import cmsl
from tests.comparison.faulty_backends import install_package
from tests.support import invoke_cli

GUIDE = Path(__file__).parents[2] / "docs" / "adding-a-backend.md"


def read_code_block(language):
    return re.search(rf"```{language}\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]


def test_plug_in_backend_is_listed_run_and_compared(tmp_path, monkeypatch):
    (tmp_path / "cmsl_greedy.py").write_text(read_code_block("python"))
    project = tomllib.loads(read_code_block("toml"))["project"]
    backends = project["entry-points"]["cmsl.backends"] | {"broken": "cmsl_greedy:ABSENT"}
    install_package(tmp_path, project["name"], backends)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))  # for the worker processes of compare

    def run_json_command(*arguments):
        completed = invoke_cli(*arguments, "--json")
        assert completed.returncode == 0, completed.stderr
        return json.loads(completed.stdout)

    listing = run_json_command("backends")
    assert listing["greedy"]["available"] and not listing["broken"]["available"]
    result = run_json_command("solve", cmsl.example("zoo"), "--backend", "greedy", "--backend-option", "rounds=2")
    assert (result["backend"], result["status"], len(result["edges"])) == ("greedy", "feasible", 16 + 2)
    comparison = run_json_command("compare", cmsl.example("zoo"), "--first", 8, "--backends", "greedy,broken,dp")
    greedy, broken, exact = comparison["rows"]
    assert (greedy["status"], broken["status"], exact["status"]) == ("feasible", "unsupported", "optimal")
    assert greedy["versions"]["cmsl-greedy"] == "1.0" and greedy["score"] <= exact["score"]
