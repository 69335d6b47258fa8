"""Reject an allocation in advance, before the operating system kills the process for it."""

from cmsl.errors import InsufficientMemoryError, format_option
from cmsl.runtime import machine

CELL_BYTES = 40
"""For each number in a model's table: a float64, and the working copies that fitting or a query makes."""
_UNCHECKED_BYTES = 20_000_000  # smaller requests are not worth a system call
_RESERVED_BYTES = 100_000_000  # for compiling, verifying and reporting


def get_available_bytes() -> int:
    """Return the size from which `fits_in_memory` rejects an allocation."""
    return max(_UNCHECKED_BYTES, machine.get_free_memory() - _RESERVED_BYTES)


def fits_in_memory(size: float) -> bool:
    """Return whether `size` more bytes can be allocated."""
    return size < _UNCHECKED_BYTES or size < get_available_bytes()


def require_memory(size: float, purpose: str, hint: str | None = None) -> None:
    """Raise `InsufficientMemoryError`, naming `purpose` and `hint`, unless `size` more bytes can be allocated."""
    if not fits_in_memory(size):
        required, free = machine.format_bytes(size), machine.format_bytes(machine.get_free_memory())
        hint = hint or f"lower {format_option('max_clique_size')} or use fewer variables"
        raise InsufficientMemoryError(f"{purpose} needs {required} of memory and {free} is free", hint)
