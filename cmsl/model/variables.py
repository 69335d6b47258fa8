"""The fields of a model file that describe its categorical variables, in every family."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cmsl.data.records import is_list_of_labels
from cmsl.structures.dataset import Variable
from cmsl.structures.margin import SmoothedMargin


def serialise_levels(variables: Sequence[Variable]) -> dict[str, Any]:
    """Return the fields that `read_variables` parses."""
    return {
        "levels": {v.name: v.levels for v in variables if v.levels},
        "bin_edges": {v.name: v.bin_edges for v in variables if v.bin_edges is not None},
        "bin_margins": {v.name: v.bin_margin.to_record() for v in variables if v.bin_margin},
        "caseless": [v.name for v in variables if v.is_case_insensitive],
    }


def read_variables(record: dict[str, Any], names: Sequence[str]) -> tuple[Variable, ...]:
    """Return the variables `names`. Those without levels in `record` are continuous."""
    levels = record.get("levels", ())
    return tuple(_read_categorical_variable(name, record) if name in levels else Variable(name) for name in names)


def _read_categorical_variable(name: str, record: dict[str, Any]) -> Variable:
    levels, edges, margin = record["levels"][name], None, None
    if not is_list_of_labels(levels):
        raise ValueError(f"{name!r} needs a list of different levels")
    if name in record["bin_edges"]:
        edges = tuple(map(float, record["bin_edges"][name]))
        if len(edges) >= len(levels) or not (np.diff(edges) > 0).all():
            raise ValueError(f"the bin edges of {name!r} do not fit its levels")
        if name in record.get("bin_margins", ()):  # releases 0.1 and 0.2 stored none
            margin = SmoothedMargin.from_record(record["bin_margins"][name])
    return Variable(name, tuple(levels), edges, name in record["caseless"], bin_margin=margin)


def read_finite_array(numbers: Any, shape: tuple[int, ...], description: str) -> np.ndarray:
    """Return `numbers` as an array. Raise `ValueError` unless they are finite and have `shape`."""
    array = np.array(numbers, float)
    if not array.size and 0 in shape:  # JSON loses the shape of an empty array
        return np.zeros(shape)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"{description} must be {' by '.join(map(str, shape))} finite numbers")
    return array


def read_covariance(numbers: Any, size: int, description: str) -> np.ndarray:
    covariance = read_finite_array(numbers, (size, size), description)
    if not np.allclose(covariance, covariance.T, atol=0):
        raise ValueError(f"{description} must be symmetric")
    return covariance
