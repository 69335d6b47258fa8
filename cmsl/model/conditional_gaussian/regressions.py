"""Connected groups of continuous variables, given their categorical neighbours.

Each variable is a regression on its earlier neighbours, with an intercept for each cell of its categorical ones
(Lauritzen, 1996, chapter 6). Evidence is propagated from the last variable to the first. That needs no fill-in
for any pattern of missing values, so the same vectorised operations serve all rows.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Regression(NamedTuple):
    """A centred variable is an intercept, plus `slopes` times its centred parents, plus normal noise.

    `parents` are indices into the group's members, and `discrete_parents` into its boundary. A constant has `sd` 0.
    """

    parents: list[int]
    slopes: np.ndarray
    sd: float
    discrete_parents: list[int]
    intercepts: np.ndarray


@dataclass(frozen=True, eq=False)
class Group:
    """`members` are in topological order. `boundary` lists their categorical neighbours, which form a complete set.

    The methods take `values[member, row]`, and `codes[boundary variable, row]` with no missing values.
    """

    members: list[int]
    boundary: list[int]
    mean: np.ndarray
    regressions: list[Regression]

    def compute_residuals(self, centred: np.ndarray, codes: np.ndarray) -> np.ndarray:
        residuals = centred.copy()
        for v, (parents, slopes, _, discrete_parents, intercepts) in enumerate(self.regressions):
            residuals[v] -= slopes @ centred[parents] + intercepts[tuple(codes[discrete_parents])]
        return residuals

    @np.errstate(all="ignore")
    def compute_log_density(self, values: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the log density of each complete row."""
        residuals = self.compute_residuals(values - self.mean[:, None], codes)
        sds = np.array([regression.sd for regression in self.regressions])
        logs = -np.sum((residuals[sds > 0] / sds[sds > 0, None]) ** 2, axis=0) / 2
        logs -= np.sum(np.log(sds[sds > 0]) + _LOG_ROOT_TWO_PI)
        return np.where(residuals[sds == 0].any(axis=0) | np.isnan(logs), -np.inf, logs)

    @cached_property
    def precision_layout(self) -> tuple[int, list[tuple[list[int], list[list[int]]]]]:
        """The number of entries of the sparse precision matrix, and the indices of those that each regression updates.

        Variable v has its diagonal entry at index v. Its pair lists its entries with its parents, and those among them.
        """
        index_of = {(v, v): v for v in range(len(self.members))}
        layout = []
        for v, (parents, *_) in enumerate(self.regressions):
            parent_entries = [index_of.setdefault((v, u), len(index_of)) for u in parents]
            layout.append((parent_entries, [[index_of[w, u] for u in parents[: i + 1]] for i, w in enumerate(parents)]))
        return len(index_of), layout


class GroupPosterior:
    """The normal distribution of each row's missing values, given its observed ones.

    It is also a chain of regressions, for each variable's deviation from its observed value or from its mean.
    """

    @np.errstate(all="ignore")
    def __init__(self, group: Group, values: np.ndarray, codes: np.ndarray) -> None:
        self._group, self._values, self._codes, self._is_missing = group, values, codes, np.isnan(values)
        self._offsets = -group.compute_residuals(np.where(self._is_missing, 0, values - group.mean[:, None]), codes)
        slopes = (regression.slopes for regression in group.regressions)
        self._slopes = [np.broadcast_to(row[:, None], (len(row), values.shape[1])) for row in slopes]
        self._sds = np.array([[regression.sd] for regression in group.regressions]) * self._is_missing
        if not self._is_missing.all():
            self._absorb_evidence()

    def _absorb_evidence(self) -> None:
        """Propagate the evidence. Its message to the earlier variables x is exp(potentials · x − x′ J x / 2)."""
        entry_count, layout = self._group.precision_layout
        precision, potentials = np.zeros((entry_count, self._is_missing.shape[1])), np.zeros(self._is_missing.shape)
        for v, (parents, slopes, sd, _, _) in reversed(list(enumerate(self._group.regressions))):
            is_missing, offset, (parent_entries, coparent_entries) = self._is_missing[v], self._offsets[v], layout[v]
            variance_ratio = 1 / (1 + sd**2 * precision[v])
            potential, coupling = potentials[v] - precision[v] * offset, precision[parent_entries] * is_missing
            message = np.where(is_missing, variance_ratio * precision[v], 1 / sd**2 if sd else 0) * slopes[:, None]
            self._slopes[v] = new_slopes = variance_ratio * is_missing * (slopes[:, None] - sd**2 * coupling)
            potentials[parents] += potential * new_slopes - offset * (coupling + ~is_missing * message)
            message += variance_ratio * coupling
            for i, entries in enumerate(coparent_entries):
                precision[entries] += slopes[i] * message[: i + 1] + coupling[i] * new_slopes[: i + 1]
            self._offsets[v] = is_missing * (offset + variance_ratio * sd**2 * potential)
            self._sds[v] *= np.sqrt(variance_ratio)

    @cached_property
    def means(self) -> np.ndarray:
        """The rows, with the conditional mean in place of each missing value."""
        shifts = self._propagate_shifts(self._offsets.copy(), slice(None))
        return np.where(self._is_missing, self._group.mean[:, None] + shifts, self._values)

    def draw_rows(self, rows: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return the `rows` with their missing values drawn, given standard normal `noise`."""
        return self.means.take(rows, axis=1) + self._propagate_shifts(self._sds.take(rows, axis=1) * noise, rows)

    @np.errstate(all="ignore")
    def _propagate_shifts(self, shifts: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        """Add to each member's entry of `shifts`, in place, the effect of its parents' entries."""
        for v, regression in enumerate(self._group.regressions):
            if regression.parents:
                shifts[v] += np.einsum("pr,pr->r", self._slopes[v][:, rows], shifts[regression.parents])
        return shifts

    def compute_log_evidence(self) -> np.ndarray:
        """Return the log density of the imputed row, minus that of its missing values given the observed ones."""
        log_normalisers = np.log(np.where(self._sds > 0, self._sds * math.exp(_LOG_ROOT_TWO_PI), 1)).sum(axis=0)
        return self._group.compute_log_density(self.means, self._codes) + log_normalisers

    def compute_covariances(self, targets: list[int], rows: slice) -> np.ndarray:
        """Return the covariance matrix of the members `targets` for each of `rows`."""
        sds = self._sds[:, rows]
        loadings = np.zeros((len(sds), len(targets), sds.shape[1]))
        loadings[targets, range(len(targets))] = 1
        for v, regression in reversed(list(enumerate(self._group.regressions))):
            loadings[regression.parents] += self._slopes[v][:, None, rows] * loadings[v]
            loadings[v] *= sds[v]
        return loadings.transpose(2, 1, 0) @ loadings.transpose(2, 0, 1)
