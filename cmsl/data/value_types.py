"""The types of the values of load options. Importing this module does not import NumPy, for `cmsl --help`."""

import csv
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

from cmsl.errors import InputError


class ValueType(NamedTuple):
    """How an option's value is validated in Python, and parsed on the command line."""

    parse: Callable[[Any], Any]
    """Convert a value to the JSON form that results store. A `ValueError` describes the expected value."""
    metavar: str | None = None
    argument_type: Any = str
    """The type that Typer parses."""
    convert_argument: Callable[[Any], Any] = lambda argument: argument
    """Convert Typer's result to the value of the Python keyword."""


def split_names(text: str, delimiter: str = ",") -> list[str]:
    """Split `text` at `delimiter`. A name that contains the delimiter must be in double quotes."""
    try:
        return [name.strip() for name in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error as error:
        raise InputError(f"cannot parse the names {text!r}: {error}") from None


def make_choice(*choices: str) -> ValueType:
    """Return the type of a string that is one of `choices`."""

    def parse_choice(value: Any) -> str:
        _require_valid(isinstance(value, str) and value in choices, f"one of {', '.join(map(repr, choices))}")
        return value

    return ValueType(parse_choice, "|".join(choices))


def _require_valid(is_valid: bool, expected: str) -> None:
    if not is_valid:
        raise ValueError(expected)


def _parse_boolean(value: Any) -> bool:
    import numpy as np

    _require_valid(isinstance(value, bool | np.bool_), "True or False")
    return bool(value)


def _parse_integer(value: Any) -> int:
    _require_valid(isinstance(value, Integral) and not isinstance(value, bool), "an integer")
    return int(value)


def _parse_bounded_integer(value: Any, minimum: int, maximum: int) -> int:
    _require_valid(minimum <= _parse_integer(value) <= maximum, f"an integer from {minimum} to {maximum:,}")
    return int(value)


def _parse_bin_count(value: Any) -> int:
    from cmsl.structures.dataset import MAX_LEVELS

    return _parse_bounded_integer(value, 2, MAX_LEVELS - 1)


def _parse_real(value: Any) -> float:
    _require_valid(isinstance(value, Real) and not isinstance(value, bool), "a number")
    return float(value)


def _parse_name(value: Any) -> str:
    _require_valid(isinstance(value, str | Real), "a name")
    return str(value)


def _parse_list(parse_item: Callable[[Any], Any], value: Any) -> list[Any]:
    return list(map(parse_item, value if isinstance(value, Iterable) and not isinstance(value, str) else [value]))


def _parse_edge(value: Any) -> list[str]:
    endpoints = split_names(value) if isinstance(value, str) else _parse_list(_parse_name, value)
    _require_valid(len(endpoints) == 2, "pairs of names, each written as A,B")
    return endpoints


def _parse_mapping(parse_item: Callable[[Any], Any], value: Any) -> dict[str, Any]:
    _require_valid(isinstance(value, Mapping), "a dictionary with a key for each column")
    return {_parse_name(name): parse_item(item) for name, item in value.items()}


def _parse_order(value: Any) -> list[str] | None:
    labels = None if value is None else _parse_list(_parse_name, value)
    _require_valid(labels is None or len(set(labels)) == len(labels), "distinct labels in ascending order")
    return labels


def _parse_orders(value: Any) -> dict[str, list[str] | None]:
    return _parse_mapping(_parse_order, value if isinstance(value, Mapping) else dict.fromkeys(NAMES.parse(value)))


def _parse_delimiter(value: Any) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(_parse_name(value), str(value))
    is_valid = len(character) == 1 and character.isascii() and character not in '"\r\n\0'
    _require_valid(is_valid, "one ASCII character, 'tab' or 'space'")
    return character


def _parse_score(value: Any) -> Any:
    from cmsl.scores.registry import SCORES

    return value if callable(value) else make_choice(*SCORES).parse(value)


def _split_arguments(arguments: list[str]) -> list[str]:
    return [name for argument in arguments for name in split_names(argument)]


def _split_orders(arguments: list[str]) -> dict[str, list[str] | None]:
    """Parse arguments such as "A,B" and "A,B=low,high". A name with "=" must be in double quotes."""
    orders: dict[str, list[str] | None] = {}
    for argument in arguments:
        names, labels = re.findall(r'(?s)((?:"[^"]*"|[^=])*)=?(.*)', argument)[0]
        orders |= dict.fromkeys(split_names(names), split_names(labels) or None)
    return orders


def _split_row_numbers(arguments: list[str]) -> list[int | str]:
    """Convert the integers in `arguments`. Any other word is left for `ValueType.parse` to reject."""
    return [int(word) if re.fullmatch(r"[-+]?\d{1,18}", word) else word for word in _split_arguments(arguments)]


NAME = ValueType(_parse_name, "NAME")
NAMES = ValueType(partial(_parse_list, _parse_name), "A,B", list[str], _split_arguments)
ROW_NUMBERS = ValueType(partial(_parse_list, _parse_integer), "I,J", list[str], _split_row_numbers)
EDGES = ValueType(partial(_parse_list, _parse_edge), "A,B", list[str], lambda texts: list(map(split_names, texts)))
ORDERS = ValueType(_parse_orders, "A,B[=LOW,HIGH]", list[str], _split_orders)
BLOCKS = ValueType(partial(_parse_mapping, make_choice("linear", "quadratic", "indicator").parse))
UNITS = ValueType(partial(_parse_mapping, _parse_name))
BOOLEAN = ValueType(_parse_boolean, None, bool)  # the flags --NAME and --no-NAME
FLAG = ValueType(lambda value: _parse_boolean(value) or None, None, bool)  # only --NAME; False is the same as unset
INTEGER = ValueType(_parse_integer, "K", int)
LINE_COUNT = ValueType(partial(_parse_bounded_integer, minimum=0, maximum=1_000_000), "N", int)
BIN_COUNT = ValueType(_parse_bin_count, "N", int)
REAL = ValueType(_parse_real, "A", float)
DELIMITER = ValueType(_parse_delimiter, "C")
SCORE = ValueType(_parse_score, "NAME")
