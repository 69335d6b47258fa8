"""Backends by name. Each is a plug-in: a module of `cmsl_backends`, or another package's entry point."""

import pkgutil
from importlib import import_module
from typing import TYPE_CHECKING

import cmsl_backends
from cmsl.errors import InputError, Unsupported
from cmsl.search.backend import Backend

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

ENTRY_POINT_GROUP = "cmsl.backends"


def _list_built_in_backends() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(cmsl_backends.__path__) if module.name[0] != "_"]


def _get_entry_points() -> EntryPoints:
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINT_GROUP)


def list_backend_names() -> list[str]:
    """Return the names of all registered backends, without importing any."""
    return sorted({*_list_built_in_backends(), *_get_entry_points().names})


def load_backend(name: str) -> Backend:
    """Import the backend `name`, whether or not it is available in this installation."""
    if name in _list_built_in_backends():
        return import_module(f"cmsl_backends.{name}").BACKEND
    if name not in _get_entry_points().names:
        raise InputError(f"there is no backend {name!r}; choose from {', '.join(list_backend_names())}")
    try:
        backend = _get_entry_points()[name].load()
    except Exception as error:
        raise Unsupported(f"backend {name!r} failed to load: {error!r}") from error
    if not isinstance(backend, Backend):
        raise Unsupported(f"the entry point of backend {name!r} is not a cmsl.Backend")
    return backend
