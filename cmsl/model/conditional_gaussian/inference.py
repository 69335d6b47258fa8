"""The exact distribution of the missing values of many rows, each with its own pattern of them.

Rows are the columns of one float array, `values[v, row]`: a level's index, a continuous value, or NaN if missing.
Messages pass up the junction tree of the categorical variables, as logarithms to avoid underflow. A row's part of
a message lists only the assignments to that row's missing values, so the cost depends on those and not on the
table sizes. Each group of continuous variables sends the density of its evidence to its boundary.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cmsl.model.conditional_gaussian.parameters import Parameters
from cmsl.model.conditional_gaussian.regressions import Group, GroupPosterior
from cmsl.model.threads import map_parallel
from cmsl.runtime.memory import CELL_BYTES, require_memory

_TARGET_BLOCK_ROWS = 1000
_BLOCK_SIZE_RANGE = (1 << 20, 1 << 23)  # in array elements


def _require_query_memory(element_count: float) -> None:
    require_memory(CELL_BYTES * element_count, "this query", "ask about fewer variables at once")


class Assignments:
    """All assignments to the missing values of the categorical variables `members`, by row and in row-major order."""

    def __init__(self, values: np.ndarray, arities: np.ndarray, members: list[int]) -> None:
        self.members, is_missing = members, np.isnan(values[members])
        self._observed_codes = np.where(is_missing, 0, values[members]).astype(np.intp)
        self._radices = np.where(is_missing, arities[members, None], 1)
        _require_query_memory((1 + len(members)) * self._radices.prod(axis=0, dtype=float).sum())
        self.counts = self._radices.prod(axis=0)
        self.starts = np.cumsum(self.counts) - self.counts

    def list_all(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `rows` and `codes`: assignment i belongs to `rows[i]`, and sets `members` to `codes[:, i]`."""
        rows = np.repeat(np.arange(len(self.counts)), self.counts)
        return rows, self.to_codes(rows, np.arange(len(rows)))

    def to_codes(self, rows: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return the codes of the assignments with `indices`, which belong to `rows`."""
        codes, remainders = self._observed_codes.take(rows, axis=1), indices - self.starts[rows]
        nonzero = np.flatnonzero(remainders)  # most rows have only their first assignment
        remainders, radices = remainders[nonzero], self._radices.take(rows[nonzero], axis=1)
        for axis in reversed(range(len(codes))):
            remainders, digit = np.divmod(remainders, radices[axis])
            codes[axis, nonzero] += digit
        return codes

    def to_indices(self, rows: np.ndarray, codes: Iterable[np.ndarray]) -> np.ndarray:
        """Return the indices of the assignments with `codes` in `rows`."""
        indices = self.starts[rows]
        for strides, code in zip(self._strides, codes, strict=True):
            indices += strides[rows] * code
        return indices

    @cached_property
    def _strides(self) -> np.ndarray:
        """The index distance between assignments that differ by one level; 0 for an observed value."""
        return (np.cumprod(self._radices[::-1], axis=0)[::-1] // self._radices) * (self._radices > 1)


class _Message(NamedTuple):
    assignments: Assignments
    logs: np.ndarray


class _Conditional(NamedTuple):
    """A factor's assignments, its separator's, and `weights` proportional to the conditional probabilities.

    The assignments from `offsets[i]` to `offsets[i + 1]` extend the separator's i-th.
    """

    assignments: Assignments
    separator: Assignments
    offsets: np.ndarray
    weights: np.ndarray
    cumulative: np.ndarray


class MissingValuePosterior:
    """The distribution of the missing entries of `values`, given the observed ones in the same row."""

    def __init__(self, parameters: Parameters, values: np.ndarray) -> None:
        self._parameters, self.values = parameters, values
        self._conditionals: dict[int, _Conditional] = {}
        self._normals_cache: dict[Group, tuple[Assignments, GroupPosterior]] = {}
        factors, is_observed = parameters.factors, ~np.isnan(values).all(axis=1)
        self._factor_of = {v: c for c, factor in enumerate(factors) for v in factor.residual}
        messages: dict[int | None, list[_Message]] = {}
        self._conditioned_groups: list[Group] = []  # the boundary is observed, so they send no message
        for group in (group for group in parameters.groups if is_observed[group.members].any()):
            if np.isnan(values[group.boundary]).any():
                assignments, normals = self._get_normals(group)
                message = _Message(assignments, normals.compute_log_evidence())
                messages.setdefault(self._find_factor(group.boundary), []).append(message)
            else:
                self._conditioned_groups.append(group)
        for c, factor in reversed(list(enumerate(factors))):
            if c in messages or is_observed[factor.residual].any():  # otherwise it sums to 1
                messages.setdefault(factor.parent, []).append(self._send_message(c, messages.pop(c, [])))
        self._root_logs = sum((message.logs for message in messages.get(None, [])), np.zeros(values.shape[1]))

    @cached_property
    def log_evidence(self) -> np.ndarray:
        """The log probability, or log density, of each row's observed values."""
        logs = (self._get_normals(group)[1].compute_log_evidence() for group in self._conditioned_groups)
        return sum(logs, self._root_logs)

    def _build_assignments(self, members: list[int]) -> Assignments:
        return Assignments(self.values, self._parameters.arities, members)

    def _find_factor(self, members: list[int]) -> int | None:
        """Return the index of a factor that contains the complete set `members`."""
        return max((self._factor_of[v] for v in members), default=None)

    def _get_normals(self, group: Group) -> tuple[Assignments, GroupPosterior]:
        """Return the assignments to the boundary of `group`, and its normal distribution under each."""
        if group not in self._normals_cache:
            rows, codes = (boundary := self._build_assignments(group.boundary)).list_all()
            member_values = self.values[group.members].take(rows, axis=1)
            self._normals_cache[group] = boundary, GroupPosterior(group, member_values, codes)
        return self._normals_cache[group]

    @np.errstate(divide="ignore")
    def _send_message(self, c: int, messages: list[_Message]) -> _Message:
        factor = self._parameters.factors[c]
        assignments, separator = self._build_assignments(factor.members), self._build_assignments(factor.separator)
        rows, codes = assignments.list_all()
        logs = np.log(factor.table[tuple(codes)])
        for source, incoming in messages:
            logs += incoming[source.to_indices(rows, (codes[factor.members.index(v)] for v in source.members))]
        widths = np.repeat(assignments.counts // separator.counts, separator.counts)
        offsets = np.append(0, np.cumsum(widths))
        maxima = np.maximum.reduceat(logs, offsets[:-1])
        maxima[maxima == -np.inf] = 0
        weights = np.exp(logs - np.repeat(maxima, widths))
        cumulative = np.append(0.0, np.cumsum(weights))
        self._conditionals[c] = _Conditional(assignments, separator, offsets, weights, cumulative)
        return _Message(separator, np.log(np.add.reduceat(weights, offsets[:-1])) + maxima)

    def _get_conditional(self, c: int) -> _Conditional:
        if c not in self._conditionals:
            self._send_message(c, [])
        return self._conditionals[c]

    @cached_property
    def _beliefs(self) -> list[np.ndarray]:
        """The probability of each assignment of each factor, from a pass down the tree."""
        beliefs: list[np.ndarray] = []
        for c, factor in enumerate(self._parameters.factors):
            _, separator, offsets, weights, _ = self._get_conditional(c)
            marginal = self._marginalise_belief(factor.parent, separator, beliefs)
            sums = np.add.reduceat(weights, offsets[:-1])
            beliefs.append(weights * np.repeat(marginal / np.where(sums > 0, sums, 1), np.diff(offsets)))
        return beliefs

    def _marginalise_belief(self, c: int | None, subset: Assignments, beliefs: list[np.ndarray]) -> np.ndarray:
        """Return the probability of each assignment in `subset`, whose variables belong to factor `c`."""
        if c is None or len(subset.counts) == subset.counts.sum():
            return np.ones(len(subset.counts))
        superset = self._conditionals[c].assignments
        rows, codes = superset.list_all()
        indices = subset.to_indices(rows, (codes[superset.members.index(v)] for v in subset.members))
        return np.bincount(indices, beliefs[c], subset.counts.sum())

    def _compute_marginal(self, members: list[int]) -> tuple[Assignments, np.ndarray]:
        """Return the assignments to `members`, a complete set of categorical variables, and their probabilities."""
        assignments = self._build_assignments(members)
        return assignments, self._marginalise_belief(self._find_factor(members), assignments, self._beliefs)

    def compute_probabilities(self, v: int) -> np.ndarray:
        """Return the probabilities `[row, level]` of the categorical variable `v`. All rows must be possible."""
        assignments, weights = self._compute_marginal([v])
        rows, codes = assignments.list_all()
        table = np.zeros((self.values.shape[1], self._parameters.arities[v]))
        table[rows, codes[0]] = weights
        return table

    def predict_values(self) -> np.ndarray:
        """Return `values` with the most probable level, or the mean, in place of each missing value."""
        predictions, has_missing = self.values.copy(), np.isnan(self.values).any(axis=1)
        for v in np.flatnonzero(has_missing & (self._parameters.arities > 0)).tolist():
            predictions[v] = self.compute_probabilities(v).argmax(axis=1)
        for group in self._parameters.groups:
            if has_missing[group.members].any():
                assignments, weights = self._compute_marginal(group.boundary)
                means = self._get_normals(group)[1].means
                predictions[group.members] = np.add.reduceat(means * weights, assignments.starts, axis=1)
        return predictions

    def compute_mean_and_sd(self, v: int) -> np.ndarray:
        """Return the mean and standard deviation of the continuous variable `v`, as two columns."""
        group = next(group for group in self._parameters.groups if v in group.members)
        assignments, weights = self._compute_marginal(group.boundary)
        normals, index = self._get_normals(group)[1], group.members.index(v)
        means = normals.means[index]
        mean = np.add.reduceat(means * weights, assignments.starts)
        variances = normals.compute_covariances([index], slice(None))[:, 0, 0]
        squares = variances + (means - mean.repeat(assignments.counts)) ** 2
        return np.column_stack([mean, np.sqrt(np.add.reduceat(squares * weights, assignments.starts))])

    def draw_rows(self, count: int, rng: np.random.Generator, balanced: bool = False) -> np.ndarray:
        """Return each row `count` times in succession, with its missing values drawn. All rows must be possible.

        A row's draws are independent unless `balanced`, which requires an even `count`. Levels are then stratified,
        and continuous noise is ±1 sd, so that the counts, means and covariances are nearly exact.
        """
        rows = np.repeat(np.arange(self.values.shape[1]), count)
        values = self.values.take(rows, axis=1)
        for c, factor in enumerate(self._parameters.factors):
            assignments, separator, offsets, _, cumulative = self._get_conditional(c)
            incomplete_rows = np.flatnonzero(np.isnan(self.values[factor.residual]).any(axis=0))
            quantiles = rng.random((len(incomplete_rows), count))
            if balanced:
                strata = (np.arange(count) + rng.integers(count, size=(len(incomplete_rows), 1))) % count
                quantiles = (quantiles + strata) / count
            drawn = np.ravel(incomplete_rows[:, None] * count + np.arange(count))
            given = separator.to_indices(rows[drawn], (values[v, drawn].astype(np.intp) for v in factor.separator))
            low, high = cumulative[offsets[given]], cumulative[offsets[given + 1]]
            points = np.minimum(low + quantiles.ravel() * (high - low), np.nextafter(high, 0))
            codes = assignments.to_codes(rows[drawn], np.searchsorted(cumulative, points, side="right") - 1)
            values[np.array(factor.residual)[:, None], drawn] = codes[len(factor.separator) :]
        for group in self._parameters.groups:
            is_missing = np.isnan(self.values[group.members])
            noise = np.zeros((*is_missing.shape, count))
            if balanced:
                signs = rng.choice([-1.0, 1.0], (np.count_nonzero(is_missing), count // 2))
                noise[is_missing] = np.hstack([signs, -signs])
            else:
                noise[is_missing] = rng.standard_normal((np.count_nonzero(is_missing), count))
            boundary, normals = self._get_normals(group)
            chosen = boundary.to_indices(rows, values[group.boundary].astype(np.intp))
            values[group.members] = normals.draw_rows(chosen, noise.reshape(len(is_missing), -1))
        return values


def map_blocks[T](
    parameters: Parameters,
    values: np.ndarray,
    function: Callable[[MissingValuePosterior, int], T],
    threads: int | None = None,
) -> list[T]:
    """Call `function` with the posterior of each block of consecutive rows, and the index of its first row."""
    radices = np.where(np.isnan(values), parameters.arities[:, None], 1)
    parts = [(factor.members, len(factor.members)) for factor in parameters.factors]
    parts += [(group.boundary, group.precision_layout[0]) for group in parameters.groups]
    row_sizes = sum(radices[members].prod(axis=0, dtype=float) * width for members, width in parts)
    block_size = np.clip(_TARGET_BLOCK_ROWS * np.sum(row_sizes) / max(1, values.shape[1]), *_BLOCK_SIZE_RANGE)
    ends = [0, *np.flatnonzero(np.diff(np.cumsum(row_sizes) // block_size)) + 1, values.shape[1]]

    def process_block(index: int) -> T:
        return function(MissingValuePosterior(parameters, values[:, ends[index] : ends[index + 1]]), int(ends[index]))

    return map_parallel(process_block, range(len(ends) - 1), threads)


def compute_log_marginals(parameters: Parameters, values: np.ndarray) -> np.ndarray:
    """Return the `log_evidence` of any number of rows."""
    is_complete, logs = ~np.isnan(values).any(axis=0), np.empty(values.shape[1])
    if is_complete.any():
        logs[is_complete] = parameters.compute_log_density(values if is_complete.all() else values[:, is_complete])
    if not is_complete.all():
        blocks = map_blocks(parameters, values[:, ~is_complete], lambda block, _: block.log_evidence)
        logs[~is_complete] = np.concatenate(blocks)
    return logs


def enumerate_assignments(parameters: Parameters, values: np.ndarray, members: list[int]) -> np.ndarray:
    """Return `values` with each row repeated for every assignment to its missing categorical `members`."""
    assignments = Assignments(values, parameters.arities, members)
    _require_query_memory(len(values) * float(assignments.counts.sum()))
    rows, codes = assignments.list_all()
    expanded = values.take(rows, axis=1)
    expanded[members] = codes
    return expanded
