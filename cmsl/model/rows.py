"""New rows and evidence, encoded like a model's training data. The readers are imported on first use."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np

from cmsl.data.keywords import Scope, get_keywords
from cmsl.errors import InputError, format_option
from cmsl.model.answers import format_choices, get_level_index
from cmsl.model.export.quoting import escape_spreadsheet_formula
from cmsl.model.threads import map_columns
from cmsl.structures.dataset import MISSING_LABEL, Variable

if TYPE_CHECKING:
    from cmsl.data.column import Column
    from cmsl.data.keywords import ReadingKeywords, Rows

_INHERITED_OPTIONS = get_keywords(Scope.MISSING_LABELS | Scope.NOTATION | Scope.RELEASE)  # the meaning of values


class EncodedRows(NamedTuple):
    """`values[v, row]` is a level's index, a continuous value, or NaN. The mask `is_unknown` marks unknown labels.

    `columns` has all the columns that were read, and variable v is the column `headers[v]`.
    """

    values: np.ndarray
    is_unknown: np.ndarray
    columns: dict[str, Column]
    headers: list[str]


def encode_rows(
    source: Rows,
    variables: Sequence[Variable],
    training_options: Mapping[str, Any],
    skip_unknown: bool = False,
    **reading: Unpack[ReadingKeywords],
) -> EncodedRows:
    """Read `source` and encode its `variables`. `training_options` are the load options of the training data."""
    from cmsl.data.frames import get_named_columns

    names = [variable.name for variable in variables]
    if isinstance(source, list | tuple) or (isinstance(source, np.ndarray) and source.ndim == 2):
        numbered = {str(index): values for index, values in get_named_columns(source)}
        source = _name_array_columns(numbered, names, "columns" in training_options)
    columns = _read_columns(source, training_options, **reading)
    headers = [_find_header(columns, name) for name in names]
    shape = len(variables), len(columns[headers[0]])
    values, is_unknown = np.empty(shape), np.zeros(shape, bool)

    def encode_variable(v: int) -> None:
        variable, column = variables[v], columns[headers[v]]
        values[v] = _encode_column(variable, column)
        if variable.levels and variable.bin_edges is None and (is_unmatched := np.isnan(values[v])).any():
            is_unknown[v] = is_unmatched & ~column.missing_mask
        if not skip_unknown and is_unknown[v].any():
            label = column.get_label(row := int(is_unknown[v].argmax()))
            raise InputError(
                f"row {row + 1:,}: {variable.name!r} has no level {label!r}; "
                f"{format_choices(label, variable.levels or ())}; "
                f"{format_option('skip_unknown', True)} marginalises such values"
            )

    map_columns(encode_variable, range(len(variables)), shape[1])
    return EncodedRows(values, is_unknown, columns, headers)


def read_weights(rows: EncodedRows, training_options: Mapping[str, Any], name: str | None = None) -> np.ndarray:
    """Return each row's sample count, from the column `name`, or else from the training data's if `rows` have it."""
    from cmsl.data.weights import parse_frequency_weights

    if name is None and (name := training_options.get("weights")) not in rows.columns:
        return np.ones(rows.values.shape[1], np.int64)
    return parse_frequency_weights(rows.columns[_find_header(rows.columns, name)])


def _find_header(columns: Mapping[str, Column], name: str) -> str:
    for header in (name, escape_spreadsheet_formula(name)):
        if header in columns:
            return header
    raise InputError(f"the table has no column {name!r}; {format_choices(name, list(columns))}")


def encode_evidence(variable: Variable, value: object, training_options: Mapping[str, Any]) -> float:
    """Return `value` encoded like an entry of `EncodedRows.values`."""
    if variable.levels and str(value) in variable.levels:
        return variable.levels.index(str(value))
    if variable.is_continuous and not training_options.get("missing"):
        with suppress(TypeError, ValueError):  # a plain number needs no reader
            if math.isfinite(number := float(value)):  # type: ignore[arg-type]
                return number
    with suppress(InputError):
        column = _read_columns({variable.name: [value]}, training_options)[variable.name]
        if not math.isnan(encoded := float(_encode_column(variable, column)[0])) or column.missing_mask[0]:
            return encoded
    if variable.levels:
        return get_level_index(variable.name, variable.levels, value)
    raise InputError(f"{variable.name!r} is continuous and needs a finite number, not {value!r}")


def _read_columns(source: Rows, training_options: Mapping[str, Any], **reading: Any) -> dict[str, Column]:
    from cmsl.data.load import read_columns

    return read_columns(source, **{name: training_options.get(name) for name in _INHERITED_OPTIONS} | reading)


def _name_array_columns(columns: dict[str, Any], names: list[str], is_selection: bool) -> dict[str, Any]:
    """Name an array's columns `names`, in order, unless those were selected from an array with the same layout."""
    has_all_names = columns.keys() >= set(names)
    if has_all_names and (is_selection or names == [name for name in columns if name in set(names)]):
        return columns
    if len(columns) != len(names):
        raise InputError(f"the array has {len(columns):,} columns, and the model {len(names):,} variables")
    return dict(zip(names, columns.values(), strict=True))


def _encode_column(variable: Variable, column: Column) -> np.ndarray:
    """Encode `column`. Levels and bins are also recognised in the form that `cmsl sample` writes."""
    if variable.levels is None:
        return column.get_finite_numbers()
    spellings = {escape_spreadsheet_formula(level): code for code, level in enumerate(variable.levels)}
    spellings |= {level: code for code, level in enumerate(variable.levels)}
    edges = variable.bin_edges
    if edges is not None and (column.numbers is not None or not set(column.labels) <= {*spellings, MISSING_LABEL}):
        codes = column.compute_level_codes(variable.levels, edges)
        return np.where(codes < 0, np.nan, codes)
    return np.array([*spellings.values(), np.nan])[
        column.compute_level_codes(list(spellings), None, variable.is_case_insensitive)
    ]
