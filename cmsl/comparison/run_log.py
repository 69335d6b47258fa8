"""The JSON Lines log of a comparison: one row a line, written as each run ends, and read back to resume."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields
from io import FileIO
from pathlib import Path

from cmsl.comparison.row import STATUSES, Row
from cmsl.data.migrations import build_header, migrate_record
from cmsl.errors import InputError

FORMAT = "cmsl-compare"
_LINE_PREFIX = json.dumps({"format": FORMAT}).encode()[:-1]


def serialize_row(row: Row) -> dict[str, object]:
    """Return the JSON object of `row`."""
    return build_header(FORMAT) | asdict(row) | {"gap": row.gap, "time_to_proof": row.time_to_proof}


class RunLog:
    """`rows` holds the last row of each key. If `file` is None, rows are kept in memory only."""

    def __init__(self, file: FileIO | None = None) -> None:
        self._file = file
        self.rows: dict[str, Row] = {}
        if file:
            file.seek(0)
            *lines, partial_line = file.readall().split(b"\n")
            rows = [_parse_row(line, f"{file.name}, line {i}") for i, line in enumerate(lines, 1) if line.strip()]
            self.rows = {row.key: row for row in rows}
            if not _LINE_PREFIX.startswith(partial_line[: len(_LINE_PREFIX)]):
                raise InputError(f"{file.name} is not a log of cmsl compare; choose another name")
            file.truncate(file.tell() - len(partial_line))  # a killed writer can leave a partial line

    def append_row(self, row: Row) -> None:
        """Write `row` as one complete line. After a write error the file is as it was."""
        self.rows[row.key] = row
        if self._file:
            line, old_size = json.dumps(serialize_row(row)).encode() + b"\n", self._file.seek(0, os.SEEK_END)
            try:
                while line:
                    line = line[self._file.write(line) :]
            except OSError as error:
                self._file.truncate(old_size)
                raise OSError(error.errno, error.strerror, self._file.name) from error


@contextmanager
def open_run_log(path: str | os.PathLike[str] | None) -> Iterator[RunLog]:
    """Create or resume the log at `path`, under an exclusive lock."""
    if path is None:
        yield RunLog()
        return
    if Path(path).exists() and not Path(path).is_file():
        raise InputError(f"the log {path} must be a regular file, since a rerun reads it back")
    import fcntl  # not on every system that can import cmsl

    with FileIO(os.fspath(path), "a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another comparison is writing to {path}") from None
        yield RunLog(file)


def _parse_row(line: bytes, location: str) -> Row:
    try:
        if (record := json.loads(line))["format"] == FORMAT:
            record = migrate_record(record, location)
            if record["status"] in STATUSES:
                return Row(**{entry.name: record[entry.name] for entry in fields(Row)})
    except InputError:
        raise
    except ValueError, TypeError, KeyError, RecursionError:
        pass
    raise InputError(f"{location} is not a row of cmsl compare; choose another log, or remove the line")
