"""The size limits of the input, which are checked before it is parsed."""

from collections.abc import Iterator
from contextlib import contextmanager

from cmsl.errors import CmslError, InputError
from cmsl.runtime.memory import require_memory

MAX_FILE_BYTES = 2_000_000_000
MAX_LINE_BYTES = 10_000_000
MAX_ROWS = 100_000_000
MAX_COLUMNS = 10_000
MAX_VALUES = 1_000_000_000
MAX_SCORES = 2**28


def check_limit(count: float, limit: int, unit: str) -> None:
    """Raise an `InputError` if `count` exceeds `limit`. `unit` names what is counted."""
    if count > limit:
        raise InputError(f"the input exceeds the limit of {limit:,} {unit}")


def check_shape(row_count: int, column_count: int) -> None:
    """Raise an `InputError` if a table of this shape exceeds a limit."""
    check_limit(row_count, MAX_ROWS, "rows")
    check_limit(column_count, MAX_COLUMNS, "columns")
    check_limit(row_count * column_count, MAX_VALUES, "values")


def check_memory(byte_count: int) -> None:
    """Raise an `InsufficientMemoryError` unless `byte_count` bytes are available."""
    require_memory(byte_count, "reading the file", "use a part of it")


@contextmanager
def report_unreadable(kind: str) -> Iterator[None]:
    """Convert any error of the library that parses a `kind` of file in the block to an `InputError`."""
    try:
        yield
    except CmslError:
        raise
    except Exception as error:
        raise InputError(f"this is not a readable {kind}: {' '.join(str(error).split()) or repr(error)}") from error
