"""Read typed tables: pandas, any Arrow stream, NumPy, dictionaries, and Parquet and Feather files."""

import re
import sys
from collections.abc import Iterable, Mapping, Sized
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmsl.data.arrow import with_nulls
from cmsl.data.column import Column, RawTable, normalize_label
from cmsl.data.legacy import get_reading_rules
from cmsl.data.levels import declare_arity
from cmsl.data.limits import MAX_FILE_BYTES, check_limit, check_memory, check_shape, report_unreadable
from cmsl.data.options import Options
from cmsl.errors import InputError
from cmsl.runtime.extras import import_extra
from cmsl.structures.dataset import MAX_LEVELS, MISSING_LABEL

_BYTES_PER_VALUE = 24
_DELTA_BATCH_ROWS = 256
TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def read_frame(frame: Any, options: Options) -> RawTable:
    """Read a table in memory. A pandas index is not a column. The columns of a plain array are numbered from 0."""
    columns = get_named_columns(frame)
    for name, values in columns:
        if not (isinstance(values, Sized) and np.iterable(values)) or isinstance(values, str | set | Mapping):
            raise InputError(f"column {name!r} must be a sequence with one value per row, not {type(values).__name__}")
    lengths = {len(values) for _, values in columns}
    if len(lengths) > 1:
        raise InputError(f"the columns have different lengths, from {min(lengths):,} to {max(lengths):,}")
    check_shape(max(lengths, default=0), len(columns))
    return RawTable([_build_column(str(name), values, options) for name, values in columns])


def read_arrow_file(content: bytes, format: str, options: Options) -> RawTable:
    """Parse a "parquet" or "feather" file. One that pandas wrote is read as that frame, without its index."""
    rules, source = get_reading_rules(options), pa.BufferReader(content)
    with report_unreadable(f"{format.capitalize()} file"):
        if format == "parquet":
            table = _read_parquet(source)
        else:
            reader = pa.ipc.open_file(source) if content.startswith(b"ARROW1") else pa.ipc.open_stream(source)
            is_stream = isinstance(reader, pa.RecordBatchReader)
            table = _collect_batches(
                reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)), reader.schema
            )
        metadata = (rules.uses_pandas_metadata and table.schema.pandas_metadata) or {"index_columns": [], "columns": []}
        entries = {entry.get("field_name"): entry for entry in metadata["columns"]}
        index_names = [name for name in table.column_names if name in metadata["index_columns"]]
        is_index = re.compile(r"__index_level_\d+__").fullmatch
        data_indices = [v for v, name in enumerate(table.column_names) if not (name in index_names or is_index(name))]
        raw_table = read_frame(table.select(data_indices), options)
        for v, (index, column) in enumerate(zip(data_indices, raw_table.columns, strict=True)):
            entry = entries.get(column.name, {})
            if entry.get("pandas_type") == "categorical" and not column.declared:
                is_ordered = entry["metadata"].get("ordered") and column.numbers is not None
                column = replace(column, declared_order="codes" if is_ordered else None)  # Parquet loses the categories
                raw_table.columns[v] = declare_arity(column, min(int(entry["metadata"]["num_categories"]), MAX_LEVELS))
            elif str(entry.get("numpy_type")).startswith(("period", "interval")) and rules.converts_times:
                dtype = import_extra("pandas", "pandas").api.types.pandas_dtype(entry["numpy_type"])
                raw_table.columns[v] = _build_column(column.name, dtype.__from_arrow__(table.column(index)), options)
    raw_table.notes += [f"dropped the index {name!r}" for name in index_names if not name.startswith("__")]
    return raw_table


