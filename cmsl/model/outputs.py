"""Columns with imputed values, in which the observed values keep their type and their digits."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmsl.data.column import Column
from cmsl.data.frames import TICKS_PER_SECOND
from cmsl.structures.dataset import Variable


def get_source_values(column: Column) -> pa.Array:
    return column.values if column.original is None else column.original


def fill_column(
    column: Column, variable: Variable, codes: np.ndarray, mask: np.ndarray, imputed: np.ndarray, keeps_text: bool
) -> pa.Array:
    """Return a copy of `column` for each row of `imputed`, concatenated, with that row's values at `mask`.

    `imputed` has numbers, or else level indices like `codes`, the encoded column. NaN becomes null. Numbers that were
    read from text are returned as numbers, unless `keeps_text`.
    """
    source = get_source_values(column)
    values = source.dictionary_decode() if pa.types.is_dictionary(source.type) else source
    if variable.is_continuous or variable.bin_margin:
        values, fills = _convert_numbers(column, values, mask, np.ravel(imputed), keeps_text)
    else:
        values, fills = _convert_levels(column, values, variable, codes, np.ravel(imputed))
    indices = np.tile(np.arange(len(values)), len(imputed))
    indices[np.tile(mask, len(imputed))] = len(values) + np.arange(len(fills))
    filled = pa.concat_arrays([values, fills]).take(indices)
    if pa.types.is_dictionary(source.type) and filled.type == source.type.value_type:
        categories = pc.index_in(filled, source.dictionary)
        if categories.null_count == filled.null_count:
            return pa.DictionaryArray.from_arrays(categories, source.dictionary, ordered=source.type.ordered)
    return filled


def _convert_numbers(
    column: Column, values: pa.Array, mask: np.ndarray, numbers: np.ndarray, keeps_text: bool
) -> tuple[pa.Array, pa.Array]:
    """Return `values` and `numbers` in one type: that of `values` if it can hold them, and else float64."""
    fills = pa.array(numbers, from_pandas=True)
    if pa.types.is_duration(values.type) and not column.is_text:  # an earlier release read its ticks as text
        ticks = pa.array(np.rint(numbers * TICKS_PER_SECOND[values.type.unit]), from_pandas=True)
        return values, ticks.cast(pa.int64(), safe=False).cast(values.type)
    with suppress(pa.ArrowException):
        if _is_text(values):
            has_commas = pc.any(pc.match_substring(column.values, ",")).as_py()  # the imputed numbers have points
            if column.numbers is None or column.is_censored or (keeps_text and not has_commas):
                return values, fills.cast(pa.string()).cast(values.type)
            values = pc.if_else(pa.array(mask), None, column.values).cast(pa.int64())
        return values, fills.cast(values.type, safe=not pa.types.is_floating(values.type))
    return pa.array(column.numbers, from_pandas=True), fills


def _convert_levels(
    column: Column, values: pa.Array, variable: Variable, codes: np.ndarray, imputed: np.ndarray
) -> tuple[pa.Array, pa.Array]:
    """Return `values` and the levels `imputed` in one type. A level is copied from a row that has it, if any does."""
    labels, indices = pa.array(variable.levels), pa.array(imputed, from_pandas=True).cast(pa.int32())
    rows = np.flatnonzero(~np.isnan(codes) & (variable.bin_edges is None))[::-1]
    donors = np.full(len(labels), -1)
    donors[codes[rows].astype(np.intp)] = rows
    is_new = (donors < 0) & np.isin(np.arange(len(labels)), imputed)
    donors[is_new] = len(values) + np.arange(is_new.sum())
    with suppress(pa.ArrowException):
        new_values = labels.filter(is_new).cast(values.type) if is_new.any() else values[:0]
        return values, pa.concat_arrays([values, new_values]).take(pa.array(donors, mask=donors < 0).take(indices))
    return column.values.cast(pa.string()), labels.take(indices)


def _is_text(values: pa.Array) -> bool:
    return pa.types.is_string(values.type) or pa.types.is_large_string(values.type)


def convert_to_numpy(values: pa.Array) -> np.ndarray:
    """Return a writable array. It has objects if no NumPy type holds the values, as for large integers and nulls."""
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    if _is_text(values):  # equal texts share one Python object
        encoded = values.dictionary_encode(null_encoding="encode")
        return encoded.dictionary.to_numpy(zero_copy_only=False)[encoded.indices.to_numpy()]
    array = values.to_numpy(zero_copy_only=False, writable=True)
    is_rounded = pa.types.is_integer(values.type) and array.dtype.kind == "f" and (np.abs(array) >= 2**53).any()
    return np.array(values.to_pylist(), object) if is_rounded or getattr(values.type, "tz", None) else array
