"""Atomic file writes: a failure leaves the previous content intact."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, and move it to `path` if the block succeeds."""
    if Path(path).exists() and not Path(path).is_file():
        yield Path(path)  # a device or a pipe can only be written in place
        return
    target = Path(os.path.realpath(path))
    temporary_path = _get_temporary_path(target)
    try:
        yield temporary_path
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise the `OSError` that a later `replace_atomically` would, or one for a file that is write-protected."""
    target = Path(path)
    try:
        if target.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        if target.is_file() or not target.exists():
            temporary_path = _get_temporary_path(Path(os.path.realpath(path)))
            try:
                temporary_path.touch()
            finally:
                temporary_path.unlink(missing_ok=True)
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def _get_temporary_path(target: Path) -> Path:
    return target.with_name(f".{uuid.uuid4().hex}{target.suffix}")


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Replace `path` with UTF-8 `text`, atomically."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")