def _read_parquet(source: pa.BufferReader) -> pa.Table:
    """Read text as dictionaries, and what cannot be read so in small batches, to check its size before it expands."""
    from pyarrow import parquet

    file = parquet.ParquetFile(source)
    metadata, schema, leaves = file.metadata, file.schema_arrow, list(file.schema)
    check_shape(metadata.num_rows, len(schema))
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    chunks = [(v, group.column(v)) for group in groups for v in range(len(leaves))]
    check_memory(
        sum(c.total_uncompressed_size + c.num_values * (_BYTES_PER_VALUE + max(0, leaves[v].length)) for v, c in chunks)
    )
    delta_indices = {v for v, chunk in chunks if any(name.endswith("BYTE_ARRAY") for name in chunk.encodings)}
    declared = {field.name for field in schema if pa.types.is_dictionary(field.type)}  # they would lose their order
    text_indices = {
        v for v, leaf in enumerate(leaves) if leaf.physical_type == "BYTE_ARRAY" and leaf.path not in declared
    }
    file = parquet.ParquetFile(source, metadata=metadata, read_dictionary=list(text_indices - delta_indices))
    batch_size = _DELTA_BATCH_ROWS if delta_indices else max(1, metadata.num_rows)
    batches = (
        batch for index in range(len(groups)) for batch in file.iter_batches(batch_size, [index], use_threads=False)
    )
    table, is_encoded = _collect_batches(batches, file.schema_arrow), pa.types.is_dictionary
    columns = [
        values.cast(values.type.value_type).cast(field.type)
        if is_encoded(values.type) and not is_encoded(field.type)
        else values
        for values, field in zip(table.columns, schema, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema.names, metadata=schema.metadata)


def _collect_batches(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.Table:
    collected, byte_count = [], 0
    for batch in batches:
        batch.validate(full=True)
        byte_count += sum(map(_count_text_bytes, batch.columns))
        check_limit(byte_count, MAX_FILE_BYTES, "bytes of text, unpacked")
        check_memory(2 * byte_count + batch.get_total_buffer_size())
        collected.append(batch)
    return pa.Table.from_batches(collected, schema)


def _count_text_bytes(values: pa.Array) -> int:
    """Return the total length of the text in `values`, with dictionaries decoded."""
    if pa.types.is_struct(values.type):
        return sum(map(_count_text_bytes, values.flatten()))
    if pa.types.is_nested(values.type) and hasattr(values, "values"):
        return _count_text_bytes(values.values)
    is_encoded = pa.types.is_dictionary(values.type)
    if pa.types.is_primitive(values.type):
        return 0
    with suppress(pa.ArrowNotImplementedError):  # not text
        lengths = pc.binary_length(values.dictionary if is_encoded else values)
        return pc.sum(lengths.take(values.indices) if is_encoded else lengths).as_py() or 0
    return 0


def get_named_columns(frame: Any) -> list[tuple[Any, Any]]:
    """Return the (name, values) pairs of `frame`. Those of a mapping or a pandas frame are not converted."""
    if hasattr(frame, "items") and (isinstance(frame, Mapping) or hasattr(frame, "columns")):
        return list(frame.items())
    if (polars := sys.modules.get("polars")) and isinstance(frame, polars.DataFrame):
        # Only an Enum declares its levels, and Arrow has no 128-bit integers.
        frame = frame.cast(dict.fromkeys((polars.Categorical, polars.Int128, polars.UInt128), polars.String)).to_arrow()
    if hasattr(frame, "__arrow_c_stream__"):
        with suppress(pa.ArrowInvalid):  # a single column
            table = pa.RecordBatchReader.from_stream(frame).read_all()
            return list(zip(table.column_names, table.columns, strict=True))
    array = np.array(frame, object) if isinstance(frame, list | tuple) else frame
    if isinstance(array, np.ndarray) and array.dtype.names and array.ndim == 1:
        return [(name, array[name]) for name in array.dtype.names]
    if isinstance(array, np.ndarray) and array.ndim == 2:
        check_shape(*array.shape)
        return list(enumerate((np.asarray(array) if isinstance(array, np.matrix) else array).T))
    raise InputError(
        f"cannot read this {type(frame).__name__}; give a path, a DataFrame, or a 2-D array with one row per sample"
    )


def _build_column(name: str, sequence: Any, options: Options) -> Column:
    converts_times = get_reading_rules(options).converts_times
    values = sequence if isinstance(sequence, pa.Array | pa.ChunkedArray) else _to_arrow(sequence)
    if getattr(values.type, "extension_name", "").startswith("pandas.") and converts_times:  # periods and intervals
        values = _to_arrow(values.to_pandas())
    elif pa.types.is_string_view(values.type):  # few kernels take views
        values = values.cast(pa.large_string())
    elif pa.types.is_dictionary(values.type) and getattr(values, "num_chunks", 1) > 1:  # their union has more indices
        values = values.cast(pa.dictionary(pa.int32(), values.type.value_type, values.type.ordered))
    if pa.types.is_nested(values.type) and options.is_excluded(name):
        return Column(name, pa.nulls(len(values), pa.string()))
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if not pa.types.is_dictionary(values.type):
        return Column(name, _to_text_or_numbers(values, converts_times), original=values)
    levels = _to_text_or_numbers(values.dictionary, converts_times)
    declared = dict.fromkeys(map(normalize_label, levels.cast(pa.string()).to_pylist()))
    labels = tuple(level for level in declared if level != MISSING_LABEL)
    order: Any = "ordinal" if values.type.ordered else None
    return Column(name, levels.take(values.indices), labels, declared_order=order, original=values)


def _to_arrow(sequence: Any) -> pa.Array:
    """Convert `sequence`. Values without a plain Arrow type, such as intervals or mixed objects, become text."""
    if hasattr(sequence, "cat"):
        codes = np.asarray(sequence.cat.codes)
        categories = _to_arrow(sequence.cat.categories)
        return pa.DictionaryArray.from_arrays(codes, categories, mask=codes < 0, ordered=bool(sequence.cat.ordered))
    try:
        values = pa.array(sequence, from_pandas=True)
        if not isinstance(values.type, pa.BaseExtensionType):
            return values
    except pa.ArrowException, TypeError, ValueError, OverflowError:
        pass
    return pa.array(list(map(_to_text, sequence)), pa.string())


def _to_text(value: Any) -> str | None:
    is_missing = value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>", "NaT"))
    return None if is_missing else str(value).encode(errors="backslashreplace").decode()


def _to_text_or_numbers(values: pa.Array, converts_times: bool) -> pa.Array:
    if pa.types.is_duration(values.type) and converts_times:
        return pc.divide(values.cast(pa.int64()).cast(pa.float64(), safe=False), TICKS_PER_SECOND[values.type.unit])
    if pa.types.is_integer(values.type):
        return values
    if pa.types.is_floating(values.type):
        values = values.cast(pa.float32()) if pa.types.is_float16(values.type) else values
        return with_nulls(values, pc.is_nan(values))
    try:
        text = pc.utf8_trim_whitespace(values.cast(pa.string()))
    except pa.ArrowException:  # lists, structs and bytes
        return pa.array(list(map(_to_text, values.to_pylist())), pa.string())
    if pa.types.is_time(values.type) and converts_times:
        return pc.replace_substring_regex(text, r"\.0+$", "")
    if pa.types.is_timestamp(values.type):  # the same label in every time unit
        return pc.replace_substring_regex(text, r"( 00:00:00(\.0+)?|\.0+)$", "")
    return pc.utf8_capitalize(text) if pa.types.is_boolean(values.type) else text
