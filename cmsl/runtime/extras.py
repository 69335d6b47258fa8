"""Lazy imports of the packages that only an optional extra installs."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from cmsl.errors import Unsupported


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise `Unsupported` with the command that installs `extra`."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        is_absent = isinstance(error, ModuleNotFoundError) and (error.name or "").partition(".")[0] == package
        reason = "is not installed" if is_absent else f"cannot be imported ({error})"
        raise Unsupported(f"this needs {package}, which {reason}; {_format_install_hint(extra)}") from error


def get_missing_extra_reason(package: str, extra: str) -> str | None:
    """Return why `package` is unavailable, or None if it is installed. It is not imported."""
    return None if find_spec(package) else f"{package} is not installed; {_format_install_hint(extra)}"


def _format_install_hint(extra: str) -> str:
    return f'run pip install ".[{extra}]" in a clone of cmsl'
