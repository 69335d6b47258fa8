"""The exceptions that cmsl raises deliberately, and helpers for their one-line messages."""

import csv
import io
import shlex
from numbers import Integral

_flags = False


def enable_flag_syntax() -> None:
    """Make `format_option` use the command-line syntax for the rest of this process."""
    global _flags
    _flags = True


def uses_flag_syntax() -> bool:
    return _flags


def format_option(keyword: str, value: object = None) -> str:
    """Return `keyword` and `value` in the caller's syntax: `exclude=['a', 'b']` in Python, or `--exclude a,b`."""
    if not _flags:
        return keyword if value is None else f"{keyword}={value!r}"
    flag = ("--no-" if value is False else "--") + keyword.replace("_", "-")
    if value is None or isinstance(value, bool):
        return flag
    if isinstance(value, list):
        value = _join_names(value)
    elif isinstance(value, dict):
        value = " ".join(f"{_join_names([name])}={_join_names(labels)}" for name, labels in value.items())
    return flag + ("=" if str(value).startswith("-") else " ") + shlex.quote(str(value))


def _join_names(names: list[object]) -> str:
    csv.writer(line := io.StringIO(), lineterminator="").writerow(names)
    return line.getvalue()


def format_missing_value_hint() -> str:
    return f"give {format_option('drop_missing', True)} or {format_option('missing_as', 'level')}"


class CmslError(Exception):
    """Base class of the errors that are reported without a traceback."""


class InputError(CmslError, ValueError):
    """A file, a table or an option is invalid or ambiguous."""


class Unsupported(CmslError):
    """The request is valid, but this backend or this installation cannot serve it."""


class InsufficientMemoryError(Unsupported):
    """An allocation was rejected in advance. `shortage` is the message without the `hint`."""

    def __init__(self, shortage: str, hint: str = "") -> None:
        super().__init__(f"{shortage}; {hint}" if hint else shortage)
        self.shortage = shortage


class VerificationError(CmslError):
    """A graph is not chordal or violates a constraint, or a claim about it is false."""


class SearchInterrupted(Exception):
    """Unwinds a search at its time limit or on Ctrl-C. The runner catches it; users never see it."""


def check_integer(name: str, value: object, low: int = 0, high: int | None = None) -> None:
    """Raise `InputError` unless `value` is an integer from `low` to `high`, if that is given."""
    if not isinstance(value, Integral) or int(value) < low or (high is not None and int(value) > high):
        limits = f"of {low} or more" if high is None else f"between {low} and {high:,}"
        raise InputError(f"{name} must be an integer {limits}, not {value!r}")
