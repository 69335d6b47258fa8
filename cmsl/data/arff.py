"""Read Weka's ARFF format: attribute declarations, then rows."""

import re
from dataclasses import replace

from cmsl.data.column import Column, RawTable, normalize_label
from cmsl.data.delimited import parse_rows
from cmsl.data.limits import MAX_COLUMNS, check_limit
from cmsl.errors import InputError
from cmsl.structures.dataset import MISSING_LABEL

_QUOTED = r"""(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")"""
_ATTRIBUTE = re.compile(
    rf"(?i)@attribute\s++({_QUOTED}|[^\s{{]++)\s*+"
    rf"(?:\{{((?:{_QUOTED}|[^}}])*+)\}}|(numeric|real|integer)\b[^%]*+|(?:string|date)\b[^%]*+)\s*+(?:%.*)?"
)
_LEVEL = re.compile(rf"{_QUOTED}|[^,\s][^,]*+")
_WORD = re.compile(rf"{_QUOTED}|[^,\s]++")
_QUOTED_FIELD_OR_COMMENT = re.compile(rf"(?<![^,\s])({_QUOTED})|(?<![^\s,'\"])%.*")
_ESCAPED_MISSING = "'?'"  # the label of a declared level that is spelled like a missing value


def read_arff(text: str, drop_ragged: bool, allows_question_mark_level: bool) -> RawTable:
    """Parse `text`. Nominal attributes keep their declared levels, and numeric ones are continuous."""
    start = re.search(r"(?im)^[ \t]*+@data\b.*\n", text)
    if start is None:
        raise InputError("the ARFF file has no @data line")
    lines = text[: start.start()].split("\n")
    declarations = [
        (line_number, line.strip())
        for line_number, line in enumerate(lines, 1)
        if not re.match(r"(?i)\s*+($|%|@relation)", line)
    ]
    if not declarations:
        raise InputError("the ARFF file declares no attributes")
    check_limit(len(declarations), MAX_COLUMNS, "columns")
    placeholder = _ESCAPED_MISSING if allows_question_mark_level else MISSING_LABEL
    attributes = [_parse_attribute(*declaration, placeholder) for declaration in declarations]
    body = text[start.end() :]
    if "{" in body and (braces := re.search(r"(?m)^[ \t]*+\{|,[ \t]*+\{[\d.]++\}[ \t]*+$", body)):
        line = len(lines) + body.count("\n", 0, braces.start()) + 1
        raise InputError(f"line {line:,} is a sparse or weighted row; save the file as dense ARFF or as CSV")
    dialect = {"delimiter": ",", "quote_char": "'", "escape_char": "\\", "double_quote": False}
    is_declared = any(placeholder in (levels or ()) for _, levels, _ in attributes)
    body = _normalize_body(body, len(attributes), placeholder if is_declared else MISSING_LABEL)
    raw_table = parse_rows(body, len(attributes), dialect, len(lines), drop_ragged)
    raw_table.drop_blank_rows()
    raw_table.columns = [
        _declare_type(column, *attribute) for column, attribute in zip(raw_table.columns, attributes, strict=True)
    ]
    return raw_table


def _unquote_field(word: str, placeholder: str = MISSING_LABEL) -> str:
    """Remove the quotes and escapes of `word`. A quoted question mark becomes `placeholder`."""
    if not re.fullmatch(_QUOTED, word):
        return word
    text = re.sub(r"\\(.)", lambda match: {"t": "\t", "n": "\n", "r": "\r"}.get(match[1], match[1]), word[1:-1])
    return placeholder if text == MISSING_LABEL else text


def _parse_attribute(line_number: int, line: str, placeholder: str) -> tuple[str, tuple[str, ...] | None, bool]:
    """Return the name, the levels of a nominal attribute or None, and whether it is numeric."""
    match = _ATTRIBUTE.fullmatch(line)
    if match is None:
        raise InputError(f"line {line_number:,} should declare a nominal, numeric, string or date @attribute")
    name, level_list, is_numeric = match.groups()
    levels = dict.fromkeys(
        normalize_label(_unquote_field(word.strip(), placeholder)) for word in _LEVEL.findall(level_list or "")
    )
    levels.pop(MISSING_LABEL, None)
    return _unquote_field(name), None if level_list is None else tuple(levels), bool(is_numeric)


def _normalize_body(body: str, width: int, placeholder: str) -> str:
    """Rewrite `body` without comments, with commas between the fields, and with only single quotes."""

    def normalize_quotes(match: re.Match[str]) -> str:
        return "'" + re.sub(r"['\\]", r"\\\g<0>", _unquote_field(match[1], placeholder)) + "'" if match[1] else ""

    def normalize_delimiters(line: str) -> str:
        if line.count(",") == width - 1 and "'" not in line:
            return line
        words = _WORD.findall(line)
        return ",".join(words) if len(words) == width else re.sub(rf"(?<![^,])[ \t]++({_QUOTED})", r"\1", line)

    if "%" in body:
        body = re.sub(r"\n[ \t]*+%.*", "\n", "\n" + body)[1:]
    if placeholder != MISSING_LABEL or any(pattern in body for pattern in '%"\\'):
        body = _QUOTED_FIELD_OR_COMMENT.sub(normalize_quotes, body)
    if any(pattern in body for pattern in (" ", "\t", ",\n")):
        body = "\n".join(map(normalize_delimiters, body.split("\n")))
    return body


def _declare_type(column: Column, name: str, levels: tuple[str, ...] | None, is_numeric: bool) -> Column:
    column = replace(column, name=name, declared=levels, is_declared_continuous=is_numeric)
    if is_numeric:
        column.get_finite_numbers()
    if levels is not None and (undeclared := set(column.labels) - {MISSING_LABEL, *levels}):
        raise InputError(f"attribute {name!r} has the value {min(undeclared)!r}, which it does not declare")
    return column
