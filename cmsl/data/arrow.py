"""Arrow helpers. They convert through buffers, because Arrow's own converters import pandas, which is slow."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def to_numpy(array: pa.Array) -> np.ndarray:
    """Return a read-only view of a numeric or boolean `array` without nulls."""
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8())).view(bool)
    return np.from_dlpack(array)


def to_mask(mask: np.ndarray) -> pa.Array:
    """Convert a boolean NumPy array to Arrow."""
    bits = pa.py_buffer(np.packbits(mask, bitorder="little"))
    return pa.Array.from_buffers(pa.bool_(), len(mask), [None, bits])


def with_nulls(array: pa.Array, mask: pa.Array) -> pa.Array:
    """Return `array` with nulls where `mask` is true."""
    return pc.if_else(mask, pa.nulls(1, array.type)[0], array)


def is_in(values: pa.Array, texts: Sequence[str]) -> pa.Array:
    """Return the mask of the `values` that are in `texts`. It is false for nulls."""
    value_set = _get_value_set(tuple(texts))
    if len(value_set) == 1 and not values.null_count:
        return pc.equal(values, value_set[0])
    return pc.is_in(values, value_set)


def to_text_array(texts: Sequence[str]) -> pa.Array:
    """Convert `texts` to Arrow."""
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int32)
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


_get_value_set = lru_cache(to_text_array)


def get_text_bytes(values: pa.Array) -> np.ndarray:
    """Return a view of the UTF-8 buffer of `values`, as signed bytes. That of a slice has the other rows too."""
    return np.frombuffer(values.buffers()[2] or b"", np.int8)


def match_pattern(values: pa.Array, pattern: str) -> np.ndarray:
    """Return the mask of the `values` that match the regular expression `pattern`. It is false for nulls."""
    return to_numpy(pc.and_kleene(values.is_valid(), pc.match_substring_regex(values, pattern)))
