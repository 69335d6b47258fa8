"""The standardised rows of a continuous dataset, and their correlations to about 21 digits."""

from collections.abc import Iterator

import numpy as np

from cmsl.errors import InputError
from cmsl.runtime.memory import require_memory
from cmsl.structures.dataset import Dataset

_BLOCK_SIZE = 1 << 18
_STRIPE_SIZE = 1 << 22
_MIN_BLOCK_ROWS = 256
_GRID = 2.0**26
_VALUE_RANGE = (1e-150, 1e150)  # squares stay within float64


class Moments:
    """Weighted `mean` and standard `deviation` (divisor N). A constant column has the deviation 0."""

    def __init__(self, data: Dataset) -> None:
        self._data, self._normalised_weights = data, data.weights / data.weights.sum()
        self.mean, self._mean_correction, self.deviation = np.zeros((3, len(data.names)))
        for v, values in enumerate(data.columns):
            included = values if data.weights.all() else values[data.weights > 0]
            low, high = float(included.min()), float(included.max())
            if not max(-low, high) < _VALUE_RANGE[1] or 0 < high - low < _VALUE_RANGE[0]:
                raise InputError(f"column {data.names[v]!r} has values too large or too small to square; rescale it")
            self.mean[v] = low if low == high else values @ self._normalised_weights
            if low < high:
                # A second pass corrects the rounding error in the mean of a column far from 0.
                centred = values - self.mean[v]
                self._mean_correction[v] = centred @ self._normalised_weights
                self.deviation[v] = np.sqrt(
                    np.sum((centred - self._mean_correction[v]) ** 2 * self._normalised_weights)
                )

    def standardise_columns(self, variables: list[int], rows: slice = slice(None)) -> np.ndarray:
        """Return a row for each of `variables`, with mean 0 and, unless it is constant, variance 1."""
        block = np.array([self._data.columns[v][rows] for v in variables])
        block -= self.mean[variables, None]
        block -= self._mean_correction[variables, None]
        block /= np.where(self.deviation > 0, self.deviation, np.inf)[variables, None]
        return block

    def _iterate_blocks(self, variables: list[int], min_rows: int) -> Iterator[np.ndarray]:
        """Yield the matrix Z in blocks of samples. Z Zᵀ is the correlation matrix of `variables`."""
        row_count = max(_BLOCK_SIZE // len(variables), min_rows)
        for start in range(0, len(self._normalised_weights), row_count):
            block = self.standardise_columns(variables, slice(start, start + row_count))
            block *= np.sqrt(self._normalised_weights[start : start + row_count])
            yield block

    def compute_factor(self, variables: list[int]) -> np.ndarray:
        """Return a matrix R, computed by QR, such that Rᵀ R is the correlation matrix of `variables`."""
        factors = [np.linalg.qr(block.T, mode="r") for block in self._iterate_blocks(variables, len(variables))]
        return np.asarray(np.linalg.qr(np.vstack(factors), mode="r"))

    def compute_correlations(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower triangle of Z Zᵀ, row by row: float64 values, and their rounding errors as float32.

        Z is split into multiples of 2^-26 and a small remainder. Its rows have length 1, so products of the
        first part sum exactly, and only the remainder's small products are rounded.
        """
        n = len(self.mean)
        require_memory(6 * n * n, f"the correlations of {n:,} variables")
        high, low = np.empty(n * (n + 1) // 2), np.empty(n * (n + 1) // 2, np.float32)
        for start in range(0, n, height := max(1, _STRIPE_SIZE // n)):
            stop = min(n, start + height)
            exact, small = np.zeros((2, stop - start, stop))
            for block in self._iterate_blocks(list(range(stop)), _MIN_BLOCK_ROWS):
                coarse = np.rint(block * _GRID) / _GRID
                remainder = block - coarse
                exact += coarse[start:] @ coarse.T
                small += remainder[start:] @ block.T + coarse[start:] @ remainder.T
            lower_mask = np.tri(stop - start, stop, start, bool)
            stripe = slice(start * (start + 1) // 2, stop * (stop + 1) // 2)
            exact, small = exact[lower_mask], small[lower_mask]
            high[stripe] = total = exact + small
            rounded_small = total - exact  # Knuth's two-sum
            low[stripe] = (exact - (total - rounded_small)) + (small - rounded_small)
        return high, low
