"""The distribution of a numeric column, smoothed so that it does not contain any one sample's value."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

MIN_GROUP_SIZE = 5
MIN_CELL_SIZE = 3
"""The fewest samples of a category for which a model stores a mean of another variable."""
_MIN_ATOM_FRACTION = 0.9  # of a group's samples that must share a value for the group to be a point mass
_SPLIT_PROBABILITIES = np.array([math.erfc(z / math.sqrt(2)) / 2 for z in np.linspace(3.7, -3.7, 512)])
_MAX_DECIMALS = 9
_HEAD_LENGTH = 100
_GUIDE_TABLE_SIZE = 2048
_BOUNDARY_MARGIN = 1e-6  # of a group's width, so that rounding cannot move a quantile into the next group


@dataclass(frozen=True, eq=False)
class SmoothedMargin:
    """Groups of neighbouring values, with ascending `means` and their sample `counts`.

    A group is a point mass if `is_atom`, and otherwise uniform between the midpoints to its neighbours' means. All
    values are multiples of `step`, unless that is 0.
    """

    means: np.ndarray
    counts: np.ndarray
    is_atom: np.ndarray
    step: float

    @classmethod
    def from_counts(cls, values: np.ndarray, counts: np.ndarray, sizes: np.ndarray) -> SmoothedMargin:
        """Smooth the distinct ascending `values`. `sizes` counts their samples without any sampling weights."""
        min_size, cumulative = int(np.clip(sizes.sum() // 3, 2, MIN_GROUP_SIZE)), np.cumsum(counts)
        splits = np.searchsorted(cumulative, _SPLIT_PROBABILITIES * cumulative[-1])
        splits = np.unique([0, *splits, *splits[(sizes[splits] >= min_size) & (splits + 1 < len(values))] + 1])
        starts = splits[merge_small_groups(np.add.reduceat(sizes, splits), min_size)]
        step, values = _find_step(values), values.copy()
        if min_size == MIN_GROUP_SIZE:  # a wild extreme would dominate its group's mean, and so follow from it
            for extreme, neighbour in ((0, 1), (-1, -2)):
                values[extreme] = values[neighbour if sizes[extreme] == 1 else extreme]
        ends, group_counts = np.append(starts[1:], len(values)), np.add.reduceat(counts, starts)
        modes = starts + [sizes[start:end].argmax() for start, end in zip(starts, ends, strict=True)]
        is_atom = sizes[modes] >= np.maximum(min_size, _MIN_ATOM_FRACTION * np.add.reduceat(sizes, starts))
        means = np.add.reduceat(values * (counts / group_counts.repeat(ends - starts)), starts)
        return cls(
            np.where(is_atom, values[modes], means.clip(values[starts], values[ends - 1])), group_counts, is_atom, step
        )

    @classmethod
    def from_column(cls, numbers: np.ndarray, weights: np.ndarray, are_frequencies: bool) -> SmoothedMargin:
        """Smooth the `numbers` that are not NaN and have a positive weight."""
        is_observed = ~np.isnan(numbers) & (weights > 0)
        values, indices, sizes = np.unique(numbers[is_observed], return_inverse=True, return_counts=True)
        counts = np.bincount(indices, weights[is_observed])
        return cls.from_counts(values, counts, counts if are_frequencies else sizes)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> SmoothedMargin:
        """Parse the result of `to_record`. Raise `KeyError`, `IndexError` or `ValueError` if it is invalid."""
        (means, counts), step = np.array([record["means"], record["counts"]], float), float(record["step"])
        is_valid = means.ndim == 1 and np.isfinite([means, counts]).all() and 0 <= step < math.inf
        if not (is_valid and counts.min() > 0 and (np.diff(means) > 0).all()):
            raise ValueError("a margin needs ascending means, positive counts and a step >= 0, all finite")
        return cls(means, counts, np.isin(np.arange(len(means)), record["atoms"]), step)

    def to_record(self) -> dict[str, Any]:
        atoms = np.flatnonzero(self.is_atom).tolist()
        return {"means": self.means.tolist(), "counts": self.counts.tolist(), "atoms": atoms, "step": self.step}

    @cached_property
    def cumulative(self) -> np.ndarray:
        """The probability below each group, and a last entry of 1."""
        totals = np.append(0, np.cumsum(self.counts))
        return totals / totals[-1]

    @cached_property
    def _guide_table(self) -> np.ndarray:
        """The group at each of some evenly spaced probabilities, which saves most binary searches."""
        probabilities = np.arange(_GUIDE_TABLE_SIZE + 1) / _GUIDE_TABLE_SIZE
        return np.searchsorted(self.cumulative[1:-1], probabilities, side="right").astype(np.int16)

    @cached_property
    def bounds(self) -> np.ndarray:
        """Each group's lower and upper bound before rounding, as two rows. No multiple of `step` is in two groups."""
        midpoints = self.means[:-1] / 2 + self.means[1:] / 2
        if self.step:
            midpoints = (np.floor(midpoints / self.step) + 0.5) * self.step
        point_bounds = self.round_values(self.means) + np.array([[-0.5], [0.5]]) * self.step
        edges = np.array([point_bounds[0, 0], *midpoints, point_bounds[1, -1]])
        return np.where(self.is_atom, point_bounds, [edges[:-1], edges[1:]])

    @cached_property
    def thresholds(self) -> np.ndarray:
        """The largest value that belongs to each group but the last. A gap beside an atom is the other group's."""
        lower, upper = self.bounds[0, 1:], self.bounds[1, :-1]
        return np.where(self.is_atom[1:] & ~self.is_atom[:-1], np.nextafter(lower, -np.inf), upper)

    @cached_property
    def sd(self) -> float:
        probabilities = np.diff(self.cumulative)
        return math.hypot(*np.sqrt(probabilities) * (self.means - probabilities @ self.means))

    @property
    def has_integers(self) -> bool:
        """Whether all values are whole numbers that int64 can hold."""
        return self.step >= 1 and self.step.is_integer() and np.abs(self.means).max() < 2**62

    def round_values(self, values: np.ndarray) -> np.ndarray:
        """Return the nearest multiples of `step`, as the floats that their decimal notations denote."""
        if not self.step:
            return values
        numerator, denominator = map(float, Fraction(str(self.step)).as_integer_ratio())
        return np.rint(values / self.step) * numerator / denominator + 0.0

    def compute_quantiles(self, probabilities: np.ndarray, extrapolates: bool = False) -> np.ndarray:
        """With `extrapolates`, the outer groups are exponential tails, which leave the range but do not cross 0."""
        groups = self._guide_table[(probabilities * _GUIDE_TABLE_SIZE).astype(np.intp)].astype(np.intp)
        indices = np.flatnonzero(probabilities >= self.cumulative[1:][groups])
        groups[indices] = np.searchsorted(self.cumulative[1:-1], probabilities[indices], side="right")
        fractions = (probabilities - self.cumulative[groups]) / np.diff(self.cumulative)[groups]
        fractions = fractions.clip(_BOUNDARY_MARGIN, 1 - _BOUNDARY_MARGIN)
        if extrapolates and len(self.means) > 1:
            is_tail = ~self.is_atom[groups]
            tails = [is_tail & (groups == 0), is_tail & (groups == len(self.means) - 1)]
            fractions = np.select(tails, [1 + np.log(fractions), -np.log1p(-fractions)], fractions)
        values = self.round_values(self.bounds[0][groups] + fractions * np.diff(self.bounds, axis=0)[0][groups])
        return values.clip(0) if extrapolates and self.means[0] >= 0 else values

    def convert_bins(self, bins: np.ndarray, edges: tuple[float, ...], fractions: np.ndarray | float) -> np.ndarray:
        """Return the quantiles `fractions` within the `bins` that `edges` separate, or NaN for any other index."""
        (lower, upper), cuts = self.bounds, np.array(edges)[:, None]
        if self.step:  # use each bin's largest multiple of `step`, with a tolerance for float32 edges
            cuts = np.minimum(cuts, self.round_values(cuts - 0.49 * self.step))
        with np.errstate(all="ignore"):
            below = np.where(upper > lower, (cuts + self.step / 2 - lower) / (upper - lower), cuts >= lower).clip(0, 1)
        cumulative, is_bin = np.array([0, *below @ np.diff(self.cumulative), 1]), bins <= len(edges)
        indices = np.where(is_bin, bins, 0).astype(np.intp)
        values = self.compute_quantiles(cumulative[indices] + fractions * np.diff(cumulative)[indices])
        minima = np.append(-np.inf, self.round_values(np.nextafter(cuts + self.step, np.inf)))
        return np.where(is_bin, values.clip(minima[indices], np.append(cuts, np.inf)[indices]), np.nan)

    @np.errstate(divide="ignore", over="ignore")
    def compute_log_densities(self, values: np.ndarray) -> np.ndarray:
        """Return the log density of `values`, or the log probability of an atom if there is no `step`.

        One group's weight is spread over the whole range and over exponential tails, so that no value is impossible.
        """
        groups = np.searchsorted(self.thresholds, values)
        lower, upper = self.bounds[:, groups]
        densities = self.counts[groups] / np.where(upper > lower, upper - lower, 1)
        minimum, maximum = self.bounds[0, 0], self.bounds[1, -1]
        scale = self.sd / 2 or max(1.0, abs(maximum))
        distances = np.maximum(minimum - values, values - maximum).clip(0) / scale
        background = math.log(MIN_GROUP_SIZE / (maximum - minimum + 2 * scale)) - distances
        logs = np.logaddexp(np.log(densities * ((lower <= values) & (values <= upper))), background)
        return logs - math.log(self.counts.sum() + MIN_GROUP_SIZE)


