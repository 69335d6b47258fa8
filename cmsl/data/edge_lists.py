"""Read files of required or forbidden edges."""

import os
import re

from cmsl.data.source import SourceFile
from cmsl.data.value_types import split_names
from cmsl.errors import InputError

_HEADERS = (["from", "to"], ["source", "target"])


def read_edges(path: str | os.PathLike[str]) -> list[list[str]]:
    """Read two names per line, separated by a comma, a tab, a semicolon or spaces. `#` starts a comment."""
    edges = []
    for line_number, line in enumerate(SourceFile.from_path(path).decode_text(None).split("\n"), 1):
        line = line.strip(" \t,;")
        if not line or line.startswith("#"):
            continue
        unquoted = re.sub(r'"[^"]*"', "", line)
        names = split_names(line, next((delimiter for delimiter in "\t,;" if delimiter in unquoted), " "))
        if len(names) != 2:
            raise InputError(f"line {line_number:,} of {path} must contain two names, as in A,B")
        edges.append(names)
    return edges[1:] if edges and [name.lower() for name in edges[0]] in _HEADERS else edges
