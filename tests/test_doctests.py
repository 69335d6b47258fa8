"""The examples in the source's docstrings give the output that they show."""

import doctest
import inspect
from importlib import import_module
from pathlib import Path

import pytest

import cmsl
import cmsl_backends

MODULES = [
    ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
    for root in (Path(cmsl.__file__).parent, Path(cmsl_backends.__file__).parent)
    for path in sorted(root.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples_pass(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = doctest.testmod(import_module(name), verbose=False)
    assert outcome.attempted and not outcome.failed


def test_every_public_function_has_an_example():
    functions = filter(inspect.isfunction, (getattr(cmsl, name) for name in cmsl.__all__))
    assert [function.__name__ for function in functions if ">>> " not in function.__doc__] == []
