"""Numba's disk cache, made safe against edits, upgrades, full disks, corrupt files and other processes.

Numba keeps an index beside its numbered data files, and the two can become inconsistent. Here each
signature has one file, replaced atomically, which starts with a checksum of its content and of all sources
that were compiled into it. A file that is stale or corrupt fails that check, and the kernel is compiled again.
"""

import contextlib
import hashlib
import inspect
import pickle
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import serialize, types
from numba.core.caching import FunctionCache

from cmsl.runtime.files import replace_atomically

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_miss_listeners: list[Callable[[], None]] = []


@contextlib.contextmanager
def on_cache_miss(listener: Callable[[], None]) -> Iterator[None]:
    """During the block, call `listener` before any thread compiles a kernel that the disk cache lacks."""
    _miss_listeners.append(listener)
    try:
        yield
    finally:
        _miss_listeners.remove(listener)


class KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _ChecksumCacheFile(Path(self.cache_path, self._impl.filename_base), function)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (compiled := super().load_overload(sig, target_context)) is None:
            for listener in _miss_listeners.copy():
                listener()
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # costs a recompilation, not the solve
            super().save_overload(sig, data)


class _ChecksumCacheFile:
    """Replaces Numba's `IndexDataCacheFile`. A key is a signature, a processor and a bytecode hash."""

    def __init__(self, stem: Path, function: Callable[..., Any]) -> None:
        self._stem, self._function = stem, function

    def load(self, key: tuple) -> Any:
        try:
            content = memoryview(self._get_path(key).read_bytes())
            if content[:_CHECKSUM_BYTES] != self._compute_checksum(key, content[_CHECKSUM_BYTES:]):
                return None
            saved_key, code = pickle.loads(content[_CHECKSUM_BYTES:])
        except OSError, ImportError, AttributeError:  # no file, or a class in its signature has moved
            return None
        return code if saved_key == key else None

    def save(self, key: tuple, code: Any) -> None:
        payload = serialize.dumps((key, code))
        with replace_atomically(self._get_path(key)) as temporary_path:
            temporary_path.write_bytes(self._compute_checksum(key, payload) + payload)

    def _get_path(self, key: tuple) -> Path:
        return Path(f"{self._stem}.{hashlib.sha256(repr(key[:2]).encode()).hexdigest()[:16]}.nbc")

    def _compute_checksum(self, key: tuple, payload: bytes | memoryview) -> bytes:
        dependencies = numba.__version__, _hash_sources(self._function), _list_field_names(key[0])
        checksum = hashlib.sha256(repr(dependencies).encode())
        checksum.update(payload)
        return checksum.digest()


def _list_field_names(signature: Any) -> list:
    """Return the nested field names of `signature`. Numba treats named tuples with reordered fields as equal."""
    tuples = (
        numba_type for numba_type in getattr(signature, "args", signature) if isinstance(numba_type, types.BaseTuple)
    )
    return [(getattr(numba_type, "fields", ()), _list_field_names(numba_type)) for numba_type in tuples]


@cache
def _hash_sources(function: Callable[..., Any]) -> str:
    """Hash all source code and constants that are compiled into `function`. Numba checks only its own file."""
    return hashlib.sha256(repr(list(_iter_dependencies(function))).encode()).hexdigest()


def _iter_dependencies(function: Any) -> Iterator[object]:
    yield hash_file(inspect.getfile(function))
    names = list(dict.fromkeys(_iter_names(function.__code__)))
    scopes = [function.__globals__]
    for scope in scopes:
        for value in (inspect.unwrap(scope[name]) for name in names if name in scope):
            if isinstance(value, int | float | tuple | np.generic):
                yield value
            elif isinstance(value, np.ndarray):
                yield value.tobytes()
            elif isinstance(value, FunctionType) and value is not function:
                yield _hash_sources(value)
            elif isinstance(value, ModuleType) and value.__name__.startswith("cmsl"):
                scopes += [] if any(vars(value) is other for other in scopes) else [vars(value)]


def _iter_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _iter_names(inner)


@cache
def hash_file(path: str) -> str:
    """Return the hash that the file at `path` had on the first call, or "" if it cannot be read."""
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError:
        return ""
