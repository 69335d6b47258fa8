"""One variable of a rank model: its cells, their probabilities and their blocks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cmsl.structures.margin import SmoothedMargin

QUANTILES = (0.025, 0.05, 0.5, 0.95, 0.975)


@dataclass(frozen=True, eq=False)
class Encoding:
    """Cell c has the marginal probability `probabilities[c]` and the block `basis[c]`.

    This class is for categorical variables, whose cells are their levels.
    """

    probabilities: np.ndarray
    basis: np.ndarray

    def find_cells(self, values: np.ndarray) -> np.ndarray:
        """Return the cell of each of `values`, or any cell for NaN."""
        return np.fmax(values, 0).astype(np.intp)

    def compute_blocks(self, values: np.ndarray) -> np.ndarray:
        """Return the block of each of `values` as a column."""
        return self.basis.T.take(self.find_cells(values), axis=1)

    def compute_log_densities(self, values: np.ndarray, cells: np.ndarray) -> np.ndarray | float:
        """Return the log density of each of `values`, given its entry of `cells`."""
        return 0.0

    def draw_values(self, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return cells

    def predict_values(self, probabilities: np.ndarray) -> np.ndarray:
        """Return a point prediction for each column of `probabilities`, which are indexed by `[cell, row]`."""
        return probabilities.argmax(axis=0)


@dataclass(frozen=True, eq=False)
class NumericEncoding(Encoding):
    """Cell c consists of the groups of `margin` from `starts[c]` on. Within a cell, values follow the margin."""

    margin: SmoothedMargin
    starts: np.ndarray

    @cached_property
    def _cumulative(self) -> np.ndarray:
        return np.append(self.margin.cumulative[self.starts], 1)

    def _average_groups(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values * np.diff(self.margin.cumulative), self.starts) / np.diff(self._cumulative)

    @cached_property
    def means(self) -> np.ndarray:
        """The mean value in each cell."""
        return self._average_groups(self.margin.means)

    @cached_property
    def is_atom(self) -> np.ndarray:
        """The mask of the cells that consist of one value."""
        return self.margin.is_atom[self.starts] & (np.diff(self.starts, append=len(self.margin.means)) == 1)

    @cached_property
    def _slopes(self) -> np.ndarray:
        """The derivative of each cell's block towards the neighbour that differs less, which is 0 at both ends."""
        quotients = np.pad(np.diff(self.basis.T) / np.diff(self.means), ((0, 0), (1, 1)))
        return np.where(np.diff(np.abs(quotients).sum(axis=0)) > 0, quotients[:, :-1], quotients[:, 1:])

    def find_cells(self, values: np.ndarray) -> np.ndarray:
        # This is several times as fast as a binary search.
        is_above = values > self.margin.thresholds[self.starts[1:] - 1, None]
        return is_above.sum(axis=0, dtype=np.uint16).astype(np.intp)

    def compute_blocks(self, values: np.ndarray) -> np.ndarray:
        """Interpolate within the cells, so that predictions are not step functions of the evidence."""
        cells = self.find_cells(values)
        return self.basis.T.take(cells, axis=1) + self._slopes.take(cells, axis=1) * (values - self.means[cells])

    def compute_log_densities(self, values: np.ndarray, cells: np.ndarray) -> np.ndarray:
        return self.margin.compute_log_densities(values) - np.log(np.diff(self._cumulative))[cells]

    def _interpolate_cells(self, cells: np.ndarray, fractions: np.ndarray, extrapolates: bool = False) -> np.ndarray:
        offsets = fractions.clip(0, 1 - 1e-6) * np.diff(self._cumulative)[cells]
        return self.margin.compute_quantiles(self._cumulative[cells] + offsets, extrapolates)

    def draw_values(self, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._interpolate_cells(cells, rng.random(len(cells)))

    def predict_values(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the mean, or an atom with a probability above ½, rounded like the variable's values."""
        is_likely = probabilities[self.is_atom] > 0.5
        values = np.where(is_likely.any(axis=0), self.means[self.is_atom] @ is_likely, self.means @ probabilities)
        return self.margin.round_values(values.clip(self.margin.means[0], self.margin.means[-1]))

    def compute_statistics(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the mean, the standard deviation and the `QUANTILES` as rows, given `probabilities[cell, row]`."""
        margin, scale, mean = self.margin, self.margin.sd or 1.0, self.means @ probabilities
        offsets = (margin.means - self.means.repeat(np.diff(self.starts, append=len(margin.means)))) / scale
        widths = np.diff(margin.bounds, axis=0)[0] / scale
        within = self._average_groups(offsets**2 + (widths**2 - (margin.step / scale) ** 2).clip(0) / 12)
        squares = ((self.means[:, None] - mean) / scale) ** 2 + within[:, None]
        statistics = [mean, scale * np.sqrt((squares * probabilities).sum(axis=0))]
        cumulative, rows = probabilities.cumsum(axis=0), np.arange(len(mean))
        for quantile in QUANTILES:
            cells = (cumulative < quantile).sum(axis=0)
            fractions = 1 - (cumulative[cells, rows] - quantile) / probabilities[cells, rows]
            statistics.append(self._interpolate_cells(cells, fractions, extrapolates=True))
        return np.array(statistics)
