"""A dataset's rows with duplicates merged, which are the input of the counting kernels."""

from typing import NamedTuple

import numpy as np

from cmsl.structures.dataset import Dataset


class DistinctRows(NamedTuple):
    """`codes[v, row]`, sorted with variable 0 most significant, and each row's weight as in a `Dataset`."""

    codes: np.ndarray
    weights: np.ndarray
    arities: np.ndarray

    @classmethod
    def build(cls, data: Dataset) -> DistinctRows:
        """Merge the equal rows of `data`, and drop those of weight 0."""
        key, span = np.zeros(len(data.weights), np.int64), 1
        for column, arity in zip(data.columns, data.arities, strict=True):
            if span * arity >= 2**62:
                distinct_keys, key = np.unique(key, return_inverse=True)
                span = len(distinct_keys)
                if span == len(key):
                    break  # all rows already have distinct keys
            key, span = key * arity + column, span * arity
        _, first_rows, pattern_ids = np.unique(key, return_index=True, return_inverse=True)
        weights = np.bincount(pattern_ids, data.weights).astype(np.uint32)
        kept_rows = first_rows[weights > 0]
        codes = np.array([column[kept_rows] for column in data.columns])
        return cls(codes, weights[weights > 0], np.array(data.arities, np.int64))
