"""A log that release 0.1 wrote."""

import json
import shutil
from pathlib import Path

import cmsl
from cmsl.comparison.crosscheck import find_faults, verify_row
from cmsl.comparison.run_log import open_run_log, serialize_row

DIRECTORY = Path(__file__).parents[1] / "version1"
TABLE = DIRECTORY / "weather.csv"
LOG = DIRECTORY / "comparison.jsonl"


def test_version1_rows_load_unchanged_and_verify(tmp_path):
    with open_run_log(shutil.copy(LOG, tmp_path)) as run_log:
        rows = list(run_log.rows.values())
    assert list(map(serialize_row, rows)) == [
        json.loads(line) | {"improvements": [], "distance": None} for line in LOG.read_text().splitlines()
    ]
    instance = cmsl.load(TABLE, **rows[0].settings["options"])
    assert [verify_row(instance, row) for row in rows] == rows and not find_faults(rows)


def test_compare_appends_to_version1_log(tmp_path):
    log = Path(shutil.copy(LOG, tmp_path))
    (row,) = cmsl.compare(TABLE, "brute", max_clique_size=3, output=log).rows
    assert log.read_text() == LOG.read_text() + json.dumps(serialize_row(row)) + "\n"
