"""A contingency table's score as a sum of one looked-up vector for each cell.

A BDeu cell with count c and prior α adds ln Γ(c + α) − ln Γ(α) = ln α + Σ_{0<j<c} ln(j + α). Expanding
the logarithms gives

    ln α · 1  +  ln Γ(c)  +  Σ_m (−1)^(m+1) α^m / m · Σ_{0<j<c} j^−m,

so each term is a function of α times a function of c. The functions of c fill the lanes of one vector,
and their sum over the cells is valid for every α. Six powers leave an error below α^7 / 7 a cell: 3e-14 at
`_MAX_SERIES_PRIOR`. Larger priors, which only small tables have, call `lgamma` once for each count, and very large
counts call it every time.
The log-likelihood needs one lane, c ln c.

The kernels count in units of 1 / `draws` samples. For a fractional c the sums of powers continue as
ζ(m) − ζ(m, c), and the series runs in α / c, so it applies only to priors that are `draws` times smaller.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from cmsl.runtime.jit import inline, simd, subroutine

LANES = 8
_MAX_SERIES_PRIOR = 1 / 64
_TABULATED_COUNTS = 4096
_CACHED_CELL_COUNTS = 64


class CellTerms(NamedTuple):
    """`terms[c]` is the vector of a cell with c units. `ess` is 0 for the log-likelihood."""

    terms: np.ndarray
    direct_terms: np.ndarray
    """The results of `compute_cell_term` by cell count and units, or 0. Threads that race write the same value."""
    ess: float
    penalty: float
    constant: float
    draws: int
    base_regret: float = 0.0
    """The term of the lower bound on BDeu's regret LL(A) − s(A) that does not depend on A."""

    @classmethod
    def build(cls, sample_count: int, ess: float, penalty: float, draws: int = 1) -> CellTerms:
        """Tabulate BDeu's terms for `sample_count` samples, or the penalized log-likelihood's if `ess` is 0."""
        counts = np.arange(1, min(sample_count * draws + 1, _TABULATED_COUNTS)) / draws
        terms, direct_terms = np.zeros((len(counts) + 1, LANES)), np.zeros((_CACHED_CELL_COUNTS, len(counts) + 1))
        if not ess:
            terms[1:, 1] = counts * np.log(counts)
            return cls(terms, direct_terms, 0.0, float(penalty), -sample_count * math.log(sample_count), draws)
        powers = np.arange(1, LANES - 1)
        terms[1:, 0] = 1
        terms[1:, 1] = [math.lgamma(count) for count in counts]
        for offset in range(min(draws, len(counts))):
            initial_sums = _compute_power_sums(counts[offset], powers)
            increments = np.vstack([initial_sums, counts[offset::draws, None][:-1] ** -powers])
            terms[1 + offset :: draws, 2:] = np.cumsum(increments, axis=0) * -((-1.0) ** powers) / powers
        constant = math.lgamma(ess) - math.lgamma(ess + sample_count)
        base_regret = sample_count - sample_count * math.log(sample_count) - constant
        return cls(terms, direct_terms, float(ess), 0.0, constant, draws, base_regret)


def _compute_power_sums(count: float, powers: np.ndarray) -> np.ndarray:
    """Return ζ(m) − ζ(m, `count`) for each m in `powers`, which start at 1."""
    if count == 1:
        return np.zeros(len(powers))
    from scipy.special import digamma, zeta  # it is slow to import, and only fractional counts need it

    return np.append(digamma(count) - digamma(1), zeta(powers[1:]) - zeta(powers[1:], count))


@inline
def get_lookup_limit(cell_terms: CellTerms, cell_count: float) -> int:
    """Return the exclusive limit on counts that may use `terms`, in tables of at least `cell_count` cells."""
    return len(cell_terms.terms) if cell_terms.ess * cell_terms.draws <= _MAX_SERIES_PRIOR * cell_count else 1


@inline
def compute_cell_term(cell_terms: CellTerms, cell_count: float, units: int) -> float:
    """Return the term of a cell with a count of `units`, without the series."""
    cache = cell_terms.direct_terms
    if cell_count >= cache.shape[0] or units >= cache.shape[1]:
        return _evaluate_cell_term(cell_terms, cell_count, units)
    index = np.uint64(cell_count), np.uint64(units)
    if cache[index] == 0:
        cache[index] = _evaluate_cell_term(cell_terms, cell_count, units)
    return cache[index]


@subroutine
def _evaluate_cell_term(cell_terms: CellTerms, cell_count: float, units: int) -> float:
    count = units / cell_terms.draws
    if cell_terms.ess == 0:
        return count * math.log(count)
    prior = cell_terms.ess / cell_count
    return math.lgamma(count + prior) - math.lgamma(prior)


@inline
def combine_terms(cell_terms: CellTerms, cell_count: float, summed_terms: Any, direct_terms: float) -> float:
    """Return a table's score, from the sums over its looked-up and its directly computed cells."""
    score = cell_terms.constant + direct_terms + simd.extract_lane(summed_terms, 1)
    if cell_terms.ess == 0:
        return score - cell_terms.penalty * (cell_count - 1)
    prior, series = cell_terms.ess / cell_count, 0.0
    for power in range(LANES - 2, 0, -1):
        series = (series + simd.extract_lane(summed_terms, power + 1)) * prior
    return score + series + simd.extract_lane(summed_terms, 0) * math.log(prior)


@inline
def score_cells(
    cell_terms: CellTerms, cell_count: float, counts: np.ndarray, keys: np.ndarray, span: int, summed_terms: Any
) -> float:
    """Score the table `counts[:span]`, whose non-zero cells all occur in `keys`, and reset it to zero."""
    lookup_limit, direct_terms = get_lookup_limit(cell_terms, cell_count), 0.0
    is_dense = span <= len(keys)
    for index in range(span if is_dense else len(keys)):
        cell = np.uint32(index if is_dense else keys[index])
        count = counts[cell]
        counts[cell] = 0
        if count < lookup_limit:
            summed_terms = summed_terms + simd.load(cell_terms.terms, count * LANES, LANES)
        else:
            direct_terms += compute_cell_term(cell_terms, cell_count, count)
    return combine_terms(cell_terms, cell_count, summed_terms, direct_terms)
