"""Read the JSON files of results, models and posteriors."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cmsl.data.migrations import migrate_record
from cmsl.errors import InputError, VerificationError
from cmsl.structures.solution import Solution


def read_record(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the JSON object at `path`, migrated to the current version. A hand-written one needs only "edges"."""
    try:
        record = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    edges = record.get("edges") if isinstance(record, dict) else None
    if not isinstance(edges, list) or not all(map(_is_pair_of_names, edges)):
        raise InputError(f'{path} must contain an object whose "edges" is a list of pairs of names')
    return migrate_record(record, path)


@contextmanager
def report_invalid_record(path: str | os.PathLike[str], record: dict[str, Any], kind: str) -> Iterator[None]:
    """Check that `record` has the format `kind`, and convert errors in the block to an `InputError` about `path`."""
    format_name = kind.replace("-", " ")
    if record.get("format", kind) != kind:
        hint = "; make one with cmsl fit" if record["format"] == "cmsl-result" else ""
        raise InputError(f"{path} has the format {record['format']!r}, so it is not a {format_name}{hint}")
    try:
        yield
    except KeyError as error:
        raise InputError(f"{path} is not a complete {format_name}: it lacks {error}") from error
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        raise InputError(f"{path} is not a valid {format_name}: {error}") from error


def read_graph(record: dict[str, Any]) -> Solution:
    """Return the graph in `record`. Call it within `report_invalid_record`."""
    variables = record["variables"]
    if not is_list_of_labels(variables):
        raise ValueError('"variables" must be a list of distinct names')
    for name in {name for edge in record["edges"] for name in edge}.difference(variables):
        raise ValueError(f"an edge names {name!r}, which is not a variable")
    if any(first == second for first, second in record["edges"]):
        raise ValueError("an edge joins a variable to itself")
    try:
        return Solution.from_edges(variables, record["edges"])
    except VerificationError:
        raise ValueError("its graph is not chordal") from None


def is_list_of_labels(labels: Any) -> bool:
    """Whether `labels` is a non-empty list of distinct strings."""
    are_strings = isinstance(labels, list) and all(isinstance(label, str) for label in labels)
    return are_strings and 0 < len(labels) == len(set(labels))


def _is_pair_of_names(edge: Any) -> bool:
    return isinstance(edge, list) and len(edge) == 2 and all(isinstance(name, str) for name in edge)
