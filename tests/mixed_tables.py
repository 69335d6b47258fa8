"""Small datasets with both column types, and with missing values."""

from dataclasses import replace

import numpy as np

from cmsl.structures.dataset import MISSING_CODE, Dataset, Variable
from tests.support import make_names


def generate_mixed_dataset(seed, kinds, rows):
    """Return a column for each letter of `kinds`, "d" or "c". Each depends on up to two earlier ones."""
    rng = np.random.default_rng(seed)
    variables, cells, signals = [], [], np.zeros((len(kinds), rows))
    for v, (name, kind) in enumerate(zip(make_names(len(kinds)), kinds, strict=True)):
        values = signals[rng.permutation(v)[: rng.integers(1, 3)]].sum(axis=0) + rng.normal(size=rows)
        levels = ("a", "b", "c")[: rng.integers(2, 4)] if kind == "d" else None
        if levels:
            values = np.argsort(np.argsort(values)) * len(levels) // rows
        signals[v] = (values - values.mean()) / (values.std() or 1)
        variables.append(Variable(name, levels))
        cells.append(values if levels else 3 * values + 10)
    return Dataset(tuple(variables), tuple(cells), np.ones(rows, np.int64))


def mask_values(dataset, mask):
    """Return `dataset` with the values in `mask[v, row]` missing."""
    missing_codes = (np.nan if variable.is_continuous else MISSING_CODE for variable in dataset.variables)
    return replace(dataset, columns=tuple(map(np.where, mask, missing_codes, dataset.columns, strict=True)))
