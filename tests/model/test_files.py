"""The files in tests/version1/ were written by the first release. Never regenerate them."""

import json
from pathlib import Path

import pytest

from cmsl import CmslError, InputError, Result, load, solve
from cmsl.data.snapshot import read_snapshot
from cmsl.model.base import Model
from cmsl.model.fitting import fit_graph
from tests.mixed_tables import generate_mixed_dataset
from tests.model.cases import SPECIAL_CHARACTER_NAMES, fit_discrete_model, fit_gaussian_model

VERSION_1_DIRECTORY = Path(__file__).parents[1] / "version1"


def test_version_1_result_loads():
    result = Result.load(VERSION_1_DIRECTORY / "edges.result.json")
    assert (result.status, result.edges) == ("optimal", (("rain", "wet"),))
    assert result.firmness.present[0].loss > 0
    with pytest.raises(InputError, match="holds only the graph"):
        result.fit()
    rows = {"rain": list("nnny"), "wet": list("nnyy"), "coin": list("htht")}
    assert result.fit(rows).query("wet", {"rain": "y"})["y"] == pytest.approx(1.25 / 1.5)
    with pytest.raises(InputError, match="lacks 'coin'"):
        result.fit({name: rows[name] for name in ("rain", "wet")})


def test_version_1_models_load():
    assert Model.load(VERSION_1_DIRECTORY / "discrete.model.json").query("wet", {"rain": "y"})["y"] == pytest.approx(
        8.25 / 8.5
    )
    answer = Model.load(VERSION_1_DIRECTORY / "gaussian.model.json").query("y", {"x": 3})
    assert (answer.mean, answer.sd) == (pytest.approx([6]), pytest.approx([1]))


@pytest.mark.parametrize("model", [fit_discrete_model(0, names=SPECIAL_CHARACTER_NAMES)[1], fit_gaussian_model(0)[2]])
def test_model_round_trips_through_file(tmp_path, model):
    model.save(tmp_path / "model")
    copy, rows = Model.load(tmp_path / "model"), model.sample(30, seed=0)
    assert (copy.solution, copy.options) == (model.solution, model.options)
    assert (copy.log_likelihood(rows) == model.log_likelihood(rows)).all()


def generate_corruptions(value):
    """Yield copies of a JSON value with one part removed or replaced."""
    yield from (None, -1, "x", [], [[]], {}, 1e400, 10**30)
    if isinstance(value, dict):
        for key in value:
            yield {other: part for other, part in value.items() if other != key}
            yield from (value | {key: part} for part in generate_corruptions(value[key]))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            if isinstance(item, float) and 0 < index < len(value) - 1:  # the inner numbers of an array are all alike
                continue
            yield from ([*value[:index], part, *value[index + 1 :]] for part in generate_corruptions(item))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["edges.result", "discrete.model", "gaussian.model", "cg-bge", "rank-bic"])
def test_corrupt_file_loads_or_raises_one_line_error(tmp_path, name):
    error_count = 0
    if not (original := VERSION_1_DIRECTORY / f"{name}.json").exists():
        original = tmp_path / "original.json"
        fit_graph(load(generate_mixed_dataset(0, "dc", 9), score=name), [("x0", "x1")]).save(original)
    for record in generate_corruptions(json.loads(original.read_text())):
        (tmp_path / name).write_text(json.dumps(record))
        try:
            if name == "edges.result":
                assert Result.load(tmp_path / name).to_text("dot")
            else:
                model = Model.load(tmp_path / name)
                json.dumps(model.query(model.variables).to_dict(), allow_nan=False)
                assert len(model.log_likelihood(model.sample(2))) == 2
        except CmslError as error:
            assert "\n" not in str(error)
            error_count += 1
    assert error_count > 100


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "upgrade cmsl"),
        ({"format": "cmsl-result"}, "make one with cmsl fit"),
        ({"kind": "other"}, "there is no kind 'other'"),
        ({"edges": []}, "cliques do not match"),
        ({"variables": list("abcd"), "edges": [list(edge) for edge in ("ab", "bc", "cd", "da")]}, "not chordal"),
    ],
)
def test_load_error_names_cause(tmp_path, change, message):
    (tmp_path / "model").write_text(
        json.dumps(json.loads((VERSION_1_DIRECTORY / "discrete.model.json").read_text()) | change)
    )
    with pytest.raises(InputError, match=message):
        Model.load(tmp_path / "model")


def test_version_1_model_keeps_missing_level_and_bins():
    model = Model.load(VERSION_1_DIRECTORY / "binned.model.json")
    rows = {"age": [3.5, 30.5, None], "ok": ["NA", None, "YES"]}
    assert model.log_likelihood(rows) == pytest.approx([-1.3985645, -1.3985645, -1.3862944])


@pytest.mark.parametrize(("stem", "score"), [("categorical", -30.555187), ("continuous", -65.180043)])
def test_version_1_instances_load(stem, score):
    (path,) = VERSION_1_DIRECTORY.glob(f"{stem}-*.instance.json")
    assert solve(read_snapshot(path)).score == pytest.approx(score)