def find_round_number(low: float, high: float) -> float:
    """Return the number with the fewest digits in the middle half of (`low`, `high`), or `low` if there is none."""
    middle, radius = low / 2 + high / 2, high / 4 - low / 4
    candidates = (0.0, *(float(f"{middle:.{decimals}e}") for decimals in range(17)))
    return next((number for number in candidates if low < number < high and abs(number - middle) <= radius), low)


def merge_small_groups(sizes: np.ndarray, min_size: float) -> np.ndarray:
    """Return the start indices of runs of consecutive `sizes` that each total `min_size` or more, or of one run."""
    starts, total = [0], 0
    for index, size in enumerate(sizes.tolist()):
        if total >= min_size:
            starts.append(index)
            total = 0
        total += size
    return np.array(starts[:-1] if total < min_size and len(starts) > 1 else starts)


@np.errstate(over="ignore", invalid="ignore")
def _find_step(values: np.ndarray) -> float:
    """Return the largest round number, such as 0.01, 0.5 or 100, that divides all `values`, or 0."""
    epsilon = float(np.finfo(np.float32 if (values.astype(np.float32) == values).all() else np.float64).eps)

    def are_integers(scaled: np.ndarray) -> bool:
        tolerance = np.minimum(2 * epsilon * np.abs(scaled), 0.005)
        return bool(((np.abs(scaled - np.rint(scaled)) <= tolerance) & (np.abs(scaled) < 2**53)).all())

    for scale in (10**decimals for decimals in range(_MAX_DECIMALS + 1)):
        if are_integers(values[:_HEAD_LENGTH] * scale) and are_integers(values * scale):
            limit = 10**6 if len(values) > MIN_GROUP_SIZE else 1  # the divisor of a few values could be one of them
            return int(np.gcd.reduce(np.rint(values * scale).astype(np.int64), initial=limit)) / scale
    return 0.0
