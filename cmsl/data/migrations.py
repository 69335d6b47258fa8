"""The versions of the JSON formats, and the migrations from every released version to the current one.

To change a format, append a migration to its list, which increments its version. Certificates are not listed:
the checker reads them without any other part of cmsl.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cmsl.errors import InputError

type Record = dict[str, Any]

_RELEASE_0_1_GAUSSIAN_SCORES = ("bge", "gaussian-bic")
_RELEASE_0_2_SCORES = ("bdeu", "bic", "aic", "loglik", "cg-bge", "cg-bic", *_RELEASE_0_1_GAUSSIAN_SCORES)


def _migrate_options_from_0_1(record: Record) -> Record:
    """Select the reading rules of release 0.1. Under those, only a named Gaussian score makes columns continuous."""
    if not isinstance(record.get("options"), dict):
        return record
    score = record.get("score_name", record.get("score"))
    implied = {"read_as": "0.1"} | ({"score": score} if score in _RELEASE_0_1_GAUSSIAN_SCORES else {})
    return record | {"options": record["options"] | implied}


def _migrate_result_from_0_1(record: Record) -> Record:
    """Also add "continuous". In release 0.1 all columns had one type, which the score shows."""
    if record.get("score_name") in _RELEASE_0_1_GAUSSIAN_SCORES and "variables" in record:
        record = {"continuous": record["variables"]} | record
    return _migrate_options_from_0_1(record)


def _migrate_options_from_0_2(record: Record) -> Record:
    """Select the reading rules of release 0.2. Record the score and the column types, which it chose at each read."""
    if not isinstance(record.get("options"), dict):
        return record
    options, names, score = {"read_as": "0.2"} | record["options"], record.get("variables"), record.get("score_name")
    record = record | {"options": options}
    if not (isinstance(names, list) and score in _RELEASE_0_2_SCORES):
        return record
    with suppress(TypeError):  # the caller reports a field of the wrong type
        # A model lists its categorical variables, and other files their continuous ones.
        continuous = (
            record.get("continuous") or () if "kind" not in record else set(names) - set(record.get("levels", ()))
        )
        blocks = {name: "linear" if name in continuous else "indicator" for name in names}
        return record | {"options": {"score": score, "blocks": blocks} | options}
    return record


_MIGRATIONS: dict[str, list[Callable[[Record], Record]]] = {
    "cmsl-result": [_migrate_result_from_0_1, _migrate_options_from_0_2],
    "cmsl-model": [_migrate_options_from_0_1, _migrate_options_from_0_2],
    "cmsl-posterior": [_migrate_options_from_0_2],
    "cmsl-instance": [],
    "cmsl-truth": [],
    "cmsl-compare": [],
    "cmsl-compare-summary": [],
}
"""For each format, the functions that upgrade a record from version 1 to 2, from 2 to 3, and so on."""
_FIELD_DEFAULTS: dict[str, Record] = {"cmsl-compare": {"improvements": [], "distance": None}}
"""The fields that were added without a new version."""


def build_header(format: str) -> Record:
    """Return the fields that start a record in the current version of `format`."""
    return {"format": format, "format_version": len(_MIGRATIONS[format]) + 1}


def migrate_record(record: Record, location: str | os.PathLike[str]) -> Record:
    """Return `record` in the current version of its format. `location` names it in errors.

    A hand-written record without a header is a current result. The caller validates the format and all other fields.
    """
    format = str(record.get("format"))
    migrations = _MIGRATIONS.get(format, _MIGRATIONS["cmsl-result"])
    version = record.get("format_version", len(migrations) + 1)
    if type(version) is not int or not 1 <= version <= len(migrations) + 1:
        raise InputError(f"{location} has format version {version!r}; upgrade cmsl to read it")
    for next_version, migration in enumerate(migrations[version - 1 :], version + 1):
        record = migration(record) | {"format_version": next_version}
    return _FIELD_DEFAULTS.get(format, {}) | record
