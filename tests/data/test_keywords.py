"""Each declaration of a load option reaches the Python API, the command line and the manual."""

import re
from pathlib import Path

import cmsl
from cmsl.data.keywords import OPTION_SPECS, Scope, get_keywords
from cmsl.scores.registry import SCORES
from tests.support import invoke_cli


def get_flags(scope):
    return {f"--{name.replace('_', '-')}" for name in get_keywords(scope) if OPTION_SPECS[name].help}


def find_flags(text):
    return set(re.findall(r"--[a-z-]+", text))


def test_commands_have_flags_of_their_scope():
    assert get_flags(Scope.ALL) <= find_flags(invoke_cli("solve", "--help").stdout)
    assert get_flags(Scope.ALL) & find_flags(invoke_cli("predict", "--help").stdout) == get_flags(Scope.READING)


def test_options_are_documented():
    manual = "".join(path.read_text() for path in (Path(__file__).parents[2] / "docs").glob("*.md"))
    assert get_flags(Scope.ALL) <= find_flags(manual)
    assert all(f" {name}: " in cmsl.load.__doc__ for name, spec in OPTION_SPECS.items() if spec.help)


def test_score_help_lists_every_score():
    assert set(SCORES) <= set(re.findall(r"[\w-]+", OPTION_SPECS["score"].help))
