"""Observations in the form that scores and models use: columns with types, and rows with weights."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from cmsl.errors import InputError
from cmsl.structures.margin import SmoothedMargin

MISSING_LABEL = "?"
"""The text of a missing value, and the name of its level if it is treated as a category."""
MISSING_CODE = 65_535
"""The code of a missing value that has no level. In a continuous column a missing value is NaN."""
MAX_LEVELS = 65_535  # codes have 16 bits
MAX_SAMPLES = 2**31 - 1  # the kernels count in 32 bits

NamedEdge = tuple[str, str]
type BlockType = Literal["linear", "quadratic", "indicator"]
"""How `rank-bic` encodes a variable. See `cmsl.scores.blocks`."""


@dataclass(frozen=True)
class Variable:
    """A column's name and type: categorical if it has `levels`, and otherwise continuous."""

    name: str
    levels: tuple[str, ...] | None = None
    bin_edges: tuple[float, ...] | None = None
    """The cut points, if the levels are bins of numbers."""
    is_case_insensitive: bool = False
    """Whether levels with similar spellings were merged. New rows must then be matched in the same way."""
    block: BlockType | None = field(default=None, compare=False)
    """None if nothing is known of the order of the levels. Ordered levels are in ascending order."""
    bin_margin: SmoothedMargin | None = field(default=None, compare=False, repr=False)
    """The distribution of the numbers that were binned, from which a model converts bins back to numbers."""

    @property
    def is_continuous(self) -> bool:
        return self.levels is None

    @property
    def block_type(self) -> BlockType:
        """`block`, or its default. All blocks of a binary variable are equivalent."""
        if self.levels is None:
            return self.block or "linear"
        return "linear" if len(self.levels) <= 2 else self.block or "indicator"

    @property
    def is_ordered(self) -> bool:
        """Whether it is continuous, or has more than two levels in a meaningful order."""
        return self.block_type != "indicator" and (self.levels is None or len(self.levels) > 2)


@dataclass(frozen=True, eq=False)
class Dataset:
    """`columns[v][row]` is a level index (uint16) or a continuous value (float64). All arrays are read-only.

    A row represents `weights[row] / draw_count` samples. The weights are int64, and total an integral sample count.
    """

    variables: tuple[Variable, ...]
    columns: tuple[np.ndarray, ...]
    weights: np.ndarray
    draw_count: int = 1
    """Above 1 if weights are fractional: sampling weights, or the draws that an incomplete sample is split into."""

    def __post_init__(self) -> None:
        dtypes = (np.float64 if variable.is_continuous else np.uint16 for variable in self.variables)
        object.__setattr__(self, "columns", tuple(map(_to_read_only, self.columns, dtypes, strict=True)))
        object.__setattr__(self, "weights", _to_read_only(self.weights, np.int64))

    @classmethod
    def from_codes(
        cls, names: Sequence[str], levels: Iterable[Sequence[str]], codes: np.ndarray, weights: np.ndarray
    ) -> Dataset:
        """Return a categorical dataset from `codes[v, row]`."""
        return cls(tuple(map(Variable, names, map(tuple, levels), strict=True)), tuple(codes), weights)

    @classmethod
    def from_values(cls, names: Sequence[str], values: np.ndarray, weights: np.ndarray) -> Dataset:
        """Return a continuous dataset from `values[v, row]`."""
        return cls(tuple(map(Variable, names)), tuple(values), weights)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(variable.name for variable in self.variables)

    @property
    def levels(self) -> tuple[tuple[str, ...], ...]:
        """Each variable's levels; empty for a continuous one."""
        return tuple(variable.levels or () for variable in self.variables)

    @property
    def arities(self) -> list[int]:
        return list(map(len, self.levels))

    @property
    def categorical(self) -> list[int]:
        return [v for v, variable in enumerate(self.variables) if not variable.is_continuous]

    @property
    def continuous(self) -> list[int]:
        return [v for v, variable in enumerate(self.variables) if variable.is_continuous]

    @property
    def sample_count(self) -> int:
        return int(self.weights.sum()) // self.draw_count

    @property
    def row_sizes(self) -> np.ndarray:
        """The number of individuals that each row describes: its weight, or 1 if weights are fractional."""
        return self.weights if self.draw_count == 1 else np.sign(self.weights)

    def get_missing_mask(self, v: int) -> np.ndarray:
        """Return the mask of the rows in which variable `v` is missing."""
        return np.isnan(self.columns[v]) if self.variables[v].is_continuous else self.columns[v] == MISSING_CODE

    @property
    def incomplete_mask(self) -> np.ndarray:
        """The mask of the rows with a missing value."""
        mask = np.zeros(len(self.weights), bool)
        for v in range(len(self.variables)):
            mask |= self.get_missing_mask(v)
        return mask

    def compute_cell_indices(self, members: Sequence[int]) -> tuple[np.ndarray, int]:
        """Return each row's cell index in the contingency table of `members`, and that table's cell count.

        If the table is sparse, only its occupied cells are numbered.
        """
        arities = [len(self.variables[v].levels or ()) for v in members]
        cell, index_count = np.zeros(len(self.weights), np.int64), 1
        for v, arity in zip(members, arities, strict=True):
            cell, index_count = cell * arity + self.columns[v], index_count * arity
            if index_count > 4 * len(cell):
                occupied, cell = np.unique(cell, return_inverse=True)
                index_count = len(occupied)
        return cell, math.prod(arities)

    def select(self, variables: Sequence[int]) -> Dataset:
        selected = tuple(self.variables[v] for v in variables)
        return replace(self, variables=selected, columns=tuple(self.columns[v] for v in variables))

    def take(self, rows: np.ndarray) -> Dataset:
        """Return the dataset of `rows`, an array of indices or a mask."""
        return replace(self, columns=tuple(column[rows] for column in self.columns), weights=self.weights[rows])

    def subsample(self, max_samples: int) -> Dataset:
        """Return up to `max_samples` samples, evenly spaced over the rows."""
        if self.sample_count <= max_samples:
            return self
        weights = np.diff(np.cumsum(self.weights) * max_samples // self.weights.sum(), prepend=0)
        return replace(self.take(weights > 0), weights=weights[weights > 0], draw_count=1)

    def sort_levels(self, orders: Mapping[int, Sequence[str]]) -> Dataset:
        """Return the dataset in which each variable v in `orders` follows `orders[v]`, which lists all its levels."""
        variables, columns = list(self.variables), list(self.columns)
        new_codes = np.full(MISSING_CODE + 1, MISSING_CODE, np.uint16)
        for v, order in orders.items():
            levels = variables[v].levels or ()
            indices = np.argsort(list(map(order.index, levels)))
            new_codes[indices] = np.arange(len(levels))
            variables[v] = replace(variables[v], levels=tuple(levels[index] for index in indices), block="linear")
            columns[v] = new_codes[columns[v]]
        return replace(self, variables=tuple(variables), columns=tuple(columns))

    def check_sample_count(self) -> None:
        if not 0 < self.sample_count * self.draw_count <= MAX_SAMPLES:
            raise InputError(f"the table has {self.sample_count:,} samples; cmsl supports 1 to {MAX_SAMPLES:,}")


def _to_read_only(array: np.ndarray, dtype: type) -> np.ndarray:
    """Return a read-only copy of `array`. An array of another dataset is read-only already, and is shared."""
    if array.dtype == dtype and array.flags.owndata and not array.flags.writeable:
        return array
    copy: np.ndarray = np.array(array, dtype)
    copy.flags.writeable = False
    return copy
