import json
from pathlib import Path

import numpy as np
import pytest

from cmsl import CmslError, InputError, Model, Result, load
from cmsl.data import migrations
from cmsl.data.migrations import build_header, migrate_record
from cmsl.solving.audit import audit_file, audit_record
from tests.data.exports import write_exports

TEST_DIRECTORY = Path(__file__).parents[1]
STORED_PATHS = sorted(TEST_DIRECTORY.glob("version*/*.*.json"))


@pytest.mark.parametrize("path", STORED_PATHS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_migration_reaches_current_version_and_is_idempotent(path):
    record = json.loads(path.read_text())
    migrated = migrate_record(record, path)
    assert migrated.items() >= build_header(record["format"]).items()
    assert migrate_record(migrated, path) == migrated
    assert record == json.loads(path.read_text())


def test_version_1_gaussian_result_names_its_score_and_continuous_variables():
    record = {"format": "cmsl-result", "format_version": 1, "score_name": "bge", "variables": ["x"], "options": {}}
    migrated = migrate_record(record, "result.json")
    assert migrated["options"] == {"read_as": "0.1", "score": "bge", "blocks": {"x": "linear"}}
    assert migrated["continuous"] == ["x"]


@pytest.mark.parametrize(
    "fields",
    [
        {"format": "cmsl-result", "continuous": ["x"]},
        {"format": "cmsl-model", "kind": "mixed", "levels": {"region": []}},
    ],
)
def test_version_2_file_keeps_types_that_were_guessed_from_names(fields):
    rng = np.random.default_rng(0)
    table = {
        "x": rng.normal(size=200),
        "region": rng.integers(100, 130, 200),
        "days_in_state": rng.integers(9999, size=200),
    }
    record = {"format_version": 2, "score_name": "cg-bge", "variables": ["x", "region"], "options": {}} | fields
    instance = load(table, **migrate_record(record, "stored.json")["options"])
    assert (instance.score.name, instance.names, instance.continuous) == ("cg-bge", ("x", "region"), ("x",))
    assert load(table).continuous == tuple(table)


def test_appended_migration_follows_earlier_ones(monkeypatch):
    steps = [*migrations._MIGRATIONS["cmsl-model"], lambda record: record | {"previous": record["options"]}]
    monkeypatch.setitem(migrations._MIGRATIONS, "cmsl-model", steps)
    migrated = migrate_record({"format": "cmsl-model", "format_version": 1, "options": {}}, "model.json")
    assert (migrated["format_version"], migrated["previous"]["read_as"]) == (len(steps) + 1, "0.1")


def test_record_without_header_is_unchanged():
    assert migrate_record({"edges": [], "options": {}}, "graph.json") == {"edges": [], "options": {}}


@pytest.mark.parametrize("name", ["export.csv", "export.sav", "export.parquet"])
def test_version_2_files_keep_meaning_of_table_that_is_now_read_differently(tmp_path, name):
    path = write_exports(tmp_path)[name]
    stored_path = TEST_DIRECTORY / "version2" / f"export-{path.suffix[1:]}.result.json"
    result = Result.load(stored_path)
    assert audit_file(path, stored_path, {}).remark.startswith("That matches the recorded score")
    expected = Model.load(stored_path.with_name(stored_path.name.replace("result", "model")))
    assert result.fit(path).log_likelihood(path) == pytest.approx(expected.log_likelihood(path))
    with pytest.raises(CmslError):
        audit_record(load(path, score=result.score_name), json.loads(result.to_json()), None)


@pytest.mark.parametrize("version", [0, 99, "1", True, None, [1]])
def test_unknown_version_is_rejected(version):
    with pytest.raises(InputError, match=r"result\.json has format version"):
        migrate_record({"format": "cmsl-result", "format_version": version}, "result.json")
