"""Format user-supplied text so that it is safe to print on a terminal."""

import io
import sys
import unicodedata
from collections.abc import Container, Iterable, Sequence
from typing import Any

_BIDIRECTIONAL_CONTROLS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def escape_controls(text: str) -> str:
    """Return `text` with its control characters and line breaks replaced by escape sequences."""

    def is_control(character: str) -> bool:
        is_break = unicodedata.category(character) in ("Cc", "Zl", "Zp")
        return is_break or unicodedata.bidirectional(character) in _BIDIRECTIONAL_CONTROLS

    return text if text.isprintable() else "".join(ascii(c)[1:-1] if is_control(c) else c for c in text)


def format_table(rows: Iterable[Sequence[str]], right_aligned: Container[int] = (), indent: int = 0) -> list[str]:
    """Return the lines of `rows` in aligned columns. `right_aligned` holds column indices."""
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*(Text(escape_controls(cell)) for cell in row))
    for index, column in enumerate(table.columns):
        column.justify = "right" if index in right_aligned else "left"
    return render_lines(table, indent)


def render_lines(renderable: Any, indent: int) -> list[str]:
    """Return the lines of a Rich `renderable` as plain text, never truncated or wrapped, whatever the terminal."""
    from rich.console import Console

    buffer = io.StringIO()
    Console(file=buffer, width=sys.maxsize, height=1, color_system=None, force_jupyter=False).print(renderable)
    return [(" " * indent + line).rstrip() for line in buffer.getvalue().splitlines()]
