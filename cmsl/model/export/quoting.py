"""Escape user-supplied names, so that the program that reads them treats them as literal text."""

import re
from html import escape

from cmsl.runtime.text import escape_controls

_INVALID_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_SIGNED_NUMBER = re.compile(r"[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_R_NAME = re.compile(r"[A-Za-z][A-Za-z0-9._]*")
_R_RESERVED = re.compile(
    "if|else|repeat|while|function|for|in|next|break|TRUE|FALSE|NULL|Inf|NaN|NA(_(integer|real|character|complex)_)?"
)


def escape_xml(text: str) -> str:
    """Return `text` with escapes such as \\x1b for the characters that XML cannot represent."""
    return _INVALID_IN_XML.sub(lambda match: ascii(match[0])[1:-1], text)


def quote_dot_string(text: str) -> str:
    """Return `text` in quotes. Its backslashes must be paired, because a DOT string cannot end in a single one."""
    return '"' + text.replace('"', '\\"') + '"'


def format_graphviz_label(*lines: str) -> str:
    """Return a label that shows `lines` literally. Graphviz interprets entities, backslashes and HTML in labels."""
    return "\\n".join(escape(escape_xml(escape_controls(line)), quote=False).replace("\\", "\\\\") for line in lines)


def escape_matplotlib_text(text: str) -> str:
    """Return `text` with its dollar signs escaped, since Matplotlib parses text between them as a formula."""
    return escape_controls(text).replace("$", r"\$")


def escape_spreadsheet_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula. Numbers are unchanged."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _SIGNED_NUMBER.fullmatch(text)
    return "'" + text if is_formula else text


def quote_csv_value(text: str) -> str:
    """Return `text` as a single CSV field, whichever delimiter the reader assumes."""
    text = escape_spreadsheet_formula(text)
    return text if re.fullmatch(r'[^\s,;"#]+', text) else '"' + text.replace('"', '""') + '"'


def quote_r_name(name: str) -> str:
    """Return `name` as an R symbol."""
    if _R_NAME.fullmatch(name) and not _R_RESERVED.fullmatch(name):
        return name

    def escape_character(character: str) -> str:
        if escape_controls(character) != character:  # R allows \x in backticks, but not \u
            return "".join(f"\\x{byte:02x}" for byte in character.encode())
        return "\\" + character if character in "\\`" else character

    return "`" + "".join(map(escape_character, name)) + "`"
