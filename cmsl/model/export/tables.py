"""Write blocks of columns as CSV or Parquet."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cmsl.model.export.quoting import quote_csv_value
from cmsl.structures.solution import Names

_VALUES_PER_CHUNK = 1 << 20
_UNQUOTED_PATTERN = r"^-?[0-9]+(\.[0-9]*)?(e[-+]?[0-9]+)?$"


def _to_tables(names: Names, blocks: Iterable[list[Any]]) -> Iterator[pa.Table]:
    for block in blocks:
        arrays = (column if isinstance(column, pa.Array) else pa.array(column, from_pandas=True) for column in block)
        yield pa.table(list(arrays), names=list(names))


def write_parquet(path: Path, names: Names, blocks: Iterable[list[Any]]) -> None:
    """Write one or more `blocks` of NumPy or Arrow columns. Text is unchanged, since Parquet has no formulas."""
    from pyarrow import parquet

    first = next(tables := _to_tables(names, blocks))
    with parquet.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def format_csv_rows(names: Names, blocks: Iterable[list[Any]], missing_text: str = '""') -> Iterator[str]:
    """Yield a header of `names`, and then the CSV text of `blocks`. Numbers have full precision."""
    yield ",".join(map(quote_csv_value, names)) + "\n"
    for table in _to_tables(names, blocks):
        for batch in table.to_batches(max(1, _VALUES_PER_CHUNK // len(names))):
            fields = (pc.fill_null(_format_fields(column), missing_text) for column in batch.columns)
            yield "\n".join([*pc.binary_join_element_wise(*fields, ",").to_pylist(), ""])


def _format_fields(column: pa.Array) -> pa.Array:
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column.cast(pa.string())
    if pa.types.is_boolean(column.type):
        return pc.utf8_capitalize(column.cast(pa.string()))
    try:
        texts = column.cast(pa.string()).dictionary_encode()
    except pa.ArrowException:  # lists, structs and bytes
        texts = pa.array([None if x is None else str(x) for x in column.to_pylist()], pa.string()).dictionary_encode()
    needs_check = pc.invert(pc.match_substring_regex(texts.dictionary, _UNQUOTED_PATTERN))
    quoted = pa.array(map(quote_csv_value, texts.dictionary.filter(needs_check).to_pylist()), pa.string())
    return pc.replace_with_mask(texts.dictionary, needs_check, quoted).take(texts.indices)
