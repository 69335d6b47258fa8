"""The keys of models that release 0.1 wrote decode to the current optimum, and have the current fields."""

from pathlib import Path

import pytest

import cmsl
from cmsl.solving.encode import write_model
from tests.backends.encodings.test_encode import assert_model_has_optimum, solve_proto, solve_wcnf

DIRECTORY = Path(__file__).parents[2] / "version1"


@pytest.mark.parametrize(("name", "solve"), [("encoding.wcnf", solve_wcnf), ("encoding.pb", solve_proto)])
def test_version_1_key_keeps_its_meaning(tmp_path, name, solve):
    instance = cmsl.load(DIRECTORY / "weather.csv", max_clique_size=3)
    assert_model_has_optimum(DIRECTORY / name, instance)
    write_model(instance, tmp_path / name, "none")
    assert solve(DIRECTORY / name)[0].keys() == solve(tmp_path / name)[0].keys()
